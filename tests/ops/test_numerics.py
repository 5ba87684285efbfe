"""The options and edge cases of NumPy's arithmetic functions. Each expression runs with either library as `np`."""

import itertools
import math
import warnings

import numpy
import pytest
from support import assert_same, derivative_of, generator, leaf, raises_when_run

import numbagrad as ng

pytestmark = pytest.mark.every_device(share=0.1)
RANDOM = generator("numerics")
DATA = {
    "a": RANDOM.normal(size=(3, 7)),
    "t": RANDOM.normal(size=(4, 3, 5)),
    "v": RANDOM.normal(size=7),
    "w": RANDOM.uniform(0.5, 2, 7),
    "s": RANDOM.normal(size=(4, 4)),
    "z": RANDOM.normal(size=(3, 7)) + 1j * RANDOM.normal(size=(3, 7)),
    "i": RANDOM.integers(-9, 10, (3, 7)),
    "n": numpy.array([1.5, numpy.nan, -numpy.inf, 0, numpy.inf, -2.25, -0.0]),
    "long": RANDOM.normal(size=300),
}
EVERYDAY = """
    np.allclose(v, v + 1e-9); np.allclose(n, n); np.array_equal(n, n, True); np.array_equal(v, a)
    np.array_equiv(v, v[None]); np.percentile(v, [5, 50]); np.convolve(v, w[:3], "same"); np.histogram(long, 7)
    np.iscomplexobj(z); np.isrealobj([[1], [2j]])
"""
FURTHER = """
    np.isclose(n, n + 1e-9); np.average(a, 1, w, True); np.corrcoef(v, w); np.gradient(v, 0.5); np.trapezoid(a, w)
    np.logspace(v[0], 2, 5); np.interp(v, w, v, period=1.25); np.linalg.lstsq(a.T, v); np.nancumsum(n)
    np.isclose(n[:, None], n, equal_nan=True); np.isclose(i + 2**40, 2**40, 0, 3); np.isclose(a, v, w / 2)
    np.allclose(1.0, 1 + 1e-10, 1e-12, 0); np.allclose(z, z + 1e-3j); np.array_equal([1, 2], [1.0, 2.0])
    np.array_equiv(v, a.T); np.array_equal(v[:0], v[:0]); np.array_equal([0.1], [0.1 + 1e-12]); np.absolute(z)
    np.amax(a, 1); np.amin(a); np.around(a, 1); np.mod(i, 4); np.true_divide(a, w); np.conjugate(z); np.invert(i)
    np.bitwise_not(i); np.left_shift(i, 2); np.right_shift(i, 1); np.fix(a); np.radians(v); np.degrees(v)
    np.divmod(i, -4); np.modf(n); np.frexp(n); np.frexp(w * 1e-310); np.spacing(n); np.spacing(v.astype("float32"))
    np.ldexp(v * 1e-300, 2000); np.ldexp(w * 1e300, -2065); np.ldexp(n, i * 10**6); np.float_power(i, 2)
    np.angle(z, True); np.nan_to_num(n); np.nan_to_num(n, nan=1, posinf=np.inf, neginf=-3); np.nan_to_num(n * 1j + 1)
    np.nan_to_num(i); np.nan_to_num(n, False) is n; np.isposinf(n); np.isneginf(n); np.real_if_close(a + 1e-15j)
    np.real_if_close(z); np.unwrap(a * 5, axis=0); np.unwrap(a * 5, 7.0); np.unwrap(i, period=4); np.unwrap(i, period=5)
    np.unwrap(v[:0]); np.clip(v, a_min=0, a_max=1); np.clip(v, 0, a_max=None); np.var(a, 1, "float32", ddof=1)
    np.std(i, dtype="float64"); np.nanmean(i, 0, "float64"); np.nanvar(a, correction=1); np.nanstd(i, 1, "float64")
    np.ptp(t, (0, 2), keepdims=True); np.average(t, (2, 1), t[0].T ** 2, True, keepdims=True)
    np.average(a, 0, returned=True); np.average(z, weights=a**2); np.cov(v); np.cov(v, w, bias=True)
    np.cov(a.T, v, False, ddof=2); np.cov(z); np.cov(i, dtype="float64"); np.cov(a, fweights=abs(i[0]))
    np.cov(z, aweights=w); np.cov(a, v, ddof=2, fweights=abs(i[0]), aweights=w); np.cov(v[None], rowvar=False)
    np.corrcoef(z); np.corrcoef(a.T, rowvar=False); np.corrcoef(v); np.cov(v[:1]); np.histogram(long, 5, (-1, 1), True)
    np.histogram(long, np.sort(v), weights=long); np.histogram(long, "auto"); np.histogram(a, 3, weights=i)
    np.histogram(a, 3, weights=z); np.histogram(v[:0]); np.histogram(v * 0, 3); np.histogram(n, 4, (-3, 3))
    np.histogram(n, [-np.inf, 0, 0, np.inf]); np.histogram(i, range(-5, 6))
    np.histogram(long, np.sort(v), density=True, weights=long**2); np.histogram_bin_edges(long, "fd", (-1, 2))
    np.histogram2d(v, w); np.histogram2d(v, w, (2, 3), ((-1, 1), (0, 3)), True); np.histogram2d(v, w, np.sort(v))
    np.histogramdd(a.T, (2, [-1.0, 0, 1], 3), weights=w); np.histogramdd([v, w], 2, [None, (0, 1)]); np.histogramdd(v)
    np.digitize(n, np.sort(v)); np.digitize(i, [5, 2, 2, -3]); np.digitize(i, [5, 2, -3], True); np.digitize(v, [])
    np.digitize(i, [-3, 2, 5], True); np.digitize(i + 2**40, [2**40 + 0.5]); np.digitize(0.3, [0.1, 0.3, 0.7])
    np.convolve(long, n); np.convolve(w, n); np.convolve(n[:3], w); np.convolve(2, v); np.convolve(i[0], [1, 2])
    np.correlate(z[0], z[1, :4], "full"); np.correlate(z[0, :4], z[1]); np.convolve(long, long)
    np.convolve(i[0] > 0, v > 0); np.gradient(t); np.gradient(t, 2.0, edge_order=2); np.gradient(a, 0.5, w.cumsum())
    np.gradient(v[:2], w[:2]); np.gradient(z, w.cumsum(), axis=-1, edge_order=2); np.gradient(t, 2, 3, axis=(2, 0))
    np.gradient(i, w.cumsum(), axis=1); np.trapezoid(t, dx=0.5, axis=0); np.trapezoid(a, a**2)
    np.trapezoid(a.T, w, axis=0); np.trapezoid(v, a); np.trapezoid(v[:1]); np.ediff1d(a, [1, 2], 3)
    np.ediff1d(v[:1], to_begin=w); np.logspace(v, 2, 3, False, w, axis=1); np.logspace(0, 3, 4, dtype=int)
    np.logspace(0, 1, 0, dtype=float); np.geomspace(1, 1000, 4, dtype=int); np.geomspace(-w, -50, 5, axis=-1)
    np.geomspace(z[0], 2j, 4); np.geomspace(w[0], 9, 3, False); np.geomspace(-1, 1, 5, dtype=complex)
    np.geomspace(w[0], 3, 1); np.kron(t, s); np.kron(2, v); np.cross(a.T[:, :2], a.T[::-1, :2]); np.cross(a.T, v[:2])
    np.cross(a, a[::-1], axis=0); np.vdot(z, z[::-1]); np.vecmat(z[:, 0], z); np.vander(v, 0)
    np.vander(i[0], increasing=True); np.polyval(a, v); np.polyval([], v); np.polyval(i[0], 2); np.polyder(v, 9)
    np.polyder(i[0], 0); np.polyint(v, 3, [1, 2, 3]); np.polyint(v); np.polyadd(2, v); np.polymul(v, w[:2]); np.poly(v)
    np.poly(z[0]); np.poly(s); np.poly(np.roots(v)); np.sort(np.roots(v)); np.sort(np.roots(z[0]))
    np.roots(v[:3] * [0, 1, 1]) + 0j; np.roots(v[:3] * [1, 1, 0]) + 0j; np.roots(v * 0) + 0j; np.roots(v[:1]) + 0j
    np.polyfit(v, a.T, 2, full=True)[:2]; np.polyfit(v, z[0], 3, w=w); np.polyfit(v, w, 2, cov=True)
    np.polyfit(v, a.T, 1, w=w, cov=True); np.polyfit(v, a.T, 1, cov="unscaled"); np.linalg.cond(a)
    np.linalg.cond(s, -2); np.linalg.cond(t[:, :, :3], 1); np.linalg.cond(s, "fro"); np.linalg.cond(s * 0)
    np.linalg.cond(s * [1, 1, 1, 0], np.inf); np.linalg.multi_dot([v, a.T, a, a.T, z, w])
    np.linalg.multi_dot([t, t[0].T]); np.linalg.tensorinv(s.reshape(4, 2, 2), 1)
    np.linalg.tensorsolve(s.reshape(2, 4, 2), v[:4], (0, 2)); np.linalg.svd(a, False).S
    np.linalg.svd(a, compute_uv=False); np.linalg.eigvalsh(z[:, :3], "U"); np.linalg.eigh(s, UPLO="U")[0]
    np.linalg.qr(a.T, "r"); np.linalg.pinv(s, 0.5); np.linalg.matrix_rank(s, 1.0); np.linalg.matrix_rank(v)
    np.fft.ifft2(t, (2, 6)); np.fft.rfft2(t, axes=(0, 2), norm="ortho"); np.fft.irfft2(z, (3, 13))
"""


