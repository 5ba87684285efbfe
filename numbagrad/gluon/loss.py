"""Losses. Each gives one value per sample along `batch_axis`, as a rule the mean over the other axes.

Before that mean, the loss is multiplied by the number `weight` and by the array `sample_weight`,
which broadcasts against it. A label needs only as many elements as the prediction, not its shape.
Half precision is computed in float32.
"""

from __future__ import annotations

import math
from typing import Any

from numbagrad import nn, ops
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.gluon import functional
from numbagrad.gluon.block import HybridBlock
from numbagrad.ops.casting import widened
from numbagrad.ops.declaring.axes import one_axis
from numbagrad.ops.nn.layers import checked_indices

__all__ = [
    "CTCLoss",
    "CosineEmbeddingLoss",
    "HingeLoss",
    "HuberLoss",
    "KLDivLoss",
    "L1Loss",
    "L2Loss",
    "LogisticLoss",
    "Loss",
    "PoissonNLLLoss",
    "SDMLLoss",
    "SigmoidBCELoss",
    "SigmoidBinaryCrossEntropyLoss",
    "SoftmaxCELoss",
    "SoftmaxCrossEntropyLoss",
    "SquaredHingeLoss",
    "TripletLoss",
]

_TINY = 1e-12  # keeps logarithms and quotients finite


def _label_like(label: ArrayLike, pred: Array) -> Array:
    """As floats, in the shape of `pred`."""
    label = ops.asarray(label) if isinstance(label, Array) else ops.asarray(label, device=pred.device)
    if label.size != pred.size:
        raise ValueError(f"the prediction has shape {pred.shape}, so a label of shape {label.shape} does not fit")
    return ops.astype(ops.reshape(label, pred.shape), ops.result_type(widened(pred), label, 1.0), copy=False)


def _binary_cross_entropy(logits: Array, label: Array, pos_weight: ArrayLike = 1) -> Array:
    return (1 - label) * nn.softplus(logits) + pos_weight * label * nn.softplus(-logits)


def _divergence(log_probabilities: Array, label: Array) -> Array:
    return label * (ops.log(label + _TINY) - log_probabilities)


class Loss(HybridBlock):
    """The base of all losses. Define `forward`."""

    def __init__(self, weight: float | None = None, batch_axis: int = 0) -> None:
        super().__init__()
        self._weight, self._batch_axis = weight, batch_axis

    def _settings(self) -> str:
        return f"batch_axis={self._batch_axis}, w={self._weight}"

    def _other_axes(self, x: Array) -> tuple[int, ...]:
        """All but the batch axis."""
        batch_axis = one_axis(self._batch_axis, x.ndim, type(self).__name__) if x.ndim else 0
        return tuple([axis for axis in range(x.ndim) if axis != batch_axis])

    def _reduce(self, loss: Array) -> Array:
        """From each element's loss to each sample's."""
        axes = self._other_axes(loss)
        return ops.mean(loss, axes) if axes else loss

    def _finish(self, loss: Array, sample_weight: ArrayLike | None, *operands: Any) -> Array:
        """Weighted, reduced, and in the dtype that the operands promote to."""
        if sample_weight is not None:
            loss, operands = loss * sample_weight, (*operands, sample_weight)
        loss = self._reduce(loss if self._weight is None else loss * self._weight)
        dtype = ops.result_type(*[each for each in operands if isinstance(each, Array)], 1.0)
        return ops.astype(loss, dtype, copy=False)


class _PointwiseLoss(Loss):
    def forward(self, pred: Array, label: ArrayLike, sample_weight: ArrayLike | None = None) -> Array:
        return self._finish(self._elementwise_loss(widened(pred), _label_like(label, pred)), sample_weight, pred, label)

    def _elementwise_loss(self, pred: Array, label: Array) -> Array:
        raise NotImplementedError


class L1Loss(_PointwiseLoss):
    """`abs(label - pred)`."""

    def _elementwise_loss(self, pred: Array, label: Array) -> Array:
        return ops.abs(label - pred)


class L2Loss(_PointwiseLoss):
    """`(label - pred) ** 2 / 2`."""

    def __init__(self, weight: float | None = 1.0, batch_axis: int = 0) -> None:
        super().__init__(weight, batch_axis)

    def _elementwise_loss(self, pred: Array, label: Array) -> Array:
        return 0.5 * ops.square(label - pred)


class HuberLoss(_PointwiseLoss):
    """Of `d = abs(label - pred)`: `d ** 2 / (2 * rho)` up to `rho`, and `d - rho / 2` beyond."""

    def __init__(self, rho: float = 1, weight: float | None = None, batch_axis: int = 0) -> None:
        super().__init__(weight, batch_axis)
        self._rho = rho

    def _elementwise_loss(self, pred: Array, label: Array) -> Array:
        distance = ops.abs(label - pred)
        return ops.where(distance > self._rho, distance - self._rho / 2, ops.square(distance) / (2 * self._rho))


class _WithMargin(Loss):
    def __init__(self, margin: float = 1, weight: float | None = None, batch_axis: int = 0) -> None:
        super().__init__(weight, batch_axis)
        self._margin = margin


