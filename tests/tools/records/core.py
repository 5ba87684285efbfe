"""Arithmetic, comparisons, reductions, views and indexing."""

import numpy as np

from records.kinds import Call, Elementwise, boolean, floating, index, magnitude, numeric, summed

POSITIVE = (0.25, 2.5)
ELEMENTWISE = [
    Elementwise("add", 2),
    Elementwise("subtract", 2, refuses="b"),
    Elementwise("multiply", 2),
    Elementwise("divide", 2, floating),
    Elementwise("floor_divide", 2, numeric, refuses="c"),
    Elementwise("remainder", 2, numeric, refuses="c"),
    Elementwise("pow", 2, numeric, domain=(POSITIVE, POSITIVE)),
    Elementwise("square", 1, numeric),
    Elementwise("negative", 1, refuses="b"),
    Elementwise("positive", 1, refuses="b"),
    Elementwise("abs", 1, magnitude),
    Elementwise("sign", 1, refuses="b"),
    Elementwise("maximum", 2),
    Elementwise("minimum", 2),
    Elementwise("conj", 1),
    Elementwise("exp", 1, floating),
    Elementwise("log", 1, floating, domain=(POSITIVE,)),
    Elementwise("sqrt", 1, floating, domain=(POSITIVE,)),
    Elementwise("tanh", 1, floating),
    *(
        Elementwise(name, 2, boolean)
        for name in ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
    ),
    *(Elementwise(name, 1, boolean) for name in ("isnan", "isinf", "isfinite", "logical_not")),
    *(Elementwise(name, 2, boolean) for name in ("logical_and", "logical_or", "logical_xor")),
    *(Elementwise(name, 2, refuses="fc") for name in ("bitwise_and", "bitwise_or", "bitwise_xor")),
    Elementwise("bitwise_invert", 1, refuses="fc"),
    Elementwise("bitwise_left_shift", 2, numeric, refuses="fc"),
    Elementwise("bitwise_right_shift", 2, numeric, refuses="fc"),
]


def _index_update(x):
    result = x.copy()
    result[[2, 0, 2]] = x[1:, ::-1]
    return result


MASK = np.arange(15).reshape(3, 5) % 4 == 1

CALLS = [
    Call("where", [(3, 5), (5,)], lambda xp, a, b: xp.where(MASK, a, b)),
    Call("where", [(3, 4)], lambda xp, x: xp.stack(xp.where(x)), index),
    Call("sum", [(3, 4, 5)], lambda xp, x: xp.sum(x), summed),
    Call("sum", [(3, 4, 5)], lambda xp, x: xp.sum(x, axis=(0, -1), keepdims=True), summed),
    Call("mean", [(3, 4, 5)], lambda xp, x: xp.mean(x, axis=1), floating),
    Call("max", [(3, 37)], lambda xp, x: xp.max(x, axis=1)),
    Call("min", [(3, 37)], lambda xp, x: xp.min(x, axis=0, keepdims=True)),
    Call("argmax", [(3, 37)], lambda xp, x: xp.argmax(x, axis=-1), index),
    Call("argmin", [(3, 4, 5)], lambda xp, x: xp.argmin(x), index),
    Call("any", [(3, 4)], lambda xp, x: xp.any(x, axis=0), boolean),
    Call("all", [(3, 4)], lambda xp, x: xp.all(x, axis=1), boolean),
    Call("matmul", [(7, 9), (9, 19)], lambda xp, a, b: xp.matmul(a, b)),
    Call("matmul", [(2, 1, 3, 4), (3, 4, 5)], lambda xp, a, b: xp.matmul(a, b)),
    Call("matmul", [(2, 3, 4), (4, 5)], lambda xp, a, b: xp.matmul(a, b)),
    Call("matmul", [(2, 3, 4), (4,)], lambda xp, a, b: xp.matmul(a, b)),
    Call("matmul", [(4,), (2, 4, 5)], lambda xp, a, b: xp.matmul(a, b)),
    Call("matmul", [(4,), (4,)], lambda xp, a, b: xp.matmul(a, b)),
    Call("real", [(3, 4)], lambda xp, x: xp.real(x), magnitude),
    Call("imag", [(3, 4)], lambda xp, x: xp.imag(x), magnitude),
    Call("reshape", [(3, 4, 5)], lambda xp, x: xp.reshape(x, (6, -1))),
    Call("ravel", [(3, 4)], lambda xp, x: xp.ravel(x)),
    Call("expand_dims", [(3, 4)], lambda xp, x: xp.expand_dims(x, (0, -1))),
    Call("squeeze", [(1, 3, 1)], lambda xp, x: xp.squeeze(x, 2)),
    Call("permute_dims", [(3, 4, 5)], lambda xp, x: xp.permute_dims(x, (1, 2, 0))),
    Call("transpose", [(3, 4, 5)], lambda xp, x: xp.transpose(x)),
    Call("matrix_transpose", [(3, 4, 5)], lambda xp, x: xp.matrix_transpose(x)),
    Call("swapaxes", [(3, 4, 5)], lambda xp, x: xp.swapaxes(x, 0, -2)),
    Call("moveaxis", [(3, 4, 5)], lambda xp, x: xp.moveaxis(x, (0, 1), (-1, 0))),
    Call("flip", [(3, 4)], lambda xp, x: xp.flip(x, 1)),
    Call("broadcast_to", [(3, 1)], lambda xp, x: xp.broadcast_to(x, (2, 3, 4))),
    Call("concat", [(3, 2), (3, 5)], lambda xp, a, b: xp.concat([a, b, a], axis=1)),
    Call("stack", [(3, 2), (3, 2)], lambda xp, a, b: xp.stack([a, b], axis=-1)),
    Call("split", [(3, 6)], lambda xp, x: xp.split(x, [1, 4], axis=1)[1]),
    Call("take", [(3, 5)], lambda xp, x: xp.take(x, [[4, -1], [0, 4]], axis=1)),
    Call("index_update", [(4, 3)], lambda xp, x: xp.index_update(x, [2, 0, 2], x[1:, ::-1]), reference=_index_update),
    Call("x[slices]", [(4, 6)], lambda _, x: x[1:, None, ::-2]),
    Call("x[mask]", [(3, 5, 2)], lambda _, x: x[MASK]),
    Call("x[integers]", [(4, 6)], lambda _, x: x[[0, 3, 0], [1, -1, 1]]),
    Call("nonzero", [(3, 4)], lambda xp, x: xp.stack(xp.nonzero(x)), index),
    Call("copy", [(3, 4)], lambda xp, x: xp.copy(x)),
    Call("astype", [(3, 4)], lambda xp, x: xp.astype(x, "complex128"), lambda _: np.dtype("complex128")),
    Call("full_like", [(3, 4)], lambda xp, x: xp.full_like(x, 1)),
    Call("zeros_like", [(3, 4)], lambda xp, x: xp.zeros_like(x)),
    Call("ones_like", [(3, 4)], lambda xp, x: xp.ones_like(x)),
]

TESTED_ELSEWHERE = [
    *("array", "asarray", "from_dlpack", "arange", "eye", "full", "zeros", "ones", "empty", "empty_like"),
    *("broadcast_shapes", "result_type", "stop_gradient"),
]
