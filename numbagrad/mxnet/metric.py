"""`mxnet.metric`: our metrics, with what 1.9 computes differently."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy

from numbagrad.gluon import metric as native
from numbagrad.gluon.metric import (
    PCC,
    Accuracy,
    BinaryAccuracy,
    CustomMetric,
    EvalMetric,
    Fbeta,
    Loss,
    MeanCosineSimilarity,
    MeanPairwiseDistance,
    TopKAccuracy,
    base,
    check_label_shapes,
    np,
)
from numbagrad.gluon.metric.base import Names
from numbagrad.gluon.metric.classification import classes_of
from numbagrad.gluon.metric.confusion import BinaryMetric, Outcomes
from numbagrad.gluon.registry import Registry
from numbagrad.mxnet import ndarray as ndarray  # GluonTS imports it from here
from numbagrad.mxnet.versions import current_version
from numbagrad.ops.interchange import NumPyArray

__all__ = [
    "F1",
    "MAE",
    "MCC",
    "MSE",
    "PCC",
    "RMSE",
    "Accuracy",
    "BinaryAccuracy",
    "Caffe",
    "CompositeEvalMetric",
    "CrossEntropy",
    "CustomMetric",
    "EvalMetric",
    "Fbeta",
    "Loss",
    "MeanCosineSimilarity",
    "MeanPairwiseDistance",
    "NegativeLogLikelihood",
    "PearsonCorrelation",
    "Perplexity",
    "TopKAccuracy",
    "Torch",
    "alias",
    "check_label_shapes",
    "create",
    "np",
    "register",
]

_metrics: Registry[EvalMetric] = Registry(EvalMetric, "metric", base.metrics)
register, alias = _metrics.register, _metrics.alias
create = functools.partial(base.create_from, _metrics)

_NAMES = ("name", "output_names", "label_names")


def _is_legacy() -> bool:
    return current_version().has_legacy_metrics


def _by_name(arguments: tuple[Any, ...], *names: str) -> dict[str, Any]:
    """Positional arguments in 1.9's order, which 2.0 changed."""
    if len(arguments) > len(names):
        raise TypeError(f"expected at most the arguments {', '.join(names)}, got {len(arguments)}")
    return dict(zip(names, arguments, strict=False))


@register
@alias("composite")
class CompositeEvalMetric(native.CompositeEvalMetric):
    _registry = _metrics


@register
class Torch(Loss):
    def __init__(self, name: str = "torch", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)


@register
class Caffe(Loss):
    def __init__(self, name: str = "caffe", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)


class _BatchError(base.Averaged):
    """In 1.9 each batch's error counts once, whatever its size."""

    def _per_sample(self, label: NumPyArray, pred: NumPyArray) -> NumPyArray:
        errors = super()._per_sample(label, pred)
        return numpy.array(super()._score_of(errors.sum(), errors.size)) if _is_legacy() and errors.size else errors

    def _score_of(self, total: Any, count: Any) -> Any:
        return EvalMetric._score_of(self, total, count) if _is_legacy() else super()._score_of(total, count)


@register
class MAE(_BatchError, native.MAE):
    pass


@register
class MSE(_BatchError, native.MSE):
    pass


@register
class RMSE(_BatchError, native.RMSE):
    pass


class _BatchScore(base.Pooled):
    """1.9's `average`: "macro", its default, is the mean of the batches' scores, and "micro" pools the batches."""

    average: str | None

    def _set_average(self, average: str | None) -> None:
        if average not in ("macro", "micro", None):
            raise ValueError(f"average must be 'macro' or 'micro', got {average!r}")
        self.average = self._kwargs["average"] = average or ("macro" if _is_legacy() else "micro")

    def _averages_batches(self) -> bool:
        return self.average == "macro"

    def _batches(self, statistics: list[Any]) -> list[Any]:
        return statistics

    def update(self, labels: Any, preds: Any) -> None:
        if not self._averages_batches():
            return super().update(labels, preds)
        for batch in self._batches(self._gathered(labels, preds)):
            self._add(self._score(batch), 1)


class _BinaryScore(_BatchScore, BinaryMetric):
    """In 1.9 the higher of two scores decides, so they may be logits, and an update's arrays are one batch."""

    def _takes_higher_score(self) -> bool:
        return _is_legacy()

    def _batches(self, statistics: list[Any]) -> list[Any]:
        return [functools.reduce(operator.add, statistics)] if statistics else []

    def _statistics(self, label: NumPyArray, pred: NumPyArray) -> Outcomes:
        if not self._takes_higher_score() or pred.size == label.size:
            return super()._statistics(label, pred)
        true, chosen = classes_of(self.name, label, pred)
        if len(found := numpy.unique(true)) > 2:
            raise ValueError(f"{self.name}: binary classification has two labels, got {found.tolist()}")
        return Outcomes.of(true == 1, chosen == 1)


@register
class F1(_BinaryScore, native.F1):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        if _is_legacy():
            arguments, options = (), dict(**_by_name(arguments, *_NAMES, "average"), **options)
            options.setdefault("average", "macro" if options.get("class_type", "binary") == "binary" else "micro")
        super().__init__(*arguments, **options)

    def _averages_batches(self) -> bool:  # in 2.0, "macro" is about classes
        return _is_legacy() and self.class_type == "binary" and super()._averages_batches()

    def _takes_higher_score(self) -> bool:
        return _is_legacy() and self.class_type == "binary" and numpy.array_equal(self.threshold, 0.5)


@register
class MCC(_BinaryScore, native.MCC):
    def __init__(
        self, name: str = "mcc", output_names: Names = None, label_names: Names = None, average: str | None = None
    ) -> None:
        super().__init__(name, output_names, label_names)
        self._set_average(average)


@register
@alias("pearsonr")
class PearsonCorrelation(_BatchScore, native.PearsonCorrelation):
    def __init__(
        self, name: str = "pearsonr", output_names: Names = None, label_names: Names = None, average: str | None = None
    ) -> None:
        super().__init__(name, output_names, label_names)
        self._set_average(average)


@register
@alias("ce")
class CrossEntropy(native.CrossEntropy):
    """1.9 adds `eps` to the probabilities, where 2.0 raises them to it."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        if _is_legacy():
            arguments, options = (), dict(**_by_name(arguments, "eps", *_NAMES), **options)
        super().__init__(*arguments, **options)

    def _likelihoods(self, label: NumPyArray, pred: NumPyArray) -> NumPyArray:
        return super()._likelihoods(label, pred) + (self.eps if _is_legacy() else 0)


@register
@alias("nll_loss")
class NegativeLogLikelihood(CrossEntropy, native.NegativeLogLikelihood):
    pass


@register
class Perplexity(native.Perplexity):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        if _is_legacy():
            arguments, options = (), dict(**_by_name(arguments, "ignore_label", "axis", *_NAMES), **options)
            options.setdefault("eps", 1e-10)
        super().__init__(*arguments, **options)

    def _classes(self, label: NumPyArray, count: int) -> NumPyArray:
        """As in `pick`, a label out of range stands for the nearest class. Padding is often such a label."""
        return label.clip(0, count - 1)
