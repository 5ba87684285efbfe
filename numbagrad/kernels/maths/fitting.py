"""Polynomials for functions whose Taylor series is too long.

They are fitted to a function of Python's doubles while the kernel is compiled, which is ample for float32.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np

from numbagrad.kernels.maths.elementary import polynomial
from numbagrad.kernels.values import Value

Real = Callable[[float], float]


@cache
def _fit(function: Real, low: float, high: float, origin: float, degree: int, weight: Real | None) -> list[float]:
    """By least squares at Chebyshev's nodes, which comes close to the least greatest error."""
    nodes = low + (high - low) * (np.polynomial.chebyshev.chebpts1(200) + 1) / 2
    weights = None if weight is None else [*map(weight, nodes)]
    return [*map(float, np.polynomial.polynomial.polyfit(nodes - origin, [*map(function, nodes)], degree, w=weights))]


def fitted_polynomial(
    function: Real, x: Value, low: float, high: float, *, degree: int, origin: float = 0, weight: Real | None = None
) -> Value:
    """`function(x)` between `low` and `high`, as a polynomial in `x - origin`."""
    return polynomial(x - origin, _fit(function, low, high, origin, degree, weight))
