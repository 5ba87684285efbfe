"""What all metrics share, and those that are made of functions or of other metrics."""

from __future__ import annotations

import functools
import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from numbagrad import ops
from numbagrad.base import dtypes
from numbagrad.core.arrays import Array
from numbagrad.gluon.registry import Registry
from numbagrad.ops.interchange import NumPyArray

Names = Sequence[str] | None


def _is_array(value: Any) -> bool:
    return isinstance(value, Array | np.ndarray | np.number | float | int)


def _as_arrays(arrays: Any) -> Any:
    return [arrays] if _is_array(arrays) else arrays


def values_of(x: Any) -> NumPyArray:
    """On the host. A custom metric hands them to the user's function."""
    if not isinstance(x, Array):
        return np.asarray(x)
    return ops.on_host(x).astype(np.float32) if x._layout.dtype is dtypes.bfloat16 else ops.for_callback(x)


def check_label_shapes(labels: Any, preds: Any, wrap: bool = False, shape: bool = False) -> tuple[Any, Any]:
    """The two, if their lengths agree, or with `shape` their shapes. `wrap` puts a lone array in a list."""
    if wrap and _is_array(labels) != _is_array(preds):
        labels, preds = _as_arrays(labels), _as_arrays(preds)
    wanted, found = (each.shape if shape else len(each) for each in (labels, preds))
    if wanted != found:
        raise ValueError(f"the labels have {'shape' if shape else 'length'} {wanted}, but the predictions {found}")
    return (_as_arrays(labels), _as_arrays(preds)) if wrap else (labels, preds)


def pairs(labels: Any, preds: Any) -> list[tuple[NumPyArray, NumPyArray]]:
    """Each array of labels with its predictions, on the host."""
    labels, preds = _as_arrays(labels), _as_arrays(preds)
    if len(labels) != len(preds):
        raise ValueError(f"there are {len(labels)} arrays of labels, but {len(preds)} of predictions")
    return [(values_of(label), values_of(pred)) for label, pred in zip(labels, preds, strict=True)]


def _named(names: Any, values: Any) -> list[tuple[str, Any]]:
    return list(zip(names, values, strict=True)) if isinstance(names, list | tuple) else [(names, values)]


class EvalMetric:
    """A running score. A subclass defines `update`, which adds to `sum_metric` and `num_inst`.

    With `has_global_stats` it adds to `global_sum_metric` and `global_num_inst` too, which `reset_local` spares.
    Other options are kept for `get_config`.
    """

    sum_metric: Any
    num_inst: Any
    global_sum_metric: Any
    global_num_inst: Any
    _has_global_stats = False

    def __init__(self, name: str, output_names: Names = None, label_names: Names = None, **options: Any) -> None:
        self.name, self.output_names, self.label_names = str(name), output_names, label_names
        self._has_global_stats = options.pop("has_global_stats", self._has_global_stats)
        self._kwargs = options
        self.reset()

    def __str__(self) -> str:
        return f"EvalMetric: {dict(self.get_name_value())}"

    def get_config(self) -> dict[str, Any]:
        """What `create` needs to make another like it."""
        names = {"name": self.name, "output_names": self.output_names, "label_names": self.label_names}
        return {**self._kwargs, "metric": type(self).__name__, **names}

    def update(self, labels: Any, preds: Any) -> None:
        """Take in a batch: two arrays, or two lists of them."""
        raise NotImplementedError(f"{type(self).__name__} must define update")

    def update_dict(self, label: Mapping[str, Any], pred: Mapping[str, Any]) -> None:
        """`update` with the arrays called `label_names` and `output_names`, by default with all."""
        self.update(
            list(_selected(label, self.label_names).values()), list(_selected(pred, self.output_names).values())
        )

    def reset(self) -> None:
        """Forget all updates."""
        self.sum_metric, self.num_inst, self.global_sum_metric, self.global_num_inst = 0.0, 0, 0.0, 0

    def reset_local(self) -> None:
        """Forget the updates for `get`, but not for `get_global`."""
        self.sum_metric, self.num_inst = 0.0, 0

    def get(self) -> tuple[Any, Any]:
        """The name and the score, which is NaN before any update."""
        return self.name, self._score_of(self.sum_metric, self.num_inst)

    def get_global(self) -> tuple[Any, Any]:
        """`get` over all since `reset`, whatever `reset_local` dropped."""
        if not self._has_global_stats:
            return self.get()
        return self.name, self._score_of(self.global_sum_metric, self.global_num_inst)

    def get_name_value(self) -> list[tuple[str, Any]]:
        """What `get` gives, as a list of `(name, score)`."""
        return _named(*self.get())

    def get_global_name_value(self) -> list[tuple[str, Any]]:
        """What `get_global` gives, as a list of `(name, score)`."""
        return _named(*self.get_global())

    def _score_of(self, total: Any, count: Any) -> Any:
        """The score for the totals of `count` samples."""
        if count == 0:
            return math.nan
        mean = total / count
        return mean.item() if getattr(mean, "shape", None) == () else mean

    def _add(self, total: Any, count: Any) -> None:
        """Add to the local totals, and to the global ones."""
        self.sum_metric += total
        self.num_inst += count
        if self._has_global_stats:
            self.global_sum_metric += total
            self.global_num_inst += count


