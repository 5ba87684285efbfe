"""`ng.special`: values and two derivatives against mpmath, and edges and options against SciPy."""

import itertools
import warnings

import mpmath
import numpy as np
import pytest
import scipy.special
from support import assert_close64, assert_same, derivative_of, each_way, generator, raises_when_run, run_python

import numbagrad as ng
from numbagrad import special

pytestmark = pytest.mark.every_device(share=0.04)
mp = mpmath.mp.clone()
mp.dps = 80
nightly = pytest.mark.nightly


def of_ndtri(p):
    x = mp.mpf(scipy.special.ndtri(float(p)))
    for _ in range(4):
        x -= (mp.ncdf(x) - p) / mp.npdf(x)
    return x, 1 / mp.npdf(x), x / mp.npdf(x) ** 2


def of_erfcinv(y):
    return [-each / mp.sqrt(2) / 2**order for order, each in enumerate(of_ndtri(y / 2))]


def of_log_ndtr(x):
    slope = mp.npdf(x) / mp.ncdf(x)
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x)), slope, -slope * (x + slope)


def of_erfcx(x):
    value = mp.exp(x * x) * mp.erfc(x)
    slope = 2 * x * value - 2 / mp.sqrt(mp.pi)
    return value, slope, 2 * value + 2 * x * slope


def of_expit(x):
    p, q = 1 / (1 + mp.exp(-x)), 1 / (1 + mp.exp(x))
    return p, p * q, p * q * (q - p)


def of_gamma(x):
    return mp.gamma(x), mp.gamma(x) * mp.psi(0, x), mp.gamma(x) * (mp.psi(0, x) ** 2 + mp.psi(1, x))


MIDDLE = generator("special").uniform(-6, 6, 40).tolist()
UNIT = [*generator("unit").random(40), *np.geomspace(1e-17, 0.3, 20), 1e-300, 1e-100, 0.5, 0.5 + 1e-7, 0.5 - 1e-15]
UNIT += [1 - 1e-3, 1 - 1e-7, 1 - 2e-16]
# Points, and a function for the value and its two derivatives.
UNARY = {
    "log_ndtr": ([*MIDDLE, 0, -1e8, -1e4, -300, -38, -20, 9, 12, 30, 37], of_log_ndtr),
    "ndtri": (UNIT, of_ndtri),
    "logit": (UNIT, lambda p: (mp.log(p / (1 - p)), 1 / (p * (1 - p)), (2 * p - 1) / (p * (1 - p)) ** 2)),
    "ndtr": ([*MIDDLE, 0, -37.3, -21.1, -12.3, 12.3, 30], lambda x: (mp.ncdf(x), mp.npdf(x), -x * mp.npdf(x))),
    "erfcx": ([*MIDDLE, *np.geomspace(1e-9, 1e9, 40), 0, -8.9, -26.1], of_erfcx),
    "erfcinv": ([2 * p for p in UNIT], of_erfcinv),
    "expit": ([*MIDDLE, 1e-9, -700, -80, -20, 20, 40, 80, 700], of_expit),
    "log_expit": ([*MIDDLE, -700, -40, 40, 700], lambda x: (-mp.log1p(mp.exp(-x)), of_expit(-x)[0], -of_expit(x)[1])),
    "entr": ([1e-300, 1e-30, 0.1, 0.9, 1 + 1e-7, 1e20], lambda x: (-x * mp.log(x), -mp.log(x) - 1, -1 / x)),
    "gamma": ([1e-9, 0.3, 1, 2.5, 7, 30.1, 150.7, -0.9, -7.2], of_gamma),
}
QUICK = ("log_ndtr",)


def assert_accurate(got, exact, ulps):
    """A subnormal number has few digits, so below that range the error counts as absolute."""
    want = np.array([float(each) for each in exact])
    assert_same(got, want, got.dtype, ulps, scale=float(np.finfo(got.dtype).tiny))


@pytest.mark.parametrize("dtype", ["float64", pytest.param("float32", marks=nightly)])
@pytest.mark.parametrize("name", [pytest.param(name, marks=[nightly] * (name not in QUICK)) for name in UNARY])
def test_values_and_two_derivatives(name, dtype):
    (points, reference), function = UNARY[name], getattr(special, name)
    x = np.array(points, dtype)
    x = x[np.isfinite(getattr(scipy.special, name)(x)) & ((x != 0) | (np.array(points) == 0))]
    exact = zip(*(reference(mp.mpf(float(each))) for each in x), strict=True)
    for want, ulps in zip(exact, (8, 64, 512), strict=True):
        assert_accurate(function(ng.array(x)), want, ulps)
        function = derivative_of(function)


