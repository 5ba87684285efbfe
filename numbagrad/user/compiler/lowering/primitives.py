"""The functions and attributes that are lowered here, and not left to Numba.

Each takes the lowering, the type of the result, and the arguments. It returns None to leave the call to Numba.
"""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from numba.core import types

from numbagrad.user.compiler.lowering import arrays, indexing, iteration
from numbagrad.user.compiler.lowering.basic import BasicLowering
from numbagrad.user.compiler.ssa.aggregates import (
    NONE,
    Aggregate,
    ArrayView,
    Compound,
    assembled,
    contiguous_strides,
    itemsize,
    leaves,
    make_slice,
    tuple_of,
)
from numbagrad.user.compiler.ssa.ir import BOOL, INDEX, ONE, ZERO, SsaValue, constant, is_scalar

Primitive = Callable[..., Any]
_PRIMITIVES: dict[str, list[Primitive]] = {}
_MAX_BYTES = 2.0**62


def lowered(
    lowering: BasicLowering, name: str, arguments: Sequence[Aggregate], keywords: Sequence[str], kind: Any
) -> Any:
    """The result, or None."""
    if any(isinstance(each, ArrayView) and not arrays.is_plain(each.type) for each in arguments):
        return None
    if isinstance(kind, types.Array) and not arrays.is_plain(kind):
        return None
    count = len(arguments) - len(keywords)
    given, named = [lowering, kind, *arguments[:count]], dict(zip(keywords, arguments[count:], strict=True))
    for function in _PRIMITIVES.get(name, ()):
        try:
            inspect.signature(function).bind(*given, **named)
        except TypeError:
            continue
        if (result := function(*given, **named)) is not None:
            return result
    return None


def _for(names: str, first: Any = object) -> Callable[[Primitive], Primitive]:
    """For calls whose first argument has a type of that class."""

    def add(function: Primitive) -> Primitive:
        def if_typed(
            lowering: BasicLowering, kind: Any, *arguments: Aggregate, **keywords: Aggregate
        ) -> Aggregate | None:
            given = [*arguments, *keywords.values()]
            is_typed = first is object or isinstance(given[0].type, first)
            return function(lowering, kind, *arguments, **keywords) if is_typed else None

        if_typed.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
        for name in names.split():
            _PRIMITIVES.setdefault(name, []).append(if_typed)
        return function

    return add


# Ranges, slices, tuples and records


@_for("range prange")
def _range(lowering: BasicLowering, kind: Any, *bounds: SsaValue) -> Aggregate:
    builder, given = lowering.builder, (*[ZERO] * (len(bounds) == 1), *bounds, ONE)[:3]
    start, stop, step = (builder.cast(each, kind.dtype) for each in given)
    builder.check(
        builder.apply(operator.ne, builder.cast(step, INDEX), 0), ValueError, "range() arg 3 must not be zero"
    )
    return Compound(kind, (start, stop, step))


@_for("slice")
def _slice(lowering: BasicLowering, kind: Any, *bounds: Aggregate) -> Aggregate:
    return make_slice(lowering.builder, bounds, kind)


@_for("len", types.Array | types.BaseTuple | types.RangeType | types.NumpyFlatType)
def _length(lowering: BasicLowering, kind: Any, x: Aggregate) -> Aggregate | None:
    return None if isinstance(x, SsaValue) else iteration.length(lowering, x)


@_for("tuple()", types.BaseTuple)
def _same_tuple(lowering: BasicLowering, kind: Any, x: Compound) -> Aggregate:
    return tuple_of(x.parts)


@_for("add", types.BaseTuple)
def _joined(lowering: BasicLowering, kind: Any, a: Compound, b: Aggregate) -> Aggregate | None:
    return tuple_of(a.parts + b.parts) if isinstance(b.type, types.BaseTuple) else None


@_for("getitem", types.BaseTuple)
def _part(lowering: BasicLowering, kind: Any, x: Compound, key: Aggregate) -> Aggregate | None:
    if isinstance(key.type, types.SliceType) and all(each.is_constant for each in key.parts):
        return tuple_of(x.parts[slice(*[each.constant for each in key.parts])])
    if not isinstance(key.type, types.Integer):
        return None
    index = indexing.checked(lowering.builder, key, constant(len(x.parts)))
    return x.parts[index.constant % len(x.parts)] if index.is_constant else iteration.item(lowering, x, index)


