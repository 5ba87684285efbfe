"""The distributions that generators and the module share, against SciPy's."""

import numpy as np
import pytest
from scipy import stats
from support import assert_same, raises_when_run

import numbagrad as ng
from numbagrad.random import RandomState, default_rng

COUNT = 50_000
nightly = pytest.mark.nightly

CONTINUOUS = [
    ("random", (), stats.uniform()),
    ("uniform", (-1, 3), stats.uniform(-1, 4)),
    ("standard_normal", (), stats.norm()),
    ("normal", (1, 2), stats.norm(1, 2)),
    ("gumbel", (1, 2), stats.gumbel_r(1, 2)),
    ("exponential", (3,), stats.expon(0, 3)),
    ("standard_exponential", (), stats.expon()),
    ("standard_cauchy", (), stats.cauchy()),
    ("lognormal", (1, 0.5), stats.lognorm(0.5, scale=np.e)),
    ("laplace", (1, 2), stats.laplace(1, 2)),
    ("logistic", (1, 2), stats.logistic(1, 2)),
    ("rayleigh", (2,), stats.rayleigh(0, 2)),
    ("weibull", (0.7,), stats.weibull_min(0.7)),
    ("pareto", (3,), stats.lomax(3)),
    ("power", (3,), stats.powerlaw(3)),
    ("triangular", (1, 2, 5), stats.triang(0.25, 1, 4)),
    ("triangular", (1, 1, 5), stats.triang(0, 1, 4)),
    ("wald", (2, 3), stats.invgauss(2 / 3, scale=3)),
    *(("vonmises", (0, kappa), stats.vonmises(kappa)) for kappa in (2, 1e-9, 1e12)),
    ("gamma", (2, 3), stats.gamma(2, 0, 3)),
    ("standard_gamma", (0.3,), stats.gamma(0.3)),
    ("chisquare", (3,), stats.chi2(3)),
    ("f", (3, 7), stats.f(3, 7)),
    ("standard_t", (2.5,), stats.t(2.5)),
    ("beta", (0.02, 2), stats.beta(0.02, 2)),
    ("beta", (300, 500), stats.beta(300, 500)),
]
DISCRETE = [
    *(("poisson", (lam,), stats.poisson(lam)) for lam in (1e-3, 0.7, 9.99, 10, 37.5, 1e4, 1e9)),
    *(
        ("binomial", (n, p), stats.binom(n, p))
        for n, p in [(1, 0.3), (19, 0.5), (20, 0.5), (100, 0.95), (100, 0.7), (10**6, 0.2), (10**15, 3e-15)]
    ),
    ("binomial", (10**18, 2e-17), stats.poisson(20)),
    ("negative_binomial", (2.5, 0.2), stats.nbinom(2.5, 0.2)),
    ("negative_binomial", (1e6, 0.999), stats.nbinom(1e6, 0.999)),
    *(("geometric", (p,), stats.geom(p)) for p in (0.9, 0.1, 1e-12)),
    *(
        ("hypergeometric", (good, bad, taken), stats.hypergeom(good + bad, good, taken))
        for good, bad, taken in [(7, 12, 5), (1, 1, 1), (1, 500, 3), (30, 4, 32), (5000, 8000, 3000)]
    ),
    ("hypergeometric", (10**12, 10**12, 40), stats.binom(40, 0.5)),
    *(("zipf", (a,), stats.zipf(a)) for a in (2, 8)),
]


EVERYDAY = "random uniform standard_normal normal exponential gamma poisson binomial"  # the others run nightly


def each(cases):
    marked = [pytest.param(*c, id=f"{c[0]}{c[1]}", marks=[nightly] * (c[0] not in EVERYDAY.split())) for c in cases]
    return pytest.mark.parametrize(("name", "parameters", "reference"), marked)


def assert_counts_fit(draws, reference):
    """By a chi-square test over up to 100 ranges of about equal probability."""
    edges = np.unique(np.quantile(draws, np.linspace(0, 1, 101)[1:-1], method="lower"))
    edges = edges[reference.cdf(edges) < 1]
    counts = np.bincount(np.searchsorted(edges, draws), minlength=len(edges) + 1)
    assert stats.chisquare(counts, len(draws) * np.diff([0, *reference.cdf(edges), 1])).pvalue > 1e-4


@pytest.mark.every_device(share=0.1)
@each(CONTINUOUS)
def test_continuous(name, parameters, reference):
    draws = getattr(default_rng(0), name)(*parameters, COUNT, "float64")
    assert (draws.shape, draws.dtype) == ((COUNT,), "float64")
    assert stats.kstest(draws.asnumpy(), reference.cdf).pvalue > 1e-4


@pytest.mark.every_device(share=0.1)
@each(DISCRETE)
def test_discrete(name, parameters, reference):
    draws = getattr(default_rng(0), name)(*parameters, COUNT)
    assert (draws.shape, draws.dtype) == ((COUNT,), "int64")
    assert_counts_fit(draws.asnumpy(), reference)


