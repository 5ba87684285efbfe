"""Means of bilinear samples on a grid within each of many rectangles: ROIAlign, and all that is like it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numbagrad.base.dtypes import DType, int64
from numbagrad.base.layout import ArraySpec, Layout, Shape
from numbagrad.core.arrays import Array
from numbagrad.core.operands import Ref, operand
from numbagrad.core.operators import Operator
from numbagrad.ir.tasks import Body, Loop, Task, number
from numbagrad.kernels import memory, scalar
from numbagrad.kernels.control import choose, repeat
from numbagrad.kernels.conversion import convert
from numbagrad.kernels.maths.elementary import add_product
from numbagrad.kernels.primitive import Words, bind, primitive
from numbagrad.kernels.tile import greatest, least
from numbagrad.kernels.values import Value, constant, select
from numbagrad.ops import reductions
from numbagrad.ops.declaring.rules import floating
from numbagrad.ops.detection import panels
from numbagrad.ops.detection.panels import (
    BINS,
    CHANNELS,
    CHUNK,
    FIRST_BIN,
    FIRST_CHANNEL,
    HEIGHT,
    IMAGES,
    PER_BIN,
    PER_CHANNEL,
    PER_REGION,
    PIXEL,
    PIXELS,
    REGIONS,
    TABLE,
    VALUES,
    WIDTH,
)

_SLOPE_DOWN, _SLOPE_ACROSS = PER_BIN + 1, PER_BIN + 2
_FEW_SAMPLES = 16  # along a side: trying them all is quicker than finding those near the image


class Bins(NamedTuple):
    """Rectangles, in pixels whose centres are whole numbers. Each field broadcasts to (..., regions, bins).

    Only the corner `y`, `x` has a gradient.
    """

    image: Any  # its number. A bin of an image that does not exist is 0
    y: Any
    x: Any
    down_y: Any = 0  # the two sides, as vectors from that corner
    down_x: Any = 0
    across_y: Any = 0
    across_x: Any = 0
    rows: Any = 1  # of samples
    columns: Any = 1
    phase: Any = 0  # where a sample is in its cell of the grid: 0.5 is the middle
    margin: Any = 0  # so far around the outer pixels, samples repeat those. Further out they are 0


def _near_samples(to_centre: Sequence[Value], side: Sequence[Value], count: Value, radius: Value) -> list[Value]:
    """The first and the number of those along a side that may be in the image. So a huge box takes no longer."""
    whole = convert(count, dtype=int64)

    def bound(sign: int) -> Value:
        length = scalar.sqrt(side[0] * side[0] + side[1] * side[1])
        distance = (to_centre[0] * side[0] + to_centre[1] * side[1]) / length + sign * radius
        return convert(scalar.clip(distance * (count / length) + 2 * sign, 0 * count, count), dtype=int64)

    is_few = (whole <= _FEW_SAMPLES) | ((side[0] == 0) & (side[1] == 0))
    first = choose(is_few, lambda: whole * 0, lambda: bound(-1))
    return [first, choose(is_few, lambda: whole, lambda: bound(1)) - first]


def _taps(place: Value, size: Value, stride: Value, is_slope: Value) -> list[tuple[Value, Value]]:
    """The offsets and weights of the pixels on both sides, for the value or for its derivative by the place."""
    inside = least(greatest(place, 0), size - 1)
    low = least(inside.cast(int64), size - 1)
    high, fraction = least(low + 1, size - 1), inside - low.cast(place.dtype)
    slope = ((place >= 0) & (high > low)).cast(place.dtype)
    weights = select(is_slope != 0, -slope, 1 - fraction), select(is_slope != 0, slope, fraction)
    return [(low * stride, weights[0]), (high * stride, weights[1])]


def _fold_taps(
    words: Words, parameters: Words, bin_: Bins, visit: Callable[[Value, Value, Value], Value], state: Value
) -> Value:
    """`state = visit(state, address, weight)` for the four pixels of each sample."""
    images, height, width, pixel = (parameters[k] for k in (IMAGES, HEIGHT, WIDTH, PIXEL))
    image, dtype = convert(bin_.image, dtype=int64), bin_.y.dtype
    start = words[PIXELS] + image * (height * width * pixel)
    bottom, right = (convert(size - 1, dtype=dtype) for size in (height, width))
    to_centre, radius = (bottom / 2 - bin_.y, right / 2 - bin_.x), (bottom + right) / 2 + 2 * bin_.margin
    first_row, rows = _near_samples(to_centre, (bin_.down_y, bin_.down_x), bin_.rows, radius)
    first_column, columns = _near_samples(to_centre, (bin_.across_y, bin_.across_x), bin_.columns, radius)

    def add_row(row: Value, state: Value) -> list[Value]:
        i = (first_row + row).cast(dtype) + bin_.phase
        row_y, row_x = bin_.y + i * bin_.down_y / bin_.rows, bin_.x + i * bin_.down_x / bin_.rows

        def add_sample(column: Value, state: Value) -> list[Value]:
            j = (first_column + column).cast(dtype) + bin_.phase
            y, x = row_y + j * bin_.across_y / bin_.columns, row_x + j * bin_.across_x / bin_.columns

            def add_pixels() -> Value:
                total, in_row = state, _taps(x, width, pixel, parameters[_SLOPE_ACROSS])
                for down, row_weight in _taps(y, height, width * pixel, parameters[_SLOPE_DOWN]):
                    for across, weight in in_row:
                        total = visit(total, start + down + across, row_weight * weight)
                return total

            is_inside = (y >= -bin_.margin) & (y <= bottom + bin_.margin)  # which NaN is not
            return [choose(is_inside & (x >= -bin_.margin) & (x <= right + bin_.margin), add_pixels, lambda: state)]

        return repeat(columns, add_sample, state)

    return repeat(select((bin_.image >= 0) & (image < images) & (columns > 0), rows, 0), add_row, state)[0]


@primitive
def _one_bin(words: Words, parameters: Words, region: Value, k: Value, *, dtype: DType, lanes: int, adds: bool) -> None:
    wide, fields = dtype.compute, len(Bins._fields)
    record = words[TABLE] + (region * parameters[BINS] + k) * (fields * wide.size)
    bin_ = Bins(*(memory.load(record + field * wide.size, wide) for field in range(fields)))
    value, step = words[VALUES] + region * parameters[PER_REGION] + k * parameters[PER_BIN], parameters[PER_CHANNEL]
    live, samples = least(lanes, parameters[CHANNELS] - words[FIRST_CHANNEL]), greatest(bin_.rows * bin_.columns, 1)

    def collect(total: Value, address: Value, weight: Value) -> Value:
        return add_product(weight, memory.load(address, wide, lanes), total)

    def deposit(share: Value, address: Value, weight: Value) -> Value:
        memory.store(address, add_product(weight, share, memory.load(address, wide, lanes)))
        return share

    if adds:
        given = memory.gather(lambda lane: value + lane * step, dtype, lanes, live)
        _fold_taps(words, parameters, bin_, deposit, convert(given, dtype=wide) / samples)
    else:
        total = _fold_taps(words, parameters, bin_, collect, constant(0, wide, lanes))
        memory.store_spaced(value, step, convert(total / samples, dtype=dtype), live)


def _sampling(dtype: DType, adds: bool, lanes: int) -> Body:
    one_bin = bind(_one_bin, dtype=dtype, lanes=lanes, adds=adds)

    def kernel(words: Words, parameters: Words, scratch: int, fault: Words) -> None:
        for region in range(parameters[REGIONS]):
            for k in range(words[FIRST_BIN], least(words[FIRST_BIN] + parameters[CHUNK], parameters[BINS])):
                one_bin(words, parameters, region, k)

    return kernel


_Parameters = tuple[Shape, tuple[int, int]]  # of the images; and whether to take the derivative by y, and by x


class _SampleBins(Operator[_Parameters]):
    linear_inputs = 1

    def infer(self, device: str, operands: Sequence[Layout], parameters: _Parameters) -> ArraySpec:
        images, *fields = operands
        return ArraySpec(panels.pooled_shape(images.shape, fields), floating(images).result, device)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: _Parameters) -> Sequence[Task]:
        (images, *fields), (_, slopes), dtype, tasks = operands, parameters, out.dtype.compute, list[Task]()
        if 0 in images.shape or 0 in out.shape:
            return [Loop(out.shape, (out.store(number(0)),))]
        refs = panels.packed(images, dtype, tasks), panels.table_of(fields, out, dtype, tasks), out
        return [*tasks, panels.over_panels(_sampling, (out.dtype, False), *refs, *slopes)]


class _SpreadBins(Operator[_Parameters]):
    """The transpose of sampling."""

    linear_inputs = 1

    def infer(self, device: str, operands: Sequence[Layout], parameters: _Parameters) -> ArraySpec:
        (values, *_), (shape, _) = operands, parameters
        return ArraySpec((*values.shape[:-3], *shape[-4:]), values.dtype, device)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: _Parameters) -> Sequence[Task]:
        (values, *fields), (_, slopes), dtype, tasks = operands, parameters, out.dtype.compute, list[Task]()
        if 0 in values.shape or 0 in out.shape:
            return [Loop(out.shape, (out.store(number(0)),))]
        sums, table = panels.channels_last(out, dtype, tasks), panels.table_of(fields, values, dtype, tasks)
        return [
            *tasks,
            Loop(out.shape, (sums.store(number(0, dtype)),)),
            panels.over_panels(_sampling, (values.dtype, True), sums, table, values, *slopes, writes_pixels=True),
            Loop(out.shape, (out.store(sums.load()),)),
        ]


def _by_corner(axis: int, images: Array, values: Array, slopes: tuple[int, int], *fields: Any) -> Array:
    """The derivative of `sum(values * sampled images)`. Between pixels, the second one along an axis is 0."""
    steeper = (1, slopes[1]) if axis == 0 else (slopes[0], 1)
    sampled = _SAMPLE(images, *map(operand, fields), parameters=(images.shape, steeper))
    return reductions.sum(values * sampled, -2) * (1 - slopes[axis])


def _sample_vjp(g: Array, size: Shape, slopes: tuple[int, int], image: Any, y: Any, x: Any, *grid: Any) -> Array:
    return _SPREAD(g, *map(operand, (image, y, x, *grid)), parameters=(size, slopes))


def _spread_vjp(g: Array, size: Shape, slopes: tuple[int, int], image: Any, y: Any, x: Any, *grid: Any) -> Array:
    return _SAMPLE(g, *map(operand, (image, y, x, *grid)), parameters=(size, slopes))


def _sample_by(axis: int) -> Callable[..., Array]:
    return lambda g, images, slopes, image, y, x, *grid: _by_corner(axis, images, g, slopes, image, y, x, *grid)


def _spread_by(axis: int) -> Callable[..., Array]:
    return lambda g, values, slopes, image, y, x, *grid: _by_corner(axis, g, values, slopes, image, y, x, *grid)


_FIELDS, _NAMES = ("image", "y", "x", "*grid"), ("size", "slopes")
_SAMPLE = _SampleBins("sample_bins", ("images", *_FIELDS), _NAMES, (_sample_vjp, None, *map(_sample_by, (0, 1)), None))
_SPREAD = _SpreadBins("spread_bins", ("values", *_FIELDS), _NAMES, (_spread_vjp, None, *map(_spread_by, (0, 1)), None))


def sample_bins(images: Array, bins: Bins) -> Array:
    """From (..., images, channels, height, width), each bin's mean: (..., regions, channels, bins)."""
    return _SAMPLE(images, *map(operand, bins), parameters=(images.shape, (0, 0)))
