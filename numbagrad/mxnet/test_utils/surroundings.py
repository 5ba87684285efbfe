"""The context, the machine and the process that a test runs in."""

from __future__ import annotations

import functools
import io
import os
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, suppress
from typing import Any

import numpy as np

from numbagrad.base.layout import as_device
from numbagrad.base.modes import modes
from numbagrad.mxnet.context import current_context, current_device, num_gpus
from numbagrad.mxnet.util import setenv, use_np

__all__ = [
    "current_context",
    "current_device",
    "default_context",
    "default_device",
    "default_dtype",
    "discard_stderr",
    "environment",
    "has_tvm_ops",
    "is_aarch64_run",
    "is_cd_run",
    "is_op_runnable",
    "list_gpus",
    "num_gpus",
    "retry",
    "set_default_context",
    "set_default_device",
    "use_np",
]

default_context = default_device = current_context


def set_default_context(ctx: Any) -> None:
    modes.device = as_device(ctx)


def set_default_device(device: Any) -> None:
    set_default_context(device)


def default_dtype() -> type:
    return np.float32


def list_gpus() -> range:
    return range(num_gpus())


def has_tvm_ops() -> bool:
    return False


def is_op_runnable() -> bool:
    """Only TVM's operators on old GPUs were not."""
    return True


def is_cd_run() -> bool:
    return os.environ.get("CD_JOB") == "1"


def is_aarch64_run() -> bool:
    return platform.machine() == "aarch64"


@contextmanager
def environment(*args: Any) -> Iterator[None]:
    """Sets environment variables for a while. It takes a name and a value, or a dict of them; None unsets."""
    values = args[0] if len(args) == 1 else dict([args])
    earlier = {name: os.environ.get(name) for name in values}
    try:
        for name, value in values.items():
            setenv(name, value)
        yield
    finally:
        for name, value in earlier.items():
            setenv(name, value)


def discard_stderr() -> Any:
    """A context manager. No native code prints here, so Python's stream is all there is to silence."""
    return redirect_stderr(io.StringIO())


def retry(n: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A decorator for a test that must hold in one of `n` tries."""

    def decorate(test: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(test)
        def tried(*arguments: Any, **options: Any) -> Any:
            for _ in range(n - 1):
                with suppress(AssertionError):
                    return test(*arguments, **options)
            return test(*arguments, **options)

        return tried

    return decorate
