"""Random arrays. A seed gives the same numbers for any number of threads, eager or compiled."""

from numbagrad.ops.sampling import normal, seed, uniform

__all__ = ["normal", "seed", "uniform"]
