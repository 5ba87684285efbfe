"""`scan` and `vmap` on flat lists of arrays, with their derivatives, which are such repetitions in turn.

The body's residuals are further results, stacked. The backward pass goes over them in the opposite order.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from numbagrad import ops
from numbagrad.autograd.calls import CallNode, Destinations, Rule
from numbagrad.autograd.imperative import full_of
from numbagrad.autograd.nodes import Gradient, Node
from numbagrad.autograd.saving import copy_borrowed
from numbagrad.autograd.tape import is_differentiated, is_recording
from numbagrad.base.deferred import NeedsValue, differ
from numbagrad.base.layout import ArraySpec
from numbagrad.base.modes import Switch, modes
from numbagrad.base.replaceable import replaceable
from numbagrad.core.arrays import Array, memory_of, with_node
from numbagrad.graph.pullback import Path, Pullback
from numbagrad.ops.random.keys import NextKey, StepKeys
from numbagrad.ops.slicing import sliced
from numbagrad.transforms.control.bodies import Body, BodyInput, needed_residuals, or_zeros
from numbagrad.transforms.control.falling_back import in_python_if_need_be, write_back
from numbagrad.transforms.control.running import Gathering, Iteration, Order
from numbagrad.transforms.control.subgraphs import below_the_tape, dense, row_of


class Outputs(NamedTuple):
    """Of one step, or of all. But for the carries, any may be None."""

    carries: Sequence[Array] = ()
    stacked: Sequence[Any] = ()
    summed: Sequence[Any] = ()
    shared: Sequence[Any] = ()


StepFunction = Callable[[Sequence[Array], Sequence[Array]], Outputs]  # of the carries and the rows
_GATHERINGS = Gathering.CARRIED, Gathering.STACKED, Gathering.SUMMED, Gathering.SHARED  # of the fields of Outputs


@replaceable
def repeat(
    step: StepFunction,
    carries: Sequence[Array],
    stacks: Sequence[Array],
    length: Any,
    order: Order,
    caller: str | None = None,
) -> Outputs:
    """`caller` names the user's transformation, which warns if it must fall back on a loop in Python."""
    key = NextKey()
    with Switch(is_mapped=modes.is_mapped or order is Order.AT_ONCE):
        return in_python_if_need_be(
            lambda: _traced(step, carries, stacks, length, order, key),
            lambda: _in_python(step, carries, stacks, length, order, key),
            caller,
            can_run_in_python=type(length) is int
            and length > 0
            and (modes.tracer is None or order is not Order.AT_ONCE),
        )


def _in_python(
    step: StepFunction, carries: Sequence[Array], stacks: Sequence[Array], length: int, order: Order, key: NextKey
) -> Outputs:
    carries = list(map(ops.copy, carries))
    steps: dict[int, list[Any]] = {}
    summed: Sequence[Any] = ()
    for k in range(length)[:: -1 if order is Order.BACKWARDS else 1]:
        with Switch(keys=StepKeys(key, k)):
            outputs = step(carries, [sliced(x, (k,)) for x in stacks])
        # Copies, as the next step may write to its carries.
        carries = [ops.copy(x) for x in outputs.carries]
        stacked = [None if x is None else ops.copy(x) for x in outputs.stacked]
        pairs = zip(summed, outputs.summed, strict=False)
        summed = [None if x is None else ops.accumulate(total, x) for total, x in pairs] if steps else outputs.summed
        steps[k] = stacked
    columns = list(zip(*(steps[k] for k in range(length)), strict=True))
    for each in columns:
        if other := next((x._layout for x in each if x is not None and any(map(differ, x.shape, each[0].shape))), None):
            raise ValueError(f"each step or example must give results of one shape, not {each[0]._layout} and {other}")
    return Outputs(carries, [None if each[0] is None else ops.stack(each) for each in columns], summed, outputs.shared)


def _traced(
    step: StepFunction, carries: Sequence[Array], stacks: Sequence[Array], length: Any, order: Order, key: NextKey
) -> Outputs:
    count, seen = len(carries), list[Outputs]()

    def flat(*arrays: Array) -> list[Array]:
        seen.append(outputs := step(arrays[:count], arrays[count:-1]))
        return [x for field in outputs for x in field if x is not None]

    device = next((x.device for x in (*carries, *stacks)), modes.device)
    rows = [*stacks, ops.arange(length, device=device)]
    inputs = [BodyInput(dense(x._layout.spec), True) for x in carries]
    inputs += [BodyInput(row_of(x._layout), is_differentiated(x), True, x is rows[-1]) for x in rows]
    if not all(each.layout.spec.is_known for each in inputs):
        raise NeedsValue("a loop or vmap in it gets an array whose size depends on data")
    body = Body(flat, inputs, key).with_fixed_residuals()
    gatherings = [kind for kind, field in zip(_GATHERINGS, seen[0], strict=True) for x in field if x is not None]
    found = iter(run_body(body, carries, rows, [*gatherings, *[Gathering.STACKED] * len(body.updated)], length, order))
    outputs = Outputs._make([None if x is None else next(found) for x in field] for field in seen[0])
    for k, values in zip(body.updated, found, strict=True):
        write_back(stacks[k - count], values)
    return outputs


