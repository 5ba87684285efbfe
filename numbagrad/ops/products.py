"""Matrix products."""

from __future__ import annotations

import math
from collections.abc import Sequence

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
from numbagrad.ops.declaring.regions import part, strided
from numbagrad.ops.declaring.rows import SUM, reduction_loop
from numbagrad.ops.declaring.rules import common_dtype
from numbagrad.ops.shaping import expand_dims, matrix_transpose, reshape

__all__ = ["matmul"]

_MIN_CHUNK, _MAX_CHUNKS, _FEW_SUMS = 1 << 12, 1 << 10, 1 << 12
_LONG_SUM = 1 << 17  # cutting up a shorter one gains little, and needs one more kernel


def factor_dtype(result: Ref, *factors: Ref) -> DType:
    """In which a product takes copies of its factors, and gives its result. It sums halves in float32 either way."""
    dtype = result.dtype
    is_half = dtype.is_half and all(factor.dtype is dtype for factor in factors)
    return dtype if is_half and not target_of(result.layout.spec.device).PACKS_FACTORS else dtype.compute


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
        if out.shape[-1] == 1:  # a single column would leave a panel's lanes idle
            column = x2.load((*x2.layout.strides[:-2], 0, x2.layout.strides[-2]))
            shape = (*out.shape[:-1], depth)
            return [reduction_loop(out, (x1.load().to(dtype) * column.to(dtype)).fold(SUM), shape, (len(shape) - 1,))]
        if depth >= _LONG_SUM and out.layout.spec.size <= _FEW_SUMS:
            return self._in_chunks(out, x1, x2)
        return self._at_once(out, x1, x2)

    def _in_chunks(self, out: Ref, x1: Ref, x2: Ref) -> list[Task]:
        """A few long sums, as in the Gram matrix of a tall one, are cut up, so that threads can share them."""
        depth, rank = x1.shape[-1], len(out.shape)
        chunk = max(_MIN_CHUNK, depth // _MAX_CHUNKS)
        count, rest = divmod(depth, chunk)
        partial_sums = out.scratch((count + bool(rest), *out.shape), out.dtype.compute)
        tasks: list[Task] = []
        for first, pieces, length in [(0, count, chunk), (count, 1, rest)][: 1 + bool(rest)]:
            chunks = []
            for x, axis, sides in ((x1, -1, (x1.shape[-2], length)), (x2, -2, (length, x2.shape[-1]))):
                step = chunk * x.layout.strides[axis]
                shape = (pieces, *out.shape[:-2], *sides)
                chunks.append(strided(x, shape, (step, *x.access().over(rank)), first * step))
            tasks += self._at_once(part(partial_sums, (first, first + pieces, None)), *chunks)
        return [*tasks, reduction_loop(out, partial_sums.load().fold(SUM), partial_sums.shape, (0,))]

    def _at_once(self, out: Ref, x1: Ref, x2: Ref) -> list[Task]:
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
        product = matmul(expand_dims(x1, 0) if rank1 == 1 else x1, expand_dims(x2, 1))
        return reshape(product, x1.shape[:-1])
    if differ(x1.shape[0], x2.shape[-2]):
        raise ValueError(f"matmul({x1._layout}, {x2._layout}): the vector's length is not the number of rows")
    return matmul(matrix_transpose(x2), x1)
