"""3 x 3 convolution by Winograd's F(2 x 2, 3 x 3): 16 multiplications for a tile of four results, in place of 36.

Maps transform the operands, 16 matrix products sum over the channels, and a map transforms back. The maps run along
the channels, so they work on copies that have those last. Larger tiles would save more, but they lose digits, and
spread a NaN or a huge value beyond its windows. So would this method in the gradient of the weights.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from numbagrad.base.layout import Shape
from numbagrad.core.operands import Ref
from numbagrad.core.targets import target_of
from numbagrad.ir.tasks import Expr, Loop, Task
from numbagrad.kernels.scalar import Scalar
from numbagrad.ops.declaring.regions import moved, padded, part, reshaped
from numbagrad.ops.nn.windows import WindowAxes, WindowAxis, counts, margins, windows_of
from numbagrad.ops.products import MATMUL
from numbagrad.ops.slicing import WHOLE

_FEWEST_CHANNELS = 24  # in the harmonic mean of inputs and outputs, to repay the maps
_Transform = Callable[..., Sequence[Expr]]  # along one axis


def is_suitable(y: Ref, w: Ref, window_axes: WindowAxes, groups: int) -> bool:
    is_plain = groups == 1 and [(axis.taps, axis.stride, axis.dilation) for axis in window_axes] == [(3, 1, 1)] * 2
    (outputs, inputs, *_), tiles = w.shape, y.shape[0] * math.prod(counts(_tiles(window_axes)))
    return (
        is_plain
        and y.dtype.kind == w.dtype.kind == "float"
        and 2 * outputs * inputs >= _FEWEST_CHANNELS * (outputs + inputs)
        and tiles >= target_of(y.layout.spec.device).FEWEST_WINOGRAD_TILES
        and min(counts(window_axes)) > 2
    )


def _halved(x: Scalar) -> Scalar:
    return x * 0.5


def _of_inputs(a: Expr, b: Expr, c: Expr, d: Expr) -> Sequence[Expr]:
    return a - c, b + c, c - b, b - d


def _of_weights(a: Expr, b: Expr, c: Expr) -> Sequence[Expr]:
    ends = a + c
    return a, (ends + b).map(_halved), (ends - b).map(_halved), c


def _to_results(a: Expr, b: Expr, c: Expr, d: Expr) -> Sequence[Expr]:
    return a + b + c, b - c - d


def _mapped(out: Ref, x: Ref, transform: _Transform) -> Loop:
    """Along the first two axes of both."""
    sides, dtype = range(x.shape[0]), out.dtype.compute
    rows = [transform(*(part(x, i, j).load().to(dtype) for j in sides)) for i in sides]
    columns = [transform(*column) for column in zip(*rows, strict=True)]
    stores = [part(out, i, j).store(value) for j, column in enumerate(columns) for i, value in enumerate(column)]
    return Loop(out.shape[2:], tuple(stores))


def _tiles(window_axes: WindowAxes) -> WindowAxes:
    """The windows of 4 x 4 inputs, each for 2 x 2 results."""
    return tuple([WindowAxis(axis.size, -(-axis.windows // 2), 4, 2, axis.padding) for axis in window_axes])


def _result_tiles(window_axes: WindowAxes) -> WindowAxes:
    return tuple([WindowAxis(axis.windows, -(-axis.windows // 2), 2, 2, 0) for axis in window_axes])


def _points_first(x: Ref) -> Ref:
    """From (batch, channels, *taps, *tiles) to (*taps, batch, *tiles, channels)."""
    return moved(moved(moved(x, 1, 5), 1, 0), 2, 1)


def _per_tile(like: Ref, tiles: Shape, channels: int) -> tuple[Ref, Ref]:
    """New memory, as (4, 4, *tiles, channels) and as 16 matrices. A tile's values lie together."""
    size = 16 * channels
    spaced = like.scratch((math.prod(tiles), size + 16), like.dtype.compute)  # so that rows fall into different sets
    memory = part(spaced, WHOLE, (0, size, None))
    points = reshaped(memory, (*tiles, 4, 4, channels))
    return moved(moved(points, 3, 0), 4, 1), moved(reshaped(memory, (math.prod(tiles), 16, channels)), 1, 0)


def forward(y: Ref, x: Ref, w: Ref, bias: Ref | None, window_axes: WindowAxes) -> list[Task]:
    (batch, channels, height, width), dtype, tiles = y.shape, y.dtype.compute, _result_tiles(window_axes)
    weights = y.scratch((4, 4, *w.shape[:2]), dtype)
    tasks: list[Task] = [_mapped(weights, moved(moved(w, 2, 0), 3, 1), _of_weights)]
    whole = padded(x, margins(_tiles(window_axes)), tasks, dtype=dtype, channels_last=True)
    points, inputs = _per_tile(y, (batch, *counts(tiles)), x.shape[1])
    tasks.append(_mapped(points, _points_first(windows_of(whole, _tiles(window_axes))), _of_inputs))
    points, sums = _per_tile(y, (batch, *counts(tiles)), channels)
    tasks += MATMUL.lower(sums, (inputs, moved(reshaped(weights, (16, *w.shape[:2])), 1, 2)), ())
    results = moved(y.scratch((batch, *[2 * count for count in counts(tiles)], channels), dtype), 3, 1)
    tasks.append(_mapped(_points_first(windows_of(results, tiles)), points, _to_results))
    value = part(results, WHOLE, WHOLE, (0, height, None), (0, width, None)).load()
    return [*tasks, Loop(y.shape, (y.store(value if bias is None else value + bias.load().to(dtype)),))]
