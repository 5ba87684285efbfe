"""What `to_torch` and `to_jax` share, which needs neither library."""

import itertools

import numpy as np
import pytest
from bridged import neighbours
from support import run_python

import numbagrad as ng
from numbagrad.base import dtypes
from numbagrad.base.deferred import Deferred, resolve
from numbagrad.base.layout import ArraySpec
from numbagrad.ops.dlpack import imported
from numbagrad.ops.slicing import sliced_shape
from numbagrad.user.bridges.calls import Bridge, BridgedCall
from numbagrad.user.bridges.memory import given_away, on_loan


def call_of(function, out=None):
    return BridgedCall(Bridge("to_torch", function, out), [None], [0], lambda leaves: (leaves, {}))


def test_neither_library_is_imported_until_it_is_used():
    source = "import sys, numbagrad as ng; ng.to_torch, ng.to_jax; print({'torch', 'jax'} & set(sys.modules))"
    assert run_python(source) == "set()"


@pytest.mark.parametrize("wanted", [None, [0]])
@pytest.mark.parametrize("write", [lambda x: x[1:].__imul__(2), lambda x: np.asarray(x.detach())[1:].__imul__(2)])
def test_lent_memory_is_never_written(write, wanted):
    data = np.ones(3)
    (result,), _ = call_of(lambda x: (write(x), x)[1]).run([on_loan(data)], wanted)
    assert (result.tolist(), data.tolist()) == ([1, 2, 2], [1, 1, 1])


@pytest.mark.every_device
def test_a_gradient_by_memory_that_came_through_dlpack(device):
    theirs = ng.array([1.0, 2.0])
    (result,), tape = call_of(lambda x: x * x).run([on_loan(imported(theirs))], [0])
    (gradient,) = given_away(tape.pull({0: ng.ones(2)}, [0])[0])
    assert (result.tolist(), gradient.tolist(), gradient.device) == ([1, 4], [2, 4], device)


def test_only_what_nobody_else_holds_is_given_away_as_it_is():
    kept, data = ng.ones(3), np.ones(3, np.float32)
    arrays = [ng.ones(3), kept, ng.asarray(data), on_loan(data.copy()), ng.ones(4)[1:]]
    before = [x._address for x in arrays]
    assert [x._address == own for x, own in zip(given_away(arrays), before, strict=True)] == [True] + [False] * 4


def test_shapes_are_formulas_in_unknown_sizes():
    size = Deferred(int)
    found = call_of(lambda x: {"steps": x[1:] - x[:-1], "sum": x.sum()}).infer([ArraySpec((size,), dtypes.int8, "cpu")])
    assert [resolve(spec.shape, {id(size): 7}) for spec in found] == [(6,), ()]


def test_the_length_of_a_slice_is_pythons():
    ends = [None, *range(-5, 6)]
    for size, *entry in itertools.product(range(5), ends, ends, [None, 1, 2, 3, -1, -2]):
        assert sliced_shape((size,), (tuple(entry),)) == (len(range(size)[slice(*entry)]),)


@pytest.mark.parametrize(
    ("out", "error", "message"),
    [
        ((3,), TypeError, "must give a"),
        ((3, 2), TypeError, "must give a"),
        (((2,), "float64"), ValueError, r"are \[float64\[3\]\], but `out` says \[float64\[2\]\]"),
        ((3, "float32"), ValueError, "but `out` says"),
        (lambda x: [x, x], ValueError, "not nested as expected"),
    ],
)
def test_a_wrong_out_is_refused(out, error, message):
    with pytest.raises(error, match=message):
        call_of(lambda x: x, out).run([on_loan(np.ones(3))], None)


@pytest.mark.nightly
def test_a_numba_function_compiles_on_a_size_that_depends_on_data():
    both = ng.jit(ng.value_and_grad(lambda x: neighbours(x[x > 0]).mean()), strict=True)
    for x in (np.array([1.0, -1, 2, -1]), np.array([1.0, 3, 2, -1])):
        kept = x[x > 0]
        value, gradient = both(x)
        assert value.item() == pytest.approx((kept[:-1] * np.sin(kept[1:])).mean())
        assert gradient[0].item() == pytest.approx(np.sin(kept[1]) / (len(kept) - 1))
