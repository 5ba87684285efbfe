"""Recognizes a value that a loop only adds to."""

from __future__ import annotations

import operator

from numba.core import types

from numbagrad.user.compiler.ssa.aliasing import flows
from numbagrad.user.compiler.ssa.ir import Operation, Region, uses


def additions_to(body: Region, position: int) -> list[Operation] | None:
    """For a parameter of a loop's body; None if anything else is done with it."""
    instructions, members = list(body.walk()), {body.parameters[position]}
    pairs = [pair for each in instructions for pair in flows(each)]
    sums = [each for each in instructions if each.kind == "apply" and each.detail in (operator.add, operator.sub)]
    edges = pairs + [(x, each.results[0]) for each in sums for x in each.arguments]
    while found := {b for a, b in edges if a in members} - members:
        members |= found
    for each in instructions:
        used = [k for k, x in enumerate(uses(each)) if x in members]
        is_added = each in sums and (used == [0] or (used == [1] and each.detail is operator.add))
        if used and not is_added and (each.kind not in ("if", "loop", "select") or 0 in used):
            return None
    is_yielded = [x in members for x in body.yields] == [k == position for k in range(len(body.yields))]
    is_whole = all(a in members for a, b in pairs if b in members)
    if not (is_yielded and is_whole and isinstance(body.parameters[position].type, types.Number)):
        return None
    return [each for each in sums if each.results[0] in members]