class HingeLoss(_WithMargin, _PointwiseLoss):
    """`max(0, margin - pred * label)`, for labels -1 and 1."""

    def _elementwise_loss(self, pred: Array, label: Array) -> Array:
        return nn.relu(self._margin - pred * label)


class SquaredHingeLoss(_WithMargin, _PointwiseLoss):
    """The square of HingeLoss."""

    def _elementwise_loss(self, pred: Array, label: Array) -> Array:
        return ops.square(nn.relu(self._margin - pred * label))


class LogisticLoss(_PointwiseLoss):
    """`log(1 + exp(-pred * label))` for "signed" labels, -1 and 1. The "binary" ones are 0 and 1."""

    def __init__(self, weight: float | None = None, batch_axis: int = 0, label_format: str = "signed") -> None:
        super().__init__(weight, batch_axis)
        if label_format not in ("signed", "binary"):
            raise ValueError(f"label_format must be 'signed' or 'binary', got {label_format!r}")
        self._label_format = label_format

    def _elementwise_loss(self, pred: Array, label: Array) -> Array:
        return _binary_cross_entropy(pred, (label + 1) / 2 if self._label_format == "signed" else label)


class SigmoidBinaryCrossEntropyLoss(Loss):
    """The binary cross-entropy of logits, or if `from_sigmoid` of probabilities. `pos_weight` scales the positives."""

    def __init__(self, from_sigmoid: bool = False, weight: float | None = None, batch_axis: int = 0) -> None:
        super().__init__(weight, batch_axis)
        self._from_sigmoid = from_sigmoid

    def forward(
        self, pred: Array, label: ArrayLike, sample_weight: ArrayLike | None = None, pos_weight: ArrayLike | None = None
    ) -> Array:
        x, truth, factor = widened(pred), _label_like(label, pred), 1 if pos_weight is None else pos_weight
        if self._from_sigmoid:
            loss = -(truth * factor * ops.log(x + _TINY) + (1 - truth) * ops.log(1 - x + _TINY))
        else:
            loss = _binary_cross_entropy(x, truth, factor)
        return self._finish(loss, sample_weight, pred, label, pos_weight)


class SoftmaxCrossEntropyLoss(Loss):
    """The cross-entropy of `softmax(pred, axis)`; if `from_logits`, `pred` is its logarithm already.

    Labels are classes, which may be floats, if `sparse_label`; else probabilities. `sample_weight`
    broadcasts against the shape of `pred` with 1 along `axis`.
    """

    def __init__(
        self,
        axis: int = -1,
        sparse_label: bool = True,
        from_logits: bool = False,
        weight: float | None = None,
        batch_axis: int = 0,
    ) -> None:
        super().__init__(weight, batch_axis)
        self._axis, self._sparse_label, self._from_logits = axis, sparse_label, from_logits

    def forward(self, pred: Array, label: ArrayLike, sample_weight: ArrayLike | None = None) -> Array:
        axis = one_axis(self._axis, pred.ndim, type(self).__name__)
        log_probabilities = widened(pred) if self._from_logits else nn.log_softmax(widened(pred), axis)
        if not self._sparse_label:
            loss = -ops.sum(log_probabilities * _label_like(label, pred), axis, keepdims=True)
            return self._finish(loss, sample_weight, pred, label)
        label = label if isinstance(label, Array) else ops.asarray(label, device=pred.device)
        shape = (*pred.shape[:axis], 1, *pred.shape[axis + 1 :])
        if [size for size in label.shape if size != 1] != [size for size in shape if size != 1]:
            raise ValueError(
                f"{type(self).__name__}: needs a class for each row along axis {axis} of shape {pred.shape}, "
                f"got labels of shape {label.shape}; for probabilities pass sparse_label=False"
            )
        classes = self._indices(ops.reshape(label, shape), pred.shape[axis])
        return self._finish(-ops.take_along_axis(log_probabilities, classes, axis=axis), sample_weight, pred)

    def _indices(self, x: Array, count: int) -> Array:
        """Labels as integers below `count`."""
        return checked_indices(functional.as_indices(x), count, type(self).__name__)


SigmoidBCELoss = SigmoidBinaryCrossEntropyLoss
SoftmaxCELoss = SoftmaxCrossEntropyLoss


class KLDivLoss(_PointwiseLoss):
    """`label * (log(label) - pred)` for log-probabilities `pred`; unless `from_logits`, of `log_softmax(pred)`."""

    def __init__(
        self, from_logits: bool = True, axis: int = -1, weight: float | None = None, batch_axis: int = 0
    ) -> None:
        super().__init__(weight, batch_axis)
        self._from_logits, self._axis = from_logits, axis

    def forward(self, pred: Array, label: ArrayLike, sample_weight: ArrayLike | None = None) -> Array:
        """Here the label may also broadcast against `pred`."""
        is_smaller = isinstance(label, Array) and label.size != pred.size
        return super().forward(pred, ops.broadcast_to(label, pred.shape) if is_smaller else label, sample_weight)

    def _elementwise_loss(self, pred: Array, label: Array) -> Array:
        return _divergence(pred if self._from_logits else nn.log_softmax(pred, self._axis), label)


