"""What every part of lowering uses: constants, conversions, and calls that are left to Numba."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numba import typed
from numba.core import errors, types

from numbagrad.user.compiler.inference import UserFunctionType
from numbagrad.user.compiler.lowering import arrays
from numbagrad.user.compiler.lowering.effects import callee_of
from numbagrad.user.compiler.names import name_of
from numbagrad.user.compiler.procedure import Procedure
from numbagrad.user.compiler.resolution import resolved
from numbagrad.user.compiler.ssa.aggregates import (
    LISTS,
    NONE,
    Aggregate,
    ArrayView,
    Compound,
    assembled,
    is_phantom,
    leaf_types,
    leaves,
    literal_type,
    make_slice,
    part_types,
    zeros,
)
from numbagrad.user.compiler.ssa.builder import Builder
from numbagrad.user.compiler.ssa.ir import (
    BOOL,
    MEMORY,
    TRUE,
    ZERO,
    Region,
    SsaValue,
    constant,
    is_scalar,
)
from numbagrad.user.compiler.translator import Untranslatable


class BasicLowering:
    def __init__(self) -> None:
        self.builder = Builder(Region())
        self.location = ""  # while the library's code is lowered: the user's line that called for it
        self.varying: dict[tuple[Procedure, int], set[int]] = {}  # by loop: the leaves that it has been seen to change
        self.offsets: list[Sequence[Aggregate]] = []  # the indices that stencils have read at
        self._tables: dict[int, tuple[Any, Any]] = {}  # by the identity of a constant: it, and its contiguous copy

    def operation(self, op: Any, arguments: Sequence[Aggregate], keywords: Sequence[str], kind: Any) -> Aggregate:
        """`op` is as in a Statement. The result has the type `kind`, or one that converts to it."""
        raise NotImplementedError

    def call_python(self, function: Any, arguments: Sequence[Aggregate], keywords: Sequence[str] = ()) -> Aggregate:
        raise NotImplementedError

    def refusal(self, cause: str) -> Untranslatable:
        return Untranslatable(cause, self.builder.location)

    def lifted(self, value: Any, kind: Any) -> Aggregate:
        if isinstance(kind, types.Array):
            order: Any = "F" if kind.layout == "F" else "C"
            _, table = self._tables.setdefault(id(value), (value, np.asarray(value, order=order)))
            flat = [self.builder.pure("table", [], MEMORY, table), ZERO, *map(constant, table.shape)]
            return replace(assembled(self.builder, kind.copy(layout=order), flat), type=kind)
        if isinstance(kind, types.BaseTuple):
            return Compound(kind, tuple(map(self.lifted, value, kind.types)))
        if isinstance(kind, types.SliceType):
            bounds = [NONE if each is None else constant(each) for each in (value.start, value.stop, value.step)]
            return make_slice(self.builder, bounds, types.unliteral(kind))
        if isinstance(kind, types.Record):
            return self.operation(operator.getitem, [self.lifted(np.array([value]), kind[::1]), ZERO], (), kind)
        if isinstance(kind, types.Optional):
            return self.converted(NONE if value is None else self.lifted(value, kind.type), kind)
        if isinstance(kind, types.RangeType):
            return Compound(kind, tuple(map(constant, (value.start, value.stop, value.step))))
        return constant(None if is_phantom(kind) else value, types.unliteral(kind))

    def table(self, numbers: tuple[Any, ...], kind: Any) -> ArrayView:
        return self.lifted(np.array(numbers, str(kind)), types.Array(kind, 1, "C"))

    def unwrapped(self, x: Aggregate) -> Aggregate:
        if not isinstance(x.type, types.Optional):
            return x
        self.builder.check(x.parts[1], TypeError, f"expected {x.type.type}, got None")
        return x.parts[0]

    def result_type(self, op: Any, arguments: Sequence[Aggregate]) -> Any:
        return resolved(op, tuple([each.type for each in arguments]), ())[1].return_type

    def truth(self, x: Aggregate) -> SsaValue:
        return self.converted(x if is_scalar(x.type) else self.left_to_numba(bool, [x]), BOOL)

    def as_typed(self, view: ArrayView, kind: Any) -> Aggregate:
        """Numba's typing has found it to be of this type, so contiguous, or a single element."""
        return replace(view, type=kind) if isinstance(kind, types.Array) else arrays.read(self.builder, view)

    def converted(self, x: Aggregate, kind: Any) -> Aggregate:
        builder, kind = self.builder, kind if is_phantom(kind) else types.unliteral(kind)
        if x.type == kind:
            return x
        if isinstance(kind, types.Optional):
            if x.type == types.none:
                return zeros(builder, kind)
            value, is_given = x.parts if isinstance(x.type, types.Optional) else (x, TRUE)
            return Compound(kind, (self.converted(value, kind.type), is_given))
        if is_phantom(kind):
            return constant(None, kind)
        if isinstance((x := self.unwrapped(x)), ArrayView) and isinstance(kind, types.Array):
            fits = x.dtype == kind.dtype and (kind.layout in ("A", x.type.layout) or not x.shape)
            return replace(x if fits else arrays.copied(builder, x, kind), type=kind)
        if isinstance(x, Compound) and (kinds := part_types(kind)) is not None:
            return Compound(kind, tuple(map(self.converted, x.parts, kinds)))
        if isinstance(x, ArrayView) and isinstance(x.type, types.Array) and not x.shape:
            x = arrays.read(builder, x)
        if is_scalar(kind) and is_scalar(x.type):
            return builder.cast(x, kind)
        return x if x.type == kind else self.left_to_numba("cast", [x], (), kind)

    def copied(self, x: Aggregate) -> Aggregate:
        """Of the same type, with arrays of its own."""
        if isinstance(x, Compound):
            return Compound(x.type, tuple(map(self.copied, x.parts)))
        return self.converted(arrays.copied(self.builder, x, x.type), x.type) if isinstance(x.type, types.Array) else x

    def left_to_numba(self, op: Any, arguments: Sequence[Any], keywords: Sequence[str] = (), kind: Any = None) -> Any:
        """Without a `kind`, the result has the type that Numba finds."""
        arguments = self._with_items_converted(name_of(op), list(arguments))
        kinds = [each.type for each in arguments]
        if any(isinstance(each, UserFunctionType) for each in kinds):
            raise self.refusal(f"passing a function to {getattr(op, '__name__', op)} is not supported")
        if op in (typed.List, typed.Dict) and not arguments:  # whose type comes from what is put in later
            parts = [kind.item_type] if op is typed.List else [kind.key_type, kind.value_type]
            return self.left_to_numba(
                ".empty_list()" if op is typed.List else ".empty()", list(map(_type_constant, [type(kind), *parts]))
            )
        if op not in ("list", "cast", "unpack", "next", "iter"):
            try:
                own = resolved(op, tuple(kinds), tuple(keywords))[1].return_type
            except errors.NumbaError:  # it needs to know a constant
                kinds = list(map(literal_type, arguments))
                own = resolved(op, tuple(kinds), tuple(keywords))[1].return_type
            kind = own if kind is None or own.is_precise() else kind
        kind = kind if is_phantom(kind) else types.unliteral(kind)
        callee = callee_of(op, kinds, keywords, kind)
        flat = leaves(*[x for x, own in zip(arguments, kinds, strict=True) if not is_phantom(own)])
        return assembled(self.builder, kind, self.builder.emit("call", flat, leaf_types(kind), callee))

    def _with_items_converted(self, name: str, arguments: list[Aggregate]) -> list[Aggregate]:
        """What goes into a container takes its type here, where the derivative follows."""
        kind, given = arguments[0].type if arguments else None, [each.type for each in arguments[1:]]
        if isinstance(kind, LISTS) and name in ("append", "insert", "setitem"):
            is_one_item = not isinstance(given[0], types.SliceType)
            return [*arguments[:-1], self.converted(arguments[-1], kind.dtype)] if is_one_item else arguments
        if isinstance(kind, types.DictType) and len(given) == 2 and given[1] != types.none:  # a value, or a default
            return [*arguments[:-1], self.converted(arguments[-1], kind.value_type)]
        return arguments

    def raise_error(self, kind: type[BaseException], arguments: Sequence[Aggregate]) -> None:
        given = [x.constant if getattr(x, "is_constant", False) else x.type for x in arguments]
        values = leaves(*[x for x in arguments if not getattr(x, "is_constant", False)])
        self.builder.emit("raise", values, detail=(kind, given))


def _type_constant(kind: Any) -> SsaValue:
    return constant(None, types.TypeRef(kind))
