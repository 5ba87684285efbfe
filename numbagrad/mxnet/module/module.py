"""Module: a symbol with its executors, its parameters and an optimizer."""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from typing import Any

from numbagrad.io.files import PathLike
from numbagrad.mxnet import checkpoints
from numbagrad.mxnet.base import MXNetError, _as_list
from numbagrad.mxnet.checkpoints import Arrays
from numbagrad.mxnet.context import context_of
from numbagrad.mxnet.initializer import Uniform
from numbagrad.mxnet.io import DataDesc
from numbagrad.mxnet.module.base_module import DEFAULT_SETTINGS, BaseModule, GivenArrays, has_methods_of
from numbagrad.mxnet.module.executor_group import DataParallelExecutorGroup, arrays_of, described, shape_of, with_shape
from numbagrad.mxnet.module.parameters import HostParameters
from numbagrad.mxnet.module.updating import Updates
from numbagrad.mxnet.optimizer import state_files

__all__ = ["Module"]

Names = Sequence[str] | None


def _labels_of_losses(symbol: Any) -> list[str]:
    """The variables that only output layers take, as labels, so that the forward pass never reads them."""
    labels, read = [], {entry.node.name for entry in symbol._heads}
    for node in symbol._nodes():
        count = 1 if node.op.endswith("Output") or node.op == "Softmax" else len(node.inputs)
        read |= {entry.node.name for entry in node.inputs[:count] if entry.node.is_variable}
        labels += [entry.node for entry in node.inputs[count:] if entry.node.is_variable]
    return [node.name for node in labels if "__init__" not in node.attrs and node.name not in read]


