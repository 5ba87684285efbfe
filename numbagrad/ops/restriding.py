"""Moves gradients and tangents between two views of one memory, for recorded writes.

The operands are ordinary arrays with the views' shapes. The views only say which elements are the same.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from numbagrad.autograd.writes import MemoryRegion
from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType
from numbagrad.base.layout import ArraySpec, Layout, Shape, dense_strides, span_of
from numbagrad.core.arrays import Array
from numbagrad.core.operands import Ref
from numbagrad.core.operators import Operator
from numbagrad.ir.tasks import Loop, Opcode, Task, number
from numbagrad.kernels import scalar
from numbagrad.kernels.scalar import Scalar
from numbagrad.ops.declaring.regions import strided
from numbagrad.ops.declaring.rows import SUM


class _Grid(NamedTuple):
    """A view, counted in real numbers: a complex array has one more axis."""

    shape: Shape
    strides: tuple[int, ...]
    offset: int
    is_complex: bool

    @property
    def bounds(self) -> tuple[int, int]:
        low, high = span_of(self.shape, self.strides, 1)
        return self.offset + low, self.offset + high

    def holds(self, other: _Grid) -> bool:
        """Whether it is a contiguous block with `other` inside."""
        is_inside = self.bounds[0] <= other.bounds[0] and other.bounds[1] <= self.bounds[1]
        return is_inside and self.strides == dense_strides(self.shape, 1)

    def within(self, memory: Ref, start: int) -> Ref:
        size = memory.dtype.size
        return strided(memory, self.shape, [stride * size for stride in self.strides], (self.offset - start) * size)


_Grids = tuple[_Grid, _Grid]


def _grids(first: MemoryRegion, second: MemoryRegion) -> _Grids:
    def grid(region: MemoryRegion) -> _Grid:
        layout, offset = region.layout, region.address - first.address
        size, extra = layout.dtype.real.size, layout.dtype.kind == "complex"
        if any(each % size for each in (offset, *layout.strides)):
            raise RuntimeError("an array was written to through a view whose elements straddle its own")
        strides = [stride // size for stride in layout.strides]
        return _Grid((*layout.shape, *[2] * extra), (*strides, *[1] * extra), offset // size, extra)

    return grid(first), grid(second)


def _as_reals(x: Ref) -> Ref:
    if x.dtype.kind != "complex":
        return x
    spec = ArraySpec((*x.shape, 2), x.dtype.real, x.layout.spec.device)
    return x._replace(layout=Layout(spec, (*x.layout.strides, x.dtype.real.size)))


def _zeros_around(grids: _Grids, like: Ref, dtype: DType) -> tuple[Ref, Ref, Task]:
    """Both views, on new memory, and the task that clears that."""
    low, high = min(grid.bounds[0] for grid in grids), max(grid.bounds[1] for grid in grids)
    memory = like.scratch((high - low,), dtype)
    return grids[0].within(memory, low), grids[1].within(memory, low), Loop(memory.shape, (memory.store(number(0)),))


class _Restride(Operator[_Grids]):
    linear_inputs = 1

    def infer(self, device: str, operands: Sequence[Layout], parameters: _Grids) -> ArraySpec:
        real, (shape, _, _, is_complex) = operands[0].dtype.real, parameters[1]
        dtype = dtypes.promote_weak(real, "complex") if is_complex else real
        return ArraySpec(shape[: len(shape) - is_complex], dtype, device)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: _Grids) -> Sequence[Task]:
        x, out, (source, target) = _as_reals(operands[0]), _as_reals(out), parameters
        if source.holds(target) and x.layout.is_contiguous:
            return [Loop(out.shape, (out.store(target.within(x, source.offset).load()),))]
        given, wanted, clear = _zeros_around(parameters, out, out.dtype.compute)
        add = Loop(x.shape, (given.store(x.load()),))
        repeats = [axis for axis, size in enumerate(x.shape) if size > 1 and not source.strides[axis]]
        if repeats:  # a broadcast
            add = Loop(
                x.shape, (given.store(x.load().to(given.dtype).fold(SUM), opcode=Opcode.STORE_ROW),), tuple(repeats)
            )
        return [clear, add, Loop(out.shape, (out.store(wanted.load()),))]


def _unless(x: Scalar, is_cleared: Scalar) -> Scalar:
    return scalar.select(is_cleared, 0, x)


class _Clear(Operator[_Grids]):
    linear_inputs = 1

    def infer(self, device: str, operands: Sequence[Layout], parameters: _Grids) -> ArraySpec:
        return operands[0].spec

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: _Grids) -> Sequence[Task]:
        x, out, (own, written) = _as_reals(operands[0]), _as_reals(out), parameters
        if own.holds(written):
            zeros = written.within(out, own.offset).store(number(0))
            return [Loop(out.shape, (out.store(x.load()),)), Loop(written.shape, (zeros,))]
        is_cleared, marks, clear = _zeros_around(parameters, out, dtypes.bool_)
        kept = x.load().to(x.dtype.compute).map(_unless, is_cleared.load())
        return [clear, Loop(marks.shape, (marks.store(number(1)),)), Loop(out.shape, (out.store(kept),))]


_RESTRIDE: _Restride = _Restride(
    "restride", ("x",), ("source", "target"), (lambda g, source, target: _RESTRIDE(g, parameters=(target, source)),)
)
_CLEAR: _Clear = _Clear(
    "clear", ("x",), ("own", "written"), (lambda g, own, written: _CLEAR(g, parameters=(own, written)),)
)


def restrided(x: Array, source: MemoryRegion, target: MemoryRegion) -> Array:
    """What `target` would show of zeros to which `x` is added through `source`."""
    return _RESTRIDE(x, parameters=_grids(source, target))


def cleared(x: Array, own: MemoryRegion, written: MemoryRegion) -> Array:
    """`x`, with zeros where the view `own` meets `written`."""
    return _CLEAR(x, parameters=_grids(own, written))