def listed(expressions):
    return [each.strip() for line in expressions.strip().splitlines() for each in line.split(";")]


def evaluated(expression, library):
    return eval(expression, {"np": library, **{name: library.array(data) for name, data in DATA.items()}})


def assert_like_numpy(got, want):
    if isinstance(want, tuple | list):
        for pair in zip(got, want, strict=True):
            assert_like_numpy(*pair)
    elif isinstance(want, bool):
        assert got is want
    else:
        want = numpy.asarray(want)
        assert (got.shape, got.dtype) == (
            want.shape,
            "int64" if want.shape == () and want.dtype == "int32" else want.dtype,
        )
        tolerance = 1e-6 if want.dtype == "float32" else 1e-11
        size = numpy.abs(want[numpy.isfinite(want)] * 1.0)
        floor = 0 if want.dtype.kind in "biu" else 1e-14 * min(size.max(initial=0), 1)
        numpy.testing.assert_allclose(got.asnumpy(), want, rtol=tolerance, atol=floor)


@pytest.mark.parametrize(
    "expression", [*listed(EVERYDAY), *(pytest.param(each, marks=pytest.mark.nightly) for each in listed(FURTHER))]
)
def test_as_in_numpy(expression):
    with warnings.catch_warnings(action="ignore"):
        want = evaluated(expression, numpy)
    assert_like_numpy(evaluated(expression, ng), want)


