"""The functions of `sym` that are no operators themselves, but choose one."""

from __future__ import annotations

import math
from collections.abc import Callable
from numbers import Number
from typing import Any

from numbagrad.base.dtypes import DTypeLike
from numbagrad.mxnet.symbol.symbol import Symbol, binary, call

__all__ = [
    "arange", "eye", "full", "histogram", "hypot", "linspace", "maximum", "minimum", "ones", "pow", "power", "split_v2",
    "zeros",
]  # fmt: skip


def _of_numbers_too(of_numbers: Callable[[Any, Any], Any], *operators: str) -> Callable[[Any, Any], Any]:
    of_symbols = binary(*operators)

    def function(left: Any, right: Any) -> Any:
        return (of_numbers if isinstance(left, Number) and isinstance(right, Number) else of_symbols)(left, right)

    return function


maximum = _of_numbers_too(max, "_Maximum", "_MaximumScalar")
minimum = _of_numbers_too(min, "_Minimum", "_MinimumScalar")
hypot = _of_numbers_too(math.hypot, "_Hypot", "_HypotScalar")


def power(base: Any, exp: Any) -> Any:
    return base**exp


pow = power


def split_v2(ary: Symbol, indices_or_sections: Any, axis: int = 0, squeeze_axis: bool = False) -> Symbol:
    return ary.split_v2(indices_or_sections, axis, squeeze_axis)


def _created(op: str, dtype: DTypeLike, **attributes: Any) -> Symbol:
    return call(op, dtype="float32" if dtype is None else dtype, **attributes)


def zeros(shape: Any, dtype: DTypeLike = None, **options: Any) -> Symbol:
    """A size of 0, or with NumPy's shapes -1, is inferred from the graph."""
    return _created("_zeros", dtype, shape=shape, **options)


def ones(shape: Any, dtype: DTypeLike = None, **options: Any) -> Symbol:
    return _created("_ones", dtype, shape=shape, **options)


def full(shape: Any, val: float, dtype: DTypeLike = None, **options: Any) -> Symbol:
    return _created("_full", dtype, shape=shape, value=float(val), **options)


def eye(N: int, M: int = 0, k: int = 0, dtype: DTypeLike = None, **options: Any) -> Symbol:
    return _created("_eye", dtype, N=N, M=M, k=k, **options)


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1.0,
    repeat: int = 1,
    infer_range: bool = False,
    name: str | None = None,
    dtype: DTypeLike = None,
    **options: Any,
) -> Symbol:
    options |= {"start": start, "stop": stop, "step": step, "repeat": repeat, "infer_range": infer_range}
    return _created("_arange", dtype, name=name, **options)


def linspace(
    start: float, stop: float, num: int, endpoint: bool = True, name: str | None = None, dtype: DTypeLike = None
) -> Symbol:
    return _created("_linspace", dtype, start=start, stop=stop, num=num, endpoint=endpoint, name=name)


def histogram(a: Symbol, bins: int | Symbol = 10, range: Any = None, **options: Any) -> Symbol:
    if isinstance(bins, Symbol):
        return call("_histogram", a, bins, **options)
    if range is None:
        raise ValueError("histogram: on symbols, a number of bins needs a range")
    return call("_histogram", a, bin_cnt=bins, range=range, **options)
