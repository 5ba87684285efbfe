"""`mxnet.viz`: a Symbol as a table, or as a drawing."""

from __future__ import annotations

import json
import math
import re
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from numbagrad.mxnet.symbol import Symbol

__all__ = ["plot_network", "print_summary"]

_Node = dict[str, Any]
_Entry = tuple[int, int]  # the numbers of a node and of its output

_PARAMETER = re.compile(r"(.*_)?(weight|bias|beta|gamma|parameters|(moving|running)_(mean|var))")
_DETAILS = ("op_type", "act_type", "pool_type", "kernel", "stride", "num_filter", "num_hidden")
_COLOURS = {
    "null": "#8dd3c7",
    **dict.fromkeys(("Convolution", "Deconvolution", "FullyConnected"), "#fb8072"),
    **dict.fromkeys(("Activation", "LeakyReLU"), "#ffffb3"),
    "BatchNorm": "#bebada",
    "Pooling": "#80b1d3",
    **dict.fromkeys(("Concat", "Flatten", "Reshape"), "#fdb462"),
}


def _nodes(symbol: Any) -> list[_Node]:
    if not isinstance(symbol, Symbol):
        raise TypeError(f"expected a Symbol, got {type(symbol).__name__}")
    return json.loads(symbol.tojson())["nodes"]


def _inferred(symbol: Any, nodes: Sequence[_Node], method: str, given: Mapping[str, Any] | None) -> dict[_Entry, Any]:
    """The shape or the dtype of each output of each node, or nothing if nothing is given."""
    if given is None:
        return {}
    internals = symbol.get_internals()
    found = getattr(internals, method)(**given)[1]
    if found is None:
        raise ValueError(f"{method} needs more than {dict(given)}")
    # Both graphs list their nodes in the order in which they are computed.
    heads = json.loads(internals.tojson())["heads"]
    return {(source, output): each for (source, output, *_), each in zip(heads, found, strict=True)}


def _is_parameter(node: _Node, inputs: Mapping[str, Any] | None) -> bool:
    return node["op"] == "null" and node["name"] not in (inputs or ()) and bool(_PARAMETER.fullmatch(node["name"]))


def _per_sample(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape[1:]))


def print_summary(
    symbol: Any,
    shape: Mapping[str, Any] | None = None,
    line_length: int = 120,
    positions: Sequence[float] = (0.44, 0.64, 0.74, 1.0),
) -> None:
    """A row for each operator. With the inputs' `shape`, it has the output's, and the number of learned parameters.

    `positions` are where the columns end, in characters or as fractions of the line.
    """
    nodes = _nodes(symbol)
    shapes, states = _inferred(symbol, nodes, "infer_shape", shape), set(symbol.list_auxiliary_states())
    ends = [int(each * (line_length if positions[-1] <= 1 else 1)) for each in positions]
    uncounted = {
        number: math.prod(shapes[number, 0]) if shapes else 0
        for number, node in enumerate(nodes)
        if _is_parameter(node, shape) and node["name"] not in states
    }
    total = sum(uncounted.values())

    def line(*fields: Any) -> str:
        text = ""
        for field, end in zip(fields, ends, strict=True):
            text = f"{text}{field}"[:end].ljust(end)
        return text

    rows = []
    for number, node in enumerate(nodes):
        if node["op"] != "null" or not number:
            sources = [source for source, *_ in node["inputs"]]
            names = [nodes[k]["name"] for k in sources if nodes[k]["op"] != "null" or not k] or [""]
            count = sum(uncounted.pop(source, 0) for source in sources)  # a shared one, at its first use
            first = line(f"{node['name']}({node['op']})", _per_sample(shapes.get((number, 0), ())), count, names[0])
            rows.append("\n".join([first, *(line("", "", "", name) for name in names[1:])]))
    thin, thick = "_" * line_length, "=" * line_length
    heading = line("Layer (type)", "Output Shape", "Param #", "Previous Layer")
    print(thin, heading, thick, f"\n{thin}\n".join(rows), thick, f"Total params: {total}", thin, sep="\n")


def _label(node: _Node) -> str:
    attributes = node.get("attrs", {})
    details = [re.sub(r",\s*(?=\d)", "x", attributes[key]).strip("([,])") for key in _DETAILS if key in attributes]
    return f"{node['op']}\n{', '.join(details)}" if details else node["name"]


def plot_network(
    symbol: Any,
    title: str = "plot",
    save_format: str = "pdf",
    shape: Mapping[str, Any] | None = None,
    dtype: Mapping[str, Any] | None = None,
    node_attrs: Mapping[str, str] | None = None,
    hide_weights: bool = True,
) -> Any:
    """A `graphviz.Digraph`. With the inputs' `shape` or `dtype`, each edge is labelled with its own."""
    try:
        from graphviz import Digraph  # type: ignore[import-not-found,import-untyped,unused-ignore]
    except ImportError:
        raise ImportError("plot_network needs the package graphviz") from None
    nodes = _nodes(symbol)
    shapes, types = _inferred(symbol, nodes, "infer_shape", shape), _inferred(symbol, nodes, "infer_type", dtype)
    if repeated := [name for name, count in Counter(node["name"] for node in nodes).items() if count > 1]:
        message = f"There are multiple variables with the same name in your graph, drawn as one: {', '.join(repeated)}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    drawing = Digraph(name=title, format=save_format)
    shown = {number: node for number, node in enumerate(nodes) if not (hide_weights and _is_parameter(node, shape))}
    for node in shown.values():
        looks = {"shape": "oval" if node["op"] == "null" else "box", "fillcolor": _COLOURS.get(node["op"], "#fccde5")}
        drawing.node(node["name"], _label(node), **{"style": "filled", **looks, **(node_attrs or {})})
        for source, output, *_ in node["inputs"]:
            if source in shown:
                label = _per_sample(shapes.get((source, output), ()))
                label += f"({types[source, output].__name__})" if types else ""
                drawing.edge(node["name"], shown[source]["name"], label, dir="back", arrowtail="open")
    return drawing
