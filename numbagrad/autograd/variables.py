"""Derivatives by Blocks and Parameters, as derivatives by the arrays that they hold."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from numbagrad.base import trees
from numbagrad.base.lookup import ops
from numbagrad.base.modes import Switch, modes
from numbagrad.core.arrays import Array
from numbagrad.core.operands import as_array


class Variable:
    """What this layer knows of a Parameter."""

    name: str
    _grad_req: str

    def _no_array_error(self) -> TypeError:
        return TypeError(f"parameter {self.name!r} is no array; compute with its `.data()`")

    def _all(self) -> dict[str, Array]:
        """Its arrays by device: those in `modes.overrides`, if it is there."""
        raise NotImplementedError


class VariableGroup:
    """What this layer knows of a Block."""

    def _variables(self) -> Mapping[str, Variable]:
        raise NotImplementedError


_HOLDERS = (Variable, VariableGroup)


def overriding(arrays: Mapping[Any, dict[str, Array]]) -> Switch:
    """Within this `with`, in this thread, each of these Variables gives these arrays."""
    return Switch(overrides={**modes.overrides, **arrays})


def as_variables(function: Callable[..., Any], primals: tuple[Any, ...]) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """`primals` with an array for each Parameter and a dict of them for each Block, and `function` as one of those.

    Moving an array moves its Parameter on every device, unless that is frozen. So a Parameter that comes under
    several names has its whole derivative under each, and their tangents add up.
    """
    leaves, structure = trees.flatten(primals)
    if not any(isinstance(leaf, _HOLDERS) for leaf in leaves):
        return function, primals
    named = [dict(leaf._variables()) if isinstance(leaf, VariableGroup) else leaf for leaf in leaves]
    places, nesting = trees.flatten(named)
    held = {each: each._all() for each in places if isinstance(each, Variable)}
    starts = [next(iter(held[each].values())) if isinstance(each, Variable) else each for each in places]
    converted = trees.unflatten(structure, trees.unflatten(nesting, starts))
    expected = trees.flatten(converted)[1]

    def of_arrays(*given: Any) -> Any:
        values = trees.flatten_like(expected, given)
        moved: dict[Variable, dict[str, Array]] = {}
        for each, start, x in zip(places, starts, values, strict=True):
            if isinstance(each, Variable) and each._grad_req != "null":
                moved[each] = _moved(moved.get(each, held[each]), start, as_array(x))
        pairs = zip(leaves, trees.unflatten(nesting, values), strict=True)
        with overriding(moved):
            return function(
                *trees.unflatten(structure, [leaf if isinstance(leaf, _HOLDERS) else x for leaf, x in pairs])
            )

    return of_arrays, converted


def _moved(arrays: dict[str, Array], start: Array, x: Array) -> dict[str, Array]:
    """`arrays`, each moved as far as `x` is from `start`."""
    return {
        device: x if own is start else ops.add(own, ops.asarray(ops.subtract(x, start), device=device))
        for device, own in arrays.items()
    }
