"""Branches and loops for primitives, which emit IR and so cannot use Python's own."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from llvmlite import ir

from numbagrad.base import dtypes
from numbagrad.kernels.values import Value, builder, constant, lift

_USUALLY = [31, 1]  # branch weights that keep the first arm on the straight path


def when(condition: Value, usual: Callable[[], object], otherwise: Callable[[], object] | None = None) -> None:
    """Emit `if condition: usual() else: otherwise()`."""

    def arm(emit: Callable[[], object] | None) -> Value:
        if emit is not None:
            emit()
        return condition

    choose(condition, lambda: arm(usual), lambda: arm(otherwise))


def choose(condition: Value, usual: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
    """Emit `usual() if condition else otherwise()`, of which only one arm runs."""
    emit = builder()
    first, second, after = (emit.append_basic_block() for _ in range(3))
    emit.cbranch(condition.ir, first, second).set_weights(_USUALLY)
    arrivals = []
    for block, arm in ((first, usual), (second, otherwise)):
        emit.position_at_end(block)
        result = arm()
        arrivals.append((result.ir, emit.block))
        emit.branch(after)
    emit.position_at_end(after)
    merged = emit.phi(result.ir.type)
    for arrival in arrivals:
        merged.add_incoming(*arrival)
    return result.like(merged)


def repeat(count: Value | int, step: Callable[..., Sequence[Value] | None], *state: Value) -> list[Value]:
    """Emit `for index in range(count): state = step(index, *state)` and return the last state."""
    emit = builder()
    initial = [constant(0, dtypes.int64), *state]
    before, test, body, after = emit.block, *(emit.append_basic_block() for _ in range(3))
    emit.branch(test)
    emit.position_at_end(test)
    index, *current = carried = [value.like(emit.phi(value.ir.type)) for value in initial]
    index.weak = True
    emit.cbranch((index < lift(count)).ir, body, after)
    emit.position_at_end(body)
    updated = step(index, *current) or ()
    for phi, first, following in zip(carried, initial, [index + 1, *updated], strict=True):
        phi.ir.add_incoming(first.ir, before)
        phi.ir.add_incoming(following.ir, emit.block)
    emit.branch(test)
    emit.position_at_end(after)
    return current


def stack_slot(held: ir.Type, is_zeroed: bool = False) -> ir.Value:
    """Stack memory for one `held`, reserved once however often this place is passed."""
    emit = builder()
    entry = ir.IRBuilder(emit.function.entry_basic_block)
    entry.position_at_start(entry.block)
    slot = entry.alloca(held)
    if is_zeroed:
        entry.store(ir.Constant(held, None), slot)
    emit.position_at_end(emit.block)  # the insertion may have shifted our own position
    return slot
