"""Bounds the tape of a long loop, which then runs in segments.

The first is taped until an eighth of the budget is used. Each later one saves the state that it starts from, and runs
without a tape; the reverse sweep runs it again from that state. Where the budget cannot hold the states and one
segment's tape, memory grows with the square root of the number of iterations.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence

from numba.core import types

from numbagrad.user.compiler.derivatives.frames import pop, push
from numbagrad.user.compiler.derivatives.linearization import Linearized
from numbagrad.user.compiler.derivatives.scopes import ReverseScopes
from numbagrad.user.compiler.ssa.aliasing import references
from numbagrad.user.compiler.ssa.builder import Builder
from numbagrad.user.compiler.ssa.ir import FALSE, INDEX, MEMORY, ONE, TRUE, ZERO, Operation, Region, SsaValue, constant
from numbagrad.user.compiler.ssa.rewriter import Rewriter
from numbagrad.user.compiler.ssa.simplify import is_counted


def chosen(linearized: Linearized, level: int) -> dict[Operation, SsaValue]:
    """None; at level 1 the outermost loops that can run again; at 2, in place of each, such loops within it; and so on.

    With each comes whether the call may start again with those within it, which foreign code forbids.
    """

    def outermost(region: Region) -> Iterator[Operation]:
        for each in region.instructions:
            if each.kind == "loop" and _can_run_again(linearized, each) and not _shares_state(linearized, each, chunks):
                yield each
            else:
                yield from (loop for inner in each.regions for loop in outermost(inner))

    chunks = [each.regions[0] for each in linearized.function.body.walk() if each.kind == "chunks"]
    found = list(outermost(linearized.function.body)) if level else []
    for _ in range(level - 1):
        found = [each for loop in found for each in list(outermost(loop.regions[0])) or [loop]]
    is_own = all(each.detail.name for each in linearized.function.walk() if each.kind == "call")
    return {loop: TRUE if is_own and any(outermost(loop.regions[0])) else FALSE for loop in found}


def _can_run_again(linearized: Linearized, loop: Operation) -> bool:
    """Containers cannot be saved, so they must stay as they are. Foreign memory is not ours to restore."""
    if not all(each.is_repeatable or each.draws for each in loop.calls()):
        return False
    outer = references(loop.regions[0].free_values() + loop.arguments)
    is_carried = any(each.type != MEMORY for each in references(loop.regions[0].parameters))
    aliasing = linearized.aliasing
    return not is_carried and not any(
        aliasing.is_foreign(each) or (each.type != MEMORY and aliasing.overwriters(loop, each)) for each in outer
    )


def _shares_state(linearized: Linearized, loop: Operation, chunks: Sequence[Region]) -> bool:
    """Whether it lies in a chunk, and restoring its state could undo what other threads do."""
    class_of = linearized.aliasing.class_of
    shared = {class_of(x) for each in chunks if loop in each.walk() for x in references(each.free_values())}
    return not shared.isdisjoint(map(class_of, _changing(linearized, loop)))


def _changing(linearized: Linearized, loop: Operation) -> list[SsaValue]:
    """The memories whose contents are part of the state."""
    (body,), aliasing = loop.regions, linearized.aliasing
    free = [each for each in references(body.free_values()) if aliasing.overwriters(loop, each)]
    return free + [each for each in references(body.parameters) if aliasing.overwriters(loop, each)]


def _is_made_in(linearized: Linearized, loop: Operation, memory: SsaValue) -> bool:
    made = [x for each in loop.regions[0].walk() if each.kind in ("allocate", "shadow", "call") for x in each.results]
    return linearized.aliasing.class_of(memory) in map(linearized.aliasing.class_of, made)


def _generators(builder: Builder, loop: Operation) -> list[SsaValue]:
    return builder.emit("generators", [], [MEMORY] * 2) if any(each.draws for each in loop.calls()) else []


def _segment(
    rewriter: Rewriter,
    loop: Operation,
    first: SsaValue,
    most: SsaValue,
    state: Sequence[SsaValue],
    has_room: Callable[[], SsaValue] | None = None,
) -> list[SsaValue]:
    """The number of iterations, whether the loop itself goes on, and the carried values."""
    builder = rewriter.builder

    def iteration(index: SsaValue, carried: list[SsaValue]) -> list[SsaValue]:
        proceed, *following = rewriter.iteration(loop.regions[0], builder.add(first, index), carried[1:])
        return [builder.all(proceed, has_room() if has_room else TRUE), proceed, *following]

    return builder.loop(most, [TRUE, *state], iteration)


def forward(linearized: Linearized, taping: Rewriter, untaped: Rewriter, loop: Operation, has_inner: SsaValue) -> None:
    builder, (body,), (count, *initial) = taping.builder, loop.regions, taping.all(loop.arguments)
    untaped.values = dict(taping.values)
    free, (budget,) = body.free_values(), builder.emit("budget", [], [INDEX])
    eighth, start = builder.apply(operator.rshift, budget, 3), _used(builder)

    # If one iteration is too much, the loops within it are checkpointed instead.
    builder.emit(
        "limit", [builder.select(builder.all(has_inner, builder.less(0, budget)), builder.add(start, budget), 0)]
    )
    trips, goes_on, *state = _segment(taping, loop, ZERO, count, initial, lambda: builder.less(_used(builder), eighth))
    builder.emit("limit", [ZERO])
    prefix = _used(builder)
    step = builder.add(builder.apply(operator.floordiv, builder.sub(prefix, start), builder.apply(max, trips, 1)), 1)
    push(builder, [TRUE, ZERO, trips, *state, *state])

    def later_segment(_: SsaValue, carried: list[SsaValue]) -> list[SsaValue]:
        done, *before = carried
        untaped.bind(body.parameters[1:], before)
        earlier = _used(builder)
        for memory in untaped.all(_changing(linearized, loop)) + _generators(builder, loop):
            builder.emit("copy", [builder.emit("reserve", [builder.size(memory)], [MEMORY])[0], memory])
        _pin(
            builder,
            [x for x, own in zip(before, body.parameters[1:], strict=True) if _is_made_in(linearized, loop, own)],
            True,
        )
        _pin(builder, before)
        now = _used(builder)
        if is_counted(loop):  # segments that shrink as the states pile up take the least memory
            sizes = builder.sub(count, done), builder.sub(now, earlier), step
            least = builder.cast(builder.apply(math.sqrt, builder.mul(constant(2, types.float64), *sizes)), INDEX)
        else:  # and if the end is not known, those that grow
            least = builder.sub(now, prefix)
        room = builder.sub(builder.sub(budget, eighth), now)
        length = builder.apply(operator.floordiv, builder.apply(max, room, least), step)
        most = builder.apply(min, builder.apply(max, length, 1), builder.sub(count, done))
        trips, goes_on, *after = _segment(untaped, loop, done, most, before)
        push(builder, [FALSE, done, trips, *before, *after])
        return [builder.all(goes_on, builder.less(builder.add(done, trips), count)), builder.add(done, trips), *after]

    def later_segments() -> list[SsaValue]:
        _pin(builder, taping.all(free))
        found = builder.loop(count, [trips, *state], later_segment)
        _pin(builder, found)
        return found

    has_more = builder.all(goes_on, builder.less(trips, count))
    segments, *results = builder.branch(has_more, later_segments, lambda: [ZERO, trips, *state])
    push(builder, [builder.add(segments, ONE), *taping.all(free)])
    taping.values.update(zip(loop.results, results, strict=True))


def _used(builder: Builder) -> SsaValue:
    return builder.emit("used", [], [INDEX])[0]


def _pin(builder: Builder, values: Sequence[SsaValue], is_state: bool = False) -> None:
    """The bytes of a state count as the tape's."""
    for each in references(values):
        builder.emit("pin", [each], detail=is_state)


