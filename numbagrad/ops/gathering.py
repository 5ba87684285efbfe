"""Gather and scatter by integer arrays, which index adjacent axes from `first` on."""

from __future__ import annotations

from collections.abc import Sequence

from numbagrad.base.layout import ArraySpec, Layout, Shape
from numbagrad.core.arrays import Array
from numbagrad.core.operands import Ref
from numbagrad.core.operators import Operator
from numbagrad.core.targets import target_of
from numbagrad.ir.tasks import Loop, Task
from numbagrad.ops.declaring.axes import check_broadcasts_to
from numbagrad.ops.declaring.rules import check_fits
from numbagrad.ops.displacing import Indexed, gathered_shape
from numbagrad.ops.scatter_sums import Scatter

_IndexParameters = tuple[int, tuple[int, ...]]


class _Gather(Operator[_IndexParameters]):
    linear_inputs = 1

    def infer(self, device: str, operands: Sequence[Layout], parameters: _IndexParameters) -> ArraySpec:
        x, *indices = operands
        first, _ = parameters
        return ArraySpec(gathered_shape(x.shape, first, indices), x.dtype, device)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: _IndexParameters) -> Sequence[Task]:
        x, *indices = operands
        first, named_axes = parameters
        indexed = Indexed(x, indices, first, named_axes)
        return [*indexed.checks, Loop(out.shape, (out.store(indexed.load()),))]


_ScatterAddParameters = tuple[int, tuple[int, ...], Shape]


class _ScatterAdd(Operator[_ScatterAddParameters]):
    """The transpose of a gather: zeros of `to_shape`, to which each value is added."""

    linear_inputs = 1
    accumulates = True

    def infer(self, device: str, operands: Sequence[Layout], parameters: _ScatterAddParameters) -> ArraySpec:
        values, *indices = operands
        first, _, to_shape = parameters
        check_broadcasts_to(values.shape, gathered_shape(to_shape, first, indices))
        return ArraySpec(to_shape, values.dtype, device)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: _ScatterAddParameters) -> Sequence[Task]:
        values, *indices = operands
        first, named_axes, _ = parameters
        scatter = Scatter(out, values, indices, first, named_axes)
        return scatter.short_sums() if self is short_scatter_add else scatter.sums()


class _Scatter(Operator[_IndexParameters]):
    """Writes. Among repeated indices the last wins."""

    writes = True

    def infer(self, device: str, operands: Sequence[Layout], parameters: _IndexParameters) -> ArraySpec:
        x, values, *indices = operands
        first, _ = parameters
        check_fits(x.dtype, values)
        check_broadcasts_to(values.shape, gathered_shape(x.shape, first, indices))
        return x.spec

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: _IndexParameters) -> Sequence[Task]:
        x, values, *indices = operands
        first, named_axes = parameters
        indexed, target = Indexed(x, indices, first, named_axes), target_of(x.layout.spec.device)
        displacements = indexed.displacements
        ordering = target.keep_last(displacements.shape, displacements.access(), indexed.sizes, indexed.displacement_by)
        return [*indexed.checks, *ordering, indexed.storing(values.load())]


def _gather_vjp(g: Array, first: int, named_axes: tuple[int, ...], shape: Shape, *indices: Array) -> Array:
    return scatter_add(g, *indices, parameters=(first, named_axes, shape))


def _short_gather_vjp(g: Array, first: int, named_axes: tuple[int, ...], shape: Shape, *indices: Array) -> Array:
    return short_scatter_add(g, *indices, parameters=(first, named_axes, shape))


def _scatter_add_vjp(g: Array, first: int, named_axes: tuple[int, ...], *indices: Array) -> Array:
    return gather(g, *indices, parameters=(first, named_axes))


gather = _Gather("index", ("x", "*indices"), ("first", "named_axes"), (_gather_vjp, None))
scatter_add = _ScatterAdd(
    "scatter_add", ("values", "*indices"), ("first", "named_axes", "to_shape"), (_scatter_add_vjp, None)
)
# The same two, for callers who know that no element is named more than SHORT_SUM times.
short_gather = _Gather("short_index", gather.inputs, gather.parameters, (_short_gather_vjp, None), label="index")
short_scatter_add = _ScatterAdd(
    "short_scatter_add", scatter_add.inputs, scatter_add.parameters, scatter_add.vjps, label="scatter_add"
)
scatter = _Scatter("scatter", ("x", "values", "*indices"), ("first", "named_axes"), label="assign")
