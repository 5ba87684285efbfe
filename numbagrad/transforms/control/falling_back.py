"""What a loop, a branch or `vmap` does so as to mean the same as plain Python would."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from numbagrad.autograd.writes import WriteLog
from numbagrad.base.deferred import NeedsValue
from numbagrad.base.frames import cited, users_line, warn_user
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array
from numbagrad.ops.writing import involves_history, is_writable_in_place, write
from numbagrad.transforms.jit import is_jit_enabled

Result = TypeVar("Result")


def in_python_if_need_be(
    traced: Callable[[], Result], in_python: Callable[[], Result], caller: str | None, can_run_in_python: bool
) -> Result:
    """With a `caller`, it warns if the function cannot be traced."""
    if can_run_in_python and modes.tracer is None and not is_jit_enabled():
        return in_python()
    if can_run_in_python and modes.interceptors.turns_jit_off:
        return in_python()
    try:
        return traced()
    except NeedsValue as need:
        reason = f"{need} at {cited(users_line(need))}"
        if not can_run_in_python and modes.tracer is None:
            raise RuntimeError(f"{caller or 'a loop'} cannot trace its function: {reason}") from None
        if not can_run_in_python:
            modes.tracer.failure = need  # type: ignore[union-attr]
            raise
    result = in_python()
    if caller is not None:
        warn_user(f"{caller} runs its function step by step in Python: {reason}")
    return result


def write_back(x: Array, values: Array) -> None:
    """Give an argument the values that the function has written to its own copy, where `+=` would."""
    if involves_history(x, values) and not is_writable_in_place(x):
        WriteLog.of(x).note_replaced(x)
    else:
        write(x, values)
