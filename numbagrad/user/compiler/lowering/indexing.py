"""`x[key]` and `x[key] = value` for arrays, with every index checked."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numba.core import types

from numbagrad.user.compiler.lowering import arrays
from numbagrad.user.compiler.lowering.basic import BasicLowering
from numbagrad.user.compiler.lowering.iteration import range_length
from numbagrad.user.compiler.ssa.aggregates import HIGHEST, LOWEST, Aggregate, ArrayView, Compound, make_slice
from numbagrad.user.compiler.ssa.builder import Builder, is_natural
from numbagrad.user.compiler.ssa.ir import INDEX, ONE, ZERO, SsaValue

_KEYS = types.Integer | types.SliceType | types.Array | types.NoneType | types.EllipsisType | types.IntEnumMember


def checked(builder: Builder, index: SsaValue, size: SsaValue) -> SsaValue:
    wide = builder.cast(index, INDEX)
    index = builder.wrap(wide, size) if getattr(index.type, "signed", False) else wide
    builder.bounds(index, size)
    return index


def _sliced(builder: Builder, key: Compound, size: SsaValue) -> tuple[SsaValue, SsaValue]:
    """The first index, and the length."""
    start, stop, step = key.parts
    builder.check(builder.apply(operator.ne, step, 0), ValueError, "slice step cannot be zero")
    lowest = builder.select(builder.less(step, 0), -1, 0)

    def clamped(bound: SsaValue) -> SsaValue:
        if bound is HIGHEST or bound is LOWEST or bound is lowest is ZERO:
            return builder.add(size, lowest) if bound is HIGHEST else lowest
        index = builder.wrap(bound, size)
        index = index if is_natural(index) else builder.apply(max, index, lowest)
        return (
            index if bound.is_constant and bound.constant < 0 else builder.apply(min, index, builder.add(size, lowest))
        )

    return clamped(start), range_length(builder, clamped(start), clamped(stop), step)


class _KeyParts(NamedTuple):
    """The axes that slices leave, and the index arrays, whose common shape goes in at `position`."""

    view: ArrayView
    gathers: list[tuple[ArrayView, SsaValue, SsaValue]]  # an index array, and the size and stride of its axis
    position: int


def _selection(lowering: BasicLowering, x: ArrayView, key: Aggregate) -> _KeyParts:
    builder, keys = lowering.builder, _keys(lowering, x, key)
    offset, shape, strides, gathers, axes = x.offset, [], [], [], zip(x.shape, x.strides, strict=True)
    positions: dict[int, int] = {}
    for number, each in enumerate(keys):
        size, stride = (ONE, ZERO) if each.type == types.none else next(axes)
        if each.type == types.none or isinstance(each.type, types.SliceType):
            start, length = (ZERO, ONE) if each.type == types.none else _sliced(builder, each, size)
            offset = builder.add(offset, builder.mul(start, stride))
            shape.append(length)
            strides.append(stride if each.type == types.none else builder.mul(stride, each.parts[2]))
            continue
        positions[number] = len(shape)
        if isinstance(each, ArrayView):
            gathers.append((each, size, stride))
        else:
            offset = builder.add(offset, builder.mul(checked(builder, each, size), stride))
    # As in NumPy, index arrays and integers that slices keep apart go to the front. In Numba a mask never does.
    is_apart = len(set(positions.values())) > 1 and not any(map(_is_mask, _parts(key)))
    position = next((positions[k] for k in positions if isinstance(keys[k], ArrayView) and not is_apart), 0)
    return _KeyParts(arrays.strided(x, offset, shape, strides), gathers, position)


def _parts(key: Aggregate) -> Sequence[Aggregate]:
    return key.parts if isinstance(key.type, types.BaseTuple) else [key]


def is_array_key(key: Aggregate) -> bool:
    """Not one of those where Numba departs from NumPy."""
    kinds = [each.type.type if isinstance(each.type, types.Optional) else each.type for each in _parts(key)]
    gathers = [each for each in kinds if isinstance(each, types.Array) and each.ndim]
    if gathers and (types.none in kinds or (len(gathers) > 1 and any(x.dtype == types.boolean for x in gathers))):
        return False
    return all(isinstance(each, _KEYS) for each in kinds)


def _from_centre(lowering: BasicLowering, keys: Sequence[Aggregate], centre: Sequence[SsaValue]) -> list[Aggregate]:
    """A stencil's indices never count from the end."""

    def moved(key: Aggregate, by: SsaValue) -> Aggregate:
        if isinstance(key, Compound):
            return Compound(key.type, (*[moved(each, by) for each in key.parts[:2]], key.parts[2]))
        index = lowering.builder.add(by, lowering.builder.cast(key, INDEX))
        lowering.builder.bounds(index, HIGHEST)
        return index

    lowering.offsets.append(keys)
    return list(map(moved, keys, centre))