@pytest.mark.nightly
@pytest.mark.parametrize(
    "expression",
    listed("""
        np.average(a, weights=w); np.average(a, 0, w); np.average(v, weights=w * 0); np.cov(t); np.cov(a, ddof=0.5)
        np.cov(a, aweights=v); np.cov(a, fweights=w); np.cov(a, aweights=w[:3]); np.percentile(v, 101)
        np.quantile(v, 0.5, method="cubic"); np.histogram(n); np.histogram(v, 0); np.histogram(v, 2.5)
        np.histogram(v, v); np.histogram(v, 3, (1, 0)); np.histogram(v, weights=a); np.histogram(v, "auto", weights=w)
        np.digitize(v, v); np.histogram(v, 100, (1, 1 + 1e-15)); np.histogram2d(v, w[:3]); np.histogramdd(a.T, (2, 3))
        np.convolve(v, []); np.convolve(a, v); np.convolve(v, v, "half"); np.gradient(v[:1]); np.gradient(v, w[:3])
        np.gradient(a, 1, 2, 3); np.gradient(v, edge_order=3); np.ediff1d(i, 0.5); np.geomspace(0, 1)
        np.interp(v, v, v, period=0); np.ldexp(v, v); np.isposinf(z); np.polyder(v, -1); np.polyint(v, 3, [1, 2])
        np.polyfit(v, w[:3], 1); np.polyfit(v, w, -1); np.polyfit(v, w, 6, cov=True); np.roots(a); np.poly(a)
        np.vander(a); np.cross(v, v); np.linalg.lstsq(a, v); np.linalg.lstsq(t, v); np.linalg.cond(a, 1)
        np.linalg.multi_dot([a]); np.linalg.tensorinv(a, 1)
    """),
)
def test_numpys_errors(expression):
    with pytest.raises((ValueError, TypeError, ZeroDivisionError, RuntimeError)) as theirs:
        evaluated(expression, numpy)
    with raises_when_run(theirs.type):
        evaluated(expression, ng)


