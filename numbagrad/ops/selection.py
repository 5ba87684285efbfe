"""The best elements of each row, without sorting it.

Cut a row into groups. Its `k` best elements lie in the `k` groups whose own best are best, or in the rest at
its end. So one pass over the row leaves two short lists to choose from, and ties still go to the earlier.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from numbagrad.base.dtypes import DType, int64
from numbagrad.base.layout import ArraySpec, Layout
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import Ref, as_array
from numbagrad.core.operators import Operator
from numbagrad.core.targets import target_of
from numbagrad.ir.tasks import Fold, Loop, Task, number, position
from numbagrad.kernels.scalar import Scalar, select
from numbagrad.ops.declaring.axes import integer, one_axis
from numbagrad.ops.declaring.regions import grouped, part
from numbagrad.ops.declaring.rows import MAX, MIN, reduction_loop
from numbagrad.ops.scattering import take_along_axis
from numbagrad.ops.shaping import moveaxis
from numbagrad.ops.slicing import WHOLE
from numbagrad.ops.sorting import in_row, sorted_positions

__all__ = ["topk"]

_LEAST_GAIN = 4  # how many times shorter than the row both lists must be


def _lesser_number(a: Scalar, b: Scalar) -> Scalar:
    return select((b < a) | (a != a), b, a)


def _last_in_order(dtype: DType) -> Any:
    return math.nan if dtype.kind == "float" else MIN.identity(dtype)


_FIRST_IN_ORDER = Fold(_lesser_number, _last_in_order)  # as a sort has it, where NaN is greatest


def _columns(x: Ref, start: int, stop: int) -> Ref:
    return part(x, *[WHOLE] * (len(x.shape) - 1), (start, stop, None))


def _best_positions(x: Ref, k: int, largest: bool, tasks: list[Task]) -> Ref:
    (*rows, length), target = x.shape, target_of(x.layout.spec.device)
    width, last = 1 << math.isqrt(target.GROUP_COST * length // k).bit_length() - 1, len(rows)
    if length <= target.SHORT_ROW or min(width, length // (k * width)) < _LEAST_GAIN or x.dtype.kind == "complex":
        return sorted_positions(x, largest, k, tasks)
    count, rest = divmod(length, width)
    groups, bests = grouped(_columns(x, 0, length - rest), last, count), x.scratch((*rows, count), x.dtype)
    best = groups.load().to(x.dtype.compute).fold(MAX if largest else _FIRST_IN_ORDER)
    tasks.append(reduction_loop(bests, best, groups.shape, (last + 1,)))
    chosen = _best_positions(bests, k, largest, tasks)
    in_turn = sorted_positions(chosen, False, k, tasks)

    places, values = (x.scratch((*rows, k * width + rest), dtype) for dtype in (int64, x.dtype))
    place = in_row(chosen, in_turn.load((*in_turn.layout.strides, 0)), 2) * number(width) + position((1,))
    to_places, to_values = (grouped(_columns(each, 0, k * width), last, k) for each in (places, values))
    tasks.append(Loop(to_places.shape, (to_places.store(place), to_values.store(in_row(x, place, 2)))))
    to_places, to_values = (_columns(each, k * width, k * width + rest) for each in (places, values))
    stores = to_places.store(position((1,), length - rest)), to_values.store(_columns(x, length - rest, length).load())
    tasks += [Loop(to_places.shape, stores)] if rest else []

    among, found = _best_positions(values, k, largest, tasks), x.scratch((*rows, k), int64)
    tasks.append(Loop(found.shape, (found.store(in_row(places, among.load())),)))
    return found


class _BestPositions(Operator[tuple[int, bool]]):
    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[int, bool]) -> ArraySpec:
        (x,), (k, _) = operands, parameters
        return ArraySpec((*x.shape[:-1], k), int64, device)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: tuple[int, bool]) -> Sequence[Task]:
        (x,), (k, largest) = operands, parameters
        tasks: list[Task] = []
        if out.layout.spec.size:
            found = _best_positions(x, k, largest, tasks)
            tasks.append(Loop(out.shape, (out.store(found.load()),)))
        return tasks


_BEST_POSITIONS = _BestPositions("topk", ("x",), ("k", "largest"))


class TopK(NamedTuple):
    values: Array
    indices: Array


def topk(x: ArrayLike, k: int, /, axis: int = -1, *, largest: bool = True) -> TopK:
    """The `k` largest, or smallest, elements along `axis`, best first, and their indices."""
    x = as_array(x)
    axis, k = one_axis(axis, x.ndim, "topk"), integer(k, "topk", "k")
    if not 0 <= k <= x.shape[axis]:
        raise ValueError(f"topk: k is {k}, but axis {axis} of shape {x.shape} has {x.shape[axis]} elements")
    indices = moveaxis(_BEST_POSITIONS(moveaxis(x, axis, -1), parameters=(k, bool(largest))), -1, axis)
    return TopK(take_along_axis(x, indices, axis=axis), indices)
