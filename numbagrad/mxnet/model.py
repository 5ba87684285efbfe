"""`mxnet.model`: checkpoints as a graph and two dicts of arrays."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from numbagrad.core.arrays import Array
from numbagrad.io.files import PathLike
from numbagrad.mxnet import files
from numbagrad.mxnet.symbol import symbol as graph
from numbagrad.mxnet.unsupported import MODULES, absent

__all__ = ["load_checkpoint", "load_params", "save_checkpoint"]

FeedForward, BatchEndParam = absent("model.FeedForward", MODULES), absent("model.BatchEndParam", MODULES)


def _parameter_file(prefix: PathLike, epoch: int) -> str:
    return f"{os.fsdecode(prefix)}-{epoch:04d}.params"


def load_params(prefix: PathLike, epoch: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """The learned parameters and the auxiliary states."""
    path = _parameter_file(prefix, epoch)
    stored = files.load_nd(path) or {}
    if not isinstance(stored, dict) or not all(key.startswith(("arg:", "aux:")) for key in stored):
        raise ValueError(f"{path!r} is not from export or save_checkpoint: its keys do not start with arg: or aux:")
    learned, states = ({key[4:]: x for key, x in stored.items() if key.startswith(kind)} for kind in ("arg", "aux"))
    return learned, states


def load_checkpoint(prefix: PathLike, epoch: int) -> tuple[graph.Symbol, dict[str, Any], dict[str, Any]]:
    return graph.load(f"{os.fsdecode(prefix)}-symbol.json"), *load_params(prefix, epoch)


def save_checkpoint(
    prefix: PathLike,
    epoch: int,
    symbol: graph.Symbol | None,
    arg_params: Mapping[str, Array],
    aux_params: Mapping[str, Array],
) -> None:
    if symbol is not None:
        symbol.save(f"{os.fsdecode(prefix)}-symbol.json")
    kinds = {"arg": arg_params, "aux": aux_params}
    files.save(_parameter_file(prefix, epoch), {f"{kind}:{k}": x for kind in kinds for k, x in kinds[kind].items()})
