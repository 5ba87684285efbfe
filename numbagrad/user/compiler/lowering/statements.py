"""Lowers one operation on aggregates: a call of a Procedure, a primitive, or else a call that is left to Numba."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from numba.core import types

from numbagrad.user import callees
from numbagrad.user.compiler.frontend import Frontend
from numbagrad.user.compiler.lowering import arithmetic, iteration, primitives, stencils, syntax
from numbagrad.user.compiler.lowering.basic import BasicLowering
from numbagrad.user.compiler.lowering.control import Inlining
from numbagrad.user.compiler.lowering.effects import call_name
from numbagrad.user.compiler.lowering.flow import flow_of
from numbagrad.user.compiler.procedure import Const, Procedure
from numbagrad.user.compiler.resolution import overload_of
from numbagrad.user.compiler.ssa.aggregates import (
    Aggregate,
    all_assembled,
    assembled,
    leaf_types,
    leaves,
    split,
    tuple_of,
)
from numbagrad.user.compiler.ssa.aliasing import Aliasing, references
from numbagrad.user.compiler.ssa.ir import (
    Callee,
    Subroutine,
)

_TAKING_NONE = frozenset("is_ is_not eq ne slice print cast not_ tuple list clip".split())


class Lowering(BasicLowering):
    def __init__(self, frontend: Frontend, custom_rule: Callable[[Any, Callee], Any]) -> None:
        """`custom_rule` makes the derivative of a callee that has its own."""
        super().__init__()
        self.frontend, self.custom_rule = frontend, custom_rule
        self.has_overloads = False  # of the user's, which no Snapshot sees
        self._functions: dict[Procedure, Subroutine] = {}

    # Calls of Python code

    @contextmanager
    def function(self, function: Subroutine, kinds: Sequence[Any]) -> Iterator[list[Aggregate]]:
        """Write its body. These are its parameters."""
        with self.builder.at(function.body) as body:
            flat = [body.add_parameter(leaf) for kind in kinds for leaf in leaf_types(kind)]
            yield all_assembled(self.builder, kinds, flat)

    def function_of(self, procedure: Procedure) -> Subroutine:
        if procedure not in self._functions:
            function = self._functions[procedure] = Subroutine(procedure.name)
            try:
                with self.function(function, procedure.parameter_types) as parameters:
                    function.body.yields = leaves(Inlining(self, procedure, parameters).run())
            except BaseException:
                self._functions.clear()  # of others that call this one, too
                raise
        return self._functions[procedure]

    def call(self, procedure: Procedure, arguments: Sequence[Aggregate]) -> Aggregate:
        location, kinds, result = self.builder.location, procedure.parameter_types, procedure.result
        if not (procedure.custom_derivative or flow_of(procedure).is_recursive):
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

    def _with_new_results(self, procedure: Procedure) -> Subroutine:
        """They have a derivative of their own, and so must not be views of the arguments."""
        function, kinds = Subroutine(procedure.name), leaf_types(procedure.result)
        with self.function(function, procedure.parameter_types) as parameters:
            found = self.builder.emit("invoke", leaves(*parameters), kinds, self.function_of(procedure))
            function.body.yields = leaves(self.copied(assembled(self.builder, procedure.result, found)))
        return function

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

    # Operations

    def operation(self, op: Any, arguments: Sequence[Aggregate], keywords: Sequence[str], kind: Any) -> Aggregate:
        if isinstance(op, Procedure):
            return self.call(op, arguments)
        if callees.is_stencil(op):
            return stencils.applied(self, op, arguments, keywords, kind)
        if (found := syntax.lowered(self, op, arguments, keywords, kind)) is not None:
            return found
        name = call_name(op, [each.type for each in arguments])
        is_on_container = arguments and isinstance(arguments[0].type, types.Container | types.ListType | types.DictType)
        if name not in _TAKING_NONE and not is_on_container:
            arguments = list(map(self.unwrapped, arguments))
        if (implementation := overload_of(op, tuple([each.type for each in arguments]), tuple(keywords))) is not None:
            self.has_overloads = True
            return self.call_python(implementation, arguments, keywords)
        if (found := primitives.lowered(self, name, arguments, keywords, kind)) is not None:
            return iteration.ParallelRange(found.type, found.parts) if name == "prange" else found
        if not keywords and (found := arithmetic.on_numbers(self, op, name, arguments, kind)) is not None:
            return found
        if (found := arithmetic.on_elements(self, op, arguments, keywords, kind)) is not None:
            return found
        return self.left_to_numba(op, arguments, keywords, kind)
