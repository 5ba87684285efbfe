"""Sorting, and the distinct values that follow from it."""

from __future__ import annotations

from collections.abc import Sequence

from numbagrad import dtypes
from numbagrad.arrays import Array, ArrayLike
from numbagrad.dispatch import Operator
from numbagrad.dtypes import DType
from numbagrad.kernels.elements import holds, read
from numbagrad.kernels.primitive import Words, bind, words_at
from numbagrad.kernels.tasks import Access, Body, Loop, Routine, Task, position
from numbagrad.kernels.tile import least
from numbagrad.layout import Form, Layout
from numbagrad.lookup import ops
from numbagrad.operands import Ref

__all__ = ["unique"]


def _merge_pass(dtype: DType) -> Body:
    element = bind(read, dtype=dtype)

    def kernel(words: Words, parameters: Words, scratch: int, fault: Words) -> None:
        """Merge the sorted runs of `width` positions in pairs, within one stretch. NaN goes last."""
        values, source, merged = words[0], words_at(words[1]), words_at(words[3])
        length, stride, width = parameters[0], parameters[1], parameters[2]
        for start in range(words[2], least(words[2] + parameters[3], length), 2 * width):
            middle, stop = least(start + width, length), least(start + 2 * width, length)
            left, right = start, middle
            for place in range(start, stop):
                takes_right = left == middle
                if left < middle and right < stop:
                    a, b = element(values + source[left] * stride), element(values + source[right] * stride)
                    takes_right = holds((b < a) | ((a != a) & (b == b)))
                merged[place] = source[right if takes_right else left]
                left, right = left + 1 - takes_right, right + takes_right

    return kernel


class _Order(Operator):
    """The positions that sort a vector, stably, by a merge sort with one launch per doubling."""

    def infer(self, device: str, x: Layout) -> Form:
        return Form(x.shape, dtypes.int64, device)

    def lower(self, out: Ref, x: Ref) -> Sequence[Task]:
        (length,), (stride,) = x.shape, x.layout.strides
        passes = max(length - 1, 0).bit_length()
        source, merged = (Ref.temporary(out.layout), out)[:: 1 if passes % 2 else -1]
        tasks: list[Task] = [Loop(out.shape, (source.store(position((1,))),))]
        for width in (1 << number for number in range(passes)):
            stretch = max(2 * width, 1024)
            reads = (x.access(()), source.access(()), Access(None, 0, (stretch,)))
            grid, parameters = (-(-length // stretch),), (length, stride, width, stretch)
            tasks.append(
                Routine(
                    _merge_pass, (x.dtype,), grid, reads, (merged.access(()),), parameters, 5 * min(stretch, length)
                )
            )
            source, merged = merged, source
        return tasks


_ORDER = _Order("argsort", ("x",))


def unique(x: ArrayLike, /) -> Array:
    """The distinct elements, sorted, with all NaNs as one. Each one's gradient goes to its first occurrence."""
    flat = ops.reshape(x, -1)
    ordered = ops.take(flat, _ORDER(flat))
    earlier = ops.concat([ordered[:1], ordered[:-1]])
    differs = (ordered != earlier) & (earlier == earlier)
    return ordered[differs | (ops.arange(flat.shape[0], device=flat.device) == 0)]
