"""The safetensors format.

It has no complex128, which is stored as float64 with a last axis of size 2, and it keeps no order.
So the metadata entry "numbagrad" holds, as JSON, `{"version": 1, "dtypes": {name: dtype, ...}}`,
with the names in their order. A list of arrays has numbers for names, and `"list": true`.
Files without that entry are read as they are.

The library writes files and checks their headers. It does not read the arrays: it would need their memory twice,
and panic without it.
"""

from __future__ import annotations

import mmap
import os
from collections.abc import Mapping
from typing import IO, Any

import numpy as np

from numbagrad.base import dtypes
from numbagrad.io import raw
from numbagrad.io.errors import as_value_error
from numbagrad.ops.interchange import NumPyArray

_ENTRY, _VERSION = "numbagrad", 1
_MAX_HEADER = 100_000_000  # the format's own limit
_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
}
_DTYPES |= {f"{kind[0].upper()}{bits}": f"{kind}{bits}" for kind in ("uint", "int") for bits in (8, 16, 32, 64)}


def _require_room(header_length: int) -> None:
    """The library aborts the process when an allocation fails. So ask first for over twice what it has taken."""
    np.empty((4 << 20) + 32 * header_length, np.uint8)


def _stored(data: NumPyArray) -> NumPyArray:
    data = np.asarray(data, order="C")  # the library writes memory as it lies
    return data[..., None].view(np.float64) if data.dtype == np.complex128 else data


def write(path: str, arrays: Mapping[str, NumPyArray] | list[NumPyArray]) -> None:
    import json  # on demand, like the library, so that importing numbagrad stays quick

    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    entry: dict[str, Any] = {"version": _VERSION}
    if isinstance(arrays, list):
        arrays, entry["list"] = {str(number): data for number, data in enumerate(arrays)}, True
    if "__metadata__" in arrays:
        raise ValueError("save: safetensors reserves the name '__metadata__'")
    entry["dtypes"] = {name: data.dtype.name for name, data in arrays.items()}
    stored, metadata = {name: _stored(data) for name, data in arrays.items()}, json.dumps(entry)
    _require_room(2 * len(metadata) + 64 * len(stored))  # each name once more, with its shape and offsets
    try:
        save_file(stored, path, {_ENTRY: metadata})
    except SafetensorError as error:
        raise OSError(f"save: {error}") from None


def _saved_dtypes(metadata: Mapping[str, str]) -> tuple[dict[str, str], bool]:
    """And whether the arrays were a list."""
    import json

    if _ENTRY not in metadata:
        return {}, False
    match json.loads(metadata[_ENTRY]):
        case {"version": version} if version != _VERSION:
            raise ValueError(f"its metadata has version {version}, and this numbagrad reads version {_VERSION}")
        case {"dtypes": dict(saved), **others}:
            return saved, others.get("list") is True
    raise ValueError("its numbagrad metadata is damaged")


def _read_header(path: str, file: IO[bytes]) -> tuple[dict[str, Any], int]:
    """And where the arrays start. They fill the rest of the file, each with as many bytes as its shape needs."""
    import json

    from safetensors import safe_open

    with as_value_error("it is truncated, damaged or no safetensors file"):
        length = int.from_bytes(file.read(8), "little")
        if length > min(os.fstat(file.fileno()).st_size - 8, _MAX_HEADER):
            raise ValueError(f"its header would have {length} bytes")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ):  # as the library is about to do
            _require_room(length)
        with safe_open(path, framework="numpy"):
            pass
        return json.loads(file.read(length)), 8 + length


def _restored(data: NumPyArray, saved_dtype: str | None) -> NumPyArray:
    if saved_dtype != "complex128":
        return data
    if data.dtype != np.float64 or data.shape[-1:] != (2,):
        raise ValueError("it should be complex128, but is not stored as pairs of float64")
    return data.view(np.complex128)[..., 0]


def read(path: str, mapped: bool = False) -> dict[str, NumPyArray] | list[NumPyArray]:
    """Writes to mapped arrays go to private pages, never to the file."""
    with open(path, "rb") as file:
        header, start = _read_header(path, file)
        saved, is_list = _saved_dtypes(header.pop("__metadata__", None) or {})
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) if mapped else None

        def array(name: str) -> NumPyArray:
            with as_value_error(f"its array {name!r}"):
                code, shape, offsets = (header[name][key] for key in ("dtype", "shape", "data_offsets"))
                if code not in _DTYPES:
                    raise ValueError(f"it has the dtype {code}, which is not supported")
                dtype, offset = dtypes.as_dtype(_DTYPES[code]).numpy, start + offsets[0]
                if memory is not None and offset % dtype.alignment == 0:  # kernels need that, and older files lack it
                    return _restored(np.ndarray(shape, dtype, memory, offset), saved.get(name))
                file.seek(offset)
                return _restored(raw.read(file, shape, dtype), saved.get(name))

        found = {name: array(name) for name in saved | dict.fromkeys(sorted(header)) if name in header}
    return list(found.values()) if is_list else found
