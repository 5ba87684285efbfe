"""What factorizations share: several factors as the one result of an operator, and checks."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from numbagrad.base.dtypes import DType
from numbagrad.base.layout import Layout, Shape
from numbagrad.base.lookup import ops
from numbagrad.core.arrays import Array
from numbagrad.ops.declaring.hosted import hosted, like_first
from numbagrad.ops.interchange import NumPyArray
from numbagrad.ops.linalg.matrices import adjoint, per_column

_NOISE = 0.02  # of a gradient's size: more than the rounding of halves leaves
_FLOOR = 1e-5  # at a minimum, the whole gradient is rounding error


def packed_form(x: Layout, shapes: Sequence[Shape], dtype: DType | None = None) -> tuple[Shape, DType]:
    """For each matrix of `x`, factors of these shapes lie flat, one after the other."""
    return (*x.shape[:-2], sum(map(math.prod, shapes))), dtype or x.dtype


def pack(x: NumPyArray, factors: Sequence[NumPyArray]) -> NumPyArray:
    batch = x.shape[:-2]
    return np.concatenate([each.reshape(*batch, math.prod(each.shape[len(batch) :])) for each in factors], -1)


def unpack(packed: Array, shapes: Sequence[Shape]) -> list[Array]:
    bounds = itertools.pairwise([0, *itertools.accumulate(map(math.prod, shapes))])
    return [
        ops.reshape(packed[..., start:stop], (*packed.shape[:-1], *shape))
        for (start, stop), shape in zip(bounds, shapes, strict=True)
    ]


def finite(x: NumPyArray) -> NumPyArray:
    """LAPACK's iterations can hang on other numbers, or end with a plausible answer."""
    if not np.isfinite(x).all():
        raise LinAlgError("the matrix has an infinity or a NaN")
    return x


def recomposed(left: Array, values: Array, right: Array) -> Array:
    """`left @ diag(values) @ adjoint(right)`."""
    return (left * per_column(values)) @ adjoint(right)


@hosted("spectrum", like_first, None, lambda g, left, right: recomposed(left, g, right), None, None)
def spectrum(values: NumPyArray, x: NumPyArray, left: NumPyArray, right: NumPyArray, /) -> Any:
    """The `values` that `x` is recomposed from.

    Their gradient goes straight to `x`. Through the factorization, it would meet that of the vectors,
    which is 0 / 0 at repeated values even if they are not used.
    """
    return values.copy()


@hosted("gradient", like_first, lambda g: g, None)
def _checked(gradient: NumPyArray, dependence: NumPyArray, /, caller: str, choice: str) -> Any:
    if np.abs(dependence).max(initial=0) > _NOISE * np.linalg.vector_norm(gradient) + _FLOOR:
        raise RuntimeError(f"{caller}: there is no gradient, as the result depends on {choice}, which is arbitrary")
    return gradient.copy()


def independent(gradient: Array, dependence: Array, caller: str, choice: str) -> Array:
    """`gradient`, or an error unless its `dependence` on a `choice` that LAPACK was free to make is zero."""
    return _checked(gradient, dependence, parameters=(caller, choice))


def thin_part(basis: Array, gradient: Array, rank: int, caller: str) -> tuple[Array, Array]:
    """The first `rank` columns of a unitary matrix, and their gradient with that of the others folded in."""
    if basis.shape[-1] == rank:
        return basis, gradient
    turning = adjoint(basis[..., rank:]) @ gradient[..., rank:]
    gradient = independent(gradient, turning - adjoint(turning), caller, "the basis of the additional vectors")
    thin, rest = basis[..., :rank], basis[..., rank:]
    return thin, gradient[..., :rank] - rest @ (adjoint(gradient[..., rank:]) @ thin)
