"""Training steps: a loss and all its gradients."""

import functools
import itertools

import numpy as np

from bench.case import Case, normal

CASES = {}


def step(name, batch):
    """The decorated function returns a loss, its parameters and its data."""

    def register(describe):
        def build(library, random, scale):
            loss, parameters, data = describe(library, random, batch * scale)
            return library.step(loss), [[library.parameter(p) for p in parameters], *map(library.array, data)]

        CASES[name] = Case(build)
        return describe

    return register


def layer(random, inputs, outputs):
    return [normal(random, inputs, outputs, scale=inputs**-0.5), normal(random, outputs, scale=0.1)]


def mlp(library, random, batch, sizes):
    def loss(parameters, x, labels):
        for k in range(0, len(parameters), 2):
            x = library.linear(library.nn.relu(x) if k else x, parameters[k], parameters[k + 1])
        return library.cross_entropy(x, labels)

    parameters = [p for k in range(len(sizes) - 1) for p in layer(random, *sizes[k : k + 2])]
    return loss, parameters, [normal(random, batch, sizes[0]), random.integers(sizes[-1], size=batch)]


step("small MLP", batch=32)(functools.partial(mlp, sizes=(64, 64, 64, 10)))
step("wide MLP", batch=256)(functools.partial(mlp, sizes=(784, 1024, 1024, 10)))


@step("GRU, 20 steps", batch=32)
def gru(library, random, batch, inputs=64, hidden=128, steps=20):
    def loss(parameters, xs, h):
        for t in range(steps):
            x_reset, x_update, x_new = library.thirds(library.linear(xs[t], *parameters[:2]))
            h_reset, h_update, h_new = library.thirds(library.linear(h, *parameters[2:]))
            reset, update = library.nn.sigmoid(x_reset + h_reset), library.nn.sigmoid(x_update + h_update)
            h = (1 - update) * library.xp.tanh(x_new + reset * h_new) + update * h
        return (h * h).mean()

    parameters = layer(random, inputs, 3 * hidden) + layer(random, hidden, 3 * hidden)
    return loss, parameters, [normal(random, steps, batch, inputs), normal(random, batch, hidden)]


@step("masked span head", batch=16)
def span_head(library, random, batch, length=128, width=256):
    def loss(parameters, mask, starts, ends):
        x, total = parameters[0], 0
        for k, labels in ((1, starts), (3, ends)):
            scores = library.linear(x, parameters[k], parameters[k + 1])[..., 0]
            total = total + library.cross_entropy(scores * mask + (1 - mask) * -1e18, labels)
        return total

    parameters = [normal(random, batch, length, width), *layer(random, width, 1), *layer(random, width, 1)]
    mask = (np.arange(length) < random.integers(length // 2, length, size=(batch, 1))).astype(np.int64)
    return loss, parameters, [mask, *random.integers(length // 2, size=(2, batch))]


@step("transformer layer", batch=8)
def encoder_layer(library, random, batch, length=128, width=256, heads=4):
    def loss(parameters, x):
        project, mix, widen, narrow, first_norm, second_norm = zip(parameters[::2], parameters[1::2], strict=True)
        parts = (part.reshape(batch, length, heads, -1) for part in library.thirds(library.linear(x, *project)))
        x = library.layer_norm(x + library.linear(library.attend(*parts).reshape(x.shape), *mix), *first_norm)
        x = library.layer_norm(x + library.linear(library.gelu(library.linear(x, *widen)), *narrow), *second_norm)
        return (x * x).mean()

    sizes = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    parameters = [p for each in sizes for p in layer(random, *each)] + [normal(random, width) for _ in range(4)]
    return loss, parameters, [normal(random, batch, length, width)]


@step("small CNN", batch=64)
def cnn(library, random, batch, channels=(1, 16, 32)):
    def loss(parameters, x, labels):
        for k in (0, 2):
            x = library.pool(library.nn.relu(library.conv(x, parameters[k], parameters[k + 1])))
        return library.cross_entropy(library.linear(x.reshape(batch, -1), *parameters[4:]), labels)

    parameters = []
    for inputs, outputs in itertools.pairwise(channels):
        parameters += [
            normal(random, outputs, inputs, 3, 3, scale=inputs**-0.5 / 3),
            normal(random, outputs, scale=0.1),
        ]
    parameters += layer(random, channels[-1] * 7 * 7, 10)
    return loss, parameters, [normal(random, batch, channels[0], 28, 28), random.integers(10, size=batch)]


@step("curve fit", batch=200_000)
def curve_fit(library, random, points):
    def loss(parameters, t, y):
        height, decay, pitch, phase, level = parameters
        return ((height * library.xp.exp(-decay * t) * library.xp.sin(pitch * t + phase) + level - y) ** 2).mean()

    parameters = [np.array(value, np.float32) for value in (1.5, 0.3, 2.0, 0.5, 0.1)]
    return loss, parameters, [np.linspace(0, 10, points, dtype=np.float32), normal(random, points)]


def attention(library, random, length, batch=4, width=64):
    def loss(parameters, x):
        q, k, v = (x @ w for w in parameters)
        out = library.softmax(q @ k.mT / width**0.5) @ v
        return (out * out).mean()

    parameters = [normal(random, width, width, scale=width**-0.5) for _ in range(3)]
    return loss, [library.parameter(p) for p in parameters], library.array(normal(random, batch, length, width))


def new_lengths(library, random, scale):
    """Each call meets 30 lengths that no earlier call did, and so pays for every first call."""
    loss, parameters, x = attention(library, random, 32)
    compiled = library.step(loss)
    compiled(parameters, x)
    inputs = [[attention(library, random, 33 + 4 * k + repeat)[2] for k in range(30)] for repeat in range(4)]
    return lambda: [compiled(parameters, x) for x in inputs.pop()][-1], []


FIRST_CALLS = {"attention, 30 new lengths": Case(new_lengths)}
