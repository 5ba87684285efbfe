"""Distributions of counts, as int64. They are exact for any parameters, and take no longer for large ones."""

from __future__ import annotations

import builtins

from numbagrad.base import dtypes
from numbagrad.base.layout import Shape
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import operand
from numbagrad.ops import reductions
from numbagrad.ops.casting import astype, stop_gradient
from numbagrad.ops.checks import checked
from numbagrad.ops.creation import asarray, zeros
from numbagrad.ops.maths.arithmetic import maximum
from numbagrad.ops.maths.comparisons import where
from numbagrad.ops.maths.exponential import log1p
from numbagrad.ops.maths.rounding import ceil
from numbagrad.ops.random.choosing import SUM_TOLERANCE
from numbagrad.ops.random.continuous import EXPONENTIAL, noise
from numbagrad.ops.random.gammas import gamma
from numbagrad.ops.random.parameters import (
    NOT_NEGATIVE,
    POSITIVE,
    PROBABILITY,
    Domain,
    Number,
    Request,
    Size,
    device_for,
    shape_for,
    within,
)
from numbagrad.ops.random.rejection import binomial_count, hypergeometric_count, poisson_count, zipf_count
from numbagrad.ops.random.sampling import Sample, by_rejection, integers
from numbagrad.ops.shaping import broadcast_to, reshape
from numbagrad.ops.slicing import concat, stack

_MEAN = Domain(lambda x: (x >= 0) & (x <= 9.2e18), "must lie between 0 and 9.2e18, for the counts to fit int64")
_TRIALS = Domain(lambda x: (x >= 0) & (x < 2**63) & (x % 1 == 0), "must be a whole number from 0 that fits int64")
_ITEMS = Domain(lambda x: (x >= 0) & (x <= 10**12) & (x % 1 == 0), "must be a whole number from 0 to 10**12")
_ABOVE_ONE = Domain(lambda x: x > 1, "must be above 1")
_CHANCE = Domain(lambda x: (x > 0) & (x <= 1), "must be above 0 and at most 1")

_POISSON, _ZIPF = by_rejection("poisson", poisson_count), by_rejection("zipf", zipf_count)
_HYPERGEOMETRIC = by_rejection("hypergeometric", hypergeometric_count)
_BINOMIAL = Sample(
    "binomial",
    lambda bits, dtype, n, p: bits(0).map(binomial_count, n.to(dtypes.int64), p.to(dtypes.float64), dtype=dtypes.int64),
)


def _constant(x: Number, device: str) -> Array:
    return stop_gradient(asarray(x, dtypes.float64, device))


def poisson(lam: ArrayLike = 1.0, size: Size = None, *, device: str | None = None) -> Array:
    """Counts from the Poisson distribution, of mean `lam`."""
    request = Request("poisson", size, dtypes.float64, device, lam=(lam, _MEAN))
    return _POISSON.sample(request.shape, dtypes.int64, request.device, *request.parameters)


def _trials(n: ArrayLike, caller: str, device: str) -> Number:
    """Integers do not go through float64, which would round large ones."""
    if type(n) is int and 0 <= n < 2**63:
        return n
    if isinstance(n, int) or not operand(n)._layout.dtype.is_integer:
        return within(_TRIALS, n, f"{caller}: n", device)
    counts = astype(asarray(n, device=device), dtypes.int64, copy=False)
    return checked(counts, counts >= 0, f"{caller}: n {_TRIALS.demand}")


def binomial(n: ArrayLike, p: ArrayLike, size: Size = None, *, device: str | None = None) -> Array:
    """How many of `n` trials succeed, if each does with the probability `p`."""
    device = device_for(device, n, p)
    n, p = _trials(n, "binomial", device), within(PROBABILITY, p, "binomial: p", device)
    return _BINOMIAL.sample(shape_for("binomial", size, n, p), dtypes.int64, device, n, p)


