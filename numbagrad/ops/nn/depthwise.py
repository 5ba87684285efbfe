"""Convolution whose groups are too small for matrix products: sums of shifted, weighted copies of an image.

Vector lanes run along the image's rows, and one loop takes several taps, so that their sum stays in registers.
In all three functions `x` is what the windows lie on, `y` has an element per window, and `w` holds the weights.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from numbagrad.base.layout import Shape
from numbagrad.core.operands import Ref
from numbagrad.core.targets import target_of
from numbagrad.ir.tasks import Loop, Opcode, Task, number
from numbagrad.kernels.maths.elementary import add_product
from numbagrad.ops.declaring.regions import grouped, padded, part, strided
from numbagrad.ops.declaring.rows import SUM, reduction_loop
from numbagrad.ops.nn.windows import WindowAxes, WindowAxis, margins, windows_of
from numbagrad.ops.slicing import WHOLE

_TERMS_PER_LOOP = 9
_MAX_CHANNEL_PAIRS = 4  # of one group
_SHORT_ROW = 64
_MAX_TAPS = 1024  # planning takes time for each


def is_suitable(weights: Shape, groups: int) -> bool:
    return weights[0] // groups * weights[1] <= _MAX_CHANNEL_PAIRS and math.prod(weights[2:]) <= _MAX_TAPS


def _indices(shape: Shape) -> list[tuple[int, ...]]:
    return list(itertools.product(*map(range, shape)))


def _sum_of_products(out: Ref, pairs: Sequence[tuple[Ref, Ref]], bias: Ref | None) -> Iterator[Task]:
    """Each pair is an image, all of which have the same strides, and a weight."""
    dtype = out.dtype.compute
    if len(pairs) > 1 and (pitch := _pitch(pairs[0][0])):
        wide = out.scratch((*out.shape[:-1], pitch), dtype)
        results = part(wide, *[WHOLE] * (len(out.shape) - 1), (0, out.shape[-1], None))
        joined = [(_as_one_row(image, pitch), _as_one_row(weight, pitch)) for image, weight in pairs]
        yield from _sum_of_products(_as_one_row(results, pitch), joined, bias and _as_one_row(bias, pitch))
        yield Loop(out.shape, (out.store(results.load()),))
        return
    total = None if bias is None else bias.load().to(dtype)
    so_far = out.scratch(out.shape, dtype)
    for count, (image, weight) in enumerate(pairs):
        if total and count and count % _TERMS_PER_LOOP == 0:
            yield Loop(out.shape, (so_far.store(total),))
            total = so_far.load()
        a, b = image.load().to(dtype), weight.load().to(dtype)
        total = a * b if total is None else a.map(add_product, b, total)
    yield Loop(out.shape, (out.store(total or number(0)),))


def _pitch(image: Ref) -> int | None:
    """The elements from row to row, if those are so short and so close that they are better taken as one."""
    if len(image.shape) < 5 or 1 in image.shape[-2:] or target_of(image.layout.spec.device).LANES == 1:
        return None
    width, (down, along) = image.shape[-1], image.layout.strides[-2:]
    is_close = along == image.dtype.size and down % along == 0 and width * along <= down < 2 * width * along
    return down // along if is_close and width < _SHORT_ROW else None


def _as_one_row(x: Ref, pitch: int) -> Ref:
    """With the gaps between its rows, where nothing of use is computed."""
    (*outer, height, width), (*strides, _, along) = x.shape, x.layout.strides
    return strided(x, (*outer, 1, (height - 1) * pitch + width), (*strides, 0, along))


def forward(y: Ref, x: Ref, w: Ref, bias: Ref | None, window_axes: WindowAxes, groups: int) -> list[Task]:
    tasks: list[Task] = []
    windows = grouped(windows_of(padded(x, margins(window_axes), tasks), window_axes), 1, groups)
    weights, everywhere = grouped(w, 0, groups), [None] * len(window_axes)
    pairs = [
        (part(windows, WHOLE, WHOLE, None, *index), part(weights, WHOLE, WHOLE, *index, *everywhere))
        for index in _indices(w.shape[1:])
    ]
    return [*tasks, *_sum_of_products(grouped(y, 1, groups), pairs, bias and grouped(bias, 0, groups))]


def transposed(x: Ref, y: Ref, w: Ref, bias: Ref | None, window_axes: WindowAxes, groups: int) -> list[Task]:
    """Elements of `x` that are a stride apart meet the same taps, so each such phase is a sum like `forward`'s."""
    tasks: list[Task] = []
    absent = [_absent_windows(axis) for axis in window_axes]
    sources, weights = grouped(padded(y, absent, tasks), 1, groups), grouped(w, 0, groups)
    everywhere = [None] * len(window_axes)
    for phase in _indices(tuple([min(axis.stride, axis.size) for axis in window_axes])):
        key = [(start, None, axis.stride) for start, axis in zip(phase, window_axes, strict=True)]
        pairs = []
        for member, *hits in itertools.product(range(weights.shape[1]), *map(_taps_on_phase, window_axes, phase)):
            taps, windows = zip(*hits, strict=True)
            source = part(sources, WHOLE, WHOLE, None, member, *windows)
            pairs.append((source, part(weights, WHOLE, member, WHOLE, *taps, *everywhere)))
        target = part(grouped(x, 1, groups), WHOLE, WHOLE, WHOLE, *key)
        tasks += _sum_of_products(target, pairs, bias and grouped(bias, 0, groups))
    return tasks


def _absent_windows(axis: WindowAxis) -> tuple[int, int]:
    """How many more windows would touch the axis, before the first and after the last."""
    before = (axis.extent - 1 - axis.padding) // axis.stride
    after = (axis.size - 1 + axis.padding) // axis.stride + 1 - axis.windows
    return max(0, before), max(0, after)


def _taps_on_phase(axis: WindowAxis, phase: int) -> Iterator[tuple[int, tuple[int, int, None]]]:
    """Each tap that falls on a phase's elements, and the slice of windows, absent ones included, in which it does."""
    length = len(range(phase, axis.size, axis.stride))
    for tap in range(axis.taps):
        window, miss = divmod(phase + axis.padding - tap * axis.dilation, axis.stride)
        if not miss:
            start = _absent_windows(axis)[0] + window
            yield tap, (start, start + length, None)


def weight_gradient(w: Ref, x: Ref, y: Ref, window_axes: WindowAxes, groups: int) -> list[Task]:
    """An image's rows are short, so they are first added to each other, and only their total is summed along."""
    tasks: list[Task] = []
    dtype, rank = w.dtype.compute, len(window_axes)
    windows = grouped(windows_of(padded(x, margins(window_axes), tasks), window_axes), 1, groups)
    sources = grouped(y, 1, groups)
    width = y.shape[-1] if rank > 1 else 1
    reduced = (0, *range(3, 3 + max(1, rank - 1)))
    totals = w.scratch((*w.shape, width), dtype)
    stores = []
    for index in _indices(w.shape[1:]):
        product = part(windows, WHOLE, WHOLE, None, *index).load().to(dtype) * sources.load().to(dtype)
        total = part(grouped(totals, 0, groups), WHOLE, WHOLE, *index, *[None] * (rank - 1))
        stores.append(total.store(product.fold(SUM), opcode=Opcode.STORE_ROW))
    for start in range(0, len(stores), _TERMS_PER_LOOP):
        tasks.append(Loop(sources.shape, tuple(stores[start : start + _TERMS_PER_LOOP]), reduced))
    return [*tasks, reduction_loop(w, totals.load().fold(SUM), totals.shape, (len(w.shape),))]
