"""Checkpoints with an array for each gate, which fused and other cells can both read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from numbagrad.io.files import PathLike
from numbagrad.mxnet.callback import EpochCallback, periodically
from numbagrad.mxnet.checkpoints import Arrays, load_checkpoint, save_checkpoint
from numbagrad.mxnet.rnn.base import BaseRNNCell

__all__ = ["do_rnn_checkpoint", "load_rnn_checkpoint", "save_rnn_checkpoint"]

Cells = BaseRNNCell | Sequence[BaseRNNCell]


def _listed(cells: Cells) -> Sequence[BaseRNNCell]:
    return [cells] if isinstance(cells, BaseRNNCell) else cells


def save_rnn_checkpoint(
    cells: Cells,
    prefix: PathLike,
    epoch: int,
    symbol: Any,
    arg_params: Mapping[str, Any],
    aux_params: Mapping[str, Any],
) -> None:
    for cell in _listed(cells):
        arg_params = cell.unpack_weights(arg_params)
    save_checkpoint(prefix, epoch, symbol, arg_params, aux_params)


def load_rnn_checkpoint(cells: Cells, prefix: PathLike, epoch: int) -> tuple[Any, Arrays, Arrays]:
    symbol, arguments, states = load_checkpoint(prefix, epoch)
    for cell in _listed(cells):
        arguments = cell.pack_weights(arguments)
    return symbol, arguments, states


def do_rnn_checkpoint(cells: Cells, prefix: PathLike, period: int = 1) -> EpochCallback:
    return periodically(period, lambda *checkpoint: save_rnn_checkpoint(cells, prefix, *checkpoint))
