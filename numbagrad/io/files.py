"""`save` and `load`, which choose a format by the file's suffix and by its first bytes."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.io import mxnet_binary, npy, safetensors
from numbagrad.ops import asarray, on_host
from numbagrad.ops.interchange import NumPyArray
from numbagrad.ops.transfers import shared_storages

PathLike = str | os.PathLike[str]

_MAGICS = {b"\x93NUMPY": ".npy", b"PK\x03\x04": ".npz", b"PK\x05\x06": ".npz", mxnet_binary.START: "MXNet's format"}
_READERS: dict[str, Callable[[str], Any]] = {
    ".npy": npy.read,
    ".npz": npy.read_archive,
    "MXNet's format": mxnet_binary.read,
}


def _format(path: str) -> str:
    suffix = os.path.splitext(path)[1].lower()
    return suffix if suffix in (".npy", ".npz") else "safetensors"


@contextmanager
def replacing(path: str) -> Iterator[str]:
    """The name of a new file, which takes the place of `path` once it is complete."""
    target = os.path.realpath(path)  # a link stays a link
    if os.path.exists(target) and not os.path.isfile(target):
        raise (IsADirectoryError if os.path.isdir(target) else OSError)(f"save: {path!r} is not a regular file")
    temporary = os.path.join(os.path.dirname(target), f".numbagrad-{os.urandom(8).hex()}.tmp")
    try:
        open(temporary, "xb").close()
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    try:
        permissions = stat.S_IMODE(os.stat(target if os.path.exists(target) else temporary).st_mode)
        yield temporary
        with open(temporary, "r+b") as file:
            os.fsync(file.fileno())  # or a crash could leave the new name without its contents
        os.chmod(temporary, permissions)
        os.replace(temporary, target)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary)


def _exported(name: object, value: ArrayLike) -> NumPyArray:
    if not isinstance(name, str):
        raise TypeError(f"save: the names of arrays must be strings, got {name!r}")
    try:
        return on_host(asarray(value))
    except (TypeError, ValueError) as error:
        raise TypeError(f"save: {name!r} is not an array of numbers: {error}") from None


def save(path: PathLike, arrays: Mapping[str, ArrayLike] | ArrayLike) -> None:
    """Write a dict of arrays as safetensors, or as `.npz` if `path` ends so; or one array to an `.npy` file.

    Every dtype is kept. An existing file is replaced in one step, and stays as it was if saving fails.
    """
    path = os.fsdecode(path)
    file_format = _format(path)
    if isinstance(arrays, Mapping) == (file_format == ".npy"):
        holds = "one array" if file_format == ".npy" else "a dict of arrays"
        raise TypeError(f"save: the {file_format} file {path!r} holds {holds}, got {type(arrays).__name__}")
    with replacing(path) as temporary:
        if isinstance(arrays, Mapping):
            write = npy.write_archive if file_format == ".npz" else safetensors.write
            write(temporary, {name: _exported(name, value) for name, value in arrays.items()})
        else:
            npy.write(temporary, _exported(path, arrays))


def _imported(data: NumPyArray) -> Array:
    if data.dtype == bool:  # a file can hold any byte, and other libraries expect 0 or 1
        data = data.view("uint8").astype(bool)
    x = asarray(data if data.flags.writeable else data.copy())
    shared_storages.discard(x._storage)  # no one else has it
    return x


def _format_of_contents(path: str) -> str:
    with open(path, "rb") as file:
        start = file.read(16)
    return next((file_format for magic, file_format in _MAGICS.items() if start.startswith(magic)), _format(path))


def load(path: PathLike, *, mmap: bool = False) -> Any:
    """The dict of arrays in a safetensors, `.npz` or MXNet file, or the one array in an `.npy` file.

    Arrays that `mx.nd.save` wrote without names give a list. Nothing is unpickled. A file that is damaged, or of
    another kind, is a ValueError. With `mmap`, a safetensors file is mapped instead of read; it must
    then not be overwritten in place, which `save` never does.
    """
    path = os.fsdecode(path)
    file_format = _format_of_contents(path)
    try:
        found = safetensors.read(path, mmap) if file_format == "safetensors" else _READERS[file_format](path)
        if isinstance(found, dict):
            return {name: _imported(data) for name, data in found.items()}
        return [_imported(data) for data in found] if isinstance(found, list) else _imported(found)
    except (TypeError, ValueError) as error:
        raise ValueError(f"load: cannot read {path!r} as {file_format}: {error}") from None
