"""Training in mixed precision: numbagrad's `autocast` and loss scaling, under MXNet's names."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

from numbagrad.gluon.scaling import OptionalLossScale
from numbagrad.gluon.trainer import Trainer
from numbagrad.mxnet import head_scale
from numbagrad.mxnet.base import MXNetError, not_supported
from numbagrad.mxnet.lasting import set_intercepting
from numbagrad.transforms.autocast import autocaster

__all__ = ["init", "init_trainer", "scale_loss", "unscale"]

_amp_initialized = False  # GluonNLP reads it
_scales: WeakKeyDictionary[Trainer, OptionalLossScale] = WeakKeyDictionary()


def refuse_lists(caller: str, **lists: Any) -> None:
    if given := [name for name, value in lists.items() if value]:
        raise not_supported(f"{given[0]} of amp.{caller}, as each operator's precision is fixed")


def init(
    target_dtype: Any = "float16",
    target_precision_ops: Any = None,
    conditional_fp32_ops: Any = None,
    fp32_ops: Any = None,
    layout_optimization: bool = False,
) -> None:
    """Turns `autocast` on for the rest of the process. Only the first call counts."""
    global _amp_initialized
    refuse_lists(
        "init", target_precision_ops=target_precision_ops, conditional_fp32_ops=conditional_fp32_ops, fp32_ops=fp32_ops
    )
    if not _amp_initialized:
        set_intercepting(autocaster(target_dtype), True)
        _amp_initialized = head_scale.may_vary = True


def init_trainer(optimizer_or_trainer: Trainer) -> None:
    """Gives it a dynamic loss scale. From now on it skips the steps whose gradients are not finite."""
    if not _amp_initialized:
        raise MXNetError("amp.init_trainer: call amp.init first")
    if not isinstance(optimizer_or_trainer, Trainer):
        raise TypeError(f"amp.init_trainer takes a Trainer, got {type(optimizer_or_trainer).__name__}")
    _scales[optimizer_or_trainer] = OptionalLossScale(optimizer_or_trainer)


def _scale_of(trainer: Trainer) -> OptionalLossScale:
    if trainer not in _scales:
        raise MXNetError("this Trainer has no loss scale; call amp.init_trainer first")
    return _scales[trainer]


@contextmanager
def scale_loss(loss: Any, optimizer_or_trainer: Trainer) -> Iterator[Any]:
    """Gives the loss, or a list of them, times the scale. Call `backward` within this `with`."""
    trainer = optimizer_or_trainer
    _scale_of(trainer).begin()
    token = head_scale.factor.set(trainer.loss_scale)
    try:
        yield list(map(trainer.scale_loss, loss)) if isinstance(loss, list | tuple) else trainer.scale_loss(loss)
    finally:
        head_scale.factor.reset(token)


def unscale(optimizer_or_trainer: Trainer) -> None:
    """Divides the gradients by the scale ahead of the step, as clipping them needs."""
    _scale_of(optimizer_or_trainer).unscale()
