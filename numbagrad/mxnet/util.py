"""`mxnet.util`: the switches for NumPy's semantics."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable
from typing import Any

from numbagrad.base.modes import Switch, modes, set_lasting
from numbagrad.mxnet.context import num_gpus

get_gpu_count = num_gpus


def is_np_shape() -> bool:
    return modes.np_shape


def is_np_array() -> bool:
    return modes.np_array


def is_np_default_dtype() -> bool:
    return False


def set_np_shape(active: bool) -> bool:
    earlier = modes.np_shape
    set_lasting(np_shape=bool(active))
    return earlier


def set_np(shape: bool = True, array: bool = True, dtype: bool = False) -> None:
    """From now on Gluon hands out `mx.np` arrays, and shapes are NumPy's.

    Called on the main thread, it also holds for the threads that have not chosen for themselves.
    """
    if array and not shape:
        raise ValueError("set_np: NumPy's arrays need NumPy's shapes")
    if dtype:
        raise ValueError("set_np: for float64 as the default, call numbagrad.set_default_dtype")
    set_lasting(np_shape=bool(shape), np_array=bool(array))


def reset_np() -> None:
    set_np(False, False)


def np_shape(active: bool = True) -> Switch:
    return Switch(np_shape=bool(active))


def np_array(active: bool = True) -> Switch:
    return Switch(np_array=bool(active))


def _switched(switch: Switch, target: Any) -> Any:
    """The function, or the class with each of its methods, running within `switch`."""
    if not inspect.isclass(target):
        return switch(target)
    for name, member in inspect.getmembers(target, inspect.isfunction):
        is_static = isinstance(inspect.getattr_static(target, name), staticmethod)
        if not is_static and (name in ("__init__", "__call__") or not name.startswith("_")):
            setattr(target, name, _switched(switch, member))
    return target


def use_np_shape(func: Any) -> Any:
    return _switched(np_shape(), func)


def use_np_array(func: Any) -> Any:
    return _switched(np_array(), func)


def use_np(func: Any) -> Any:
    """A decorator for a function or a class: NumPy's semantics hold while it runs."""
    return use_np_shape(use_np_array(func))


def set_module(module: str) -> Callable[[Any], Any]:
    def decorate(target: Any) -> Any:
        target.__module__ = module
        return target

    return decorate


def makedirs(d: str) -> None:
    os.makedirs(d, exist_ok=True)


def getenv(name: str) -> str | None:
    return os.environ.get(name)


def setenv(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value
