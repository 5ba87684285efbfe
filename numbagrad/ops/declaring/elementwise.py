"""`@pointwise` turns a scalar body into an operator for every dtype, layout and target."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, overload

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType
from numbagrad.base.layout import ArraySpec, Layout, WeakLayout, dense_strides
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import Operand, Ref, operand
from numbagrad.core.operators import Operator, Precision, Vjp
from numbagrad.core.weak_arrays import WeakArray, among_numbers, is_weak
from numbagrad.ir.tasks import Body, Expr, Loop, Task, number
from numbagrad.kernels.scalar import Scalar
from numbagrad.ops.declaring.axes import broadcast
from numbagrad.ops.declaring.rules import Rule, Signature

Unary = Callable[[ArrayLike], Array]
Binary = Callable[[ArrayLike, ArrayLike], Array]
Ternary = Callable[[ArrayLike, ArrayLike, ArrayLike], Array]


class Requirement(NamedTuple):
    """A condition on the last operand, where that is computed as a signed integer."""

    holds: Body
    message: str  # of the ValueError


def is_not_negative(x: Scalar) -> Scalar:
    return x >= 0


def follow_operands(spec: ArraySpec, layouts: Sequence[Layout]) -> Sequence[int] | None:
    """Lay a result out as its full-size operands are, if they agree, so that nothing is transposed."""
    if len(spec.shape) < 2 or not spec.is_known:
        return None
    axes = range(len(spec.shape))
    orders = {
        dense_strides(spec.shape, spec.dtype.size, sorted(axes, key=lambda axis: -abs(layout.strides[axis])))
        for layout in layouts
        if layout.shape == spec.shape and all(layout.strides[axis] or spec.shape[axis] == 1 for axis in axes)
    }
    return orders.pop() if len(orders) == 1 else None


@functools.lru_cache(maxsize=1024)
def _signature(rule: Rule, default_float: DType, *layouts: Layout) -> Signature:
    """Kept, as a graph repeats few combinations many times. A rule may read the default float."""
    return rule(*layouts)


class Pointwise(Operator[tuple[()]]):
    is_elementwise = True

    def __init__(
        self,
        body: Body,
        rule: Rule,
        vjps: Sequence[Vjp | None],
        holomorphic: bool,
        requires: Requirement | None,
        precision: Precision = Precision.AS_GIVEN,
    ) -> None:
        inputs = body.__code__.co_varnames[: body.__code__.co_argcount]
        super().__init__(body.__name__.lstrip("_"), inputs, (), vjps, holomorphic=holomorphic, precision=precision)
        self.body, self.rule, self.requires = body, rule, requires

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[()]) -> ArraySpec:
        return ArraySpec(broadcast(*(layout.shape for layout in operands)), self.rule(*operands).result, device)

    def result_strides(self, spec: ArraySpec, operands: Sequence[Layout]) -> Sequence[int] | None:
        return follow_operands(spec, operands)

    def expression(self, *refs: Ref) -> Expr:
        signature = _signature(self.rule, dtypes.default_float(), *[ref.layout for ref in refs])
        values = [
            _load(ref, refs, signature.result is dtypes.bool_).to(dtype).to(dtype.compute)
            for ref, dtype in zip(refs, signature.operands, strict=True)
        ]
        if self.requires and values[-1].dtype.kind == "signed":
            holds = values[-1].map(self.requires.holds, dtype=dtypes.bool_)
            values[-1] = values[-1].require(holds, ValueError, f"{self.label}: {self.requires.message}")
        first, *others = values
        return first.map(self.body, *others, dtype=signature.result.compute).to(signature.result)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: tuple[()]) -> Sequence[Task]:
        return [Loop(out.shape, (out.store(self.expression(*operands)),))]


def _load(ref: Ref, refs: Sequence[Ref], compares: bool) -> Expr:
    if isinstance(ref.layout, WeakLayout) and ref.layout.is_huge_integer:
        arrays = [other.dtype for other in refs if not isinstance(other.layout, WeakLayout)]
        if compares and arrays and not any(dtype.is_inexact for dtype in arrays):
            return number(ref.layout.bounds[0], dtypes.float64)  # as a float it might equal the greatest integer
    return ref.load()


def _of_others(operator: Operator[Any], *operands: Operand) -> Array:
    """With no array among the operands, the result goes where new arrays go."""
    result = modes.run(operator, operands, ())
    if modes.device == "cpu" or Array in map(type, operands):
        return result
    return result.to_device(modes.device)


class _Decorator(Protocol):
    @overload
    def __call__(self, body: Callable[[Scalar], Scalar], /) -> Unary: ...
    @overload
    def __call__(self, body: Callable[[Scalar, Scalar], Scalar], /) -> Binary: ...
    @overload
    def __call__(self, body: Callable[[Scalar, Scalar, Scalar], Scalar], /) -> Ternary: ...


def pointwise(
    rule: Rule,
    *vjps: Vjp | None,
    holomorphic: bool = True,
    requires: Requirement | None = None,
    precision: Precision = Precision.AS_GIVEN,
    kind: type[Pointwise] = Pointwise,
) -> _Decorator:
    """Declare an operator by its dtype rule, a VJP for each input, and the decorated body.

    The body gets its operands in the dtypes that the rule names, and may use `kernels.scalar`.
    """

    def declare(body: Body) -> Any:
        operator = kind(body, rule, vjps, holomorphic, requires, precision)

        def unary(x: ArrayLike, /) -> Array:
            if type(x) is Array:
                return modes.run(operator, (x,), ())
            return among_numbers(unary, operator.name, x) if type(x) is WeakArray else _of_others(operator, operand(x))

        def binary(x1: ArrayLike, x2: ArrayLike, /) -> Array:
            if type(x1) is Array:
                return modes.run(operator, (x1, x2 if type(x2) is Array else operand(x2, x1)), ())
            if type(x2) is Array:
                return modes.run(operator, (operand(x1, x2), x2), ())
            if WeakArray in (type(x1), type(x2)) and is_weak(x1) and is_weak(x2):
                return among_numbers(binary, operator.name, x1, x2)
            return _of_others(operator, operand(x1, x2), operand(x2, x1))

        def ternary(condition: ArrayLike, x1: ArrayLike, x2: ArrayLike, /) -> Array:
            return _of_others(
                operator, operand(condition, x1, x2), operand(x1, x2, condition), operand(x2, x1, condition)
            )

        function: Any = (unary, binary, ternary)[len(operator.inputs) - 1]
        functools.update_wrapper(function, body, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
        del function.__wrapped__  # its signature is that of arrays, not of scalars
        function.__code__ = function.__code__.replace(co_name=body.__name__)
        function.operator = operator
        return function

    return declare


elementwise = pointwise  # its earlier name, which outside code imports; not the public `numbagrad.elementwise`
