"""Symbol: some outputs of a graph of named operators, and MXNet's JSON format for it."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from numbagrad.core.arrays import Array
from numbagrad.io.files import PathLike, replacing
from numbagrad.mxnet.base import as_mxnet_error, not_supported
from numbagrad.mxnet.unsupported import SYMBOLS

FORMAT_VERSION = 1  # of the graphs that `export` writes, in the attribute "numbagrad"
MAX_BYTES, MAX_OUTPUTS = 256 << 20, 1 << 16
NodeFunction = Callable[[Sequence[Array]], Any]  # runs a node on its inputs


@dataclass(eq=False)
class SymbolNode:
    """A variable, or a call of an operator."""

    op: str  # "null" for a variable
    name: str
    attrs: dict[str, str] = field(default_factory=dict)
    inputs: Sequence[NodeEntry] = ()

    @property
    def is_variable(self) -> bool:
        return self.op == "null"

    @property
    def output_count(self) -> int:
        """Of those that `get_internals` shows."""
        count = self.attrs.get("num_outputs", "1")
        return min(int(count), MAX_OUTPUTS) if count.isdecimal() else 1


class NodeEntry(NamedTuple):
    """One output of a node."""

    node: SymbolNode
    number: int

    @property
    def name(self) -> str:
        if self.node.is_variable:
            return self.node.name
        return f"{self.node.name}_output{self.number if self.node.output_count > 1 else ''}"


class Symbol:
    """A loaded graph. It can be cut and run, through SymbolBlock or Module, but not built on."""

    def __init__(self, heads: Sequence[NodeEntry], attrs: dict[str, Any] | None = None) -> None:
        self._heads, self._attrs = list(heads), attrs or {}

    def _nodes(self) -> list[SymbolNode]:
        """All that the outputs need, each after its inputs."""
        ordered: dict[SymbolNode, None] = {}
        pending = [(output.node, False) for output in reversed(self._heads)]
        while pending:
            node, is_ready = pending.pop()
            if is_ready:
                ordered[node] = None
            elif node not in ordered:
                pending += [(node, True), *((entry.node, False) for entry in reversed(node.inputs))]
        return list(ordered)

    def _setting(self, name: str) -> Any:
        return self._attrs.get(name, [None, None])[-1]

    @property
    def name(self) -> str | None:
        return self._heads[0].node.name if len({output.node for output in self._heads}) == 1 else None

    def __repr__(self) -> str:
        return f"<Symbol {self.name or 'group [' + ', '.join(output.node.name for output in self._heads) + ']'}>"

    def __len__(self) -> int:
        return len(self._heads)

    def __iter__(self) -> Iterator[Symbol]:
        return (self[number] for number in range(len(self)))

    def __getitem__(self, index: int | slice | str) -> Symbol:
        if isinstance(index, str):
            if index not in (names := self.list_outputs()):
                raise ValueError(f"there is no output named {index!r}; list_outputs() has the names")
            index = names.index(index)
        return Symbol(self._heads[index] if isinstance(index, slice) else [self._heads[index]], self._attrs)

    def get_internals(self) -> Symbol:
        """Every variable, and every operator's outputs."""
        return Symbol([NodeEntry(node, k) for node in self._nodes() for k in range(node.output_count)], self._attrs)

    def get_children(self) -> Symbol | None:
        inputs = [entry for output in self._heads for entry in output.node.inputs]
        return Symbol(inputs, self._attrs) if inputs else None

    def list_outputs(self) -> list[str]:
        return [output.name for output in self._heads]

    def list_inputs(self) -> list[str]:
        return list(dict.fromkeys(node.name for node in self._nodes() if node.is_variable))

    def list_auxiliary_states(self) -> list[str]:
        """The variables that are not learned, such as running statistics."""
        nodes = self._nodes()
        states = {entry.node for node in nodes if "BatchNorm" in node.op for entry in node.inputs[3:]}
        return [node.name for node in nodes if node.is_variable and (node in states or "__aux__" in node.attrs)]

    def list_arguments(self) -> list[str]:
        states = set(self.list_auxiliary_states())
        return [name for name in self.list_inputs() if name not in states]

    def attr(self, key: str) -> str | None:
        return self.list_attr().get(key)

    def list_attr(self) -> dict[str, str]:
        return dict(self._heads[0].node.attrs)

    def attr_dict(self) -> dict[str, dict[str, str]]:
        return {node.name: dict(node.attrs) for node in self._nodes() if node.attrs}

    def tojson(self) -> str:
        numbers = {node: number for number, node in enumerate(self._nodes())}

        def triples(entries: Sequence[NodeEntry]) -> list[list[int]]:
            return [[numbers[node], number, 0] for node, number in entries]

        nodes = [{"op": n.op, "name": n.name, "attrs": n.attrs, "inputs": triples(n.inputs)} for n in numbers]
        variables = [number for node, number in numbers.items() if node.is_variable]
        graph = {"nodes": nodes, "arg_nodes": variables, "heads": triples(self._heads), "attrs": self._attrs}
        return json.dumps(graph, indent=1)

    def save(self, fname: PathLike) -> None:
        with replacing(os.fsdecode(fname)) as temporary:
            Path(temporary).write_text(self.tojson(), encoding="utf-8")

    def _refuse(self, *_: Any, **__: Any) -> Any:
        raise not_supported(f"{SYMBOLS}; run a loaded graph with SymbolBlock or Module")

    __call__ = __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __neg__ = _refuse
    bind = simple_bind = eval = infer_shape = infer_type = _refuse


