"""Forward-mode differentiation of a Procedure.

Each active variable, which is one that may depend on the inputs, gets a tangent of the same type: an
array for an array, a tuple for a tuple. The original statements stay as they are, so the path is the
one that the function itself takes. Whatever has no rule checks, as it runs, that its tangents are zero.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba.core import errors, types

from numbagrad.user.compiler import rules, support
from numbagrad.user.compiler.frontend import Frontend
from numbagrad.user.compiler.names import name_of
from numbagrad.user.compiler.procedure import (
    Atom,
    BasicBlock,
    Const,
    Procedure,
    Return,
    Statement,
    has_floats,
    parts_of,
)
from numbagrad.user.compiler.translator import Untranslatable, typed_const
from numbagrad.user.signatures import Directions

Tangents = dict[str, str]  # of one direction, by variable


def holds_mutable_floats(kind: Any) -> bool:
    """Such a variable always has a tangent, as it may be written through another name."""
    if isinstance(kind, types.Array | types.List):
        return has_floats(kind) and kind.mutable
    return isinstance(kind, types.BaseTuple | types.Optional) and any(map(holds_mutable_floats, parts_of(kind)))


def _tangent_type(kind: Any) -> Any:
    if isinstance(kind, types.BaseTuple):
        return types.BaseTuple.from_types(list(map(_tangent_type, kind.types)))
    return kind.copy(readonly=False) if isinstance(kind, types.Array) else kind


class Differentiator:
    def __init__(self, frontend: Frontend) -> None:
        self.frontend = frontend
        self._derived: dict[tuple[Procedure, Directions], Procedure] = {}

    def derive(self, procedure: Procedure, directions: Directions) -> Procedure:
        """It takes the tangents after the arguments, and returns `(result, its tangent in each direction...)`."""
        if (procedure, directions) not in self._derived:
            result = types.BaseTuple.from_types(
                [procedure.result, *[_tangent_type(procedure.result)] * len(directions)]
            )
            derived = Procedure(procedure.name, list(procedure.parameters), result, dict(procedure.types))
            self._derived[procedure, directions] = derived  # first, as it may call itself
            try:
                _JvpWriter(self, procedure, derived, directions).write()
            except BaseException:
                self._derived.clear()  # of others that call this one, too
                raise
        return self._derived[procedure, directions]


class _JvpWriter:
    def __init__(
        self, differentiator: Differentiator, source: Procedure, derived: Procedure, directions: Directions
    ) -> None:
        self._differentiator, self._source, self._procedure = differentiator, source, derived
        self._statements: list[Statement] = []
        self._location = ""
        self._directions = [self._tangent_variables(positions) for positions in directions]
        for tangents, positions in zip(self._directions, directions, strict=True):
            derived.parameters += [tangents[source.parameters[position]] for position in positions]

    def _tangent_variables(self, positions: Sequence[int]) -> Tangents:
        source = self._source
        active = {source.parameters[position] for position in positions}
        active |= {each.target for each in source.statements() if holds_mutable_floats(source.types[each.target])}
        propagating = [
            each
            for each in source.statements()
            if has_floats(source.types[each.target]) and name_of(each.op) not in rules.LOCALLY_CONSTANT
        ]
        while reached := {each.target for each in propagating if not active.isdisjoint(each.arguments)} - active:
            active |= reached
        return {
            name: self._procedure.new_variable(_tangent_type(kind))
            for name, kind in source.types.items()
            if name in active
        }

    def write(self) -> None:
        for label, (statements, end) in self._source.blocks.items():
            self._statements = []
            for statement in statements:
                self._location = statement.location
                self._statement(statement)
            if isinstance(end, Return):
                tangents = [self._tangent(end.value, each) for each in self._directions]
                end = Return(self._emit(self._procedure.result, "tuple", end.value, *tangents))
            self._procedure.blocks[label] = BasicBlock(self._statements, end)

    # Writing statements

    def _emit(self, target: Any, op: Any, *arguments: Atom, keywords: tuple[str, ...] = ()) -> str:
        """`target` is a variable, or the type of a new one."""
        name = target if isinstance(target, str) else self._procedure.new_variable(target)
        self._statements.append(Statement(name, op, arguments, keywords, self._location))
        return name

    def _apply(self, rule: rules.Rule, *arguments: Atom) -> Atom:
        """A rule without branches is inlined, which saves compiling it apart."""
        procedure = self._differentiator.frontend.read(rule, tuple(map(self._procedure.type_of, arguments)))
        (statements, end), *others = procedure.blocks.values()
        if others or not isinstance(end, Return):
            return self._emit(procedure.result, procedure, *arguments)
        names: dict[Atom, Atom] = dict(zip(procedure.parameters, arguments, strict=True))
        for target, op, operands, keywords, _ in statements:
            given = [names.get(each, each) for each in operands]
            names[target] = (
                given[0] if op == "copy" else self._emit(procedure.types[target], op, *given, keywords=keywords)
            )
        return names.get(end.value, end.value)

    def _parts(self, value: Atom) -> list[str]:
        kinds = enumerate(self._procedure.type_of(value).types)
        return [self._emit(kind, operator.getitem, value, typed_const(k)) for k, kind in kinds]

    def _tangent(self, value: Atom, tangents: Tangents) -> Atom:
        return tangents[value] if isinstance(value, str) and value in tangents else self._zero(value)

    def _zero(self, value: Atom) -> Atom:
        """Integers get one too, as they may be converted. Any other value is its own tangent."""
        kind = self._procedure.type_of(value)
        kind = kind.type if isinstance(kind, types.Optional) and isinstance(kind.type, types.Number) else kind
        if isinstance(kind, types.Number | types.Boolean):
            return Const(kind.cast_python_value(0), kind)
        if isinstance(kind, types.BaseTuple):
            return self._emit(_tangent_type(kind), "tuple", *map(self._zero, self._parts(value)))
        if isinstance(kind, types.Array):
            return self._emit(_tangent_type(kind), np.zeros_like, value)
        if isinstance(kind, types.List) and isinstance(kind.dtype, types.Number | types.Array):
            return self._apply(_zeros_for_list if isinstance(kind.dtype, types.Number) else _zeros_for_arrays, value)
        if has_floats(kind) or isinstance(kind, types.IteratorType | types.List):
            raise Untranslatable(f"the derivative of a {kind} is not supported", self._location)
        return value

    # Differentiating them

    def _statement(self, statement: Statement) -> None:
        active_directions = [
            each for each in self._directions if not each.keys().isdisjoint((statement.target, *statement.arguments))
        ]
        if active_directions and isinstance(statement.op, Procedure) and statement.op.custom_derivative is None:
            self._call(statement, active_directions)
            return
        self._statements.append(statement)
        derivatives: dict[int, Atom] = {}  # shared between directions
        for tangents in active_directions:
            tangent = self._tangent_of(statement, tangents, derivatives)
            if statement.target in tangents:
                self._emit(tangents[statement.target], "copy", tangent or self._zero(statement.target))

    def _call(self, statement: Statement, active_directions: list[Tangents]) -> None:
        callee, arguments = statement.op, statement.arguments
        kinds = [callee.types[name] for name in callee.parameters]
        directions = tuple(
            tuple(
                [
                    k
                    for k, kind in enumerate(kinds)
                    if holds_mutable_floats(kind) or (arguments[k] in each and has_floats(kind))
                ]
            )
            for each in active_directions
        )
        given = [
            self._tangent(arguments[k], each)
            for each, ks in zip(active_directions, directions, strict=True)
            for k in ks
        ]
        derived = self._differentiator.derive(callee, directions)
        result, *results = self._parts(self._emit(derived.result, derived, *arguments, *given))
        self._emit(statement.target, "copy", result)
        for tangents, tangent in zip(active_directions, results, strict=True):
            if statement.target in tangents:
                self._emit(tangents[statement.target], "copy", tangent)

    def _tangent_of(self, statement: Statement, tangents: Tangents, derivatives: dict[int, Atom]) -> Atom | None:
        """None for zero."""
        target, op, arguments, keywords, _ = statement
        name, result = name_of(op), self._procedure.types[target]
        active = [k for k, each in enumerate(arguments) if each in tangents]
        is_effect = result == types.none or name == "view"  # floats viewed as integers would lose their tangent
        if name in rules.LOCALLY_CONSTANT or not (has_floats(result) or is_effect):
            return None
        if isinstance(result, types.BaseTuple | types.List) and name in ("add", "mul"):  # joining and repeating
            name = "extend" if name == "add" else "imul"
        if name in rules.LINEAR or hasattr(op, "_fields"):
            return self._linear(statement, rules.LINEAR.get(name, rules.ALL_POSITIONS), tangents)
        if not active:
            return None
        if isinstance(op, Procedure):
            return self._implicit(statement, active, tangents)
        try:
            if (
                not keywords
                and has_floats(result)
                and (found := self._by_rule(statement, name, active, tangents, derivatives))
            ):
                return found
        except errors.NumbaError:  # the rule is not for these types
            pass
        return self._require_zero(statement, active, tangents)

    def _by_rule(
        self, statement: Statement, name: str, active: list[int], tangents: Tangents, derivatives: dict[int, Atom]
    ) -> Atom | None:
        target, op, arguments, _, _ = statement
        kind = self._procedure.type_of(arguments[0])
        is_complex = isinstance(getattr(kind, "dtype", kind), types.Complex)
        rule = (rules.COMPLEX_JVPS.get(name) if is_complex else None) or rules.JVPS.get((name, len(arguments)))
        if rule is not None:
            return self._apply(rule, *arguments, target, *(self._tangent(each, tangents) for each in arguments))
        terms: list[Atom] = []
        if name in rules.BILINEAR and max(active) < 2 <= len(arguments):
            for k in active:
                changed = (*arguments[:k], self._tangent(arguments[k], tangents), *arguments[k + 1 :])
                terms.append(self._emit(self._procedure.types[target], op, *changed))
        elif len(rules.DERIVATIVES.get(name, ())) == len(arguments):
            for k in active:
                derivative, tangent = rules.DERIVATIVES[name][k], self._tangent(arguments[k], tangents)
                if callable(derivative):
                    derivatives[k] = derivatives.get(k) or self._apply(derivative, *arguments, target)
                    terms.append(self._apply(_safe_multiply, tangent, derivatives[k]))
                elif derivative is not None:
                    terms.append(tangent if derivative == 1 else self._apply(_times, tangent, typed_const(derivative)))
            if not terms or isinstance(self._procedure.types[target], types.Array):
                terms.append(self._zero(target))  # which broadcasts the sum, and gives it memory of its own
        while len(terms) > 1:
            terms.append(self._apply(_plus, terms.pop(), terms.pop()))
        return terms[0] if terms else None

    def _linear(self, statement: Statement, positions: Sequence[int], tangents: Tangents) -> Atom | None:
        target, op, arguments, keywords, _ = statement
        if (fields := getattr(op, "_fields", None)) is not None:  # the tangent of a named tuple is a plain one
            by_field = dict(zip((*fields[: len(arguments) - len(keywords)], *keywords), arguments, strict=True))
            op, arguments, keywords = "tuple", tuple([by_field[name] for name in fields]), ()
        if op is operator.mul and isinstance(self._procedure.type_of(arguments[1]), types.List):
            positions = (1,)
        names = [None] * (len(arguments) - len(keywords)) + list(keywords)
        linear = [k for k, name in enumerate(names) if (name in _LINEAR_KEYWORDS if name else k in positions)]
        is_shape_only = name_of(op) in ("full_like", "where")
        if others := [
            k for k, each in enumerate(arguments) if each in tangents and k not in linear and (k or not is_shape_only)
        ]:
            self._require_zero(statement, others, tangents)
        if self._procedure.types[target] == types.none and arguments[0] not in tangents:  # a store
            container = self._procedure.type_of(arguments[0])
            is_rounded = isinstance(container, types.Array | types.List) and isinstance(
                container.dtype, types.Integer | types.Boolean
            )
            return (
                None
                if is_rounded
                else self._require_zero(statement, [k for k in linear if arguments[k] in tangents], tangents)
            )
        if not any(arguments[k] in tangents for k in linear) and op not in ("list", "tuple"):
            return None
        given = [self._tangent(each, tangents) if k in linear else each for k, each in enumerate(arguments)]
        return self._emit(_tangent_type(self._procedure.types[target]), op, *given, keywords=keywords)

    def _implicit(self, statement: Statement, active: list[int], tangents: Tangents) -> Atom | None:
        """By the implicit function theorem: the solution's tangent is the one that keeps the residual's at zero."""
        target, solver, arguments, _, _ = statement
        if isinstance(solver.custom_derivative, str):
            return self._require_zero(statement, active, tangents, solver.custom_derivative)
        kinds = [solver.types[name] for name in solver.parameters]
        always = [k for k, kind in enumerate(kinds) if holds_mutable_floats(kind)]
        active = sorted({*always, *(k for k in active if has_floats(kinds[k]))})
        derived = self._differentiator.derive(
            solver.custom_derivative, ((0, *[k + 1 for k in always]), tuple([k + 1 for k in active]))
        )
        zero_tangents, active_tangents = (
            [self._zero(arguments[k]) for k in always],
            [self._tangent(arguments[k], tangents) for k in active],
        )
        _, by_solution, by_arguments = self._parts(
            self._emit(derived.result, derived, target, *arguments, typed_const(1.0), *zero_tangents, *active_tangents)
        )
        return self._apply(_solution_tangent, by_arguments, by_solution)

    def _require_zero(self, statement: Statement, positions: list[int], tangents: Tangents, cause: str = "") -> Any:
        op = statement.op
        cause = (
            cause
            or f"no derivative is known for {op if isinstance(op, str) else getattr(op, '__name__', op)} in this form"
        )
        message = typed_const(
            f"cannot differentiate {self._source.name}: {cause}\n  at {statement.location}\nWrite that line with other "
            "functions, or give the outermost function a derivative with `.defvjp`."
        )
        pending = [self._tangent(statement.arguments[k], tangents) for k in positions]
        while pending:
            if isinstance(self._procedure.type_of(tangent := pending.pop()), types.BaseTuple):
                pending += [part for part in self._parts(tangent) if has_floats(self._procedure.types[part])]
            else:
                self._emit(types.none, support.require_zero, tangent, message)


_LINEAR_KEYWORDS = ("fill_value", "values", "val", "start", "stop", "a", "x", "y", "object")


def _safe_multiply(tangent: Any, derivative: Any) -> Any:
    return support.safe_multiply(tangent, derivative)


def _times(tangent: Any, derivative: Any) -> Any:
    return tangent * derivative


def _plus(first: Any, second: Any) -> Any:
    return first + second


def _solution_tangent(by_arguments: Any, by_solution: Any) -> Any:
    return support.safe_multiply(by_arguments, -1.0 / by_solution)


def _zeros_for_list(items: Any) -> Any:
    return [type(item)(0) for item in items]


def _zeros_for_arrays(items: Any) -> Any:
    return [np.zeros_like(item) for item in items]
