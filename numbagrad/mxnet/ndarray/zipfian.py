"""Samplers of classes whose logarithms are spread evenly, as those of words by frequency roughly are."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from numbagrad import ops, random
from numbagrad.base import dtypes
from numbagrad.core.arrays import Array
from numbagrad.mxnet.dialects import AnyFunction, nd_operator
from numbagrad.mxnet.ndarray.random import uniform
from numbagrad.mxnet.records import Attributes, Shapes, numbered
from numbagrad.mxnet.shape_rules import gives

__all__ = ["rand_zipfian"]


def rand_zipfian_over(draw: AnyFunction) -> AnyFunction:
    """For `nd` or `sym`, whose `random.uniform` is `draw`."""

    def rand_zipfian(true_classes: Any, num_sampled: int, range_max: int, ctx: Any = None) -> tuple[Any, Any, Any]:
        """Classes below `range_max`; and how often each of `true_classes`, and each of those, is expected."""
        span, place = math.log(range_max + 1), {} if ctx is None else {"ctx": ctx}
        logarithms = draw(0, span, (num_sampled,), "float64", **place)
        samples = logarithms.expm1().clip(0, range_max - 1).astype("int64")

        def expected(classes: Any) -> Any:
            return (1 / (classes.astype("float64") + 1)).log1p() * (num_sampled / span)

        if isinstance(true_classes, Array):
            true_classes = true_classes.as_in_context(samples.ctx)  # type: ignore[attr-defined]
        return samples, expected(true_classes), expected(samples)

    return rand_zipfian


rand_zipfian = rand_zipfian_over(uniform)


def _distinct(count: int, range_max: int) -> tuple[Any, int]:
    """The first `count` different classes in a run of draws, and the length of that run."""
    draws = firsts = np.empty(0, np.int64)
    while len(firsts) < count:
        logarithms = random.uniform(0, math.log(range_max), len(draws) + count, dtypes.float64).asnumpy()
        draws = np.append(draws, np.rint(np.exp(logarithms)).astype(np.int64) - 1)
        firsts = np.sort(np.unique(draws, return_index=True)[1])[:count]
    return draws[firsts], firsts.max(initial=-1) + 1


def _unique_shapes(attributes: Attributes, _: Shapes) -> Shapes:
    return {"output0": tuple(attributes["shape"]), "output1": tuple(attributes["shape"][:1])}


@nd_operator.declare(outputs=numbered(2), shapes=_unique_shapes, dtypes=gives(dtypes.int64))
def _sample_unique_zipfian(range_max: int, shape: Sequence[int]) -> list[Array]:
    """Rows of classes below `range_max` without repeats, and how many draws each row took."""
    if len(shape) != 2 or not 0 <= shape[1] <= range_max:
        raise ValueError(f"_sample_unique_zipfian: needs a shape of rows with at most {range_max} classes, got {shape}")
    samples, tries = np.empty(shape, np.int64), np.empty(shape[0], np.int64)
    for row in range(shape[0]):
        samples[row], tries[row] = _distinct(shape[1], range_max)
    return [ops.array(samples), ops.array(tries)]
