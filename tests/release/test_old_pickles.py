"""Pickles that earlier releases wrote load, and give objects that work. `base/moved.py` has the names that changed."""

import copy
import functools
import importlib
import pickle
import sys
from pathlib import Path

import numpy as np
import pickles
import public_surface
import pytest
from support import STORED, assert_same, run_python

import numbagrad as ng
from numbagrad import mxnet as mx
from numbagrad.base import dtypes, moved
from numbagrad.gluon.registry import Registry

# Methods that were one function, and so were pickled under its name. All but `reshape` refused every call.
ONCE_ALIASES = {
    *(f"mxnet.kv.KVStore.{name}" for name in "broadcast pull push pushpull set_optimizer".split()),
    "mxnet.kv.KVStore.set_gradient_compression",
    *(f"mxnet.mod.Module.{name}" for name in "backward forward_backward init_optimizer reshape update".split()),
    *(f"mxnet.sym.Symbol.{name}" for name in "bind eval infer_shape infer_type simple_bind".split()),
}
each_dialect = pytest.mark.parametrize(("dialect", "array"), [("gluon", ng.array), ("mxnet", mx.nd.array)])


@pytest.fixture(scope="module", params=sorted(STORED.glob(f"*/{pickles.FILE}")), ids=lambda path: path.parent.name)
def stored(request):
    return pickles.stored(request.param.parent)


@pytest.fixture
def load(stored):
    return lambda name: pickle.loads(stored["objects_in_use"][name])


def assert_alike(old, new, path, seen):
    """`old` has the class of `new`, and so do all the attributes that `new` has, and their parts."""
    assert type(old) is type(new), path
    if isinstance(new, dtypes.DType):
        assert old is new, path
    elif isinstance(new, list | tuple):
        assert len(old) == len(new), path
        for number, pair in enumerate(zip(old, new, strict=True)):
            assert_alike(*pair, f"{path}[{number}]", seen)
    elif isinstance(new, dict):  # the keys hold counters of blocks
        assert_alike(list(old.values()), list(new.values()), path, seen)
    elif type(new).__module__.startswith("numbagrad") and id(new) not in seen:
        seen.add(id(new))
        for name, value in getattr(new, "__dict__", {}).items():
            assert_alike(getattr(old, name), value, f"{path}.{name}", seen)


def compared(value):
    """A function of a registry is pickled with all that has been registered, which other tests add to."""
    if isinstance(value, functools.partial) and value.args and isinstance(value.args[0], Registry):
        return value.func, value.args[0].base
    if isinstance(getattr(value, "__self__", None), Registry):
        return value.__func__, value.__self__.base
    return pickle.dumps(value)


def test_functions_and_classes(stored):
    pickled = {path: data for path, data in stored["functions_and_classes"].items() if path not in ONCE_ALIASES}
    found = {path: pickle.loads(data) for path, data in pickled.items()}
    assert len(found) > 1500
    assert [path for path, value in found.items() if compared(value) != compared(public_surface.find(path))] == []


@pytest.mark.parametrize("make", [pickles.instances, pickles.objects_in_use])
def test_objects_have_all_that_new_ones_have(stored, make):
    fresh = make()
    for name, data in stored[make.__name__].items():
        assert_alike(pickle.loads(data), pickle.loads(pickle.dumps(fresh[name])), name, set())


@each_dialect
@pytest.mark.parametrize("stage", ["new", "deferred", "called", "hybridized"])
def test_a_model_goes_on_from_any_stage(load, dialect, array, stage):
    net = load(f"{dialect} {stage}")
    net.initialize(ng.gluon.init.Constant(0.5))
    x = array([[0.1, 0.2, 0.3]])
    with ng.autograd.record(train_mode=False):
        y = net(x)
    y.backward()
    assert type(y) is type(x)
    scale = 1 / np.sqrt(1 + 1e-5)
    np.testing.assert_allclose(y.asnumpy(), np.full((1, 2), np.tanh(0.3 * scale)), 1e-5)
    np.testing.assert_allclose(net[0].bias.grad().asnumpy(), np.full(2, scale / np.cosh(0.3 * scale) ** 2), 1e-5)


@each_dialect
def test_a_recurrent_layer(load, dialect, array):
    gate = 1 / (1 + np.exp(-3))
    got = load(f"{dialect} lstm")(array([[[1.0, 2, 3]]]))
    np.testing.assert_allclose(got.asnumpy(), np.full((1, 1, 2), gate * np.tanh(gate * np.tanh(3))), 1e-5)


@each_dialect
def test_a_trainer_updates_the_layer_that_was_pickled_with_it(load, dialect, array):
    layer, trainer = load(f"{dialect} trainer")
    with ng.autograd.record():
        loss = trainer.scale_loss(layer(array([[1.0, 2, 3]])))
    loss.backward()
    trainer.step(1)
    assert layer.weight.data().tolist() == [[0.5, 0, -0.5]]


@each_dialect
def test_metrics_and_loaders(load, dialect, array):
    metric = load(f"{dialect} Accuracy")
    metric.update([np.array([1])], [np.array([1])])
    assert metric.get() == ("accuracy", 0.75)
    ((samples, labels),) = load(f"{dialect} loader")
    assert (type(samples), samples.tolist(), labels.tolist()) == (type(array([0])), [[1], [2]], [0, 1])


def test_results_and_other_objects(load):
    assert load("results eigh").eigenvalues.tolist() == [1, 2]
    assert load("other imported")(mx.nd.array([[1, 2, 3]])).tolist() == [[7, 7, 1]]
    assert_same(load("other jit")(ng.ones(2)), np.tanh(np.ones(2)), "float32")
    assert ng.grad(lambda x: load("other function")(x).sum())(ng.ones(2)).tolist() == [2, 2]
    with load("other record"):
        assert ng.autograd.is_recording()
    assert not ng.autograd.is_recording()


@pytest.mark.parametrize("name", ["other specialization", "gluon lstm", "other imported"])
def test_a_pickle_imports_all_that_it_needs(stored, name, tmp_path):
    (tmp_path / "old").write_bytes(data := stored["objects_in_use"][name])
    source = "import pickle, sys; print(type(pickle.load(open(sys.argv[1], 'rb'))))"
    assert run_python(source, tmp_path / "old") == str(type(pickle.loads(data)))


def test_the_decorators_are_imported_on_demand_also_by_an_old_pickle():
    source = r"""
        import pickle, sys, numbagrad as ng
        print("numbagrad.user" in sys.modules, "implicit" in dir(ng))
        print(pickle.loads(b"cnumbagrad.user.differentiable\nimplicit\n.") is ng.implicit)
    """
    assert run_python(source).split() == ["False", "True", "True"]


def test_no_old_name_hides_a_module():
    importlib.import_module("numbagrad.user")
    for old, _, _ in moved.MOVED:
        path = Path(ng.__file__).parent.joinpath(*old.split("."))
        exists = path.with_suffix(".py").exists() or (path / "__init__.py").exists()
        assert hasattr(sys.modules[f"numbagrad.{old}"], "__file__") == exists, old


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_dtype_stays_the_one_instance(clone):
    assert all(clone(dtype) is dtype for dtype in dtypes.ALL)
