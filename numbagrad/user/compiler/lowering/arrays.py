"""Allocating arrays, and loops over their elements."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from numba.core import types

from numbagrad.user.compiler.ssa.aggregates import Aggregate, View, contiguous_strides, itemsize
from numbagrad.user.compiler.ssa.aliasing import is_origin
from numbagrad.user.compiler.ssa.builder import Builder
from numbagrad.user.compiler.ssa.ir import INDEX, ONE, ZERO, Value, constant


def is_plain(kind: Any) -> bool:
    """Whether it is an array or a record that we handle ourselves."""
    if isinstance(kind, types.Record):
        return True
    return isinstance(kind, types.Array) and isinstance(kind.dtype, types.Number | types.Boolean | types.Record)


def strided(x: View, offset: Value, shape: Sequence[Value], strides: Sequence[Value], dtype: Any = None) -> View:
    return View(types.Array(dtype or x.dtype, len(shape), "A"), x.memory, offset, tuple(shape), tuple(strides))


def allocated(builder: Builder, kind: Any, shape: Sequence[Value]) -> View:
    kind = types.Array(kind.dtype, len(shape), "F" if kind.layout == "F" else "C")
    memory = builder.allocate(builder.mul(*shape, itemsize(kind.dtype)))
    return View(kind, memory, ZERO, tuple(shape), contiguous_strides(builder, kind, shape))


def place(builder: Builder, x: View, indices: Sequence[Value]) -> View:
    """What is left when the first axes are fixed, at indices that are in range."""
    offset = builder.add(x.offset, *map(builder.mul, indices, x.strides))
    return strided(x, offset, x.shape[len(indices) :], x.strides[len(indices) :])


def read(builder: Builder, x: View) -> Aggregate:
    """The element of an array without axes."""
    if isinstance(x.dtype, types.Record):
        return View(x.dtype, x.memory, x.offset)
    return builder.load(x.memory, x.offset, x.dtype)


def element(builder: Builder, x: View, indices: Sequence[Value]) -> Aggregate:
    """Or, with fewer indices than axes, a view."""
    found = place(builder, x, indices)
    return replace(found, type=found.type.copy(layout=_inner_layout(x))) if found.shape else read(builder, found)


def _inner_layout(x: View) -> str:
    return "C" if x.type.layout == "C" else "A"


def write(builder: Builder, x: View, value: Aggregate) -> None:
    """To an array without axes."""
    if not isinstance(x.dtype, types.Record):
        builder.store(x.memory, x.offset, builder.cast(value, x.dtype))
        return
    for name, given in zip(x.dtype.fields, value.type.fields, strict=True):
        copy_into(builder, field(builder, x, name), field(builder, value, given))


def field(builder: Builder, x: View, name: str) -> View:
    """Of a record, or of an array of them, as an array."""
    record = x.type if isinstance(x.type, types.Record) else x.dtype
    kind, offset = record.typeof(name), builder.add(x.offset, record.offset(name))
    if not isinstance(kind, types.NestedArray):
        return strided(x, offset, x.shape, x.strides, kind)
    shape, strides = (*x.shape, *map(constant, kind.shape)), (*x.strides, *map(constant, kind.strides))
    return strided(x, offset, shape, strides, kind.dtype)


def unraveled(builder: Builder, index: Value, shape: Sequence[Value]) -> list[Value]:
    indices = []
    for size in shape[:0:-1]:
        indices.append(builder.apply(operator.mod, index, size))
        index = builder.apply(operator.floordiv, index, size)
    return [index, *reversed(indices)][: len(shape)]


def flat_place(builder: Builder, x: View, index: Value) -> View:
    if x.type.layout == "C":
        return strided(x, builder.add(x.offset, builder.mul(index, itemsize(x.dtype))), (), ())
    return place(builder, x, unraveled(builder, index, x.shape))


def flattened(builder: Builder, x: View) -> View:
    """Of a contiguous array, in the order of its memory."""
    kind = types.Array(x.dtype, 1, "C")
    return View(kind, x.memory, x.offset, (builder.mul(*x.shape),), (constant(itemsize(x.dtype)),))


@contextmanager
def each_index(builder: Builder, shape: Sequence[Value], layout: str = "C") -> Iterator[list[Value]]:
    order = -1 if layout == "F" else 1
    with ExitStack() as loops:
        yield [loops.enter_context(builder.counted(size)) for size in shape[::order]][::order]


def broadcast_shape(builder: Builder, shapes: Sequence[Sequence[Value]]) -> list[Value]:
    result = [ONE] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            result[axis] = builder.select(builder.equal(result[axis], 1), size, result[axis])
    for shape in shapes:
        check_broadcasts(builder, shape, result)
    return result


def check_broadcasts(builder: Builder, shape: Sequence[Value], to: Sequence[Value]) -> None:
    for size, full in zip(shape[::-1], [*to[::-1], *[ONE] * len(shape)], strict=False):
        fits = builder.any(builder.equal(size, full), builder.equal(size, 1))
        builder.check(fits, ValueError, f"the arrays' shapes do not broadcast together\n  at {builder.location}")


def broadcast_element(builder: Builder, x: Aggregate, indices: Sequence[Value], shape: Sequence[Value]) -> Aggregate:
    if not isinstance(x.type, types.Array):
        return x
    own = [
        index if size is full else ZERO if size is ONE else builder.pure("stretch", [index, size], INDEX)
        for size, index, full in zip(x.shape[::-1], indices[::-1], shape[::-1], strict=False)
    ]
    return element(builder, x, [*[ZERO] * (len(x.shape) - len(own)), *own[::-1]])


def map_into(builder: Builder, out: View, function: Callable[..., Aggregate], operands: Sequence[Aggregate]) -> View:
    """Element by element, as a ufunc does, whatever overlaps. The operands broadcast to `out`."""
    views = [x for x in operands if isinstance(x.type, types.Array)]
    whole = out
    if out.type.layout != "A" and all((x.shape, x.type.layout) == (out.shape, out.type.layout) for x in views):
        out, operands = flattened(builder, out), [flattened(builder, x) if x in views else x for x in operands]
    with each_index(builder, out.shape, out.type.layout) as indices:
        value = function(*[broadcast_element(builder, x, indices, out.shape) for x in operands])
        write(builder, place(builder, out, indices), value)
    return whole


def mapped(builder: Builder, kind: Any, function: Callable[..., Aggregate], operands: Sequence[Aggregate]) -> View:
    shape = broadcast_shape(builder, [x.shape for x in operands if isinstance(x.type, types.Array)])
    return map_into(builder, allocated(builder, kind, shape), function, operands)


def copy_into(builder: Builder, out: View, source: Aggregate) -> View:
    return map_into(builder, out, lambda x: x, [source])


def copied(builder: Builder, x: View, kind: Any = None) -> View:
    return copy_into(builder, allocated(builder, kind or x.type.copy(layout="C"), x.shape), x)


def total(builder: Builder, x: View, start: Value) -> Value:
    """Added up in the order of memory."""
    if not x.shape:
        return builder.cast(builder.add(start, read(builder, x)), start.type)
    rows = x if x.type.layout == "A" else flattened(builder, x)

    def add(index: Value, carried: list[Value]) -> list[Value]:
        return [builder.all(), total(builder, place(builder, rows, [index]), carried[0])]

    return builder.loop(rows.shape[0], [start], add)[1]


def are_apart(a: Value, b: Value) -> bool:
    """Whether two memories are sure not to overlap, as the later one is new."""

    def position(memory: Value) -> tuple[int, int]:
        made = memory.instruction
        return (
            (-1, 0)
            if memory.is_constant
            else (memory.region.depth, memory.region.instructions.index(made) if made else -1)
        )

    return a is not b and position(a) != position(b) and is_origin(max(a, b, key=position))
