"""Statistical tests of samplers. A `generator` takes a count, and gives that many NumPy numbers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numbagrad.mxnet.test_utils.comparing import Values, values_of

__all__ = ["chi_square_check", "gen_buckets_probs_with_ppf", "mean_check", "var_check", "verify_generator"]

Sampler = Callable[[int], Any]


def gen_buckets_probs_with_ppf(ppf: Callable[[float], float], nbuckets: int) -> tuple[list[Any], list[float]]:
    """Intervals of equal probability, from the inverse of the distribution function."""
    return list(itertools.pairwise(ppf(k / nbuckets) for k in range(nbuckets + 1))), [1 / nbuckets] * nbuckets


def mean_check(generator: Sampler, mu: float, sigma: float, nsamples: int = 1000000) -> bool:
    """Whether the mean is within three standard errors."""
    return bool(abs(values_of(generator(nsamples)).mean() - mu) < 3 * sigma / math.sqrt(nsamples))


def var_check(generator: Sampler, sigma: float, nsamples: int = 1000000) -> bool:
    """Whether the variance is within three of a normal distribution's standard errors."""
    error = sigma**2 * math.sqrt(2 / (nsamples - 1))
    return bool(abs(values_of(generator(nsamples)).var(ddof=1) - sigma**2) < 3 * error)


def _chi_square_tail(statistic: float, freedoms: int) -> float:
    """The upper incomplete gamma function, which is a finite sum at integers and half-integers."""
    if not 0 < (x := statistic / 2) < math.inf:
        return 1.0 if x == 0 else 0.0
    powers = [k / 2 for k in range(freedoms % 2, freedoms - 1, 2)]
    terms = [math.exp(power * math.log(x) - x - math.lgamma(power + 1)) for power in powers]
    return sum(terms) + freedoms % 2 * math.erfc(math.sqrt(x))


def chi_square_check(
    generator: Sampler, buckets: Sequence[Any], probs: Sequence[float], nsamples: int = 1000000
) -> tuple[float, Values, Values]:
    """Pearson's p-value, and the observed and expected counts. Buckets are values, or ascending `(low, high)`."""
    if len(buckets) != len(probs):
        raise ValueError(f"chi_square_check: there are {len(buckets)} buckets, but {len(probs)} probabilities")
    samples = values_of(generator(nsamples)).ravel()
    if isinstance(buckets[0], list | tuple):
        ends = np.array([high for _, high in buckets], np.float32)
        observed = np.bincount(np.searchsorted(ends, samples, "right"), minlength=len(buckets))[: len(buckets)]
    else:
        observed = np.array([np.count_nonzero(samples == value) for value in buckets])
    expected = (nsamples * np.array(probs, np.float32)).astype(np.int32)
    with np.errstate(all="ignore"):
        statistic = ((observed - expected) ** 2 / expected).sum()
    return _chi_square_tail(statistic, len(buckets) - 1), observed, expected


def verify_generator(
    generator: Sampler,
    buckets: Sequence[Any],
    probs: Sequence[float],
    nsamples: int = 1000000,
    nrepeat: int = 5,
    success_rate: float = 0.2,
    alpha: float = 0.05,
) -> list[float]:
    """Asserts that the fraction `success_rate` of `nrepeat` p-values exceeds `alpha`, and returns them."""
    checks = [chi_square_check(generator, buckets, probs, nsamples) for _ in range(nrepeat)]
    found = [p for p, _, _ in checks]
    if sum(p > alpha for p in found) < nrepeat * success_rate:
        raise AssertionError(f"the p-values are {found}; {buckets} got {checks[0][1]} samples, not {checks[0][2]}")
    return found
