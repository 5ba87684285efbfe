"""SequentialModule: modules in a chain."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Sequence
from typing import Any, Self

from numbagrad.mxnet.checkpoints import Arrays
from numbagrad.mxnet.module.base_module import BaseModule

__all__ = ["SequentialModule"]


def _of_module(position: int, name: str) -> Any:
    return property(lambda self: getattr(self._modules[position], name) if self._modules else [])


class SequentialModule(BaseModule):
    """The outputs of each module are the data of the next."""

    META_TAKE_LABELS, META_AUTO_WIRING = "take_labels", "auto_wiring"
    data_names, data_shapes = _of_module(0, "data_names"), _of_module(0, "data_shapes")
    output_names, output_shapes = _of_module(-1, "output_names"), _of_module(-1, "output_shapes")

    def __init__(self, logger: Any = None) -> None:
        super().__init__(logger)
        self._modules: list[BaseModule] = []
        self._labelled: list[BaseModule] = []
        self._wired: list[BaseModule] = []

    def add(self, module: BaseModule, *, take_labels: bool = False, auto_wiring: bool = False) -> Self:
        """With `auto_wiring`, its data's names need not be those of the outputs before it."""
        self._modules.append(module)
        self._labelled += [module] if take_labels else []
        self._wired += [module] if auto_wiring else []
        self.binded = self.params_initialized = self.optimizer_initialized = False
        return self

    def bind(
        self,
        data_shapes: Sequence[Any],
        label_shapes: Any = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: Any = None,
        grad_req: Any = "write",
    ) -> None:
        if self._ignores("bind", self.binded and not force_rebind, "force_rebind"):
            return
        if shared_module is not None or not self._modules:
            raise ValueError("a SequentialModule needs modules of its own, and cannot share another's parameters")
        for number, module in enumerate(self._modules):
            if module in self._wired:
                data_shapes = [(name, shape) for name, (_, shape) in zip(module.data_names, data_shapes, strict=True)]
            module.bind(
                data_shapes=data_shapes,
                label_shapes=label_shapes if module in self._labelled else None,
                for_training=for_training,
                inputs_need_grad=inputs_need_grad or (for_training and number > 0),
                force_rebind=force_rebind,
                grad_req=grad_req,
            )
            data_shapes = module.output_shapes
        self._label_shapes = label_shapes if self._labelled else None
        self.binded, self.for_training, self.inputs_need_grad = True, for_training, inputs_need_grad

    def get_params(self) -> tuple[Arrays, Arrays]:
        self._require("get_params")
        parts = [module.get_params() for module in self._modules]
        arguments, states = ({name: x for part in parts for name, x in part[kind].items()} for kind in (0, 1))
        return arguments, states

    def init_params(self, *arguments: Any, **options: Any) -> None:
        self._require("init_params", parameters=False)
        for module in self._modules:
            module.init_params(*arguments, **options)
        counts = Counter(name for module in self._modules for arrays in module.get_params() for name in arrays)
        if repeated := [name for name, count in counts.items() if count > 1]:
            raise ValueError(f"several modules have a parameter called {repeated[0]!r}")
        self.params_initialized = True

    def init_optimizer(self, *arguments: Any, **options: Any) -> None:
        self._require("init_optimizer")
        for module in self._modules:
            module.init_optimizer(*arguments, **options)
        self.optimizer_initialized = True

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        self._require("forward")
        batch = copy.copy(data_batch)
        for module in self._modules:
            module.forward(batch, is_train=is_train)
            batch.data = module.get_outputs()
            batch.provide_data = [(name, x.shape) for name, x in zip(module.output_names, batch.data, strict=True)]

    def backward(self, out_grads: Any = None) -> None:
        for module in reversed(self._modules):
            module.backward(out_grads=out_grads)
            if module is not self._modules[0]:
                out_grads = module.get_input_grads()

    def update(self) -> None:
        for module in self._modules:
            module.update()

    def get_outputs(self, merge_multi_context: bool = True) -> Any:
        return self._modules[-1].get_outputs(merge_multi_context=merge_multi_context)

    def get_input_grads(self, merge_multi_context: bool = True) -> Any:
        return self._modules[0].get_input_grads(merge_multi_context=merge_multi_context)

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        for module in self._labelled:
            module.update_metric(eval_metric, labels, pre_sliced)

    def install_monitor(self, mon: Any) -> None:
        for module in self._modules:
            module.install_monitor(mon)
