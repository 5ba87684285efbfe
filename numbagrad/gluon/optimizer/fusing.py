"""Runs an optimizer's rule on many parameters in one compiled call."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol

import numpy as np

from numbagrad import ops
from numbagrad.autograd.tape import pause
from numbagrad.base import trees
from numbagrad.base.dtypes import DType
from numbagrad.core.arrays import Array, make
from numbagrad.transforms.jit import Jitted

State = Any  # None, an array, or nested tuples of those
Coefficients = SimpleNamespace  # what `Optimizer.coefficients` gave, as attributes


class UpdateRule(Protocol):
    """What is compiled of an Optimizer."""

    def _apply(self, weight: Array, grad: Array, state: State, step: Coefficients) -> tuple[Array, State]: ...


class ParameterUpdate(NamedTuple):
    """The update of one parameter. `weight` and `state` are written in place."""

    weight: Array
    grad: Array
    state: State
    coefficients: dict[str, Any]
    rounded: Array | None = None  # gets the new weight too, when that is a master copy


def is_half(x: Array) -> bool:
    return x._layout.dtype.is_half


def working_dtype(weight: Array) -> DType:
    return weight._layout.dtype.compute


def detached(value: Any) -> Any:
    """Plain arrays over the same memory, with no gradient or history for `jit` to look after."""
    if isinstance(value, Array):
        is_detached = type(value) is Array and value._node is None
        return value if is_detached else make(value._layout, value._storage, value._address)
    return tuple(map(detached, value)) if isinstance(value, tuple | list) else value


def following(master: Array, weight: Array) -> Array:
    """The master copy, but the weight's own values wherever those have been changed since they were rounded from it."""
    is_unchanged = ops.equal(ops.astype(master, weight._layout.dtype), weight)
    return ops.where(is_unchanged, master, ops.astype(weight, master._layout.dtype))


def as_float(number: Any) -> float:
    """A Python float, which is all that `jit` passes at run time. One that is being traced is not read."""
    return number if isinstance(number, float) and not isinstance(number, np.generic) else float(number)


def run(optimizer: UpdateRule, updates: Sequence[ParameterUpdate], masters_follow: bool = False) -> None:
    """The arrays of `updates` must be detached. Unless `masters_follow`, what `rounded` holds is not read."""
    if updates:
        kind: type = type(optimizer)
        with pause():
            _compiled(kind, updates[0].weight._layout)(kind, _settings(optimizer), updates, masters_follow)


@functools.lru_cache(maxsize=1024)
def _compiled(*_: Any) -> Jitted:
    """A function keeps few traces, and a program that updates parameters one by one needs one for each shape."""
    return Jitted(_update, name="update")


def _settings(optimizer: UpdateRule) -> dict[str, Any]:
    """The attributes that a rule can read. Numbers become floats, which `jit` passes at run time."""
    settings: dict[str, Any] = {}
    for name, value in vars(optimizer).items():
        if value is None or isinstance(value, bool | str | np.bool_):
            settings[name] = value
        elif isinstance(value, float | int | np.number):
            settings[name] = as_float(value)
        elif isinstance(value, Array):
            settings[name] = detached(value)
    return settings


def _update(
    kind: type[UpdateRule], settings: dict[str, Any], updates: Sequence[ParameterUpdate], masters_follow: bool
) -> None:
    optimizer = object.__new__(kind)
    vars(optimizer).update(settings)
    for weight, grad, state, coefficients, rounded in updates:
        _check(weight, grad)
        dtype, (held, structure) = working_dtype(weight), trees.flatten(state)
        w, g = ops.astype(weight, dtype, copy=False), ops.astype(grad, dtype, copy=False)
        w = following(w, rounded) if masters_follow and rounded is not None else w
        parts = [None if x is None else ops.astype(x, dtype, copy=False) for x in held]
        new_weight, new_state = optimizer._apply(w, g, trees.unflatten(structure, parts), Coefficients(**coefficients))
        # The weight comes last, as a new state may be the old weight itself.
        values = (*trees.flatten_like(structure, new_state), new_weight, new_weight)
        for x, value in zip((*held, rounded, weight), values, strict=True):
            if x is not None:
                ops.assign(x, value)


def _check(weight: Array, grad: Array) -> None:
    if weight._layout.dtype.kind != "float":
        raise TypeError(f"only real floats can be optimized, got a weight of {weight.dtype}; set grad_req='null'")
    if grad.shape != weight.shape:
        raise ValueError(f"a weight of shape {weight.shape} cannot be updated by a gradient of shape {grad.shape}")
