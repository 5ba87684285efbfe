"""`jit`: finds or makes the trace for a call's arguments, and runs the function eagerly where there can be none."""

from __future__ import annotations

import contextlib
import functools
import operator
import os
import traceback
import warnings
from collections import OrderedDict
from collections.abc import Callable, Sequence
from pathlib import Path
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from numbagrad.autograd.nodes import Leaf, python_value
from numbagrad.base import dtypes, trees
from numbagrad.base.deferred import Deferred, NeedsValue
from numbagrad.base.modes import MXNET_SEMANTICS, modes
from numbagrad.core.arrays import Array, on_device_of
from numbagrad.graph.explaining import explain
from numbagrad.graph.trace import Trace
from numbagrad.ops.creation import asarray

MAX_TRACES = 64  # per function; the one that was used longest ago makes room
_mxnet_semantics = operator.attrgetter(*MXNET_SEMANTICS)
_NUMPY_ARRAYS = (np.ndarray, np.inexact)
_LIBRARIES = (f"{Path(__file__).parents[1]}{os.sep}", f"{Path(np.__file__).parent}{os.sep}", contextlib.__file__)
_is_enabled = os.environ.get("NUMBAGRAD_DISABLE_JIT", "0") in ("", "0")


def set_jit_enabled(enabled: bool) -> None:
    """With False, every compiled function runs eagerly, so that prints and debuggers see real values."""
    global _is_enabled
    _is_enabled = bool(enabled)


class _ByValue(NamedTuple):
    """In place of a trace: Python reads the floats at these positions, so each value has its own."""

    positions: tuple[int, ...]


class _Eager(NamedTuple):
    """In place of a trace: there can be none."""

    reason: str


def _describe(leaves: list[Any]) -> list[Any]:
    """What of each leaf a trace depends on. Turns NumPy's arrays into ours, in place."""
    described: list[Any] = []
    firsts: dict[int, int] = {}
    for position, leaf in enumerate(leaves):
        kind = type(leaf)
        if kind is not Array:
            if isinstance(leaf, Array):  # a dialect's methods have other meanings
                described.append(kind)
            elif isinstance(leaf, _NUMPY_ARRAYS):
                leaf = leaves[position] = asarray(leaf)
            else:
                described.append(float if kind is float else (kind, repr(leaf) if kind is complex else leaf))
                continue
        if (first := firsts.setdefault(id(leaf), position)) != position:
            described.append(first)
        elif (node := leaf._node) is None:
            described.append(leaf._layout)
        elif node.python_value is not None and (number := python_value(leaf)) is not None:
            described.append((leaf._layout, repr(number) if type(number) is complex else float))
        else:
            described.append((leaf._layout, node.request if type(node) is Leaf else node.is_differentiable))
    return described


def users_frame(frames: Sequence[traceback.FrameSummary]) -> traceback.FrameSummary:
    """The innermost that is neither ours nor of a library that we call or are called through."""
    return next((frame for frame in reversed(frames) if not frame.filename.startswith(_LIBRARIES)), frames[0])


