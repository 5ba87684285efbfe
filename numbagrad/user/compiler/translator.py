"""Numba's typed IR of one function, as the statements of a Procedure."""

from __future__ import annotations

import functools
import linecache
import operator
from collections import Counter
from typing import Any, Protocol

from numba import literal_unroll, literally, typed
from numba.core import errors, ir, types
from numba.core.registry import cpu_target

from numbagrad.user.compiler.inference import UserFunctionType
from numbagrad.user.compiler.procedure import (
    ArrayExpression,
    Atom,
    BasicBlock,
    Const,
    Jump,
    Procedure,
    Raise,
    Return,
    Statement,
)

_REFUSED = {
    "build_map": "a dict of several types",
    "build_set": "a set",
    "typed_getitem": "`literal_unroll` over several types",
}
_SYNTAX = {"cast": "copy", "getiter": "iter", "iternext": "next", "pair_first": "item", "pair_second": "has_item"}


class Untranslatable(Exception):
    """Its arguments are the cause and the location."""


class CalleeResolver(Protocol):
    """What the translator needs from the front end, for calls of other users' functions."""

    def bind(self, callee: Any, arguments: Any, keywords: dict[str, Any]) -> list[Any]: ...

    def read(self, callee: Any, arguments: tuple[Any, ...]) -> Procedure: ...


def location_of(file: str, line: int) -> str:
    text = linecache.getline(file, line).strip()
    return f"{file}:{line}" + (f" (`{text}`)" if text else "")


def typed_const(value: Any) -> Const:
    try:
        return Const(value, cpu_target.typing_context.resolve_value_type(value))
    except (ValueError, errors.NumbaError):
        raise errors.TypingError(f"Numba has no type for a {type(value).__name__}") from None


def _is_unset(value: Any) -> bool:
    """What a variable holds on a path that never assigns it."""
    return isinstance(value, ir.Expr) and value.op in ("null", "undef")


