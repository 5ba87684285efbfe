"""Cholesky's factorization and its gradient, by halves, in a third and two thirds of `n ** 3` operations.

Both work on the transpose, whose factor `u = L.mT` is upper triangular, as kernels go along rows. Each block that is
finished is mirrored below the diagonal, so no product needs a conjugate, and the result needs no transposing.
"""

from __future__ import annotations

from collections.abc import Sequence

from numbagrad.base import dtypes
from numbagrad.base.layout import ArraySpec, Layout
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import Ref
from numbagrad.core.operators import Operator
from numbagrad.core.targets import target_of
from numbagrad.cuda import synchronize
from numbagrad.ir.tasks import Access, Expr, Loop, Routine, Task, number, position
from numbagrad.kernels import scalar
from numbagrad.kernels.scalar import Scalar
from numbagrad.ops.declaring.axes import broadcast
from numbagrad.ops.declaring.hosted import rounded, to_working_precision
from numbagrad.ops.linalg import blocks, panels
from numbagrad.ops.linalg.blocks import block, substitute, subtract_product, transposed
from numbagrad.ops.linalg.factors import lower_half
from numbagrad.ops.linalg.stacks import adjoint, as_square_matrices
from numbagrad.ops.linalg.substitution import solve_triangular
from numbagrad.ops.manipulation import tril

_INDEFINITE = "cholesky: the matrix is not positive definite, as the pivot of row {} is not positive"
_BAND_ROWS, _BANDS = 96, 6  # the fewest rows of a band, which must repay packing, and the most bands


def _conjugate(x: Ref) -> Expr:
    return x.load().map(scalar.conjugate) if x.dtype.kind == "complex" else x.load()


def _quarters(x: Ref) -> tuple[Ref, ...] | None:
    """Row by row; or None if one kernel takes all of `x`."""
    size, most = x.shape[-1], target_of(x.layout.spec.device).CHOLESKY_BLOCK
    halves = blocks.halves(range(size), most)
    return None if size <= most else tuple([block(x, rows, columns) for rows in halves for columns in halves])


def _corner(x: Ref) -> Access:
    return x.access(x.layout.strides[:-2])


def _mirror(below: Ref, above: Ref) -> Loop:
    return Loop(below.shape, (below.store(_conjugate(transposed(above))),))


def _subtract_from_upper(x: Ref, left: Ref, right: Ref) -> list[Task]:
    """In bands of rows, each from the diagonal on."""
    size, depth = x.shape[-1], range(left.shape[-1])
    step = -(-size // max(1, min(_BANDS, size // _BAND_ROWS)))
    bands = [(range(size)[start : start + step], range(start, size)) for start in range(0, size, step)]
    return [
        task
        for rows, columns in bands
        for task in subtract_product(block(x, rows, columns), block(left, rows, depth), block(right, depth, columns))
    ]


def _factorize(x: Ref, width: int) -> list[Task]:
    if (quarters := _quarters(x)) is None:
        size, corner = x.shape[-1], (_corner(x),)
        parameters, cost = (size, x.layout.strides[-2]), size**2 * (size + 64) // 32
        return [Routine(panels.factorization, (x.dtype, width), x.shape[:-2], corner, corner, parameters, cost)]
    first, above, below, last = quarters
    return [
        *_factorize(first, width),
        *substitute(first, above, True, width),
        _mirror(below, above),
        *_subtract_from_upper(last, below, above),
        *_factorize(last, width),
    ]


def _differentiate(u: Ref, x: Ref, width: int) -> list[Task]:
    """`_factorize` backwards. It replaces `x` by the Hermitian `s` for which `u @ s` has the same upper triangle."""
    if (quarters := _quarters(x)) is None or (of_u := _quarters(u)) is None:
        size, reads = x.shape[-1], (_corner(u), _corner(x))
        parameters, cost = (size, x.layout.strides[-2], *u.layout.strides[-2:]), size**2 * (size + 64) // 24
        kernel = panels.factorization_gradient
        return [Routine(kernel, (x.dtype, width), x.shape[:-2], reads, reads[1:], parameters, cost)]
    (first, above, below, last), (u_first, u_above, _, u_last) = quarters, of_u
    return [
        *_differentiate(u_last, last, width),
        *subtract_product(above, u_above, last),
        *substitute(u_first, above, False, width),
        _mirror(below, above),
        *_subtract_from_upper(first, u_above, below),
        *_differentiate(u_first, first, width),
    ]


def _if_lower(x: Scalar, row: Scalar, column: Scalar) -> Scalar:
    return scalar.select(row >= column, x, 0)


class _Cholesky(Operator[tuple[()]]):
    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[()]) -> ArraySpec:
        (x,) = operands
        return x.spec

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: tuple[()]) -> Sequence[Task]:
        if 0 in out.shape:
            return []
        # In double precision, as NumPy does: a nearly singular matrix of float32 would otherwise lose its last pivots.
        wide = out.scratch(out.shape, dtypes.promote(out.dtype, dtypes.float64))
        (x,), width, tasks = operands, blocks.panel_width(wide), list[Task]()
        work = blocks.workspace(wide, width, tasks)
        tasks += [Loop(out.shape, (work.store(transposed(x).load()),)), *_factorize(work, width)]
        checked = blocks.checked_diagonal(work, _INDEFINITE, tasks)
        row = checked.load((*checked.layout.strides, 0))
        return [*tasks, Loop(out.shape, (out.store(_conjugate(work).map(_if_lower, row, position((1,)))),))]


class _CholeskyGradient(Operator[tuple[()]]):
    """The Hermitian gradient of a matrix, from that of its `factor`."""

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[()]) -> ArraySpec:
        gradient, factor = operands
        return ArraySpec(broadcast(gradient.shape, factor.shape), factor.dtype, device)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: tuple[()]) -> Sequence[Task]:
        if 0 in out.shape:
            return []
        (gradient, factor), width, tasks = operands, blocks.panel_width(out), list[Task]()
        work = blocks.workspace(out, width, tasks)
        half = transposed(gradient).load().to(out.dtype) * number(0.5, out.dtype)
        return [
            *tasks,
            Loop(out.shape, (work.store(half),)),
            *_differentiate(transposed(factor), work, width),
            Loop(out.shape, (out.store(_conjugate(work)),)),
        ]


def _tangent(g: Array, factor: Array) -> Array:
    """The change of the factor as its matrix changes by the Hermitian part of `g`."""
    half_solved = solve_triangular(factor, (g + adjoint(g)) * 0.5, lower=True)
    return factor @ lower_half(solve_triangular(factor, adjoint(half_solved), lower=True))


_GRADIENT = _CholeskyGradient(
    "cholesky_gradient",
    ("gradient", "factor"),
    (),
    (_tangent, lambda g, factor, out: -2 * tril(out @ _tangent(g, factor))),
    holomorphic=False,
)
_CHOLESKY = _Cholesky("cholesky", ("x",), (), (lambda g, out: _GRADIENT(g, out),), holomorphic=False)


def cholesky(x: ArrayLike, /, *, upper: bool = False) -> Array:
    """The lower triangular `L` with `L @ conj(L.mT) == x`, or if `upper` its conjugate transpose.

    Only that triangle of `x` is read. The gradient is Hermitian, as `x` is taken to be.
    """
    x, dtype = to_working_precision(as_square_matrices(x, "cholesky"))
    factor = adjoint(_CHOLESKY(adjoint(x))) if upper else _CHOLESKY(x)
    synchronize(x.device)  # callers catch the error, and try again with a larger diagonal
    return rounded(factor, dtype)
