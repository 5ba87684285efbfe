"""A user's function for one set of argument types, or a derivative of that.

What a call needs to know of it is kept on disk, so with a warm cache nothing is read or compiled.
"""

from __future__ import annotations

import collections
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

from numbagrad.base import dtypes, trees
from numbagrad.kernels import cache as disk
from numbagrad.kernels.fingerprint import digest
from numbagrad.user.shapes import Formulas
from numbagrad.user.signatures import Directions, NumericType, ObjectType, Summary, VariantSignature, is_argument_leaf
from numbagrad.user.snapshot import PROCESS, Snapshot

if TYPE_CHECKING:
    from numbagrad.user.compiler.driver import FunctionCompiler

Nesting = Callable[[Iterator[tuple[Any, Any]]], Any]
_serial_numbers = itertools.count()


class FunctionVersion:
    """A user's function, for as long as nothing that it depends on changes."""

    def __init__(self, callee: Any) -> None:
        self.callee, self.snapshot = callee, Snapshot(callee)

    @cached_property
    def compiler(self) -> FunctionCompiler:
        from numbagrad.user.compiler.driver import FunctionCompiler  # and with it Numba

        return FunctionCompiler(self.snapshot.frozen)


class Variant:
    def __init__(self, function: FunctionVersion, signature: VariantSignature, taken: Snapshot | None = None) -> None:
        """`taken` is the Snapshot of the arguments, which may be functions too, if there is one already."""
        self._function, self._arguments, self.name = function, signature.arguments, function.callee.__name__
        self.arguments_snapshot = taken or Snapshot(signature.arguments)
        self.signature = signature._replace(arguments=self.arguments_snapshot.frozen)  # what the compiler is to see
        self.is_portable = function.snapshot.is_portable and self.arguments_snapshot.is_portable
        derivations = f"{signature.style.value} {signature.derivations}"
        self._key = digest(function.snapshot.digest, self.arguments_snapshot.digest, derivations)
        self._leaves, self._structure = trees.flatten(signature.arguments, is_argument_leaf)
        self._entry_points: dict[Any, Callable[..., Any]] = {}

    def __repr__(self) -> str:
        """What kernels that hold it are named by."""
        return self._key if self.summary.is_cacheable else self._key + PROCESS

    @property
    def holds(self) -> bool:
        return self._function.snapshot.holds and self.arguments_snapshot.holds

    def derived(self, directions: Directions) -> Variant:
        """It also takes the tangents, and its outputs are followed by their tangents in each direction."""
        derivations = (*self.signature.derivations, directions)
        signature = self.signature._replace(arguments=self._arguments, derivations=derivations)
        return Variant(self._function, signature, self.arguments_snapshot)

    @cached_property
    def operand_ranges(self) -> list[range]:
        """For each argument, the positions of the operands that it holds."""
        groups = (trees.flatten(each, is_argument_leaf)[0] for each in self._arguments)
        ends = itertools.accumulate((sum(type(leaf) is NumericType for leaf in group) for group in groups), initial=0)
        return list(itertools.starmap(range, itertools.pairwise(ends)))

    def bind(self, operands: Iterable[Any], objects: Iterable[Any]) -> tuple[Any, ...]:
        """The arguments, with these values."""
        values = {NumericType: iter(operands), ObjectType: iter(objects)}
        return trees.unflatten(
            self._structure, [next(values[type(x)]) if type(x) in values else x for x in self._leaves]
        )

    @contextmanager
    def compiling(self) -> Iterator[FunctionCompiler]:
        try:
            with self._function.compiler.session() as compiler:
                yield compiler
        except Exception:
            # The cure may be something that no Snapshot watches, such as a new attribute or `@overload`.
            self._function.snapshot.expire()
            raise

    @cached_property
    def summary(self) -> Summary:
        made: list[Summary] = []

        def analyse() -> bytes:
            with self.compiling() as compiler:
                summary = compiler.summary(self.signature)
            made.append(summary._replace(is_cacheable=summary.is_cacheable and self.is_portable))
            return json.dumps(made[0]).encode() if made[0].is_cacheable else b""

        stored = disk.fetch(disk.key_of("summary", self._key), analyse)[0] if self.is_portable else b""
        if not (made or stored):
            analyse()
        found = made[0] if made else Summary(*json.loads(stored))
        return found._replace(
            outputs=[NumericType(*each[:2]) for each in found.outputs], shapes=Formulas(*found.shapes)
        )

    @property
    def may_differ(self) -> bool:
        """From one call to the next, with the same arguments."""
        return self.summary.draws or self.summary.is_foreign or bool(self.summary.written_objects)

    @cached_property
    def output_dtypes(self) -> list[dtypes.DType]:
        return list(map(dtypes.as_dtype, self.summary.output_dtypes))

    @cached_property
    def _nested(self) -> Nesting:
        return _nesting_function(self.summary.nesting)

    def result(self, outputs: Sequence[Any], like: Sequence[Any] | None = None) -> Any:
        """The function's result, from its outputs; or their gradients, nested `like` them."""
        return self._nested(zip(outputs, like or outputs, strict=False))

    def entry_point(
        self, sweep: int | None = None, positions: tuple[int, ...] = (), level: int = 0
    ) -> Callable[..., Any]:
        """The function itself, or one of the sweeps of `programs.reverse`, which take a tape's address first."""
        if (key := (sweep, positions, level)) not in self._entry_points:
            from numbagrad.user.compiler.native.entries import load_or_compile

            summary = self.summary
            with self.compiling() as compiler:
                self._entry_points[key] = load_or_compile(
                    lambda: (
                        compiler.whole(self.signature)
                        if sweep is None
                        else compiler.sweeps(self.signature, positions, level)[sweep]
                    ),
                    f"{self!r} {key} {'' if summary.is_cacheable else next(_serial_numbers)}",
                    self.name,
                    takes_tape=sweep is not None,
                    is_cacheable=summary.is_cacheable,
                    is_parallel=summary.has_threads,
                )
        return self._entry_points[key]


def _nesting_function(nesting: Any) -> Nesting:
    if nesting is None or nesting == "none":
        return lambda pairs: None if nesting else next(pairs)[0]
    if len(nesting) == 2:
        inner = _nesting_function(nesting[1])
        return lambda pairs: [inner(pairs), None][not next(pairs)[1]]
    name, fields, parts = nesting
    functions = list(map(_nesting_function, parts))
    kind: Any = collections.namedtuple(name, fields) if fields else tuple
    return lambda pairs: tuple.__new__(kind, [each(pairs) for each in functions])
