"""Cholesky, QR, eigenvalue and singular value decompositions.

Vectors that are not determined, as at a repeated eigenvalue, have NaN for a derivative, unless the tangent or the
gradient that meets it is zero. Where such vectors are used, their values have NaN too: in `V f(w) V.T` a zero of `f`
would hide the vectors' NaN, and leave only a part of the derivative. A zero gradient would hide it in the second
derivative of the values alone, so that is an error.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from numbagrad.user.compiler.library.linalg import adjoint, dense, precision_of
from numbagrad.user.compiler.library.operands import Function, is_complex, undetermined
from numbagrad.user.compiler.library.registry import equivalent, jvp
from numbagrad.user.compiler.support import constant, determined, safe_multiply


def _hermitian(da: Any) -> Any:
    """As LAPACK reads it: the lower triangle, and the real part of the diagonal."""
    out = np.empty(da.shape, da.dtype)
    for i in range(len(da)):
        out[i, i] = da[i, i].real
        for j in range(i):
            out[i, j], out[j, i] = da[i, j], np.conj(da[i, j])
    return out


def _real_diagonal(a: Any, like: Any) -> Any:
    out = np.empty_like(like)
    for i in range(out.size):
        out[i] = a[i, i].real
    return out


def _divided(tangent: Any, divisor: Any, noise: float) -> Any:
    """A divisor of the size of rounding errors would give a finite number that means nothing."""
    return safe_multiply(tangent, 1.0 / divisor if abs(divisor) > noise else np.nan)


def _mark_repeated(d_values: Any, values: Any, da: Any, noise: float) -> None:
    for j in range(values.size - 1):
        if abs(values[j + 1] - values[j]) <= noise:
            d_values[j : j + 2] += undetermined(da)


def _are_apart(values: Any, noise: float) -> bool:
    is_apart = True
    for j in range(values.size - 1):
        is_apart &= not abs(values[j + 1] - values[j]) <= noise
    return is_apart


@equivalent("determined")
def _determined(vectors: Any, is_determined: Any) -> Function:
    def checked(vectors: Any, is_determined: bool) -> Any:
        if not is_determined:
            raise ValueError("repeated eigenvalues, and repeated or zero singular values, have no second derivatives")
        return vectors.copy()

    return checked


def _noise(values: Any, precision: float) -> float:
    """Of sorted eigenvalues or singular values."""
    return 8 * values.size * precision * constant(max(abs(values[0]), abs(values[-1]))) if values.size else 0.0


def _keep_phases(vectors: Any, tangents: Any, reference: Any, d_reference: Any, precision: float) -> None:
    """Turn each column as LAPACK does, which keeps the first row of `reference` real."""
    for j in range(vectors.shape[1]):
        turn = _divided(d_reference[0, j].imag, reference[0, j].real, 8 * len(reference) * precision)
        for i in range(len(vectors)):
            tangents[i, j] -= safe_multiply(turn, 1j * vectors[i, j])


def _keep_signs(vectors: Any, tangents: Any, reference: Any, d_reference: Any, precision: float) -> None:
    """Real vectors cannot turn."""


@jvp("linalg.cholesky")
def _cholesky(a: Any) -> Function:
    def tangent(a: Any, y: Any, da: Any) -> Any:
        inverse = np.linalg.inv(y)
        lower = inverse @ _hermitian(da) @ adjoint(inverse)
        for i in range(len(lower)):
            lower[i, i] *= 0.5
            for j in range(i):
                lower[j, i] = 0
        return dense(y) @ lower

    return tangent


@equivalent("linalg.eigvalsh")
def _eigvalsh(a: Any) -> Function:
    def with_vectors(a: Any) -> Any:
        values = np.linalg.eigh(a)[0]  # which are rounded differently
        return np.linalg.eigvalsh(constant(a)) + (values - constant(values))

    return with_vectors


@jvp("linalg.eigh[0]")
def _eigenvalues(a: Any) -> Function:
    precision = precision_of(a)

    def tangent(a: Any, y: Any, da: Any) -> Any:
        vectors = determined(y[1], _are_apart(y[0], _noise(y[0], precision)))
        return _real_diagonal(adjoint(vectors) @ _hermitian(da) @ vectors, y[0]), np.zeros_like(y[1])

    return tangent


@jvp("linalg.eigh")
def _eigh(a: Any) -> Function:
    precision, align = precision_of(a), _keep_phases if is_complex(a) else _keep_signs

    def tangent(a: Any, y: Any, da: Any) -> Any:
        values, vectors, dx = y[0], dense(y[1]), _hermitian(da)
        turned, noise = adjoint(vectors) @ dx @ vectors, _noise(values, precision)
        rotation = np.zeros_like(turned)
        for i in range(values.size):
            for j in range(values.size):
                if i != j:
                    rotation[i, j] = _divided(turned[i, j], values[j] - values[i], noise)
        d_values, d_vectors = _real_diagonal(turned, values), vectors @ rotation
        _mark_repeated(d_values, values, dx, noise)
        align(vectors, d_vectors, vectors, d_vectors, precision)
        return d_values, d_vectors

    return tangent


def _padded(d_vectors: Any, count: int, da: Any) -> Any:
    """With further columns, which may be any basis of what is left."""
    out = np.empty((len(d_vectors), count), d_vectors.dtype)
    further = undetermined(da) if count > d_vectors.shape[1] else 0.0
    for i in range(len(out)):
        for j in range(count):
            out[i, j] = d_vectors[i, j] if j < d_vectors.shape[1] else further
    return out


def _singular_tangents(vectors: Any, rotation: Any, moved: Any, values: Any, noise: float) -> Any:
    """A rotation among the vectors, and the part of `moved` that lies outside their span."""
    out = vectors @ rotation
    if len(vectors) > values.size:
        outside = moved - vectors @ (adjoint(vectors) @ moved)
        for i in range(len(vectors)):
            for j in range(values.size):
                out[i, j] += _divided(outside[i, j], values[j], noise)
    return out


@jvp("linalg.svd[1]")
def _singular_values(a: Any, full_matrices: Any = None) -> Function:
    precision = precision_of(a)

    def tangent(a: Any, y: Any, da: Any) -> Any:
        values, noise = y[1], _noise(y[1], precision)
        is_determined = _are_apart(values, noise) and not values[-1] <= noise
        u, vh = determined(y[0][:, : values.size], is_determined), dense(y[2][: values.size])
        return np.zeros_like(y[0]), _real_diagonal(adjoint(u) @ dense(da) @ adjoint(vh), values), np.zeros_like(y[2])

    return tangent if full_matrices is None else lambda a, full_matrices, y, da, d_full: tangent(a, y, da)


@jvp("linalg.svd")
def _svd(a: Any, full_matrices: Any = None) -> Function:
    precision, has_phases = precision_of(a), is_complex(a)
    align = _keep_phases if has_phases else _keep_signs

    def tangent(a: Any, y: Any, da: Any) -> Any:
        values, dx = y[1], dense(da)
        count, noise = values.size, _noise(values, precision)
        u, v = dense(y[0][:, :count]), dense(adjoint(y[2][:count]))
        moved = dx @ v
        turned = adjoint(u) @ moved
        left, right = np.zeros_like(turned), np.zeros_like(turned)
        for i in range(count):
            for j in range(count):
                if i != j or has_phases:
                    mirrored = np.conj(turned[j, i])
                    apart = _divided((turned[i, j] - mirrored) / 2, values[j] + values[i], noise)
                    together = _divided((turned[i, j] + mirrored) / 2, values[j] - values[i], noise) if i != j else 0.0
                    left[i, j], right[i, j] = together + apart, together - apart
        du = _singular_tangents(u, left, moved, values, noise)
        dv = _singular_tangents(v, right, adjoint(dx) @ u, values, noise)
        reference, d_reference = (u, du.copy()) if len(u) < len(v) else (v, dv.copy())
        align(u, du, reference, d_reference, precision)
        align(v, dv, reference, d_reference, precision)
        d_values = _real_diagonal(turned, values)
        _mark_repeated(d_values, values, dx, noise)
        if values[-1] <= noise and (has_phases or len(u) != len(v)):
            d_values[-1] += undetermined(dx)
        return _padded(du, y[0].shape[1], dx), d_values, adjoint(_padded(dv, len(y[2]), dx))

    return tangent if full_matrices is None else lambda a, full_matrices, y, da, d_full: tangent(a, y, da)


@jvp("linalg.qr")
def _qr(a: Any) -> Function:
    precision = precision_of(a)

    def tangent(a: Any, y: Any, da: Any) -> Any:
        q, r, dx = dense(y[0]), dense(y[1]), dense(da)
        count = len(r)
        moved = np.empty_like(q)  # the first columns of `dx`, divided by those of `r`
        noise = np.zeros(count)
        for j in range(count):
            for k in range(j + 1):
                noise[j] = max(noise[j], 8 * len(q) * precision * constant(abs(r[k, j])))
            for i in range(len(q)):
                rest = dx[i, j]
                for k in range(j):
                    rest -= safe_multiply(moved[i, k], r[k, j])
                moved[i, j] = _divided(rest, r[j, j].real, noise[j])
        turned = adjoint(q) @ moved
        rotation = np.empty_like(turned)
        for i in range(count):
            rotation[i, i] = turned[i, i] - turned[i, i].real  # the diagonal of `r` stays real
            for j in range(i):
                rotation[i, j], rotation[j, i] = turned[i, j], -np.conj(turned[i, j])
        dr = adjoint(q) @ dx - rotation @ r
        for i in range(count):
            for j in range(i):
                dr[i, j] = 0
            if abs(r[i, i]) <= noise[i]:
                dr[i, i:] += undetermined(dx)
        return moved - q @ (turned - rotation), dr

    return tangent
