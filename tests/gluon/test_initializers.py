"""Initializers, and the registries that find them by name."""

import logging

import numpy as np
import pytest

import numbagrad as ng
from numbagrad import mxnet as mx
from numbagrad.gluon import Parameter, init
from numbagrad.gluon.registry import Registry
from numbagrad.mxnet import registry


def filled(initializer, shape, dtype="float32", name="weight", device=None):
    parameter = Parameter(name, shape=shape, dtype=dtype)
    parameter.initialize(initializer, device)
    assert parameter.data().dtype == parameter.dtype
    return parameter.data().asnumpy().astype("float64")


def called(initializer, name):
    x = ng.full(2, 9.0)
    initializer(name, x)
    return x[0].item()


@pytest.mark.parametrize(
    ("initializer", "bound", "deviation"),
    [
        (init.Uniform(), 0.07, None),
        (init.Xavier(), (3 / 900) ** 0.5, None),
        (init.Xavier(factor_type="in", magnitude=2), (2 / 600) ** 0.5, None),
        (init.Normal(), None, 0.01),
        (init.Xavier("gaussian", "out", 2), None, (2 / 1200) ** 0.5),
        (init.MSRAPrelu(slope=0.5), None, (1.6 / 900) ** 0.5),
    ],
)
def test_distributions(initializer, bound, deviation):
    ng.random.seed(0)
    values = filled(initializer, (200, 100, 2, 3))
    assert abs(values.mean()) < 0.01 * values.std()
    assert values.std() == pytest.approx(deviation or bound / 3**0.5, rel=0.01)
    assert abs(values).max() == pytest.approx(bound, rel=1e-3) if bound else abs(values).max() > 3.5 * deviation


@pytest.mark.parametrize(("dtype", "precision"), [("float16", 2**-11), ("bfloat16", 2**-8)])
def test_a_seed_gives_the_same_values_in_half_precision_and_on_other_devices(dtype, precision):
    ng.random.seed(1)
    single, following = filled(init.Uniform(1), (4, 5)), filled(init.Uniform(1), (4, 5))
    ng.random.seed(1)
    np.testing.assert_allclose(filled(init.Uniform(1), (4, 5), dtype, device="cpu:1"), single, rtol=precision)
    assert not np.array_equal(single, following)


@pytest.mark.parametrize(("shape", "dtype", "error"), [((3, 2, 4), "float64", 1e-12), ((8, 3), "float16", 1e-2)])
def test_orthogonal(shape, dtype, error):
    matrix = filled(init.Orthogonal(2, "normal"), shape, dtype).reshape(shape[0], -1)
    np.testing.assert_allclose(np.linalg.svd(matrix, compute_uv=False), [2, 2, 2], atol=error)


def test_fixed_values():
    assert filled("zeros", 2).tolist() == [0, 0]
    assert filled("One", 2, "int32").tolist() == [1, 1]
    assert filled(init.Constant([1, 0.1]), (2, 2), "float64").tolist() == [[1, 0.1], [1, 0.1]]
    assert filled(init.LSTMBias(3), 8).tolist() == [0, 0, 3, 3, 0, 0, 0, 0]
    for taps in ([0.25, 0.75, 0.75, 0.25], [0.25, 0.75, 0.75], [1 / 3, 2 / 3, 1, 2 / 3, 1 / 3]):
        np.testing.assert_allclose(filled("bilinear", (2, 1, len(taps), len(taps)))[1, 0], np.outer(taps, taps), 1e-6)


def test_a_call_goes_by_the_ending_of_the_name():
    names = "fc_weight fc_bias bn_gamma bn_beta bn_moving_mean bn_moving_var".split()
    assert [called(init.Constant(5), name) for name in names] == [5, 0, 1, 0, 0, 1]
    assert called(init.Zero(), init.InitDesc("bias", {"__init__": init.Constant(7).dumps()})) == 7