@pytest.mark.nightly
def test_interpolation_beside_points_that_are_not_finite():
    x, inf = numpy.array([-1, 0, 0.5, 1, 2]), math.inf
    for xp in ([0, 1], [-inf, 1], [0, inf], [-inf, inf]):
        for fp in itertools.product([3, 10, inf, -inf, math.nan], repeat=2):
            assert_same(ng.interp(x, xp, numpy.float64(fp)), numpy.interp(x, xp, fp))


def test_comparing_loses_no_gradient():
    x = leaf([0.1, 0.7])
    with ng.autograd.record():
        assert ng.allclose(x * 2, [0.2, 1.4]) is ng.array_equal(x, [0.1, 0.7]) is ng.array_equiv(x, x * 1) is True


@pytest.mark.nightly
@pytest.mark.parametrize("name", ["hanning", "hamming", "blackman", "bartlett", "kaiser"])
def test_windows(name):
    for length in (-1, 0, 1, 2, 9, 64):
        arguments = (length, 25.0) if name == "kaiser" else (length,)
        want = getattr(numpy, name)(*arguments)
        assert_same(getattr(ng, name)(*arguments), want, "float32", scale=1)
        assert_same(getattr(ng, name)(*arguments, dtype="float64"), want, ulps=16, scale=1)


@pytest.mark.nightly
@pytest.mark.parametrize(
    "method",
    """linear lower higher nearest midpoint inverted_cdf averaged_inverted_cdf closest_observation
    interpolated_inverted_cdf hazen weibull median_unbiased normal_unbiased""".split(),
)
def test_methods_of_quantiles(method):
    random, percents = generator(method), [0, 5, 12.5, 25, 30, 50, 62.5, 75, 99, 100]
    for length in (1, 2, 4, 7, 20, 501):
        x = random.normal(size=(3, length))
        for q in (percents, *percents):
            assert_like_numpy(ng.percentile(x, q, 1, method=method), numpy.percentile(x, q, 1, method=method))
        x[0, 1::3] = numpy.nan
        for name in ("percentile", "nanpercentile"):
            assert_like_numpy(*(getattr(xp, name)(x, percents, 1, method=method) for xp in (ng, numpy)))
    compiled = ng.jit(lambda x, q: ng.percentile(x, q=q, method=method), strict=True)
    for q in ([10.0, 50.0], [33.0, 80.0]):
        assert_like_numpy(compiled(ng.array(x[1]), ng.array(q, "float64")), numpy.percentile(x[1], q, method=method))


