"""Tasks for one example, made into tasks for many: one more extent, and one more stride for each access."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from numbagrad.base.layout import restride
from numbagrad.ir.program import STORES
from numbagrad.ir.tasks import Access, Buffer, Expr, Loop, Matrices, Product, Routine, Task, rewrite, walk


def batched(tasks: Sequence[Task], size: int, places: Mapping[Buffer, Access]) -> list[Task]:
    """`places` has where each operand and result lies, with a stride if it differs between the examples.

    Other buffers are temporaries. Those that come from shared operands alone are shared too, and computed once.
    """
    accesses = [_accesses(task) for task in tasks]
    varying, count = {buffer for buffer, place in places.items() if place.strides}, -1
    while count < len(varying):
        count = len(varying)
        for reads, writes in accesses:
            varying |= writes if varying & (reads | writes) else set()
    places = {buffer: Access(Buffer(buffer.nbytes * size), 0, (buffer.nbytes,)) for buffer in varying} | dict(places)
    return [
        _moved(task, (size,) if varying & writes else (), places)
        for task, (_, writes) in zip(tasks, accesses, strict=True)
    ]


def _accesses(task: Task) -> tuple[set[Buffer], set[Buffer]]:
    """The buffers that it reads, and those that it writes."""
    if isinstance(task, Routine):
        reads, writes = list(task.reads), list(task.writes)
    else:
        assert isinstance(task, Loop | Product)
        reads, writes = (
            ([], []) if isinstance(task, Loop) else ([task.left.access, task.right.access], [task.out.access])
        )
        for node in walk(task.stores if isinstance(task, Loop) else task.epilogue):
            if isinstance(node.detail, Access):
                (writes if node.opcode in STORES else reads).append(node.detail)
    return {each.buffer for each in reads if each.buffer}, {each.buffer for each in writes if each.buffer}


def _moved(task: Task, batch: tuple[int, ...], places: Mapping[Buffer, Access]) -> Task:
    shape = (*batch, *task.shape)

    def moved(access: Access) -> Access:
        if access.buffer is None or (place := places.get(access.buffer)) is None:
            return access
        strides = (*place.strides, *access.over(len(task.shape))) if place.strides else access.strides
        return Access(place.buffer, place.offset + access.offset, strides)

    def expression(node: Expr) -> Expr:
        return node.with_access(moved(node.detail)) if isinstance(node.detail, Access) else node

    if isinstance(task, Loop):
        return Loop(shape, rewrite(task.stores, expression), tuple([axis + len(batch) for axis in task.reduced]))
    if isinstance(task, Routine):
        return replace(task, shape=shape, reads=tuple(map(moved, task.reads)), writes=tuple(map(moved, task.writes)))
    assert isinstance(task, Product)
    left, right, out = (each._replace(access=moved(each.access)) for each in (task.left, task.right, task.out))
    return _as_tall(Product(shape, task.depth, left, right, out, rewrite(task.epilogue, expression), task.allows_tf32))


def _as_tall(product: Product) -> Product:
    """Where all share the right operand, the batch goes into the rows, so that it is packed just once."""
    *outer, columns = product.shape
    if len(outer) != 2 or product.right.access.over(3)[0] or product.right.composite_axes or 0 in outer:
        return product
    rows = outer[0] * outer[1]
    accesses = [node.detail for node in walk(product.epilogue) if isinstance(node.detail, Access)]
    merged = {}
    for access in (product.left.access, product.out.access, *accesses):
        if (down := restride(tuple(outer), access.over(3)[:2], (rows,))) is None:
            return product
        merged[access] = access._replace(strides=access.strides and (*down, access.strides[-1]))
    left, out = (Matrices(merged[each.access], each.dtype) for each in (product.left, product.out))
    right = product.right._replace(access=product.right.access._replace(strides=product.right.access.strides[-2:]))
    epilogue = rewrite(
        product.epilogue, lambda n: n.with_access(merged[n.detail]) if isinstance(n.detail, Access) else n
    )
    return Product((rows, columns), product.depth, left, right, out, epilogue, product.allows_tf32)
