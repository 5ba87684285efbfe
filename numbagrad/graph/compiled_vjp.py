"""A compiled call on the tape: one node, whose backward pass is a compiled call too."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from numbagrad.autograd.calls import CallNode, Destinations
from numbagrad.autograd.imperative import full_of
from numbagrad.autograd.nodes import Gradient, Node
from numbagrad.autograd.tape import Mode
from numbagrad.base.deferred import NeedsValue, sources_of
from numbagrad.core.arrays import Array
from numbagrad.core.dispatch import is_tracing
from numbagrad.graph.inner_tape import InnerTape
from numbagrad.graph.pullback import Path, Pullback, TracedRule
from numbagrad.graph.tracing import TracedStorage, Tracer

Compile = Callable[[Callable[..., Any]], Callable[..., Any]]

_passed: deque[tuple[weakref.ref[CallNode], Path]] = deque()


def free_passed_calls() -> None:
    """Free what backward passes have used of calls that live on, in a result that no gradient came to.

    Eager code frees that at once. Here it waits for the next call, since programs count on being able to start a second
    pass from another result of the same call without `retain_graph`.
    """
    while _passed:
        try:
            reference, path = _passed.pop()
        except IndexError:  # another thread was quicker
            return
        if (call := reference()) is not None:
            call.free(path.frees)


class CompiledRule(TracedRule):
    def __init__(self, pullback: Pullback, compile_backward: Compile | None) -> None:
        super().__init__("compiled function", pullback)
        self._compiled = compile_backward and compile_backward(self._traced_pullback)

    def needs(self, results: tuple[int, ...], wanted: tuple[bool, ...]) -> Iterable[int]:
        return self.pullback.path(results, wanted).needs

    def backward(
        self, gradients: Mapping[int, Array], saved: Sequence[Any], wanted: tuple[bool, ...], destinations: Destinations
    ) -> Sequence[Gradient]:
        path = self.pullback.path(tuple(gradients), wanted)
        arguments = path, list(gradients.values()), [saved[k] for k in path.needs]
        if self._compiled is None or is_tracing():
            return self.pullback(*arguments, {})
        return self._compiled(*arguments, destinations)

    def _traced_pullback(self, path: Path, gradients: Any, needed: Any, destinations: Destinations) -> Any:
        """Only compiled code may write to `grad` as it goes, since Python could fail half-way."""
        return self.pullback(path, gradients, needed, destinations if is_tracing() else {})

    def release(self, call: CallNode, results: tuple[int, ...], wanted: tuple[bool, ...]) -> None:
        _passed.append((weakref.ref(call), self.pullback.path(results, wanted)))


def inner_tape_with_closures(
    results: Sequence[Any], arguments: Sequence[Node], tracer: Tracer, is_compiled: bool
) -> InnerTape:
    """The tape of the trace that is under way.

    A Function's backward pass may use traced values that it did not save, or read values, so that nothing can be
    compiled. Both must be known now, and a nested trace of the backward pass finds them out.
    """
    tape = InnerTape(results, tracer.born, arguments)
    if not any(isinstance(node, CallNode) and node.rule.has_closures for node in tape.saved):
        return tape
    pullback, probe = Pullback(tape), Tracer()
    outputs = tuple([number for number in range(len(results)) if pullback.is_differentiable[number]])
    path, residuals = pullback.path(outputs, tuple([node.is_differentiable for node in tape.sources])), tape.residuals
    needed = [probe.argument(x) if isinstance(x := residuals[k], Array) else x for k in path.needs]
    # Other errors are left for a real backward pass to raise, if one ever gets there.
    with suppress(Exception, *([] if is_compiled else [NeedsValue])), Mode(False, None):
        probe.trace(lambda: pullback(path, [full_of(results[k]._layout.spec, 0) for k in outputs], needed, {}))
    equations = probe.graph.equations
    own = {id(number) for number in (*probe.draws, *(size for each in equations for _, _, size in each.found_sizes))}
    numbers = [n for n in sources_of(n for each in equations for n in each.numbers()) if id(n) not in own]
    arrays = [x for x, _, _ in probe.outside.values() if isinstance(x._storage, TracedStorage)]
    return InnerTape(results, tracer.born, arguments, [*arrays, *numbers])