@pytest.mark.nightly
def test_quantiles_of_equal_or_picked_elements_are_exact():
    assert set(ng.quantile(numpy.full(9, 0.1), numpy.linspace(0, 1, 50)).tolist()) == {0.1}
    assert_same(ng.quantile(numpy.arange(5) + 2**60, 0.3, method="higher"), 2**60 + 2)


@pytest.mark.nightly
@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_elements_on_edges_land_where_numpy_puts_them(dtype):
    random = generator("edges", dtype)
    for _ in range(25):
        count, ends = int(random.integers(1, 30)), sorted(random.uniform(-50, 50, 2).round(1).tolist())
        near = numpy.linspace(*ends, count + 1).astype(dtype)
        x = numpy.concatenate([near, *(numpy.nextafter(near, side).astype(dtype) for side in (-99, 99))])
        for span in (None, ends):
            for data in (x, near, near.tolist()):
                assert_same(ng.histogram(data, count, span)[0], numpy.histogram(data, count, span)[0])
            got, want = (xp.histogram2d(x, x, count, [span, span])[0] for xp in (ng, numpy))
            assert got.tolist() == want.tolist()


@pytest.mark.nightly
@pytest.mark.parametrize("name", ["convolve", "correlate"])
@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_convolutions_of_all_lengths(name, mode):
    for n, m in [(1, 1), (1, 4), (4, 4), (4, 7), (7, 4), (3, 8), (8, 3), (5, 6), (40, 17), (1500, 1100)]:
        a, v = (generator(n, m, size).normal(size=size) for size in (n, m))
        assert_like_numpy(getattr(ng, name)(a, v, mode), getattr(numpy, name)(a, v, mode))
        assert n > 8 or ng.gradcheck(lambda a, v: getattr(ng, name)(a, v, mode) ** 2, a, v, order=2)


@pytest.mark.nightly
@pytest.mark.parametrize(
    "expression",
    listed("""
        np.convolve(v[v > 0], w, "same"); np.histogram(v[v > 0], 3, density=True)
        np.average(v[v > 0], weights=w[v > 0]); np.cov(a[:, v > 0]); np.trapezoid(v[v > 0], w[v > 0])
        np.gradient(v[v > 0]); np.percentile(v[v > 0], 30); np.linalg.lstsq(a.T, v); np.sort(np.roots(v))
        np.polyfit(v[v > 0], w[v > 0], 1); np.poly(s); np.kaiser(5, w[0]); np.linalg.cond(s, 1)
        np.linalg.tensorinv(s, 1); np.spacing(v); np.cov(a, fweights=abs(i[0]), aweights=w)
    """),
)
def test_compiled_with_sizes_that_depend_on_data(expression):
    def function(arrays):
        return eval(expression, {"np": ng, **arrays})

    arrays = {name: ng.array(data) for name, data in DATA.items()}
    assert_like_numpy(ng.jit(function, strict=True)(arrays), ng.tree.map(ng.Array.asnumpy, function(arrays)))


@pytest.mark.nightly
@pytest.mark.parametrize(
    "expression",
    listed("""
        np.abs(np.roots(v)); np.poly(v[:4].reshape(2, 2)); np.kaiser(5, v[0], dtype=float); np.cov(a, aweights=v**2)
        np.average(a, 1, v**2); np.gradient(a, v.cumsum(), axis=1); np.polyfit(v, w, 2, w=v**2, cov=True)[1]
        np.histogram(v, 3, density=True)[0]; np.interp(v, w, v, period=1.25); np.linalg.cond(a * v)
        np.linalg.cond((a * v)[:, :3], "fro"); np.linalg.tensorsolve(s * v[:4], v[:4]); np.geomspace(v[0], v[0] * 9, 4)
    """),
)
def test_gradients_by_further_operands(expression):
    assert ng.gradcheck(lambda v: eval(expression, {"np": ng, **DATA, "v": v}), DATA["v"])


