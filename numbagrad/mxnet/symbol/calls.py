"""The nodes that our own `export` writes: calls of a dialect's function, or of one of the library's layers.

`op` is a key of `records`, or "layer.forward". The attribute "call" is JSON for
`[arguments, options]`, in which `{"input": k}` is the node's `k`th input.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self, cast

import numpy as np

from numbagrad.base import dtypes
from numbagrad.core.arrays import Array
from numbagrad.gluon.init import Initializer
from numbagrad.mxnet import dialects
from numbagrad.mxnet.base import not_supported
from numbagrad.mxnet.context import Context
from numbagrad.mxnet.records import records
from numbagrad.mxnet.symbol.graph import Graph, NodeFunction, SymbolNode


class Layer(Protocol):
    """One of the library's layers, as a graph stores it and makes it again."""

    _made_with: tuple[tuple[Any, ...], dict[str, Any]]  # its constructor's arguments and options

    @classmethod
    def _unnamed(cls, *arguments: Any, **options: Any) -> Self: ...

    def _by_key(self) -> dict[str, Any]: ...

    def _with_arrays(self, arrays: dict[str, Array]) -> Self: ...


layers: dict[str, type[Layer]] = {}  # by class name. Exported models store these, so they must not change


def encode(value: Any, input_number: Callable[[Any], int]) -> Any:
    """`input_number` makes an array, a symbol or a parameter an input of the node."""

    def nested(item: Any) -> Any:
        return encode(item, input_number)

    match value:
        case None | bool() | int() | float() | str():
            return value
        case Array() | Graph() | np.ndarray():
            return {"input": input_number(value)}
        case np.generic():
            return value.item()
        case list():
            return list(map(nested, value))
        case tuple() | range():
            return {"tuple": list(map(nested, value))}
        case dict():
            return {"dict": {name: nested(item) for name, item in value.items()}}
        case slice():
            return {"slice": nested([value.start, value.stop, value.step])}
        case Context() | Initializer():  # an imported model runs where its inputs are, and has its weights
            return None
        case _ if isinstance(value, tuple(layers.values())):
            layer = cast(Layer, value)
            arguments, options = layer._made_with
            return {
                "layer": next(kind.__name__ for kind in type(value).__mro__ if layers.get(kind.__name__) is kind),
                "arguments": nested([list(arguments), options]),
                "parameters": {name: input_number(each) for name, each in layer._by_key().items()},
            }
        case type() | np.dtype():
            return dtypes.as_dtype(value).name
    if value is ...:
        return {"ellipsis": None}
    if dialects.is_operator(value):
        return {"function": next(key for key, each in records.items() if each.function is value)}
    raise TypeError(f"it passes a {type(value).__name__}, which cannot be stored")


def decoder(stored: Any) -> Callable[[Sequence[Array]], Any]:
    """From a node's inputs to the value."""
    match stored:
        case list():
            items = list(map(decoder, stored))
            return lambda inputs: [item(inputs) for item in items]
        case {"input": int(number)}:
            return lambda inputs: inputs[number]
        case {"tuple": list(parts)} | {"slice": list(parts)}:
            listed, build = decoder(parts), (lambda *items: items) if "tuple" in stored else slice
            return lambda inputs: build(*listed(inputs))
        case {"dict": dict(members)}:
            values = decoder(list(members.values()))
            return lambda inputs: dict(zip(members, values(inputs), strict=True))
        case {"layer": str(name), "arguments": made_with, "parameters": dict(numbers)}:
            return _layer(name, decoder(made_with), numbers)
        case {"function": str(key)}:
            return lambda _: _function(key)
        case {"ellipsis": _}:
            return lambda _: ...
        case dict():
            raise ValueError(f"{stored!r:.60} is no argument")
    return lambda _: stored


def _layer(name: str, made_with: NodeFunction, numbers: dict[str, int]) -> NodeFunction:
    if name not in layers:
        raise not_supported(f"the layer {name!r}")

    def build(inputs: Sequence[Array]) -> Layer:
        arguments, options = made_with(inputs)
        layer = layers[name]._unnamed(*arguments, **options)
        if numbers.keys() != (keys := layer._by_key().keys()):
            raise ValueError(f"a {name} has the parameters {list(keys)}, not {list(numbers)}")
        return layer._with_arrays({key: inputs[number] for key, number in numbers.items()})

    return build


def _function(key: str) -> dialects.AnyFunction:
    if key == "layer.forward":
        return lambda layer, *arguments, **options: layer._native_forward(*arguments, **options)
    if key not in records or not dialects.is_operator(records[key].function):
        raise not_supported(f"the operator {key!r}")
    return records[key].function


def function_for(node: SymbolNode) -> NodeFunction:
    function, call = _function(node.op), decoder(json.loads(node.attrs["call"]))

    def run(inputs: Sequence[Array]) -> Any:
        arguments, options = call(inputs)
        result = function(*arguments, **options)
        return arguments[0] if node.op.endswith("__setitem__") else result

    return run
