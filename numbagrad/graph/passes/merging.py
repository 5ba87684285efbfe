"""The second fusion pass: loops over the same indices become one, and maps join the product that feeds them."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from numbagrad.base.layout import Shape, dense_strides
from numbagrad.graph.passes.estimates import LAUNCH, MARGIN, estimate, is_large
from numbagrad.graph.passes.indices import are_disjoint, normalized, reindex
from numbagrad.graph.passes.named_tasks import MAX_INSTRUCTIONS, NamedTask
from numbagrad.ir.accesses import is_one_to_one, transposed
from numbagrad.ir.program import linearize, pass_count
from numbagrad.ir.tasks import LOAD, Access, Buffer, Expr, Loop, Opcode, Product, Task, rewrite

_WINDOW = 48  # how far back a partner is looked for


def merge_loops(named_tasks: Sequence[NamedTask], inputs: Collection[Buffer], lanes: int) -> list[NamedTask]:
    """A check keeps its place among the writes to `inputs`, so that an error leaves them as it would eagerly."""
    done: list[NamedTask] = []
    for named in named_tasks:
        if named.is_regular and isinstance(named.task, Loop):
            _merge_into(done, named, inputs, lanes)
        else:
            done.append(named)
    return done


def _merge_into(done: list[NamedTask], named: NamedTask, inputs: Collection[Buffer], lanes: int) -> None:
    place = len(done)  # where `named` will go
    can_hoist = True  # whether it may run before all that it has passed
    buffers = named.reads | named.writes
    for k in reversed(range(max(0, place - _WINDOW), place)):
        earlier = done[k]
        if buffers.isdisjoint(earlier.reads) and buffers.isdisjoint(earlier.writes) and not earlier.can_fail:
            continue
        can_meet = _may_merge(earlier, named) and (can_hoist or _can_sink(done, k, place, inputs))
        if can_meet and (both := _merged(earlier, named)) and _is_faster(both.task, earlier.task, named.task, lanes):
            del done[k]
            named, buffers, place = both, both.reads | both.writes, k if can_hoist else place - 1
            if not isinstance(named.task, Loop):  # a product absorbs nothing that comes before it
                break
        elif can_hoist:
            can_hoist = not _depends(named, earlier, inputs)
    done.insert(place, named)


def _is_faster(both: Task, earlier: Task, later: Task, lanes: int) -> bool:
    """One's strides may cut the other's rows short."""
    if not (isinstance(both, Loop) and isinstance(earlier, Loop) and isinstance(later, Loop) and is_large(both)):
        return True
    return estimate(both, lanes) <= MARGIN * (estimate(earlier, lanes) + estimate(later, lanes)) + LAUNCH


def _depends(later: NamedTask, earlier: NamedTask, inputs: Collection[Buffer]) -> bool:
    return not (
        earlier.writes.isdisjoint(later.reads)
        and earlier.writes.isdisjoint(later.writes)
        and earlier.reads.isdisjoint(later.writes)
        and not (later.can_fail and any(buffer in inputs for buffer in earlier.writes))
        and not (earlier.can_fail and any(buffer in inputs for buffer in later.writes))
    )


def _can_sink(tasks: Sequence[NamedTask], start: int, stop: int, inputs: Collection[Buffer]) -> bool:
    """Whether the task at `start` may run after all up to `stop`. The nearest most likely forbids it."""
    return not any(_depends(later, tasks[start], inputs) for later in tasks[start + 1 : stop])


def _links(named: NamedTask) -> Iterator[tuple[Access, bool]]:
    """The accesses that can line it up with another task, as they touch a different element at each index.

    With each comes whether it does so only at each row.
    """
    shape = named.task.shape
    for access in named.direct_accesses[1]:
        yield access, False
    for store in named.stores:
        per_row = store.opcode is Opcode.STORE_ROW
        if per_row or is_one_to_one(store.access.strides, shape):
            yield store.access, per_row
    for load in named.loads:
        if not load.arguments and is_one_to_one(load.access.strides, shape):
            yield load.access, False


def _saves_a_pass(earlier: NamedTask, later: NamedTask) -> bool:
    """Whether one kernel would spare a pass over some buffer."""
    if not earlier.writes.isdisjoint(later.reads | later.writes):
        return True
    return not {link.buffer for link, _ in _links(earlier)}.isdisjoint(link.buffer for link, _ in _links(later))


def _stores_within(absorbed: NamedTask, base: NamedTask) -> tuple[Expr, ...] | None:
    """The stores of `absorbed`, rewritten over the indices of `base`."""
    shape, reduced = base.task.shape, base.task.reduced if isinstance(base.task, Loop) else ()
    if not absorbed.is_map:
        assert isinstance(absorbed.task, Loop)
        return absorbed.stores if (absorbed.task.shape, absorbed.task.reduced) == (shape, reduced) else None
    size = math.prod(absorbed.task.shape)
    # Line the two up by what `base` writes, or else by what `absorbed` writes, or else by what both read.
    links = sorted(
        _links(base), key=lambda link: (link[0].buffer not in base.writes, link[0].buffer not in absorbed.writes)
    )
    owns = [own for own, _ in _links(absorbed)]
    row_count = math.prod([n for axis, n in enumerate(shape) if axis not in reduced])
    for link, per_row in links:
        if size != (row_count if per_row else math.prod(shape)):
            continue
        for own in owns:
            if own.buffer is link.buffer and (
                stores := reindex(absorbed.stores, absorbed.task.shape, own, shape, link)
            ):
                return (
                    tuple([Expr(Opcode.STORE_ROW, s.dtype, s.arguments, s.access) for s in stores])
                    if per_row
                    else stores
                )
    return absorbed.stores if absorbed.task.shape == shape else None


def _may_merge(earlier: NamedTask, later: NamedTask) -> bool:
    """The quick tests. `later` is a regular Loop."""
    if not earlier.is_regular or len(earlier.nodes) + len(later.nodes) > MAX_INSTRUCTIONS:
        return False
    feeds = not earlier.writes.isdisjoint(later.reads)
    if isinstance(earlier.task, Product):
        return (
            feeds and later.is_map and all(access.buffer not in later.writes for access in earlier.direct_accesses[0])
        )
    return feeds or not (earlier.writes.isdisjoint(later.writes) and earlier.reads.isdisjoint(later.reads))


def _merged(earlier: NamedTask, later: NamedTask) -> NamedTask | None:
    if not _saves_a_pass(earlier, later):
        return None
    base, absorbed = (later, earlier) if earlier.is_map and not later.is_map else (earlier, later)
    moved = _stores_within(absorbed, base)
    if moved is None:
        return None
    within = absorbed if moved == absorbed.stores else NamedTask((), Loop((), moved))
    first, second = (earlier, within) if base is earlier else (within, later)
    stores = _in_sequence(first, second, base)
    if stores is None:
        return None
    both = base.with_stores(stores, [*earlier.names, *later.names])
    return both if _passes_stay_in_cache(both, base, absorbed) else None


def _in_sequence(first: NamedTask, second: NamedTask, base: NamedTask) -> tuple[Expr, ...] | None:
    """One set of stores that has the effect of all `first`'s and then all `second`'s, if there is one.

    A kernel loads before it stores, and takes indices in no particular order. So the two may only
    meet in an element at one and the same index.
    """
    shape = base.task.shape
    folds = first.folds or second.folds
    for made in base.direct_accesses[1]:  # a product has finished just the tile that we are in
        touching = [node for node in (*second.loads, *second.stores) if node.access.buffer is made.buffer]
        if any(_is_gather(node) or normalized(node.access, shape) != normalized(made, shape) for node in touching):
            return None
    forwarded: dict[Expr, Expr] = {}
    overwritten: set[Expr] = set()
    pairs = [
        (before, after)
        for befores, afters in ((first.stores, (*second.loads, *second.stores)), (first.loads, second.stores))
        for before in befores
        if before.access.buffer in second.reads or before.access.buffer in second.writes
        for after in afters
        if before.access.buffer is after.access.buffer
    ]
    for before, after in pairs:
        if _is_gather(before) or _is_gather(after):
            return None
        if not _coincide(before, after, shape):
            if not are_disjoint(before, after, shape):
                return None
        elif after.opcode is LOAD:
            forwarded[after] = before.arguments[0]
        elif folds:  # a later pass or launch would load what has been overwritten
            return None
        elif before.opcode is not LOAD:
            overwritten.add(before)
    rest = rewrite(second.stores, lambda n: forwarded.get(n, n)) if forwarded else second.stores
    stores = (*(s for s in first.stores if s not in overwritten), *rest)
    if folds:
        merged = NamedTask((), Loop((), stores))
        return stores if merged.reads.isdisjoint(merged.writes) else None
    return stores


def _is_gather(node: Expr) -> bool:
    return node.opcode is LOAD and bool(node.arguments)


def _coincide(a: Expr, b: Expr, shape: Shape) -> bool:
    return a.dtype is b.dtype and (a.access == b.access or normalized(a.access, shape) == normalized(b.access, shape))


def _passes_stay_in_cache(both: NamedTask, *parts: NamedTask) -> bool:
    """More passes than before pay only along rows that are the last axes, and of which there are several."""
    if not isinstance(both.task, Loop) or both.is_map:
        return True
    rank, reduced = len(both.task.shape), both.task.reduced
    if 0 < len(reduced) < rank and reduced == tuple(range(rank - len(reduced), rank)):
        return True
    return _passes(both) <= max(map(_passes, parts))


def _passes(named: NamedTask) -> int:
    return pass_count(linearize(named.stores).instructions)


def multiply_in_place(named_tasks: Sequence[NamedTask], kept: Collection[Buffer]) -> list[NamedTask]:
    """A product that only its epilogue reads is summed in the memory of one of that epilogue's results."""
    needed = set(kept)
    result = []
    for named in reversed(named_tasks):
        if isinstance(named.task, Product) and named.task.out.access.buffer not in needed:
            named = _in_place(named, named.task) or named
        needed |= named.reads
        result.append(named)
    return result[::-1]


