"""Generated programs against NumPy, planned as if they were large: in pieces, unrolled, hoisted and packed ahead."""

import contextlib

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support import generator

import numbagrad as ng
from numbagrad.core import dispatch
from numbagrad.cpu import chains, hoisting, prepacking, products, recurrent, schedule, target, tiling
from numbagrad.graph.passes import estimates
from numbagrad.ir import cuts
from numbagrad.ir.tasks import Tiled
from numbagrad.ops import overlaps
from numbagrad.ops.nn import winograd

AS_IF_LARGE = {
    chains: {"_LARGE": 16, "_LONG_SUM": 16, "_ALIGNMENT": 3},
    cuts: {"_SHORTEST_SIDE": 1, "_SHORTEST_ROW": 2},
    estimates: {"LARGE": 16},
    hoisting: {"_WORTH_A_LAUNCH": 0, "_REPEATS": 2},
    overlaps: {"_LARGE": 16},
    prepacking: {"_MANY_USES": 40},
    products: {"LARGE_MATRIX": 1},
    target: {"FEWEST_WINOGRAD_TILES": 1, "LARGE_MATRIX": 1},
    tiling: {"_WORTH_REWRITING": 16},
    winograd: {"_FEWEST_CHANNELS": 3},
}


@pytest.fixture
def tiled(monkeypatch):
    """The Tiled tasks that are planned."""
    found, plan = [], schedule.chained

    def watched(*arguments):
        tasks = plan(*arguments)
        found.extend(task for _, task in tasks if isinstance(task, Tiled))
        return tasks

    monkeypatch.setattr(schedule, "chained", watched)
    dispatch.forget_plans()
    yield found
    dispatch.forget_plans()


@pytest.fixture
def as_if_large(monkeypatch):
    for module, values in AS_IF_LARGE.items():
        for name, value in values.items():
            monkeypatch.setattr(module, name, value)
    monkeypatch.setattr(chains, "level2_cache_bytes", lambda: 16 << 10)


def conv(xp, x, w, stride=1):
    groups, padding = x.shape[1] // w.shape[1], w.shape[-1] // 2
    if xp is ng:
        return ng.nn.conv(x, w, None, stride, padding, groups=groups)
    padded = np.pad(x, [(0, 0), (0, 0), (padding, padding), (padding, padding)])
    windows = sliding_window_view(padded, w.shape[2:], (2, 3))[:, :, ::stride, ::stride]
    return (
        np.einsum("nchwij,kcij->nkhw", windows, w) if groups == 1 else np.einsum("nchwij,cij->nchw", windows, w[:, 0])
    )


def standardized(xp, x, axes):
    deviation = x - x.mean(axes, keepdims=True)
    return deviation / xp.sqrt((deviation * deviation).mean(axes, keepdims=True) + 1e-5)


def softmax(xp, x, axis=-1):
    return ng.nn.softmax(x, axis) if xp is ng else np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def attention(xp, x, y):
    if xp is ng:
        return ng.nn.scaled_dot_product_attention(x, y, x, is_causal=True, scale=0.1)
    weights = np.exp(0.1 * x @ y.mT) * np.tri(x.shape[-2])
    return weights / weights.sum(-1, keepdims=True) @ x


def batch_norm(xp, x):
    return ng.nn.batch_norm(x, None, None) if xp is ng else standardized(np, x, (0, 2, 3))


