"""A loop whose body is one small map, as a single task: a step then costs no launch."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from numbagrad.ir.program import BY_ROW
from numbagrad.ir.tasks import LOAD, Access, Buffer, Expr, Loop, Opcode, Task, rewrite, walk

_LARGEST = 256  # elements of a step, beyond which a launch costs little beside them


@dataclass(frozen=True, eq=False)
class Recurrence(Loop):
    """A map whose first axis is the steps, which run in order. In each, `carries` are loaded before any store."""

    carries: tuple[Expr, ...] = ()


def _is_in_place(body: Loop, following: Buffer, now: Buffer) -> bool:
    """Whether a carry can be updated where it is, as no element of it is read at another's index."""
    users = [
        node for node in walk(body.stores) if type(node.detail) is Access and node.access.buffer in (following, now)
    ]
    long = [axis for axis, size in enumerate(body.shape) if size != 1]
    places = {(x.dtype, x.access.offset, *(x.access.over(len(body.shape))[axis] for axis in long)) for x in users}
    kinds = [(node.opcode, len(node.arguments), node.access.buffer) for node in users]
    return len(places) == 1 and [kind for kind in kinds if kind != (LOAD, 0, now)] == [(Opcode.STORE, 1, following)]


def as_recurrence(
    body: Task, length: int, strides: Mapping[Buffer, int], carries: Mapping[Buffer, Buffer]
) -> Recurrence | None:
    """`strides` has how far rows move at each step; `carries`, for where the body stores one, where it loads it."""
    if not isinstance(body, Loop) or body.reduced or not 0 < math.prod(body.shape) == max((1, *body.shape)) <= _LARGEST:
        return None
    nodes, rank = walk(body.stores), len(body.shape)
    if any(node.opcode in BY_ROW for node in nodes) or not all(_is_in_place(body, *pair) for pair in carries.items()):
        return None

    def moving(node: Expr) -> Expr:
        if isinstance(access := node.detail, Access) and access.buffer and access.buffer in strides:
            return node.with_access(access.with_strides((strides[access.buffer], *access.over(rank))))
        return node

    kept = [node for node in body.stores if node.access.buffer in strides or node.access.buffer not in carries]
    updates = [
        node.with_access(node.access._replace(buffer=now))
        for following, now in carries.items()
        for node in body.stores
        if node.access.buffer is following
    ]
    loads = [node for node in nodes if node.opcode is LOAD and node.access.buffer in carries.values()]
    return Recurrence((length, *body.shape), rewrite([*kept, *updates], moving), carries=tuple(loads))
