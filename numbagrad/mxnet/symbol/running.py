"""Runs a Symbol on arrays."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from numbagrad.base import trees
from numbagrad.base.modes import Switch
from numbagrad.core.arrays import Array
from numbagrad.mxnet.base import as_mxnet_error
from numbagrad.mxnet.symbol import calls, foreign
from numbagrad.mxnet.symbol.graph import NodeEntry, Symbol, SymbolNode


def _node_error(node: SymbolNode, error: Exception) -> Exception:
    return as_mxnet_error(ValueError(f"node {node.name!r} ({node.op}): {error}"))


class Executor:
    """Runs the nodes in order. Making one checks that every operator is known."""

    def __init__(self, symbol: Symbol) -> None:
        self._symbol, self._nodes = symbol, symbol._nodes()
        self._is_ours = symbol._setting("numbagrad") is not None
        self._functions = {}
        for node in self._nodes:
            try:
                if not node.is_variable:
                    self._functions[node] = (calls if self._is_ours else foreign).function_for(node)
            except (KeyError, TypeError, ValueError, OverflowError, RecursionError) as error:
                raise _node_error(node, error) from None
        self._last_reader = {entry.node: node for node in self._nodes for entry in node.inputs}
        self._last_reader |= dict.fromkeys([output.node for output in symbol._heads])  # type: ignore[arg-type]

    def __reduce__(self) -> tuple[Any, ...]:
        return Executor, (self._symbol,)

    def __call__(self, variables: Mapping[str, Array]) -> list[Any]:
        """As the version that wrote the graph, and with its semantics of shapes."""
        is_second_version = isinstance(number := self._symbol._setting("mxnet_version"), int) and number >= 20000
        np_shape = bool(self._symbol._setting("is_np_shape"))
        with Switch(mxnet_version="2.0" if is_second_version else "1.9", np_shape=np_shape):
            return self._run_nodes(variables)

    def _run_nodes(self, variables: Mapping[str, Array]) -> list[Any]:
        values: dict[SymbolNode, list[Any]] = {}

        def value_of(entry: NodeEntry) -> Any:
            if entry.number >= len(values[entry.node]):
                raise _node_error(entry.node, ValueError(f"it has no output {entry.number}"))
            return values[entry.node][entry.number]

        for node in self._nodes:
            inputs = list(map(value_of, node.inputs))
            try:
                result = (
                    self._with_fixed_sizes_checked(node, variables[node.name])
                    if node.is_variable
                    else self._functions[node](inputs)
                )
            except (AttributeError, IndexError, TypeError, ValueError) as error:
                raise _node_error(node, error) from error
            values[node] = [x for x in trees.flatten(result, trees.is_opaque)[0] if isinstance(x, Array)]
            for entry in node.inputs:  # so that inference needs the memory of a layer, not of all
                if self._last_reader[entry.node] is node:
                    values.pop(entry.node, None)
        return list(map(value_of, self._symbol._heads))

    @staticmethod
    def _with_fixed_sizes_checked(node: SymbolNode, x: Array) -> Array:
        if "__fixed_sizes__" in node.attrs:
            sizes = foreign.parse(node.attrs["__fixed_sizes__"])
            if len(sizes) != x.ndim or any(size not in (-1, got) for size, got in zip(sizes, x.shape, strict=True)):
                raise ValueError(f"the exported code read its input's shape, so it needs {sizes}; got {x.shape}")
        return x
