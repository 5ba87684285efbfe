"""What the reverse sweep has at each point: the values of the forward sweep, and the adjoints so far."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from numbagrad.user.compiler.derivatives.frames import TapeFrame, pop
from numbagrad.user.compiler.derivatives.linearization import Linearized
from numbagrad.user.compiler.derivatives.saving import Plan
from numbagrad.user.compiler.ssa.builder import Builder
from numbagrad.user.compiler.ssa.ir import (
    Operation,
    Region,
    SsaValue,
    constant,
)
from numbagrad.user.compiler.ssa.rewriter import Rewriter


@dataclass
class _Scope:
    """A region of the forward sweep, while its reverse is written."""

    target: Region
    known: dict[SsaValue, SsaValue]
    now: Operation | None = None
    sums: dict[SsaValue, SsaValue] = field(
        default_factory=dict
    )  # the adjoints of its values, from its own instructions
    variables: dict[SsaValue, SsaValue] = field(default_factory=dict)  # and from those of inner regions


@dataclass
class Chunk:
    """What a chunk of a `prange` has in place of shared adjoints."""

    region: Region
    shadows: dict[SsaValue, SsaValue] = field(default_factory=dict)
    variables: dict[SsaValue, SsaValue] = field(default_factory=dict)


class ReverseScopes:
    def __init__(self, builder: Builder, linearized: Linearized, plan: Plan) -> None:
        self.builder, self.linearized, self.plan = builder, linearized, plan
        self._scopes: dict[Region, _Scope] = {}
        self.chunk: Chunk | None = None

    def reverse(self, region: Region) -> None:
        """Writes the reverse of its instructions, within its scope."""
        raise NotImplementedError

    def iterations(
        self, loop: Operation, first: SsaValue, trips: SsaValue, gradients: Sequence[SsaValue]
    ) -> list[SsaValue]:
        """Reverses so many. The gradients are those of the active carried values, after them and before."""
        raise NotImplementedError

    @contextmanager
    def scope(self, source: Region, index: SsaValue | None = None, columns: TapeFrame | None = None) -> Iterator[None]:
        saved = list(self.plan.saved[source])
        known = dict(zip(saved, columns.read(index) if columns and index else pop(self.builder, saved), strict=True))
        self._scopes[source] = _Scope(self.builder.region, known | ({source.parameters[0]: index} if index else {}))
        yield
        del self._scopes[source]

    def need(self, value: SsaValue) -> SsaValue:
        if value.is_constant:
            return value
        if self.chunk is not None and value in self.chunk.shadows:
            return self.chunk.shadows[value]
        scope = self._scopes[value.region]
        if value not in scope.known:
            is_recomputed = self.plan.recomputes(
                value, lambda x: x in self._scopes[x.region].known, lambda region: self._scopes[region].now
            )
            with self.builder.at(scope.target):
                scope.known[value] = self._recomputed(value) if is_recomputed else SsaValue(value.type, scope.target)
        return scope.known[value]

    def _recomputed(self, value: SsaValue) -> SsaValue:
        made, given = value.instruction, list(map(self.need, value.instruction.arguments))
        if made.kind == "load":
            return self.builder.emit("load", given, [value.type], self._class_of(made.arguments[0]))[0]
        return Rewriter(self.builder).emitted(made, given)[0]

    def _class_of(self, memory: SsaValue) -> SsaValue:
        return self.linearized.aliasing.class_of(memory)

    def add(self, value: SsaValue, change: SsaValue) -> None:
        if value not in self.linearized.active:
            return
        builder, scope = self.builder, self._scopes[value.region]
        if scope.target is builder.region:
            scope.sums[value] = builder.add(scope.sums[value], change) if value in scope.sums else change
            return
        is_shared = self.chunk is not None and scope.target.depth < self.chunk.region.depth
        region, variables = (
            (self.chunk.region, self.chunk.variables) if self.chunk and is_shared else (scope.target, scope.variables)
        )
        if value not in variables:
            with builder.at(region):
                (variables[value],) = builder.emit("variable", [], [value.type])
        builder.emit("add", [variables[value], change])

    def adjoint(self, value: SsaValue) -> SsaValue | None:
        """Once all that uses it has been reversed. None is zero."""
        scope = self._scopes[value.region]
        parts = [scope.sums[value]] if value in scope.sums else []
        parts += self.builder.emit("get", [scope.variables[value]], [value.type]) if value in scope.variables else []
        return self.builder.add(*parts) if parts else None

    def total(self, value: SsaValue) -> SsaValue:
        return self.adjoint(value) or constant(0, value.type)

    def _active(self, values: Sequence[SsaValue]) -> list[int]:
        return [k for k, each in enumerate(values) if each in self.linearized.active]
