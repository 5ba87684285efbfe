"""The functions that export records whole, as what they expand to depends on sizes: loops, branches and some layers."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from numbagrad import ops
from numbagrad.autograd.tape import is_differentiated
from numbagrad.base.deferred import NeedsValue
from numbagrad.base.layout import ArraySpec
from numbagrad.base.modes import Switch, modes
from numbagrad.core.arrays import Array
from numbagrad.core.operands import as_array
from numbagrad.onnx.programs import Listing
from numbagrad.onnx.recording import Recorder
from numbagrad.ops import manipulation, quantiles, signals
from numbagrad.ops.declaring.axes import per_axis
from numbagrad.ops.nn import pooling, resizing
from numbagrad.ops.random.keys import NextKey, StepKeys
from numbagrad.ops.slicing import WHOLE
from numbagrad.transforms import loops
from numbagrad.transforms.control import branching, repeating
from numbagrad.transforms.control.leaves import MismatchError
from numbagrad.transforms.control.repeating import Outputs, StepFunction
from numbagrad.transforms.control.running import Order
from numbagrad.transforms.control.subgraphs import row_of, stack_of


def _body(
    recorder: Recorder, function: Callable[..., Sequence[Array]], carries: Sequence[Array], stacks: Sequence[Array] = ()
) -> tuple[Listing, list[ArraySpec]]:
    """With the specs of its results."""
    results: list[Array] = []

    def inputs() -> list[Array]:
        rows = [recorder.new(row_of(x._layout).spec, is_writable=False) for x in stacks]
        return [*(recorder.new(x._layout.spec) for x in carries), *rows]

    def run(*arrays: Array) -> list[Array]:
        with Switch(keys=StepKeys(NextKey(), 0)):
            results.extend(function(*arrays))
        return results

    listing = recorder.listing(run, inputs)
    if any(map(is_differentiated, (*carries, *stacks, *results))):
        raise NeedsValue("it differentiates through a loop, a branch or vmap")
    return listing, [x._layout.spec for x in results]


def _repeat(
    recorder: Recorder,
    step: StepFunction,
    carries: Sequence[Array],
    stacks: Sequence[Array],
    length: Any,
    order: Order,
    caller: str | None = None,
) -> Outputs:
    """`scan`, and `vmap`, which becomes one."""
    count, seen = len(carries), list[Outputs]()

    def flat(*arrays: Array) -> list[Array]:
        seen.append(outputs := step(arrays[:count], arrays[count : count + len(stacks)]))
        return [x for field in outputs for x in field if x is not None]

    rows = stacks or [ops.arange(length)]
    with Switch(is_mapped=modes.is_mapped or order is Order.AT_ONCE):
        body, specs = _body(recorder, flat, carries, rows)
    specs[count:] = [stack_of(spec, length) for spec in specs[count:]]
    settings = {"body": body, "carries": count, "reverse": order is Order.BACKWARDS}
    found = iter(recorder.add("scan", [*carries, *rows], settings, specs, caller))
    last, stacked, summed, shared = ([None if x is None else next(found) for x in field] for field in seen[0])
    return Outputs(
        last,  # type: ignore[arg-type]
        stacked,
        [None if x is None else ops.sum(x, 0) for x in summed],
        [None if x is None else x[0] for x in shared],
    )


def _recur(_: Recorder, f: Callable[[Any, Any], Any], init: Any, xs: Sequence[Any], reverse: bool = False) -> Any:
    with suppress(MismatchError):
        return loops.run_scan(f, init, xs, None, reverse, None)
    return inspect.unwrap(loops.recur)(f, init, xs, reverse)


def _while(recorder: Recorder, step: Callable[..., Sequence[Array]], carries: Sequence[Array], _: NextKey) -> Any:
    body, specs = _body(recorder, step, carries)
    return recorder.add("while_loop", carries, {"body": body}, specs)


def _choose(
    recorder: Recorder,
    condition: Array | bool,
    branches: Sequence[Callable[..., Sequence[Array]]],
    operands: Sequence[Array] = (),
    key: NextKey | None = None,
) -> Sequence[Array]:
    if not isinstance(condition, Array):
        return inspect.unwrap(branching.choose)(condition, branches, operands, key)
    (then, specs), (otherwise, others) = (_body(recorder, lambda f=f: f(*operands), ()) for f in branches)
    if specs != others:
        raise MismatchError(f"cond: the branches must give like arrays, but give {specs} and {others}")
    return recorder.add("cond", [condition], {"then": then, "otherwise": otherwise}, specs)


def _layer(function: Callable[..., Array]) -> Callable[..., Array]:
    """The function checks its arguments and gives the result's spec. Nothing uses its own instructions."""
    signature = inspect.signature(function)

    def record(recorder: Recorder, *arguments: Any, **keywords: Any) -> Array:
        out = inspect.unwrap(function)(*arguments, **keywords)
        (call := signature.bind(*arguments, **keywords)).apply_defaults()
        x, settings = as_array(call.arguments.pop("x")), call.arguments
        for name, value in settings.items():
            if name in ("kernel", "stride", "padding", "size", "output_size"):
                settings[name] = per_axis(settings["kernel"] if value is None else value, x.ndim - 2, "", name)
            elif name != "mode":
                settings[name] = bool(value)
        (whole,) = recorder.add(function.__name__, [x], settings, [out._layout.spec])
        if is_differentiated(out):
            raise NeedsValue(f"it differentiates through `{function.__name__}`")
        return whole

    return record


def _convolve(recorder: Recorder, a: Array, v: Array, mode: str, caller: str) -> Array:
    out: Array = inspect.unwrap(signals.convolve_vectors)(a, v, mode, caller)
    if is_differentiated(out):
        raise NeedsValue(f"it differentiates through `{caller}`")
    settings = {"mode": mode, "is_correlation": caller == "correlate"}
    return recorder.add("convolve_vectors", [a, v], settings, [out._layout.spec], caller)[0]


_LAYERS = pooling.max_pool, pooling.avg_pool, pooling.adaptive_avg_pool, pooling.adaptive_max_pool, resizing.resize
REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    repeating.repeat: _repeat,
    loops.recur: _recur,
    loops.traced_while: _while,
    branching.choose: _choose,
    signals.convolve_vectors: _convolve,
    # Shortcuts, which would be taken at some sizes only.
    manipulation.is_borderless: lambda *_: False,
    quantiles.needed_ranks: lambda *_: WHOLE,
    **{function: _layer(function) for function in _LAYERS},
}
