"""Operators whose results have a size that depends on the data."""

from __future__ import annotations

from collections.abc import Sequence

from numbagrad.base import dtypes
from numbagrad.base.deferred import Deferred
from numbagrad.base.layout import ArraySpec, Layout, is_gpu
from numbagrad.base.lookup import ops
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.dispatch import execute
from numbagrad.core.operands import Operand, Ref, as_array
from numbagrad.core.operators import Operator
from numbagrad.ir.tasks import Body, Routine, Task
from numbagrad.kernels.elements import holds, read
from numbagrad.kernels.primitive import Words, bind, words_at

__all__ = ["nonzero"]


def _compaction() -> Body:
    read_flag = bind(read, dtype=dtypes.bool_)

    def kernel(words: Words, parameters: Words, scratch: int, fault: Words) -> None:
        flags, positions = words[0], words_at(words[1])
        length, stride, count = parameters[0], parameters[1], parameters[2]
        position, found = 0, 0
        while position < length and found < count:
            positions[found] = position  # kept only if the flag is set, which saves a branch
            found += holds(read_flag(flags + position * stride))
            position += 1

    return kernel


class _Compact(Operator[tuple[int]]):
    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[int]) -> ArraySpec:
        (count,) = parameters
        return ArraySpec((count,), dtypes.int64, device)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: tuple[int]) -> Sequence[Task]:
        (mask,) = operands
        (count,) = parameters
        (length,), (stride,) = mask.shape, mask.layout.strides
        return [Routine(_compaction, (), (), (mask.access(()),), (out.access(()),), (length, stride, count), length)]


class _TruePositions(Operator[tuple[()]]):
    """Of a one-dimensional mask."""

    runs_on_host = True

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[()]) -> ArraySpec:
        return ArraySpec((Deferred(int),), dtypes.int64, device)  # type: ignore[arg-type]

    def run_on_host(self, operands: Sequence[Operand], parameters: tuple[()]) -> Array:
        (mask,) = operands
        mask = ops.stop_gradient(mask)
        if is_gpu(mask.device) and mask.size:  # each thread finds one: the first place where the count has reached it
            counts = ops.cumsum(mask)
            return ops.searchsorted(counts, ops.arange(1, int(counts[-1]) + 1, device=mask.device))
        return execute(_COMPACT, (mask,), (int(ops.sum(mask)),))


_COMPACT, _TRUE_POSITIONS = _Compact("nonzero", ("mask",), ("count",)), _TruePositions("nonzero", ("mask",))


def nonzero(x: ArrayLike, /) -> tuple[Array, ...]:
    """The indices of the elements that are not zero, as one array per axis."""
    x = as_array(x)
    if not x.ndim:
        raise ValueError("nonzero: a 0-d array has no indices; reshape it first")
    rest = _TRUE_POSITIONS(ops.reshape(ops.astype(x, dtypes.bool_, copy=False), -1))
    inner = []
    for size in reversed(x.shape[1:]):
        rest, index = rest // size, rest
        inner.append(index - rest * size)
    return (rest, *reversed(inner))
