"""MXNet's JSON format for graphs."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from typing import Any

from numbagrad.io.files import PathLike
from numbagrad.mxnet.base import as_mxnet_error
from numbagrad.mxnet.symbol.attributes import ANNOTATIONS, stored_key
from numbagrad.mxnet.symbol.graph import MAX_OUTPUTS, Graph, NodeEntry, SymbolNode
from numbagrad.mxnet.versions import VERSIONS

FORMAT_VERSION = 1  # of our own nodes. A graph that has any says so in its setting "numbagrad"
MAX_BYTES = 256 << 20


def _version_number(series: str) -> int:
    major, minor, patch = map(int, VERSIONS[series].number.split("."))
    return 10000 * major + 100 * minor + patch


def _has_own_nodes(graph: Graph) -> bool:
    return any(node.is_own or any(map(_has_own_nodes, node.subgraphs)) for node in graph._nodes())


def _described(graph: Graph) -> dict[str, Any]:
    # MXNet tells variables apart by their nodes, so those of one name become one.
    stored: list[dict[str, Any]] = []
    places: dict[SymbolNode | str, int] = {}

    def triples(entries: Sequence[NodeEntry]) -> list[list[int]]:
        return [[places[node.name if node.is_variable else node], number, 0] for node, number in entries]

    for node in graph._nodes():
        if places.setdefault(node.name if node.is_variable else node, len(stored)) == len(stored):
            attrs = {"attrs": dict(sorted(node.attrs.items()))} if node.attrs else {}
            subgraphs = {"subgraphs": list(map(_described, node.subgraphs))} if node.subgraphs else {}
            stored.append({"op": node.op, "name": node.name, **attrs, "inputs": triples(node.inputs), **subgraphs})
    variables = [place for key, place in places.items() if isinstance(key, str)]
    return {"nodes": stored, "arg_nodes": variables, "heads": triples(graph._heads)}


def write(graph: Graph) -> str:
    semantics = graph._semantics()
    settings = {"mxnet_version": _version_number(semantics["mxnet_version"])}
    is_own = _has_own_nodes(graph)
    if semantics["np_shape"] or is_own:
        settings["is_np_shape"] = int(semantics["np_shape"])
    if is_own:
        settings["numbagrad"] = FORMAT_VERSION
    attrs = {name: ["int", value] for name, value in settings.items()}
    return json.dumps({**_described(graph), "attrs": attrs}, indent=1)


def _entries(triples: Any, earlier: Sequence[SymbolNode]) -> list[NodeEntry]:
    entries = []
    for triple in triples:
        match triple:
            case [int(node), int(number), *_] if 0 <= node < len(earlier) and 0 <= number < MAX_OUTPUTS:
                entries.append(NodeEntry(earlier[node], number))
            case _:
                raise ValueError(f"{triple!r:.40} names no output of an earlier node")
    return entries


def _upgrade(node: SymbolNode) -> None:
    """Old files leave the states out, and keep an input's annotations on the operator, as in "weight_lr_mult"."""
    if node.record is not None:
        names, states = node.record.input_names(node.attributes), node.record.state_names(node.attributes)
        if list(names[len(node.inputs) :]) == list(states):
            node.inputs = [*node.inputs, *(NodeEntry(SymbolNode("null", f"{node.name}_{k}"), 0) for k in states)]
    for name, (source, _) in zip(node.input_names, node.inputs, strict=True):
        for key in ANNOTATIONS:
            if source.is_variable and f"{name}_{key}" in node.attrs:
                source.attrs[stored_key(key)] = node.attrs.pop(f"{name}_{key}")
                node.options.pop(f"{name}_{key}")


def _node(stored: Any, earlier: Sequence[SymbolNode], settings: dict[str, Any]) -> SymbolNode:
    match stored:
        case {"op": str(op), "name": str(name), "inputs": list(inputs)}:
            attrs: dict[str, str] = {}
            for part in (stored.get(key, {}) for key in ("param", "attr", "attrs")):  # as the spelling changed
                if not isinstance(part, dict) or not all(isinstance(value, str) for value in part.values()):
                    raise ValueError(f"the attributes of node {name!r} are not strings")
                attrs |= {stored_key(key): value for key, value in part.items()}
            try:
                subgraphs = tuple(_graph(each, settings) for each in stored.get("subgraphs", ()))
                node = SymbolNode(op, name, attrs, _entries(inputs, earlier), subgraphs)
                if not (node.is_own or (node.record and node.record.takes_text)):  # the latter may be registered later
                    _upgrade(node)
                    node.outputs, node.states  # noqa: B018 (so that attributes which make no sense are found now)
            except (TypeError, LookupError, OverflowError) as error:
                raise ValueError(f"the attributes of node {name!r} do not fit {op}: {error}") from None
            return node
    raise ValueError(f"node {len(earlier)} lacks its op, name or inputs")


def _graph(stored: Any, settings: dict[str, Any]) -> Graph:
    match stored:
        case {"nodes": list(listed), "heads": [_, *_] as heads}:
            nodes: list[SymbolNode] = []
            for each in listed:
                nodes.append(_node(each, nodes, settings))
            return Graph(_entries(heads, nodes), settings)
    raise ValueError("it has no nodes and heads")


def _parsed(text: str | bytes) -> Graph:
    if len(text) > MAX_BYTES:
        raise ValueError(f"it is longer than {MAX_BYTES >> 20} MiB")
    stored = json.loads(text)
    settings = stored.get("attrs", {}) if isinstance(stored, dict) else {}
    if not isinstance(settings, dict) or not all(isinstance(each, list) and each for each in settings.values()):
        raise ValueError("its attributes are damaged")
    if (version := settings.get("numbagrad", [FORMAT_VERSION])[-1]) != FORMAT_VERSION:
        raise ValueError(f"it has version {version}, and this numbagrad reads version {FORMAT_VERSION}")
    return _graph(stored, {"mxnet_version": ["int", _version_number("1.9")], **settings})


def read(text: str | bytes, origin: str = "the text") -> Graph:
    try:
        return _parsed(text)
    except (ValueError, RecursionError) as error:
        raise as_mxnet_error(ValueError(f"cannot read {origin} as an exported graph: {error}")) from None


def read_file(path: PathLike) -> Graph:
    with open(path, "rb") as file:
        return read(file.read(MAX_BYTES + 1), repr(os.fsdecode(path)))
