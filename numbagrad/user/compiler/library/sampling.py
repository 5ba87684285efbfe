"""Random numbers by their parameters: a standard draw, which is constant, shifted and scaled as Numba does it."""

from __future__ import annotations

import math
import random
from typing import Any

import numpy as np
from numba.core import types

from numbagrad.user.compiler.library.operands import Function
from numbagrad.user.compiler.library.registry import equivalent


def _drawing(name: str) -> Any:
    """Registers a function for any numbers and any `size` but `()`, for which arithmetic would lose the array."""

    def register(function: Function) -> Function:
        def selector(*arguments: Any, **keywords: Any) -> Function | None:
            given = (*arguments, *keywords.values())
            return None if any(isinstance(each, types.BaseTuple) and not each.types for each in given) else function

        equivalent(name)(selector)
        return function

    return register


@_drawing("random.normal")
def _normal(loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return np.float64(loc) + np.float64(scale) * np.random.standard_normal(size)


@_drawing("random.lognormal")
def _lognormal(mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
    return np.exp(_normal(mean, sigma, size))


@_drawing("random.uniform")
def _uniform(low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    return np.float64(low) + (np.float64(high) - np.float64(low)) * np.random.random(size)


@_drawing("random.exponential")
def _exponential(scale: Any = 1.0, size: Any = None) -> Any:
    return np.random.standard_exponential(size) * scale


@_drawing("Generator.normal")
def _generator_normal(generator: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return loc + scale * generator.standard_normal(size)


@_drawing("Generator.lognormal")
def _generator_lognormal(generator: Any, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
    return np.exp(_generator_normal(generator, mean, sigma, size))


@_drawing("Generator.uniform")
def _generator_uniform(generator: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    return low + (high - low) * generator.random(size)


@_drawing("Generator.exponential")
def _generator_exponential(generator: Any, scale: Any = 1.0, size: Any = None) -> Any:
    return scale * generator.standard_exponential(size)


@_drawing("pyrandom.gauss")
@_drawing("pyrandom.normalvariate")
def _gauss(mu: Any, sigma: Any) -> Any:
    return np.float64(mu) + np.float64(sigma) * random.gauss(0.0, 1.0)


@_drawing("pyrandom.lognormvariate")
def _lognormvariate(mu: Any, sigma: Any) -> Any:
    return math.exp(_gauss(mu, sigma))


@_drawing("pyrandom.uniform")
def _python_uniform(a: Any, b: Any) -> Any:
    return np.float64(a) + (np.float64(b) - np.float64(a)) * random.random()


@_drawing("pyrandom.expovariate")
def _expovariate(lambd: Any) -> Any:
    return random.expovariate(1.0) / lambd
