"""Shares a recurrent step between threads by its batch: each takes its own rows through the product and the maps.

Launched one by one, those would be shared in different ways or not at all, and their results would travel between the
cores' caches at every step. Neither a map nor a product of packed panels rounds differently for being cut.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from numbagrad.cpu import gemm, products
from numbagrad.cpu.grid import evenly
from numbagrad.ir.cuts import Cut, Pieces, cuts_of
from numbagrad.ir.tasks import ControlFlow, Loop, Product, Repeat, Step, Task, Tiled

_WORTH_SHARING, _LARGEST = 12_000, 400_000  # nanoseconds of a step's products


def shared_by_rows(flow: ControlFlow, threads: int) -> ControlFlow:
    if threads == 1 or flow.writes_operands:
        return flow
    steps = [
        replace(each, steps=_body(each.steps, threads)) if isinstance(each, Repeat) else each for each in flow.steps
    ]
    return replace(flow, steps=steps)


def _body(steps: Sequence[Step], threads: int) -> list[Step]:
    result: list[Step] = []
    for is_cut, group in itertools.groupby(
        steps, lambda step: isinstance(step, tuple) and _by_rows(step[1]) is not None
    ):
        run = list(group)
        tiled = _tiled([step for step in run if isinstance(step, tuple)], threads) if is_cut else None
        result += [("loop", tiled)] if tiled else run
    return result


def _by_rows(task: Task) -> Cut | None:
    is_map = isinstance(task, Loop) and not task.reduced
    if not (is_map or (isinstance(task, Product) and task.right.is_packed and len(task.shape) == 2)):
        return None
    return next((cut for cut in cuts_of(task) if cut.axis == 0), None)


def _tiled(steps: list[tuple[str, Task]], threads: int) -> Tiled | None:
    cuts = [cut for _, task in steps if (cut := _by_rows(task))]
    cost = sum(math.prod(task.shape) * products.sum_cost(task) for _, task in steps if isinstance(task, Product))
    rows, written = (
        cuts[0].extent,
        {buffer: period for cut in cuts for buffer, period in cut.periods.items() if buffer in cut.written},
    )
    agree = all(
        cut.extent == rows and all(written.get(b, period) == period for b, period in cut.periods.items())
        for cut in cuts
    )
    pieces = Pieces(rows, evenly(rows, -(-rows // threads), gemm.STRIP_ROWS // 2), {})
    if not (agree and _WORTH_SHARING < cost < _LARGEST and pieces.number == threads):
        return None
    whole, last, _ = zip(*map(pieces.tasks, cuts), strict=True)
    names = [name for name, _ in steps]
    return Tiled((threads,), pieces.views, list(zip(names, whole, strict=True)), list(zip(names, last, strict=True)))
