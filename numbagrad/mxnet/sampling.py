"""What the random operators of both dialects share. All draw from numbagrad's global stream."""

from __future__ import annotations

from functools import partial
from typing import Any

from numbagrad import ops, random
from numbagrad.base import dtypes
from numbagrad.base.dtypes import DTypeLike
from numbagrad.base.layout import Shape
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.kernels.scalar import Scalar
from numbagrad.mxnet.context import Context
from numbagrad.ops.declaring.axes import as_shape, integer
from numbagrad.ops.declaring.elementwise import pointwise
from numbagrad.ops.declaring.rules import floating
from numbagrad.ops.random import rejection
from numbagrad.ops.random.parameters import NOT_NEGATIVE, Size, within

_REJECTION_ATTEMPTS = 18  # each fails about once in 4 at worst, so all of them less than once in 10**10


def seed(seed_state: int | None = None, ctx: Any = "all", *, seed: int | None = None, device: Any = "all") -> None:
    """Restart the stream. All contexts share it, so naming one restarts it for all."""
    for place in (ctx, device):
        if place != "all":
            Context(place)
    random.seed(integer(seed if seed_state is None else seed_state, "seed", "the seed"))


def not_negative(value: ArrayLike, what: str) -> ArrayLike:
    return within(NOT_NEGATIVE, value, what)


@pointwise(floating)
def _poisson_by_inversion(draw: Scalar, rate: Scalar) -> Scalar:
    return rejection.poisson_by_inversion(draw, rate)


@pointwise(floating)
def _poisson_attempt(draw: Scalar, threshold: Scalar, rate: Scalar) -> Scalar:
    return rejection.poisson_attempt(draw, threshold, rate)


def poisson(rate: ArrayLike, shape: Shape, device: Any) -> Array:
    """Counts, in float64. The steps of `random.poisson`, but each with keys of its own, as seeds have it here."""
    rate = not_negative(rate, "poisson: lam")
    rates = ops.stop_gradient(ops.asarray(rate, dtypes.float64, device))
    draw = partial(random.random, shape, dtypes.float64, device=rates.device)

    def by_rejection() -> Array:
        found = ops.floor(rates)
        for _ in range(_REJECTION_ATTEMPTS):
            count = _poisson_attempt(draw(), draw(), rates)
            found = ops.where(count >= 0, count, found)
        return found

    if type(rate) is float:
        return _poisson_by_inversion(draw(), rates) if rate < rejection.LARGE_MEAN else by_rejection()
    return ops.where(rates < rejection.LARGE_MEAN, _poisson_by_inversion(draw(), rates), by_rejection())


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
