"""Activation functions, published as `numbagrad.nn`."""

from __future__ import annotations

from numbagrad.arrays import Array, ArrayLike
from numbagrad.kernels import scalar
from numbagrad.kernels.scalar import Scalar
from numbagrad.kernels.tasks import Expr
from numbagrad.lookup import ops
from numbagrad.operands import as_array
from numbagrad.ops.axes import one_axis
from numbagrad.ops.elementwise import elementwise
from numbagrad.ops.rows import MAX, SUM, Row, rowwise
from numbagrad.ops.rules import floating, promoted, without

__all__ = ["log_softmax", "relu", "sigmoid", "softmax"]

_REAL = without(floating, "complex")


@elementwise(without(promoted, "complex"), lambda g, out: _through_relu(g, out))
def relu(x: Scalar) -> Scalar:
    """`maximum(x, 0)`. Its slope at 0 is 0."""
    return scalar.select(x <= 0, 0, x)


@elementwise(_REAL, lambda g, y: _through_relu(g, y), None)
def _through_relu(gradient: Scalar, y: Scalar) -> Scalar:
    return scalar.select(y <= 0, 0, gradient)


@elementwise(_REAL, lambda g, out: _through_sigmoid(g, out))
def sigmoid(x: Scalar) -> Scalar:
    """`1 / (1 + exp(-x))`."""
    small = scalar.exp(-scalar.absolute(x))
    return scalar.select(x < 0, small, 1) / (1 + small)


@elementwise(_REAL, lambda g, y: _through_sigmoid(g, y), lambda g, gradient, y: g * gradient * (1 - 2 * y))
def _through_sigmoid(gradient: Scalar, y: Scalar) -> Scalar:
    return gradient * y * (1 - y)


def _inverse(x: Scalar) -> Scalar:
    return 1 / x


@rowwise(_REAL, lambda g, out, axes: _through_softmax(g, out, parameters=(axes,)))
def _softmax(x: Expr, row: Row) -> Expr:
    weight = (x - x.fold(MAX)).map(scalar.exp)
    return weight * weight.fold(SUM).map(_inverse)


def _along(a: Array, b: Array, axes: tuple[int, ...]) -> Array:
    return ops.sum(a * b, axes, keepdims=True)


@rowwise(
    _REAL,
    lambda g, y, axes: _through_softmax(g, y, parameters=(axes,)),
    lambda g, gradient, y, axes: g * (gradient - _along(gradient, y, axes)) - gradient * _along(g, y, axes),
)
def _through_softmax(gradient: Expr, y: Expr, row: Row) -> Expr:
    return y * (gradient - (gradient * y).fold(SUM))


def softmax(x: ArrayLike, /, axis: int = -1) -> Array:
    """`exp(x) / sum(exp(x))` along `axis`, without overflow. A row that is all -inf gives NaN."""
    x = as_array(x)
    return _softmax(x, parameters=((one_axis(axis, len(x._layout.shape), "softmax"),),))


@rowwise(_REAL, lambda g, out, axes: _through_log_softmax(g, out, parameters=(axes,)))
def _log_softmax(x: Expr, row: Row) -> Expr:
    shifted = x - x.fold(MAX)
    return shifted - shifted.map(scalar.exp).fold(SUM).map(scalar.log)


@rowwise(
    _REAL,
    lambda g, y, axes: g - _along(g, ops.exp(y), axes),
    lambda g, gradient, y, axes: -g * ops.exp(y) * ops.sum(gradient, axes, keepdims=True),
)
def _through_log_softmax(gradient: Expr, y: Expr, row: Row) -> Expr:
    return gradient - y.map(scalar.exp) * gradient.fold(SUM)


def log_softmax(x: ArrayLike, /, axis: int = -1) -> Array:
    """`log(softmax(x, axis))`, which stays finite where softmax rounds to 0."""
    x = as_array(x)
    return _log_softmax(x, parameters=((one_axis(axis, len(x._layout.shape), "log_softmax"),),))