def _field_name(x: ArrayView, key: Aggregate) -> str | None:
    record = x.type if isinstance(x.type, types.Record) else x.dtype
    if not (isinstance(record, types.Record) and isinstance(key, SsaValue) and key.is_constant):
        return None
    return (
        key.constant
        if isinstance(key.constant, str)
        else list(record.fields)[key.constant]
        if record is x.type
        else None
    )


@_for("getitem", types.Array | types.Record)
def _get(lowering: BasicLowering, kind: Any, x: ArrayView, key: Aggregate) -> Aggregate | None:
    if (name := _field_name(x, key)) is not None:
        return lowering.as_typed(arrays.field(lowering.builder, x, name), kind)
    return (
        indexing.get(lowering, x, key, kind) if isinstance(x.type, types.Array) and indexing.is_array_key(key) else None
    )


@_for("setitem", types.Array | types.Record)
def _set(lowering: BasicLowering, kind: Any, x: ArrayView, key: Aggregate, value: Aggregate) -> Aggregate | None:
    if (name := _field_name(x, key)) is not None:
        x, key = arrays.field(lowering.builder, x, name), tuple_of([])
    if not (isinstance(x.type, types.Array) and arrays.is_plain(x.type) and indexing.is_array_key(key)):
        return None
    indexing.put(lowering, x, key, value)
    return NONE


@_for("getitem setitem", types.NumpyFlatType)
def _flat_item(
    lowering: BasicLowering, kind: Any, flat: Aggregate, key: SsaValue, value: Aggregate = None
) -> Aggregate | None:
    if not isinstance(flat, Compound):
        return None
    builder, index = lowering.builder, indexing.checked(lowering.builder, key, iteration.length(lowering, flat))
    if value is None:
        return iteration.item(lowering, flat, index)
    arrays.write(builder, arrays.flat_place(builder, flat.parts[0], index), value)
    return NONE


# Attributes and views


@_for("shape", types.Array)
def _shape(lowering: BasicLowering, kind: Any, x: ArrayView) -> Aggregate:
    return tuple_of(x.shape)


@_for("size", types.Array)
def _size(lowering: BasicLowering, kind: Any, x: ArrayView) -> Aggregate:
    return lowering.builder.mul(*x.shape)


@_for("ndim", types.Array)
def _rank(lowering: BasicLowering, kind: Any, x: ArrayView) -> Aggregate:
    return constant(len(x.shape))


@_for("sum", types.Float | types.Complex)
@_for("item", types.Array | types.Number)
def _item(lowering: BasicLowering, kind: Any, x: Aggregate) -> Aggregate:
    if isinstance(x, SsaValue):
        return x
    builder = lowering.builder
    builder.check(builder.equal(builder.mul(*x.shape), 1), ValueError, "item(): can only convert an array of size 1")
    return arrays.element(builder, x, [ZERO] * len(x.shape))


@_for("T transpose", types.Array)
def _transposed(lowering: BasicLowering, kind: Any, x: ArrayView) -> Aggregate:
    return lowering.as_typed(arrays.strided(x, x.offset, x.shape[::-1], x.strides[::-1]), kind)


@_for("real", types.Array)
def _real(lowering: BasicLowering, kind: Any, x: ArrayView) -> Aggregate:
    return lowering.as_typed(arrays.strided(x, x.offset, x.shape, x.strides, kind.dtype), kind)


@_for("imag", types.Array)
def _imaginary(lowering: BasicLowering, kind: Any, x: ArrayView) -> Aggregate:
    if not isinstance(x.dtype, types.Complex):
        return _zeros_like(lowering, kind, x)
    return _real(lowering, kind, replace(x, offset=lowering.builder.add(x.offset, itemsize(kind.dtype))))


