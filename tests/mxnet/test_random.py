"""The random operators of both dialects, against their distributions."""

import math

import numpy
import pytest
from scipy import stats

import numbagrad as ng
from numbagrad import mxnet as mx
from numbagrad.mxnet.ndarray import flat_names as flat
from numbagrad.mxnet.numpy_extension import random as npx_random

np, nd = mx.np, mx.nd
COUNT = 20_000


def array(data, dtype="float32"):
    return np.array(data, dtype).as_nd_ndarray()


def drawn(expression):
    return eval(expression, {**globals(), "n": COUNT})


@pytest.fixture(autouse=True)
def seeded():
    mx.random.seed(7)


@pytest.mark.parametrize(
    ("expression", "distribution"),
    [
        ("np.random.uniform(-1, 3, n)", stats.uniform(-1, 4)),
        ("np.random.normal(1, 2, n)", stats.norm(1, 2)),
        ("np.random.rand(n)", stats.uniform()),
        ("np.random.randn(n)", stats.norm()),
        ("np.random.lognormal(0, 0.5, n)", stats.lognorm(0.5)),
        ("np.random.gumbel(1, 2, n)", stats.gumbel_r(1, 2)),
        ("np.random.logistic(1, 2, n)", stats.logistic(1, 2)),
        ("np.random.laplace(1, 2, n)", stats.laplace(1, 2)),
        ("np.random.exponential(2, n)", stats.expon(0, 2)),
        ("np.random.rayleigh(2, n)", stats.rayleigh(0, 2)),
        ("np.random.pareto(3, n)", stats.lomax(3)),
        ("np.random.power(3, n)", stats.powerlaw(3)),
        ("np.random.weibull(3, n)", stats.weibull_min(3)),
        ("np.random.gamma(3, 2, n)", stats.gamma(3, 0, 2)),
        ("np.random.chisquare(3, n)", stats.chi2(3)),
        ("np.random.beta(0.5, 2, n)", stats.beta(0.5, 2)),
        ("nd.random.uniform(-1, 3, n)", stats.uniform(-1, 4)),
        ("mx.random.randn(n, loc=1, scale=2)", stats.norm(1, 2)),
        ("nd.random.gamma(3, 2, n)", stats.gamma(3, 0, 2)),
        ("nd.random.exponential(2, n)", stats.expon(0, 2)),
        ("flat.random_exponential(2, n)", stats.expon(0, 0.5)),
        ("flat.sample_normal(mu=array([9, 1]), sigma=array([1, 2]), shape=n)[1]", stats.norm(1, 2)),
    ],
)
def test_continuous_distributions(expression, distribution):
    samples = drawn(expression).asnumpy()
    assert (samples.dtype, samples.shape) == (numpy.float32, (COUNT,))
    assert stats.kstest(samples, distribution.cdf).pvalue > 1e-4


@pytest.mark.parametrize(
    ("expression", "dtype", "distribution"),
    [
        ("np.random.randint(2, 7, n)", "int64", stats.randint(2, 7)),
        ("nd.random.randint(2, 7, n)", "int32", stats.randint(2, 7)),
        ("np.random.choice(2, n, p=[0.7, 0.3])", "int64", stats.bernoulli(0.3)),
        ("np.random.multinomial(5, [0.7, 0.1], n)[:, 1]", "int64", stats.binom(5, 0.3)),
        ("npx_random.bernoulli(logit=math.log(3), size=n)", "float32", stats.bernoulli(0.75)),
        ("nd.random.multinomial(array([0.7, 0.3]), n)", "int32", stats.bernoulli(0.3)),
        ("nd.random.poisson(9.9, n)", "float32", stats.poisson(9.9)),
        ("nd.random.poisson(10, n)", "float32", stats.poisson(10)),
        ("nd.random.poisson(1e5, n)", "float32", stats.poisson(1e5)),
        ("nd.random.negative_binomial(3, 0.2, n)", "float32", stats.nbinom(3, 0.2)),
        ("nd.random.generalized_negative_binomial(6, 0.5, n)", "float32", stats.nbinom(2, 0.25)),
        ("nd.random.generalized_negative_binomial(6, 0, n)", "float32", stats.poisson(6)),
    ],
)
def test_discrete_distributions(expression, dtype, distribution):
    samples = drawn(expression).asnumpy()
    assert (samples.dtype, samples.shape) == (dtype, (COUNT,))
    values, counts = numpy.unique(samples, return_counts=True)
    assert abs(counts.cumsum() / COUNT - distribution.cdf(values)).max() < 2.2 / math.sqrt(COUNT)


@pytest.mark.parametrize(
    ("expression", "shape"),
    [
        ("np.random.normal()", ()),
        ("nd.random.normal()", (1,)),
        ("np.random.normal(np.ones(3), 1, (2, 3))", (2, 3)),
        ("nd.random.normal(array([1, 2, 3]), array([1, 2, 3]), 2)", (3, 2)),
        ("npx_random.normal_n(np.ones(3), 1, 2)", (2, 3)),
        ("npx_random.uniform_n(0, np.ones(3), (4, 2))", (4, 2, 3)),
        ("npx_random.categorical(np.ones((2, 4)) / 4)", (2,)),
        ("nd.random.uniform_like(array([[1, 2]]))", (1, 2)),
    ],
)
def test_shapes(expression, shape):
    assert drawn(expression).shape == shape


