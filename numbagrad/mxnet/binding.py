"""The arrays to which a graph is bound: checking those that are given, and making the others."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from numbagrad import ops
from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType, DTypeLike
from numbagrad.base.layout import Shape, as_device
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array, with_node
from numbagrad.mxnet.base import as_mxnet_error, not_supported
from numbagrad.mxnet.dialects import ND, NP, Dialect, plain
from numbagrad.mxnet.records import PartialShape
from numbagrad.mxnet.shape_rules import is_complete
from numbagrad.mxnet.symbol.attributes import partial_shape
from numbagrad.mxnet.symbol.graph import Graph
from numbagrad.mxnet.symbol.inference import ShapeInference, infer_dtypes

Requests = str | Sequence[str] | Mapping[str, str] | None


def in_order(arrays: Any, names: Sequence[str], what: str, may_lack: bool = False) -> list[Any]:
    if not isinstance(arrays, Mapping | list | tuple):
        raise TypeError(f"bind: {what} must be a list or a dict of arrays, got {type(arrays).__name__}")
    listed = [arrays.get(name) for name in names] if isinstance(arrays, Mapping) else list(arrays)
    if len(listed) != len(names):
        raise ValueError(f"bind: {what} has {len(listed)} arrays, and the graph needs {list(names)}")
    for name, x in zip(names, listed, strict=True):
        if x is None and not may_lack:
            raise ValueError(f"bind: {what} lacks {name!r}")
        if not isinstance(x, Array | None):
            raise TypeError(f"bind: {name!r} in {what} must be an NDArray, got {type(x).__name__}")
    return listed


def listed_requests(grad_req: Requests, names: Sequence[str]) -> list[str]:
    if isinstance(grad_req, Mapping):
        listed = [grad_req.get(name, "null") for name in names]
    else:
        listed = [grad_req or "null"] * len(names) if isinstance(grad_req, str | None) else list(grad_req)
    if len(listed) != len(names) or not set(listed) <= {"write", "add", "null"}:
        raise ValueError(f"grad_req must be 'write', 'add' or 'null' for each of {list(names)}, got {grad_req!r}")
    return listed


def dialect_of(graph: Graph) -> Dialect:
    return NP if isinstance(graph, NP.symbol) else ND


def view_over(x: Array | None, shape: Shape) -> Array | None:
    """An array of this shape in the memory of `x`, if that is large enough."""
    if x is None or x.size < math.prod(shape):
        return None
    return with_node(x, None) if x.shape == shape else ops.reshape(ops.ravel(plain(x))[: math.prod(shape)], shape)


def complete_shapes(graph: Graph, shapes: Mapping[str, Any], types: Mapping[Any, DType]) -> ShapeInference:
    given: dict[str, PartialShape] = {name: partial_shape(shape, modes.np_shape) for name, shape in shapes.items()}
    inference = ShapeInference(graph, given, types)
    if unknown := [name for name in graph.list_inputs() if not is_complete(inference.shapes.get(name))]:
        raise as_mxnet_error(ValueError(f"the shapes of {', '.join(unknown[:10])} do not follow from {dict(shapes)}"))
    return inference


def allocate(
    symbol: Graph,
    ctx: Any,
    grad_req: Requests = "write",
    type_dict: Mapping[str, DTypeLike] | None = None,
    stype_dict: Mapping[str, str] | None = None,
    group2ctx: Any = None,
    shared_arg_names: Sequence[str] | None = None,
    shared_exec: Any = None,
    shared_buffer: dict[str, Any] | None = None,
    **shapes: Any,
) -> tuple[list[Any], dict[str, Any], list[str], list[Any]]:
    """Zeros for an executor's `args`, `args_grad` and `aux_states`, with the `grad_req` before the last.

    The `shared_arg_names`, their gradients and the states are those of `shared_exec`. Other arrays lie in those of
    `shared_buffer` that are large enough, and new ones are added to it.
    """
    if any(stype != "default" for stype in (stype_dict or {}).values()):
        raise not_supported("sparse storage")
    types = infer_dtypes(symbol, {k: dtypes.as_dtype(each) for k, each in (type_dict or {}).items()}, dtypes.float32)
    inference = complete_shapes(
        symbol, {k: each for k, each in shapes.items() if isinstance(each, tuple | list)}, types
    )
    arguments, wrap = symbol.list_arguments(), dialect_of(symbol).wrap

    def array(name: str, shared: Any = None, key: str | None = None) -> Any:
        shape: Any = inference.shapes[name]
        if shared is not None:
            if shared.shape != shape or shared._layout.dtype is not types[name]:
                raise as_mxnet_error(ValueError(f"{name!r} needs {types[name]}{list(shape)}, not {shared._layout}"))
            return shared
        buffer = shared_buffer if shared_buffer is not None and key is not None else {}
        found = view_over(buffer.get(key or name), shape)
        if found is not None and found._layout.dtype is types[name]:
            return wrap(found)
        buffer[key or name] = wrap(ops.zeros(shape, types[name], device=as_device(ctx)))
        return buffer[key or name]

    def argument(name: str, held: str, key: str) -> Any:
        is_shared = name in (shared_arg_names or ())
        return array(name, getattr(shared_exec, held, {}).get(name)) if is_shared else array(name, None, key)

    requests = listed_requests(grad_req, arguments)
    args = [argument(name, "arg_dict", name) for name in arguments]
    learned = [name for name, request in zip(arguments, requests, strict=True) if request != "null"]
    grads = {name: argument(name, "grad_dict", f"grad of {name}") for name in learned}
    states = [array(name, getattr(shared_exec, "aux_dict", {}).get(name)) for name in symbol.list_auxiliary_states()]
    return args, grads, requests, states
