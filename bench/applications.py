"""Compiled steps from many fields, each of which takes the fastest peer some tens of milliseconds on two cores."""

import functools
import itertools

import numpy as np

from bench.case import normal
from bench.training import filters, layer, step


def gaussian_process(draw):
    def describe(library, random, points, features):
        xp = library.xp

        def loss(parameters, x, y, identity):
            log_lengths, log_signal, log_noise = parameters
            z = x * xp.exp(-log_lengths)
            squares = (z * z).sum(1)
            distances = squares[:, None] + squares - 2 * (z @ z.T)
            factor = xp.linalg.cholesky(xp.exp(log_signal - 0.5 * distances) + xp.exp(log_noise) * identity)
            weights = library.solve_triangular(factor.T, library.solve_triangular(factor, y, lower=True), lower=False)
            return 0.5 * (y * weights).sum() + xp.log(xp.diagonal(factor)).sum()

        parameters = [normal(random, features, scale=0.1) + 1, np.array(0.2, np.float32), np.array(-1, np.float32)]
        data = [normal(random, points, features), normal(random, points, 1), np.eye(points, dtype=np.float32)]
        return loss, parameters, data

    return step(describe, {"points": draw.size(500, 720), "features": draw.size(3, 12)})


def _normalized_conv(random, outputs, inputs, side):
    return [filters(random, outputs, inputs, side), 1 + normal(random, outputs, scale=0.1), normal(random, outputs)]


