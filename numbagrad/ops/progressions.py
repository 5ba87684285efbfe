"""Numbers that are evenly spaced on a logarithmic scale."""

from __future__ import annotations

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DTypeLike
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.ops.casting import astype
from numbagrad.ops.checks import only_if
from numbagrad.ops.creation import arange, asarray
from numbagrad.ops.grids import linspace
from numbagrad.ops.manipulation import broadcast_arrays
from numbagrad.ops.maths.arithmetic import sign
from numbagrad.ops.maths.comparisons import where
from numbagrad.ops.maths.exponential import log10
from numbagrad.ops.promoting import as_floats
from numbagrad.ops.shaping import moveaxis, reshape

__all__ = ["geomspace", "logspace"]


def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: DTypeLike = None,
    axis: int = 0,
    *,
    device: str | None = None,
) -> Array:
    """`num` numbers from `base ** start` to `base ** stop`, with evenly spaced exponents, along a new `axis`."""
    given, natural = as_floats(start, stop, base, in_double=True)
    start, stop, base = broadcast_arrays(*(asarray(x, device=device) for x in given))
    powers = base ** linspace(start, stop, num, endpoint)
    return astype(moveaxis(powers, 0, axis), natural if dtype is None else dtype)


def geomspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike = None,
    axis: int = 0,
    *,
    device: str | None = None,
) -> Array:
    """`num` numbers from `start` to `stop`, each a fixed multiple of the last, along a new `axis`.

    The ends are exact, and neither may be 0. Between ends of opposite signs, only a complex `dtype` has numbers.
    """
    wants_complex = dtype is not None and dtypes.as_dtype(dtype).kind == "complex"
    given, natural = as_floats(start, stop, 1j if wants_complex else 1, in_double=True)
    start, stop = (asarray(x, device=device) for x in given[:2])
    direction = sign(only_if((start != 0) & (stop != 0), start, "geomspace: neither end may be 0"))
    values = direction * 10 ** linspace(log10(start / direction), log10(stop / direction), num, endpoint)
    positions = reshape(arange(num, device=start.device), (num, *[1] * (values.ndim - 1)))
    values = where(positions == 0, start, where(positions == (num - 1 if endpoint else -1), stop, values))
    return astype(moveaxis(values, 0, axis), natural if dtype is None else dtype)
