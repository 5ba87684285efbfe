"""What runs a node of a graph that MXNet exported: a function of `nd`, `np` or `npx`, found by name.

Attributes are parsed as numbers, words and tuples of them. Nothing in a file is evaluated.
"""

from __future__ import annotations

import inspect
import re
from typing import Any

from numbagrad import ops
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array
from numbagrad.mxnet import dialects, ndarray, numpy, numpy_extension
from numbagrad.mxnet.base import not_supported
from numbagrad.mxnet.symbol.graph import NodeFunction, SymbolNode

_WORDS = {"None": None, "True": True, "true": True, "False": False, "false": False}
_INTEGER = re.compile(r"[-+]?\d{1,30}L?")
_NAMESPACES = (
    ("_contrib_", ndarray.contrib),
    ("_image_", ndarray.image),
    ("_linalg_", ndarray.linalg),
    ("_random_", ndarray.random),
    ("_npx_", numpy_extension),
    ("_npi_", numpy),
    ("_npi_", numpy.random),
    ("_npi_", numpy.linalg),
    ("_npi_", numpy._internal),
    ("_npi_", numpy_extension),
    ("_np_", numpy),
    ("", ndarray),
    ("", ndarray._internal),
    ("_", ndarray),
)
_TAKE_A_LIST = {"_npi_concatenate", "_npi_stack", "_npi_vstack", "_npi_hstack", "_npi_dstack", "_npi_column_stack"}
_RENAMED = {"dim": "axis", "newshape": "shape"}  # where the function has the second name, and not the first
# An initial state has 0 for the batch size that MXNet would infer. We give it 1, and let what takes it broadcast.
_BROADCASTING = {f"elemwise_{name}": f"broadcast_{name}" for name in ("add", "sub", "mul", "div")}
_NO_EFFECT = {"num_args", "is_int", "ctx", "ctx_group", "lr_mult", "wd_mult", "force_mirroring", "mirror_stage"}


def parse(text: str) -> Any:
    text = text.strip()
    if text[:1] in ("(", "[") and text[-1] in ")]" and not re.search(r"[(\[]", text[1:]):
        return tuple([parse(item) for item in text[1:-1].split(",") if item.strip()])
    if text in _WORDS:
        return _WORDS[text]
    try:
        return int(text.rstrip("L")) if _INTEGER.fullmatch(text) else float(text)
    except ValueError:
        return text


def _find_operator(op: str) -> dialects.AnyFunction | None:
    """Only operators are found: they compute, and touch no file."""
    found = (vars(module).get(op.removeprefix(prefix)) for prefix, module in _NAMESPACES if op.startswith(prefix))
    return next((each for each in found if dialects.is_operator(each)), None)


def _scalar_function(op: str, attrs: dict[str, Any]) -> NodeFunction | None:
    """`_npi_subtract_scalar` is `x - scalar`, and `_npi_rsubtract_scalar` the reverse."""
    name, scalar = op.removeprefix("_npi_").removesuffix("_scalar"), attrs["scalar"]
    scalar = int(scalar) if attrs.get("is_int") else float(scalar)
    if (function := _find_operator(f"_npi_{name}")) is not None:
        return lambda inputs: function(inputs[0], scalar)
    if name.startswith("r") and (reverse := _find_operator(f"_npi_{name[1:]}")) is not None:
        return lambda inputs: reverse(scalar, inputs[0])
    return None


def _options(function: dialects.AnyFunction, attrs: dict[str, Any]) -> dict[str, Any]:
    """None stands for the default, except where it means all axes or an open end."""
    parameters = inspect.signature(function).parameters
    options = {}
    for name, value in attrs.items():
        name = _RENAMED[name] if name not in parameters and _RENAMED.get(name) in parameters else name
        needs_value = name in parameters and (name == "axis" or parameters[name].default is inspect.Parameter.empty)
        if name not in _NO_EFFECT and (value is not None or needs_value):
            options[name] = value
    return options


def _for_batch(x: Array, data: Array) -> Array:
    is_open = x.ndim == data.ndim == 3 and x.shape[1] == 1
    return ops.broadcast_to(x, (x.shape[0], data.shape[1], x.shape[2])) if is_open else x


def function_for(node: SymbolNode) -> NodeFunction:
    attrs = {name: parse(text) for name, text in node.attrs.items() if not name.startswith("__")}
    if node.op.startswith("_npi_") and "scalar" in attrs and (with_scalar := _scalar_function(node.op, attrs)):
        return with_scalar
    function = _find_operator(_BROADCASTING.get(node.op, node.op))
    if function is None:
        raise not_supported(f"the operator {node.op!r}, of node {node.name!r}")
    options = _options(function, attrs)
    if node.op in ("_zeros", "_ones") and isinstance(shape := options.get("shape"), tuple):
        open_ended = tuple([size or 1 for size in shape])
        return lambda _: function(**options | {"shape": shape if modes.np_shape else open_ended})
    if node.op == "RNN":
        return lambda inputs: function(*inputs[:2], *(_for_batch(x, inputs[0]) for x in inputs[2:]), **options)
    if node.op in _TAKE_A_LIST:
        return lambda inputs: function(list(inputs), **options)
    return lambda inputs: function(*inputs, **options)
