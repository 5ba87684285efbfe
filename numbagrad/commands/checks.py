"""What `selftest` checks. Each check runs on the default device, and raises AssertionError if a result is wrong."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import numbagrad as ng
from numbagrad import Array, nn

Check = Callable[[], None]
_TOLERANCES = {"float32": 1e-4, "float16": 4e-3, "bfloat16": 3e-2}  # of the largest element


def _compare(got: Sequence[Array], wanted: Sequence[Any], tolerance: float) -> None:
    for x, values in zip(got, wanted, strict=True):
        want = np.asarray(values, "float64")
        allowed = tolerance * np.abs(want).max(initial=0)
        np.testing.assert_allclose(x.asnumpy().astype("float64"), want, 0, allowed, equal_nan=False, strict=True)


def _known(function: Callable[..., Any], inputs: Sequence[Any], value: Any, gradients: Sequence[Any]) -> None:
    """Eager and compiled. Of several results, only the last is used."""
    for run in (function, ng.jit(function, strict=True)):
        arrays = [ng.array(each) for each in inputs]
        for x in arrays:
            x.attach_grad()
        with ng.autograd.record():
            out = run(*arrays)
        out = out[-1] if isinstance(out, tuple) else out
        out.backward()
        _compare([out, *(ng.asarray(x.grad) for x in arrays)], [value, *gradients], 1e-6)


_X = np.array([1, 2, 4], "float32")
FOUNDING_CASES: dict[str, Check] = {
    "a mask from integers that ask for a gradient": partial(
        _known, lambda x, ranks: x[ranks < 3], [_X, [0, 5, 2]], [1, 4], [[1, 0, 1], [0, 0, 0]]
    ),
    "an int64 mask broadcast against float32": partial(
        _known, lambda x, mask: mask * x, [_X, [[1], [0]]], [_X, 0 * _X], [[1, 1, 1], [[0], [0]]]
    ),
    "float16 divided by a float32 scalar": partial(
        _known, lambda x, y: x / ng.sqrt(y), [_X.astype("float16"), _X[2]], _X / 2, [[0.5] * 3, -7 / 16]
    ),
    "a comparison cast to float": partial(
        _known, lambda x: (x > 1).astype("float32") * x, [_X], [0, 2, 4], [[0, 1, 1]]
    ),
    "an unused output with an infinite derivative": partial(
        _known, lambda x, y: (ng.log(x * 0), y * y), [_X, _X], _X * _X, [0 * _X, 2 * _X]
    ),
}


def _against_the_cpu(function: Callable[..., Array], dtype: str, *shapes: tuple[int, ...]) -> None:
    """The value and the gradients, beside the CPU's in float64."""

    @ng.jit(strict=True)
    def with_gradients(*arrays: Array) -> list[Array]:
        out, pullback = ng.vjp(function, *arrays)
        return [out, *pullback(out)]

    random = np.random.default_rng(0)
    arrays = [ng.array(random.standard_normal(shape), dtype) for shape in shapes]
    exact = [ng.array(x.asnumpy().astype("float64"), device="cpu") for x in arrays]
    got = with_gradients(*arrays)
    with ng.default_device("cpu"):
        wanted = with_gradients(*exact)
    _compare(got, [x.asnumpy() for x in wanted], _TOLERANCES[dtype])


def _recurrence(w: Array, xs: Array) -> Array:
    return ng.scan(lambda h, x: (ng.tanh(h @ w / 8 + x), None), ng.zeros_like(xs[0]), xs)[0]


_SAMPLES: dict[str, tuple[Any, ...]] = {
    "maths functions": (lambda x, y: nn.gelu(x) * ng.sin(y) + ng.log1p(ng.exp(x)), "float32", (5, 1001), (1001,)),
    "a transposed operand": (lambda x, y: x.T * y, "float16", (130, 170), (170, 130)),
    "sums of rows and columns": (lambda x: x.sum(0)[:40] + x.sum(1), "float32", (40, 700)),
    "softmax and layer norm": (lambda x, y: nn.softmax(nn.layer_norm(x, y, y)), "float32", (9, 300), (300,)),
    "top k and running sums": (lambda x: ng.cumsum(ng.topk(x, 9).values, axis=1), "float32", (3, 2000)),
    "matrix products": (ng.matmul, "bfloat16", (2, 40, 72), (72, 56)),
    "convolution": (partial(nn.conv, padding=1), "float32", (2, 3, 12, 12), (4, 3, 3, 3)),
    "attention": (partial(nn.scaled_dot_product_attention, is_causal=True), "float16", *[(2, 24, 16)] * 3),
    "a loop": (_recurrence, "float32", (8, 8), (10, 2, 8)),
}
OPERATORS: dict[str, Check] = {
    f"{name}, {each[1]}": partial(_against_the_cpu, *each) for name, each in _SAMPLES.items()
}


def training() -> None:
    """Beside the same steps in NumPy. On a GPU, the later ones are replayed as a graph."""
    random = np.random.default_rng(0)
    data, labels = random.standard_normal((12, 16, 8)), random.integers(4, size=(12, 16))
    first, second = random.standard_normal((8, 32)) / 3, random.standard_normal((32, 4)) / 6
    weights = [ng.array(each, "float32") for each in (first, second)]

    def loss(weights: list[Array], x: Array, y: Array) -> Array:
        return nn.cross_entropy(ng.tanh(x @ weights[0]) @ weights[1], y)

    @ng.jit(strict=True)
    def step(x: Array, y: Array) -> None:
        for w, gradient in zip(weights, ng.grad(loss)(weights, x, y), strict=True):
            w -= 0.5 * gradient

    for batch in zip(ng.array(data, "float32"), ng.array(labels), strict=True):
        step(*batch)
    for x, y in zip(data, labels, strict=True):
        hidden = np.tanh(x @ first)
        odds = np.exp(hidden @ second)
        g = (odds / odds.sum(1, keepdims=True) - np.eye(4)[y]) / len(y)
        first, second = first - 0.5 * x.T @ (g @ second.T * (1 - hidden**2)), second - 0.5 * hidden.T @ g
    _compare(weights, [first, second], _TOLERANCES["float32"])
