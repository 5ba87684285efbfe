"""BucketingModule: a Module for each length of sequence, or other key, with the same parameters."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from numbagrad import ops
from numbagrad.io.files import PathLike
from numbagrad.mxnet import checkpoints, files, symbol as sym
from numbagrad.mxnet.module.base_module import BaseModule, GivenArrays, has_methods_of
from numbagrad.mxnet.module.module import Module, Names
from numbagrad.mxnet.name import NameManager

__all__ = ["BucketingModule"]

SymbolGenerator = Callable[[Any], tuple[Any, Names, Names]]


def _of_current(name: str) -> Any:
    return property(lambda self: getattr(self._curr_module, name))


def _in_current(name: str) -> Any:
    return lambda self, *arguments, **options: getattr(self._curr_module, name)(*arguments, **options)


class BucketingModule(BaseModule):
    """`sym_gen(key)` gives a symbol, its data's names and its labels'. That of the default key has all parameters."""

    symbol, data_names, label_names = map(_of_current, ("symbol", "data_names", "label_names"))
    output_names, output_shapes = map(_of_current, ("output_names", "output_shapes"))
    data_shapes, label_shapes = map(_of_current, ("data_shapes", "label_shapes"))
    backward, update, update_metric = map(_in_current, ("backward", "update", "update_metric"))
    get_params, get_outputs, get_input_grads = map(_in_current, ("get_params", "get_outputs", "get_input_grads"))
    get_states, set_states = map(_in_current, ("get_states", "set_states"))
    save_optimizer_states, load_optimizer_states = map(_in_current, ("save_optimizer_states", "load_optimizer_states"))

    def __init__(
        self,
        sym_gen: SymbolGenerator,
        default_bucket_key: Hashable = None,
        logger: Any = None,
        context: Any = None,
        work_load_list: Sequence[float] | None = None,
        fixed_param_names: Names = None,
        state_names: Names = None,
        group2ctxs: Any = None,
        compression_params: Any = None,
    ) -> None:
        super().__init__(logger)
        if default_bucket_key is None:
            raise ValueError("BucketingModule needs a default_bucket_key")
        self._sym_gen, self._default_bucket_key = sym_gen, default_bucket_key
        self._settings = logger, context, work_load_list, fixed_param_names, state_names, group2ctxs, compression_params
        self._monitor: Any = None
        self._grad_req = "write"
        self._saved_symbols: dict[Hashable, Any] = {}  # from files, in place of those of `sym_gen`
        self._start_with(self._module_for(default_bucket_key))

    def _module_for(self, key: Hashable) -> Module:
        with NameManager():  # so that layers without a name get the same one in all buckets
            symbol, data_names, label_names = self._sym_gen(key)
        return Module(self._saved_symbols.get(key, symbol), data_names, label_names, *self._settings)

    def _start_with(self, default: Module) -> None:
        self._buckets = {self._default_bucket_key: default}
        self._curr_module, self._curr_bucket_key = default, self._default_bucket_key

    @property
    def _default(self) -> Module:
        return self._buckets[self._default_bucket_key]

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
        """The shapes are those of the default bucket."""
        if shared_module is not None:
            raise ValueError("a BucketingModule cannot share another module's parameters")
        if not self._ignores("bind", self.binded and not force_rebind, "force_rebind"):
            self._default.bind(data_shapes, label_shapes, for_training, inputs_need_grad, True, None, grad_req)
            self._start_with(self._default)
            self._grad_req = grad_req
            self.binded, self.for_training, self.inputs_need_grad = True, for_training, inputs_need_grad

    def _bucket(self, key: Hashable, data_shapes: Sequence[Any], label_shapes: Any) -> Module:
        self._require("switch_bucket")
        if key not in self._buckets:
            module, default = self._module_for(key), self._default
            modes = self.for_training, self.inputs_need_grad
            module.bind(data_shapes, label_shapes, *modes, shared_module=default, grad_req=self._grad_req)
            if self._monitor is not None:
                module.install_monitor(self._monitor)
            self._buckets[key] = module
        return self._buckets[key]

    def switch_bucket(self, bucket_key: Hashable, data_shapes: Sequence[Any], label_shapes: Any = None) -> None:
        module = self._bucket(bucket_key, data_shapes, label_shapes)
        module._exec_group.take_over(self._curr_module._exec_group.execs)
        self._curr_module, self._curr_bucket_key = module, bucket_key

    def init_params(self, *arguments: Any, **options: Any) -> None:
        self._default.init_params(*arguments, **options)
        self.params_initialized = True

    def set_params(self, *arguments: Any, **options: Any) -> None:
        self._default.set_params(*arguments, **options)
        self.params_initialized = True

    def init_optimizer(self, *arguments: Any, **options: Any) -> None:
        self._curr_module.init_optimizer(*arguments, **options)
        for module in self._buckets.values():
            module.borrow_optimizer(self._curr_module)
        self.optimizer_initialized = True

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        self.switch_bucket(data_batch.bucket_key, data_batch.provide_data, data_batch.provide_label)
        self._curr_module.forward(data_batch, is_train)

    def forward_backward(self, data_batch: Any) -> None:
        if not has_methods_of(BucketingModule, self, "forward", "backward"):
            return super().forward_backward(data_batch)
        self.switch_bucket(data_batch.bucket_key, data_batch.provide_data, data_batch.provide_label)
        self._curr_module.forward_backward(data_batch)

    def install_monitor(self, mon: Any) -> None:
        self._monitor = mon
        for module in self._buckets.values():
            module.install_monitor(mon)

    def save_checkpoint(self, prefix: PathLike, epoch: int, remove_amp_cast: bool = False) -> None:
        """The parameters, the symbols of the buckets in use, and a list of their keys, which are integers."""
        keys = ops.asarray(list(self._buckets), "int32")
        self.save_params(checkpoints.epoch_file(prefix, epoch))
        for key, module in self._buckets.items():
            module.symbol.save(_symbol_file(prefix, key), remove_amp_cast=remove_amp_cast)
        files.save(f"{os.fsdecode(prefix)}.buckets", keys)

    @staticmethod
    def load(
        prefix: PathLike, epoch: int, sym_gen: Any = None, default_bucket_key: Hashable = None, **options: Any
    ) -> BucketingModule:
        keys = files.load_nd(f"{os.fsdecode(prefix)}.buckets")[0].asnumpy().astype(int).tolist()
        symbols = {key: sym.load(_symbol_file(prefix, key)) for key in keys}
        values = checkpoints.load_params(prefix, epoch)
        return BucketingModule.load_dict(symbols, sym_gen, default_bucket_key, *values, **options)

    @staticmethod
    def load_dict(
        sym_dict: Mapping[Any, Any] | None = None,
        sym_gen: Any = None,
        default_bucket_key: Hashable = None,
        arg_params: GivenArrays = None,
        aux_params: GivenArrays = None,
        **options: Any,
    ) -> BucketingModule:
        if sym_dict is None or sym_gen is None or arg_params is None:
            raise ValueError("loading a BucketingModule needs its symbols, sym_gen and its parameters")
        module = BucketingModule(sym_gen, default_bucket_key, **options)
        module._saved_symbols = dict(sym_dict)
        module._start_with(module._module_for(default_bucket_key))
        module.set_params(arg_params, aux_params, allow_missing=True, allow_extra=True)
        return module


def _symbol_file(prefix: PathLike, key: Hashable) -> str:
    return checkpoints.symbol_file(f"{os.fsdecode(prefix)}-{key}")
