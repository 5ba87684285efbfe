"""`@differentiable`: a function on arrays as an operator, run natively on the host."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from numbagrad import ops
from numbagrad.autograd.tape import is_differentiated
from numbagrad.base import trees
from numbagrad.core.arrays import Array
from numbagrad.core.operands import as_array
from numbagrad.user import callees, writing
from numbagrad.user.arguments import is_numeric, strided_type
from numbagrad.user.array_operators import ArrayOperator
from numbagrad.user.function import SortedCall, UserFunction
from numbagrad.user.runs import Runner
from numbagrad.user.signatures import NumericType, Style, is_argument_leaf
from numbagrad.user.snapshot import Snapshot
from numbagrad.user.variant import Variant

_STYLES = {None: Style.BY_RESULT, True: Style.IN_PLACE, False: Style.ON_COPIES}


class DifferentiableFunction(UserFunction):
    """See `differentiable`."""

    _is_elementwise = False

    def __init__(
        self, function: Any, check: bool = False, in_place: bool | None = None, tape_megabytes: float = 512
    ) -> None:
        super().__init__(function, check)
        if in_place not in _STYLES or not 0 <= tape_megabytes < 1e12:
            raise ValueError("differentiable: in_place must be True, False or None, and tape_megabytes not negative")
        self._style, self._budget = _STYLES[in_place], int(tape_megabytes * 1e6)

    def _new_operator(self, variant: Variant) -> ArrayOperator:
        summary = variant.summary
        if summary.nesting == "none" and not (summary.updated or (summary.is_in_place and summary.written_objects)):
            cause = "writes to none of its arrays" if summary.is_in_place else "in_place=False discards what it writes"
            raise TypeError(f"{variant.name} returns nothing, and {cause}")
        return ArrayOperator(variant, self._budget)

    def _outputs(self, call: SortedCall) -> Sequence[Array]:
        name, summary = call.operator.label, call.operator.variant.summary
        if summary.written_objects:
            writing.check_objects_apart(name, call.objects, summary.written_objects, call.given)
        if summary.is_in_place:
            writing.check_objects(name, [call.objects[k] for k in summary.written_objects], call.operands)
        if not (updated := summary.updated):
            return super()._outputs(call)
        if self._has_own_derivative:
            raise TypeError(
                f"{name} writes in place, so it cannot have `check`, a VJP or an equation; return the arrays"
            )
        writing.check_writable(name, call.given, call.operands, updated)
        # Backward needs them as they were, and the next such call may write to those that this one reads.
        is_recorded = any(map(is_differentiated, call.operands))
        for k, x in enumerate(call.operands):
            if k in updated or (is_recorded and isinstance(call.given[k], Array)):
                call.operands[k] = ops.copy(x)
        outputs = super()._outputs(call)
        pairs = list(zip([call.given[k] for k in updated], outputs[-len(updated) :], strict=True))
        for x, value in pairs:
            writing.check_history_can_follow(name, x, value)
        for x, value in pairs:
            writing.write(x, value)
        return outputs

    def _jvp(self, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any] | None:
        """For `jvp`, in one run."""
        call, (leaves, structure) = self._sorted(tuple(primals), {}), trees.flatten(tuple(primals), is_argument_leaf)
        if self._has_own_derivative or call.operator.variant.summary.is_in_place:
            return None
        pairs = zip(leaves, trees.flatten_like(structure, tuple(tangents)), strict=True)
        given = {}
        for k, (x, tangent) in enumerate(
            zip(call.operands, [t for leaf, t in pairs if is_numeric(leaf)], strict=False)
        ):
            if tangent is not None and x._layout.dtype.is_inexact:
                given[k] = as_array(tangent, x._layout.dtype, *call.operands)
                if given[k].shape != x._layout.shape or (
                    given[k].dtype.kind == "c" and x._layout.dtype.kind != "complex"
                ):
                    raise ValueError(f"jvp: the tangent of {x._layout} is {given[k]._layout}")
        outputs = call.operator.jvp(tuple(given)).apply([*call.operands, *given.values()], call.precision, call.objects)
        variant, count = call.operator.variant, len(outputs) // 2
        return variant.result(outputs), variant.result(outputs[count:], like=outputs)

    def _value_and_gradient(self, x: np.ndarray[Any, Any], *others: Any) -> tuple[float, Any] | None:
        """For `scipy_objective`, without making Arrays of NumPy's."""
        arguments = self._all_arguments((x, *others), {})
        kinds = tuple(map(_plain_type, arguments))
        if self._has_own_derivative or None in kinds:
            return None
        runner: Runner = self._operator_for(kinds).runner  # type: ignore[attr-defined]
        return runner.value_and_gradient(arguments) if runner.is_objective and x.ndim else None


