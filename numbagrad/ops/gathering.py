"""Gather and scatter by integer arrays, which pick along adjacent axes from `first` on.

Indices are checked, and turned into private byte displacements, before any of them is used.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numbagrad.base import dtypes
from numbagrad.base.layout import ArraySpec, Layout, Shape, dense_strides, is_gpu
from numbagrad.core.arrays import Array
from numbagrad.core.operands import Ref
from numbagrad.core.operators import Operator
from numbagrad.ir.tasks import NOWHERE, Expr, Loop, Opcode, Task, number, position
from numbagrad.kernels import scalar
from numbagrad.kernels.scalar import Scalar
from numbagrad.ops.declaring.axes import broadcast, check_stretches
from numbagrad.ops.declaring.rules import check_fits
from numbagrad.ops.slicing import added_up


def gathered_shape(shape: Shape, first: int, indices: Sequence[Any]) -> Shape:
    try:
        picked = broadcast(*(index.shape for index in indices))
    except ValueError as error:
        raise IndexError(f"the index {error}") from None
    return (*shape[:first], *picked, *shape[first + len(indices) :])


def _is_within(index: Scalar, size: Scalar) -> Scalar:
    return (index < size) & (index >= -size)


def _displacement(index: Scalar, size: Scalar, stride: Scalar) -> Scalar:
    return scalar.select(index < 0, index + size, index) * stride


class _Picks:
    """Where in `x` the indices point. `named` has the user's numbers for the picked axes."""

    def __init__(self, x: Ref, indices: Sequence[Ref], first: int, named: tuple[int, ...]) -> None:
        last = first + len(indices)
        self.shape = gathered_shape(x.shape, first, indices)
        picked = self.shape[first : len(self.shape) - len(x.shape) + last]
        terms = []
        for index, size, stride, axis in zip(indices, x.shape[first:], x.layout.strides[first:], named, strict=False):
            value, bound = (
                index.load().to(dtypes.uint64 if index.dtype is dtypes.uint64 else dtypes.int64),
                number(size),
            )
            message = f"index {{}} is out of bounds for axis {axis} with size {size}"
            checked = value.require(value.map(_is_within, bound, dtype=dtypes.bool_), IndexError, message)
            terms.append(checked.to(dtypes.int64).map(_displacement, bound, number(stride)))
        displacements = self.displacements = x.scratch(picked, dtypes.int64)
        self.checks = [Loop(picked, (displacements.store(sum(terms[1:], terms[0])),))]
        for index, term in zip(indices, terms, strict=True):
            if 0 in picked and not index.shape:  # NumPy checks a lone integer even if nothing is picked
                self.checks.append(Loop((), (x.scratch((), term.dtype).store(term),)))
        self.displacement: Expr = displacements.load(displacements.layout.strides + (0,) * (len(x.shape) - last))
        self.strides = (*x.layout.strides[:first], *[0] * len(picked), *x.layout.strides[last:])


def _scatter(
    x: Ref, values: Ref, indices: Sequence[Ref], first: int, named: tuple[int, ...], opcode: Opcode
) -> list[Task]:
    picks = _Picks(x, indices, first, named)
    tasks: list[Task] = [*picks.checks]
    if opcode is Opcode.STORE and is_gpu(x.layout.spec.device):
        tasks += _keeping_last(x, indices, first, named, picks.displacements)
    return [*tasks, Loop(picks.shape, (x.store(values.load(), picks.strides, picks.displacement, opcode=opcode),))]


def _if_last(displacement: Scalar, own: Scalar, last: Scalar) -> Scalar:
    return scalar.select(own == last, displacement, NOWHERE)


def _keeping_last(x: Ref, indices: Sequence[Ref], first: int, named: tuple[int, ...], displacements: Ref) -> list[Task]:
    """A GPU's threads store in no order. So find each place's last index first, and send the others nowhere."""
    lasts = x.scratch(x.shape[first : first + len(indices)], dtypes.int64)
    places, shape = _Picks(lasts, indices, 0, named), displacements.shape
    own, place = position(dense_strides(shape, 1)), (places.strides, places.displacement)
    return [
        *places.checks,
        Loop(shape, (lasts.store(number(0), *place),)),
        Loop(shape, (lasts.store(own, *place, opcode=Opcode.MAXIMIZE),)),
        Loop(shape, (displacements.store(displacements.load().map(_if_last, own, lasts.load(*place))),)),
    ]


_GatherParameters = tuple[int, tuple[int, ...]]


class _Gather(Operator[_GatherParameters]):
    def infer(self, device: str, operands: Sequence[Layout], parameters: _GatherParameters) -> ArraySpec:
        x, *indices = operands
        first, _ = parameters
        return ArraySpec(gathered_shape(x.shape, first, indices), x.dtype, device)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: _GatherParameters) -> Sequence[Task]:
        x, *indices = operands
        first, named = parameters
        picks = _Picks(x, indices, first, named)
        return [*picks.checks, Loop(out.shape, (out.store(x.load(picks.strides, picks.displacement)),))]


_ScatterAddParameters = tuple[int, tuple[int, ...], Shape]


class _ScatterAdd(Operator[_ScatterAddParameters]):
    """The reverse of a gather: zeros of `to_shape`, to which each value is added, in order."""

    accumulates = True

    def infer(self, device: str, operands: Sequence[Layout], parameters: _ScatterAddParameters) -> ArraySpec:
        values, *indices = operands
        first, _, to_shape = parameters
        check_stretches(values.shape, gathered_shape(to_shape, first, indices))
        return ArraySpec(to_shape, values.dtype, device)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: _ScatterAddParameters) -> Sequence[Task]:
        values, *indices = operands
        first, named, _ = parameters
        zeros, check, *rest = added_up(
            out, lambda sums: _scatter(sums, values, indices, first, named, Opcode.ACCUMULATE)
        )
        return [check, zeros, *rest]


_ScatterParameters = tuple[int, tuple[int, ...]]


class _Scatter(Operator[_ScatterParameters]):
    """Writes. Among repeated indices the last wins."""

    writes = True

    def infer(self, device: str, operands: Sequence[Layout], parameters: _ScatterParameters) -> ArraySpec:
        x, values, *indices = operands
        first, _ = parameters
        check_fits(x.dtype, values)
        check_stretches(values.shape, gathered_shape(x.shape, first, indices))
        return x.spec

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: _ScatterParameters) -> Sequence[Task]:
        x, values, *indices = operands
        first, named = parameters
        return _scatter(x, values, indices, first, named, Opcode.STORE)


def _gather_vjp(g: Array, first: int, named: tuple[int, ...], shape: Shape, *indices: Array) -> Array:
    return scatter_add(g, *indices, parameters=(first, named, shape))


def _scatter_add_vjp(g: Array, first: int, named: tuple[int, ...], *indices: Array) -> Array:
    return gather(g, *indices, parameters=(first, named))


gather = _Gather("index", ("x", "*indices"), ("first", "named"), (_gather_vjp, None))
scatter_add = _ScatterAdd(
    "scatter_add", ("values", "*indices"), ("first", "named", "to_shape"), (_scatter_add_vjp, None)
)
scatter = _Scatter("assign", ("x", "values", "*indices"), ("first", "named"))
