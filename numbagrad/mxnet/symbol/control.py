"""Loops and branches on symbols. Each function is called once, and what it builds is cut out as a subgraph."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from numbagrad.base import trees
from numbagrad.mxnet.attribute import AttrScope
from numbagrad.mxnet.name import NameManager
from numbagrad.mxnet.symbol import control_nodes  # noqa: F401 (it has the records of these nodes)
from numbagrad.mxnet.symbol.attributes import as_text
from numbagrad.mxnet.symbol.building import only_entry, scoped_annotations
from numbagrad.mxnet.symbol.graph import Graph, NodeEntry, SymbolNode, in_order, rebuilt
from numbagrad.mxnet.symbol.inference import key_of
from numbagrad.mxnet.symbol.symbol import Symbol

__all__ = ["cond", "foreach", "while_loop"]

_MARK = "__subgraph_name__"  # the annotation of the nodes that a function builds
_numbers = itertools.count()


def _flattened(tree: Any, what: str) -> tuple[list[Symbol], trees.Structure]:
    """A symbol of several outputs counts as a list."""

    def listed(value: Any) -> Any:
        is_list = isinstance(value, list | tuple) or (isinstance(value, Symbol) and len(value._heads) > 1)
        return [listed(item) for item in value] if is_list else value

    leaves, structure = trees.flatten(listed([] if tree is None else tree), trees.is_opaque)
    if not all(isinstance(each, Symbol) for each in leaves):
        raise TypeError(f"{what} must be symbols, or nested lists of them")
    return leaves, structure


class _Node:
    """A loop or a branch in the making."""

    def __init__(self, op: str, name: str, given: Sequence[Symbol] = ()) -> None:
        """`given` are its first inputs, for which its functions get `stand_ins`."""
        self._op, self._name = op, NameManager.current.get(None, name)
        self._subgraphs: list[Graph] = []
        self.inputs = list(map(only_entry, given))
        self.stand_ins = [each._with([self._variable(f"input{k}")]) for k, each in enumerate(given)]
        self._numbers = {key_of(only_entry(each)): number for number, each in enumerate(self.stand_ins)}

    def _variable(self, role: str) -> NodeEntry:
        return NodeEntry(SymbolNode("null", f"{self._name}_{role}_{next(_numbers)}"), 0)

    def add_subgraph(self, function: Callable[[], list[Symbol]]) -> list[int]:
        """Returns, for each variable of the subgraph, the number of the node's input."""
        mark = str(next(_numbers))
        with AttrScope(**{_MARK: mark}):
            heads = list(map(only_entry, function()))

        def is_outside(node: SymbolNode) -> bool:
            return node.is_variable or node.attrs.get(_MARK) != mark

        # MXNet wants each output to be a node of its own.
        heads = [
            NodeEntry(SymbolNode("_copy", f"{self._name}_copy{k}", {_MARK: mark}, [head]), 0)
            if is_outside(head.node) or head in heads[:k]
            else head
            for k, head in enumerate(heads)
        ]
        inside = [node for node in in_order(heads, is_outside) if not is_outside(node)]
        replacements, numbers = {}, {}
        for entry in dict.fromkeys(entry for node in inside for entry in node.inputs if is_outside(entry.node)):
            if (number := self._numbers.setdefault(key_of(entry), len(self.inputs))) == len(self.inputs):
                self.inputs.append(entry)
            replacements[entry] = rebuilt([entry], {})[0] if entry.node.is_variable else self._variable("captured")
            numbers[replacements[entry].node.name] = number
        self._subgraphs.append(graph := Graph(rebuilt(heads, replacements)))
        for node in graph._nodes():
            node.attrs.pop(_MARK, None)
        return [numbers[name] for name in graph.list_inputs()]

    def outputs(self, like: Sequence[Symbol], **attributes: Any) -> list[Symbol]:
        attributes |= {"num_args": len(self.inputs) + len(self._subgraphs), "num_outputs": len(like)}
        attrs = scoped_annotations() | {key: as_text(value) for key, value in attributes.items()}
        node = SymbolNode(self._op, self._name, attrs, self.inputs, self._subgraphs)
        return [each._with([entry]) for each, entry in zip(like, node.outputs, strict=True)]