def run_body(
    body: Body,
    carries: Sequence[Array],
    stacks: Sequence[Array],
    gatherings: list[Gathering],
    length: Any,
    order: Order,
) -> list[Any]:
    """Its results, with their nodes."""
    given, (subgraph, others), count = [*carries, *stacks], body.closure(), len(gatherings)
    body.prepare(given)
    iteration = Iteration(subgraph, len(carries), len(stacks), length, order)
    is_shared, nodes = iteration.shared_outputs(), [*(x._node for x in given), *body.sources]
    if any(gathering is Gathering.SHARED and not is_shared[k] for k, gathering in enumerate(gatherings)):
        raise ValueError("vmap: out_axes is None for a result that differs between the examples")
    gatherings = [*gatherings, *[Gathering.DROPPED] * (len(subgraph.outputs) - count)]
    pullback = body.pullback if is_recording() else None
    rule = None if pullback is None else _RepetitionRule(pullback, iteration, nodes, gatherings, is_shared)
    with below_the_tape():
        found = iteration.run([*given, *others], gatherings)
        taken = {memory_of(x) for x in (*given, *body.captured)}
        for k, x in enumerate(found[:count]):  # each result has memory of its own
            if x is not None and (memory_of(x) in taken or not x._layout.is_writable):
                found[k] = x = ops.copy(x)
            taken.add(x is not None and memory_of(x))  # type: ignore[arg-type]
    found = [None if x is None else with_node(x, None) for x in found]
    if rule is not None and rule.active:
        links = {k: number for k, number in rule.pullback.links.items() if found[number] is not None}
        call = CallNode(rule, nodes, [*found[count:], *body.numbers, length], links)
        copy_borrowed(call)
        for number, x in enumerate(found[:count]):
            x._node = call.result_node(number, x)
    return found[:count]


def _first_row(stack: Array) -> Array:
    """Or zeros, if there were no steps."""
    zeros = full_of(ArraySpec((1, *stack.shape[1:]), stack._layout.dtype, stack.device), 0)
    return ops.concat([stack[:1], zeros])[0]


