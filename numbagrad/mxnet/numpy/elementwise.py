"""Functions of each element. Of plain numbers they give a NumPy scalar, not an array."""

from __future__ import annotations

from typing import Any

import numpy as np

from numbagrad import ops
from numbagrad.autograd.tape import is_recording
from numbagrad.base import dtypes
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.dispatch import is_tracing
from numbagrad.mxnet.arrays import out_at
from numbagrad.mxnet.dialects import AnyFunction
from numbagrad.mxnet.numpy.conventions import np_operator, require_ufunc_defaults, weak
from numbagrad.ops.writing import is_writable_in_place

__all__ = [
    "abs",
    "absolute",
    "acos",
    "acosh",
    "add",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "around",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "cbrt",
    "ceil",
    "clip",
    "copysign",
    "cos",
    "cosh",
    "deg2rad",
    "degrees",
    "divide",
    "divmod",
    "equal",
    "exp",
    "expm1",
    "fabs",
    "fix",
    "float_power",
    "floor",
    "floor_divide",
    "fmax",
    "fmin",
    "fmod",
    "greater",
    "greater_equal",
    "heaviside",
    "hypot",
    "interp",
    "invert",
    "isclose",
    "isfinite",
    "isinf",
    "isnan",
    "isneginf",
    "isposinf",
    "ldexp",
    "less",
    "less_equal",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "mod",
    "multiply",
    "nan_to_num",
    "negative",
    "not_equal",
    "polyval",
    "positive",
    "pow",
    "power",
    "rad2deg",
    "radians",
    "reciprocal",
    "remainder",
    "rint",
    "round",
    "round_",
    "sign",
    "signbit",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "subtract",
    "tan",
    "tanh",
    "true_divide",
    "trunc",
    "where",
]

_NUMBERS = frozenset({bool, int, float})


def _unary(name: str, function: AnyFunction | None = None) -> AnyFunction:
    of_array, of_number = function or getattr(ops, name), getattr(np, name)

    @out_at(1)
    def unary(x: ArrayLike, **options: Any) -> Any:
        if options:
            require_ufunc_defaults(name, options)
        return of_number(x) if type(x) in _NUMBERS or isinstance(x, np.generic) else of_array(x)

    return np_operator(unary, name)


def _binary(name: str, function: AnyFunction | None = None) -> AnyFunction:
    of_arrays, of_numbers = function or getattr(ops, name), getattr(np, name)

    @out_at(2)
    def binary(x1: ArrayLike, x2: ArrayLike, **options: Any) -> Any:
        if options:
            require_ufunc_defaults(name, options)
        x1, x2 = weak(x1), weak(x2)
        return of_numbers(x1, x2) if type(x1) in _NUMBERS and type(x2) in _NUMBERS else of_arrays(x1, x2)

    return np_operator(binary, name)


def _round_ties_down(x: ArrayLike) -> Array:
    nearest = ops.rint(x)
    return ops.where(nearest - x == 0.5, ops.floor(x), nearest) if nearest._layout.dtype.is_inexact else nearest


def _times_power_of_two(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The exponent may have a fraction."""
    factor = 2.0**x2 if isinstance(x2, int | float) else ops.exp2(ops.asarray(x2, dtypes.float64))
    return ops.astype(ops.multiply(x1, factor), ops.result_type(x1, x2, 1.0), copy=False)


negative, positive, reciprocal, sign, square, sqrt = map(
    _unary, "negative positive reciprocal sign square sqrt".split()
)
exp, expm1, log, log2, log10, log1p = map(_unary, "exp expm1 log log2 log10 log1p".split())
sin, cos, tan, sinh, cosh, tanh = map(_unary, "sin cos tan sinh cosh tanh".split())
arcsin, arccos, arctan = asin, acos, atan = tuple(map(_unary, "arcsin arccos arctan".split()))
arcsinh, arccosh, arctanh = asinh, acosh, atanh = tuple(map(_unary, "arcsinh arccosh arctanh".split()))
ceil, floor, trunc = map(_unary, "ceil floor trunc".split())
rint = _unary("rint", _round_ties_down)
isnan, isinf, isfinite, signbit, logical_not = map(_unary, "isnan isinf isfinite signbit logical_not".split())
fix = trunc
abs = absolute = fabs = _unary("abs")
invert = bitwise_not = bitwise_invert = _unary("invert", ops.bitwise_invert)
cbrt, isposinf, isneginf = map(_unary, "cbrt isposinf isneginf".split())
degrees = rad2deg = _unary("degrees")
radians = deg2rad = _unary("radians")

add, subtract, multiply, floor_divide = map(_binary, "add subtract multiply floor_divide".split())
maximum, minimum, hypot, copysign, logaddexp = map(_binary, "maximum minimum hypot copysign logaddexp".split())
equal, less, greater = map(_binary, "equal less greater".split())
not_equal, less_equal, greater_equal = map(_binary, "not_equal less_equal greater_equal".split())
logical_and, logical_or, logical_xor = map(_binary, "logical_and logical_or logical_xor".split())
bitwise_and, bitwise_or, bitwise_xor = map(_binary, "bitwise_and bitwise_or bitwise_xor".split())
bitwise_left_shift, bitwise_right_shift = map(_binary, "bitwise_left_shift bitwise_right_shift".split())
divide = true_divide = _binary("divide")
mod = remainder = _binary("remainder")
power = pow = _binary("power", ops.pow)
arctan2 = atan2 = _binary("arctan2")
fmod, fmax, fmin, heaviside, float_power, divmod = map(_binary, "fmod fmax fmin heaviside float_power divmod".split())
ldexp = _binary("ldexp", _times_power_of_two)


@np_operator
@out_at(2)
def around(x: ArrayLike, decimals: int = 0) -> Any:
    """Ties go to the even neighbour."""
    return np.round(x, decimals) if type(weak(x)) in _NUMBERS else ops.round(x, decimals)


round = round_ = around


@np_operator
@out_at(3)
def clip(a: ArrayLike, a_min: ArrayLike = None, a_max: ArrayLike = None) -> Any:
    a, low, high = ops.asarray(a), weak(a_min), weak(a_max)
    dtype = ops.result_type(a, *(bound for bound in (low, high) if isinstance(bound, Array | float)))
    return ops.clip(ops.astype(a, dtype, copy=False), low, high)


@np_operator
def where(condition: ArrayLike, x: ArrayLike = None, y: ArrayLike = None) -> Any:
    if type(x) is int and type(y) is int:
        x, y = x * 1.0, y * 1.0  # two Python integers give floats, as they do in `array`
    return ops.where(condition, weak(x), weak(y))


@np_operator
def nan_to_num(
    x: ArrayLike, copy: bool = True, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Array:
    x = ops.asarray(x)
    # A hybridized block cannot overwrite an input that needs its gradient, in MXNet as here.
    copy = copy or (is_tracing() and is_recording() and not is_writable_in_place(x))
    return ops.nan_to_num(x, copy, weak(nan), weak(posinf), weak(neginf))


@np_operator
def isclose(a: ArrayLike, b: ArrayLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Array:
    return ops.isclose(a, b, rtol, atol, equal_nan)


@np_operator
def interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: float | None = None,
    right: float | None = None,
    period: float | None = None,
) -> Array:
    return ops.interp(x, xp, fp, left, right, period)


@np_operator
def polyval(p: ArrayLike, x: ArrayLike) -> Array:
    return ops.polyval(p, x)
