"""NumPy's other names for functions that the Array API standard has too."""

from numbagrad.ops.maths.arithmetic import abs, conj, divide, remainder
from numbagrad.ops.maths.logic import bitwise_invert, bitwise_left_shift, bitwise_right_shift
from numbagrad.ops.maths.rounding import round, trunc
from numbagrad.ops.reductions import max, min

__all__ = [
    "absolute",
    "amax",
    "amin",
    "around",
    "bitwise_not",
    "conjugate",
    "fix",
    "invert",
    "left_shift",
    "mod",
    "right_shift",
    "true_divide",
]

absolute, conjugate, mod, true_divide = abs, conj, remainder, divide
amax, amin = max, min
around, fix = round, trunc
bitwise_not = invert = bitwise_invert
left_shift, right_shift = bitwise_left_shift, bitwise_right_shift