@nightly
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_betaln_where_its_terms_cancel(dtype):
    sizes = [1e-9, 1e-3, 0.3, 2.5, 9.5, 11, 470, 1e6, 1e12]
    a, b = np.array([*itertools.product(sizes, sizes), (-0.3, 2.1), (-2.5, 1e9), (-1.75, -3.125)], dtype).T
    pairs = [(mp.mpf(float(x)), mp.mpf(float(y))) for x, y in zip(a, b, strict=True)]
    a, b = ng.array(a), ng.array(b)

    def slope(a, b):
        return derivative_of(lambda a: special.betaln(a, b))(a)

    assert_accurate(special.betaln(a, b), [mp.log(abs(mp.beta(x, y))) for x, y in pairs], 32)
    assert_accurate(slope(a, b), [mp.psi(0, x) - mp.psi(0, x + y) for x, y in pairs], 16)
    assert_accurate(derivative_of(lambda a: slope(a, b))(a), [mp.psi(1, x) - mp.psi(1, x + y) for x, y in pairs], 16)
    assert_accurate(derivative_of(lambda b: slope(a, b))(b), [-mp.psi(1, x + y) for x, y in pairs], 16)


@nightly
def test_rel_entr_of_close_and_of_distant_numbers():
    pairs = [(0.3, 0.3 + 1e-12), (1e-300, 1e300), (1e300, 1e-300), (0.2, 0.7)]
    assert_accurate(special.rel_entr(*np.array(pairs).T), [x * mp.log(mp.mpf(x) / y) for x, y in pairs], 4)


EDGES = np.array([-np.inf, -3, -2.5, -1, -0.5, 0, 0.5, 1, 2, 3, np.inf, np.nan])


@nightly
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", [*UNARY, "xlogy", "xlog1py", "rel_entr", "erf", "erfc", "erfinv", "psi"])
def test_edges_are_scipys(name, dtype):
    reference = getattr(scipy.special, name)
    arrays = np.meshgrid(*[EDGES] * reference.nin)
    assert_same(getattr(special, name)(*(x.astype(dtype) for x in arrays)), reference(*arrays), dtype, ulps=16)


@nightly
@pytest.mark.parametrize("name", ["beta", "betaln"])
def test_beta_at_its_poles_and_beyond_them(name):
    a, b = np.meshgrid(*[EDGES[np.isfinite(EDGES)]] * 2)
    want = getattr(scipy.special, name)(a, b)
    want = np.where(np.isinf(want), np.inf, want) if name == "beta" else want  # a pole has no sign
    assert_same(getattr(special, name)(a, b), want, ulps=32, scale=1)
    assert np.isnan(getattr(special, name)(EDGES, np.nan)).all()
    assert special.betaln([2, np.inf], np.inf).tolist() == [-np.inf] * 2


@nightly
@pytest.mark.parametrize(
    ("name", "points", "slopes", "curvatures"),
    [
        ("log_ndtr", [-np.inf, np.inf], [np.inf, 0], [-1, 0]),
        ("ndtr", [-np.inf, np.inf], [0, 0], [0, 0]),
        ("expit", [-np.inf, np.inf], [0, 0], [0, 0]),
        ("erfcx", [np.inf], [0], [0]),
        ("ndtri", [0, 1, 2], [np.inf, np.inf, np.nan], [-np.inf, np.inf, np.nan]),
        ("logit", [0, 1, 2], [np.inf, np.inf, np.nan], [-np.inf, np.inf, np.nan]),
    ],
)
def test_derivatives_have_their_limits(name, points, slopes, curvatures):
    slope, x = derivative_of(getattr(special, name)), ng.array(points, "float64")
    assert_same(slope(x), slopes, "float64")
    assert_same(derivative_of(slope)(x), curvatures, "float64")


@pytest.mark.parametrize(
    ("name", "y", "by_x", "by_y"),
    [
        ("xlogy", [0, 2], [0, np.log(2)], [0, 0]),
        pytest.param("xlog1py", [-1, 1], [0, np.log(2)], [0, 0], marks=nightly),
        pytest.param("rel_entr", [0, 2], [0, -np.inf], [0, 0], marks=nightly),
    ],
)
def test_an_empty_term_has_no_nan_in_its_gradients(name, y, by_x, by_y):
    total = ng.value_and_grad(lambda x, y: getattr(special, name)(x, y).sum(), (0, 1))
    value, gradients = total(np.zeros(2), np.array(y, float))
    assert value == 0
    assert_close64(ng.stack(gradients), [by_x, by_y])


@nightly
def test_python_numbers_and_integers_take_the_arrays_precision():
    counts = np.array([0, 3, 7])
    assert_close64(ng.grad(lambda x: special.xlogy(x, 0.1).sum())(np.ones(3)), [np.log(0.1)] * 3)
    assert_close64(ng.grad(lambda x: special.xlogy(x, counts + 1).sum())(np.ones(3)), np.log(counts + 1))
    assert_close64(ng.jit(special.betaln, strict=True)(np.ones(1), 0.1), [np.log(10)])
    assert special.xlogy(counts, 0.5).dtype == special.ndtr(1).dtype == "float32"


