"""MXNet's error classes, and the few other names that programs take from `mxnet.base`."""

from __future__ import annotations

import ctypes
import os
from functools import cache
from typing import Any

import numpy as np

string_types = (str,)
integer_types = (int, np.integer)
numeric_types = (float, int, np.generic)
mx_real_t = np.float32
NDArrayHandle = ctypes.c_void_p  # GluonNLP imports it. No array has such a handle


class MXNetError(RuntimeError):
    """What operators raise. Each such error is also the ValueError, TypeError or other that it would be."""


class NotSupportedError(MXNetError, NotImplementedError):
    """A part of MXNet that this layer does not have."""


class FailedCheck(ValueError, AssertionError):
    """A bad argument that MXNet finds with an `assert`."""


class NotImplementedForSymbol(MXNetError):
    """What arrays can do and symbols cannot, such as `bool(symbol)`."""

    def __init__(self, function: Any, alias: str | None = None, *arguments: Any) -> None:
        super().__init__(function, alias, *arguments)
        self.function, self.alias = getattr(function, "__name__", function), alias

    def __str__(self) -> str:
        return f"{self.alias or self.function} works only on arrays, and not on a Symbol"


@cache
def _also_mxnet_error(kind: type[Exception]) -> type[Exception]:
    members = {"__reduce__": lambda error: (as_mxnet_error, (_copy_as(kind, error, kind),))}
    return MXNetError if kind is RuntimeError else type("MXNetError", (MXNetError, kind), members)


def _copy_as(new: type[Exception], error: Exception, kind: type[Exception]) -> Exception:
    """Made as pickle would make a `kind`, since `args` lacks such details as an OSError's file."""
    reduced: Any = kind.__reduce__(error)
    _, arguments, *state = reduced
    copied = kind.__new__(new, *arguments) if issubclass(kind, OSError) else new(*arguments)
    kind.__init__(copied, *arguments)
    for name, value in dict(*state).items():
        setattr(copied, name, value)
    return copied


def as_mxnet_error(error: Exception) -> Exception:
    """Kinds that the user's own code defines stay as they are, and so do those that steer the control flow."""
    kind: Any = type(error)
    is_known = kind.__module__.partition(".")[0] in ("builtins", "numpy", "numbagrad") and kind.__name__[0] != "_"
    if not is_known or isinstance(error, MXNetError | Warning | StopIteration) or kind is Exception:
        return error
    return _copy_as(_also_mxnet_error(kind), error, kind).with_traceback(error.__traceback__)


def not_supported(feature: str) -> NotSupportedError:
    return NotSupportedError(f"numbagrad.mxnet does not support {feature}; docs/mxnet.md lists what is left out")


def data_dir() -> str:
    return os.environ.get("MXNET_HOME", os.path.join(os.path.expanduser("~"), ".mxnet"))


def py_str(text: bytes) -> str:
    return text.decode()


def _as_list(value: Any) -> Any:
    """A list or a tuple as it is, and anything else in a list. The toolkits import it under this name."""
    return value if isinstance(value, list | tuple) else [value]
