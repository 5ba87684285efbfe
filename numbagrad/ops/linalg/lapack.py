"""Keeps NumPy's OpenBLAS from fighting our threads for the cores.

After each call its workers spin for tens of milliseconds, and the kernels that follow take up to twice as long. So a
matrix that is too small to repay that is left to the calling thread.
"""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import numpy as np

from numbagrad.ops.declaring.hosted import Compute
from numbagrad.ops.interchange import NumPyArray

_WORTH_THREADS = 2e9  # operations on one matrix: about as long as the workers spin


@cache
def thread_controls() -> tuple[Callable[[], int], Callable[[int], None]] | None:
    """The functions that get and set the number of threads, if NumPy is linked to OpenBLAS."""
    try:
        library = ctypes.PyDLL(np.linalg._umath_linalg.__file__)
    except (AttributeError, OSError):
        return None
    for prefix, suffix in itertools.product(("scipy_", ""), ("64_", "")):
        getter, setter = (
            getattr(library, f"{prefix}openblas_{verb}_num_threads{suffix}", None) for verb in ("get", "set")
        )
        if getter and setter:
            setter.restype = None
            return getter, setter
    return None


def calls_lapack(operations: float) -> Callable[[Compute], Compute]:
    """For a function that takes about `operations * n ** 3` on each of its first argument's matrices."""

    def decorate(compute: Compute) -> Compute:
        @wraps(compute)
        def limited(x: NumPyArray, *others: Any) -> Any:
            rows, columns = x.shape[-2:]
            longest = max(rows, columns, *(each.shape[-1] for each in others if getattr(each, "ndim", 0) > 1))
            if operations * min(rows, columns) ** 2 * longest >= _WORTH_THREADS or not (controls := thread_controls()):
                return compute(x, *others)
            get_count, set_count = controls
            if (count := get_count()) == 1:  # perhaps for another Python thread, which will restore it
                return compute(x, *others)
            try:
                set_count(1)
                return compute(x, *others)
            finally:
                set_count(count)

        return limited

    return decorate
