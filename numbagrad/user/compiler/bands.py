"""Shows that iterations of a loop touch different parts of a memory, by a test that is made when it runs."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from numba.core import types

from numbagrad.user.compiler.ssa.aggregates import itemsize
from numbagrad.user.compiler.ssa.builder import Builder
from numbagrad.user.compiler.ssa.ir import FALSE, INDEX, ONE, Operation, Region, SsaValue


class _Access(NamedTuple):
    """Its offset is the sum of `fixed`, of a multiple of each of `strides`, and of the term with the loop's index."""

    fixed: list[SsaValue]
    strides: list[tuple[SsaValue, SsaValue | None]]  # each with the number of multiples, if that is known
    size: int


class Band(NamedTuple):
    """The loop's index, plus one of `shifts`, counts steps of `stride`."""

    stride: SsaValue
    shifts: frozenset[int]
    sizes: frozenset[SsaValue]  # of that axis, where an index may count from the end
    accesses: list[_Access]

    @property
    def width(self) -> int:
        return max(self.shifts) - min(self.shifts)

    def holds(self, builder: Builder, get: Callable[[SsaValue], SsaValue], count: SsaValue) -> SsaValue:
        """Whether iterations more than `width` apart never meet: as the axis is the outermost, or the innermost."""
        step, sizes = builder.apply(abs, get(self.stride)), list(map(get, self.sizes))
        bases = [builder.add(0, *map(get, each.fixed)) for each in self.accesses]
        lows, highs, is_bounded = (
            list(bases),
            [builder.add(x, each.size) for x, each in zip(bases, self.accesses, strict=True)],
            True,
        )
        for k, each in enumerate(self.accesses):
            for stride, multiples in each.strides:
                is_bounded = is_bounded and multiples is not None
                span = builder.mul(get(stride), builder.apply(max, builder.sub(get(multiples or ONE), 1), 0))
                lows[k], highs[k] = (
                    builder.add(lows[k], builder.apply(min, span, 0)),
                    builder.add(highs[k], builder.apply(max, span, 0)),
                )

        def combined(function: Callable[..., int], values: Sequence[SsaValue]) -> SsaValue:
            return reduce(lambda a, b: builder.apply(function, a, b), values)

        def at_most(a: SsaValue | int, b: SsaValue) -> SsaValue:
            return builder.apply(operator.le, a, b)

        is_outermost = at_most(builder.sub(combined(max, highs), combined(min, lows)), step) if is_bounded else FALSE
        others = [builder.sub(x, bases[0]) for x in bases] + [get(x) for each in self.accesses for x, _ in each.strides]
        period, length = combined(math.gcd, others), combined(max, [builder.add(count, self.width), *sizes])
        is_innermost = builder.all(
            at_most(max(each.size for each in self.accesses), step), at_most(builder.mul(length, step), period)
        )
        return builder.all(builder.any(is_outermost, is_innermost), *[at_most(count, size) for size in sizes])


def _terms(offset: SsaValue) -> list[SsaValue]:
    parts = offset.made_by("apply", operator.add) if offset.type == INDEX else ()
    return [term for part in parts for term in _terms(part)] if parts else [offset]


def band_of(accesses: Sequence[Operation], index: Sequence[SsaValue], region: Region) -> Band | None:
    """Of loads and stores of one memory within a region, where the loop's index is the sum of `index`."""

    def is_fixed(x: SsaValue) -> bool:
        return x.is_constant or x.region.depth < region.depth

    def shift_of(x: SsaValue) -> tuple[int, frozenset[SsaValue]] | None:
        """If `x` is the index plus something fixed: the constant in that, and the rest."""
        while inner := x.made_by("wrap") or (x.made_by("cast") if x.type in (INDEX, types.uint64) else ()):
            x = inner[0]
        terms = _terms(x)
        others = [each for each in terms if each not in index]
        if any(terms.count(each) != 1 for each in (*index, *(x for x in others if not x.is_constant))) or not all(
            map(is_fixed, others)
        ):
            return None
        return sum(each.constant for each in others if each.is_constant), frozenset(
            x for x in others if not x.is_constant
        )

    def multiples(x: SsaValue, access: Operation) -> SsaValue | None:
        """What `x` is less than at this access, if it is not negative."""
        found = next(
            (each.arguments[1] for each in _before(region, access) if each.kind == "bounds" and each.arguments[0] is x),
            None,
        )
        loops = (each for each in region.walk() if each.kind == "loop" and each.regions[0].parameters[0] is x)
        found = found or next((each.arguments[0] for each in loops), None)
        return found if found is not None and is_fixed(found) else None

    forms, shifts, sizes, described = set(), set(), set[SsaValue](), []
    for access in accesses:
        terms = _terms(access.arguments[1])
        pairs = [each.made_by("apply", operator.mul) or (each, ONE) for each in terms if not is_fixed(each)]
        along = [(x, stride, found) for x, stride in pairs if (found := shift_of(x))]
        if len(along) != 1 or not all(is_fixed(stride) for _, stride in pairs):
            return None
        x, stride, (shift, start) = along[0]
        forms.add((stride, start))
        shifts.add(shift)
        sizes.update(x.made_by("wrap")[1:])
        strides = [(own, multiples(other, access)) for other, own in pairs if other is not x]
        size = itemsize((access.results or access.arguments)[-1].type)
        described.append(_Access(list(filter(is_fixed, terms)), strides, size))
    if len(forms) != 1 or not all(map(is_fixed, sizes)) or len(sizes) > 1:
        return None
    return Band(forms.pop()[0], frozenset(shifts), frozenset(sizes), described)


def _before(region: Region, instruction: Operation) -> list[Operation]:
    """Those in the region that have run whenever it does."""
    for k, each in enumerate(region.instructions):
        for inner in each.regions:
            if instruction in inner.walk():
                return region.instructions[:k] + _before(inner, instruction)
        if each is instruction:
            return region.instructions[:k]
    return []
