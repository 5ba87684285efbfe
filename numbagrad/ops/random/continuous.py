"""Distributions that are a formula of their parameters and of noise, through which gradients pass.

They are computed in float64 and rounded once, which keeps their tails.
"""

from __future__ import annotations

import math
import operator

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DTypeLike
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.kernels import scalar
from numbagrad.ops.casting import astype
from numbagrad.ops.checks import only_if
from numbagrad.ops.creation import asarray
from numbagrad.ops.maths.comparisons import where
from numbagrad.ops.maths.exponential import exp, expm1, log, sqrt
from numbagrad.ops.maths.rounding import floor
from numbagrad.ops.maths.trigonometry import tan
from numbagrad.ops.random.parameters import NOT_NEGATIVE, POSITIVE, REAL, Number, Request, Size
from numbagrad.ops.random.rejection import von_mises_angle
from numbagrad.ops.random.sampling import GUMBEL, NORMAL, UNIFORM, Sample, by_rejection, refused

# Never 0, so that its logarithm is finite.
EXPONENTIAL = Sample("exponential", lambda bits, dtype: GUMBEL.describe(bits, dtype).map(operator.neg).map(scalar.exp))


def noise(kind: Sample, request: Request, *arguments: Number) -> Array:
    return kind.sample(request.shape, dtypes.float64, request.device, *arguments)


def rounded(sample: Array, request: Request) -> Array:
    return astype(sample, request.dtype, copy=False)


def exponential(
    scale: ArrayLike = 1.0, size: Size = None, dtype: DTypeLike = None, *, device: str | None = None
) -> Array:
    """Exponentially distributed numbers, of mean `scale`."""
    request = Request("exponential", size, dtype, device, scale=(scale, NOT_NEGATIVE))
    return rounded(noise(EXPONENTIAL, request) * request.parameters[0], request)


def standard_exponential(size: Size = None, dtype: DTypeLike = None, *, device: str | None = None) -> Array:
    """Exponentially distributed numbers, of mean 1."""
    return exponential(1.0, size, dtype, device=device)


def standard_cauchy(size: Size = None, dtype: DTypeLike = None, *, device: str | None = None) -> Array:
    """Numbers from the Cauchy distribution, half of which lie between -1 and 1."""
    request = Request("standard_cauchy", size, dtype, device)
    return rounded(tan(math.pi * (noise(UNIFORM, request) - 0.5)), request)


def lognormal(
    mean: ArrayLike = 0.0,
    sigma: ArrayLike = 1.0,
    size: Size = None,
    dtype: DTypeLike = None,
    *,
    device: str | None = None,
) -> Array:
    """Numbers whose logarithms are normally distributed, with this mean and the standard deviation `sigma`."""
    request = Request("lognormal", size, dtype, device, mean=(mean, REAL), sigma=(sigma, NOT_NEGATIVE))
    mean, sigma = request.checked
    return rounded(exp(NORMAL.draw(mean, sigma, request.shape, request.dtype.compute, request.device)), request)


def _difference(kind: Sample, request: Request) -> Array:
    loc, scale = request.parameters
    return rounded((noise(kind, request) - noise(kind, request)) * scale + loc, request)


def laplace(
    loc: ArrayLike = 0.0,
    scale: ArrayLike = 1.0,
    size: Size = None,
    dtype: DTypeLike = None,
    *,
    device: str | None = None,
) -> Array:
    """Numbers whose distances from `loc`, to either side, are exponentially distributed with the mean `scale`."""
    request = Request("laplace", size, dtype, device, loc=(loc, REAL), scale=(scale, NOT_NEGATIVE))
    return _difference(EXPONENTIAL, request)


def logistic(
    loc: ArrayLike = 0.0,
    scale: ArrayLike = 1.0,
    size: Size = None,
    dtype: DTypeLike = None,
    *,
    device: str | None = None,
) -> Array:
    """Numbers that lie below `x` with the probability `sigmoid((x - loc) / scale)`."""
    return _difference(GUMBEL, Request("logistic", size, dtype, device, loc=(loc, REAL), scale=(scale, NOT_NEGATIVE)))