class PoissonNLLLoss(Loss):
    """The Poisson log-likelihood of `target`, negated, for a rate `pred`; if `from_logits`, for the rate `exp(pred)`.

    `compute_full` adds Stirling's approximation of `log(target!)`.
    """

    def __init__(
        self, weight: float | None = None, from_logits: bool = True, batch_axis: int = 0, compute_full: bool = False
    ) -> None:
        super().__init__(weight, batch_axis)
        self._from_logits, self._compute_full = from_logits, compute_full

    def forward(
        self, pred: Array, target: ArrayLike, sample_weight: ArrayLike | None = None, epsilon: float = 1e-8
    ) -> Array:
        x, counts = widened(pred), _label_like(target, pred)
        loss = ops.exp(x) - counts * x if self._from_logits else x - counts * ops.log(x + epsilon)
        if self._compute_full:
            n = ops.maximum(counts, 1)
            loss = loss + ops.where(counts > 1, n * ops.log(n) - n + 0.5 * ops.log(2 * math.pi * n), 0)
        return self._finish(loss, sample_weight, pred, target)


class CTCLoss(Loss):
    """Connectionist temporal classification. The last class is the blank, and labels are padded with -1."""

    def __init__(self, layout: str = "NTC", label_layout: str = "NT", weight: float | None = None) -> None:
        if layout not in ("NTC", "TNC") or label_layout not in ("NT", "TN"):
            raise ValueError(f"the layouts must be 'NTC' or 'TNC', and 'NT' or 'TN'; got {layout!r}, {label_layout!r}")
        super().__init__(weight, label_layout.index("N"))
        self._layout, self._label_layout = layout, label_layout

    def forward(
        self,
        pred: Array,
        label: Array,
        pred_lengths: Array | None = None,
        label_lengths: Array | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Array:
        logits = ops.swapaxes(pred, 0, self._layout.index("T"))
        labels = ops.swapaxes(label, 0, self._label_layout.index("N"))
        loss = functional.ctc_loss(widened(logits), labels, pred_lengths, label_lengths, "last")
        return self._finish(loss, sample_weight, pred)

    def _reduce(self, loss: Array) -> Array:
        return loss


class TripletLoss(_WithMargin):
    """`max(0, margin + d(pred, positive) - d(pred, negative))`, where `d` is the squared distance."""

    def forward(
        self, pred: Array, positive: ArrayLike, negative: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Array:
        near, far = (ops.square(_label_like(other, pred) - pred) for other in (positive, negative))
        loss = nn.relu(ops.sum(near - far, self._other_axes(pred)) + self._margin)
        return self._finish(loss, sample_weight, pred, positive, negative)

    def _reduce(self, loss: Array) -> Array:
        return loss


class CosineEmbeddingLoss(Loss):
    """Of the cosine `c` between rows: `1 - c` where the label is 1, and `max(0, c - margin)` where it is -1."""

    def __init__(self, weight: float | None = None, batch_axis: int = 0, margin: float = 0) -> None:
        super().__init__(weight, batch_axis)
        self._margin = margin

    def forward(self, input1: Array, input2: Array, label: ArrayLike, sample_weight: ArrayLike | None = None) -> Array:
        a, b = _label_like(input1, input2), widened(input2)
        lengths = ops.sqrt(ops.maximum(ops.vecdot(a, a), _TINY**2)) * ops.sqrt(ops.maximum(ops.vecdot(b, b), _TINY**2))
        cosine = ops.reshape(ops.vecdot(a, b) / ops.maximum(lengths, _TINY), (-1, 1))
        sign = _label_like(label, cosine)
        loss = ops.where(sign == 1, 1 - cosine, ops.where(sign == -1, nn.relu(cosine - self._margin), 0))
        return self._finish(loss, sample_weight, input1, input2)


class SDMLLoss(Loss):
    """Smoothed deep metric learning: each row of `x1` is to be nearer to its own row of `x2` than to the others."""

    def __init__(self, smoothing_parameter: float = 0.3, weight: float | None = 1.0, batch_axis: int = 0) -> None:
        super().__init__(weight, batch_axis)
        self.smoothing_parameter = smoothing_parameter

    def forward(self, x1: Array, x2: Array) -> Array:
        if x1.ndim != 2 or x1.shape != x2.shape or x1.shape[self._batch_axis] < 2:
            raise ValueError(f"SDMLLoss: needs two matrices of one shape and 2+ samples, got {x1.shape} and {x2.shape}")
        a, b = (widened(ops.moveaxis(x, self._batch_axis, 0)) for x in (x1, x2))
        log_probabilities = nn.log_softmax(-ops.sum(ops.square(a[:, None] - b), 2))
        own, smoothing = ops.eye(len(a), dtype=log_probabilities.dtype, device=a.device), self.smoothing_parameter
        label = own * (1 - smoothing) + (1 - own) * (smoothing / (len(a) - 1))
        return self._finish(_divergence(log_probabilities, label), None, x1, x2)

    def _reduce(self, loss: Array) -> Array:
        return ops.sum(loss, 1)
