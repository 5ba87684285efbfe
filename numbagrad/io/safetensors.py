"""The safetensors format.

It has no complex128, which is stored as float64 with a last axis of size 2, and it keeps no order.
So the metadata entry "numbagrad" holds, as JSON, `{"version": 1, "dtypes": {name: dtype, ...}}`,
with the names in their order. A list of arrays has numbers for names, and `"list": true`.
Files without that entry are read as they are.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from numbagrad.base import dtypes
from numbagrad.ops.interchange import NumPyArray

_ENTRY, _VERSION = "numbagrad", 1
_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
}
_DTYPES |= {f"{kind[0].upper()}{bits}": f"{kind}{bits}" for kind in ("uint", "int") for bits in (8, 16, 32, 64)}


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
    try:
        save_file({name: _stored(data) for name, data in arrays.items()}, path, {_ENTRY: json.dumps(entry)})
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


def _mapped(path: str) -> Callable[[str], NumPyArray]:
    """Of a file whose header the library has checked. Writes go to private pages, never to the file."""
    import json
    import mmap

    with open(path, "rb") as file:
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    start = 8 + int.from_bytes(memory[:8], "little")
    header = json.loads(memory[8:start])

    def view(name: str) -> NumPyArray:
        shape, offset = header[name]["shape"], start + header[name]["data_offsets"][0]
        dtype = dtypes.as_dtype(_DTYPES[header[name]["dtype"]]).numpy
        if offset % dtype.alignment:  # as in older files. Kernels need a copy, so leave the mapped pages untouched
            return (
                np.fromfile(path, np.uint8, math.prod(shape) * dtype.itemsize, offset=offset).view(dtype).reshape(shape)
            )
        return np.ndarray(shape, dtype, memory, offset)

    return view


def _restored(file: Any, get: Callable[[str], NumPyArray], name: str, saved_dtype: str | None) -> NumPyArray:
    code = file.get_slice(name).get_dtype()
    if code not in _DTYPES:
        raise ValueError(f"{name!r} has the dtype {code}, which is not supported")
    _ = dtypes.as_dtype(_DTYPES[code]).numpy  # makes bfloat16 known to NumPy, where the library looks it up
    data = get(name)
    if saved_dtype != "complex128":
        return data
    if code != "F64" or data.shape[-1:] != (2,):
        raise ValueError(f"{name!r} should be complex128, but is not stored as pairs of float64")
    return data.view(np.complex128)[..., 0]


def read(path: str, mapped: bool = False) -> dict[str, NumPyArray] | list[NumPyArray]:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, framework="numpy") as file:
            (saved, is_list), present = _saved_dtypes(file.metadata() or {}), dict.fromkeys(file.keys())
            get = _mapped(path) if mapped else file.get_tensor
            found = {name: _restored(file, get, name, saved.get(name)) for name in saved | present if name in present}
            return list(found.values()) if is_list else found
    except SafetensorError as error:
        raise ValueError(f"it is truncated, damaged or of another format ({error})") from None
