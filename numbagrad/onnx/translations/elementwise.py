"""Elementwise operators and activations."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from numbagrad.base.dtypes import as_dtype, bool_, float32, int32, uint64
from numbagrad.onnx.building import Tensor, equal, op, required, tensor, where
from numbagrad.onnx.programs import NoForm, Wire
from numbagrad.onnx.translations.table import TRANSLATIONS, translates

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772

_DIRECT = """add:Add subtract:Sub multiply:Mul divide:Div negative:Neg abs:Abs maximum:Max minimum:Min positive:Identity
    conj:Identity exp:Exp log:Log sqrt:Sqrt reciprocal:Reciprocal erf:Erf sin:Sin cos:Cos tan:Tan asin:Asin acos:Acos
    atan:Atan sinh:Sinh cosh:Cosh tanh:Tanh asinh:Asinh acosh:Acosh atanh:Atanh
    where:Where logical_and:And logical_or:Or logical_xor:Xor logical_not:Not gelu:Gelu"""
TRANSLATIONS.update({name: partial(op, kind) for name, kind in (pair.split(":") for pair in _DIRECT.split())})


def is_nan(x: Tensor) -> Tensor:
    return op("IsNaN", x) if x.dtype.is_inexact else ~equal(x, x)


def is_inf(x: Tensor) -> Tensor:
    return equal(abs(x), math.inf) if x.dtype.is_inexact else ~equal(x, x)


def _comparison(kind: str) -> Callable[[Tensor, Tensor], Tensor]:
    def compare(a: Tensor, b: Tensor) -> Tensor:
        if a.dtype is not b.dtype:
            raise NoForm(f"compares {a.dtype} with {b.dtype}, which ONNX cannot; convert one of them")
        return op(kind, a, b)

    return compare


def _rounding(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda x: function(x) if x.dtype.is_inexact else x


def _bitwise(kind: str) -> Callable[..., Tensor]:
    return lambda *operands: op(kind if operands[0].dtype is bool_ else f"Bitwise{kind}", *operands)


def _is_negative(x: Tensor) -> Tensor:
    """Of a float, -0.0 included."""
    return (x < 0) | (1 / x < 0)


def _log1p(x: Tensor) -> Tensor:
    """The ratio makes up for the rounding of `1 + x`."""
    rounded = 1 + x
    return where(equal(rounded, 1) | equal(x, math.inf), x, op("Log", rounded) * (x / (rounded - 1)))


def _expm1(x: Tensor) -> Tensor:
    power = op("Exp", x)
    near_zero = where(equal(power, 1), x, (power - 1) * (x / op("Log", power)))
    return where(abs(x) < 1, near_zero, power - 1)


def _sigmoid(x: Tensor) -> Tensor:
    """ONNX Runtime's Sigmoid has only absolute precision, and is 0 from -18 down."""
    return op("Reciprocal", 1 + op("Exp", -x))


def _softplus(x: Tensor) -> Tensor:
    return op("Softplus", x) if x.dtype is float32 else op("Max", x, 0) + _log1p(op("Exp", -abs(x)))


def _ramp(x: Tensor) -> Tensor:
    return op("HardSigmoid", x, alpha=1 / 6) if x.dtype is float32 else op("Min", op("Max", x + 3, 0), 6) / 6


def _hypot(a: Tensor, b: Tensor) -> Tensor:
    larger, smaller = op("Max", abs(a), abs(b)), op("Min", abs(a), abs(b))
    ratio = where(equal(larger, 0), 0, smaller / larger)
    return where(is_inf(a) | is_inf(b), math.inf, larger * op("Sqrt", 1 + ratio * ratio))


def _atan2(y: Tensor, x: Tensor) -> Tensor:
    ratio = where(equal(y, 0) & equal(x, 0), 0, where(is_inf(x) & is_inf(y), 1, abs(y / x)))
    angle = op("Atan", ratio)
    return _copysign(where(_is_negative(x), math.pi - angle, angle), y)


def _copysign(x: Tensor, sign: Tensor) -> Tensor:
    return abs(x) * (1 - 2 * _is_negative(sign).to(x.dtype))


def _tanh_gelu(x: Tensor) -> Tensor:
    if x.dtype is float32:
        return op("Gelu", x, approximate="tanh")
    return x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))


