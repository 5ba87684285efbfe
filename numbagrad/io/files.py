"""`save` and `load`, which choose a format by the file's suffix and by its first bytes."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from numbagrad.base.storage import making_room
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.io import mxnet_binary, npy, safetensors, shards, signatures
from numbagrad.io.errors import as_value_error
from numbagrad.io.signatures import INDEX, MXNET, NPY, NPZ, SAFETENSORS
from numbagrad.ops import asarray, on_host
from numbagrad.ops.interchange import NumPyArray
from numbagrad.ops.transfers import shared_storages

PathLike = str | os.PathLike[str]

_READERS = {NPY: npy.read, NPZ: npy.read_archive, MXNET: mxnet_binary.read}


def _format(path: str) -> str:
    suffix = os.path.splitext(path)[1].lower()
    return suffix if suffix in (NPY, NPZ) else SAFETENSORS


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
    """Write arrays to a file, with their dtypes.

    An existing file is replaced in one step, and stays as it was if saving fails.

    Args:
        path: Its suffix picks the format: NumPy's for `.npy` and `.npz`, and else safetensors.
        arrays: A dict of arrays by name, or for `.npy` one array.

    Examples:
        >>> ng.save("weights.safetensors", {"w": ng.ones(2)})
        >>> ng.load("weights.safetensors")["w"].tolist()
        [1.0, 1.0]
    """
    path = os.fsdecode(path)
    file_format = _format(path)
    if isinstance(arrays, Mapping) == (file_format == NPY):
        holds = "one array" if file_format == NPY else "a dict of arrays"
        raise TypeError(f"save: the {file_format} file {path!r} holds {holds}, got {type(arrays).__name__}")
    with replacing(path) as temporary:
        if isinstance(arrays, Mapping):
            write = npy.write_archive if file_format == NPZ else safetensors.write
            making_room(write, temporary, {name: _exported(name, value) for name, value in arrays.items()})
        else:
            making_room(npy.write, temporary, _exported(path, arrays))


def savez(file: PathLike, *args: ArrayLike, **kwds: ArrayLike) -> None:
    """`save` to the path of an `.npz` file, which gets that suffix if need be. Unnamed arrays are `arr_0` and so on."""
    path, unnamed = os.fsdecode(file), {f"arr_{number}": x for number, x in enumerate(args)}
    if taken := unnamed.keys() & kwds.keys():
        raise ValueError(f"savez: the name {min(taken)!r} is needed for an unnamed array")
    save(path if _format(path) == NPZ else path + NPZ, kwds | unnamed)


def _imported(data: NumPyArray) -> Array:
    if data.dtype == bool and data.view("uint8").max(initial=0) > 1:  # other libraries expect 0 or 1
        data = data.view("uint8").astype(bool)
    x = asarray(data)
    shared_storages.discard(x._storage)  # no one else has it
    return x


def _read(path: str, mapped: bool, is_shard: bool = False) -> Any:
    file_format = signatures.format_of(path) or (INDEX if path.lower().endswith(".json") else _format(path))
    if file_format == INDEX and not is_shard:
        return shards.read(path, lambda shard: _read(shard, mapped, is_shard=True))
    return _READERS[file_format](path) if file_format in _READERS else safetensors.read(path, mapped)


def load(path: PathLike, *, mmap: bool = False) -> Any:
    """Read the arrays in a safetensors, `.npy`, `.npz` or MXNet file.

    Nothing is unpickled. A file that is damaged, or of another kind, is a ValueError.

    Args:
        path: The file, or for sharded safetensors their `index.json`.
        mmap: Whether a safetensors file is mapped instead of read. It must then not be overwritten in place,
            which `save` never does.

    Returns:
        A dict of arrays by name, or for `.npy` one array. Arrays that `mx.nd.save` wrote without names give a list.

    Examples:
        >>> np.save("counts.npy", np.arange(3))
        >>> ng.load("counts.npy").tolist()
        [0, 1, 2]
    """
    path = os.fsdecode(path)
    with as_value_error(f"load: cannot read {path!r}"):
        found = making_room(_read, path, mmap)
    if isinstance(found, dict):
        return {name: _imported(data) for name, data in found.items()}
    return [_imported(data) for data in found] if isinstance(found, list) else _imported(found)