def _conv_and_norm(library, x, w, gamma, beta, stride=1, groups=1):
    return library.batch_norm(library.conv(x, w, None, stride, w.shape[-1] // 2, groups=groups), gamma, beta)


def mobilenet_block(draw):
    def describe(library, random, batch, channels, side, expansion):
        wide = expansion * channels

        def loss(parameters):
            x = parameters[0]  # a block inside a network owes a gradient to its input too
            y = library.relu6(_conv_and_norm(library, x, *parameters[1:4]))
            y = library.relu6(_conv_and_norm(library, y, *parameters[4:7], groups=wide))
            return ((x + _conv_and_norm(library, y, *parameters[7:])) ** 2).mean()

        parameters = [library.images(normal(random, batch, channels, side, side))]
        for shape in (wide, channels, 1), (wide, 1, 3), (channels, wide, 1):
            parameters += _normalized_conv(random, *shape)
        return loss, parameters, []

    channels, side, expansion = draw.size(16, 64), draw.size(14, 40), draw.choice(4, 6)
    batch = draw.near(1.1e6 / (expansion * channels * side**2))
    return step(describe, {"batch": batch, "channels": channels, "side": side, "expansion": expansion}, has_kinks=True)


def n_body(draw):
    def describe(library, random, bodies):
        def loss(parameters, observed):
            positions, masses = parameters
            offsets = positions[None, :, :] - positions[:, None, :]
            squares = (offsets**2).sum(-1) + 0.01
            pulls = masses / (squares * library.xp.sqrt(squares))
            return (((offsets * pulls[:, :, None]).sum(1) - observed) ** 2).mean()

        masses = random.uniform(0.5, 1.5, bodies).astype(np.float32) / bodies
        return loss, [normal(random, bodies, 3), masses], [normal(random, bodies, 3)]

    return step(describe, {"bodies": draw.size(900, 1300)})


def lorenz_curves(draw):
    def describe(library, random, rows, length):
        def loss(parameters, x, target):
            sums = library.sorted(library.xp.exp(x * parameters[0] + parameters[1])).cumsum(-1)
            return ((sums / sums[:, -1:] - target) ** 2).sum()

        parameters = [normal(random, length, scale=0.5) for _ in range(2)]
        return loss, parameters, [normal(random, rows, length), np.linspace(0, 1, length, dtype=np.float32)]

    length = draw.size(200, 4000)
    return step(describe, {"rows": draw.near(450_000 / length), "length": length}, has_kinks=True)


def physics_informed(draw):
    """The residual of Burgers' equation, at points (x, t)."""

    def describe(library, random, points, width, depth):
        def loss(parameters, inputs):
            def solution(h):
                for k in range(0, 2 * depth, 2):
                    h = library.xp.tanh(library.linear(h, parameters[k], parameters[k + 1]))
                u = library.linear(h, *parameters[-2:])[:, 0]
                return u.sum(), u

            def slope(inputs):
                first, u = library.grad(solution, has_aux=True)(inputs)
                return first[:, 0].sum(), (u, first)

            second, (u, first) = library.grad(slope, has_aux=True)(inputs)
            return ((first[:, 1] + u * first[:, 0] - 0.1 * second[:, 0]) ** 2).mean()

        parameters = [p for each in itertools.pairwise([2, *[width] * depth, 1]) for p in layer(random, *each)]
        return loss, parameters, [normal(random, points, 2)]

    width, depth = draw.size(20, 100), draw.size(3, 5)
    return step(describe, {"points": draw.near(8e7 / (depth * width * (width + 64))), "width": width, "depth": depth})


def causal_attention(draw):
    def describe(library, random, batch, length, heads, width):
        def loss(parts):
            return (library.attend(*parts, is_causal=True) ** 2).sum()

        return loss, [normal(random, batch, length, heads, width) for _ in range(3)], []

    length, heads, width = draw.size(420, 640), draw.size(3, 8), draw.choice(32, 48, 64, 80)
    batch = draw.near(1.2e8 / (length**2 * heads * (width + 16)))
    return step(describe, {"batch": batch, "length": length, "heads": heads, "width": width})


def lstm(draw):
    def describe(library, random, batch, steps, inputs, units):
        def loss(parameters, xs, zeros):
            return (library.lstm(xs, zeros, *parameters) ** 2).mean()

        shapes = (4 * units, inputs), (4 * units, units), (4 * units,), (4 * units,)
        parameters = [normal(random, *shape, scale=units**-0.5) for shape in shapes]
        return loss, parameters, [normal(random, steps, batch, inputs), np.zeros((batch, units), np.float32)]

    steps, inputs, units = draw.size(170, 240), draw.size(24, 100), draw.size(64, 160)
    batch = draw.near(4e7 / (steps * units * (inputs + units)))
    return step(describe, {"batch": batch, "steps": steps, "inputs": inputs, "units": units})


def stencil(draw):
    """Heat's spread, for the gradients of where it started and of the conductivity."""

    def describe(library, random, rows, columns, steps):
        library.allow_float64(True)

        def loss(parameters, observed):
            u, conductivity = parameters
            for _ in range(steps):
                edged = library.pad(u, 1, 1)
                around = edged[:-2, 1:-1] + edged[2:, 1:-1] + edged[1:-1, :-2] + edged[1:-1, 2:]
                u = u + conductivity * (around - 4 * u)
            return ((u - observed) ** 2).sum()

        field = functools.partial(random.uniform, size=(rows, columns))
        return loss, [field(0, 1), field(0.05, 0.2)], [field(0, 1)]

    columns, steps = draw.size(400, 900), draw.size(4, 8)
    sizes = {"rows": draw.near(2.5e6 / (columns * steps)), "columns": columns, "steps": steps}
    return step(describe, sizes, tolerance=1e-8)


def large_vocabulary(draw):
    def describe(library, random, tokens, width, words):
        def loss(parameters, labels):
            return library.cross_entropy(library.linear(*parameters), labels)

        parameters = [normal(random, tokens, width), *layer(random, width, words)]
        return loss, parameters, [random.integers(words, size=tokens)]

    width, words = draw.size(64, 160), draw.size(16_000, 50_000)
    return step(describe, {"tokens": draw.near(3.2e8 / ((width + 48) * words)), "width": width, "words": words})


def resnet_block(draw):
    def describe(library, random, batch, channels, side):
        def loss(parameters):
            x, relu = parameters[0], library.nn.relu
            y = relu(_conv_and_norm(library, x, *parameters[1:4], stride=2))
            y = _conv_and_norm(library, y, *parameters[4:7])
            return (relu(y + _conv_and_norm(library, x, *parameters[7:], stride=2)) ** 2).mean()

        parameters = [library.images(normal(random, batch, channels, side, side))]
        for inputs, window in (channels, 3), (2 * channels, 3), (channels, 1):
            parameters += _normalized_conv(random, 2 * channels, inputs, window)
        return loss, parameters, []

    channels, side = draw.size(24, 80), draw.size(16, 40)
    sizes = {"batch": draw.near(2.4e7 / (channels * (channels + 16) * side**2)), "channels": channels, "side": side}
    return step(describe, sizes, has_kinks=True)


def logistic_regression(draw):
    def describe(library, random, rows, features):
        def loss(parameters, x, y):
            w, b = parameters
            z = x @ w + b
            return (library.nn.softplus(z) - y * z).mean() + 1e-3 * (w * w).sum()

        parameters = [normal(random, features, scale=features**-0.5), np.array(0.1, np.float32)]
        return loss, parameters, [normal(random, rows, features), random.integers(2, size=rows).astype(np.float32)]

    features = draw.size(20, 120)
    return step(describe, {"rows": draw.near(3.2e7 / (features + 20)), "features": features})


def message_passing(draw):
    def describe(library, random, nodes, degree, width):
        def loss(parameters, h, senders, receivers, strengths):
            for k in (0, 2):
                messages = library.take_rows(library.linear(h, *parameters[k : k + 2]), senders) * strengths
                h = library.xp.tanh(library.add_at(library.xp.zeros_like(h), receivers, messages))
            return (h * h).mean()

        edges = random.integers(nodes, size=(2, nodes * degree))
        data = [normal(random, nodes, width), *edges, normal(random, nodes * degree, 1, scale=degree**-0.5)]
        return loss, layer(random, width, width) + layer(random, width, width), data

    degree, width = draw.size(5, 16), draw.size(24, 100)
    return step(describe, {"nodes": draw.near(4e6 / ((degree + 4) * width)), "degree": degree, "width": width})


CASES = {
    "Gaussian process": gaussian_process,
    "MobileNet block": mobilenet_block,
    "n-body": n_body,
    "sort with running sums": lorenz_curves,
    "physics-informed network": physics_informed,
    "causal attention": causal_attention,
    "LSTM": lstm,
    "float64 stencil": stencil,
    "large-vocabulary loss": large_vocabulary,
    "strided ResNet block": resnet_block,
    "tall logistic regression": logistic_regression,
    "message passing": message_passing,
}
