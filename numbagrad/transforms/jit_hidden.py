"""The arguments and results that a compiled function has besides its own: Parameters' overrides, and States."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from numbagrad.base import trees
from numbagrad.base.deferred import NeedsValue
from numbagrad.base.modes import Switch
from numbagrad.core.arrays import Array, on_device_of
from numbagrad.graph.compiled_vjp import Compile
from numbagrad.graph.executable import Executable
from numbagrad.graph.state import Held, State, StateScope
from numbagrad.graph.trace import Trace
from numbagrad.transforms.jit_keys import describe

# Whose arrays follow the function's own leaves, and by what names: a State's, or a Parameter's by device.
Hidden = tuple[tuple[Any, tuple[str, ...]], ...]


def pass_hidden(
    held: Mapping[Any, Held], key: tuple[Any, ...], hidden: Hidden, leaves: list[Any]
) -> tuple[tuple[Any, ...], Hidden]:
    """Append these arrays to `leaves`, and return `key` and `hidden` as they are with them."""
    more = [(owner, tuple(arrays)) for owner, arrays in held.items()]
    leaves += [x for arrays in held.values() for x in arrays.values()]
    return (key, *[(weakref.ref(owner), names) for owner, names in more], *describe(leaves)), (*hidden, *more)


class ReadsStates(NamedTuple):
    """In place of a trace: there is one for each kind of contents of these States."""

    states: list[weakref.ref[State]]

    def is_current(self) -> bool:
        return all(reference() is not None for reference in self.states)

    def held(self) -> dict[State, Held]:
        return {state: state.held for reference in self.states if (state := reference()) is not None}


class ChangesStates:
    """A trace that gives the new contents of some States after its result, and what stores those."""

    def __init__(self, trace: Trace, states: list[weakref.ref[State]]) -> None:
        self._trace, self._states = trace, states
        self.executable: Executable = trace.executable
        self.is_current, self.inputs = trace.is_current, trace.inputs

    def __call__(self, leaves: Sequence[Any], arrays: Sequence[Array]) -> Any:
        result, *contents = self._trace(leaves, arrays)
        for reference, held in zip(self._states, contents, strict=True):
            if (state := reference()) is not None:
                state.held = held
        return result


class _Box:
    """Keeps a static dataclass from being taken for a tree."""

    def __init__(self, value: Any) -> None:
        self.value = value


class _MissingStates(Exception):
    pass


def _check_static_data(result: Any) -> None:
    """Every run returns the same static data. Hashing finds what may change, and reads the floats that are deferred."""
    try:
        hash(trees.flatten(result)[1])
    except (TypeError, RecursionError):
        raise NeedsValue("it returns an object that refers to itself, or whose static data is not hashable") from None


def trace_call(
    function: Callable[..., Any],
    structure: trees.Structure,
    leaves: Sequence[Any],
    hidden: Hidden,
    floats: dict[int, Any],
    compile_backward: Compile,
) -> Trace | ChangesStates | ReadsStates:
    """Trace `function` on the arguments `structure`. The last `leaves` are the `hidden` ones."""
    count = trees.count(structure)
    boxes = {id(leaf): _Box(leaf) for leaf in leaves if trees.split(leaf) is not None}
    changed: list[weakref.ref[State]] = []

    def is_boxed(value: Any) -> bool:
        return id(value) in boxes

    def of_leaves(*given: Any) -> Any:
        arguments = trees.unflatten(structure, [x.value if type(x) is _Box else x for x in given[:count]])
        as_given, rest = trees.Contents(arguments, is_boxed), iter(given[count:])
        held = {owner: dict(zip(names, itertools.islice(rest, len(names)), strict=True)) for owner, names in hidden}
        scope = StateScope({owner: each for owner, each in held.items() if isinstance(owner, State)})
        with Switch(overrides={owner: each for owner, each in held.items() if not isinstance(owner, State)}):
            result = function(*arguments[0], **arguments[1])
        if scope.missing:
            raise _MissingStates(*map(weakref.ref, scope.missing))
        if not as_given.matches(arguments):
            raise NeedsValue("it changes a list or a dict that it was given, or a dataclass")
        changed.extend(map(weakref.ref, scope.changed))
        result = trees.map(lambda x: boxes.get(id(x), x), result, is_boxed) if boxes else result
        _check_static_data(result)
        return (result, *scope.changed.values()) if changed else result

    boxed = [boxes.get(id(leaf), leaf) for leaf in leaves]
    flat = trees.flatten(((None,) * len(leaves), {}))[1]
    try:
        with on_device_of(leaves[:count]):
            trace = Trace(of_leaves, flat, boxed, floats, compile_backward)
    except _MissingStates as missing:
        return ReadsStates(list(missing.args))
    return ChangesStates(trace, changed) if changed else trace
