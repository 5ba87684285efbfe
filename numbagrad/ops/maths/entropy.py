"""Logarithms of probabilities, in which `0 * log(0)` is 0. The operands must be arrays of one dtype."""

from __future__ import annotations

import math

from numbagrad.core.arrays import Array
from numbagrad.core.operators import Precision
from numbagrad.kernels import scalar
from numbagrad.kernels.primitive import primitive
from numbagrad.kernels.scalar import Scalar, select
from numbagrad.ops.declaring.elementwise import pointwise
from numbagrad.ops.declaring.rules import real_floating
from numbagrad.ops.maths.comparisons import where
from numbagrad.ops.maths.exponential import log


@pointwise(real_floating, lambda g, p: g * _logit_slope(p), precision=Precision.SINGLE)
def logit(p: Scalar) -> Scalar:
    return select(p < 0.25, scalar.log(p / (1 - p)), scalar.log1p((2 * p - 1) / (1 - p)))


@pointwise(real_floating, lambda g, p, out: g * ((2 * p - 1) * out * out))
def _logit_slope(p: Scalar) -> Scalar:
    return select((p < 0) | (p > 1), math.nan, 1 / (p * (1 - p)))


def _unless_empty(x: Array, y: Array, pole: int, otherwise: float) -> Array:
    """`y`, or `otherwise` where the product is 0 only by convention. That gives it a gradient of 0."""
    return where((x == 0) & (y <= pole), otherwise, y)


@pointwise(
    real_floating,
    lambda g, x, y: xlogy(g, _unless_empty(x, y, 0, 1)),
    lambda g, x, y: g * x / _unless_empty(x, y, 0, math.inf),
    precision=Precision.SINGLE,
)
def xlogy(x: Scalar, y: Scalar) -> Scalar:
    return select((x == 0) & (y == y), 0, x * scalar.log(y))


@pointwise(
    real_floating,
    lambda g, x, y: xlog1py(g, _unless_empty(x, y, -1, 0)),
    lambda g, x, y: g * x / (1 + _unless_empty(x, y, -1, math.inf)),
    precision=Precision.SINGLE,
)
def xlog1py(x: Scalar, y: Scalar) -> Scalar:
    return select((x == 0) & (y == y), 0, x * scalar.log1p(y))


def _masked_away(g: Array, x: Array) -> Array:
    """Where a term at the edge of its domain has no part in the result. Its infinite slope must not give NaN there."""
    return (g == 0) & (x == 0)


@pointwise(real_floating, lambda g, x: -g * (log(where(_masked_away(g, x), 1, x)) + 1), precision=Precision.SINGLE)
def entr(x: Scalar) -> Scalar:
    return select(x < 0, -math.inf, select(x == 0, 0, -x * scalar.log(x)))


@primitive
def _log_of_ratio(x: Scalar, y: Scalar) -> Scalar:
    """The ratio may be close to 1, or out of range."""
    ratio = x / y
    is_close, is_moderate = (ratio > 0.5) & (ratio < 2), (ratio > 1e-30) & (ratio < 1e30)
    apart = scalar.log(select(is_moderate, ratio, x)) - select(is_moderate, 0, scalar.log(y))
    return select(is_close, scalar.log1p((x - y) / y), apart)


@pointwise(real_floating, lambda g, x: g / x, lambda g, y: -g / y)
def _log_ratio(x: Scalar, y: Scalar) -> Scalar:
    return _log_of_ratio(x, y)


def _rel_entr_vjp(g: Array, x: Array, y: Array) -> Array:
    is_flat = _masked_away(g, x) | ((x == 0) & (y == 0))
    return where(is_flat, 0, g * (_log_ratio(where(is_flat, 1, x), where(is_flat, 1, y)) + 1))


@pointwise(
    real_floating, _rel_entr_vjp, lambda g, x, y: -g * x / _unless_empty(x, y, 0, math.inf), precision=Precision.SINGLE
)
def rel_entr(x: Scalar, y: Scalar) -> Scalar:
    at_edge = select((x != x) | (y != y), x + y, select((x == 0) & (y >= 0), scalar.absolute(x), math.inf))
    return select((x > 0) & (y > 0), x * _log_of_ratio(x, y), at_edge)
