"""From a function that can be recorded at any sizes to one graph for all of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from numbagrad.onnx import translations  # noqa: F401 (it fills the table)
from numbagrad.onnx.building import OnnxGraph, Tensor, building, equal, node, op, required, scope, size, subgraph
from numbagrad.onnx.formulas import Resurveyed
from numbagrad.onnx.programs import ExportError, Varying, merged
from numbagrad.onnx.surveying import Record, Sizes, Survey, spelled
from numbagrad.onnx.translations.table import translated


class _Task(NamedTuple):
    record: Record
    inputs: Sequence[Tensor]  # with a name in place of each dynamic size
    example: Sizes

    def size_of(self, axis: str) -> Tensor:
        return next(size(x, x.shape.index(axis)) for x in self.inputs if axis in x.shape)


def _general(task: _Task, survey: Survey) -> OnnxGraph:
    """For all sizes but those that the survey has set apart. Its outputs have names for their dynamic sizes."""
    while True:
        try:
            with subgraph(survey=survey) as graph:
                outputs = translated(merged(survey.listings), task.inputs)
        except Resurveyed:
            continue
        names = {survey.size_of(axis): axis for axis in survey.base}
        for x in outputs:
            graph.outputs.append(replace(x, shape=[names.get(n) if type(n) is Varying else n for n in x.shape]))
        return graph


def _branched(task: _Task, axis: str, value: int, special: OnnxGraph, general: OnnxGraph) -> OnnxGraph:
    kinds = [[(x.dtype, x.ndim) for x in graph.outputs] for graph in (special, general)]
    if kinds[0] != kinds[1]:
        raise ExportError(
            f"the axis {axis!r} cannot be dynamic, as the results have other dtypes or numbers of axes with "
            f"{spelled({axis: value})}. Give `squeeze` its axis"
        )
    with subgraph() as graph:
        dtypes = [x.dtype for x in general.outputs]
        results = node("If", [equal(task.size_of(axis), value)], dtypes, then_branch=special, else_branch=general)
    for x, a, b in zip(results, special.outputs, general.outputs, strict=True):
        sizes = [n if m == (value if n == axis else n) else None for m, n in zip(a.shape, b.shape, strict=True)]
        graph.outputs.append(replace(x, shape=sizes))
    return graph


def _refusing(task: _Task, axis: str, value: int, general: OnnxGraph) -> OnnxGraph:
    with subgraph(graph=general):
        is_served = ~equal(task.size_of(axis), value)
        general.outputs = [replace(required(x, is_served), shape=x.shape) for x in general.outputs]
    return general


def _graph(task: _Task, fixed: Sizes) -> OnnxGraph:
    """With some axes `fixed` at a size of 0 or 1 that needs its own program."""
    example = {axis: value for axis, value in task.example.items() if axis not in fixed}
    static_sizes = [n for x in task.inputs for n in x.shape if type(n) is int]
    survey = Survey(lambda sizes: task.record({**sizes, **fixed}), example, static_sizes)
    graph = _general(task, survey)
    for axis, value in survey.apart:
        if value == 0 and task.example[axis]:  # few want it, so it is an error and not a second copy of the model
            graph = _refusing(task, axis, value, graph)
        else:
            graph = _branched(task, axis, value, _graph(task, {**fixed, axis: value}), graph)
    return graph


def assembled(record: Record, inputs: Sequence[Tensor], example: Sizes, outputs: Sequence[str]) -> OnnxGraph:
    """The model's graph, with the names of its `outputs`. Captured arrays are its initializers, some more than once."""
    with building([*(x.name for x in inputs), *outputs]) as model:
        graph = _graph(_Task(record, inputs, example), {})
        model.inputs, model.nodes = list(inputs), graph.nodes
        model.initializers |= graph.initializers
        for x, name in zip(graph.outputs, outputs, strict=True):
            op("Identity", x)
            scope().graph.nodes[-1].outputs[0] = name
            model.outputs.append(replace(x, name=name))
    return model
