"""Arrays, tuples and their like while a program is written: Python objects whose leaves are Values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from numba.core import types
from numba.core.registry import cpu_target

from numbagrad.user.compiler.ssa.builder import Builder, mark_natural
from numbagrad.user.compiler.ssa.ir import BOOL, INDEX, MEMORY, ONE, ZERO, SsaValue, constant, is_inexact, is_reference


@dataclass(frozen=True)
class ArrayView:
    """An array, or a record, which has no axes. Offset and strides count bytes."""

    type: Any
    memory: SsaValue
    offset: SsaValue
    shape: tuple[SsaValue, ...] = ()
    strides: tuple[SsaValue, ...] = ()
    centre: tuple[SsaValue, ...] = ()  # in a stencil, the element that indices count from

    @property
    def dtype(self) -> Any:
        return self.type.dtype

    def over(self, memory: SsaValue) -> ArrayView:
        return replace(self, memory=memory)


@dataclass(frozen=True)
class Compound:
    """A tuple, range, slice, pair or iterator. An optional is its value, and whether it has one."""

    type: Any
    parts: tuple[Any, ...]


Aggregate = Any  # an SsaValue, an ArrayView or a Compound
NONE = constant(None, types.none)
HIGHEST, LOWEST = constant(2**63 - 1), constant(-(2**63))
LISTS = types.List | types.ListType


@cache
def itemsize(kind: Any) -> int:
    context = cpu_target.target_context
    return context.get_abi_sizeof(context.get_data_type(kind))


def part_types(kind: Any) -> Sequence[Any] | None:
    """For a Compound, in the order of Numba's own structure."""
    if isinstance(kind, types.BaseTuple):
        return kind.types
    if isinstance(kind, types.Optional):
        return kind.type, BOOL
    if isinstance(kind, types.Pair):
        return kind.first_type, kind.second_type
    if isinstance(kind, types.RangeType | types.SliceType):
        return [getattr(kind, "dtype", INDEX)] * 3
    return None


def is_phantom(kind: Any) -> bool:
    """Whether the type says all about the value."""
    return (
        isinstance(kind, types.Dummy | types.Callable)
        and not (is_reference(kind) and isinstance(kind, types.FunctionType | types.RawPointer))
        and not isinstance(kind, types.ExternalFunctionPointer)
    )


@cache
def leaf_types(kind: Any) -> tuple[Any, ...]:
    """The strides of a contiguous array follow from its shape."""
    if isinstance(kind, types.Array | types.Record):
        return MEMORY, *[INDEX] * (1 + getattr(kind, "ndim", 0) * (2 if getattr(kind, "layout", "") == "A" else 1))
    if (parts := part_types(kind)) is not None:
        return tuple([leaf for part in parts for leaf in leaf_types(part)])
    return () if is_phantom(kind) else (types.unliteral(kind),)


def leaves(*values: Aggregate) -> list[SsaValue]:
    found: list[SsaValue] = []
    for x in values:
        if isinstance(x, ArrayView):
            found += x.memory, x.offset, *x.shape, *(x.strides if getattr(x.type, "layout", "") == "A" else ())
        elif isinstance(x, Compound):
            found += leaves(*x.parts)
        elif not is_phantom(x.type):
            found.append(x)
    return found


def float_leaves(kinds: Sequence[Any], flat: Sequence[Any]) -> list[Any]:
    """Those that are floats, or may lead to some."""
    found: list[Any] = []
    for kind, own in zip(kinds, split(kinds, flat), strict=True):
        parts = part_types(kind)
        found += own[: may_hold_floats(kind)] if parts is None else float_leaves(parts, own)
    return found


def parts_with_floats(x: Aggregate) -> list[Aggregate]:
    """Its inexact numbers, and arrays of those."""
    if isinstance(x, Compound):
        return [each for part in x.parts for each in parts_with_floats(part)]
    return [x] if is_inexact(x.dtype if isinstance(x.type, types.Array) else x.type) else []


