"""Random arrays. A seed gives the same numbers for any number of threads, eager or compiled."""

from numbagrad.ops.choosing import categorical, choice, permutation
from numbagrad.ops.sampling import bernoulli, gamma, integers, normal, seed, uniform

__all__ = ["bernoulli", "categorical", "choice", "gamma", "integers", "normal", "permutation", "seed", "uniform"]
