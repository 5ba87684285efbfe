"""A model gives the function's results at sizes that export has not tried."""

import math

import numpy as np
import pytest
from onnx_models import assert_agrees, assert_close, exported, run
from support import generator, sample

import numbagrad as ng
from numbagrad import nn

pytestmark = pytest.mark.peers
MASK = np.tril(np.ones((50, 50), "float32"))
WEIGHTS = sample(generator("weights"), (4, 2, 3, 3))


def written_through_views(x):
    y = x.copy()
    rows = y.swapaxes(0, 1)[::2]
    rows[-1] += 1
    rows[..., 1:] *= 2
    y[0, :, 0] = ng.arange(x.shape[1])
    y[y < -1] = 0
    return y, rows


def running_sums(x):
    return ng.scan(
        lambda total, row: (total + row, total * len(row)), ng.zeros_like(x[:, 0]), x.swapaxes(0, 1), reverse=True
    )


# Of an array (batch, time, 4).
SEQUENCES = {
    "merged axes": lambda x: x.reshape(x.shape[0] * x.shape[1], 2, 2).reshape(len(x), x.shape[1] * 4),
    "arange": lambda x: x + ng.arange(x.shape[1])[:, None] + ng.arange(len(x), 2 * len(x))[:, None, None],
    "a slice of a table": lambda x: ng.asarray(MASK)[: x.shape[1], : x.shape[1]] @ x,
    "floats": lambda x: (x / x.shape[1], x * math.sqrt(x.size), x * math.log(len(x)), x * (len(x) / x.shape[1])),
    "halves": lambda x: (x[:, : x.shape[1] // 2], x[:, (x.shape[1] + 1) // 2 :], x[:, : 3 * x.shape[1] // 4]),
    "a multiple": lambda x: ng.concat([x, ng.zeros((len(x), -x.shape[1] % 16, 4))], 1).reshape(len(x), -1, 16, 4),
    "a limit": lambda x: (x[:, -min(x.shape[1], 20) :], x / max(x.shape[1], 10)),
    "backwards": lambda x: (x[:, ::-1], x[:, -10::-2], x[:, x.shape[1] - 1 : 2 : -1], x[-1, x.shape[1] - 1]),
    "sizes as results": lambda x: (x.shape[1], ng.array(x.shape), x.size),
    "statistics": lambda x: (x.var(1), x.mean((0, 1)), ng.sort(x, 1), x.cumsum(1), nn.layer_norm(x, axis=(1, 2))),
    "triangles": lambda x: (ng.tril(x @ x.mT), ng.eye(x.shape[1]), ng.diagonal(x, 1, 1, 2), ng.linspace(0, 1, len(x))),
    "copies": lambda x: (ng.tile(x, (2, 1, 1)), ng.repeat(x, 2, 1), ng.roll(x, (5, -3), (0, 1)), ng.pad(x, 2, "edge")),
    "einsum": lambda x: (ng.einsum("btf,bsf->bts", x, x), ng.einsum("btf,csf->f", x, x)),
    "attention": lambda x: nn.scaled_dot_product_attention(x, x, x, is_causal=True),
    "a branch on 1": lambda x: x * 2 if x.shape[1] == 1 else x - x.mean(1, keepdims=True),
    "writes": written_through_views,
    "a mask": lambda x: (x[x > 0], x[x[:, :, 0] > 0].sum(0), ng.ones(x[x > 0].size + 1)),
    "compiled": lambda x: ng.jit(lambda y: ng.checkpoint(ng.tanh)(y) / len(y))(x),
    "scan": running_sums,
    "vmap": lambda x: ng.vmap(ng.grad(lambda y: ng.tanh(y[1:]).sum()))(x),
    "cond": lambda x: [ng.cond(s * x.sum() > 0, lambda y: y / len(y), lambda y: x[::-1], x) for s in (1, -1)],
    "while_loop": lambda x: ng.while_loop(lambda y: abs(y).sum() > 1, lambda y: y / (1 + len(x)), x),
    "fori_loop": lambda x: ng.fori_loop(0, x.shape[1], lambda i, total: total + x[:, i] * i, x[:, 0]),
}


@pytest.mark.parametrize("name", SEQUENCES)
def test_sequences(name):
    """The example has a size of 1, and one that another axis has too."""
    session = exported(SEQUENCES[name], np.ones((1, 4, 4), "float32"), [{0: "batch", 1: "time"}])
    for shape in [(1, 1, 4), (3, 1, 4), (1, 9, 4), (9, 23, 4), (10, 47, 4)]:
        assert_agrees(session, SEQUENCES[name], sample(generator(shape), shape))


# Of an array (batch, 4, height, width).
IMAGES = {
    "conv": lambda x: nn.conv(x, WEIGHTS, WEIGHTS[:, 0, 0, 0], (2, 1), (1, 2), (1, 2), groups=2),
    "conv_transpose": lambda x: nn.conv_transpose(x, WEIGHTS, WEIGHTS[:, 0, 0, 0], 2, 1, (1, 0), groups=2),
    "max_pool": lambda x: [
        nn.max_pool(x, 3, 2, 1),
        nn.max_pool(x, 2, 3, 1, ceil_mode=True),
        nn.max_pool(x, x.shape[2:]),
    ],
    "avg_pool": lambda x: [
        nn.avg_pool(x, (8, 3), (3, 2), 1, ceil_mode=ceil_mode, count_include_pad=counts)
        for ceil_mode in (False, True)
        for counts in (False, True)
    ],
    "adaptive": lambda x: [f(x, size) for f in (nn.adaptive_avg_pool, nn.adaptive_max_pool) for size in (1, (3, 4))],
    "resize": lambda x: [
        nn.resize(x, size, *mode)
        for size in [8, (2 * x.shape[2], x.shape[3]), (x.shape[2] // 3, x.shape[3] + 5)]
        for mode in [("nearest",), ("bilinear",), ("bilinear", True)]
    ],
    "a skip connection": lambda x: x + nn.resize(y := nn.max_pool(x, 2), x.shape[2:]) / math.prod(y.shape[2:]),
    "norms": lambda x: (nn.group_norm(x, 2), nn.instance_norm(x), nn.batch_norm(x, *abs(WEIGHTS[:, 0, 0, :2].T))),
}


@pytest.mark.parametrize("name", IMAGES)
def test_images(name):
    session = exported(IMAGES[name], np.ones((1, 4, 8, 8), "float32"), [{0: "batch", 2: "height", 3: "width"}])
    for shape in [(1, 4, 8, 8), (2, 4, 15, 22), (3, 4, 28, 17)]:
        assert_agrees(session, IMAGES[name], sample(generator(shape), shape))


def test_a_cache_that_starts_empty():
    def step(x, past):
        present = ng.concat([past, x]) if len(past) else x
        return present, ng.arange(len(past), len(present))

    session = exported(step, (np.ones((3, 2)), np.ones((0, 2))), [{0: "new"}, {0: "past"}])
    for new, past in [(5, 0), (1, 9), (14, 21)]:
        assert_agrees(session, step, *(sample(generator(n), (n, 2), "float64") for n in (new, past)))


def test_reductions_of_no_elements():
    def function(x):
        return x.mean(0), x.sum(0), x.prod(0), x.var(0), x.cumprod(1), (x > 0).sum(0), (x > 0).all(0), x.T @ x

    assert_agrees(exported(function, np.ones((3, 2)), [{0: "n"}]), function, np.ones((0, 2)))


def test_an_empty_axis_that_the_function_treats_apart_is_an_error():
    session = exported(lambda x: x.sum() + 1 if len(x) else x.sum(), np.ones(3), [{0: "n"}])
    assert run(session, np.ones(9)) == [10]
    with pytest.raises(Exception, match="out of data bounds"):
        run(session, np.ones(0))


def test_an_axis_that_must_be_a_multiple():
    def patches(x):
        return x.reshape(len(x) // 14, 14).sum(1) * ng.arange(len(x) // 14)

    assert_agrees(exported(patches, np.ones(28), [{0: "n"}]), patches, np.arange(14.0 * 23))


def test_the_names_of_inputs_outputs_and_axes():
    def function(image, scale, extras):
        extras["cache"][0] = scale
        return {"scores": image * scale, "more": (extras["pair"][0].sum(1), None, image[1:]), "image": image}

    example = np.ones((2, 3)), 2.0, {"pair": [np.ones((2, 5)), np.ones(2)], "cache": np.ones(4)}
    session = exported(function, example, [{0: "batch"}, None, {"pair": {0: "batch"}}])
    assert {x.name: x.shape for x in session.get_inputs()} == {
        "image": ["batch", 3],
        "extras.pair.0": ["batch", 5],
        "extras.pair.1": ["batch"],
        "extras.cache": [4],
    }
    assert [x.name for x in session.get_outputs()] == [
        "scores",
        "more.0",
        "more.2",
        "image.output",
        "extras.cache.updated",
    ]
    assert [x.shape for x in session.get_outputs()[:2]] == [["batch", 3], ["batch"]]
    assert_agrees(session, function, np.ones((9, 3)), 2.0, {"pair": [np.ones((9, 5)), np.ones(9)], "cache": np.ones(4)})


@pytest.mark.parametrize(
    "function",
    [lambda x: x[:160000].var(), lambda x: x[::320][:512].var(), lambda x: x[: min(len(x), 400 * 401)]],
)
def test_limits_at_large_sizes(function):
    session = exported(function, np.ones(16000), [{0: "n"}])
    for n in (50_000, 320_000):
        assert_agrees(session, function, sample(generator(n), n, "float64"))


def test_a_size_beyond_those_compared_is_an_error():
    def function(x):
        if len(x) > 500:
            raise ValueError("too long")
        return x + 1

    session = exported(function, np.ones(3), [{0: "n"}])
    assert_agrees(session, function, np.ones(500))
    with pytest.raises(Exception, match="out of data bounds"):
        run(session, np.ones(501))


def test_work_in_python_that_grows_with_the_size_ends_the_survey():
    sizes = []

    def function(x):
        sizes.append(len(x))
        return x * np.ones(len(x), "int8").sum().item()

    assert_agrees(exported(function, np.ones(3), [{0: "n"}]), function, np.ones(50))
    assert max(sizes) < 2**30


@pytest.mark.parametrize("count", [lambda n: 7 * n // 5, lambda n: -(-11 * n // 5), lambda n: int(0.8 * n)])
def test_ratios_that_no_rounding_disturbs(count):
    session = exported(lambda x: ng.arange(count(len(x))), np.ones(10), [{0: "n"}])
    assert [len(run(session, np.ones(n))[0]) for n in range(1, 200)] == list(map(count, range(1, 200)))


VECTORS = {
    "pad": lambda xp, x: [xp.pad(x[None], ((0, 0), (0, -len(x) % 8)), mode) for mode in ("constant", "edge", "wrap")],
    "quantiles": lambda xp, x: [xp.median(x), xp.percentile(x, 90), xp.quantile(x, [0.1, 0.35])],
    "convolve": lambda xp, x: [
        f(*pair, mode)
        for f in (xp.convolve, xp.correlate)
        for pair in [(x, x[:4] + 1), (xp.arange(6, dtype=x.dtype), x)]
        for mode in ("full", "same", "valid")
    ],
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", VECTORS)
def test_functions_with_shortcuts_for_some_sizes(name, dtype):
    session = exported(lambda x: VECTORS[name](ng, x), np.ones(33, dtype), [{0: "n"}])
    for n in range(1, 42):
        x = sample(generator(n), n, dtype)
        for got, want in zip(run(session, x), VECTORS[name](np, x), strict=True):
            assert_close(got, np.asarray(want, dtype))
