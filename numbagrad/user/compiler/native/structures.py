"""Between the leaves of an aggregate and the one LLVM value that Numba has for it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.np.arrayobj import populate_array

from numbagrad.user.compiler.ssa.aggregates import is_phantom, itemsize, part_types
from numbagrad.user.compiler.ssa.ir import MEMORY

WORD = ir.IntType(64)
OWNER, START, SIZE = range(3)  # of a memory


class Structures:
    def __init__(self, context: Any, builder: ir.IRBuilder) -> None:
        self.context, self.builder = context, builder

    def memory(self, start: ir.Value, size: ir.Value, owner: ir.Value | None = None) -> ir.Value:
        found, builder = self.context.get_constant_null(MEMORY), self.builder
        start = (
            builder.inttoptr(start, cgutils.voidptr_t)
            if start.type == WORD
            else builder.bitcast(start, cgutils.voidptr_t)
        )
        if owner is not None:
            found = builder.insert_value(found, builder.bitcast(owner, found.type.elements[OWNER]), OWNER)
        return builder.insert_value(builder.insert_value(found, start, START), size, SIZE)

    def address(self, memory: ir.Value, offset: ir.Value, kind: ir.Type) -> ir.Value:
        start = self.builder.extract_value(memory, START)
        return self.builder.bitcast(self.builder.gep(start, [offset], inbounds=True), kind.as_pointer())

    def packed(self, kind: Any, leaves: Iterator[ir.Value]) -> ir.Value:
        """It shares the leaves' references."""
        context, builder = self.context, self.builder
        if isinstance(kind, types.Record):
            return self.address(next(leaves), next(leaves), context.get_value_type(kind).pointee)
        if isinstance(kind, types.Array):
            return self._array(kind, leaves)
        if (parts := part_types(kind)) is None:
            return context.get_constant_null(kind) if is_phantom(kind) else next(leaves)
        found = context.get_constant_null(kind)
        for position, part in enumerate(parts):
            found = builder.insert_value(found, self.packed(part, leaves), position)
        return found

    def _array(self, kind: Any, leaves: Iterator[ir.Value]) -> ir.Value:
        builder, array = self.builder, self.context.make_array(kind)(self.context, self.builder)
        memory, offset, shape = next(leaves), next(leaves), [next(leaves) for _ in range(kind.ndim)]
        strides, order = [WORD(itemsize(kind.dtype))], 1 if kind.layout == "F" else -1
        for size in shape[::order]:
            strides.append(builder.mul(strides[-1], size))
        populate_array(
            array,
            data=self.address(memory, offset, array.data.type.pointee),
            shape=shape,
            strides=[next(leaves) for _ in shape] if kind.layout == "A" else strides[:-1][::order],
            itemsize=strides[0],
            meminfo=builder.bitcast(builder.extract_value(memory, OWNER), array.meminfo.type),
        )
        return array._getvalue()

    def unpacked(self, kind: Any, value: ir.Value) -> list[ir.Value]:
        """The leaves take over its references."""
        if isinstance(kind, types.Record):
            return [self.memory(value, WORD(kind.size)), WORD(0)]
        if isinstance(kind, types.Array):
            return self._array_leaves(kind, self.context.make_array(kind)(self.context, self.builder, value))
        if (parts := part_types(kind)) is None:
            return [] if is_phantom(kind) else [value]
        return [x for k, part in enumerate(parts) for x in self.unpacked(part, self.builder.extract_value(value, k))]

    def _array_leaves(self, kind: Any, array: Any) -> list[ir.Value]:
        builder, shape = self.builder, cgutils.unpack_tuple(self.builder, array.shape, kind.ndim)
        if kind.layout != "A":
            size = builder.mul(array.nitems, WORD(itemsize(kind.dtype)))
            return [self.memory(array.data, size, array.meminfo), WORD(0), *shape]
        strides = cgutils.unpack_tuple(builder, array.strides, kind.ndim)
        before, size = self._extent(kind, shape, strides, builder.icmp_signed("==", array.nitems, WORD(0)))
        start = builder.gep(builder.bitcast(array.data, cgutils.voidptr_t), [builder.neg(before)])
        return [self.memory(start, size, array.meminfo), before, *shape, *strides]

    def _extent(self, kind: Any, shape: Sequence[Any], strides: Sequence[Any], is_empty: ir.Value) -> list[ir.Value]:
        """The bytes before the first element, and all that the array spans."""
        builder, before, size = self.builder, WORD(0), WORD(itemsize(kind.dtype))
        for count, stride in zip(shape, strides, strict=True):
            span = builder.mul(builder.sub(count, WORD(1)), stride)
            is_backwards = builder.icmp_signed("<", span, WORD(0))
            before = builder.sub(before, builder.select(is_backwards, span, WORD(0)))
            size = builder.add(size, builder.select(is_backwards, builder.neg(span), span))
        return [builder.select(is_empty, WORD(0), each) for each in (before, size)]
