"""The loss scale of `amp`, for the output operators: they ignore the gradient that would bring it to them."""

from __future__ import annotations

from contextvars import ContextVar

from numbagrad.core.dispatch import is_tracing
from numbagrad.graph import effects

factor = ContextVar("head_scale", default=1.0)
may_vary = False  # from `amp.init` on, which has all functions traced anew


def head_scale() -> float:
    """In a backward pass, what such an operator multiplies its gradient by."""
    return effects.current("head_scale", factor.get) if may_vary and is_tracing() else factor.get()
