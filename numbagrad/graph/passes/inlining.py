"""The first fusion pass: a map's result is computed where it is read, and so never stored."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence

from numbagrad.graph.passes.indices import reindex
from numbagrad.graph.passes.named_tasks import MAX_STEPS, NamedTask
from numbagrad.ir.tasks import Buffer, Expr, Loop, Opcode, rewrite


def inline_maps(works: Sequence[NamedTask], kept: Collection[Buffer]) -> list[NamedTask]:
    """Whatever this leaves unread is for `remove_dead_stores`. `kept` must end up in memory."""
    writers = Counter(buffer for work in works for buffer in work.writes)
    readers = Counter(buffer for work in works for buffer in work.reads)
    available: dict[Buffer, NamedTask] = {}  # maps that would still give the same values if they ran now
    readers_of: dict[Buffer, list[Buffer]] = {}  # the available results that each buffer went into
    result = []
    for work in works:
        for buffer in work.writes:
            for stale in readers_of.pop(buffer, ()):
                available.pop(stale, None)
        if isinstance(work.task, Loop) and not work.reads.isdisjoint(available):
            work = _inline_into(work, available, {b for b in work.reads if readers[b] == 1 and b not in kept})
        if work.is_map and work.is_regular and len(work.stores) == 1 and work.reads.isdisjoint(work.writes):
            (buffer,) = work.writes
            if writers[buffer] == 1:
                available[buffer] = work
                for source in work.reads:
                    readers_of.setdefault(source, []).append(buffer)
        result.append(work)
    return result


def _is_free(work: NamedTask) -> bool:
    """Whether it does no arithmetic per element: a copy, a cast, a count, or something of scalars alone."""
    varying: set[Expr] = set()
    for node in work.nodes:
        if (node.opcode is Opcode.LOAD and any(node.detail.strides)) or not varying.isdisjoint(node.arguments):
            if node.opcode is Opcode.APPLY or (node.opcode is Opcode.LOAD and node.arguments):
                return False
            varying.add(node)
    return len(work.nodes) < MAX_STEPS // 8


def _inline_into(consumer: NamedTask, available: dict[Buffer, NamedTask], private: Collection[Buffer]) -> NamedTask:
    shape = consumer.task.shape
    values: dict[tuple[object, ...], Expr] = {}
    names: list[str] = []
    steps = len(consumer.nodes)
    for load in consumer.loads:
        producer = available.get(load.detail.buffer)
        if producer is None or load.arguments or (load.dtype, load.detail) in values:
            continue
        # What is the same along the last axis is computed once per row; other repeats would cost each time.
        repeats = any(
            size > 1 and not stride for size, stride in zip(shape[:-1], load.detail.over(len(shape)), strict=False)
        )
        is_worthwhile = _is_free(producer) or (load.detail.buffer in private and not repeats)
        (store,) = producer.stores
        if is_worthwhile and store.dtype is load.dtype and steps + len(producer.nodes) <= MAX_STEPS:
            moved = reindex(store.arguments, producer.task.shape, store.detail, shape, load.detail)
            if moved is not None:
                values[load.dtype, load.detail] = moved[0]
                names += producer.names
                steps += len(producer.nodes)
    if not values:
        return consumer

    def substitute(node: Expr) -> Expr:
        return (
            values.get((node.dtype, node.detail), node) if node.opcode is Opcode.LOAD and not node.arguments else node
        )

    return consumer.with_stores(rewrite(consumer.stores, substitute), [*names, *consumer.names])


def remove_dead_stores(works: Sequence[NamedTask], kept: Collection[Buffer]) -> list[NamedTask]:
    live = set(kept)
    result = []
    for work in reversed(works):
        stores = [store for store in work.stores if store.detail.buffer in live]
        if stores or any(access.buffer in live for access in work.own_accesses[1]):
            result.append(work if len(stores) == len(work.stores) else work.with_stores(stores))
            live |= result[-1].reads
    return result[::-1]