class _RepetitionRule(Rule):
    """Its inputs and results are numbered as the sources and outputs of the body's pullback."""

    def __init__(
        self,
        pullback: Pullback,
        iteration: Iteration,
        inputs: Sequence[Node | None],
        gatherings: list[Gathering],
        is_shared: Sequence[bool],
    ) -> None:
        """Puts into `gatherings` how to keep the residuals that it needs."""
        self.label = "vmap" if iteration.order is Order.AT_ONCE else "scan"
        self.pullback, self.is_users, self.has_jvp = pullback, pullback.is_users, pullback.has_jvp
        self._order, self._gatherings = iteration.order, gatherings
        self._carries = [ref.layout.spec for ref in iteration.body.inputs[: iteration.carries]]
        self._first_shared = iteration.carries + iteration.stacks
        self.active = self._reached({k for k, node in enumerate(inputs) if node is not None and node.is_differentiable})
        for k in needed_residuals(pullback, [k in self.active for k in range(len(inputs))]) if self.active else ():
            number = pullback.first_residual + k
            is_fixed = is_shared[number] and not self._depends(number, range(self._first_shared))
            gatherings[number] = Gathering.SHARED if is_fixed else Gathering.STACKED

    def _depends(self, output: int, sources: Collection[int]) -> bool:
        return self.pullback.is_differentiable[output] and any(k in sources for k in self.pullback.dependencies[output])

    def _reached(self, sources: set[int]) -> set[int]:
        """With the carries that depend on them after some step."""
        while more := {k for k in range(len(self._carries)) if k not in sources and self._depends(k, sources)}:
            sources = sources | more
        return sources

    def is_differentiable(self, result: int, spec: ArraySpec, sources: Sequence[Node]) -> bool:
        return result in self.active if result < len(self._carries) else self._depends(result, self.active)

    def _of(self, gathering: Gathering, outputs: Collection[int]) -> list[int]:
        return [k for k in outputs if self._gatherings[k] is gathering]

    def _stacked_residuals(self, path: Path) -> list[int]:
        first, count = self.pullback.first_residual, len(self._gatherings)
        return [k for k in path.needs if first + k < count and self._gatherings[first + k] is Gathering.STACKED]

    def _needed(self, path: Path, saved: Sequence[Any], rows: Sequence[Array] | None = None) -> list[Any]:
        """The residuals of the step whose `rows` these are; by default, of the first."""
        stacked = self._stacked_residuals(path)
        own = dict(zip(stacked, [_first_row(saved[k]) for k in stacked] if rows is None else rows, strict=False))
        return [own[k] if k in own else saved[k] for k in path.needs]

    def backward(
        self, gradients: Mapping[int, Array], saved: Sequence[Any], wanted: tuple[bool, ...], _: Destinations
    ) -> Sequence[Gradient]:
        pullback, count, first_shared = self.pullback, len(self._carries), self._first_shared
        sources = self._reached({k for k, is_wanted in enumerate(wanted) if is_wanted})
        seeded = {k for k in gradients if self._gatherings[k] is not Gathering.SHARED and (k >= count or k in sources)}
        while more := {k for k in range(count) if k in sources - seeded and any(self._depends(j, [k]) for j in seeded)}:
            seeded |= more
        carried, stacked = (self._of(each, sorted(seeded)) for each in (Gathering.CARRIED, Gathering.STACKED))
        path = pullback.path_from(sources, tuple([k for k in sorted(seeded) if pullback.is_differentiable[k]]))
        residuals = [saved[k] for k in self._stacked_residuals(path)]

        def step(carries: Sequence[Array], rows: Sequence[Array]) -> Outputs:
            given = {**gradients, **dict(zip((*carried, *stacked), (*carries, *rows[len(residuals) :]), strict=True))}
            found = pullback(path, [given[k] for k in path.outputs], self._needed(path, saved, rows), {})
            return Outputs(
                or_zeros(dict(enumerate(found)), carried, self._carries),
                found[count:first_shared],
                found[first_shared:],
            )

        stacks = [*residuals, *(gradients[k] for k in stacked)]
        totals: list[Any] = [None] * len(wanted)
        if seeded:
            found = repeat(step, or_zeros(gradients, carried, self._carries), stacks, saved[-1], self._order.reversed())
            first = dict(zip(carried, found.carries, strict=True))
            totals = [*map(first.get, range(count)), *found.stacked, *found.summed]
        if shared := self._of(Gathering.SHARED, gradients):
            once = pullback.path_from(sources, tuple(shared))
            for k, x in enumerate(pullback(once, [gradients[k] for k in shared], self._needed(once, saved), {})):
                totals[k] = totals[k] if x is None else x if totals[k] is None else ops.add(totals[k], x)
        return totals

    def forward(
        self, tangents: Mapping[int, Array], saved: Sequence[Any], results: tuple[int, ...]
    ) -> Sequence[Array | None]:
        pullback, count, first_shared = self.pullback, len(self._carries), self._first_shared
        sources = sorted(self._reached(set(tangents)))
        carried, by_row = [k for k in sources if k < count], [k for k in sources if count <= k < first_shared]
        stacked, summed, shared = (self._of(each, results) for each in _GATHERINGS[1:])
        path = pullback.path_from(
            sources, tuple([k for k in (*carried, *stacked, *summed) if pullback.is_differentiable[k]])
        )
        residuals = [saved[k] for k in self._stacked_residuals(path)]

        def step(carries: Sequence[Array], rows: Sequence[Array]) -> Outputs:
            given = {**tangents, **dict(zip((*carried, *by_row), (*carries, *rows[len(residuals) :]), strict=True))}
            outputs = pullback.push_forward(path, [given[k] for k in sources], self._needed(path, saved, rows))
            found = dict(zip(path.outputs, outputs, strict=True))
            return Outputs(
                or_zeros(found, carried, self._carries), list(map(found.get, stacked)), list(map(found.get, summed))
            )

        stacks = [*residuals, *(tangents[k] for k in by_row)]
        found = repeat(step, or_zeros(tangents, carried, self._carries), stacks, saved[-1], self._order)
        totals = dict(zip((*carried, *stacked, *summed), (*found.carries, *found.stacked, *found.summed), strict=True))
        if shared:
            whole = [k for k in sources if k >= first_shared]
            once = pullback.path_from(whole, tuple(shared))
            totals |= zip(
                shared,
                pullback.push_forward(once, [tangents[k] for k in whole], self._needed(once, saved)),
                strict=True,
            )
        return [totals.get(k) for k in results]
