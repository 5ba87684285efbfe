"""The shapes and dtypes in a graph, from those of some variables.

Where a node's inputs are known, it runs under a tracer, which computes nothing. The records' rules carry what is known
sideways and backwards, to weights and labels.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from numbagrad.autograd.tape import Mode
from numbagrad.base import dtypes
from numbagrad.base.deferred import NeedsValue
from numbagrad.base.dtypes import DType
from numbagrad.base.layout import ArraySpec, Layout, Shape
from numbagrad.base.modes import Switch
from numbagrad.core.dispatch import unintercepted
from numbagrad.graph.tracing import Tracer
from numbagrad.mxnet.base import MXNetError
from numbagrad.mxnet.dialects import ND
from numbagrad.mxnet.records import UNKNOWN, PartialShape
from numbagrad.mxnet.shape_rules import is_complete, merged, same_dtype
from numbagrad.mxnet.symbol.attributes import parse, partial_shape
from numbagrad.mxnet.symbol.functions import function_for, naming_in_errors
from numbagrad.mxnet.symbol.graph import Graph, NodeEntry, SymbolNode

Key = NodeEntry | str  # a variable goes by its name
_TRIAL_SIZES = (240, 1680)  # have many divisors, so that splitting and reshaping them works


def key_of(entry: NodeEntry) -> Key:
    return entry.node.name if entry.node.is_variable else entry


def _keys_by_name(node: SymbolNode) -> dict[str, Key]:
    """A node's inputs and outputs, as its record's rules call them."""
    names, entries = [*node.input_names, *node.output_names], [*node.inputs, *node.outputs]
    return dict(zip(names, map(key_of, entries), strict=True))


def declared_dtype(variable: SymbolNode) -> DType | None:
    flag = parse(variable.attrs.get("__dtype__", "-1"))
    return next((each for each in dtypes.ALL if each.flag == flag), None)


def infer_dtypes(graph: Graph, given: Mapping[str, DType], default: DType | None = None) -> dict[Key, DType]:
    """Those that follow. A variable about which nothing follows gets the `default`. Dtypes that differ promote."""
    nodes = graph._nodes()
    variables, operators = [n for n in nodes if n.is_variable], [n for n in nodes if not n.is_variable]
    known: dict[Key, DType] = {node.name: dtype for node in variables if (dtype := declared_dtype(node)) is not None}
    known.update(given.items())
    while True:
        count = len(known)
        for node in (*operators, *reversed(operators)):
            with naming_in_errors(node):
                keys = _keys_by_name(node)
                if any(key not in known for key in keys.values()):
                    rule = (node.record and node.record.dtypes) or same_dtype
                    for name, dtype in rule(node.attributes, {k: known.get(key) for k, key in keys.items()}).items():
                        if dtype is not None and name in keys:
                            known.setdefault(keys[name], dtype)
        if len(known) == count:
            waiting = next((node.name for node in variables if node.name not in known), None)
            if waiting is None or default is None:
                return known
            known[waiting] = default


def open_shape(node: SymbolNode, np_shape: bool) -> PartialShape:
    """That of an array which is made from nothing, such as a first state, if it leaves a size to be inferred."""
    if node.options.get("infer_range") and node.options.get("stop") is None:
        return (UNKNOWN,)
    if node.inputs or node.record is None or not isinstance(node.options.get("shape"), tuple | int):
        return None
    shape = partial_shape(node.options["shape"], np_shape)
    return None if is_complete(shape) else shape


def _known_sizes(shape: Shape) -> Shape:
    """One that depends on data is no int."""
    return tuple([size if type(size) is int else UNKNOWN for size in shape])


class ShapeInference:
    """`shapes` has what follows from the given shapes, and `dtypes` is exact for the nodes that could run."""

    def __init__(
        self, graph: Graph, given: Mapping[str, PartialShape], types: Mapping[Key, DType] | None = None
    ) -> None:
        self.shapes: dict[Key, PartialShape] = {}
        self.dtypes = dict(types or {})
        self._changes = 0
        self._traces: dict[Any, list[tuple[Shape, DType]]] = {}  # as layers and unrolled steps repeat
        semantics = graph._semantics()
        self._np_shape = semantics["np_shape"]
        for node in graph._variable_nodes():
            with naming_in_errors(node):
                declared = parse(node.attrs.get("__shape__", "None")) if given.get(node.name) is None else None
                self._learn(
                    node.name, given.get(node.name) if declared is None else partial_shape(declared, self._np_shape)
                )
        with unintercepted(), Mode(False, False), Switch(**semantics, mxnet_observer=None, device="cpu"):
            self._solve([node for node in graph._nodes() if not node.is_variable])

    def of(self, entry: NodeEntry) -> PartialShape:
        return self.shapes.get(key_of(entry))

    def _learn(self, key: Key, shape: PartialShape) -> None:
        earlier = self.shapes.get(key)
        try:
            self.shapes[key] = merged(earlier, shape)
        except ValueError:
            raise ValueError(f"{getattr(key, 'name', key)} has shape {earlier}, but needs {shape}") from None
        self._changes += self.shapes[key] != earlier

    def _solve(self, pending: list[SymbolNode]) -> None:
        while pending:
            changes = self._changes
            pending = [node for node in pending if not self._settle(node)]
            for node in reversed(pending):
                with naming_in_errors(node):
                    self._apply_rule(node)
            if self._changes == changes:  # trials are the last resort, as they are slow
                for node in pending:
                    with naming_in_errors(node):
                        self._try_sizes(node)
                if self._changes == changes:
                    return

    def _settle(self, node: SymbolNode) -> bool:
        """Returns whether nothing more is to be learned from the node."""
        with naming_in_errors(node):
            if (shape := open_shape(node, self._np_shape)) is not None:
                self._learn(NodeEntry(node, 0), shape)
                return True
            if not all(is_complete(self.of(entry)) for entry in node.inputs):
                self._apply_rule(node)
                if not all(is_complete(self.of(entry)) for entry in node.inputs):
                    return False
            try:
                results = self._traced(node, list(map(self.of, node.inputs)))
            except NeedsValue:
                self._apply_rule(node)
                return True
            for number, (shape, dtype) in enumerate(results):
                self._learn(NodeEntry(node, number), shape)
                self.dtypes[NodeEntry(node, number)] = dtype
            return True

    def _apply_rule(self, node: SymbolNode) -> None:
        if node.record is not None and node.record.shapes is not None:
            keys = _keys_by_name(node)
            found = node.record.shapes(node.attributes, {name: self.shapes.get(key) for name, key in keys.items()})
            for name, shape in found.items():
                if name in keys:
                    self._learn(keys[name], shape)

    def _traced(self, node: SymbolNode, shapes: Sequence[Any]) -> list[tuple[Shape, DType]]:
        types = [self.dtypes.get(key_of(entry), dtypes.float32) for entry in node.inputs]
        key = node.op, *node.attrs.items(), *map(id, node.subgraphs), *shapes, *types
        if key not in self._traces:
            tracer, function = Tracer(), function_for(node)
            inputs = [tracer.placeholder(Layout(ArraySpec(*each, "cpu"))) for each in zip(shapes, types, strict=True)]
            results = tracer.trace(lambda: function(ND.wrap(inputs)))
            self._traces[key] = [(_known_sizes(x.shape), x._layout.dtype) for x in results]
        return self._traces[key]

    def _try_sizes(self, node: SymbolNode) -> None:
        """Run the node twice, with made-up sizes for the unknown ones.

        A size of an output that stays the same is known, and one that follows a made-up size equals that size.
        """
        shapes: list[Any] = list(map(self.of, node.inputs))
        if None in shapes or (node.record is not None and node.record.clips):
            return
        places = [(k, axis) for k, shape in enumerate(shapes) for axis, size in enumerate(shape) if size == UNKNOWN]
        for are_distinct in (True, False):
            trials = [{p: base * (1 + n * are_distinct) for n, p in enumerate(places)} for base in _TRIAL_SIZES]
            try:
                first, second = (
                    self._traced(node, [tuple(t.get((k, a), n) for a, n in enumerate(s)) for k, s in enumerate(shapes)])
                    for t in trials
                )
            except (MXNetError, NeedsValue, MemoryError, ValueError):
                continue
            sources = {(trials[0][place], trials[1][place]): place for place in places} if are_distinct else {}
            for number, ((one, _), (other, _)) in enumerate(zip(first, second, strict=True)):
                if len(one) == len(other):
                    self._relate(NodeEntry(node, number), list(zip(one, other, strict=True)), sources)
            return

    def _relate(
        self, output: NodeEntry, pairs: list[tuple[int, int]], sources: Mapping[tuple[int, int], tuple[int, int]]
    ) -> None:
        self._learn(output, tuple([a if a == b else UNKNOWN for a, b in pairs]))
        for size, pair in zip(self.of(output) or (), pairs, strict=True):
            if pair in sources:
                number, axis = sources[pair]
                entry = output.node.inputs[number]
                rank = len(self.of(entry) or ())
                self._learn(key_of(entry), tuple([size if each == axis else UNKNOWN for each in range(rank)]))
