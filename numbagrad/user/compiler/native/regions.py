"""Emits regions, and counts references.

An instruction's result is given up after its last use in its own region. What a region yields is a new reference.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from numbagrad.user.compiler.native.tape import TapeWriter
from numbagrad.user.compiler.ssa.ir import Operation, Region, SsaValue, is_scalar, uses

_OWNING = frozenset("allocate shadow call invoke if loop".split())


class RegionWriter(TapeWriter):
    def _count(self, value: SsaValue, change: str) -> None:
        if not (is_scalar(value.type) or value.is_constant):
            getattr(self.context.nrt, change)(self.builder, value.type, self[value])

    def new_references(self, values: Sequence[SsaValue]) -> list[ir.Value]:
        for each in values:
            self._count(each, "incref")
        return [self[each] for each in values]

    def region(
        self, region: Region, owned: Sequence[SsaValue] = (), skipped: Container[Operation] = ()
    ) -> list[ir.Value]:
        last: dict[SsaValue, Operation | None] = dict.fromkeys(owned)
        for each in region.instructions:
            inner = [x for own in each.regions for nested in own.walk() for x in uses(nested)]
            last.update((x, each) for x in (*uses(each), *inner) if x in last)
            last.update(dict.fromkeys(each.results if each.kind in _OWNING else (), each))
        last.update((each, None) for each in region.yields if each in last)
        dying: dict[Operation | None, list[SsaValue]] = {}
        for value, user in last.items():
            dying.setdefault(user, []).append(value)
        for each in region.instructions:
            self.instruction(each, each in skipped)
            for value in dying.get(each, ()):
                self._count(value, "decref")
        rest = dying.get(None, [])
        for value in region.yields:
            if value in rest:  # its own reference is passed on
                rest.remove(value)
            else:
                self._count(value, "incref")
        for value in rest:
            self._count(value, "decref")
        return [self[each] for each in region.yields]

    def instruction(self, made: Operation, is_skipped: bool = False) -> None:
        given = [self[each] for each in made.arguments]
        found = (
            given[0] if is_skipped else getattr(self, made.kind + "_" * (made.kind in ("if", "raise")))(made, *given)
        )
        self.values.update(zip(made.results, found if isinstance(found, list) else [found], strict=False))

    def slots_for(self, values: Sequence[SsaValue]) -> list[ir.Value]:
        return [cgutils.alloca_once(self.builder, self.context.get_value_type(each.type)) for each in values]

    def fill(self, slots: Sequence[ir.Value], values: Sequence[ir.Value]) -> None:
        for slot, value in zip(slots, values, strict=True):
            self.builder.store(value, slot)

    def if_(self, made: Operation, condition: Any) -> list[Any]:
        slots = self.slots_for(made.results)
        with self.builder.if_else(condition) as branches:
            for branch, region in zip(branches, made.regions, strict=True):
                with branch:
                    self.fill(slots, self.region(region))
        return list(map(self.builder.load, slots))
