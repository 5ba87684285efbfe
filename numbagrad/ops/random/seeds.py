"""What may be given as a seed. Each kind becomes text, which a stream hashes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from numbagrad.base.deferred import NeedsValue
from numbagrad.core.arrays import Array
from numbagrad.core.dispatch import is_tracing
from numbagrad.ops.declaring.axes import integer
from numbagrad.ops.declaring.numpy_values import watched

Seed = Any  # None, an integer, a sequence of those, or a generator


def _words(seed: Seed, caller: str) -> Iterator[str]:
    if isinstance(seed, Array | np.ndarray):
        seed = watched(seed).tolist()
    if isinstance(seed, Sequence) and not isinstance(seed, str | bytes):
        for each in seed:
            yield from _words(each, caller)
    elif (word := integer(seed, caller, "a seed")) < 0:
        raise ValueError(f"{caller}: a seed must not be negative, got {seed}")
    else:
        yield str(word)


def as_text(seed: Seed, caller: str) -> str | None:
    if seed is None:
        return None
    if not type(seed).__module__.startswith("numpy.random"):
        return ",".join(_words(seed, caller))
    if is_tracing() and not isinstance(seed, np.random.SeedSequence):
        raise NeedsValue("it draws a seed from one of NumPy's generators")
    return (seed if isinstance(seed, np.random.RandomState) else np.random.default_rng(seed)).bytes(16).hex()