_COMPOSED: dict[str, Callable[..., Tensor]] = {
    "equal": _comparison("Equal"),
    "not_equal": lambda a, b: ~_comparison("Equal")(a, b),
    "less": _comparison("Less"),
    "less_equal": _comparison("LessOrEqual"),
    "greater": _comparison("Greater"),
    "greater_equal": _comparison("GreaterOrEqual"),
    "isnan": is_nan,
    "isinf": is_inf,
    "isfinite": lambda x: ~(is_nan(x) | is_inf(x)),
    "signbit": lambda x: _is_negative(x) if x.dtype.is_inexact else x < 0,
    "copysign": _copysign,
    "sign": lambda x: where(is_nan(x), x, op("Sign", x)),
    "square": lambda x: x * x,
    "floor": _rounding(partial(op, "Floor")),
    "ceil": _rounding(partial(op, "Ceil")),
    "rint": _rounding(partial(op, "Round")),
    "trunc": _rounding(lambda x: where(x < 0, op("Ceil", x), op("Floor", x))),
    "bitwise_and": _bitwise("And"),
    "bitwise_or": _bitwise("Or"),
    "bitwise_xor": _bitwise("Xor"),
    "bitwise_invert": _bitwise("Not"),
    "log1p": _log1p,
    "expm1": _expm1,
    "log2": lambda x: op("Log", x) / math.log(2),
    "log10": lambda x: op("Log", x) / math.log(10),
    "logaddexp": lambda a, b: op("Max", a, b) + _log1p(op("Exp", where(equal(a, b), 0, -abs(a - b)))),
    "logit": lambda p: where(abs(p - 0.5) < 0.25, _log1p(2 * p - 1) - _log1p(1 - 2 * p), op("Log", p / (1 - p))),
    "xlogy": lambda x, y: where(equal(x, 0) & ~is_nan(y), 0, x * op("Log", y)),
    "xlog1py": lambda x, y: where(equal(x, 0) & ~is_nan(y), 0, x * _log1p(y)),
    "entr": lambda x: where(x < 0, -math.inf, where(equal(x, 0), 0, -x * op("Log", x))),
    "interpolate": lambda low, high, weight: where(equal(weight, 0), low, (1 - weight) * low + weight * high),
    "hypot": _hypot,
    "atan2": _atan2,
    "relu": lambda x: op("Relu", x) if x.dtype.is_inexact else op("Max", x, 0),
    "softplus": _softplus,
    "log_sigmoid": lambda x: -_softplus(-x),
    "softsign": lambda x: where(is_inf(x), op("Sign", x), x / (1 + abs(x))),
    "sigmoid": _sigmoid,
    "expit": _sigmoid,
    "silu": lambda x: x * _sigmoid(x),
    "tanh_gelu": _tanh_gelu,
    "mish": lambda x: x * op("Tanh", _softplus(x)),
    "selu": lambda x: op("Selu", x) if x.dtype is float32 else _SELU_SCALE * where(x > 0, x, _SELU_ALPHA * _expm1(x)),
    "hard_sigmoid": _ramp,
    "hard_swish": lambda x: x * _ramp(x),
    # The gradients of the usual activations, for functions that call `grad`.
    "relu_backward": lambda gradient, y: where(y <= 0, 0, gradient),
    "sigmoid_backward": lambda gradient, y: gradient * y * (1 - y),
    "tanh_backward": lambda gradient, y: gradient * (1 - y * y),
}
TRANSLATIONS.update(_COMPOSED)


@translates("elu")
def _elu(x: Tensor, alpha: Tensor) -> Tensor:
    if x.dtype is float32 and alpha.value is not None:
        return op("Elu", x, alpha=float(alpha.value))
    return where(x > 0, x, alpha * _expm1(x))


@translates("leaky_relu")
def _leaky_relu(x: Tensor, slope: Tensor) -> Tensor:
    if x.dtype is float32 and slope.value is not None:
        return op("LeakyRelu", x, alpha=float(slope.value))
    return where(x > 0, x, slope * x)


