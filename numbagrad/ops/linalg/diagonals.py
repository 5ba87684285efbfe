"""Diagonals, which are views, and their reverse: matrices that are zero elsewhere."""

from __future__ import annotations

from collections.abc import Sequence

from numbagrad.base.deferred import size_from
from numbagrad.base.dtypes import DTypeLike
from numbagrad.base.layout import ArraySpec, Layout, Shape
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import Ref, as_array
from numbagrad.core.operators import Operator, View
from numbagrad.ir.tasks import Loop, Task, number
from numbagrad.ops import reductions
from numbagrad.ops.declaring.axes import integer, some_axes
from numbagrad.ops.shaping import moveaxis


def _length(rows: int, columns: int, offset: int) -> int:
    return max(0, min(rows + min(offset, 0), columns - max(offset, 0)))


def _diagonal_view(matrices: Layout, offset: int) -> View:
    *batch, down, across = matrices.strides
    return View((*batch, down + across), offset * across if offset > 0 else -offset * down, is_writable=False)


class _Diagonal(Operator[tuple[int]]):
    """Of the last two axes."""

    linear_inputs = 1

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[int]) -> ArraySpec:
        (x,) = operands
        (offset,) = parameters
        return ArraySpec((*x.shape[:-2], size_from(_length, *x.shape[-2:], offset)), x.dtype, device)

    def view(self, spec: ArraySpec, operands: Sequence[Layout], parameters: tuple[int]) -> View:
        (x,) = operands
        (offset,) = parameters
        return _diagonal_view(x, offset)


class _Embed(Operator[tuple[int, Shape]]):
    """Matrices with `x` on a diagonal, which must be as long as its last axis."""

    linear_inputs = 1

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[int, Shape]) -> ArraySpec:
        (x,) = operands
        _, to_shape = parameters
        return ArraySpec(to_shape, x.dtype, device)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: tuple[int, Shape]) -> Sequence[Task]:
        (x,) = operands
        offset, _ = parameters
        zeros = Loop(out.shape, (out.store(number(0)),))
        if 0 in x.shape:
            return [zeros]
        strides, start, _is_writable = _diagonal_view(out.layout, offset)
        return [zeros, Loop(x.shape, (out._replace(offset=out.offset + start).store(x.load(), tuple(strides)),))]


_DIAGONAL = _Diagonal(
    "diagonal", ("x",), ("offset",), (lambda g, shape, offset: _EMBED(g, parameters=(offset, shape)),)
)
_EMBED = _Embed("diag", ("x",), ("offset", "to_shape"), (lambda g, offset: _DIAGONAL(g, parameters=(offset,)),))


def take_diagonal(x: ArrayLike, offset: int, axes: tuple[int, int], caller: str) -> Array:
    x = as_array(x)
    if x.ndim < 2:
        raise ValueError(f"{caller}: needs two axes or more, got {x._layout}")
    matrices = moveaxis(x, some_axes(axes, x.ndim, caller), (-2, -1))
    return _DIAGONAL(matrices, parameters=(integer(offset, caller, "the offset"),))


def diagonal(x: ArrayLike, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """A read-only view of the diagonal `offset` above the main one of two axes, which becomes the last axis."""
    return take_diagonal(x, offset, (axis1, axis2), "diagonal")


def trace(x: ArrayLike, /, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike = None) -> Array:
    """The sum of the diagonal `offset` above the main one of two axes, in the dtype that `sum` gives."""
    return reductions.sum(take_diagonal(x, offset, (axis1, axis2), "trace"), -1, dtype)


def diag(x: ArrayLike, /, k: int = 0) -> Array:
    """A square matrix with the vector `x` on the diagonal `k` above the main one, or that diagonal of a matrix."""
    x, k = as_array(x), integer(k, "diag", "k")
    if x.ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        raise ValueError(f"diag: needs a vector or a matrix, got {x._layout}")
    return _EMBED(x, parameters=(k, (x.shape[0] + abs(k),) * 2))
