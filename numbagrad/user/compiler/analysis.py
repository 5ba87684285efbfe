"""From a Variant to its Program, its Summary and its compiled code. Imported only when something must be compiled."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from llvmlite import ir
from numba.core import errors, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType
from numbagrad.kernels.values import TargetInfo, Value, emitting
from numbagrad.user import callees
from numbagrad.user.compiler import native
from numbagrad.user.compiler.lanes import Emitter
from numbagrad.user.compiler.names import name_of
from numbagrad.user.compiler.program import Block, Program, Raise, Return
from numbagrad.user.compiler.reading import Reader, explained
from numbagrad.user.compiler.tangents import Differentiator
from numbagrad.user.compiler.translating import Untranslatable, constant
from numbagrad.user.compiler.vocabulary import NeedsNumba
from numbagrad.user.variant import Numbers, Summary, Variant

_TURNS = 20  # a guess, for the cost of code with loops


class Analyst:
    def __init__(self) -> None:
        self._reader = Reader()
        self._differentiator = Differentiator(self._reader)
        self._entries: dict[Program, Program] = {}

    @contextmanager
    def explaining(self, name: str) -> Iterator[None]:
        with global_compiler_lock:
            cpu_target.target_context.refresh()
            try:
                yield
            except (errors.NumbaError, errors.UnsupportedBytecodeError, Untranslatable) as error:
                raise explained(error, name) from None

    def _type_of(self, argument: Any) -> Any:
        if isinstance(argument, Numbers):
            scalar = getattr(types, argument.dtype)
            return types.Array(scalar, argument.rank, "C") if argument.rank else scalar
        if isinstance(argument, tuple):
            return types.BaseTuple.from_types(list(map(self._type_of, argument)), type(argument))
        return self._reader.type_of(argument)

    def program(self, variant: Variant) -> Program:
        source = self._reader.read(variant.family.callee, tuple(map(self._type_of, variant.arguments)))
        program = self._entries.get(source) or self._entries.setdefault(source, _returning_something(source))
        for directions in variant.derivations:
            program = self._differentiator.derive(program, directions)
        return program

    def summary(self, variant: Variant) -> Summary:
        program, outputs = self.program(variant), []

        def nesting(kind: Any) -> Any:
            if isinstance(kind, types.BaseTuple):
                name = getattr(kind, "instance_class", tuple).__name__
                return name, getattr(kind, "fields", None), list(map(nesting, kind.types))
            scalar = kind.dtype if isinstance(kind, types.Array | types.List) else kind
            if not isinstance(scalar, types.Number | types.Boolean):
                hint = "; return the arrays that it writes to" if kind == types.none else ""
                raise TypeError(f"{program.name} must return numbers, arrays or tuples of those, not {kind}{hint}")
            outputs.append(Numbers(str(scalar), getattr(kind, "ndim", int(scalar is not kind))))
            return None

        functions = [each.op for callee in program.with_callees() for each in callee.statements()]
        is_storable = all(isinstance(op, Program | type) or name_of(op) for op in functions)
        summary = Summary(nesting(program.result), outputs, is_storable)
        try:
            trial = self.trial(variant)
        except (NeedsNumba, TypeError):  # the latter from a Value, for a kind of number that it has no way with
            return summary
        # A loop may wait for a precision that float32 never reaches.
        needs_double = trial.repeats or trial.needs_double or _is_declared_double(variant.family.callee)
        cost = trial.cost * (_TURNS if trial.repeats else 1)
        return summary._replace(has_lanes=True, can_fail=bool(trial.errors), needs_double=needs_double, cost=cost)

    def trial(self, variant: Variant) -> Emitter:
        """After emitting the body into a function that is thrown away."""
        program = self.program(variant)
        draft = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), []), "draft")
        with emitting(ir.IRBuilder(draft.append_basic_block()), TargetInfo()):
            emitter = Emitter(dtypes.float64, 1)
            emitter.run(program, [emitter.blank(program.types[name]) for name in program.parameters], emitter.mask)
        return emitter

    def emit(self, variant: Variant, floats: DType, arguments: Sequence[Any], mask: Value) -> list[Value]:
        """The outputs, and the error's number."""
        outputs, failure = Emitter(floats, mask.lanes).run(self.program(variant), arguments, mask)
        return [each.spread(mask.lanes) for each in (*outputs, failure)]

    def entry(self, variant: Variant, style: str, signature: Sequence[Any]) -> Callable[..., Any]:
        def describe() -> tuple[Program, str]:
            program = self.program(variant)
            names = [f"x{k}" for k in range(len(program.parameters))]
            if style == "once":
                return program, f"def ENTRY({', '.join(names)}):\n return PROGRAM({', '.join(names)})"
            paths = list(_paths(program.result, "result"))
            lines = [
                f"def ENTRY(start, stop, {', '.join([*names, *(f'y{k}' for k in range(len(paths)))])}):",
                " for i in range(start, stop):",
                f"  result = PROGRAM({', '.join(name + '[i]' * varying[k] for k, name in enumerate(names))})",
                *(f"  y{k}[i] = {path}" for k, path in enumerate(paths)),
            ]
            return program, "\n".join(lines)

        varying = [isinstance(each, Numbers) for each in signature[2 : -len(variant.summary.outputs)]]
        kinds = tuple([_without_callees(self._type_of(each)) for each in signature])
        return native.load(describe, kinds, f"{variant._key} {style}", variant.name, variant.summary.is_storable)


def _without_callees(kind: Any) -> Any:
    """A function that is passed is part of the Program, and None takes its place."""
    if isinstance(kind, types.BaseTuple):
        return types.BaseTuple.from_types(
            list(map(_without_callees, kind.types)), getattr(kind, "instance_class", None)
        )
    return types.none if hasattr(kind, "callee") else kind


def _paths(kind: Any, path: str) -> Iterator[str]:
    if not isinstance(kind, types.BaseTuple):
        yield path
    for number, part in enumerate(getattr(kind, "types", ())):
        yield from _paths(part, f"{path}[{number}]")


def _is_declared_double(callee: Any) -> bool:
    declared = {kind for signature in callees.declared_signatures(callee) for kind in signature.args}
    return types.float64 in declared and types.float32 not in declared


def _returning_something(program: Program) -> Program:
    """Where a function runs off its end on some path, that path is an error."""
    if not isinstance(program.result, types.Optional):
        return program
    error = Raise(ValueError, (constant(f"{program.name} returned None for these arguments"),))
    blocks = {
        label: Block(statements, error if isinstance(end, Return) and _is_none(program, statements, end) else end)
        for label, (statements, end) in program.blocks.items()
    }
    return replace(program, result=program.result.type, blocks=blocks)


def _is_none(program: Program, statements: Sequence[Any], end: Return) -> bool:
    sources = [each.arguments[0] for each in statements if each.target == end.value and each.op == "copy"]
    return any(program.type_of(each) == types.none for each in (end.value, *sources))
