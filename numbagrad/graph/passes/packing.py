"""Takes the packing of operands out of products, where its result can be used more than once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

from numbagrad.core.targets import Target
from numbagrad.graph.passes.named_tasks import NamedTask
from numbagrad.ir.accesses import with_accesses
from numbagrad.ir.program import linearize
from numbagrad.ir.tasks import Buffer, Product

_SHARED = 3  # products of one operand, which repay a pass over it
_SMALL_BYTES = 1 << 19  # panels that are no larger stay in the cache between them


class Packing(NamedTuple):
    """Tasks that make the `panels` from the `source` alone. Equal recipes make equal panels of equal sources."""

    source: Buffer
    panels: Buffer
    tasks: list[NamedTask]
    recipe: Hashable


def pack_ahead(
    named_tasks: Sequence[NamedTask], steady: Collection[Buffer], target: Target, through_maps: bool = False
) -> tuple[list[Packing], list[NamedTask]]:
    """For operands that lie in `steady` buffers, which no task writes.

    `through_maps`, also for those that one map makes from one such buffer. What this leaves unread is for `remove_dead_stores`.
    """
    writers = Counter(buffer for named in named_tasks for buffer in named.writes)
    origins: dict[Buffer | None, tuple[Buffer, list[NamedTask]]] = {buffer: (buffer, []) for buffer in steady}
    packings: dict[Hashable, Packing] = {}
    result = []
    for named in named_tasks:
        if through_maps and named.is_map and named.is_regular and len(named.reads) == len(named.writes) == 1:
            (source,), (made,) = named.reads, named.writes
            if source in steady and writers[made] == 1:
                origins[made] = source, [named]
        elif isinstance(named.task, Product) and (found := _packed(named, named.task, origins, packings, target)):
            named = found
        result.append(named)
    return list(packings.values()), result


def _packed(
    named: NamedTask,
    product: Product,
    origins: dict[Buffer | None, tuple[Buffer, list[NamedTask]]],
    packings: dict[Hashable, Packing],
    target: Target,
) -> NamedTask | None:
    loops, packed = target.prepacked(product, origins)
    if not loops:
        return None
    is_left = packed.left is not product.left
    source, before = origins[(product.left if is_left else product.right).access.buffer]
    tasks = [*before, *(NamedTask(named.names[:1], loop) for loop in loops)]
    (panels,), recipe = tasks[-1].writes, _recipe(tasks)
    known = packings.setdefault((source, recipe), Packing(source, panels, tasks, recipe))
    return NamedTask(named.names, with_accesses(packed, lambda x: x._replace(buffer=known.panels) if x.buffer is panels else x))


def _recipe(tasks: Sequence[NamedTask]) -> Hashable:
    numbers: dict[Buffer | None, int] = {None: 0}
    codes = [linearize(named.stores) for named in tasks]
    places = [[(numbers.setdefault(x.access.buffer, len(numbers)), *x.access[1:]) for x in code.operands] for code in codes]
    return tuple([(each.task.shape, code.instructions, *own) for each, code, own in zip(tasks, codes, places, strict=True)])


def share_packing(named_tasks: list[NamedTask], target: Target) -> list[NamedTask]:
    """For small right operands that many products read and no task writes, as an unrolled recurrence's weights."""
    uses = Counter(each.task.right.access for each in named_tasks if isinstance(each.task, Product) and _is_small(each.task))
    shared = {access.buffer for access, count in uses.items() if count >= _SHARED and access.buffer}
    if not (steady := shared.difference(*(named.writes for named in named_tasks))):
        return named_tasks
    packings, rest = pack_ahead(named_tasks, steady, target)
    return [*(named for each in packings for named in each.tasks), *rest]


def _is_small(product: Product) -> bool:
    return len(product.shape) == 2 and product.depth * product.shape[-1] * product.out.dtype.size <= _SMALL_BYTES
