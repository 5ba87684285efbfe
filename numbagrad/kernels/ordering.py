"""The order of a sort, in which NaN is greatest: as a comparison, and as signed integers that are called keys."""

from __future__ import annotations

from numbagrad.base.dtypes import DType, bfloat16, float16, float32, float64, int8, int16, int32, int64
from numbagrad.kernels.primitive import primitive
from numbagrad.kernels.values import Value, select

SIGNED = {dtype.size: dtype for dtype in (int8, int16, int32, int64)}
_FRACTION_BITS = {float16: 10, bfloat16: 7, float32: 23, float64: 52}


@primitive
def precedes(a: Value, b: Value) -> Value:
    return (a < b) | ((b != b) & (a == a))


def key_dtype(dtype: DType) -> DType:
    """Of a real dtype. Narrower integers have no quick way to be rearranged in a vector."""
    return int64 if dtype.size == 8 else int32


def _nans_of_a_sign(dtype: DType) -> int:
    return (1 << _FRACTION_BITS[dtype]) - 1


def zero_keys(dtype: DType) -> range:
    """Those of -0.0 and 0.0."""
    return range(-1 - _nans_of_a_sign(dtype), 1 - _nans_of_a_sign(dtype))


def nan_keys(dtype: DType) -> range:
    end = 1 << 8 * dtype.size - 1
    return range(end - 2 * _nans_of_a_sign(dtype), end)


def _by_magnitude(bits: Value) -> Value:
    """Negative floats count down. This is its own inverse."""
    return bits ^ (bits >> 8 * bits.dtype.size - 1 & bits.dtype.bounds[1])


@primitive
def exact_key(x: Value) -> Value:
    """One for each pattern of bits, within the range of a signed integer as wide as `x`."""
    signed = SIGNED[x.dtype.size]
    if x.dtype.kind == "float":  # the NaNs with a sign wrap around to the top
        return (_by_magnitude(x.view(signed)) - _nans_of_a_sign(x.dtype)).cast(key_dtype(x.dtype))
    return (x.view(signed) ^ signed.bounds[0] if x.dtype.kind == "unsigned" else x).cast(key_dtype(x.dtype))


@primitive
def from_exact_key(key: Value, *, dtype: DType) -> Value:
    key = key.cast(SIGNED[dtype.size])
    if dtype.kind == "float":
        return _by_magnitude(key + _nans_of_a_sign(dtype)).view(dtype)
    return (key ^ key.dtype.bounds[0] if dtype.kind == "unsigned" else key).cast(dtype)


@primitive
def tied_key(x: Value) -> Value:
    """Like `exact_key`, but the same for both zeros, and for all NaNs."""
    key = exact_key(x)
    if x.dtype.kind != "float":
        return key
    zeros, nans = zero_keys(x.dtype), nan_keys(x.dtype)
    return select(key >= nans[0], nans[0], select(key == zeros[0], zeros[1], key))


@primitive
def part_key(z: Value, *, part: str) -> Value:
    """Of the "real" or the "imag" part. A NaN in either makes both NaN."""
    return select(z != z, nan_keys(z.dtype.real)[0], tied_key(getattr(z, part)))


@primitive
def is_unusual_tie(key: Value, *, dtype: DType) -> Value:
    """1 for the exact key of -0.0, or of a NaN other than Python's. Without those, equal floats have equal bits."""
    usual_nan = nan_keys(dtype)[_nans_of_a_sign(dtype) // 2]
    return ((key == zero_keys(dtype)[0]) | ((key >= nan_keys(dtype)[0]) & (key != usual_nan))).cast(key.dtype)
