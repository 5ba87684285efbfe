"""`mxnet.sym.random`. A distribution has one operator for parameters that are numbers, and one for symbols."""

from __future__ import annotations

import inspect
from typing import Any

from numbagrad.mxnet.dialects import AnyFunction
from numbagrad.mxnet.ndarray import random as on_arrays
from numbagrad.mxnet.symbol.namespaces import operators_of
from numbagrad.mxnet.symbol.symbol import Symbol, call

__all__ = list(on_arrays.__all__)


def _sampler(name: str) -> AnyFunction:
    signature = inspect.signature(getattr(on_arrays, name))

    def sample(*arguments: Any, **options: Any) -> Symbol:
        given = signature.bind(*arguments, **{key: options.pop(key) for key in signature.parameters if key in options})
        given.apply_defaults()
        *parameters, shape, dtype, _ = given.args
        if name == "exponential":
            parameters = [1.0 / parameters[0]]
        kinds = {"sample" if isinstance(each, Symbol) else "random" for each in parameters}
        if len(kinds) > 1:
            raise TypeError(f"random.{name}: the parameters must be all symbols, or all numbers")
        kind = kinds.pop()
        return call(f"_{kind}_{name}", *parameters, shape=shape, dtype=dtype, **options)

    sample.__name__ = name
    return sample


globals().update(operators_of(on_arrays))
uniform, normal, gamma, exponential, poisson, randint = map(
    _sampler, ("uniform", "normal", "gamma", "exponential", "poisson", "randint")
)
negative_binomial = _sampler("negative_binomial")
generalized_negative_binomial = _sampler("generalized_negative_binomial")


def randn(*shape: int, **options: Any) -> Symbol:
    return normal(**({"shape": shape} if shape else {}), **options)


def multinomial(data: Symbol, shape: Any = None, get_prob: bool = True, dtype: Any = "int32", **options: Any) -> Symbol:
    """Unlike that of `nd`, it gives the log-probabilities too by default."""
    return call("_sample_multinomial", data, shape, get_prob, dtype, **options)
