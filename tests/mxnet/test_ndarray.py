"""NDArray: what shares memory, indexing, operators, and how it appears to Python."""

import operator
import pickle

import numpy as np
import pytest
from support import assert_same

from numbagrad import mxnet as mx
from numbagrad.mxnet import autograd, nd

GRID = np.arange(12, dtype="float32").reshape(3, 4)


@pytest.mark.parametrize(
    ("part", "is_shared"),
    [
        (lambda x: x[1], True),
        (lambda x: x[0:2], True),
        (lambda x: x[1, 1:3], True),
        (lambda x: x[1, 1], True),
        (lambda x: x[1][1], True),
        (lambda x: x[None], True),
        (lambda x: x.reshape(2, -1), True),
        (lambda x: x.flatten(inplace=True), True),
        (lambda x: x.detach(), True),
        (lambda x: x.astype("float32", False), True),
        (lambda x: x[:, 1], False),
        (lambda x: x[::2], False),
        (lambda x: x[::-1], False),
        (lambda x: x[[1]], False),
        (lambda x: x.T, False),
        (lambda x: x.flatten(), False),
        (lambda x: x.expand_dims(0), False),
        (lambda x: x.squeeze(), False),
        (lambda x: x.astype("float32"), False),
        (nd.BlockGrad, False),
        (nd.array, False),
    ],
)
def test_what_shares_memory(part, is_shared):
    x = nd.array(GRID)
    part(x)[:] = -1
    assert (x.asnumpy() == -1).any() == is_shared


def test_floats_are_indices():
    x = nd.array(GRID)
    assert_same(x[nd.array([2.9, -1])], GRID[[2, 2]])
    assert_same(x[[1.5], np.array([2.0])], [6], "float32")
    assert_same(x[x > 5], GRID[(GRID > 5).astype(int)])
    with pytest.raises(IndexError, match="out of bounds"):
        x[nd.array([3])]


def test_assignment():
    x, want = nd.array(GRID), GRID.copy()
    x[nd.array([0, 2]), [3, 0]] = nd.array([-4, -5])
    want[[0, 2], [3, 0]] = [-4, -5]
    x[::2, 1] += 10
    want[::2, 1] += 10
    x[1, 0], want[1, 0] = x[2, 2], want[2, 2]
    x.slice_assign_scalar(7, (1, 1), (2, 3), (1, 1))
    x.slice_assign(nd.array([[8]]), (2, 3), (3, 4), ())
    want[1, 1:3], want[2, 3] = 7, 8
    assert_same(x, want)


@pytest.mark.parametrize(("version", "shape"), [("1.9", (1,)), ("2.0", ())])
def test_an_element_depends_on_the_version_and_a_sum_does_not(mxnet_version, version, shape):
    mxnet_version(version)
    x = nd.ones(3)
    assert (x[0].shape, x.sum().shape) == (shape, (1,))


@pytest.mark.parametrize("name", "add sub mul truediv mod pow eq ne lt le gt ge".split())
def test_operators_keep_the_dtype(name):
    function, data = getattr(operator, name), np.array([1.0, 2, 3])
    x = nd.array(data)
    assert_same(function(x, x[::-1]), function(data, data[::-1]), "float32")
    for scalar in (2.0, np.float64(2)):
        assert_same(function(x, scalar), function(data, 2), "float32")
        assert_same(function(scalar, x), function(2, data), "float32")


def test_in_place_operators():
    x = same = nd.array([7, -7], dtype="int32")
    x += 2.5
    x /= 2
    assert x is same
    x **= 2
    assert_same(same, [4, -2], "int32")
    assert_same(x, [16, 4], "int32")


def test_gradients_flow_through_indexing_and_updates():
    x = nd.array(GRID)
    x.attach_grad()
    with autograd.record():
        total = x[1, 2] * 2
        total += x[:, 0].sum() + x[nd.array([2, 2])].sum()
    total.backward()
    assert type(x.grad) is nd.NDArray
    assert_same(x.grad, [[1, 0, 0, 0], [1, 0, 2, 0], [3, 2, 2, 2]], "float32")


def test_methods_take_out_and_include_those_of_networks():
    x, out = nd.array([[0, 0]]), nd.empty((1, 2))
    assert x.softmax(out=out) is out
    assert_same(out, [[0.5, 0.5]], "float32")


def test_appearance():
    x = nd.array([[1, 2]])
    assert repr(x) == str(x) == f"{x}" == "\n[[1. 2.]]\n<NDArray 1x2 @cpu(0)>"
    assert x.dtype is np.float32
    assert len({x, x, x.copy()}) == 2
    assert [row.shape for row in x[0]] == [(1,), (1,)]
    assert type(pickle.loads(pickle.dumps(x))) is nd.NDArray
    assert not operator.eq(x, None)


def test_truth():
    assert [bool(nd.array(values)) for values in ([], [0], [[2]])] == [False, False, True]
    with pytest.raises(ValueError, match="ambiguous"):
        bool(nd.ones(2))


def test_errors_are_mxnet_errors():
    with pytest.raises(mx.MXNetError, match="broadcast"):
        nd.ones(2) + nd.ones(3)
