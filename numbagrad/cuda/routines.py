"""Plans a Routine for a GPU: a thread, or a team of threads, for each index of its shape."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from numbagrad.cuda import addressing, loader
from numbagrad.cuda.addressing import DIVISOR_WORDS, onward
from numbagrad.cuda.gpu import Gpu
from numbagrad.cuda.intrinsics import BLOCK, block_count, block_index, thread_index
from numbagrad.cuda.launches import GpuLaunch, KernelLaunch, Word, blocks_for
from numbagrad.ir.tasks import Body, Routine
from numbagrad.kernels.control import stack_slot
from numbagrad.kernels.primitive import WORD, Words, bind, primitive, skip
from numbagrad.kernels.values import builder

# The words are the number of cells; a divisor per axis; a base and strides per Access; the parameters.


@primitive
def _words_of_cell(words: Words, cell: Any, *, rank: int, count: int) -> Words:
    indices = []
    for at in reversed(range(1 + DIVISOR_WORDS, 1 + DIVISOR_WORDS * rank, DIVISOR_WORDS)):
        rest = addressing.quotient(words, cell, at=at)
        indices.append(cell - rest * words[at])
        cell = rest
    own = Words(builder().bitcast(stack_slot(ir.ArrayType(WORD, count)), WORD.as_pointer()))
    for number in range(count):
        at = 1 + DIVISOR_WORDS * rank + number * (1 + rank)
        own[number] = sum((index * words[at + rank - k] for k, index in enumerate([*indices, cell])), words[at])
    return own


def _over_cells(make: Callable[..., Body], statics: tuple[Any, ...], rank: int, count: int, team: int) -> Body:
    routine, words_of_cell = make(*statics), bind(_words_of_cell, rank=rank, count=count)
    first_parameter, per_block = 1 + DIVISOR_WORDS * rank + count * (1 + rank), BLOCK // team
    team_bits = team.bit_length() - 1

    def kernel(words: Words) -> None:
        cell = block_index() * per_block + (thread_index() >> team_bits)
        while cell < words[0]:
            routine(words_of_cell(words, cell), skip(words, first_parameter), thread_index() & team - 1, words)
            cell = onward(cell, block_count() * per_block)

    return kernel


def launches(routine: Routine, name: str, gpu: Gpu) -> list[GpuLaunch]:
    if 0 in routine.shape:
        return []
    shape, accesses = routine.shape or (1,), routine.reads + routine.writes
    axes = [axis for axis, extent in enumerate(shape) if extent != 1] or [0]
    words: list[Word] = [math.prod(shape)]
    for axis in axes:
        words += addressing.divisor(shape[axis])
    for access in accesses:
        words += [access, *(access.over(len(shape))[axis] for axis in axes)]
    words += routine.parameters
    statics = (routine.make, routine.statics, len(axes), len(accesses), routine.team)
    kernel = loader.kernel(gpu, _over_cells, statics, len(words), name, [], "own")
    return [KernelLaunch(kernel, blocks_for(math.prod(shape) * routine.team, gpu), words)]
