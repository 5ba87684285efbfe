"""Initializers: how parameters get their first values."""

from __future__ import annotations

import json
import logging
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from numbagrad import io, linalg, ops, random
from numbagrad.autograd.tape import pause
from numbagrad.core.arrays import Array, ArrayLike, make
from numbagrad.gluon.registry import Registry

__all__ = [
    "Bilinear",
    "Constant",
    "InitDesc",
    "Initializer",
    "LSTMBias",
    "Load",
    "MSRAPrelu",
    "Mixed",
    "Normal",
    "One",
    "Orthogonal",
    "Uniform",
    "Xavier",
    "Zero",
    "alias",
    "create",
    "register",
]

_log = logging.getLogger(__name__)

_METHODS_BY_ENDING = {
    "_init_weight": ("weight",),
    "_init_bias": ("bias",),
    "_init_gamma": ("gamma",),
    "_init_beta": ("beta",),
    "_init_zero": ("min", "moving_mean", "running_mean", "moving_inv_var", "moving_avg"),
    "_init_one": ("max", "moving_var", "running_var"),
}


class InitDesc(str):
    """An array's name. Its `attrs["__init__"]` may describe an initializer that overrides the one that is called."""

    attrs: dict[str, Any]
    global_init: Initializer | None

    def __new__(
        cls, name: str, attrs: dict[str, Any] | None = None, global_init: Initializer | None = None
    ) -> InitDesc:
        desc = super().__new__(cls, name)
        desc.attrs, desc.global_init = attrs or {}, global_init
        return desc


class Initializer:
    """A subclass defines `_init_weight`, and passes its arguments on by keyword if `dumps` is to describe it."""

    # Also at class level, since subclasses often skip `__init__`.
    _kwargs: Mapping[str, Any] = {}
    _describe: Callable[[Array], Any] | None = None

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = kwargs

    def __call__(self, desc: str, arr: Array) -> None:
        """Fill `arr` as the ending of its name asks: a weight by this initializer, a bias with zeros, and so on."""
        if not isinstance(desc, str) or not isinstance(arr, Array):
            raise TypeError(
                f"an initializer takes a name and an array, got {type(desc).__name__} and {type(arr).__name__}"
            )
        own = None
        if isinstance(desc, InitDesc):
            desc.global_init, own = desc.global_init or self, desc.attrs.get("__init__")
        method = next((name for name, endings in _METHODS_BY_ENDING.items() if desc.endswith(endings)), "_init_default")
        with pause():
            (create(own)._init_weight if own else getattr(self, method))(desc, arr)
        if self._describe is not None:
            _log.info("Initialized %s: %s", desc, self._describe(arr))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Initializer) and type(self) is type(other) and self.dumps() == other.dumps()

    def __hash__(self) -> int:
        return hash(type(self))

    def dumps(self) -> str:
        """JSON from which `create` makes an equal initializer."""
        return json.dumps([type(self).__name__.lower(), self._kwargs], default=_as_json)

    def set_verbosity(self, verbose: bool = False, print_func: Callable[[Array], Any] | None = None) -> Initializer:
        """Log `print_func` of each array that a call fills; by default its root mean square."""
        self._describe = (print_func or _root_mean_square) if verbose else None
        return self

    def _init_weight(self, name: str, arr: Array) -> None:
        """Fill `arr`, which may be a dialect's array."""
        raise NotImplementedError(f"{type(self).__name__} must define _init_weight")

    def _init_zero(self, name: str, arr: Array) -> None:
        _fill(arr, 0)

    def _init_one(self, name: str, arr: Array) -> None:
        _fill(arr, 1)

    _init_bias = _init_beta = _init_zero
    _init_gamma = _init_one

    def _init_default(self, name: str, arr: Array) -> None:
        raise ValueError(f"cannot tell how to initialize {name!r}: its name should end in weight, bias, gamma or beta")


def _as_json(value: Any) -> Any:
    return value.dumps() if isinstance(value, Initializer) else value.tolist()


def _root_mean_square(arr: Array) -> float:
    return float(np.sqrt(np.mean(np.square(arr.asnumpy().astype(np.float64)))))


def _device(arr: Array) -> str:
    return arr._layout.spec.device


