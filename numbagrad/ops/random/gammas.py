"""The gamma distribution, and those that are made from it. A gradient by any of their shapes raises."""

from __future__ import annotations

from collections.abc import Sequence

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DTypeLike
from numbagrad.base.layout import ArraySpec, Layout, dense_strides
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import Ref
from numbagrad.core.operators import Operator
from numbagrad.ir.tasks import Loop, Task, position
from numbagrad.ops import reductions
from numbagrad.ops.casting import astype, stop_gradient
from numbagrad.ops.checks import only_if
from numbagrad.ops.creation import asarray
from numbagrad.ops.declaring.elementwise import Requirement, is_not_negative
from numbagrad.ops.maths.arithmetic import minimum
from numbagrad.ops.maths.comparisons import where
from numbagrad.ops.maths.exponential import exp, log, sqrt
from numbagrad.ops.random.continuous import EXPONENTIAL, noise, rounded
from numbagrad.ops.random.keys import fresh_key
from numbagrad.ops.random.parameters import (
    NOT_NEGATIVE,
    POSITIVE,
    Number,
    Request,
    Size,
    device_for,
    float_dtype,
    shape_for,
)
from numbagrad.ops.random.rejection import gamma_from_one_up
from numbagrad.ops.random.sampling import NORMAL, Sample, SampleParameters, refused, uniform_from

_ATTEMPTS = 8  # each fails less than once in 20, so all of them less than once in 10**10


_UNIFORM_FOR_GAMMA = Sample(
    "gamma",
    lambda bits, dtype, shape, least: uniform_from(bits, dtype),
    Requirement(is_not_negative, "shape and scale must be neither negative nor NaN"),
    refused("gamma", "`shape`, or by a parameter of beta, chisquare, dirichlet, f or standard_t"),
)


class _FromOneUp(Operator[SampleParameters]):
    """Its operands are two keys for each attempt, and then the shape."""

    def infer(self, device: str, operands: Sequence[Layout], parameters: SampleParameters) -> ArraySpec:
        return ArraySpec(*parameters)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: SampleParameters) -> Sequence[Task]:
        *keys, shape = (ref.load() for ref in operands)
        words = [each.to(dtypes.uint64) for each in (position(dense_strides(out.shape, 2)), *keys)]
        return [Loop(out.shape, (out.store(shape.map(gamma_from_one_up, *words)),))]


_FROM_ONE_UP = _FromOneUp("gamma_from_one_up", ("*operands",), ("to_shape", "dtype", "to_device"), label="gamma")


def gamma(
    shape: ArrayLike, scale: ArrayLike = 1.0, size: Size = None, dtype: DTypeLike = None, *, device: str | None = None
) -> Array:
    """Gamma-distributed numbers, of mean `shape * scale`. Only `scale` has a gradient: that of `shape` raises."""
    dtype, size = float_dtype("gamma", dtype, shape, scale), shape_for("gamma", size, shape, scale)
    device, least = device_for(device, shape, scale), stop_gradient(minimum(shape, scale))
    draw = _UNIFORM_FOR_GAMMA.sample(size, dtypes.float64, device, shape, least)
    shape = abs(stop_gradient(asarray(shape, dtypes.float64, device)))  # -0.0 would change the sign of the exponent
    is_small = shape < 1  # then draw for shape + 1, and shrink the result
    keys = [fresh_key(device) for _ in range(2 * _ATTEMPTS)]
    sample = _FROM_ONE_UP(*keys, where(is_small, shape + 1, shape), parameters=(size, dtypes.float64, device))
    return astype(sample * where(is_small, exp(log(draw) / shape), 1) * scale, dtype, copy=False)


def standard_gamma(shape: ArrayLike, size: Size = None, dtype: DTypeLike = None, *, device: str | None = None) -> Array:
    """`gamma` with a scale of 1."""
    return gamma(shape, 1.0, size, dtype, device=device)


def _gamma_for(request: Request, shape: Number, scale: Number = 1.0) -> Array:
    return gamma(shape, scale, request.shape, dtypes.float64, device=request.device)


def _log_gamma(request: Request, shape: Number) -> Array:
    """In logarithms, as the samples of small shapes underflow."""
    shrinking = noise(EXPONENTIAL, request) / shape
    return log(_gamma_for(request, shape + 1)) - shrinking


def chisquare(df: ArrayLike, size: Size = None, dtype: DTypeLike = None, *, device: str | None = None) -> Array:
    """Numbers from the chi-square distribution with `df` degrees of freedom. There is no gradient by `df`."""
    request = Request("chisquare", size, dtype, device, df=(df, POSITIVE))
    (df,) = request.parameters
    return rounded(_gamma_for(request, df / 2, 2.0), request)


def f(
    dfnum: ArrayLike, dfden: ArrayLike, size: Size = None, dtype: DTypeLike = None, *, device: str | None = None
) -> Array:
    """Numbers from Fisher's distribution, with these degrees of freedom. There is no gradient by them."""
    request = Request("f", size, dtype, device, dfnum=(dfnum, POSITIVE), dfden=(dfden, POSITIVE))
    above, below = (_gamma_for(request, df / 2, 2 / df) for df in request.parameters)
    return rounded(above / below, request)


def standard_t(df: ArrayLike, size: Size = None, dtype: DTypeLike = None, *, device: str | None = None) -> Array:
    """Numbers from Student's distribution with `df` degrees of freedom. There is no gradient by `df`."""
    request = Request("standard_t", size, dtype, device, df=(df, POSITIVE))
    (df,) = request.parameters
    return rounded(noise(NORMAL, request) / sqrt(_gamma_for(request, df / 2, 2 / df)), request)


def beta(a: ArrayLike, b: ArrayLike, size: Size = None, dtype: DTypeLike = None, *, device: str | None = None) -> Array:
    """Beta-distributed numbers between 0 and 1, of mean `a / (a + b)`. There is no gradient by `a` or `b`."""
    request = Request("beta", size, dtype, device, a=(a, POSITIVE), b=(b, POSITIVE))
    a, b = request.parameters
    return rounded(1 / (1 + exp(_log_gamma(request, b) - _log_gamma(request, a))), request)


def dirichlet(alpha: ArrayLike, size: Size = None, dtype: DTypeLike = None, *, device: str | None = None) -> Array:
    """Vectors that sum to 1, along the last axis, with the concentrations `alpha`. There is no gradient by those.

    `size` is the shape without that axis. Unlike NumPy's, `alpha` may have further axes, which broadcast to it.
    """
    request = Request("dirichlet", None, dtype, device, alpha=(alpha, NOT_NEGATIVE))
    if not request.shape or not request.shape[-1]:
        raise ValueError(f"dirichlet: alpha needs a last axis that is not empty, but has the shape {request.shape}")
    (alpha,) = request.parameters
    has_mass = reductions.any(alpha > 0, -1, keepdims=True)
    request.shape = (*shape_for("dirichlet", size, has_mass[..., 0]), alpha.shape[-1])
    logarithms = _log_gamma(request, abs(only_if(has_mass, alpha, "dirichlet: alpha must not be all zeros")))
    weights = exp(logarithms - reductions.max(logarithms, -1, keepdims=True))
    return rounded(weights / reductions.sum(weights, -1, keepdims=True), request)
