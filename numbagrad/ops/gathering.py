"""Gather and scatter by integer arrays, which index adjacent axes from `first` on.

Indices are checked, and converted to private byte displacements, before any of them is used.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numbagrad.base import dtypes
from numbagrad.base.layout import ArraySpec, Layout, Shape
from numbagrad.core.arrays import Array
from numbagrad.core.operands import Ref
from numbagrad.core.operators import Operator
from numbagrad.core.targets import target_of
from numbagrad.ir.accesses import is_one_to_one
from numbagrad.ir.displacements import Displacements
from numbagrad.ir.tasks import Expr, Loop, Opcode, Task, number
from numbagrad.kernels import scalar
from numbagrad.kernels.scalar import Scalar
from numbagrad.ops.declaring.axes import broadcast, check_broadcasts_to
from numbagrad.ops.declaring.rules import check_fits
from numbagrad.ops.slicing import added_up


def gathered_shape(shape: Shape, first: int, indices: Sequence[Any]) -> Shape:
    try:
        index_shape = broadcast(*(index.shape for index in indices))
    except ValueError as error:
        raise IndexError(f"the index {error}") from None
    return (*shape[:first], *index_shape, *shape[first + len(indices) :])


def _is_within(index: Scalar, size: Scalar) -> Scalar:
    return (index < size) & (index >= -size)


def _displacement(index: Scalar, size: Scalar, stride: Scalar) -> Scalar:
    return scalar.select(index < 0, index + size, index) * stride


class _Indexed:
    """The elements of `x` that the indices point to. `named_axes` are the indexed axes as errors should number them."""

    def __init__(self, x: Ref, indices: Sequence[Ref], first: int, named_axes: tuple[int, ...]) -> None:
        last = first + len(indices)
        self.shape, self.sizes = gathered_shape(x.shape, first, indices), x.shape[first:last]
        index_shape = self.shape[first : len(self.shape) - len(x.shape) + last]
        self._checked = [*map(_checked_index, indices, self.sizes, named_axes)]
        terms = self._terms(x.layout.strides[first:last])
        plain = x.scratch(index_shape, dtypes.int64)
        buffer = Displacements(plain.buffer.nbytes, x.layout.spec.size * x.dtype.size)
        is_distinct = is_one_to_one(x.layout.strides, x.shape)  # NumPy's stride tricks can make elements coincide
        displacements = self.displacements = plain._replace(buffer=buffer) if is_distinct else plain
        self.checks = [Loop(index_shape, (displacements.store(sum(terms[1:], terms[0])),))]
        for index, term in zip(indices, terms, strict=True):
            if 0 in index_shape and not index.shape:  # NumPy checks a lone integer even if nothing is selected
                self.checks.append(Loop((), (x.scratch((), term.dtype).store(term),)))
        self.displacement: Expr = displacements.load(displacements.layout.strides + (0,) * (len(x.shape) - last))
        self.strides = (*x.layout.strides[:first], *[0] * len(index_shape), *x.layout.strides[last:])

    def _terms(self, strides: Sequence[int]) -> list[Expr]:
        pairs = zip(self._checked, strides, strict=True)
        return [index.map(_displacement, size, number(stride)) for (index, size), stride in pairs]

    def displacement_by(self, strides: Sequence[int]) -> Expr:
        """In an array whose indexed axes have other strides."""
        first, *rest = self._terms(strides)
        return sum(rest, first)


def _checked_index(index: Ref, size: int, axis: int) -> tuple[Expr, Expr]:
    """The index and the size of its axis, as int64."""
    value, bound = index.load().to(dtypes.uint64 if index.dtype is dtypes.uint64 else dtypes.int64), number(size)
    message = f"index {{}} is out of bounds for axis {axis} with size {size}"
    return value.require(value.map(_is_within, bound, dtype=dtypes.bool_), IndexError, message).to(dtypes.int64), bound


def _scatter(
    x: Ref, values: Ref, indices: Sequence[Ref], first: int, named_axes: tuple[int, ...], opcode: Opcode
) -> list[Task]:
    indexed = _Indexed(x, indices, first, named_axes)
    tasks: list[Task] = [*indexed.checks]
    if opcode is Opcode.STORE:
        target, displacements = target_of(x.layout.spec.device), indexed.displacements
        tasks += target.keep_last(displacements.shape, displacements.access(), indexed.sizes, indexed.displacement_by)
    store = x.store(values.load(), indexed.strides, indexed.displacement, opcode=opcode)
    return [*tasks, Loop(indexed.shape, (store,))]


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
        indexed = _Indexed(x, indices, first, named_axes)
        return [*indexed.checks, Loop(out.shape, (out.store(x.load(indexed.strides, indexed.displacement)),))]


_ScatterAddParameters = tuple[int, tuple[int, ...], Shape]


class _ScatterAdd(Operator[_ScatterAddParameters]):
    """The transpose of a gather: zeros of `to_shape`, to which each value is added, in order."""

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
        zeros, check, *rest = added_up(
            out, lambda sums: _scatter(sums, values, indices, first, named_axes, Opcode.ACCUMULATE)
        )
        return [check, zeros, *rest]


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
        return _scatter(x, values, indices, first, named_axes, Opcode.STORE)


def _gather_vjp(g: Array, first: int, named_axes: tuple[int, ...], shape: Shape, *indices: Array) -> Array:
    return scatter_add(g, *indices, parameters=(first, named_axes, shape))


def _scatter_add_vjp(g: Array, first: int, named_axes: tuple[int, ...], *indices: Array) -> Array:
    return gather(g, *indices, parameters=(first, named_axes))


gather = _Gather("index", ("x", "*indices"), ("first", "named_axes"), (_gather_vjp, None))
scatter_add = _ScatterAdd(
    "scatter_add", ("values", "*indices"), ("first", "named_axes", "to_shape"), (_scatter_add_vjp, None)
)
scatter = _Scatter("scatter", ("x", "values", "*indices"), ("first", "named_axes"), label="assign")