# Each takes the library, two earlier values with four axes, a source of weights by their shape, and a small number.
STEPS = {
    "gate": lambda xp, a, b, new, k: xp.tanh(a) * b,
    "add": lambda xp, a, b, new, k: a + b,
    "scale": lambda xp, a, b, new, k: a * xp.exp(new(*[n if k >> axis & 1 else 1 for axis, n in enumerate(a.shape)])),
    "dense": lambda xp, a, b, new, k: a @ new(a.shape[-1], (1, 2, 3, 7, 20, 33)[k % 6]) / 4,
    "dense, turned": lambda xp, a, b, new, k: a @ new((1, 3, 9, 17)[k % 4], a.shape[-1]).T / 4,
    "from the left": lambda xp, a, b, new, k: new((1, 2, 5, 13)[k % 4], a.shape[-2]) @ a / 4,
    "gram": lambda xp, a, b, new, k: xp.tanh(a.mT @ b / 8),
    "centre": lambda xp, a, b, new, k: (
        a - a.mean(tuple(n for n in range(4) if (k | 1 << k % 4) >> n & 1), keepdims=True)
    ),
    "mean": lambda xp, a, b, new, k: (a * b).mean(k % 4, keepdims=True),
    "softmax": lambda xp, a, b, new, k: softmax(xp, xp.tanh(a), k % 4),
    "batch norm": lambda xp, a, b, new, k: batch_norm(xp, a + new(*a.shape)),
    "conv": lambda xp, a, b, new, k: conv(xp, a, new(3 + k % 5, a.shape[1], 3, 3) / 4, 1 + (k > 11)),
    "pointwise conv": lambda xp, a, b, new, k: conv(xp, a, new(5 + k, a.shape[1], 1, 1) / 2),
    "depthwise conv": lambda xp, a, b, new, k: conv(xp, a, new(a.shape[1], 1, 3, 3) / 3, 1 + (k > 11)),
    "attention": lambda xp, a, b, new, k: attention(xp, xp.tanh(a), xp.tanh(a * b)),
    "swap": lambda xp, a, b, new, k: a.swapaxes(k % 4, k // 4),
    "regroup": lambda xp, a, b, new, k: a.reshape((-1, 1, *a.shape[2:]) if k % 2 else (a.shape[0], 1, -1, a.shape[3])),
    "flip": lambda xp, a, b, new, k: xp.flip(a, k % 4) + a,
    "roll": lambda xp, a, b, new, k: xp.roll(a, 1, k % 4) * a,
    "stencil": lambda xp, a, b, new, k: a[1:] + a[:-1] if k % 2 else a[:, :, 1:] - a[:, :, :-1] / 2,
    "join": lambda xp, a, b, new, k: xp.concat([a, b], axis=k % 4),
}


def run(xp, program, x, new):
    values = [x]
    for name, a, b, k in program:
        values.append(STEPS[name](xp, values[a], values[b], new, k))
    return values


def drawn(seed):
    """A program, its input and weights, and the numbers of the values that it returns."""
    random = generator("chains", seed)
    shape = (random.integers(4, 40), *random.choice([2, 3, 4, 5, 8, 11, 18], 3))
    program, values, weights = [], [random.standard_normal(shape)], []
    while len(program) < 6:
        count, made = len(values), []
        step = (
            random.choice(list(STEPS)),
            max(random.integers(count, size=3)),
            random.integers(count),
            random.integers(16),
        )
        name, a, b, k = step = (str(step[0]), *map(int, step[1:]))

        def new(*shape, made=made):
            made.append(random.uniform(-1, 1, shape))
            return made[-1]

        with contextlib.suppress(ValueError):
            value = STEPS[name](np, values[a], values[b], new, k)
            if 100 < value.size < 100_000:
                program, values, weights = [*program, step], [*values, value], weights + made
    return program, [values[0], *weights], [len(program), int(random.integers(len(program)))]


def check(seed, threads):
    program, arrays, returned = drawn(seed)

    def function(xp, x, *weights):
        left = iter(weights)
        values = run(xp, program, x, lambda *_: next(left))
        return sum((xp.sin(values[k]) * values[k]).sum() for k in returned), [values[k] for k in returned]

    found = []
    for count in 1, 2, 7:
        threads(count)
        step = ng.jit(ng.value_and_grad(lambda given: function(ng, *given), has_aux=True), strict=True)
        (_, values), gradients = step(list(map(ng.array, arrays)))
        found.append([np.asarray(x) for x in (*values, *gradients)])
    for others in found[1:]:
        assert all(map(np.array_equal, found[0], others))
    x, *weights = map(ng.array, arrays)
    inferred = ng.jit(lambda x: function(ng, x, *weights)[1], strict=True)(x)
    for ours, expected in zip([*found[0][:2], *inferred], function(np, *arrays)[1] * 2, strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-9, atol=1e-9)
    for number, gradient in enumerate(found[0][2:]):  # by a complex step, in a random direction
        direction = generator(seed, number).standard_normal(gradient.shape)
        stepped = [x + 1e-30j * direction if k == number else x for k, x in enumerate(arrays)]
        scale = np.abs(gradient).sum() + 1
        assert abs((gradient * direction).sum() - function(np, *stepped)[0].imag * 1e30) < 1e-9 * scale


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(k, marks=pytest.mark.nightly) for k in range(6, 150))])
@pytest.mark.sampled(3)
def test_generated_programs(seed, as_if_large, tiled, threads):
    check(seed, threads)


