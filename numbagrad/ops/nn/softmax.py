"""Softmax and its relatives."""

from __future__ import annotations

import math

from numbagrad.base import dtypes
from numbagrad.base.layout import Layout
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import as_array
from numbagrad.core.operators import Precision
from numbagrad.ir.tasks import Expr
from numbagrad.kernels import scalar
from numbagrad.kernels.scalar import Scalar
from numbagrad.ops import reductions
from numbagrad.ops.declaring.axes import check_broadcasts_to, one_axis
from numbagrad.ops.declaring.rows import MAX, SUM, Row, rowwise
from numbagrad.ops.declaring.rules import Signature, real_floating
from numbagrad.ops.maths.exponential import exp
from numbagrad.ops.shaping import broadcast_to

_NEGATIVE_INFINITY = -math.inf


def _reciprocal(x: Scalar) -> Scalar:
    return 1 / x


def softmax_of(logits: Expr) -> Expr:
    weight = (logits - logits.fold(MAX)).map(scalar.exp)
    return weight * weight.fold(SUM).map(_reciprocal)


def _softmax_vjp(g: Array, out: Array, axes: tuple[int, ...]) -> Array:
    return softmax_backward(g, out, parameters=(axes,))


@rowwise(real_floating, _softmax_vjp, name="softmax", precision=Precision.SINGLE)
def softmax_over(x: Expr, row: Row) -> Expr:
    return softmax_of(x)


def _dot(a: Array, b: Array, axes: tuple[int, ...]) -> Array:
    return reductions.sum(a * b, axes, keepdims=True)


@rowwise(
    real_floating,
    lambda g, y, axes: softmax_backward(g, y, parameters=(axes,)),
    lambda g, gradient, y, axes: g * (gradient - _dot(gradient, y, axes)) - gradient * _dot(g, y, axes),
)
def softmax_backward(gradient: Expr, y: Expr, row: Row) -> Expr:
    return y * (gradient - (gradient * y).fold(SUM))


def softmax(x: ArrayLike, /, axis: int = -1) -> Array:
    """`exp(x) / sum(exp(x))` along `axis`, without overflow. A row that is all -inf gives NaN."""
    x = as_array(x)
    return softmax_over(x, parameters=((one_axis(axis, len(x._layout.shape), "softmax"),),))


@rowwise(
    real_floating,
    lambda g, out, axes: _log_softmax_backward(g, out, parameters=(axes,)),
    name="log_softmax",
    precision=Precision.SINGLE,
)
def log_softmax_over(x: Expr, row: Row) -> Expr:
    shifted = x - x.fold(MAX)
    return shifted - shifted.map(scalar.exp).fold(SUM).map(scalar.log)


@rowwise(
    real_floating,
    lambda g, y, axes: g - _dot(g, exp(y), axes),
    lambda g, gradient, y, axes: -g * exp(y) * reductions.sum(gradient, axes, keepdims=True),
)
def _log_softmax_backward(gradient: Expr, y: Expr, row: Row) -> Expr:
    return gradient - y.map(scalar.exp) * gradient.fold(SUM)


def log_softmax(x: ArrayLike, /, axis: int = -1) -> Array:
    """`log(softmax(x, axis))`, which stays finite where softmax rounds to 0."""
    x = as_array(x)
    return log_softmax_over(x, parameters=((one_axis(axis, len(x._layout.shape), "log_softmax"),),))


def kept_if(logit: Scalar, is_kept: Scalar) -> Scalar:
    return scalar.select(is_kept, logit, _NEGATIVE_INFINITY)


def _zero_if_negative_infinity(x: Scalar) -> Scalar:
    return scalar.select(x == _NEGATIVE_INFINITY, 0, x)


def _reciprocal_or_zero(x: Scalar) -> Scalar:
    return scalar.select(x == 0, 0, 1 / x)


def softmax_or_zeros(logits: Expr) -> Expr:
    """Zeros for a row that is all -inf."""
    weight = (logits - logits.fold(MAX).map(_zero_if_negative_infinity)).map(scalar.exp)
    return weight * weight.fold(SUM).map(_reciprocal_or_zero)


def _with_mask(x: Layout, mask: Layout) -> Signature:
    operands, result = real_floating(x)
    return Signature((*operands, dtypes.bool_), result)


@rowwise(_with_mask, _softmax_vjp, None, precision=Precision.SINGLE)
def _masked_softmax(x: Expr, mask: Expr, row: Row) -> Expr:
    return softmax_or_zeros(x.map(kept_if, mask))


def masked_softmax(x: ArrayLike, mask: ArrayLike, /, axis: int = -1) -> Array:
    """Softmax over the elements where `mask`, of bools or integers, is not zero; the others give 0.

    The mask broadcasts to `x`. A row with nothing left gives zeros, and has a zero gradient.
    """
    x, mask = as_array(x), as_array(mask)
    if mask._layout.dtype.is_inexact:
        raise TypeError(f"masked_softmax: the mask must hold bools or integers, got {mask._layout}")
    try:
        check_broadcasts_to(mask.shape, x.shape)
    except ValueError as error:
        raise ValueError(f"masked_softmax: the mask's {error}") from None
    axes = (one_axis(axis, x.ndim, "masked_softmax"),)
    return _masked_softmax(x, broadcast_to(mask, x.shape), parameters=(axes,))