def _fill(arr: Array, values: ArrayLike) -> None:
    with pause():
        ops.assign(make(arr._layout, arr._storage, arr._address), ops.asarray(values, arr.dtype, _device(arr)))


def _draw(distribution: str, scale: float, shape: Sequence[int], arr: Array) -> Array:
    """Values for `arr`: uniform in ±`scale`, or normal with that deviation. Half precision is rounded from float32."""
    dtype = "float64" if arr.dtype == np.float64 else "float32"
    if distribution == "uniform":
        return random.uniform(-scale, scale, tuple(shape), dtype, device=_device(arr))
    return random.normal(0, scale, tuple(shape), dtype, device=_device(arr))


def _checked_choice(argument: str, value: str, *choices: str) -> str:
    if value not in choices:
        raise ValueError(f"{argument} must be one of {', '.join(map(repr, choices))}, got {value!r}")
    return value


registry = Registry(Initializer, "initializer")
create, register, alias = registry.create, registry.register, registry.alias


@alias("zero", "zeros")
class Zero(Initializer):
    """Fills with zeros. Its name is "zeros"."""

    _init_weight = Initializer._init_zero


@alias("one", "ones")
class One(Initializer):
    """Fills with ones. Its name is "ones"."""

    _init_weight = Initializer._init_one


@register
class Constant(Initializer):
    """A number, or an array that broadcasts to the parameter's shape."""

    def __init__(self, value: ArrayLike) -> None:
        super().__init__(value=value)
        self.value = value

    def dumps(self) -> str:
        if hasattr(self.value, "tolist"):  # only now, as the array may be large
            self._kwargs = {"value": self.value.tolist()}
        return super().dumps()

    def _init_weight(self, name: str, arr: Array) -> None:
        _fill(arr, self.value)


@register
class Uniform(Initializer):
    """Uniform in ±`scale`."""

    def __init__(self, scale: float = 0.07) -> None:
        super().__init__(scale=scale)
        self.scale = scale

    def _init_weight(self, name: str, arr: Array) -> None:
        _fill(arr, _draw("uniform", self.scale, arr.shape, arr))


@register
class Normal(Initializer):
    """Normal around 0, with the standard deviation `sigma`."""

    def __init__(self, sigma: float = 0.01) -> None:
        super().__init__(sigma=sigma)
        self.sigma = sigma

    def _init_weight(self, name: str, arr: Array) -> None:
        _fill(arr, _draw("normal", self.sigma, arr.shape, arr))


@register
class Xavier(Initializer):
    """Uniform in ±`sqrt(magnitude / fan)`, or gaussian with that deviation. The fan is "in", "out" or their "avg"."""

    def __init__(self, rnd_type: str = "uniform", factor_type: str = "avg", magnitude: float = 3) -> None:
        super().__init__(rnd_type=rnd_type, factor_type=factor_type, magnitude=magnitude)
        self.rnd_type = _checked_choice("rnd_type", rnd_type, "uniform", "gaussian")
        self.factor_type, self.magnitude = (
            _checked_choice("factor_type", factor_type, "avg", "in", "out"),
            float(magnitude),
        )

    def _init_weight(self, name: str, arr: Array) -> None:
        if len(arr.shape) < 2:
            raise ValueError(f"{type(self).__name__} needs at least two axes, but {name!r} has shape {arr.shape}")
        outputs, inputs, *window = arr.shape
        fan = {"in": inputs, "out": outputs, "avg": (inputs + outputs) / 2}[self.factor_type] * math.prod(window)
        _fill(arr, _draw(self.rnd_type, math.sqrt(self.magnitude / (fan or 1)), arr.shape, arr))


@register
class MSRAPrelu(Xavier):
    """He's initialization, for rectifiers whose negative side has this `slope`."""

    def __init__(self, factor_type: str = "avg", slope: float = 0.25) -> None:
        super().__init__("gaussian", factor_type, 2 / (1 + slope**2))
        self._kwargs = {"factor_type": factor_type, "slope": slope}


