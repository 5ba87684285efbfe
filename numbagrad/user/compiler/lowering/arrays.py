"""Allocating arrays, and loops over their elements."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from numba.core import types

from numbagrad.user.compiler.ssa.aggregates import Aggregate, ArrayView, contiguous_strides, itemsize
from numbagrad.user.compiler.ssa.aliasing import is_origin
from numbagrad.user.compiler.ssa.builder import Builder
from numbagrad.user.compiler.ssa.ir import INDEX, ONE, ZERO, SsaValue, constant


def is_plain(kind: Any) -> bool:
    """Whether it is an array or a record that we handle ourselves."""
    if isinstance(kind, types.Record):
        return True
    return isinstance(kind, types.Array) and isinstance(kind.dtype, types.Number | types.Boolean | types.Record)


def strided(
    x: ArrayView, offset: SsaValue, shape: Sequence[SsaValue], strides: Sequence[SsaValue], dtype: Any = None
) -> ArrayView:
    return ArrayView(types.Array(dtype or x.dtype, len(shape), "A"), x.memory, offset, tuple(shape), tuple(strides))


def allocated(builder: Builder, kind: Any, shape: Sequence[SsaValue]) -> ArrayView:
    kind = types.Array(kind.dtype, len(shape), "F" if kind.layout == "F" else "C")
    memory = builder.allocate(builder.mul(*shape, itemsize(kind.dtype)))
    return ArrayView(kind, memory, ZERO, tuple(shape), contiguous_strides(builder, kind, shape))


def place(builder: Builder, x: ArrayView, indices: Sequence[SsaValue]) -> ArrayView:
    """What is left when the first axes are fixed, at indices that are in range."""
    offset = builder.add(x.offset, *map(builder.mul, indices, x.strides))
    return strided(x, offset, x.shape[len(indices) :], x.strides[len(indices) :])


def read(builder: Builder, x: ArrayView) -> Aggregate:
    """The element of an array without axes."""
    if isinstance(x.dtype, types.Record):
        return ArrayView(x.dtype, x.memory, x.offset)
    return builder.load(x.memory, x.offset, x.dtype)


def element(builder: Builder, x: ArrayView, indices: Sequence[SsaValue]) -> Aggregate:
    """Or, with fewer indices than axes, a view."""
    found = place(builder, x, indices)
    return replace(found, type=found.type.copy(layout=_inner_layout(x))) if found.shape else read(builder, found)


def _inner_layout(x: ArrayView) -> str:
    return "C" if x.type.layout == "C" else "A"


def write(builder: Builder, x: ArrayView, value: Aggregate) -> None:
    """To an array without axes."""
    if not isinstance(x.dtype, types.Record):
        builder.store(x.memory, x.offset, builder.cast(value, x.dtype))
        return
    for name, given in zip(x.dtype.fields, value.type.fields, strict=True):
        copy_into(builder, field(builder, x, name), field(builder, value, given))


def field(builder: Builder, x: ArrayView, name: str) -> ArrayView:
    """Of a record, or of an array of them, as an array."""
    record = x.type if isinstance(x.type, types.Record) else x.dtype
    kind, offset = record.typeof(name), builder.add(x.offset, record.offset(name))
    if not isinstance(kind, types.NestedArray):
        return strided(x, offset, x.shape, x.strides, kind)
    shape, strides = (*x.shape, *map(constant, kind.shape)), (*x.strides, *map(constant, kind.strides))
    return strided(x, offset, shape, strides, kind.dtype)


def unraveled(builder: Builder, index: SsaValue, shape: Sequence[SsaValue]) -> list[SsaValue]:
    indices = []
    for size in shape[:0:-1]:
        indices.append(builder.apply(operator.mod, index, size))
        index = builder.apply(operator.floordiv, index, size)
    return [index, *reversed(indices)][: len(shape)]


def flat_place(builder: Builder, x: ArrayView, index: SsaValue) -> ArrayView:
    if x.type.layout == "C":
        return strided(x, builder.add(x.offset, builder.mul(index, itemsize(x.dtype))), (), ())
    return place(builder, x, unraveled(builder, index, x.shape))


def flattened(builder: Builder, x: ArrayView) -> ArrayView:
    """Of a contiguous array, in the order of its memory."""
    kind = types.Array(x.dtype, 1, "C")
    return ArrayView(kind, x.memory, x.offset, (builder.mul(*x.shape),), (constant(itemsize(x.dtype)),))


@contextmanager
def each_index(builder: Builder, shape: Sequence[SsaValue], layout: str = "C") -> Iterator[list[SsaValue]]:
    order = -1 if layout == "F" else 1
    with ExitStack() as loops:
        yield [loops.enter_context(builder.counted(size)) for size in shape[::order]][::order]


def broadcast_shape(builder: Builder, shapes: Sequence[Sequence[SsaValue]]) -> list[SsaValue]:
    result = [ONE] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            result[axis] = builder.select(builder.equal(result[axis], 1), size, result[axis])
    for shape in shapes:
        check_broadcasts(builder, shape, result)
    return result


def check_broadcasts(builder: Builder, shape: Sequence[SsaValue], to: Sequence[SsaValue]) -> None:
    for size, full in zip(shape[::-1], [*to[::-1], *[ONE] * len(shape)], strict=False):
        fits = builder.any(builder.equal(size, full), builder.equal(size, 1))
        builder.check(fits, ValueError, f"the arrays' shapes do not broadcast together\n  at {builder.location}")


def broadcast_element(
    builder: Builder, x: Aggregate, indices: Sequence[SsaValue], shape: Sequence[SsaValue]
) -> Aggregate:
    if not isinstance(x.type, types.Array):
        return x
    own = [
        index if size is full else ZERO if size is ONE else builder.pure("stretch", [index, size], INDEX)
        for size, index, full in zip(x.shape[::-1], indices[::-1], shape[::-1], strict=False)
    ]
    return element(builder, x, [*[ZERO] * (len(x.shape) - len(own)), *own[::-1]])


def map_into(
    builder: Builder, out: ArrayView, function: Callable[..., Aggregate], operands: Sequence[Aggregate]
) -> ArrayView:
    """Element by element, as a ufunc does, whatever overlaps. The operands broadcast to `out`."""
    views = [x for x in operands if isinstance(x.type, types.Array)]
    whole = out
    if out.type.layout != "A" and all((x.shape, x.type.layout) == (out.shape, out.type.layout) for x in views):
        out, operands = flattened(builder, out), [flattened(builder, x) if x in views else x for x in operands]
    with each_index(builder, out.shape, out.type.layout) as indices:
        value = function(*[broadcast_element(builder, x, indices, out.shape) for x in operands])
        write(builder, place(builder, out, indices), value)
    return whole


def mapped(builder: Builder, kind: Any, function: Callable[..., Aggregate], operands: Sequence[Aggregate]) -> ArrayView:
    shape = broadcast_shape(builder, [x.shape for x in operands if isinstance(x.type, types.Array)])
    return map_into(builder, allocated(builder, kind, shape), function, operands)


def copy_into(builder: Builder, out: ArrayView, source: Aggregate) -> ArrayView:
    return map_into(builder, out, lambda x: x, [source])


def copied(builder: Builder, x: ArrayView, kind: Any = None) -> ArrayView:
    return copy_into(builder, allocated(builder, kind or x.type.copy(layout="C"), x.shape), x)


def total(builder: Builder, x: ArrayView, start: SsaValue) -> SsaValue:
    """Added up in the order of memory."""
    if not x.shape:
        return builder.cast(builder.add(start, read(builder, x)), start.type)
    rows = x if x.type.layout == "A" else flattened(builder, x)

    def add(index: SsaValue, carried: list[SsaValue]) -> list[SsaValue]:
        return [builder.all(), total(builder, place(builder, rows, [index]), carried[0])]

    return builder.loop(rows.shape[0], [start], add)[1]


def are_apart(a: SsaValue, b: SsaValue) -> bool:
    """Whether two memories are sure not to overlap, as the later one is new."""

    def position(memory: SsaValue) -> tuple[int, int]:
        made = memory.instruction
        return (
            (-1, 0)
            if memory.is_constant
            else (memory.region.depth, memory.region.instructions.index(made) if made else -1)
        )

    return a is not b and position(a) != position(b) and is_origin(max(a, b, key=position))
