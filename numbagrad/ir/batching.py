"""Tasks for one example, made into tasks for many: one more extent, and one more stride for each access."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from numbagrad.base.layout import restride
from numbagrad.ir.accesses import buffers_of, with_accesses
from numbagrad.ir.tasks import Access, Buffer, Loop, Product, Task, walk


def batched(tasks: Sequence[Task], size: int, places: Mapping[Buffer, Access]) -> list[Task]:
    """`places` has where each operand and result lies, with a stride if it differs between the examples.

    Other buffers are temporaries. Those that come from shared operands alone are shared too, and computed once.
    """
    accesses = [buffers_of(task) for task in tasks]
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


def _moved(task: Task, batch: tuple[int, ...], places: Mapping[Buffer, Access]) -> Task:
    shape = (*batch, *task.shape)

    def moved(access: Access) -> Access:
        if access.buffer is None or (place := places.get(access.buffer)) is None:
            return access
        strides = (*place.strides, *access.over(len(task.shape))) if place.strides else access.strides
        return Access(place.buffer, place.offset + access.offset, strides)

    task = replace(with_accesses(task, moved), shape=shape)
    if isinstance(task, Loop):
        return replace(task, reduced=tuple([axis + len(batch) for axis in task.reduced]))
    return _as_tall(task) if isinstance(task, Product) else task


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
    right = product.right._replace(access=product.right.access.with_strides(product.right.access.strides[-2:]))
    return replace(with_accesses(product, lambda each: merged.get(each, each)), shape=(rows, columns), right=right)
