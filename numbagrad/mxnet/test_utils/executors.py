"""Running a Symbol on random arguments, to compare contexts and dtypes, or to time it."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from numbagrad.mxnet.context import current_context
from numbagrad.mxnet.ndarray.tensors.creation import waitall
from numbagrad.mxnet.test_utils.comparing import Tolerance, assert_almost_equal, get_tols
from numbagrad.mxnet.test_utils.samples import nd_array

__all__ = ["check_consistency", "check_speed"]


def _narrowest(*arrays: Any) -> Any:
    return min(arrays, key=lambda x: x._layout.dtype.size)


def check_consistency(
    sym: Any,
    ctx_list: Sequence[Mapping[str, Any]],
    scale: float = 1.0,
    grad_req: Any = "write",
    arg_params: dict[str, Any] | None = None,
    aux_params: dict[str, Any] | None = None,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    raise_on_err: bool = True,
    ground_truth: Mapping[str, Any] | None = None,
    equal_nan: bool = False,
    use_uniform: bool = False,
    rand_type: Any = np.float64,
) -> Mapping[str, Any]:
    """Binds the Symbol, or each of a list, with each dict of arguments for `simple_bind`, and compares the results.

    The widest dtype is taken for the truth. Its outputs and gradients are returned, by name.
    """
    symbols = sym if isinstance(sym, list | tuple) else [sym] * len(ctx_list)
    names = {(tuple(each.list_arguments()), tuple(each.list_outputs())) for each in symbols}
    if len(symbols) < 2 or len(names) > 1:
        raise AssertionError("check_consistency needs several symbols or contexts, with the same arguments and outputs")
    executors = [each.simple_bind(grad_req=grad_req, **how) for each, how in zip(symbols, ctx_list, strict=True)]
    values = {} if arg_params is None else arg_params
    for name, x in sorted(executors[0].arg_dict.items()):
        if name not in values:
            drawn = np.random.uniform(-0.92, 0.92, x.shape) if use_uniform else np.random.normal(size=x.shape)
            values[name] = (scale * drawn).astype(rand_type)
    for executor in executors:
        for name, x in executor.arg_dict.items():
            x[...] = values[name]
        for name, x in executor.aux_dict.items():
            x[...] = (aux_params or {}).get(name, 0)
        executor.forward(is_train=False)
    best = max(executors, key=lambda executor: executor.outputs[0]._layout.dtype.size)

    def results(executor: Any, with_gradients: bool) -> dict[str, Any]:
        return {**executor.output_dict, **(executor.grad_dict if with_gradients else {})}

    def compare(with_gradients: bool) -> Mapping[str, Any]:
        truth = results(best, with_gradients) if ground_truth is None else ground_truth
        for number, executor in enumerate(executors):
            for name, x in results(executor, with_gradients).items() if executor is not best else ():
                if x is None and truth[name] is None:
                    continue
                # A gradient is no more precise than the output that it came from.
                coarse = _narrowest(x, executor.outputs[0], best.outputs[0]) if with_gradients else x
                relative, absolute = map(max, get_tols(x, truth[name], rtol, atol), get_tols(x, coarse, rtol, atol))
                try:
                    assert_almost_equal(x, truth[name], relative, absolute, (f"{name} {number}", "true"), equal_nan)
                except AssertionError as error:
                    if raise_on_err:
                        raise
                    print(error)
        return truth

    truth = compare(with_gradients=False)
    if grad_req == "null":
        return truth
    by_output = zip(*[executor.forward(is_train=True) for executor in executors], strict=True)
    heads = [outputs[0].astype(_narrowest(*outputs).dtype).asnumpy() for outputs in by_output]
    for executor in executors:
        executor.backward([nd_array(g, x.dtype, x.ctx) for g, x in zip(heads, executor.outputs, strict=True)])
    return compare(with_gradients=True)


def check_speed(
    sym: Any,
    location: Mapping[str, Any] | None = None,
    ctx: Any = None,
    N: int = 20,
    grad_req: Any = None,
    typ: str = "whole",
    **kwargs: Any,
) -> float:
    """The seconds for both passes, or with `typ="forward"` for one. Without a `location`, keywords give the shapes."""
    if typ not in ("whole", "forward"):
        raise ValueError(f"check_speed: typ must be 'whole' or 'forward', got {typ!r}")
    shapes = kwargs if location is None else {name: x.shape for name, x in location.items()}
    executor = sym.simple_bind(ctx or current_context(), grad_req or "write", **shapes)
    for name, x in (location or executor.arg_dict).items():
        executor.arg_dict[name][...] = x if location else np.random.normal(size=x.shape)

    def seconds(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            outputs = executor.forward(is_train=typ == "whole")
            if typ == "whole":
                executor.backward(outputs)
        waitall()
        return (time.perf_counter() - start) / count

    seconds(1)  # which compiles
    return seconds(N)
