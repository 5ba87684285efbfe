"""Small everyday workloads, by family. `warmup` runs them to compile their kernels."""

from __future__ import annotations

from collections.abc import Callable

import numbagrad as ng
from numbagrad import Array

Workload = Callable[[Array], list[Array]]  # of a matrix


def _arithmetic(x: Array) -> list[Array]:
    return [x + x, x - x, x * x, x / x, -x, x + x[0], x * x[0], x + 1, x * 2, x / 2, 1 - x, x**2]


def _maths(x: Array) -> list[Array]:
    return [ng.exp(x), ng.log(x), ng.sqrt(x), ng.tanh(x), ng.sin(x), abs(x), ng.where(x > 0, x, 0), ng.maximum(x, 0)]


def _reductions(x: Array) -> list[Array]:
    return [x.sum(), x.sum(0), x.mean(), x.mean(0), x.max(), x.min(), x.argmax(1), x.std()]


def _products(x: Array) -> list[Array]:
    return [x @ x, x @ x.T, x.T @ x, x @ x[0]]


def _indexing(x: Array) -> list[Array]:
    rows = ng.arange(3, device=x.device)
    return [x[rows], x[rows, rows], x[x > 0], x.T.copy(), ng.concat([x, x]), ng.sort(x), ng.cumsum(x, axis=1)]


def _networks(x: Array) -> list[Array]:
    labels, nn = ng.zeros(len(x), dtype="int64", device=x.device), ng.nn
    activations = [nn.relu(x), nn.sigmoid(x), nn.gelu(x), nn.softmax(x), nn.log_softmax(x)]
    return [*activations, nn.layer_norm(x, x[0], x[1]), nn.cross_entropy(x, labels), nn.dropout(x, training=True)]


def _images(x: Array) -> list[Array]:
    images, weights = x.reshape(2, 2, 16, 16), x.reshape(-1)[:72].reshape(4, 2, 3, 3)
    return [ng.nn.conv(images, weights, x[0, :4], padding=1), ng.nn.max_pool(images, 2)]


FAMILIES: dict[str, Workload] = {
    workload.__name__[1:]: workload
    for workload in (_arithmetic, _maths, _reductions, _products, _indexing, _networks, _images)
}


def run(family: str, dtype: str, device: str = "cpu") -> None:
    """Forward and backward."""
    x = ng.linspace(1, 2, 1024, dtype=dtype, device=device).reshape(32, 32)
    x.attach_grad()
    with ng.autograd.record():
        results = FAMILIES[family](x)
    ng.autograd.backward(results)
