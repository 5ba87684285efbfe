"""A node's attributes, which graphs keep as text: numbers, words and tuples of them. Nothing is evaluated."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType
from numbagrad.mxnet.context import Context
from numbagrad.mxnet.records import UNKNOWN, PartialShape

# Attributes between double underscores are annotations, which no operator sees. These are such without them too.
ANNOTATIONS = ("ctx_group", "lr_mult", "wd_mult", "force_mirroring", "mirror_stage", "profiler_scope")

_WORDS = {"None": None, "True": True, "true": True, "False": False, "false": False}
_INTEGER = re.compile(r"[-+]?\d{1,30}L?")


def parse(text: str) -> Any:
    text = text.strip()
    if text[:1] in ("(", "[") and text[-1] in ")]":
        items = re.findall(r"[(\[][^()\[\]]*[)\]]|[^,\s][^,]*", text[1:-1])  # as `np.pad` has tuples of pairs
        return tuple([parse(item) if len(re.findall(r"[(\[]", item)) < 2 else item for item in items])
    if text in _WORDS:
        return _WORDS[text]
    try:
        return int(text.rstrip("L")) if _INTEGER.fullmatch(text) else float(text)
    except ValueError:
        return text


def as_text(value: Any) -> str:
    match value:
        case np.ndarray() | np.generic():
            return as_text(value.tolist())
        case list() | tuple() | range():
            return f"({', '.join(map(as_text, value))}{',' * (len(value) == 1)})"
        case type() | np.dtype() | DType():
            return dtypes.as_dtype(value).name
        case None | bool() | int() | float() | str() | Context():
            return str(value)
    raise TypeError(f"an attribute of a symbol cannot be a {type(value).__name__}")


def stored_key(key: str) -> str:
    return f"__{key}__" if key in ANNOTATIONS else key


def with_both_spellings(attrs: Mapping[str, str]) -> dict[str, str]:
    return {**attrs, **{key: attrs[f"__{key}__"] for key in ANNOTATIONS if f"__{key}__" in attrs}}


def partial_shape(shape: Any, np_shape: bool) -> PartialShape:
    """Without NumPy's shapes, MXNet writes 0 for an unknown size, and () for an unknown rank."""
    if shape is None:
        return None
    sizes = tuple(shape) if isinstance(shape, list | tuple) else (shape,)
    if not all(isinstance(size, int | np.integer) for size in sizes):
        raise TypeError(f"a shape must be a tuple of integers, got {shape!r}")
    if not (sizes or np_shape):
        return None
    return tuple([UNKNOWN if size < 0 or not (size or np_shape) else int(size) for size in sizes])


def written_shape(shape: PartialShape, np_shape: bool) -> PartialShape:
    """The reverse of `partial_shape`."""
    return shape if np_shape else tuple([max(size, 0) for size in shape or ()])
