"""`HybridBlock.export`: in MXNet's format if the block runs on symbols, and else as a recording of its calls."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping
from typing import Any

from numbagrad import ops
from numbagrad.autograd.tape import Mode
from numbagrad.base import trees
from numbagrad.base.deferred import NeedsValue
from numbagrad.base.layout import ArraySpec, Layout, Shape
from numbagrad.base.modes import Switch
from numbagrad.core.arrays import Array, alias
from numbagrad.gluon.block import Block
from numbagrad.graph.tracing import Tracer
from numbagrad.io.files import PathLike
from numbagrad.mxnet import files
from numbagrad.mxnet.symbol.graph import NodeEntry, SymbolNode, rebuilt
from numbagrad.mxnet.symbol.inference import ShapeInference
from numbagrad.mxnet.symbol.recording import Example, arguments_like, record
from numbagrad.mxnet.symbol.symbol import Group, Symbol, var


def on_variables(block: Block, example: Example) -> tuple[Symbol, dict[str, ArraySpec]]:
    """The block's graph for prediction, in which parameters go by their keys; and the specs of its inputs, by name."""
    specs: dict[str, ArraySpec] = {}

    def variable(name: str, kind: Any, spec: ArraySpec) -> Symbol:
        specs[name] = spec
        return kind._dialect.symbol._of(var(name))

    inputs, options = arguments_like(example, variable)
    with Mode(False, False), Switch(is_exporting=True):
        outputs = block.forward(*inputs, **options)
    graph = Group([each for each in trees.flatten(outputs, trees.is_opaque)[0] if each is not None])
    renamed = {}
    for key, parameter in reversed(block.collect_params().items()):
        (entry,) = parameter.var()._heads
        is_constant = {} if parameter._is_differentiable else {"__differentiable__": "0"}
        renamed[entry] = NodeEntry(SymbolNode("null", key, entry.node.attrs | is_constant), 0)
    return Symbol(rebuilt(graph._heads, renamed)), specs


def _output_shapes(block: Block, example: Example) -> list[Shape] | None:
    """On arrays. None if the block's Python needs their values."""
    tracer = Tracer()
    inputs, options = arguments_like(example, lambda _, kind, spec: alias(tracer.placeholder(Layout(spec)), kind))
    try:
        with Mode(False, False):
            outputs = tracer.trace(lambda: block.forward(*inputs, **options))
    except NeedsValue:
        return None
    return [x.shape for x in trees.flatten(outputs, trees.is_opaque)[0] if isinstance(x, Array)]


def _as_symbol(block: Block, example: Example, parameters: Mapping[str, Any]) -> tuple[Symbol, dict[str, Array]]:
    """Raises unless the code means the same on symbols, where `+` does not broadcast, for example."""
    graph, specs = on_variables(block, example)
    stored = {name: next(iter(parameters[name]._all().values())) for name in graph.list_inputs() if name not in specs}
    specs |= {name: x._layout.spec for name, x in stored.items()}
    inference = ShapeInference(
        graph, {k: each.shape for k, each in specs.items()}, {k: each.dtype for k, each in specs.items()}
    )
    found, wanted = list(map(inference.of, graph._heads)), _output_shapes(block, example)
    for got, shape in zip(found, wanted, strict=True) if wanted is not None else ():
        if got is not None and (
            len(got) != len(shape) or any(type(b) is int and a != b for a, b in zip(got, shape, strict=True))
        ):
            raise ValueError(f"an output has shape {got} on symbols, and {shape} on arrays")
    return graph, {name: ops.stop_gradient(x) for name, x in stored.items()}


def export_files(block: Block, example: Example, path: PathLike, epoch: int, remove_amp_cast: bool) -> tuple[str, str]:
    parameters = block.collect_params()
    try:
        graph, stored = _as_symbol(block, example, parameters)
        obstacle = next((f"{node.name!r} is no operator of MXNet's" for node in graph._nodes() if node.is_own), None)
    except Exception as error:  # whatever a program raises on meeting a symbol
        recording = record(block, parameters, example)
        graph, stored, obstacle = recording.symbol, recording.stored, f"the block fails on symbols: {error}"
    if obstacle:
        logging.getLogger(__name__).warning("export: only numbagrad can read this graph, as %s", obstacle)
    states, used = set(graph.list_auxiliary_states()), set(graph.list_inputs())
    arrays = {f"{'aux' if key in states else 'arg'}:{key}": x for key, x in stored.items() if key in used}
    graph_file, parameter_file = f"{os.fsdecode(path)}-symbol.json", f"{os.fsdecode(path)}-{epoch:04d}.params"
    files.save_parameters(parameter_file, arrays)
    graph.save(graph_file, remove_amp_cast)
    return graph_file, parameter_file