def split(kinds: Sequence[Any], flat: Sequence[Any]) -> list[list[Any]]:
    """The leaves of each of these types."""
    rest = iter(flat)
    return [[next(rest) for _ in leaf_types(kind)] for kind in kinds]


def contiguous_strides(builder: Builder, kind: Any, shape: Sequence[SsaValue]) -> tuple[SsaValue, ...]:
    strides, order = [constant(itemsize(kind.dtype))], 1 if kind.layout == "F" else -1
    for size in shape[::order][:-1]:
        strides.append(builder.mul(strides[-1], size))
    return tuple(strides[: len(shape)][::order])


def assembled(builder: Builder, kind: Any, flat: Sequence[SsaValue] | Iterator[SsaValue]) -> Aggregate:
    rest = iter(flat)
    if isinstance(kind, types.Record):
        return ArrayView(kind, next(rest), next(rest))
    if isinstance(kind, types.Array):
        memory, offset, shape = next(rest), next(rest), tuple([mark_natural(next(rest)) for _ in range(kind.ndim)])
        is_strided = kind.layout == "A"
        strides = tuple([next(rest) for _ in shape]) if is_strided else contiguous_strides(builder, kind, shape)
        return ArrayView(kind, memory, offset, shape, strides)
    if (parts := part_types(kind)) is not None:
        return Compound(kind, tuple([assembled(builder, part, rest) for part in parts]))
    return constant(None, kind) if is_phantom(kind) else next(rest)


def all_assembled(builder: Builder, kinds: Sequence[Any], flat: Sequence[SsaValue]) -> list[Aggregate]:
    rest = iter(flat)
    return [assembled(builder, kind, rest) for kind in kinds]


def zeros(builder: Builder, kind: Any) -> Aggregate:
    return assembled(builder, kind, [constant(None, each) for each in leaf_types(kind)])


def tuple_of(parts: Sequence[Aggregate]) -> Compound:
    return Compound(types.BaseTuple.from_types([each.type for each in parts]), tuple(parts))


@cache
def may_hold_floats(kind: Any) -> bool:
    """False only where that is sure."""
    if isinstance(kind, types.Record):
        return any(may_hold_floats(kind.typeof(name)) for name in kind.fields)
    if isinstance(kind, types.DictType):
        return may_hold_floats(kind.key_type) or may_hold_floats(kind.value_type)
    if isinstance(kind, types.Array | types.List | types.ListType | types.Set):
        return may_hold_floats(kind.dtype)
    if (parts := part_types(kind)) is not None:
        return any(map(may_hold_floats, parts))
    harmless = types.NumPyRandomGeneratorType | types.NumPyRandomBitGeneratorType | types.CharSeq | types.UnicodeCharSeq
    return is_inexact(kind) or (is_reference(kind) and not is_phantom(kind) and not isinstance(kind, harmless))


def literal_type(x: Aggregate) -> Any:
    if isinstance(x.type, types.BaseAnonymousTuple):
        return types.BaseTuple.from_types(list(map(literal_type, x.parts)))
    is_known = isinstance(x, SsaValue) and x.is_constant and type(x.constant) in (int, bool, str)
    return types.literal(x.constant) if is_known else x.type


def make_slice(builder: Builder, arguments: Sequence[Aggregate], kind: Any) -> Aggregate:
    """A bound that is left out lies beyond every size, as in Numba's own."""
    start, stop, step = ([None] * (len(arguments) < 2) + [*arguments, None, None])[:3]

    def given(x: Aggregate, default: SsaValue) -> SsaValue:
        if x is None or x.type == types.none:
            return default
        value, is_given = x.parts if isinstance(x.type, types.Optional) else (x, builder.all())
        return builder.select(is_given, builder.cast(value, INDEX), default)

    step = given(step, ONE)
    is_backwards = builder.less(step, 0)
    start = given(start, builder.select(is_backwards, HIGHEST, ZERO))
    return Compound(kind, (start, given(stop, builder.select(is_backwards, LOWEST, HIGHEST)), step))
