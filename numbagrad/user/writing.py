"""What a function wrote in place reaches the caller's arrays, with its history."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from numbagrad.autograd.tape import is_differentiated, is_recording
from numbagrad.base.deferred import NeedsValue
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array, overlap, with_node
from numbagrad.core.operands import Operand, as_array
from numbagrad.ops import writing
from numbagrad.ops.interchange import on_host
from numbagrad.ops.writing import involves_history, prepare_write
from numbagrad.user.arguments import arrays_in, is_container


def check_writable(name: str, given: Sequence[Any], operands: Sequence[Operand], updated: Sequence[int]) -> None:
    for k in updated:
        x = given[k]
        if not isinstance(x, Array | np.ndarray):
            raise TypeError(f"{name} writes to an argument, which must be an array, not a {type(x).__name__}")
        if not (x.flags.writeable if isinstance(x, np.ndarray) else x._layout.is_writable):
            raise ValueError(f"{name} writes to an argument that is read-only")
    for k, other in itertools.product(updated, range(len(given))):
        if other != k and _share_memory(operands[k], operands[other]):
            raise ValueError(f"{name} writes to an argument that shares memory with another; pass it a copy")


def check_objects(name: str, written: Sequence[Any], operands: Sequence[Operand]) -> None:
    changed = [type(each).__name__ for each in written if is_container(each)]
    if changed and modes.tracer is not None:
        raise NeedsValue(f"{name} writes to a {changed[0]}")
    if changed and any(map(is_differentiated, operands)):
        raise TypeError(f"{name} writes to a {changed[0]}, which cannot pass a gradient on; pass arrays of numbagrad's")


def check_objects_apart(name: str, objects: Sequence[Any], written: Sequence[int], given: Sequence[Any]) -> None:
    """Copies of them would not share memory, and compiled code takes its arguments not to."""
    groups = enumerate([*objects, *given])
    spans = sorted((*byte_bounds(x), k in written) for k, each in groups for x in arrays_in(each) if x.size)
    ends = {False: 0, True: 0}
    for start, end, is_written in spans:
        if start < ends[True] or (is_written and start < ends[False]):
            raise ValueError(
                f"{name} writes to an argument that shares memory with another, or with itself; pass a copy"
            )
        ends[is_written] = max(ends[is_written], end)


def _share_memory(a: Operand, b: Operand) -> bool:
    if not (isinstance(a, Array) and isinstance(b, Array) and overlap(a, b)):
        return False
    if modes.tracer is not None or a.device != "cpu":
        return True
    return np.shares_memory(on_host(with_node(a, None)), on_host(with_node(b, None)))


def check_history_can_follow(name: str, x: Any, value: Array) -> None:
    """Asked of all that a call has updated, before any is written."""
    if isinstance(x, np.ndarray):
        if is_differentiated(value):
            raise TypeError(
                f"{name} writes to a NumPy array, which cannot pass a gradient on; pass it one of numbagrad's"
            )
    elif is_recording() and x._node is not None and x._node.gradient is not None:
        raise TypeError(f"{name} writes to an array that has a `grad`, while recording; pass it a copy")
    elif involves_history(x, value):
        prepare_write(x)


def write(x: Any, value: Array) -> None:
    if isinstance(x, np.ndarray):
        x[...] = on_host(with_node(value, None))
        as_array(x)._storage.version += 1  # for a tape that has saved it
    else:
        writing.write(as_array(x), value)
