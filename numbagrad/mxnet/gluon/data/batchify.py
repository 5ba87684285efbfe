"""Batches as MXNet's arrays, in which Python's floats stay float64."""

from __future__ import annotations

from typing import Any

import numpy as np

from numbagrad import ops
from numbagrad.gluon.data import batchify as native
from numbagrad.gluon.data.batchify import AsList, Group
from numbagrad.mxnet import dialects

__all__ = ["Append", "AsList", "Group", "Pad", "Stack"]


class _DialectBatchify(native.Batchify):
    def __init__(self, *arguments: Any, use_shared_mem: bool = False, **options: Any) -> None:
        super().__init__(*arguments, **options)

    def _array(self, values: Any) -> Any:
        return dialects.current().wrap(ops.asarray(np.array(values) if isinstance(values, list | tuple) else values))


class Stack(_DialectBatchify, native.Stack):
    pass


class Pad(_DialectBatchify, native.Pad):
    pass


class Append(_DialectBatchify, native.Append):
    pass
