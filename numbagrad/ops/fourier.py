"""Discrete Fourier transforms. Each is linear, and its VJP is the transform in the other direction."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType, DTypeLike
from numbagrad.base.layout import ArraySpec, Layout, Shape
from numbagrad.core.arrays import Array, ArrayLike, Axes
from numbagrad.core.operands import as_array
from numbagrad.ops.casting import astype, copy
from numbagrad.ops.complex_parts import real
from numbagrad.ops.creation import arange
from numbagrad.ops.declaring.axes import integer, sizes, some_axes
from numbagrad.ops.declaring.hosted import hosted, like_first, rounded, to_working_precision
from numbagrad.ops.declaring.numpy_values import watched
from numbagrad.ops.interchange import NumPyArray
from numbagrad.ops.linalg.stacks import conj_if_complex, is_complex
from numbagrad.ops.manipulation import roll
from numbagrad.ops.maths.arithmetic import conj
from numbagrad.ops.maths.comparisons import where
from numbagrad.ops.shaping import reshape
from numbagrad.ops.slicing import WHOLE, assemble, sliced

Norm = Literal["backward", "ortho", "forward"]
Lengths = Sequence[int] | None
_OPPOSITE: dict[Norm, Norm] = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _with_size(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _resized(x: Array, axes: Sequence[int], lengths: Sequence[int]) -> Array:
    """Cut short, or padded with zeros."""
    for axis, length in zip(axes, lengths, strict=True):
        if length is x.shape[axis] or length == x.shape[axis]:
            continue
        key = (*[WHOLE] * axis, (0, min(length, x.shape[axis]), None))
        padded = ArraySpec(_with_size(x.shape, axis, length), x._layout.dtype, x.device)
        x = sliced(x, key) if length < x.shape[axis] else assemble(padded, [key], [x])
    return x


def _fft_vjp(g: Array, axes: tuple[int, ...], is_inverse: bool, norm: Norm) -> Array:
    return _fft(g, parameters=(axes, not is_inverse, _OPPOSITE[norm]))


@hosted("fft", like_first, _fft_vjp)
def _fft(x: NumPyArray, /, axes: tuple[int, ...], is_inverse: bool, norm: Norm) -> Any:
    return (np.fft.ifftn if is_inverse else np.fft.fftn)(x, axes=axes, norm=norm)


def _half_spectrum(x: Layout, axes: tuple[int, ...], _: Norm) -> tuple[Shape, DType]:
    return _with_size(x.shape, axes[-1], x.shape[axes[-1]] // 2 + 1), dtypes.promote(x.dtype, dtypes.complex64)


def _rfft_vjp(g: Array, shape: Shape, axes: tuple[int, ...], norm: Norm) -> Array:
    return real(_fft_vjp(_resized(g, axes[-1:], [shape[axes[-1]]]), axes, False, norm))


@hosted("rfft", _half_spectrum, _rfft_vjp)
def _rfft(x: NumPyArray, /, axes: tuple[int, ...], norm: Norm) -> Any:
    return np.fft.rfftn(x, axes=axes, norm=norm)


def _signal(x: Layout, axes: tuple[int, ...], length: int, _: Norm) -> tuple[Shape, DType]:
    return _with_size(x.shape, axes[-1], length), x.dtype.real


def _irfft_vjp(g: Array, axes: tuple[int, ...], length: int, norm: Norm) -> Array:
    spectrum = _rfft(g, parameters=(axes, _OPPOSITE[norm]))
    frequency = reshape(arange(length // 2 + 1, device=g.device), _with_size((1,) * g.ndim, axes[-1], -1))
    is_mirrored = (frequency > 0) & (2 * frequency < length)  # so it also stands for its negative
    return where(is_mirrored, spectrum * 2, spectrum)


@hosted("irfft", _signal, _irfft_vjp)
def _irfft(x: NumPyArray, /, axes: tuple[int, ...], length: int, norm: Norm) -> Any:
    return np.fft.irfftn(x, [*(x.shape[axis] for axis in axes[:-1]), length], axes, norm)


def _as_norm(norm: Norm | None, caller: str) -> Norm:
    if norm not in (None, *_OPPOSITE):
        raise ValueError(f"{caller}: norm must be 'backward', 'ortho' or 'forward', got {norm!r}")
    return norm or "backward"


def _axes_and_lengths(x: Array, s: Lengths, axes: Axes, caller: str, is_halved: bool = False) -> tuple[Shape, Shape]:
    """The axes, and the signal's length along each. If `is_halved`, `x` has half a spectrum along the last."""
    given = None if s is None else sizes(s, caller)
    axes = some_axes(range(-len(given), 0) if axes is None and given is not None else axes, x.ndim, caller)
    whole = [2 * (x.shape[axis] - 1) if is_halved and axis == axes[-1] else x.shape[axis] for axis in axes]
    if given is not None and len(given) != len(axes):
        raise ValueError(f"{caller}: lengths {given} do not match axes {axes}")
    lengths = whole if given is None else [own if n == -1 else n for n, own in zip(given, whole, strict=True)]
    if any(type(length) is int and length < 1 for length in lengths):
        raise ValueError(f"{caller}: needs at least one point along each axis, got {lengths} for shape {x.shape}")
    return axes, tuple(lengths)


