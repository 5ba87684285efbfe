"""Everyday calls, as a user of NumPy makes them."""

import functools
import math

import numpy as np

from bench.case import Case, normal
from bench.operands import Operand, call, distinct, integers, matrix, uniform


def _count(draw):
    return draw.size(100_000, 1_000_000)


def _floats(draw, shape, values=None):
    return Operand(shape, draw.choice("float32", "float64"), values)


def _vector(draw):
    return [_floats(draw, (_count(draw),))]


def _table(draw):
    return [_floats(draw, matrix(draw, _count(draw), (20, 2000)))]


def _two(operands_of):
    return lambda draw: operands_of(draw) * 2


def _labels(draw):
    return [Operand((_count(draw),), "int64", integers(0, draw.size(100, 50_000)))]


def _labels_and_some(draw):
    (labels,) = _labels(draw)
    return [labels, labels._replace(shape=(draw.size(100, 5000),))]


def _points(draw):
    return [_floats(draw, (_count(draw) // 3, 3))]


def _and_another(operands_of, shape_of):
    """The second operand has the dtype of the first, and a shape that follows from its columns."""

    def drawn(draw):
        (x,) = operands_of(draw)
        return [x, x._replace(shape=shape_of(x.shape[-1]))]

    return drawn


def _table_and_rows(draw):
    (x,) = _table(draw)
    return [x, Operand((draw.near(x.shape[0]),), "int64", integers(0, x.shape[0]))]


def _square(draw):
    return [_floats(draw, (draw.size(150, 500),) * 2)]


def _case(function, operands_of, **settings):
    """`function` takes the library's module, and then the operands."""
    return lambda draw: call(lambda library: functools.partial(function, library.xp), *operands_of(draw), **settings)


def _stacking(draw):
    count, width = draw.size(1000, 1400), draw.size(16, 400)

    def build(library, random, scale):
        return library.xp.stack, [[normal(random, width) for _ in range(count)]]

    return Case(build, drawn=f"{count} of {width}")


CASES = {
    "stack of NumPy rows": _stacking,
    "integer ** 2": _case(lambda xp, x: x**2, _labels),
    "complex ** 2": _case(lambda xp, x: x**2, lambda draw: [Operand((_count(draw),), "complex64")]),
    "sort": _case(lambda xp, x: xp.sort(x), _vector),
    "median": _case(lambda xp, x: xp.median(x), _vector),
    "argsort": _case(lambda xp, x: xp.argsort(x), lambda draw: [_floats(draw, (_count(draw),), distinct)]),
    "unique": _case(lambda xp, x: xp.unique(x), _labels),
    "isin": _case(lambda xp, x, some: xp.isin(x, some), _labels_and_some),
    "quantile": _case(lambda xp, x: xp.quantile(x, [0.05, 0.5, 0.95]), _vector),
    "bincount": _case(lambda xp, x: xp.bincount(x), _labels),
    "repeat": _case(lambda xp, x: xp.repeat(x, 3), _vector),
    "points @ rotation": _case(lambda xp, x, r: x @ r, _and_another(_points, lambda _: (3, 3))),
    "points.T.copy()": _case(lambda xp, x: x.T.copy(), _points),
    "matrix @ vector": _case(lambda xp, x, v: x @ v, _and_another(_table, lambda columns: (columns,))),
    "integer // 7": _case(lambda xp, x: x // 7, _labels),
    "astype(int32)": _case(
        lambda xp, x: x.astype("int32"), lambda draw: [_floats(draw, (_count(draw),), uniform(-1000, 1000))]
    ),
    "2 * a + b": _case(lambda xp, a, b: 2 * a + b, _two(_vector)),
    "where(a > 0, a, b)": _case(lambda xp, a, b: xp.where(a > 0, a, b), _two(_vector)),
    "x[x > 0]": _case(lambda xp, x: x[x > 0], _vector),
    "x[rows]": _case(lambda xp, x, rows: x[rows], _table_and_rows),
    "clip": _case(lambda xp, x: xp.clip(x, -1, 1), _vector),
    "log": _case(lambda xp, x: xp.log(x), lambda draw: [_floats(draw, (_count(draw),), uniform(0.01, 100))]),
    "mean over axis 0": _case(lambda xp, x: x.mean(0), _table),
    "std over axis 1": _case(lambda xp, x: xp.std(x, axis=1), _table),
    "argmax over axis 1": _case(lambda xp, x: x.argmax(1), _table),
    "cumsum": _case(lambda xp, x: xp.cumsum(x), _vector),
    "diff": _case(lambda xp, x: xp.diff(x), _vector),
    "concatenate": _case(lambda xp, a, b: xp.concatenate([a, b], axis=1), _two(_table)),
    "linalg.norm": _case(lambda xp, x: xp.linalg.norm(x), _vector),
    "matrix @ matrix": _case(lambda xp, a, b: a @ b, _two(_square)),
}


def _top_fifty(draw):
    x = Operand(matrix(draw, _count(draw), (10_000, 50_000)), values=distinct)
    return call(lambda library: lambda x: tuple(library.xp.topk(x, 50)), x, peer="torch")


def _choosing(library, random, scale):
    return lambda: library.random.choice(10**6, 10, replace=False), []


def _total(xp, x):
    total = 0.0
    for k in range(len(x)):
        total += float(x[k])
    return np.float64(total)


OTHERS = {
    "topk(50)": _top_fifty,
    "choice(10**6, 10, replace=False)": Case(_choosing, tolerance=math.inf, peer="numpy"),
    "a Python loop over elements": _case(_total, lambda draw: [_floats(draw, (draw.size(500, 2000),))], peer="numpy"),
}
