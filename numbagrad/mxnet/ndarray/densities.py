"""The logarithms of the densities behind `nd.random_pdf_*`."""

from __future__ import annotations

import inspect
import math
from typing import Any

from numbagrad import ops
from numbagrad.core.arrays import Array
from numbagrad.mxnet.dialects import AnyFunction, nd_operator
from numbagrad.mxnet.ndarray.tensors.common import with_zero_gradient

__all__ = ["declare"]


def _times_log(factor: Array, x: Array) -> Array:
    """`factor * log(x)`, which is 0 where both are."""
    return factor * ops.log(ops.where((factor == 0) & (x == 0), 1, x))


def uniform(sample: Array, low: Array, high: Array) -> Array:
    return ops.where((sample < low) | (sample > high), -math.inf, -ops.log(high - low))


def normal(sample: Array, mu: Array, sigma: Array) -> Array:
    return -0.5 * ops.square((sample - mu) / sigma) - ops.log(sigma * math.sqrt(2 * math.pi))


def gamma(sample: Array, alpha: Array, beta: Array) -> Array:
    """Here `beta` is a rate, though the samplers take it as a scale."""
    return alpha * ops.log(beta) + _times_log(alpha - 1, sample) - beta * sample - ops.lgamma(alpha)


def exponential(sample: Array, lam: Array) -> Array:
    return ops.log(lam) - lam * sample


def poisson(sample: Array, lam: Array) -> Array:
    return _times_log(sample, lam) - lam - ops.lgamma(sample + 1)


def negative_binomial(sample: Array, k: Array, p: Array) -> Array:
    ways = ops.lgamma(sample + k) - ops.lgamma(sample + 1) - ops.lgamma(k)
    return ways + k * ops.log(p) + _times_log(sample, 1 - p)


def generalized_negative_binomial(sample: Array, mu: Array, alpha: Array) -> Array:
    return negative_binomial(sample, 1 / alpha, 1 / (1 + mu * alpha))


def dirichlet(sample: Array, alpha: Array) -> Array:
    return ops.sum(_times_log(alpha - 1, sample) - ops.lgamma(alpha), -1) + ops.lgamma(ops.sum(alpha, -1))


def declare(log_density: AnyFunction) -> AnyFunction:
    """Each element of the parameters has its own samples, which lie along the further axes of `sample`."""
    name, inputs = f"random_pdf_{log_density.__name__}", inspect.signature(log_density).parameters
    flag = inspect.Parameter("is_log", inspect.Parameter.POSITIONAL_OR_KEYWORD, default=False)
    signature = inspect.Signature([*inputs.values(), flag])

    def aligned(parameter: Array, sample: Array) -> Array:
        outer = parameter.ndim - (log_density is dirichlet)
        if parameter.ndim > sample.ndim:
            raise ValueError(f"{name}: a parameter of shape {parameter.shape} does not fit samples of {sample.shape}")
        return ops.expand_dims(parameter, tuple(range(outer, outer + sample.ndim - parameter.ndim)))

    def density(*arguments: Any, **options: Any) -> Array:
        given = signature.bind(*arguments, **options)
        given.apply_defaults()
        sample, *parameters, is_log = given.args
        if log_density in (poisson, negative_binomial, generalized_negative_binomial):  # their samples are counts
            sample = with_zero_gradient(sample)
        logarithm = log_density(sample, *(aligned(each, sample) for each in parameters))
        return logarithm if is_log else ops.exp(logarithm)

    density.__signature__ = signature  # type: ignore[attr-defined]
    return nd_operator(density, name, op=f"_{name}")
