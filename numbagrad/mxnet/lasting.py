"""Interceptors that a call turns on for the rest of the program, where numbagrad's own need a `with`."""

from __future__ import annotations

from numbagrad.base.deferred import NeedsValue
from numbagrad.base.modes import Modes, modes
from numbagrad.core.interceptors import Interceptor, Interceptors


def set_intercepting(interceptor: Interceptor, is_on: bool) -> None:
    """For all threads, once they have left any `with` that changes their interceptors; and for this one at once."""
    if modes.tracer is not None:
        raise NeedsValue("it switches amp or the profiler")

    def changed(stack: Interceptors) -> Interceptors:
        others = [each for each in stack.members if each is not interceptor]
        return stack.replaced((*others, interceptor) if is_on else tuple(others))

    Modes.interceptors = changed(Modes.interceptors)
    Modes.run = staticmethod(Modes.interceptors.run)
    if "interceptors" in vars(modes):
        modes.interceptors = changed(modes.interceptors)
        modes.run = modes.interceptors.run
