"""From a function that can be recorded at any sizes to one graph for all of them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from numbagrad.onnx import translations  # noqa: F401 (it fills the table)
from numbagrad.onnx.building import OnnxGraph, Tensor, building, equal, node, op, required, scope, size, subgraph
from numbagrad.onnx.formulas import Resurveyed
from numbagrad.onnx.programs import ExportError, Varying, merged
from numbagrad.onnx.surveying import Record, Sizes, Survey, spelled
from numbagrad.onnx.translations.table import translated


class Job(NamedTuple):
    record: Record
    inputs: Sequence[Tensor]  # with a name in place of each dynamic size
    example: Sizes
    notable_sizes: set[int]  # at which the function is likelier than at others to do something else

    def size_of(self, axis: str) -> Tensor:
        return next(size(x, x.shape.index(axis)) for x in self.inputs if axis in x.shape)


def _general(job: Job, survey: Survey) -> OnnxGraph:
    """For all sizes but those that the survey has set apart. Its outputs have names for their dynamic sizes."""
    while True:
        try:
            with subgraph(survey=survey) as graph:
                outputs = translated(merged(survey.listings), job.inputs)
        except Resurveyed:
            continue
        names = {survey.size_of(axis): axis for axis in survey.base}
        for x in outputs:
            graph.outputs.append(replace(x, shape=[names.get(n) if type(n) is Varying else n for n in x.shape]))
        return graph


def _branched(job: Job, axis: str, value: int, special: OnnxGraph, general: OnnxGraph) -> OnnxGraph:
    kinds = [[(x.dtype, x.ndim) for x in graph.outputs] for graph in (special, general)]
    if kinds[0] != kinds[1]:
        raise ExportError(
            f"the axis {axis!r} cannot be dynamic, as the results have other dtypes or numbers of axes with "
            f"{spelled({axis: value})}. Give `squeeze` its axis"
        )
    with subgraph() as graph:
        dtypes = [x.dtype for x in general.outputs]
        results = node("If", [equal(job.size_of(axis), value)], dtypes, then_branch=special, else_branch=general)
    for x, a, b in zip(results, special.outputs, general.outputs, strict=True):
        sizes = [n if m == (value if n == axis else n) else None for m, n in zip(a.shape, b.shape, strict=True)]
        graph.outputs.append(replace(x, shape=sizes))
    return graph


def _refusing(job: Job, survey: Survey, never_empty: Sequence[str], general: OnnxGraph) -> OnnxGraph:
    """With an error for sizes beyond those surveyed, where the function may do anything."""
    with subgraph(graph=general):
        limits = [job.size_of(axis) <= survey.greatest(axis) for axis in survey.base]
        is_served = functools.reduce(operator.and_, [*limits, *(job.size_of(axis) > 0 for axis in never_empty)])
        general.outputs = [replace(required(x, is_served), shape=x.shape) for x in general.outputs]
    return general


def _graph(job: Job, fixed: Sizes) -> OnnxGraph:
    """With some axes `fixed` at a size of 0 or 1 that needs its own program."""
    example = {axis: value for axis, value in job.example.items() if axis not in fixed}
    survey = Survey(lambda sizes: job.record({**sizes, **fixed}), example, job.notable_sizes)
    graph = _general(job, survey)
    # Few want an empty axis, so that is an error and not a second copy of the model.
    never_empty = [axis for axis, value in survey.apart if value == 0 and job.example[axis]]
    if example:
        graph = _refusing(job, survey, never_empty, graph)
    for axis, value in survey.apart:
        if value or axis not in never_empty:
            graph = _branched(job, axis, value, _graph(job, {**fixed, axis: value}), graph)
    return graph


def assembled(job: Job, outputs: Sequence[str]) -> OnnxGraph:
    """The model's graph, with the names of its `outputs`. Captured arrays are its initializers, some more than once."""
    with building([*(x.name for x in job.inputs), *outputs]) as model:
        graph = _graph(job, {})
        model.inputs, model.nodes = list(job.inputs), graph.nodes
        model.initializers |= graph.initializers
        for x, name in zip(graph.outputs, outputs, strict=True):
            op("Identity", x)
            scope().graph.nodes[-1].outputs[0] = name
            model.outputs.append(replace(x, name=name))
    return model