@register
class Orthogonal(Initializer):
    """`scale` times a matrix with orthonormal rows or columns. All axes but the first count as one."""

    def __init__(self, scale: float = 1.414, rand_type: str = "uniform") -> None:
        super().__init__(scale=scale, rand_type=rand_type)
        self.scale, self.rand_type = scale, _checked_choice("rand_type", rand_type, "uniform", "normal")

    def _init_weight(self, name: str, arr: Array) -> None:
        shape = arr.shape[0], math.prod(arr.shape[1:])
        left, _, right = linalg.svd(_draw(self.rand_type, 1, shape, arr), full_matrices=False)
        _fill(arr, ops.reshape(self.scale * (left if left.shape == shape else right), arr.shape))


@register
class Bilinear(Initializer):
    """The kernel with which a transposed convolution interpolates linearly, in every pair of channels."""

    def _init_weight(self, name: str, arr: Array) -> None:
        if len(arr.shape) != 4:
            raise ValueError(f"Bilinear needs four axes, but {name!r} has shape {arr.shape}")
        factor = math.ceil(arr.shape[3] / 2)
        centre = factor - (1 + factor % 2) / 2
        rows, columns = (1 - np.abs(np.arange(size) - centre) / factor for size in arr.shape[2:])
        _fill(arr, np.outer(rows, columns))


@register
class LSTMBias(Initializer):
    """Zeros, but `forget_bias` for the forget gate, which is the second of four."""

    def __init__(self, forget_bias: float = 1.0) -> None:
        super().__init__(forget_bias=forget_bias)
        self.forget_bias = forget_bias

    def _init_weight(self, name: str, arr: Array) -> None:
        if not arr.shape or arr.shape[0] % 4:
            raise ValueError(f"LSTMBias needs four gates of one size, but {name!r} has shape {arr.shape}")
        values = np.zeros(arr.shape)
        values[len(values) // 4 : len(values) // 2] = self.forget_bias
        _fill(arr, values)


class _ByName(Initializer):
    """Leaves each array to what `_choose` finds for its name."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    def _choose(self, name: str, arr: Array) -> Initializer | ArrayLike:
        raise NotImplementedError

    def __call__(self, desc: str, arr: Array) -> None:
        chosen = self._choose(desc, arr)
        chosen(desc, arr) if isinstance(chosen, Initializer) else _fill(arr, chosen)

    def _init_weight(self, name: str, arr: Array) -> None:
        chosen = self._choose(name, arr)
        chosen._init_weight(name, arr) if isinstance(chosen, Initializer) else _fill(arr, chosen)

    def dumps(self) -> str:
        raise TypeError(f"{type(self).__name__} cannot be described in JSON")


class Mixed(_ByName):
    """The initializer that goes with the first of the regular expressions that matches the start of the name."""

    def __init__(self, patterns: Sequence[str], initializers: Sequence[Any]) -> None:
        if len(patterns) != len(initializers):
            raise ValueError(f"Mixed got {len(patterns)} patterns for {len(initializers)} initializers")
        self.map = list(zip(map(re.compile, patterns), map(create, initializers), strict=True))

    def _choose(self, name: str, arr: Array) -> Initializer:
        for pattern, initializer in self.map:
            if pattern.match(name):
                return initializer
        raise ValueError(f"no pattern matches the name {name!r}; end the patterns with '.*' to give a default")


class Load(_ByName):
    """The array of the same name in `param`, a dict or a file of one; for other names, `default_init`."""

    def __init__(self, param: Any, default_init: Any = None, verbose: bool = False) -> None:
        arrays = io.load(param) if isinstance(param, str | os.PathLike) else param
        if not isinstance(arrays, Mapping):
            raise TypeError(f"Load needs arrays by name, got {type(arrays).__name__}")
        self.param = {re.sub("^(arg|aux):", "", name): values for name, values in arrays.items()}
        self.default_init, self.verbose = None if default_init is None else create(default_init), verbose

    def _choose(self, name: str, arr: Array) -> Initializer | ArrayLike:
        if self.verbose:
            _log.info("Initializing %s by %s", name, "loading" if name in self.param else "default")
        if name not in self.param:
            if self.default_init is None:
                raise ValueError(f"there is no array called {name!r} to load, and no default_init")
            return self.default_init
        if (shape := np.shape(self.param[name])) != arr.shape:
            raise ValueError(f"{name!r} has shape {arr.shape}, but the array to load has shape {shape}")
        return self.param[name]
