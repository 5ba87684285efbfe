"""Copies that tile, shift, pad or mask an array."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numbagrad.base.replaceable import replaceable
from numbagrad.core.arrays import Array, ArrayLike, Axes
from numbagrad.core.operands import as_array
from numbagrad.ops import reductions
from numbagrad.ops.casting import copy
from numbagrad.ops.creation import arange, full
from numbagrad.ops.declaring.axes import as_shape, broadcast, integer, one_axis, sizes
from numbagrad.ops.declaring.numpy_values import watched
from numbagrad.ops.maths.arithmetic import maximum, minimum
from numbagrad.ops.maths.comparisons import greater_equal, less_equal, where
from numbagrad.ops.repeating import repeat
from numbagrad.ops.scattering import take
from numbagrad.ops.shaping import broadcast_to, reshape
from numbagrad.ops.slicing import concat, split

__all__ = ["broadcast_arrays", "pad", "roll", "tile", "tril", "triu", "unstack"]


def broadcast_arrays(*arrays: ArrayLike) -> tuple[Array, ...]:
    """Read-only views of the arrays, all of one shape."""
    shape = broadcast(*(as_array(x).shape for x in arrays))
    return tuple([broadcast_to(x, shape) for x in arrays])


def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[Array, ...]:
    """Views of `x` at each index along `axis`."""
    x = as_array(x)
    axis = one_axis(axis, x.ndim, "unstack")
    return tuple([x[(*[slice(None)] * axis, index, ...)] for index in range(x.shape[axis])])


def tile(x: ArrayLike, repetitions: int | Sequence[int], /) -> Array:
    """`x` laid side by side as often as `repetitions` says for each of the last axes."""
    x, counts = as_array(x), as_shape(repetitions, "tile")
    rank = max(x.ndim, len(counts))
    shape, counts = ((1,) * (rank - len(each)) + each for each in (x.shape, counts))
    spaced = reshape(x, [n for size in shape for n in (1, size)])
    pairs = list(zip(counts, shape, strict=True))
    return reshape(broadcast_to(spaced, [n for pair in pairs for n in pair]), [a * b for a, b in pairs], copy=True)


def roll(x: ArrayLike, /, shift: int | Sequence[int], axis: Axes = None) -> Array:
    """`x` moved `shift` positions along `axis`, or flattened; what falls off one end comes back at the other."""
    x = as_array(x)
    if axis is None:
        return reshape(roll(reshape(x, -1), shift, 0), x.shape)
    shifts, axes = sizes(shift, "roll"), [one_axis(each, x.ndim, "roll") for each in sizes(axis, "roll")]
    (count,) = broadcast((len(shifts),), (len(axes),))
    rolled = x
    for number in range(count):
        along = axes[number % len(axes)]
        cut = -shifts[number % len(shifts)] % (x.shape[along] or 1)
        rolled = concat(split(rolled, [cut], axis=along)[::-1], axis=along)
    return rolled if count else copy(x)


def _mirrored(position: Array, period: int, mirror: int) -> Array:
    position = position % max(period, 1)
    return minimum(position, mirror - position)


# From positions along the padded axis, counted from the first element, to indices into an axis of `size`.
_SOURCES: dict[str, Callable[[Array, int], Array]] = {
    "edge": lambda position, size: minimum(maximum(position, 0), size - 1),
    "wrap": lambda position, size: position % size,
    "reflect": lambda position, size: _mirrored(position, 2 * size - 2, 2 * size - 2),
    "symmetric": lambda position, size: _mirrored(position, 2 * size, 2 * size - 1),
}


_EXTREMES = {"maximum": reductions.max, "minimum": reductions.min}


def _per_side(values: Any, rank: int, what: str) -> list[list[Any]]:
    try:
        return np.broadcast_to(np.array(watched(values), object), (rank, 2)).tolist()
    except ValueError:
        raise ValueError(
            f"pad: {what} must be one value, a pair, or a pair for each of {rank} axes; got {values}"
        ) from None


@replaceable
def is_borderless(before: int, after: int) -> bool:
    return not (before or after)


def pad(x: ArrayLike, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Array:
    """`x` with a border: "constant", "edge", "wrap", "reflect", "symmetric", "maximum" or "minimum", as in NumPy."""
    if mode not in (known := ["constant", *_SOURCES, *_EXTREMES]):
        is_numpys = callable(mode) or mode in ("empty", "linear_ramp", "mean", "median")
        raise (NotImplementedError if is_numpys else ValueError)(f"pad: mode must be one of {known}, got {mode!r}")
    padded = x = as_array(x)
    fills = _per_side(constant_values, x.ndim, "constant_values")
    for axis, widths in enumerate(_per_side(pad_width, x.ndim, "pad_width")):
        before, after = as_shape(widths, "pad")
        if is_borderless(before, after):
            continue
        if mode == "constant":
            shapes = [(*padded.shape[:axis], width, *padded.shape[axis + 1 :]) for width in (before, after)]
            first, last = (
                full(s, v, x._layout.dtype, device=x.device) for s, v in zip(shapes, fills[axis], strict=True)
            )
            padded = concat([first, padded, last], axis=axis)
        elif x.shape[axis] == 0:
            if before or after:
                raise ValueError(f"pad: axis {axis} of shape {x.shape} is empty, so only 'constant' can extend it")
        elif mode in _EXTREMES:
            extreme = _EXTREMES[mode](padded, axis, keepdims=True)
            padded = concat([repeat(extreme, before, axis), padded, repeat(extreme, after, axis)], axis=axis)
        else:
            positions = arange(-before, x.shape[axis] + after, device=x.device)
            padded = take(padded, _SOURCES[mode](positions, x.shape[axis]), axis)
    return copy(x) if padded is x else padded


def _triangle(x: ArrayLike, k: int, keeps: Callable[[Array, int], Array], caller: str) -> Array:
    x = as_array(x)
    if not x.ndim:
        raise ValueError(f"{caller}: needs an axis or more, got {x._layout}")
    rows, columns = (arange(size, device=x.device) for size in (2 * x.shape if x.ndim == 1 else x.shape[-2:]))
    return where(keeps(columns - rows[:, None], integer(k, caller, "k")), x, False)


def tril(x: ArrayLike, /, k: int = 0) -> Array:
    """Each matrix with zeros above the diagonal that lies `k` above the main one."""
    return _triangle(x, k, less_equal, "tril")


def triu(x: ArrayLike, /, k: int = 0) -> Array:
    """Each matrix with zeros below the diagonal that lies `k` above the main one."""
    return _triangle(x, k, greater_equal, "triu")
