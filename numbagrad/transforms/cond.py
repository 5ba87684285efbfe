"""`cond`: a branch on an array's value that compiles."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numbagrad import ops
from numbagrad.base import dtypes
from numbagrad.base.deferred import differ
from numbagrad.core.arrays import Array, on_device_of
from numbagrad.core.operands import as_array
from numbagrad.ops.random.keys import NextKey
from numbagrad.transforms.control.branching import choose
from numbagrad.transforms.control.leaves import Leaves


def as_condition(x: Array, what: str) -> Array:
    if differ(x.size, 1):
        raise TypeError(f"{what} must be one value, got {x._layout}; use any(), all() or where")
    return ops.astype(ops.reshape(ops.stop_gradient(x), ()), dtypes.bool_, copy=False)


def run_cond(pred: Any, branches: tuple[Callable[..., Any], ...], operands: tuple[Any, ...], key: NextKey) -> Any:
    given, seen = Leaves(operands, "cond: the operands", pass_through=True), list[Leaves]()

    def flat(function: Callable[..., Any]) -> Callable[..., list[Array]]:
        def branch(*arrays: Array) -> list[Array]:
            result = function(*given.tree(arrays))
            if seen:
                return list(map(as_array, seen[0].matching(result, "cond: the branches must nest their results alike")))
            seen.append(Leaves(result, "cond: the results"))
            return seen[0].arrays

        return branch

    with on_device_of([pred, *given.given]):
        condition = pred if type(pred) in (bool, int) else as_condition(as_array(pred), "cond: pred")
        results = choose(condition, list(map(flat, branches)), given.arrays, key)
    return seen[0].tree(results)


def cond(pred: Any, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Any) -> Any:
    """`true_fun(*operands)` if `pred`, else `false_fun(*operands)`. Only that one runs, and has a gradient.

    Both must give like trees of arrays, with the same shapes and dtypes.
    """
    (key := NextKey()).take()  # even if no branch draws, as only a trace knows about the other one
    return run_cond(pred, (true_fun, false_fun), operands, key)
