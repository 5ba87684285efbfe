"""A compiled call on the tape: one node, whose backward pass is compiled too.

The function was traced under a tape. What that inner tape saved become extra outputs, the
residuals. Backward is the ordinary engine on the inner tape, with real residuals in place of the
traced ones, as a compiled function of its own. Residuals are recorded outputs like any other,
which is all that higher orders need.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any

from numbagrad.autograd.engine import ancestry, backpropagate
from numbagrad.autograd.tape import Joint, Node, Output, Restore, Step, check_versions, is_recording
from numbagrad.base.deferred import Deferred, resolve
from numbagrad.base.layout import ArraySpec
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array, make
from numbagrad.graph.tracing import TracedStorage, Tracer

Compile = Callable[[Callable[..., Any]], Callable[..., Any]]


def is_live(node: Node | None) -> bool:
    """Whether a later backward could start here, or pass through."""
    return node is not None and not node.is_released and (node.is_differentiable or is_recording())


def _identity(x: Array) -> tuple[Any, ...]:
    return x._storage, x._address, x._layout, x._node


class History:
    """The inner tape of one trace."""

    def __init__(
        self,
        results: Sequence[Any],
        arguments: Sequence[Node | None],
        tracer: Tracer,
        compile_backward: Compile,
    ) -> None:
        born = tracer.born
        heads = [result._node if isinstance(result, Array) and is_live(result._node) else None for result in results]
        nodes = ancestry(filter(None, heads), born)
        inner = [node for node in nodes if node.order >= born]
        self._born, self._captured = born, nodes[: len(nodes) - len(inner)]
        self._sources = [*arguments, *self._captured]  # where gradients leave the function

        saved = [x for node in inner for x in node.saved() if isinstance(x, Array)]
        distinct = {_identity(x): x for x in saved}
        self.residuals = list(distinct.values())
        self._numbers: dict[Any, int] = {identity: number for number, identity in enumerate(distinct)}
        # A captured array may be given another node later, so it is known by what it is.
        self._numbers |= {
            id(x): self._numbers[_identity(x)] for x in saved if not isinstance(x._storage, TracedStorage)
        }
        self._result_count = len(results)
        self._heads = [*heads, *(x._node for x in self.residuals)]
        for step in inner:
            if isinstance(step, Step):  # from now on, real residuals are what may be overwritten
                step.versions = [(x, -1) for x, version in step.versions if x._storage.version != version]

        reach: dict[Node | None, frozenset[int]] = {
            node: frozenset([k]) for k, node in enumerate(self._sources) if node
        }
        for node in inner:
            reach.setdefault(node, frozenset().union(*(reach[parent] for parent in node.parents)))
        self._reach = [sorted(reach.get(head, ())) for head in self._heads]
        self._needs: dict[tuple[Any, ...], set[int]] = {}
        # Sizes that depend on data would need a new trace for each count, which costs more than it gains.
        self._is_static = not any(node.on_host for node in tracer.graph.nodes)
        self._backward = compile_backward(self._backpropagate) if self._is_static else self._backpropagate

    def attach(self, computed: Sequence[Any], arguments: Sequence[Node | None], numbers: dict[int, Any]) -> None:
        """Give the results of one call their nodes. `computed` ends with the residuals."""
        call = _Call(self, [*arguments, *self._captured], computed[self._result_count :], numbers)
        for number in range(self._result_count):
            if self._heads[number] is not None:
                computed[number]._node = self._output(call, number, computed[number])

    def _output(self, call: _Call, number: int, x: Array) -> Node:
        output = Output(x._layout.spec, call, number, [call.sources[k] for k in self._reach[number]])
        output.is_differentiable = self._heads[number].is_differentiable  # type: ignore[union-attr]
        return output

    def pull(
        self, call: _Call, seeds: list[tuple[int, Array]], wanted: Container[Node] | None, places: dict[Node, Array]
    ) -> Iterable[tuple[Node, Any]]:
        heads = tuple([number for number, _ in seeds])
        targets = tuple(
            [
                k
                for k, node in enumerate(call.sources)
                if node and node.is_differentiable and (wanted is None or node in wanted)
            ]
        )
        residuals = list(call.residuals)
        if is_recording():
            for k, x in enumerate(residuals):
                if self._heads[self._result_count + k] is not None:
                    residuals[k] = make(
                        x._layout, x._storage, x._address, self._output(call, self._result_count + k, x)
                    )
        starts = [seed for _, seed in seeds]
        direct = self._safe_places(call, places, starts) if places else {}
        gradients = self._backward(heads, targets, starts, residuals, call.numbers, direct)
        check_versions([call.versions[k] for k in self._needs[heads, targets]], "a compiled function")
        return [(call.sources[k], gradient) for k, gradient in zip(targets, gradients, strict=True)]

    def _safe_places(self, call: _Call, places: dict[Node, Array], seeds: list[Array]) -> dict[int, Array]:
        """By source, those that the backward pass can write as it goes: it must not fail, nor read them."""
        if not self._is_static or modes.tracer is not None:
            return {}
        if any(x._storage.version != version for x, version in call.versions):
            return {}
        read, uses = {x._storage for x in (*seeds, *call.residuals)}, Counter(call.sources)
        return {
            k: places[node]
            for k, node in enumerate(call.sources)
            if node in places and uses[node] == 1 and places[node]._storage not in read
        }

    def _backpropagate(
        self,
        heads: tuple[int, ...],
        targets: tuple[int, ...],
        seeds: list[Array],
        residuals: list[Array],
        numbers: dict[int, Any],
        places: dict[int, Array],
    ) -> list[Array | None]:
        values, needs = dict(numbers), self._needs.setdefault((heads, targets), set())

        def restore(value: Any) -> Any:
            if isinstance(value, Array):
                number = self._numbers[id(value) if id(value) in self._numbers else _identity(value)]
                needs.add(number)
                return residuals[number]
            if isinstance(value, ArraySpec):
                return value if value.is_known else ArraySpec(resolve(value.shape, values), value.dtype, value.device)
            return resolve(value, values) if type(value) in (tuple, Deferred) else value

        nodes: list[Any] = [self._sources[k] for k in targets]
        starts: list[Any] = [(self._heads[number], seed) for number, seed in zip(heads, seeds, strict=True)]
        direct: dict[Any, Array] = {self._sources[k]: place for k, place in places.items()}
        found = backpropagate(starts, set(nodes), retain=True, restore=restore, oldest=self._born, places=direct)
        return [found.get(node) for node in nodes]


class _Call(Joint):
    __slots__ = ("history", "numbers", "residuals", "sources", "versions")

    def __init__(
        self, history: History, sources: list[Any], residuals: Sequence[Array], numbers: dict[int, Any]
    ) -> None:
        super().__init__("compiled function")
        self.history, self.sources, self.residuals, self.numbers = history, sources, residuals, numbers
        self.versions = [(x, x._storage.version) for x in residuals]

    def pull(
        self, gradient: Any, wanted: Container[Node] | None, restore: Restore | None
    ) -> Iterable[tuple[Node, Any]]:
        return self.history.pull(self, gradient, wanted, {})

    def pull_last(self, gradient: Any, places: dict[Node, Array]) -> Iterable[tuple[Node, Any]]:
        return self.history.pull(self, gradient, None, places)