@nightly
@each(DISCRETE)
def test_discrete_closely(name, parameters, reference):
    assert_counts_fit(getattr(default_rng(0), name)(*parameters, 3_000_000).asnumpy(), reference)


def test_huge_counts():
    """Here the normal distribution is off by less than 1e-8, and SciPy's exact ones fail."""
    rng = default_rng(0)
    assert stats.kstest((rng.poisson(9e18, COUNT).asnumpy() - 9 * 10**18) / 3e9, "norm").pvalue > 1e-4
    assert stats.kstest((rng.binomial(2**62, 0.5, COUNT).asnumpy() - 2**61) / 2**30, "norm").pvalue > 1e-4


@nightly
def test_certain_counts():
    rng, most = default_rng(0), 2**63 - 1
    for draws, wanted in [
        (rng.poisson(0, COUNT), 0),
        (rng.binomial(0, 0.5, COUNT), 0),
        (rng.binomial(most, 0, COUNT), 0),
        (rng.binomial(most, 1, COUNT), most),
        (rng.negative_binomial(3, 1, COUNT), 0),
        (rng.hypergeometric(3, 4, 7, COUNT), 3),
        (rng.hypergeometric(0, 0, 0, COUNT), 0),
        (rng.zipf(1e300, COUNT), 1),
        (rng.geometric(1, COUNT), 1),
        (rng.geometric(1e-300, COUNT), most),
    ]:
        assert (draws.asnumpy() == wanted).all()


@nightly
@pytest.mark.every_device
def test_an_element_does_not_depend_on_its_neighbours():
    means = np.random.default_rng(0).choice([0, 3, 12, 1e7], 1000)
    for draw in (lambda rng, x: rng.poisson(x), lambda rng, x: rng.binomial(10**8, x / 1e8), lambda r, x: r.gamma(x)):
        mixed = draw(default_rng(0), means).asnumpy()
        for mean in np.unique(means):
            alike = draw(default_rng(0), np.full(1000, mean)).asnumpy()
            assert (mixed == alike)[means == mean].all()


@nightly
@each(list({case[0]: case for case in reversed(CONTINUOUS + DISCRETE)}.values()))
def test_the_module_arrays_jit_and_vmap_draw_alike(name, parameters, reference):
    def draw(rng, *given):
        return getattr(rng, name)(*given, size=(5, 3))

    ng.random.seed(2)
    wanted = draw(ng.random, *parameters).asnumpy()
    assert wanted.dtype in ("float32", "int64")
    compiled, arrays = ng.jit(draw, strict=True), [ng.full(3, each, "float32") for each in parameters]
    for function, given in [(draw, parameters), (compiled, map(float, parameters)), (draw, arrays), (compiled, arrays)]:
        assert_same(function(RandomState(2), *given), wanted, ulps=16, scale=1.0)
    rng = default_rng(0)
    rows = ng.vmap(lambda *given: getattr(rng, name)(*given), axis_size=4000)(
        *(ng.full(4000, each, "float64") for each in parameters)
    ).asnumpy()
    if wanted.dtype == "int64":
        assert_counts_fit(rows, reference)
    else:
        assert stats.kstest(rows, reference.cdf).pvalue > 1e-4


WITH_GRADIENTS = "uniform normal gumbel exponential lognormal laplace logistic rayleigh weibull pareto power triangular"


@nightly
@each(list({case[0]: case for case in reversed(CONTINUOUS) if case[0] in WITH_GRADIENTS.split()}.values()))
def test_gradients(name, parameters, reference):
    arrays = [ng.array(each, "float64") for each in parameters]
    assert ng.gradcheck(lambda *given: getattr(default_rng(0), name)(*given, 8), *arrays)


@nightly
@pytest.mark.parametrize(
    "call",
    [
        "beta(x, 2)",
        "beta(2, x)",
        "chisquare(x)",
        "f(2, x)",
        "standard_t(x)",
        "dirichlet(x)",
        "wald(x, 1)",
        "vonmises(0, x)",
    ],
)
def test_gradients_that_would_be_wrong_raise(call):
    with pytest.raises(NotImplementedError, match="no gradient"):
        ng.grad(lambda x: eval(f"ng.random.{call}", {"ng": ng, "x": x})[0])(ng.ones(2))


@nightly
def test_counts_are_constants_to_gradients():
    rng = default_rng(0)

    def total(x):
        counts = rng.poisson(x) + rng.binomial(5, x) + rng.geometric(x) + rng.negative_binomial(x, x)
        return (x * (counts + rng.multinomial(3, x))).sum()

    value, gradient = ng.value_and_grad(total)(ng.full(2, 0.5))
    assert gradient.sum() == 2 * value


