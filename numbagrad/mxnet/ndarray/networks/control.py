"""Loops and branches, on the arrays of either dialect.

As in MXNet, they are Python's own in eager code, and in a hybridized block each function is traced once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from numbagrad import ops
from numbagrad.autograd.imperative import full_of
from numbagrad.base import trees
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array
from numbagrad.core.dispatch import is_tracing
from numbagrad.mxnet.base import _as_list
from numbagrad.mxnet.dialects import ND, NP, dialect_of, nd_operator, npx_operator
from numbagrad.ops.random.keys import NextKey
from numbagrad.transforms.cond import as_condition, run_cond
from numbagrad.transforms.control.leaves import MismatchError
from numbagrad.transforms.loops import run_scan

__all__ = ["cond", "foreach", "while_loop"]


def _stack_steps(*steps: Array, length: int) -> Array:
    return ops.stack([*steps, *[ops.zeros_like(steps[0])] * (length - len(steps))])


_STACK = {
    ND: nd_operator(_stack_steps, op=None),
    NP: npx_operator(_stack_steps),
}  # operators, so that `export` sees them


def _with_lists(value: Any) -> Any:
    return [_with_lists(item) for item in value] if isinstance(value, list | tuple) else value


def _stacked(outputs: Sequence[Any], length: int, caller: str) -> Any:
    """The outputs of all steps along a new first axis, filled up with zeros to `length`."""
    if not outputs:
        return []
    leaves, structures = zip(*[trees.flatten(_outputs(x), trees.is_opaque) for x in outputs], strict=True)
    if any(structure != structures[0] for structure in structures):
        raise ValueError(f"{caller}: every step must return the same number of outputs")
    columns = zip(*leaves, strict=True)
    return trees.unflatten(structures[0], [_STACK[dialect_of(steps)](*steps, length=length) for steps in columns])


def _can_compile(*values: Any) -> bool:
    """`export` must see each step."""
    leaves = trees.flatten(values, trees.is_opaque)[0]
    return is_tracing() and modes.mxnet_observer is None and all(isinstance(x, Array) for x in leaves)


def _outputs(output: Any) -> Any:
    return _with_lists([] if output is None else output)


def _compiled_foreach(body: Callable[..., Any], data: Any, init_states: Any) -> tuple[Any, Any]:
    def step(states: Any, rows: Any) -> tuple[Any, Any]:
        output, latest = body(trees.map(lambda x: dialect_of([x]).wrap(x), rows), states)
        return latest, _outputs(output)

    states, outputs = run_scan(step, init_states, _with_lists(data), None, False, None)
    return outputs, states


def _compiled_while(cond: Callable[..., Any], func: Callable[..., Any], loop_vars: Any, limit: int) -> tuple[Any, Any]:
    """A scan of `limit` steps, of which those after the last do nothing."""
    outputs: list[Any] = []

    def holds(variables: Any) -> Array:
        return as_condition(ops.asarray(cond(*_as_list(variables))), "while_loop: the condition")

    def advance(variables: Any) -> tuple[Any, Any]:
        output, latest = func(*_as_list(variables))
        outputs[:] = [_outputs(output)]
        return (holds(latest), latest), outputs[0]

    def step(carry: Any, _: None) -> tuple[Any, Any]:
        def idle(variables: Any) -> tuple[Any, Any]:
            return (carry[0], variables), trees.map(lambda x: full_of(x._layout.spec, 0), outputs[0])

        return run_cond(carry[0], (advance, idle), (carry[1],), NextKey())

    (_, variables), stacked = run_scan(step, (holds(loop_vars), _with_lists(loop_vars)), None, limit, False, None)
    return stacked, variables


def foreach(body: Callable[..., Any], data: Any, init_states: Any, name: str = "foreach") -> tuple[Any, Any]:
    """Run `output, states = body(row, states)` on each row of `data`. Returns all outputs and the last states."""
    arrays, structure = trees.flatten(_with_lists(data), trees.is_opaque)
    if not all(isinstance(x, Array) for x in arrays) or len({len(x) for x in arrays}) != 1:
        raise ValueError("foreach: data must be an array, or nested lists of arrays of one length")
    if len(arrays[0]) > 1 and _can_compile(init_states):
        with suppress(MismatchError):
            return _compiled_foreach(body, data, init_states)
    outputs, states = [], init_states
    for rows in zip(*arrays, strict=True):
        output, states = body(trees.unflatten(structure, rows), states)
        outputs.append(output)
    return _stacked(outputs, len(outputs), "foreach"), states


def while_loop(
    cond: Callable[..., Any],
    func: Callable[..., Any],
    loop_vars: Any,
    max_iterations: Any = None,
    name: str = "while_loop",
) -> tuple[Any, Any]:
    """Run `output, variables = func(*variables)` while `cond(*variables)`. Outputs have `max_iterations` rows."""
    if max_iterations is None:
        raise ValueError("while_loop: max_iterations must be given")
    limit, variables, outputs = int(max_iterations), loop_vars, list[Any]()
    if limit > 0 and _can_compile(loop_vars):
        with suppress(MismatchError):
            return _compiled_while(cond, func, loop_vars, limit)
    while len(outputs) < limit and cond(*_as_list(variables)):
        output, latest = func(*_as_list(variables))
        if len(_as_list(latest)) != len(_as_list(variables)):
            raise ValueError(f"while_loop: func must return all {len(_as_list(variables))} loop variables")
        outputs.append(output)
        variables = _with_lists(latest)
    return _stacked(outputs, limit, "while_loop"), variables


def cond(
    pred: Any, then_func: Callable[..., Any], else_func: Callable[..., Any], inputs: Any = (), name: str = "cond"
) -> Any:
    """`then_func()` if `pred`, else `else_func()`. As 2.0 calls it, all three are functions of `inputs`."""
    holds = pred(*_as_list(inputs)) if callable(pred) else pred
    if isinstance(holds, Array) and _can_compile(inputs):
        with suppress(MismatchError):
            return run_cond(holds, (then_func, else_func), tuple(_as_list(inputs)), NextKey())
    return (then_func if holds else else_func)(*_as_list(inputs))
