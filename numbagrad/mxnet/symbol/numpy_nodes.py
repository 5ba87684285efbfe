"""What runs a node of MXNet's `np` or `npx`, found by name."""

from __future__ import annotations

import inspect
from typing import Any

from numbagrad.mxnet import dialects, numpy, numpy_extension
from numbagrad.mxnet.symbol.graph import NodeFunction, SymbolNode

_NAMESPACES = (
    ("_npx_", numpy_extension),
    ("_npi_", numpy),
    ("_npi_", numpy.random),
    ("_npi_", numpy.linalg),
    ("_npi_", numpy._internal),
    ("_npi_", numpy_extension),
    ("_np_", numpy),
)
_TAKE_A_LIST = {"_npi_concatenate", "_npi_stack", "_npi_vstack", "_npi_hstack", "_npi_dstack", "_npi_column_stack"}
_RENAMED = {"dim": "axis", "newshape": "shape"}  # where the function has the second name, and not the first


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


def function_for(node: SymbolNode) -> NodeFunction | None:
    if "scalar" in node.options and (with_scalar := _scalar_function(node.op, node.options)):
        return with_scalar
    if (function := _find_operator(node.op)) is None:
        return None
    parameters, options = inspect.signature(function).parameters, {}
    for name, value in node.options.items():
        name = _RENAMED[name] if name not in parameters and _RENAMED.get(name) in parameters else name
        needs_value = name in parameters and (name == "axis" or parameters[name].default is inspect.Parameter.empty)
        if name not in ("num_args", "is_int", "ctx") and (value is not None or needs_value):
            options[name] = value
    if node.op in _TAKE_A_LIST:
        return lambda inputs: function(list(inputs), **options)
    return lambda inputs: function(*inputs, **options)
