"""Linear systems, inverses and determinants."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from numbagrad.base.deferred import differ
from numbagrad.base.layout import Layout
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import as_array
from numbagrad.core.operators import Operator
from numbagrad.ops.casting import astype
from numbagrad.ops.complex_parts import imag
from numbagrad.ops.creation import full
from numbagrad.ops.declaring.axes import broadcast, integer
from numbagrad.ops.declaring.hosted import Result, hosted, like_first, multi_hosted, rounded, to_working_precision
from numbagrad.ops.declaring.rules import floating
from numbagrad.ops.interchange import NumPyArray
from numbagrad.ops.linalg.lapack import calls_lapack
from numbagrad.ops.linalg.stacks import adjoint, as_square_matrices, is_complex, on_diagonal, per_matrix
from numbagrad.ops.maths.arithmetic import conj
from numbagrad.ops.shaping import expand_dims, matrix_transpose


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


def solution_of(x1: Layout, x2: Layout) -> Result:
    if differ(x1.shape[-1], x2.shape[-2]):
        raise ValueError(f"the matrix has {x1.shape[-1]} rows, but the right-hand side has {x2.shape[-2]}")
    return (*broadcast(x1.shape[:-2], x2.shape[:-2]), *x2.shape[-2:]), x1.dtype


def _solve_right_side_vjp(g: Array, x1: Array) -> Array:
    return _solve(matrix_transpose(x1), g)


def _solve_matrix_vjp(g: Array, x1: Array, out: Array) -> Array:
    return -_solve_right_side_vjp(g, x1) @ matrix_transpose(out)


@hosted("solve", solution_of, _solve_matrix_vjp, _solve_right_side_vjp, holomorphic=True)
@calls_lapack(1)
def _solve(x1: NumPyArray, x2: NumPyArray, /) -> Any:
    return np.linalg.solve(x1, x2)


def solve_with(solver: Operator[Any], a: ArrayLike, b: ArrayLike, *parameters: Any) -> Array:
    """Applies an operator that takes stacks of matrices of one dtype, in single or double precision."""
    a, b = as_square_matrices(a, solver.label), as_array(b)
    if not b.ndim:
        raise ValueError(f"{solver.label}: the right-hand side needs an axis, got {b._layout}")
    if b.ndim == 1:
        return solve_with(solver, a, expand_dims(b, 1), *parameters)[..., 0]
    dtype = floating(a._layout, b._layout).result
    return rounded(solver(*(astype(x, dtype.compute, copy=False) for x in (a, b)), parameters=parameters), dtype)


def solve(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The `x` with `x1 @ x == x2`, where `x2` is one vector or else a stack of matrices."""
    return solve_with(_solve, x1, x2)


@hosted("inv", like_first, lambda g, out: -matrix_transpose(out) @ g @ matrix_transpose(out), holomorphic=True)
@calls_lapack(3)
def _inv(x: NumPyArray, /) -> Any:
    return np.linalg.inv(x)


def inv(x: ArrayLike, /) -> Array:
    """The inverse of each matrix. A singular one is a LinAlgError."""
    x, dtype = to_working_precision(as_square_matrices(x, "inv"))
    return rounded(_inv(x), dtype)


def matrix_power(x: ArrayLike, n: int, /) -> Array:
    """Each matrix to the integer power `n`, by repeated squaring. Integers stay integers unless `n` is negative."""
    x, n = as_square_matrices(x, "matrix_power"), integer(n, "matrix_power", "the exponent")
    dtype = floating(x._layout).result if n < 0 else x._layout.dtype
    if n == 0:
        return full(x.shape, on_diagonal(x), dtype, device=x.device)
    x = astype(x, dtype.compute, copy=n == 1)
    base = power = _inv(x) if n < 0 else x
    for bit in f"{abs(n):b}"[1:]:
        power = power @ power @ base if bit == "1" else power @ power
    return rounded(power, dtype)


# A determinant is smooth where its matrix is singular, but the usual formulas for its derivatives need
# the inverse. With `x = u @ diag(s) @ vh`, they are products of singular values instead.


