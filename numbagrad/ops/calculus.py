"""Derivatives, integrals and differences of sampled values."""

from __future__ import annotations

from numbagrad.base import dtypes
from numbagrad.base.deferred import differ
from numbagrad.core.arrays import Array, ArrayLike, Axes
from numbagrad.core.operands import as_array, operand
from numbagrad.ops import reductions
from numbagrad.ops.casting import astype
from numbagrad.ops.declaring.axes import one_axis, some_axes
from numbagrad.ops.declaring.rules import floating
from numbagrad.ops.promoting import as_floats
from numbagrad.ops.scans import diff
from numbagrad.ops.shaping import moveaxis, reshape
from numbagrad.ops.slicing import concat

__all__ = ["ediff1d", "gradient", "trapezoid"]


def _steps(coordinates: Array, axis: int) -> Array:
    """Integers are subtracted as float64: unsigned ones would wrap, and float32 could not tell large ones apart."""
    dtype = coordinates._layout.dtype
    return diff(astype(coordinates, dtype.compute if dtype.is_inexact else dtypes.float64, copy=False), axis=axis)


def _even_slopes(f: Array, step: Array, edge_order: int) -> list[Array]:
    """At the first point, at the inner ones and at the last, along the last axis."""
    first, last = f[..., 1:2] - f[..., :1], f[..., -1:] - f[..., -2:-1]
    if edge_order == 2:
        first = 1.5 * first - 0.5 * (f[..., 2:3] - f[..., 1:2])
        last = 1.5 * last - 0.5 * (f[..., -2:-1] - f[..., -3:-2])
    return [first / step, (f[..., 2:] - f[..., :-2]) / (2 * step), last / step]


def _uneven_slopes(f: Array, steps: Array, edge_order: int) -> list[Array]:
    """The same, of the parabola through each three points."""
    chords, before, after = diff(f) / steps, steps[:-1], steps[1:]
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:
        first = first + (first - chords[..., 1:2]) * (before[:1] / (before[:1] + after[:1]))
        last = last + (last - chords[..., -2:-1]) * (after[-1:] / (before[-1:] + after[-1:]))
    span = before + after
    return [first, chords[..., :-1] * (after / span) + chords[..., 1:] * (before / span), last]


def _slopes(f: Array, spacing: ArrayLike, axis: int, edge_order: int) -> Array:
    length, working = f.shape[axis], f._layout.dtype
    if type(length) is int and length <= edge_order:
        raise ValueError(f"gradient: needs {edge_order + 1} points or more along axis {axis}, got shape {f.shape}")
    rows, spacing = moveaxis(f, axis, -1), as_array(spacing, f)
    if not spacing.ndim:
        return moveaxis(concat(_even_slopes(rows, spacing, edge_order), -1), -1, axis)
    if spacing.ndim > 1 or differ(spacing.shape[0], length):
        raise ValueError(f"gradient: axis {axis} needs one step or {length} coordinates, got {spacing._layout}")
    steps = astype(_steps(spacing, 0), working, copy=False)
    return moveaxis(concat(_uneven_slopes(rows, steps, edge_order), -1), -1, axis)


def gradient(f: ArrayLike, *varargs: ArrayLike, axis: Axes = None, edge_order: int = 1) -> Array | tuple[Array, ...]:
    """The slopes of sampled values, by central differences. For the derivative of a function, see `grad`.

    There is one result for each of the axes `axis`, by default all, and a tuple of them if they are several.
    `varargs` is one step for all axes, by default 1, or for each axis its step or the coordinates of its points.
    At both ends the differences are one-sided, of order `edge_order`, which is 1 or 2.
    """
    f = as_array(f, *varargs)
    axes = some_axes(axis, f.ndim, "gradient")
    if edge_order not in (1, 2):
        raise ValueError(f"gradient: edge_order must be 1 or 2, got {edge_order}")
    if len(varargs) != len(axes) and (len(varargs) > 1 or any(as_array(each).ndim for each in varargs)):
        raise TypeError(f"gradient: needs one step, or a spacing for each of {len(axes)} axes; got {len(varargs)}")
    spacings = varargs if len(varargs) == len(axes) else (varargs or (1,)) * len(axes)
    is_inexact = f._layout.dtype.is_inexact
    dtype = floating(f._layout, *(operand(each, f)._layout for each in varargs if not is_inexact)).result
    (values,), _ = as_floats(f, in_double=not is_inexact)
    slopes = [_slopes(values, *pair, edge_order) for pair in zip(spacings, axes, strict=True)]
    results = tuple([astype(each, dtype, copy=False) for each in slopes])
    return results[0] if len(results) == 1 else results


def trapezoid(y: ArrayLike, x: ArrayLike | None = None, dx: ArrayLike = 1.0, axis: int = -1) -> Array:
    """The integral of the values `y` along `axis`, by the trapezoidal rule.

    They lie at the coordinates `x`, which are a vector or broadcast against `y`; or else `dx` apart.
    """
    (y, steps), dtype = as_floats(y, dx if x is None else x)
    axis = one_axis(axis, y.ndim, "trapezoid") - y.ndim
    if x is not None:
        steps = astype(_steps(as_array(x, y), 0 if steps.ndim == 1 else axis), y.dtype, copy=False)
        steps = reshape(steps, (steps.size, *[1] * (-axis - 1))) if steps.ndim == 1 else steps
    later, earlier = (y[..., part, *[slice(None)] * (-axis - 1)] for part in (slice(1, None), slice(-1)))
    return astype(reductions.sum(steps * (later + earlier), axis) / 2, dtype, copy=False)


def ediff1d(ary: ArrayLike, to_end: ArrayLike | None = None, to_begin: ArrayLike | None = None) -> Array:
    """The differences of neighbours in the flattened array, between the numbers `to_begin` and `to_end`."""
    flat = reshape(ary, -1)
    steps = flat[1:] - flat[:-1]
    parts = [as_array(part, steps) for part in (to_begin, steps, to_end) if part is not None]
    for part in parts:
        if not dtypes.keeps_kind(part._layout.dtype, steps._layout.dtype):
            raise TypeError(f"ediff1d: the differences are {steps.dtype}, which cannot hold an end of {part.dtype}")
    return concat([astype(part, steps.dtype, copy=False) for part in parts], None) if len(parts) > 1 else steps
