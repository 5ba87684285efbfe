"""Loops and branches."""

from __future__ import annotations

from numbagrad.base.dtypes import bool_, int64
from numbagrad.onnx.building import OnnxGraph, Tensor, node, scope, subgraph, tensor
from numbagrad.onnx.programs import Listing
from numbagrad.onnx.translations.table import translated, translates


def _graph_of(body: Listing) -> OnnxGraph:
    with subgraph() as graph:
        graph.inputs = [Tensor(scope().new_name("given"), wire.dtype, wire.shape) for wire in body.inputs]
        graph.outputs = translated(body, graph.inputs)
    return graph


@translates("scan")
def _scan(*operands: Tensor, body: Listing, carries: int, reverse: bool) -> list[Tensor]:
    counts = {"scan_input_directions": len(operands) - carries, "scan_output_directions": len(body.outputs) - carries}
    directions = {name: [1] * count for name, count in counts.items() if reverse and count}
    results = [wire.dtype for wire in body.outputs]
    return node("Scan", operands, results, body=_graph_of(body), num_scan_inputs=len(operands) - carries, **directions)


@translates("while_loop")
def _while_loop(goes_on: Tensor, *carries: Tensor, body: Listing) -> list[Tensor]:
    graph = _graph_of(body)
    graph.inputs.insert(0, Tensor(scope().new_name("step"), int64, ()))
    last = node("Loop", [None, goes_on, *carries], [x.dtype for x in carries], body=graph)
    return [tensor(False, bool_), *last]


@translates("cond")
def _cond(condition: Tensor, then: Listing, otherwise: Listing) -> list[Tensor]:
    results = [wire.dtype for wire in then.outputs]
    return node("If", [condition], results, then_branch=_graph_of(then), else_branch=_graph_of(otherwise))
