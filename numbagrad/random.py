"""Random arrays. A seed gives the same numbers for any number of threads, eager or compiled, but not NumPy's numbers.

The functions draw from one global stream. `default_rng` and `RandomState` make independent ones.
"""

from numbagrad.ops.random.choosing import categorical, choice, multinomial, permutation, permuted, shuffle
from numbagrad.ops.random.continuous import (
    exponential,
    laplace,
    logistic,
    lognormal,
    pareto,
    power,
    rayleigh,
    standard_cauchy,
    standard_exponential,
    triangular,
    vonmises,
    wald,
    weibull,
)
from numbagrad.ops.random.counts import binomial, bytes, geometric, hypergeometric, negative_binomial, poisson, zipf
from numbagrad.ops.random.gammas import beta, chisquare, dirichlet, f, gamma, standard_gamma, standard_t
from numbagrad.ops.random.generators import Generator, RandomState, default_rng
from numbagrad.ops.random.keys import get_state, seed, set_state
from numbagrad.ops.random.sampling import (
    bernoulli,
    gumbel,
    integers,
    multivariate_normal,
    normal,
    rand,
    randn,
    random,
    standard_normal,
    uniform,
)

randint = integers
random_sample = sample = random

__all__ = [
    "Generator",
    "RandomState",
    "bernoulli",
    "beta",
    "binomial",
    "bytes",
    "categorical",
    "chisquare",
    "choice",
    "default_rng",
    "dirichlet",
    "exponential",
    "f",
    "gamma",
    "geometric",
    "get_state",
    "gumbel",
    "hypergeometric",
    "integers",
    "laplace",
    "logistic",
    "lognormal",
    "multinomial",
    "multivariate_normal",
    "negative_binomial",
    "normal",
    "pareto",
    "permutation",
    "permuted",
    "poisson",
    "power",
    "rand",
    "randint",
    "randn",
    "random",
    "random_sample",
    "rayleigh",
    "sample",
    "seed",
    "set_state",
    "shuffle",
    "standard_cauchy",
    "standard_exponential",
    "standard_gamma",
    "standard_normal",
    "standard_t",
    "triangular",
    "uniform",
    "vonmises",
    "wald",
    "weibull",
    "zipf",
]