@nightly
@pytest.mark.every_device
@pytest.mark.parametrize("n", [7, 10**12])
def test_multinomial(n):
    draws = default_rng(0).multinomial(n, [0.2, 0, 0.5, 0.05, 0], COUNT).asnumpy()
    assert (draws.sum(1) == n).all()
    assert not draws[:, 1].any()
    for columns, p in [([0], 0.2), ([2], 0.5), ([3], 0.05), ([4], 0.25), ([0, 4], 0.45)]:
        assert_counts_fit(draws[:, columns].sum(1), stats.binom(n, p))


@nightly
def test_multinomial_broadcasts():
    rng = default_rng(0)
    assert rng.multinomial([[3], [4]], [[1, 0], [0, 1]]).tolist() == [[[3, 0], [0, 3]], [[4, 0], [0, 4]]]
    assert ng.jit(lambda n: rng.multinomial(n, [1.0], 2), strict=True)(ng.array(5)).tolist() == [[5], [5]]


@nightly
def test_dirichlet():
    rng, alpha = default_rng(0), np.array([0.5, 0, 2, 4])
    draws = rng.dirichlet(alpha, COUNT).asnumpy()
    np.testing.assert_allclose(draws.sum(1), 1)
    assert not draws[:, 1].any()
    for k in (0, 2, 3):
        assert stats.kstest(draws[:, k], stats.beta(alpha[k], 6.5 - alpha[k]).cdf).pvalue > 1e-4
    assert_counts_fit(rng.dirichlet([1e-30, 3e-30], COUNT).asnumpy()[:, 0], stats.bernoulli(0.25))


@nightly
@pytest.mark.every_device
@pytest.mark.parametrize("factor", [[[2, 0], [-1, 1]], [[1, 2], [2, 4], [0, 0], [1, -1]], [[1e6, 0], [0, 1e-6]]])
def test_multivariate_normal(factor):
    factor = np.array(factor, "float64")
    mean = np.arange(len(factor))
    draws = default_rng(0).multivariate_normal(mean, factor @ factor.T, COUNT).asnumpy() - mean
    whitened = draws @ np.linalg.pinv(factor).T
    np.testing.assert_allclose(whitened @ factor.T, draws, rtol=1e-9, atol=1e-4)
    np.testing.assert_allclose([whitened.mean(0), *np.cov(whitened.T)], [[0, 0], [1, 0], [0, 1]], atol=0.025)


@nightly
def test_multivariate_normal_has_gradients_and_checks_cov():
    def draw(mean, cov, **options):
        return default_rng(0).multivariate_normal(mean, cov, 3, **options)

    zeros, indefinite = ng.zeros(2, "float64"), [[1, 2], [2, 1]]
    assert ng.gradcheck(lambda mean, root: draw(mean, root @ root.T), zeros, ng.eye(2, dtype="float64"))
    with pytest.warns(RuntimeWarning, match="semidefinite"):
        assert draw(zeros, indefinite).tolist() == draw(zeros, indefinite, check_valid="ignore").tolist()
    for function in (ng.jit(draw, strict=True), lambda *given: draw(*given, check_valid="raise")):
        with pytest.raises(ValueError, match="semidefinite"):
            function(zeros, ng.array(indefinite))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("normal(0, -1)", "scale"),
        ("uniform(1, 0)", "high - low"),
        ("uniform(0, np.inf)", "finite"),
        ("exponential(float('nan'))", "scale"),
        ("exponential(np.array([1.0, -1]))", "scale"),
        ("laplace(np.ones(3), 1, 2)", "broadcast"),
        ("beta(1, 0)", "b must"),
        ("standard_t(0)", "df"),
        ("poisson(1e19)", "lam"),
        ("binomial(-1, 0.5)", "n must"),
        ("binomial(2.5, 0.5)", "n must"),
        ("binomial(2, 1.5)", "p must"),
        ("hypergeometric(1, 2, 4)", "nsample"),
        ("zipf(1)", "above 1"),
        ("geometric(0)", "p must"),
        *(
            pytest.param(*case, marks=nightly)
            for case in [
                ("binomial([-1], 0.5)", "n must"),
                ("negative_binomial(10, 1e-30)", "int64"),
                ("triangular(0, 2, 1)", "mode"),
                ("dirichlet([0, 0])", "zeros"),
                ("dirichlet(1)", "axis"),
                ("multinomial(2, [0.8, 0.8, 0])", "sum"),
                ("integers([1, 2], 2)", "less than"),
                ("integers([1, 300], dtype='uint8')", "fit"),
            ]
        ),
    ],
)
def test_invalid_parameters(call, cause):
    with raises_when_run(ValueError, match=f"{call.partition('(')[0]}: .*{cause}"):
        eval(f"default_rng(0).{call}")


@nightly
def test_a_compiled_function_checks_its_floats_at_each_call():
    draw = ng.jit(lambda rng, scale: ng.vmap(lambda: rng.normal(0, scale), axis_size=2)(), strict=True)
    assert draw(default_rng(0), 0.0).tolist() == [0, 0]
    with pytest.raises(ValueError, match="normal: scale"):
        draw(default_rng(0), -1.0)
