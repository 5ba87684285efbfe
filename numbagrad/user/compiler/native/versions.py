"""What the quick version of an innermost loop may do, once a test ahead of it has passed.

It drops the checks that hold at both ends of the range. And where neighbouring iterations add to one adjoint, as in the
reverse of a stencil, it leaves that to a second loop: in one, each iteration would wait for the last.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from typing import NamedTuple

from numba.core import types

from numbagrad.user.compiler.ssa.ir import Operation, Region, SsaValue

_CHECKS = ("wrap", "stretch", "bounds")
_MAX_FACTOR = 1 << 20  # so that nothing overflows within one strip


_MAX_LAG = 8  # iterations


class Chain(NamedTuple):
    """Each of `lags` adds to the place that `last` reaches so many iterations later."""

    last: Operation
    lags: dict[Operation, int]
    step: int  # in bytes


class Versions:
    """Where the index of each of `checks` lies within its size, they do nothing. `indices` computes those indices."""

    def __init__(self, body: Region) -> None:
        self._body, self._linear = body, {body.parameters[0]}
        self.checks: list[Operation] = []
        self.indices: list[Operation] = []
        for each in body.instructions:
            if each.kind in _CHECKS and self._is_linear(each.arguments[0]) and self._is_fixed(each.arguments[1]):
                self.checks.append(each)
            elif not self._keeps_linear(each):
                continue
            self._linear.update(each.results)
            self.indices.append(each)
        self.chains: list[Chain] = []
        self.apart: dict[tuple[SsaValue, SsaValue], None] = {}  # the memories that must not overlap
        self._find_chains()

    def _form(self, x: SsaValue) -> dict[SsaValue | None, int]:
        """The coefficients of a sum, with None for its constant."""
        made = x.instruction
        if x.is_constant or made is None or made not in self.indices:
            return {None: x.constant} if x.is_constant else {x: 1}
        first, last = self._form(made.arguments[0]), self._form(made.arguments[-1])
        if made.kind != "apply":
            return first
        if made.detail in (operator.add, operator.sub):
            sign = 1 if made.detail is operator.add else -1
            return {each: first.get(each, 0) + sign * last.get(each, 0) for each in first | last}
        return {each: n * last[None] for each, n in first.items()} if set(last) == {None} else {x: 1}

    def _find_chains(self) -> None:
        body, groups = self._body, defaultdict(list)
        for each in body.instructions:
            if each.kind == "accumulate" and self._is_fixed(each.arguments[0]) and each.arguments[1] in self._linear:
                form = self._form(each.arguments[1])
                start, step = form.pop(None, 0), form.pop(body.parameters[0], 0)
                if step and all(map(self._is_fixed, filter(None, form))) and each.detail is not None:
                    key = each.arguments[0], each.arguments[2].type, frozenset(form.items()), step, start % step
                    groups[key].append((start // step, each))
        accesses = [each for each in body.walk() if each.kind in ("load", "store", "clear", "copy")]
        for (memory, _, _, step, _), members in groups.items():
            lowest, last = min(members, key=lambda pair: pair[0])
            lags = {each: position - lowest for position, each in members}
            others = [x.arguments[0] for x in accesses if x.detail in (None, last.detail)]
            if 0 < max(lags.values()) <= _MAX_LAG and all(x is not memory and self._is_fixed(x) for x in others):
                self.chains.append(Chain(last, lags, step))
                self.apart.update(dict.fromkeys((memory, each) for each in others))

    def _is_fixed(self, x: SsaValue) -> bool:
        return x.is_constant or x.region.depth < self._body.depth

    def _is_linear(self, x: SsaValue) -> bool:
        return x in self._linear or (self._is_fixed(x) and x.type in (types.int64, types.uint64))

    def _keeps_linear(self, made: Operation) -> bool:
        if made.kind not in ("apply", "cast") or made.results[0].type not in (types.int64, types.uint64):
            return False
        is_scaled = made.detail is operator.mul and any(map(self._is_fixed, made.arguments))
        is_shifted = made.kind == "cast" or made.detail in (operator.add, operator.sub, operator.neg)
        return (is_scaled or is_shifted) and all(map(self._is_linear, made.arguments))

    @property
    def may_overflow(self) -> bool:
        """Then its second iteration is tested too, which bounds the steps."""
        return any(
            each.detail is operator.mul and not self._is_small(each) and self._is_tested(each) for each in self.indices
        )

    def _is_small(self, product: Operation) -> bool:
        return any(each.is_constant and abs(each.constant) < _MAX_FACTOR for each in product.arguments)

    def _is_tested(self, made: Operation) -> bool:
        users = [each for each in self.indices if made.results and made.results[0] in each.arguments]
        return made in self.checks or any(map(self._is_tested, users))
