"""The rules that all of `mx.np` shares: scalars, default dtypes, and results that own their memory."""

from __future__ import annotations

from typing import Any

import numpy as np

from numbagrad import ops
from numbagrad.base import dtypes
from numbagrad.base.dtypes import DTypeLike
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.mxnet.arrays import ArrayNamespace
from numbagrad.mxnet.base import not_supported
from numbagrad.mxnet.dialects import NP

np_operator = ArrayNamespace(NP, "np")
_UFUNC_DEFAULTS = {"where": True, "casting": "same_kind", "order": "K", "dtype": None, "subok": True}


def weak(value: Any) -> Any:
    """To MXNet, NumPy's scalars are like Python's: `x * numpy.sqrt(2)` keeps the dtype of `x`."""
    return value.item() if isinstance(value, np.generic) else value


def or_float(dtype: DTypeLike) -> DTypeLike:
    return dtypes.default_float() if dtype is None else dtype


def or_integers_of(a: ArrayLike, dtype: DTypeLike) -> DTypeLike:
    """Sums and products stay in an integer array's dtype, where NumPy's widen."""
    given = ops.asarray(a)._layout.dtype
    return given if dtype is None and given.is_integer else dtype


def owned(result: Array, source: ArrayLike) -> Array:
    """`result`, copied if it may be a view of `source`."""
    is_new = isinstance(source, Array) and result._storage is not source._storage and result._layout.is_writable
    return result if is_new else ops.copy(result)


def require_default(caller: str, name: str, value: Any, *allowed: Any) -> None:
    """For NumPy's arguments that MXNet takes with one meaning only."""
    if not any(value is each or (isinstance(value, str) and value == each) for each in allowed):
        raise not_supported(f"{name}={value!r} in np.{caller}")


def require_c_order(caller: str, order: str | None) -> None:
    require_default(caller, "order", order, "C", "K", "A", None)


def require_ufunc_defaults(caller: str, options: dict[str, Any]) -> None:
    """What NumPy itself would refuse is a TypeError."""
    for name, value in options.items():
        if name not in _UFUNC_DEFAULTS:
            raise TypeError(f"{caller}() got an unexpected keyword argument {name!r}")
        if name == "casting" and value not in ("no", "equiv", "safe", "same_kind", "unsafe"):
            raise TypeError(f"{caller}: {value!r} is no rule for casting")
        if name == "dtype":
            np.dtype(value)
        require_default(caller, name, value, _UFUNC_DEFAULTS[name])


def axis_unless_scalar(a: ArrayLike, axis: Any) -> Any:
    """Some functions let an array without axes have the axis 0 or -1, which means the same as None."""
    return None if isinstance(axis, int) and axis in (0, -1) and not ops.asarray(a).ndim else axis
