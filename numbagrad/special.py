"""Special functions for statistics, under the names that `scipy.special` gives them.

They take real numbers, broadcast, and have derivatives of every order. Integers and Python's numbers give the default
float. Outside its domain a function gives NaN, and no warning.
"""

from __future__ import annotations

import functools
import math
import os
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

from numbagrad import ops
from numbagrad.base import dtypes
from numbagrad.core.arrays import Array, ArrayLike, Axes
from numbagrad.core.operands import as_array, operand
from numbagrad.ops.declaring.axes import integer, some_axes
from numbagrad.ops.declaring.numpy_values import watched
from numbagrad.ops.declaring.rules import real_floating
from numbagrad.ops.keywords import add_keywords
from numbagrad.ops.maths import beta as betas, entropy, normal, special as gammas
from numbagrad.ops.nn import activations
from numbagrad.ops.nn.softmax import log_softmax_over, softmax_over
from numbagrad.ops.overrides import run_in_numpy

__all__ = [
    "beta",
    "betaln",
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfcinv",
    "erfcx",
    "erfinv",
    "expit",
    "gamma",
    "gammaln",
    "log_expit",
    "log_ndtr",
    "log_softmax",
    "logit",
    "logsumexp",
    "multigammaln",
    "ndtr",
    "ndtri",
    "polygamma",
    "psi",
    "rel_entr",
    "softmax",
    "xlog1py",
    "xlogy",
]

_P = ParamSpec("_P")
_R = TypeVar("_R")
_NO_UFUNCS = ("log_softmax", "logsumexp", "multigammaln", "polygamma", "softmax")  # in SciPy
_HIGHEST_ORDER = 20  # of polygamma, whose kernel grows with the square of it