def _products_of_others(values: NumPyArray) -> NumPyArray:
    """Along the last axis, and without dividing."""
    before, after = np.ones_like(values), np.ones_like(values)
    before[..., 1:] = np.cumprod(values[..., :-1], -1)
    after[..., :-1] = np.cumprod(values[..., :0:-1], -1)[..., ::-1]
    return before * after


def _decomposed(x: NumPyArray) -> tuple[NumPyArray, NumPyArray, NumPyArray, NumPyArray]:
    """`u`, `s`, `vh` and the determinant of `u @ vh`, which is NaN for a matrix that is not finite."""
    is_finite = np.isfinite(x).all((-2, -1), keepdims=True)
    u, s, vh = np.linalg.svd(np.where(is_finite, x, 0).astype(np.promote_types(x.dtype, np.float64)))
    return u, s, vh, np.where(is_finite, np.linalg.det(u @ vh)[..., None, None], np.nan)


def _no_third_derivative(g: Array) -> NoReturn:
    raise NotImplementedError("det: derivatives above the second are not implemented; slogdet has them")


@hosted("det", like_first, _no_third_derivative, lambda g, x: _cofactors_jvp(x, g), holomorphic=True)
@calls_lapack(30)
def _cofactors_jvp(x: NumPyArray, direction: NumPyArray, /) -> Any:
    """The derivative of the cofactors along `direction`. As a Hessian is symmetric, this is also their VJP."""
    u, s, vh, phase = _decomposed(x)
    rotated = u.conj().mT @ direction @ vh.conj().mT
    eye = np.eye(x.shape[-1], dtype=bool)
    without_two = np.where(eye, 0, _products_of_others(np.where(eye, 1, s[..., None, :])))
    tangent = np.where(eye, without_two @ np.linalg.diagonal(rotated)[..., None], -without_two * rotated.mT)
    return phase * u.conj() @ tangent @ vh.conj()


@hosted("det", like_first, lambda g, x: _cofactors_jvp(x, g), holomorphic=True)
@calls_lapack(3)
def _cofactors(x: NumPyArray, /) -> Any:
    determinants = np.linalg.det(x)[..., None, None]
    if np.all(np.isfinite(determinants) & (np.abs(determinants) >= np.finfo(x.dtype).tiny)):
        cofactors = determinants * np.linalg.inv(x).mT  # several times faster, and accurate even close to singular
        if np.isfinite(cofactors).all():
            return cofactors
    u, s, vh, phase = _decomposed(x)
    return phase * (u.conj() * _products_of_others(s)[..., None, :]) @ vh.conj()


@hosted("det", lambda x: (x.shape[:-2], x.dtype), lambda g, x: per_matrix(g) * _cofactors(x), holomorphic=True)
@calls_lapack(1)
def _det(x: NumPyArray, /) -> Any:
    return np.linalg.det(x)


def det(x: ArrayLike, /) -> Array:
    """The determinant of each matrix. It has two derivatives, even where the matrix is singular."""
    x, dtype = to_working_precision(as_square_matrices(x, "det"))
    return rounded(_det(x), dtype)


def _slogdet_vjp(g: Sequence[Array | None], x: Array, out: Sequence[Array]) -> tuple[Array | None]:
    grad_sign, grad_log = g
    if grad_sign is not None and is_complex(x):  # the sign's angle is the imaginary part of the logarithm
        grad_angle = 1j * imag(grad_sign * conj(out[0]))
        grad_log = grad_angle if grad_log is None else grad_log + grad_angle
    return (None if grad_log is None else per_matrix(grad_log) * adjoint(_inv(x)),)


@multi_hosted("slogdet", lambda x: [(x.shape[:-2], x.dtype), (x.shape[:-2], x.dtype.real)], _slogdet_vjp)
@calls_lapack(1)
def _slogdet(x: NumPyArray, /) -> Any:
    return np.linalg.slogdet(x)


def slogdet(x: ArrayLike, /) -> SlogdetResult:
    """The sign of each determinant and the logarithm of its magnitude, which do not overflow.

    A singular matrix gives 0 and -inf, and its gradient is a LinAlgError.
    """
    x, dtype = to_working_precision(as_square_matrices(x, "slogdet"))
    sign, logarithm = _slogdet(x)
    return SlogdetResult(rounded(sign, dtype), rounded(logarithm, dtype.real))
