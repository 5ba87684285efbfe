"""Makes a Symbol of a block, by tracing it and noting each call of a dialect's function or of a layer."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from numbagrad import ops
from numbagrad.autograd.tape import Mode
from numbagrad.base import trees
from numbagrad.base.deferred import NeedsValue
from numbagrad.base.layout import ArraySpec, Layout, Shape
from numbagrad.base.modes import Switch
from numbagrad.core.arrays import Array, alias, identity
from numbagrad.core.dispatch import unintercepted
from numbagrad.gluon.block import Block
from numbagrad.gluon.parameter import Parameter
from numbagrad.graph.tracing import TracedStorage, Tracer
from numbagrad.mxnet.symbol import calls
from numbagrad.mxnet.symbol.graph import NodeEntry, SymbolNode
from numbagrad.mxnet.symbol.symbol import Symbol

Example = tuple[trees.Structure, Sequence[Any]]  # of a call's inputs, with (class, ArraySpec) in place of each array


def example_of(inputs: Sequence[Any], options: Mapping[str, Any]) -> Example:
    leaves, structure = trees.flatten((inputs, options), trees.is_opaque)
    return structure, [(type(x), x._layout.spec) if isinstance(x, Array) else x for x in leaves]


def arguments_like(example: Example, make: Callable[[str, Any, ArraySpec], Any]) -> Any:
    """The inputs and the options of a call, with `make(name, class, spec)` for each array. The names are MXNet's."""
    structure, leaves = example
    count = sum(type(leaf) is tuple for leaf in leaves)
    names = (f"data{number}" if count > 1 else "data" for number in range(count))
    return trees.unflatten(structure, [make(next(names), *leaf) if type(leaf) is tuple else leaf for leaf in leaves])


class SymbolRecording:
    def __init__(self, block: Block, parameters: Mapping[str, Parameter], example: Example) -> None:
        self.stored: dict[str, Array] = {}  # the values of the variables that are no inputs
        self._entries: dict[Any, NodeEntry] = {}
        self._arrays = {x._storage: (name, each, x) for name, each in parameters.items() for x in each._arrays.values()}
        self._counts: Counter[str] = Counter()
        self.inputs: list[SymbolNode] = []
        tracer = Tracer()

        def traced(name: str, kind: type[Array], spec: ArraySpec) -> Array:
            x = alias(tracer.placeholder(Layout(spec)), kind)
            self.inputs.append(SymbolNode("null", name))
            self._entries[identity(x)] = NodeEntry(self.inputs[-1], 0)
            return x

        inputs, options = arguments_like(example, traced)
        with Switch(mxnet_observer=self), Mode(False, False):
            outputs = tracer.trace(lambda: self._entries_of(block(*inputs, **options)))
        self.symbol = Symbol(outputs)

    def _variable(self, name: str, x: Array, attrs: dict[str, str]) -> NodeEntry:
        self.stored[name] = ops.stop_gradient(x)
        return self._entries.setdefault(identity(x), NodeEntry(SymbolNode("null", name, attrs), 0))

    def _entries_of(self, results: Any) -> list[NodeEntry]:
        return [self._entry(x) for x in trees.flatten(results, trees.is_opaque)[0] if isinstance(x, Array)]

    def _entry(self, value: Any) -> NodeEntry:
        if isinstance(value, Parameter):
            value = next(iter(value._all().values()))
        with unintercepted():
            x = value if isinstance(value, Array) else ops.array(value)
        if identity(x) in self._entries:
            return self._entries[identity(x)]
        name, parameter, whole = self._arrays.get(x._storage, (None, None, x))
        if isinstance(x._storage, TracedStorage) or identity(whole) != identity(x):
            raise TypeError("it computes with something other than MXNet's functions and layers")
        if name is None or parameter is None:
            return self._variable(self._name("constant"), x, {"__aux__": "1"})
        attrs = {"__lr_mult__": str(parameter.lr_mult), "__wd_mult__": str(parameter.wd_mult)}
        return self._variable(name, x, attrs if parameter._is_differentiable else {"__aux__": "1"})

    def _name(self, kind: str) -> str:
        self._counts[kind] += 1
        return f"{kind}{self._counts[kind] - 1}"

    def __call__(
        self, key: str, function: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any]
    ) -> Any:
        inputs: list[NodeEntry] = []

        def input_number(value: Any) -> int:
            inputs.append(self._entry(value))
            return len(inputs) - 1

        layer = arguments[0] if key.startswith("layer.") else None
        call = json.dumps(calls.encode([list(arguments), options], input_number))
        writes = {
            x._storage: x._storage.version
            for x in trees.flatten((arguments, options), trees.is_opaque)[0]
            if isinstance(x, Array)
        }
        with Switch(mxnet_observer=None):
            result = function(*arguments, **options)
        outputs = [arguments[0]] if key.endswith("__setitem__") else trees.flatten(result, trees.is_opaque)[0]
        outputs = [x for x in outputs if isinstance(x, Array)]
        written = {storage for storage, version in writes.items() if storage.version != version}
        if any(known[0] in written and known not in map(identity, outputs) for known in self._entries):
            raise TypeError("it writes to an array that has views")
        name = options.get("name") or self._name(key.rpartition(".")[2].strip("_").lower())
        if layer is not None:
            name = f"{layer.name}_fwd" + self._name(layer.prefix).removeprefix(layer.prefix).lstrip("0")
        node = SymbolNode(key, name, {"call": call, "num_outputs": str(len(outputs))}, inputs)
        self._entries |= {identity(x): NodeEntry(node, number) for number, x in enumerate(outputs)}
        return result


def _resized(example: Example, positions: Sequence[int], axis: int) -> Example:
    leaves = list(example[1])
    for position in positions:
        kind, spec = leaves[position]
        shape: Shape = (*spec.shape[:axis], spec.shape[axis] + 1, *spec.shape[axis + 1 :])
        leaves[position] = kind, ArraySpec(shape, spec.dtype, spec.device)
    return example[0], leaves


def record(block: Block, parameters: Mapping[str, Parameter], example: Example) -> SymbolRecording:
    """A size that the block's Python code has read is part of the graph, and so is marked as fixed."""
    try:
        recording = SymbolRecording(block, parameters, example)
    except (NeedsValue, TypeError) as error:
        raise TypeError(f"cannot export {type(block).__name__}: {error}") from None
    text = recording.symbol.tojson()
    shapes = {position: leaf[1].shape for position, leaf in enumerate(example[1]) if type(leaf) is tuple}

    def is_free(position: int, axis: int) -> bool:
        alike = [other for other, shape in shapes.items() if shape[axis : axis + 1] == (shapes[position][axis],)]
        for positions in dict.fromkeys([(position,), tuple(alike)]):
            try:
                return SymbolRecording(block, parameters, _resized(example, positions, axis)).symbol.tojson() == text
            except Exception:  # the size goes with another input's, or with a parameter's
                continue
        return False

    fixed = [
        [-1 if is_free(position, k) else size for k, size in enumerate(shape)] for position, shape in shapes.items()
    ]
    for node, sizes in zip(recording.inputs, fixed, strict=True):
        node.attrs["__fixed_sizes__"] = str(sizes)
    return recording
