"""How a task can be cut along an axis into pieces that are independent, and what memory each piece touches."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from numbagrad.base.layout import Shape
from numbagrad.ir.accesses import changed, expressions_of, load, store, temporary
from numbagrad.ir.partial_folds import SUM, in_two_steps
from numbagrad.ir.program import STORES, linearize, pass_count
from numbagrad.ir.tasks import REQUIRE, WORD, Access, Buffer, Loop, Matrices, Opcode, Product, Task, walk

_SHORTEST_SIDE, _SHORTEST_ROW = 48, 256  # of a product, and of an array that has many
Periods = dict[Buffer, int | None]


class _Touch(NamedTuple):
    access: Access  # over all axes. A product's last is its depth
    size: int  # of an element
    is_written: bool = False
    is_folded: bool = False  # written once for all indices along the reduced axes
    others: Sequence[tuple[int, int]] | None = ()  # further axes that it runs along, or None if it may reach anywhere


class Cut(NamedTuple):
    """A buffer's period is `p` if a piece from fraction `a` to `b` of the axis touches only the bytes that lie between
    `a * p` and `b * p`, modulo `p`. Tasks that agree on it can take turns on each piece.
    """

    task: Loop | Product
    axis: int
    extent: int
    periods: Periods  # None where there is none
    written: set[Buffer]
    moving: dict[Buffer, int]  # the bytes that are divided among the pieces
    fixed: int  # and those that each piece touches again
    is_reduced: bool  # so each piece has a partial result
    shortest: int  # the extent that a piece needs, to be worked on efficiently


def cuts_of(task: Task) -> list[Cut]:
    if type(task) not in (Loop, Product) or 0 in task.shape:
        return []
    assert isinstance(task, Loop | Product)
    nodes = walk(expressions_of(task))
    if any(node.opcode is REQUIRE or (node.opcode in STORES and len(node.arguments) > 1) for node in nodes):
        return []
    shape = task.shape if isinstance(task, Loop) else (*task.shape, task.depth)
    touches = list(_touches(task))
    cuts = (_cut(task, shape, axis, touches) for axis in _axes(task) if shape[axis] > 1)
    return [cut for cut in cuts if all(cut.periods[buffer] for buffer in cut.written)]


def _axes(task: Loop | Product) -> list[int]:
    rank = len(task.shape)
    if isinstance(task, Loop):
        is_one_pass = not task.reduced or pass_count(linearize(task.stores).instructions) == 1
        return [axis for axis in range(rank) if is_one_pass or axis not in task.reduced]
    left, right = (not (each.is_packed or each.composite_axes) for each in (task.left, task.right))
    return [*range(rank - 2), *[rank - 2] * left, *[rank - 1] * right, *[rank] * (left and right)]


def _touches(task: Loop | Product) -> Iterator[_Touch]:
    rank, depth = len(task.shape), (0,) * isinstance(task, Product)
    for node in walk(expressions_of(task)):
        if type(node.detail) is Access and node.opcode is not WORD:
            access, is_written = node.access.with_strides(node.access.over(rank) + depth), node.opcode in STORES
            is_folded = node.opcode is Opcode.STORE_ROW or bool(depth)
            yield _Touch(
                access, node.dtype.size, is_written, is_folded, None if len(node.arguments) > is_written else ()
            )
    if isinstance(task, Product):
        left, right, out = _over_all_axes(task)
        for matrices, access in ((task.left, left), (task.right, right)):
            others = None if matrices.is_packed else sum(matrices.composite_axes or (), ())
            yield _Touch(access, matrices.dtype.size, others=others)
        yield _Touch(out, task.out.dtype.size, is_written=True, is_folded=True)


def _over_all_axes(product: Product) -> tuple[Access, Access, Access]:
    left, right, out = (each.access for each in (product.left, product.right, product.out))
    (*left_outer, along), (*batch, down, across) = left.over(len(product.shape)), right.over(len(product.shape))
    return (
        left.with_strides((*left_outer, 0, along)),
        right.with_strides((*batch, 0, across, down)),
        out.with_strides((*out.over(len(product.shape)), 0)),
    )


def _cut(task: Loop | Product, shape: Shape, axis: int, touches: Sequence[_Touch]) -> Cut:
    is_reduced = axis in task.reduced if isinstance(task, Loop) else axis == len(task.shape)
    periods: Periods = {}
    written, moving, fixed = set[Buffer](), dict[Buffer, int](), 0
    shortest = _SHORTEST_SIDE if isinstance(task, Product) and axis >= len(task.shape) - 2 else 1
    if isinstance(task, Product) and task.right.is_packed:  # then few rows cost no more packing
        shortest = min(shortest, _SHORTEST_SIDE // 4)
    for touch in touches:
        buffer, strides = touch.access.buffer, touch.access.strides
        nbytes = touch.size * math.prod([size for size, stride in zip(shape, strides, strict=True) if stride])
        nbytes *= math.prod([size for size, _ in touch.others or ()])
        if buffer is None or (is_reduced and touch.is_folded):  # that is for the second step
            fixed += 2 * nbytes * touch.is_written  # stored in memory, and read again
            continue
        period = _period(touch, shape, axis)
        periods[buffer] = period if periods.get(buffer, period) == period else None
        written |= {buffer} if touch.is_written else set()
        if strides[axis]:
            moving[buffer] = max(nbytes, moving.get(buffer, 0))
            if abs(strides[axis]) == touch.size and nbytes > 16 * touch.size * shape[axis]:
                shortest = _SHORTEST_ROW
        else:  # panels are not packed again
            fixed += nbytes // 4 if touch.others is None else nbytes
    return Cut(task, axis, shape[axis], periods, written, moving, fixed, is_reduced, shortest)


def _period(touch: _Touch, shape: Shape, axis: int) -> int | None:
    step = touch.access.strides[axis]
    if step <= 0 or touch.others is None:
        return None
    period = step * shape[axis]
    others = [pair for k, pair in enumerate(zip(shape, touch.access.strides, strict=True)) if k != axis]
    reaches = [(size - 1) * stride for size, stride in (*others, *touch.others) if stride % period]
    low = touch.access.offset % period + sum(reach for reach in reaches if reach < 0)
    high = touch.access.offset % period + sum(reach for reach in reaches if reach > 0) + touch.size
    return period if low >= 0 and high <= step else None


class Pieces:
    """Rewrites tasks to work on one piece, which is `units` of the `count` that the axis has.

    Each buffer is then reached through a view, which moves from piece to piece. Those in `private`, with their periods,
    are needed only within a piece, and shrink to its size.
    """

    def __init__(self, count: int, units: int, private: dict[Buffer, int]) -> None:
        self.count, self.units, self.number = count, units, -(-count // units)
        self.views: dict[Buffer, Access] = {}
        self._view_for: dict[tuple[Buffer | None, int], Buffer] = {}
        self._private = {
            buffer: (Buffer(-(-buffer.nbytes // period) * (period // count * units)), period)
            for buffer, period in private.items()
        }

    def tasks(self, cut: Cut) -> tuple[Task, Task, list[Task]]:
        """For a whole piece; for the last; and those that combine partial results afterwards."""
        task, extent, after = cut.task, cut.extent // self.count * self.units, list[Task]()
        if isinstance(task, Loop):
            partials: list[Access] = []
            if cut.is_reduced:
                parts = [
                    self.number if k == cut.axis else 1 if k in task.reduced else n for k, n in enumerate(task.shape)
                ]
                stores, partials, second = in_two_steps(task, tuple(parts))
                task, after = replace(task, stores=stores), [second] * bool(second.stores)

            def moved(access: Access) -> Access:
                strides = access.over(len(task.shape))
                if access not in partials:
                    return self._moved(access, strides[cut.axis] * extent)
                kept = tuple([0 if k == cut.axis else stride for k, stride in enumerate(strides)])
                return self._moved(access.with_strides(kept), strides[cut.axis])

            task = replace(task, stores=changed(task.stores, moved))
        else:
            task, after = self._product(task, cut, extent)
        last = cut.extent - (self.number - 1) * extent
        return _resized(task, cut.axis, extent), _resized(task, cut.axis, last), after

    def _product(self, product: Product, cut: Cut, extent: int) -> tuple[Product, list[Task]]:
        steps, after = [each.strides[cut.axis] * extent for each in _over_all_axes(product)], list[Task]()
        if cut.is_reduced:
            shape, dtype = (self.number, *product.shape), product.out.dtype
            partials = temporary(shape, dtype)
            total = store(load(partials, dtype).fold(SUM), product.out.access, Opcode.STORE_ROW)
            after = [Loop(shape, (total,), (0,)), *[Loop(product.shape, product.epilogue)] * bool(product.epilogue)]
            product = replace(product, out=Matrices(partials.with_strides(partials.strides[1:]), dtype), epilogue=())
            steps[-1] = partials.strides[0]
        matrices = zip((product.left, product.right, product.out), steps, strict=True)
        left, right, out = (each._replace(access=self._moved(each.access, step)) for each, step in matrices)
        if product.right.access.buffer in self._private and right.composite_axes:
            period = self._private[product.right.access.buffer][1]
            down, across = (tuple([(n, self._shrunk(s, period)) for n, s in side]) for side in right.composite_axes)
            right = right._replace(composite_axes=(down, across))
        rank = len(product.shape)
        epilogue = changed(product.epilogue, lambda each: self._moved(each, each.over(rank)[cut.axis] * extent))
        return replace(product, left=left, right=right, out=out, epilogue=epilogue), after

    def _moved(self, access: Access, step: int) -> Access:
        if access.buffer in self._private:
            buffer, period = self._private[access.buffer]
            offset = self._shrunk(access.offset // period * period, period) + access.offset % period
            return Access(buffer, offset, tuple([self._shrunk(stride, period) for stride in access.strides]))
        if access.buffer is None and not step:
            return access
        view = self._view_for.setdefault((access.buffer, step), Buffer(0))
        self.views[view] = Access(access.buffer, 0, (step,))
        return access._replace(buffer=view)

    def _shrunk(self, stride: int, period: int) -> int:
        return stride if stride % period else stride // self.count * self.units


def _resized(task: Loop | Product, axis: int, extent: int) -> Task:
    if isinstance(task, Product) and axis == len(task.shape):
        return replace(task, depth=extent)
    return replace(task, shape=(*task.shape[:axis], extent, *task.shape[axis + 1 :]))
