"""`Call`: a graph as one operator. Compiled functions, their backward passes and checkpoints all run as Calls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numbagrad.base.deferred import substitute
from numbagrad.base.layout import Placement
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array
from numbagrad.core.dispatch import execute_timed
from numbagrad.core.interceptors import Run
from numbagrad.core.operands import Ref
from numbagrad.core.operators import MultiOperator, Parameters
from numbagrad.graph.equations import Graph
from numbagrad.graph.executable import Executable
from numbagrad.graph.replaying import replay


class Call(MultiOperator[Parameters]):
    """Its operands are the graph's inputs, its parameters the graph's numbers, and its results the graph's outputs.

    With an `executable` it runs fused. Without, or under a tracer, its equations are run one by one.
    Autocast and the tape had their say when it was traced, so they do not see it: its VJP is that trace's Pullback.
    """

    times_itself = runs_on_host = checks_operands_itself = True

    def __init__(self, graph: Graph, label: str, executable: Executable | None = None) -> None:
        super().__init__("call", ("*arrays",), label=label)
        self.graph, self.executable = graph, executable
        self.is_repeatable = all(equation.operator.is_repeatable for equation in graph.equations)
        changed = graph.written
        self._written = [position for position, ref in enumerate(graph.inputs) if ref.buffer in changed]
        self._layouts = [ref.layout.placed(Placement.REAL) for ref in graph.inputs] if executable else None

    @property
    def written(self) -> Sequence[int]:
        return self._written

    def apply(self, arrays: Sequence[Array], numbers: Sequence[Any]) -> list[Any]:
        """A compiled one must get arrays that are laid out as those that it was traced with."""
        stack = modes.interceptors
        if self.executable is not None and not stack.observers:
            return self.executable(arrays, numbers)
        return list(stack.run_observed(self, tuple(arrays), tuple(numbers)))

    def run_on_host(self, operands: Sequence[Any], parameters: Parameters) -> Sequence[Any]:
        if self.executable is not None and [x._layout for x in operands] == self._layouts:
            return self.executable(operands, parameters)
        return self.inline(execute_timed, operands, parameters)

    def inline(self, run: Run, arrays: Sequence[Any], numbers: Sequence[Any]) -> list[Any]:
        """Pass each equation to `run`."""
        graph = self.graph
        values: dict[Ref, Array] = dict(zip(graph.inputs, arrays, strict=True))
        known = {id(source): number for source, number in zip(graph.numbers, numbers, strict=True)}
        replay(graph.equations, values, graph.outputs, lambda each, *given: run(each.operator, *given), known)
        return [values[output] if isinstance(output, Ref) else substitute(output, known) for output in graph.outputs]
