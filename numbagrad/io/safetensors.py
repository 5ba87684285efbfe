"""The safetensors format.

It has no complex128, which is stored as float64 with a last axis of size 2, and it keeps no order.
So the metadata entry "numbagrad" holds, as JSON, `{"version": 1, "dtypes": {name: dtype, ...}}`,
with the names in their order. Files without that entry are read as they are.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from numbagrad import dtypes
from numbagrad.ops.interchange import NumPyArray

_ENTRY, _VERSION = "numbagrad", 1
_CODES = {"BOOL", "U8", "U16", "U32", "U64", "I8", "I16", "I32", "I64", "F16", "BF16", "F32", "F64", "C64"}


def _stored(data: NumPyArray) -> NumPyArray:
    data = np.asarray(data, order="C")  # the library writes memory as it lies
    return data[..., None].view(np.float64) if data.dtype == np.complex128 else data


def write(path: str, arrays: Mapping[str, NumPyArray]) -> None:
    import json  # on demand, like the library, so that importing numbagrad stays quick

    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    if "__metadata__" in arrays:
        raise ValueError("save: safetensors reserves the name '__metadata__'")
    entry = {"version": _VERSION, "dtypes": {name: data.dtype.name for name, data in arrays.items()}}
    try:
        save_file({name: _stored(data) for name, data in arrays.items()}, path, {_ENTRY: json.dumps(entry)})
    except SafetensorError as error:
        raise OSError(f"save: {error}") from None


def _saved_dtypes(metadata: Mapping[str, str]) -> dict[str, str]:
    import json

    if _ENTRY not in metadata:
        return {}
    match json.loads(metadata[_ENTRY]):
        case {"version": version} if version != _VERSION:
            raise ValueError(f"its metadata has version {version}, and this numbagrad reads version {_VERSION}")
        case {"dtypes": dict(saved)}:
            return saved
    raise ValueError("its numbagrad metadata is damaged")


def _restored(file: Any, name: str, saved_dtype: str | None) -> NumPyArray:
    code = file.get_slice(name).get_dtype()
    if code not in _CODES:
        raise ValueError(f"{name!r} has the dtype {code}, which is not supported")
    if code == "BF16":
        _ = dtypes.bfloat16.numpy  # makes the name known to NumPy, where the library looks it up
    data = file.get_tensor(name)
    if saved_dtype != "complex128":
        return data
    if code != "F64" or data.shape[-1:] != (2,):
        raise ValueError(f"{name!r} should be complex128, but is not stored as pairs of float64")
    return data.view(np.complex128)[..., 0]


def read(path: str) -> dict[str, NumPyArray]:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, framework="numpy") as file:
            saved, present = _saved_dtypes(file.metadata() or {}), dict.fromkeys(file.keys())
            return {name: _restored(file, name, saved.get(name)) for name in saved | present if name in present}
    except SafetensorError as error:
        raise ValueError(f"it is truncated, damaged or of another format ({error})") from None
