"""Transcendental functions and rounding."""

import scipy.special

from records.kinds import Call, Elementwise, floating

POSITIVE = (0.25, 2.5)
ELEMENTWISE = [
    Elementwise("expm1", 1, floating),
    Elementwise("log1p", 1, floating, domain=(POSITIVE,)),
    Elementwise("erf", 1, floating, "c", reference=scipy.special.erf),
    Elementwise("erfc", 1, floating, "c", reference=scipy.special.erfc),
    Elementwise("floor", 1, refuses="c"),
    Elementwise("ceil", 1, refuses="c"),
]
CALLS = [
    Call("clip", [(3, 37), (37,), (3, 1)], lambda xp, x, low, high: xp.clip(x, low, high), refuses="c"),
]
