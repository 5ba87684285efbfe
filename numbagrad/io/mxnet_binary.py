"""MXNet's binary format: `.params` files and those of `nd.save`. docs/files.md describes it.

All four generations of record are read, and sparse arrays come out dense. No size in the file is
believed before it is checked against the file's length.
"""

from __future__ import annotations

import math
import os
import struct
from collections.abc import Sequence
from typing import IO, Any

import numpy as np

from numbagrad.base import dtypes
from numbagrad.base.layout import MAX_RANK, Shape
from numbagrad.io import raw, sparse
from numbagrad.ops.interchange import NumPyArray

START = struct.pack("<QQ", 0x112, 0)

_WITHOUT_STORAGE_TYPE, _LEGACY_SHAPES, _NUMPY_SHAPES = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_DENSE, _ROW_SPARSE, _CSR = range(3)
_DTYPES = dtypes.ALL[: dtypes.bfloat16.flag + 1]
_ON_CPU = (1, 0)


class _Reader:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.left = file, os.fstat(file.fileno()).st_size

    def _claim(self, count: int, what: str) -> None:
        if not 0 <= count <= self.left:
            raise ValueError(f"it is truncated or damaged: {what} needs {count} bytes, and {self.left} are left")
        self.left -= count

    def bytes(self, count: int, what: str) -> bytes:
        self._claim(count, what)
        return self._file.read(count)

    def numbers(self, codes: str, what: str) -> tuple[int, ...]:
        return struct.unpack(f"<{codes}", self.bytes(struct.calcsize(f"<{codes}"), what))

    def name(self) -> str:
        (length,) = self.numbers("Q", "a name")
        return self.bytes(length, "a name").decode()

    def count(self, what: str) -> int:
        (count,) = self.numbers("Q", f"the count of {what}")
        if count > self.left // 4:
            raise ValueError(f"it is truncated or damaged: it claims {count} {what}")
        return count

    def shape(self, rank: int | None = None, code: str = "q") -> Shape:
        rank = self.numbers("i", "a rank")[0] if rank is None else rank
        if not 0 <= rank <= MAX_RANK:
            raise ValueError(f"it is damaged, or holds an array that was never computed: it claims {rank} axes")
        shape = self.numbers(f"{rank}{code}", "a shape")
        if min(shape, default=0) < 0:
            raise ValueError(f"it is damaged: it claims the shape {shape}")
        return shape

    def dtype(self) -> np.dtype[Any]:
        (flag,) = self.numbers("i", "a type flag")
        if not 0 <= flag < len(_DTYPES):
            raise ValueError(f"it holds the unknown type flag {flag}")
        return _DTYPES[flag].numpy

    def values(self, shape: Shape, dtype: np.dtype[Any]) -> NumPyArray:
        self._claim(math.prod(shape) * dtype.itemsize, f"an array of shape {shape}")
        return raw.read(self._file, shape, dtype)

    def record(self) -> NumPyArray:
        (magic,) = self.numbers("I", "a record")
        (storage,) = self.numbers("i", "a record") if magic in (_LEGACY_SHAPES, _NUMPY_SHAPES) else (_DENSE,)
        if storage not in (_DENSE, _ROW_SPARSE, _CSR):
            raise ValueError(f"it holds the unknown storage type {storage}")
        if storage != _DENSE:
            self.shape()  # of the stored values, which 1.9.1 leaves at 0 for an array that was still being computed
        shape = self.shape() if _WITHOUT_STORAGE_TYPE <= magic <= _NUMPY_SHAPES else self.shape(magic, "I")
        if not shape and magic != _NUMPY_SHAPES:  # an array without contents, whose record ends here
            return np.empty(0, np.float32)
        self.numbers("ii", "a device")
        dtype = self.dtype()
        return self.values(shape, dtype) if storage == _DENSE else self._sparse(storage, shape, dtype)

    def _sparse(self, storage: int, shape: Shape, dtype: np.dtype[Any]) -> NumPyArray:
        parts = [(self.dtype(), self.shape()) for _ in range(storage)]  # its number is that of its index arrays
        values = self.values((*parts[-1][1], *shape[storage:]), dtype)
        return sparse.to_dense(shape, values, [self.values(sizes, kind) for kind, sizes in parts])


def read(path: str) -> list[NumPyArray] | dict[str, NumPyArray]:
    with open(path, "rb") as file:
        reader = _Reader(file)
        reader.bytes(len(START), "the header")
        arrays = [reader.record() for _ in range(reader.count("arrays"))]
        names = [reader.name() for _ in range(reader.count("names"))]
    if names and len(set(names)) != len(arrays):
        raise ValueError(f"it is damaged: it has {len(set(names))} names for {len(arrays)} arrays")
    return dict(zip(names, arrays, strict=True)) if names else arrays


def write(path: str, arrays: Sequence[NumPyArray], names: Sequence[str], *, numpy_shapes: bool = False) -> None:
    """MXNet reads a file only under the shape semantics that it was written for. A 0-d array needs NumPy's."""
    magic = _NUMPY_SHAPES if numpy_shapes or any(0 in x.shape or not x.ndim for x in arrays) else _LEGACY_SHAPES
    with open(path, "wb") as file:
        file.write(START + struct.pack("<Q", len(arrays)))
        for x in arrays:
            dtype = dtypes.as_dtype(x.dtype)
            if dtype not in _DTYPES:
                raise TypeError(f"save: MXNet's format has no {dtype}; numbagrad.save does")
            file.write(struct.pack(f"<Iii{x.ndim}qiii", magic, _DENSE, x.ndim, *x.shape, *_ON_CPU, dtype.flag))
            raw.write(file, x)
        file.write(struct.pack("<Q", len(names)))
        for name in map(str.encode, names):
            file.write(struct.pack("<Q", len(name)) + name)
