"""Cases for a GPU. What memory bounds moves several times the 50 MB that an H100's cache holds."""

import operator

import numpy as np

from bench import steps
from bench.case import Case, normal

M = 1 << 20
_DISTINCT = 1_000_003  # values are drawn so many at a time and repeated, as drawing all would take longer than timing


def _data(library, random, shape, dtype):
    if dtype == "int64":
        return library.array(np.resize(random.integers(2, size=_DISTINCT), shape))
    return library.cast(library.array(np.resize(normal(random, _DISTINCT), shape)), dtype)


def _case(function_of, *shapes, dtypes="float32", **work):
    def build(library, random, scale):
        kinds = [dtypes] * len(shapes) if isinstance(dtypes, str) else dtypes
        arrays = [_data(library, random, *each) for each in zip(shapes, kinds, strict=True)]
        return library.operator(function_of(library)), arrays

    return Case(build, **work)


def _gather(library, random, scale):
    table, rows = _data(library, random, (M // 4, 256), "float32"), random.permutation(M // 4)[: M // 8]
    return library.operator(library.take_rows), [table, library.array(rows)]


def _attention(dtype, batch, heads, length, width):
    def build(library, random, scale):
        def loss(parts):
            return (library.cast(library.attend(*parts, is_causal=True), "float32") ** 2).sum()

        parts = [_data(library, random, (batch, length, heads, width), dtype) for _ in range(3)]
        return library.step(loss), [list(map(library.trainable, parts))]

    return Case(build, tolerance=_tolerance(dtype))


def _convolution(dtype, batch, channels, side):
    def build(library, random, scale):
        def loss(parts):
            return (library.cast(library.conv(*parts), "float32") ** 2).mean()

        shapes = (batch, channels, side, side), (channels, channels, 3, 3)
        return library.step(loss), [[library.trainable(_data(library, random, shape, dtype)) for shape in shapes]]

    return Case(build, tolerance=_tolerance(dtype))


def _tolerance(dtype):
    return 3e-2 if dtype == "bfloat16" else None


def _of(function):
    return lambda _: function


_VECTOR, _SQUARE = (32 * M,), (8192, 4096)
_HALF = {"dtypes": "bfloat16", "tolerance": _tolerance("bfloat16")}
OPERATORS = {
    "a + b, 10": _case(_of(operator.add), (10,), (10,)),
    "a + b, 32M": _case(_of(operator.add), _VECTOR, _VECTOR, moved=384 * M),
    "a + b, 64M bfloat16": _case(_of(operator.add), (64 * M,), (64 * M,), moved=384 * M, **_HALF),
    "a.T + b, 8192 x 4096": _case(_of(lambda a, b: a.T + b), _SQUARE[::-1], _SQUARE, moved=384 * M),
    "float16 / float32, 32M": _case(
        _of(operator.truediv), _VECTOR, _VECTOR, dtypes=("float16", "float32"), moved=320 * M
    ),
    "int64 mask * float32, 32M": _case(_of(operator.mul), _VECTOR, _VECTOR, dtypes=("int64", "float32"), moved=512 * M),
    "exp, 32M": _case(lambda library: library.xp.exp, _VECTOR, moved=256 * M),
    "gelu, 32M": _case(lambda library: library.gelu, _VECTOR, moved=256 * M),
    "sum, 64M": _case(lambda library: library.xp.sum, (64 * M,), moved=256 * M),
    "sum over axis 0, 16384 x 4096": _case(_of(lambda x: x.sum(0)), (16384, 4096), moved=256 * M),
    "softmax, 32768 x 1000": _case(lambda library: library.softmax, (32768, 1000), moved=8 * 32768 * 1000),
    "softmax, 1024 x 50257": _case(lambda library: library.softmax, (1024, 50257), moved=8 * 1024 * 50257),
    "layer norm, 49152 x 768": _case(
        lambda library: library.layer_norm, (49152, 768), (768,), (768,), moved=8 * 49152 * 768
    ),
    "row gather, 131072 x 256": Case(_gather, moved=256 * M),
    "running sums, 8192 x 4096": _case(_of(lambda x: x.cumsum(1)), _SQUARE, moved=256 * M),
    "top 5, 1024 x 50257": _case(lambda library: library.top_five, (1024, 50257), moved=4 * 1024 * 50257),
    "sort, 4M": _case(lambda library: library.sorted, (4 * M,)),
    "matmul, 4096": _case(_of(operator.matmul), (4096, 4096), (4096, 4096)),
    "matmul, 4096 bfloat16": _case(_of(operator.matmul), (4096, 4096), (4096, 4096), **_HALF),
}


def _larger(name, scale):
    return Case(lambda library, random, _: steps.CASES[name].build(library, random, scale))


STEPS = {
    **{name: steps.CASES[name] for name in ("small MLP", "GRU, 20 steps", "masked span head")},
    "wide MLP, batch 4096": _larger("wide MLP", 16),
    "transformer layer, batch 64": _larger("transformer layer", 8),
    "small CNN, batch 512": _larger("small CNN", 8),
    "curve fit, 10M": _larger("curve fit", 50),
    "causal attention, 8 x 16 x 2048 x 64 bfloat16": _attention("bfloat16", 8, 16, 2048, 64),
    "3x3 convolution, 128 x 64 x 56 x 56 bfloat16": _convolution("bfloat16", 128, 64, 56),
}
