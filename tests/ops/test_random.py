"""The generator, and the distributions drawn from it."""

import numpy as np
import pytest
import scipy.stats
from support import assert_same, raises_when_run, widened

import numbagrad as ng
from numbagrad.kernels.randomness import random_bits
from numbagrad.ops.declaring.elementwise import pointwise
from numbagrad.ops.declaring.rules import promoted

pytestmark = pytest.mark.every_device(share=0.2)


def test_threefrys_published_answers():
    @pointwise(promoted)
    def threefry(key, counter):
        return random_bits(key, counter)

    keys, counters = [0, 2**64 - 1, 0x03707344_13198A2E], [0, 2**64 - 1, 0x85A308D3_243F6A88]
    answers = [0x99BA4EFE_6B200159, 0xBB002BE7_1CB996FC, 0x483DF7A0_C4923A9C]
    assert threefry(ng.array(keys, "uint64"), ng.array(counters, "uint64")).tolist() == answers


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_distributions(dtype):
    ng.random.seed(0)
    uniform, normal = ng.random.uniform(size=50_000, dtype=dtype), ng.random.normal(3, 2, (250, 200), dtype)
    assert (uniform.dtype, normal.dtype, normal.shape) == (dtype, dtype, (250, 200))
    assert uniform.min() >= 0
    assert uniform.max() < 1
    assert scipy.stats.kstest(widened(uniform), "uniform").pvalue > 0.01
    assert scipy.stats.kstest(widened(normal).ravel(), scipy.stats.norm(3, 2).cdf).pvalue > 0.01
    assert abs(np.corrcoef(widened(uniform), widened(normal).ravel())[0, 1]) < 0.02


def test_a_seed_fixes_the_numbers_for_any_number_of_threads(threads):
    draws = []
    for seed, count in ((5, 1), (5, 3), (6, 3)):
        threads(count)
        ng.random.seed(seed)
        draws.append(ng.random.normal(size=200_000).asnumpy())
    assert (draws[0] == draws[1]).all()
    assert (draws[0] != draws[2]).mean() > 0.999


def test_gradients_reach_the_parameters():
    (loc_grad, scale_grad), noise = ng.grad(
        lambda loc, scale: (y := ng.random.normal(loc, scale), y.sum())[::-1], (0, 1), has_aux=True
    )(ng.zeros(3), ng.ones(3))
    assert loc_grad.tolist() == [1, 1, 1]
    assert_same(scale_grad, noise.asnumpy())


def test_bad_arguments():
    with pytest.raises(TypeError, match=r"uniform: .*int32"):
        ng.random.uniform(size=2, dtype="int32")
    with pytest.raises(ValueError, match="broadcast"):
        ng.random.normal(ng.zeros(3), size=2)


def assert_frequencies(draws, probabilities):
    counts, probabilities = (
        np.bincount(np.asarray(draws).ravel(), minlength=len(probabilities)),
        np.asarray(probabilities),
    )
    assert not counts[probabilities == 0].any()
    assert (
        scipy.stats.chisquare(counts[probabilities > 0], counts.sum() * probabilities[probabilities > 0]).pvalue > 0.001
    )


def test_integers():
    ng.random.seed(0)
    assert_frequencies(ng.random.integers(-3, 4, 20_000, "int8") + 3, [1 / 7] * 7)
    # A remainder of 64 bits would favour the first third of this range, and a product every third number.
    wide = ng.random.integers(3 << 62, size=20_000, dtype="uint64").asnumpy()
    for third in (wide >> 62, wide % 3):
        assert_frequencies(third.astype("int64"), [1 / 3] * 3)
    assert_frequencies((ng.random.integers(-(2**63), 2**63, 20_000).asnumpy() >> 62) + 2, [1 / 4] * 4)
    assert_same(ng.random.integers(5, 6), np.int64(5))
    assert ng.random.integers(0, size=(2, 0)).shape == (2, 0)


def test_bernoulli_and_categorical():
    ng.random.seed(0)
    never, sometimes, always = ng.random.bernoulli([0, 0.3, 1], (20_000, 3)).asnumpy().T
    assert (never.any(), always.all(), always.dtype) == (False, True, bool)
    assert_frequencies(sometimes, [0.7, 0.3])
    logits = np.array([[np.log(0.2)], [-np.inf], [np.log(0.79)], [np.log(0.01)]]) + 1000
    assert_frequencies(ng.random.categorical(ng.broadcast_to(logits, (4, 20_000)), 0), [0.2, 0, 0.79, 0.01])