def _keys(lowering: BasicLowering, x: ArrayView, key: Aggregate) -> list[Aggregate]:
    """One for each axis, among the Nones. A mask becomes indices."""
    builder, given = lowering.builder, [_as_index(lowering, lowering.unwrapped(each)) for each in _parts(key)]
    given = _from_centre(lowering, given, x.centre) if x.centre else given
    spans = [
        0 if each.type in (types.none, types.ellipsis) else len(each.shape) if _is_mask(each) else 1 for each in given
    ]
    whole = [make_slice(builder, [], types.slice2_type)] * (len(x.shape) - sum(spans))
    keys, axis = list[Aggregate](), 0
    for each, span in zip(given, spans, strict=True):
        if each.type == types.ellipsis:
            keys, axis, whole = keys + whole, axis + len(whole), []
        elif _is_mask(each):
            _check_mask(builder, each, x.shape[axis:])
            keys += lowering.left_to_numba(np.nonzero, [each]).parts
        else:
            keys.append(each)
        axis += span
    return keys + whole


def _as_index(lowering: BasicLowering, key: Aggregate) -> Aggregate:
    if isinstance(key, ArrayView) and not key.shape:
        return arrays.read(lowering.builder, key)
    return lowering.left_to_numba(".value", [key]) if isinstance(key.type, types.EnumMember) else key


def _is_mask(key: Aggregate) -> bool:
    return isinstance(key, ArrayView) and key.dtype == types.boolean


def _check_mask(builder: Builder, mask: ArrayView, shape: Sequence[SsaValue]) -> None:
    fits = builder.all(*map(builder.equal, mask.shape, shape))
    builder.check(fits, IndexError, f"a mask does not match the array's shape\n  at {builder.location}")


def _gathered_shape(builder: Builder, selection: _KeyParts) -> tuple[list[SsaValue], list[SsaValue]]:
    """Of the index arrays, and of all that is selected."""
    view, gathers, position = selection
    inner = arrays.broadcast_shape(builder, [each.shape for each, *_ in gathers])
    return inner, [*view.shape[:position], *inner, *view.shape[position:]]


@contextmanager
def _each_gathered(
    builder: Builder, selection: _KeyParts, inner: list[SsaValue], shape: list[SsaValue]
) -> Iterator[Any]:
    """The indices in what is selected, and that element's place."""
    view, gathers, position = selection
    with arrays.each_index(builder, shape) as indices:
        own, offset = indices[position : position + len(inner)], view.offset
        for key, size, stride in gathers:
            index = checked(builder, arrays.broadcast_element(builder, key, own, inner), size)
            offset = builder.add(offset, builder.mul(index, stride))
        rest = arrays.strided(view, offset, view.shape, view.strides)
        yield indices, arrays.place(builder, rest, indices[:position] + indices[position + len(inner) :])


def get(lowering: BasicLowering, x: ArrayView, key: Aggregate, kind: Any) -> Aggregate:
    builder, selection = lowering.builder, _selection(lowering, x, key)
    if not selection.gathers:
        return lowering.as_typed(selection.view, kind)
    inner, shape = _gathered_shape(builder, selection)
    out = arrays.allocated(builder, kind, shape)
    with _each_gathered(builder, selection, inner, shape) as (indices, source):
        arrays.write(builder, arrays.place(builder, out, indices), arrays.read(builder, source))
    return out


def _fill_where(builder: Builder, x: ArrayView, mask: ArrayView, value: SsaValue) -> None:
    """As in Numba, the mask is read as the writing goes on, which shows if it is a view of `x`."""
    _check_mask(builder, mask, x.shape)
    with arrays.each_index(builder, x.shape) as indices:
        is_chosen = arrays.element(builder, mask, indices[: len(mask.shape)])
        builder.branch(is_chosen, lambda: arrays.write(builder, arrays.place(builder, x, indices), value))


def put(lowering: BasicLowering, x: ArrayView, key: Aggregate, value: Aggregate) -> None:
    if _is_mask(key) and key.shape and isinstance(value.type, types.Number | types.Boolean):
        _fill_where(lowering.builder, x, key, value)
        return
    builder, selection = lowering.builder, _selection(lowering, x, key)
    view, (inner, shape) = selection.view, _gathered_shape(builder, selection)
    if isinstance(value.type, types.BaseTuple | types.List | types.ListType):
        value = lowering.operation(np.array, [value], (), types.Array(value.type.dtype, 1, "C"))
    if isinstance(value.type, types.Array):
        is_same = (value.memory, value.offset, value.shape, value.strides) == (
            view.memory,
            view.offset,
            view.shape,
            view.strides,
        )
        if is_same and not selection.gathers and value.dtype == view.dtype:  # as `x[key] += y` ends
            return
        arrays.check_broadcasts(builder, value.shape, shape)
        value = value if arrays.are_apart(value.memory, x.memory) else arrays.copied(builder, value)
    if not selection.gathers:
        arrays.copy_into(builder, view, value) if shape or isinstance(value.type, types.Array) else arrays.write(
            builder, view, value
        )
        return
    with _each_gathered(builder, selection, inner, shape) as (indices, destination):
        arrays.write(builder, destination, arrays.broadcast_element(builder, value, indices, shape))
