"""What a user's backward pass needs from a trace, beyond what its forward pass saved.

It may use traced arrays and numbers through a closure, or read values, so that nothing can be compiled. Both must be
known while the trace is under way, and a nested trace of that backward pass finds them out.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from numbagrad.autograd.calls import CallNode, ResultNode
from numbagrad.autograd.imperative import full_of
from numbagrad.autograd.nodes import Node
from numbagrad.autograd.tape import Mode
from numbagrad.base.deferred import NeedsValue, sources_of
from numbagrad.core.arrays import Array
from numbagrad.core.dispatch import is_tracing
from numbagrad.graph.inner_tape import InnerTape
from numbagrad.graph.tracing import TracedStorage, Tracer


def tape_with_closures(
    results: Sequence[Any], born: int, arguments: Sequence[Node] = (), *, may_read_values: bool
) -> InnerTape:
    """The InnerTape, with the closures among its residuals."""
    tape = InnerTape(results, born, arguments)
    used: dict[CallNode, list[ResultNode]] = {}
    for node in tape.saved if is_tracing() else ():
        if isinstance(node, ResultNode) and isinstance(call := node.sender, CallNode) and call.rule.is_users:
            used.setdefault(call, []).append(node)
    closure = [
        value
        for call, nodes in used.items()
        for is_training in (True, False)  # either may hold by then
        for value in _closure(call, nodes, is_training, may_read_values)
    ]
    return InnerTape(results, born, arguments, closure) if closure else tape


def _closure(call: CallNode, results: Sequence[ResultNode], is_training: bool, may_read_values: bool) -> Iterator[Any]:
    probe = Tracer()
    saved = [probe.argument(x) if isinstance(x, Array) else x for x in call.residuals]
    wanted = tuple([node is not None and node.is_differentiable for node in call.inputs])
    # Other errors are left for a real backward pass to raise, if one ever gets there.
    with suppress(Exception, *[NeedsValue] * may_read_values), Mode(False, is_training):
        probe.trace(lambda: call.rule.backward({r.number: full_of(r.spec, 0) for r in results}, saved, wanted, {}))
    equations = probe.graph.equations
    own = {id(number) for number in (*probe.draws, *(size for each in equations for _, _, size in each.found_sizes))}
    yield from (
        number for number in sources_of(n for each in equations for n in each.numbers()) if id(number) not in own
    )
    yield from (x for x, _, _ in probe.outside.values() if isinstance(x._storage, TracedStorage))