@_for("reshape", types.Array)
def _reshaped(lowering: BasicLowering, kind: Any, x: ArrayView, *sizes: Aggregate) -> Aggregate | None:
    if x.type.layout != "C" or kind.layout != "C":
        return None
    builder, given = lowering.builder, _sizes(lowering, sizes[0] if len(sizes) == 1 else tuple_of(sizes))
    size, is_open = builder.mul(*x.shape), [builder.less(each, 0) for each in given]
    known = builder.mul(*[builder.select(is_it, 1, each) for is_it, each in zip(is_open, given, strict=True)])
    rest = builder.apply(operator.floordiv, size, builder.apply(max, known, 1))
    shape = [
        builder.apply(max, builder.select(is_it, rest, each), 0) for is_it, each in zip(is_open, given, strict=True)
    ]
    has_one = builder.less(builder.add(0, *[builder.cast(each, INDEX) for each in is_open]), 2)
    builder.check(has_one, ValueError, "multiple negative shape values")
    builder.check(builder.equal(builder.mul(*shape), size), ValueError, "total size of new array must be unchanged")
    return assembled(builder, kind, [x.memory, x.offset, *shape])


@_for("view", types.Array)
def _reinterpreted(lowering: BasicLowering, kind: Any, x: ArrayView, dtype: Aggregate) -> None:
    if len({getattr(each, "underlying_float", each) for each in (x.dtype, kind.dtype)}) > 1:
        lowering.builder.emit("reinterpret", [x.memory])


@_for("ravel", types.Array)
def _raveled(lowering: BasicLowering, kind: Any, x: ArrayView) -> Aggregate:
    return arrays.flattened(lowering.builder, x) if x.type.layout == "C" else _flattened(lowering, kind, x)


@_for("asarray", types.Array)
def _as_array(lowering: BasicLowering, kind: Any, a: ArrayView, dtype: Aggregate = None) -> Aggregate:
    return a


@_for("ascontiguousarray asfortranarray", types.Array)
def _contiguous(lowering: BasicLowering, kind: Any, a: ArrayView) -> Aggregate:
    builder = lowering.builder
    if not a.shape:
        return arrays.flattened(builder, a)
    if a.type.layout != "A":
        return lowering.as_typed(a, kind) if len(a.shape) == 1 else lowering.converted(a, kind)
    pairs = zip(a.shape, a.strides, contiguous_strides(builder, kind, a.shape), strict=True)
    is_already = builder.all(*[builder.any(builder.less(n, 2), builder.equal(s, t)) for n, s, t in pairs])
    found = builder.branch(
        is_already, lambda: leaves(replace(a, type=kind)), lambda: leaves(arrays.copied(builder, a, kind))
    )
    return assembled(builder, kind, found)


# New arrays


def _sizes(lowering: BasicLowering, shape: Aggregate) -> list[SsaValue]:
    return [lowering.builder.cast(each, INDEX) for each in getattr(shape, "parts", [shape])]


@_for("empty", types.Integer | types.BaseTuple)
def _empty(lowering: BasicLowering, kind: Any, shape: Aggregate, dtype: Aggregate = None) -> ArrayView:
    builder, given = lowering.builder, _sizes(lowering, shape)
    sizes = [builder.apply(max, each, 0) for each in given]
    builder.check(builder.all(*map(builder.equal, given, sizes)), ValueError, "negative dimensions not allowed")
    nbytes = builder.mul(constant(itemsize(kind.dtype), types.float64), *sizes)  # which cannot overflow
    builder.check(builder.less(nbytes, constant(_MAX_BYTES, types.float64)), ValueError, "array is too big")
    return arrays.allocated(builder, kind, sizes)


@_for("empty_like", types.Array | types.Number | types.Boolean)
def _empty_like(lowering: BasicLowering, kind: Any, a: Aggregate, dtype: Aggregate = None) -> ArrayView:
    return arrays.allocated(lowering.builder, kind, getattr(a, "shape", ()))


@_for("zeros", types.Integer | types.BaseTuple)
def _zeros(lowering: BasicLowering, kind: Any, shape: Aggregate, dtype: Aggregate = None) -> Aggregate:
    out = _empty(lowering, kind, shape)
    lowering.builder.emit("clear", [out.memory])
    return out