def _selected(arrays: Mapping[str, Any], names: Names) -> Mapping[str, Any]:
    return arrays if names is None else {name: arrays[name] for name in names}


metrics: Registry[EvalMetric] = Registry(EvalMetric, "metric")
register, alias = metrics.register, metrics.alias


class Averaged(EvalMetric):
    """The mean of a number that each sample has."""

    _has_global_stats = True

    def _per_sample(self, label: NumPyArray, pred: NumPyArray) -> NumPyArray:
        """A batch's numbers, one for each sample."""
        raise NotImplementedError

    def update(self, labels: Any, preds: Any) -> None:
        for each in [self._per_sample(*pair) for pair in pairs(labels, preds)]:
            self._add(float(each.sum(dtype=np.float64)), each.size)


class Pooled(EvalMetric):
    """A score of all samples together, from statistics that have a `count` and can be added."""

    _has_global_stats = True
    _local: Any = None
    _global: Any = None

    def _statistics(self, label: NumPyArray, pred: NumPyArray) -> Any:
        """Those of one array of labels and its predictions."""
        raise NotImplementedError

    def _score(self, statistics: Any) -> Any:
        """The score that pooled statistics give."""
        raise NotImplementedError

    def _gathered(self, labels: Any, preds: Any) -> list[Any]:
        """The statistics of each pair of arrays that is not empty."""
        return [self._statistics(label, pred) for label, pred in pairs(labels, preds) if label.size or pred.size]

    def update(self, labels: Any, preds: Any) -> None:
        for new in self._gathered(labels, preds):
            self._local, self._global = (new if old is None else old + new for old in (self._local, self._global))
            self.num_inst, self.global_num_inst = self._local.count, self._global.count
            self.sum_metric = self._score(self._local) * self.num_inst
            self.global_sum_metric = self._score(self._global) * self.global_num_inst

    def reset(self) -> None:
        super().reset()
        self._local = self._global = None

    def reset_local(self) -> None:
        super().reset_local()
        self._local = None


@register
class Loss(EvalMetric):
    """The mean of the predictions, which are losses. The labels are not looked at."""

    _has_global_stats = True

    def __init__(self, name: str = "loss", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)

    def update(self, labels: Any, preds: Any) -> None:
        for losses in map(values_of, _as_arrays(preds)):
            self._add(float(losses.sum(dtype=np.float64)), losses.size)


