"""The VJPs of products and of `solve`, which add to their arguments' adjoints in place."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba.core import types

from numbagrad.user.compiler.library.registry import vjp
from numbagrad.user.compiler.support import safe_multiply

_SMALL = 4096  # multiplications, up to which loops beat a call of BLAS and its temporary


def _add_outer(out: Any, column: Any, row: Any) -> None:
    for i in range(len(column)):
        for j in range(len(row)):
            out[i, j] += safe_multiply(column[i], row[j])


def _add_product(out: Any, a: Any, b: Any) -> None:
    if out.size * len(b) > _SMALL:
        product = np.ascontiguousarray(a) @ np.ascontiguousarray(b)
        if not np.isnan(product.sum()):  # else a zero may have met an infinity, which is to give zero
            out += product
            return
    for i in range(a.shape[0]):
        for k in range(a.shape[1]):
            for j in range(b.shape[1]):
                out[i, j] += safe_multiply(a[i, k], b[k, j])


def _add_rows(out: Any, weights: Any, rows: Any) -> None:
    for i in range(len(weights)):
        for j in range(len(out)):
            out[j] += safe_multiply(weights[i], rows[i, j])


def _add_multiple(out: Any, weight: Any, x: Any) -> None:
    for i in range(len(out)):
        out[i] += safe_multiply(weight, x[i])


def _same(x: Any) -> Any:
    return x


def _conjugate(x: Any) -> Any:
    return np.conj(x)


def _conjugation(kind: Any) -> Any:
    return _conjugate if isinstance(kind.dtype, types.Complex) else _same


def _product_vjps(bar: Any) -> dict[tuple[int, int], tuple[Any, Any]]:
    return {
        (1, 1): (
            lambda da, g, y, a, b: _add_multiple(da, g, bar(b)),
            lambda db, g, y, a, b: _add_multiple(db, g, bar(a)),
        ),
        (2, 1): (lambda da, g, y, a, b: _add_outer(da, g, bar(b)), lambda db, g, y, a, b: _add_rows(db, g, bar(a))),
        (1, 2): (lambda da, g, y, a, b: _add_rows(da, g, bar(b).T), lambda db, g, y, a, b: _add_outer(db, bar(a), g)),
        (2, 2): (
            lambda da, g, y, a, b: _add_product(da, g, bar(b).T),
            lambda db, g, y, a, b: _add_product(db, bar(a).T, g),
        ),
    }


_PRODUCTS = {bar: _product_vjps(bar) for bar in (_same, _conjugate)}


@vjp("dot", "matmul")
def _product(a: Any, b: Any) -> Any:
    is_known = isinstance(a, types.Array) and isinstance(b, types.Array)
    return _PRODUCTS[_conjugation(a)].get((a.ndim, b.ndim)) if is_known else None


def _solve_vjp(bar: Any, add_product: Any) -> Any:
    def add(da: Any, db: Any, g: Any, y: Any, a: Any, b: Any) -> None:
        change = np.linalg.solve(bar(a).T, g)
        if db is not None:
            db += change
        if da is not None:
            add_product(da, -change, bar(y).T)

    return add


_SOLVES = {(bar, rank): _solve_vjp(bar, add) for bar in _PRODUCTS for rank, add in ((1, _add_outer), (2, _add_product))}


@vjp("linalg.solve")
def _solve(a: Any, b: Any) -> Any:
    return _SOLVES[_conjugation(a), b.ndim]
