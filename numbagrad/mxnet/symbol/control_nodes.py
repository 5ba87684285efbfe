"""The records of MXNet's nodes for loops and branches, whose bodies are subgraphs.

Attributes that end in "locs" say which input of the node each variable of a subgraph is.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numbagrad.mxnet.ndarray.networks import control
from numbagrad.mxnet.ndarray.tensors.common import several
from numbagrad.mxnet.records import UNKNOWN, Attributes, DTypes, PartialShape, Record, Shapes, by_op, numbered
from numbagrad.mxnet.shape_rules import merged
from numbagrad.mxnet.symbol.graph import Graph
from numbagrad.mxnet.symbol.inference import ShapeInference, infer_dtypes, key_of
from numbagrad.mxnet.symbol.running import Runner


class Body(NamedTuple):
    graph: Graph
    places: Sequence[int]  # for each of its variables, the number of the node's input
    rows: Sequence[int] = ()  # the node's inputs of which it gets one row
    carries: Sequence[int] = ()  # those that its last outputs replace
    gives_outputs: bool = True  # the node's. A condition does not

    def variables(self) -> dict[str, int]:
        return dict(zip(self.graph.list_inputs(), self.places, strict=True))

    def function(self, inputs: Sequence[Any]) -> Callable[..., list[Any]]:
        """Of the rows and the carries."""
        run, variables = Runner(self.graph), self.variables()

        def call(*given: Any) -> list[Any]:
            values = dict(enumerate(inputs)) | dict(zip((*self.rows, *self.carries), given, strict=True))
            return run({name: values[number] for name, number in variables.items()})

        return call


def _foreach_bodies(attributes: Attributes) -> list[Body]:
    data, states, rest = (several(attributes.get(f"{kind}_locs")) for kind in ("in_data", "in_state", "remain"))
    order = [*data, *states, *rest]
    numbers = range(len(data) + len(states))
    # 2.0 gives the states in the order in which the body uses them.
    results = several(attributes.get("in_state_index", range(len(states))))
    carries = [numbers[len(data) + results.index(number)] for number in range(len(states))]
    (graph,) = attributes["subgraphs"]
    return [Body(graph, list(map(order.index, range(len(order)))), numbers[: len(data)], carries)]


def _while_bodies(attributes: Attributes) -> list[Body]:
    condition, step = attributes["subgraphs"]
    places = several(attributes["func_input_locs"])
    carries = [places[number] for number in several(attributes["func_var_locs"])]
    return [
        Body(condition, several(attributes["cond_input_locs"]), (), carries, False),
        Body(step, places, (), carries),
    ]


def _cond_bodies(attributes: Attributes) -> list[Body]:
    pairs = zip(attributes["subgraphs"], ("cond", "then", "else"), strict=True)
    return [
        Body(graph, several(attributes[f"{kind}_input_locs"]), gives_outputs=kind != "cond") for graph, kind in pairs
    ]


def _split_carries(results: list[Any], body: Body) -> tuple[list[Any], list[Any]]:
    count = len(results) - len(body.carries)
    return results[:count], results[count:]


def _foreach(*inputs: Any, **attributes: Any) -> Any:
    (body,) = _foreach_bodies(attributes)
    if attributes["num_outputs"] != attributes["num_out_data"] + len(body.carries):
        raise ValueError("its body does not use each of its states")
    step = body.function(inputs)
    data, first = [inputs[k] for k in body.rows], [inputs[k] for k in body.carries]
    return control.foreach(lambda rows, states: _split_carries(step(*rows, *states), body), data, first)


def _while_loop(*inputs: Any, **attributes: Any) -> Any:
    condition, body = _while_bodies(attributes)
    holds, step, first = condition.function(inputs), body.function(inputs), [inputs[k] for k in body.carries]
    outputs, last = control.while_loop(
        lambda *carries: holds(*carries)[0],
        lambda *carries: _split_carries(step(*carries), body),
        first,
        attributes["max_iterations"],
    )
    if len(outputs) != attributes["num_out_data"]:
        raise ValueError("the loop made no step, so the shapes of its outputs are not known")
    return outputs, last


def _cond(*inputs: Any, **attributes: Any) -> Any:
    holds, if_true, if_false = (body.function(inputs) for body in _cond_bodies(attributes))
    return control.cond(holds()[0], if_true, if_false)


def _record(function: Callable[..., Any], bodies_of: Callable[[Attributes], list[Body]]) -> Record:
    outputs = numbered(lambda attributes: attributes["num_outputs"])

    def states(attributes: Attributes) -> list[str]:
        pairs = [(body.graph.list_auxiliary_states(), body.variables()) for body in bodies_of(attributes)]
        return [f"arg{variables[name]}" for names, variables in pairs for name in names]

    def shapes(attributes: Attributes, known: Shapes) -> Shapes:
        found: dict[str, PartialShape] = dict(known)
        for body in bodies_of(attributes):
            variables = body.variables()
            given = {name: found[f"arg{number}"] for name, number in variables.items()}
            given |= {
                name: shape[1:] or None for name, shape in given.items() if shape and variables[name] in body.rows
            }
            inference = ShapeInference(body.graph, given)
            news = [(k, inference.shapes.get(name)) for name, k in variables.items() if k not in body.rows]
            if body.gives_outputs:
                news += zip(reversed(body.carries), map(inference.of, reversed(body.graph._heads)), strict=False)
            for number, shape in news:
                found[f"arg{number}"] = merged(found[f"arg{number}"], shape)
            for name, number in variables.items():
                if number in body.rows and found[f"arg{number}"] is None and (row := inference.shapes.get(name)):
                    found[f"arg{number}"] = (UNKNOWN, *row)
        return found

    def types(attributes: Attributes, known: DTypes) -> DTypes:
        found: dict[str, Any] = {}
        for body in bodies_of(attributes):
            names = {name: f"arg{number}" for name, number in body.variables().items()}
            inferred = infer_dtypes(body.graph, {k: dtype for k, name in names.items() if (dtype := known[name])})
            keys = (
                dict(zip(outputs(attributes), map(key_of, body.graph._heads), strict=False))
                if body.gives_outputs
                else {}
            )
            keys |= {name: key for key, name in names.items()}
            found |= {name: inferred[key] for name, key in keys.items() if key in inferred}
        return found

    return Record(function, function.__name__, states=states, outputs=outputs, shapes=shapes, dtypes=types)


for _each in _record(_foreach, _foreach_bodies), _record(_while_loop, _while_bodies), _record(_cond, _cond_bodies):
    by_op[f"{_each.op}"] = by_op[f"_npx{_each.op}"] = _each
