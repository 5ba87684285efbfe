"""What `elementwise` and `differentiable` functions share: dispatch on argument types, and custom gradients."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from numbagrad.autograd.function import Function
from numbagrad.autograd.functional import partial_vjp
from numbagrad.autograd.tape import is_recording
from numbagrad.base import trees
from numbagrad.base.dtypes import DType
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array
from numbagrad.core.operands import Operand, operand, value_of
from numbagrad.core.operators import MultiOperator
from numbagrad.ops.creation import asarray
from numbagrad.user import callees
from numbagrad.user.checking import check_gradients
from numbagrad.user.precision import precision_of, wide_name
from numbagrad.user.signatures import NumericType, VariantSignature, is_argument_leaf
from numbagrad.user.variant import FunctionVersion, Variant

Gradients = list[Array | None]


def is_differentiated(x: Operand) -> bool:
    return x._node is not None and x._node.is_differentiable and is_recording()


class VariantOperator(MultiOperator[tuple[DType]]):
    """Runs one Variant on its operands. The parameter is the precision of the results."""

    def __init__(self, variant: Variant) -> None:
        super().__init__(variant.name, ("*inputs",), ("precision",))
        self.variant = variant

    def apply(self, operands: Sequence[Operand], precision: DType) -> Sequence[Array]:
        """The function's outputs, in a flat sequence."""
        return modes.run(self, tuple(operands), (precision,))


class UserFunction:
    _is_elementwise: ClassVar[bool]
    _operator_class: ClassVar[type[VariantOperator]]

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
        self._is_variadic = any(each.kind is each.VAR_POSITIONAL for each in self._signature.parameters.values())
        self._vjp: Callable[..., Any] | None = getattr(function, "_vjp", None)
        # `implicit` sets these two: the user's equation, and the rule that differentiates by it.
        self._residual: Any = getattr(function, "_residual", None)
        self._implicit_vjp: Callable[..., Gradients] | None = getattr(function, "_implicit_vjp", None)
        self._version: FunctionVersion | None = None
        self._operators: dict[str, VariantOperator] = {}

    def defvjp(self, vjp: Callable[..., Any]) -> Self:
        """Use `vjp(g, out, *inputs)`, which gives a gradient or None for each input, in place of the path executed.

        It is ordinary code on arrays. With several outputs, `g` and `out` are tuples.
        """
        self._vjp = vjp
        return self

    def __reduce__(self) -> str:
        return self.__qualname__  # type: ignore[attr-defined]

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if keywords or self._is_variadic or len(arguments) != len(self._signature.parameters):
            bound = self._signature.bind(*arguments, **keywords)
            bound.apply_defaults()
            arguments = tuple(bound.arguments.values())
        leaves, structure = trees.flatten(arguments, is_argument_leaf)
        positions = [k for k, leaf in enumerate(leaves) if _is_numeric(leaf)]
        numbers = [leaves[k] for k in positions]
        operands = [operand(each, *numbers) for each in numbers]
        for k, x in zip(positions, operands, strict=True):
            leaves[k] = NumericType(wide_name(x._layout.dtype), 0 if self._is_elementwise else len(x._layout.shape))
        operator, precision = self._operator_for(trees.unflatten(structure, leaves)), precision_of(operands)
        if (self._vjp or self._residual or self._checks) and any(wanted := list(map(is_differentiated, operands))):
            outputs = _UserVjpCall(self, operator, precision, wanted)(*map(value_of, operands))
        else:
            outputs = operator.apply(operands, precision)
        return trees.unflatten(operator.variant.output_structure, outputs)

    def _operator_for(self, arguments: tuple[Any, ...]) -> VariantOperator:
        """`arguments` are those of a VariantSignature."""
        if self._version is None or not self._version.snapshot.holds:
            self._version, self._operators = FunctionVersion(self._user_function), {}
        operator = self._operators.get(key := repr(arguments))
        if operator is None or not operator.variant.arguments_snapshot.holds:
            operator = self._operators[key] = self._operator_class(Variant(self._version, VariantSignature(arguments)))
        if modes.tracer is not None:
            modes.tracer.assumptions.add(operator.variant)
        return operator


def _is_numeric(leaf: Any) -> bool:
    return (
        isinstance(leaf, Array | np.ndarray | np.number | np.bool_ | list | float | complex)
        or type(leaf) in (int, bool)
        or (isinstance(leaf, int) and not hasattr(leaf, "name"))
    )


class _UserVjpCall(Function):
    """A call whose gradient comes from the user's VJP or equation, or is checked."""

    def __init__(self, function: UserFunction, operator: VariantOperator, precision: DType, wanted: list[bool]) -> None:
        self._function, self._operator, self._precision, self._wanted = function, operator, precision, wanted

    def _run(self, *inputs: Any) -> list[Array]:
        return list(self._operator.apply([operand(each) for each in inputs], self._precision))

    def forward(self, *inputs: Any) -> list[Array]:
        self._inputs, self._outputs = inputs, self._run(*inputs)
        return self._outputs

    def backward(self, *output_gradients: Array) -> Gradients:
        function, variant, inputs = self._function, self._operator.variant, self._inputs
        if function._vjp is not None:
            nested = (trees.unflatten(variant.output_structure, each) for each in (output_gradients, self._outputs))
            gradients = _by_operand(variant, function._vjp(*nested, *variant.bind(inputs)))
        elif function._implicit_vjp is not None:
            gradients = function._implicit_vjp(function, variant, inputs, self._outputs[0], output_gradients[0])
        else:
            gradients = partial_vjp(self._run, inputs, self._wanted, output_gradients)
        if function._checks:
            check_gradients(
                lambda *values: function(*variant.bind(values)),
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
