"""`mxnet.model`: checkpoints, and FeedForward, the estimator that came before Module."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from numbagrad.io.files import PathLike
from numbagrad.mxnet import io, metric
from numbagrad.mxnet.base import _as_list
from numbagrad.mxnet.callback import BatchEndParam, call_each
from numbagrad.mxnet.checkpoints import load_checkpoint, load_params, save_checkpoint
from numbagrad.mxnet.initializer import Uniform
from numbagrad.mxnet.module.base_module import BaseModule
from numbagrad.mxnet.module.bucketing_module import BucketingModule
from numbagrad.mxnet.module.module import Module

__all__ = ["BatchEndParam", "FeedForward", "load_checkpoint", "load_params", "save_checkpoint"]

_OF_FIT = """eval_data eval_metric epoch_end_callback batch_end_callback kvstore logger work_load_list
    eval_end_callback eval_batch_end_callback""".split()


def _names(descriptions: Any) -> list[str]:
    return [name for name, _ in descriptions or ()]


def _counting_from_one(callbacks: Any) -> Callable[[BatchEndParam], None]:
    return lambda param: call_each(callbacks, BatchEndParam(param.epoch, param.nbatch + 1, *param[2:]))


def _joined(batches: list[list[Any]]) -> Any:
    arrays = [np.concatenate([x.asnumpy() for x in parts]) for parts in zip(*batches, strict=True)]
    return arrays[0] if len(arrays) == 1 else arrays


class FeedForward:
    """`symbol` may be a function of a bucket's key. Other keywords are the optimizer's. Data may be arrays."""

    def __init__(
        self,
        symbol: Any,
        ctx: Any = None,
        num_epoch: int | None = None,
        epoch_size: int | None = None,
        optimizer: Any = "sgd",
        initializer: Any = None,
        numpy_batch_size: int = 128,
        arg_params: Any = None,
        aux_params: Any = None,
        allow_extra_params: bool = False,
        begin_epoch: int = 0,
        **kwargs: Any,
    ) -> None:
        self.symbol: Any = symbol if hasattr(symbol, "list_arguments") else None
        self.sym_gen: Any = symbol if self.symbol is None else None
        self.ctx = list(_as_list(ctx))
        self.num_epoch, self.epoch_size, self.begin_epoch = num_epoch, epoch_size, begin_epoch
        self.optimizer, self.kwargs, self.initializer = optimizer, kwargs, initializer or Uniform(0.01)
        self.arg_params, self.aux_params, self.allow_extra_params = arg_params, aux_params, allow_extra_params
        self.numpy_batch_size = numpy_batch_size

    def _batches(self, x: Any, y: Any = None, is_train: bool = False) -> Any:
        if not hasattr(x, "shape"):
            return x
        if y is None and is_train:
            raise ValueError("training on an array needs its labels y")
        y = np.zeros(len(x)) if y is None else y.reshape(-1) if y.shape[1:] == (1,) else y
        size = min(len(x), self.numpy_batch_size)
        return io.NDArrayIter(x, y, size, shuffle=is_train, last_batch_handle="roll_over" if is_train else "pad")

    def fit(
        self,
        X: Any,
        y: Any = None,
        eval_data: Any = None,
        eval_metric: Any = "acc",
        epoch_end_callback: Any = None,
        batch_end_callback: Any = None,
        kvstore: Any = "local",
        logger: Any = None,
        work_load_list: Any = None,
        monitor: Any = None,
        eval_end_callback: Any = None,
        eval_batch_end_callback: Any = None,
    ) -> None:
        """Go on from the parameters that it has. With `epoch_size`, an epoch is so many batches."""
        data = self._batches(X, y, is_train=True)
        if isinstance(eval_data, list | tuple):
            samples, labels = (np.array(x) if isinstance(x, list) else x for x in eval_data)
            eval_data = self._batches(samples, labels, is_train=True)
        names, placement = (_names(data.provide_data), _names(data.provide_label)), (logger, self.ctx, work_load_list)
        module: BaseModule
        if self.sym_gen is None:
            module = Module(self.symbol, *names, *placement)
        else:
            module = BucketingModule(lambda key: (self.sym_gen(key), *names), data.default_bucket_key, *placement)
            self.symbol = module.symbol
        data.reset()
        module.fit(
            data if self.epoch_size is None else io.ResizeIter(data, self.epoch_size, reset_internal=False),
            *(eval_data, eval_metric, epoch_end_callback, _counting_from_one(batch_end_callback), kvstore),
            *(self.optimizer, self.kwargs, eval_end_callback, eval_batch_end_callback, self.initializer),
            *(self.arg_params, self.aux_params),
            allow_missing=True,
            begin_epoch=self.begin_epoch,
            num_epoch=self.num_epoch,
            monitor=monitor,
        )
        self.arg_params, self.aux_params = module.get_params()

    def _predictor(self, data: Any) -> Module:
        if self.arg_params is None:
            raise ValueError("this FeedForward has no parameters; call fit, or give arg_params")
        names = _names(data.provide_data)
        labels = [name for name in self.symbol.list_arguments() if name.endswith("label") and name not in names]
        module = Module(self.symbol, names, labels, context=self.ctx[0])
        module.bind(data.provide_data, for_training=False)
        module.set_params(self.arg_params, self.aux_params, allow_missing=True, allow_extra=self.allow_extra_params)
        return module

    def predict(self, X: Any, num_batch: int | None = None, return_data: bool = False, reset: bool = True) -> Any:
        """The outputs as NumPy arrays; with `return_data`, also the data and the labels."""
        data, found = self._batches(X), []
        for outputs, _, batch in self._predictor(data).iter_predict(data, num_batch, reset):
            inputs = (batch.data, batch.label or ()) if return_data else ()
            found.append([outputs, *([x[: len(x) - (batch.pad or 0)].copy() for x in each] for each in inputs)])
        joined = tuple([_joined(list(each)) for each in zip(*found, strict=True)])
        return joined if return_data else joined[0]

    def score(
        self,
        X: Any,
        eval_metric: Any = "acc",
        num_batch: int | None = None,
        batch_end_callback: Any = None,
        reset: bool = True,
    ) -> Any:
        """The metric's value."""
        data, measure = self._batches(X), metric.create(eval_metric)
        self._predictor(data).score(data, measure, num_batch, reset, batch_end_callback=batch_end_callback)
        return measure.get()[1]

    def save(self, prefix: PathLike, epoch: int | None = None, remove_amp_cast: bool = True) -> None:
        if (epoch := self.num_epoch if epoch is None else epoch) is None:
            raise ValueError("save needs the epoch's number")
        save_checkpoint(prefix, epoch, self.symbol, self.arg_params, self.aux_params or {}, remove_amp_cast)

    @staticmethod
    def load(prefix: PathLike, epoch: int, ctx: Any = None, **kwargs: Any) -> FeedForward:
        symbol, arguments, states = load_checkpoint(prefix, epoch)
        return FeedForward(symbol, ctx, arg_params=arguments, aux_params=states, begin_epoch=epoch, **kwargs)

    @staticmethod
    def create(symbol: Any, X: Any, y: Any = None, *arguments: Any, **kwargs: Any) -> FeedForward:
        """Make one and `fit` it. It takes the keywords of both."""
        of_fit = {name: kwargs.pop(name) for name in _OF_FIT if name in kwargs}
        model = FeedForward(symbol, *arguments, **kwargs)
        model.fit(X, y, **of_fit)
        return model
