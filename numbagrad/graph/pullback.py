"""The VJP of a traced call: the tape that it was traced under, kept without its arrays.

What that tape had saved are the call's residuals. A backward pass rebuilds the tape around one call's residuals, and
runs the ordinary engine on it. Residuals count as further results of the call, which is all that higher orders need.
"""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

from numbagrad.autograd.calls import CallNode, Destinations, Rule, is_used_within_its_call
from numbagrad.autograd.engine import backpropagate, leading_to
from numbagrad.autograd.forward import push_forward
from numbagrad.autograd.nodes import Node, ancestry
from numbagrad.base.deferred import Deferred, substitute
from numbagrad.base.layout import ArraySpec
from numbagrad.core.arrays import Array
from numbagrad.core.interceptors import Intercepting, Interceptor, Run
from numbagrad.core.operands import Operand, Weak, operand
from numbagrad.core.operators import BaseOperator, Parameters
from numbagrad.graph.inner_tape import InnerTape, handle_key


class _Residual(NamedTuple):
    """In place of a saved array."""

    number: int


@dataclass(eq=False)
class Path:
    """A backward pass from some of a call's outputs to some of its sources."""

    outputs: tuple[int, ...]
    wanted: tuple[bool, ...]
    needs: list[int]  # the residuals that it reads
    frees: list[int]  # those that no pass through other nodes reads


class Pullback:
    """Its outputs are the call's results and then its residuals: arrays first, and then numbers that were Deferred."""

    def __init__(self, tape: InnerTape) -> None:
        places = {handle_key(x): _Residual(number) for number, x in enumerate(tape.arrays)}
        self._numbers, closure = tape.numbers, tape.closure
        self._closure = {handle_key(x): places[handle_key(x)] for x in closure if isinstance(x, Array)}
        self._substitutes = bool(closure)

        twins = {source: _stand_in(source) for source in tape.sources}
        self._sources = list(twins.values())
        for node, saved in tape.saved.items():
            twins[node] = node.rebuilt(twins, [places[handle_key(x)] if isinstance(x, Array) else x for x in saved])
        self._nodes = list(twins.values())[len(self._sources) :]
        self._outputs = [node and twins[node] for node in (*tape.results, *(x._node for x in tape.arrays))]
        self.first_residual = len(tape.results)
        self.is_users = any(isinstance(node, CallNode) and node.rule.is_users for node in self._nodes)

        self.has_jvp = all(node.rule.has_jvp for node in self._nodes if isinstance(node, CallNode))
        reached = {source: frozenset([k]) for k, source in enumerate(self._sources)}
        for node in self._nodes:
            sets = [reached[parent] for parent in node.parents]
            reached[node] = sets[0] if len(sets) == 1 else frozenset().union(*sets)
        self.dependencies = [sorted(reached[node]) if node else [] for node in self._outputs]
        self.is_differentiable = [node is not None and node.is_differentiable for node in self._outputs]
        self.links = {k: k + self.first_residual for k, x in enumerate(tape.arrays) if x._node is not None}
        self._paths: dict[tuple[Any, ...], Path] = {}

    def came_from(self, output: int, other: int) -> bool:
        node, earlier = self._outputs[output], self._outputs[other]
        if node is None or earlier is None:
            return False
        return earlier in ancestry([node], earlier.order) or is_used_within_its_call(earlier, [node])

    def path(self, outputs: tuple[int, ...], wanted: tuple[bool, ...]) -> Path:
        if (path := self._paths.get((outputs, wanted))) is None:
            leading = leading_to(itertools.compress(self._sources, wanted), self._nodes)
            passed = {node for number in outputs if (node := self._outputs[number]) in leading}
            for node in reversed(self._nodes):
                if node in passed:
                    passed.update(each for each in node.receivers() if each in leading or each is node.sender)
            needs, kept = set[int](), set[int]()
            for node in self._nodes:
                (needs if node in passed else kept).update(x.number for x in node.saved() if type(x) is _Residual)
            for call in {node.sender for node in self._nodes if node not in passed} & passed:  # by another result
                kept.update(x.number for x in call.saved() if type(x) is _Residual)
            needs.update(place.number for place in self._closure.values())
            first = len(self._outputs) - self.first_residual
            path = Path(
                outputs, wanted, [*sorted(needs), *range(first, first + len(self._numbers))], sorted(needs - kept)
            )
            self._paths[outputs, wanted] = path
        return path

    def path_from(self, sources: Container[int], outputs: tuple[int, ...]) -> Path:
        return self.path(outputs, tuple([k in sources for k in range(len(self._sources))]))

    def __call__(
        self, path: Path, gradients: Sequence[Array], needed: Sequence[Any], destinations: Destinations
    ) -> list[Array | None]:
        """From the `gradients` of the path's outputs and the residuals that it needs, each source's gradient."""
        with self._rebuilt(path, needed) as (sources, outputs):
            found = backpropagate(
                list(zip(outputs, gradients, strict=True)),
                set(itertools.compress(sources, path.wanted)),
                destinations={sources[k]: array for k, array in destinations.items()},
            )
        return [found.get(source) for source in sources]

    def push_forward(self, path: Path, tangents: Sequence[Array], needed: Sequence[Any]) -> list[Array | None]:
        """From the `tangents` of the path's sources, those of its outputs."""
        with self._rebuilt(path, needed) as (sources, outputs):
            return push_forward(dict(zip(itertools.compress(sources, path.wanted), tangents, strict=True)), outputs)

    @contextmanager
    def _rebuilt(self, path: Path, needed: Sequence[Any]) -> Iterator[tuple[list[Node], list[Node]]]:
        """The tape around one call's residuals: its sources, and the path's outputs."""
        residuals = dict(zip(path.needs, needed, strict=True))
        numbers = {id(number): value for number, value in zip(self._numbers[::-1], needed[::-1], strict=False)}

        def restored(value: Any) -> Any:
            if type(value) is _Residual:
                return residuals.get(value.number)
            if isinstance(value, ArraySpec) and not value.is_known:
                return ArraySpec(substitute(value.shape, numbers), value.dtype, value.device)
            return substitute(value, numbers) if numbers else value

        twins: dict[Any, Node] = {}
        for node in (*self._sources, *self._nodes):
            twin = twins[node] = node.rebuilt(twins, [restored(value) for value in node.saved()])
            if numbers and not isinstance(twin, CallNode):
                twin.spec = restored(twin.spec)
        closure = {key: restored(place) for key, place in self._closure.items()}
        with Intercepting(_Substitution(closure, numbers)) if self._substitutes else nullcontext():
            yield [twins[source] for source in self._sources], [twins[self._outputs[k]] for k in path.outputs]


