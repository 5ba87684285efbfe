"""Between users' trees, with their Python scalars and dialects' arrays, and flat lists of plain arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from numbagrad.base import dtypes, trees
from numbagrad.base.deferred import Deferred
from numbagrad.core.arrays import Array, alias
from numbagrad.core.operands import as_array
from numbagrad.core.weak_arrays import WeakArray, is_weak

_NUMBERS = (Array, np.ndarray, np.generic, int, float, complex, Deferred)


def settled(x: Any, peers: Sequence[Array]) -> Array:
    """A Python float gets the default float, or that of the `peers` if that is wider."""
    floats = [each._layout.dtype for each in peers if each._layout.dtype.is_inexact and not is_weak(each)]
    return as_array(x, dtypes.default_float(), *floats) if is_weak(x) else as_array(x)


class MismatchError(TypeError):
    """A loop's carry has changed its kind, or two branches give unlike results."""


class Leaves:
    """The `arrays` in a tree. None is no array, and nor are numbers and other values if they may `pass_through`."""

    def __init__(self, tree: Any, what: str, pass_through: bool = False) -> None:
        leaves, self.structure = trees.flatten(tree)
        self._are_arrays = [isinstance(leaf, _NUMBERS) and not (pass_through and is_weak(leaf)) for leaf in leaves]
        self._others = [None if is_array else leaf for leaf, is_array in zip(leaves, self._are_arrays, strict=True)]
        if not pass_through and (others := [leaf for leaf in self._others if leaf is not None]):
            raise TypeError(f"{what} must be arrays or numbers, or a tree of those; got {type(others[0]).__name__}")
        self.given = [leaf for leaf, is_array in zip(leaves, self._are_arrays, strict=True) if is_array]
        self._kinds = [type(leaf) if isinstance(leaf, Array) and not is_weak(leaf) else Array for leaf in self.given]

    def arrays(self, *peers: Array) -> list[Array]:
        return [settled(leaf, peers) for leaf in self.given]

    def tree(self, arrays: Sequence[Array]) -> Any:
        """With other arrays in their places."""
        found = iter(
            [x if type(x) in (kind, WeakArray) else alias(x, kind) for x, kind in zip(arrays, self._kinds, strict=True)]
        )
        pairs = zip(self._are_arrays, self._others, strict=True)
        return trees.unflatten(self.structure, [next(found) if is_array else other for is_array, other in pairs])

    def matching(self, tree: Any, what: str) -> list[Any]:
        """What stands in the places of the arrays in another tree."""
        try:
            leaves = trees.flatten_like(self.structure, tree)
        except ValueError as error:
            raise MismatchError(f"{what}: {error}") from None
        for leaf, is_array in zip(leaves, self._are_arrays, strict=True):
            if is_array != isinstance(leaf, _NUMBERS) or not (is_array or leaf is None):
                raise MismatchError(f"{what}: expected {'an array' if is_array else None}, got {type(leaf).__name__}")
        return [leaf for leaf, is_array in zip(leaves, self._are_arrays, strict=True) if is_array]
