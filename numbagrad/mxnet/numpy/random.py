"""`mxnet.np.random`. Parameters may be arrays, which broadcast against `size`, and which get gradients."""

from __future__ import annotations

from typing import Any

from numbagrad import linalg, ops, random
from numbagrad.base import dtypes
from numbagrad.base.dtypes import DTypeLike
from numbagrad.core.arrays import Array, ArrayLike, on_device_of
from numbagrad.mxnet.dialects import NP, AnyFunction
from numbagrad.mxnet.numpy import inspection
from numbagrad.mxnet.numpy.conventions import or_float, require_default, weak
from numbagrad.mxnet.sampling import not_negative, seed, standard_gumbel, unit_exponential
from numbagrad.ops.checks import checked
from numbagrad.ops.declaring.axes import as_shape
from numbagrad.ops.random.sampling import Size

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
    return ops.exp(
        random.normal(weak(mean), not_negative(sigma, "lognormal: sigma"), size, or_float(dtype), device=device)
    )


def _noise(draw: AnyFunction, size: Size, device: Any, *parameters: ArrayLike) -> Array:
    """Float64 noise for each element of a result, on the parameters' device."""
    arrays = [each for each in parameters if isinstance(each, Array)]
    needed = ops.broadcast_shapes(*map(inspection.shape, parameters))
    wanted = needed if size is None else as_shape(size, "size")
    if ops.broadcast_shapes(needed, wanted) != wanted:
        raise ValueError(f"parameters of shape {needed} do not fit the size {wanted}")
    return draw(wanted, device or (arrays[0].device if arrays else None))


def _by_location(name: str, draw: AnyFunction) -> AnyFunction:
    def sample(
        loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Size = None, device: Any = None, *, dtype: DTypeLike = None
    ) -> Array:
        noise = _noise(draw, size, device, loc, scale)
        return ops.astype(noise * not_negative(scale, f"{name}: scale") + loc, or_float(dtype))

    return _operator(sample, name)


def _difference_of(draw: AnyFunction) -> AnyFunction:
    return lambda size, device: draw(size, device) - draw(size, device)


gumbel = _by_location("gumbel", standard_gumbel)
logistic = _by_location("logistic", _difference_of(standard_gumbel))
laplace = _by_location("laplace", _difference_of(unit_exponential))


def _positive(value: ArrayLike, what: str) -> ArrayLike:
    if isinstance(value := not_negative(value, what), Array):
        return ops.where(checked(value > 0, value > 0, f"{what} must be positive"), value, 1)
    if not value:
        raise ValueError(f"{what} must be positive")
    return value


def _from_exponential(transform: AnyFunction, parameter: ArrayLike, size: Size, dtype: DTypeLike, device: Any) -> Array:
    return ops.astype(transform(_noise(unit_exponential, size, device, parameter), parameter), or_float(dtype))


def _by_scale(name: str, transform: AnyFunction) -> AnyFunction:
    def sample(scale: ArrayLike = 1.0, size: Size = None, device: Any = None, *, dtype: DTypeLike = None) -> Array:
        return _from_exponential(transform, not_negative(scale, f"{name}: scale"), size, dtype, device)

    return _operator(sample, name)


def _by_shape(name: str, transform: AnyFunction) -> AnyFunction:
    def sample(a: ArrayLike, size: Size = None, device: Any = None, *, dtype: DTypeLike = None) -> Array:
        return _from_exponential(transform, _positive(a, f"{name}: a"), size, dtype, device)

    return _operator(sample, name)


exponential = _by_scale("exponential", ops.multiply)
rayleigh = _by_scale("rayleigh", lambda noise, scale: ops.sqrt(2 * noise) * scale)
pareto = _by_shape("pareto", lambda noise, a: ops.expm1(noise / a))
power = _by_shape("power", lambda noise, a: ops.exp(-noise / a))
weibull = _by_shape("weibull", lambda noise, a: ops.exp(ops.log(noise) / a))


@_operator
def gamma(
    shape: ArrayLike, scale: ArrayLike = 1.0, size: Size = None, dtype: DTypeLike = None, device: Any = None
) -> Array:
    shape, scale = _positive(shape, "gamma: shape"), _positive(scale, "gamma: scale")
    return random.gamma(shape, scale, size, or_float(dtype), device=device)


@_operator
def chisquare(df: ArrayLike, size: Size = None, dtype: DTypeLike = None, device: Any = None) -> Array:
    return random.gamma(ops.asarray(df, device=device) / 2, 2.0, size, or_float(dtype), device=device)


@_operator
def f(dfnum: ArrayLike, dfden: ArrayLike, size: Size = None, device: Any = None) -> Array:
    """Fisher's distribution."""
    size = ops.broadcast_shapes(*map(inspection.shape, (dfnum, dfden))) if size is None else size
    above, below = (
        random.gamma(df / 2, 2 / df, size, dtypes.float64, device=device)
        for df in (_positive(dfnum, "f: dfnum"), _positive(dfden, "f: dfden"))
    )
    return ops.astype(above / below, dtypes.default_float())


@_operator
def beta(a: ArrayLike, b: ArrayLike, size: Size = None, dtype: DTypeLike = None, device: Any = None) -> Array:
    def log_gamma(parameter: ArrayLike) -> Array:
        """In logarithms, as the gamma samples of small parameters underflow."""
        noise = _noise(unit_exponential, size, device, a, b)
        parameter = not_negative(ops.asarray(parameter, dtypes.float64, noise.device), "beta: a and b")
        return ops.log(random.gamma(parameter + 1, size=noise.shape)) - noise / parameter

    return ops.astype(1 / (1 + ops.exp(log_gamma(b) - log_gamma(a))), or_float(dtype))


@_operator
def choice(a: ArrayLike, size: Size = None, replace: bool = True, p: ArrayLike = None, device: Any = None) -> Array:
    with on_device_of((a, p)):
        return ops.asarray(random.choice(a, size, replace, p), device=device)


permutation = _operator(lambda x: random.permutation(x), "permutation")


@_operator
def shuffle(x: Array) -> None:
    """Along the first axis, in place."""
    x[...] = random.permutation(x)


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
