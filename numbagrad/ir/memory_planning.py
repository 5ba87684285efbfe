"""Memory planning: temporaries whose lifetimes do not overlap share one workspace."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Sequence

from numbagrad.ir.tasks import Buffer


def plan_memory(launches: Sequence[Iterable[Buffer]], alignment: int = 64) -> tuple[dict[Buffer, int], int]:
    """Given the temporaries that each launch touches, their offsets and the size of the workspace."""
    last_use = {buffer: number for number, buffers in enumerate(launches) for buffer in buffers}
    offsets: dict[Buffer, int] = {}
    live: list[tuple[int, int, int]] = []  # start, end and last use, by start
    size = 0
    for number, buffers in enumerate(launches):
        live = [span for span in live if span[2] >= number]
        for buffer in buffers:
            if buffer in offsets:
                continue
            needed, offset = -(-buffer.nbytes // alignment) * alignment, 0
            for start, end, _ in live:  # the lowest gap is the one most likely in the cache
                if offset + needed <= start:
                    break
                offset = max(offset, end)
            bisect.insort(live, (offset, offset + needed, last_use[buffer]))
            offsets[buffer] = offset
            size = max(size, offset + needed)
    return offsets, size
