"""What cannot be exported is an error that names the cause. All of this is found before `onnx` is used."""

import math
import sys

import numpy as np
import pytest

import numbagrad as ng
from numbagrad.onnx import ExportError, export, files

X, TIME = np.ones((6, 4), "float32"), [{0: "time"}]


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "onnx_package", lambda: None)
    (path := tmp_path / "model.onnx").write_text("an older model")
    yield path
    assert [each.read_text() for each in tmp_path.iterdir()] == ["an older model"]


def test_without_the_package(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match="pip install onnx"):
        export(ng.tanh, X, tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: ng.linalg.inv(x[:4]), r"`inv` at .*test_refusals.py:\d+ .* has no ONNX form"),
        (lambda x: ng.scan(lambda c, row: (ng.lgamma(row), None), x[0], x), "`lgamma` at .* has no ONNX form"),
        (lambda x: x + ng.random.normal(size=4), "`normal` at .* has no ONNX form"),
        (lambda x: x * 1j, "`multiply` at .* complex numbers"),
        (lambda x: ng.erf(x.astype("float64")), "`erf` at .* needs Erf in float64"),
        (lambda x: x if x.sum() > 0 else -x, "it reads the value of an array at .*test_refusals.py"),
        (lambda x: ng.scan(lambda c, row: (x.__iadd__(1)[0], None), x[0], x), "writes to an array from outside"),
        (ng.grad(lambda x: ng.scan(lambda c, row: (c * row, None), x[0], x)[0].sum()), "differentiates through a loop"),
        (lambda x: (x, "text"), "the result 'output.1' is a str"),
        (lambda x: None, "returns no array"),
    ],
)
def test_operators(function, message, path):
    with pytest.raises(ExportError, match=message):
        export(function, X, path)


def test_a_write_to_a_captured_array(path):
    count = ng.array(np.zeros(4, "float32"))
    with pytest.raises(ExportError, match="writes to an array that it has captured"):
        export(lambda x: x + count.__iadd__(1), X, path)


def test_a_users_operator_with_the_name_of_one_of_ours(path):
    @ng.elementwise
    def tanh(x):
        return 2 * x

    with pytest.raises(ExportError, match=r"`tanh` at .* has no ONNX form"):
        export(tanh, X, path)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: sum(row for row in x), "computes in another way with time=2 than with time=6"),
        (lambda x: ng.stack(list(x)), "loop over one"),
        (lambda x: x if len(x) < 3000 else -x, "with time=4099 .* only one has `negative`"),
        (lambda x: -x if len(x) == 77 else x + 0, "with time=77 "),
        (lambda x: x if len(x) % 2 else -x, "branch on a dynamic size"),
        (lambda x: x if len(x) != x.shape[1] else -x, "with time=4 "),
        (lambda x: (x if len(x) < 690 else -x) + ng.ones((700, 4))[: len(x)], "branch on a dynamic size"),
        (lambda x: x + np.arange(len(x))[:, None], "other data from Python or NumPy"),
        (lambda x: x.reshape(24), "fails at other sizes .* cannot reshape"),
        (lambda x: x.sum(1).squeeze(), "other dtypes or numbers of axes with time=1"),
        (lambda x: ng.nn.max_pool(x.T[None], len(x) // 2), "`max_pool` .* needs to be fixed"),
    ],
)
def test_programs_that_depend_on_an_axis(function, cause, path):
    with pytest.raises(ExportError, match=cause) as caught:
        export(function, X, path, TIME)
    assert "the axis 'time' cannot be dynamic" in str(caught.value)


@pytest.mark.parametrize(
    "number",
    [
        lambda n: math.sin(n),
        lambda n: math.isqrt(n),
        lambda n: 1 << n.bit_length(),
        lambda n: int(0.29 * n),
        lambda n: n if n < 600 else 512,
        lambda n: 2 if n > 50 else 3,
        lambda n: min(-(-n // 320), 512),
    ],
)
def test_numbers_without_a_formula(number, path):
    with pytest.raises(ExportError, match=r"`multiply` .* no formula was found, so the axis 'time' cannot be dynamic"):
        export(lambda x: x * number(len(x)), X, path, TIME)


def test_axes_that_must_be_equal(path):
    with pytest.raises(ExportError, match="Axes that must be equal need the same name"):
        export(ng.add, (X, X), path, [{0: "a"}, {0: "b"}])


@pytest.mark.parametrize(
    ("axes", "error", "message"),
    [
        ([{0: "n"}], ValueError, "needs an entry for each of"),
        ([{2: "n"}, None], ValueError, "has 2 axes"),
        ([{0: "n"}, {1: "n"}], ValueError, "the axis 'n' has size 6, but 4 in 'b'"),
        ([[0], None], TypeError, "must be None or like"),
        ({"c": {0: "n"}}, ValueError, "needs an entry for each of"),
        ({"a": "n"}, ValueError, "its dynamic axes cannot be"),
    ],
)
def test_wrong_dynamic_axes(axes, error, message, path):
    with pytest.raises(error, match=message):
        export(lambda a, b: a + b, (X, X), path, axes)


@pytest.mark.parametrize("number", [lambda n: int(n * 1.4), lambda n: math.ceil(n * 2.2), lambda n: int((n - 1) * 1.4)])
def test_ratios_that_floats_round_across_a_whole_number(number, path):
    with pytest.raises(ExportError, match="no formula was found"):
        export(lambda x: ng.arange(number(len(x))), X, path, TIME)


SPECIAL = {"length": 83}


class Special(ng.gluon.Block):
    def __init__(self, length):
        super().__init__()
        self.length = length

    def is_special(self, x):
        return len(x) == self.length

    def forward(self, x):
        return -x if self.is_special(x) else x


def closing_over(length):
    return lambda x: -x if len(x) == length else x


@pytest.mark.parametrize(
    "function",
    [
        lambda x: -x if len(x) > 160000 else x,
        lambda x: -x if 160000 < len(x) < 160002 else x,
        lambda x: -x if len(x) == SPECIAL["length"] else x,
        closing_over(250_000),
        Special(91),
        ng.gluon.nn.Sequential(Special(93)),
    ],
)
def test_branches_on_sizes_that_the_code_can_see(function, path):
    with pytest.raises(ExportError, match="branch on a dynamic size"):
        export(function, X, path, TIME)
