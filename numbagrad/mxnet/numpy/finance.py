"""The financial functions that MXNet took from NumPy before that dropped them. They compute in float64.

A loan of present value `pv`, paid `pmt` in each of `nper` periods at the interest `rate`, ends with the future
value `fv`. Money that is paid out is negative. Payments fall `when` each period has its "begin" (1) or "end" (0).
"""

from __future__ import annotations

import math
from typing import Any

from numbagrad import ops
from numbagrad.base import dtypes
from numbagrad.core.arrays import Array, ArrayLike, on_device_of
from numbagrad.mxnet.numpy.conventions import np_operator

__all__ = ["mirr", "npv", "pmt", "ppmt", "pv", "rate"]

_WHEN = {"begin": 1, "end": 0}


def _in_float64(*values: ArrayLike) -> list[Array]:
    with on_device_of(values):
        return [
            ops.asarray(_WHEN.get(each, each) if isinstance(each, str) else each, dtypes.float64) for each in values
        ]


def _growth(rate: Array, nper: ArrayLike, when: Array) -> tuple[Array, Array]:
    """What 1 at the start, and what 1 in each period, has become at the end."""
    once = (1 + rate) ** nper
    return once, ops.where(rate == 0, nper, (1 + rate * when) * (once - 1) / ops.where(rate == 0, 1, rate))


def _payment(rate: Array, nper: Array, pv: Array, fv: Array, when: Array) -> Array:
    once, each = _growth(rate, nper, when)
    return -(fv + pv * once) / each


def _discounted(rate: Array, values: Array) -> Array:
    return ops.sum(values / (1 + rate) ** ops.arange(len(values), device=values.device), 0)


@np_operator
def npv(rate: ArrayLike, values: ArrayLike) -> Array:
    """The net present value of a cash flow whose first entry is now."""
    return _discounted(*_in_float64(rate, values))


@np_operator
def mirr(values: ArrayLike, finance_rate: ArrayLike, reinvest_rate: ArrayLike) -> Array:
    """The modified internal rate of return, or NaN unless there are both gains and costs."""
    values, finance_rate, reinvest_rate = _in_float64(values, finance_rate, reinvest_rate)
    gains, costs = (
        _discounted(reinvest_rate, ops.maximum(values, 0)),
        _discounted(finance_rate, ops.maximum(-values, 0)),
    )
    result = (gains / costs) ** (1 / (len(values) - 1)) * (1 + reinvest_rate) - 1
    return ops.where((gains > 0) & (costs > 0), result, math.nan)


@np_operator
def pv(rate: ArrayLike, nper: ArrayLike, pmt: ArrayLike, fv: ArrayLike = 0, when: Any = "end") -> Array:
    rate, nper, pmt, fv, when = _in_float64(rate, nper, pmt, fv, when)
    once, each = _growth(rate, nper, when)
    return -(fv + pmt * each) / once


@np_operator
def pmt(rate: ArrayLike, nper: ArrayLike, pv: ArrayLike, fv: ArrayLike = 0, when: Any = "end") -> Array:
    return _payment(*_in_float64(rate, nper, pv, fv, when))


@np_operator
def ppmt(
    rate: ArrayLike, per: ArrayLike, nper: ArrayLike, pv: ArrayLike, fv: ArrayLike = 0, when: Any = "end"
) -> Array:
    """The part of payment number `per`, from 1, that is not interest."""
    rate, per, nper, pv, fv, when = _in_float64(rate, per, nper, pv, fv, when)
    payment, (once, each) = _payment(rate, nper, pv, fv, when), _growth(rate, per - 1, when)
    interest = -(pv * once + payment * each) * rate / (1 + rate * when)
    return payment - ops.where((when == 1) & (per == 1), 0, interest)


@np_operator
def rate(
    nper: ArrayLike,
    pmt: ArrayLike,
    pv: ArrayLike,
    fv: ArrayLike,
    when: Any = "end",
    guess: ArrayLike = None,
    tol: float | None = None,
    maxiter: int = 100,
) -> Array:
    """By Newton's method. All are NaN unless all converge."""
    nper, pmt, pv, fv, when, found = _in_float64(nper, pmt, pv, fv, when, 0.1 if guess is None else guess)
    for _ in range(maxiter):
        once, each = _growth(found, nper, when)
        once_slope = nper * once / (1 + found)
        each_slope = (when * (once - 1) + (1 + found * when) * once_slope - each) / found
        step = (fv + pv * once + pmt * each) / (pv * once_slope + pmt * each_slope)
        found = found - step
        if ops.all(abs(step) < (1e-6 if tol is None else tol)):
            return found
    return found * math.nan
