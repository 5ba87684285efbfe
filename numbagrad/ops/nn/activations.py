"""Activation functions.

`_f_backward(gradient, x)` is the VJP of `f` as one kernel. Its own VJPs use itself and f's second derivative.
"""

from __future__ import annotations

import math

from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.kernels import scalar
from numbagrad.kernels.primitive import primitive
from numbagrad.kernels.scalar import Scalar
from numbagrad.ops.declaring.elementwise import pointwise
from numbagrad.ops.declaring.rules import ordered, real_floating
from numbagrad.ops.maths.comparisons import where
from numbagrad.ops.maths.exponential import exp
from numbagrad.ops.maths.trigonometry import tanh
from numbagrad.ops.nn.softmax import log_softmax, masked_softmax, softmax

__all__ = [
    "elu",
    "gelu",
    "hard_sigmoid",
    "hard_swish",
    "leaky_relu",
    "log_sigmoid",
    "log_softmax",
    "masked_softmax",
    "mish",
    "relu",
    "selu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "softsign",
]

_SATURATION = 1000.0  # beyond this every gate is exactly 0 or 1
_NORMAL_DENSITY_AT_ZERO = 1 / math.sqrt(2 * math.pi)
_GELU_LINEAR = math.sqrt(8 / math.pi)
_GELU_CUBIC = 0.044715 * _GELU_LINEAR
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
_MISH_SATURATION = 21.0  # its gate rounds to 1 from here on, and exp(4 * x) still fits float32


@primitive
def _gated(x: Scalar, gate: Scalar) -> Scalar:
    """`x * gate`, for a gate that tends to 0 at -inf, where the product would be NaN."""
    return scalar.maximum(x, -_SATURATION) * gate


@primitive
def _clamped(x: Scalar) -> Scalar:
    return scalar.minimum(scalar.maximum(x, -_SATURATION), _SATURATION)


@primitive
def _logistic(x: Scalar) -> Scalar:
    small = scalar.exp(-scalar.absolute(x))
    return scalar.select(x < 0, small, 1) / (1 + small)


@primitive
def _logistic_derivative(x: Scalar) -> Scalar:
    small = scalar.exp(-scalar.absolute(x))
    return small / ((1 + small) * (1 + small))


@primitive
def _log_one_plus_exp(x: Scalar) -> Scalar:
    return scalar.select(x > 0, x, 0) + scalar.log1p(scalar.exp(-scalar.absolute(x)))


@pointwise(ordered, lambda g, out: _relu_backward(g, out))
def relu(x: Scalar) -> Scalar:
    """`maximum(x, 0)`. Its derivative at 0 is 0."""
    return scalar.select(x <= 0, 0, x)


@pointwise(real_floating, lambda g, y: _relu_backward(g, y), None)
def _relu_backward(gradient: Scalar, y: Scalar) -> Scalar:
    return scalar.select(y <= 0, 0, gradient)


@pointwise(real_floating, lambda g, out: _sigmoid_backward(g, out))
def sigmoid(x: Scalar) -> Scalar:
    """`1 / (1 + exp(-x))`."""
    return _logistic(x)


@pointwise(real_floating, lambda g, y: _sigmoid_backward(g, y), lambda g, gradient, y: g * gradient * (1 - 2 * y))
def _sigmoid_backward(gradient: Scalar, y: Scalar) -> Scalar:
    return gradient * y * (1 - y)


@pointwise(real_floating, lambda g, x: g * _expit_slope(x))
def expit(x: Scalar) -> Scalar:
    """`sigmoid`, with derivatives from `x`. Those from the result are cheaper, but vanish once it rounds to 1."""
    return _logistic(x)


@pointwise(real_floating, lambda g, x, out: -g * (out * tanh(x / 2)))
def _expit_slope(x: Scalar) -> Scalar:
    return _logistic_derivative(x)


@pointwise(real_floating, lambda g, x: g * sigmoid(x))
def softplus(x: Scalar) -> Scalar:
    """`log(1 + exp(x))`, without overflow."""
    return _log_one_plus_exp(x)


@pointwise(real_floating, lambda g, x: g * expit(-x))
def log_sigmoid(x: Scalar) -> Scalar:
    """`log(sigmoid(x))`, which stays finite where sigmoid rounds to 0."""
    return -_log_one_plus_exp(-x)


@pointwise(real_floating, lambda g, x: g / (1 + abs(x)) / (1 + abs(x)))
def softsign(x: Scalar) -> Scalar:
    """`x / (1 + abs(x))`."""
    return scalar.select(scalar.is_infinite(x), scalar.sign(x), x / (1 + scalar.absolute(x)))


@pointwise(real_floating, lambda g, x: _silu_backward(g, x))
def silu(x: Scalar) -> Scalar:
    """`x * sigmoid(x)`, also known as swish."""
    return _gated(x, _logistic(x))


def _silu_second_derivative(x: Array) -> Array:
    return sigmoid(x) * sigmoid(-x) * (2 - x * tanh(x / 2))


@pointwise(
    real_floating, lambda g, x: _silu_backward(g, x), lambda g, gradient, x: g * gradient * _silu_second_derivative(x)
)
def _silu_backward(gradient: Scalar, x: Scalar) -> Scalar:
    return gradient * (_logistic(x) + _clamped(x) * _logistic_derivative(x))


def gelu(x: ArrayLike, /, approximate: bool = False) -> Array:
    """`x` times the normal distribution function of `x`; if `approximate`, by the usual formula with tanh."""
    if isinstance(approximate, str):  # PyTorch's "none" would count as true
        raise TypeError(f"gelu: approximate must be True or False, got {approximate!r}")
    return _tanh_gelu(x) if approximate else _gelu(x)


