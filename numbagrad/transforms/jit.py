"""`jit`: finds or makes the trace for a call's arguments, and runs the function eagerly where there can be none."""

from __future__ import annotations

import functools
import operator
import os
import warnings
import weakref
from collections import OrderedDict
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any, NamedTuple, Self

from numbagrad.base import dtypes, trees
from numbagrad.base.collector import collecting_seldom
from numbagrad.base.deferred import Deferred, NeedsValue
from numbagrad.base.frames import cited, users_line
from numbagrad.base.modes import MXNET_SEMANTICS, modes
from numbagrad.core.arrays import on_device_of
from numbagrad.graph.explaining import explain
from numbagrad.graph.trace import Trace
from numbagrad.transforms.jit_hidden import ChangesStates, Hidden, ReadsStates, pass_hidden, trace_call
from numbagrad.transforms.jit_keys import describe, is_static, referents
from numbagrad.transforms.jit_warnings import RetraceWatch

MAX_TRACES = 64  # per function; the one that was used longest ago makes room
_mxnet_semantics = operator.attrgetter(*MXNET_SEMANTICS)
_is_enabled = os.environ.get("NUMBAGRAD_DISABLE_JIT", "0") in ("", "0")


def set_jit_enabled(enabled: bool) -> None:
    """With False, every compiled function runs eagerly, so that prints and debuggers see real values."""
    global _is_enabled
    _is_enabled = bool(enabled)


def is_jit_enabled() -> bool:
    return _is_enabled


class _ByValue(NamedTuple):
    """In place of a trace: Python reads the floats at these positions, so each value has its own."""

    positions: tuple[int, ...]

    def is_current(self) -> bool:
        return True


class _Eager(NamedTuple):
    """In place of a trace: there can be none."""

    reason: str

    def is_current(self) -> bool:
        return True


_Entry = Trace | ChangesStates | ReadsStates | _ByValue | _Eager
_FINAL = (Trace, ChangesStates, _Eager)  # the others lead to a longer key


