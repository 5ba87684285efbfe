"""Metrics of how often each class is taken for another."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from numbagrad.gluon.metric.base import Names, Pooled, register
from numbagrad.gluon.metric.classification import check_classes, check_sizes, classes_of, exceeds, rows_of
from numbagrad.ops.interchange import NumPyArray


def _ratio(part: Any, whole: Any) -> Any:
    """0 where the whole is."""
    return part / np.where(whole == 0, 1, whole)


@dataclass(frozen=True)
class Outcomes:
    """Counts of decisions: numbers, or vectors with an entry for each class."""

    true_positives: Any = 0.0
    false_positives: Any = 0.0
    false_negatives: Any = 0.0
    count: int = 0

    @classmethod
    def of(cls, truth: NumPyArray, decision: NumPyArray) -> Outcomes:
        cases = (truth & decision, ~truth & decision, truth & ~decision)
        tp, fp, fn = (each.sum(axis=0, dtype=np.float64) for each in cases)
        return cls(tp, fp, fn, len(truth))

    def __add__(self, other: Outcomes) -> Outcomes:
        before, now = np.size(self.true_positives), np.size(other.true_positives)
        if before != now:
            raise ValueError(f"the number of classes has changed from {before} to {now}")
        return Outcomes(*(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))

    def over_all_classes(self) -> Outcomes:
        tp, fp, fn = map(np.sum, (self.true_positives, self.false_positives, self.false_negatives))
        return Outcomes(tp, fp, fn, self.count * np.size(self.true_positives))

    @property
    def true_negatives(self) -> Any:
        return self.count - self.true_positives - self.false_positives - self.false_negatives

    @property
    def precision(self) -> Any:
        return _ratio(self.true_positives, self.true_positives + self.false_positives)

    @property
    def recall(self) -> Any:
        return _ratio(self.true_positives, self.true_positives + self.false_negatives)

    def f_beta(self, beta: float) -> Any:
        return _ratio((1 + beta**2) * self.precision * self.recall, beta**2 * self.precision + self.recall)


class BinaryMetric(Pooled):
    """A metric of decisions for or against the class 1."""

    threshold: Any = 0.5

    @property
    def metrics(self) -> Outcomes:
        """The counts so far, with their `precision` and `recall`."""
        return self._local or Outcomes()

    def _statistics(self, label: NumPyArray, pred: NumPyArray) -> Outcomes:
        scores = pred[..., 1] if pred.shape != label.shape and pred.shape[-1] == 2 else pred
        check_sizes(self.name, label, pred, scores.size)
        if label.max() > 1:
            raise ValueError(f"{self.name}: binary classification has no label {label.max()}")
        return Outcomes.of(label.ravel() == 1, exceeds(scores, self.threshold).ravel())


@register
class F1(BinaryMetric):
    """The harmonic mean of precision and recall, for a "binary", "multiclass" or "multilabel" `class_type`.

    `average` is "micro" to pool the classes, "macro" for the mean of their scores, or None for each one's.
    """

    beta = 1.0

    def __init__(
        self,
        name: str = "f1",
        output_names: Names = None,
        label_names: Names = None,
        class_type: str = "binary",
        threshold: Any = 0.5,
        average: str | None = "micro",
    ) -> None:
        if class_type not in ("binary", "multiclass", "multilabel"):
            raise ValueError(f"class_type must be 'binary', 'multiclass' or 'multilabel', got {class_type!r}")
        if average not in ("micro", "macro", None):
            raise ValueError(f"average must be 'micro', 'macro' or None, got {average!r}")
        super().__init__(name, output_names, label_names, class_type=class_type, threshold=threshold, average=average)
        self.class_type, self.threshold, self.average = class_type, threshold, average

    def _statistics(self, label: NumPyArray, pred: NumPyArray) -> Outcomes:
        if self.class_type == "binary":
            return super()._statistics(label, pred)
        classes = pred.shape[-1]
        if self.class_type == "multilabel":
            check_sizes(self.name, label, pred, pred.size)
            return Outcomes.of(label.reshape(-1, classes) == 1, exceeds(pred, self.threshold).reshape(-1, classes))
        label, rows = rows_of(self.name, label, pred)
        check_classes(self.name, label, classes)
        return Outcomes.of(label[:, None] == np.arange(classes), rows.argmax(axis=1)[:, None] == np.arange(classes))

    def _score(self, statistics: Outcomes) -> Any:
        scores = (statistics.over_all_classes() if self.average == "micro" else statistics).f_beta(self.beta)
        return np.atleast_1d(scores) if self.average is None else float(np.mean(scores))


@register
class Fbeta(F1):
    """F1, with recall `beta` times as important as precision."""

    def __init__(
        self,
        name: str = "fbeta",
        output_names: Names = None,
        label_names: Names = None,
        class_type: str = "binary",
        beta: float = 1,
        threshold: Any = 0.5,
        average: str | None = "micro",
    ) -> None:
        super().__init__(name, output_names, label_names, class_type, threshold, average)
        self.beta = self._kwargs["beta"] = beta


@register
class MCC(BinaryMetric):
    """Matthews' correlation of binary labels and decisions; 0 if either never varies."""

    def __init__(self, name: str = "mcc", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)

    def _score(self, statistics: Outcomes) -> float:
        hits, count = statistics.true_positives, statistics.count
        chosen, true = hits + statistics.false_positives, hits + statistics.false_negatives
        return float(_ratio(count * hits - chosen * true, math.sqrt(chosen * true * (count - chosen) * (count - true))))


@dataclass(frozen=True)
class _Margins:
    """Of a confusion matrix: its trace, and how often each class is true (row 0) and predicted (row 1)."""

    hits: int
    totals: NumPyArray
    count: int

    def __add__(self, other: _Margins) -> _Margins:
        classes = max(self.totals.shape[1], other.totals.shape[1])
        own, others = (np.pad(each, ((0, 0), (0, classes - each.shape[1]))) for each in (self.totals, other.totals))
        return _Margins(self.hits + other.hits, own + others, self.count + other.count)


@register
class PCC(Pooled):
    """Matthews' correlation for any number of classes; NaN if the labels or the predictions never vary."""

    def __init__(
        self, name: str = "pcc", output_names: Names = None, label_names: Names = None, has_global_stats: bool = True
    ) -> None:
        super().__init__(name, output_names, label_names, has_global_stats=has_global_stats)

    def _statistics(self, label: NumPyArray, pred: NumPyArray) -> _Margins:
        both = np.stack(classes_of(self.name, label, pred))
        classes = both.max() + 1
        check_classes(self.name, both, classes)
        totals = np.array([np.bincount(each, minlength=classes) for each in both], np.float64)
        return _Margins(int(np.equal(*both).sum()), totals, label.size)

    def _score(self, statistics: _Margins) -> float:
        (true, chosen), count = statistics.totals, statistics.count
        spread = math.sqrt((count**2 - true @ true) * (count**2 - chosen @ chosen))
        return float(count * statistics.hits - true @ chosen) / spread if spread else math.nan
