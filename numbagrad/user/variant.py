"""A user's function for one set of argument types, or a derivative of that.

What a call needs to know of it is kept on disk, so with a warm cache nothing is read or compiled.
"""

from __future__ import annotations

import collections
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

from numbagrad.base import dtypes, trees
from numbagrad.kernels import cache as disk, specializations
from numbagrad.kernels.fingerprint import digest
from numbagrad.user.snapshot import Snapshot

_PROCESS = os.urandom(8).hex()


class Numbers(NamedTuple):
    """The type of an argument or a result: a scalar, or with a rank a contiguous array."""

    dtype: str
    rank: int = 0


class Summary(NamedTuple):
    nesting: Any  # of the result, as JSON: None for a leaf, or a class's name, its fields, and the parts
    outputs: list[Numbers]
    is_storable: bool  # no code that we cannot see goes into it
    has_lanes: bool = False  # it can be a kernel's body. If so:
    can_fail: bool = False
    needs_double: bool = False
    cost: int = 0  # of one element, in simple operations


class Family:
    """The variants of one function, for as long as its Snapshot holds."""

    def __init__(self, callee: Any) -> None:
        self.callee, self.snapshot = callee, Snapshot(callee)
        self.variants: dict[Any, Variant] = {}

    @cached_property
    def analyst(self) -> Any:
        from numbagrad.user.compiler.analysis import Analyst  # and with it Numba

        return Analyst()


class Variant:
    def __init__(self, family: Family, arguments: Sequence[Any], derivations: tuple[Any, ...] = ()) -> None:
        """Each argument is Numbers, a tuple of such, or any other value. `derivations` has each order's directions."""
        self.family, self.arguments, self.derivations = family, tuple(arguments), derivations
        self.name = family.callee.__name__
        self._given = Snapshot(self.arguments)  # which may be functions too
        self._key = digest(family.snapshot.digest, self._given.digest, repr(derivations))
        self._derived: dict[Any, Variant] = {}
        self._entries: dict[str, Callable[..., Any]] = {}

    def __repr__(self) -> str:
        """What kernels that hold it are named by."""
        return self._key if self.summary.is_storable else self._key + _PROCESS

    @property
    def holds(self) -> bool:
        return self.family.snapshot.holds and self._given.holds

    @cached_property
    def parameters(self) -> tuple[Any, ...]:
        """The arguments, and after them those of a derivative's tangents."""
        parameters = self.arguments
        for directions in self.derivations:
            parameters += tuple([parameters[position] for positions in directions for position in positions])
        return parameters

    def derived(self, directions: Any) -> Variant:
        if directions not in self._derived:
            self._derived[directions] = Variant(self.family, self.arguments, (*self.derivations, directions))
        return self._derived[directions]

    @contextmanager
    def analyst(self) -> Iterator[Any]:
        with specializations.lock, self.family.analyst.explaining(self.name):
            yield self.family.analyst

    @cached_property
    def summary(self) -> Summary:
        def analyse() -> bytes:
            with self.analyst() as analyst:
                return json.dumps(analyst.summary(self)).encode()

        nesting, outputs, *rest = json.loads(disk.fetch(disk.key_of("summary", self._key), analyse)[0])
        return Summary(nesting, [Numbers(*each) for each in outputs], *rest)

    @cached_property
    def structure(self) -> trees.Structure:
        def example(nesting: Any) -> Any:
            if nesting is None:
                return 0
            name, fields, parts = nesting
            items = list(map(example, parts))
            return collections.namedtuple(name, fields)(*items) if fields else tuple(items)

        return trees.flatten(example(self.summary.nesting))[1]

    @cached_property
    def output_dtypes(self) -> list[dtypes.DType]:
        return [dtypes.as_dtype(each.dtype) for each in self.summary.outputs]

    def entry(self, style: str, signature: Sequence[Any]) -> Callable[..., Any]:
        """Compiled by Numba, to be called "once" or in a "loop", on values that are just as `signature` says."""
        if style not in self._entries:
            with self.analyst() as analyst:
                self._entries[style] = analyst.entry(self, style, signature)
        return self._entries[style]
