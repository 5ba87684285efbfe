"""Cases for a GPU. What memory bounds moves several times the 50 MB that an H100's cache holds."""

import operator

from bench import steps
from bench.case import Case
from bench.operands import Operand, call, everywhere, gather
from bench.training import step

M = 1 << 20


def _case(function_of, *shapes, dtypes="float32", **work):
    kinds = [dtypes] * len(shapes) if isinstance(dtypes, str) else dtypes
    return call(function_of, *map(Operand, shapes, kinds), drawn="", **work)


def _different_rows(random, shape):
    return random.permutation(M // 4)[: shape[0]]


def _attention(dtype, batch, heads, length, width):
    def build(library, random, scale):
        def loss(parts):
            return (library.cast(library.attend(*parts, is_causal=True), "float32") ** 2).sum()

        parts = [Operand((batch, length, heads, width), dtype).stored(library, random) for _ in range(3)]
        return library.step(loss), [list(map(library.trainable, parts))]

    return Case(build, tolerance=_tolerance(dtype))


def _convolution(dtype, batch, channels, side):
    def build(library, random, scale):
        def loss(parts):
            return (library.cast(library.conv(*parts), "float32") ** 2).mean()

        shapes = (batch, channels, side, side), (channels, channels, 3, 3)
        parts = [Operand(shape, dtype).stored(library, random) for shape in shapes]
        return library.step(loss), [list(map(library.trainable, parts))]

    return Case(build, tolerance=_tolerance(dtype))


def _tolerance(dtype):
    return 3e-2 if dtype == "bfloat16" else None


_VECTOR, _SQUARE = (32 * M,), (8192, 4096)
_HALF = {"dtypes": "bfloat16", "tolerance": _tolerance("bfloat16")}
OPERATORS = {
    "a + b, 10": _case(everywhere(operator.add), (10,), (10,)),
    "a + b, 32M": _case(everywhere(operator.add), _VECTOR, _VECTOR, moved=384 * M),
    "a + b, 64M bfloat16": _case(everywhere(operator.add), (64 * M,), (64 * M,), moved=384 * M, **_HALF),
    "a.T + b, 8192 x 4096": _case(everywhere(lambda a, b: a.T + b), _SQUARE[::-1], _SQUARE, moved=384 * M),
    "float16 / float32, 32M": _case(
        everywhere(operator.truediv), _VECTOR, _VECTOR, dtypes=("float16", "float32"), moved=320 * M
    ),
    "int64 mask * float32, 32M": _case(
        everywhere(operator.mul), _VECTOR, _VECTOR, dtypes=("int64", "float32"), moved=512 * M
    ),
    "exp, 32M": _case(lambda library: library.xp.exp, _VECTOR, moved=256 * M),
    "gelu, 32M": _case(lambda library: library.gelu, _VECTOR, moved=256 * M),
    "sum, 64M": _case(lambda library: library.xp.sum, (64 * M,), moved=256 * M),
    "sum over axis 0, 16384 x 4096": _case(everywhere(lambda x: x.sum(0)), (16384, 4096), moved=256 * M),
    "softmax, 32768 x 1000": _case(lambda library: library.softmax, (32768, 1000), moved=8 * 32768 * 1000),
    "softmax, 1024 x 50257": _case(lambda library: library.softmax, (1024, 50257), moved=8 * 1024 * 50257),
    "layer norm, 49152 x 768": _case(
        lambda library: library.layer_norm, (49152, 768), (768,), (768,), moved=8 * 49152 * 768
    ),
    "row gather, 131072 x 256": gather(M // 4, Operand((M // 8,), "int64", _different_rows), 256)._replace(drawn=""),
    "running sums, 8192 x 4096": _case(everywhere(lambda x: x.cumsum(1)), _SQUARE, moved=256 * M),
    "top 5, 1024 x 50257": _case(lambda library: library.top_five, (1024, 50257), moved=4 * 1024 * 50257),
    "sort, 4M": _case(lambda library: library.sorted, (4 * M,)),
    "matmul, 4096": _case(everywhere(operator.matmul), (4096, 4096), (4096, 4096)),
    "matmul, 4096 bfloat16": _case(everywhere(operator.matmul), (4096, 4096), (4096, 4096), **_HALF),
}


def _step(describe, has_kinks=False, **sizes):
    return step(describe, sizes, has_kinks=has_kinks)._replace(drawn="")


STEPS = {
    "small MLP": _step(steps.mlp, has_kinks=True, batch=32, inputs=64, width=64, classes=10),
    "GRU, 20 steps": _step(steps.gru, batch=32, steps=20, inputs=64, units=128),
    "masked span head": _step(steps.span_head, batch=16, length=128, width=256),
    "wide MLP, batch 4096": _step(steps.mlp, has_kinks=True, batch=4096, inputs=784, width=1024, classes=10),
    "transformer layer, batch 64": _step(steps.encoder_layer, batch=64, length=128, width=256, heads=4),
    "small CNN, batch 512": _step(steps.cnn, has_kinks=True, batch=512, side=28, colours=1, channels=16),
    "curve fit, 10M": _step(steps.curve_fit, points=10_000_000),
    "causal attention, 8 x 16 x 2048 x 64 bfloat16": _attention("bfloat16", 8, 16, 2048, 64),
    "3x3 convolution, 128 x 64 x 56 x 56 bfloat16": _convolution("bfloat16", 128, 64, 56),
}
