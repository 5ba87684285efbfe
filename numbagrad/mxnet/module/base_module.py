"""BaseModule: the loops that train, score and predict, over the steps that each kind of module defines."""

from __future__ import annotations

import itertools
import logging
import time
from collections.abc import Iterator, Mapping
from typing import Any

from numbagrad import ops
from numbagrad.core.arrays import Array
from numbagrad.io.files import PathLike
from numbagrad.mxnet import checkpoints, metric
from numbagrad.mxnet.base import MXNetError, not_supported
from numbagrad.mxnet.callback import BatchEndParam, call_each
from numbagrad.mxnet.dialects import ND
from numbagrad.mxnet.initializer import Uniform
from numbagrad.mxnet.io import DataBatch

__all__ = ["BaseModule"]

DEFAULT_SETTINGS = (("learning_rate", 0.01),)  # of the optimizer
GivenArrays = Mapping[str, Array] | None


def _step(name: str) -> Any:
    def undefined(self: BaseModule, *_: Any, **__: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define {name}")

    undefined.__name__, undefined.__qualname__ = name, f"BaseModule.{name}"
    return undefined


def has_methods_of(kind: type, module: Any, *names: str) -> bool:
    """Whether neither a subclass nor the instance replaces them, so that a shortcut may bypass them."""
    return all(getattr(getattr(module, name), "__func__", None) is getattr(kind, name) for name in names)


def _first(batches: Any, count: int | None, reset: bool) -> Iterator[tuple[int, Any]]:
    if reset:
        batches.reset()
    return enumerate(itertools.islice(batches, None if count is None or count < 0 else count))


class BaseModule:
    """Call `bind`, then `init_params` or `set_params`, and to train `init_optimizer`. `fit` does all of that."""

    bind, init_params, init_optimizer = _step("bind"), _step("init_params"), _step("init_optimizer")
    forward, backward, update = _step("forward"), _step("backward"), _step("update")
    get_params, get_outputs, get_input_grads = _step("get_params"), _step("get_outputs"), _step("get_input_grads")
    update_metric, install_monitor = _step("update_metric"), _step("install_monitor")

    _symbol: Any = None
    _data_names: Any = ()
    _label_names: Any = ()
    _output_names: Any = ()
    _data_shapes: Any = None
    _label_shapes: Any = None
    _output_shapes: Any = None

    def __init__(self, logger: Any = None) -> None:
        self.logger = logging.getLogger() if logger is None or logger is logging else logger  # which can be pickled
        self.binded = self.params_initialized = self.optimizer_initialized = False
        self.for_training = self.inputs_need_grad = False

    @property
    def symbol(self) -> Any:
        return self._symbol

    @property
    def data_names(self) -> Any:
        return self._data_names

    @property
    def label_names(self) -> Any:
        return self._label_names

    @property
    def output_names(self) -> Any:
        return self._output_names

    @property
    def data_shapes(self) -> Any:
        return self._data_shapes

    @property
    def label_shapes(self) -> Any:
        return self._label_shapes

    @property
    def output_shapes(self) -> Any:
        return self._output_shapes

    def _require(self, caller: str, parameters: bool = True, optimizer: bool = False) -> None:
        if not self.binded:
            raise MXNetError(f"{caller}: call bind first")
        if parameters and not self.params_initialized:
            raise MXNetError(f"{caller}: call init_params or set_params first")
        if optimizer and not self.optimizer_initialized:
            raise MXNetError(f"{caller}: call init_optimizer first")

    def _ignores(self, caller: str, is_done: bool, option: str) -> bool:
        if is_done:
            self.logger.warning("%s has been done already, and is ignored without %s=True", caller, option)
        return is_done

    # Parameters and states

    def set_params(
        self,
        arg_params: GivenArrays,
        aux_params: GivenArrays,
        allow_missing: bool = False,
        force_init: bool = True,
        allow_extra: bool = False,
    ) -> None:
        options = {"allow_missing": allow_missing, "force_init": force_init, "allow_extra": allow_extra}
        self.init_params(initializer=None, arg_params=arg_params, aux_params=aux_params, **options)

    def save_params(self, fname: PathLike) -> None:
        checkpoints.write_parameters(fname, *self.get_params())

    def load_params(self, fname: PathLike) -> None:
        self.set_params(*checkpoints.read_parameters(fname))

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        return []

    def set_states(self, states: Any = None, value: float | None = None) -> None:
        if states or value:
            raise ValueError(f"a {type(self).__name__} has no states to set")

    # Loops

    def prepare(self, data_batch: Any, sparse_row_id_fn: Any = None) -> None:
        """Called with each batch before `forward` is."""
        if sparse_row_id_fn is not None:
            raise not_supported("sparse storage (sparse_row_id_fn)")

    def forward_backward(self, data_batch: Any) -> None:
        self.forward(data_batch, is_train=True)
        self.backward()

    def _measure(self, eval_metric: Any, batch: Any) -> None:
        if isinstance(batch, list):  # of a batch for each context
            self.update_metric(eval_metric, [each.label for each in batch], pre_sliced=True)
        else:
            self.update_metric(eval_metric, batch.label)

    def iter_predict(
        self, eval_data: Any, num_batch: int | None = None, reset: bool = True, sparse_row_id_fn: Any = None
    ) -> Iterator[Any]:
        """Each batch's outputs without its padding, its number, and the batch."""
        for number, batch in _first(eval_data, num_batch, reset):
            self.prepare(batch, sparse_row_id_fn=sparse_row_id_fn)
            self.forward(batch, is_train=False)
            yield [x[: len(x) - (batch.pad or 0)].copy() for x in self.get_outputs()], number, batch

    def predict(
        self,
        eval_data: Any,
        num_batch: int | None = None,
        merge_batches: bool = True,
        reset: bool = True,
        always_output_list: bool = False,
        sparse_row_id_fn: Any = None,
    ) -> Any:
        """The outputs for an iterator's batches, or the first output for one array."""
        if hasattr(eval_data, "shape"):
            self.forward(DataBatch([ND.wrap(ops.asarray(eval_data))]), is_train=False)
            return self.get_outputs()[0].copy()
        batches = [outputs for outputs, _, _ in self.iter_predict(eval_data, num_batch, reset, sparse_row_id_fn)]
        if not merge_batches:
            return batches
        merged = [ND.wrap(ops.concat(parts)) for parts in zip(*batches, strict=True)]
        return merged[0] if len(merged) == 1 and not always_output_list else merged

    def score(
        self,
        eval_data: Any,
        eval_metric: Any,
        num_batch: int | None = None,
        reset: bool = True,
        *,
        batch_end_callback: Any = None,
        score_end_callback: Any = None,
        epoch: int = 0,
        sparse_row_id_fn: Any = None,
    ) -> Any:
        """The metric's names and values. As in MXNet, the samples that pad a batch count too."""
        if callable(reset) or isinstance(reset, list):
            raise TypeError("score: pass batch_end_callback by keyword")
        eval_metric, count = metric.create(eval_metric), 0
        eval_metric.reset()
        for nbatch, eval_batch in _first(eval_data, num_batch, reset):
            self.prepare(eval_batch, sparse_row_id_fn=sparse_row_id_fn)
            self.forward(eval_batch, is_train=False)
            self._measure(eval_metric, eval_batch)
            call_each(batch_end_callback, BatchEndParam(epoch, nbatch, eval_metric, locals()))
            count += 1
        call_each(score_end_callback, BatchEndParam(epoch, count, eval_metric, locals()))
        return eval_metric.get_name_value()

    def fit(
        self,
        train_data: Any,
        eval_data: Any = None,
        eval_metric: Any = "acc",
        epoch_end_callback: Any = None,
        batch_end_callback: Any = None,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = DEFAULT_SETTINGS,
        eval_end_callback: Any = None,
        eval_batch_end_callback: Any = None,
        initializer: Any = None,
        arg_params: GivenArrays = None,
        aux_params: GivenArrays = None,
        allow_missing: bool = False,
        force_rebind: bool = False,
        force_init: bool = False,
        begin_epoch: int = 0,
        num_epoch: int | None = None,
        validation_metric: Any = None,
        monitor: Any = None,
        sparse_row_id_fn: Any = None,
    ) -> None:
        """Train from `begin_epoch` until `num_epoch` epochs are done. Preparations that have been made are kept."""
        if num_epoch is None:
            raise ValueError("fit needs num_epoch")
        if force_rebind or not self.binded:
            shapes = {"data_shapes": train_data.provide_data, "label_shapes": train_data.provide_label}
            self.bind(**shapes, for_training=True, force_rebind=force_rebind)
        if monitor is not None:
            self.install_monitor(monitor)
        if force_init or not self.params_initialized or arg_params is not None:
            given = {"arg_params": arg_params, "aux_params": aux_params, "allow_missing": allow_missing}
            self.init_params(initializer=initializer or Uniform(0.01), **given, force_init=force_init)
        self.init_optimizer(kvstore=kvstore, optimizer=optimizer, optimizer_params=optimizer_params)
        eval_metric, validation_metric = metric.create(eval_metric), validation_metric or eval_metric

        for epoch in range(begin_epoch, num_epoch):
            start, batches, nbatch = time.time(), iter(train_data), 0
            eval_metric.reset()
            if (upcoming := next(batches, None)) is None:
                raise ValueError("fit: the training data has no batches; if it has been used, reset it")
            while (data_batch := upcoming) is not None:
                if monitor is not None:
                    monitor.tic()
                self.forward_backward(data_batch)
                self.update()
                self._measure(eval_metric, data_batch)
                if (upcoming := next(batches, None)) is None:  # no sooner, as an iterator may reuse its arrays
                    scores = eval_metric.get_global_name_value()  # before a callback resets them
                else:
                    self.prepare(upcoming, sparse_row_id_fn=sparse_row_id_fn)
                if monitor is not None:
                    monitor.toc_print()
                if batch_end_callback is not None:
                    call_each(batch_end_callback, BatchEndParam(epoch, nbatch, eval_metric, locals()))
                nbatch += 1
            for score in scores:
                self.logger.info("Epoch[%d] Train-%s=%f", epoch, *score)
            self.logger.info("Epoch[%d] Time cost=%.3f", epoch, time.time() - start)

            arg_params, aux_params = self.get_params()
            self.set_params(arg_params, aux_params)  # all contexts go on from the mean of their auxiliary states
            call_each(epoch_end_callback, epoch, self.symbol, arg_params, aux_params)
            if eval_data is not None:
                callbacks = {"batch_end_callback": eval_batch_end_callback, "score_end_callback": eval_end_callback}
                for score in self.score(eval_data, validation_metric, epoch=epoch, **callbacks):
                    self.logger.info("Epoch[%d] Validation-%s=%f", epoch, *score)
            train_data.reset()
