"""Kernels that copy part of a matrix, of any dtype and strides, into the panels that the product reads in order.

Each is `pack(source, geometry, first, count, start, depth, panels)`. It takes `count` lines from `first` on, and of
each `depth` elements from `start` on. A panel holds `width` lines, laid out depth first.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numbagrad.base.dtypes import DType
from numbagrad.cpu import transpose
from numbagrad.cpu.system import stack_words
from numbagrad.ir.program import StrideClass
from numbagrad.ir.tasks import CompositeAxis
from numbagrad.kernels import memory
from numbagrad.kernels.conversion import convert
from numbagrad.kernels.primitive import Words, bind, primitive, skip
from numbagrad.kernels.tile import least
from numbagrad.kernels.values import Value, select

_prefetch = primitive(memory.prefetch)
_STEPS_AHEAD = 8
_AXES = 4  # of a CompositeAxis, at most: samples or channels, and three of space


def plain(source_dtype: DType, dtype: DType, width: int, stride_class: StrideClass | None) -> Callable[..., None]:
    """The geometry is the stride from line to line, and that along one.

    `stride_class` says how lines follow each other; None means that each line's own elements are adjacent.
    """
    size = dtype.size
    copy = bind(_copy_across, source_dtype=source_dtype, dtype=dtype, width=width, stride_class=stride_class)
    block = transpose.block_size(dtype)
    transpose_block = bind(_transpose, source_dtype=source_dtype, dtype=dtype, width=width, block=block)

    def across_lines(source: int, geometry: Words, first: int, count: int, start: int, depth: int, panels: int) -> None:
        across, along = geometry[0], geometry[1]
        for k in range(depth):
            for line in range(0, count, width):
                destination = panels + (line * depth + k * width) * size
                corner = source + (first + line) * across + (start + k) * along
                _prefetch(corner + least(_STEPS_AHEAD, depth - 1 - k) * along)
                copy(corner, across, count - line, destination)

    def along_lines(source: int, geometry: Words, first: int, count: int, start: int, depth: int, panels: int) -> None:
        across, along = geometry[0], geometry[1]
        for line in range(0, count, width):
            corner, panel = source + (first + line) * across + start * along, panels + line * depth * size
            for k in range(0, depth - block + 1, block):
                transpose_block(corner + k * along, across, count - line, panel + k * width * size)
            for k in range(depth // block * block, depth):
                copy(corner + k * along, across, count - line, panel + k * width * size)

    return along_lines if stride_class is None else across_lines


def geometry_of(across: CompositeAxis, along: CompositeAxis) -> tuple[int, ...]:
    """For `unfolding`: the extent and the stride of each axis, innermost first."""
    axes = [axis for side in (across, along) for axis in [*reversed(side), *[(1, 0)] * (_AXES - len(side))]]
    return tuple([word for axis in axes for word in axis])


def _offset(axes: Words, index: int) -> int:
    offset = 0
    for axis in range(0, 2 * _AXES, 2):
        offset += index % axes[axis] * axes[axis + 1]
        index //= axes[axis]
    return offset


def unfolding(
    source_dtype: DType, dtype: DType, width: int, lanes: int, stride_class: StrideClass
) -> Callable[..., None]:
    """For a matrix whose rows and columns are composite axes. Lines are evenly spaced only in runs.

    A run is stored as a whole vector. What that puts beyond it, the next store overwrites.
    """
    size = dtype.size
    copy = bind(_copy_across, source_dtype=source_dtype, dtype=dtype, width=lanes, stride_class=stride_class)

    def kernel(source: int, geometry: Words, first: int, count: int, start: int, depth: int, panels: int) -> None:
        rows, runs, along = stack_words(depth), stack_words(3 * width), skip(geometry, 2 * _AXES)
        row, left = 0, 0
        for k in range(depth):
            if left == 0:
                row, left = source + _offset(along, start + k), along[0] - (start + k) % along[0]
            rows[k], row, left = row, row + along[1], left - 1
        for line in range(0, count, width):
            j, words, lines = 0, 0, least(width, count - line)
            while j < lines:
                index = first + line + j
                length = least(least(lanes, lines - j), geometry[0] - index % geometry[0])
                runs[words], runs[words + 1], runs[words + 2] = _offset(geometry, index), length, j * size
                j, words = j + length, words + 3
            while j < width and (lines > width // 2 or j == lines):  # zeros, as far as the product will read
                runs[words], runs[words + 1], runs[words + 2] = 0, 0, j * size
                j, words = j + lanes, words + 3
            for k in range(depth):
                destination = panels + (line * depth + k * width) * size
                for run in range(0, words, 3):
                    copy(rows[k] + runs[run], geometry[1], runs[run + 1], destination + runs[run + 2])

    return kernel


@primitive
def _copy_across(
    source: Value,
    across: Value,
    lines: Value,
    panel: Value,
    *,
    source_dtype: DType,
    dtype: DType,
    width: int,
    stride_class: Any,
) -> None:
    count = least(lines, width)
    if stride_class is StrideClass.UNIT:
        elements = memory.load(source, source_dtype, width, count)
    else:
        elements = memory.load_spaced(source, across, source_dtype, width, count)
    memory.store(panel, convert(elements, dtype=dtype))


@primitive
def _transpose(
    source: Value,
    across: Value,
    lines: Value,
    panel: Value,
    *,
    source_dtype: DType,
    dtype: DType,
    width: int,
    block: int,
) -> None:
    """`block` elements of each of `width` lines, transposed in registers. Missing lines repeat the last."""
    for first in range(0, width, block):
        addresses = transpose.line_addresses(source, across, lines, range(first, first + block))
        for line in addresses:
            memory.prefetch(line + select(lines >= 2 * width, width, 0) * across)
        vectors = [convert(memory.load(line, source_dtype, block), dtype=dtype) for line in addresses]
        for k, vector in enumerate(transpose.transposed(vectors)):
            memory.store(panel + (k * width + first) * dtype.size, vector.shuffle(range(min(block, width - first))))