@pointwise(real_floating, lambda g, x: _gelu_backward(g, x))
def _gelu(x: Scalar) -> Scalar:
    return _gated(x, scalar.normal_distribution(x))


def _gelu_second_derivative(x: Array) -> Array:
    return _NORMAL_DENSITY_AT_ZERO * exp(-0.5 * x * x) * (2 - x * x)


@pointwise(
    real_floating, lambda g, x: _gelu_backward(g, x), lambda g, gradient, x: g * gradient * _gelu_second_derivative(x)
)
def _gelu_backward(gradient: Scalar, x: Scalar) -> Scalar:
    return gradient * (scalar.normal_distribution(x) + _clamped(x) * scalar.normal_density(x))


@pointwise(real_floating, lambda g, x: _tanh_gelu_backward(g, x))
def _tanh_gelu(x: Scalar) -> Scalar:
    return _gated(x, _logistic(x * (_GELU_LINEAR + _GELU_CUBIC * x * x)))  # (1 + tanh(u)) / 2 = sigmoid(2u)


def _tanh_gelu_second_derivative(x: Array) -> Array:
    cubic = _GELU_CUBIC * x * x
    u, du = x * (_GELU_LINEAR + cubic), _GELU_LINEAR + 3 * cubic
    return sigmoid(u) * sigmoid(-u) * (2 * du + 6 * cubic - x * du * du * tanh(u / 2))


@pointwise(
    real_floating,
    lambda g, x: _tanh_gelu_backward(g, x),
    lambda g, gradient, x: g * gradient * _tanh_gelu_second_derivative(x),
)
def _tanh_gelu_backward(gradient: Scalar, x: Scalar) -> Scalar:
    clamped = _clamped(x)
    cubic = _GELU_CUBIC * clamped * clamped
    u = clamped * (_GELU_LINEAR + cubic)
    return gradient * (_logistic(u) + clamped * (_GELU_LINEAR + 3 * cubic) * _logistic_derivative(u))


@pointwise(real_floating, lambda g, x: _mish_backward(g, x))
def mish(x: Scalar) -> Scalar:
    """`x * tanh(softplus(x))`."""
    exp_x = scalar.exp(scalar.minimum(x, _MISH_SATURATION))
    numerator = exp_x * (exp_x + 2)
    return _gated(x, numerator / (numerator + 2))


def _mish_second_derivative(x: Array) -> Array:
    gate, inner_derivative = tanh(softplus(x)), sigmoid(x)
    return inner_derivative * (1 - gate * gate) * (2 + x * (1 - inner_derivative * (1 + 2 * gate)))


@pointwise(
    real_floating, lambda g, x: _mish_backward(g, x), lambda g, gradient, x: g * gradient * _mish_second_derivative(x)
)
def _mish_backward(gradient: Scalar, x: Scalar) -> Scalar:
    capped = scalar.minimum(x, _MISH_SATURATION)
    exp_x = scalar.exp(capped)
    numerator = exp_x * (exp_x + 2)
    return gradient * ((numerator + _gated(capped, 4 * exp_x * (exp_x + 1) / (numerator + 2))) / (numerator + 2))


def elu(x: ArrayLike, /, alpha: ArrayLike = 1.0) -> Array:
    """`x` where it is positive, and `alpha * expm1(x)` elsewhere."""
    return _elu(x, alpha)


def _elu_derivative(x: Array, alpha: ArrayLike) -> Array:
    return where(x > 0, 1, exp(where(x > 0, 0, x)) * alpha)


@pointwise(
    real_floating, lambda g, x, alpha: g * _elu_derivative(x, alpha), lambda g, x: where(x > 0, 0, g * _elu(x, 1))
)
def _elu(x: Scalar, alpha: Scalar) -> Scalar:
    return scalar.select(x > 0, x, alpha * scalar.expm1(x))


@pointwise(real_floating, lambda g, x: g * (_SELU_SCALE * _elu_derivative(x, _SELU_ALPHA)))
def selu(x: Scalar) -> Scalar:
    """`1.0507... * elu(x, 1.6733...)`, which keeps a mean of 0 and a variance of 1."""
    return scalar.select(x > 0, _SELU_SCALE * x, _SELU_SCALE * _SELU_ALPHA * scalar.expm1(x))


def leaky_relu(x: ArrayLike, /, negative_slope: ArrayLike = 0.01) -> Array:
    """`x` where it is positive, and `negative_slope * x` elsewhere. The slope may be an array to learn."""
    return _leaky_relu(x, negative_slope)


@pointwise(real_floating, lambda g, x, slope: where(x > 0, g, g * slope), lambda g, x: where(x > 0, 0, g * x))
def _leaky_relu(x: Scalar, slope: Scalar) -> Scalar:
    return scalar.select(x > 0, x, slope * x)


@primitive
def _ramp(x: Scalar) -> Scalar:
    return scalar.minimum(scalar.maximum(x + 3, 0), 6) / 6


@pointwise(real_floating, lambda g, x: where(abs(x) >= 3, 0, g / 6))
def hard_sigmoid(x: Scalar) -> Scalar:
    """`clip(x / 6 + 1 / 2, 0, 1)`, as in PyTorch."""
    return _ramp(x)


@pointwise(real_floating, lambda g, x: _hard_swish_backward(g, x))
def hard_swish(x: Scalar) -> Scalar:
    """`x * hard_sigmoid(x)`."""
    return _gated(x, _ramp(x))


@pointwise(
    real_floating,
    lambda g, x: _hard_swish_backward(g, x),
    lambda g, gradient, x: where(abs(x) >= 3, 0, g * gradient / 3),
)
def _hard_swish_backward(gradient: Scalar, x: Scalar) -> Scalar:
    return scalar.select(x <= -3, 0, scalar.select(x >= 3, gradient, gradient * (x / 3 + 0.5)))