def _in_place(named: NamedTask, product: Product) -> NamedTask | None:
    shape = product.shape
    transposed_shape = (*shape[:-2], shape[-1], shape[-2])
    can_transpose = len(named.stores) == 1 and product.right.composite_axes is None and 1 not in shape[-2:]
    for store in named.stores:
        if store.dtype is product.out.dtype and store.access.buffer not in named.reads:
            if normalized(store.access, shape).strides == normalized(product.out.access, shape).strides:
                return NamedTask(named.names, _summed_in(product, store.access))
            *batch, down, across = store.access.over(len(shape))
            if can_transpose and (*batch, across, down) == dense_strides(transposed_shape, store.dtype.size):
                return NamedTask(named.names, transposed(_summed_in(product, store.access)))
    return None


def _summed_in(product: Product, destination: Access) -> Product:
    def redirect(node: Expr) -> Expr:
        is_sum = node.opcode is LOAD and node.access.buffer is product.out.access.buffer
        return Expr(LOAD, node.dtype, (), destination) if is_sum else node

    stores = rewrite(product.epilogue, redirect)
    is_bare = [(store.access, store.arguments[0].detail) for store in stores] == [(destination, destination)]
    return replace(product, out=product.out._replace(access=destination), epilogue=() if is_bare else stores)
