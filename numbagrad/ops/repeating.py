"""`repeat`. Along the last axis, runs are too short for a Loop's vectors, so a Routine writes them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType
from numbagrad.base.layout import ArraySpec, Layout, Shape, restride
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import Ref, as_array
from numbagrad.core.operators import MultiOperator, Operator
from numbagrad.core.targets import target_of
from numbagrad.ir.tasks import Access, Body, Expr, Loop, Routine, Task, number
from numbagrad.kernels import memory
from numbagrad.kernels.ordering import SIGNED
from numbagrad.kernels.primitive import Words, bind, primitive, words_at
from numbagrad.kernels.tile import least
from numbagrad.ops import gathering, reductions
from numbagrad.ops.counts import size_of
from numbagrad.ops.creation import arange
from numbagrad.ops.declaring.axes import as_shape, check_broadcasts_to, one_axis
from numbagrad.ops.declaring.elementwise import is_not_negative
from numbagrad.ops.declaring.regions import contiguous, grouped, reshaped
from numbagrad.ops.declaring.rows import MAX, reduction_loop
from numbagrad.ops.scans import running_sum
from numbagrad.ops.scattering import as_integers, take
from numbagrad.ops.shaping import reshape

__all__ = ["repeat"]

_STORE_BYTES = 32
_LONG_RUN = 256  # a Loop does as well, and can be fused


@primitive
def _spread(to: Any, source: Any, *, dtype: DType, lanes: int) -> None:
    memory.store(to, memory.load(source, dtype).spread(lanes))


def _runs(dtype: DType, lanes: int) -> Body:
    put_one, put_many, size = bind(_spread, dtype=dtype, lanes=1), bind(_spread, dtype=dtype, lanes=lanes), dtype.size

    def kernel(words: Words, parameters: Words, scratch: int, fault: Words) -> None:
        """Fill one chunk of a row. Each run has `count` elements, or if that is 0, stops at its entry of `ends`."""
        values, ends, at, out = words[0], words_at(words[1]), words[2], words[3]
        length, stride, count, stop = (
            parameters[0],
            parameters[1],
            parameters[2],
            least(at + parameters[4], parameters[3]),
        )
        source, limit = (at // count, 0) if count else (0, length)
        while source < limit:
            middle = (source + limit) >> 1
            source, limit = (middle + 1, limit) if ends[middle] <= at else (source, middle)
        while at < stop and source < length:
            end, element = least((source + 1) * count if count else ends[source], stop), values + source * stride
            while at + lanes <= stop and lanes > 1:  # what passes the end of the run is overwritten by the next
                put_many(out + at * size, element)
                at += lanes
                if at >= end:
                    break
            while at < end:
                put_one(out + at * size, element)
                at += 1
            at, source = end, source + 1

    return kernel


def _run_routine(out: Ref, x: Ref, count: int, ends: Access) -> Routine:
    target, (*rows, total) = target_of(x.layout.spec.device), out.shape
    chunk, lanes = target.ROUTINE_CHUNK, min(target.ROUTINE_LANES, _STORE_BYTES // x.dtype.size)
    values, written = (ref.access((*ref.layout.strides[:-1], 0)) for ref in (x, out))
    statics, grid = (SIGNED.get(x.dtype.size, x.dtype), lanes), (*rows, -(-total // chunk))
    parameters = (x.shape[-1], x.layout.strides[-1], count, total, chunk)
    return Routine(
        _runs, statics, grid, (values, ends, Access(None, 0, (chunk,))), (written,), parameters, min(chunk, total)
    )


class _RepeatEach(Operator[tuple[int, int]]):
    linear_inputs = 1

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[int, int]) -> ArraySpec:
        (x,), (axis, count) = operands, parameters
        return ArraySpec((*x.shape[:axis], x.shape[axis] * count, *x.shape[axis + 1 :]), x.dtype, device)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: tuple[int, int]) -> Sequence[Task]:
        (x,), (axis, count) = operands, parameters
        if 0 in out.shape:
            return []
        if axis == len(x.shape) - 1 and x.shape[axis] > 1 and 1 < count < _LONG_RUN:
            if restride(x.shape, x.layout.strides, (x.layout.spec.size,)):
                x, out = (reshaped(ref, (ref.layout.spec.size,)) for ref in (x, out))
            return [_run_routine(out, x, count, Access(None))]
        runs, strides = grouped(out, axis, x.shape[axis]), x.layout.strides
        return [Loop(runs.shape, (runs.store(x.load((*strides[: axis + 1], 0, *strides[axis + 1 :]))),))]


def _repeat_each_vjp(g: Array, shape: Shape, axis: int, count: int) -> Array:
    return reductions.sum(reshape(g, (*shape[: axis + 1], count, *shape[axis + 1 :])), axis + 1)


def _checked(count: Expr, message: str) -> Expr:
    return count.require(count.map(is_not_negative, dtype=dtypes.bool_), ValueError, f"repeat: {message}")


class _RunEnds(MultiOperator[tuple[int]]):
    """The running sums of the counts, which are broadcast to a `length`, and their total."""

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[int]) -> Sequence[ArraySpec]:
        check_broadcasts_to(operands[0].shape, parameters)
        return [ArraySpec(shape, dtypes.int64, device) for shape in (parameters, ())]

    def lower(self, results: Sequence[Ref], operands: Sequence[Ref], parameters: tuple[int]) -> Sequence[Task]:
        (ends, total), given, target = results, operands[0].load(), target_of(results[0].layout.spec.device)
        if 0 in ends.shape:
            return [Loop((), (total.store(number(0)),))]
        counts = ends.scratch(ends.shape, dtypes.int64)
        check = counts.store(_checked(given.to(dtypes.int64), "counts must not be negative, got {}"))
        sums = target.scan(running_sum, dtypes.int64, ends.shape, counts.access(), counts.access(), ends.access())
        greatest = _checked(ends.load(), "the sum of the counts is too large").fold(MAX)
        return [Loop(ends.shape, (check,)), *sums, reduction_loop(total, greatest, ends.shape, (0,))]


class _RepeatUntil(Operator[tuple[int]]):
    """Along the last axis, by the running sums of the counts."""

    linear_inputs = 1

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[int]) -> ArraySpec:
        (x, _), (total,) = operands, parameters
        return ArraySpec((*x.shape[:-1], total), x.dtype, device)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: tuple[int]) -> Sequence[Task]:
        (x, ends), tasks = operands, list[Task]()
        ends = contiguous(ends, ends.dtype, tasks)  # `vmap` may give it strides
        return [*tasks, _run_routine(out, x, 0, ends.access(()))]


def _sources(ends: Array, total: int) -> Array:
    return _REPEAT_UNTIL(arange(ends.shape[0], device=ends.device), ends, parameters=(total,))


def _repeat_until_vjp(g: Array, ends: Array, total: int, shape: Shape) -> Array:
    return gathering.scatter_add(g, _sources(ends, total), parameters=(len(shape) - 1, (len(shape) - 1,), shape))


_RUN_ENDS = _RunEnds("run_ends", ("counts",), ("length",), label="repeat")
_REPEAT_EACH = _RepeatEach("repeat", ("x",), ("axis", "count"), (_repeat_each_vjp,))
_REPEAT_UNTIL = _RepeatUntil("repeat_until", ("x", "ends"), ("total",), (_repeat_until_vjp, None), label="repeat")


def repeat(x: ArrayLike, repeats: ArrayLike, /, axis: int | None = None) -> Array:
    """Each element along `axis`, or of the flattened array, `repeats` times: one count, or one for each."""
    x = as_array(x)
    x = reshape(x, -1) if x.ndim != 1 and (axis is None or not x.ndim) else x
    axis = one_axis(0 if axis is None else axis, x.ndim, "repeat")
    if isinstance(repeats, int | np.integer):
        return _REPEAT_EACH(x, parameters=(axis, as_shape(repeats, "repeat")[0]))
    ends, longest = _RUN_ENDS(as_integers(repeats, x.device, "repeat"), parameters=(x.shape[axis],))
    total = size_of(longest)
    return _REPEAT_UNTIL(x, ends, parameters=(total,)) if axis == x.ndim - 1 else take(x, _sources(ends, total), axis)