class Module(BaseModule):
    """The symbol's arguments are data, labels, states, and else parameters. Each context takes a part of a batch.

    Batches may have other shapes than those of `bind`, if the parameters fit them.
    """

    def __init__(
        self,
        symbol: Any,
        data_names: Names = ("data",),
        label_names: Names = ("softmax_label",),
        logger: Any = None,
        context: Any = None,
        work_load_list: Sequence[float] | None = None,
        fixed_param_names: Names = None,
        state_names: Names = None,
        group2ctxs: Any = None,
        compression_params: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(logger, **options)
        self._symbol, self._output_names, arguments = symbol, symbol.list_outputs(), symbol.list_arguments()
        self._data_names, self._label_names = list(data_names or ()), list(label_names or ())
        self._fixed_param_names, self._state_names = list(fixed_param_names or ()), list(state_names or ())
        if unknown := {*self._data_names, *self._state_names, *self._fixed_param_names} - {*arguments}:
            raise ValueError(f"the graph has no input {min(unknown)!r}; it starts with {arguments[:3]}")
        declared = {*self._data_names, *self._label_names, *self._state_names}
        self._loss_labels = [name for name in _labels_of_losses(symbol) if name not in self._fixed_param_names]
        self._undeclared_labels = [name for name in self._loss_labels if name not in declared]
        self._param_names = [name for name in arguments if name not in declared and name not in self._loss_labels]
        self._parameters = HostParameters(symbol, self._param_names, self.logger)

        self._context = list(map(context_of, _as_list(context)))
        self._work_load_list = list(work_load_list or [1] * len(self._context))
        if len(self._work_load_list) != len(self._context):
            raise ValueError(f"work_load_list needs a number for each of the {len(self._context)} contexts")
        self._group2ctxs, self._compression_params, self._grad_req = group2ctxs, compression_params, "write"
        self._exec_group: Any = None
        self._make_group: Any = (
            None  # while the executors wait for parameters whose shapes do not follow from the graph
        )
        self._updates: Any = None
        self._preload_opt_states: PathLike | None = None

    # MXNet's private names that programs read
    _arg_params = property(lambda self: self._parameters.arguments)
    _aux_params = property(lambda self: self._parameters.states)
    _updater = property(lambda self: self._updates and self._updates.updater)
    _optimizer = property(lambda self: self._updates and self._updates.updater.optimizer)
    _kvstore = property(lambda self: self._updates and self._updates.store)

    # Shapes

    def bind(
        self,
        data_shapes: Sequence[Any],
        label_shapes: Any = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: Module | None = None,
        grad_req: Any = "write",
        **options: Any,
    ) -> None:
        """Make the executors. With `shared_module`, they use its parameters, and its optimizer if it has one."""
        if self._ignores("bind", self.binded and not force_rebind, "force_rebind"):
            return
        if inputs_need_grad and not for_training:
            raise ValueError("bind: inputs_need_grad needs for_training")
        if shared_module is not None:
            shared_module._require("bind(shared_module=)")
            if unknown := {*self._param_names} - {*shared_module._param_names}:
                raise ValueError(f"bind: the shared module has no parameter {min(unknown)!r}")
        data, labels = self._described(data_shapes), described(label_shapes)
        make_group = functools.partial(
            DataParallelExecutorGroup,
            *(self._symbol, self._context, self._work_load_list, data, labels, self._param_names),
            for_training=for_training,
            inputs_need_grad=inputs_need_grad,
            shared_group=None if shared_module is None else shared_module._exec_group,
            fixed_param_names=self._fixed_param_names,
            grad_req=grad_req,
            state_names=self._state_names,
            group2ctxs=self._group2ctxs,
            **options,
        )
        if shared_module is not None:
            self._exec_group, self._parameters, self.params_initialized = make_group(), shared_module._parameters, True
            if shared_module.optimizer_initialized:
                self.borrow_optimizer(shared_module)
        elif self.params_initialized:
            self._allocate(make_group, *self._parameters.current())
        else:
            try:
                self._allocate(make_group, {}, {})
            except MXNetError:  # this raises too, unless it is only that some shapes must come from the values
                self._symbol.infer_shape_partial(**{each.name: each.shape for each in data})
                self._exec_group, self._make_group = None, make_group
        self._data_shapes, self._label_shapes, self._grad_req = data, labels or None, grad_req
        self.binded, self.for_training, self.inputs_need_grad = True, for_training, inputs_need_grad

    def _allocate(self, make_group: Any, arguments: GivenArrays, states: GivenArrays) -> None:
        group = make_group(param_shapes={name: x.shape for name, x in {**(arguments or {}), **(states or {})}.items()})
        parameters = HostParameters(self._symbol, self._param_names, self.logger, group)
        parameters.set(arguments, states)
        self._exec_group, self._parameters, self._make_group = group, parameters, None

    def _described(self, data_shapes: Sequence[Any]) -> list[DataDesc]:
        data = described(data_shapes)
        if sorted(each.name for each in data) != sorted(self._data_names):
            raise ValueError(f"bind: the shapes are of {data}, but the data is {self._data_names}")
        return data

    def reshape(
        self, data_shapes: Sequence[Any], label_shapes: Any = None, for_training: bool = True, **options: Any
    ) -> None:
        """`for_training` and the options are for `bind`, if that has not been called."""
        if self._exec_group is None:
            return self.bind(data_shapes, label_shapes, for_training, **{"force_rebind": True, **options})
        self._exec_group.reshape(self._described(data_shapes), label_shapes)
        self._data_shapes, self._label_shapes = self._exec_group.data_shapes, self._exec_group.label_shapes

    @property
    def output_shapes(self) -> Any:
        self._require("output_shapes", parameters=self._exec_group is None)
        return self._exec_group.get_output_shapes()

    def _fit_to(self, batch: Any, is_train: bool) -> None:
        data, labels, group = arrays_of(batch, "data"), arrays_of(batch, "label"), self._exec_group
        if len(data) < len(self._data_names):
            raise ValueError(f"forward: the data is {self._data_names}, but the batch has {len(data)} arrays")
        bound = known = self._label_shapes or ()
        if labels and not bound and any(is_train or name not in self._loss_labels for name in self._label_names):
            known = described(getattr(batch, "provide_label", None)) or [DataDesc(x, ()) for x in self._label_names]
        shapes = list(map(shape_of, data, self._data_shapes)), list(map(shape_of, labels, known))
        now = [each.shape for each in group.data_shapes], [each.shape for each in group.label_shapes or ()]
        if shapes[0] != now[0] or (labels and shapes[1] != now[1]):
            self.reshape(list(map(with_shape, self._data_shapes, shapes[0])), list(map(with_shape, known, shapes[1])))
            self._label_shapes = self._label_shapes or bound or None  # for the next batch that has labels

    # Parameters

    def get_params(self) -> tuple[Arrays, Arrays]:
        """The parameters and the auxiliary states, on the host. A later call overwrites these arrays."""
        if not self.params_initialized:
            raise MXNetError("get_params: call init_params or set_params first")
        return self._parameters.current()

    def _sync_params_from_devices(self) -> None:
        self._parameters.is_stale = self.binded
        self._parameters.current()

    def init_params(
        self,
        initializer: Any = None,
        arg_params: GivenArrays = None,
        aux_params: GivenArrays = None,
        allow_missing: bool = False,
        force_init: bool = False,
        **options: Any,
    ) -> None:
        """What is not given comes from `initializer`, or else keeps its value, or else comes from `Uniform(0.01)`."""
        if self._ignores("init_params", self.params_initialized and not force_init, "force_init"):
            return
        if arg_params is None:
            self._require("init_params", parameters=False)
        if initializer is None and self.binded and (arg_params is None or not self.params_initialized):
            initializer = Uniform(0.01)
        self._set(initializer, arg_params, aux_params, allow_missing, **options)

    def set_params(
        self,
        arg_params: GivenArrays,
        aux_params: GivenArrays,
        allow_missing: bool = False,
        force_init: bool = True,
        allow_extra: bool = False,
    ) -> None:
        """Extra ones are ignored, as a graph is often cut. Missing ones keep their values, which are zeros at first."""
        if not self._ignores("set_params", self.params_initialized and not force_init, "force_init"):
            self._set(None, arg_params or {}, aux_params or {}, allow_missing, allow_extra)

    def _set(
        self,
        initializer: Any,
        arguments: GivenArrays,
        states: GivenArrays,
        allow_missing: bool,
        allow_extra: bool = False,
    ) -> None:
        stay_zero = initializer is None and not self.params_initialized
        self._parameters.check(arguments, states, allow_missing, allow_extra, stay_zero)
        if self._make_group is not None:
            self._allocate(self._make_group, arguments, states)
        self._parameters.set(arguments, states, initializer)
        self.params_initialized = True

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        self._require("get_states")
        return self._exec_group.get_states(merge_multi_context)

    def set_states(self, states: Any = None, value: float | None = None) -> None:
        self._require("set_states")
        self._exec_group.set_states(states, value)

    # Steps

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = DEFAULT_SETTINGS,
        force_init: bool = False,
    ) -> None:
        """One that is given by name divides the gradients by the batch size, and takes factors from the symbol."""
        self._require("init_optimizer")
        if self._ignores("init_optimizer", self.optimizer_initialized and not force_init, "force_init"):
            return
        updates = Updates(self._parameters.group, kvstore, optimizer, optimizer_params, self._exec_group.batch_size)
        if updates.store is not None and self._compression_params:
            updates.store.set_gradient_compression(self._compression_params)
        if self._preload_opt_states is not None:
            updates.load_states(self._preload_opt_states, self._parameters.group)
        self._updates, self._preload_opt_states, self.optimizer_initialized = updates, None, True

    def borrow_optimizer(self, shared_module: Module) -> None:
        shared_module._require("borrow_optimizer", optimizer=True)
        self._updates, self.optimizer_initialized = shared_module._updates, True

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        """By default in training mode if it was bound `for_training`."""
        self._require("forward")
        is_train = self.for_training if is_train is None else is_train
        self._fit_to(data_batch, is_train)
        self._exec_group.forward(data_batch, is_train)

    def _check_differentiable(self) -> None:
        if not self.for_training:
            raise MXNetError("backward: the module was bound with for_training=False")
        if unfed := [name for name in self._undeclared_labels if name not in self._exec_group.label_names]:
            raise MXNetError(f"backward: a loss needs the label {unfed[0]!r}, which is not among label_names")

    def backward(self, out_grads: Any = None) -> None:
        self._require("backward")
        self._check_differentiable()
        self._exec_group.backward(out_grads)

    def forward_backward(self, data_batch: Any) -> None:
        if not has_methods_of(Module, self, "forward", "backward"):
            return super().forward_backward(data_batch)
        self._require("forward_backward")
        self._fit_to(data_batch, True)
        self._check_differentiable()
        self._exec_group.forward_backward(data_batch)

    def update(self) -> None:
        self._require("update", optimizer=True)
        self._parameters.is_stale = True
        self._updates.apply(self._exec_group)

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        """With an optimizer, these are the executors' own arrays, which the next pass overwrites; else copies."""
        self._require("get_outputs")
        outputs = self._exec_group.get_outputs(merge_multi_context)
        return outputs if self.optimizer_initialized else copy.deepcopy(outputs)

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        self._require("get_input_grads")
        return self._exec_group.get_input_grads(merge_multi_context)

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        self._require("update_metric")
        self._exec_group.update_metric(eval_metric, labels, pre_sliced, self._label_names)

    def install_monitor(self, mon: Any) -> None:
        self._require("install_monitor", parameters=self._exec_group is None)
        self._exec_group.install_monitor(mon)

    # Checkpoints

    @staticmethod
    def load(prefix: PathLike, epoch: int, load_optimizer_states: bool = False, **options: Any) -> Module:
        """The optimizer's states are read by `init_optimizer`."""
        symbol, arguments, states = checkpoints.load_checkpoint(prefix, epoch)
        module = Module(symbol, **options)
        module.set_params(arguments, states, allow_missing=True, allow_extra=True)
        if load_optimizer_states:
            module._preload_opt_states = checkpoints.epoch_file(prefix, epoch, "states")
        return module

    def save_checkpoint(
        self, prefix: PathLike, epoch: int, save_optimizer_states: bool = False, remove_amp_cast: bool = True
    ) -> None:
        checkpoints.save_checkpoint(prefix, epoch, self._symbol, *self.get_params(), remove_amp_cast)
        if save_optimizer_states:
            self.save_optimizer_states(checkpoints.epoch_file(prefix, epoch, "states"))

    def save_optimizer_states(self, fname: PathLike) -> None:
        """As in MXNet, without the count of updates: give a resumed optimizer `begin_num_update`."""
        self._require("save_optimizer_states", optimizer=True)
        state_files.save(fname, self._updater)

    def load_optimizer_states(self, fname: PathLike) -> None:
        self._require("load_optimizer_states", optimizer=True)
        self._updates.load_states(fname, self._parameters.group)

    def __getstate__(self) -> dict[str, Any]:
        """Without the executors, which are made again."""
        return vars(self) | {"_exec_group": None, "_make_group": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_block" in state:  # release 0.1 ran a SymbolBlock
            Module.__init__(self, state["symbol"], state["data_names"], state["label_names"], context=state["_device"])
            if state["params_initialized"]:
                held = state["_block"].collect_params()
                self.set_params(
                    {name: each.data() for name, each in held.items() if each._arrays}, None, True, True, True
                )
            self._data_shapes, self._label_shapes = state.get("data_shapes"), state.get("label_shapes")
        else:
            vars(self).update(state, binded=False)
        if state["binded"]:
            self.bind(
                self._data_shapes, self._label_shapes, self.for_training, self.inputs_need_grad, grad_req=self._grad_req
            )
