"""`scan`, `fori_loop` and `while_loop`: loops whose body is traced once, and which run natively."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from numbagrad import ops
from numbagrad.autograd.tape import Mode, is_differentiated
from numbagrad.base import dtypes
from numbagrad.base.deferred import NeedsValue, differ
from numbagrad.base.modes import Switch, modes
from numbagrad.base.replaceable import replaceable
from numbagrad.core.arrays import Array, alias, on_device_of
from numbagrad.core.operands import as_array
from numbagrad.core.weak_arrays import WeakArray
from numbagrad.ops.counts import LONGEST, size_of
from numbagrad.ops.declaring.axes import integer
from numbagrad.ops.random.keys import NextKey, StepKeys
from numbagrad.transforms.cond import as_condition
from numbagrad.transforms.control.bodies import Body, BodyInput
from numbagrad.transforms.control.branching import choose
from numbagrad.transforms.control.carries import Carry
from numbagrad.transforms.control.falling_back import in_python_if_need_be
from numbagrad.transforms.control.leaves import Leaves, MismatchError
from numbagrad.transforms.control.repeating import Outputs, repeat, run_body
from numbagrad.transforms.control.running import Gathering, Order
from numbagrad.transforms.control.subgraphs import dense

_UNROLLED = 48  # steps, which Python runs eagerly in about the time that it takes to trace one


def _length(stacks: Sequence[Array], length: Any) -> Any:
    if not all(x.ndim for x in stacks):
        raise ValueError(f"scan: xs needs an axis to go along, but has the shapes {[x.shape for x in stacks]}")
    lengths = [*([] if length is None else [integer(length, "scan", "length")]), *(x.shape[0] for x in stacks)]
    if not lengths:
        raise ValueError("scan: give xs or length")
    if any(differ(lengths[0], each) for each in lengths) or (type(lengths[0]) is int and lengths[0] < 0):
        raise ValueError(f"scan: length and the first axes of xs must be one size, but are {lengths}")
    return lengths[0]


def run_scan(
    f: Callable[[Any, Any], Any], init: Any, xs: Any, length: Any, reverse: bool, caller: str | None
) -> tuple[Any, Any]:
    """`scan`. With no `caller`, it does not warn."""
    name = caller or "scan"
    given = Leaves(xs, f"{name}: xs")
    carry, seen = Carry(init, name, given.given), list[Leaves]()

    def step(carries: Sequence[Array], rows: Sequence[Array]) -> Outputs:
        result = f(carry.tree(carries), given.tree(rows))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError(f"{name}: f must return a pair, the carry and an output; got {type(result).__name__}")
        seen[:] = [Leaves(result[1], f"{name}: the outputs")]
        return Outputs(carry.following(result[0], carries), seen[0].arrays(*carry.as_seen(carries), *rows))

    def loop(first: list[Array]) -> Outputs:
        stacks = given.arrays()
        return repeat(
            step, first, stacks, _length(stacks, length), Order.BACKWARDS if reverse else Order.FORWARDS, caller
        )

    outputs = carry.run(loop)
    return carry.last(outputs.carries), seen[0].tree(outputs.stacked)


def scan(
    f: Callable[[Any, Any], Any], init: Any, xs: Any = None, length: int | None = None, reverse: bool = False
) -> tuple[Any, Any]:
    """A compiled loop with gradients: run `carry, y = f(carry, x)` for each row `x` of `xs`.

    `f` is traced once, however many steps there are. Each of `init`, `xs` and `y` may be nested lists, tuples and
    dicts of arrays. Wrap `f` in `checkpoint` to keep only the carries for the backward pass.

    Args:
        f: One step. The carry that it returns must have the shapes and dtypes of the one that it takes.
        init: The first carry.
        xs: Arrays whose first axis runs over the steps, or None.
        length: The number of steps, if `xs` is None.
        reverse: Whether to start at the last row. Each `y` still stands where its `x` does.

    Returns:
        The last carry, and all `y`, stacked.

    Examples:
        >>> total, before = ng.scan(lambda total, x: (total + x, total), 0.0, ng.array([1.0, 2.0, 3.0]))
        >>> total.item(), before.tolist()
        (6.0, [0.0, 1.0, 3.0])
    """
    return run_scan(f, init, xs, length, reverse, "scan")


@replaceable
def recur(f: Callable[[Any, Any], Any], init: Any, xs: Sequence[Any], reverse: bool = False) -> tuple[Any, Any]:
    """`scan` for the library's layers, where `xs` is a list and `y` an array. It unrolls what is too short to repay
    tracing, or has a carry that changes its dtype.
    """
    length = xs[0].shape[0]
    if type(length) is not int or length > (_UNROLLED if modes.tracer is None else 1):
        with suppress(MismatchError):
            return run_scan(f, init, xs, None, reverse, None)
    rows, outputs = [None if x is None else ops.unstack(x) for x in xs], {}
    for k in range(length)[:: -1 if reverse else 1]:
        init, outputs[k] = f(init, [each and each[k] for each in rows])
    return init, None if outputs.get(0) is None else ops.stack([outputs[k] for k in range(length)])


def fori_loop(lower: Any, upper: Any, body_fun: Callable[[Array, Any], Any], init_val: Any) -> Any:
    """Run `value = body_fun(i, value)` for `i` from `lower` up to `upper`, which may be arrays.

    `i` is a 0-d array that, like a Python int, takes the dtype of the arrays that it meets.
    """

    def body(i: Array, value: Any) -> Any:
        return body_fun(alias(i, WeakArray), value)

    with on_device_of([lower, upper, *Leaves(init_val, "fori_loop: the carry").given]):
        if not any(isinstance(bound, Array) for bound in (lower, upper)):
            indices = ops.arange(integer(lower, "fori_loop", "lower"), integer(upper, "fori_loop", "upper"))
            return run_scan(lambda value, i: (body(i, value), None), init_val, indices, None, False, "fori_loop")[0]
        first, stop = as_array(lower), as_array(upper)
    if any(x.ndim or not x._layout.dtype.is_integer for x in (first, stop)):
        raise TypeError(f"fori_loop: the bounds must be integers, got {first._layout} and {stop._layout}")
    start = ops.astype(first, dtypes.int64), init_val
    return run_while(lambda carry: carry[0] < stop, lambda carry: (carry[0] + 1, body(*carry)), start, "fori_loop")[1]


def while_loop(cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any) -> Any:
    """Run `value = body_fun(value)` as long as `cond_fun(value)`. The value must keep its shapes and dtypes.

    It has gradients: a first run then counts the steps, and a second keeps what the backward pass needs.
    """
    return run_while(cond_fun, body_fun, init_val, "while_loop")


def run_while(cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init: Any, caller: str | None) -> Any:
    name, key = caller or "while_loop", NextKey()
    carry = Carry(init, name)

    def holds(arrays: Sequence[Array]) -> Array:
        return as_condition(as_array(cond_fun(carry.tree(arrays))), f"{name}: the condition")

    def step(_: Array, count: Any, *arrays: Array) -> list[Array]:
        following = carry.following(body_fun(carry.tree(arrays)), arrays)
        return [holds(following), count + 1, *following]

    def in_python(goes_on: Array, arrays: Sequence[Array]) -> Sequence[Array]:
        for count in itertools.count():
            arrays = list(map(ops.copy, arrays))
            if not goes_on:
                break
            with Switch(keys=StepKeys(key, count)):
                goes_on, _, *arrays = step(goes_on, count, *arrays)
        return arrays

    def loop(first: list[Array]) -> Sequence[Array]:
        goes_on = holds(first)
        carries = [goes_on, ops.zeros((), dtypes.int64, device=goes_on.device), *first]
        return in_python_if_need_be(
            lambda: traced_while(step, carries, key)[2:],
            lambda: in_python(goes_on, first),
            caller,
            modes.tracer is None,
        )

    return carry.last(carry.run(loop))


@replaceable
def traced_while(step: Callable[..., Sequence[Array]], carries: Sequence[Array], key: NextKey) -> Sequence[Array]:
    """The first two carries are whether to go on, and the count of steps."""
    if not all(x._layout.spec.is_known for x in carries):
        raise NeedsValue("while_loop gets an array whose size depends on data")
    inputs = [BodyInput(dense(x._layout.spec), True, is_step=k == 1) for k, x in enumerate(carries)]
    body, gatherings = Body(step, inputs, key), [Gathering.CARRIED] * len(carries)
    if not any(map(is_differentiated, carries)) and not any(node.is_differentiable for node in body.sources):
        return run_body(body, carries, [], gatherings, None, Order.FORWARDS)
    if body.written or any(equation.operator.has_effects for equation in body.graph.equations):
        raise NeedsValue("a while_loop that is differentiated has effects, and so cannot run twice")
    gatherings[2:] = [Gathering.DROPPED] * len(carries[2:])
    with Mode(False, None):
        count = run_body(body, carries, [], gatherings, None, Order.FORWARDS)[1]
    if not modes.is_mapped:
        return repeat(lambda own, _: Outputs(body(*own)), carries, [], size_of(count), Order.FORWARDS).carries

    def guarded(own: Sequence[Array], _: Sequence[Array]) -> Outputs:
        return Outputs(choose(own[0], [body, lambda *same: same], own))

    return repeat(guarded, carries, [], LONGEST(count).shape[0], Order.FORWARDS).carries