@translates("clip")
def _clip(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    def saturated(bound: Tensor) -> Any:
        (least, greatest), (floor, ceiling) = x.dtype.bounds, bound.dtype.bounds
        if bound.dtype is x.dtype:
            return bound
        return op("Min", op("Max", bound, max(least, floor)), min(greatest, ceiling)).to(x.dtype)

    if x.dtype is float32 and None not in (low.value, high.value) and low.value <= high.value:
        return op("Clip", x, low, high)
    return op("Min", op("Max", x, saturated(low)), saturated(high))


@translates("round")
def _round(x: Tensor, decimals: int) -> Tensor:
    if not x.dtype.is_inexact and decimals < 0:
        raise NoForm("has no ONNX form for integers")
    if not x.dtype.is_inexact or decimals == 0:
        return TRANSLATIONS["rint"](x)
    factor = 10.0 ** abs(decimals)
    rounded = op("Round", x * factor) / factor if decimals > 0 else op("Round", x / factor) * factor
    return where(is_inf(rounded) | is_nan(rounded), x, rounded)


def _divisor(b: Tensor) -> Tensor:
    """1 in place of those by which a processor traps."""
    return where(equal(b, 0) | equal(b, -1) if b.dtype.kind == "signed" else equal(b, 0), 1, b)


def _is_plain(b: Tensor) -> bool:
    return b.value is not None and b.value > 0


def _has_other_sign(rest: Tensor, b: Tensor) -> Tensor:
    return ~equal(rest, 0) & op("Xor", rest < 0, b < 0)


@translates("remainder")
def _remainder(a: Tensor, b: Tensor) -> Tensor:
    if not a.dtype.is_inexact:
        return a % (b if _is_plain(b) else _divisor(b))
    rest = op("Mod", a, b, fmod=1)
    return where(_has_other_sign(rest, b), rest + b, rest)


@translates("floor_divide")
def _floor_divide(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.is_inexact:  # not `floor(a / b)`, as the quotient may round up to a whole number
        rest = op("Mod", a, b, fmod=1)
        return where(equal(b, 0), a / b, op("Round", (a - rest) / b) - _has_other_sign(rest, b).to(a.dtype))
    divisor = b if _is_plain(b) else _divisor(b)
    quotient = a / divisor  # towards zero
    quotient = quotient - _has_other_sign(a - quotient * divisor, divisor).to(a.dtype)
    return quotient if divisor is b else where(equal(divisor, b), quotient, a * b)


@translates("pow")
def _pow(x: Tensor, exponent: Tensor) -> Tensor:
    """ONNX Runtime takes the powers of integers in float64, which is not exact."""
    if x.dtype.is_inexact:
        return op("Pow", x, exponent)
    result = x * 0 + 1
    if exponent.value is not None and exponent.value >= 0:
        for bit in f"{int(exponent.value):b}":
            result = result * result * x if bit == "1" else result * result
        return result
    rest = required(exponent, exponent >= 0)
    for _ in range(8 * x.dtype.size):
        result, x, rest = where(equal(rest % 2, 1), result * x, result), x * x, rest / 2
    return result


def _shifted(x: Tensor, count: Tensor, direction: str) -> Tensor:
    """BitShift takes only unsigned integers, and counts below their width."""
    wide = as_dtype("uint64" if x.dtype.size == 8 else "uint32")
    fits = (count >= 0) & (count < 8 * x.dtype.size)
    return where(fits, op("BitShift", x.to(wide), where(fits, count, 0).to(wide), direction=direction).to(x.dtype), 0)


@translates("bitwise_left_shift")
def _left_shift(x: Tensor, count: Tensor) -> Tensor:
    return _shifted(x, count, "LEFT")


@translates("bitwise_right_shift")
def _right_shift(x: Tensor, count: Tensor) -> Tensor:
    signs = -(x < 0).to(int32).to(x.dtype) if x.dtype is not uint64 else tensor(0, uint64)
    return op("BitwiseXor", _shifted(op("BitwiseXor", x, signs), count, "RIGHT"), signs)


@translates("check_values")
def _check_values(x: Any, condition: Tensor, message: str, kind: type, out: Wire) -> Tensor:
    return required(op("Expand", tensor(x, out.dtype), op("Shape", condition)), condition)


@translates("check_indices")
def _check_indices(indices: Tensor, count: Any, caller: str, out: Wire) -> Tensor:
    indices = indices.to(out.dtype)
    return required(indices, (indices >= 0) & (indices < count))