class Jitted:
    """A compiled function. See `jit`."""

    def __init__(self, function: Callable[..., Any], strict: bool = False, name: str | None = None) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._strict = function, strict
        self._name = name or getattr(function, "__name__", type(function).__name__)
        self._has_warned = False
        self._watch: RetraceWatch | None = None
        self._start_empty()

    def _start_empty(self) -> None:
        self._traces: OrderedDict[Any, _Entry] = OrderedDict()
        self._guards: dict[Any, list[weakref.ref[Any]]] = {}  # by key: they drop its trace when an object in it dies
        self._streak = 0  # of the latest calls, how many in a row were traced

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_traces", "_guards", "_transformed")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_watch": RetraceWatch(False), **state})  # release 0.1 had none
        self._start_empty()

    def warning_of_retraces(self, *, ignores_sizes: bool = False) -> Self:
        """Have it warn once if it keeps being traced. For users' functions, as they can do nothing about ours."""
        self._watch = RetraceWatch(ignores_sizes)
        return self

    def transformed(self, key: str, function: Callable[..., Any]) -> Jitted:
        """`function`, which is made of this one as `key` says, compiled in the same way and just once."""
        known: dict[str, Jitted] = vars(self).setdefault("_transformed", {})
        return known.get(key) or known.setdefault(key, Jitted(function, self._strict).warning_of_retraces())

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        given, structure = trees.flatten((arguments, keywords), None, is_static)
        leaves = given.copy()
        described = describe(leaves)
        if _is_enabled and modes.tracer is None and not modes.interceptors.turns_jit_off:  # a trace takes it in whole
            trace = self._find(structure, leaves, described)
            if not isinstance(trace, _Eager) and (arrays := trace.inputs(leaves)) is not None:
                return trace(leaves, arrays)
            del leaves[len(given) :]
        if any(map(operator.is_not, leaves, given)):  # otherwise it gets the caller's own containers, to change
            arguments, keywords = trees.unflatten(structure, leaves)
        with on_device_of(leaves):
            return self._function(*arguments, **keywords)

    def explain(self, /, *arguments: Any, **keywords: Any) -> None:
        """Print the kernels, their dtypes and source, and the memory that these arguments get. Runs nothing."""
        leaves, structure = trees.flatten((arguments, keywords), None, is_static)
        trace = self._find(structure, leaves, describe(leaves))
        print(
            f"{self._name} runs eagerly: {trace.reason}"
            if isinstance(trace, _Eager)
            else explain(trace.executable, self._name)
        )

    def _find(
        self, structure: trees.Structure, leaves: list[Any], described: list[Any]
    ) -> Trace | ChangesStates | _Eager:
        """Appends the hidden arguments to `leaves`."""
        settings = modes.interceptors.in_traces, modes.is_training, dtypes.default_float(), _mxnet_semantics(modes)
        key: tuple[Any, ...] = (structure, *settings, *described)
        read: tuple[int, ...] = ()
        hidden: Hidden = ()
        if modes.overrides:
            key, hidden = pass_hidden(modes.overrides, key, hidden, leaves)
        while True:
            try:
                trace = self._traces.get(key)
            except TypeError as error:
                raise TypeError(
                    f"jit: {self._name} takes arrays, hashable values, and lists, tuples and dicts of those, "
                    f"as well as dataclasses and what `tree.register` was given: {error}"
                ) from None
            streak = 0
            if trace is None or not trace.is_current():
                was_stale, trace = trace is not None, self._trace(structure, leaves, read, hidden)
                has_evicted = self._keep(key, trace)
                if self._watch is not None and isinstance(trace, Trace | ChangesStates):
                    parts = self._watch.parts(self._function, structure, leaves, read, settings)
                    streak = self._watch.note(
                        self._name, parts, self._streak, has_evicted, hash(key) if was_stale else None
                    )
            try:  # noqa: SIM105 (`suppress` is slow)
                self._traces.move_to_end(key)
            except KeyError:  # another thread has just dropped it
                pass
            if isinstance(trace, _FINAL):
                self._streak = streak
                return trace
            if isinstance(trace, ReadsStates):
                key, hidden = pass_hidden(trace.held(), key, hidden, leaves)
            else:
                key, read = (key, *[leaves[position].hex() for position in trace.positions]), read + trace.positions

    def _keep(self, key: tuple[Any, ...], trace: _Entry) -> bool:
        """Returns whether another had to make room."""
        owner = weakref.ref(self)

        def drop(_: object) -> None:
            if (jitted := owner()) is not None:
                jitted._traces.pop(key, None)
                jitted._guards.pop(key, None)

        self._traces[key] = trace
        if guards := [weakref.ref(value, drop) for value in referents(key)]:
            self._guards[key] = guards
        is_full = len(self._traces) > MAX_TRACES
        while len(self._traces) > MAX_TRACES:
            self._guards.pop(self._traces.popitem(last=False)[0], None)
        return is_full

    @collecting_seldom()
    def _trace(self, structure: trees.Structure, leaves: Sequence[Any], read: Sequence[int], hidden: Hidden) -> _Entry:
        floats = {k: Deferred(float) for k, leaf in enumerate(leaves) if type(leaf) is float and k not in read}
        compile_backward = functools.partial(Jitted, strict=self._strict, name=f"the backward pass of {self._name}")
        try:
            return trace_call(self._function, structure, leaves, hidden, floats, compile_backward)
        except NeedsValue as need:
            sources = set(map(id, need.wanted.sources())) if need.wanted is not None else set()
            positions = tuple([position for position, number in floats.items() if id(number) in sources])
            return _ByValue(positions) if positions else self._give_up(need)
        except Exception:
            if not floats:
                raise
            return _ByValue(tuple(floats))  # the error may come from code that takes only real floats

    def _give_up(self, need: NeedsValue) -> _Eager:
        place = users_line(need)
        reason = f"{need} at {cited(place)}"
        if self._strict:
            raise RuntimeError(f"jit cannot compile {self._name}: {reason}") from None
        if not self._has_warned:
            self._has_warned = True
            warnings.warn_explicit(
                f"jit runs {self._name} eagerly: {reason}", RuntimeWarning, place.filename, place.lineno or 0
            )
        return _Eager(reason)


def jit(function: Callable[..., Any] | None = None, /, *, strict: bool = False) -> Any:
    """Compile a function of arrays, so that its operators run fused and without Python in between.

    The function is traced once for each kind of arguments: it runs on arrays without data, and its operators are
    noted. Arrays are read at each call, those that it captures too. Other Python values that are not arguments are
    frozen when it is traced. Use as `@jit` or as `@jit(strict=True)`.

    Args:
        function: Takes and returns arrays, numbers, and nested lists, tuples, dicts and dataclasses of them.
        strict: What to do if its Python code needs the value of an array, as in `if x > 0`. By default it then
            runs uncompiled, after one warning. With `strict` that is an error.

    Returns:
        A function that gives what `function` gives, up to rounding. Its method `explain` takes the same
            arguments, and prints the kernels that they would get.

    Examples:
        >>> @ng.jit
        ... def squared_distance(a, b):
        ...     return ((a - b) ** 2).sum()
        >>> squared_distance(ng.array([3.0, 4.0]), ng.zeros(2)).item()
        25.0
    """
    if function is None:
        return functools.partial(jit, strict=strict)
    if not callable(function):
        raise TypeError(f"jit: expected a function, got {type(function).__name__}")
    return Jitted(function, strict).warning_of_retraces()
