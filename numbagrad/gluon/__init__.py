"""Layers, losses, optimizers and data loading, with the names of MXNet's Gluon."""

from numbagrad.base.moved import add_old_names as _add_old_names
from numbagrad.gluon import data, distributed, init, loss, lr_scheduler, metric, nn, optimizer, rnn, utils
from numbagrad.gluon.block import Block, HybridBlock
from numbagrad.gluon.parameter import Constant, DeferredInitializationError, Parameter
from numbagrad.gluon.trainer import Trainer

__all__ = [
    "Block",
    "Constant",
    "DeferredInitializationError",
    "HybridBlock",
    "Parameter",
    "Trainer",
    "data",
    "distributed",
    "init",
    "loss",
    "lr_scheduler",
    "metric",
    "nn",
    "optimizer",
    "rnn",
    "utils",
]
_add_old_names(__name__)
