"""Single operators."""

import math
import operator

import numpy as np

from bench.case import Case, normal

M = 1_000_000


def _case(function_of, *shapes, dtypes=(), grows=None, moved=0, flops=0):
    """`grows` names the axis of each operand that grows with the scale, or None; by default the first."""

    def build(library, random, scale):
        arrays = []
        for k, shape in enumerate(shapes):
            axis, dtype = grows[k] if grows else 0, dtypes[k] if dtypes else np.float32
            shape = [size * scale if number == axis else size for number, size in enumerate(shape)]
            is_integer = np.issubdtype(dtype, np.integer)
            arrays.append(random.integers(2, size=shape) if is_integer else normal(random, *shape, dtype=dtype))
        return library.operator(function_of(library)), [library.array(x) for x in arrays]

    return Case(build, moved, flops)


def _gather(library, random, scale):
    table, rows = normal(random, 30_000, 256), random.integers(30_000, size=8192 * scale)
    return library.operator(library.take_rows), [library.array(table), library.array(rows)]


def _add(_):
    return operator.add


def _matmul(_):
    return operator.matmul


CASES = {
    "a + b, 10": _case(_add, [10], [10]),
    "a + b, 4M": _case(_add, [4 * M], [4 * M], moved=48 * M),
    "a.T + b, 2000 x 2000": _case(lambda _: lambda a, b: a.T + b, *[[2000, 2000]] * 2, grows=(1, 0), moved=48 * M),
    "float16 / float32, 1M": _case(lambda _: operator.truediv, [M], [M], dtypes=("f2", "f4"), moved=10 * M),
    "int64 mask * float32, 1M": _case(lambda _: operator.mul, [M], [M], dtypes=("i8", "f4"), moved=16 * M),
    "exp, 1M": _case(lambda library: library.xp.exp, [M], moved=8 * M),
    "tanh, 1M": _case(lambda library: library.xp.tanh, [M], moved=8 * M),
    "gelu, 1M": _case(lambda library: library.gelu, [M], moved=8 * M),
    "sum, 4M": _case(lambda library: library.xp.sum, [4 * M], moved=16 * M),
    "sum over axis 0, 4096 x 1024": _case(lambda _: lambda x: x.sum(0), [4096, 1024], moved=16 << 20),
    "softmax, 1024 x 1000": _case(lambda library: library.softmax, [1024, 1000], moved=8 * 1024 * 1000),
    "layer norm, 2048 x 768": _case(
        lambda library: library.layer_norm, [2048, 768], [768], [768], grows=(0, None, None), moved=8 * 2048 * 768
    ),
    "row gather, 8192 x 256": Case(_gather, moved=8 * 8192 * 256),
    "matmul, 1024 x 1024": _case(_matmul, [1024, 1024], [1024, 1024], grows=(0, None), flops=2 * 1024**3),
    "batched matmul, 64 x 128 x 64": _case(_matmul, [64, 128, 64], [64, 64, 128], flops=2 * 64**2 * 128**2),
    "3x3 convolution, 8 x 64 x 56 x 56": _case(
        lambda library: library.conv,
        [8, 64, 56, 56],
        [64, 64, 3, 3],
        grows=(0, None),
        flops=2 * math.prod([8, 64, 56, 56, 64, 3, 3]),
    ),
}


def copy(moved):
    """The baseline for a case that moves so many bytes: a copy that moves as many, between existing arrays."""

    def build(library, random, scale):
        return library.copy, [library.array(np.ones(moved // 8, np.float32)) for _ in range(2)]

    return Case(build)
