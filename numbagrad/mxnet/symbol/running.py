"""Runs a graph on arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from numbagrad.base.modes import Switch
from numbagrad.core.arrays import Array
from numbagrad.mxnet.shape_rules import is_complete
from numbagrad.mxnet.symbol.attributes import parse
from numbagrad.mxnet.symbol.functions import function_for, naming_in_errors
from numbagrad.mxnet.symbol.graph import Graph, NodeEntry, NodeFunction, SymbolNode
from numbagrad.mxnet.symbol.inference import ShapeInference, open_shape

Watcher = Callable[[SymbolNode, list[Any], list[Any]], None]  # gets each node, with its inputs and its outputs


class Runner:
    """Runs the nodes in order. Making one checks that every operator is known."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._nodes, self._semantics = graph, graph._nodes(), graph._semantics()
        self._functions: dict[SymbolNode, NodeFunction] = {}
        self._open: list[SymbolNode] = []  # those whose shapes depend on the rest of the graph
        for node in self._nodes:
            with naming_in_errors(node):
                if not node.is_variable:
                    self._functions[node] = function_for(node)
                    self._open += [node] if open_shape(node, self._semantics["np_shape"]) else []
        self._last_reader = {entry.node: node for node in self._nodes for entry in node.inputs}
        self._last_reader |= dict.fromkeys([output.node for output in graph._heads])  # type: ignore[arg-type]

    def __reduce__(self) -> tuple[Any, ...]:
        return Runner, (self._graph,)

    def __call__(self, variables: Mapping[str, Array], watcher: Watcher | None = None) -> list[Any]:
        with Switch(**self._semantics):
            functions = self._functions | self._closed(variables) if self._open else self._functions
            values: dict[SymbolNode, list[Any]] = {}

            def value_of(entry: NodeEntry) -> Any:
                if entry.number >= len(values[entry.node]):
                    with naming_in_errors(entry.node):
                        raise ValueError(f"it has no output {entry.number}")
                return values[entry.node][entry.number]

            for node in self._nodes:
                inputs = list(map(value_of, node.inputs))
                with naming_in_errors(node):
                    values[node] = (
                        [_checked(node, variables[node.name])] if node.is_variable else functions[node](inputs)
                    )
                if watcher is not None:
                    watcher(node, inputs, values[node])
                for entry in node.inputs:  # so that inference needs the memory of a layer, not of all
                    if self._last_reader[entry.node] is node:
                        values.pop(entry.node, None)
            return list(map(value_of, self._graph._heads))

    def _closed(self, variables: Mapping[str, Array]) -> dict[SymbolNode, NodeFunction]:
        inference = ShapeInference(self._graph, {name: x.shape for name, x in variables.items()})
        shapes = {node: inference.of(NodeEntry(node, 0)) for node in self._open}
        for node, shape in shapes.items():
            if not is_complete(shape):
                with naming_in_errors(node):
                    raise ValueError(f"its shape {shape} has a size that does not follow from the graph")
        return {node: function_for(node, shape=shape) for node, shape in shapes.items()}


def _checked(variable: SymbolNode, x: Array) -> Array:
    if "__fixed_sizes__" in variable.attrs:
        sizes = parse(variable.attrs["__fixed_sizes__"])
        if len(sizes) != x.ndim or any(size not in (-1, got) for size, got in zip(sizes, x.shape, strict=True)):
            raise ValueError(f"the exported code read its input's shape, so it needs {sizes}; got {x.shape}")
    return x