def var(name: str, *_: Any, **__: Any) -> Symbol:
    """Names an input of a loaded graph. Its shape and dtype come from the data."""
    return Symbol([NodeEntry(SymbolNode("null", name), 0)])


def Group(symbols: Sequence[Symbol]) -> Symbol:
    attrs = next((symbol._attrs for symbol in symbols if symbol._attrs), None)
    return Symbol([output for symbol in symbols for output in symbol._heads], attrs)


def _entries(triples: Any, earlier: Sequence[SymbolNode]) -> list[NodeEntry]:
    entries = []
    for triple in triples:
        match triple:
            case [int(node), int(number), *_] if 0 <= node < len(earlier) and 0 <= number < MAX_OUTPUTS:
                entries.append(NodeEntry(earlier[node], number))
            case _:
                raise ValueError(f"{triple!r:.40} names no output of an earlier node")
    return entries


def _node(stored: Any, earlier: Sequence[SymbolNode]) -> SymbolNode:
    match stored:
        case {"op": str(op), "name": str(name), "inputs": list(inputs)}:
            attrs: dict[str, str] = {}
            for part in (stored.get(key, {}) for key in ("param", "attr", "attrs")):  # as the spelling changed
                if not isinstance(part, dict) or not all(isinstance(value, str) for value in part.values()):
                    raise ValueError(f"the attributes of node {name!r} are not strings")
                attrs |= part
            node = SymbolNode(op, name, attrs, _entries(inputs, earlier))
            if op == "BatchNorm" and len(inputs) == 3:  # old files leave the running statistics out
                node.inputs = [
                    *node.inputs,
                    *(NodeEntry(SymbolNode("null", f"{name}_moving_{k}"), 0) for k in ("mean", "var")),
                ]
            return node
    raise ValueError(f"node {len(earlier)} lacks its op, name or inputs")


def _parsed(text: str | bytes) -> Symbol:
    if len(text) > MAX_BYTES:
        raise ValueError(f"it is longer than {MAX_BYTES >> 20} MiB")
    match json.loads(text):
        case {"nodes": list(stored), "heads": [_, *_] as heads} as graph:
            nodes: list[SymbolNode] = []
            for each in stored:
                nodes.append(_node(each, nodes))
            attrs = graph.get("attrs", {})
            if not isinstance(attrs, dict) or not all(isinstance(each, list) and each for each in attrs.values()):
                raise ValueError("its attributes are damaged")
            symbol = Symbol(_entries(heads, nodes), attrs)
            if (version := symbol._setting("numbagrad")) not in (None, FORMAT_VERSION):
                raise ValueError(f"it has version {version}, and this numbagrad reads version {FORMAT_VERSION}")
            return symbol
    raise ValueError("it has no nodes and heads")


def _read(text: str | bytes, origin: str) -> Symbol:
    try:
        return _parsed(text)
    except (ValueError, RecursionError) as error:
        raise as_mxnet_error(ValueError(f"cannot read {origin} as an exported graph: {error}")) from None


def load_json(json_str: str) -> Symbol:
    return _read(json_str, "the text")


def load(fname: PathLike) -> Symbol:
    with open(fname, "rb") as file:
        return _read(file.read(MAX_BYTES + 1), repr(os.fsdecode(fname)))
