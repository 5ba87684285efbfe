"""The first fusion pass: a map's result is computed where it is read, and so never stored."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from numbagrad.base.dtypes import DType
from numbagrad.base.layout import Shape
from numbagrad.graph.passes.estimates import LAUNCH, MARGIN, estimate, is_large
from numbagrad.graph.passes.indices import reindex
from numbagrad.graph.passes.named_tasks import MAX_INSTRUCTIONS, NamedTask
from numbagrad.ir.tasks import APPLY, LOAD, Access, Buffer, Detail, Expr, Loop, rewrite

_Values = dict[tuple[DType, Detail], Expr]  # by the loads that they replace


def inline_maps(named_tasks: Sequence[NamedTask], kept: Collection[Buffer], lanes: int) -> list[NamedTask]:
    """Whatever this leaves unread is for `remove_dead_stores`. `kept` must end up in memory."""
    writers = Counter(buffer for named in named_tasks for buffer in named.writes)
    readers = Counter(buffer for named in named_tasks for buffer in named.reads)
    stored = {*kept, *(buffer for named in named_tasks for buffer in _read_from_memory(named))}
    sharers = {buffer: count for buffer, count in readers.items() if buffer not in stored}
    available: dict[Buffer, NamedTask] = {}  # maps that would still give the same values if they ran now
    readers_of: dict[Buffer, list[Buffer]] = {}  # the available results that each buffer went into
    result = []
    for named in named_tasks:
        for buffer in named.writes:
            for stale in readers_of.pop(buffer, ()):
                available.pop(stale, None)
        if isinstance(named.task, Loop):
            named = _inline_into(named, available, sharers, lanes)
        if named.is_map and named.is_regular and len(named.stores) == 1 and named.reads.isdisjoint(named.writes):
            (buffer,) = named.writes
            if writers[buffer] == 1:
                available[buffer] = named
                for source in named.reads:
                    readers_of.setdefault(source, []).append(buffer)
        result.append(named)
    return result


def _read_from_memory(named: NamedTask) -> Collection[Buffer]:
    return () if isinstance(named.task, Loop) else named.reads


def _is_free(named: NamedTask) -> bool:
    """Whether it does no arithmetic per element: a copy, a cast, a count, or something of scalars alone."""
    if len(named.nodes) >= MAX_INSTRUCTIONS // 8:
        return False
    varying: set[Expr] = set()
    for node in named.nodes:
        if (node.opcode is LOAD and any(node.access.strides)) or not varying.isdisjoint(node.arguments):
            if node.opcode is APPLY or (node.opcode is LOAD and node.arguments):
                return False
            varying.add(node)
    return True


def _repeats(access: Access, shape: Shape) -> bool:
    """What is the same along the last axis is computed once per row; other repeats would cost each time."""
    strides = access.over(len(shape))[:-1]
    return 0 in strides and any(size > 1 and not stride for size, stride in zip(shape, strides, strict=False))


def _inline_into(
    consumer: NamedTask, available: dict[Buffer, NamedTask], sharers: Mapping[Buffer, int], lanes: int
) -> NamedTask:
    """`sharers` has the number of readers of each buffer that need not be stored."""
    assert isinstance(consumer.task, Loop)
    shape, is_weighed = consumer.task.shape, is_large(consumer.task)
    by_buffer: dict[Buffer, list[Expr]] = {}
    for load in consumer.loads:
        if load.access.buffer in available and not load.arguments:
            by_buffer.setdefault(load.access.buffer, []).append(load)
    values: _Values = {}
    names: list[str] = []
    instruction_count, time = len(consumer.nodes), estimate(consumer.task, lanes) if is_weighed and by_buffer else 0
    for buffer, loads in by_buffer.items():
        producer, count = available[buffer], sharers.get(buffer)
        is_free = _is_free(producer)
        if not (is_free or count == 1 or (count and is_weighed)):
            continue
        (store,), found = producer.stores, dict[tuple[DType, Detail], Expr]()
        for access in dict.fromkeys(load.access for load in loads if load.dtype is store.dtype):
            fits = instruction_count + (len(found) + 1) * len(producer.nodes) <= MAX_INSTRUCTIONS
            is_wanted = fits and (is_free or is_weighed or not _repeats(access, shape))
            if is_wanted and (moved := reindex(store.arguments, producer.task.shape, store.access, shape, access)):
                found[store.dtype, access] = moved[0]
        if found and is_weighed:
            assert isinstance(producer.task, Loop)
            is_spared = count and all((load.dtype, load.access) in found for load in loads)
            spared = (estimate(producer.task, lanes) + LAUNCH) / count if is_spared and count else 0
            fused = estimate(Loop(shape, _substituted(consumer, values | found), consumer.task.reduced), lanes)
            found, time = (found, fused) if fused <= MARGIN * time + spared else ({}, time)
        if found:
            values |= found
            names += producer.names
            instruction_count += len(found) * len(producer.nodes)
    return consumer.with_stores(_substituted(consumer, values), [*names, *consumer.names]) if values else consumer


def _substituted(consumer: NamedTask, values: _Values) -> tuple[Expr, ...]:
    def substitute(node: Expr) -> Expr:
        return values.get((node.dtype, node.detail), node) if node.opcode is LOAD and not node.arguments else node

    return rewrite(consumer.stores, substitute)


def remove_dead_stores(named_tasks: Sequence[NamedTask], kept: Collection[Buffer]) -> list[NamedTask]:
    live = set(kept)
    result = []
    for named in reversed(named_tasks):
        if not live.isdisjoint(named.writes):
            stores = [store for store in named.stores if store.access.buffer in live]
            result.append(named if len(stores) == len(named.stores) else named.with_stores(stores))
            live |= result[-1].reads
    return result[::-1]
