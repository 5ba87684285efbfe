"""`save` and `load` of both dialects."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from numbagrad import ops
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array
from numbagrad.io import files, mxnet_binary, npy, safetensors
from numbagrad.io.files import PathLike
from numbagrad.mxnet.base import _as_list, as_mxnet_error
from numbagrad.mxnet.dialects import ND, NP, Dialect
from numbagrad.mxnet.versions import current_version


def _as_numpy(x: Any) -> Any:
    if not isinstance(x, Array):
        raise TypeError(f"save takes an array, a list of arrays or a dict of arrays, got {type(x).__name__}")
    return ops.on_host(x)


def _write(path: PathLike, data: Any, as_zip: bool = False) -> None:
    path = os.fsdecode(path)
    names = list(data) if isinstance(data, Mapping) else []
    if invalid := [name for name in names if not isinstance(name, str)]:
        raise TypeError(f"save: the names of arrays must be strings, got {invalid[0]!r}")
    given = data.values() if isinstance(data, Mapping) else _as_list(data)
    arrays = [_as_numpy(x) for x in given]
    named = dict(zip(names, arrays, strict=False))
    with files.replacing(path) as temporary:
        if path.lower().endswith(".safetensors"):
            safetensors.write(temporary, named if isinstance(data, Mapping) else arrays)
        elif as_zip:
            npy.write_archive(temporary, named, for_mxnet=True)
        else:
            mxnet_binary.write(temporary, arrays, names, numpy_shapes=modes.np_shape)


def save(fname: PathLike, data: Any) -> None:
    """Write an array, a list or a dict of arrays in MXNet's binary format, unless the name ends in `.safetensors`."""
    _write(fname, data)


def savez(file: PathLike, *arrays: Array, **named: Array) -> None:
    """Write a ZIP of .npy files, unless the name ends in `.safetensors`."""
    _write(file, {f"arr_{number}": x for number, x in enumerate(arrays)} | named, as_zip=True)


def save_parameters(path: PathLike, arrays: Mapping[str, Array]) -> None:
    _write(path, arrays, as_zip=current_version().saves_zip)


def _load(path: PathLike, dialect: Dialect) -> Any:
    try:
        found = files.load(path)
    except ValueError as error:
        raise as_mxnet_error(error) from None
    if isinstance(found, dict):
        return {name: dialect.wrap(x) for name, x in found.items()}
    return dialect.wrap(found if isinstance(found, list) else [found])


def load_nd(fname: PathLike) -> Any:
    """The list or the dict of arrays in a file of any format that MXNet or numbagrad writes."""
    return _load(fname, ND)


def load_np(file: PathLike) -> Any:
    """The list or the dict of arrays in a file of any format that MXNet or numbagrad writes."""
    return _load(file, NP)
