"""Python's floats on their way to a GPU. They are narrowed on the host, so a float32 kernel has no float64 in it."""

from __future__ import annotations

import ctypes
import math
import struct
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType
from numbagrad.ir.tasks import Access, Bind, Buffer, Expr, Loop, Opcode, Product, Task, rewrite
from numbagrad.kernels.primitive import primitive
from numbagrad.kernels.values import make_complex

_complex = primitive(make_complex)


def _signed(word: int) -> int:
    return ctypes.c_int64(word).value


def _double(number: float) -> int:
    return struct.unpack("q", struct.pack("d", number))[0]


def _single(number: float) -> int:
    return struct.unpack("I", ctypes.c_float(number))[0]


def _single_for_half(number: float) -> int:
    """Rounded to odd, so that rounding once more gives the nearest value in half precision."""
    nearest = ctypes.c_float(number).value
    return (
        _single(number) if math.isnan(number) else _single(number) - (abs(nearest) > abs(number)) | (nearest != number)
    )


def _encoder(wanted: DType) -> tuple[Callable[[float], int], DType]:
    if wanted.is_integer:  # such as the key of random numbers
        least, greatest = wanted.bounds
        return lambda number: 0 if math.isnan(number) else _signed(int(min(max(number, least), greatest))), dtypes.int64
    if wanted.real is dtypes.float32 or wanted.is_half:
        return _single_for_half if wanted.is_half else _single, dtypes.float32
    return _double, dtypes.float64


class ScalarWord(NamedTuple):
    """A word that is worked out from an argument at each run."""

    buffer: Buffer
    source: Buffer
    encode: Callable[[Any], int]


class ScalarRewriter:
    """Rewrites tasks to read such words: as parameters, or from `memory`, which a replayed graph needs."""

    def __init__(self, floats: Collection[Buffer], complexes: Collection[Buffer], memory: Buffer | None) -> None:
        self._floats, self._complexes, self._memory = floats, complexes, memory
        self._known: dict[Any, Expr] = {}
        self._bound: dict[Buffer | None, Buffer | None] = {}
        self.words: list[ScalarWord] = []

    def follows(self, bind: Bind) -> bool:
        """Whether it passes a scalar to a loop's body. The tasks that come next then read that scalar itself."""
        source = self._bound.get(bind.word.buffer, bind.word.buffer)
        if is_scalar := source in self._floats or source in self._complexes:
            self._bound[bind.buffer] = source
        return is_scalar

    def rewritten(self, task: Task) -> Task:
        if isinstance(task, Loop):
            return replace(task, stores=self._rewritten(task.stores))
        return replace(task, epilogue=self._rewritten(task.epilogue)) if isinstance(task, Product) else task

    def _rewritten(self, stores: Sequence[Expr]) -> tuple[Expr, ...]:
        def with_own_words(node: Expr) -> Expr:
            if node.opcode is Opcode.CONVERT and self._is_scalar(node.arguments[0]):
                return self._read(node.arguments[0], node.dtype)
            arguments = [self._read(each, each.dtype) if self._is_scalar(each) else each for each in node.arguments]
            return node.with_arguments(tuple(arguments)) if arguments else node

        return rewrite(stores, with_own_words)

    def _source(self, node: Expr) -> Buffer | None:
        return self._bound.get(node.access.buffer, node.access.buffer)

    def _is_scalar(self, node: Expr) -> bool:
        if node.opcode is Opcode.WORD:
            return node.dtype is dtypes.float64
        return node.opcode is Opcode.LOAD and self._source(node) in self._complexes

    def _read(self, node: Expr, wanted: DType) -> Expr:
        (encode, dtype), source = _encoder(wanted), self._source(node)
        if source is None:
            (number,) = struct.unpack("d", struct.pack("q", node.access.offset))
            return Expr(Opcode.WORD, dtype, (), Access(None, encode(number))).to(wanted)
        if (source, wanted) not in self._known:
            if source in self._floats:
                value = self._word(source, encode, dtype)
            else:  # the argument is the address of the two parts
                real, imag = (
                    self._word(source, lambda at, k=k: encode(ctypes.c_double.from_address(at + k).value), dtype)  # type: ignore[misc]
                    for k in (0, 8)
                )
                value = real.map(_complex, imag, dtype=dtypes.promote(dtype, dtypes.complex64))
            self._known[source, wanted] = value.to(wanted)
        return self._known[source, wanted]

    def _word(self, source: Buffer, encode: Callable[[Any], int], dtype: DType) -> Expr:
        self.words.append(ScalarWord(Buffer(0), source, encode))
        if self._memory is None:
            return Expr(Opcode.WORD, dtype, (), Access(self.words[-1].buffer))
        self._memory.nbytes = 8 * len(self.words)
        return Expr(Opcode.LOAD, dtype, (), Access(self._memory, self._memory.nbytes - 8))
