"""The matrix exponential, by scaling and squaring: `exp(x) == exp(x / 2 ** s) ** (2 ** s)`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.ops.creation import zeros_like
from numbagrad.ops.declaring.hosted import hosted, like_first, rounded, to_working_precision
from numbagrad.ops.interchange import NumPyArray
from numbagrad.ops.linalg.lapack import calls_lapack
from numbagrad.ops.linalg.stacks import as_square_matrices
from numbagrad.ops.shaping import matrix_transpose
from numbagrad.ops.slicing import concat

_DEGREE = 7  # of the Padé approximant
_GREATEST_NORM = 0.95  # up to which that is exact in double precision (Higham, 2005)


def _exp_less_identity(x: NumPyArray) -> NumPyArray:
    """Of matrices of a small norm."""
    square = x @ x
    powers = [np.eye(x.shape[-1]), square, square @ square]
    powers.append(powers[2] @ square)
    terms = [math.comb(_DEGREE, k) / math.perm(2 * _DEGREE, k) for k in range(_DEGREE + 1)]
    even, odd = (sum(map(np.multiply, terms[start::2], powers)) for start in (0, 1))
    odd = x @ odd
    return np.linalg.solve(even - odd, 2 * odd)


def _expm_vjp(g: Array, x: Array) -> Array:
    """The exponential of `[[x, g], [0, x]]` has the derivative along `g` in its upper right block."""
    x, size = matrix_transpose(x), x.shape[-1]
    return _expm(concat([concat([x, g], -1), concat([zeros_like(x), x], -1)], -2))[..., :size, size:]


@hosted("expm", like_first, _expm_vjp, holomorphic=True)
@calls_lapack(30)
def _expm(x: NumPyArray, /) -> Any:
    """Each result is held as `diag(ones) + rest`, where `ones` marks the diagonal's elements that are nearer 1 than 0.

    A small rate beside a large one would be rounded away if it were added to 1, and squaring would magnify that.
    """
    stack = x.reshape(math.prod(x.shape[:-2]), *x.shape[-2:]).astype(np.promote_types(x.dtype, np.float64))
    norms = np.abs(stack).sum(1).max(1, initial=0)
    is_finite, k = np.isfinite(norms), np.arange(x.shape[-1])
    squarings = np.frexp(norms / _GREATEST_NORM)[1].clip(0)
    rest = _exp_less_identity(np.where(is_finite[:, None, None], stack, 0) * 0.5 ** squarings[:, None, None])
    ones = np.ones(stack.shape[:2])
    for step in range(squarings.max(initial=0)):
        moved = np.where(rest[:, k, k].real + ones > 0.5, 1.0, 0.0)
        rest[:, k, k] += ones - moved
        ones, unfinished = moved, squarings > step
        part, marks = rest[unfinished], ones[unfinished]
        rest[unfinished] = part @ part + part * (marks[:, :, None] + marks[:, None, :])
    rest[:, k, k] += ones
    rest[~is_finite] = np.nan
    return rest.reshape(x.shape)


def expm(x: ArrayLike, /) -> Array:
    """The exponential of each square matrix, `I + x + x @ x / 2 + ...`, as in `scipy.linalg`.

    It is computed in double precision. A matrix with an infinity or a NaN gives NaN throughout.
    """
    x, dtype = to_working_precision(as_square_matrices(x, "expm"))
    return rounded(_expm(x), dtype)
