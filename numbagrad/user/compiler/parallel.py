"""Splits a `prange` into chunks for threads, where it can be shown that they do not meet. Any other stays a loop.

The chunks are the same whatever the number of threads, and their sums are added in order, so the results are too.
"""

from __future__ import annotations

import itertools
import operator
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from numba.core import types

from numbagrad.user.compiler.bands import Band, band_of
from numbagrad.user.compiler.lowering.statements import Lowering
from numbagrad.user.compiler.ssa.aggregates import itemsize, may_hold_floats
from numbagrad.user.compiler.ssa.aliasing import Aliasing, references, written_by
from numbagrad.user.compiler.ssa.builder import Builder
from numbagrad.user.compiler.ssa.ir import (
    INDEX,
    MEMORY,
    ONE,
    TRUE,
    ZERO,
    Operation,
    Region,
    SsaValue,
    Subroutine,
    constant,
    uses,
)
from numbagrad.user.compiler.ssa.rewriter import Rewriter
from numbagrad.user.compiler.ssa.simplify import is_counted
from numbagrad.user.compiler.ssa.sums import additions_to
from numbagrad.user.compiler.tape_layout import CHUNKS


def accesses_of(region: Region) -> dict[SsaValue, list[Operation]]:
    """By memory from outside."""
    found = defaultdict(list)
    for each in region.walk():
        if (
            each.kind in ("load", "store")
            and not each.arguments[0].is_constant
            and each.arguments[0].region.depth < region.depth
        ):
            found[each.arguments[0]].append(each)
    return found


def apart(builder: Builder, pairs: Iterator[tuple[SsaValue, SsaValue]]) -> SsaValue:
    overlaps = builder.any(*[builder.pure("overlap", pair, types.boolean) for pair in pairs])
    return builder.apply(operator.not_, overlaps)


def _holds_floats_itself(kind: Any) -> bool:
    """Reverse mode keeps their adjoints in the tape of whoever stored them."""
    return kind != MEMORY and may_hold_floats(kind) and not isinstance(getattr(kind, "dtype", None), types.Array)


def with_chunks(lowering: Lowering, function: Subroutine) -> Subroutine:
    if not any(each.kind == "loop" and each.detail.is_parallel for each in function.body.walk()):
        return function
    return _Chunking(lowering, Aliasing(function)).function(function)


class _Chunking(Rewriter):
    def __init__(self, lowering: Lowering, aliasing: Aliasing) -> None:
        super().__init__(lowering.builder)
        self._lowering, self._aliasing, self._is_within = lowering, aliasing, False

    def _written(self, loop: Operation) -> dict[SsaValue, Band] | None:
        """The memories from outside that it writes to, if its iterations can be independent."""
        (body,), class_of = loop.regions, self._aliasing.class_of
        if not (is_counted(loop) and all(additions_to(body, k) is not None for k in range(1, len(body.parameters)))):
            return None
        accesses, outer = accesses_of(body), {class_of(each) for each in references(body.free_values())}
        written: dict[SsaValue, Band] = {}
        if not all(each.is_repeatable or each.name.startswith("random.") for each in loop.calls()):
            return None
        if any(_holds_floats_itself(each.type) for each in references(body.free_values())):
            return None
        for each in body.walk():
            targets = references(each.arguments) if each.kind == "invoke" else written_by(each)
            for target in (x for x in targets if class_of(x) in outer):
                band = band_of(accesses[target], body.parameters[:1], body) if each.kind == "store" else None
                if band is None or band.width:
                    return None
                written[target] = band
        classes = set(map(class_of, written))
        others = [
            x for each in body.walk() if each.kind not in ("load", "store", "size") for x in references(uses(each))
        ]
        return None if any(class_of(each) in classes for each in others) else written

    def on_loop(self, loop: Operation) -> None:
        is_possible = loop.detail.is_parallel and not self._is_within and not self._aliasing.is_recursive(loop)
        if not is_possible or (written := self._written(loop)) is None:
            return super().on_loop(loop)
        builder, (body,), (count, *initial) = self.builder, loop.regions, self.all(loop.arguments)
        class_of, memories = self._aliasing.class_of, accesses_of(body)
        pairs = [pair for pair in itertools.combinations(memories, 2) if class_of(pair[0]) is class_of(pair[1])]
        is_apart = apart(builder, ((self[a], self[b]) for a, b in pairs if a in written or b in written))
        is_apart = builder.all(is_apart, *[band.holds(builder, self.__getitem__, count) for band in written.values()])
        sums = [builder.allocate(constant(CHUNKS * itemsize(each.type))) for each in initial]
        draws = any(each.draws for each in loop.calls())
        seed = self._lowering.left_to_numba(np.random.randint, [constant(2**32)]) if draws else None
        with builder.nested(is_loop=True) as region:
            chunk, self._is_within = region.add_parameter(INDEX), True
            states = self._seed(builder.add(seed, chunk)) if seed else []
            start, stop = (chunk_start(builder, count, each) for each in (chunk, builder.add(chunk, 1)))
            zeros = [constant(0, each.type) for each in initial]
            parts = builder.loop(
                builder.sub(stop, start),
                zeros,
                lambda k, x: self.iteration(body, builder.add(start, k), x),
                loop.detail._replace(is_parallel=False),
            )
            for memory, part in zip(sums, parts[1:], strict=True):
                builder.store(memory, builder.mul(chunk, itemsize(part.type)), part)
            builder.emit("copy", states) if states else None
        self._is_within = False
        builder.emit("chunks", [is_apart, ZERO, ONE, count], [INDEX], regions=(region,))
        totals = [added_in_order(builder, memory, first) for memory, first in zip(sums, initial, strict=True)]
        self.values.update(zip(loop.results, [count, *totals], strict=True))
        return None

    def _seed(self, seed: SsaValue) -> list[SsaValue]:
        """Each chunk draws numbers of its own. It returns the thread's state, and a copy to put back."""
        builder = self.builder
        state, _ = builder.emit("generators", [], [MEMORY] * 2)
        builder.emit("copy", [earlier := builder.allocate(builder.size(state)), state])
        self._lowering.left_to_numba(np.random.seed, [builder.cast(seed, types.uint32)])
        return [state, earlier]


def chunk_start(builder: Builder, count: SsaValue, chunk: SsaValue) -> SsaValue:
    return builder.apply(operator.floordiv, builder.mul(count, chunk), CHUNKS)


def added_in_order(builder: Builder, parts: SsaValue, first: SsaValue) -> SsaValue:
    def add(chunk: SsaValue, carried: list[SsaValue]) -> list[SsaValue]:
        part = builder.load(parts, builder.mul(chunk, itemsize(first.type)), first.type)
        return [TRUE, builder.cast(builder.add(carried[0], part), first.type)]

    return builder.loop(constant(CHUNKS), [first], add)[1]
