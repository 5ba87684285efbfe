"""A compiled call on the tape: one node, whose backward pass is a compiled call too."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from numbagrad.autograd.calls import CallNode, Destinations
from numbagrad.autograd.nodes import Gradient
from numbagrad.core.arrays import Array
from numbagrad.core.dispatch import is_tracing
from numbagrad.graph.pullback import Path, Pullback, TracedRule

Compile = Callable[[Callable[..., Any]], Callable[..., Any]]


class _Passed(threading.local):
    def __init__(self) -> None:
        self.calls: list[tuple[weakref.ref[CallNode], Path]] = []


_passed = _Passed()


def free_passed_calls() -> None:
    """Free what backward passes have used of calls that live on, in a result that no gradient came to.

    Eager code frees that at once. Here it waits for this thread's next call, since programs count on being able to
    start a second pass from another result of the same call without `retain_graph`.
    """
    while _passed.calls:
        reference, path = _passed.calls.pop()
        if (call := reference()) is not None:
            call.free(path.frees)


class CompiledRule(TracedRule):
    def __init__(self, pullback: Pullback, compile_backward: Compile | None) -> None:
        super().__init__("compiled function", pullback)
        self._compiled = compile_backward and compile_backward(self._traced_pullback)
        self._compiled_forward = compile_backward and compile_backward(pullback.push_forward)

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

    def forward(
        self, tangents: Mapping[int, Array], saved: Sequence[Any], results: tuple[int, ...]
    ) -> Sequence[Array | None]:
        path = self.pullback.path_from(tangents, results)
        run = self._compiled_forward or self.pullback.push_forward
        return run(path, list(tangents.values()), [saved[k] for k in path.needs])

    def _traced_pullback(self, path: Path, gradients: Any, needed: Any, destinations: Destinations) -> Any:
        """Only compiled code may write to `grad` as it goes, since Python could fail half-way."""
        return self.pullback(path, gradients, needed, destinations if is_tracing() else {})

    def release(self, call: CallNode, results: tuple[int, ...], wanted: tuple[bool, ...]) -> None:
        _passed.calls.append((weakref.ref(call), self.pullback.path(results, wanted)))
