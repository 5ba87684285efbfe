"""`mxnet.callback`: what `fit` calls after a batch or an epoch. Scripts parse these logs, so they have MXNet's form."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from numbagrad.io.files import PathLike
from numbagrad.mxnet.checkpoints import save_checkpoint

__all__ = [
    "LogValidationMetricsCallback",
    "ProgressBar",
    "Speedometer",
    "do_checkpoint",
    "log_train_metric",
    "module_checkpoint",
]

EpochCallback = Callable[..., None]  # of the epoch's number, the symbol, the parameters and the auxiliary states


class BatchEndParam(NamedTuple):
    """What a callback gets after a batch. `locals` are the variables of the loop that calls it."""

    epoch: int
    nbatch: int
    eval_metric: Any
    locals: Any


def call_each(callbacks: Any, *arguments: Any) -> None:
    """`callbacks` is a function, a list of them, or None."""
    for callback in [callbacks] if callable(callbacks) else callbacks or ():
        callback(*arguments)


def periodically(period: int, save: EpochCallback) -> EpochCallback:
    """Has `save` called after each `period`th epoch, with the number of epochs that are done."""

    def callback(iter_no: int, sym: Any = None, arg: Any = None, aux: Any = None) -> None:
        if (iter_no + 1) % max(1, int(period)) == 0:
            save(iter_no + 1, sym, arg, aux)

    return callback


def do_checkpoint(prefix: PathLike, period: int = 1) -> EpochCallback:
    return periodically(period, lambda *checkpoint: save_checkpoint(prefix, *checkpoint))


def module_checkpoint(
    mod: Any, prefix: PathLike, period: int = 1, save_optimizer_states: bool = False
) -> EpochCallback:
    options = {"save_optimizer_states": True} if save_optimizer_states else {}
    return periodically(period, lambda epoch, *_: mod.save_checkpoint(prefix, epoch, **options))


def log_train_metric(period: int, auto_reset: bool = False) -> Callable[[BatchEndParam], None]:
    def callback(param: BatchEndParam) -> None:
        if param.eval_metric is not None and param.nbatch % period == 0:
            for score in param.eval_metric.get_name_value():
                logging.info("Iter[%d] Batch[%d] Train-%s=%f", param.epoch, param.nbatch, *score)
            if auto_reset:
                param.eval_metric.reset_local()

    return callback


class Speedometer:
    """Logs the speed and the metric every `frequent` batches; with `auto_reset`, that of those batches alone."""

    def __init__(self, batch_size: int, frequent: int = 50, auto_reset: bool = True) -> None:
        self.batch_size, self.frequent, self.auto_reset = batch_size, frequent, auto_reset
        self.init, self.tic, self.last_count = False, 0.0, 0

    def __call__(self, param: BatchEndParam) -> None:
        is_under_way = self.init and param.nbatch >= self.last_count
        self.init, self.last_count = True, param.nbatch
        if is_under_way:
            if param.nbatch % self.frequent:
                return
            self._log(param, time.time() - self.tic)
        self.tic = time.time()

    def _log(self, param: BatchEndParam, seconds: float) -> None:
        epoch, last, metric = param.epoch, param.nbatch, param.eval_metric
        speed = f"Speed: {self.frequent * self.batch_size / seconds if seconds else math.inf:.2f} samples/sec"
        if metric is None:
            logging.info("Iter[%d] Batch [%d]\t%s", epoch, last, speed)
            return
        scores = "".join(f"\t{name}={float(value):f}" for name, value in metric.get_name_value())
        first = last - self.frequent if self.auto_reset else 0
        logging.info("Epoch[%d] Batch [%d-%d]\t%s%s", epoch, first, last, speed, scores)
        if self.auto_reset:
            metric.reset_local()


class ProgressBar:
    def __init__(self, total: int, length: int = 80) -> None:
        self.total, self.bar_len = total, length

    def __call__(self, param: BatchEndParam) -> None:
        bar = "=" * round(self.bar_len * param.nbatch / self.total)
        logging.info("[%s] %d%%\r", bar.ljust(self.bar_len, "-"), math.ceil(100 * param.nbatch / self.total))


class LogValidationMetricsCallback:
    def __call__(self, param: BatchEndParam) -> None:
        for score in param.eval_metric.get_name_value() if param.eval_metric else ():
            logging.info("Epoch[%d] Validation-%s=%f", param.epoch, *score)
