"""From a user's function and a VariantSignature to its Procedure, its Summary and its compiled code."""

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
from numbagrad.kernels import specializations
from numbagrad.kernels.values import TargetInfo, Value, emitting
from numbagrad.user import callees
from numbagrad.user.compiler import numba_backend
from numbagrad.user.compiler.forward_mode import Differentiator
from numbagrad.user.compiler.frontend import Frontend, short_error
from numbagrad.user.compiler.inference import UserFunctionType
from numbagrad.user.compiler.names import name_of
from numbagrad.user.compiler.procedure import BasicBlock, Procedure, Raise, Return, Statement
from numbagrad.user.compiler.translator import Untranslatable, typed_const
from numbagrad.user.compiler.vector_ops import NotVectorizable
from numbagrad.user.compiler.vectorizer import Vectorizer
from numbagrad.user.signatures import NumericType, Summary, VariantSignature

_ASSUMED_ITERATIONS = 20  # for the cost of code with loops


class FunctionCompiler:
    """Compiles one user's function. Call its other methods within `session`."""

    def __init__(self, callee: Any) -> None:
        self._callee, self._frontend = callee, Frontend()
        self._differentiator = Differentiator(self._frontend)
        self._roots: dict[Procedure, Procedure] = {}

    @contextmanager
    def session(self) -> Iterator[FunctionCompiler]:
        """Holds the compilers' locks, and shortens Numba's errors."""
        with specializations.lock, global_compiler_lock:
            cpu_target.target_context.refresh()
            try:
                yield self
            except (errors.NumbaError, errors.UnsupportedBytecodeError, Untranslatable) as error:
                raise short_error(error, self._callee.__name__) from None

    def _type_of(self, argument: Any) -> Any:
        if isinstance(argument, NumericType):
            scalar = getattr(types, argument.dtype)
            return types.Array(scalar, argument.rank, "C") if argument.rank else scalar
        if isinstance(argument, tuple):
            return types.BaseTuple.from_types(list(map(self._type_of, argument)), type(argument))
        return self._frontend.type_of(argument)

    def _procedure(self, signature: VariantSignature) -> Procedure:
        source = self._frontend.read(self._callee, tuple(map(self._type_of, signature.arguments)))
        procedure = self._roots.get(source) or self._roots.setdefault(source, _without_none_result(source))
        for directions in signature.derivations:
            procedure = self._differentiator.derive(procedure, directions)
        return procedure

    def summary(self, signature: VariantSignature) -> Summary:
        procedure, outputs = self._procedure(signature), []

        def nesting(kind: Any) -> Any:
            if isinstance(kind, types.BaseTuple):
                name = getattr(kind, "instance_class", tuple).__name__
                return name, getattr(kind, "fields", None), list(map(nesting, kind.types))
            scalar = kind.dtype if isinstance(kind, types.Array | types.List) else kind
            if not isinstance(scalar, types.Number | types.Boolean):
                hint = "; return the arrays that it writes to" if kind == types.none else ""
                raise TypeError(f"{procedure.name} must return numbers, arrays or tuples of those, not {kind}{hint}")
            outputs.append(NumericType(str(scalar), getattr(kind, "ndim", int(scalar is not kind))))
            return None

        functions = [each.op for callee in procedure.with_callees() for each in callee.statements()]
        is_cacheable = all(isinstance(op, Procedure | type) or name_of(op) for op in functions)
        summary = Summary(nesting(procedure.result), outputs, is_cacheable)
        try:
            trial = self.dry_run(signature)
        except (NotVectorizable, TypeError):  # the latter from a Value, for an operation that its dtype lacks
            return summary
        # A loop may wait for a precision that float32 never reaches.
        needs_double = trial.has_loops or trial.needs_double or _is_declared_double(self._callee)
        cost = trial.cost * (_ASSUMED_ITERATIONS if trial.has_loops else 1)
        return summary._replace(is_vectorizable=True, can_fail=bool(trial.errors), needs_double=needs_double, cost=cost)

    def dry_run(self, signature: VariantSignature) -> Vectorizer:
        """The Vectorizer, after it has emitted the body into a function that is thrown away."""
        procedure = self._procedure(signature)
        draft = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), []), "draft")
        with emitting(ir.IRBuilder(draft.append_basic_block()), TargetInfo()):
            vectorizer = Vectorizer(dtypes.float64, 1)
            arguments = [vectorizer.zero_value(procedure.types[name]) for name in procedure.parameters]
            vectorizer.run(procedure, arguments, vectorizer.mask)
        return vectorizer

    def emit(self, signature: VariantSignature, floats: DType, arguments: Sequence[Any], mask: Value) -> list[Value]:
        """The outputs, and the error's number."""
        outputs, failure = Vectorizer(floats, mask.lanes).run(self._procedure(signature), arguments, mask)
        return [each.spread(mask.lanes) for each in (*outputs, failure)]

    def entry_point(self, signature: VariantSignature, summary: Summary, key: str, is_loop: bool) -> Callable[..., Any]:
        """Compiled by Numba. It takes the parameters, with None for each that is a function.

        A loop takes `start, stop`, the parameters with a vector for each number, and a vector for each output.
        """
        parameters = signature.parameters

        def describe() -> tuple[Procedure, str]:
            procedure = self._procedure(signature)
            names = [f"x{k}" for k in range(len(parameters))]
            if not is_loop:
                return procedure, f"def ENTRY({', '.join(names)}):\n return PROCEDURE({', '.join(names)})"
            paths = list(_paths(procedure.result, "result"))
            elements = [f"x{k}[i]" if isinstance(each, NumericType) else f"x{k}" for k, each in enumerate(parameters)]
            lines = [
                f"def ENTRY(start, stop, {', '.join([*names, *(f'y{k}' for k in range(len(paths)))])}):",
                " for i in range(start, stop):",
                f"  result = PROCEDURE({', '.join(elements)})",
                *(f"  y{k}[i] = {path}" for k, path in enumerate(paths)),
            ]
            return procedure, "\n".join(lines)

        vectors = [x._replace(rank=1) if isinstance(x, NumericType) else x for x in (*parameters, *summary.outputs)]
        kinds = tuple([_without_callees(self._type_of(each)) for each in ([0, 0, *vectors] if is_loop else parameters)])
        return numba_backend.load_or_compile(
            describe, kinds, f"{key} {is_loop}", self._callee.__name__, summary.is_cacheable
        )


