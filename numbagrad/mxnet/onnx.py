"""`mxnet.onnx`: a graph and its parameters as an ONNX model, through `numbagrad.onnx`."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from numbagrad import ops
from numbagrad.base.dtypes import as_dtype
from numbagrad.base.layout import ArraySpec
from numbagrad.base.on_demand import imported
from numbagrad.core.arrays import Array
from numbagrad.mxnet import files, symbol
from numbagrad.mxnet.binding import complete_shapes
from numbagrad.mxnet.dialects import ND, plain
from numbagrad.mxnet.symbol.graph import Graph
from numbagrad.mxnet.symbol.running import Runner
from numbagrad.mxnet.unsupported import absent

if TYPE_CHECKING:
    from numbagrad.onnx.building import OnnxGraph
    from numbagrad.onnx.exporting import ModelInput, NamedOutputs

__all__ = ["export_model", "get_operator_support"]

_SUFFIXES = {"_state_output$": "1", "_statecell_output$": "2", r"_output(\d*)$": r"\1"}  # of outputs' names

get_operator_support = absent("mxnet.onnx.get_operator_support", "a list of the operators that export; try the export")


def _parameters(params: Any) -> dict[str, Array]:
    if isinstance(params, str | os.PathLike):
        params = files.load_nd(params) or {}
    parts = params if isinstance(params, list | tuple) else [params]
    if not all(isinstance(part, Mapping) for part in parts):
        raise ValueError("export_model: params must be a file or a dict of arrays by name, or a list of two dicts")
    return {re.sub("^(arg|aux):", "", name): ops.asarray(x, device="cpu") for part in parts for name, x in part.items()}


def _labels(graph: Graph) -> set[str]:
    """The variables that only loss heads read, and only for their gradients."""
    uses = [
        (entry.node.name, name == "label" and node.record is not None and node.record.makes_gradient)
        for node in graph._nodes()
        for entry, name in zip(node.inputs, node.input_names, strict=True)
        if entry.node.is_variable
    ]
    return {name for name, is_label in uses if is_label} - {name for name, is_label in uses if not is_label}


def _output_names(graph: Graph) -> list[str]:
    names: list[str] = []
    for name in graph.list_outputs():
        name = next((re.sub(old, new, name) for old, new in _SUFFIXES.items() if re.search(old, name)), name)
        names.append(f"{name}.{len(names)}" if name in names else name)
    return names


def _with_dynamic_axes(function: NamedOutputs, inputs: list[ModelInput], shapes: Any) -> OnnxGraph:
    """In `shapes`, a string names an axis, and None leaves it to vary if the graph lets it."""
    from numbagrad.onnx.exporting import ModelInput, graph_of, record
    from numbagrad.onnx.programs import ExportError
    from numbagrad.onnx.unnamed_axes import InputAxis, varying_groups

    shapes = [(None,) * len(each.spec.shape) for each in inputs] if shapes is None else shapes
    if [len(shape) for shape in shapes] != [len(each.spec.shape) for each in inputs]:
        raise ValueError(f"export_model: dynamic_input_shapes must have as many axes as in_shapes, got {shapes}")
    given = {InputAxis(k, axis): size for k, shape in enumerate(shapes) for axis, size in enumerate(shape)}

    def named(names: Mapping[InputAxis, Any]) -> list[ModelInput]:
        return [
            ModelInput(x.name, x.spec, {at.axis: name for at, name in names.items() if at.input == k})
            for k, x in enumerate(inputs)
        ]

    def runs(sizes: Mapping[InputAxis, int]) -> bool:
        try:
            record(function, named({at: str(size) for at, size in sizes.items()}), {str(n): n for n in sizes.values()})
        except Exception:
            return False
        return True

    names = {at: size for at, size in given.items() if isinstance(size, str)}
    open_sizes = {at: inputs[at.input].spec.shape[at.axis] for at, size in given.items() if size is None}
    groups = [
        dict.fromkeys(group, f"{inputs[group[0].input].name}_{group[0].axis}")
        for group in varying_groups(open_sizes, runs)
    ]
    with suppress(ExportError):
        return graph_of(function, named(names | {at: name for group in groups for at, name in group.items()}))
    model = graph_of(function, named(names))
    for group in groups:  # one that the graph can take, but no model can, stays fixed
        with suppress(ExportError):
            model = graph_of(function, named(names | group))
            names |= group
    return model


def export_model(
    sym: Any,
    params: Any,
    in_shapes: Sequence[Sequence[int]] | None = None,
    in_types: Any = np.float32,
    onnx_file_path: Any = "model.onnx",
    verbose: bool = False,
    dynamic: bool = False,
    dynamic_input_shapes: Sequence[Sequence[int | str | None]] | None = None,
    run_shape_inference: bool = False,
    input_type: Any = None,
    input_shape: Sequence[Sequence[int]] | None = None,
) -> Any:
    """Write a symbol and its parameters, each given as an object or a file, as an ONNX model. Returns its path.

    The model's inputs are the variables that have no parameter, but for the labels of loss heads. With `dynamic`, the
    axes that are None in `dynamic_input_shapes`, by default all, may have any size that the graph can take.
    `input_shape` and `input_type` are the older names of `in_shapes` and `in_types`.
    """
    imported("onnx")
    from numbagrad.onnx import exporting, files as onnx_files

    onnx_files.onnx_package()
    shapes, types = in_shapes if input_shape is None else input_shape, in_types if input_type is None else input_type
    graph = symbol.load(sym) if isinstance(sym, str | os.PathLike) else sym
    if not isinstance(graph, Graph):
        raise ValueError(f"export_model: sym must be a Symbol or the name of its file, got {type(sym).__name__}")
    if dynamic_input_shapes is not None and not dynamic:
        raise ValueError("export_model: dynamic_input_shapes needs dynamic=True")
    parameters = _parameters(params)
    labels = _labels(graph) - set(parameters)
    names = [name for name in dict.fromkeys(graph.list_inputs()) if name not in parameters and name not in labels]
    shapes = list(shapes or ())
    types = list(types) if isinstance(types, list | tuple) else [types] * len(shapes)
    if not len(names) <= len(shapes) == len(types) <= len(names) + len(labels):
        raise ValueError(f"export_model: needs a shape and a type for each of {names}, got {shapes} and {types}")
    specs = [
        ArraySpec(tuple(map(int, shape)), as_dtype(dtype), "cpu") for shape, dtype in zip(shapes, types, strict=True)
    ]
    inputs = [exporting.ModelInput(name, spec, {}) for name, spec in zip(names, specs, strict=False)]
    runner, outputs = Runner(graph), _output_names(graph)

    def function(*arrays: Array) -> dict[str, Any]:
        variables = parameters | dict(zip(names, arrays, strict=True))
        if labels:
            known = complete_shapes(graph, {name: x.shape for name, x in variables.items()}, {}).shapes
            variables |= {name: ops.zeros(known[name]) for name in labels}  # type: ignore[arg-type]
        return dict(zip(outputs, plain(runner({name: ND.wrap(x) for name, x in variables.items()})), strict=True))

    if dynamic:
        model = _with_dynamic_axes(function, inputs, dynamic_input_shapes and dynamic_input_shapes[: len(names)])
    else:
        model = exporting.graph_of(function, inputs)
    onnx_files.write(model, "mxnet_converted_model", parameters, os.fsdecode(onnx_file_path), run_shape_inference)
    if verbose:
        logging.getLogger().info("Exported %s, with the inputs %s and the outputs %s", onnx_file_path, names, outputs)
    return onnx_file_path
