"""Greedy choices: non-maximum suppression, and matching. Each step waits for the last, so they run on the CPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType
from numbagrad.base.layout import ArraySpec, Layout
from numbagrad.core.arrays import Array
from numbagrad.core.operands import Ref, operand
from numbagrad.core.operators import MultiOperator, Operator
from numbagrad.ir.tasks import Body, Loop, Routine, Task, number
from numbagrad.kernels import memory
from numbagrad.kernels.control import when
from numbagrad.kernels.elements import holds, read, write
from numbagrad.kernels.primitive import Words, bind, primitive, words_at
from numbagrad.kernels.tile import greatest, least
from numbagrad.kernels.values import Value, all_lanes
from numbagrad.ops.casting import astype
from numbagrad.ops.declaring.axes import check_broadcasts_to
from numbagrad.ops.declaring.regions import dense, part
from numbagrad.ops.declaring.rules import floating
from numbagrad.ops.manipulation import unstack
from numbagrad.ops.reductions import sum as sum_of
from numbagrad.ops.shaping import reshape
from numbagrad.ops.slicing import WHOLE
from numbagrad.ops.sorting import argsort

_LANES = 16
_FIELDS = ("left", "top", "right", "bottom", "classes", "threshold")  # the rows of a table with a column for each box


def _on_cpu(x: Array) -> Array:
    return astype(x, x.dtype, copy=False, device="cpu")


@primitive
def _overlaps(box: Value, others: Value, count: Value, down: Value, *, dtype: DType) -> Any:
    """Whether one of `count` adjacent columns suppresses the column `box`. NaN never does, as its area is NaN."""
    *own, kind, threshold = (memory.load(box + k * down, dtype) for k in range(6))
    *theirs, kinds = (memory.load(others + k * down, dtype, _LANES, count) for k in range(5))

    def area(left: Value, top: Value, right: Value, bottom: Value) -> Any:
        return greatest(0, right - left) * greatest(0, bottom - top)

    shared = area(*map(greatest, own[:2], theirs[:2]), *map(least, own[2:], theirs[2:]))
    is_close = shared / (area(*theirs) + area(*own) - shared) > threshold
    return ~all_lanes(~(is_close & (kinds == kind) & memory.first_lanes(count, _LANES)))


def _suppression(dtype: DType) -> Body:
    overlaps, size = bind(_overlaps, dtype=dtype), dtype.size
    get, put, get_flag, put_flag = (bind(f, dtype=each) for each in (dtype, dtypes.bool_) for f in (read, write))

    def kernel(words: Words, parameters: Words, scratch: int, fault: Words) -> None:
        """The boxes that are kept move to the front of the table, so a candidate meets no others."""
        table, flags, length, limit, kept = words[0], words[1], parameters[0], parameters[1], 0
        for i in range(length):
            if holds(get_flag(flags + i)):
                box, passed = table + i * size, 0
                while passed < kept < limit:
                    if overlaps(box, table + passed * size, least(_LANES, kept - passed), length * size):
                        break
                    passed += _LANES
                if passed >= kept and kept < limit:
                    for field in range(5):
                        put(table + (field * length + kept) * size, get(box + field * length * size))
                    kept += 1
                else:
                    put_flag(flags + i, 0)

    return kernel


class _Suppress(Operator[tuple[int]]):
    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[int]) -> ArraySpec:
        candidates, *fields = operands
        for field in fields:
            check_broadcasts_to(field.shape, candidates.shape)
        return ArraySpec(candidates.shape, dtypes.bool_, device)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: tuple[int]) -> Sequence[Task]:
        (candidates, *fields), (*batch, length), dtype = operands, out.shape, floating(operands[1].layout).operands[0]
        table = out.scratch((*batch, len(fields), length), dtype)
        stores = [part(table, *[WHOLE] * len(batch), k).store(field.load()) for k, field in enumerate(fields)]
        both = tuple(ref.access(ref.layout.strides[: len(batch)]) for ref in (table, out))
        return [
            Loop(out.shape, (*stores, out.store(candidates.load()))),
            Routine(_suppression, (dtype,), tuple(batch), both, both, (length, *parameters), length * length // 4),
        ]


_SUPPRESS = _Suppress("suppress", ("candidates", *_FIELDS), ("limit",))


def suppress(boxes: Array, candidates: Array, classes: Array | None, threshold: float, limit: int) -> Array:
    """Which of the `candidates` along the last axis are kept, up to `limit` of them. The best must come first.

    A box, which is two corners, is dropped if its IoU with a kept box of its class is above the threshold.
    """
    kinds = operand(0) if classes is None else _on_cpu(classes)
    fields = *unstack(_on_cpu(boxes), axis=-1), kinds, operand(threshold)
    kept = _SUPPRESS(_on_cpu(candidates), *fields, parameters=(limit,))
    return astype(kept, dtypes.bool_, copy=False, device=boxes.device)


@primitive
def _pair_if_free(of_rows: Words, row: Value, of_columns: Words, column: Value) -> Any:
    is_free = (of_rows[row] < 0) & (of_columns[column] < 0)

    def pair() -> None:
        of_rows[row], of_columns[column] = column, row

    when(~is_free, lambda: None, pair)
    return is_free


def _matching() -> Body:
    def kernel(words: Words, parameters: Words, scratch: int, fault: Words) -> None:
        order, count, of_rows, of_columns = words_at(words[0]), words_at(words[1])[0], words[2], words[3]
        columns, left, k = parameters[0], parameters[1], 0
        while k < count and left > 0:
            row = order[k] // columns
            if _pair_if_free(words_at(of_rows), row, words_at(of_columns), order[k] - row * columns):
                left -= 1
            k += 1

    return kernel


class _Match(MultiOperator[tuple[int, int, int]]):
    """Goes through the first `count` entries of `order`, which are positions in the flattened matrix."""

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[int, int, int]) -> Sequence[ArraySpec]:
        return [ArraySpec((*operands[1].shape, size), dtypes.int64, device) for size in parameters[:2]]

    def lower(
        self, results: Sequence[Ref], operands: Sequence[Ref], parameters: tuple[int, int, int]
    ) -> Sequence[Task]:
        (order, count), (rows, columns, limit) = operands, parameters
        tasks: list[Task] = [Loop(out.shape, (out.store(number(-1)),)) for out in results]
        refs = dense(order, dtypes.int64, tasks), count, *results
        accesses = tuple(ref.access(ref.layout.strides[: len(count.shape)]) for ref in refs)
        geometry = columns, min(rows, columns, limit)
        return [*tasks, Routine(_matching, (), count.shape, accesses, accesses[2:], geometry, rows * columns)]


_MATCH = _Match("match", ("order", "count"), ("rows", "columns", "limit"))


def match(scores: Array, threshold: float, limit: int) -> list[Array]:
    """Pairs rows with columns, best score first, while that is above the threshold. Ties go to the earlier row.

    Returns the column of each row and the row of each column, or -1.
    """
    *batch, rows, columns = scores.shape
    flat = reshape(scores, (*batch, rows * columns))
    order, count = argsort(-flat), sum_of(flat > threshold, -1)  # so NaN comes last
    found = _MATCH(_on_cpu(order), _on_cpu(count), parameters=(rows, columns, limit))
    return [astype(each, dtypes.int64, copy=False, device=scores.device) for each in found]
