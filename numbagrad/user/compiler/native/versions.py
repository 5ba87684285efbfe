"""Finds the checks in a loop that a test at both ends of its range can stand in for."""

from __future__ import annotations

import operator

from numba.core import types

from numbagrad.user.compiler.ssa.ir import Instruction, Region, Value

_CHECKS = ("wrap", "stretch", "bounds")
_MAX_FACTOR = 1 << 20  # so that nothing overflows within one strip


class Versions:
    """Where the index of each of `checks` lies within its size, they do nothing. `indices` computes those indices."""

    def __init__(self, body: Region) -> None:
        self._body, self._linear = body, {body.parameters[0]}
        self.checks: list[Instruction] = []
        self.indices: list[Instruction] = []
        for each in body.instructions:
            if each.kind in _CHECKS and self._is_linear(each.arguments[0]) and self._is_fixed(each.arguments[1]):
                self.checks.append(each)
            elif not self._keeps_linear(each):
                continue
            self._linear.update(each.results)
            self.indices.append(each)

    def _is_fixed(self, x: Value) -> bool:
        return x.is_constant or x.region.depth < self._body.depth

    def _is_linear(self, x: Value) -> bool:
        return x in self._linear or (self._is_fixed(x) and x.type in (types.int64, types.uint64))

    def _keeps_linear(self, made: Instruction) -> bool:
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

    def _is_small(self, product: Instruction) -> bool:
        return any(each.is_constant and abs(each.constant) < _MAX_FACTOR for each in product.arguments)

    def _is_tested(self, made: Instruction) -> bool:
        users = [each for each in self.indices if made.results and made.results[0] in each.arguments]
        return made in self.checks or any(map(self._is_tested, users))
