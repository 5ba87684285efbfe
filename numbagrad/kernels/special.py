"""Error and gamma functions."""

from __future__ import annotations

from numbagrad.kernels.primitive import primitive
from numbagrad.kernels.values import Value, library


@primitive
def erf(x: Value) -> Value:
    return library("erf", x)


@primitive
def erfc(x: Value) -> Value:
    return library("erfc", x)
