"""The first fusion pass: a map's result is computed where it is read, and so never stored."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence

from numbagrad.base.dtypes import DType
from numbagrad.base.layout import Shape
from numbagrad.graph.passes.indices import reindex
from numbagrad.graph.passes.named_tasks import MAX_INSTRUCTIONS, NamedTask
from numbagrad.ir.tasks import APPLY, LOAD, Access, Buffer, Detail, Expr, Loop, rewrite


def inline_maps(named_tasks: Sequence[NamedTask], kept: Collection[Buffer]) -> list[NamedTask]:
    """Whatever this leaves unread is for `remove_dead_stores`. `kept` must end up in memory."""
    writers = Counter(buffer for named in named_tasks for buffer in named.writes)
    readers = Counter(buffer for named in named_tasks for buffer in named.reads)
    private = {buffer for buffer, count in readers.items() if count == 1 and buffer not in kept}
    available: dict[Buffer, NamedTask] = {}  # maps that would still give the same values if they ran now
    readers_of: dict[Buffer, list[Buffer]] = {}  # the available results that each buffer went into
    result = []
    for named in named_tasks:
        for buffer in named.writes:
            for stale in readers_of.pop(buffer, ()):
                available.pop(stale, None)
        if isinstance(named.task, Loop):
            named = _inline_into(named, available, private)
        if named.is_map and named.is_regular and len(named.stores) == 1 and named.reads.isdisjoint(named.writes):
            (buffer,) = named.writes
            if writers[buffer] == 1:
                available[buffer] = named
                for source in named.reads:
                    readers_of.setdefault(source, []).append(buffer)
        result.append(named)
    return result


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


def _inline_into(consumer: NamedTask, available: dict[Buffer, NamedTask], private: Collection[Buffer]) -> NamedTask:
    shape = consumer.task.shape
    values: dict[tuple[DType, Detail], Expr] = {}
    names: list[str] = []
    instruction_count = len(consumer.nodes)
    for load in consumer.loads:
        access = load.access
        producer = None if access.buffer is None else available.get(access.buffer)
        if producer is None or load.arguments or (load.dtype, access) in values:
            continue
        is_worthwhile = (access.buffer in private and not _repeats(access, shape)) or _is_free(producer)
        (store,) = producer.stores
        if is_worthwhile and store.dtype is load.dtype and instruction_count + len(producer.nodes) <= MAX_INSTRUCTIONS:
            moved = reindex(store.arguments, producer.task.shape, store.access, shape, access)
            if moved is not None:
                values[load.dtype, access] = moved[0]
                names += producer.names
                instruction_count += len(producer.nodes)
    if not values:
        return consumer

    def substitute(node: Expr) -> Expr:
        return values.get((node.dtype, node.detail), node) if node.opcode is LOAD and not node.arguments else node

    return consumer.with_stores(rewrite(consumer.stores, substitute), [*names, *consumer.names])


def remove_dead_stores(named_tasks: Sequence[NamedTask], kept: Collection[Buffer]) -> list[NamedTask]:
    live = set(kept)
    result = []
    for named in reversed(named_tasks):
        if not live.isdisjoint(named.writes):
            stores = [store for store in named.stores if store.access.buffer in live]
            result.append(named if len(stores) == len(named.stores) else named.with_stores(stores))
            live |= result[-1].reads
    return result[::-1]
