"""`scatter_max` and `scatter_min`, against NumPy's `ufunc.at`."""

import numpy as np
import pytest
from support import DTYPES, assert_same, each_way, extremes, generator, kind, raises_when_run, sample, widened

import numbagrad as ng

pytestmark = pytest.mark.every_device(share=0.1)
both = pytest.mark.parametrize(("scatter", "ufunc"), [(ng.scatter_max, np.maximum), (ng.scatter_min, np.minimum)])


def by_numpy(ufunc, x, indices, values, axis=0):
    out = np.array(x)
    with np.errstate(invalid="ignore"):
        ufunc.at(out, (*[slice(None)] * axis, indices), values)
    return out


@both
@pytest.mark.parametrize(
    "dtype",
    [pytest.param(t, marks=[pytest.mark.nightly] * (t != "float32")) for t in DTYPES if kind(t) != "c"],
    ids=str,
)
def test_every_pair_of_extreme_values(scatter, ufunc, dtype):
    x, values = (each.ravel() for each in np.meshgrid(extremes(dtype), extremes(dtype)))
    indices = np.arange(len(x))
    assert_same(scatter(x, indices, values), by_numpy(ufunc, widened(x), indices, widened(values)), dtype, ulps=0)


@pytest.mark.nightly
@both
@each_way
@pytest.mark.parametrize(
    ("shape", "axis", "indices", "values"),
    [
        ((7,), 0, (5003,), (5003,)),
        ((9, 3), 0, (700, 5), (700, 1, 3)),
        ((5, 90, 21), 1, (1003,), (5, 1003, 21)),
        ((70, 90), 1, (1003,), (70, 1003)),
        ((4, 2), 0, (), ()),
        ((4, 2), 0, (0,), (0, 2)),
        ((0, 2), 0, (0,), (0, 2)),
        ((4, 0), 0, (3,), (3, 0)),
    ],
)
def test_repeated_indices(scatter, ufunc, prepare, shape, axis, indices, values):
    random = generator(shape)
    x, values = sample(random, shape), sample(random, values)
    indices = random.integers(-shape[axis], shape[axis], indices)
    got = prepare(scatter)(*map(ng.array, (x, indices, values)), axis)
    assert_same(got, by_numpy(ufunc, x, indices, values, axis), ulps=0)


@pytest.mark.parametrize(("scatter", "sign"), [(ng.scatter_max, 1), (ng.scatter_min, -1)])
def test_ties_share_the_gradient_and_nan_takes_it(scatter, sign):
    x, values = sign * np.array([2, 0, 0, 7.0]), sign * np.array([2, 2, 1, 5, np.nan, 3, 3.0])
    out, pullback = ng.vjp(lambda x, values: scatter(x, [0, 0, 0, 1, 1, 2, 2], values), x, values)
    assert_same(out, sign * np.array([2, np.nan, 3, 7]))
    by_x, by_values = pullback(np.array([6, 5, 4, 3.0]))
    assert (by_x.tolist(), by_values.tolist()) == ([2, 0, 0, 3], [2, 2, 0, 0, 5, 2, 2])


@pytest.mark.nightly
def test_each_example_has_its_own_indices():
    random = generator("examples")
    x, values, indices = sample(random, (3, 4, 2)), sample(random, (3, 9, 2)), random.integers(4, size=(3, 9))
    want = np.stack([by_numpy(np.maximum, *each) for each in zip(x, indices, values, strict=True)])
    assert_same(ng.vmap(ng.scatter_max)(*map(ng.array, (x, indices, values))), want, ulps=0)


def test_bad_input():
    with raises_when_run(IndexError, "index 3 is out of bounds for axis 0 with size 3"):
        ng.scatter_max(ng.zeros(3), [0, 3], 1.0)
    with pytest.raises(TypeError, match="scatter_min: expected integers"):
        ng.scatter_min(ng.zeros(3), [0.0], 1.0)
    with pytest.raises(ValueError, match="cannot be broadcast"):
        ng.scatter_max(ng.zeros(3), [0, 1], ng.ones(3))
    with pytest.raises(OverflowError):
        ng.scatter_max(ng.zeros(3, "int8"), [0], 300)
