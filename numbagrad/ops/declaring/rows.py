"""`@rowwise` declares an operator that folds along some axes: a reduction, or one such as softmax."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType
from numbagrad.base.layout import ArraySpec, Layout, Shape, dense_strides
from numbagrad.core.operands import Ref
from numbagrad.core.operators import Operator, Precision, Vjp
from numbagrad.ir.partial_folds import SUM as SUM
from numbagrad.ir.tasks import Expr, Fold, Loop, Opcode, Task, number, position
from numbagrad.kernels import scalar
from numbagrad.ops.declaring.elementwise import follow_operands
from numbagrad.ops.declaring.rules import Rule, Signature


def _one(dtype: DType) -> float:
    return 1


def _least(dtype: DType) -> complex:
    return complex(-math.inf, -math.inf) if dtype.kind == "complex" else dtype.bounds[0]


def _greatest(dtype: DType) -> complex:
    return complex(math.inf, math.inf) if dtype.kind == "complex" else dtype.bounds[1]


PRODUCT = Fold(operator.mul, _one)
MAX, MIN = Fold(scalar.maximum, _least), Fold(scalar.minimum, _greatest)


class Row(NamedTuple):
    """The elements that are folded together."""

    shape: Shape
    axes: tuple[int, ...]

    def length(self, dtype: DType) -> Expr:
        return number(math.prod(self.shape[axis] for axis in self.axes), dtype)

    def positions(self) -> Expr:
        """Each element's number within its row."""
        return position(dense_strides(tuple([n if axis in self.axes else 1 for axis, n in enumerate(self.shape)]), 1))


def index_dtype(count: int) -> DType:
    """Enough for so many positions. A vector holds twice as many int32."""
    return dtypes.int32 if count < 1 << 31 else dtypes.int64


def reduced_shape(shape: Shape, axes: Sequence[int], keepdims: bool) -> Shape:
    return tuple([1 if axis in axes else size for axis, size in enumerate(shape) if keepdims or axis not in axes])


_RowwiseParameters = tuple[tuple[int, ...]]


class Rowwise(Operator[_RowwiseParameters]):
    """Keeps its operands' shape. Its parameter is the axes."""

    def __init__(
        self,
        describe: Callable[..., Expr],
        rule: Rule,
        vjps: Sequence[Vjp | None],
        name: str | None,
        precision: Precision,
    ) -> None:
        *inputs, _ = describe.__code__.co_varnames[: describe.__code__.co_argcount]
        super().__init__(name or describe.__name__.lstrip("_"), inputs, ("axes",), vjps, precision=precision)
        self.describe, self.rule = describe, rule

    def infer(self, device: str, operands: Sequence[Layout], parameters: _RowwiseParameters) -> ArraySpec:
        return ArraySpec(operands[0].shape, self.rule(*operands).result, device)

    def result_strides(self, spec: ArraySpec, operands: Sequence[Layout]) -> Sequence[int] | None:
        return follow_operands(spec, operands)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: _RowwiseParameters) -> Sequence[Task]:
        (axes,) = parameters
        operand_dtypes = self.rule(*(ref.layout for ref in operands)).operands
        value = self.describe(
            *(ref.load().to(dtype) for ref, dtype in zip(operands, operand_dtypes, strict=True)), Row(out.shape, axes)
        )
        return [Loop(out.shape, (out.store(value),), axes)]


_ReductionParameters = tuple[tuple[int, ...], bool, DType | None]


class Reduction(Operator[_ReductionParameters]):
    """One result per row. Its parameters are the axes, `keepdims`, and a dtype to compute in or None."""

    def __init__(
        self, describe: Callable[..., Expr], rule: Rule, vjp: Vjp | None, needs_elements: bool, precision: Precision
    ) -> None:
        super().__init__(
            describe.__name__.lstrip("_"), ("x",), ("axes", "keepdims", "dtype"), (vjp,), precision=precision
        )
        self.describe, self.rule, self.needs_elements = describe, rule, needs_elements

    def signature(self, x: Layout, dtype: DType | None) -> Signature:
        return self.rule(x) if dtype is None else Signature((dtype.compute,), dtype)

    def infer(self, device: str, operands: Sequence[Layout], parameters: _ReductionParameters) -> ArraySpec:
        (x,) = operands
        axes, keepdims, dtype = parameters
        if self.needs_elements and any(type(x.shape[axis]) is int and x.shape[axis] == 0 for axis in axes):
            raise ValueError("a zero-size axis has no such element")
        return ArraySpec(reduced_shape(x.shape, axes, keepdims), self.signature(x, dtype).result, device)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: _ReductionParameters) -> Sequence[Task]:
        (x,) = operands
        axes, _, dtype = parameters
        value = self.describe(x.load().to(*self.signature(x.layout, dtype).operands), Row(x.shape, axes))
        return [reduction_loop(out, value, x.shape, axes)]


def reduction_loop(out: Ref, value: Expr, shape: Shape, axes: tuple[int, ...]) -> Loop:
    """Store `value` once per row in `out`, which is contiguous."""
    strides = dense_strides(reduced_shape(shape, axes, keepdims=True), out.dtype.size)
    return Loop(shape, (out.store(value, strides, opcode=Opcode.STORE_ROW),), axes)


def rowwise(
    rule: Rule, *vjps: Vjp | None, name: str | None = None, precision: Precision = Precision.AS_GIVEN
) -> Callable[[Callable[..., Expr]], Rowwise]:
    """The decorated function builds an element's result from the operands' Exprs and the Row."""
    return lambda describe: Rowwise(describe, rule, vjps, name, precision)


def reduction(
    rule: Rule, vjp: Vjp | None = None, *, needs_elements: bool = False, precision: Precision = Precision.AS_GIVEN
) -> Callable[[Callable[..., Expr]], Reduction]:
    """The decorated function builds a row's result from the operand's Expr and the Row."""
    return lambda describe: Reduction(describe, rule, vjp, needs_elements, precision)
