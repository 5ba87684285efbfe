"""Loss functions."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

from numbagrad.base import dtypes
from numbagrad.base.deferred import differ, shapes_differ
from numbagrad.base.layout import ArraySpec, Layout
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import Ref, as_array
from numbagrad.core.operators import Operator
from numbagrad.ir.tasks import Expr, Task, number
from numbagrad.kernels import scalar
from numbagrad.kernels.scalar import Scalar
from numbagrad.ops import reductions
from numbagrad.ops.casting import astype
from numbagrad.ops.declaring.axes import integer, one_axis
from numbagrad.ops.declaring.numpy_values import watched
from numbagrad.ops.declaring.rows import MAX, SUM, Row, index_dtype, reduced_shape, reduction_loop, rowwise
from numbagrad.ops.declaring.rules import Signature, floating, real_floating
from numbagrad.ops.maths.comparisons import where
from numbagrad.ops.nn.layers import IN_RANGE, checked_indices
from numbagrad.ops.nn.softmax import log_softmax, softmax, softmax_backward, softmax_of
from numbagrad.ops.scattering import take
from numbagrad.ops.shaping import expand_dims, reshape

__all__ = ["cross_entropy"]


def _check_labels(logits: Array, labels: Array, axis: int, ignore_index: int | None) -> None:
    kind = labels._layout.dtype.kind
    if kind in ("bool", "complex") or logits._layout.dtype.kind == "complex":
        raise TypeError(
            f"cross_entropy: needs real logits, and integers or floats; got {logits._layout} and {labels._layout}"
        )
    shape = logits.shape if kind == "float" else logits.shape[:axis] + logits.shape[axis + 1 :]
    if shapes_differ(labels.shape, shape):
        what = "float labels are probabilities, which" if kind == "float" else "integer labels"
        raise ValueError(f"cross_entropy: {what} need shape {shape} for logits {logits.shape}, got {labels.shape}")
    if kind == "float" and ignore_index is not None:
        raise ValueError("cross_entropy: ignore_index needs integer labels, not probabilities")


def _is_label(labels: Expr, row: Row) -> Expr:
    count = row.shape[row.axes[0]]
    labels = labels.map(scalar.clip, number(-1), number(count))  # a gradient alone may lose the check
    dtype = index_dtype(count + 1)
    return row.positions().to(dtype).map(operator.eq, labels.to(dtype), dtype=dtypes.bool_)


def _if_label(is_label: Scalar, x: Scalar) -> Scalar:
    return scalar.select(is_label, x, 0)


def _minus_one_if(x: Scalar, is_label: Scalar) -> Scalar:
    return scalar.select(is_label, x - 1, x)


class _NegativeLogLikelihood(Operator[tuple[tuple[int]]]):
    """`-log_softmax(logits)` at integer labels, which have an axis of one element in place of the classes."""

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[tuple[int]]) -> ArraySpec:
        logits, _ = operands
        (axes,) = parameters
        return ArraySpec(reduced_shape(logits.shape, axes, keepdims=False), real_floating(logits).result, device)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: tuple[tuple[int]]) -> Sequence[Task]:
        logits, labels = operands
        (axes,) = parameters
        checked, x = labels.scratch(labels.shape, dtypes.int64), logits.load().to(out.dtype.compute)
        greatest = x.fold(MAX)
        picked = _is_label(checked.load(), Row(logits.shape, axes)).map(_if_label, x, dtype=x.dtype).fold(SUM)
        loss = (x - greatest).map(scalar.exp).fold(SUM).map(scalar.log) - (picked - greatest)
        check = IN_RANGE.lower(checked, (labels,), (logits.shape[axes[0]], "cross_entropy"))
        return [*check, reduction_loop(out, loss, logits.shape, axes)]


def _with_labels(logits: Layout, labels: Layout, gradient: Layout) -> Signature:
    dtype = real_floating(logits, gradient).result
    return Signature((dtype.compute, dtypes.int64, dtype.compute), dtype)


@rowwise(
    _with_labels,
    lambda g, logits, gradient, axes: softmax_backward(g * gradient, softmax(logits, *axes), parameters=(axes,)),
    None,
    lambda g, logits, labels, axes: _cross_entropy_backward(logits, labels, g, parameters=(axes,)),
)
def _cross_entropy_backward(logits: Expr, labels: Expr, gradient: Expr, row: Row) -> Expr:
    return softmax_of(logits).map(_minus_one_if, _is_label(labels, row)) * gradient


def _cross_entropy_vjp(g: Array, logits: Array, labels: Array, axes: tuple[int]) -> Array:
    return _cross_entropy_backward(logits, labels, reshape(g, labels.shape), parameters=(axes,))


_NEGATIVE_LOG_LIKELIHOOD = _NegativeLogLikelihood(
    "cross_entropy", ("logits", "labels"), ("axes",), (_cross_entropy_vjp, None)
)


def _class_weights(weight: ArrayLike, logits: Array, axis: int) -> Array:
    weight = as_array(weight, logits)
    if weight._layout.dtype.kind == "complex":
        raise TypeError(f"cross_entropy: the weight must be real, got {weight._layout}")
    if weight.ndim != 1 or differ(weight.shape[0], logits.shape[axis]):
        raise ValueError(f"cross_entropy: needs a weight for each of {logits.shape[axis]} classes, got {weight.shape}")
    return astype(weight, logits.dtype, copy=False)


def _by_class(x: Array, weight: Array | None, axis: int) -> Array:
    return x if weight is None else x * reshape(weight, (weight.shape[0], *[1] * (x.ndim - axis - 1)))


def _soft_losses(logits: Array, labels: Array, axis: int) -> Array:
    log_probabilities = log_softmax(logits, axis)
    is_impossible = (labels == 0) & (log_probabilities == -math.inf)  # 0 * log(0) counts as 0
    return -reductions.sum(labels * where(is_impossible, 0, log_probabilities), axis)


def cross_entropy(
    logits: ArrayLike,
    labels: ArrayLike,
    axis: int = -1,
    *,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    ignore_index: int | None = None,
    weight: ArrayLike | None = None,
) -> Array:
    """The cross-entropy of `softmax(logits, axis)` against integer labels, or probabilities of the logits' shape.

    `reduction` is "mean", "sum" or "none". A label equal to `ignore_index` has no loss and does not
    count in the mean; any other that is negative or too large is an IndexError. `label_smoothing`
    is the fraction of each label that is spread over all classes.

    `weight` has a factor for each class. As in PyTorch, the mean for integer labels divides by the sum of their
    weights, and that for probabilities by their count.
    """
    logits, labels = as_array(logits), as_array(labels)
    axis = one_axis(axis, logits.ndim, "cross_entropy")
    _check_labels(logits, labels, axis, ignore_index)
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"cross_entropy: reduction must be 'mean', 'sum' or 'none', got {reduction!r}")
    if not 0 <= watched(label_smoothing) <= 1:
        raise ValueError(f"cross_entropy: label_smoothing must lie between 0 and 1, got {label_smoothing}")
    dtype = floating(logits._layout, labels._layout if labels._layout.dtype.is_inexact else logits._layout).result
    is_counted = None if ignore_index is None else labels != integer(ignore_index, "cross_entropy", "ignore_index")

    logits = astype(logits, dtype.compute, copy=False)
    weight = None if weight is None else _class_weights(weight, logits, axis)
    shares = is_counted  # of each loss in the mean's divisor
    if labels._layout.dtype.is_inexact:
        losses = _soft_losses(logits, _by_class(labels, weight, axis), axis)
    else:
        labels = labels if is_counted is None else where(is_counted, labels, 0)
        losses = _NEGATIVE_LOG_LIKELIHOOD(logits, expand_dims(labels, axis), parameters=((axis,),))
        if weight is not None:
            shares = take(weight, checked_indices(labels, weight.shape[0], "cross_entropy"), 0)
            losses, shares = losses * shares, shares if is_counted is None else where(is_counted, shares, 0)
    if label_smoothing:
        spread = reductions.mean(_by_class(log_softmax(logits, axis), weight, axis), axis)
        losses = (1 - label_smoothing) * losses - label_smoothing * spread
    if is_counted is not None:
        losses = where(is_counted, losses, 0)
    if reduction == "sum":
        losses = reductions.sum(losses)
    elif reduction == "mean":
        losses = reductions.mean(losses) if shares is None else reductions.sum(losses) / reductions.sum(shares)
    return astype(losses, dtype, copy=False)
