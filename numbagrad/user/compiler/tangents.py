"""Forward-mode differentiation of a Program.

Beside each variable that may change with the inputs stands a tangent of the same type: beside an
array an array, beside a tuple a tuple. The original statements stay as they are, so the path is the
one that the function itself takes. Whatever has no rule checks, as it runs, that its tangents are zero.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba.core import errors, types

from numbagrad.user.compiler import rules, support
from numbagrad.user.compiler.names import name_of
from numbagrad.user.compiler.program import Block, Constant, Operand, Program, Return, Statement, has_floats, parts_of
from numbagrad.user.compiler.reading import Reader
from numbagrad.user.compiler.translating import Untranslatable, constant

Directions = tuple[tuple[int, ...], ...]  # for each, the positions of the parameters that have a tangent
Tangents = dict[str, str]  # of one direction, by variable


def is_writable(kind: Any) -> bool:
    """Such a variable always has a tangent, as it may be written through another name."""
    if isinstance(kind, types.Array | types.List):
        return has_floats(kind) and kind.mutable
    return isinstance(kind, types.BaseTuple | types.Optional) and any(map(is_writable, parts_of(kind)))


def _tangent_type(kind: Any) -> Any:
    if isinstance(kind, types.BaseTuple):
        return types.BaseTuple.from_types(list(map(_tangent_type, kind.types)))
    return kind.copy(readonly=False) if isinstance(kind, types.Array) else kind


class Differentiator:
    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self._derived: dict[tuple[Program, Directions], Program] = {}

    def derive(self, program: Program, directions: Directions) -> Program:
        """It takes the tangents after the arguments, and returns `(result, its tangent in each direction...)`."""
        if (program, directions) not in self._derived:
            result = types.BaseTuple.from_types([program.result, *[_tangent_type(program.result)] * len(directions)])
            derived = Program(program.name, list(program.parameters), result, dict(program.types))
            self._derived[program, directions] = derived  # first, as it may call itself
            try:
                _Derivation(self, program, derived, directions).write()
            except BaseException:
                self._derived.clear()  # of others that call this one, too
                raise
        return self._derived[program, directions]


class _Derivation:
    def __init__(self, owner: Differentiator, source: Program, derived: Program, directions: Directions) -> None:
        self._owner, self._source, self._program = owner, source, derived
        self._statements: list[Statement] = []
        self._place = ""
        self._directions = [self._tangent_variables(positions) for positions in directions]
        for tangents, positions in zip(self._directions, directions, strict=True):
            derived.parameters += [tangents[source.parameters[position]] for position in positions]

    def _tangent_variables(self, positions: Sequence[int]) -> Tangents:
        source = self._source
        active = {source.parameters[position] for position in positions}
        active |= {each.target for each in source.statements() if is_writable(source.types[each.target])}
        carriers = [
            each
            for each in source.statements()
            if has_floats(source.types[each.target]) and name_of(each.op) not in rules.LOCALLY_CONSTANT
        ]
        while reached := {each.target for each in carriers if not active.isdisjoint(each.arguments)} - active:
            active |= reached
        return {
            name: self._program.new_variable(_tangent_type(kind))
            for name, kind in source.types.items()
            if name in active
        }

    def write(self) -> None:
        for label, (statements, end) in self._source.blocks.items():
            self._statements = []
            for statement in statements:
                self._place = statement.place
                self._statement(statement)
            if isinstance(end, Return):
                tangents = [self._tangent(end.value, each) for each in self._directions]
                end = Return(self._emit(self._program.result, "tuple", end.value, *tangents))
            self._program.blocks[label] = Block(self._statements, end)

    # Writing statements

    def _emit(self, target: Any, op: Any, *arguments: Operand, keywords: tuple[str, ...] = ()) -> str:
        """`target` is a variable, or the type of a new one."""
        name = target if isinstance(target, str) else self._program.new_variable(target)
        self._statements.append(Statement(name, op, arguments, keywords, self._place))
        return name

    def _apply(self, rule: rules.Rule, *arguments: Operand) -> Operand:
        """A rule without branches is written out in place, which saves compiling it apart."""
        program = self._owner.reader.read(rule, tuple(map(self._program.type_of, arguments)))
        (statements, end), *others = program.blocks.values()
        if others or not isinstance(end, Return):
            return self._emit(program.result, program, *arguments)
        names: dict[Operand, Operand] = dict(zip(program.parameters, arguments, strict=True))
        for target, op, operands, keywords, _ in statements:
            given = [names.get(each, each) for each in operands]
            names[target] = (
                given[0] if op == "copy" else self._emit(program.types[target], op, *given, keywords=keywords)
            )
        return names.get(end.value, end.value)

    def _parts(self, value: Operand) -> list[str]:
        kinds = enumerate(self._program.type_of(value).types)
        return [self._emit(kind, operator.getitem, value, constant(k)) for k, kind in kinds]

    def _tangent(self, value: Operand, tangents: Tangents) -> Operand:
        return tangents[value] if isinstance(value, str) and value in tangents else self._zero(value)

    def _zero(self, value: Operand) -> Operand:
        """Integers get one too, as they may be converted. What is no number stands for itself."""
        kind = self._program.type_of(value)
        kind = kind.type if isinstance(kind, types.Optional) and isinstance(kind.type, types.Number) else kind
        if isinstance(kind, types.Number | types.Boolean):
            return Constant(kind.cast_python_value(0), kind)
        if isinstance(kind, types.BaseTuple):
            return self._emit(_tangent_type(kind), "tuple", *map(self._zero, self._parts(value)))
        if isinstance(kind, types.Array):
            return self._emit(_tangent_type(kind), np.zeros_like, value)
        if isinstance(kind, types.List) and isinstance(kind.dtype, types.Number | types.Array):
            return self._apply(_zeros_for_list if isinstance(kind.dtype, types.Number) else _zeros_for_arrays, value)
        if has_floats(kind) or isinstance(kind, types.IteratorType | types.List):
            raise Untranslatable(f"the derivative of a {kind} is not supported", self._place)
        return value

    # Differentiating them

    def _statement(self, statement: Statement) -> None:
        moving = [
            each for each in self._directions if not each.keys().isdisjoint((statement.target, *statement.arguments))
        ]
        if moving and isinstance(statement.op, Program) and statement.op.own_derivative is None:
            self._call(statement, moving)
            return
        self._statements.append(statement)
        slopes: dict[int, Operand] = {}  # shared between directions
        for tangents in moving:
            tangent = self._tangent_of(statement, tangents, slopes)
            if statement.target in tangents:
                self._emit(tangents[statement.target], "copy", tangent or self._zero(statement.target))

    def _call(self, statement: Statement, moving: list[Tangents]) -> None:
        callee, arguments = statement.op, statement.arguments
        kinds = [callee.types[name] for name in callee.parameters]
        directions = tuple(
            tuple(
                [k for k, kind in enumerate(kinds) if is_writable(kind) or (arguments[k] in each and has_floats(kind))]
            )
            for each in moving
        )
        given = [self._tangent(arguments[k], each) for each, ks in zip(moving, directions, strict=True) for k in ks]
        derived = self._owner.derive(callee, directions)
        result, *results = self._parts(self._emit(derived.result, derived, *arguments, *given))
        self._emit(statement.target, "copy", result)
        for tangents, tangent in zip(moving, results, strict=True):
            if statement.target in tangents:
                self._emit(tangents[statement.target], "copy", tangent)

    def _tangent_of(self, statement: Statement, tangents: Tangents, slopes: dict[int, Operand]) -> Operand | None:
        """None for zero."""
        target, op, arguments, keywords, _ = statement
        name, result = name_of(op), self._program.types[target]
        moved = [k for k, each in enumerate(arguments) if each in tangents]
        is_effect = result == types.none or name == "view"  # bits that pass as integers would escape us
        if name in rules.LOCALLY_CONSTANT or not (has_floats(result) or is_effect):
            return None
        if isinstance(result, types.BaseTuple | types.List) and name in ("add", "mul"):  # joining and repeating
            name = "extend" if name == "add" else "imul"
        if name in rules.LINEAR or hasattr(op, "_fields"):
            return self._linear(statement, rules.LINEAR.get(name, rules.EVERY), tangents)
        if not moved:
            return None
        if isinstance(op, Program):
            return self._by_equation(statement, moved, tangents)
        try:
            if (
                not keywords
                and has_floats(result)
                and (found := self._by_rule(statement, name, moved, tangents, slopes))
            ):
                return found
        except errors.NumbaError:  # the rule is not for these types
            pass
        return self._forbid(statement, moved, tangents)

    def _by_rule(
        self, statement: Statement, name: str, moved: list[int], tangents: Tangents, slopes: dict[int, Operand]
    ) -> Operand | None:
        target, op, arguments, _, _ = statement
        kind = self._program.type_of(arguments[0])
        is_complex = isinstance(getattr(kind, "dtype", kind), types.Complex)
        rule = (rules.COMPLEX_TANGENTS.get(name) if is_complex else None) or rules.TANGENTS.get((name, len(arguments)))
        if rule is not None:
            return self._apply(rule, *arguments, target, *(self._tangent(each, tangents) for each in arguments))
        terms: list[Operand] = []
        if name in rules.BILINEAR and max(moved) < 2 <= len(arguments):
            for k in moved:
                changed = (*arguments[:k], self._tangent(arguments[k], tangents), *arguments[k + 1 :])
                terms.append(self._emit(self._program.types[target], op, *changed))
        elif len(rules.SLOPES.get(name, ())) == len(arguments):
            for k in moved:
                slope, tangent = rules.SLOPES[name][k], self._tangent(arguments[k], tangents)
                if callable(slope):
                    slopes[k] = slopes.get(k) or self._apply(slope, *arguments, target)
                    terms.append(self._apply(_scaled, tangent, slopes[k]))
                elif slope is not None:
                    terms.append(tangent if slope == 1 else self._apply(_times, tangent, constant(slope)))
            if not terms or isinstance(self._program.types[target], types.Array):
                terms.append(self._zero(target))  # which broadcasts the sum, and gives it memory of its own
        while len(terms) > 1:
            terms.append(self._apply(_plus, terms.pop(), terms.pop()))
        return terms[0] if terms else None

    def _linear(self, statement: Statement, positions: Sequence[int], tangents: Tangents) -> Operand | None:
        target, op, arguments, keywords, _ = statement
        if (fields := getattr(op, "_fields", None)) is not None:  # the tangent of a named tuple is a plain one
            by_field = dict(zip((*fields[: len(arguments) - len(keywords)], *keywords), arguments, strict=True))
            op, arguments, keywords = "tuple", tuple([by_field[name] for name in fields]), ()
        if op is operator.mul and isinstance(self._program.type_of(arguments[1]), types.List):
            positions = (1,)
        names = [None] * (len(arguments) - len(keywords)) + list(keywords)
        linear = [k for k, name in enumerate(names) if (name in _LINEAR_KEYWORDS if name else k in positions)]
        is_shape_only = name_of(op) in ("full_like", "where")
        if others := [
            k for k, each in enumerate(arguments) if each in tangents and k not in linear and (k or not is_shape_only)
        ]:
            self._forbid(statement, others, tangents)
        if self._program.types[target] == types.none and arguments[0] not in tangents:  # a store
            container = self._program.type_of(arguments[0])
            is_rounded = isinstance(container, types.Array | types.List) and isinstance(
                container.dtype, types.Integer | types.Boolean
            )
            return (
                None
                if is_rounded
                else self._forbid(statement, [k for k in linear if arguments[k] in tangents], tangents)
            )
        if not any(arguments[k] in tangents for k in linear) and op not in ("list", "tuple"):
            return None
        given = [self._tangent(each, tangents) if k in linear else each for k, each in enumerate(arguments)]
        return self._emit(_tangent_type(self._program.types[target]), op, *given, keywords=keywords)

    def _by_equation(self, statement: Statement, moved: list[int], tangents: Tangents) -> Operand | None:
        """For a solver: as its equation goes on holding, the root's motion makes up for that of the arguments."""
        target, solver, arguments, _, _ = statement
        if isinstance(solver.own_derivative, str):
            return self._forbid(statement, moved, tangents, solver.own_derivative)
        kinds = [solver.types[name] for name in solver.parameters]
        always = [k for k, kind in enumerate(kinds) if is_writable(kind)]
        moved = sorted({*always, *(k for k in moved if has_floats(kinds[k]))})
        derived = self._owner.derive(
            solver.own_derivative, ((0, *[k + 1 for k in always]), tuple([k + 1 for k in moved]))
        )
        still, moving = (
            [self._zero(arguments[k]) for k in always],
            [self._tangent(arguments[k], tangents) for k in moved],
        )
        _, slope, push = self._parts(
            self._emit(derived.result, derived, target, *arguments, constant(1.0), *still, *moving)
        )
        return self._apply(_making_up, push, slope)

    def _forbid(self, statement: Statement, positions: list[int], tangents: Tangents, cause: str = "") -> Any:
        op = statement.op
        cause = (
            cause
            or f"no derivative is known for {op if isinstance(op, str) else getattr(op, '__name__', op)} in this form"
        )
        message = constant(
            f"cannot differentiate {self._source.name}: {cause}\n  at {statement.place}\nWrite that line with other "
            "functions, or give the outermost function a derivative with `.defvjp`."
        )
        pending = [self._tangent(statement.arguments[k], tangents) for k in positions]
        while pending:
            if isinstance(self._program.type_of(tangent := pending.pop()), types.BaseTuple):
                pending += [part for part in self._parts(tangent) if has_floats(self._program.types[part])]
            else:
                self._emit(types.none, support.forbid, tangent, message)


_LINEAR_KEYWORDS = ("fill_value", "values", "val", "start", "stop", "a", "x", "y", "object")


def _scaled(tangent: Any, slope: Any) -> Any:
    return support.scaled(tangent, slope)


def _times(tangent: Any, slope: Any) -> Any:
    return tangent * slope


def _plus(first: Any, second: Any) -> Any:
    return first + second


def _making_up(push: Any, slope: Any) -> Any:
    return support.scaled(push, -1.0 / slope)


def _zeros_for_list(items: Any) -> Any:
    return [type(item)(0) for item in items]


def _zeros_for_arrays(items: Any) -> Any:
    return [np.zeros_like(item) for item in items]
