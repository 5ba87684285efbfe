"""`nd`'s distributions. Each has several spellings, which differ in their parameters' names and order."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from inspect import Parameter, Signature
from typing import Any, Unpack

from numbagrad import ops, random
from numbagrad.base import dtypes
from numbagrad.base.dtypes import DTypeLike
from numbagrad.base.layout import Shape
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.mxnet import sampling
from numbagrad.mxnet.dialects import AnyFunction, Namespace
from numbagrad.mxnet.records import Facts
from numbagrad.mxnet.sampling import not_negative
from numbagrad.ops.declaring.axes import as_shape
from numbagrad.ops.random.parameters import Size

__all__ = ["declare"]


def _counts_at_gamma_rates(k: ArrayLike, scale: ArrayLike, shape: Shape, device: Any) -> Array:
    return sampling.poisson(random.gamma(k, scale, shape, dtypes.float64, device=device), shape, device)


def uniform(low: ArrayLike, high: ArrayLike, shape: Shape, dtype: DTypeLike, device: Any) -> Array:
    return random.uniform(low, high, shape, dtype, device=device)


def normal(loc: ArrayLike, scale: ArrayLike, shape: Shape, dtype: DTypeLike, device: Any) -> Array:
    return random.normal(loc, not_negative(scale, "normal: scale"), shape, dtype, device=device)


def gamma(alpha: ArrayLike, beta: ArrayLike, shape: Shape, dtype: DTypeLike, device: Any) -> Array:
    return random.gamma(alpha, beta, shape, dtype, device=device)


def exponential_by_scale(scale: ArrayLike, shape: Shape, dtype: DTypeLike, device: Any) -> Array:
    return random.exponential(scale, shape, dtypes.float64, device=device)


def exponential(lam: ArrayLike, shape: Shape, dtype: DTypeLike, device: Any) -> Array:
    return random.standard_exponential(shape, dtypes.float64, device=device) / not_negative(lam, "exponential: lam")


def poisson(lam: ArrayLike, shape: Shape, dtype: DTypeLike, device: Any) -> Array:
    return sampling.poisson(lam, shape, device)


def negative_binomial(k: ArrayLike, p: ArrayLike, shape: Shape, dtype: DTypeLike, device: Any) -> Array:
    odds = not_negative((1 - p) / ops.asarray(p, dtypes.float64, device), "negative_binomial: (1 - p) / p")
    return _counts_at_gamma_rates(k, odds, shape, device)


def generalized_negative_binomial(
    mu: ArrayLike, alpha: ArrayLike, shape: Shape, dtype: DTypeLike, device: Any
) -> Array:
    alpha = ops.asarray(not_negative(alpha, "generalized_negative_binomial: alpha"), dtypes.float64, device)
    alpha = ops.maximum(alpha, 1e-100)  # 0 stands for the limit, which is Poisson's distribution
    return _counts_at_gamma_rates(1 / alpha, alpha * mu, shape, device)


def randint(low: int, high: int, shape: Shape, dtype: DTypeLike, device: Any) -> Array:
    return random.integers(low, high, shape, dtype, device=device)


def _sample(
    draw: AnyFunction,
    parameters: list[Any],
    shape: Size = None,
    dtype: DTypeLike = None,
    device: Any = None,
    data: Array | None = None,
) -> Array:
    """With arrays as parameters, `shape` samples for each of their elements. `data` supplies what is not given."""
    arrays = [each for each in parameters if isinstance(each, Array)]
    outer = ops.broadcast_shapes(*(each.shape for each in arrays))
    if data is not None:
        shape = data.shape[len(outer) :] if shape is None else shape
        dtype, device = data.dtype if dtype is None else dtype, device or data.device
    if dtype is None:
        dtype = dtypes.int32 if draw is randint else dtypes.default_float()
    inner = () if shape is None else as_shape(shape, draw.__name__)
    parameters = [
        ops.stop_gradient(each)[..., *[None] * len(inner)] if isinstance(each, Array) else each for each in parameters
    ]
    device = device or (arrays[0].device if arrays else None)
    return ops.astype(draw(*parameters, (*outer, *inner), dtype, device), dtype, copy=False)


def declare(
    operator: Namespace, name: str, draw: AnyFunction, defaults: Mapping[str, Any], order: str, **facts: Unpack[Facts]
) -> AnyFunction:
    """The operator `name`. In its signature, the distribution's parameters stand at the `*` of `order`.

    A default of None marks a parameter that must be given.
    """
    names = order.replace("*", " ".join(defaults)).split()
    signature = Signature(
        [Parameter(each, Parameter.POSITIONAL_OR_KEYWORD, default=defaults.get(each)) for each in names]
    )

    def body(*arguments: Any, like: Array | None = None, **options: Any) -> Array:
        given = {**defaults, "data": like, **signature.bind(*arguments, **options).arguments}
        if missing := [each for each in defaults if given[each] is None]:
            raise TypeError(f"{name}: missing {' and '.join(missing)}")
        parameters = [given.pop(each) for each in defaults]
        return _sample(draw, parameters, **given)

    body.__signature__ = signature  # type: ignore[attr-defined]
    function = operator(body, name, **facts)

    @functools.wraps(function)
    def with_defaults_from_out(*arguments: Any, **options: Any) -> Any:
        if options.get("out") is not None:
            options["like"] = options["out"]
        return function(*arguments, **options)

    return with_defaults_from_out
