"""Notices that a compiled function keeps being traced, and tells the user why."""

from __future__ import annotations

import inspect
import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from numbagrad.base import trees
from numbagrad.base.frames import warn_user
from numbagrad.core.arrays import Array
from numbagrad.transforms.jit_keys import describe

LIMIT = 20  # of calls in a row that were traced, or of traces that made room for others
_REMEMBERED = 256
_MODES = ("recording or autocast", "the training mode", "the default dtype", "MXNet's modes")
_UNKNOWN = (
    "what it captures keeps changing, such as a Block's members, a Parameter's array or an array's attach_grad",
    "Change arrays in place, or pass them as arguments",
)

Cause = tuple[str, str]  # what changes, and what to do about it


class RetraceWatch:
    def __init__(self, ignores_sizes: bool) -> None:
        self._ignores_sizes = ignores_sizes
        self._has_warned = False
        self._evictions = 0
        self._last_stale: int | None = None
        self._last: dict[Cause, Any] = {}
        self._seen: dict[frozenset[Any], None] = {}
        self._changes: Counter[Cause] = Counter()

    def __reduce__(self) -> tuple[Any, ...]:
        return RetraceWatch, (self._ignores_sizes,)

    def note(self, name: str, parts: dict[Cause, Any], streak: int, has_evicted: bool, stale: int | None) -> int:
        """Hear of a trace for a call with these `parts`, after `streak` traced calls. Returns the streak with it.

        `stale` is the hash of its key, if it replaces an outdated trace.
        """
        last, self._last = self._last, parts
        is_stale_again = stale is not None and stale == self._last_stale  # one change outdates them all, but once
        self._last_stale = stale
        if self._ignores_sizes and not is_stale_again:
            if (kind := frozenset(parts.items())) in self._seen:
                return 0
            self._seen = dict.fromkeys([*self._seen, kind][-_REMEMBERED:])
        self._changes.update([cause for cause in parts if cause in last and parts[cause] not in {last[cause]}])
        self._changes[_UNKNOWN] += is_stale_again
        self._evictions += has_evicted
        if max(streak + 1, self._evictions) >= LIMIT and not self._has_warned:
            self._has_warned = True
            cause, advice = self._changes.most_common(1)[0][0]
            what = f"in {LIMIT} calls in a row" if streak + 1 >= LIMIT else "more often than it can keep traces"
            warn_user(f"jit has traced {name} {what}, which is slow: {cause}. {advice}.")
        return streak + 1

    def parts(
        self,
        function: Callable[..., Any],
        structure: Any,
        leaves: Sequence[Any],
        read: Sequence[int],
        settings: Sequence[Any],
    ) -> dict[Cause, Any]:
        """All that a call's trace depends on, each under what to say if it keeps changing."""
        (_, _, *positional), (_, (keywords, *_), *by_keyword) = structure[2:]
        names = [*_names(function, len(positional)), *map(repr, keywords)]
        parts: dict[Cause, Any] = {}
        remaining = iter(enumerate(leaves))
        for name, nesting in zip(names, (*positional, *by_keyword), strict=True):
            own = list(itertools.islice(remaining, trees.count(nesting)))
            arrays = [x for _, x in own if isinstance(x, Array)]
            for aspect, advice, value in (
                ("nesting or static fields", "Keep them the same, and put what varies in arrays", nesting),
                ("shape, strides or dtype", "Pad it to a few sizes", tuple(map(self._kind, arrays))),
                (
                    "value",
                    "Pass a number as an array, and the same function or object each time",
                    tuple(describe([x for _, x in own if not isinstance(x, Array)])),
                ),
                (
                    "float, which Python reads",
                    "Pass it as an array, or use only arithmetic and numbagrad's functions on it",
                    tuple([x.hex() for position, x in own if position in read]),
                ),
            ):
                parts[f"argument {name} keeps changing in its {aspect}", advice] = value
        parts["the number or the names of its arguments keep changing", "Pass the same ones each time"] = tuple(names)
        for mode, value in zip(_MODES, settings, strict=True):
            parts[f"{mode} keeps changing", "Call it under a few settings only"] = value
        hidden = tuple([self._kind(x) for _, x in remaining])
        parts["the weights that it is run on, or what its cells keep, keep changing", "Keep their shapes"] = hidden
        return parts

    def _kind(self, x: Array) -> Any:
        layout = x._layout
        form = (len(layout.shape), layout.dtype, layout.spec.device) if self._ignores_sizes else layout
        return type(x), form, x._node is None


def _names(function: Callable[..., Any], count: int) -> list[str]:
    """Of the first `count` positional arguments; their positions, where they have none."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [repr(each.name) for each in parameters if each.kind < each.VAR_POSITIONAL]
    return [names[k] if k < len(names) else str(k) for k in range(count)]