def assert_within_4_ulps(got, want):
    rounded = want.astype(got.dtype)
    assert (abs(got.asnumpy() - want) <= 4 * numpy.spacing(abs(rounded))).all()


@pytest.mark.nightly
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_accuracy_over_the_whole_range(dtype):
    random, info, wide = generator("range", dtype), numpy.finfo(dtype), numpy.longdouble
    exponents = random.uniform(info.minexp - info.nmant, info.maxexp - 0.01, 20000).astype(dtype)
    x = numpy.exp2(exponents)
    assert_within_4_ulps(ng.exp2(exponents), numpy.exp2(wide(exponents)))
    assert_within_4_ulps(ng.cbrt(-x), numpy.cbrt(-wide(x)))
    assert_same(ng.ldexp(*ng.frexp(x)), x, ulps=0)
    steps = random.integers(-2 * info.maxexp, 2 * info.maxexp, x.size)
    with numpy.errstate(over="ignore"):
        assert_same(ng.ldexp(x, steps), numpy.ldexp(x, steps), ulps=0)
    whole = numpy.arange(info.minexp - info.nmant, info.maxexp)
    assert_same(ng.exp2(whole.astype(dtype)), numpy.ldexp(info.dtype.type(1), whole), ulps=0)
    assert_same(ng.cbrt(numpy.arange(-255, 256, dtype=dtype) ** 3), numpy.arange(-255, 256, dtype=dtype), ulps=0)

    x = numpy.concatenate([random.uniform(-3, 3, 5000), random.uniform(0, 25, 5000), random.uniform(0, 90, 2000)])
    x, pi = x.astype(dtype), 4 * numpy.arctan(wide(1))
    assert_within_4_ulps(ng.sinc(x), (-1) ** numpy.rint(x) * numpy.sin(pi * (x - numpy.rint(x))) / (pi * x))
    series = numpy.cumprod((wide(x)[:, None] / (2 * numpy.arange(1, 150))) ** 2, 1)
    assert_within_4_ulps(ng.i0(x), 1 + series.sum(1))


@pytest.mark.nightly
def test_derivatives_at_special_points():
    zero, nan = ng.zeros(1, "float64"), ng.array([numpy.nan, 1.0])
    for function, second in ((ng.sinc, -(math.pi**2) / 3), (ng.i0, 0.5)):
        assert derivative_of(function)(zero).tolist() == [0]
        assert_same(derivative_of(derivative_of(function))(zero), [second])
    assert ng.gradcheck(lambda x: ng.log(ng.i0(x)), numpy.array([-30.0, 19.9, 20.1, 300]), order=2)
    assert derivative_of(lambda x: ng.fmax(x, 0))(nan).tolist() == derivative_of(ng.nan_to_num)(nan).tolist() == [0, 1]
    assert derivative_of(lambda x: ng.logaddexp2(x, -math.inf))(ng.array([-math.inf, 1])).tolist() == [0.5, 1]
    assert derivative_of(lambda x: ng.fmod(-7, x))(ng.array([2.0, -2.0])).tolist() == [3, -3]
    assert derivative_of(lambda x: ng.heaviside([0, 1], x))(ng.ones(2)).tolist() == [1, 0]


@pytest.mark.nightly
def test_the_slowest_common_divisor():
    a, b = 0, 1
    while a + b < 2**64:
        a, b = b, a + b
    assert ng.gcd(numpy.uint64([a, b]), numpy.uint64([b, a])).tolist() == [1, 1]


@pytest.mark.nightly
def test_a_fit_of_too_high_a_degree_warns():
    with pytest.warns(numpy.exceptions.RankWarning):
        ng.polyfit([0, 1, 1], [1, 2, 2], 2)
