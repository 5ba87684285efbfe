"""Polynomials, as vectors of coefficients with that of the highest power first."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.exceptions import RankWarning

from numbagrad.base import dtypes
from numbagrad.base.deferred import differ
from numbagrad.base.frames import warn_user
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.dispatch import is_tracing
from numbagrad.core.operands import as_array, operand
from numbagrad.ops import reductions
from numbagrad.ops.casting import astype, copy
from numbagrad.ops.complex_parts import real
from numbagrad.ops.creation import arange, eye, ones, zeros
from numbagrad.ops.declaring.axes import as_shape
from numbagrad.ops.declaring.hosted import rounded
from numbagrad.ops.declaring.rules import common_dtype, summed
from numbagrad.ops.inspection import finfo
from numbagrad.ops.linalg.stacks import is_complex, per_row
from numbagrad.ops.maths.arithmetic import conj
from numbagrad.ops.maths.comparisons import where
from numbagrad.ops.maths.exponential import sqrt
from numbagrad.ops.promoting import as_arrays, as_floats
from numbagrad.ops.scans import cumsum, cumulative_prod
from numbagrad.ops.shaping import broadcast_to, flip, reshape
from numbagrad.ops.signals import convolve
from numbagrad.ops.slicing import concat, stack
from numbagrad.ops.sorting import argsort, sort

__all__ = ["poly", "polyadd", "polyder", "polyfit", "polyint", "polymul", "polysub", "polyval", "roots", "vander"]


def _refuse_poly1d(caller: str, *values: ArrayLike) -> None:
    if any(isinstance(x, np.poly1d) for x in values):
        raise NotImplementedError(f"{caller}: a poly1d is not supported here; pass its coefficients")


def _coefficients(caller: str, *polynomials: ArrayLike) -> list[Array]:
    _refuse_poly1d(caller, *polynomials)
    arrays = as_arrays(*polynomials)
    if any(p.ndim > 1 for p in arrays):
        raise ValueError(f"{caller}: coefficients must be a vector, got shapes {[p.shape for p in arrays]}")
    return [reshape(p, -1) for p in arrays]


def polyval(p: ArrayLike, x: ArrayLike) -> Array:
    """The polynomial `p[0] * x ** (n - 1) + ... + p[n - 1]` at each `x`, by Horner's scheme."""
    _refuse_poly1d("polyval", x)
    p, x = as_arrays(p, x)
    if not p.ndim:
        raise ValueError("polyval: the coefficients need an axis")
    dtype = common_dtype(p._layout, x._layout)
    value = zeros(x.shape, dtype.compute, device=x.device)
    for coefficient in p:
        value = value * x + coefficient
    return rounded(value, dtype)


def _lined_up(a1: ArrayLike, a2: ArrayLike, caller: str) -> list[Array]:
    pair = _coefficients(caller, a1, a2)
    length = max(p.size for p in pair)
    return [concat([zeros(length - p.size, p.dtype, device=p.device), p]) for p in pair]


def polyadd(a1: ArrayLike, a2: ArrayLike) -> Array:
    """The coefficients of the sum of two polynomials."""
    first, second = _lined_up(a1, a2, "polyadd")
    return first + second


def polysub(a1: ArrayLike, a2: ArrayLike) -> Array:
    """The coefficients of the first polynomial less the second."""
    first, second = _lined_up(a1, a2, "polysub")
    return first - second


def polymul(a1: ArrayLike, a2: ArrayLike) -> Array:
    """The coefficients of the product of two polynomials.

    Leading zeros are kept, where NumPy drops them: they have gradients too.
    """
    first, second = _coefficients("polymul", a1, a2)
    return convolve(first, second)


def polyder(p: ArrayLike, m: int = 1) -> Array:
    """The coefficients of the `m`th derivative of a polynomial."""
    (p,) = _coefficients("polyder", p)
    dtype = summed(p._layout).result
    for _ in range(*as_shape(m, "polyder")):
        p = p[:-1] * arange(p.size - 1, 0, -1, dtype.compute, device=p.device)
    return astype(p, dtype)


def polyint(p: ArrayLike, m: int = 1, k: ArrayLike | None = None) -> Array:
    """The coefficients of the `m`th antiderivative of a polynomial.

    `k` has the constant of each integration in turn, or one for all. By default they are 0.
    """
    _refuse_poly1d("polyint", p)
    given, dtype = as_floats(p, 0 if k is None else k)
    (p, constants), (m,) = _coefficients("polyint", *given), as_shape(m, "polyint")
    if constants.size != 1 and constants.size < m:
        raise ValueError(f"polyint: k must have one constant, or {m}; got {constants.size}")
    for step in range(m):
        p = concat([p / arange(p.size, 0, -1, device=p.device), constants[step % constants.size, None]])
    return astype(p, dtype)


