"""The kinds of function that users hand us or call: plain, `@njit`, `@vectorize`, `@cfunc`, and our own."""

from __future__ import annotations

from types import FunctionType
from typing import Any

LIBRARIES = ("builtins", "cmath", "math", "numba", "numpy", "operator", "_operator", "random", "scipy")


def python_function(callee: Any) -> FunctionType | None:
    """The Python function behind `callee`, if it has one and is no part of a library that Numba knows."""
    if isinstance(callee, FunctionType):
        return None if (callee.__module__ or "").partition(".")[0] in LIBRARIES else callee
    if type(callee).__module__.partition(".")[0] not in ("numba", "numbagrad"):
        return None
    inner = next(filter(None, (getattr(callee, name, None) for name in _INNER)), None)
    return None if inner is None else python_function(inner)


_INNER = ("_user_function", "py_func", "_dispatcher", "_pyfunc")


def is_broadcast(callee: Any) -> bool:
    """Whether it takes arrays for its scalar arguments."""
    return type(callee).__name__ == "DUFunc" or getattr(callee, "_is_elementwise", False)


def declared_signatures(callee: Any) -> list[Any]:
    """Those that it is restricted to. None, if it takes any."""
    if hasattr(callee, "_user_function"):
        return declared_signatures(callee._user_function)
    if getattr(callee, "_frozen", False):
        return [result.signature for result in callee._dispatcher.overloads.values()]
    if hasattr(callee, "_pyfunc"):
        return [callee._sig]
    return list(callee.nopython_signatures) if not getattr(callee, "_can_compile", True) else []


def declared_locals(callee: Any) -> dict[str, Any]:
    return dict(getattr(getattr(callee, "_user_function", callee), "locals", None) or {})