def _without_callees(kind: Any) -> Any:
    """A function that is passed is part of the Procedure, and None takes its place."""
    if isinstance(kind, types.BaseTuple):
        return types.BaseTuple.from_types(
            list(map(_without_callees, kind.types)), getattr(kind, "instance_class", None)
        )
    return types.none if isinstance(kind, UserFunctionType) else kind


def _paths(kind: Any, path: str) -> Iterator[str]:
    if not isinstance(kind, types.BaseTuple):
        yield path
    for number, part in enumerate(getattr(kind, "types", ())):
        yield from _paths(part, f"{path}[{number}]")


def _is_declared_double(callee: Any) -> bool:
    declared = {kind for signature in callees.declared_signatures(callee) for kind in signature.args}
    return types.float64 in declared and types.float32 not in declared


def _without_none_result(procedure: Procedure) -> Procedure:
    """Where a function runs off its end on some path, that path is an error."""
    if not isinstance(procedure.result, types.Optional):
        return procedure
    error = Raise(ValueError, (typed_const(f"{procedure.name} returned None for these arguments"),))
    blocks = {
        label: BasicBlock(
            statements, error if isinstance(end, Return) and _is_none(procedure, statements, end) else end
        )
        for label, (statements, end) in procedure.blocks.items()
    }
    return replace(procedure, result=procedure.result.type, blocks=blocks)


def _is_none(procedure: Procedure, statements: Sequence[Statement], end: Return) -> bool:
    sources = [each.arguments[0] for each in statements if each.target == end.value and each.op == "copy"]
    return any(procedure.type_of(each) == types.none for each in (end.value, *sources))
