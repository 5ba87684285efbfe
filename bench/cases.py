"""What is timed. A case takes a library and a seeded generator, and returns a function and its arguments."""

import functools
import operator

import numpy as np

OPERATORS, STEPS, LENGTHS = {}, {}, {}


def normal(random, *shape, dtype=np.float32, scale=1.0):
    return (scale * random.standard_normal(shape)).astype(dtype)


def single(name, function_of, *shapes, dtypes=(np.float32, np.float32)):
    def case(library, random):
        data = [normal(random, *shape, dtype=dtype) for shape, dtype in zip(shapes, dtypes, strict=False)]
        return library.operator(function_of(library)), [library.array(x) for x in data]

    OPERATORS[name] = case


single("a + b, 10", lambda _: operator.add, (10,), (10,))
single("a + b, 4M", lambda _: operator.add, (4_000_000,), (4_000_000,))
single("a.T + b, 2000 x 2000", lambda _: lambda a, b: a.T + b, (2000, 2000), (2000, 2000))
single("float16 + float32, 1M", lambda _: operator.add, (1_000_000,), (1_000_000,), dtypes=(np.float16, np.float32))
single("exp, 1M", lambda library: library.xp.exp, (1_000_000,))
single("tanh, 1M", lambda library: library.xp.tanh, (1_000_000,))
single("sum, 4M", lambda library: library.xp.sum, (4_000_000,))
single("sum over axis 0, 4096 x 1024", lambda _: lambda x: x.sum(0), (4096, 1024))
single("softmax, 1024 x 1000", lambda library: library.softmax, (1024, 1000))
single("matmul, 1024 x 1024", lambda _: operator.matmul, (1024, 1024), (1024, 1024))
single("batched matmul, 64 x 128 x 64", lambda _: operator.matmul, (64, 128, 64), (64, 64, 128))


def step(name):
    """The decorated function returns a loss, its parameters and its data."""

    def register(build):
        def case(library, random):
            loss, parameters, data = build(library, random)
            return library.step(loss), [[library.parameter(p) for p in parameters], *map(library.array, data)]

        STEPS[name] = case
        return build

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


step("small MLP")(functools.partial(mlp, batch=32, sizes=(64, 64, 64, 10)))
step("wide MLP")(functools.partial(mlp, batch=256, sizes=(784, 1024, 1024, 10)))


@step("GRU, 20 steps")
def gru(library, random, batch=32, inputs=64, hidden=128, steps=20):
    def loss(parameters, xs, h):
        for t in range(steps):
            x_reset, x_update, x_new = library.thirds(library.linear(xs[t], *parameters[:2]))
            h_reset, h_update, h_new = library.thirds(library.linear(h, *parameters[2:]))
            reset, update = library.nn.sigmoid(x_reset + h_reset), library.nn.sigmoid(x_update + h_update)
            h = (1 - update) * library.xp.tanh(x_new + reset * h_new) + update * h
        return (h * h).mean()

    parameters = layer(random, inputs, 3 * hidden) + layer(random, hidden, 3 * hidden)
    return loss, parameters, [normal(random, steps, batch, inputs), normal(random, batch, hidden)]


@step("masked span head")
def span_head(library, random, batch=16, length=128, width=256):
    def loss(parameters, mask, starts, ends):
        x, total = parameters[0], 0
        for k, labels in ((1, starts), (3, ends)):
            scores = library.linear(x, parameters[k], parameters[k + 1])[..., 0]
            total = total + library.cross_entropy(scores * mask + (1 - mask) * -1e18, labels)
        return total

    parameters = [normal(random, batch, length, width), *layer(random, width, 1), *layer(random, width, 1)]
    mask = (np.arange(length) < random.integers(length // 2, length, size=(batch, 1))).astype(np.int64)
    return loss, parameters, [mask, *random.integers(length // 2, size=(2, batch))]


def attention(library, random, length, batch=4, width=64):
    def loss(parameters, x):
        q, k, v = (x @ w for w in parameters)
        out = library.softmax(q @ k.mT / width**0.5) @ v
        return (out * out).mean()

    parameters = [normal(random, width, width, scale=width**-0.5) for _ in range(3)]
    return loss, [library.parameter(p) for p in parameters], library.array(normal(random, batch, length, width))


def new_lengths(library, random):
    """Each call meets 30 lengths that no earlier call did, and so pays for every first call."""
    loss, parameters, x = attention(library, random, 32)
    compiled = library.step(loss)
    compiled(parameters, x)
    inputs = [[attention(library, random, 33 + 4 * k + turn)[2] for k in range(30)] for turn in range(4)]
    return lambda: [compiled(parameters, x) for x in inputs.pop()][-1], []


LENGTHS["attention, 30 new lengths"] = new_lengths
CASES = OPERATORS | STEPS | LENGTHS
