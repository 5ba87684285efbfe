"""The accuracy of the vectorized primitives, over their whole range."""

import ml_dtypes
import numpy as np
import precise
import pytest
import scipy.special
from records.maths import lgamma
from support import assert_same, derivative_of, extremes, generator, run_python, widened

import numbagrad as ng

ELEMENTARY = (
    *("exp", "expm1", "log", "log1p", "log2", "log10", "sqrt"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
)
SPECIAL = ("erf", "erfc", "erfinv", "lgamma", "digamma")
FLOATS, HALF_PRECISION = ("float32", "float64"), ("float16", "bfloat16")
COMPLEX = (pytest.param("complex64", marks=pytest.mark.nightly), "complex128")


def in_double(name):
    return lgamma if name == "lgamma" else getattr(scipy.special if name in SPECIAL else np, name)


def precise_reference(name, x):
    if x.dtype == "float32":
        return in_double(name)(widened(x))
    return getattr(precise if name in SPECIAL else np, name)(x.astype(np.longdouble))


def every_magnitude(random, dtype, count):
    x = np.frombuffer(random.bytes(count * np.dtype(dtype).itemsize), dtype)
    return np.where(np.isnan(x), 0, x)


def arguments(name, dtype, count):
    random = generator(name, dtype)
    near = [random.uniform(-limit, limit, count) for limit in (1, 2, 5, 20, 110, 750, 2**25)]
    near_one = [side * (1 + way * 2 ** random.uniform(-53, 0, count // 4)) for side in (-1, 1) for way in (-1, 1)]
    right_angles = np.rint(2 ** random.uniform(0, 25, count)) * (precise.PI / 2)
    parts = [every_magnitude(random, dtype, 2 * count), *near, *near_one, right_angles, extremes(np.dtype(dtype))]
    return np.concatenate(parts, dtype=dtype)


def worst_ulps(got, exact, at_least=0):
    """The greatest error, in units of the last place of the result or of `at_least`."""
    got = got.asnumpy()
    rounded = exact.astype(got.dtype)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(got[~finite], rounded[~finite])
    size = np.minimum(np.maximum(np.abs(rounded), at_least), np.finfo(got.dtype).max * 0.75).astype(got.dtype)
    return (np.abs(got - exact) / np.spacing(size))[finite].max()


def unary_ulps(name, dtype, count):
    x = arguments(name, dtype, count)
    with np.errstate(all="ignore"):
        # Near their zeros the error is absolute. Left of 0, digamma's lie where terms of about log(-x) cancel.
        at_least = {"lgamma": 1, "digamma": np.where(x < 0, 1 + np.log1p(-x), 0.25)}.get(name, 0)
        return worst_ulps(getattr(ng, name)(x), precise_reference(name, x), at_least)


@pytest.mark.parametrize("name", ELEMENTARY + SPECIAL)
@pytest.mark.parametrize("dtype", FLOATS)
def test_within_four_ulp(name, dtype):
    assert unary_ulps(name, dtype, 5000 if name in SPECIAL else 20_000) <= 4


@pytest.mark.nightly
@pytest.mark.parametrize("name", ELEMENTARY + SPECIAL)
@pytest.mark.parametrize("dtype", FLOATS)
def test_within_four_ulp_at_millions_of_points(name, dtype):
    assert unary_ulps(name, dtype, 200_000) <= 4


@pytest.mark.nightly
def test_within_four_ulp_without_fused_multiplication_or_rounding_instructions():
    source = """
        from tests.kernels import test_maths_accuracy as t
        from tests.ops import test_maths
        for dtype in t.FLOATS:
            for name in t.ELEMENTARY + t.SPECIAL:
                t.test_within_four_ulp(name, dtype)
            for name in ("pow", "hypot", "atan2", "logaddexp"):
                t.test_pairs_within_four_ulp(name, dtype)
            t.test_logarithms_of_whole_powers_are_exact(dtype)
            test_maths.test_decimals_of_floats(dtype)
        for name in ("floor", "ceil", "trunc", "rint"):
            t.test_every_half_precision_number(name, "float16")
    """
    run_python(source, NUMBA_CPU_NAME="generic")


@pytest.mark.parametrize("name", ["pow", "hypot", "atan2", "logaddexp"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_pairs_within_four_ulp(name, dtype):
    random = generator(name, dtype)
    x = arguments(name, dtype, 5000)
    with np.errstate(all="ignore"):
        to_every_magnitude = random.uniform(-1.2, 1.1, x.size) * np.log(np.finfo(dtype).max) / np.log(np.abs(x))
        for y in (random.permutation(x), to_every_magnitude.astype(dtype), np.rint(to_every_magnitude).astype(dtype)):
            exact = getattr(np, name)(x.astype(np.longdouble), y.astype(np.longdouble))
            assert worst_ulps(getattr(ng, name)(x, y), exact, at_least=name == "logaddexp") <= 4


@pytest.mark.parametrize("name", [*ELEMENTARY, *SPECIAL, "reciprocal", "floor", "ceil", "trunc", "rint"])
@pytest.mark.parametrize("half", ["float16", pytest.param("bfloat16", marks=pytest.mark.nightly)])
def test_every_half_precision_number(name, half):
    x = np.arange(65536, dtype="uint16").view(half)
    with np.errstate(all="ignore"):
        assert_same(getattr(ng, name)(x), in_double(name)(widened(x)), half)


@pytest.mark.parametrize("dtype", FLOATS)
def test_logarithms_of_whole_powers_are_exact(dtype):
    info = np.finfo(dtype)
    twos, tens = np.arange(info.minexp - info.nmant, info.maxexp), np.arange(23 if dtype == "float64" else 11)
    assert_same(ng.log2(np.ldexp(1.0, twos).astype(dtype)), twos, dtype, ulps=0)
    assert_same(ng.log10(np.array([10 ** int(k) for k in tens], dtype)), tens, dtype, ulps=0)


@pytest.mark.parametrize(("name", "rare"), [("sin", 1e30), ("cos", 1e30), ("tan", 1e30), ("digamma", -0.5)])
def test_a_rare_argument_does_not_change_its_neighbours(name, rare):
    x = generator(name).uniform(0, 100, 999).astype("float32")
    mixed = np.where(np.arange(x.size) % 3 == 0, np.float32(rare), x)
    assert_same(getattr(ng, name)(mixed)[1::3], getattr(ng, name)(x).asnumpy()[1::3], ulps=0)


def complex_reference(name, z):
    """NumPy's expm1 and log1p are plain formulas, which lose digits near 0 and miss the special cases."""
    z = z.astype(np.clongdouble)
    is_tiny = np.abs(z) < 1e-6
    if name == "expm1":
        return np.where(is_tiny, z + z * z / 2 + z * z * z / 6, np.exp(z) - 1)
    if name == "log1p":
        shifted = z.copy()
        shifted.real += 1
        return np.where(is_tiny, z - z * z / 2 + z * z * z / 3, np.log(shifted))
    return getattr(np, name)(z)


@pytest.mark.parametrize("name", ELEMENTARY)
@pytest.mark.parametrize("dtype", COMPLEX)
def test_complex_arguments_at_the_edges(name, dtype):
    parts = [0.0, -0.0, 1.0, -1.0, 1e-20, 0.75, 30.0, -30.0, 1e30, np.inf, -np.inf, np.nan]
    z = np.array([complex(real, imag) for real in parts for imag in parts], dtype)
    with np.errstate(all="ignore"):
        want = complex_reference(name, z).astype(dtype)
    if name == "acosh":  # as C17 has it; older builds of NumPy follow C99
        want[(z.real == 0) & np.isnan(z.imag)] = complex(np.nan, np.pi / 2)
    got = getattr(ng, name)(z).asnumpy()
    info = np.finfo(dtype)
    for part in (np.real, np.imag):
        wanted, found = part(want), part(got)
        is_open = np.isnan(want) & np.isinf(wanted)  # C leaves the sign of an infinity beside NaN open
        wanted, found = (np.where(is_open, np.abs(x), x) for x in (wanted, found))
        np.testing.assert_allclose(found, wanted, rtol=8 * info.eps, atol=info.tiny)
        if name not in ("expm1", "log1p"):  # whose reference loses them
            zeros = (wanted == 0) & np.isfinite(z)
            np.testing.assert_array_equal(np.signbit(found[zeros]), np.signbit(wanted[zeros]))


@pytest.mark.parametrize("name", ELEMENTARY)
@pytest.mark.parametrize("dtype", COMPLEX)
def test_complex_arguments_of_every_magnitude(name, dtype):
    random, info = generator(name, dtype), np.finfo(dtype)
    sizes = np.concatenate(
        [2 ** random.uniform(-exponent, exponent, (2, 3000)) for exponent in (3, 30, info.maxexp)], axis=1
    )
    real, imag = sizes * random.choice([-1, 1], sizes.shape)
    z = (real + 1j * imag).astype(dtype)
    with np.errstate(all="ignore"):
        want = complex_reference(name, z)
        if name in ("expm1", "log1p"):  # between the reference's two formulas, neither has a double's digits
            z, want = (x[(np.abs(z) < 1e-6) | (np.abs(z) > 1e-2)] for x in (z, want))
        fits = np.isfinite(want.astype(dtype))
        error = np.abs(getattr(ng, name)(z).asnumpy() - want)
    assert (error[fits] <= 8 * info.eps * np.abs(want[fits]) + info.tiny).all()


def test_higher_derivatives_of_digamma():
    x = np.concatenate([np.geomspace(1e-3, 1e9, 50), np.arange(-9.3, 0)])
    function = ng.digamma
    for order in (1, 2, 3):
        function = derivative_of(function)
        by_recurrence = sum(
            (-1) ** (order + 1) * scipy.special.factorial(order) / (x + k) ** (order + 1) for k in range(10)
        )
        want = scipy.special.polygamma(order, x + 10) + by_recurrence
        np.testing.assert_allclose(function(ng.asarray(x)).asnumpy(), want, rtol=1e-14)


@pytest.mark.parametrize("dtype", FLOATS + HALF_PRECISION)
def test_neighbours_and_signs_are_exact(dtype):
    ends = extremes(np.dtype(dtype))
    starts = (
        np.arange(65536, dtype="uint16").view(dtype) if dtype in HALF_PRECISION else arguments("nextafter", dtype, 100)
    )
    x, y = starts[:, None], ends
    with np.errstate(all="ignore"):
        for name in ("nextafter", "copysign"):
            got, want = widened(getattr(ng, name)(x, y)), widened(getattr(np, name)(x, y))
            if name == "nextafter":
                want = np.where(x == y, widened(y), want)  # between zeros, NumPy's float16 keeps the wrong one
            np.testing.assert_array_equal(got, want)
            np.testing.assert_array_equal(np.signbit(got[want == want]), np.signbit(want[want == want]))
        assert_same(ng.signbit(starts), np.signbit(starts))
    assert ng.nextafter(ng.ones((), dtype), 2).item() == 1 + float(ml_dtypes.finfo(dtype).eps)


@pytest.mark.parametrize("order", range(4))
@pytest.mark.parametrize("dtype", FLOATS)
def test_the_cotangent_series_in_digamma_and_its_derivatives_left_of_zero(dtype, order):
    """By the reflection formula. The series must keep its digits at half-integers, where its even orders vanish."""
    function = ng.digamma
    for _ in range(order):
        function = derivative_of(function)
    steps = 2.0 ** -np.arange(2, 13)
    fractions = np.concatenate([np.linspace(0, 1, 257)[1:-1], 0.5 - steps, 0.5 + steps, steps, 1 - steps])
    x = -np.add.outer([2, 7, 100, 1000], fractions).ravel().astype(dtype)
    cotangent = precise.cotangent_derivative((x - np.rint(x)).astype(np.longdouble), order)
    reflected = (-1) ** order * scipy.special.polygamma(order, 1 - widened(x))
    ulps = worst_ulps(function(ng.asarray(x)), cotangent + reflected, at_least=np.abs(cotangent) + np.abs(reflected))
    assert ulps <= 8  # ours and SciPy's