def test_mixed_and_load(tmp_path):
    mixed = init.Mixed(["a", ".*"], [init.Constant(2), "ones"])
    assert [called(mixed, name) for name in ("a_weight", "ba_weight", "a_bias")] == [2, 1, 0]
    assert filled(mixed, 1, name="a").tolist() == [2]
    ng.save(tmp_path / "w.npz", {"arg:a_bias": ng.array([3.0, 4])})
    load = init.Load(tmp_path / "w.npz", mixed)
    assert [called(load, name) for name in ("a_bias", "a_weight")] == [3, 2]
    assert filled(load, 2, "float16", "a_bias").tolist() == [3, 4]


def test_dumps_is_read_by_create():
    assert init.Xavier().dumps() == '["xavier", {"rnd_type": "uniform", "factor_type": "avg", "magnitude": 3}]'
    for each in (init.MSRAPrelu("in", 0.1), init.Zero(), init.Constant(ng.ones(2)), init.Uniform(np.float32(0.5))):
        assert init.create(each.dumps()) == each != init.Uniform()
        assert init.create(each) is each


def test_verbosity(caplog):
    with caplog.at_level(logging.INFO):
        called(init.Constant(-3).set_verbosity(True), "weight")
    assert caplog.messages == ["Initialized weight: 3.0"]


def test_a_users_initializer_gets_mxnets_array():
    @mx.init.register
    class Diagonal(mx.init.Initializer):
        def _init_weight(self, name, arr):
            assert isinstance(arr, mx.nd.NDArray)
            arr[:] = np.eye(2)

    parameter = mx.gluon.Parameter("weight", shape=(2, 2))
    parameter.initialize("diagonal")
    assert parameter.data().asnumpy().tolist() == [[1, 0], [0, 1]]
    with mx.autograd.record():
        mx.init.Constant(2)("weight", parameter.data())
    assert parameter.data().asnumpy().tolist() == [[2, 2], [2, 2]]
    assert registry.get_registry(mx.init.Initializer)["diagonal"] is Diagonal


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: init.create("glorot"), ValueError, "no initializer called 'glorot'.*xavier"),
        (lambda: init.create(init.Xavier), TypeError, "an instance of Initializer"),
        (lambda: init.create("[1, 2"), ValueError, "describes no initializer"),
        (lambda: init.register(int), TypeError, "only subclasses"),
        (lambda: init.Xavier("normal"), ValueError, "rnd_type"),
        (lambda: filled("xavier", 3), ValueError, "at least two axes"),
        (lambda: filled("bilinear", 3), ValueError, "four axes"),
        (lambda: filled("lstmbias", 6), ValueError, "four gates"),
        (lambda: called(init.Zero(), "table"), ValueError, "how to initialize 'table'"),
        (lambda: called(init.Mixed(["a"], ["zero"]), "weight"), ValueError, "no pattern matches"),
        (lambda: called(init.Load({}), "weight"), ValueError, "no default_init"),
        (lambda: called(init.Load({"weight": ng.ones(1)}), "weight"), ValueError, r"load has shape \(1,\)"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_registries_of_libraries():
    class Shape:
        def __init__(self, sides=0):
            self.sides = sides

    @registry.get_register_func(Shape, "shape")
    @registry.get_alias_func(Shape, "shape")("poly")
    class Polygon(Shape):
        pass

    create = registry.get_create_func(Shape, "shape")
    made = [create("POLY", 3), create(shape="polygon", sides=3), create('{"shape": "poly", "sides": 3}')]
    assert [(type(each), each.sides) for each in made] == [(Polygon, 3)] * 3


def test_a_registry_hides_its_parents_entries_without_changing_them():
    class Base:
        pass

    parent = Registry(Base, "thing")
    child = Registry(Base, "thing", parent)
    old, new = parent.alias("a", "b")(type("Old", (Base,), {})), child.register(type("A", (Base,), {}))
    assert [type(each) for each in (child.create("a"), child.create("b"), parent.create("a"))] == [new, old, old]