def _add_step(
    node: _Node, step: Callable[[], tuple[Any, Any]], carry_count: int, caller: str
) -> tuple[list[int], list[Symbol], trees.Structure]:
    """A loop's body. Returns the places of its variables, its outputs and carries, and the structure of the outputs."""
    results: list[Any] = []

    def flat_step() -> list[Symbol]:
        (outputs, structure), (carries, _) = (_flattened(each, f"{caller}: the results") for each in step())
        if len(carries) != carry_count:
            raise ValueError(f"{caller}: a step must return all {carry_count} states, got {len(carries)}")
        results.extend([outputs + carries, structure])
        return outputs + carries

    places = node.add_subgraph(flat_step)
    if unused := [number for number in range(len(node.stand_ins)) if number not in places]:
        raise ValueError(f"{caller}: a step must use all its data and states, and does not use number {unused[0]}")
    return places, results[0], results[1]


def foreach(body: Callable[..., Any], data: Any, init_states: Any, name: str = "foreach") -> tuple[Any, Any]:
    """Run `output, states = body(row, states)` on each row of `data`. Returns all outputs and the last states."""
    (rows, row_structure), (states, structure) = _flattened(data, "data"), _flattened(init_states, "init_states")
    node, count = _Node("_foreach", name, rows + states), len(rows)
    arguments = (
        trees.unflatten(row_structure, node.stand_ins[:count]),
        trees.unflatten(structure, node.stand_ins[count:]),
    )
    places, results, output_structure = _add_step(node, lambda: body(*arguments), len(states), "foreach")
    locations = [places.index(number) for number in sorted(places)]
    stacked = len(results) - len(states)
    outputs = node.outputs(
        results,
        num_out_data=stacked,
        in_data_locs=locations[:count],
        in_state_locs=locations[count : len(node.stand_ins)],
        remain_locs=locations[len(node.stand_ins) :],
    )
    return trees.unflatten(output_structure, outputs[:stacked]), trees.unflatten(structure, outputs[stacked:])


def while_loop(
    cond: Callable[..., Any],
    func: Callable[..., Any],
    loop_vars: Any,
    max_iterations: Any = None,
    name: str = "while_loop",
) -> tuple[Any, Any]:
    """Run `output, variables = func(*variables)` while `cond(*variables)`. Outputs have `max_iterations` rows."""
    variables, structure = _flattened(loop_vars, "loop_vars")
    if max_iterations is None or not variables:
        raise ValueError("while_loop: needs max_iterations, and at least one loop variable")
    node = _Node("_while_loop", name, variables)
    arguments = trees.unflatten(structure, node.stand_ins)
    arguments = arguments if isinstance(arguments, list) else [arguments]
    condition = node.add_subgraph(lambda: _flattened(cond(*arguments), "while_loop: the condition")[0])
    places, results, output_structure = _add_step(node, lambda: func(*arguments), len(variables), "while_loop")
    stacked = len(results) - len(variables)
    outputs = node.outputs(
        results,
        max_iterations=int(max_iterations),
        num_out_data=stacked,
        cond_input_locs=condition,
        func_input_locs=places,
        func_var_locs=list(map(places.index, range(len(variables)))),
    )
    return trees.unflatten(output_structure, outputs[:stacked]), trees.unflatten(structure, outputs[stacked:])


def cond(pred: Symbol, then_func: Callable[[], Any], else_func: Callable[[], Any], name: str = "cond") -> Any:
    """`then_func()` if `pred`, else `else_func()`."""
    node, branches = _Node("_cond", name), []

    def branch(function: Callable[[], Any]) -> list[Symbol]:
        branches.append(_flattened(function(), "cond: the results"))
        return branches[-1][0]

    places = {
        "cond_input_locs": node.add_subgraph(lambda: _flattened(pred, "cond: the condition")[0]),
        "then_input_locs": node.add_subgraph(lambda: branch(then_func)),
        "else_input_locs": node.add_subgraph(lambda: branch(else_func)),
    }
    (results, structure), (others, _) = branches
    if len(results) != len(others):
        raise ValueError(f"cond: one branch has {len(results)} results, and the other {len(others)}")
    return trees.unflatten(structure, node.outputs(results, **places))
