"""Constant folding: work that depends on no input is set apart, to be done once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Sequence

from numbagrad.graph.passes.named_tasks import NamedTask
from numbagrad.ir.tasks import Buffer


def split_off_constants(
    named_tasks: Sequence[NamedTask], constants: Collection[Buffer], is_per_run: Callable[[Buffer], bool]
) -> tuple[list[NamedTask], list[NamedTask]]:
    """The constant work, and the rest. Each run needs its own of a buffer that is seen from outside, or changed.

    This comes after inlining, so a constant that is cheaper to compute than to load is never stored.
    """
    writers = Counter(buffer for named in named_tasks for buffer in named.writes)
    known = set(constants)
    once, always = [], []
    for named in named_tasks:
        if named.reads - named.writes <= known and all(
            writers[buffer] == 1 and not is_per_run(buffer) for buffer in named.writes
        ):
            known |= named.writes
            once.append(named)
        else:
            always.append(named)
    return once, always
