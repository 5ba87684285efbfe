"""Makes the node for a call of an operator on symbols."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array
from numbagrad.mxnet.base import as_mxnet_error
from numbagrad.mxnet.dialects import TUNING
from numbagrad.mxnet.name import NameManager
from numbagrad.mxnet.records import Record
from numbagrad.mxnet.symbol import calls
from numbagrad.mxnet.symbol.attributes import as_text, stored_key
from numbagrad.mxnet.symbol.graph import Graph, NodeEntry, SymbolNode, settings_of


def scoped_annotations(attr: Mapping[str, Any] | None = None) -> dict[str, str]:
    """Those of the attribute scopes that are open, and `attr`."""
    given = {**modes.symbol_attributes, **(attr or {})}
    if hasattr(given.get("__init__"), "dumps"):  # GluonCV gives the initializer itself
        given["__init__"] = given["__init__"].dumps()
    if others := [key for key, value in given.items() if not isinstance(value, str)]:
        raise ValueError(f"the attributes of a symbol must be strings, and {', '.join(others)} is not")
    return {stored_key(key): value for key, value in given.items()}


def only_entry(graph: Graph) -> NodeEntry:
    if len(graph._heads) != 1:
        raise as_mxnet_error(ValueError(f"an input must have one output, and this one has {graph.list_outputs()}"))
    return graph._heads[0]


def _split_arguments(
    record: Record, arguments: Sequence[Any], options: Mapping[str, Any]
) -> tuple[list[Graph], dict[str, Graph], dict[str, Any]]:
    """The inputs that were given by position, those given by name, and the attributes."""
    names = [each.name for each in record.parameters.values() if each.kind <= each.POSITIONAL_OR_KEYWORD]
    placed = {k: value for k, value in enumerate(arguments) if not (value is None or isinstance(value, Graph))}
    if any(isinstance(value, Array) for value in (*arguments, *options.values())):
        raise TypeError("it takes symbols, not arrays; give arrays to `bind`, or use `nd`")
    if any(k >= len(names) for k in placed):
        raise TypeError(f"it takes symbols as its first arguments, got {type(placed[max(placed)]).__name__}")
    named = {name: value for name, value in options.items() if isinstance(value, Graph)}
    attributes = {names[k]: value for k, value in placed.items()}
    attributes |= {name: None for name, value in zip(names, arguments, strict=False) if value is None}
    attributes |= {name: value for name, value in options.items() if name not in named}
    return [each for each in arguments if isinstance(each, Graph)], named, attributes


def _attrs(record: Record, attributes: Mapping[str, Any]) -> dict[str, str]:
    parameters, attrs = record.parameters, {}
    is_open = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    for name, value in attributes.items():
        key, parameter = stored_key("ctx" if name == "device" else name), parameters.get(name)
        if not (is_open or parameter or key.startswith("__") or key == "ctx" or name in TUNING or name == "out"):
            raise TypeError(f"it has no attribute {name!r}")
        if value is not None or record.keeps_none(name):
            attrs[key] = str(value) if record.takes_text else as_text(value)
    return attrs


def _connect(node: SymbolNode, record: Record, placed: list[Graph], named: dict[str, Graph]) -> None:
    """Each input that the call leaves out becomes a variable, such as "fc1_weight"."""
    if record.is_variadic:
        placed, named = [*placed, *named.values()], {}
    names = record.input_names(node.attributes, len(placed))
    if len(placed) > len(names) or not named.keys() <= set(names[len(placed) :]):
        raise TypeError(f"with these attributes its inputs are {list(names)}; got {len(placed)} and {list(named)}")
    for name in names:
        if node.attrs.pop(name, "None") != "None":
            raise TypeError(f"its input {name!r} must be a symbol")
        node.options.pop(name, None)
    inherited = {key: value for key, value in node.attrs.items() if key.startswith("__")}
    given = dict(zip(names, placed, strict=False)) | named
    node.inputs = [
        only_entry(given[name])
        if name in given
        else NodeEntry(SymbolNode("null", f"{node.name}_{name}", {**inherited}), 0)
        for name in names
    ]
    for name, (source, _) in zip(names, node.inputs, strict=True):
        if source.is_variable and name in (record.initializers or ()):
            source.attrs.setdefault("__init__", (record.initializers or {})[name])
    needed = [k for k, each in record.parameters.items() if each.default is each.empty and each.kind.name[:3] != "VAR"]
    if missing := [name for name in needed if name not in names and name not in node.attrs]:
        raise TypeError(f"it needs {', '.join(missing)}")


def operator_node(record: Record, hint: str, arguments: Sequence[Any], options: Mapping[str, Any]) -> Graph:
    """A node in MXNet's format. Unless the options have a `name`, it gets one that starts with `hint`."""
    assert record.op is not None
    options = dict(options)
    name, attrs = (
        NameManager.current.get(options.pop("name", None), hint),
        scoped_annotations(options.pop("attr", None)),
    )
    try:
        placed, named, attributes = _split_arguments(record, arguments, options)
        if "num_args" in record.parameters:
            attributes.setdefault("num_args", len(placed) + len(named))
        node = SymbolNode(record.op, name, {k: v for k, v in attrs.items() if k.startswith("__")})
        node.attrs |= _attrs(record, attributes)
        _connect(node, record, placed, named)
        return Graph(node.outputs, settings_of([*placed, *named.values()]))
    except (TypeError, ValueError) as error:
        raise as_mxnet_error(type(error)(f"sym.{record.function.__name__}: {error}")) from None


def own_node(key: str, arguments: Sequence[Any], options: Mapping[str, Any], output_count: int = 1) -> Graph:
    """A node in our own format, for a call that MXNet's graphs cannot express."""
    options, graphs = dict(options), []
    name = NameManager.current.get(options.pop("name", None), key.rpartition(".")[2].strip("_").lower())

    def input_number(value: Any) -> int:
        if not isinstance(value, Graph):
            raise TypeError(f"{key}: takes symbols, not arrays")
        graphs.append(value)
        return len(graphs) - 1

    call = json.dumps(calls.encode([list(arguments), options], input_number))
    attrs = scoped_annotations() | {"call": call, "num_outputs": str(output_count)}
    return Graph(SymbolNode(key, name, attrs, list(map(only_entry, graphs))).outputs, settings_of(graphs))