def _for_scipy(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """With SCIPY_ARRAY_API=1, SciPy calls these functions in place of its own. What they refuse goes back to it."""

    @functools.wraps(function)
    def call(*arguments: _P.args, **options: _P.kwargs) -> Any:
        try:
            return function(*arguments, **options)
        except (TypeError, NotImplementedError):
            if not (os.environ.get("SCIPY_ARRAY_API") and "scipy.special" in sys.modules):
                raise
        return ops.asarray(run_in_numpy(getattr(sys.modules["scipy.special"], function.__name__), arguments, options))

    return call


def _floats(caller: str, *values: ArrayLike) -> list[Array]:
    """As arrays of their common floating dtype."""
    operands = [operand(value, *values) for value in values]
    try:
        dtype = real_floating(*(each._layout for each in operands)).result
    except TypeError as error:
        raise TypeError(f"{caller}: {error}") from None
    arrays = [each if isinstance(each, Array) else as_array(each.value, dtype, *operands) for each in operands]
    return [ops.astype(x, dtype, copy=False) for x in arrays]


def logsumexp(
    a: ArrayLike, axis: Axes = None, b: ArrayLike | None = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    """`log(sum(b * exp(a)))` over `axis`, or over all axes, without overflow.

    The weights `b` broadcast against `a`, and a weight of 0 removes its term. A negative sum gives NaN, unless
    `return_sign` asks for a pair: the logarithm of its absolute value, and its sign. An empty sum gives -inf, and has a
    gradient of 0.
    """
    a, *weights = _floats("logsumexp", a) if b is None else ops.broadcast_arrays(*_floats("logsumexp", a, b))
    a = a if a.ndim else a[None]
    if weights and not any(type(size) is int and not size for size in a.shape):
        out, sign = _weighted_logsumexp(a, weights[0], axis, keepdims)
        return (out, sign) if return_sign else out + ops.log(ops.where(sign < 0, sign, 1))
    out = ops.logsumexp(a, axis, keepdims=keepdims)
    return (out, ops.where(ops.isnan(out), out.detach(), out > -math.inf)) if return_sign else out


def _weighted_logsumexp(a: Array, b: Array, axis: Axes, keepdims: bool) -> tuple[Array, Array]:
    dtype, axes = a._layout.dtype, some_axes(axis, a.ndim, "logsumexp")
    a, b = (ops.astype(x, dtypes.float64, copy=False) for x in (a, b))  # as terms of both signs can cancel
    top = ops.max(ops.where(b == 0, -math.inf, a.detach()), axes, keepdims=True)
    shift = ops.where(ops.isfinite(top), top, 0)
    slope = ops.exp(ops.astype(a.detach() - shift, dtype.compute, copy=False))  # by the weight, even if that is 0
    is_removed = (b == 0) & ~ops.isfinite(slope)
    terms = b * ops.exp(ops.where(is_removed, -math.inf, a - shift))
    # The greatest terms are added up apart, so that a sum near 1 keeps the digits of the others.
    lead, rest = (ops.sum(ops.where(chosen, terms, 0), axes, keepdims=True) for chosen in (a == top, a != top))
    total = lead + rest
    is_near_one, is_empty = abs(total - 1) < 0.5, total == 0
    near = ops.log1p(ops.where(is_near_one, lead - 1 + rest, 0))
    far = ops.log(abs(ops.where(is_near_one | is_empty, 1, total)))
    out, sign = (
        ops.astype(x if keepdims else ops.squeeze(x, axes), dtype, copy=False)
        for x in (ops.where(is_empty, -math.inf, shift + (near + far)), ops.sign(total.detach()))
    )
    return out, sign


def softmax(x: ArrayLike, axis: Axes = None) -> Array:
    """`exp(x) / sum(exp(x))` over `axis`. The default is all axes, where that of `nn.softmax` is the last."""
    x = as_array(x)
    return softmax_over(x, parameters=(tuple(sorted(some_axes(axis, x.ndim, "softmax"))),))


def log_softmax(x: ArrayLike, axis: Axes = None) -> Array:
    """`log(softmax(x, axis))`, which stays finite where softmax rounds to 0."""
    x = as_array(x)
    return log_softmax_over(x, parameters=(tuple(sorted(some_axes(axis, x.ndim, "log_softmax"))),))


@_for_scipy
def expit(x: ArrayLike, /) -> Array:
    """The logistic function, `1 / (1 + exp(-x))`. Its gradient stays accurate where it rounds to 1."""
    return activations.expit(x)


@_for_scipy
def log_expit(x: ArrayLike, /) -> Array:
    """`log(expit(x))`, which stays finite where `expit` rounds to 0."""
    return activations.log_sigmoid(x)


@_for_scipy
def logit(p: ArrayLike, /) -> Array:
    """The log-odds `log(p / (1 - p))`, which is the inverse of `expit`."""
    return entropy.logit(*_floats("logit", p))


@_for_scipy
def xlogy(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x * log(y)`, or 0 where `x` is 0. Where both are 0, so are both gradients."""
    return entropy.xlogy(*_floats("xlogy", x, y))


@_for_scipy
def xlog1py(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x * log1p(y)`, or 0 where `x` is 0. At `(0, -1)` both gradients are 0."""
    return entropy.xlog1py(*_floats("xlog1py", x, y))


@_for_scipy
def entr(x: ArrayLike, /) -> Array:
    """A term of the entropy, `-x * log(x)`. It is 0 at 0, where its slope is infinite, and -inf below."""
    return entropy.entr(*_floats("entr", x))


@_for_scipy
def rel_entr(x: ArrayLike, y: ArrayLike, /) -> Array:
    """A term of the Kullback-Leibler divergence, `x * log(x / y)`: 0 where `x` is 0, and inf if either is negative."""
    return entropy.rel_entr(*_floats("rel_entr", x, y))


@_for_scipy
def gamma(x: ArrayLike, /) -> Array:
    """The gamma function: `gamma(n + 1)` is the factorial of `n`. It is NaN at the negative integers."""
    return gammas.gamma_function(*_floats("gamma", x))


@_for_scipy
def gammaln(x: ArrayLike, /) -> Array:
    """`log(abs(gamma(x)))`, without overflow. At -inf it is inf, where SciPy's is -inf."""
    return ops.lgamma(x)


@_for_scipy
def digamma(x: ArrayLike, /) -> Array:
    """The derivative of `gammaln`, also known as `psi`. It is NaN at the negative integers."""
    return ops.digamma(x)


psi = digamma


@_for_scipy
def polygamma(n: ArrayLike, x: ArrayLike) -> Array:
    """The `n`-th derivative of `digamma`, for integers `n` from 0 to 20. Under `jit`, `n` must be a constant."""
    (x,), orders = _floats("polygamma", x), np.asarray(watched(n))
    if not np.isin(orders, range(_HIGHEST_ORDER + 1)).all():
        raise NotImplementedError(f"polygamma: n must be an integer from 0 to {_HIGHEST_ORDER}, got {n}")
    out = ops.broadcast_to(x, np.broadcast_shapes(orders.shape, x.shape)) if orders.ndim else x
    for order in map(int, np.unique(orders)):
        value = gammas.polygamma(x, parameters=(order,)) if order else ops.digamma(x)
        out = ops.where(orders == order, value, out) if orders.ndim else value
    return out


@_for_scipy
def multigammaln(a: ArrayLike, d: int) -> Array:
    """The logarithm of the gamma function of `d` dimensions. It is a ValueError unless `a > (d - 1) / 2`."""
    (a,), d = _floats("multigammaln", a), integer(d, "multigammaln", "d")
    if d < 0:
        raise ValueError(f"multigammaln: d must not be negative, got {d}")
    is_allowed = ~(a <= (d - 1) / 2)
    is_allowed = ops.checked(is_allowed, is_allowed, f"multigammaln: a must be greater than {(d - 1) / 2}")
    halves = ops.arange(d, dtype=a._layout.dtype.compute, device=a.device) / 2
    total = ops.sum(ops.lgamma(a[..., None] - halves), -1) + d * (d - 1) / 4 * math.log(math.pi)
    return ops.astype(ops.where(is_allowed, total, math.nan), a.dtype, copy=False)


@_for_scipy
def beta(a: ArrayLike, b: ArrayLike, /) -> Array:
    """The beta function, `gamma(a) * gamma(b) / gamma(a + b)`."""
    return betas.beta_function(*_floats("beta", a, b))


@_for_scipy
def betaln(a: ArrayLike, b: ArrayLike, /) -> Array:
    """`log(abs(beta(a, b)))`, accurate even where the three terms of `gammaln` would cancel."""
    return betas.betaln(*_floats("betaln", a, b))


@_for_scipy
def erf(x: ArrayLike, /) -> Array:
    """The error function."""
    return ops.erf(x)


@_for_scipy
def erfc(x: ArrayLike, /) -> Array:
    """`1 - erf(x)`, accurate for large `x`."""
    return ops.erfc(x)


@_for_scipy
def erfcx(x: ArrayLike, /) -> Array:
    """`exp(x ** 2) * erfc(x)`, which does not underflow for large `x`."""
    return normal.erfcx(*_floats("erfcx", x))


@_for_scipy
def erfinv(y: ArrayLike, /) -> Array:
    """The inverse of `erf`, on [-1, 1]."""
    return ops.erfinv(y)


@_for_scipy
def erfcinv(y: ArrayLike, /) -> Array:
    """The inverse of `erfc`, on [0, 2]. It is accurate near 0, where `erfinv(1 - y)` is not."""
    return normal.erfcinv(*_floats("erfcinv", y))


@_for_scipy
def ndtr(x: ArrayLike, /) -> Array:
    """The standard normal distribution function: the probability of a value below `x`."""
    return normal.ndtr(*_floats("ndtr", x))


@_for_scipy
def log_ndtr(x: ArrayLike, /) -> Array:
    """`log(ndtr(x))`, accurate where `ndtr` rounds to 0 or to 1."""
    return normal.log_ndtr(*_floats("log_ndtr", x))


@_for_scipy
def ndtri(p: ArrayLike, /) -> Array:
    """The standard normal quantile, or probit: the inverse of `ndtr`, on [0, 1]."""
    return normal.ndtri(*_floats("ndtri", p))


add_keywords(globals(), [globals()[name] for name in __all__ if name not in _NO_UFUNCS])
