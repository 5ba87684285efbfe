"""Loops, per-example gradients and Jacobians, beside JAX, which spells them alike."""

import itertools

import numpy as np

from bench.case import Case, normal
from bench.libraries import Jax


def _transforms(library):
    """What has `jit`, `grad` and `vmap`; what has `scan`; and what waits for results."""
    if isinstance(library, Jax):
        return library.jax, library.jax.lax, library.jax.block_until_ready
    return library.xp, library.xp, lambda results: results


def _recurrence(width, is_first):
    def build(library, random, scale):
        transforms, loops, wait = _transforms(library)

        def gradient():
            def loss(w, xs):
                def advance(h, x):
                    h = library.xp.tanh(h @ w + x)
                    return h, (h * h).sum()

                return loops.scan(advance, library.xp.zeros_like(xs[0]), xs)[1].mean()

            return transforms.jit(transforms.grad(loss))

        data = normal(random, width, width, scale=0.5 / width**0.5), normal(random, 5000 * scale, width)
        compiled = gradient()
        return lambda *arrays: wait((gradient() if is_first else compiled)(*arrays)), list(map(library.array, data))

    return Case(build)


def _garch(library, random, scale):
    transforms, loops, wait = _transforms(library)

    def loss(p, returns):
        def advance(variance, x):
            return p[0] + p[1] * x * x + p[2] * variance, library.xp.log(variance) + x * x / variance

        return loops.scan(advance, returns.var(), returns)[1].mean()

    gradient, data = transforms.jit(transforms.grad(loss)), (np.float32([0.1, 0.1, 0.7]), normal(random, 5000 * scale))
    return lambda *arrays: wait(gradient(*arrays)), list(map(library.array, data))


def _lstm_at_new_lengths(library, random, scale):
    """Forward and backward, at a length that it has not met. For us it is Gluon's layer, hybridized."""
    width, batch, lengths = 64, 16, itertools.count(100 * scale)
    weights = [normal(random, *shape, scale=0.1) for shape in [(4 * width, width)] * 2 + [(4 * width,)] * 2]
    data, xp = normal(random, 200 * scale, batch, width), library.xp
    if isinstance(library, Jax):
        step = library.step(lambda weights, xs: library.lstm(xs, xp.zeros((batch, width)), *weights).sum())
        return lambda: step(weights, data[: next(lengths)])[1], []
    layer = xp.gluon.rnn.LSTM(width, input_size=width)
    layer.initialize()
    layer.hybridize()
    parameters = list(layer.collect_params().values())
    for parameter, values in zip(parameters, weights, strict=True):
        parameter.set_data(values)

    def run():
        with xp.autograd.record():
            total = layer(library.array(data[: next(lengths)])).sum()
        total.backward()
        return [each.grad() for each in parameters]

    return run, []


def _per_example(batch, *widths):
    def build(library, random, scale):
        (transforms, _, wait), xp = _transforms(library), library.xp

        def loss(layers, x, y):
            for w, b in layers[:-1]:
                x = xp.tanh(x @ w + b)
            return ((x @ layers[-1][0] + layers[-1][1] - y) ** 2).sum()

        layers = [[normal(random, m, n, scale=m**-0.5), normal(random, n)] for m, n in itertools.pairwise(widths)]
        data = [library.array(normal(random, batch * scale, width)) for width in (widths[0], widths[-1])]
        gradients = transforms.jit(transforms.vmap(transforms.grad(loss), (None, 0, 0)))
        return lambda *arrays: wait(gradients(*arrays)), [[list(map(library.array, each)) for each in layers], *data]

    return Case(build)


def _tall_jacobian(library, random, scale):
    """Of a curve fit's residuals. JAX is told to take forward mode, and we find that out."""
    (transforms, _, wait), xp = _transforms(library), library.xp

    def residuals(p, t, y):
        return p[0] * xp.exp(-p[1] * t) * xp.cos(p[2] * t) - y

    jacobian = transforms.jit((transforms.jacfwd if isinstance(library, Jax) else transforms.jacobian)(residuals))
    data = np.float32([2, 0.3, 5]), np.linspace(0, 4, 5000 * scale, dtype=np.float32), normal(random, 5000 * scale)
    return lambda *arrays: wait(jacobian(*arrays)), list(map(library.array, data))


FIRST_CALLS = {
    **{f"first gradient of a scan, 5,000 steps of width {n}": _recurrence(n, True) for n in (8, 64)},
    "LSTM at a new length": Case(_lstm_at_new_lengths),
}
CASES = {
    **{f"gradient of a scan, 5,000 steps of width {n}": _recurrence(n, False) for n in (3, 8, 64, 256)},
    "gradient of a scan, 5,000 steps of a GARCH likelihood": Case(_garch),
    "per-example gradients, 256 x MLP 64-64-10": _per_example(256, 64, 64, 10),
    "per-example gradients, 64 x MLP 784-256-256-10": _per_example(64, 784, 256, 256, 10),
    "Jacobian, 5,000 x 3": Case(_tall_jacobian),
}
