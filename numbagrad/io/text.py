"""Tables of numbers in text files."""

from __future__ import annotations

from typing import Any

import numpy as np

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DTypeLike
from numbagrad.core.arrays import Array
from numbagrad.ops import asarray


def genfromtxt(fname: Any, dtype: DTypeLike = None, **options: Any) -> Array:
    """`numpy.genfromtxt`, as the default float. An empty field is NaN; one that is no number is a ValueError.

    Pass `loose=True` for NumPy's habit of reading that as NaN too.
    """
    wanted = dtypes.default_float() if dtype is None else dtypes.as_dtype(dtype)
    parsed = dtypes.promote(wanted, dtypes.float64) if wanted.is_inexact else wanted
    return asarray(np.genfromtxt(fname, parsed.numpy, **{"loose": False, "encoding": "utf-8-sig", **options}), wanted)
