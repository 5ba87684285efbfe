"""Which calls share a trace, what traces keep alive, and the warning when there are too many."""

import copy
import gc
import math
import weakref
from dataclasses import dataclass, field

import pytest

import numbagrad as ng
from numbagrad.gluon import HybridBlock
from numbagrad.transforms.jit import Jitted


class Single(tuple):
    pass


class Equal:
    def __init__(self, value):
        self.value = value

    def __eq__(self, other):
        return self.value == other.value

    def __hash__(self):
        return 0


class Registered(Equal):
    pass


ng.tree.register(Registered, lambda each: ((), each.value), lambda value, _: Registered(value))


@dataclass(frozen=True)
class Config:
    value: object


@dataclass
class Static:
    value: object = field(metadata={"static": True})


@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        (lambda v: frozenset([v]), min),
        (lambda v: Single([v]), min),
        (lambda v: Equal({"k": [v]}), lambda each: each.value["k"][0]),
        *[(kind, lambda each: each.value) for kind in (Equal, Registered, Config, Static)],
    ],
)
def test_equal_values_of_other_types_get_other_traces(wrap, unwrap):
    scaled = ng.jit(lambda x, held: x * unwrap(held), strict=True)
    assert [scaled(ng.array([200], "uint8"), wrap(v)).item() for v in (2, 2.0, 2)] == [144, 400, 144]
    assert [math.copysign(1, scaled(ng.ones(1), wrap(v)).item()) for v in (0.0, -0.0)] == [1, -1]
    count = len(scaled._traces)
    scaled(ng.ones(1), wrap(0.0))
    assert len(scaled._traces) == count


def test_hashable_dataclasses_that_cannot_be_keyed_by_their_contents_are_static():
    @dataclass(eq=False)
    class Model:
        w: object
        extra: object

    holder, cyclic, plain = Model(ng.ones(1), {"a"}), Model(ng.ones(1), None), Model(2.0, [])
    cyclic.extra = cyclic
    for model in (holder, cyclic, plain):

        def run(x, given, model=model):
            assert given is model
            given.was_seen = True
            return x * given.w, given

        compiled = ng.jit(run, strict=True)
        assert compiled(ng.ones(1), model)[1] is compiled(ng.ones(1), model)[1] is model


def test_a_function_that_changes_a_dataclass_runs_eagerly():
    @dataclass
    class Total:
        value: object

    def add(total):
        total.value = total.value + 1

    with pytest.warns(RuntimeWarning, match="dataclass"):
        ng.jit(add)(total := Total(ng.ones(1)))
    assert total.value.item() == 2


def test_a_float_argument_in_a_static_field_of_the_result():
    compiled = ng.jit(lambda rate: Static(rate), strict=True)
    assert [compiled(rate) for rate in (1.0, 2.0)] == [Static(1.0), Static(2.0)]


@pytest.mark.parametrize("as_method", [False, True])
def test_traces_go_with_an_argument_that_is_hashed_by_identity(as_method):
    class Model:
        def total(self):
            return self.w.sum()

    compiled = ng.jit(lambda given: (given if as_method else given.total)())
    for size in (1, 2):
        model = Model()
        model.w = ng.ones(size)
        assert [compiled(model.total if as_method else model).item() for _ in range(2)] == [size, size]
        assert len(compiled._traces) == 1
        assert not copy.deepcopy(compiled)._traces
        watch = weakref.ref(model)
        del model
        gc.collect()
        assert watch() is None
        assert not compiled._traces


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda k: (ng.ones(k + 2), 1), "'x' keeps changing in its shape.*Pad"),
        (lambda k: (ng.ones(2), k), "'n' keeps changing in its value"),
        (lambda k: (ng.ones(2), k + 0.5), "'n' keeps changing in its float"),
        (lambda k: (ng.ones(2), lambda: k), "'n' keeps changing in its value"),
        (lambda k: (ng.ones(2), [0] * k), "'n' keeps changing in its nesting"),
    ],
)
def test_one_warning_after_twenty_traced_calls(arguments, message):
    compiled = ng.jit(lambda x, n: x if n else x.T)
    for k in range(19):
        compiled(*arguments(k))
    with pytest.warns(RuntimeWarning, match=f"20 calls in a row.*{message}") as caught:
        compiled(*arguments(19))
    assert caught[0].filename == __file__
    compiled(*arguments(20))


def test_a_warning_when_traces_keep_being_dropped():
    compiled, x = ng.jit(lambda x, n: x), ng.ones(1)
    for k in range(83):
        compiled(x, n=k), compiled(x, n=k)
    with pytest.warns(RuntimeWarning, match="more often than it can keep.*'n'"):
        compiled(x, n=83)


def test_our_own_functions_never_warn_nor_blocks_of_sizes():
    class Net(HybridBlock):
        def forward(self, x, n=0):
            return x

    own, net = Jitted(lambda x: x), Net()
    net.hybridize()
    for k in range(100):
        own(ng.ones(k))
        with ng.autograd.train_mode() if k % 2 else ng.autograd.predict_mode():
            net(ng.ones(k))
    net.hybridize()
    for k in range(19):
        net(ng.ones(1), k)
    with pytest.warns(RuntimeWarning, match="Net.*argument 1 keeps changing"):
        net(ng.ones(1), 19)


@pytest.mark.parametrize("given", [3, True, {"a": ng.ones(1, "int32"), "b": None}])
def test_a_gradient_by_integers_alone_warns(given):
    gradient = ng.grad(lambda *_: ng.ones(()), (0, 1))
    with pytest.warns(RuntimeWarning, match="integers or bools") as caught:
        gradient(given, 1)
    assert caught[0].filename == __file__
    gradient(given, 1.0)


def test_numbers_of_the_run_pass_through_an_inner_compiled_function():
    inner, traces = ng.jit(lambda x, scale: x * scale), []

    @ng.jit(strict=True)
    def outer(x, scale):
        traces.append(scale)
        return inner(inner(x, scale), x[x > 0].size)

    assert [outer(ng.ones(2), scale)[0].item() for scale in (0.5, 0.0, 2.0)] == [1, 0, 4]
    assert len(traces) == 1
