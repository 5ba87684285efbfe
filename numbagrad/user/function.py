"""What `elementwise` and `differentiable` functions share: dispatch on argument types, and custom gradients."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from numbagrad.autograd.function import Function
from numbagrad.autograd.functional import partial_vjp
from numbagrad.autograd.tape import is_differentiated
from numbagrad.base import trees
from numbagrad.base.dtypes import DType
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array
from numbagrad.core.operands import Operand, operand, value_of
from numbagrad.core.operators import MultiOperator, P
from numbagrad.ops.casting import copy
from numbagrad.ops.creation import asarray
from numbagrad.user import callees
from numbagrad.user.arguments import array_type, is_numeric, is_object, object_type
from numbagrad.user.checking import check_gradients
from numbagrad.user.keeping import kept_for_backward
from numbagrad.user.precision import exact, given_name, precision_of
from numbagrad.user.runs import check_repeated
from numbagrad.user.signatures import NumericType, Style, VariantSignature, is_argument_leaf
from numbagrad.user.snapshot import key_of
from numbagrad.user.variant import FunctionVersion, Variant

Gradients = list[Array | None]


class SortedCall(NamedTuple):
    """A call's arguments, sorted by how they reach the compiled code."""

    operator: Any
    operands: list[Operand]
    given: list[Any]  # the operands as the caller has them
    objects: list[Any]
    precision: DType  # of the results


class VariantOperator(MultiOperator[P]):
    """Runs one Variant on its operands."""

    def __init__(self, variant: Variant, parameters: Sequence[str]) -> None:
        super().__init__(variant.name, ("*inputs",), parameters)
        self.variant, self.has_effects = variant, variant.may_differ

    def apply(self, operands: Sequence[Operand], precision: DType, objects: Sequence[Any]) -> Sequence[Array]:
        """The function's outputs, in a flat sequence."""
        raise NotImplementedError