class Jitted:
    """A compiled function. See `jit`."""

    def __init__(self, function: Callable[..., Any], strict: bool = False, name: str | None = None) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._strict = function, strict
        self._name = name or getattr(function, "__name__", type(function).__name__)
        self._traces: OrderedDict[Any, Trace | _ByValue | _Eager] = OrderedDict()
        self._has_warned = False

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        given, structure = trees.flatten((arguments, keywords))
        leaves = given.copy()
        described = _describe(leaves)
        if _is_enabled and modes.tracer is None and not modes.interceptors.turns_jit_off:  # a trace takes it in whole
            trace = self._find(structure, leaves, described)
            if type(trace) is Trace and (arrays := trace.inputs(leaves)) is not None:
                return trace(leaves, arrays)
        if any(map(operator.is_not, leaves, given)):  # otherwise it gets the caller's own containers, to change
            arguments, keywords = trees.unflatten(structure, leaves)
        with on_device_of(leaves):
            return self._function(*arguments, **keywords)

    def explain(self, /, *arguments: Any, **keywords: Any) -> None:
        """Print the kernels, their dtypes and source, and the memory that these arguments get. Runs nothing."""
        leaves, structure = trees.flatten((arguments, keywords))
        trace = self._find(structure, leaves, _describe(leaves))
        print(
            f"{self._name} runs eagerly: {trace.reason}"
            if isinstance(trace, _Eager)
            else explain(trace.executable, self._name)
        )

    def _find(self, structure: trees.Structure, leaves: Sequence[Any], described: list[Any]) -> Trace | _Eager:
        settings = modes.interceptors.in_traces, modes.is_training, dtypes.default_float(), _mxnet_semantics(modes)
        key: tuple[Any, ...] = (structure, *settings, *described)
        read: tuple[int, ...] = ()
        while True:
            try:
                trace = self._traces.get(key)
            except TypeError as error:
                raise TypeError(
                    f"jit: {self._name} takes arrays, hashable values, and lists, tuples and dicts of those: {error}"
                ) from None
            if trace is None or (type(trace) is Trace and not trace.is_current()):
                trace = self._traces[key] = self._trace(structure, leaves, read)
                while len(self._traces) > MAX_TRACES:
                    self._traces.popitem(last=False)
            try:  # noqa: SIM105 (`suppress` is slow)
                self._traces.move_to_end(key)
            except KeyError:  # another thread has just dropped it
                pass
            if not isinstance(trace, _ByValue):
                return trace
            key, read = (key, *[leaves[position].hex() for position in trace.positions]), read + trace.positions

    def _trace(
        self, structure: trees.Structure, leaves: Sequence[Any], read: Sequence[int]
    ) -> Trace | _ByValue | _Eager:
        floats = {k: Deferred(float) for k, leaf in enumerate(leaves) if type(leaf) is float and k not in read}
        compile_backward = functools.partial(Jitted, strict=self._strict, name=f"the backward pass of {self._name}")
        try:
            with on_device_of(leaves):
                return Trace(self._function, structure, leaves, floats, compile_backward)
        except NeedsValue as need:
            sources = set(map(id, need.wanted.sources())) if need.wanted is not None else set()
            positions = tuple([position for position, number in floats.items() if id(number) in sources])
            return _ByValue(positions) if positions else self._give_up(need)
        except Exception:
            if not floats:
                raise
            return _ByValue(tuple(floats))  # the error may come from code that takes only real floats

    def _give_up(self, need: NeedsValue) -> _Eager:
        place = users_frame([*traceback.extract_stack(), *traceback.extract_tb(need.__traceback__)])
        reason = f"{need} at {place.filename}:{place.lineno}" + (f" (`{place.line}`)" if place.line else "")
        if self._strict:
            raise RuntimeError(f"jit cannot compile {self._name}: {reason}") from None
        if not self._has_warned:
            self._has_warned = True
            warnings.warn_explicit(
                f"jit runs {self._name} eagerly: {reason}", RuntimeWarning, place.filename, place.lineno or 0
            )
        return _Eager(reason)


def jit(function: Callable[..., Any] | None = None, /, *, strict: bool = False) -> Any:
    """Compile `function`: trace it once per kind of arguments, fuse its operators, and run them natively.

    The result is what `function` gives, up to rounding. Arrays are read at each call, those that it
    captures too. Other Python values that are not arguments are frozen when it is traced.

    If its Python code needs the value of an array, it runs eagerly after one warning; with `strict`
    that is an error. Use as `@jit` or as `@jit(strict=True)`.
    """
    if function is None:
        return functools.partial(jit, strict=strict)
    if not callable(function):
        raise TypeError(f"jit: expected a function, got {type(function).__name__}")
    return Jitted(function, strict)
