"""Lowers one operation on aggregates: a call of a Procedure, a primitive, or else a call that is left to Numba."""

from __future__ import annotations

import enum
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numba import typed
from numba.core import errors, types
from numba.core.typing import npydecl

from numbagrad.user import callees
from numbagrad.user.compiler import rules, support
from numbagrad.user.compiler.frontend import Frontend
from numbagrad.user.compiler.library.registry import EQUIVALENTS
from numbagrad.user.compiler.lowering import arrays, indexing, iteration, primitives, stencils
from numbagrad.user.compiler.lowering.control import Inlining
from numbagrad.user.compiler.lowering.effects import call_name, callee_of
from numbagrad.user.compiler.lowering.flow import Flow
from numbagrad.user.compiler.names import name_of
from numbagrad.user.compiler.procedure import ArrayExpression, Const, Procedure
from numbagrad.user.compiler.resolution import overload_of, resolved
from numbagrad.user.compiler.ssa.aggregates import (
    NONE,
    Aggregate,
    Compound,
    View,
    all_assembled,
    assembled,
    is_phantom,
    leaf_types,
    leaves,
    part_types,
    split,
    tuple_of,
    zeros,
)
from numbagrad.user.compiler.ssa.aliasing import Aliasing, references
from numbagrad.user.compiler.ssa.builder import Builder
from numbagrad.user.compiler.ssa.ir import (
    BOOL,
    FALSE,
    MEMORY,
    TRUE,
    ZERO,
    Callee,
    Function,
    Region,
    Value,
    constant,
    is_inexact,
    is_scalar,
)
from numbagrad.user.compiler.translator import Untranslatable

_UFUNCS = npydecl.NumpyRulesArrayOperator._op_map | npydecl.NumpyRulesUnaryArrayOperator._op_map
_IN_PLACE_UFUNCS = npydecl.NumpyRulesInplaceArrayOperator._op_map
_TAKING_NONE = frozenset("is_ is_not eq ne slice print cast not_ tuple list clip".split())
_MAX_UNROLLED_POWER = 0x10000  # as Numba's


