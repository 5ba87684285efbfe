"""Takes a short axis out of a Loop, by writing its expressions once for each index along that axis."""

from __future__ import annotations

import functools
from collections.abc import Callable

from numbagrad.base.dtypes import DType
from numbagrad.ir.tasks import FOLD, Access, Expr, Fold, Loop, Opcode, walk


def unrolled(loop: Loop, axis: int, identity: Callable[[Fold, DType], Expr] | None = None) -> Loop:
    """What is the same along `axis` is computed once. Its folds start from `identity`, if that is given."""
    rank, extent, is_reduced = len(loop.shape), loop.shape[axis], axis in loop.reduced
    reduced = tuple([k - (k > axis) for k in loop.reduced if k != axis])
    copies: dict[Expr, list[Expr]] = {}

    def at(node: Expr, index: int) -> Expr:
        arguments, detail = tuple([copies[each][index] for each in node.arguments]), node.detail
        if type(detail) is Access and detail.strides:
            strides = detail.over(rank)
            detail = Access(detail.buffer, detail.offset + index * strides[axis], strides[:axis] + strides[axis + 1 :])
        is_all = node.opcode is Opcode.STORE_ROW and is_reduced and not reduced
        return Expr(Opcode.STORE if is_all else node.opcode, node.dtype, arguments, detail)

    def folded(node: Expr, fold: Fold) -> Expr:
        start = [identity(fold, node.dtype)] if identity and not reduced else []
        total = functools.reduce(lambda a, b: a.map(fold.combine, b), [*start, *copies[node.arguments[0]]])
        return total.fold(fold) if reduced else total

    for node in walk(loop.stores):
        moves = type(node.detail) is Access and node.access.over(rank)[axis] != 0
        if node.opcode is FOLD and is_reduced:
            assert isinstance(node.detail, Fold)
            copies[node] = [folded(node, node.detail)] * extent
        elif moves or any(copies[each][0] is not copies[each][-1] for each in node.arguments):
            copies[node] = [at(node, index) for index in range(extent)]
        else:
            copies[node] = [at(node, 0)] * extent
    stores = dict.fromkeys(copy for each in loop.stores for copy in copies[each])
    return Loop(loop.shape[:axis] + loop.shape[axis + 1 :], tuple(stores), reduced)
