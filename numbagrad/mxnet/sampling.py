"""What the random operators of both dialects share. All draw from numbagrad's one stream."""

from __future__ import annotations

from typing import Any

import numpy as np

from numbagrad import ops, random
from numbagrad.base import dtypes
from numbagrad.base.dtypes import DTypeLike
from numbagrad.base.layout import Shape
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.mxnet.context import Context
from numbagrad.ops.checks import checked
from numbagrad.ops.declaring.axes import as_shape, integer
from numbagrad.ops.random.sampling import Size

_LARGE_RATE = 10  # from here on, rejection is both valid and quicker than inversion
_INVERSION_TERMS = 40  # below that rate, a greater count is rarer than 1 in 10**12
_REJECTION_ATTEMPTS = 18  # each fails about once in 4 at worst, so all of them less than once in 10**10


def seed(seed_state: int | None = None, ctx: Any = "all", *, seed: int | None = None, device: Any = "all") -> None:
    """Restart the stream. All contexts share it, so naming one restarts it for all."""
    for place in (ctx, device):
        if place != "all":
            Context(place)
    random.seed(integer(seed if seed_state is None else seed_state, "seed", "the seed"))


def not_negative(value: ArrayLike, what: str) -> ArrayLike:
    message = f"{what} must be neither negative nor NaN"
    if isinstance(value, np.generic) or type(value) in (int, float):
        if not value >= 0:
            raise ValueError(f"{message}, got {value}")
        return float(value)
    values = ops.asarray(value)
    is_valid = values >= 0
    return ops.where(checked(is_valid, is_valid, message), values, 0)


def standard_gumbel(shape: Shape, device: Any) -> Array:
    return random.gumbel(size=shape, dtype=dtypes.float64, device=device)


def _unit_uniform(shape: Shape, device: Any) -> Array:
    return random.uniform(size=shape, dtype=dtypes.float64, device=device)


def unit_exponential(shape: Shape, device: Any) -> Array:
    return ops.exp(-standard_gumbel(shape, device))  # never 0, so logarithms of it are finite


def _poisson_by_inversion(rate: Array, shape: Shape) -> Array:
    left, term = _unit_uniform(shape, rate.device), ops.exp(-rate)
    count = ops.zeros_like(left)
    for k in range(1, _INVERSION_TERMS + 1):
        left, term = left - term, term * rate / k
        count = count + (left > 0)
    return count


def _poisson_by_rejection(rate: Array, shape: Shape) -> Array:
    """Hörmann's transformed rejection, with a fixed number of attempts so that it can be traced."""
    b = 0.931 + 2.53 * ops.sqrt(rate)
    a, area, log_rate = 0.02483 * b - 0.059, 1.1239 + 1.1328 / (b - 3.4), ops.log(rate)
    found = ops.floor(rate)
    for _ in range(_REJECTION_ATTEMPTS):
        offset, threshold = _unit_uniform(shape, rate.device) - 0.5, _unit_uniform(shape, rate.device)
        margin = 0.5 - abs(offset)
        count = ops.floor((2 * a / margin + b) * offset + rate + 0.43)
        height = ops.log(threshold * area / (a / (margin * margin) + b))
        found = ops.where((count >= 0) & (height <= count * log_rate - rate - ops.lgamma(count + 1)), count, found)
    return found


def poisson(rate: ArrayLike, shape: Shape, device: Any) -> Array:
    """Counts, in float64."""
    rate = not_negative(rate, "poisson: lam")
    rates = ops.stop_gradient(ops.asarray(rate, dtypes.float64, device))
    if type(rate) is float:
        return (_poisson_by_inversion if rate < _LARGE_RATE else _poisson_by_rejection)(rates, shape)
    return ops.where(rates < _LARGE_RATE, _poisson_by_inversion(rates, shape), _poisson_by_rejection(rates, shape))


def categorical(data: Array, shape: Size = None, get_prob: bool = False, dtype: DTypeLike = "int32") -> Any:
    """`shape` indices for each row of probabilities; with `get_prob`, also the logarithms of theirs."""
    each, outcomes = () if shape is None else as_shape(shape, "multinomial"), data.shape[-1]
    rows = ops.reshape(data, (*data.shape[:-1], *(1,) * len(each), outcomes))
    logits = ops.log(ops.astype(ops.stop_gradient(rows), dtypes.float64))
    chosen = random.categorical(ops.broadcast_to(logits, (*data.shape[:-1], *each, outcomes)))
    if outcomes - 1 > dtypes.as_dtype(dtype).bounds[1]:
        raise ValueError(f"multinomial: {dtypes.as_dtype(dtype)} cannot number {outcomes} outcomes")
    indices = ops.astype(chosen, dtype, copy=False)
    return [indices, ops.log(ops.take_along_axis(rows, chosen[..., None])[..., 0])] if get_prob else indices
