"""Checkpoints as a graph and two dicts of arrays: the learned parameters and the auxiliary states."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping
from typing import Any

from numbagrad.core.arrays import Array
from numbagrad.io.files import PathLike
from numbagrad.mxnet import files, symbol as sym

Arrays = dict[str, Any]  # by name


def epoch_file(prefix: PathLike, epoch: int, kind: str = "params") -> str:
    return f"{os.fsdecode(prefix)}-{epoch:04d}.{kind}"


def symbol_file(prefix: PathLike) -> str:
    return f"{os.fsdecode(prefix)}-symbol.json"


def read_parameters(path: PathLike) -> tuple[Arrays, Arrays]:
    stored = files.load_nd(path) or {}
    if not isinstance(stored, dict) or not all(key.startswith(("arg:", "aux:")) for key in stored):
        raise ValueError(f"{path!r} is not from export or save_checkpoint: its keys do not start with arg: or aux:")
    learned, states = ({key[4:]: x for key, x in stored.items() if key.startswith(kind)} for kind in ("arg", "aux"))
    return learned, states


def write_parameters(path: PathLike, arg_params: Mapping[str, Array], aux_params: Mapping[str, Array]) -> None:
    kinds = {"arg": arg_params, "aux": aux_params}
    files.save(path, {f"{kind}:{name}": x for kind in kinds for name, x in kinds[kind].items()})


def load_params(prefix: PathLike, epoch: int) -> tuple[Arrays, Arrays]:
    """The learned parameters and the auxiliary states."""
    return read_parameters(epoch_file(prefix, epoch))


def load_checkpoint(prefix: PathLike, epoch: int) -> tuple[sym.Symbol, Arrays, Arrays]:
    return sym.load(symbol_file(prefix)), *load_params(prefix, epoch)


def save_checkpoint(
    prefix: PathLike,
    epoch: int,
    symbol: sym.Symbol | None,
    arg_params: Mapping[str, Array],
    aux_params: Mapping[str, Array],
    remove_amp_cast: bool = True,
) -> None:
    if symbol is not None:
        symbol.save(symbol_file(prefix), remove_amp_cast=remove_amp_cast)
    write_parameters(path := epoch_file(prefix, epoch), arg_params, aux_params)
    logging.getLogger().info('Saved checkpoint to "%s"', path)
