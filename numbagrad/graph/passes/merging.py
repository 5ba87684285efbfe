"""The second fusion pass: loops over the same indices become one, and maps join the product that feeds them."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from numbagrad.base.layout import Shape, dense_strides
from numbagrad.graph.passes.indices import are_disjoint, is_one_to_one, normal, reindex
from numbagrad.graph.passes.named_tasks import MAX_STEPS, NamedTask
from numbagrad.ir.program import linearize, pass_count
from numbagrad.ir.tasks import Access, Buffer, Expr, Loop, Opcode, Product, rewrite

_WINDOW = 48  # how far back a partner is looked for


def merge_loops(works: Sequence[NamedTask], inputs: Collection[Buffer]) -> list[NamedTask]:
    """A check keeps its place among the writes to `inputs`, so that an error leaves them as it would eagerly."""

    def depends(later: NamedTask, earlier: NamedTask) -> bool:
        if any(a.can_fail and not b.writes.isdisjoint(inputs) for a, b in ((later, earlier), (earlier, later))):
            return True
        return not (
            earlier.writes.isdisjoint(later.reads)
            and earlier.writes.isdisjoint(later.writes)
            and earlier.reads.isdisjoint(later.writes)
        )

    done: list[NamedTask] = []
    for work in works:
        passed: list[NamedTask] = []  # what stands between `done` and `work`, latest first
        after: list[NamedTask] = []  # what `work` has moved ahead of
        can_rise = True  # whether `work` may run before all that it has passed
        for _ in range(min(_WINDOW, len(done))):
            earlier = done.pop()
            touches = not (earlier.reads.isdisjoint(work.reads) and earlier.writes.isdisjoint(work.reads | work.writes))
            can_meet = touches and (can_rise or not any(depends(other, earlier) for other in passed))
            both = _merged(earlier, work) if can_meet else None
            if both is None:
                passed.append(earlier)
                can_rise = can_rise and not depends(work, earlier)
            elif can_rise:
                work, passed, after = both, [], [*reversed(passed), *after]
            else:  # `earlier` sinks instead
                work = both
        done += [*reversed(passed), work, *after]
    return done


def _links(work: NamedTask) -> Iterator[tuple[Access, bool]]:
    """Its accesses that reach a different element at each index, or each row; and whether at each row."""
    shape = work.task.shape
    for access in work.own_accesses[1]:
        yield access, False
    for node in (*work.stores, *work.loads):
        if node.opcode is Opcode.STORE_ROW:
            yield node.detail, True
        elif not _is_gather(node) and is_one_to_one(node.detail, shape):
            yield node.detail, False


def _gains(earlier: NamedTask, later: NamedTask) -> bool:
    """Whether one kernel would spare a pass over some buffer."""
    if not earlier.writes.isdisjoint(later.reads | later.writes):
        return True
    return not {link.buffer for link, _ in _links(earlier)}.isdisjoint(link.buffer for link, _ in _links(later))


def _stores_within(guest: NamedTask, host: NamedTask) -> tuple[Expr, ...] | None:
    """The guest's stores over the host's indices."""
    shape, reduced = host.task.shape, host.task.reduced if isinstance(host.task, Loop) else ()
    if not guest.is_map:
        assert isinstance(guest.task, Loop)
        return guest.stores if (guest.task.shape, guest.task.reduced) == (shape, reduced) else None
    size = math.prod(guest.task.shape)
    # What the host makes decides, then what the guest makes, then what both read.
    links = sorted(
        _links(host), key=lambda link: (link[0].buffer not in host.writes, link[0].buffer not in guest.writes)
    )
    for link, per_row in links:
        if size != math.prod(n for axis, n in enumerate(shape) if not (per_row and axis in reduced)):
            continue
        for own, _ in _links(guest):
            if own.buffer is link.buffer and (stores := reindex(guest.stores, guest.task.shape, own, shape, link)):
                return (
                    tuple([Expr(Opcode.STORE_ROW, s.dtype, s.arguments, s.detail) for s in stores])
                    if per_row
                    else stores
                )
    return guest.stores if guest.task.shape == shape else None


def _merged(earlier: NamedTask, later: NamedTask) -> NamedTask | None:
    if not (earlier.is_regular and later.is_regular and isinstance(later.task, Loop)):
        return None
    if len(earlier.nodes) + len(later.nodes) > MAX_STEPS or not _gains(earlier, later):
        return None
    if isinstance(earlier.task, Product):
        operands = {access.buffer for access in earlier.own_accesses[0]}
        if not later.is_map or earlier.writes.isdisjoint(later.reads) or not operands.isdisjoint(later.writes):
            return None
    host, guest = (later, earlier) if earlier.is_map and not later.is_map else (earlier, later)
    moved = _stores_within(guest, host)
    if moved is None:
        return None
    first, second = (earlier.stores, moved) if host is earlier else (moved, later.stores)
    stores = _in_sequence(NamedTask((), Loop((), first)), NamedTask((), Loop((), second)), host)
    if stores is None:
        return None
    both = host.with_stores(stores, [*earlier.names, *later.names])
    return both if _passes_stay_in_cache(both, host, guest) else None


def _in_sequence(first: NamedTask, second: NamedTask, host: NamedTask) -> tuple[Expr, ...] | None:
    """One set of stores that has the effect of all `first`'s and then all `second`'s, if there is one.

    A kernel loads before it stores, and takes indices in no particular order. So the two may only
    meet in an element at one and the same index.
    """
    shape = host.task.shape
    folds = any(node.opcode is Opcode.FOLD for node in (*first.nodes, *second.nodes))
    for made in host.own_accesses[1]:  # a product has finished just the tile that we are in
        touching = [node for node in (*second.loads, *second.stores) if node.detail.buffer is made.buffer]
        if any(_is_gather(node) or normal(node.detail, shape) != normal(made, shape) for node in touching):
            return None
    forwarded: dict[Expr, Expr] = {}
    overwritten: set[Expr] = set()
    pairs = [(store, node) for store in first.stores for node in (*second.loads, *second.stores)]
    pairs += [(load, store) for load in first.loads for store in second.stores]
    for before, after in pairs:
        if before.detail.buffer is not after.detail.buffer:
            continue
        if _is_gather(before) or _is_gather(after):
            return None
        if not _coincide(before, after, shape):
            if not are_disjoint(before, after, shape):
                return None
        elif after.opcode is Opcode.LOAD:
            forwarded[after] = before.arguments[0]
        elif folds:  # a later pass or launch would load what has been overwritten
            return None
        elif before.opcode is not Opcode.LOAD:
            overwritten.add(before)
    stores = (
        *(s for s in first.stores if s not in overwritten),
        *rewrite(second.stores, lambda n: forwarded.get(n, n)),
    )
    merged = NamedTask((), Loop((), stores))
    return None if folds and not merged.reads.isdisjoint(merged.writes) else stores


def _is_gather(node: Expr) -> bool:
    return node.opcode is Opcode.LOAD and bool(node.arguments)


def _coincide(a: Expr, b: Expr, shape: Shape) -> bool:
    return a.dtype is b.dtype and normal(a.detail, shape) == normal(b.detail, shape)


def _passes_stay_in_cache(both: NamedTask, *parts: NamedTask) -> bool:
    """More passes than before pay only along rows that are the last axes, and of which there are several."""
    if not isinstance(both.task, Loop) or both.is_map:
        return True
    rank, reduced = len(both.task.shape), both.task.reduced
    if 0 < len(reduced) < rank and reduced == tuple(range(rank - len(reduced), rank)):
        return True
    return _passes(both) <= max(map(_passes, parts))


def _passes(work: NamedTask) -> int:
    return pass_count(linearize(work.stores).steps)


def multiply_in_place(works: Sequence[NamedTask], kept: Collection[Buffer]) -> list[NamedTask]:
    """A product that only its epilogue reads is summed in the memory of one of that epilogue's results."""
    needed = set(kept)
    result = []
    for work in reversed(works):
        if isinstance(work.task, Product) and work.task.out.access.buffer not in needed:
            work = _in_place(work, work.task) or work
        needed |= work.reads
        result.append(work)
    return result[::-1]


