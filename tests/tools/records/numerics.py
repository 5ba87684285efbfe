"""NumPy's further arithmetic, statistics, signals and polynomials."""

import numpy as np
import scipy.linalg
import scipy.special
from support import FLOAT64, kind

from records.algebra import length, spectral
from records.kinds import Call, Elementwise, boolean, floating, index, magnitude, numeric, summed
from records.sorting_scans_statistics import with_nans

EDGES = np.uint8([0, 1, 2, 4, 7])
POINTS = np.uint8([0, 1, 3, 4, 6])


def double(dtype):
    return np.dtype("complex128") if kind(dtype) == "c" else FLOAT64


def at_least_single(dtype):
    return magnitude(spectral(dtype))


def sinc(x):
    """NumPy rounds `pi * x`, which is all that is left of the result near a whole number."""
    whole = np.rint(x.real)
    sine = np.where(whole % 2, -1, 1) * np.sin(np.pi * (x - whole))
    return np.where(abs(x) < 1e-10, 1, np.where(sine == 0, 0, sine / np.pi / x))


def i0(x):
    return np.where(np.isinf(x), np.inf, np.exp(abs(x)) * scipy.special.i0e(x))


def on_floats(name, shapes, run, result=floating, refuses="", ulps=4):
    """NumPy would refuse bools, or compute on small integers in half precision."""
    return Call(name, shapes, run, result, refuses, lambda *arrays: run(np, *(x * 1.0 for x in arrays)), ulps)


