"""What of a call's arguments a trace depends on."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from types import MethodType
from typing import Any

import numpy as np

from numbagrad.autograd.nodes import Leaf, python_value
from numbagrad.base import trees
from numbagrad.base.deferred import Deferred
from numbagrad.base.static_values import PLAIN, is_compared_by_identity, types_within
from numbagrad.core.arrays import Array
from numbagrad.core.operands import as_array
from numbagrad.ops.random.generators import GENERATORS

_NUMPY_ARRAYS = (np.ndarray, np.inexact)


def describe(leaves: list[Any]) -> list[Any]:
    """What of each leaf a trace depends on. Turns NumPy's arrays into ours, in place."""
    described: list[Any] = []
    firsts: dict[int, int] = {}
    for position, leaf in enumerate(leaves):
        kind = type(leaf)
        if kind is not Array:
            if kind is float or kind in PLAIN or kind is Deferred:  # the last only in a trace, which needs no key
                described.append((kind, leaf) if kind in PLAIN else float)
                continue
            if isinstance(leaf, Array):  # a dialect's methods have other meanings
                described.append(kind)
            elif isinstance(leaf, _NUMPY_ARRAYS):
                leaf = leaves[position] = as_array(leaf)
            elif kind in GENERATORS:  # a trace serves for any, as long as the same ones share a stream
                described.append((kind, firsts.setdefault(id(leaf._stream), position)))
                continue
            else:
                described.append(_static_key(leaf))
                continue
        if (first := firsts.setdefault(id(leaf), position)) != position:
            described.append(first)
        elif (node := leaf._node) is None:
            described.append(leaf._layout)
        elif node.python_value is not None and (number := python_value(leaf)) is not None:
            described.append((leaf._layout, repr(number) if type(number) is complex else float))
        else:
            described.append((leaf._layout, node.request if type(node) is Leaf else node.is_differentiable))
    return described


def _static_key(value: Any) -> Any:
    kind = type(value)
    if is_compared_by_identity(value):
        return weakref.ref(value) if kind.__weakrefoffset__ else (kind, value)
    if kind is MethodType and is_compared_by_identity(value.__self__):  # each lookup makes a new one
        return kind, value.__func__, _static_key(value.__self__)
    return (kind, repr(value)) if kind is complex else (kind, value, types_within(value))


def referents(key: Any) -> Iterator[Any]:
    """The living objects that `key` refers to weakly."""
    if type(key) is tuple:
        for part in key:
            yield from referents(part)
    elif type(key) is weakref.ref and (value := key()) is not None:
        yield value


def is_static(instance: Any) -> bool:
    """Whether a dataclass is one hashable value to `jit`, so that the function gets the very object.

    It is if its contents could not be a key, or if it has nothing to pass at run time.
    """
    if not _is_hashable(instance):
        return False
    try:
        leaves, structure = trees.flatten(instance)
    except RecursionError:  # it refers to itself
        return True
    others = [leaf for leaf in leaves if not isinstance(leaf, Array | np.ndarray)]
    if not _is_hashable((structure, *others)):
        return True
    return len(others) == len(leaves) and (is_compared_by_identity(instance) or float not in map(type, others))


def _is_hashable(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True
