"""Loss functions."""

from __future__ import annotations

import math

from numbagrad.arrays import Array, ArrayLike
from numbagrad.deferred import differ
from numbagrad.lookup import ops
from numbagrad.operands import as_array
from numbagrad.ops.declaring.axes import integer, one_axis
from numbagrad.ops.declaring.rules import floating
from numbagrad.ops.nn.layers import counting_from_zero
from numbagrad.ops.nn.softmax import log_softmax

__all__ = ["cross_entropy"]


def _check_labels(logits: Array, labels: Array, axis: int, ignore_index: int | None) -> None:
    kind = labels._layout.dtype.kind
    if kind in ("bool", "complex") or logits._layout.dtype.kind == "complex":
        raise TypeError(
            f"cross_entropy: needs real logits, and integers or floats; got {logits._layout} and {labels._layout}"
        )
    shape = logits.shape if kind == "float" else logits.shape[:axis] + logits.shape[axis + 1 :]
    if labels.ndim != len(shape) or any(map(differ, labels.shape, shape)):
        what = "float labels are probabilities, which" if kind == "float" else "integer labels"
        raise ValueError(f"cross_entropy: {what} need shape {shape} for logits {logits.shape}, got {labels.shape}")
    if kind == "float" and ignore_index is not None:
        raise ValueError("cross_entropy: ignore_index needs integer labels, not probabilities")


def _surprise(log_chances: Array, labels: Array, axis: int) -> Array:
    if labels._layout.dtype.is_integer:
        classes = counting_from_zero(labels, log_chances.shape[axis], "cross_entropy")
        return -ops.squeeze(ops.take_along_axis(log_chances, ops.expand_dims(classes, axis), axis=axis), axis)
    is_ruled_out = (labels == 0) & (log_chances == -math.inf)  # by both sides, which costs nothing
    return -ops.sum(labels * ops.where(is_ruled_out, 0, log_chances), axis)


def cross_entropy(
    logits: ArrayLike,
    labels: ArrayLike,
    axis: int = -1,
    *,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    ignore_index: int | None = None,
) -> Array:
    """The cross-entropy of `softmax(logits, axis)` against integer labels, or probabilities of the logits' shape.

    `reduction` is "mean", "sum" or "none". A label equal to `ignore_index` has no loss and does not
    count in the mean; any other that is negative or too large is an IndexError. `label_smoothing`
    is the share of each label that is spread over all classes.
    """
    logits, labels = as_array(logits), as_array(labels)
    axis = one_axis(axis, logits.ndim, "cross_entropy")
    _check_labels(logits, labels, axis, ignore_index)
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"cross_entropy: reduction must be 'mean', 'sum' or 'none', got {reduction!r}")
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"cross_entropy: label_smoothing must lie between 0 and 1, got {label_smoothing}")
    dtype = floating(logits._layout, labels._layout if labels._layout.dtype.is_inexact else logits._layout).result
    counts = None if ignore_index is None else labels != integer(ignore_index, "cross_entropy", "ignore_index")

    log_chances = log_softmax(ops.astype(logits, dtype.compute, copy=False), axis)
    losses = _surprise(log_chances, labels if counts is None else ops.where(counts, labels, 0), axis)
    if label_smoothing:
        losses = (1 - label_smoothing) * losses - label_smoothing * ops.mean(log_chances, axis)
    if counts is not None:
        losses = ops.where(counts, losses, 0)
    if reduction == "sum":
        losses = ops.sum(losses)
    elif reduction == "mean":
        losses = ops.mean(losses) if counts is None else ops.sum(losses) / ops.sum(counts)
    return ops.astype(losses, dtype, copy=False)
