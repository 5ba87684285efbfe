"""Numba's type inference, set up for kernels: numbers, tuples and ranges, and each distinct call resolved once."""

from __future__ import annotations

from types import ModuleType
from typing import Any, NamedTuple

from numba.core import errors, ir, typeinfer, types, typing
from numba.core.typing import builtins, collections, templates  # noqa: F401 (they register Python's operators)

# These compile their implementation for Numba's own CPU target, with its runtime. Merely asking one whether it
# applies loads that whole target, and SciPy's LAPACK with it.
_OVERLOADS = {templates._OverloadFunctionTemplate, templates._OverloadAttributeTemplate, templates._IntrinsicTemplate}


class Typed(NamedTuple):
    variables: dict[str, types.Type]
    result: types.Type
    calls: dict[Any, templates.Signature]


class BareTyping(typing.BaseContext):
    def init(self) -> None:
        self._signatures: dict[Any, templates.Signature | None] = {}
        for template in filter(_is_plain, templates.builtin_registry.functions):
            self.insert_function(template(self))
        for template in filter(_is_plain, templates.builtin_registry.attributes):
            self.insert_attributes(template(self))
        found: dict[Any, list[type]] = {}
        for value, known in templates.builtin_registry.globals:
            if isinstance(known, types.Function):
                found.setdefault(value, []).extend(filter(_is_plain, known.templates))
        self._builtins = {value: types.Function(own) for value, own in found.items() if own}

    def refresh(self) -> None:
        """What users register with Numba later is not for kernels."""

    def resolve_value_type(self, value: Any) -> types.Type:
        if isinstance(value, ModuleType):  # Numba would first import cffi, to ask whether it is a C library
            return types.Module(value)
        return (callable(value) and self._builtins.get(value)) or super().resolve_value_type(value)

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> templates.Signature | None:
        if keywords:
            raise errors.TypingError(f"{function} takes no keyword arguments in a kernel")
        key = function, tuple(arguments)
        if key not in self._signatures:
            self._signatures[key] = self._resolve(*key)
        return self._signatures[key]

    def _resolve(self, function: Any, arguments: tuple[types.Type, ...]) -> templates.Signature | None:
        function = self._builtins.get(function, function)
        if isinstance(function, types.NumberClass):
            function = self.resolve_getattr(function, "__call__")
        if isinstance(function, types.Callable):
            return function.get_call_type(self, arguments, {})
        return self._resolve_builtin_function_type(function, arguments, {})


def _is_plain(template: type) -> bool:
    # These are abstract classes, so `issubclass` would ask each of their many subclasses, and cache every answer.
    return _OVERLOADS.isdisjoint(template.__mro__)


class _Constraints(typeinfer.ConstraintNetwork):
    """Numba's own swaps the process's warning filters, and prepares error messages, for each constraint."""

    def propagate(self, inferer: typeinfer.TypeInferer) -> list[Exception]:
        failures: list[Exception] = []
        for constraint in self.constraints:
            try:
                constraint(inferer)
            except errors.TypingError as error:  # which a later round may resolve
                failures.append(error)
        return failures


def infer(context: BareTyping, function: ir.FunctionIR, arguments: tuple[types.Type, ...]) -> Typed:
    inferer = typeinfer.TypeInferer(context, function, None)
    inferer.constraints = _Constraints()
    for index, (name, argument) in enumerate(zip(function.arg_names, arguments, strict=True)):
        inferer.seed_argument(name, index, argument)
    inferer.build_constraint()
    inferer.propagate()
    return Typed(*inferer.unify())
