"""A gradient ends where another library takes an array's values. That must not happen without a word."""

from __future__ import annotations

from numbagrad.core.arrays import Array


def warn_of_lost_gradient(x: Array) -> None:
    pass
