"""Chains of products, and linear systems whose unknowns have several axes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from numpy.linalg import LinAlgError

from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import as_array
from numbagrad.ops.linalg.contraction import dot
from numbagrad.ops.linalg.solving import inv, solve
from numbagrad.ops.promoting import as_arrays
from numbagrad.ops.shaping import moveaxis, reshape


def _cheapest_cuts(sizes: Sequence[int]) -> dict[tuple[int, int], int]:
    """For each run of matrices, where to cut it in two. The matrix `k` has `sizes[k]` rows."""
    costs, cuts = {(k, k + 1): 0 for k in range(len(sizes))}, {}
    for length in range(2, len(sizes)):
        for start, stop in enumerate(range(length, len(sizes))):
            costs[start, stop], cuts[start, stop] = min(
                (costs[start, cut] + costs[cut, stop] + sizes[start] * sizes[cut] * sizes[stop], cut)
                for cut in range(start + 1, stop)
            )
    return cuts


def multi_dot(arrays: Sequence[ArrayLike]) -> Array:
    """The product of two or more matrices, in the order of least work. The first and the last may be vectors."""
    factors = as_arrays(*arrays)
    if len(factors) < 2:
        raise ValueError(f"multi_dot: needs two arrays or more, got {len(factors)}")
    if len(factors) == 2:
        return dot(*factors)
    first, *middle, last = factors
    if any(x.ndim != 2 for x in middle) or not {first.ndim, last.ndim} <= {1, 2}:
        raise LinAlgError(f"multi_dot: needs matrices, or vectors at the ends; got {[x.shape for x in factors]}")
    sizes = [math.prod(first.shape[:-1]), *(x.shape[0] for x in factors[1:]), math.prod(last.shape[1:])]
    cuts = _cheapest_cuts([size if type(size) is int else 1 for size in sizes])  # any order is right

    def product(start: int, stop: int) -> Array:
        return (
            product(start, cuts[start, stop]) @ product(cuts[start, stop], stop) if stop - start > 1 else factors[start]
        )

    return product(0, len(factors))


def tensorinv(a: ArrayLike, ind: int = 2) -> Array:
    """The inverse of `a`, taken as a square matrix whose rows run through its first `ind` axes."""
    a = as_array(a)
    if ind < 1:
        raise ValueError(f"tensorinv: ind must be positive, got {ind}")
    rows, columns = a.shape[:ind], a.shape[ind:]
    return reshape(inv(reshape(a, (math.prod(rows), math.prod(columns)))), columns + rows)


def tensorsolve(a: ArrayLike, b: ArrayLike, axes: Sequence[int] | None = None) -> Array:
    """The `x` with `tensordot(a, x, x.ndim) == b`. The `axes` of `a` are first moved to its end."""
    a, b = as_arrays(a, b)
    if axes is not None:
        a = moveaxis(a, axes, range(-len(axes), 0))
    rows, columns = a.shape[: b.ndim], a.shape[b.ndim :]
    return reshape(solve(reshape(a, (math.prod(rows), math.prod(columns))), reshape(b, -1)), columns)