def _as_lengths(n: int | None, caller: str) -> Lengths:
    if n is not None and integer(n, caller, "n") < 1:
        raise ValueError(f"{caller}: needs at least one point, got n={n}")
    return None if n is None else (n,)


def _as_complex(x: ArrayLike) -> Array:
    x, dtype = to_working_precision(x)
    return astype(x, dtypes.promote(dtype, dtypes.complex64), copy=False)


def _complex_to_complex(x: ArrayLike, s: Lengths, axes: Axes, norm: Norm, caller: str, is_inverse: bool) -> Array:
    x, norm = _as_complex(x), _as_norm(norm, caller)
    axes, lengths = _axes_and_lengths(x, s, axes, caller)
    return _fft(_resized(x, axes, lengths), parameters=(axes, is_inverse, norm)) if axes else copy(x)


def _real_to_complex(x: ArrayLike, s: Lengths, axes: Axes, norm: Norm, caller: str) -> Array:
    x, _ = to_working_precision(x)
    if is_complex(x):
        raise TypeError(f"{caller}: needs real numbers, got {x._layout}")
    axes, lengths = _axes_and_lengths(x, s, axes, caller)
    if not axes:
        raise ValueError(f"{caller}: needs an axis to transform")
    return _rfft(_resized(x, axes, lengths), parameters=(axes, _as_norm(norm, caller)))


