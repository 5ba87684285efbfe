"""Reading and showing the arguments of layers."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

PerAxis = int | Sequence[int]  # one for all spatial axes, or one for each


def positive(size: int, name: str) -> int:
    """For sizes that are never inferred from an input."""
    if operator.index(size) < 1:
        raise ValueError(f"{name} must be positive, got {size}")
    return operator.index(size)


def as_rate(rate: float, name: str) -> float:
    if not 0 <= rate <= 1:
        raise ValueError(f"{name} must lie between 0 and 1, got {rate}")
    return float(rate)


def known(size: int) -> int | None:
    return size if size > 0 else None


def describe(*words: Any, **settings: Any) -> str:
    """Leaves out what is None."""
    named = [f"{name}={value}" for name, value in settings.items() if value is not None]
    return ", ".join([*[str(word) for word in words if word is not None], *named])