def negative_binomial(n: ArrayLike, p: ArrayLike, size: Size = None, *, device: str | None = None) -> Array:
    """How many trials fail until `n` have succeeded, if each does with the probability `p`. `n` need not be whole."""
    request = Request("negative_binomial", size, dtypes.float64, device, n=(n, POSITIVE), p=(p, _CHANCE))
    n, p = (_constant(each, request.device) for each in request.parameters)
    means = within(_MEAN, gamma(n, (1 - p) / p, request.shape), "negative_binomial: n * (1 - p) / p")
    return _POISSON.sample(request.shape, dtypes.int64, request.device, means)


def geometric(p: ArrayLike, size: Size = None, *, device: str | None = None) -> Array:
    """How many trials it takes for one to succeed, if each does with the probability `p`. At most `2**63 - 1`."""
    request = Request("geometric", size, dtypes.float64, device, p=(p, _CHANCE))
    rate = -log1p(-_constant(request.parameters[0], request.device))
    return astype(maximum(ceil(noise(EXPONENTIAL, request) / rate), 1), dtypes.int64)


def hypergeometric(
    ngood: ArrayLike, nbad: ArrayLike, nsample: ArrayLike, size: Size = None, *, device: str | None = None
) -> Array:
    """How many good items are among `nsample` that are taken, without replacement, from `ngood` good and `nbad` bad."""
    items = {"ngood": (ngood, _ITEMS), "nbad": (nbad, _ITEMS), "nsample": (nsample, _ITEMS)}
    request = Request("hypergeometric", size, dtypes.float64, device, **items)
    good, bad, taken = request.parameters
    left = within(NOT_NEGATIVE, good + bad - taken, "hypergeometric: ngood + nbad - nsample")
    return _HYPERGEOMETRIC.sample(request.shape, dtypes.int64, request.device, good, bad, good + bad - left)


def zipf(a: ArrayLike, size: Size = None, *, device: str | None = None) -> Array:
    """Counts from 1 that fit int64, where `k` has a probability in proportion to `k ** -a`."""
    request = Request("zipf", size, dtypes.float64, device, a=(a, _ABOVE_ONE))
    return _ZIPF.sample(request.shape, dtypes.int64, request.device, *request.parameters)


def _split(n: Number, p: Array, shape: Shape) -> Array:
    """Share `n` trials out by halving the outcomes, so that 2 ** k of them take k rounds of binomial draws."""
    if (count := p.shape[-1]) == 1:
        return broadcast_to(asarray(n, dtypes.int64, p.device), shape)[..., None]
    if count % 2:
        p = concat([p, zeros((*p.shape[:-1], 1), dtypes.float64, device=p.device)], axis=-1)
    pairs = p[..., ::2] + p[..., 1::2]
    totals = _split(n, pairs, shape)
    firsts = _BINOMIAL.sample(totals.shape, dtypes.int64, p.device, totals, where(pairs > 0, p[..., ::2] / pairs, 0))
    return reshape(stack([firsts, totals - firsts], axis=-1), (*shape, p.shape[-1]))[..., :count]


def multinomial(n: ArrayLike, pvals: ArrayLike, size: Size = None, *, device: str | None = None) -> Array:
    """How often each outcome comes up in `n` trials with the probabilities `pvals`, along the last axis.

    The last outcome has whatever probability the others leave. `n` and the other axes of `pvals` broadcast to `size`.
    """
    device = device_for(device, n, pvals)
    tolerance = SUM_TOLERANCE.get(operand(pvals)._layout.dtype, 1e-12) if hasattr(pvals, "dtype") else 1e-12
    n, p = (
        _trials(n, "multinomial", device),
        _constant(within(PROBABILITY, pvals, "multinomial: pvals", device), device),
    )
    if not p.ndim or not p.shape[-1]:
        raise ValueError(f"multinomial: pvals needs a last axis that is not empty, but has the shape {p.shape}")
    others = reductions.sum(p[..., :-1], -1, keepdims=True)
    counts = _split(
        n, concat([p[..., :-1], maximum(1 - others, 0)], axis=-1), shape_for("multinomial", size, n, p[..., 0])
    )
    return checked(counts, others <= 1 + tolerance, "multinomial: pvals sum to more than 1")


def bytes(length: int) -> builtins.bytes:
    """`length` random bytes. They are not fit for cryptography."""
    return integers(256, size=length, dtype=dtypes.uint8, device="cpu").asnumpy().tobytes()