@register
class CustomMetric(EvalMetric):
    """The mean of `feval(label, pred)`, which takes NumPy arrays and returns a number or `(sum, count)`."""

    _has_global_stats = True

    def __init__(
        self,
        feval: Callable[[Any, Any], Any],
        name: str | None = None,
        allow_extra_outputs: bool = False,
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        own = getattr(feval, "__name__", type(feval).__name__)
        super().__init__(name or (own if own.isidentifier() else f"custom({own})"), output_names, label_names)
        self._feval, self._allow_extra_outputs = feval, allow_extra_outputs

    def update(self, labels: Any, preds: Any) -> None:
        if self._allow_extra_outputs:
            preds = _as_arrays(preds)[: len(_as_arrays(labels))]
        for label, pred in pairs(labels, preds):
            result = self._feval(label.copy(), pred.copy())
            total, count = result if isinstance(result, tuple) else (result, 1)
            self._add(np.asarray(total, np.float64)[()], count)

    def get_config(self) -> dict[str, Any]:
        raise NotImplementedError("a CustomMetric holds a function, which no configuration can describe")


def from_function(
    numpy_feval: Callable[[Any, Any], Any], name: str | None = None, allow_extra_outputs: bool = False
) -> CustomMetric:
    """The CustomMetric of a function over NumPy arrays."""
    return CustomMetric(numpy_feval, name, allow_extra_outputs)


@register
@alias("composite")
class CompositeEvalMetric(EvalMetric):
    """Several metrics that are updated together. `get` returns a list of names and a list of scores."""

    _registry: ClassVar[Registry[EvalMetric]] = metrics
    metrics: Sequence[EvalMetric] = ()

    def __init__(
        self,
        metrics: Iterable[Any] | None = None,
        name: str = "composite",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(name, output_names, label_names)
        self.metrics = [create_from(self._registry, each) for each in metrics or ()]

    def add(self, metric: Any) -> None:
        """Add a metric, given as for `create`."""
        self.metrics = [*self.metrics, create_from(self._registry, metric)]

    def get_metric(self, index: int) -> EvalMetric:
        """The metric at this position."""
        if not -len(self.metrics) <= index < len(self.metrics):
            raise ValueError(f"there is no metric {index} among these {len(self.metrics)}")
        return self.metrics[index]

    def update(self, labels: Any, preds: Any) -> None:
        for metric in self.metrics:
            metric.update(labels, preds)

    def update_dict(self, label: Mapping[str, Any], pred: Mapping[str, Any]) -> None:
        for metric in self.metrics:
            metric.update_dict(_selected(label, self.label_names), _selected(pred, self.output_names))

    def reset(self) -> None:
        for metric in self.metrics:
            metric.reset()

    def reset_local(self) -> None:
        for metric in self.metrics:
            metric.reset_local()

    def get(self) -> tuple[list[str], list[Any]]:
        return _unzipped([pair for metric in self.metrics for pair in metric.get_name_value()])

    def get_global(self) -> tuple[list[str], list[Any]]:
        return _unzipped([pair for metric in self.metrics for pair in metric.get_global_name_value()])

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"metrics": [metric.get_config() for metric in self.metrics]}


def _unzipped(scores: list[tuple[str, Any]]) -> tuple[list[str], list[Any]]:
    return [name for name, _ in scores], [score for _, score in scores]


def create_from(registry: Registry[EvalMetric], /, metric: Any, *arguments: Any, **options: Any) -> EvalMetric:
    """A metric from its name, from a function of NumPy arrays, from what `get_config` gave, or from a list of these."""
    if isinstance(metric, str) and metric.startswith("{"):
        metric = json.loads(metric)
    if isinstance(metric, Mapping):
        return create_from(registry, *arguments, **{**metric, **options})
    if isinstance(metric, list | tuple):
        return registry.create("composite", [create_from(registry, each, *arguments, **options) for each in metric])
    if callable(metric) and not isinstance(metric, EvalMetric | type):
        return CustomMetric(metric, *arguments, **options)
    return registry.create(metric, *arguments, **options)


create = functools.partial(create_from, metrics)
