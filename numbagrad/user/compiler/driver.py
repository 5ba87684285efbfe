"""From a user's function and a VariantSignature to its UserProgram, its Summary and its compiled code."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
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
from numbagrad.user.compiler import layouts, programs, sizes
from numbagrad.user.compiler.derivatives.custom import custom_rule
from numbagrad.user.compiler.derivatives.straight import cost
from numbagrad.user.compiler.frontend import Frontend, short_error
from numbagrad.user.compiler.inference import typing_flags
from numbagrad.user.compiler.lowering.control import Inlining
from numbagrad.user.compiler.lowering.statements import Lowering
from numbagrad.user.compiler.names import name_of
from numbagrad.user.compiler.procedure import Procedure
from numbagrad.user.compiler.programs import UserProgram
from numbagrad.user.compiler.resolution import overload_of
from numbagrad.user.compiler.ssa.aggregates import LISTS, Aggregate, Compound
from numbagrad.user.compiler.translator import Untranslatable
from numbagrad.user.compiler.vector_ops import NotVectorizable
from numbagrad.user.compiler.vectorizer import Vectorizer
from numbagrad.user.signatures import NumericType, ObjectType, Style, Summary, VariantSignature

_ASSUMED_ITERATIONS = 20  # for the cost of code with loops
_WIDE_FLOATS = {"float32": "float64", "complex64": "complex128"}
_WIDE_INTEGERS = dict.fromkeys("int8 int16 int32 uint8 uint16 uint32".split(), "int64")
_C_ORDER = {"F": "C", "A": "C"}
_FAILURES = (errors.NumbaError, errors.UnsupportedBytecodeError, Untranslatable)


class FunctionCompiler:
    """Compiles one user's function. Call its other methods within `session`."""

    def __init__(self, callee: Any) -> None:
        self._callee, self.name, self.frontend = callee, callee.__name__, Frontend()
        self.lowering = Lowering(self.frontend, custom_rule)
        self._programs: dict[Any, tuple[UserProgram, Procedure, list[int]]] = {}
        self._sweeps: dict[Any, tuple[UserProgram, UserProgram]] = {}

    @contextmanager
    def session(self) -> Iterator[FunctionCompiler]:
        """Holds the compilers' locks, and shortens Numba's errors."""
        with specializations.lock, global_compiler_lock, typing_flags():
            cpu_target.target_context.refresh()
            try:
                yield self
            except _FAILURES as error:
                raise short_error(error, self.name, self.lowering.builder.location) from None

    def read(self, kinds: tuple[Any, ...]) -> Procedure:
        if not callees.is_stub(original := self._callee.original):
            return self.frontend.read(self._callee, kinds)
        self.lowering.has_overloads = True
        return self.frontend.read(overload_of(original, kinds, ()) or self._callee, kinds)

    def _type_of(self, argument: Any, renamed: dict[str, str]) -> Any:
        if isinstance(argument, NumericType):
            scalar = getattr(types, renamed.get(argument.dtype, argument.dtype))
            return (
                types.Array(scalar, argument.rank, renamed.get(argument.layout, argument.layout))
                if argument.rank
                else scalar
            )
        if isinstance(argument, ObjectType):
            return argument.kind
        if isinstance(argument, tuple):
            return types.BaseTuple.from_types([self._type_of(each, renamed) for each in argument], type(argument))
        return self.frontend.type_of(argument)

    def _source(self, signature: VariantSignature) -> tuple[UserProgram, Procedure, list[int]]:
        """With the parameters that it updates. Floats are double, unless the code is valid only for those given."""
        key = id(signature.arguments), signature.style
        if key not in self._programs:
            try:
                found = self._in_c_order(signature, _WIDE_FLOATS)
            except errors.NumbaError:
                if not any(each.dtype in _WIDE_FLOATS for each in signature.operands):
                    raise
                found = self._in_c_order(signature, {})
            self._programs[key], self._programs[key, "alive"] = found, signature  # type: ignore[assignment]
        return self._programs[key]

    def _in_c_order(
        self, signature: VariantSignature, renamed: dict[str, str]
    ) -> tuple[UserProgram, Procedure, list[int]]:
        lowering, is_in_order = self.lowering, all(each.layout == "C" for each in signature.operands)
        if is_in_order or not layouts.layout_matters(lowering, lambda by: self._lowered(by, signature, renamed)[0]):
            return self._lowered(lowering, signature, renamed | _C_ORDER)
        found, procedure, updated = self._lowered(lowering, signature, renamed)
        steps = {k: x.steps for k, x in enumerate(signature.operands, len(signature.objects)) if x.steps}
        return layouts.taking_c_order(lowering, found, steps), procedure, updated

    def _lowered(
        self, lowering: Lowering, signature: VariantSignature, renamed: dict[str, str]
    ) -> tuple[UserProgram, Procedure, list[int]]:
        procedure = self.read(self._type_of(signature.arguments, renamed).types)
        _nesting(procedure.result, procedure.name, signature.style)
        kinds = [self._type_of(each, renamed) for each in (*signature.objects, *signature.operands)]
        updated: list[int] = []

        def body(*parameters: Aggregate) -> list[Aggregate]:
            objects, operands = iter(parameters), iter(parameters[len(signature.objects) :])

            def argument(x: Any) -> Aggregate:
                if isinstance(x, NumericType | ObjectType):
                    return next(operands if isinstance(x, NumericType) else objects)
                kind = self._type_of(x, renamed)
                return Compound(kind, tuple(map(argument, x))) if isinstance(x, tuple) else lowering.lifted(x, kind)

            result = Inlining(lowering, procedure, list(map(argument, signature.arguments))).run()
            if signature.style is Style.ELEMENTWISE and isinstance(result.type, types.Optional):
                lowering.builder.check(
                    result.parts[1], ValueError, f"{procedure.name} returned None for these arguments"
                )
                result = result.parts[0]
            return [
                x for each in (result, *(parameters[k] for k in updated)) for x in programs.flat_results(lowering, each)
            ]

        found = programs.program(lowering, procedure.name, kinds, body)
        if _is_in_place(signature, procedure):
            updated += [k for k in found.written() if k >= len(signature.objects)]
        return programs.program(lowering, procedure.name, kinds, body) if updated else found, procedure, updated

    def program(self, signature: VariantSignature) -> UserProgram:
        if not signature.derivations:
            return self._source(signature)[0]
        if (key := (id(signature.arguments), signature.style, signature.derivations)) not in self._programs:
            source, skipped = (
                self.program(signature._replace(derivations=signature.derivations[:-1])),
                len(signature.objects),
            )
            directions = [[k + skipped for k in positions] for positions in signature.derivations[-1]]
            self._programs[key] = programs.forward(self.lowering, source, directions), *self._source(signature)[1:]
        return self._programs[key][0]

    def sweeps(
        self, signature: VariantSignature, positions: Sequence[int], level: int
    ) -> tuple[UserProgram, UserProgram]:
        source, parameters = self.program(signature), tuple([k + len(signature.objects) for k in positions])
        if (key := (source.function, parameters, level)) not in self._sweeps:
            self._sweeps[key] = programs.reverse(self.lowering, source, parameters, level)
        return self._sweeps[key]

    def whole(self, signature: VariantSignature) -> UserProgram:
        """To run as it is: for an elementwise function, on vectors."""
        source = self.program(signature)
        if signature.style is Style.ELEMENTWISE:
            source = programs.for_each_element(self.lowering, source, len(signature.objects))
        return programs.finished(self.lowering, source)

    def summary(self, signature: VariantSignature) -> Summary:
        found, (_, procedure, updated), skipped = (
            self.program(signature),
            self._source(signature),
            len(signature.objects),
        )
        instructions, written = list(found.function.walk()), found.written()
        calls = [each.detail for each in instructions if each.kind == "call"]
        summary = Summary(
            nesting=_nesting(procedure.result, procedure.name, signature.style),
            inputs=[str(getattr(each, "dtype", each)) for each in found.parameters[skipped:]],
            outputs=[
                NumericType(str(getattr(each, "dtype", each)), getattr(each, "ndim", 0)) for each in found.results
            ],
            output_dtypes=self._output_dtypes(signature, found),
            shapes=sizes.formulas(found, skipped),
            written=[k - skipped for k in written if k >= skipped],
            written_objects=[k for k in written if k < skipped],
            updated=[k - skipped for k in updated],
            is_in_place=_is_in_place(signature, procedure),
            draws=any(each.draws for each in calls),
            is_foreign=any(not each.name for each in calls),
            has_threads=signature.style is Style.ELEMENTWISE
            or any(x.kind == "loop" and x.detail.is_parallel for x in instructions),
            is_cacheable=not self.lowering.has_overloads and all(each.name for each in calls),
        )
        if signature.style is not Style.ELEMENTWISE:
            return summary
        try:
            trial = self.dry_run(signature)
        except (NotVectorizable, TypeError):  # the latter from a Value, for an operation that its dtype lacks
            return summary
        # A loop may wait for a precision that float32 never reaches.
        needs_double = trial.has_loops or trial.needs_double or _asks_for_double(self._callee, procedure)
        work = cost(found.function) * (_ASSUMED_ITERATIONS if trial.has_loops else 1)
        return summary._replace(
            is_vectorizable=True,
            can_fail=bool(trial.errors),
            has_loops=trial.has_loops,
            needs_double=needs_double,
            cost=work,
        )

    def _output_dtypes(self, signature: VariantSignature, found: UserProgram) -> list[str]:
        """An integer result has the type that it would have if narrow integers came as int64."""
        names = [str(getattr(each, "dtype", each)) for each in found.results]
        if any("int" in each for each in names) and any(each.dtype in _WIDE_INTEGERS for each in signature.operands):
            with suppress(*_FAILURES):
                wide = self._lowered(self.lowering, signature, _WIDE_FLOATS | _WIDE_INTEGERS | _C_ORDER)[0].results
                for k, kind in enumerate(wide[: len(names)]):
                    names[k] = (
                        str(getattr(kind, "dtype", kind)) if "int" in names[k] and "int" in str(kind) else names[k]
                    )
        return names

    def dry_run(self, signature: VariantSignature) -> Vectorizer:
        """The Vectorizer, after it has emitted the body into a function that is thrown away."""
        function = self.program(signature).function
        draft = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), []), "draft")
        with emitting(ir.IRBuilder(draft.append_basic_block()), TargetInfo()):
            vectorizer = Vectorizer(dtypes.float64, 1)
            vectorizer.run(function, [vectorizer.zero(each.type) for each in function.body.parameters], vectorizer.mask)
        return vectorizer

    def emit(self, signature: VariantSignature, floats: DType, arguments: Sequence[Any], mask: Value) -> list[Value]:
        """The outputs, and the error's number."""
        return Vectorizer(floats, mask.lanes).run(self.program(signature).function, arguments, mask)