def test_out_supplies_shape_dtype_and_context():
    out = np.zeros((2, 3), "float64", ctx=mx.cpu(1)).as_nd_ndarray()
    assert nd.random.uniform(1, 2, out=out) is out
    values = out.asnumpy()
    assert len(numpy.unique(values[(values >= 1) & (values < 2)])) == 6
    assert (values != values.astype("float32")).all()
    assert flat.uniform(0, 1, 2, mx.cpu(1)).context == nd.random.poisson(ctx=mx.cpu(1)).context == mx.cpu(1)


def test_every_seed_restarts_numbagrads_stream():
    ng.random.seed(3)
    wanted = ng.random.uniform(size=4).tolist()
    for seed in (lambda: mx.random.seed(3, ctx=mx.cpu()), lambda: np.random.seed(3), lambda: npx_random.seed(seed=3)):
        seed()
        assert np.random.uniform(size=4).tolist() == wanted


def test_np_shuffles_in_place_and_nd_does_not():
    rows = numpy.arange(40).reshape(20, 2).tolist()
    x, y = np.array(rows), array(rows)
    assert np.random.shuffle(x) is None
    for shuffled in (x.tolist(), nd.random.shuffle(y).tolist()):
        assert shuffled != rows == sorted(shuffled)
    assert y.tolist() == rows


def test_multivariate_normal_takes_batches():
    cov = [[2, 1], [1, 3]]
    samples = np.random.multivariate_normal(np.array([[0, 0], [5, -5]]), np.array(cov), COUNT).asnumpy()
    numpy.testing.assert_allclose(samples.mean(0), [[0, 0], [5, -5]], atol=0.06)
    numpy.testing.assert_allclose(numpy.cov(samples[:, 1].T), cov, atol=0.15)


def test_gradients_reach_a_scale():
    scale = np.array([2, 4])
    scale.attach_grad()
    with mx.autograd.record():
        samples = np.random.normal(0, scale, (3, 2))
    samples.backward()
    numpy.testing.assert_allclose(scale.grad.asnumpy(), samples.asnumpy().sum(0) / [2, 4], rtol=1e-5)


def test_multinomial_gives_logarithms_with_gradients():
    table = numpy.array([[0.25, 0, 0.75], [0.5, 0.5, 0]])
    p = array(table)
    p.attach_grad()
    with mx.autograd.record():
        chosen, logarithms = nd.random.multinomial(p, 5, get_prob=True)
    logarithms.backward()
    chosen = chosen.asnumpy()
    numpy.testing.assert_allclose(logarithms.asnumpy(), numpy.log(numpy.take_along_axis(table, chosen, 1)), rtol=1e-6)
    counts = (chosen[..., None] == numpy.arange(3)).sum(1)
    numpy.testing.assert_allclose(p.grad.asnumpy(), counts / numpy.maximum(table, 0.1), rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "parameters", "reference"),
    [
        ("uniform", [[0.5, -1], [4, 2.5]], lambda x, low, high: stats.uniform.pdf(x, low, high - low)),
        ("normal", [[0, 1], [1, 2]], stats.norm.pdf),
        ("gamma", [[1, 2], [3, 0.5]], lambda x, alpha, beta: stats.gamma.pdf(x, alpha, scale=1 / beta)),
        ("exponential", [[1, 2]], lambda x, lam: stats.expon.pdf(x, scale=1 / lam)),
        ("poisson", [[0, 2]], stats.poisson.pmf),
        ("negative_binomial", [[1, 3], [0.5, 0.2]], stats.nbinom.pmf),
        (
            "generalized_negative_binomial",
            [[1, 3], [0.5, 2]],
            lambda x, m, a: stats.nbinom.pmf(x, 1 / a, 1 / (1 + m * a)),
        ),
    ],
)
def test_densities(name, parameters, reference):
    x = numpy.array([[0, 1, 2], [1, 2, 3]])
    got = getattr(flat, f"random_pdf_{name}")(*(array(each, "float64") for each in (x, *parameters)))
    numpy.testing.assert_allclose(got.asnumpy(), reference(x, *numpy.array(parameters)[..., None]), rtol=1e-12)


def test_dirichlet_density():
    x, alpha = numpy.array([[0.2, 0.3, 0.5], [0.1, 0.1, 0.8]]), [1, 2, 3]
    got = flat.random_pdf_dirichlet(array(x, "float64"), array(alpha, "float64"), is_log=True)
    numpy.testing.assert_allclose(got.asnumpy(), stats.dirichlet.logpdf(x.T, alpha), rtol=1e-12)


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("np.random.normal(0, -1)", "scale"),
        ("np.random.normal(0, np.array([1, -1]))", "scale"),
        ("np.random.gumbel(np.ones(3), 1, 1)", "size"),
        ("np.random.multinomial(1, [0.8, 0.8, 0])", "pvals"),
        ("npx_random.bernoulli(0.5, 0.5)", "either"),
        ("nd.random.poisson(-1)", "lam"),
        ("nd.random.randint(3)", "high"),
        ("nd.random.normal(size=3)", "size"),
    ],
)
def test_errors_name_their_cause(expression, cause):
    with pytest.raises(mx.MXNetError, match=cause):
        drawn(expression)
