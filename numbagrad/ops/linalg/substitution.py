"""Linear systems with a triangular matrix."""

from __future__ import annotations

from collections.abc import Sequence

from numbagrad.base.layout import ArraySpec, Layout
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import Ref
from numbagrad.core.operators import Operator
from numbagrad.cuda import synchronize
from numbagrad.ir.tasks import Loop, Task
from numbagrad.ops.linalg import blocks
from numbagrad.ops.linalg.solving import solution_of, solve_with
from numbagrad.ops.manipulation import tril, triu
from numbagrad.ops.shaping import matrix_transpose

_SINGULAR = "solve_triangular: the matrix is singular, as element {} of its diagonal is zero"


class _SolveTriangular(Operator[tuple[bool]]):
    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[bool]) -> ArraySpec:
        return ArraySpec(*solution_of(*operands), device)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: tuple[bool]) -> Sequence[Task]:
        (a, b), (lower,) = operands, parameters
        if 0 in out.shape:
            return []
        tasks: list[Task] = []
        check, width = blocks.checked_diagonal(a, _SINGULAR, tasks), blocks.panel_width(out)
        x = blocks.workspace(out, width, tasks)
        return [
            *tasks,
            Loop(x.shape, (x.store(b.load()),)),
            *blocks.substitute(a, x, lower, width, check),
            Loop(x.shape, (out.store(x.load()),)),
        ]


def _right_side_vjp(g: Array, a: Array, lower: bool) -> Array:
    return _SOLVE(matrix_transpose(a), g, parameters=(not lower,))


def _matrix_vjp(g: Array, a: Array, out: Array, lower: bool) -> Array:
    left, right = -_right_side_vjp(g, a, lower), matrix_transpose(out)
    is_outer_product = type(out.shape[-1]) is int and out.shape[-1] == 1
    return (tril if lower else triu)(left * right if is_outer_product else left @ right)


_SOLVE = _SolveTriangular("solve_triangular", ("a", "b"), ("lower",), (_matrix_vjp, _right_side_vjp))


def solve_triangular(a: ArrayLike, b: ArrayLike, lower: bool = False) -> Array:
    """The `x` with `triu(a) @ x == b`, or if `lower` with `tril(a)`, where `b` is one vector or a stack of matrices.

    Only that triangle of `a` is read. A zero on its diagonal is a LinAlgError.
    """
    x = solve_with(_SOLVE, a, b, bool(lower))
    synchronize(x.device)  # to raise here, as `solve` does
    return x
