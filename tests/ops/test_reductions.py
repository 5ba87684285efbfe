"""The loop template's ways of cutting rows: short, long, strided, scattered and empty."""

import itertools

import numpy as np
import pytest
import scipy.special
from support import assert_same, generator, sample, widened

import numbagrad as ng

pytestmark = pytest.mark.every_device(share=0.2)
SHAPES = [
    (1,),
    (17,),
    (1_100_003,),
    (3, 70_001),
    (70_001, 3),
    (301, 517),
    (5, 1, 33),
    (40, 50, 60),
    (2000, 3, 2),
    (7, 9, 11, 13),
]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.sampled(4)
def test_every_choice_of_axes(shape):
    data = sample(generator(shape), shape)
    for view in (data, data.T, data[..., ::-2]):
        for axes in (c for n in range(view.ndim + 1) for c in itertools.combinations(range(view.ndim), n)):
            x, wide = ng.asarray(view), widened(view)
            assert_same(x.sum(axes), wide.sum(axes), "float32", scale=np.abs(wide).sum(axes).max())
            assert_same(x.mean(axes), wide.mean(axes), "float32", scale=2.5)
            assert_same(x.max(axes, keepdims=True), view.max(axes, keepdims=True), ulps=0)
        for axis in (None, *range(view.ndim)):
            assert_same(ng.argmax(view, axis), view.argmax(axis))
        for axis in range(view.ndim):
            assert_same(ng.nn.softmax(view, axis), scipy.special.softmax(widened(view), axis), "float32", ulps=16)


@pytest.mark.parametrize(("shape", "axis"), [((4_000_000,), 0), ((1_000_000, 4), 0), ((4, 1_000_000), 1)])
def test_long_sums_do_not_drift(shape, axis):
    data = np.full(shape, 0.1, "float32")
    assert_same(ng.sum(data, axis), widened(data).sum(axis), "float32", ulps=8)


def test_half_precision_accumulates_in_float32():
    assert ng.array([40000, 40000, -30000, -30000, 16], "float16").sum().item() == 20016
    assert ng.full((5000, 2), 40, "float16").mean(0).tolist() == [40, 40]
    assert ng.ones(1024, "bfloat16").sum().item() == 1024


def test_nan_propagates_from_any_position():
    for position in (0, 15, 16, 99):
        data = np.arange(100, dtype="float32")
        data[position] = np.nan
        assert np.isnan([ng.max(data).item(), ng.min(data).item(), ng.sum(data).item()]).all()
        assert ng.argmax(data).item() == ng.argmin(data).item() == position


def test_the_first_of_equal_elements_is_found():
    assert ng.argmax(ng.array([[1, 5, 5], [7, 7, 7]]), 1).tolist() == [1, 0]
    assert ng.argmax(ng.full(40, -np.inf)).item() == 0
    assert ng.argmin(ng.broadcast_to(ng.array(3), (4, 5)), 0).tolist() == [0] * 5


def test_empty_axes():
    x = ng.zeros((2, 0, 3))
    assert_same(x.sum(1), np.zeros((2, 3), "float32"))
    assert_same(x.sum(2), np.zeros((2, 0), "float32"))
    assert_same(x.mean((0, 1)), np.full(3, np.nan, "float32"))
    assert (x.all().item(), x.any().item()) == (True, False)
    assert ng.nn.softmax(x, 1).shape == ng.nn.softmax(x).shape == (2, 0, 3)
    assert ng.broadcast_to(ng.zeros((0, 1)), (0, 4)).sum().item() == 0


def test_a_dtype_to_sum_in():
    assert_same(ng.array([200, 100], "uint8").sum(dtype="uint8"), np.uint8(44))
    assert_same(ng.array([200, 100], "uint8").sum(), np.uint64(300))
    assert_same(ng.array([2**24, 1.0]).sum(dtype="float64"), np.float64(2**24 + 1))


def test_softmax_of_extreme_logits():
    logits = np.array([[1e4, 0, -1e4], [-np.inf, 2, 2], [-1e18, -1e18, 0]], "float32")
    assert ng.nn.softmax(logits).tolist() == [[1, 0, 0], [0, 0.5, 0.5], [0, 0, 1]]
    assert ng.nn.log_softmax(logits)[0].tolist() == [0, -1e4, -2e4]