def _complex_to_real(x: ArrayLike, s: Lengths, axes: Axes, norm: Norm, caller: str) -> Array:
    x = _as_complex(x)
    axes, lengths = _axes_and_lengths(x, s, axes, caller, is_halved=True)
    if not axes:
        raise ValueError(f"{caller}: needs an axis to transform")
    half = _resized(x, axes, (*lengths[:-1], lengths[-1] // 2 + 1))
    return _irfft(half, parameters=(axes, lengths[-1], _as_norm(norm, caller)))


def fft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """The discrete Fourier transform of `n` points along `axis`."""
    return _complex_to_complex(x, _as_lengths(n, "fft"), (axis,), norm, "fft", is_inverse=False)


def ifft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """The inverse of `fft`."""
    return _complex_to_complex(x, _as_lengths(n, "ifft"), (axis,), norm, "ifft", is_inverse=True)


def fftn(x: ArrayLike, /, s: Lengths = None, axes: Axes = None, norm: Norm = "backward") -> Array:
    """The discrete Fourier transform over `axes`, by default all, with lengths `s`, of which -1 changes nothing."""
    return _complex_to_complex(x, s, axes, norm, "fftn", is_inverse=False)


def ifftn(x: ArrayLike, /, s: Lengths = None, axes: Axes = None, norm: Norm = "backward") -> Array:
    """The inverse of `fftn`."""
    return _complex_to_complex(x, s, axes, norm, "ifftn", is_inverse=True)


def rfft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """The `n // 2 + 1` terms of the transform of `n` real points that belong to frequencies from 0 up."""
    return _real_to_complex(x, _as_lengths(n, "rfft"), (axis,), norm, "rfft")


def irfft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """The inverse of `rfft`: `n` real points, by default `2 * (m - 1)` from `m` terms."""
    return _complex_to_real(x, _as_lengths(n, "irfft"), (axis,), norm, "irfft")


def rfftn(x: ArrayLike, /, s: Lengths = None, axes: Axes = None, norm: Norm = "backward") -> Array:
    """`fftn` of real numbers, without the negative frequencies of the last of `axes`."""
    return _real_to_complex(x, s, axes, norm, "rfftn")


def irfftn(x: ArrayLike, /, s: Lengths = None, axes: Axes = None, norm: Norm = "backward") -> Array:
    """The inverse of `rfftn`, where `s` gives the lengths of the result."""
    return _complex_to_real(x, s, axes, norm, "irfftn")


def fft2(x: ArrayLike, /, s: Lengths = None, axes: Axes = (-2, -1), norm: Norm = "backward") -> Array:
    """`fftn`, by default over the last two axes: the transform of an image, or of each in a stack."""
    return _complex_to_complex(x, s, axes, norm, "fft2", is_inverse=False)


def ifft2(x: ArrayLike, /, s: Lengths = None, axes: Axes = (-2, -1), norm: Norm = "backward") -> Array:
    """The inverse of `fft2`."""
    return _complex_to_complex(x, s, axes, norm, "ifft2", is_inverse=True)


def rfft2(x: ArrayLike, /, s: Lengths = None, axes: Axes = (-2, -1), norm: Norm = "backward") -> Array:
    """`fft2` of real numbers, without the negative frequencies of the last of `axes`."""
    return _real_to_complex(x, s, axes, norm, "rfft2")


def irfft2(x: ArrayLike, /, s: Lengths = None, axes: Axes = (-2, -1), norm: Norm = "backward") -> Array:
    """The inverse of `rfft2`, where `s` gives the lengths of the result."""
    return _complex_to_real(x, s, axes, norm, "irfft2")


def hfft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """The real transform, of `n` points, of the Hermitian signal whose first half is `x`."""
    return _complex_to_real(
        conj_if_complex(as_array(x)), _as_lengths(n, "hfft"), (axis,), _OPPOSITE[_as_norm(norm, "hfft")], "hfft"
    )


def ihfft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """The inverse of `hfft`."""
    return conj(_real_to_complex(x, _as_lengths(n, "ihfft"), (axis,), _OPPOSITE[_as_norm(norm, "ihfft")], "ihfft"))


def _frequencies(cycles: Array, span: float, dtype: DTypeLike, caller: str) -> Array:
    dtype = dtypes.default_float() if dtype is None else dtypes.as_dtype(dtype)
    if dtype.kind != "float":
        raise TypeError(f"{caller}: dtype must be a real floating type, got {dtype}")
    return rounded(astype(cycles, dtype.compute) / span, dtype)


def fftfreq(n: int, /, d: float = 1.0, *, dtype: DTypeLike = None, device: str | None = None) -> Array:
    """The frequency of each term of `fft`, for `n` points that lie `d` apart."""
    _as_lengths(n, "fftfreq")
    terms = arange(n, device=device)
    return _frequencies(where(2 * terms < n, terms, terms - n), n * watched(d), dtype, "fftfreq")


def rfftfreq(n: int, /, d: float = 1.0, *, dtype: DTypeLike = None, device: str | None = None) -> Array:
    """The frequency of each term of `rfft`, for `n` points that lie `d` apart."""
    _as_lengths(n, "rfftfreq")
    return _frequencies(arange(n // 2 + 1, device=device), n * watched(d), dtype, "rfftfreq")


def _shifted(x: ArrayLike, axes: Axes, direction: int, caller: str) -> Array:
    x = as_array(x)
    axes = some_axes(axes, x.ndim, caller)
    return roll(x, tuple(direction * (x.shape[axis] // 2) for axis in axes), axis=axes) if axes else copy(x)


def fftshift(x: ArrayLike, /, axes: Axes = None) -> Array:
    """`x` rolled along `axes`, by default all, so that frequency 0 is in the middle."""
    return _shifted(x, axes, 1, "fftshift")


def ifftshift(x: ArrayLike, /, axes: Axes = None) -> Array:
    """The inverse of `fftshift`."""
    return _shifted(x, axes, -1, "ifftshift")
