"""Training steps: a loss and all its gradients."""

import itertools

import numpy as np

from bench.case import Case, normal
from bench.training import filters, layer, step


def mlp(library, random, batch, inputs, width, classes):
    def loss(parameters, x, labels):
        for k in range(0, len(parameters), 2):
            x = library.linear(library.nn.relu(x) if k else x, parameters[k], parameters[k + 1])
        return library.cross_entropy(x, labels)

    parameters = [p for each in itertools.pairwise([inputs, width, width, classes]) for p in layer(random, *each)]
    return loss, parameters, [normal(random, batch, inputs), random.integers(classes, size=batch)]


def gru(library, random, batch, steps, inputs, hidden):
    def loss(parameters, xs, h):
        for t in range(steps):
            x_reset, x_update, x_new = library.thirds(library.linear(xs[t], *parameters[:2]))
            h_reset, h_update, h_new = library.thirds(library.linear(h, *parameters[2:]))
            reset, update = library.nn.sigmoid(x_reset + h_reset), library.nn.sigmoid(x_update + h_update)
            h = (1 - update) * library.xp.tanh(x_new + reset * h_new) + update * h
        return (h * h).mean()

    parameters = layer(random, inputs, 3 * hidden) + layer(random, hidden, 3 * hidden)
    return loss, parameters, [normal(random, steps, batch, inputs), normal(random, batch, hidden)]


def span_head(library, random, batch, length, width):
    def loss(parameters, mask, starts, ends):
        x, total = parameters[0], 0
        for k, labels in ((1, starts), (3, ends)):
            scores = library.linear(x, parameters[k], parameters[k + 1])[..., 0]
            total = total + library.cross_entropy(scores * mask + (1 - mask) * -1e18, labels)
        return total

    parameters = [normal(random, batch, length, width), *layer(random, width, 1), *layer(random, width, 1)]
    mask = (np.arange(length) < random.integers(length // 2, length, size=(batch, 1))).astype(np.int64)
    return loss, parameters, [mask, *random.integers(length // 2, size=(2, batch))]


def encoder_layer(library, random, batch, length, width, heads):
    def loss(parameters, x):
        project, mix, widen, narrow, first_norm, second_norm = zip(parameters[::2], parameters[1::2], strict=True)
        parts = (part.reshape(batch, length, heads, -1) for part in library.thirds(library.linear(x, *project)))
        x = library.layer_norm(x + library.linear(library.attend(*parts).reshape(x.shape), *mix), *first_norm)
        x = library.layer_norm(x + library.linear(library.gelu(library.linear(x, *widen)), *narrow), *second_norm)
        return (x * x).mean()

    sizes = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    parameters = [p for each in sizes for p in layer(random, *each)] + [normal(random, width) for _ in range(4)]
    return loss, parameters, [normal(random, batch, length, width)]


def cnn(library, random, batch, side, colours, channels):
    def loss(parameters, x, labels):
        for k in (0, 2):
            x = library.pool(library.nn.relu(library.conv(x, parameters[k], parameters[k + 1])))
        return library.cross_entropy(library.linear(x.reshape(batch, -1), *parameters[4:]), labels)

    parameters = []
    for inputs, outputs in itertools.pairwise([colours, channels, 2 * channels]):
        parameters += [library.images(filters(random, outputs, inputs, 3)), normal(random, outputs, scale=0.1)]
    parameters += layer(random, 2 * channels * (side // 4) ** 2, 10)
    images = library.images(normal(random, batch, colours, side, side))
    return loss, parameters, [images, random.integers(10, size=batch)]


def curve_fit(library, random, points):
    def loss(parameters, t, y):
        height, decay, pitch, phase, level = parameters
        return ((height * library.xp.exp(-decay * t) * library.xp.sin(pitch * t + phase) + level - y) ** 2).mean()

    parameters = [np.array(value, np.float32) for value in (1.5, 0.3, 2.0, 0.5, 0.1)]
    return loss, parameters, [np.linspace(0, 10, points, dtype=np.float32), normal(random, points)]


def _drawn(describe, has_kinks=False, **ranges):
    return lambda draw: step(describe, {name: draw.size(*each) for name, each in ranges.items()}, has_kinks=has_kinks)


def _encoder_layer(draw):
    length, heads = draw.size(64, 200), draw.size(3, 6)
    width = heads * draw.choice(32, 48, 64)
    sizes = {"batch": draw.near(2.6e5 / (length * width)), "length": length, "width": width, "heads": heads}
    return step(encoder_layer, sizes)


def _cnn(draw):
    sizes = {"batch": draw.size(32, 96), "side": draw.size(24, 36), "colours": draw.choice(1, 3)}
    return step(cnn, {**sizes, "channels": draw.size(12, 24)}, has_kinks=True)


CASES = {
    "small MLP": _drawn(mlp, has_kinks=True, batch=(16, 64), inputs=(20, 100), width=(32, 128), classes=(3, 20)),
    "wide MLP": _drawn(mlp, has_kinks=True, batch=(128, 384), inputs=(400, 1000), width=(700, 1300), classes=(5, 100)),
    "GRU": _drawn(gru, batch=(16, 64), steps=(14, 24), inputs=(32, 100), units=(80, 200)),
    "masked span head": _drawn(span_head, batch=(8, 32), length=(96, 384), width=(128, 768)),
    "transformer layer": _encoder_layer,
    "small CNN": _cnn,
    "curve fit": _drawn(curve_fit, points=(80_000, 500_000)),
}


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
