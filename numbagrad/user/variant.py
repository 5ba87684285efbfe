"""A user's function for one set of argument types, or a derivative of that.

What a call needs to know of it is kept on disk, so with a warm cache nothing is read or compiled.
"""

from __future__ import annotations

import collections
import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

from numbagrad.base import dtypes, trees
from numbagrad.kernels import cache as disk
from numbagrad.kernels.fingerprint import digest
from numbagrad.user import callees
from numbagrad.user.signatures import Directions, NumericType, Summary, VariantSignature, is_argument_leaf
from numbagrad.user.snapshot import PROCESS, Snapshot

if TYPE_CHECKING:
    from numbagrad.user.compiler.driver import FunctionCompiler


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
        self._key = digest(function.snapshot.digest, self.arguments_snapshot.digest, repr(signature.derivations))
        self._leaves, self._structure = trees.flatten(signature.parameters, is_argument_leaf)
        self._runtime_leaves = [None if callees.python_function(leaf) else leaf for leaf in self._leaves]
        self._entry_points: dict[bool, Callable[..., Any]] = {}

    def __repr__(self) -> str:
        """What kernels that hold it are named by."""
        return self._key if self.summary.is_cacheable else self._key + PROCESS

    @property
    def holds(self) -> bool:
        return self._function.snapshot.holds and self.arguments_snapshot.holds

    def derived(self, directions: Directions) -> Variant:
        """It also takes the tangents, and returns the result followed by its tangent in each direction."""
        signature = VariantSignature(self._arguments, (*self.signature.derivations, directions))
        return Variant(self._function, signature, self.arguments_snapshot)

    @cached_property
    def operand_types(self) -> list[NumericType]:
        """The operands are the numbers and arrays among the parameters, in a flat list."""
        return [leaf for leaf in self._leaves if type(leaf) is NumericType]

    @cached_property
    def operand_ranges(self) -> list[range]:
        """For each parameter, the positions of the operands that it holds."""
        groups = (trees.flatten(each, is_argument_leaf)[0] for each in self.signature.parameters)
        ends = itertools.accumulate((sum(type(leaf) is NumericType for leaf in group) for group in groups), initial=0)
        return list(itertools.starmap(range, itertools.pairwise(ends)))

    def bind(self, operands: Iterable[Any], *, for_numba: bool = False) -> tuple[Any, ...]:
        """The parameters, with these values for the operands. Numba gets None for a function, which is compiled in."""
        values, leaves = iter(operands), self._runtime_leaves if for_numba else self._leaves
        return trees.unflatten(self._structure, [next(values) if type(x) is NumericType else x for x in leaves])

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
        def analyse() -> bytes:
            with self.compiling() as compiler:
                summary = compiler.summary(self.signature)
            return json.dumps(summary._replace(is_cacheable=summary.is_cacheable and self.is_portable)).encode()

        text = disk.fetch(disk.key_of("summary", self._key), analyse)[0] if self.is_portable else analyse()
        nesting, outputs, *rest = json.loads(text)
        return Summary(nesting, [NumericType(*each) for each in outputs], *rest)

    @cached_property
    def output_structure(self) -> trees.Structure:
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

    def entry_point(self, *, is_loop: bool) -> Callable[..., Any]:
        """See `FunctionCompiler.entry_point`."""
        if is_loop not in self._entry_points:
            summary = self.summary
            with self.compiling() as compiler:
                self._entry_points[is_loop] = compiler.entry_point(self.signature, summary, self._key, is_loop)
        return self._entry_points[is_loop]
