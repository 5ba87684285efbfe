"""Settings of the whole process, or of a stretch of code."""

from __future__ import annotations

from typing import Any

import numpy as np

from numbagrad.base import dtypes, layout
from numbagrad.base.dtypes import DTypeLike
from numbagrad.base.modes import Switch
from numbagrad.core.dispatch import forget_plans
from numbagrad.cpu import threads


def get_default_dtype() -> np.dtype[Any]:
    """The float type that is used wherever no operand or argument supplies one."""
    return dtypes.default_float().numpy


def set_default_dtype(dtype: DTypeLike) -> None:
    """Change the default float type, which starts as float32."""
    dtypes.set_default_float(dtypes.as_dtype(dtype))
    forget_plans()


def default_device(device: str) -> Switch:
    """Within this `with`, arrays that are made without a device go to `device`."""
    return Switch(device=layout.as_device(device))


def get_num_threads() -> int:
    """How many threads a kernel may use, the caller's included."""
    return threads.count()


def set_num_threads(count: int) -> None:
    """Change the number of threads. Results stay the same, bit for bit."""
    threads.set_count(count)
    forget_plans()
