"""Norms of vectors and matrices."""

from __future__ import annotations

import math
from numbers import Real

from numpy.linalg import LinAlgError

from numbagrad.base import dtypes
from numbagrad.base.deferred import differ
from numbagrad.core.arrays import Array, ArrayLike, Axes
from numbagrad.core.operands import as_array
from numbagrad.ir.tasks import Expr, Fold, number
from numbagrad.kernels import scalar
from numbagrad.kernels.scalar import Scalar
from numbagrad.kernels.tile import greatest
from numbagrad.ops import reductions
from numbagrad.ops.casting import stop_gradient
from numbagrad.ops.creation import zeros
from numbagrad.ops.declaring.axes import some_axes
from numbagrad.ops.declaring.hosted import rounded, to_working_precision
from numbagrad.ops.declaring.numpy_values import watched
from numbagrad.ops.declaring.rows import SUM, Row, reduced_shape, reduction
from numbagrad.ops.declaring.rules import magnitude
from numbagrad.ops.linalg.singular_values import svdvals
from numbagrad.ops.linalg.solving import inv, slogdet
from numbagrad.ops.linalg.stacks import as_matrices, as_square_matrices, on_diagonal, per_matrix
from numbagrad.ops.maths import arithmetic
from numbagrad.ops.maths.comparisons import where
from numbagrad.ops.shaping import moveaxis, reshape, with_shape
from numbagrad.ops.slicing import concat

_SAFE_TO_SQUARE = {dtypes.float32: 2.0**45, dtypes.float64: 2.0**350}  # and so are their reciprocals
_SAFE_EXPONENT = 40  # of 2: float32 holds the sum of powers of such a size, and its derivatives


_LARGEST = Fold(greatest, SUM.identity)  # quicker than MAX, as it may drop a NaN: the sum still has that


def _safe_factor(largest: Scalar, limit: Scalar) -> Scalar:
    """A power of 2, so that multiplying is exact, which brings magnitudes to where their squares are in range."""
    step = limit * limit
    return scalar.select(largest > limit, 1 / step, scalar.select(largest * limit < 1, step, 1))


def _euclidean_norm_vjp(g: Array, x: Array, out: Array) -> Array:
    is_zero = out == 0
    return where(is_zero, 0, g) * (x / where(is_zero, 1, out))


@reduction(magnitude, _euclidean_norm_vjp)
def _euclidean_norm(x: Expr, row: Row) -> Expr:
    """The usual order has a kernel, which needs no temporary arrays."""
    size = x.map(scalar.absolute, dtype=x.dtype.real)
    factor = size.fold(_LARGEST).map(_safe_factor, number(_SAFE_TO_SQUARE[size.dtype], size.dtype))
    scaled = size * factor
    return (scaled * scaled).fold(SUM).map(scalar.sqrt) / factor


_euclidean_norm.holomorphic = False


def _largest(magnitudes: Array, axes: tuple[int, ...]) -> Array:
    """It keeps the axes, and is 0 for no elements."""
    for axis in axes:
        if not differ(magnitudes.shape[axis], 0):
            shape = reduced_shape(magnitudes.shape, (axis,), keepdims=True)
            magnitudes = concat([magnitudes, zeros(shape, magnitudes.dtype, device=magnitudes.device)], axis)
    return reductions.max(magnitudes, axes, keepdims=True)


def _extreme(magnitudes: Array, axes: tuple[int, ...], order: float) -> Array:
    return _largest(magnitudes, axes) if order > 0 else reductions.min(magnitudes, axes, keepdims=True)


def _power(magnitudes: Array, exponent: float) -> Array:
    """Its derivative at 0 is 0, not infinite."""
    is_zero = magnitudes == 0
    return where(is_zero, 0 if exponent > 0 else math.inf, where(is_zero, 1, magnitudes) ** exponent)


def _scale(magnitudes: Array, axes: tuple[int, ...], order: float) -> Array:
    """What to divide by so that powers stay in range: 1 where they do anyway, as dividing rounds."""
    dominant = _extreme(stop_gradient(magnitudes), axes, order)
    limit = 2 ** (_SAFE_EXPONENT / max(abs(order), 1))
    is_extreme = ((dominant > limit) & (dominant < math.inf)) | ((dominant < 1 / limit) & (dominant > 0))
    return where(is_extreme, dominant, 1)


