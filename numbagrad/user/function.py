"""What `elementwise` and `differentiable` functions share: calls, and the user's own say in the derivative."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from numbagrad import ops
from numbagrad.autograd.function import Function
from numbagrad.autograd.tape import is_recording
from numbagrad.base import dtypes, trees
from numbagrad.base.dtypes import DType
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array
from numbagrad.core.operands import Operand, Weak, operand
from numbagrad.ops.declaring.rules import common_dtype
from numbagrad.user import callees, checking
from numbagrad.user.variant import Family, Numbers, Variant

Gradients = list[Array | None]
_WIDE = {"float": "float64", "complex": "complex128", "bool": "bool", "signed": "int64", "unsigned": "uint64"}


def wide(dtype: DType) -> str:
    """The dtype that the user's code is read for."""
    return "int64" if dtype.kind == "unsigned" and dtype.size < 8 else _WIDE[dtype.kind]


def precision_of(operands: Sequence[Operand]) -> DType:
    """The real type of the floats that come out."""
    inexact = [each._layout for each in operands if each._layout.dtype.is_inexact]
    return common_dtype(*inexact).real if inexact else dtypes.default_float()


def narrowed(dtype: DType, precision: DType) -> DType:
    if dtype.kind == "complex":
        return dtypes.promote(precision, dtypes.complex64)
    return precision if dtype.kind == "float" else dtype


def value_of(x: Operand) -> Any:
    return x.value if isinstance(x, Weak) else x


def is_differentiated(x: Any) -> bool:
    return isinstance(x, Array) and x._node is not None and x._node.is_differentiable and is_recording()


class Compiled(Function):
    """A call whose gradient we work out ourselves. It is given None for outputs that were not used."""

    _takes_raw_gradients = True


class UserFunction:
    def __init__(self, function: Any, check: bool = False) -> None:
        source = callees.python_function(function)
        if source is None:
            raise TypeError(
                f"expected a Python function, or one from numba.njit or numba.vectorize, got {function!r}; "
                "for a parallel ufunc, pass the function that it was made from"
            )
        functools.update_wrapper(self, source, updated=())
        self._user_function: Any = getattr(function, "_user_function", function)
        self._signature, self._checks = inspect.signature(source, follow_wrapped=False), check
        self._vjp: Callable[..., Any] | None = getattr(function, "_vjp", None)
        self._residual: Any = getattr(function, "_residual", None)
        self._family: Family | None = None

    def defvjp(self, vjp: Callable[..., Any]) -> Self:
        """Use `vjp(g, out, *inputs)`, which gives a gradient or None for each input, in place of the path executed.

        It is ordinary code on arrays. With several outputs, `g` and `out` are tuples.
        """
        self._vjp = vjp
        return self

    def __reduce__(self) -> str:
        return self.__qualname__  # type: ignore[attr-defined]

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if keywords or len(arguments) != len(self._signature.parameters):
            bound = self._signature.bind(*arguments, **keywords)
            bound.apply_defaults()
            arguments = tuple(bound.arguments.values())
        elif self._signature.parameters and _is_variadic(self._signature):
            arguments = tuple(self._signature.bind(*arguments).arguments.values())
        call = Call(self, arguments)
        recorded = any(map(is_differentiated, call.operands))
        if recorded and (self._vjp or self._residual or self._checks):
            outputs = _WithOwnSay(self, call)(*map(value_of, call.operands))
        else:
            outputs = self._run(call.variant, call, call.operands)
        return trees.unflatten(call.variant.structure, outputs)

    def _variant(self, described: tuple[Any, ...]) -> Variant:
        if self._family is None or not self._family.snapshot.holds:
            self._family = Family(self._user_function)
        variant = self._family.variants.get(key := repr(described))
        if variant is None or not variant._given.holds:
            variant = self._family.variants[key] = Variant(self._family, described)
        if modes.tracer is not None:
            modes.tracer.assumptions.add(variant)
        return variant

    def _describe(self, x: Operand) -> Numbers:
        raise NotImplementedError

    def _run(self, variant: Variant, call: Call, operands: Sequence[Operand]) -> list[Array]:
        """The flat outputs, recorded with the derivative of the path executed."""
        raise NotImplementedError

    def _by_equation(self, call: Call, inputs: Sequence[Any], root: Array, gradient: Array) -> Gradients:
        raise NotImplementedError


