"""What factorizations share: checks, and parts of their VJPs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from numbagrad.core.arrays import Array
from numbagrad.ops.creation import zeros_like
from numbagrad.ops.declaring.hosted import hosted, like_first
from numbagrad.ops.interchange import NumPyArray
from numbagrad.ops.linalg.stacks import adjoint, on_diagonal, per_column
from numbagrad.ops.manipulation import tril
from numbagrad.ops.maths.comparisons import where

_RELATIVE_TOLERANCE = 0.02  # of a gradient's size: more than the rounding to half precision leaves
_ABSOLUTE_TOLERANCE = 1e-5  # at a minimum, the whole gradient is rounding error


def finite(x: NumPyArray) -> NumPyArray:
    """LAPACK's iterations can hang on other numbers, or end with a plausible answer."""
    if not np.isfinite(x).all():
        raise LinAlgError("the matrix has an infinity or a NaN")
    return x


def recomposed(left: Array, values: Array, right: Array) -> Array:
    """`left @ diag(values) @ adjoint(right)`."""
    return (left * per_column(values)) @ adjoint(right)


def lower_half(x: Array) -> Array:
    """The lower triangle, with half of the diagonal."""
    return where(on_diagonal(x), x * 0.5, tril(x))


def zeros_if_unused(gradients: Sequence[Array | None], factors: Sequence[Array]) -> list[Array]:
    return [zeros_like(factor) if g is None else g for g, factor in zip(gradients, factors, strict=True)]


@hosted("gradient", like_first, lambda g: g, None)
def _check_invariance(gradient: NumPyArray, dependence: NumPyArray, /, caller: str, choice: str) -> Any:
    if np.abs(dependence).max(initial=0) > _RELATIVE_TOLERANCE * np.linalg.vector_norm(gradient) + _ABSOLUTE_TOLERANCE:
        raise RuntimeError(f"{caller}: there is no gradient, as the result depends on {choice}, which is arbitrary")
    return gradient.copy()


def require_invariant(gradient: Array, dependence: Array, caller: str, choice: str) -> Array:
    """`gradient`, or an error unless its `dependence` on a `choice` that LAPACK was free to make is zero."""
    return _check_invariance(gradient, dependence, parameters=(caller, choice))


def thin_part(basis: Array, gradient: Array, rank: int, caller: str) -> tuple[Array, Array]:
    """The first `rank` columns of a unitary matrix, and their gradient with the effect of the others' added."""
    if basis.shape[-1] == rank:
        return basis, gradient
    overlaps = adjoint(basis[..., rank:]) @ gradient[..., rank:]
    gradient = require_invariant(gradient, overlaps - adjoint(overlaps), caller, "the basis of the additional vectors")
    thin, rest = basis[..., :rank], basis[..., rank:]
    return thin, gradient[..., :rank] - rest @ (adjoint(gradient[..., rank:]) @ thin)


_check_invariance.takes_stacks = False  # its tolerance is relative to all that it gets
