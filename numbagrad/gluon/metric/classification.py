"""Metrics of predicted classes and probabilities."""

from __future__ import annotations

from typing import Any

import numpy as np

from numbagrad.gluon.metric.base import Averaged, Names, alias, register, values_of
from numbagrad.ops.interchange import NumPyArray


def check_sizes(name: str, label: NumPyArray, pred: NumPyArray, predictions: int) -> None:
    if label.size != predictions:
        raise ValueError(f"{name}: labels of shape {label.shape} do not match predictions of shape {pred.shape}")


def check_classes(name: str, label: NumPyArray, classes: int) -> None:
    if (outside := label[(label < 0) | (label >= classes)]).size:
        raise ValueError(f"{name}: the label {outside[0]} is not one of the {classes} classes")


def classes_of(name: str, label: NumPyArray, pred: NumPyArray, axis: int = 1) -> tuple[NumPyArray, NumPyArray]:
    """The true and the predicted classes, flat. `pred` has scores along `axis`, or is shaped like `label`."""
    chosen = pred.argmax(axis) if pred.shape != label.shape and pred.ndim > 1 else pred
    check_sizes(name, label, pred, chosen.size)
    return label.astype(np.int64).ravel(), chosen.astype(np.int64).ravel()


def rows_of(name: str, label: NumPyArray, pred: NumPyArray, axis: int = -1) -> tuple[NumPyArray, NumPyArray]:
    """The true classes, flat, and a row of scores for each."""
    rows = np.moveaxis(pred, axis, -1).reshape(-1, pred.shape[axis])
    check_sizes(name, label, pred, len(rows))
    return label.astype(np.int64).ravel(), rows


def exceeds(pred: NumPyArray, threshold: Any) -> NumPyArray:
    """`threshold` is a number, or has one for each entry of the last axis."""
    return pred > (threshold if isinstance(threshold, int | float) else values_of(threshold))


@register
@alias("acc")
class Accuracy(Averaged):
    """The fraction of right predictions: classes, or scores for each class along `axis`."""

    def __init__(
        self, axis: int = 1, name: str = "accuracy", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names, axis=axis)
        self.axis = axis

    def _per_sample(self, label: NumPyArray, pred: NumPyArray) -> NumPyArray:
        return np.equal(*classes_of(self.name, label, pred, self.axis))


@register
@alias("top_k_accuracy", "top_k_acc")
class TopKAccuracy(Averaged):
    """The fraction of labels that are among the `top_k` highest scores of their row."""

    def __init__(
        self, top_k: int = 1, name: str = "top_k_accuracy", output_names: Names = None, label_names: Names = None
    ) -> None:
        if top_k < 1:
            raise ValueError(f"top_k must be at least 1, got {top_k}")
        super().__init__(f"{name.removesuffix(f'_{top_k}')}_{top_k}", output_names, label_names, top_k=top_k)
        self.top_k = top_k

    def _per_sample(self, label: NumPyArray, pred: NumPyArray) -> NumPyArray:
        label, rows = rows_of(self.name, label, pred)
        count = min(self.top_k, rows.shape[1])
        return np.asarray((np.argpartition(rows, -count)[:, -count:] == label[:, None]).any(axis=1))


@register
class BinaryAccuracy(Averaged):
    """The fraction of predictions that exceed `threshold` just where the label is 1."""

    def __init__(
        self, name: str = "binary_accuracy", output_names: Names = None, label_names: Names = None, threshold: Any = 0.5
    ) -> None:
        super().__init__(name, output_names, label_names, threshold=threshold)
        self.threshold = threshold

    def _per_sample(self, label: NumPyArray, pred: NumPyArray) -> NumPyArray:
        check_sizes(self.name, label, pred, pred.size)
        return exceeds(pred, self.threshold).ravel() == label.astype(np.int64).ravel()


@register
@alias("ce")
class CrossEntropy(Averaged):
    """The mean of `-log p`, where `p`, at least `eps`, is the probability along `axis` of the true class."""

    _default_name = "cross-entropy"

    def __init__(
        self,
        eps: float = 1e-12,
        ignore_label: int | None = None,
        axis: int = -1,
        from_logits: bool = False,
        name: str | None = None,
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        options = {"eps": eps, "ignore_label": ignore_label, "axis": axis, "from_logits": from_logits}
        super().__init__(name or self._default_name, output_names, label_names, **options)
        self.eps, self.ignore_label, self.axis, self.from_logits = eps, ignore_label, axis, from_logits

    def _likelihoods(self, label: NumPyArray, pred: NumPyArray) -> NumPyArray:
        """The probability of each true class that is not ignored."""
        label, rows = rows_of(self.name, label, pred, self.axis)
        kept = np.arange(label.size) if self.ignore_label is None else np.flatnonzero(label != self.ignore_label)
        classes = self._classes(label[kept], rows.shape[1])
        if self.from_logits:
            rows = np.exp(rows.astype(np.float64) - rows.max(axis=1, keepdims=True))
            rows /= rows.sum(axis=1, keepdims=True)
        return rows[kept, classes].astype(np.float64)

    def _classes(self, label: NumPyArray, count: int) -> NumPyArray:
        """Those that the labels stand for, of `count`."""
        check_classes(self.name, label, count)
        return label

    def _per_sample(self, label: NumPyArray, pred: NumPyArray) -> NumPyArray:
        return -np.log(np.maximum(self._likelihoods(label, pred), self.eps))


@register
@alias("nll_loss")
class NegativeLogLikelihood(CrossEntropy):
    """CrossEntropy under another name."""

    _default_name = "nll-loss"


@register
class Perplexity(CrossEntropy):
    """`exp` of the cross-entropy."""

    _default_name = "perplexity"

    def _score_of(self, total: Any, count: Any) -> float:
        return float(np.exp(super()._score_of(total, count)))
