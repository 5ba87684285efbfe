"""The kinds of function that users hand us or call: plain, `@njit`, `@vectorize`, `@cfunc`, and our own."""

from __future__ import annotations

import sys
from functools import cached_property
from types import FunctionType
from typing import Any, NamedTuple

LIBRARIES = ("builtins", "cmath", "math", "numba", "numpy", "operator", "_operator", "random", "scipy")


class Options(NamedTuple):
    """Those of `@njit` that change what is compiled."""

    parallel: bool = False
    fastmath: bool | frozenset[str] = False  # all of LLVM's flags, none, or some


class FrozenCallee:
    """A callee as a Snapshot saw it. Nothing that the user does later changes it, or what its function reads."""

    def __init__(self, original: Any, function: FunctionType) -> None:
        self.original, self.py_func, self.__name__ = original, function, function.__name__
        self.signatures, self.locals = declared_signatures(original), declared_locals(original)
        self.options, self._is_elementwise = options(original), is_broadcast(original)
        self._vjp: Any = None
        self._residual: Any = None

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        """From an `objmode` block, which runs as Python."""
        return self.original(*arguments, **keywords)

    @cached_property
    def _numba_type_(self) -> Any:
        """For code that Numba reads itself, such as a stencil's kernel."""
        import numba

        # The type alone would not keep the dispatcher alive.
        self._jitted = numba.njit(self.signatures or None, locals=self.locals)(self.py_func)
        return numba.typeof(self._jitted)


def python_function(callee: Any) -> FunctionType | None:
    """The Python function behind `callee`, if it has one and is no part of a library that Numba knows."""
    if isinstance(callee, FunctionType):
        return None if (callee.__module__ or "").partition(".")[0] in LIBRARIES else callee
    # A lifted block names the function that it was cut from.
    if type(callee).__module__.partition(".")[0] not in ("numba", "numbagrad") or is_objmode_block(callee):
        return None
    inner = next(filter(None, (getattr(callee, name, None) for name in _INNER)), None)
    return None if inner is None else python_function(inner)


_INNER = ("_user_function", "py_func", "_dispatcher", "_pyfunc")


def is_broadcast(callee: Any) -> bool:
    """Whether it takes arrays for its scalar arguments."""
    return type(callee).__name__ == "DUFunc" or getattr(callee, "_is_elementwise", False)


def is_objmode_block(callee: Any) -> bool:
    return type(callee).__name__ == "ObjModeLiftedWith"


def is_stencil(callee: Any) -> bool:
    return type(callee).__name__ == "StencilFunc"


def is_stub(callee: Any) -> bool:
    """Whether `@overload` or its like gives this function a meaning. `@register_jitable` gives it its own."""
    templates = sys.modules.get("numba.core.typing.templates")
    if templates is None or not isinstance(callee, FunctionType):
        return False
    kinds = [kind for function, kind in templates.builtin_registry.globals if function is callee]
    overloads = [getattr(each, "_overload_func", None) for kind in kinds for each in getattr(kind, "templates", [None])]
    return not all(each and each.__name__ == "ov_wrap" for each in overloads)


def declared_signatures(callee: Any) -> list[Any]:
    """Those that it is restricted to. None, if it takes any."""
    if isinstance(callee, FrozenCallee):
        return callee.signatures
    if hasattr(callee, "_user_function"):
        return declared_signatures(callee._user_function)
    if getattr(callee, "_frozen", False):
        return [result.signature for result in callee._dispatcher.overloads.values()]
    if hasattr(callee, "_pyfunc"):
        return [callee._sig]
    return list(callee.nopython_signatures) if not getattr(callee, "_can_compile", True) else []


def declared_locals(callee: Any) -> dict[str, Any]:
    return dict(getattr(getattr(callee, "_user_function", callee), "locals", None) or {})


def options(callee: Any) -> Options:
    if isinstance(callee, FrozenCallee):
        return callee.options
    if hasattr(callee, "_user_function"):
        return options(callee._user_function)
    holders = callee, getattr(callee, "_dispatcher", None), getattr(callee, "_compiler", None)
    given: dict[str, Any] = next(filter(None, (getattr(each, "targetoptions", None) for each in holders)), {})
    parallel, fastmath = given.get("parallel", False), given.get("fastmath", False)
    if isinstance(fastmath := getattr(fastmath, "flags", fastmath), dict):
        fastmath = {flag for flag, is_set in fastmath.items() if is_set}
    if isinstance(fastmath, set):
        fastmath = "fast" in fastmath or frozenset(fastmath) or False
    # Numba empties a dict of parallel options as it reads it.
    is_parallel = isinstance(parallel, dict) or bool(getattr(parallel, "enabled", parallel))
    return Options(is_parallel, fastmath or False)
