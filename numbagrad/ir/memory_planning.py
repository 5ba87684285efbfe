"""Memory planning: temporaries whose lifetimes do not overlap share one workspace."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Sequence

from numbagrad.ir.tasks import Buffer


def plan_memory(launches: Sequence[Iterable[Buffer]], alignment: int = 64) -> tuple[dict[Buffer, int], int]:
    """Given the temporaries that each launch touches, their offsets and the size of the workspace."""
    last_use = {buffer: number for number, buffers in enumerate(launches) for buffer in buffers}
    offsets: dict[Buffer, int] = {}
    gaps: list[tuple[int, int]] = []  # the free spans below `top`, in order; no two touch, and none touches `top`
    ending: list[list[tuple[int, int]]] = [[] for _ in launches]  # the spans that each launch is the last to use
    top = size = 0
    for buffers, freed in zip(launches, ending, strict=True):
        for buffer in buffers:
            if buffer in offsets:
                continue
            needed = -(-buffer.nbytes // alignment) * alignment
            offsets[buffer] = offset = _take(gaps, needed, top) if needed else 0
            if needed:
                ending[last_use[buffer]].append((offset, offset + needed))
                top = max(top, offset + needed)
        size = max(size, top)
        for start, end in freed:
            _release(gaps, start, end)
        if gaps and gaps[-1][1] == top:
            top = gaps.pop()[0]
    return offsets, size


def _take(gaps: list[tuple[int, int]], needed: int, top: int) -> int:
    """From the lowest gap that fits, which is the one most likely in the cache; or else from `top`."""
    for k, (start, end) in enumerate(gaps):
        if start + needed <= end:
            gaps[k : k + 1] = [(start + needed, end)] if start + needed < end else []
            return start
    return top


def _release(gaps: list[tuple[int, int]], start: int, end: int) -> None:
    k = bisect.bisect(gaps, (start, end))
    if k < len(gaps) and gaps[k][0] == end:
        end = gaps.pop(k)[1]
    if k and gaps[k - 1][1] == start:
        gaps[k - 1] = gaps[k - 1][0], end
    else:
        gaps.insert(k, (start, end))