def test_gamma():
    ng.random.seed(0)
    shapes = [0.05, 0.9, 1, 2.5, 1e6]
    for shape, draws in zip(shapes, ng.random.gamma(np.array(shapes), 3, (20_000, 5), "float64").T, strict=True):
        assert scipy.stats.kstest(draws.asnumpy(), scipy.stats.gamma(shape, scale=3).cdf).pvalue > 0.001
    assert_same(ng.random.gamma(0), np.float32(0))
    out, pullback = ng.vjp(lambda scale: ng.random.gamma(2, scale), ng.ones(3))
    assert_same(pullback(ng.ones(3))[0], out.asnumpy())
    with pytest.raises(NotImplementedError, match="gamma"):
        ng.grad(lambda shape: ng.random.gamma(shape).sum())(ng.ones(3))


def test_choice_and_permutation():
    ng.random.seed(0)
    probabilities = [0, 0.6, 0.3, 0, 0.1, 0]
    assert_frequencies(ng.random.choice(6, (100, 100), p=probabilities), probabilities)
    assert_frequencies(ng.random.choice([2, 0, 2], 5000), [1 / 3, 0, 2 / 3])
    pairs = np.array([ng.random.choice(6, 2, False, probabilities).tolist() for _ in range(500)])
    assert (pairs[:, 0] != pairs[:, 1]).all()
    assert_frequencies(pairs[:, 0], probabilities)
    orders = np.array([ng.random.permutation(3).tolist() for _ in range(600)])
    assert_frequencies(np.unique(orders, axis=0, return_inverse=True)[1], [1 / 6] * 6)
    table = np.arange(40).reshape(2, 20)
    for shuffled in (ng.random.permutation(table, 1), ng.random.choice(table, 20, False, axis=1)):
        assert (shuffled != table).any()
        assert (np.sort(shuffled.asnumpy()) == table).all()
    assert (ng.random.choice(4).shape, ng.random.permutation(0).shape, ng.random.choice(0, 0).shape) == ((), (0,), (0,))


def test_the_same_numbers_eager_or_compiled_on_any_number_of_threads(threads):
    def draw(p):
        return (
            ng.random.integers(10, size=p.shape),
            ng.random.bernoulli(p),
            ng.random.gamma(p + 1),
            ng.random.categorical(p.reshape(-1, 4)),
            ng.random.choice(p, 100, p=p),
            ng.random.permutation(100),
            ng.nn.dropout(p, training=True),
        )

    p, runs = ng.full(1 << 16, 2.0**-16), []
    for function, count in ((draw, 1), (ng.jit(draw, strict=True), 3)):
        threads(count)
        ng.random.seed(1)
        runs.append([*function(p), *function(p)])
    for eager, compiled in zip(*runs, strict=True):
        assert_same(compiled, eager.asnumpy(), ulps=0)


@pytest.mark.parametrize(
    ("error", "name", "arguments"),
    [
        (ValueError, "integers", (3, 3)),
        (ValueError, "integers", (0, 257, None, "uint8")),
        (TypeError, "integers", (2.5,)),
        (TypeError, "integers", (0, 2, None, "float32")),
        (ValueError, "bernoulli", (1.5,)),
        (ValueError, "bernoulli", ([0.5, np.nan],)),
        (ValueError, "gamma", (-1,)),
        (ValueError, "gamma", (1, -1)),
        (ValueError, "categorical", ([[0, 1], [-np.inf, -np.inf]],)),
        (ValueError, "categorical", ([0, np.nan],)),
        (ValueError, "choice", (0,)),
        (ValueError, "choice", (2, 3, False)),
        (ValueError, "choice", (2, 1, True, [0.5, 0.6])),
        (ValueError, "choice", (2, 1, True, [1.5, -0.5])),
        (ValueError, "choice", (2, 1, True, [1.0])),
        (ValueError, "choice", (2, 2, False, [1.0, 0.0])),
        (ValueError, "permutation", (-1,)),
    ],
)
def test_impossible_distributions(error, name, arguments):
    with raises_when_run(error, match=name):
        getattr(ng.random, name)(*arguments)


def test_numpys_other_everyday_distributions():
    ng.random.seed(0)
    assert scipy.stats.kstest(widened(ng.random.gumbel(1, 2, 20_000)), scipy.stats.gumbel_r(1, 2).cdf).pvalue > 0.01
    assert (ng.random.rand(2, 3).shape, ng.random.randn().shape, ng.random.randint(3, size=2).dtype) == (
        (2, 3),
        (),
        "int64",
    )
    counts = ng.random.multinomial(10, [0.2, 0, 0.8], size=(50, 40)).asnumpy()
    assert (counts.sum(-1) == 10).all()
    np.testing.assert_allclose(counts.mean((0, 1)), [2, 0, 8], atol=0.1)
    cov = np.array([[2, -1], [-1, 1.5]])
    vectors = ng.random.multivariate_normal([1.0, 5.0], cov, 50_000)
    assert vectors.dtype == ng.random.normal(ng.zeros(2, "float64")).dtype == "float64"
    np.testing.assert_allclose([vectors.asnumpy().mean(0), *np.cov(vectors.asnumpy().T)], [[1, 5], *cov], atol=0.05)
