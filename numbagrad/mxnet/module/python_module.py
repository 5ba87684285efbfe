"""Modules without parameters that are written in Python, to be parts of a SequentialModule."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from numbagrad.core.arrays import Array
from numbagrad.mxnet.checkpoints import Arrays
from numbagrad.mxnet.module.base_module import BaseModule
from numbagrad.mxnet.ndarray.tensors.creation import array

__all__ = ["PythonLossModule", "PythonModule"]


class PythonModule(BaseModule):
    """A subclass defines `_compute_output_shapes`, `forward`, `backward`, `get_outputs` and `get_input_grads`."""

    def __init__(
        self,
        data_names: Sequence[str],
        label_names: Sequence[str] | None,
        output_names: Sequence[str],
        logger: Any = None,
    ) -> None:
        super().__init__(logger)
        self._data_names, self._label_names = list(data_names), list(label_names or ())
        self._output_names = output_names

    def bind(
        self,
        data_shapes: Sequence[Any],
        label_shapes: Any = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: Any = None,
        grad_req: str = "write",
    ) -> None:
        if grad_req != "write":
            raise ValueError(f"a {type(self).__name__} can only write its gradients, got grad_req={grad_req!r}")
        for shapes, names in (data_shapes, self._data_names), (label_shapes, self._label_names):
            if shapes is not None and [name for name, _ in shapes] != names:
                raise ValueError(f"bind: the shapes are of {shapes}, but the inputs are {names}")
        self._data_shapes, self._label_shapes = data_shapes, label_shapes
        self._output_shapes = self._compute_output_shapes()
        self.binded, self.for_training, self.inputs_need_grad = True, for_training, inputs_need_grad

    def _compute_output_shapes(self) -> Any:
        """The name and the shape of each output, for `_data_shapes`."""
        raise NotImplementedError(f"{type(self).__name__} must define _compute_output_shapes")

    def get_params(self) -> tuple[Arrays, Arrays]:
        return {}, {}

    def init_params(self, *_: Any, **__: Any) -> None:
        self.params_initialized = True

    def init_optimizer(self, *_: Any, **__: Any) -> None:
        self.optimizer_initialized = True

    def update(self) -> None:
        """There is nothing to update."""

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        if pre_sliced:
            raise ValueError(f"a {type(self).__name__} takes a batch's labels as a whole")
        if self._label_shapes is not None:
            eval_metric.update(labels, self.get_outputs())


class PythonLossModule(PythonModule):
    """Passes the scores on as they are. Their gradient is `grad_func(scores, labels)`."""

    def __init__(
        self,
        name: str = "pyloss",
        data_names: Sequence[str] = ("data",),
        label_names: Sequence[str] = ("softmax_label",),
        logger: Any = None,
        grad_func: Callable[[Any, Any], Any] | None = None,
    ) -> None:
        if len(data_names) != 1 or len(label_names) != 1:
            raise ValueError(f"a PythonLossModule has one input and one label, got {data_names} and {label_names}")
        super().__init__(data_names, label_names, [f"{name}_output"], logger)
        self._name, self._grad_func = name, grad_func
        self._scores: Any = None
        self._labels: Any = None
        self._scores_grad: Any = None

    def _compute_output_shapes(self) -> Any:
        return [(self._output_names[0], self._data_shapes[0][1])]

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        self._scores = data_batch.data[0]
        if self.for_training if is_train is None else is_train:
            self._labels = data_batch.label[0]

    def backward(self, out_grads: Any = None) -> None:
        if out_grads is not None or not self.for_training:
            raise ValueError("backward: a loss must be bound for training, and takes no out_grads")
        self._backward_impl()

    def _backward_impl(self) -> None:
        """Sets `_scores_grad`."""
        if self._grad_func is None:
            raise NotImplementedError("a PythonLossModule needs a grad_func, or its own _backward_impl")
        gradient = self._grad_func(self._scores, self._labels)
        self._scores_grad = gradient if isinstance(gradient, Array) else array(gradient)

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        return [self._scores if merge_multi_context else [self._scores]]

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        return [self._scores_grad if merge_multi_context else [self._scores_grad]]