class UserFunction:
    _is_elementwise: ClassVar[bool]
    _style: Style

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
        self._count = len(self._signature.parameters)
        self._is_variadic = any(each.kind is each.VAR_POSITIONAL for each in self._signature.parameters.values())
        self._vjp: Callable[..., Any] | None = getattr(function, "_vjp", None)
        # `implicit` sets these two: the user's equation, and the rule that differentiates by it.
        self._residual: Any = getattr(function, "_residual", None)
        self._implicit_vjp: Callable[..., Gradients] | None = getattr(function, "_implicit_vjp", None)
        self._version: FunctionVersion | None = None
        self._operators: dict[Hashable, VariantOperator[Any]] = {}

    def defvjp(self, vjp: Callable[..., Any]) -> Self:
        """Use `vjp(g, out, *inputs)`, which gives a gradient or None for each input, in place of the path executed.

        It is ordinary code on arrays. With several outputs, `g` and `out` are tuples.
        """
        self._vjp = vjp
        return self

    def __reduce__(self) -> str:
        return self.__qualname__  # type: ignore[attr-defined]

    def _like(self) -> Self:
        """Another with the same function and options."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), _version=None, _operators={})
        return other

    def _new_operator(self, variant: Variant) -> VariantOperator[Any]:
        raise NotImplementedError

    @property
    def _has_own_derivative(self) -> bool:
        return bool(self._vjp or self._residual or self._checks)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        call = self._sorted(arguments, keywords)
        return call.operator.variant.result(self._outputs(call))

    def _outputs(self, call: SortedCall) -> Sequence[Array]:
        if self._has_own_derivative and any(wanted := list(map(is_differentiated, call.operands))):
            pairs = zip(call.operands, call.given, strict=True)  # NumPy may write to its own before backward, unseen
            inputs = [copy(x) if isinstance(given, np.ndarray) else value_of(x) for x, given in pairs]
            return _UserVjpCall(self, call, wanted)(*inputs)
        return call.operator.apply(call.operands, call.precision, call.objects)

    def _all_arguments(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, ...]:
        if not (keywords or self._is_variadic or len(arguments) != self._count):
            return arguments
        bound = self._signature.bind(*arguments, **keywords)
        bound.apply_defaults()
        return tuple(bound.arguments.values())

    def _sorted(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> SortedCall:
        leaves, structure = trees.flatten(self._all_arguments(arguments, keywords), is_argument_leaf)
        positions = [k for k, leaf in enumerate(leaves) if is_numeric(leaf)]
        given, objects = [leaves[k] for k in positions], []
        operands = [operand(each, *given) for each in given]
        precision, operands = precision_of(operands), list(map(exact, operands, given))
        for k, leaf in enumerate(leaves if len(given) < len(leaves) else ()):
            if k not in positions and is_object(leaf):
                leaves[k] = object_type(leaf)
                objects.append(leaf)
        for k, x in zip(positions, operands, strict=True):
            name = given_name(x._layout.dtype, self._is_elementwise)
            leaves[k] = NumericType(name) if self._is_elementwise else array_type(name, x._layout)
        return SortedCall(self._operator_for(trees.unflatten(structure, leaves)), operands, given, objects, precision)

    def _operator_for(self, arguments: tuple[Any, ...]) -> VariantOperator[Any]:
        """`arguments` are those of a VariantSignature."""
        if self._version is None or not self._version.snapshot.holds:
            self._version, self._operators = FunctionVersion(self._user_function), {}
        operator = self._operators.get(key := key_of(arguments))
        if operator is None or not operator.variant.arguments_snapshot.holds:
            variant = Variant(self._version, VariantSignature(arguments, self._style))
            operator = self._operators[key] = self._new_operator(variant)
        if modes.tracer is not None:
            modes.tracer.assumptions.add(operator.variant)
        return operator


class _UserVjpCall(Function):
    """A call whose gradient comes from the user's VJP or equation, or is checked."""

    def __init__(self, function: UserFunction, call: SortedCall, wanted: list[bool]) -> None:
        self._function, self._operator, self._precision, self._wanted = function, call.operator, call.precision, wanted
        self._objects = partial(tuple, call.objects)  # which are no attributes to save
        self._kept = kept_for_backward(call.operator.label, call.objects)

    def _run(self, *inputs: Any) -> list[Array]:
        return list(self._operator.apply([operand(each) for each in inputs], self._precision, self._objects()))

    def _run_again(self, *inputs: Any) -> list[Array]:
        check_repeated(self._operator.variant, found := self._run(*inputs), self._outputs)
        return found

    def _run_exactly(self, *inputs: Any) -> list[Array]:
        arguments = self._operator.variant.bind(inputs, self._objects())
        return list(self._function._outputs(self._function._sorted(arguments, {})))

    def forward(self, *inputs: Any) -> list[Array]:
        self._inputs, self._outputs = inputs, self._run(*inputs)
        if self._kept is not None:
            self._objects = partial(tuple, self._kept.values)
        return self._outputs

    def backward(self, *output_gradients: Array) -> Gradients:
        function, variant, inputs = self._function, self._operator.variant, self._inputs
        if self._kept is not None and function._vjp is not None:
            self._kept.check_unchanged()
        elif self._kept is not None:
            self._kept.check_can_run_again()
        bind = partial(variant.bind, objects=self._objects())
        if function._vjp is not None:
            g = variant.result(output_gradients, like=self._outputs)
            gradients = _by_operand(variant, function._vjp(g, variant.result(self._outputs), *bind(inputs)))
        elif function._implicit_vjp is not None:
            gradients = function._implicit_vjp(function, bind, inputs, self._outputs[0], output_gradients)
        else:
            gradients = partial_vjp(self._run_again, inputs, self._wanted, output_gradients)
        if function._checks:
            check_gradients(
                self._run_exactly,
                inputs,
                output_gradients,
                {k: gradients[k] for k, is_wanted in enumerate(self._wanted) if is_wanted},
                name=variant.name,
                is_elementwise=function._is_elementwise,
            )
        return [gradient for gradient, x in zip(gradients, inputs, strict=True) if isinstance(x, Array)]


def gradient_list(returned: Any, count: int, name: str) -> Sequence[Any]:
    """What a user's VJP returned for `count` arguments."""
    gradients = returned if isinstance(returned, tuple | list) else (returned,)
    if len(gradients) != count:
        raise ValueError(f"the VJP of {name} must give {count} gradients, not {len(gradients)}")
    return gradients


def _by_operand(variant: Variant, returned: Any) -> Gradients:
    ranges = variant.operand_ranges
    gradients: list[Any] = []
    for operands, gradient in zip(ranges, gradient_list(returned, len(ranges), variant.name), strict=True):
        is_zero = gradient is None or not operands
        gradients += [None] * len(operands) if is_zero else trees.flatten(gradient, is_argument_leaf)[0]
    return [None if each is None else asarray(each) for each in gradients]
