"""NumPy's own functions and SciPy's ufuncs, called on our arrays.

One that we have too runs as ours, which keeps the gradient. Any other runs in NumPy, unless a
gradient would be lost that way.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from numbagrad.autograd.tape import is_recording
from numbagrad.base import trees
from numbagrad.core.arrays import Array
from numbagrad.ops.creation import asarray
from numbagrad.ops.interchange import as_numpy
from numbagrad.ops.maths.special import digamma, erf, erfc, erfinv, lgamma
from numbagrad.ops.nn.activations import log_sigmoid, sigmoid

_MODULES = ("numpy", "numpy.linalg", "numpy.fft")
_OUR_NAMES = {
    "absolute": "abs",
    "concatenate": "concat",
    "conjugate": "conj",
    "invert": "bitwise_invert",
    "left_shift": "bitwise_left_shift",
    "power": "pow",
    "right_shift": "bitwise_right_shift",
}
_SPECIAL = {  # by their names in `scipy.special`. Ours take only real numbers
    "digamma": digamma,
    "erf": erf,
    "erfc": erfc,
    "erfinv": erfinv,
    "expit": sigmoid,
    "gammaln": lgamma,
    "log_expit": log_sigmoid,
    "psi": digamma,
}


def _ours(namespace: Any, name: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> Callable[..., Any] | None:
    function: Any = getattr(namespace, _OUR_NAMES.get(name, name), None)
    if not getattr(function, "__module__", "").startswith("numbagrad.ops."):  # our `save` is not NumPy's
        return None
    try:
        inspect.signature(function).bind(*arguments, **options)
    except TypeError:
        return None
    return function


def _in_numpy(function: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    def read_only(x: Array) -> Any:
        shared = as_numpy(x)
        shared.flags.writeable = False  # backward would not hear of a write
        return shared

    leaves, structure = trees.flatten((arguments, options), trees.is_opaque)
    arguments, options = trees.unflatten(structure, [read_only(x) if isinstance(x, Array) else x for x in leaves])
    result = function(*arguments, **options)
    if is_recording() and any(isinstance(x, Array) and x._node is not None for x in leaves):
        produced = [x for x in trees.flatten(result, trees.is_opaque)[0] if isinstance(x, np.ndarray | np.generic)]
        if result is None or any(x.dtype.kind not in "biu" for x in produced):
            raise TypeError(f"NumPy's {function.__name__} would lose the gradient; detach() the array if you mean that")
    return result


def call_function(function: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    namespace = None
    if function.__module__ in _MODULES:
        package, part = sys.modules["numbagrad"], function.__module__.partition(".")[2]
        namespace = getattr(package, part) if part else package  # which imports it
    ours = _ours(namespace, function.__name__, arguments, options)
    return _in_numpy(function, arguments, options) if ours is None else ours(*arguments, **options)


def call_ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if method == "at" and isinstance(inputs[0], Array):
        return NotImplemented  # it would write even to read-only memory
    ours: Callable[..., Any] | None = None
    if method == "__call__" and ufunc.__name__ not in _SPECIAL:
        ours = _ours(sys.modules["numbagrad"], ufunc.__name__, inputs, options)
    elif method == "__call__" and _is_one_real_array(inputs, options):
        ours = _SPECIAL[ufunc.__name__]
    return (
        _in_numpy(ufunc if method == "__call__" else getattr(ufunc, method), inputs, options)
        if ours is None
        else ours(*inputs)
    )


def _is_one_real_array(arguments: tuple[Any, ...], options: dict[str, Any]) -> bool:
    return len(arguments) == 1 and not options and asarray(arguments[0])._layout.dtype.kind != "complex"


def _call_special(name: str, *arguments: Any, **options: Any) -> Array:
    if _is_one_real_array(arguments, options):
        return _SPECIAL[name](*arguments)
    return asarray(_in_numpy(getattr(sys.modules["scipy.special"], name), arguments, options))


# With SCIPY_ARRAY_API=1, SciPy looks for its functions under this name in the arrays' namespace.
special = SimpleNamespace(**{name: partial(_call_special, name) for name in _SPECIAL})
