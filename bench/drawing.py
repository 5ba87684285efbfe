"""Sizes and other choices that follow from a seed, so that nothing can be tuned to them."""

import math

import numpy as np


class Draw:
    """Depends on the seed and a case's name only, so adding or leaving out a case changes no other."""

    def __init__(self, seed, name):
        self._random = np.random.default_rng([seed, *name.encode()])

    def choice(self, *options):
        return options[self._random.integers(len(options))]

    def size(self, low, high):
        """Uniform in its logarithm. Half of the larger sizes are multiples of 8, as people often choose those."""
        size = int(math.exp(self._random.uniform(math.log(low), math.log(high + 1))))
        rounded = 8 * round(size / 8)
        return rounded if self.choice(False, True) and max(low, 24) <= rounded <= high else size

    def near(self, size):
        """For the size that makes up a given amount of work, once the others are drawn."""
        return self.size(max(1, round(size / 1.2)), max(1, round(size * 1.2)))


def described(sizes):
    return ", ".join(f"{name} {size:,}" for name, size in sizes.items())
