"""Sorting, scans and statistics at the edges that their records do not cover."""

import warnings

import numpy as np
import pytest
from support import assert_same, generator, kind

import numbagrad as ng

pytestmark = pytest.mark.every_device(share=0.2)


@pytest.mark.parametrize("size", [0, 1, 2, 1000, 5001])
def test_sorting_with_repeats_and_nan(size):
    data = generator(size).choice([*np.arange(-300.0, 300), np.nan, np.inf], (2, size))
    assert_same(ng.argsort(data), np.argsort(data, stable=True))
    assert_same(ng.sort(data.T, 0, descending=True), np.sort(data.T, 0)[::-1], ulps=0)
    assert_same(
        ng.searchsorted(np.sort(data[0]), data[1], "right"), np.searchsorted(np.sort(data[0]), data[1], "right")
    )
    assert_same(ng.isin(data[0], data[1]), np.isin(data[0], data[1]))
    for got, want in zip(ng.unique(data, True, True, True), np.unique(data, True, True, True), strict=True):
        assert_same(got, want, ulps=0)


def test_a_descending_sort_keeps_the_order_of_equals():
    assert ng.argsort(ng.array([1, 2, 1, 2]), descending=True).tolist() == [1, 3, 0, 2]
    assert ng.topk(ng.array([3, 1, 2, 1]), 3, largest=False).indices.tolist() == [1, 3, 2]


@pytest.mark.every_device(share=0.5)
@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "uint8", "bool"])
def test_topk_of_long_rows_is_the_start_of_a_stable_sort(dtype, largest):
    random = generator(dtype, largest)
    for length, k in [(1_100, 1), (2_048, 3), (int(random.integers(3_000, 9_000)), 40), (1_500, 93)]:
        data = np.round(random.normal(size=(length, 3)) * [1, 30, 1]).clip(0 if dtype == "uint8" else -99).astype(dtype)
        if kind(data.dtype) == "f":
            data[random.random(data.shape) < [0, 0.001, 0.995]] = np.nan
            data[-1, 0] = np.inf if largest else -np.inf
        keys = np.nan_to_num(data[::-1].astype("float64"), nan=1e9, posinf=1e6, neginf=-1e6)
        want = np.argsort(-keys if largest else keys, axis=0, kind="stable")[:k]
        values, indices = ng.topk(ng.asarray(data)[::-1], k, axis=0, largest=largest)
        assert_same(indices, want)
        assert_same(values, np.take_along_axis(data[::-1], want, 0), ulps=0)


@pytest.mark.cpu_only
def test_running_sums_are_rounded_once():
    data = np.full(1_000_000, 0.1, "float32")
    assert_same(ng.cumsum(data), np.cumsum(data, dtype="float64"), "float32")


def test_running_sums_do_not_drift():
    """A GPU sums in float32, but in a tree. In sequence the error would be 1%."""
    data = np.full(1_000_000, 0.1, "float32")
    assert_same(ng.cumsum(data), np.cumsum(data, dtype="float64"), "float32", ulps=np.log2(data.size))
    assert ng.cumsum(ng.ones(4096, "float16"))[-1].item() == 4096


def test_products_have_gradients_at_zeros():
    x = np.array([[2.0, 0, -3], [0, 5, 0], [1.5, 2, 4]])
    assert ng.grad(lambda x: ng.prod(x, 1).sum())(x).tolist() == [[0, -6, 0], [0, 0, 0], [8, 6, 3]]
    assert ng.gradcheck(lambda x: (ng.prod(x, 0), ng.cumprod(x, 1)), x, order=2)


def test_variance_far_from_zero_and_in_float16():
    data = (1e4 + generator(1).random(1000)).astype("float32")
    np.testing.assert_allclose(ng.var(data).item(), data.astype("float64").var(), rtol=1e-4)
    assert ng.std(ng.array([-1000, 1000], "float16")).item() == 1000
    assert ng.grad(ng.std)(ng.ones(3)).tolist() == [0, 0, 0]


def test_logsumexp_of_infinities():
    x = ng.array([[-np.inf, -np.inf], [1000, 1000], [-np.inf, 2]])
    assert_same(ng.logsumexp(x, 1), [-np.inf, 1000 + np.log(2), 2], "float32")
    np.testing.assert_allclose(ng.grad(lambda x: ng.logsumexp(x, 1).sum())(x), [[0, 0], [0.5, 0.5], [0, 1]], rtol=1e-6)


@pytest.mark.parametrize("name", ["median", "nanmedian", "nanmean", "nanvar", "nanmax", "nanmin", "nansum"])
def test_rows_of_nan_and_infinity(name):
    data = np.array([[np.nan] * 3, [np.nan, 1, 4], [np.inf, np.inf, 2], [-np.inf, 0, 5]])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        want = getattr(np, name)(data, axis=1)
    assert_same(getattr(ng, name)(data, axis=1), want)


def test_sizes_that_depend_on_data_are_compiled():
    function = ng.jit(lambda x: (ng.bincount(x), ng.repeat(x, x), *ng.unique_counts(x)), strict=True)
    for values in ([3, 0, 3], [1, 1, 7]):
        want = (np.bincount(values), np.repeat(values, values), *np.unique(values, return_counts=True))
        assert [part.tolist() for part in function(ng.array(values))] == [part.tolist() for part in want]


def test_interp_at_and_beyond_its_points():
    x, xp, fp = np.array([-1, 0, 0.5, 1, 3, 4, np.nan]), np.array([0.0, 1, 3]), np.array([2.0, -1, 5])
    assert_same(ng.interp(x, xp, fp, left=7, right=8), np.interp(x, xp, fp, left=7, right=8))
    assert ng.gradcheck(ng.interp, np.array([-1, 0.5, 2.5]), xp, fp, order=2)


def test_bincount_takes_a_list_of_weights():
    bins, weights = [2, 0, 2], [0.5, 1.0, 0.25]
    assert_same(ng.bincount(ng.array(bins), weights), np.bincount(bins, weights), "float32", ulps=0)
    with pytest.raises(ValueError, match=r"weights have shape \(2,\), but x has \(3,\)"):
        ng.bincount(bins, weights[:2])
