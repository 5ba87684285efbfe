"""Moves expressions from one loop's indices to another's, by way of a buffer that both address."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache

from numbagrad.base.layout import Shape, span_of
from numbagrad.ir.tasks import Access, Expr, rewrite, walk

Strides = tuple[int, ...]


def normalized(access: Access, shape: Shape) -> Access:
    """Equal for two accesses that touch the same element at every index."""
    if len(access.strides) == len(shape) and 1 not in shape:
        return access
    strides = tuple([s if n != 1 else 0 for s, n in zip(access.over(len(shape)), shape, strict=True)])
    return access.with_strides(strides)


def reindex(
    roots: Sequence[Expr], shape: Shape, link: Access, new_shape: Shape, new_link: Access
) -> tuple[Expr, ...] | None:
    """`roots`, which are over `shape`, as expressions over `new_shape`; or None if strides cannot say that.

    A new index stands for the old one at which `link` has the address that `new_link` has at the new.
    That covers slices, transposes, broadcasts and most reshapes.
    """
    if shape == new_shape and (link == new_link or normalized(link, shape) == normalized(new_link, shape)):
        return tuple(roots)
    if 0 in shape or 0 in new_shape:
        return None
    accesses = [link, *dict.fromkeys([node.detail for node in walk(roots) if isinstance(node.detail, Access)])]
    all_strides = tuple([access.strides for access in accesses])
    changes = _changes(shape, all_strides, new_shape, new_link.strides, new_link.offset - link.offset)
    if changes is None:
        return None
    moved = {
        access: Access(access.buffer, access.offset + shift, strides)
        for access, (shift, strides) in zip(accesses, changes, strict=True)
    }
    return rewrite(roots, lambda n: n.with_access(moved[n.detail]) if isinstance(n.detail, Access) else n)


@lru_cache(maxsize=1024)
def _changes(
    shape: Shape, all_strides: tuple[Strides, ...], new_shape: Shape, new_strides: Strides, distance: int
) -> list[tuple[int, Strides]] | None:
    """How far each access moves, and its new strides, if the first moves by `distance` and gets `new_strides`."""
    axes = _merged_axes(shape, all_strides)
    if any(strides[0] <= 0 for _, strides in axes):
        return None
    start, rest = [], distance
    for _, strides in axes:
        index, rest = divmod(rest, strides[0])
        start.append(index)
    lowest, highest = list(start), list(start)
    moves = []  # per new axis, the old axis that it runs along and by how many elements
    for size, stride in zip(new_shape, normalized(Access(None, 0, new_strides), new_shape).strides, strict=True):
        along = next((k for k, (_, strides) in enumerate(axes) if strides[0] <= abs(stride)), None)
        if stride and (along is None or stride % axes[along][1][0]):
            return None
        step = 0 if along is None else stride // axes[along][1][0]
        if along is not None:
            (highest if step > 0 else lowest)[along] += step * (size - 1)
        moves.append((along, step))
    if rest or any(low < 0 or high >= size for low, high, (size, _) in zip(lowest, highest, axes, strict=True)):
        return None
    return [
        (
            sum(index * strides[k] for index, (_, strides) in zip(start, axes, strict=True)),
            own and tuple([0 if along is None else step * axes[along][1][k] for along, step in moves]),
        )
        for k, own in enumerate(all_strides)
    ]


def _merged_axes(shape: Shape, all_strides: Sequence[Strides]) -> list[tuple[int, Strides]]:
    """Sizes and each access's stride, by falling stride of the first access, and joined where all allow."""
    columns = zip(*(Access(None, 0, strides).over(len(shape)) for strides in all_strides), strict=True)
    axes = sorted(
        ((size, strides) for size, strides in zip(shape, columns, strict=True) if size != 1),
        key=lambda axis: -axis[1][0],
    )
    merged: list[tuple[int, tuple[int, ...]]] = []
    for size, strides in axes:
        joins = merged and merged[-1][1] == tuple([stride * size for stride in strides])
        merged.append((size * merged.pop()[0] if joins else size, strides))
    return merged


def are_disjoint(a: Expr, b: Expr, shape: Shape) -> bool:
    """Whether two accesses to one buffer are sure to share no byte, as the pieces of a concatenation are."""
    first, second = normalized(a.access, shape), normalized(b.access, shape)
    if first.strides != second.strides or a.dtype is not b.dtype:
        return False
    axes = sorted(zip(map(abs, first.strides), shape, strict=True))
    distance = abs(first.offset - second.offset)
    for inner in range(len(axes) + 1):  # a block of the inner axes, repeated at multiples of a period
        low, high = span_of(
            tuple([size for _, size in axes[:inner]]), [stride for stride, _ in axes[:inner]], a.dtype.size
        )
        period = math.gcd(*(stride for stride, _ in axes[inner:]))
        block = high - low
        is_beyond = period == 0 and block <= distance
        is_between = period > 0 and block <= distance % period <= period - block
        if is_beyond or is_between:
            return True
    return False
