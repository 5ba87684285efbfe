"""Long sums in scatters, beside sums that NumPy has made in extended precision."""

import math

import numpy as np
import pytest
from support import assert_same, each_way, generator, kind, raises_when_run, sample, widened

import numbagrad as ng

pytestmark = pytest.mark.every_device(share=0.3)
ULPS = 20  # as far as a running total of a few hundred terms drifts


def added(shape, key, values):
    wide = np.clongdouble if kind(values.dtype) == "c" else np.longdouble
    np.add.at(sums := np.zeros(shape, wide), key, widened(values))
    return sums


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("count", [257, 100_000, pytest.param(20_000_000, marks=pytest.mark.nightly)])
def test_bincount_of_equal_weights(dtype, count):
    weights = np.full(count, 0.1, dtype)
    got = ng.bincount(np.zeros(count, "int64"), weights, minlength=3)
    assert_same(got, [math.fsum(weights.astype(float)), 0, 0], dtype, ULPS)


SHAPES = {  # of the destination, the indexed axis, and the shape of the indices
    "few places": ((7,), 0, (60_000,)),
    "many places": ((400_000,), 0, (9000,)),
    "few rows": ((5, 19), 0, (300, 70)),
    "many rows": ((30_000, 5), 0, (3000, 2)),
    "an axis before": ((2, 40_000, 3), 1, (5000,)),
    "the last axis": ((3, 11), 1, (20_000,)),
}


@each_way
@pytest.mark.parametrize("case", SHAPES)
def test_a_place_that_most_indices_name(case, prepare):
    check(prepare, *SHAPES[case], "float32")


@pytest.mark.parametrize("case", ["few places", "few rows", "the last axis"])
def test_in_double_precision(case):
    check(lambda f: f, *SHAPES[case], "float64")


@pytest.mark.parametrize(
    ("case", "dtype"), [("many rows", "float16"), ("few rows", "bfloat16"), ("many rows", "complex64")]
)
def test_in_other_dtypes(case, dtype):
    check(lambda f: f, *SHAPES[case], dtype)


def check(prepare, shape, axis, indices_shape, dtype):
    random, size = generator(shape), shape[axis]
    indices = np.where(random.random(indices_shape) < 0.9, -2, random.integers(-size, size, indices_shape))
    key = (*[slice(None)] * axis, indices)
    values = random.choice([0.1, 0.3], np.empty(shape)[key].shape, p=[0.95, 0.05]).astype(dtype)
    want = added(shape, key, values).astype(complex if dtype == "complex64" else float)

    def both(x, indices, values):
        _, pullback = ng.vjp(lambda x: ng.take(x, indices, axis), x)
        return ng.scatter_add(x, indices, values, axis), *pullback(values)

    for got in prepare(both)(ng.zeros(shape, dtype), ng.array(indices), ng.array(values)):
        assert_same(got, want, dtype, ULPS if dtype == "float64" else 1)


N = 30_000
GATHERS = {
    "two index arrays": ((900, 800), lambda x: x[np.zeros((N, 1), int), np.zeros(1, int)]),
    "take_along_axis": ((1, 3), lambda x: ng.take_along_axis(x, np.zeros((1, N), int))),
    "take_along_axis, broadcast": ((1, 3), lambda x: ng.take_along_axis(x, np.zeros((N, 1), int))),
    "embedding": ((3, 1), lambda x: ng.nn.embedding(np.zeros(N, int), x)),
    "repeat": ((2,), lambda x: ng.repeat(x, np.array([N, 0]))),
}


@pytest.mark.parametrize("name", GATHERS)
def test_gradients_of_gathers(name):
    shape, gather = GATHERS[name]
    gradient = ng.grad(lambda x: (gather(x) * 0.1).sum())(ng.ones(shape))
    assert_same(gradient.reshape(-1)[0], N * float(np.float32(0.1)), "float32", 1)
    assert not gradient.reshape(-1)[1:].any()


@pytest.mark.parametrize("size", [5, 50_000])
@pytest.mark.parametrize("in_axes", [(0, 0), (None, 0), (0, None)])
def test_each_example_has_sums_of_its_own(size, in_axes):
    random = generator("examples")
    indices, values = random.integers(0, 4, (3, 2000)), sample(random, (3, 2000), domain=(0.1, 1))
    indices, values = (x if axis == 0 else x[[0, 0, 0]] for x, axis in zip((indices, values), in_axes, strict=True))
    given = [x if axis == 0 else x[0] for x, axis in zip((indices, values), in_axes, strict=True)]
    got = ng.vmap(lambda at, amounts: ng.scatter_add(ng.zeros(size), at, amounts), in_axes)(*map(ng.array, given))
    assert_same(got, [np.bincount(*pair, size) for pair in zip(indices, values, strict=True)], "float32", 1)


@pytest.mark.parametrize(("size", "dtype"), [(5, "float32"), (50_000, "float32"), (5, "float64")])
def test_a_bad_index_is_named(size, dtype):
    indices = np.zeros(1000, int)
    indices[700] = size
    with raises_when_run(IndexError, f"index {size} is out of bounds for axis 1 with size {size}"):
        ng.scatter_add(ng.zeros((2, size), dtype), indices, 1.0, axis=1)
