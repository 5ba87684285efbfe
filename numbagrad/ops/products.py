"""Matrix products."""

from __future__ import annotations

import math
from collections.abc import Sequence

from numbagrad.base import dtypes
from numbagrad.base.deferred import differ
from numbagrad.base.dtypes import DType
from numbagrad.base.layout import ArraySpec, Layout, Shape, restride
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import Ref, as_array
from numbagrad.core.operators import Operator, Precision
from numbagrad.core.targets import target_of
from numbagrad.ir.tasks import Loop, Matrices, Product, Task, number
from numbagrad.ops.declaring.axes import broadcast
from numbagrad.ops.declaring.rows import SUM, reduction_loop
from numbagrad.ops.declaring.rules import common_dtype
from numbagrad.ops.shaping import matrix_transpose, reshape, with_shape

__all__ = ["matmul"]


def factor_dtype(result: Ref, *factors: Ref) -> DType:
    """In which a product takes copies of its factors, and gives its result. It sums halves in float32 either way."""
    dtype = result.dtype
    is_half = dtype.is_half and all(factor.dtype is dtype for factor in factors)
    return dtype if is_half and not target_of(result.layout.spec.device).PACKS_FACTORS else dtype.compute


def _has_own_kernel(matrix: Ref, column: Ref) -> bool:
    """Any other product with a column is a fold, which fuses with more."""
    (*_, rows, depth), (*_, down, along), size = matrix.shape, matrix.layout.strides, matrix.dtype.size
    is_large = rows * depth >= target_of(matrix.layout.spec.device).LARGE_MATRIX
    is_plain = matrix.dtype is column.dtype and matrix.dtype in (dtypes.float32, dtypes.float64)
    return is_large and is_plain and rows >= 4 and (down == size or (along == size and depth > 4))


class _Matmul(Operator[tuple[()]]):
    linear_inputs = 2

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[()]) -> ArraySpec:
        x1, x2 = operands
        if differ(x1.shape[-1], x2.shape[-2]):
            raise ValueError(f"the first operand has {x1.shape[-1]} columns, but the second has {x2.shape[-2]} rows")
        batch = broadcast(x1.shape[:-2], x2.shape[:-2])
        return ArraySpec((*batch, x1.shape[-2], x2.shape[-1]), common_dtype(x1, x2), device)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: tuple[()]) -> Sequence[Task]:
        x1, x2 = operands
        depth, dtype = x1.shape[-1], out.dtype.compute
        if depth == 0 or 0 in out.shape:
            return [Loop(out.shape, (out.store(number(0)),))]
        if out.shape[-1] == 1 and not _has_own_kernel(x1, x2):  # a single column would leave a panel's lanes idle
            column = x2.load((*x2.layout.strides[:-2], 0, x2.layout.strides[-2]))
            shape = (*out.shape[:-1], depth)
            return [reduction_loop(out, (x1.load().to(dtype) * column.to(dtype)).fold(SUM), shape, (len(shape) - 1,))]
        return self._product(out, x1, x2)

    def _product(self, out: Ref, x1: Ref, x2: Ref) -> list[Task]:
        depth, dtype = x1.shape[-1], factor_dtype(out, x1, x2)
        sums = out if dtype is out.dtype else out.scratch(out.shape, dtype)
        shape, left, right = out.shape, x1.layout.strides, x2.layout.strides
        stacked = (math.prod(shape[:-1]), depth)
        if math.prod(x2.shape[:-2]) == 1 and (merged := restride(x1.shape, left, stacked)):
            shape, left, right = (stacked[0], shape[-1]), merged, right[-2:]  # one tall product packs x2 once
        results, rounded = (restride(out.shape, ref.layout.strides, shape) for ref in (sums, out))
        return [
            Product(
                shape,
                depth,
                Matrices(x1.access(left), x1.dtype),
                Matrices(x2.access(right), x2.dtype),
                Matrices(sums.access(results), dtype),
                epilogue=() if sums is out else (out.store(sums.load(results), rounded),),
            )
        ]


def _left_vjp(g: Array, x2: Array) -> Array:
    is_outer_product = type(x2.shape[-1]) is int and x2.shape[-1] == 1
    return g * matrix_transpose(x2) if is_outer_product else matmul(g, matrix_transpose(x2))


def _right_vjp(g: Array, x1: Array, shape: Shape) -> Array:
    if len(shape) == 2 and x1.ndim > 2:  # let the product sum over the batch
        rows = math.prod(x1.shape[:-1])
        x1, g = reshape(x1, (rows, shape[0])), reshape(g, (rows, shape[1]))
    return matmul(matrix_transpose(x1), g)


MATMUL = _Matmul("matmul", ("x1", "x2"), (), (_left_vjp, _right_vjp), precision=Precision.HALF)


def matmul(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 @ x2`, over broadcast batch axes. A vector counts as a row on the left and a column on the right."""
    x1, x2 = as_array(x1, x2), as_array(x2, x1)
    rank1, rank2 = len(x1._layout.shape), len(x2._layout.shape)
    if rank1 > 1 and rank2 > 1:
        return modes.run(MATMUL, (x1, x2), ())
    if not (rank1 and rank2):
        raise ValueError(f"matmul({x1._layout}, {x2._layout}): an operand has no axes; use `*` for scalars")
    if rank2 == 1:
        rows, column = x1 if rank1 > 1 else with_shape(x1, (1, *x1.shape)), with_shape(x2, (*x2.shape, 1))
        return with_shape(modes.run(MATMUL, (rows, column), ()), x1.shape[:-1])
    if differ(x1.shape[0], x2.shape[-2]):
        raise ValueError(f"matmul({x1._layout}, {x2._layout}): the vector's length is not the number of rows")
    return matmul(matrix_transpose(x2), x1)
