"""Single operators."""

import math
import operator

import numpy as np

from bench.case import Case
from bench.operands import Operand, call, everywhere, gather, integers, matrix

M = 1_000_000


def _any_layout(draw, shape, dtype="float32"):
    return Operand(shape, dtype, layout=draw.choice("", "", "transposed", "sliced"))


def _pair(draw, size, dtype, other_dtype):
    """A whole operand, and one that is whole too or is broadcast over it."""
    pattern = draw.choice("whole", "row", "column", "keys")
    if pattern == "keys":  # as a padding mask is over attention's scores
        heads, length = draw.size(4, 12), draw.size(48, 200)
        batch = draw.near(size / (heads * length**2))
        return Operand((batch, heads, length, length), dtype), Operand((batch, 1, 1, length), other_dtype)
    rows, columns = shape = matrix(draw, size)
    others = {
        "whole": Operand(shape, other_dtype),
        "row": Operand((columns,), other_dtype, grows=None),
        "column": Operand((rows, 1), other_dtype),
    }
    return _any_layout(draw, shape, dtype), others[pattern]


def _binary(function, a, b):
    return call(everywhere(function), a, b, moved=a.bytes + b.bytes + 4 * max(a.size, b.size))


def _small_sum(draw):
    return call(everywhere(operator.add), *[Operand((draw.size(3, 50),))] * 2)


def _transposed_sum(draw):
    shape = matrix(draw, draw.size(2 * M, 5 * M), (500, 4000))
    return _binary(operator.add, Operand(shape, layout="transposed"), Operand(shape))


def _masking(draw):
    x, mask = _pair(draw, draw.size(M // 2, 2 * M), "float32", "int64")
    return _binary(operator.mul, mask, x)


def _unary(function_of):
    def drawn(draw):
        x = _any_layout(draw, matrix(draw, draw.size(M // 2, 2 * M)))
        return call(function_of, x, moved=2 * x.bytes)

    return drawn


def _reduction(function_of):
    def drawn(draw):
        x = _any_layout(draw, matrix(draw, draw.size(2 * M, 6 * M)))
        return call(function_of, x, moved=x.bytes)

    return drawn


def _softmax(draw):
    x = Operand(matrix(draw, draw.size(M // 2, 2 * M), (50, 5000)), layout=draw.choice("", "", "sliced"))
    return call(lambda library: library.softmax, x, moved=2 * x.bytes)


def _layer_norm(draw):
    x = Operand(matrix(draw, draw.size(M, 3 * M), (128, 1600)))
    per_column = Operand(x.shape[1:], grows=None)
    return call(lambda library: library.layer_norm, x, per_column, per_column, moved=2 * x.bytes, drawn=str(x))


def _row_gather(draw):
    height, (count, width) = draw.size(10_000, 50_000), matrix(draw, draw.size(M, 3 * M), (48, 768))
    return gather(height, Operand((count,), "int64", integers(0, height)), width)


def _product(draw, batch, rows, inner, columns):
    a = Operand((*batch, rows, inner), layout=draw.choice("", "", "transposed"))
    b = Operand((*batch, inner, columns), layout=draw.choice("", "transposed"), grows=0 if batch else None)
    return call(everywhere(operator.matmul), a, b, flops=2 * a.size * columns)


def _batched_product(draw):
    length, width = draw.size(48, 256), draw.size(32, 128)
    return _product(draw, [draw.size(24, 96)], length, *draw.choice((width, length), (length, width)))


def _convolution(draw):
    inputs, side = draw.size(32, 128), draw.size(14, 64)
    w = Operand((draw.choice(1, 1, 2) * inputs, inputs, 3, 3), grows=None)
    x = Operand((draw.near(9e8 / (w.size * side**2)), inputs, side, side), layout=draw.choice("", "channels last"))
    return call(lambda library: library.conv, x, w, flops=2 * math.prod([x.shape[0], side, side, w.size]))


CASES = {
    "a + b, small": _small_sum,
    "a + b, large": lambda draw: _binary(operator.add, *_pair(draw, draw.size(2 * M, 6 * M), "float32", "float32")),
    "a.T + b": _transposed_sum,
    "float16 / float32": lambda draw: _binary(
        operator.truediv, *_pair(draw, draw.size(M // 2, 2 * M), "float16", "float32")
    ),
    "int64 mask * float32": _masking,
    "exp": _unary(lambda library: library.xp.exp),
    "tanh": _unary(lambda library: library.xp.tanh),
    "gelu": _unary(lambda library: library.gelu),
    "sum": _reduction(lambda library: library.xp.sum),
    "sum over axis 0": _reduction(everywhere(lambda x: x.sum(0))),
    "softmax": _softmax,
    "layer norm": _layer_norm,
    "row gather": _row_gather,
    "matmul": lambda draw: _product(draw, [], *(draw.size(500, 1500) for _ in range(3))),
    "batched matmul": _batched_product,
    "3x3 convolution": _convolution,
}


def copy(moved):
    """The baseline for a case that moves so many bytes: a copy that moves as many, between existing arrays."""

    def build(library, random, scale):
        return library.copy, [library.array(np.ones(moved // 8, np.float32)) for _ in range(2)]

    return Case(build)
