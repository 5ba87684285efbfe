"""The greatest pixel in each of many windows, whose sizes are data."""

from __future__ import annotations

import math
from collections.abc import Sequence

from numbagrad.base.dtypes import DType, int32, int64
from numbagrad.base.layout import ArraySpec, Layout
from numbagrad.core.arrays import Array
from numbagrad.core.operands import Ref
from numbagrad.core.operators import Operator
from numbagrad.ir.tasks import Body, Task
from numbagrad.kernels import memory
from numbagrad.kernels.control import repeat
from numbagrad.kernels.conversion import convert
from numbagrad.kernels.primitive import Words, bind, primitive
from numbagrad.kernels.tile import greatest, least
from numbagrad.kernels.values import Value, constant, select
from numbagrad.ops.creation import arange, zeros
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
    PIXEL,
    PIXELS,
    TABLE,
    VALUES,
    WIDTH,
)
from numbagrad.ops.gathering import gather
from numbagrad.ops.shaping import moveaxis, reshape
from numbagrad.ops.slicing import concat

_FIELDS = ("image", "top", "left", "bottom", "right")


@primitive
def _one_window(words: Words, parameters: Words, k: Value, *, dtype: DType, lanes: int) -> None:
    images, height, width, pixel = (parameters[each] for each in (IMAGES, HEIGHT, WIDTH, PIXEL))
    image, *edges = (memory.load(words[TABLE] + (k * len(_FIELDS) + j) * 8, int64) for j in range(len(_FIELDS)))
    top, left, bottom, right = map(least, [greatest(edge, 0) for edge in edges], (height, width) * 2)

    def try_row(row: Value, *state: Value) -> list[Value]:
        def try_pixel(column: Value, best: Value, found: Value) -> list[Value]:
            place = (image * height + top + row) * width + left + column
            value = memory.load(words[PIXELS] + place * pixel, dtype, lanes)
            return [select(value > best, value, best), select(value > best, convert(place, dtype=int32), found)]

        return repeat(right - left, try_pixel, *state)

    rows = select((image >= 0) & (image < images), bottom - top, 0)
    _, found = repeat(rows, try_row, constant(-math.inf, dtype, lanes), constant(-1, int32, lanes))
    live = least(lanes, parameters[CHANNELS] - words[FIRST_CHANNEL])
    memory.store_spaced(words[VALUES] + k * parameters[PER_BIN], parameters[PER_CHANNEL], found, live)


def _search(dtype: DType, lanes: int) -> Body:
    one_window = bind(_one_window, dtype=dtype, lanes=lanes)

    def kernel(words: Words, parameters: Words, scratch: int, fault: Words) -> None:
        for k in range(words[FIRST_BIN], least(words[FIRST_BIN] + parameters[CHUNK], parameters[BINS])):
            one_window(words, parameters, k)

    return kernel


class _GreatestPixels(Operator[tuple[()]]):
    """The number of each window's first greatest pixel, counting through all the images, or -1."""

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[()]) -> ArraySpec:
        images, *fields = operands
        count, _, height, width = images.shape
        if count * height * width > int32.bounds[1]:
            raise ValueError("the images have too many pixels")
        return ArraySpec(panels.pooled_shape(images.shape, fields), int32, device)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: tuple[()]) -> Sequence[Task]:
        (images, *fields), dtype, tasks = operands, floating(operands[0].layout).result.compute, list[Task]()
        if 0 in out.shape:
            return []
        refs = panels.packed(images, dtype, tasks), panels.table_of(fields, out, int64, tasks), out
        return [*tasks, panels.over_panels(_search, (dtype,), *refs)]


_GREATEST_PIXELS = _GreatestPixels("greatest_pixels", ("images", *_FIELDS))


def window_maxima(images: Array, image: Array, top: Array, left: Array, bottom: Array, right: Array) -> Array:
    """From (images, channels, height, width), and windows of shape (regions, bins): (regions, channels, bins).

    A window ends before `bottom` and `right`. It gives 0 if it has no pixel above -inf, or its image does not exist.
    """
    count, channels, height, width = images.shape
    places = _GREATEST_PIXELS(images, image, top, left, bottom, right)
    planes = reshape(moveaxis(images, 1, 0), (channels, count * height * width))
    with_zero = concat([planes, zeros((channels, 1), images.dtype, device=images.device)], 1)
    return gather(with_zero, arange(channels, device=images.device)[:, None], places, parameters=(0, (0, 1)))