ELEMENTWISE = [
    *(Elementwise(name, 2) for name in ("fmax", "fmin")),
    *(Elementwise(name, 2, refuses="bfc") for name in ("gcd", "lcm")),
    Elementwise("fmod", 2, numeric, "c"),
    Elementwise("heaviside", 2, floating, "c"),
    Elementwise("logaddexp2", 2, floating, "c", ((0.25, 2.5),)),
    Elementwise("cbrt", 1, floating, "c"),
    Elementwise("exp2", 1, floating),
    Elementwise("sinc", 1, floating, reference=sinc),
    Elementwise("i0", 1, floating, "c", reference=i0),
]
CALLS = [
    on_floats("ldexp", [(3, 5)], lambda xp, x: xp.ldexp(x, POINTS), refuses="c"),
    on_floats("frexp", [(3, 5)], lambda xp, x: xp.frexp(x)[0], refuses="c"),
    Call("convolve", [(9,), (3,)], lambda xp, a, v: xp.convolve(a, v)),
]
COMPOSED = [
    Call("isclose", [(3, 5), (5,)], lambda xp, a, b: xp.isclose(a, b, atol=0.75), boolean),
    on_floats("fabs", [(3, 5)], lambda xp, x: xp.fabs(x), refuses="c"),
    on_floats("deg2rad", [(3, 5)], lambda xp, x: xp.deg2rad(x), refuses="c"),
    on_floats("rad2deg", [(3, 5)], lambda xp, x: xp.rad2deg(x), refuses="c"),
    on_floats("angle", [(3, 5)], lambda xp, x: xp.angle(x), length),
    on_floats("unwrap", [(3, 5)], lambda xp, x: xp.unwrap(x, period=2.75), refuses="c", ulps=16),
    on_floats("modf", [(3, 5)], lambda xp, x: xp.stack(xp.modf(x)), refuses="c"),
    on_floats("divmod", [(3, 5)], lambda xp, x: xp.stack(xp.divmod(x, 0.75)), refuses="c"),
    Call("float_power", [(3, 5)], lambda xp, x: xp.float_power(x, 3), double),
    Call("nan_to_num", [(3, 5)], lambda xp, x: xp.nan_to_num(with_nans(xp, x), nan=2)),
    *(Call(name, [(5,)], lambda xp, x, f=name: getattr(xp, f)(x), boolean) for name in ("isreal", "iscomplex")),
    *(Call(name, [(5,)], lambda xp, x, f=name: getattr(xp, f)(x), boolean, "c") for name in ("isposinf", "isneginf")),
    Call("ptp", [(3, 5)], lambda xp, x: xp.ptp(x, 1), refuses="b"),
    Call("nancumsum", [(3, 5)], lambda xp, x: xp.nancumsum(with_nans(xp, x), 1), summed),
    Call("nancumprod", [(3, 4)], lambda xp, x: xp.nancumprod(with_nans(xp, x), 1), summed),
    on_floats("percentile", [(3, 8)], lambda xp, x: xp.percentile(x, [10, 75], 1, method="hazen"), refuses="c"),
    on_floats("nanpercentile", [(3, 8)], lambda xp, x: xp.nanpercentile(with_nans(xp, x * 1.0), 30, 1), refuses="c"),
    on_floats("average", [(3, 5)], lambda xp, x: xp.average(x, 1, POINTS), ulps=16),
    Call("cov", [(3, 7)], lambda xp, x: xp.cov(x), floating),
    Call("corrcoef", [(3, 17)], lambda xp, x: xp.corrcoef(x), floating),
    Call("digitize", [(3, 5)], lambda xp, x: xp.digitize(x, EDGES), index, "c"),
    Call(
        "histogram",
        [(5,)],
        lambda xp, w: xp.histogram(POINTS, EDGES, weights=w)[0],
        summed,
        reference=lambda w: np.histogram(POINTS, EDGES, weights=w * 1)[0],
    ),
    on_floats("histogram_bin_edges", [(17,)], lambda xp, x: xp.histogram_bin_edges(x, 4), refuses="c"),
    on_floats(
        "histogram2d", [(5,)], lambda xp, w: xp.histogram2d(POINTS, EDGES, 2, weights=xp.real(w))[0], at_least_single
    ),
    on_floats("histogramdd", [(5,)], lambda xp, w: xp.histogramdd([POINTS], 3, weights=xp.real(w))[0], at_least_single),
    Call("correlate", [(4,), (7,)], lambda xp, a, v: xp.correlate(a, v, "same")),
    on_floats("gradient", [(3, 5)], lambda xp, f: xp.gradient(f, POINTS, axis=1, edge_order=2), ulps=8),
    on_floats("trapezoid", [(3, 5), (5,)], lambda xp, y, x: xp.trapezoid(y, x), ulps=16),
    Call("ediff1d", [(3, 5)], lambda xp, x: xp.ediff1d(x), refuses="b"),
    on_floats("logspace", [(3,)], lambda xp, x: xp.logspace(x, 1, 4, base=2), ulps=16),
    on_floats("geomspace", [(3,)], lambda xp, x: xp.geomspace(xp.abs(x) + 1, 9, 4), length, ulps=16),
    Call("kron", [(2, 3), (2,)], lambda xp, a, b: xp.kron(a, b)),
    Call("cross", [(3, 2), (3,)], lambda xp, a, b: xp.cross(a, b, axisa=0, axisc=0), refuses="b"),
    Call("vdot", [(2, 3), (3, 2)], lambda xp, a, b: xp.vdot(a, b)),
    Call("matvec", [(2, 3, 4), (2, 4)], lambda xp, a, b: xp.matvec(a, b)),
    Call("vecmat", [(2, 3), (3, 4)], lambda xp, a, b: xp.vecmat(a, b)),
    Call("vander", [(4,)], lambda xp, x: xp.vander(x, 3), summed),
    Call("polyval", [(3,), (2, 4)], lambda xp, p, x: xp.polyval(p, x)),
    Call("polyadd", [(2,), (4,)], lambda xp, p, q: xp.polyadd(p, q), reference=np.polyadd),
    Call("polysub", [(4,), (2,)], lambda xp, p, q: xp.polysub(p, q), refuses="b", reference=np.polysub),
    Call("polymul", [(2,), (4,)], lambda xp, p, q: xp.polymul(p, q), reference=np.convolve),
    Call("polyder", [(5,)], lambda xp, p: xp.polyder(p, 2), summed, reference=lambda p: np.polyder(p, 2)),
    on_floats("polyint", [(4,)], lambda xp, p: xp.polyint(p, 2, 1)),
    on_floats("polyfit", [(5, 2)], lambda xp, y: xp.polyfit(POINTS, y, 2), ulps=32),
    on_floats("lstsq", [(7, 3), (7,)], lambda xp, a, b: xp.linalg.lstsq(a, b)[0], ulps=16),
    Call(
        "expm", [(2, 3, 3)], lambda xp, x: xp.linalg.expm(x), floating, "", lambda x: scipy.linalg.expm(x * 1.0), 4000
    ),
    Call("multi_dot", [(2, 3), (3,)], lambda xp, a, b: xp.linalg.multi_dot([b, a.T, a]), ulps=16),
    *(Call(name, [(2, 3, 4)], lambda xp, x, f=name: getattr(xp.fft, f)(x), spectral) for name in ("fft2", "ifft2")),
    Call("rfft2", [(2, 3, 4)], lambda xp, x: xp.fft.rfft2(x), spectral, "c"),
    Call("irfft2", [(2, 3, 4)], lambda xp, x: xp.fft.irfft2(x), at_least_single),
]

TESTED_ELSEWHERE = [
    *"allclose array_equal array_equiv iscomplexobj isrealobj".split(),  # which give Python's bools
    *"bartlett blackman hamming hanning kaiser".split(),  # which have no operand
    *"poly real_if_close spacing".split(),  # whose dtypes depend on values, or the other way round
    *"cond roots tensorinv tensorsolve".split(),  # which need operands of a special kind
]
