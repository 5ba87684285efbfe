"""Keeps Python's cycle collector from passing again and again over a graph that is being built."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_ALLOCATIONS = 1_000_000  # between collections; Python's own choice is 700 to 2,000


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """Only whoever raised the threshold puts it back, so threads and nested uses need no lock.

    The collector is not turned off, as compiling kernels leaves cycles behind, and so may other threads.
    """
    threshold = gc.get_threshold()[0]
    raises = 0 < threshold < _ALLOCATIONS
    try:
        if raises:
            gc.set_threshold(_ALLOCATIONS)
        yield
    finally:
        if raises and gc.get_threshold()[0] == _ALLOCATIONS:
            gc.set_threshold(threshold)
