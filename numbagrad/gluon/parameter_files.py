"""Parameters to and from stored arrays. Everything is checked before anything changes."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from numbagrad import ops
from numbagrad.core.arrays import Array
from numbagrad.gluon.parameter import Devices, Parameter, as_devices
from numbagrad.io.files import PathLike, load


class StoredArrays(dict[str, Array]):
    """Arrays by key, and where they come from."""

    path: str | None = None
    is_ours = False  # no one else has them, so they need no copy

    @classmethod
    def of(cls, arrays: Mapping[str, Any]) -> StoredArrays:
        """Without the marks that exported models put before their keys."""
        stored = cls({key[4:] if key[:4] in ("arg:", "aux:") else key: ops.asarray(x) for key, x in arrays.items()})
        vars(stored).update(vars(arrays) if isinstance(arrays, StoredArrays) else {})
        return stored


def read(path: PathLike) -> StoredArrays:
    arrays = load(path)
    if not isinstance(arrays, dict) and len(arrays):
        raise ValueError(f"{os.fsdecode(path)!r} holds arrays without names, so it is no parameter file")
    stored = StoredArrays(arrays)
    stored.path, stored.is_ours = os.fsdecode(path), True
    return stored


def gather(parameters: Mapping[str, Parameter], deduplicate: bool = False) -> dict[str, Array]:
    if deduplicate:
        parameters = {key: parameter for parameter, key in {each: key for key, each in parameters.items()}.items()}
    return {key: ops.stop_gradient(next(iter(each._all().values()))) for key, each in parameters.items()}


def restore(
    parameters: Mapping[str, Parameter],
    stored: StoredArrays,
    devices: Devices = None,
    allow_missing: bool = False,
    ignore_extra: bool = False,
    cast_dtype: bool = False,
    dtype_source: str = "current",
) -> None:
    if dtype_source not in ("current", "saved"):
        raise ValueError(f"dtype_source must be 'current' or 'saved', got {dtype_source!r}")
    devices = None if devices is None else as_devices(devices)
    pairs = {key: (each, stored[key]) for key, each in parameters.items() if key in stored}
    found = dict(pairs.values())  # a shared parameter needs only one of its keys
    faults = {
        "missing (see allow_missing)": [k for k, each in parameters.items() if each not in found and not allow_missing],
        "extra (see ignore_extra)": [key for key in stored if key not in parameters and not ignore_extra],
        "of another shape": [
            f"{key} is {x.shape}, not {each.shape}" for key, (each, x) in pairs.items() if not each._fits(x.shape)
        ],
        "of another dtype (see cast_dtype)": [
            f"{key} is {x.dtype}, not {each.dtype}"
            for key, (each, x) in pairs.items()
            if x.dtype != each.dtype and not cast_dtype
        ],
    }
    if any(faults.values()):
        lines = [f"\n  {kind}: {'; '.join(keys)}" for kind, keys in faults.items() if keys]
        raise ValueError(f"the parameters{f' in {stored.path!r}' if stored.path else ''} do not fit:{''.join(lines)}")
    for parameter, x in found.items():
        dtype = x.dtype if dtype_source == "saved" else parameter.dtype
        parameter._adopt(ops.astype(ops.stop_gradient(x), dtype, copy=not stored.is_ours), devices)