class Lowering:
    def __init__(self, frontend: Frontend) -> None:
        self.frontend, self.builder = frontend, Builder(Region())
        self.location = ""  # while the library's code is lowered: the user's line that called for it
        self.varying: dict[tuple[Procedure, int], set[int]] = {}  # by loop: the leaves that it has been seen to change
        self.has_overloads = False  # of the user's, which no Snapshot sees
        self.offsets: list[Sequence[Aggregate]] = []  # the indices that stencils have read at
        self._flows: dict[Procedure, Flow] = {}
        self._functions: dict[Procedure, Function] = {}
        self._tables: dict[int, tuple[Any, Any]] = {}  # by the identity of a constant: it, and its contiguous copy

    def flow_of(self, procedure: Procedure) -> Flow:
        if procedure not in self._flows:
            self._flows[procedure] = Flow(procedure)
        return self._flows[procedure]

    def refusal(self, cause: str) -> Untranslatable:
        return Untranslatable(cause, self.builder.location)

    # Calls of Python code

    @contextmanager
    def function(self, function: Function, kinds: Sequence[Any]) -> Iterator[list[Aggregate]]:
        """Write its body. These are its parameters."""
        with self.builder.at(function.body) as body:
            flat = [body.add_parameter(leaf) for kind in kinds for leaf in leaf_types(kind)]
            yield all_assembled(self.builder, kinds, flat)

    def function_of(self, procedure: Procedure) -> Function:
        if procedure not in self._functions:
            function = self._functions[procedure] = Function(procedure.name)
            try:
                with self.function(function, procedure.parameter_types) as parameters:
                    function.body.yields = leaves(Inlining(self, procedure, parameters).run())
            except BaseException:
                self._functions.clear()  # of others that call this one, too
                raise
        return self._functions[procedure]

    def call(self, procedure: Procedure, arguments: Sequence[Aggregate]) -> Aggregate:
        location, kinds, result = self.builder.location, procedure.parameter_types, procedure.result
        if not (procedure.custom_derivative or self.flow_of(procedure).is_recursive):
            value, self.builder.location = Inlining(self, procedure, arguments).run(), location
            return value
        given, function = leaves(*map(self.converted, arguments, kinds)), self.function_of(procedure)
        self.builder.location = location
        if procedure.custom_derivative and function.body.yields:  # but not where it calls itself
            aliasing, parameters = Aliasing(function), split(kinds, function.body.parameters)
            written = tuple([k for k, own in enumerate(parameters) if any(map(aliasing.is_written, references(own)))])
            callee = Callee(
                self._with_new_results(procedure),
                "its own",
                tuple(kinds),
                (),
                result,
                written,
                rule=procedure.custom_derivative,
            )
            return assembled(self.builder, result, self.builder.emit("call", given, leaf_types(result), callee))
        return assembled(self.builder, result, self.builder.emit("invoke", given, leaf_types(result), function))

    def _with_new_results(self, procedure: Procedure) -> Function:
        """They have a derivative of their own, and so must not be views of the arguments."""
        function, kinds = Function(procedure.name), leaf_types(procedure.result)
        with self.function(function, procedure.parameter_types) as parameters:
            found = self.builder.emit("invoke", leaves(*parameters), kinds, self.function_of(procedure))
            function.body.yields = leaves(self.copied(assembled(self.builder, procedure.result, found)))
        return function

    def copied(self, x: Aggregate) -> Aggregate:
        """Of the same type, with arrays of its own."""
        if isinstance(x, Compound):
            return Compound(x.type, tuple(map(self.copied, x.parts)))
        return self.converted(arrays.copied(self.builder, x, x.type), x.type) if isinstance(x.type, types.Array) else x

    def call_python(self, function: Any, arguments: Sequence[Aggregate], keywords: Sequence[str] = ()) -> Aggregate:
        count = len(arguments) - len(keywords)
        bound = self.frontend.bind(function, arguments[:count], dict(zip(keywords, arguments[count:], strict=True)))
        given = [
            tuple_of(x) if isinstance(x, list) else self.lifted(x.value, x.type) if isinstance(x, Const) else x
            for x in bound
        ]
        return self.call(self.frontend.read(function, tuple([each.type for each in given])), given)

    def invoke_library(self, function: Any, *arguments: Aggregate) -> None:
        """For its effects, where it need not be differentiated. All such calls share one copy of its code."""
        procedure = self.frontend.read(function, tuple([each.type for each in arguments]))
        location, kinds = self.builder.location, leaf_types(procedure.result)
        body, self.builder.location = self.function_of(procedure), location
        self.builder.emit("invoke", leaves(*arguments), kinds, body)

    def call_library(self, function: Any, *arguments: Aggregate, keywords: Sequence[str] = ()) -> Aggregate:
        """Errors within it name the user's line."""
        outer, self.location = self.location, self.builder.location
        try:
            return self.call_python(function, arguments, keywords)
        finally:
            self.location = outer

    # Values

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
            return indexing.make_slice(self, bounds, types.unliteral(kind))
        if isinstance(kind, types.Record):
            return self.operation(operator.getitem, [self.lifted(np.array([value]), kind[::1]), ZERO], (), kind)
        if isinstance(kind, types.Optional):
            return self.converted(NONE if value is None else self.lifted(value, kind.type), kind)
        if isinstance(kind, types.RangeType):
            return Compound(kind, tuple(map(constant, (value.start, value.stop, value.step))))
        return constant(None if is_phantom(kind) else value, types.unliteral(kind))

    def table(self, numbers: tuple[Any, ...], kind: Any) -> View:
        return self.lifted(np.array(numbers, str(kind)), types.Array(kind, 1, "C"))

    def unwrapped(self, x: Aggregate) -> Aggregate:
        if not isinstance(x.type, types.Optional):
            return x
        self.builder.check(x.parts[1], TypeError, f"expected {x.type.type}, got None")
        return x.parts[0]

    def result_type(self, op: Any, arguments: Sequence[Aggregate]) -> Any:
        return resolved(op, tuple([each.type for each in arguments]), ())[1].return_type

    def truth(self, x: Aggregate) -> Value:
        return self.converted(x if is_scalar(x.type) else self.left_to_numba(bool, [x]), BOOL)

    def as_typed(self, view: View, kind: Any) -> Aggregate:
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
        if isinstance((x := self.unwrapped(x)), View) and isinstance(kind, types.Array):
            fits = x.dtype == kind.dtype and (kind.layout in ("A", x.type.layout) or not x.shape)
            return replace(x if fits else arrays.copied(builder, x, kind), type=kind)
        if isinstance(x, Compound) and (kinds := part_types(kind)) is not None:
            return Compound(kind, tuple(map(self.converted, x.parts, kinds)))
        if isinstance(x, View) and isinstance(x.type, types.Array) and not x.shape:
            x = arrays.read(builder, x)
        if is_scalar(kind) and is_scalar(x.type):
            return builder.cast(x, kind)
        return x if x.type == kind else self.left_to_numba("cast", [x], (), kind)

    # Operations

    def operation(self, op: Any, arguments: Sequence[Aggregate], keywords: Sequence[str], kind: Any) -> Aggregate:
        """`op` is as in a Statement. The result has the type `kind`, or one that converts to it."""
        if isinstance(op, Procedure):
            return self.call(op, arguments)
        if callees.is_stencil(op):
            return stencils.applied(self, op, arguments, keywords, kind)
        if (syntax := self._syntax(op, arguments, keywords, kind)) is not None:
            return syntax
        name = call_name(op, [each.type for each in arguments])
        if name not in _TAKING_NONE and not (
            arguments and isinstance(arguments[0].type, types.Container | types.ListType | types.DictType)
        ):
            arguments = list(map(self.unwrapped, arguments))
        if (implementation := overload_of(op, tuple([each.type for each in arguments]), tuple(keywords))) is not None:
            self.has_overloads = True
            return self.call_python(implementation, arguments, keywords)
        if (found := primitives.lowered(self, name, arguments, keywords, kind)) is not None:
            return iteration.ParallelRange(found.type, found.parts) if name == "prange" else found
        if not keywords and (found := self._on_numbers(op, name, arguments, kind)) is not None:
            return found
        if (found := self._on_elements(op, arguments, keywords, kind)) is not None:
            return found
        return self.left_to_numba(op, arguments, keywords, kind)

    def _syntax(self, op: Any, arguments: Sequence[Aggregate], keywords: Sequence[str], kind: Any) -> Aggregate | None:
        first: Aggregate = arguments[0] if arguments else NONE
        if op == "copy":
            return first
        if op in ("item", "has_item"):
            return first.parts[op == "has_item"]
        if op == "tuple" or (isinstance(op, type) and hasattr(op, "_fields")):
            by_name = dict(zip(keywords, arguments[len(arguments) - len(keywords) :], strict=True))
            ordered = [
                *arguments[: len(arguments) - len(keywords)],
                *(by_name[k] for k in getattr(op, "_fields", ()) if k in by_name),
            ]
            return Compound(kind, tuple(map(self.converted, ordered, kind.types)))
        if op == "list":
            return self.left_to_numba(op, [self.converted(each, kind.dtype) for each in arguments], (), kind)
        if op == "unpack":
            return self._unpacked(self.unwrapped(first), kind)
        if op in (operator.is_, operator.is_not) and types.none in (kinds := [each.type for each in arguments]):
            other = arguments[kinds[0] == types.none]
            is_given = (
                other.parts[1] if isinstance(other.type, types.Optional) else constant(other.type != types.none, BOOL)
            )
            return is_given if op is operator.is_not else self.builder.select(is_given, FALSE, TRUE)
        if op in (operator.eq, operator.ne) and all(
            isinstance(getattr(x, "constant", 0), str | enum.Enum) for x in arguments
        ):
            return constant(op(*[each.constant for each in arguments]), BOOL)
        is_attribute = isinstance(op, str) and op.startswith(".") and not op.endswith("()")
        record = getattr(first.type, "dtype", first.type)
        if is_attribute and isinstance(first, View) and op[1:] in getattr(record, "fields", ()):
            return self.as_typed(arrays.field(self.builder, first, op[1:]), kind)
        return constant(None, kind) if is_attribute and is_phantom(kind) else None

    def _unpacked(self, items: Aggregate, kind: Any) -> Aggregate:
        if not isinstance(items.type, types.Array | types.BaseTuple | types.RangeType | iteration.LISTS):
            return self.left_to_numba("unpack", [items], (), kind)
        fits = self.builder.equal(iteration.length(self, items), len(kind))
        self.builder.check(fits, ValueError, f"expected {len(kind)} values to unpack")
        return tuple_of([iteration.item(self, items, constant(k)) for k in range(len(kind))])

    def _on_numbers(self, op: Any, name: str, arguments: Sequence[Aggregate], kind: Any) -> Aggregate | None:
        is_pure = name and callee_of(op, [each.type for each in arguments], (), kind).is_repeatable
        if not (arguments and is_pure and is_scalar(kind) and all(is_scalar(each.type) for each in arguments)):
            return None
        builder, first, last = self.builder, arguments[0], arguments[-1]
        if name == "cast" and len(arguments) == 1 and not isinstance(first.type, types.EnumMember):
            return builder.cast(first, kind)
        is_whole = (
            last.is_constant and isinstance(last.type, types.Integer) and abs(last.constant) <= _MAX_UNROLLED_POWER
        )
        if (
            op is operator.pow
            and is_whole
            and is_inexact(first.type)
            and (last.constant >= 0 or isinstance(kind, types.Float))
        ):
            return self._power(builder.cast(first, kind), last.constant)
        if op in (".conjugate()", ".conj()"):
            op = np.conjugate
        has_rule = len(rules.DERIVATIVES.get(name, ())) == len(arguments) or (
            name in rules.COMPLEX_JVPS and len(arguments) == 1
        )
        has_rule = has_rule or not any(is_inexact(each.type) for each in arguments)
        is_left = (isinstance(op, str) and op.endswith("()")) or (
            name in EQUIVALENTS and not has_rule and name not in rules.LOCALLY_CONSTANT
        )
        return None if is_left else builder.apply(op, *arguments)

    def _power(self, base: Value, exponent: int) -> Value:
        """By squaring, in Numba's order."""
        builder, factors, rest = self.builder, [], abs(exponent)
        while rest:
            factors += [base] * (rest & 1)
            base, rest = builder.mul(base, base), rest >> 1
        one = constant(1, base.type)
        product = builder.mul(*factors or [one])
        return builder.apply(operator.truediv, one, product) if exponent < 0 else product

    def _on_elements(self, op: Any, arguments: Sequence[Aggregate], keywords: Sequence[str], kind: Any) -> Any:
        """An array expression, a ufunc, or an operator on arrays."""
        if not all(is_scalar(x.type) or (isinstance(x.type, types.Array) and is_scalar(x.dtype)) for x in arguments):
            return None
        builder, inputs, outputs = self.builder, list(arguments), []
        if isinstance(op, ArrayExpression):
            return arrays.mapped(builder, kind, lambda *numbers: self._evaluated(op.tree, numbers), inputs)
        if isinstance(op, np.ufunc) and op.nout == 1 and op.signature is None and set(keywords) <= {"out"}:
            ufunc, inputs, outputs = op, inputs[: op.nin], inputs[op.nin :]
        elif op in (".conj()", ".conjugate()", support.safe_multiply):
            ufunc = op if callable(op) else np.conjugate
        elif op is abs or (name_of(op) and op in _UFUNCS.keys() | _IN_PLACE_UFUNCS.keys()):
            ufunc = getattr(np, "absolute" if op is abs else _UFUNCS.get(op) or _IN_PLACE_UFUNCS[op])
            outputs = inputs[:1] * (op in _IN_PLACE_UFUNCS and isinstance(inputs[0], View))
        else:
            return None

        def function(*numbers: Value) -> Value:
            return builder.apply(ufunc, *numbers)

        if outputs:
            for each in inputs:
                arrays.check_broadcasts(builder, getattr(each, "shape", ()), outputs[0].shape)
            return arrays.map_into(builder, outputs[0], function, inputs)
        if isinstance(kind, types.Array):
            return arrays.mapped(builder, kind, function, inputs)
        return function(*[arrays.broadcast_element(builder, each, (), ()) for each in inputs])

    def _evaluated(self, tree: Any, numbers: Sequence[Value]) -> Value:
        if isinstance(tree, int):
            return numbers[tree]
        op, operands = tree[0], [self._evaluated(each, numbers) for each in tree[1]]
        return self.operation(op, operands, (), self.result_type(op, operands))

    def left_to_numba(self, op: Any, arguments: Sequence[Any], keywords: Sequence[str] = (), kind: Any = None) -> Any:
        """Without a `kind`, the result has the type that Numba finds."""
        arguments = self._with_items_converted(name_of(op), list(arguments))
        kinds = [each.type for each in arguments]
        if op in (typed.List, typed.Dict) and not arguments:  # whose type comes from what is put in later
            parts = [kind.item_type] if op is typed.List else [kind.key_type, kind.value_type]
            return self.left_to_numba(
                ".empty_list()" if op is typed.List else ".empty()", list(map(_type_constant, [type(kind), *parts]))
            )
        if op not in ("list", "cast", "unpack", "next", "iter"):
            try:
                own = resolved(op, tuple(kinds), tuple(keywords))[1].return_type
            except errors.NumbaError:  # it needs to know a constant
                kinds = list(map(_as_literal, arguments))
                own = resolved(op, tuple(kinds), tuple(keywords))[1].return_type
            kind = own if kind is None or own.is_precise() else kind
        kind = kind if is_phantom(kind) else types.unliteral(kind)
        callee = callee_of(op, kinds, keywords, kind)
        flat = leaves(*[x for x, own in zip(arguments, kinds, strict=True) if not is_phantom(own)])
        return assembled(self.builder, kind, self.builder.emit("call", flat, leaf_types(kind), callee))

    def _with_items_converted(self, name: str, arguments: list[Aggregate]) -> list[Aggregate]:
        """What goes into a container takes its type here, where the derivative follows."""
        kind = arguments[0].type if arguments else None
        if isinstance(kind, iteration.LISTS) and name in ("append", "insert", "setitem", "getitem", "delitem", "pop"):
            is_sliced = len(arguments) > 1 and isinstance(arguments[1].type, types.SliceType)
            if name in ("append", "insert", "setitem") and not is_sliced:
                arguments[-1] = self.converted(arguments[-1], kind.dtype)
        elif (
            isinstance(kind, types.DictType) and name in ("setitem", "setdefault", "get", "pop") and len(arguments) == 3
        ):
            arguments[2] = (
                arguments[2] if arguments[2].type == types.none else self.converted(arguments[2], kind.value_type)
            )
        return arguments

    def raise_error(self, kind: type[BaseException], arguments: Sequence[Aggregate]) -> None:
        given = [x.constant if getattr(x, "is_constant", False) else x.type for x in arguments]
        values = leaves(*[x for x in arguments if not getattr(x, "is_constant", False)])
        self.builder.emit("raise", values, detail=(kind, given))


def _as_literal(x: Aggregate) -> Any:
    if isinstance(x.type, types.BaseAnonymousTuple):
        return types.BaseTuple.from_types(list(map(_as_literal, x.parts)))
    is_known = isinstance(x, Value) and x.is_constant and type(x.constant) in (int, bool, str)
    return types.literal(x.constant) if is_known else x.type


def _type_constant(kind: Any) -> Value:
    return constant(None, types.TypeRef(kind))
