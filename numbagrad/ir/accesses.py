"""Finds and changes the places where a task touches memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import TypeVar

from numbagrad.base.dtypes import DType
from numbagrad.base.layout import Shape, dense_strides
from numbagrad.ir.program import STORES
from numbagrad.ir.tasks import LOAD, Access, Buffer, Expr, Loop, Opcode, Product, Routine, Task, rewrite, walk

Change = Callable[[Access], Access]
Kind = TypeVar("Kind", bound=Task)


def temporary(shape: Shape, dtype: DType) -> Access:
    """New contiguous memory, with a stride of 0 along axes of one element, so that it broadcasts."""
    return Access(Buffer(math.prod(shape) * dtype.size), 0, dense_strides(shape, dtype.size))


def load(access: Access, dtype: DType) -> Expr:
    return Expr(LOAD, dtype, (), access)


def store(value: Expr, access: Access, opcode: Opcode = Opcode.STORE) -> Expr:
    return Expr(opcode, value.dtype, (value,), access)


@lru_cache(maxsize=1024)
def is_one_to_one(strides: tuple[int, ...], shape: Shape) -> bool:
    """Whether each index is sure to have an element of its own."""
    span = 0
    for stride, size in sorted(zip(map(abs, Access(None, 0, strides).over(len(shape))), shape, strict=True)):
        if size > 1 and stride <= span:
            return False
        span += stride * (size - 1)
    return True


def expressions_of(task: Task) -> tuple[Expr, ...]:
    return task.stores if isinstance(task, Loop) else task.epilogue if isinstance(task, Product) else ()


def buffers_of(task: Task) -> tuple[set[Buffer], set[Buffer]]:
    """Those that it reads, and those that it writes."""
    if isinstance(task, Loop | Product):
        reads, writes = (
            ([], []) if isinstance(task, Loop) else ([task.left.access, task.right.access], [task.out.access])
        )
    else:
        reads, writes = list(task.reads), list(task.writes)
    for node in walk(expressions_of(task)):
        if isinstance(node.detail, Access):
            (writes if node.opcode in STORES else reads).append(node.detail)
    return {each.buffer for each in reads if each.buffer}, {each.buffer for each in writes if each.buffer}


def changed(roots: Sequence[Expr], change: Change) -> tuple[Expr, ...]:
    return rewrite(roots, lambda node: node.with_access(change(node.detail)) if type(node.detail) is Access else node)


def with_accesses(task: Kind, change: Change) -> Kind:
    """For a Loop, a Product or a Routine."""
    if isinstance(task, Loop):
        return replace(task, stores=changed(task.stores, change))
    if isinstance(task, Routine):
        return replace(task, reads=tuple(map(change, task.reads)), writes=tuple(map(change, task.writes)))
    assert isinstance(task, Product)
    left, right, out = (each._replace(access=change(each.access)) for each in (task.left, task.right, task.out))
    return replace(task, left=left, right=right, out=out, epilogue=changed(task.epilogue, change))


def transposed(product: Product) -> Product:
    """The same sums as `right.T @ left.T`. Neither operand may have composite axes or be packed."""

    def swap(access: Access) -> Access:
        *batch, down, across = access.over(len(product.shape))
        return access.with_strides((*batch, across, down)) if access.strides else access

    *batch, rows, columns = product.shape
    swapped = with_accesses(product, swap)
    return replace(swapped, shape=(*batch, columns, rows), left=swapped.right, right=swapped.left)
