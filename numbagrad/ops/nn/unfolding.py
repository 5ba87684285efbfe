"""Convolution as matrix products, with a copy of each window as a column.

In all three functions `x` is what the windows lie on, `y` has an element per window, and `w` holds the weights.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from numbagrad.kernels.tasks import Does, Loop, Task, number
from numbagrad.operands import Ref
from numbagrad.ops.declaring.regions import contiguous, interior, moved, padded, part, reshaped
from numbagrad.ops.nn.windows import Slides, margins, windows_of
from numbagrad.ops.products import MATMUL
from numbagrad.ops.slicing import WHOLE, Key, added_up

_SMALLEST_PIECE = 1 << 18  # elements of columns: these stay in the cache
_LARGEST_PIECE = 1 << 23
_PIECES = 32  # between those sizes; each one adds to the time that planning takes
_LONG_WINDOW = 4  # taps that make a worthwhile inner loop


def _pieces(x: Ref, y: Ref, w: Ref, slides: Slides) -> Iterator[tuple[Ref, Ref]]:
    """The windows of `x` as (channels, *taps, batch, *counts) and `y` as (channels, batch, *counts), in pieces.

    A piece is some samples, or some rows of one. It is large enough to repay reading the weights.
    """
    windows, y = moved(windows_of(x, slides), 0, 1 + len(slides)), moved(y, 0, 1)
    batch, rows = y.shape[1:3]
    total = max(windows.layout.form.size, y.layout.form.size)
    size = min(max(_SMALLEST_PIECE, total // _PIECES, 4 * w.layout.form.size), _LARGEST_PIECE)
    height = max(1, size * batch * rows // total)
    samples = max(1, height // rows)
    height = math.ceil(rows / math.ceil(rows / height))  # so that no sliver is left over
    for sample, row in itertools.product(range(0, batch, samples), range(0, rows, height)):
        key = (sample, sample + samples, None), (row, row + height, None)
        yield part(windows, *[WHOLE] * (1 + len(slides)), *key), part(y, WHOLE, *key)


def _matrices(x: Ref, groups: int, columns: int) -> Ref:
    return reshaped(x, (groups, x.layout.form.size // (groups * columns), columns))


def forward(y: Ref, x: Ref, w: Ref, bias: Ref | None, slides: Slides, groups: int) -> list[Task]:
    tasks: list[Task] = []
    dtype = y.dtype.compute
    weights = _matrices(contiguous(w, dtype, tasks), groups, math.prod(w.shape[1:]))
    for windows, results in _pieces(padded(x, margins(slides), tasks), y, w, slides):
        count, sums = math.prod(results.shape[1:]), y.scratch(results.shape, dtype)
        columns = _matrices(contiguous(windows, dtype, tasks), groups, count)
        tasks += MATMUL.lower(_matrices(sums, groups, count), weights, columns)
        value = sums.load() if bias is None else sums.load() + part(bias, WHOLE, None).load().to(dtype)
        tasks.append(Loop(results.shape, (results.store(value),)))
    return tasks


def transposed(x: Ref, y: Ref, w: Ref, bias: Ref | None, slides: Slides, groups: int) -> list[Task]:
    dtype = x.dtype.compute
    sums = x.scratch((*x.shape[:2], *[slide.size + sum(slide.margins) for slide in slides]), dtype)
    tasks: list[Task] = [Loop(sums.shape, (sums.store(number(0)),))]
    weights = moved(_matrices(contiguous(w, dtype, tasks), groups, math.prod(w.shape[1:])), 1, 2)
    for windows, sources in _pieces(sums, y, w, slides):
        count, columns = math.prod(sources.shape[1:]), x.scratch(windows.shape, dtype)
        right = _matrices(contiguous(sources, dtype, tasks), groups, count)
        tasks += MATMUL.lower(_matrices(columns, groups, count), weights, right)
        tasks += _added_back(windows, columns, slides)
    value = interior(sums, margins(slides)).load()
    return [*tasks, Loop(x.shape, (x.store(value if bias is None else value + bias.load().to(dtype)),))]


def _added_back(windows: Ref, columns: Ref, slides: Slides) -> Iterator[Task]:
    """Add columns to their windows, in loops that each touch an element at most once and so can use threads."""
    choices: list[list[Key]] = []  # per axis, the tap and the window that each loop fixes
    for slide, count in zip(slides, windows.shape[-len(slides) :], strict=True):
        if slide.taps >= _LONG_WINDOW and slide.reach <= slide.stride:
            choices.append([(WHOLE, WHOLE)])
        elif slide.taps <= max(count, _LONG_WINDOW):
            choices.append([((tap, tap + 1, None), WHOLE) for tap in range(slide.taps)])
        else:
            choices.append([(WHOLE, (window, window + 1, None)) for window in range(count)])
    for choice in itertools.product(*choices):
        key = (WHOLE, *[tap for tap, _ in choice], WHOLE, *[window for _, window in choice])
        target = part(windows, *key)
        yield Loop(target.shape, (target.store(part(columns, *key).load(), does=Does.ACCUMULATE),))


def by_weights(w: Ref, x: Ref, y: Ref, slides: Slides, groups: int) -> list[Task]:
    def add_into(sums: Ref) -> list[Task]:
        tasks: list[Task] = []
        for windows, sources in _pieces(padded(x, margins(slides), tasks), y, w, slides):
            count, share = math.prod(sources.shape[1:]), w.scratch(w.shape, sums.dtype)
            left, right = (_matrices(contiguous(each, sums.dtype, tasks), groups, count) for each in (sources, windows))
            tasks += MATMUL.lower(_matrices(share, groups, right.shape[1]), left, moved(right, 1, 2))
            tasks.append(Loop(w.shape, (sums.store(share.load(), does=Does.ACCUMULATE),)))
        return tasks

    return added_up(w, add_into)