def backward(
    reverse: ReverseScopes, taping: Rewriter, loop: Operation, gradients: Sequence[SsaValue]
) -> list[SsaValue]:
    builder, (body,), linearized = reverse.builder, loop.regions, reverse.linearized
    free, carried = body.free_values(), body.parameters[1:]
    segments, *outer = pop(builder, [ZERO, *free])

    def run_again(first: SsaValue, trips: SsaValue, before: list[SsaValue], after: list[SsaValue]) -> None:
        taping.values = dict(zip([*free, *carried], [*outer, *before], strict=True))
        for memory in reversed(taping.all(_changing(linearized, loop)) + _generators(builder, loop)):
            builder.emit("restore", [memory, builder.emit("release", [builder.size(memory)], [MEMORY])[0]])
        again = _segment(taping, loop, first, trips, before)[2:]
        # Arrays that the segment made have been made anew, and their adjoints follow.
        for parameter, new, old in zip(carried, again, after, strict=True):
            if parameter.type == MEMORY and linearized.is_shadow(parameter):
                builder.emit("move", [new, old])

    def segment(_: SsaValue, adjoints: list[SsaValue]) -> list[SsaValue]:
        is_taped, first, trips, *state = pop(builder, [TRUE, ZERO, ZERO, *carried, *carried])
        builder.branch(is_taped, list, lambda: run_again(first, trips, state[: len(carried)], state[len(carried) :]))
        return [TRUE, *reverse.iterations(loop, first, trips, adjoints)]

    return builder.loop(segments, gradients, segment)[1:]
