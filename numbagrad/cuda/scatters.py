"""Scatters whose result depends on the order of the elements, for threads that store in no order."""

from __future__ import annotations

import math

from numbagrad.base.dtypes import bool_, int64
from numbagrad.base.layout import Shape, dense_strides
from numbagrad.cuda.scans import scan
from numbagrad.ir.tasks import NOWHERE, Access, Buffer, Displacement, Expr, Loop, Opcode, Task, number, position
from numbagrad.kernels.scalar import Scalar, select


def _temporary(shape: Shape) -> Access:
    return Access(Buffer(int64.size * math.prod(shape)), 0, dense_strides(shape, int64.size))


def _load(access: Access, *displacement: Expr) -> Expr:
    return Expr(Opcode.LOAD, int64, displacement, access)


def _storing(shape: Shape, access: Access, value: Expr, *displacement: Expr, opcode: Opcode = Opcode.STORE) -> Loop:
    return Loop(shape, (Expr(opcode, int64, (value, *displacement), access),))


def _if_last(displacement: Scalar, own: Scalar, last: Scalar) -> Scalar:
    return select(own == last, displacement, NOWHERE)


def keep_last(shape: Shape, displacements: Access, indexed: Shape, displacement: Displacement) -> list[Task]:
    """Find the last position that stores to each element, and send the others nowhere."""
    table, entries, own = _temporary(indexed), _temporary(shape), position(dense_strides(shape, 1))
    lasts, entry = table._replace(strides=(0,) * len(shape)), _load(entries)
    return [
        _storing(shape, entries, displacement(table.strides)),
        _storing(shape, lasts, number(0), entry),
        _storing(shape, lasts, own, entry, opcode=Opcode.MAXIMIZE),
        _storing(shape, displacements, _load(displacements).map(_if_last, own, _load(lasts, entry))),
    ]


def _add(total: Scalar, x: Scalar, _: Scalar) -> Scalar:
    return total + x


def _if_true(flag: Scalar, rank: Scalar, count: Scalar) -> Scalar:
    """`count` guards the result's memory against a mask that was written to after it was counted."""
    return select((flag != 0) & (rank <= count), (rank - 1) * 8, NOWHERE)


def true_positions(mask: Access, length: int, out: Access, count: int) -> list[Task]:
    """The running count of true elements tells each of them where its position goes."""
    shape = (length,)
    flags, ranks = _temporary(shape), _temporary(shape)
    displacement = _load(flags).map(_if_true, _load(ranks), number(count))
    return [
        _storing(shape, flags, Expr(Opcode.LOAD, bool_, (), mask).to(int64)),
        *scan(_add, int64, shape, flags, flags, ranks),
        _storing(shape, out._replace(strides=(0,)), position((1,)), displacement),
    ]