def _is_variadic(signature: inspect.Signature) -> bool:
    return list(signature.parameters.values())[-1].kind is inspect.Parameter.VAR_POSITIONAL


def _is_numeric(leaf: Any) -> bool:
    return (
        isinstance(leaf, Array | np.ndarray | np.number | np.bool_ | list | float | complex)
        or type(leaf) in (int, bool)
        or (isinstance(leaf, int) and not hasattr(leaf, "name"))
    )


def _leaves(value: Any) -> list[Any]:
    """Only tuples hold arguments apart. A list is an array."""
    return [leaf for part in value for leaf in _leaves(part)] if isinstance(value, tuple) else [value]


class Call:
    """The arguments of one call: its numbers, which are operands, and the rest, which is part of the Variant."""

    def __init__(self, function: UserFunction, arguments: tuple[Any, ...]) -> None:
        numbers = [leaf for leaf in _leaves(arguments) if _is_numeric(leaf)]
        self.operands = [operand(leaf, *numbers) for leaf in numbers]
        described = iter(map(function._describe, self.operands))
        self.template = _mapped(arguments, lambda leaf: next(described) if _is_numeric(leaf) else leaf)
        self.variant = function._variant(self.template)
        self.precision = precision_of(self.operands)

    def arguments(self, values: Sequence[Any]) -> tuple[Any, ...]:
        """With these in place of the operands."""
        return filled(self.template, values)


def filled(template: Any, values: Sequence[Any]) -> Any:
    remaining = iter(values)
    return _mapped(template, lambda leaf: next(remaining) if isinstance(leaf, Numbers) else leaf)


def _mapped(value: Any, function: Callable[[Any], Any]) -> Any:
    if not isinstance(value, tuple) or isinstance(value, Numbers):
        return function(value)
    parts = [_mapped(part, function) for part in value]
    return type(value)(*parts) if hasattr(value, "_fields") else tuple(parts)


class _WithOwnSay(Function):
    """A call with the user's VJP or equation, or one that is checked."""

    def __init__(self, function: UserFunction, call: Call) -> None:
        self._function, self._call = function, call

    def _outputs(self, *inputs: Any) -> list[Array]:
        return self._function._run(self._call.variant, self._call, [operand(each) for each in inputs])

    def forward(self, *inputs: Any) -> list[Array]:
        self._inputs, self._results = inputs, self._outputs(*inputs)
        self._wanted = [isinstance(x, Array) and x._node is not None and x._node.is_differentiable for x in inputs]
        return self._results

    def backward(self, *gradients: Array) -> Gradients:
        function, call, inputs = self._function, self._call, self._inputs
        if function._vjp is not None:
            nested = (trees.unflatten(call.variant.structure, each) for each in (gradients, self._results))
            found = function._vjp(*nested, *call.arguments(inputs))
            shares = self._by_operand(found if isinstance(found, tuple | list) else (found,))
        elif function._residual is not None:
            shares = function._by_equation(call, inputs, self._results[0], gradients[0])
        else:
            shares = checking.pulled_back(self._outputs, inputs, self._wanted, gradients)
        if function._checks:
            checking.check(function, call, inputs, self._wanted, gradients, shares)
        return [share for share, x in zip(shares, inputs, strict=True) if isinstance(x, Array)]

    def _by_operand(self, by_argument: Sequence[Any]) -> Gradients:
        template = self._call.template
        if len(by_argument) != len(template):
            raise ValueError(
                f"the VJP of {self._call.variant.name} must give {len(template)} gradients, not {len(by_argument)}"
            )
        shares: Gradients = []
        for own, share in zip(template, by_argument, strict=True):
            count = len(numbers_in(own))
            shares += [None] * count if share is None or not count else _leaves(share)
        return [None if share is None else ops.asarray(share) for share in shares]


def numbers_in(template: Any) -> list[Numbers]:
    if isinstance(template, Numbers) or not isinstance(template, tuple):
        return [template] if isinstance(template, Numbers) else []
    return [each for part in template for each in numbers_in(part)]