ROWS = np.array([[0, -40, -50], [1e3, 1e3, -1e3], [-np.inf] * 3, [np.inf, 1, 2], [np.nan, 1, 2], [-np.inf, 1, 2]])


def test_logsumexp_of_awkward_rows():
    out, pullback = ng.vjp(lambda x: special.logsumexp(x, 1), ROWS)
    assert_same(out, scipy.special.logsumexp(ROWS, 1))
    slopes = [*scipy.special.softmax(ROWS[:2], 1), [0] * 3, *[[np.nan] * 3] * 2, scipy.special.softmax(ROWS[5])]
    assert_same(pullback(np.ones(6))[0], slopes)


@nightly
@pytest.mark.parametrize("b", [None, 2.0, [1, 0, 1], [0, 1, -1], [1, -2, 0], [[[1]], [[-3]]]], ids=str)
@pytest.mark.parametrize("return_sign", [False, True])
def test_logsumexp_options(b, return_sign):
    for a, options in [
        (ROWS, {"axis": -1}),
        (ROWS[:2], {"keepdims": True}),
        (ROWS[:2], {"axis": (-1, -2)}),
        (np.array(3.0), {"keepdims": True}),
    ]:
        with warnings.catch_warnings(action="ignore"):
            want = scipy.special.logsumexp(a, b=b, return_sign=return_sign, **options)
        got = special.logsumexp(a, b=b, return_sign=return_sign, **options)
        for ours, theirs in zip(got, want, strict=True) if return_sign else [(got, want)]:
            assert_same(ours, theirs)


@nightly
@each_way
def test_logsumexp_has_a_slope_by_a_weight_of_zero(prepare):
    a, b = np.array([0.5, 1.5, -1, 1e4]), np.array([2.0, 0, 1, 0])
    by_a, by_b = prepare(ng.grad(lambda a, b: special.logsumexp(a, b=b), (0, 1)))(a, b)
    shares = np.exp(a[:3] - scipy.special.logsumexp(a[:3], b=b[:3]))
    assert_close64(by_a, [*(shares * b[:3]), 0])
    assert_close64(by_b[:3], shares)


@nightly
def test_logsumexp_keeps_its_digits_where_weighted_terms_cancel():
    a, b = np.float32([0.3, 0.1, 0.2]), np.float32([1, 1, -2.01])
    assert_same(special.logsumexp(a, b=b), scipy.special.logsumexp(a.astype(float), b=b.astype(float)), np.float32)


@nightly
def test_empty_sums_and_0d_arrays():
    for b in ([1, -1], [0, 0]):  # SciPy overflows on these
        assert special.logsumexp([1e3, 1e3], b=b, return_sign=True) == (-np.inf, 0)
    assert special.logsumexp(np.ones((2, 0)), 1).tolist() == special.logsumexp(np.ones((2, 0)), 1, 2).tolist()
    assert special.logsumexp([]) == -np.inf
    assert (special.softmax(3.0), special.log_softmax(3.0)) == (1, 0)


@nightly
def test_polygamma_and_multigammaln():
    x = np.array([1.6, 2.5, 40])
    for n in (0, 1, 20, [[2], [0]]):
        assert_same(special.polygamma(n, x), scipy.special.polygamma(n, x), ulps=64)
    for d in (1, 4):
        assert_close64(ng.jit(special.multigammaln, strict=True)(x, d), scipy.special.multigammaln(x, d))
    assert ng.gradcheck(lambda x: special.multigammaln(x, 3) + special.polygamma(1, x), x, order=2)
    with raises_when_run(ValueError, r"greater than 2\.0"):
        special.multigammaln(x, 5)
    with pytest.raises(NotImplementedError, match="from 0 to 20"):
        special.polygamma(1.5, x)


@nightly
@pytest.mark.cpu_only
def test_scipy_gets_back_what_we_refuse():
    source = """
        import numpy as np, scipy.special as s, numbagrad as ng

        z, x = np.array([1 + 1j]), np.array([0.5])
        for run in (s.ndtr, s.gamma, lambda z: s.xlogy(z, z), lambda z: s.polygamma(25, z.real)):
            assert np.array_equal(run(ng.array(z)), run(z))
        print(np.allclose(ng.grad(lambda x: s.ndtri(s.ndtr(x)).sum())(x), 1))
    """
    assert run_python(source, SCIPY_ARRAY_API=1) == "True"
    with pytest.raises(TypeError, match="ndtr: not defined for complex"):
        special.ndtr(1j)
