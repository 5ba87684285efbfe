"""A few checks that need only NumPy, for a platform on which the suite would take too long. `make test-arm` runs it."""

import math
import platform

import numpy as np

import numbagrad as ng

random = np.random.default_rng(0)
x, w = (random.normal(size=shape).astype("float32") for shape in [(300, 70), (70, 90)])


def check(got, want, tolerance=1e-5):
    np.testing.assert_allclose(got.asnumpy(), want, rtol=tolerance, atol=tolerance * np.abs(want).max())


check(ng.asarray(x).astype("float16") * (x > 0).astype("int64"), x.astype("float16") * (x > 0), 0)
check(ng.nn.softmax(x), np.exp(x) / np.exp(x).sum(1, keepdims=True))
check(ng.sort(x)[[3, -1]], np.sort(x)[[3, -1]], 0)
check(ng.jit(ng.grad(lambda w: ng.tanh(x @ w).sum()))(w), x.T @ (1 - np.tanh(x @ w) ** 2))
check(ng.nn.conv(x[None, :70], w.T[..., None][..., [0, 0]])[0], w.T @ (x[:70, :-1] + x[:70, 1:]))
wave = ng.elementwise(lambda x: math.sin(x) if x > 0 else x * x)
check(ng.grad(lambda x: wave(x).sum())(x), np.where(x > 0, np.cos(x), 2 * x))
check(ng.grad(ng.differentiable(lambda v: np.sum(v * v)))(w[0]), 2 * w[0])
check(ng.ones(3_000_000).sum(), 3e6, 0)
print(f"passed on {platform.machine()}, with {ng.get_num_threads()} threads")