@_for("zeros_like", types.Array | types.Number | types.Boolean)
def _zeros_like(lowering: BasicLowering, kind: Any, a: Aggregate, dtype: Aggregate = None) -> Aggregate:
    out = _empty_like(lowering, kind, a)
    lowering.builder.emit("clear", [out.memory])
    return out


@_for("full", types.Integer | types.BaseTuple)
def _full(lowering: BasicLowering, kind: Any, shape: Aggregate, fill_value: Aggregate, dtype: Aggregate = None) -> Any:
    return (
        arrays.copy_into(lowering.builder, _empty(lowering, kind, shape), fill_value)
        if is_scalar(fill_value.type)
        else None
    )


@_for("full_like", types.Array | types.Number | types.Boolean)
def _full_like(lowering: BasicLowering, kind: Any, a: Aggregate, fill_value: Aggregate, dtype: Aggregate = None) -> Any:
    return (
        arrays.copy_into(lowering.builder, _empty_like(lowering, kind, a), fill_value)
        if is_scalar(fill_value.type)
        else None
    )


@_for("ones", types.Integer | types.BaseTuple)
def _ones(lowering: BasicLowering, kind: Any, shape: Aggregate, dtype: Aggregate = None) -> Aggregate:
    return _full(lowering, kind, shape, ONE)


@_for("ones_like", types.Array | types.Number | types.Boolean)
def _ones_like(lowering: BasicLowering, kind: Any, a: Aggregate, dtype: Aggregate = None) -> Aggregate:
    return _full_like(lowering, kind, a, ONE)


@_for("fill", types.Array)
def _fill(lowering: BasicLowering, kind: Any, x: ArrayView, value: Aggregate) -> Aggregate:
    arrays.copy_into(lowering.builder, x, value)
    return NONE


@_for("copy astype array", types.Array)
def _copy(lowering: BasicLowering, kind: Any, a: ArrayView, dtype: Aggregate = None) -> Aggregate:
    return arrays.copied(lowering.builder, a, kind)


@_for("flatten", types.Array)
def _flattened(lowering: BasicLowering, kind: Any, x: ArrayView) -> Aggregate:
    return arrays.flattened(lowering.builder, arrays.copied(lowering.builder, x))


@_for("array asarray copy", types.BaseTuple | types.Number | types.Boolean)
def _from_numbers(lowering: BasicLowering, kind: Any, object: Aggregate, dtype: Aggregate = None) -> Aggregate | None:
    shape, level = [], [object]
    while level and all(isinstance(each.type, types.BaseTuple) for each in level):
        shape.append(constant(len(level[0].parts)))
        level = [part for each in level for part in each.parts]
    if not (isinstance(kind, types.Array) and all(is_scalar(each.type) for each in level)):
        return None
    builder, out = lowering.builder, arrays.allocated(lowering.builder, kind, shape)
    for number, each in enumerate(level):
        arrays.write(builder, arrays.flat_place(builder, out, constant(number)), each)
    return out


# Computing


@_for("sum", types.Array)
def _sum(lowering: BasicLowering, kind: Any, a: ArrayView) -> Aggregate:
    return arrays.total(lowering.builder, a, constant(0, kind))


@_for("where", types.Array | types.Boolean | types.Number)
def _where(lowering: BasicLowering, kind: Any, condition: Aggregate, x: Aggregate, y: Aggregate) -> Aggregate | None:
    builder, dtype = lowering.builder, getattr(kind, "dtype", kind)

    def choose(condition: SsaValue, a: SsaValue, b: SsaValue) -> SsaValue:
        return builder.select(builder.cast(condition, BOOL), builder.cast(a, dtype), builder.cast(b, dtype))

    if not all(isinstance(each, ArrayView) or is_scalar(each.type) for each in (x, y)):
        return None
    return arrays.mapped(builder, kind, choose, [condition, x, y])


@_for("constant")
def _detached(lowering: BasicLowering, kind: Any, x: Aggregate) -> Aggregate:
    def detach(value: SsaValue) -> SsaValue:
        return lowering.builder.pure("detach", [value], value.type)

    return arrays.mapped(lowering.builder, kind, detach, [x]) if isinstance(x, ArrayView) else detach(x)
