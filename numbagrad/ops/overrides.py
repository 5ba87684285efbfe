"""NumPy's own functions and SciPy's ufuncs, called on our arrays.

One that we have too can run as ours, which keeps the gradient; `overridden.py` says when. Any other runs in NumPy, as
does a call with an operand or an option that ours does not take, unless a gradient would be lost that way.
"""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from numbagrad.autograd.tape import is_recording
from numbagrad.base import trees
from numbagrad.core.arrays import Array
from numbagrad.ops.creation import asarray
from numbagrad.ops.destinations import store
from numbagrad.ops.interchange import as_numpy, on_host
from numbagrad.ops.overridden import ALWAYS_OURS, runs_as_ours

Function = Callable[..., Any]
Options = dict[str, Any]

_MODULES = ("numpy", "numpy.linalg", "numpy.fft")
_WRITING_TO_FIRST = frozenset({"at", "copyto", "fill_diagonal", "place", "put", "put_along_axis", "putmask"})
_NOT_GIVEN = np._NoValue  # wrappers of NumPy's functions pass this default on


def call_function(function: Function, arguments: tuple[Any, ...], options: Options) -> Any:
    ours = None
    if function.__module__ in _MODULES:
        ours = _ours(function.__module__.partition(".")[2], function.__name__)
    return _call(ours, function, arguments, {name: x for name, x in options.items() if x is not _NOT_GIVEN})


def call_ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: Options) -> Any:
    name, ours = ufunc.__name__, None
    if ufunc is vars(np).get(name):
        ours = _ours("", name)
    elif _is_scipys(ufunc):
        ours = _ours("special", name) or _ours("", name)
    if method == "__call__":
        return _call(ours, ufunc, inputs, options)
    return _call(getattr(ours, method, None), getattr(ufunc, method), inputs, options)


def _is_scipys(ufunc: np.ufunc) -> bool:
    """With SCIPY_ARRAY_API=1, the public module has wrappers in place of some."""
    modules = [sys.modules.get(name) for name in ("scipy.special", "scipy.special._ufuncs")]
    return any(getattr(module, ufunc.__name__, None) is ufunc for module in modules)


def _ours(module: str, name: str) -> Function | None:
    package = sys.modules["numbagrad"]
    function: Any = getattr(getattr(package, module) if module else package, name, None)
    is_operator = inspect.isfunction(function) and function.__module__.startswith("numbagrad.ops.")
    return function if is_operator or module == "special" else None  # our `save` is not NumPy's


def _call(ours: Function | None, theirs: Function, arguments: tuple[Any, ...], options: Options) -> Any:
    if ours is not None and _is_for_ours(theirs, arguments, options):
        try:
            return ours(*arguments, **options)
        except (TypeError, NotImplementedError):
            # Within this clause, so that an error shows what ours objected to as well.
            return run_in_numpy(theirs, arguments, options)
    return run_in_numpy(theirs, arguments, options)


def _is_for_ours(function: Function, arguments: tuple[Any, ...], options: Options) -> bool:
    if written := _written(function, arguments, options):
        return all(isinstance(x, Array) for x in written)
    is_method = isinstance(getattr(function, "__self__", None), np.ufunc)
    if function.__name__ in ALWAYS_OURS and not is_method:
        return True
    leaves = trees.flatten((arguments, options), trees.is_opaque)[0]
    return runs_as_ours(function.__name__, [x for x in leaves if isinstance(x, Array)])


def _written(function: Function, arguments: tuple[Any, ...], options: Options) -> list[Any]:
    """The arrays that it writes to, but for an `out` that is given by position."""
    out = options.get("out")
    written = [x for x in (out if isinstance(out, tuple) else (out,)) if x is not None]
    is_in_place = function.__name__ == "nan_to_num" and not options.get("copy", True)
    if is_in_place or function.__name__ in _WRITING_TO_FIRST:
        written += arguments[:1] or [options[name] for name in ("a", "arr", "dst", "x") if name in options]
    return written


def _positional_out(function: Function, arguments: tuple[Any, ...]) -> list[Any]:
    if len(arguments) > 1 and not isinstance(function, np.ufunc):  # whose `out` NumPy has made a keyword
        with contextlib.suppress(TypeError, ValueError):
            return [inspect.signature(function).bind_partial(*arguments).arguments.get("out")]
    return []


def run_in_numpy(function: Function, arguments: tuple[Any, ...], options: Options) -> Any:
    """NumPy reads our arrays in place. It writes to copies, which are then stored, so that backward hears of it."""
    written = [*_written(function, arguments, options), *_positional_out(function, arguments)]
    copies = {id(x): (x, on_host(x).copy()) for x in written if isinstance(x, Array)}

    def for_numpy(x: Array) -> Any:
        if id(x) in copies:
            return copies[id(x)][1]
        shared = as_numpy(x)
        shared.flags.writeable = False
        return shared

    leaves, structure = trees.flatten((arguments, options), trees.is_opaque)
    arguments, options = trees.unflatten(structure, [for_numpy(x) if isinstance(x, Array) else x for x in leaves])
    result = function(*arguments, **options)
    if is_recording() and any(isinstance(x, Array) and x._node is not None for x in leaves):
        produced = [x for x in trees.flatten(result, trees.is_opaque)[0] if isinstance(x, np.ndarray | np.generic)]
        if result is None or any(x.dtype.kind not in "biuSU" for x in produced):
            raise TypeError(f"NumPy's {function.__name__} would lose the gradient; detach() the array if you mean that")
    for x, values in copies.values():
        store(asarray(values, device=x.device), x, function.__name__)
    originals = {id(values): x for x, values in copies.values()}
    return (
        tuple([originals.get(id(x), x) for x in result]) if type(result) is tuple else originals.get(id(result), result)
    )