def _in_place(work: NamedTask, product: Product) -> NamedTask | None:
    shape = product.shape
    turned = (*shape[:-2], shape[-1], shape[-2])
    for store in work.stores:
        if store.dtype is product.out.dtype and store.detail.buffer not in work.reads:
            if normal(store.detail, shape).strides == normal(product.out.access, shape).strides:
                return NamedTask(work.names, _summed_in(product, store.detail))
            is_turned = _turned(store.detail, len(shape)).strides == dense_strides(turned, store.dtype.size)
            if is_turned and len(work.stores) == 1 and product.right.walks is None and 1 not in shape[-2:]:
                return NamedTask(work.names, _transposed(_summed_in(product, store.detail), turned))
    return None


def _summed_in(product: Product, place: Access) -> Product:
    def redirect(node: Expr) -> Expr:
        is_sum = node.opcode is Opcode.LOAD and node.detail.buffer is product.out.access.buffer
        return Expr(Opcode.LOAD, node.dtype, (), place) if is_sum else node

    stores = rewrite(product.epilogue, redirect)
    is_bare = [(store.detail, store.arguments[0].detail) for store in stores] == [(place, place)]
    return replace(product, out=product.out._replace(access=place), epilogue=() if is_bare else stores)


def _turned(access: Access, rank: int) -> Access:
    *batch, down, across = access.over(rank)
    return access._replace(strides=(*batch, across, down)) if access.strides else access


def _transposed(product: Product, shape: Shape) -> Product:
    """The same sums as `right.T @ left.T`, for results that are wanted transposed."""

    def turn(node: Expr) -> Expr:
        is_placed = isinstance(node.detail, Access)
        return Expr(node.opcode, node.dtype, node.arguments, _turned(node.detail, len(shape))) if is_placed else node

    matrices = (product.right, product.left, product.out)
    left, right, out = (each._replace(access=_turned(each.access, len(shape))) for each in matrices)
    return Product(shape, product.depth, left, right, out, rewrite(product.epilogue, turn))
