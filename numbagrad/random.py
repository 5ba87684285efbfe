"""Random arrays. A seed gives the same numbers for any number of threads, eager or compiled."""

from numbagrad.ops.random.choosing import categorical, choice, multinomial, permutation
from numbagrad.ops.random.keys import get_state, seed, set_state
from numbagrad.ops.random.sampling import (
    bernoulli,
    gamma,
    gumbel,
    integers,
    multivariate_normal,
    normal,
    rand,
    randn,
    uniform,
)

randint = integers

__all__ = [
    "bernoulli",
    "categorical",
    "choice",
    "gamma",
    "get_state",
    "gumbel",
    "integers",
    "multinomial",
    "multivariate_normal",
    "normal",
    "permutation",
    "rand",
    "randint",
    "randn",
    "seed",
    "set_state",
    "uniform",
]