_NUMBERS = {float: NumericType("float64"), int: NumericType("int64"), bool: NumericType("bool")}


def _plain_type(x: Any) -> NumericType | None:
    """None for an argument that needs more care."""
    if type(x) is np.ndarray:
        kind = _array_type(x.dtype, x.ndim)
        return (
            kind if kind is None or x.flags.c_contiguous else strided_type(kind.dtype, x.shape, x.strides, x.itemsize)
        )
    return None if type(x) is int and abs(x) >= 2**63 else _NUMBERS.get(type(x))


@functools.cache
def _array_type(dtype: np.dtype[Any], rank: int) -> NumericType | None:
    is_plain = dtype.isnative and (dtype.kind in "biu" or dtype.name in ("float32", "float64", "complex128"))
    return NumericType(dtype.name, rank) if is_plain and rank else None


def differentiable(
    function: Any = None, /, *, check: bool = False, in_place: bool | None = None, tape_megabytes: float = 512
) -> Any:
    """Give gradients to a Numba function of arrays, with its loops, branches and writes as they are.

    It runs on the CPU, in double precision. Its derivative is that of the path executed.
    Use as `@differentiable`, or with options as `@differentiable(check=True)`.

    Args:
        function: A function under `numba.njit`, or a plain one that Numba can compile.
        check: Whether to compare each gradient with finite differences, and raise ValueError if they disagree.
        in_place: Whether its writes go to its arguments, or to copies. By default they go to the arguments if it
            returns nothing.
        tape_megabytes: How much the backward pass may save. Beyond that, it computes values again.

    Returns:
        A function of Arrays that works under `grad`, `jit` and `vmap`. Its method `defvjp(vjp)` replaces the
            derivative by your own `vjp(g, out, *inputs)`.

    Examples:
        >>> @ng.differentiable
        ... def product(x):
        ...     result = 1.0
        ...     for value in x:
        ...         result *= value
        ...     return result
        >>> ng.grad(product)(np.array([2.0, 3.0, 4.0])).tolist()
        [12.0, 8.0, 6.0]
    """
    wrap = functools.partial(DifferentiableFunction, check=check, in_place=in_place, tape_megabytes=tape_megabytes)
    return wrap if function is None else wrap(function)


def njit_value_and_grad(function: Any, argnums: int | Sequence[int] = 0) -> Any:
    """A Numba function of NumPy's arrays that returns `function`'s real value, and its gradient by `argnums`.

    Other `@njit` code can call it. As with any Numba function, the globals that it reads are frozen.
    """
    from numbagrad.user.compiler.gradients import value_and_gradient  # and with it Numba

    if (source := callees.python_function(function)) is None:
        raise TypeError(f"njit_value_and_grad: expected a Python function, or one from numba.njit, got {function!r}")
    count, numbers = source.__code__.co_argcount, [argnums] if isinstance(argnums, int) else list(argnums)
    if not all(-count <= each < count for each in numbers) or len({each % count for each in numbers}) < max(
        1, len(numbers)
    ):
        raise ValueError(f"njit_value_and_grad: argnums is {argnums}, but {source.__name__} has {count} arguments")
    return value_and_gradient(Snapshot(function).frozen, argnums, getattr(function, "_style", Style.BY_RESULT))