class Translator:
    def __init__(
        self,
        resolver: CalleeResolver,
        procedure: Procedure,
        function_ir: Any,
        typemap: dict[str, Any],
        arguments: tuple[Any, ...],
    ) -> None:
        self._resolver, self._procedure, self._blocks, self._typemap = resolver, procedure, function_ir.blocks, typemap
        procedure.parameters = [procedure.new_variable(kind) for kind in arguments]
        assignments = [each for block in self._blocks.values() for each in block.find_insts(ir.Assign)]
        counts = Counter(each.target.name for each in assignments)
        self._single_definitions = {
            each.target.name: each.value for each in assignments if counts[each.target.name] == 1
        }
        self._names: dict[str, str] = {}
        self._statements: list[Statement] = []
        self._location = ""

    def translate(self) -> None:
        for label in sorted(self._blocks):
            self._statements = []
            for instruction in self._blocks[label].body:
                self._location = location_of(instruction.loc.filename, instruction.loc.line)
                if instruction.is_terminator:
                    self._procedure.blocks[label] = BasicBlock(self._statements, self._end(instruction))
                else:
                    self._instruction(instruction)
        self._join_blocks()

    def _join_blocks(self) -> None:
        """Those that only follow each other. A long loop's step is then in its first block, as a short one's is."""
        blocks = self._procedure.blocks
        jumps = Counter(label for _, end in blocks.values() if isinstance(end, Jump) for label in end.labels)
        jumps[next(iter(blocks))] += 1
        for label in list(blocks):
            while (
                label in blocks and isinstance(end := blocks[label].end, Jump) and [jumps[k] for k in end.labels] == [1]
            ):
                following = blocks.pop(end.labels[0])
                blocks[label] = BasicBlock(blocks[label].statements + following.statements, following.end)

    def _refuse(self, what: str) -> Untranslatable:
        return Untranslatable(f"{what} is not supported", self._location)

    def _operand(self, variable: Any) -> Atom:
        definition, kind = self._single_definitions.get(variable.name), self._typemap[variable.name]
        if isinstance(kind, UserFunctionType):  # its type says all
            return Const(None, kind)
        if isinstance(definition, ir.Const | ir.Global | ir.FreeVar):
            return Const(definition.value, types.unliteral(kind))
        if (
            isinstance(definition, ir.Var)
            and self._typemap[definition.name] == kind
            and isinstance(self._single_definitions.get(definition.name), ir.Const | ir.Global)
        ):
            return self._operand(definition)
        if variable.name not in self._names:
            self._names[variable.name] = self._procedure.new_variable(types.unliteral(kind))
        return self._names[variable.name]

    def _emit(self, target: Any, op: Any, *arguments: Atom, keywords: tuple[str, ...] = ()) -> str:
        """`target` is a variable, or the type of a new one."""
        name = target if isinstance(target, str) else self._procedure.new_variable(target)
        self._statements.append(Statement(name, op, arguments, keywords, self._location))
        return name

    def _end(self, end: Any) -> Jump | Return | Raise:
        if isinstance(end, ir.Jump):
            return Jump((end.target,))
        if isinstance(end, ir.Branch):
            return Jump((end.truebr, end.falsebr), self._operand(end.cond))
        if isinstance(end, ir.Return):
            return Return(self._operand(end.value))
        if isinstance(end, ir.StaticRaise | ir.DynamicRaise) and end.exc_class is not None:
            given = end.exc_args or ()
            return Raise(
                end.exc_class, tuple([self._operand(x) if isinstance(x, ir.Var) else typed_const(x) for x in given])
            )
        raise self._refuse("this form of `raise`")

    def _instruction(self, instruction: Any) -> None:
        operand = self._operand
        if isinstance(instruction, ir.Assign):
            is_leftover = isinstance(self._typemap.get(instruction.target.name), types.ContextManager | None)
            if not is_leftover and isinstance(target := operand(instruction.target), str):
                self._assignment(target, instruction.value)
        elif isinstance(instruction, ir.SetItem | ir.StaticSetItem):
            key = getattr(instruction, "index_var", instruction.index)
            index = typed_const(instruction.index) if isinstance(instruction.index, str) else operand(key)
            self._emit(types.none, operator.setitem, operand(instruction.target), index, operand(instruction.value))
        elif isinstance(instruction, ir.SetAttr) and isinstance(self._typemap[instruction.target.name], types.Record):
            field = typed_const(instruction.attr)
            self._emit(types.none, operator.setitem, operand(instruction.target), field, operand(instruction.value))
        elif isinstance(instruction, ir.DelItem):
            self._emit(types.none, operator.delitem, operand(instruction.target), operand(instruction.index))
        elif isinstance(instruction, ir.Print):
            self._emit(types.none, print, *map(operand, instruction.args))
        elif not isinstance(instruction, ir.Del | ir.PopBlock):
            raise self._refuse("assigning this attribute" if isinstance(instruction, ir.SetAttr) else "this statement")

    def _assignment(self, target: str, value: Any) -> None:
        if isinstance(value, ir.Arg):
            self._emit(target, "copy", self._procedure.parameters[value.index])
        elif isinstance(value, ir.Var):
            if not _is_unset(self._single_definitions.get(value.name)):
                self._emit(target, "copy", self._operand(value))
        elif isinstance(value, ir.Const | ir.Global | ir.FreeVar):
            self._emit(target, "copy", typed_const(value.value))
        elif not isinstance(value, ir.Expr):
            raise self._refuse("`yield`")
        elif not _is_unset(value):
            self._expression(target, value)

    def _expression(self, target: str, expression: Any) -> None:
        operand, kind = self._operand, expression.op
        if kind in _SYNTAX:
            self._emit(target, _SYNTAX[kind], operand(expression.value))
        elif kind == "unary":
            self._emit(target, expression.fn, operand(expression.value))
        elif kind == "binop":
            self._emit(target, expression.fn, operand(expression.lhs), operand(expression.rhs))
        elif kind == "inplace_binop":
            is_mutable = getattr(self._typemap[expression.lhs.name], "mutable", False)
            is_in_place = is_mutable or isinstance(self._typemap[expression.lhs.name], types.Optional)
            op = expression.fn if is_in_place else expression.immutable_fn
            self._emit(target, op, operand(expression.lhs), operand(expression.rhs))
        elif kind == "arrayexpr":
            arguments: list[Atom] = []
            self._emit(target, ArrayExpression(self._tree(expression.expr, arguments)), *arguments)
        elif kind in ("build_tuple", "build_list"):
            self._emit(target, kind.removeprefix("build_"), *map(operand, expression.items))
        elif kind == "build_map" and isinstance(self._procedure.types[target], types.DictType):
            entries = self._emit(self._procedure.types[target], typed.Dict)
            for key, value in expression.items:
                self._emit(types.none, operator.setitem, entries, operand(key), operand(value))
            self._emit(target, "copy", entries)
        elif kind == "exhaust_iter":
            is_tuple = isinstance(self._typemap[expression.value.name], types.BaseTuple)
            self._emit(target, "copy" if is_tuple else "unpack", operand(expression.value))
        elif kind in ("getitem", "static_getitem"):
            is_static = kind == "static_getitem" and (
                expression.index_var is None or type(expression.index) in (int, str)
            )
            index = (
                typed_const(expression.index)
                if is_static
                else operand(expression.index if kind == "getitem" else expression.index_var)
            )
            self._emit(target, operator.getitem, operand(expression.value), index)
        elif kind == "getattr":
            self._attribute(target, operand(expression.value), expression.attr)
        elif kind == "call":
            self._call(target, expression)
        else:
            raise self._refuse(_REFUSED.get(kind, f"`{kind}`"))

    def _tree(self, expression: Any, arguments: list[Atom]) -> Any:
        if isinstance(expression, tuple):
            return expression[0], [self._tree(each, arguments) for each in expression[1]]
        atom = self._operand(expression) if isinstance(expression, ir.Var) else typed_const(expression.value)
        arguments += [] if atom in arguments else [atom]
        return arguments.index(atom)

    def _attribute(self, target: str, owner: Atom, name: str) -> None:
        fields = getattr(self._procedure.type_of(owner), "fields", ())
        if isinstance(self._procedure.type_of(owner), types.BaseNamedTuple) and name in fields:
            self._emit(target, operator.getitem, owner, typed_const(fields.index(name)))
        elif not isinstance(self._procedure.types[target], types.BoundFunction):  # its call will name it
            self._emit(target, f".{name}", owner)

    def _call(self, target: str, call: Any) -> None:
        arguments, keywords = [*map(self._operand, call.args)], {name: self._operand(x) for name, x in call.kws}
        if call.vararg is not None:
            packed = self._operand(call.vararg)
            parts = enumerate(self._procedure.type_of(packed).types)
            arguments += [self._emit(kind, operator.getitem, packed, typed_const(k)) for k, kind in parts]
        function, kind = self._operand(call.func), self._typemap[call.func.name]
        if isinstance(kind, UserFunctionType):
            self._call_user(target, kind.callee, arguments, keywords)
            return
        op: Any
        if isinstance(kind, types.BoundFunction):
            method = self._single_definitions.get(call.func.name)
            while isinstance(method, ir.Var):
                method = self._single_definitions.get(method.name)
            if not isinstance(method, ir.Expr) or method.op != "getattr":
                raise self._refuse("a method that is kept in a variable")
            op, arguments = f".{method.attr}()", [self._operand(method.value), *arguments]
            op = operator.setitem if op == ".__setitem__()" else op  # as a dict comprehension has it
        elif isinstance(function, Const):
            op = function.value
        else:
            op, arguments = "call", [function, *arguments]
        if op is literal_unroll or op is literally:
            op = "copy"
        if getattr(op, "__module__", "") == "numba.core.unsafe.eh":
            raise self._refuse("`try`")
        if isinstance(op, type) and issubclass(op, BaseException):  # the `raise` has its class and arguments
            return
        if (op is min or op is max) and len(arguments) > 2:
            result = self._procedure.types[target]
            arguments = [functools.reduce(lambda a, b: self._emit(result, op, a, b), arguments[:-1]), arguments[-1]]
        self._emit(target, op, *arguments, *keywords.values(), keywords=tuple(keywords))

    def _call_user(self, target: str, callee: Any, arguments: list[Atom], keywords: dict[str, Atom]) -> None:
        def packed(items: list[Atom]) -> Atom:
            return self._emit(types.BaseTuple.from_types([*map(self._procedure.type_of, items)]), "tuple", *items)

        bound = [
            packed(each) if isinstance(each, list) else each
            for each in self._resolver.bind(callee, arguments, keywords)
        ]
        self._emit(target, self._resolver.read(callee, tuple(map(self._procedure.type_of, bound))), *bound)