def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> Array:
    """The Vandermonde matrix, whose `N` columns are the powers of the vector `x`, down to the 0th or `increasing`."""
    x = as_array(x)
    if x.ndim != 1:
        raise ValueError(f"vander: needs a vector, got {x._layout}")
    (count,) = as_shape(x.size if N is None else N, "vander")
    powers = cumulative_prod(broadcast_to(per_row(x), (x.size, count)), axis=1, include_initial=True)[:, :-1]
    return copy(powers if increasing else flip(powers, 1))


def roots(p: ArrayLike) -> Array:
    """The roots of a polynomial, in no order. Like `linalg.eigvals`, which finds them, they are always complex.

    A root that is repeated has no gradient.
    """
    from numbagrad.ops.linalg.eigenvalues import eigvals  # on demand, as all of `linalg` is

    (p,), dtype = as_floats(*_coefficients("roots", p.coeffs if isinstance(p, np.poly1d) else p), in_double=True)
    p = p[cumsum(p != 0) > 0]
    first_row = -p[1:] / p[:1]
    rows = arange(first_row.size, device=p.device)
    values = eigvals(where(per_row(rows) == 0, first_row, eye(rows.size, k=-1, dtype=p.dtype, device=p.device)))
    return rounded(values[argsort(values == 0)], dtypes.promote(dtype, dtypes.complex64))


def poly(seq_of_zeros: ArrayLike) -> Array:
    """The coefficients of the polynomial with these roots, or of a square matrix's characteristic one. The first is 1.

    They are real if complex roots come in conjugate pairs. So for complex numbers this does not compile.
    """
    from numbagrad.ops.linalg.eigenvalues import eigvals

    (given,), dtype = as_floats(seq_of_zeros, in_double=True)
    if given.ndim > 2 or (given.ndim == 2 and differ(*given.shape)):
        raise ValueError(f"poly: needs a vector or a square matrix, got {given._layout}")
    found = eigvals(given) if given.ndim == 2 else reshape(given, -1)
    p = one = ones((), found.dtype, device=found.device)
    for root in found:
        p = convolve(p, stack([one, -root]))
    is_real = not is_complex(given) or reductions.all(sort(found) == sort(conj(found)))
    return astype(real(p), dtype.real) if is_real else rounded(p, dtype)


def _fitted_data(x: ArrayLike, y: ArrayLike, w: ArrayLike) -> tuple[list[Array], dtypes.DType]:
    (x, y, w), dtype = as_floats(x, y, 1 if w is None else w, in_double=True)
    if x.ndim != 1 or y.ndim not in (1, 2) or differ(x.size, y.shape[0]) or (type(x.size) is int and not x.size):
        raise TypeError(
            f"polyfit: x must be a vector of points, and y have a row for each; got {x.shape} and {y.shape}"
        )
    if w.ndim > 1 or (w.ndim and differ(w.size, x.size)):
        raise TypeError(f"polyfit: w must have a weight for each point, got {w._layout}")
    return [x, y, w], dtype


def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: ArrayLike | None = None,
    cov: bool | str = False,
) -> Any:
    """The polynomial of degree `deg` that fits the points `(x, y)` by least squares, or one for each column of `y`.

    Each error is multiplied by its weight in `w` before it is squared. Singular values below `rcond` times the
    largest are ignored, with a RankWarning outside compiled code; the default is `len(x)` times the epsilon of `x`.

    With `full`, there follow the last three results of `linalg.lstsq`, and `rcond`. Else with `cov`, there follows the
    covariance of the coefficients, which is scaled by the variance of the errors unless `cov` is "unscaled".
    """
    from numbagrad.ops.linalg.least_squares import lstsq
    from numbagrad.ops.linalg.solving import inv

    order, own = as_shape(int(deg), "polyfit")[0] + 1, operand(x, dtypes.float64)._layout.dtype
    (x, y, w), dtype = _fitted_data(x, y, w)
    rcond = x.size * finfo(own.compute if own.is_inexact else dtypes.float64).eps if rcond is None else rcond
    design, targets = vander(x, order) * per_row(w), (y.T * w).T
    squares = reductions.sum(real(design * conj(design)), 0)
    lengths = sqrt(where(squares == 0, 1, squares))  # columns of one length are far better conditioned
    scaled, residuals, rank, values = lstsq(design := design / lengths, targets, rcond)
    p = rounded((scaled.T / lengths).T, dtype)
    if full:
        return p, rounded(residuals, dtype.real), rank, rounded(values, dtype.real), rcond
    if not is_tracing() and rank != order:
        warn_user("polyfit: the fit may be poorly conditioned", RankWarning)
    if not cov:
        return p
    if cov != "unscaled" and x.size <= order:
        raise ValueError(f"polyfit: to scale the covariance, there must be more than {order} points; got {x.size}")
    errors = reductions.sum(abs(targets - design @ scaled) ** 2, 0)
    covariance = inv(design.T @ design) / (per_row(lengths) * lengths)
    covariance = covariance if y.ndim == 1 else per_row(covariance)
    return p, rounded(covariance if cov == "unscaled" else covariance * (errors / (x.size - order)), dtype)