def _stand_in(source: Node) -> Node:
    node = Node(source.spec)
    node.is_differentiable = source.is_differentiable
    return node


class _Substitution(Interceptor):
    """Puts this call's residuals in place of the traced arrays and numbers that a closure holds."""

    turns_jit_off = True

    def __init__(self, arrays: Mapping[tuple[Any, ...], Array], numbers: dict[int, Any]) -> None:
        self._arrays, self._numbers = arrays, numbers

    def _replaced(self, x: Operand) -> Operand:
        if isinstance(x, Weak):
            return operand(substitute(x.value, self._numbers)) if type(x.value) is Deferred else x
        return self._arrays.get(handle_key(x), x)

    def run(
        self, below: Run, operator: BaseOperator[Any], operands: tuple[Operand, ...], parameters: Parameters
    ) -> Any:
        return below(operator, tuple(map(self._replaced, operands)), substitute(parameters, self._numbers))


class TracedRule(Rule):
    """What the Rules of compiled functions and of checkpoints share."""

    def __init__(self, label: str, pullback: Pullback) -> None:
        self.label, self.pullback, self.is_users, self.has_jvp = label, pullback, pullback.is_users, pullback.has_jvp

    def dependencies(self, result: int) -> Sequence[int]:
        return self.pullback.dependencies[result]

    def came_from(self, result: int, other: int) -> bool:
        return self.pullback.came_from(result, other)

    def is_differentiable(self, result: int, spec: ArraySpec, sources: Sequence[Node]) -> bool:
        return self.pullback.is_differentiable[result]
