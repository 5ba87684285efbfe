"""Each operator either gives our values in ONNX Runtime, or is refused by name."""

import functools

import numpy as np
import pytest
from onnx_models import assert_agrees, exported, run
from records import CALLS, COMPOSED, ELEMENTWISE
from support import assert_same, extremes, generator, kind, sample

import numbagrad as ng

pytestmark = pytest.mark.peers


def named(records):
    return pytest.mark.parametrize("record", records, ids=lambda record: record.name)


def exported_or_none(function, example):
    try:
        return exported(function, example)
    except ng.onnx.ExportError as error:
        reason = str(error)
    assert "the operator `" in reason
    return None


@named([*CALLS, *COMPOSED])
def test_the_records_of_calls(record):
    dtype = np.dtype("int64" if "f" in record.refuses else "float32")
    random, function = generator("onnx", record.name), functools.partial(record.run, ng)
    arrays = [sample(random, shape, dtype) for shape in record.shapes]
    if session := exported_or_none(function, arrays):
        assert_agrees(session, function, *arrays)


@named(ELEMENTWISE)
@pytest.mark.parametrize("dtype", [np.dtype("float32"), np.dtype("int32")], ids=str)
def test_the_elementwise_records(record, dtype):
    if kind(dtype) in record.refuses:
        return
    random, domains = generator("onnx", record.name), [*record.domain, None, None, None]
    arrays = [sample(random, 40, dtype, domain if dtype.kind == "f" else (1, 2)) for domain in domains[: record.arity]]
    if session := exported_or_none(record.function, arrays):
        assert_agrees(session, record.function, *arrays)


EXACT = """floor_divide remainder maximum minimum less equal bitwise_left_shift bitwise_right_shift bitwise_xor multiply
    copysign sign abs negative trunc rint signbit isfinite square""".split()
ROUNDED = "log1p expm1 logaddexp hypot atan2".split()


@pytest.mark.parametrize("dtype", ["float32", "int8", "int64", "uint64"])
def test_extreme_values(dtype):
    """All functions are in one model, and one compiled function."""
    values = extremes(np.dtype(dtype))
    values = values[(values == 0) | ~(abs(values) < 1e-37)]  # runtimes may flush the smallest to zero
    names = EXACT + ROUNDED * (dtype == "float32")
    records = [each for each in ELEMENTWISE if each.name in names and kind(values.dtype) not in each.refuses]
    targets = ["int8", "int32", "int64", "uint64", "bool", "float16"]

    def function(a, b):
        found = {record.name: record.function(*(a, b)[: record.arity]) for record in records}
        return found | {target: a.astype(target) for target in targets}

    a, b = (each.copy() for each in np.broadcast_arrays(values[:, None], values))
    want = function(ng.array(a), ng.array(b))
    for name, got in zip(want, run(exported(function, (a, b)), a, b), strict=True):
        try:
            assert_same(want[name], got)
        except AssertionError as error:
            raise AssertionError(name) from error


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_nan_and_infinities_in_rows(dtype):
    def function(x):
        reductions = [f(x, 1) for f in (ng.max, ng.min, ng.argmax, ng.argmin, ng.logsumexp, ng.sort, ng.argsort)]
        others = ng.argsort(x, descending=True), ng.topk(x, 3), ng.argmax(x), ng.nn.relu(x), ng.clip(x, -1, 1)
        return reductions, others, ng.searchsorted(ng.sort(x[0]), x), ng.searchsorted(ng.sort(x[0]), x, "right")

    x = generator("rows").choice([np.nan, np.inf, -np.inf, 0, 1, 1, 2, 2, -3], (40, 6)).astype(dtype)
    assert_agrees(exported(function, x), function, x)


def test_integers_stay_exact():
    def function(x):
        return (
            x.sum(),
            x.sum(0),
            x.cumsum(1),
            x**3,
            3 ** (x % 37),
            x @ x.T,
            x.max(1),
            x.argmin(1),
            ng.sort(x),
            x.prod(1),
        )

    x = 2**60 + generator("integers").integers(-99, 99, (3, 4))
    assert_agrees(exported(function, x), function, x)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "float16", "float64"])
def test_dtypes_for_which_runtimes_lack_kernels(dtype):
    def function(x):
        y = x.copy()
        y[[0, 2]] = x[1]
        sums = x + x, x * x, x @ x.T, x.sum(1), x.mean(), x.cumsum(0), x.max(0), x.argmax(1), ng.sort(x), x.any()
        return y, sums, ng.where(x > 0, x, x[::-1]), ng.pad(x, 1), x / 2, ng.nn.softmax(x), ng.nn.layer_norm(x)

    x = sample(generator(dtype), (3, 4), dtype)
    assert_agrees(exported(function, x), function, x)


def test_rows_that_are_masked_whole():
    def function(x, mask):
        added = ng.where(mask, 0, -np.inf)
        attend = functools.partial(ng.nn.scaled_dot_product_attention, x, x, x)
        return ng.nn.masked_softmax(x, mask), attend(mask), attend(added), attend(mask, is_causal=True)

    x, mask = sample(generator("masked"), (2, 4, 4)), np.array([[0, 0, 0, 0], [0, 0, 1, 1], [1] * 4, [1, 0] * 2], bool)
    assert_agrees(exported(function, (x, mask)), function, x, mask)


def test_repeated_indices():
    def function(x, rows, values):
        y = x.copy()
        y[rows] = values
        return y, ng.grad(lambda x: (x[rows] * values).sum())(x)

    random = generator("repeated")
    arrays = sample(random, (5, 3)), random.integers(-5, 5, 5000), sample(random, (5000, 3))
    assert_agrees(exported(function, arrays), function, *arrays)


@pytest.mark.parametrize("index", [-1, 3])
def test_an_index_that_is_an_error_here_is_one_there(index):
    session = exported(lambda i: (ng.nn.embedding(i, ng.ones((3, 2))), ng.nn.one_hot(i, 3)), np.array([0]))
    with pytest.raises(Exception, match="out of data bounds"):
        run(session, np.array([index]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_negative_tail_of_the_sigmoid(dtype):
    def function(x):
        return ng.special.expit(x), ng.nn.sigmoid(x), ng.nn.silu(x) / x, ng.nn.softplus(x), ng.nn.mish(x) / x

    x = np.array([-17, -20, -40, -80], dtype)
    for got in run(exported(function, x), x):
        np.testing.assert_allclose(got, np.exp(x), 1e-5)
