"""Powers, rounding, clipping and derivatives at the edges that their records do not cover."""

import numpy as np
import pytest
from support import assert_same, derivative_of, generator, widened

import numbagrad as ng


def test_scalar_powers():
    x = np.array([-2.5, -0.0, 0.0, 0.3, 7.0, np.inf, np.nan], "float32")
    for exponent in (0, 1, 2, 3, 4, 5, -1, 2.0, 1.5):
        with np.errstate(all="ignore"):
            assert_same(ng.asarray(x) ** exponent, widened(x) ** exponent, "float32")
    assert (ng.array([3, -2]) ** 39).tolist() == [3**39, -(2**39)]
    assert (ng.array([2.0, 3.0, 10.0, 49.0]) ** ng.array([-140, 15, 10, 0.5])).tolist() == [2**-140, 3**15, 1e10, 7]


def test_derivatives_where_the_plain_formula_fails():
    origin, nothing = ng.zeros(1), ng.array([-np.inf])
    assert derivative_of(lambda x: ng.hypot(x, 0))(origin).tolist() == [0]
    assert derivative_of(lambda x: ng.atan2(x, 0))(origin).tolist() == [0]
    assert derivative_of(lambda x: ng.logaddexp(x, nothing))(nothing).tolist() == [0.5]
    assert_same(derivative_of(ng.asinh)(ng.array([1000], "float16")), [1e-3], "float16")


def test_numpy_names():
    for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh"):
        assert getattr(ng, "arc" + name) is getattr(ng, "a" + name)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
def test_decimals_of_floats(dtype):
    x = generator(dtype).uniform(-3000, 3000, 500).astype(dtype) * (1 + 0.3j if dtype == "complex128" else 1)
    for decimals in (2, -2):
        assert_same(ng.round(x, decimals), np.round(x, decimals), ulps=0)
    ends = np.array([np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal, np.inf, np.nan, -1.5], dtype)
    assert_same(ng.round(ends, 1000), ends, ulps=0)
    assert_same(ng.round(ends, -1000), np.where(np.isfinite(ends), 0, ends), ulps=0)


@pytest.mark.parametrize(
    ("dtype", "decimals"), [("int8", -1), ("int8", -3), ("uint64", -2), ("int64", -1), ("int8", 2)]
)
def test_decimals_of_integers_are_exact(dtype, decimals):
    info = np.iinfo(dtype)
    numbers = [n for start in (info.min, max(info.min, -120), info.max - 249) for n in range(start, start + 248)]
    numbers = [n for n in numbers if info.min <= round(n, decimals) <= info.max]
    assert_same(ng.round(np.array(numbers, dtype), decimals), np.array([round(n, decimals) for n in numbers], dtype))


def test_decimals_must_be_an_integer():
    with pytest.raises(TypeError, match=r"round: decimals .* 1\.5"):
        ng.round(ng.ones(2), 1.5)


def test_clip_keeps_the_dtype_and_never_wraps_a_bound():
    x = np.array([0, 7, 255], "uint8")
    assert_same(ng.clip(x, -1, 300), x)
    assert_same(ng.clip(x, max=2**70), x)
    assert_same(ng.clip(x, np.array([-5, 9, 1000])), [0, 9, 255], "uint8")
    assert_same(ng.clip(np.array([-1, 2**62 + 1]), max=np.uint64(2**63)), [-1, 2**62 + 1], "int64")
    assert_same(ng.clip(np.array([-1, np.nan, 2], "float16"), np.float64(0), 1), [0, np.nan, 1], "float16")
    assert_same(ng.clip(np.ones(2), [np.nan, 3], 2), [np.nan, 2])
    with pytest.raises(TypeError, match=r"^clip\(uint8"):
        ng.clip(x, 0.5)


def test_clip_passes_the_gradient_at_its_bounds():
    x = ng.array([-1, 0, 0.05, 0.1, 2], "float16")
    assert derivative_of(lambda x: ng.clip(x, 0, 0.1))(x).tolist() == [0, 1, 1, 1, 0]