def test_a_tall_regression_reads_its_data_once(tiled):
    random = generator("regression")
    x, y, w = random.standard_normal((20_011, 37)), random.standard_normal(20_011), random.standard_normal(37) / 6
    gradient = ng.jit(ng.grad(lambda w, x, y: ((ng.tanh(x @ w) - y) ** 2).sum()))(w, x, y)
    fit = np.tanh(x @ w)
    np.testing.assert_allclose(gradient, x.T @ (2 * (fit - y) * (1 - fit**2)), rtol=1e-10)
    (chain,) = tiled
    assert sum("matmul" in name for name, _ in chain.steps) == 2


def test_attention_is_cut_by_samples_and_heads(tiled):
    x, y = generator("heads").standard_normal((2, 3, 150, 5, 16))
    found = attention(ng, ng.array(x).swapaxes(1, 2), ng.array(y).swapaxes(1, 2))
    np.testing.assert_allclose(found, attention(np, x.swapaxes(1, 2), y.swapaxes(1, 2)), atol=1e-12)
    assert [sorted(chain.shape) for chain in tiled] == [[3, 5]]


def test_a_write_that_overlaps_its_source_is_no_chain(tiled):
    expected = generator("overlap").standard_normal((64, 8192))
    x = ng.array(expected)
    x[1:] += x[:-1]
    expected[1:] += expected[:-1].copy()
    assert np.array_equal(x, expected)
    assert not tiled


@pytest.mark.parametrize("batch", [8, 13, 25])
def test_a_recurrent_step_is_shared_by_rows(batch, threads, monkeypatch):
    def run(xp, w, xs):
        def advance(state, x):
            gates = state[0] @ w.T + x
            memory = xp.tanh(gates[:, :150]) * state[1] + gates[:, 150:] / 8
            return (xp.tanh(memory), memory), memory

        state = xp.ones((batch, 150), "float64"), xp.ones((batch, 150), "float64")
        if xp is ng:
            return ng.scan(advance, state, xs)[1].sum()
        return sum((state := advance(state, x)[0])[1].sum() for x in xs)

    random, found, shared = generator("recurrent", batch), [], []
    w, xs = random.standard_normal((300, 150)) / 12, random.standard_normal((7, batch, 300))
    monkeypatch.setattr(recurrent, "_WORTH_SHARING", 0)  # as the cost depends on the width of vectors
    monkeypatch.setattr(recurrent, "Tiled", lambda *fields: shared.append(fields) or Tiled(*fields))
    for count in 1, 2, 3:
        threads(count)
        found.append(ng.jit(ng.value_and_grad(lambda w: run(ng, w, xs)))(w))
    assert shared
    for value, gradient in found[1:]:
        assert value == found[0][0]
        assert np.array_equal(gradient, found[0][1])
    direction = random.standard_normal(w.shape)
    expected = run(np, w + 1e-30j * direction, xs)
    assert [float(value), float((gradient * direction).sum())] == pytest.approx([expected.real, expected.imag * 1e30])
