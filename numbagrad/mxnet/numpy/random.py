"""`mxnet.np.random`. Parameters may be arrays, which broadcast against `size`, and which get gradients."""

from __future__ import annotations

from typing import Any

from numbagrad import linalg, ops, random
from numbagrad.base import dtypes
from numbagrad.base.dtypes import DTypeLike
from numbagrad.core.arrays import Array, ArrayLike, on_device_of
from numbagrad.mxnet.dialects import NP, AnyFunction
from numbagrad.mxnet.numpy.conventions import or_float, require_default, weak
from numbagrad.mxnet.sampling import not_negative, seed
from numbagrad.ops.checks import checked
from numbagrad.ops.declaring.axes import as_shape
from numbagrad.ops.random.parameters import POSITIVE, Size, within

__all__ = [
    "beta",
    "chisquare",
    "choice",
    "exponential",
    "f",
    "gamma",
    "gumbel",
    "laplace",
    "logistic",
    "lognormal",
    "multinomial",
    "multivariate_normal",
    "normal",
    "pareto",
    "permutation",
    "power",
    "rand",
    "randint",
    "randn",
    "rayleigh",
    "seed",
    "shuffle",
    "uniform",
    "weibull",
]

_operator = NP.namespace("np.random")


@_operator
def uniform(
    low: ArrayLike = 0.0, high: ArrayLike = 1.0, size: Size = None, dtype: DTypeLike = None, device: Any = None
) -> Array:
    return random.uniform(weak(low), weak(high), size, or_float(dtype), device=device)


@_operator
def normal(
    loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Size = None, dtype: DTypeLike = None, device: Any = None
) -> Array:
    return random.normal(weak(loc), not_negative(scale, "normal: scale"), size, or_float(dtype), device=device)


@_operator
def rand(*size: int, dtype: DTypeLike = None, device: Any = None) -> Array:
    return random.uniform(size=size, dtype=dtype, device=device)


@_operator
def randn(*size: int, dtype: DTypeLike = None, device: Any = None) -> Array:
    return random.normal(size=size, dtype=dtype, device=device)


@_operator
def randint(low: int, high: int | None = None, size: Size = None, dtype: DTypeLike = None, device: Any = None) -> Array:
    return random.integers(low, high, size, dtype, device=device)


@_operator
def lognormal(
    mean: ArrayLike = 0.0, sigma: ArrayLike = 1.0, size: Size = None, dtype: DTypeLike = None, device: Any = None
) -> Array:
    return random.lognormal(weak(mean), weak(sigma), size, or_float(dtype), device=device)


def _by_location(name: str, draw: AnyFunction) -> AnyFunction:
    def sample(
        loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Size = None, device: Any = None, *, dtype: DTypeLike = None
    ) -> Array:
        wide = draw(loc, not_negative(scale, f"{name}: scale"), size, dtypes.float64, device=device)
        return ops.astype(wide, or_float(dtype))

    return _operator(sample, name)


def _by_scale(name: str, draw: AnyFunction) -> AnyFunction:
    def sample(scale: ArrayLike = 1.0, size: Size = None, device: Any = None, *, dtype: DTypeLike = None) -> Array:
        return draw(scale, size, or_float(dtype), device=device)

    return _operator(sample, name)


def _by_shape(name: str, draw: AnyFunction) -> AnyFunction:
    def sample(a: ArrayLike, size: Size = None, device: Any = None, *, dtype: DTypeLike = None) -> Array:
        return draw(a, size, or_float(dtype), device=device)

    return _operator(sample, name)


gumbel = _by_location("gumbel", random.gumbel)
logistic = _by_location("logistic", random.logistic)
laplace = _by_location("laplace", random.laplace)
exponential = _by_scale("exponential", random.exponential)
rayleigh = _by_scale("rayleigh", random.rayleigh)
pareto = _by_shape("pareto", random.pareto)
power = _by_shape("power", random.power)
weibull = _by_shape("weibull", random.weibull)


@_operator
def gamma(
    shape: ArrayLike, scale: ArrayLike = 1.0, size: Size = None, dtype: DTypeLike = None, device: Any = None
) -> Array:
    shape, scale = within(POSITIVE, shape, "gamma: shape"), within(POSITIVE, scale, "gamma: scale")
    return random.gamma(shape, scale, size, or_float(dtype), device=device)


@_operator
def chisquare(df: ArrayLike, size: Size = None, dtype: DTypeLike = None, device: Any = None) -> Array:
    return random.chisquare(df, size, or_float(dtype), device=device)


@_operator
def f(dfnum: ArrayLike, dfden: ArrayLike, size: Size = None, device: Any = None) -> Array:
    """Fisher's distribution."""
    return random.f(dfnum, dfden, size, dtypes.default_float(), device=device)


@_operator
def beta(a: ArrayLike, b: ArrayLike, size: Size = None, dtype: DTypeLike = None, device: Any = None) -> Array:
    return random.beta(a, b, size, or_float(dtype), device=device)


@_operator
def choice(a: ArrayLike, size: Size = None, replace: bool = True, p: ArrayLike = None, device: Any = None) -> Array:
    with on_device_of((a, p)):
        return ops.asarray(random.choice(a, size, replace, p), device=device)


permutation = _operator(lambda x: random.permutation(x), "permutation")


@_operator
def shuffle(x: Array) -> None:
    """Along the first axis, in place."""
    random.shuffle(x)


@_operator
def multinomial(n: int, pvals: ArrayLike, size: Size = None) -> Array:
    """As in NumPy, the last outcome has whatever probability the others leave."""
    pvals = ops.asarray(pvals, dtypes.float64)
    if not pvals.size:
        return ops.zeros(
            (*(() if size is None else as_shape(size, "multinomial")), 0), dtypes.int64, device=pvals.device
        )
    others = pvals[:-1]
    total = ops.sum(others, keepdims=True)
    counts = random.multinomial(n, ops.concat([others, ops.maximum(1 - total, 0)]) / ops.maximum(total, 1), size)
    return checked(counts, total <= 1 + 1e-5, "multinomial: pvals sum to more than 1")


@_operator
def multivariate_normal(
    mean: ArrayLike, cov: ArrayLike, size: Size = None, check_valid: None = None, tol: None = None
) -> Array:
    """The shape is `size`, then the batch axes of `mean` and `cov`, then that of one vector."""
    require_default("random.multivariate_normal", "check_valid", check_valid, None)
    require_default("random.multivariate_normal", "tol", tol, None)
    mean, factor = ops.asarray(mean), linalg.cholesky(cov)
    each = ops.broadcast_shapes(mean.shape, factor.shape[:-1])
    wanted = (*(() if size is None else as_shape(size, "multivariate_normal")), *each, 1)
    return mean + (factor @ random.normal(size=wanted, dtype=factor.dtype, device=factor.device))[..., 0]
