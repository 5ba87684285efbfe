"""`cond`: a branch on an array's value that compiles."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from numbagrad import ops
from numbagrad.base import dtypes, trees
from numbagrad.base.deferred import NeedsValue, differ
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array, alias, on_device_of
from numbagrad.core.operands import as_array
from numbagrad.core.weak_arrays import WeakArray, is_weak, weak_dtype
from numbagrad.ops.random.keys import NextKey
from numbagrad.transforms.control.bodies import Body, BodyInput
from numbagrad.transforms.control.branching import choose
from numbagrad.transforms.control.leaves import Leaves, settled
from numbagrad.transforms.control.subgraphs import dense


def as_condition(x: Array, what: str) -> Array:
    if differ(x.size, 1):
        raise TypeError(f"{what} must be one value, got {x._layout}; use any(), all() or where")
    return ops.astype(ops.reshape(ops.stop_gradient(x), ()), dtypes.bool_, copy=False)


def _peek(function: Callable[..., Any], given: Leaves, arrays: Sequence[Array]) -> list[Any]:
    """The leaves that a branch would give, without their data."""
    found: list[Any] = []

    def traced(*stand_ins: Array) -> list[Array]:
        found.extend(Leaves(function(*given.tree(stand_ins)), "cond: the results").given)
        return []

    with suppress(Exception, NeedsValue):  # which matters only if that branch is taken
        Body(traced, [BodyInput(dense(x._layout.spec)) for x in arrays], NextKey())
    return found


def _stored(x: Any, other: Any) -> Array:
    """A result of one branch. A number takes the dtype of the `other` one's."""
    if not is_weak(x):
        return as_array(x)
    if is_weak(other):
        return ops.asarray(x, weak_dtype(x, other))
    return ops.asarray(x, dtypes.promote_weak(as_array(other)._layout.dtype, weak_dtype(x).kind))


def run_cond(pred: Any, branches: tuple[Callable[..., Any], ...], operands: tuple[Any, ...], key: NextKey) -> Any:
    seen, weak, is_in_body = list[Leaves](), set[int](), modes.keys is not None

    def branch(number: int, *arrays: Array) -> list[Array]:
        result = branches[number](*given.tree(arrays))
        if not seen:
            seen.append(Leaves(result, "cond: the results"))
        leaves = others = seen[0].matching(result, "cond: the branches must nest their results alike")
        if any(map(is_weak, leaves)) and len(found := _peek(branches[1 - number], given, arrays)) == len(leaves):
            others = found
        weak.update(k for k, pair in enumerate(zip(leaves, others, strict=True)) if all(map(is_weak, pair)))
        return list(map(_stored, leaves, others))

    with on_device_of([pred, *trees.flatten(operands)[0]]):
        given = Leaves(trees.map(_as_weak_array, operands), "cond: the operands", pass_through=True)
        condition = pred if type(pred) in (bool, int) else as_condition(as_array(pred), "cond: pred")
        found = choose(condition, [functools.partial(branch, number) for number in (0, 1)], given.arrays(), key)
    results = [alias(x, WeakArray) if k in weak else x for k, x in enumerate(found)]
    return seen[0].tree(results if is_in_body else [settled(x, [*results, *given.arrays()]) for x in results])


def _as_weak_array(x: Any) -> Any:
    return alias(ops.asarray(x, weak_dtype(x)), WeakArray) if is_weak(x) else x


def cond(pred: Any, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Any) -> Any:
    """`true_fun(*operands)` if `pred`, else `false_fun(*operands)`. Only that one runs, and has a gradient.

    Both must give like trees of arrays, with the same shapes and dtypes.
    """
    (key := NextKey()).take()  # even if no branch draws, as only a trace knows about the other one
    return run_cond(pred, (true_fun, false_fun), operands, key)
