"""Checks of a Symbol's outputs and gradients. Each binds it once.

A `location` gives the arguments, by name or in order. Its NumPy arrays are converted to `dtype`, or with "asnumpy" keep
their own; NDArrays are bound as they are.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from numbagrad.core.arrays import Array
from numbagrad.mxnet.base import not_supported
from numbagrad.mxnet.context import current_context
from numbagrad.mxnet.test_utils.comparing import (
    Tolerance,
    Values,
    assert_almost_equal,
    default_numeric_eps,
    get_tolerance,
    values_of,
)
from numbagrad.mxnet.test_utils.samples import nd_array
from numbagrad.mxnet.unsupported import SPARSE

__all__ = [
    "check_numeric_gradient",
    "check_symbolic_backward",
    "check_symbolic_forward",
    "numeric_grad",
    "same_symbol_structure",
    "simple_forward",
]


def _by_name(names: Sequence[str], given: Any) -> dict[str, Any]:
    return dict(given if isinstance(given, Mapping) else zip(names, given, strict=False))


def _converted(x: Any, ctx: Any, dtype: Any, like: Any = None) -> Any:
    keeps_dtype = isinstance(dtype, str) and dtype == "asnumpy"
    return nd_array(values_of(x), (x if like is None else like).dtype if keeps_dtype else dtype, ctx)


def _bindable(x: Any, ctx: Any, dtype: Any) -> Any:
    return x if isinstance(x, Array) else _converted(x, ctx, dtype)


def _inputs(sym: Any, location: Any, aux_states: Any, ctx: Any, dtype: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments, and copies of the auxiliary states."""
    found = []
    for names, given in (sym.list_arguments(), location), (sym.list_auxiliary_states(), aux_states):
        if isinstance(given, Mapping) and set(given) != set(names):
            raise ValueError(f"the symbol takes {names}, but got {list(given)}")
        found.append(_by_name(names, () if given is None else given))
    arguments = {name: _bindable(x, ctx, dtype) for name, x in found[0].items()}
    return arguments, {name: _converted(x, ctx, dtype) for name, x in found[1].items()}


def _check_dense(stypes: Mapping[str, str | None] | None) -> None:
    if set((stypes or {}).values()) - {None, "default"}:
        raise not_supported(SPARSE)


def simple_forward(sym: Any, ctx: Any = None, is_train: bool = False, **inputs: Any) -> Any:
    """The output as a NumPy array, or a list of several."""
    arrays = {name: _bindable(x, ctx, np.float32) for name, x in inputs.items()}
    outputs = [x.asnumpy() for x in sym.bind(ctx or current_context(), arrays).forward(is_train=is_train)]
    return outputs[0] if len(outputs) == 1 else outputs


def check_symbolic_forward(
    sym: Any,
    location: Any,
    expected: Any,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    aux_states: Any = None,
    ctx: Any = None,
    equal_nan: bool = False,
    dtype: Any = np.float32,
) -> list[Any]:
    """Asserts that the outputs in prediction are the `expected` ones, and returns them."""
    arguments, states = _inputs(sym, location, aux_states, ctx, dtype)
    outputs = sym.bind(ctx or current_context(), arguments, aux_states=states).forward(is_train=False)
    names = sym.list_outputs()
    expected = [expected[name] for name in names] if isinstance(expected, Mapping) else expected
    for name, wanted, got in zip(names, expected, outputs, strict=False):
        assert_almost_equal(wanted, got, rtol, atol, (f"expected {name}", "computed"), equal_nan)
    return outputs


class _Gradients:
    """Arrays for an executor's gradients. They start as noise, which shows whether each request was honoured."""

    def __init__(self, noise: Mapping[str, Values], arrays: dict[str, Any], requests: Mapping[str, str]) -> None:
        self._noise, self.arrays, self.requests = noise, arrays, {name: requests[name] for name in arrays}

    def check(self, expected: Mapping[str, Any], rtol: Tolerance, atol: Tolerance, equal_nan: bool = False) -> None:
        for name, request in self.requests.items():
            wanted = self._noise[name] if request == "null" else expected[name]
            got = self.arrays[name].asnumpy() - self._noise[name] if request == "add" else self.arrays[name]
            assert_almost_equal(wanted, got, rtol, atol, (f"expected gradient of {name}", "computed"), equal_nan)


