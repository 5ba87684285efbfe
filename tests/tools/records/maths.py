"""Transcendental functions and rounding."""

import numpy as np
import precise
import scipy.special

from records.kinds import Call, Elementwise, boolean, floating

POSITIVE, WITHIN_ONE, ABOVE_ONE = (0.25, 2.5), (-0.9, 0.9), (1.25, 3.5)


def lgamma(x):
    """SciPy overflows at subnormal numbers, and gives -inf at -inf where C gives inf."""
    return np.where(np.isinf(x), np.inf, np.where(np.abs(x) < 1e-300, -np.log(np.abs(x)), scipy.special.gammaln(x)))


ELEMENTWISE = [
    *(Elementwise(name, 1, floating) for name in ("expm1", "sin", "cos", "atan", "sinh", "cosh", "asinh")),
    *(Elementwise(name, 1, floating, domain=(POSITIVE,)) for name in ("log1p", "log2", "log10")),
    *(Elementwise(name, 1, floating, domain=(WITHIN_ONE,)) for name in ("tan", "asin", "acos", "atanh")),
    Elementwise("acosh", 1, floating, domain=(ABOVE_ONE,)),
    Elementwise("reciprocal", 1, floating),
    *(Elementwise(name, 2, floating, "c") for name in ("atan2", "hypot", "copysign")),
    Elementwise("logaddexp", 2, floating, "c", (POSITIVE,)),
    Elementwise("erf", 1, floating, "c", reference=scipy.special.erf),
    Elementwise("erfc", 1, floating, "c", reference=lambda x: precise.erfc(x.astype(np.longdouble))),
    Elementwise("erfinv", 1, floating, "c", (WITHIN_ONE,), lambda x: precise.erfinv(x.astype(np.longdouble))),
    Elementwise("lgamma", 1, floating, "c", ((3, 9),), lgamma),
    Elementwise("digamma", 1, floating, "c", ((3, 9),), scipy.special.digamma),
    *(Elementwise(name, 1, refuses="c") for name in ("floor", "ceil", "trunc")),
    Elementwise("rint", 1, reference=np.round),
]
CALLS = [
    Call("clip", [(3, 4, 9)], lambda xp, x: xp.clip(x[0], x[1, 0], x[2, :, :1]), refuses="c"),
    Call("round", [(3, 37)], lambda xp, x: xp.round(x)),
    Call("round to tens", [(3, 37)], lambda xp, x: xp.round(x, -1), reference=np.zeros_like),
    Call("signbit", [(3, 37)], lambda xp, x: xp.signbit(x), boolean, "c"),
    Call(
        "nextafter",
        [(3, 37), (37,)],
        lambda xp, x, y: xp.nextafter(x, y),
        floating,
        "c",
        lambda x, y: np.nextafter(x * 1.0, y),
    ),
]