def rayleigh(scale: ArrayLike = 1.0, size: Size = None, dtype: DTypeLike = None, *, device: str | None = None) -> Array:
    """Numbers from the Rayleigh distribution, whose mode is `scale`."""
    request = Request("rayleigh", size, dtype, device, scale=(scale, NOT_NEGATIVE))
    return rounded(sqrt(2 * noise(EXPONENTIAL, request)) * request.parameters[0], request)


def weibull(a: ArrayLike, size: Size = None, dtype: DTypeLike = None, *, device: str | None = None) -> Array:
    """Numbers from the Weibull distribution of scale 1 and shape `a`, which must be positive."""
    request = Request("weibull", size, dtype, device, a=(a, POSITIVE))
    return rounded(exp(log(noise(EXPONENTIAL, request)) / request.parameters[0]), request)


def pareto(a: ArrayLike, size: Size = None, dtype: DTypeLike = None, *, device: str | None = None) -> Array:
    """Numbers from the Pareto II or Lomax distribution of shape `a`, which starts at 0. Add 1 for the classical one."""
    request = Request("pareto", size, dtype, device, a=(a, POSITIVE))
    return rounded(expm1(noise(EXPONENTIAL, request) / request.parameters[0]), request)


def power(a: ArrayLike, size: Size = None, dtype: DTypeLike = None, *, device: str | None = None) -> Array:
    """Numbers between 0 and 1, with the density `a * x ** (a - 1)`."""
    request = Request("power", size, dtype, device, a=(a, POSITIVE))
    return rounded(exp(-noise(EXPONENTIAL, request) / request.parameters[0]), request)


def triangular(
    left: ArrayLike,
    mode: ArrayLike,
    right: ArrayLike,
    size: Size = None,
    dtype: DTypeLike = None,
    *,
    device: str | None = None,
) -> Array:
    """Numbers whose density rises in a straight line from `left` to `mode`, and falls in one to `right`."""
    request = Request("triangular", size, dtype, device, left=(left, REAL), mode=(mode, REAL), right=(right, REAL))
    left, mode, right = (asarray(each, dtypes.float64, request.device) for each in request.parameters)
    is_ordered = (left <= mode) & (mode <= right) & (left < right)
    width = only_if(is_ordered, right - left, "triangular: needs left <= mode <= right, and left < right")
    draw = noise(UNIFORM, request)
    is_rising = draw * width < mode - left
    distance = sqrt(width * where(is_rising, draw * (mode - left), (1 - draw) * (right - mode)))
    return rounded(where(is_rising, left + distance, right - distance), request)


_NORMAL_FOR_WALD = Sample(
    "wald", lambda bits, dtype, *_: NORMAL.describe(bits, dtype), vjp=refused("wald", "`mean` or `scale`")
)


def wald(
    mean: ArrayLike, scale: ArrayLike, size: Size = None, dtype: DTypeLike = None, *, device: str | None = None
) -> Array:
    """Numbers from the inverse Gaussian distribution, of variance `mean ** 3 / scale`. A gradient by either raises."""
    request = Request("wald", size, dtype, device, mean=(mean, POSITIVE), scale=(scale, POSITIVE))
    mean, scale = request.parameters
    half = noise(_NORMAL_FOR_WALD, request, mean, scale) ** 2 * (mean / scale / 2)
    ratio = 1 + half + sqrt(half) * sqrt(half + 2)  # of the greater candidate to the mean, and of that to the lesser
    return rounded(where(noise(UNIFORM, request) * (1 + ratio) < 1, mean * ratio, mean / ratio), request)


_VON_MISES = by_rejection("vonmises", von_mises_angle, refused("vonmises", "`kappa`"))


def vonmises(
    mu: ArrayLike, kappa: ArrayLike, size: Size = None, dtype: DTypeLike = None, *, device: str | None = None
) -> Array:
    """Angles between -pi and pi, about `mu` with the concentration `kappa`. A gradient by `kappa` raises."""
    request = Request("vonmises", size, dtype, device, mu=(mu, REAL), kappa=(kappa, NOT_NEGATIVE))
    mu, kappa = request.parameters
    angle = noise(_VON_MISES, request, kappa) + mu
    return rounded(angle - math.tau * floor(angle / math.tau + 0.5), request)
