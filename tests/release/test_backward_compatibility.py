"""What earlier releases offered and stored keeps working. Nothing under `stored/` may be changed or removed."""

import numpy as np
import public_surface
import pytest
from support import DTYPES, STORED, assert_same

import numbagrad as ng
from numbagrad import mxnet as mx

each_release = pytest.mark.parametrize("folder", sorted(STORED.glob("*.*/")), ids=lambda p: p.name)
VALUES = np.array([[0, 1, 2], [3, 4, 5]])


def admits(new, old):
    """Whether every call of a function with the `old` parameters means the same with the `new` ones."""
    if old is None:
        return True
    # A parameter that was positional only, "/", may get a name.
    before, after = ([each for each in side if each[0] not in ":*"] for side in (old, new))
    kept = zip(before, after, strict=False)
    keeps_order = len(before) <= len(after) and all(a in ("/", b, b.partition("=")[0]) for a, b in kept)
    keeps_keywords = all(each in new or each[1:] in new for each in old if each[0] in ":*")
    added = [each for each in new if each not in (*old, *after[: len(before)]) and each[0] != "*"]
    return keeps_order and keeps_keywords and all("=" in each for each in added)


@pytest.mark.parametrize(
    ("new", "is_compatible"),
    [
        (["x", "axis=0", "more=1", ":keep=False"], True),
        (["x=None", "axis=0", "keep=False"], True),
        (["x", "axis=1", ":keep=False"], False),
        (["x", "dim=0", ":keep=False"], False),
        (["x", "more=1", "axis=0", ":keep=False"], False),
        (["x", "axis=0", ":keep=False", ":needed"], False),
        (["x", "axis=0"], False),
    ],
)
def test_what_counts_as_a_break(new, is_compatible):
    assert admits(new, ["x", "axis=0", ":keep=False"]) == is_compatible


def test_public_names_and_signatures_hold():
    recorded, spelled_out = public_surface.recorded(), public_surface.recorded(public_surface.SPELLED_OUT)
    assert all({"*", "**"} <= set(recorded[path]) for path in spelled_out)
    recorded |= spelled_out
    now = {path: public_surface.parameters_of(public_surface.find(path)) for path in recorded}
    assert [path for path in recorded if not admits(now[path], recorded[path])] == []
    assert public_surface.current().keys() - recorded.keys() == set(), "if meant, run tests/tools/public_surface.py"


@each_release
@pytest.mark.parametrize("name", ["arrays.safetensors", "arrays.npz", "arrays.params"])
def test_arrays(folder, name):
    found = ng.load(folder / name)
    dtypes = [dtype for dtype in DTYPES if dtype.kind != "c" or name != "arrays.params"]
    assert list(found) == [dtype.name for dtype in dtypes]
    for dtype in dtypes:
        assert_same(found[dtype.name], VALUES.astype(dtype), ulps=0)
    assert_same(ng.load(folder / "bfloat16.npy"), VALUES.astype("bfloat16"), ulps=0)


@each_release
def test_parameters_and_trainer_states(folder):
    """One step of Adam, from ones, with the gradient (1, 2, 3). The second step has the opposite gradient."""
    layer = ng.gluon.nn.Dense(2)
    layer.load_parameters(folder / "layer.safetensors")
    trainer = ng.gluon.Trainer(layer.collect_params(), "adam", loss_scale=8)
    trainer.load_states(folder / "trainer.states", restore_random=False)
    with ng.autograd.record():
        loss = trainer.scale_loss(-layer(ng.array([[1.0, 2, 3]])).sum())
    loss.backward()
    trainer.step(1)
    mean = (0.9 * 0.1 - 0.1) / (1 - 0.9**2)  # in units of the gradient, whose mean square stays 1
    assert_same(layer.weight.data(), np.full((2, 3), 1 - 0.1 - 0.1 * mean), "float32")


@each_release
def test_an_exported_model(folder):
    """Weights of one, ReLU, a batch norm that halves, `* 2 + 1`, and the first input beside that."""
    net = mx.gluon.SymbolBlock.imports(folder / "model-symbol.json", ["data"], folder / "model-0000.params")
    assert net(mx.nd.array([[1, 2, 3], [-9, 2, 3]])).asnumpy().tolist() == [[7, 7, 1], [1, 1, -9]]
