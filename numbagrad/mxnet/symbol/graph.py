"""A graph of named operators, and what can be read off it without running anything."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array
from numbagrad.mxnet.records import Attributes, Record, by_op, numbered
from numbagrad.mxnet.symbol.attributes import ANNOTATIONS, parse

MAX_OUTPUTS = 1 << 16
NodeFunction = Callable[[Sequence[Array]], Any]  # runs a node on its inputs


@dataclass(eq=False, repr=False)
class SymbolNode:
    """A variable, or a call of an operator."""

    op: str  # "null" for a variable
    name: str
    attrs: dict[str, str] = field(default_factory=dict)
    inputs: Sequence[NodeEntry] = ()
    subgraphs: Sequence[Graph] = ()  # the bodies of a loop or a branch

    @property
    def is_variable(self) -> bool:
        return self.op == "null"

    @property
    def is_own(self) -> bool:
        """Whether it is in our own format, which `calls` describes, and not in MXNet's."""
        return "." in self.op

    @property
    def record(self) -> Record | None:
        return by_op.get(self.op)

    @cached_property
    def options(self) -> dict[str, Any]:
        """The attributes that the operator sees."""
        given = {key: text for key, text in self.attrs.items() if not (key.startswith("__") or key in ANNOTATIONS)}
        is_text = self.record is not None and self.record.takes_text
        options: dict[str, Any] = {key: text if is_text else parse(text) for key, text in given.items()}
        return options | ({"subgraphs": self.subgraphs} if self.subgraphs else {})

    @cached_property
    def attributes(self) -> Attributes:
        """The options with their defaults, for the record's rules."""
        if (record := self.record) is None:
            return self.options
        return record.attributes(
            {k: value for k, value in self.options.items() if value is not None or record.keeps_none(k)}
        )

    @cached_property
    def input_names(self) -> Sequence[str]:
        """One for each of `inputs`."""
        names = self.record.input_names(self.attributes, len(self.inputs)) if self.record else []
        return [*names, *(f"arg{number}" for number in range(len(names), len(self.inputs)))][: len(self.inputs)]

    @cached_property
    def output_names(self) -> Sequence[str]:
        """Of those that users see."""
        count = self.attrs.get("num_outputs", "1")
        if count.isdecimal() and int(count) > MAX_OUTPUTS:
            raise ValueError(f"node {self.name!r} has more than {MAX_OUTPUTS} outputs")
        if self.record is not None:
            return self.record.output_names(self.attributes)
        return numbered(int(count) if count.isdecimal() else 1)({})

    @property
    def outputs(self) -> list[NodeEntry]:
        return [NodeEntry(self, number) for number in range(len(self.output_names))]

    @property
    def states(self) -> list[NodeEntry]:
        """The inputs that it updates."""
        names = self.record.state_names(self.attributes) if self.record else ()
        return (
            [entry for name, entry in zip(self.input_names, self.inputs, strict=True) if name in names] if names else []
        )


class NodeEntry(NamedTuple):
    """One output of a node."""

    node: SymbolNode
    number: int

    @property
    def name(self) -> str:
        if self.node.is_variable:
            return self.node.name
        names = self.node.output_names
        return f"{self.node.name}_{names[self.number] if self.number < len(names) else f'output{self.number}'}"


def in_order(heads: Sequence[NodeEntry], is_boundary: Callable[[SymbolNode], bool] | None = None) -> list[SymbolNode]:
    """All nodes that `heads` need, each after its inputs. The inputs of a boundary are not followed."""
    ordered: dict[SymbolNode, None] = {}
    pending = [(output.node, False) for output in reversed(heads)]
    while pending:
        node, is_ready = pending.pop()
        if is_ready or (is_boundary is not None and is_boundary(node)):
            ordered[node] = None
        elif node not in ordered:
            pending += [(node, True), *((entry.node, False) for entry in reversed(node.inputs))]
    return list(ordered)


def rebuilt(
    heads: Sequence[NodeEntry], replacements: Mapping[NodeEntry, NodeEntry], skipped: Sequence[str] = ()
) -> list[NodeEntry]:
    """A copy of the graph, with other entries in some places. Those are not copied.

    The outputs of the `skipped` operators are replaced by their inputs.
    """
    copies: dict[SymbolNode, SymbolNode] = {}

    def new(entry: NodeEntry) -> NodeEntry:
        if entry in replacements:
            return replacements[entry]
        copy = copies[entry.node]
        return copy.inputs[entry.number] if copy.op in skipped else NodeEntry(copy, entry.number)

    replaced = {entry.node for entry in replacements}
    for node in in_order(heads, replaced.__contains__):
        if node not in replaced:
            copies[node] = replace(node, attrs=dict(node.attrs), inputs=list(map(new, node.inputs)))
    return list(map(new, heads))


class Graph:
    """Some outputs of a graph. Variables of one name are one variable.

    `attrs` are the settings of the file that it came from. A graph that was built here has none.
    """

    def __init__(self, heads: Sequence[NodeEntry], attrs: dict[str, Any] | None = None) -> None:
        self._heads, self._attrs = list(heads), attrs or {}

    def _nodes(self) -> list[SymbolNode]:
        return in_order(self._heads)

    def _variable_nodes(self) -> list[SymbolNode]:
        return [node for node in self._nodes() if node.is_variable]

    def _setting(self, name: str) -> Any:
        return self._attrs.get(name, [None, None])[-1]

    def _semantics(self) -> dict[str, Any]:
        """The modes that it runs in: those in which its file was written, or else the present ones."""
        if not isinstance(number := self._setting("mxnet_version"), int):
            return {"mxnet_version": modes.mxnet_version, "np_shape": modes.np_shape}
        return {"mxnet_version": "2.0" if number >= 20000 else "1.9", "np_shape": bool(self._setting("is_np_shape"))}

    def list_outputs(self) -> list[str]:
        return [output.name for output in self._heads]

    def list_inputs(self) -> list[str]:
        return list(dict.fromkeys(node.name for node in self._variable_nodes()))

    def list_auxiliary_states(self) -> list[str]:
        """The variables that are not learned, such as running statistics."""
        nodes = self._nodes()
        states = {entry.node for node in nodes for entry in node.states}
        names = {node.name for node in nodes if node in states or "__aux__" in node.attrs}
        return list(dict.fromkeys(node.name for node in nodes if node.is_variable and node.name in names))

    def list_arguments(self) -> list[str]:
        states = set(self.list_auxiliary_states())
        return [name for name in self.list_inputs() if name not in states]


def settings_of(graphs: Sequence[Graph]) -> dict[str, Any]:
    """For a graph that is built on these."""
    return next((graph._attrs for graph in graphs if graph._attrs), {})
