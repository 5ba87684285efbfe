"""Stacking, resizing, choosing, putting and the like: functions that move elements and compute nothing."""

import numpy as np

from records.kinds import Call, index

MASK = np.arange(12).reshape(3, 4) % 3 == 1
REPEATS = [0, 1, 0, 2]


def _after(name, *arguments):
    """The array as a function that writes to it leaves it."""

    def run(xp, x):
        getattr(xp, name)(written := xp.copy(x), *(x[::-1] if each is ... else each for each in arguments))
        return written

    return run


def _of_overlapping(name):
    return Call(name, [(6,)], lambda xp, x: getattr(xp, name)(x[:4], x[2:]))


COMPOSED = [
    Call("atleast_1d", [(3,)], lambda xp, x: xp.atleast_1d(x[1])),
    Call("atleast_2d", [(3,)], lambda xp, x: xp.atleast_2d(x)),
    Call("atleast_3d", [(3,)], lambda xp, x: xp.atleast_3d(x)),
    Call("vstack", [(2, 3), (3,)], lambda xp, a, b: xp.vstack([a, b])),
    Call("hstack", [(2, 3), (2, 2)], lambda xp, a, b: xp.hstack([a, b])),
    Call("dstack", [(2, 3), (2, 3, 2)], lambda xp, a, b: xp.dstack([a, b])),
    Call("column_stack", [(3, 2), (3,)], lambda xp, a, b: xp.column_stack([a, b])),
    Call("block", [(2, 3), (2, 2)], lambda xp, a, b: xp.block([[a, b], [b, a]])),
    Call("append", [(2, 3), (2,)], lambda xp, a, b: xp.append(a, b)),
    Call("array_split", [(7, 2)], lambda xp, x: xp.array_split(x, 3)[1]),
    Call("vsplit", [(4, 3)], lambda xp, x: xp.vsplit(x, 2)[1]),
    Call("hsplit", [(3, 4)], lambda xp, x: xp.hsplit(x, [1, 3])[1]),
    Call("dsplit", [(2, 1, 4)], lambda xp, x: xp.dsplit(x, 2)[1]),
    Call("insert", [(3, 4)], lambda xp, x: xp.insert(x, [2, 0, -1], x[::-1], 0)),
    Call("delete", [(3, 4)], lambda xp, x: xp.delete(x, [0, -2], 1)),
    Call("resize", [(2, 3)], lambda xp, x: xp.resize(x, (4, 4))),
    Call("trim_zeros", [(3,)], lambda xp, x: xp.trim_zeros(xp.pad(x, 2))),
    Call("diagflat", [(2, 2)], lambda xp, x: xp.diagflat(x, -1)),
    Call("fliplr", [(3, 4)], lambda xp, x: xp.fliplr(x)),
    Call("flipud", [(3, 4)], lambda xp, x: xp.flipud(x)),
    Call("rot90", [(3, 4)], lambda xp, x: xp.rot90(x, -1)),
    Call("rollaxis", [(2, 3, 4)], lambda xp, x: xp.rollaxis(x, 0, -1)),
    Call("asanyarray", [(3, 4)], lambda xp, x: xp.asanyarray(x)),
    Call("asarray_chkfinite", [(3, 4)], lambda xp, x: xp.asarray_chkfinite(x)),
    Call("ascontiguousarray", [(3, 4)], lambda xp, x: xp.ascontiguousarray(x.T)),
    Call("asfortranarray", [(3, 4)], lambda xp, x: xp.asfortranarray(x)),
    Call("r_", [(3,), (2,)], lambda xp, a, b: xp.r_[a, b]),
    Call("c_", [(3,), (3, 2)], lambda xp, a, b: xp.c_[a, b]),
    Call("argwhere", [(3, 4)], lambda xp, x: xp.argwhere(x), index),
    Call("flatnonzero", [(3, 4)], lambda xp, x: xp.flatnonzero(x), index),
    Call("compress", [(3, 4)], lambda xp, x: xp.compress([True, False, True], x, 1)),
    Call("extract", [(3, 4)], lambda xp, x: xp.extract(MASK, x)),
    Call("choose", [(3, 4), (4,)], lambda xp, a, b: xp.choose(MASK * 1, [a, b])),
    Call("select", [(3, 4), (4,)], lambda xp, a, b: xp.select([MASK, MASK[:, ::-1]], [a, b], False)),
    Call("piecewise", [(3, 4)], lambda xp, x: xp.piecewise(x, [MASK], [lambda picked: picked[::-1], 1])),
    Call("partition", [(3, 5)], lambda xp, x: xp.partition(x, 2)[..., 2]),
    Call("argpartition", [(3, 5)], lambda xp, x: xp.take_along_axis(x, xp.argpartition(x, 2), -1)[..., 2]),
    Call("lexsort", [(2, 7)], lambda xp, x: xp.lexsort((x[0], x[1])), index),
    Call("unique", [(3, 2)], lambda xp, x: xp.unique(x[REPEATS], axis=0)),
    *map(_of_overlapping, ("union1d", "intersect1d", "setdiff1d", "setxor1d")),
    Call("copyto", [(3, 4)], _after("copyto", ..., "same_kind", MASK)),
    Call("put", [(3, 4)], _after("put", [7, -1, 2], ...)),
    Call("putmask", [(3, 4)], _after("putmask", MASK, ...)),
    Call("place", [(3, 4)], _after("place", MASK, ...)),
    Call("put_along_axis", [(3, 4)], _after("put_along_axis", np.argsort(MASK, stable=True), ..., 1)),
    Call("fill_diagonal", [(3, 4)], _after("fill_diagonal", ...)),
    Call("apply_along_axis", [(3, 2)], lambda xp, x: xp.apply_along_axis(xp.diagflat, 0, x)),
    Call("vectorize", [(2, 3)], lambda xp, x: xp.vectorize(xp.flip, signature="(n)->(n)")(x)),
]

TESTED_ELSEWHERE = """identity tri frombuffer fromfunction fromiter indices ix_ mgrid ogrid ndenumerate diag_indices
    diag_indices_from tril_indices tril_indices_from triu_indices triu_indices_from ravel_multi_index unravel_index
    shape ndim size isscalar isfortran shares_memory may_share_memory promote_types issubdtype
    errstate seterr""".split()