def _is_in_place(signature: VariantSignature, procedure: Procedure) -> bool:
    return signature.style is Style.IN_PLACE or (signature.style is Style.BY_RESULT and procedure.result == types.none)


def _nesting(kind: Any, name: str, style: Style) -> Any:
    """See Summary."""
    if isinstance(kind, types.BaseTuple):
        parts = [_nesting(each, name, style) for each in kind.types]
        return getattr(kind, "instance_class", tuple).__name__, getattr(kind, "fields", None), parts
    if isinstance(kind, types.Optional):
        return (
            _nesting(kind.type, name, style)
            if style is Style.ELEMENTWISE
            else ("optional", _nesting(kind.type, name, style))
        )
    if kind == types.none and style is not Style.ELEMENTWISE:
        return "none"
    if not isinstance(kind.dtype if isinstance(kind, types.Array | LISTS) else kind, types.Number | types.Boolean):
        raise TypeError(f"{name} must return numbers, arrays or tuples of those, not {kind}")
    return None


def _asks_for_double(callee: Any, procedure: Procedure) -> bool:
    """By its signatures, or by a cast."""
    declared = {kind for signature in callees.declared_signatures(callee) for kind in signature.args}
    casts = [
        each.op
        for own in procedure.with_callees()
        for each in own.statements()
        if name_of(each.op) == "cast" and own.types[each.target] == types.float64 and isinstance(each.arguments[0], str)
    ]
    return (types.float64 in declared and types.float32 not in declared) or any(each is not float for each in casts)
