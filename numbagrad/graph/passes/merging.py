"""The second fusion pass: loops over the same indices become one, and maps join the product that feeds them."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from numbagrad.base.layout import Shape, dense_strides
from numbagrad.graph.passes.indices import are_disjoint, is_one_to_one, normalized, reindex
from numbagrad.graph.passes.named_tasks import MAX_INSTRUCTIONS, NamedTask
from numbagrad.ir.program import linearize, pass_count
from numbagrad.ir.tasks import Access, Buffer, Expr, Loop, Opcode, Product, rewrite

_WINDOW = 48  # how far back a partner is looked for


def merge_loops(named_tasks: Sequence[NamedTask], inputs: Collection[Buffer]) -> list[NamedTask]:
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
    for named in named_tasks:
        passed: list[NamedTask] = []  # what stands between `done` and `named`, latest first
        after: list[NamedTask] = []  # what `named` has moved ahead of
        can_hoist = True  # whether `named` may run before all that it has passed
        for _ in range(min(_WINDOW, len(done))):
            earlier = done.pop()
            touches = not (
                earlier.reads.isdisjoint(named.reads) and earlier.writes.isdisjoint(named.reads | named.writes)
            )
            can_meet = touches and (can_hoist or not any(depends(other, earlier) for other in passed))
            both = _merged(earlier, named) if can_meet else None
            if both is None:
                passed.append(earlier)
                can_hoist = can_hoist and not depends(named, earlier)
            elif can_hoist:
                named, passed, after = both, [], [*reversed(passed), *after]
            else:  # `earlier` sinks instead
                named = both
        done += [*reversed(passed), named, *after]
    return done


def _links(named: NamedTask) -> Iterator[tuple[Access, bool]]:
    """The accesses that can line it up with another task, as they touch a different element at each index.

    With each comes whether it does so only at each row.
    """
    shape = named.task.shape
    for access in named.direct_accesses[1]:
        yield access, False
    for node in (*named.stores, *named.loads):
        if node.opcode is Opcode.STORE_ROW:
            yield node.access, True
        elif not _is_gather(node) and is_one_to_one(node.access, shape):
            yield node.access, False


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
    for link, per_row in links:
        if size != math.prod(n for axis, n in enumerate(shape) if not (per_row and axis in reduced)):
            continue
        for own, _ in _links(absorbed):
            if own.buffer is link.buffer and (
                stores := reindex(absorbed.stores, absorbed.task.shape, own, shape, link)
            ):
                return (
                    tuple([Expr(Opcode.STORE_ROW, s.dtype, s.arguments, s.access) for s in stores])
                    if per_row
                    else stores
                )
    return absorbed.stores if absorbed.task.shape == shape else None


def _merged(earlier: NamedTask, later: NamedTask) -> NamedTask | None:
    if not (earlier.is_regular and later.is_regular and isinstance(later.task, Loop)):
        return None
    if len(earlier.nodes) + len(later.nodes) > MAX_INSTRUCTIONS or not _saves_a_pass(earlier, later):
        return None
    if isinstance(earlier.task, Product):
        operands = {access.buffer for access in earlier.direct_accesses[0]}
        if not later.is_map or earlier.writes.isdisjoint(later.reads) or not operands.isdisjoint(later.writes):
            return None
    base, absorbed = (later, earlier) if earlier.is_map and not later.is_map else (earlier, later)
    moved = _stores_within(absorbed, base)
    if moved is None:
        return None
    first, second = (earlier.stores, moved) if base is earlier else (moved, later.stores)
    stores = _in_sequence(NamedTask((), Loop((), first)), NamedTask((), Loop((), second)), base)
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
    folds = any(node.opcode is Opcode.FOLD for node in (*first.nodes, *second.nodes))
    for made in base.direct_accesses[1]:  # a product has finished just the tile that we are in
        touching = [node for node in (*second.loads, *second.stores) if node.access.buffer is made.buffer]
        if any(_is_gather(node) or normalized(node.access, shape) != normalized(made, shape) for node in touching):
            return None
    forwarded: dict[Expr, Expr] = {}
    overwritten: set[Expr] = set()
    pairs = [(store, node) for store in first.stores for node in (*second.loads, *second.stores)]
    pairs += [(load, store) for load in first.loads for store in second.stores]
    for before, after in pairs:
        if before.access.buffer is not after.access.buffer:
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
    return a.dtype is b.dtype and normalized(a.access, shape) == normalized(b.access, shape)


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
            strides = _transposed_access(store.access, len(shape)).strides
            if can_transpose and strides == dense_strides(transposed_shape, store.dtype.size):
                return NamedTask(named.names, _transposed_product(_summed_in(product, store.access), transposed_shape))
    return None


def _summed_in(product: Product, destination: Access) -> Product:
    def redirect(node: Expr) -> Expr:
        is_sum = node.opcode is Opcode.LOAD and node.access.buffer is product.out.access.buffer
        return Expr(Opcode.LOAD, node.dtype, (), destination) if is_sum else node

    stores = rewrite(product.epilogue, redirect)
    is_bare = [(store.access, store.arguments[0].detail) for store in stores] == [(destination, destination)]
    return replace(product, out=product.out._replace(access=destination), epilogue=() if is_bare else stores)


def _transposed_access(access: Access, rank: int) -> Access:
    *batch, down, across = access.over(rank)
    return access._replace(strides=(*batch, across, down)) if access.strides else access


def _transposed_product(product: Product, shape: Shape) -> Product:
    """The same sums as `right.T @ left.T`, for results that are wanted transposed."""

    def transpose(node: Expr) -> Expr:
        has_access = isinstance(node.detail, Access)
        return node.with_access(_transposed_access(node.access, len(shape))) if has_access else node

    matrices = (product.right, product.left, product.out)
    left, right, out = (each._replace(access=_transposed_access(each.access, len(shape))) for each in matrices)
    return Product(shape, product.depth, left, right, out, rewrite(product.epilogue, transpose))
