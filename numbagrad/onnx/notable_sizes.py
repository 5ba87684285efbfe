"""The integers that the user's code can see, and so may compare a size with."""

from __future__ import annotations

import functools
import inspect
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any

import numpy as np

from numbagrad.gluon.block import Block

_LIBRARIES = {"numbagrad", "numba", "numpy", "scipy", *sys.stdlib_module_names}
_LONGEST_TABLE = 32  # a longer one holds data
_MOST = 128  # as each costs a recording

Reached = tuple[Any, tuple[str, ...]]  # a value, and the names of the attributes that may be read of it


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _codes(each)


def _read_by(code: CodeType, namespace: Mapping[str, Any], variables: Iterable[Any]) -> list[Reached]:
    """Of a library's function only the `variables`, which may be the user's function that it wraps."""
    if str(namespace.get("__name__")).partition(".")[0] in _LIBRARIES:
        return [(each, ()) for each in variables if callable(each)]
    names = tuple([name for each in _codes(code) for name in each.co_names])
    constants = [constant for each in _codes(code) for constant in each.co_consts]
    return [(each, names) for each in (*constants, *variables, *map(namespace.get, names))]


def _reached_from(value: Any, names: tuple[str, ...]) -> list[Reached]:
    if isinstance(value, FrameType):
        return _read_by(value.f_code, value.f_globals, value.f_locals.values())
    if isinstance(value, FunctionType):
        cells = map(_contents, value.__closure__ or ())
        return _read_by(value.__code__, value.__globals__, [*cells, value.__defaults__, value.__kwdefaults__])
    if isinstance(value, MethodType):
        return [(value.__func__, ()), (value.__self__, value.__code__.co_names if hasattr(value, "__code__") else ())]
    if isinstance(value, functools.partial):
        return [(each, names) for each in (value.func, value.args, value.keywords)]
    if isinstance(value, dict | list | tuple | set | frozenset):
        parts = value.values() if isinstance(value, dict) else value
        return [(each, names) for each in (*parts, *value) if len(value) <= _LONGEST_TABLE]
    if isinstance(value, Block):
        methods = [getattr(type(value), name, None) for name in ("forward", "hybrid_forward")]
        return [(each, names) for each in (*vars(value).values(), *methods, type(value), *value._children.values())]
    return [(inspect.getattr_static(value, name, None), names) for name in names]


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # its variable has no value yet
        return None


def integers_near(roots: Iterable[Any]) -> set[int]:
    """In the code, closures, globals and attributes of these functions, frames and Blocks. The nearest count first."""
    found: set[int] = set()
    waiting, seen = deque[Reached]((each, ()) for each in roots), dict[Any, Any]()
    while waiting and len(found) < _MOST:
        value, names = waiting.popleft()
        if isinstance(value, int | np.integer):
            found.add(abs(int(value)))
        elif not isinstance(value, str | float | None) and (key := (id(value), frozenset(names))) not in seen:
            seen[key] = value  # alive, so that its id stays its own
            waiting.extend(_reached_from(value, names))
    return found