def _vector_norm(x: Array, axes: tuple[int, ...], order: float) -> Array:
    """It keeps the axes."""
    if order == 0:
        return reductions.sum(x != 0, axes, x._layout.dtype.real, keepdims=True)
    if order == 1:
        return reductions.sum(arithmetic.abs(x), axes, keepdims=True)
    if math.isinf(order):
        return _extreme(arithmetic.abs(x), axes, order)
    if order == 2:
        return _euclidean_norm(x, parameters=(axes, True, None))
    magnitudes = arithmetic.abs(x)
    scale = _scale(magnitudes, axes, order)
    return _power(reductions.sum(_power(magnitudes / scale, order), axes, keepdims=True), 1 / order) * scale


def vector_norm(x: ArrayLike, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Array:
    """`sum(abs(x) ** ord) ** (1 / ord)` over `axis`, without overflow in the powers. Its gradient at 0 is 0.

    Order 0 counts the elements that are not zero; inf and -inf give the largest and the least magnitude.
    """
    if not isinstance(ord, Real) or math.isnan(ord):
        raise ValueError(f"vector_norm: the order must be a real number, got {ord!r}")
    x, dtype = to_working_precision(x)
    axes = some_axes(axis, x.ndim, "vector_norm")
    return rounded(with_shape(_vector_norm(x, axes, float(ord)), reduced_shape(x.shape, axes, keepdims)), dtype.real)


def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: float | str = "fro") -> Array:
    """A norm of each matrix: "fro", "nuc", or the largest column sum (1), singular value (2) or row sum (inf).

    A negative order gives the least instead of the largest.
    """
    x, dtype = to_working_precision(as_matrices(x, "matrix_norm"))
    if ord == "fro":
        norms = vector_norm(x, axis=(-2, -1))
    elif ord == "nuc":
        norms = reductions.sum(svdvals(x), -1)
    elif ord in (1, -1, 2, -2, math.inf, -math.inf):
        size = abs(float(watched(ord)))
        candidates = svdvals(x) if size == 2 else reductions.sum(arithmetic.abs(x), -2 if size == 1 else -1)
        norms = _extreme(candidates, (candidates.ndim - 1,), float(ord))[..., 0]
    else:
        raise ValueError(f"matrix_norm: the order must be 'fro', 'nuc', or plus or minus 1, 2 or inf; got {ord!r}")
    norms = where(norms == 0, 0, norms)  # so that the gradient there is 0, whichever vectors LAPACK chose
    return rounded(per_matrix(norms) if keepdims else norms, dtype.real)


def norm(x: ArrayLike, /, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False) -> Array:
    """`vector_norm` over one axis or `matrix_norm` over two; by default the Euclidean norm of all elements."""
    x = as_array(x)
    axes = some_axes(axis, x.ndim, "norm")
    if ord is None and (axis is None or len(axes) in (1, 2)):
        return vector_norm(x, axis=axis, keepdims=keepdims)
    if ord is None or len(axes) not in (1, 2):
        raise ValueError(f"norm: needs one axis or two, got axes {axes} of shape {x.shape}")
    if len(axes) == 2:
        norms = matrix_norm(moveaxis(x, axes, (-2, -1)), ord=ord)
        return reshape(norms, reduced_shape(x.shape, axes, keepdims))
    if isinstance(ord, str):
        raise ValueError(f"norm: the order of a vector norm must be a number, got {ord!r}")
    return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)


def cond(x: ArrayLike, p: float | str | None = None) -> Array:
    """The condition number of each matrix: its `matrix_norm` of order `p` times that of its inverse.

    It is infinite for a singular matrix. By default it is the largest singular value over the least, which
    a matrix that is not square has too.
    """
    x, dtype = to_working_precision(as_matrices(x, "cond"))
    if not all(x.shape[-2:]):
        raise LinAlgError(f"cond: not defined for empty matrices, got {x._layout}")
    if p in (None, 2, -2):
        values = svdvals(x)
        above, below = (values[..., -1], values[..., 0]) if p == -2 else (values[..., 0], values[..., -1])
        is_singular = below == 0
        ratios = above / where(is_singular, 1, below)
    else:
        is_singular = slogdet(stop_gradient(as_square_matrices(x, "cond"))).sign == 0
        x = where(per_matrix(is_singular), on_diagonal(x), x)
        ratios = matrix_norm(x, ord=p) * matrix_norm(inv(x), ord=p)
    return rounded(where(is_singular, math.inf, ratios), dtype.real)