def check_symbolic_backward(
    sym: Any,
    location: Any,
    out_grads: Any,
    expected: Any,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    aux_states: Any = None,
    grad_req: Any = "write",
    ctx: Any = None,
    grad_stypes: Any = None,
    equal_nan: bool = False,
    dtype: Any = np.float32,
) -> dict[str, Any]:
    """Asserts that the arguments' gradients are the `expected` ones, and returns them."""
    _check_dense(grad_stypes)
    arguments, states = _inputs(sym, location, aux_states, ctx, dtype)
    names = sym.list_arguments()
    expected = _by_name(names, expected)
    arrays = {
        name: nd_array(np.random.normal(size=expected[name].shape), arguments[name].dtype, ctx)
        for name in sorted(expected)
    }
    requests = _by_name(names, [grad_req] * len(names) if isinstance(grad_req, str) else grad_req)
    gradients = _Gradients({name: values_of(x).astype(float) for name, x in arrays.items()}, arrays, requests)
    executor = sym.bind(ctx or current_context(), arguments, arrays, gradients.requests, states)
    executor.forward(is_train=True)
    if isinstance(out_grads, Mapping):
        out_grads = [out_grads[name] for name in sym.list_outputs()]
    executor.backward(None if out_grads is None else [_bindable(x, ctx, dtype) for x in out_grads])
    # A gradient has its argument's dtype, but the tolerances follow the one that was asked for.
    gradients.arrays = {name: _converted(x, ctx, dtype, expected[name]) for name, x in arrays.items()}
    gradients.check(expected, rtol, atol, equal_nan)
    return gradients.arrays


def _differences(
    executor: Any,
    location: Mapping[str, Any],
    names: Iterable[str],
    states: Mapping[str, Any],
    eps: float,
    output: Callable[[], Values],
    dtype: Any,
) -> dict[str, Values]:
    """Central differences of the sum of `output()`. Subtracting before summing cancels what an element leaves alone."""
    arguments, restored = executor.arg_dict, [(executor.aux_dict[name], x) for name, x in states.items()]

    def output_with(name: str, x: Values) -> Values:
        arguments[name][...] = x.astype(dtype)
        for state, before in restored:
            state[...] = before
        return output()

    values = {name: np.array(values_of(x), order="C") for name, x in location.items()}
    found = {name: np.zeros(values[name].shape, dtype) for name in names}
    for name, x in values.items():
        arguments[name][...] = x.astype(dtype)
    for name, gradient in found.items():
        x = values[name]
        for k in range(x.size if x.dtype.kind == "f" else 0):
            original = x.flat[k]
            x.flat[k] += float(eps) / 2
            above = output_with(name, x)
            x.flat[k] -= float(eps)
            gradient.flat[k] = (above - output_with(name, x)).sum().item() / eps
            x.flat[k] = original
        arguments[name][...] = x.astype(dtype)
    return found


def numeric_grad(
    executor: Any,
    location: Mapping[str, Any],
    aux_states: Any = None,
    eps: float = 1e-4,
    use_forward_train: bool = True,
    dtype: Any = np.float32,
) -> dict[str, Values]:
    """Of the sum of the first output, from points `eps` apart."""

    def output() -> Values:
        return values_of(executor.forward(is_train=use_forward_train)[0])

    return _differences(executor, location, location, aux_states or {}, eps, output, dtype)


def check_numeric_gradient(
    sym: Any,
    location: Any,
    aux_states: Any = None,
    numeric_eps: Tolerance = None,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    grad_nodes: Any = None,
    use_forward_train: bool = True,
    ctx: Any = None,
    grad_stype_dict: Any = None,
    dtype: Any = np.float32,
) -> None:
    """Compares the gradients of a randomly weighted sum of the output with finite differences.

    `grad_nodes` names the arguments to check, or gives each one's `grad_req`.
    """
    _check_dense(grad_stype_dict)
    arguments, states = _inputs(sym, location, aux_states, ctx, dtype)
    start, first_states = ({name: x.asnumpy() for name, x in each.items()} for each in (arguments, states))
    nodes = sym.list_arguments() if grad_nodes is None else grad_nodes
    requests = nodes if isinstance(nodes, Mapping) else dict.fromkeys(nodes, "write")
    (shape,) = sym.infer_shape(**{name: x.shape for name, x in arguments.items()})[1]
    weights = np.asarray(np.random.random_sample(shape) + 0.1, dtype)
    noise = {name: np.random.normal(0, 0.01, start[name].shape) for name in requests}
    np.random.normal(size=shape)  # as MXNet draws, so that later inputs are those of its own run
    gradients = _Gradients(noise, {name: nd_array(x, dtype, ctx) for name, x in noise.items()}, requests)

    executor = sym.bind(ctx or current_context(), arguments, gradients.arrays, gradients.requests, states)
    (out,) = executor.forward(is_train=True)
    executor.backward([nd_array(weights, out.dtype, ctx)])
    eps = get_tolerance(out, numeric_eps, default_numeric_eps())
    if eps < 1e-5 and dtype != np.float64:
        raise AssertionError(f"numeric_eps={eps} is too small for {np.dtype(dtype)}")

    def output() -> Values:
        return values_of(executor.forward(is_train=use_forward_train)[0]) * weights

    names = [name for name, request in requests.items() if request != "null"]
    gradients.check(_differences(executor, start, names, first_states, eps, output, dtype), rtol, atol)


def same_symbol_structure(sym1: Any, sym2: Any) -> bool:
    """Whether their nodes have the same operators, as far as the shorter graph goes."""
    nodes1, nodes2 = (json.loads(sym.tojson())["nodes"] for sym in (sym1, sym2))
    return all(a["op"] == b["op"] for a, b in zip(nodes1, nodes2, strict=False))
