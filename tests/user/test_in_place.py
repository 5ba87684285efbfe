"""Functions that write to their arguments."""

import warnings

import numpy as np
import pytest
from numba.typed import List
from support import assert_close64, each_way

import numbagrad as ng

X = np.array([0.5, -1.5, 2.0])


def add_squares(x, out):
    for k in range(len(x) - 1):
        out[k] = out[k] * x[k] + x[k] ** 2


def energy(x, forces):
    forces[:] = -2 * x
    return (x * x).sum()


kernel = ng.differentiable(add_squares)


@pytest.mark.every_device(share=0.5)
@each_way
def test_gradients_flow_through_what_was_written_and_what_was_left(prepare):
    def loss(x):
        out = 3 * x
        assert kernel(x, out) is None
        kernel(x, out)
        return out.sum()

    want = np.where([1, 1, 0], 12 * X**2 + 2 * X, 3)
    assert_close64(prepare(ng.grad(loss))(X), want)
    assert_close64(ng.grad(prepare(loss))(X), want)
    assert_close64(ng.hessian(loss)(X), np.diag(np.where([1, 1, 0], 24 * X + 2, 0)))


@pytest.mark.parametrize("make", [np.ones, ng.ones])
def test_without_a_gradient_any_array_is_written(make):
    whole = make((3, 2), "float32")
    kernel(X, whole[:, 1])
    assert whole.tolist() == [[1, 0.75], [1, 0.75], [1, 1]]


def test_a_function_with_a_result_gets_copies_and_one_warning():
    forces, function = np.zeros(3), ng.differentiable(energy)
    with pytest.warns(UserWarning, match="in_place"):
        function(X, forces)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        function(X, forces)
        ng.differentiable(energy, in_place=False)(X, forces)
        ng.differentiable(energy)(np.zeros(3), forces)  # which changes nothing
    assert not forces.any()
    ng.differentiable(energy, in_place=True)(X, forces)
    assert forces.tolist() == (-2 * X).tolist()


def into_a_view(x):
    whole = ng.zeros((2, 3), "float64")
    kernel(x, whole[0])
    return whole.sum()


def under_a_view(x):
    out = ng.zeros(3, "float64")
    first = out[:1]
    kernel(x, out)
    return first.sum()


def into_numpy(x):
    kernel(x, out := np.zeros(3))
    return (x * out).sum()


def into_a_list(x):
    ng.differentiable(lambda x, arrays: add_squares(x, arrays[0]))(x, arrays := List([np.zeros(3)]))
    return (x * arrays[0]).sum()


def test_gradients_flow_through_other_views_of_what_it_writes():
    assert ng.grad(into_a_view)(X).tolist() == [2 * X[0], 2 * X[1], 0]
    assert ng.grad(under_a_view)(X).tolist() == [2 * X[0], 0, 0]


@pytest.mark.parametrize(("loss", "message"), [(into_numpy, "NumPy array"), (into_a_list, "a List")])
def test_a_write_that_would_lose_a_gradient_is_refused(loss, message):
    with pytest.raises(TypeError, match=message):
        ng.grad(loss)(X)


def test_other_refusals_leave_the_arguments_alone():
    x, fixed = X.copy(), np.broadcast_to(1.0, 3)
    with pytest.raises(ValueError, match="shares memory"):
        kernel(x[::-1], x)
    with pytest.raises(ValueError, match="read-only"):
        kernel(x, fixed)
    with pytest.raises(IndexError):
        kernel(np.ones(9), x)
    with pytest.raises(TypeError, match="returns nothing"):
        ng.differentiable(add_squares, in_place=False)(X, x)
    assert x.tolist() == X.tolist()


def test_containers_whose_arrays_overlap_are_refused():
    function, x = ng.differentiable(lambda arrays: add_squares(arrays[0], arrays[1])), X.copy()
    with pytest.raises(ValueError, match="shares memory"):
        function(List([x, x]))
    function(List([X, x]))
    assert x.tolist() == [0.5, 4.5, 2]


def test_a_write_to_what_a_tape_has_saved_is_noticed():
    def loss(x, share):
        y = x * share(factors := np.ones(3))
        kernel(X, factors)
        return y.sum()

    assert ng.grad(loss)(X, np.asarray).tolist() == [1, 1, 1]  # it has saved a copy
    with pytest.raises(RuntimeError, match="written"):
        ng.grad(loss)(X, ng.asarray)


@pytest.mark.filterwarnings("ignore:.*eager")
@pytest.mark.parametrize("wrap", [ng.jit, ng.checkpoint])
@pytest.mark.parametrize("is_captured", [False, True])
def test_the_gradient_of_a_write_to_an_array_from_outside_a_trace(wrap, is_captured):
    def loss(x):
        out = ng.ones(3, "float64")
        inner = wrap(lambda x, given: (kernel(x, out if is_captured else given), x.sum())[1])
        inner(x, out)
        return out.sum()

    assert_close64(ng.grad(loss)(X), np.where([1, 1, 0], 1 + 2 * X, 0))
