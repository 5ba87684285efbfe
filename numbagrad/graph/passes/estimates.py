"""The cost model of fusion: a guess of the time that a Loop takes."""

from __future__ import annotations

import math

from numbagrad.ir.axes import axes_of
from numbagrad.ir.program import STORES, linearize, pass_count
from numbagrad.ir.tasks import FOLD, LOAD, WORD, Loop
from numbagrad.kernels import costs

LARGE = 1 << 14  # elements. A smaller loop costs little beside its launch, so it is fused whenever it can be
LAUNCH = 1000  # nanoseconds
MARGIN = 1.03  # in doubt, fuse: that opens the way to more
_CACHED = 1 << 18  # bytes
_PER_BYTE, _PER_CACHED_BYTE = 0.06, 0.015  # nanoseconds
_PER_ROW = 1.0  # nanoseconds, for each operand and pass
_UNROLLED = 4  # an axis that is so short makes no rows
_ACCESSING = (LOAD, WORD, *STORES)


def is_large(loop: Loop) -> bool:
    return math.prod(loop.shape) >= LARGE


def estimate(loop: Loop, lanes: int) -> float:
    """In nanoseconds. With several `lanes`, short rows and strides cost extra."""
    code, size = linearize(loop.stores), math.prod(loop.shape)
    axes = axes_of(code, loop.shape, loop.reduced)
    if not (axes and size):
        return 0
    along, passes = axes[-1], pass_count(code.instructions)
    rows, moves = size // along.extent, list[bool]()
    per_element = per_row = 0.0
    for each in code.instructions:
        stride = along.strides[each.operand] if each.opcode in _ACCESSING else 0
        is_per_row = each.opcode is FOLD and along.is_reduced
        moves.append(bool(stride) or any(moves[k] for k in each.arguments))
        cost = costs.cost_of(each) + (each.opcode in _ACCESSING)
        if lanes > 1 and each.opcode is not WORD and stride not in (0, each.dtype.size):
            cost += costs.STRIDED
        per_element, per_row = per_element + cost * moves[-1], per_row + cost * (not moves[-1])
        moves[-1] &= not is_per_row
    is_vectorized = lanes > 1 and along.extent > _UNROLLED
    elements = rows * -(-along.extent // lanes) * lanes if is_vectorized else size
    time = (elements * per_element + rows * per_row * (lanes / 2 if is_vectorized else 1)) * costs.NANOSECONDS
    time += rows * len(code.operands) * passes * _PER_ROW * is_vectorized
    # Where a row has more than two axes, each pass is one over memory.
    sweeps = passes if sum(axis.is_reduced for axis in axes) > 2 else 1
    touched = {
        (each.access.buffer, tuple([axis.strides[k] for axis in axes])): each.dtype.size
        for k, each in enumerate(code.operands)
        if each.opcode is not WORD
    }
    for (_, strides), element in touched.items():
        nbytes = element * math.prod([axis.extent for axis, stride in zip(axes, strides, strict=True) if stride])
        time += nbytes * (_PER_BYTE * sweeps if nbytes > _CACHED else _PER_CACHED_BYTE)
    return time
