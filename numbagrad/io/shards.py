"""Safetensors in several files. Beside them lies an index, in JSON: `{"weight_map": {name: file, ...}}`."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import Any

from numbagrad.io.errors import as_value_error
from numbagrad.ops.interchange import NumPyArray


def _weight_map(index: str) -> dict[str, str]:
    import json

    match json.loads(Path(index).read_bytes()):
        case {"weight_map": dict(shards)} if all(isinstance(shard, str) for shard in shards.values()):
            return shards
    raise ValueError('it is JSON, but has no "weight_map" from the names of arrays to those of files')


def _path_of(shard: str, index: str) -> str:
    """Judged by name, without following links: in Hugging Face's cache, every file is a link out of its folder."""
    name = PureWindowsPath(shard)  # which knows the separators and the roots of all systems
    if name.anchor or ".." in name.parts:
        raise ValueError(f"its shard {shard!r} lies outside its folder")
    if not os.path.isfile(path := os.path.join(os.path.dirname(index), shard)):
        raise FileNotFoundError(errno.ENOENT, f"load: a shard that {index!r} lists is missing", path)
    return path


def read(index: str, read_shard: Callable[[str], Any]) -> dict[str, NumPyArray]:
    """In the order of the index. As in transformers, arrays that it leaves out are read too."""
    listed = _weight_map(index)
    paths = {shard: _path_of(shard, index) for shard in dict.fromkeys(listed.values())}  # before gigabytes are read
    arrays: dict[str, NumPyArray] = {}
    holders: dict[str, str] = {}
    for shard, path in paths.items():
        with as_value_error(f"its shard {shard!r}"):
            if not isinstance(found := read_shard(path), dict):
                raise ValueError("it holds arrays without names")
        for name in found:
            if holders.setdefault(name, shard) != shard:
                raise ValueError(f"{name!r} is held twice, by {holders[name]!r} and by {shard!r}")
        arrays |= found
    for name, shard in listed.items():
        if holders.get(name) != shard:
            raise ValueError(f"{name!r} is missing from its shard {shard!r}")
    return {name: arrays[name] for name in listed | holders}
