"""Plans a `Tiled`: one launch, whose kernel runs the launches of a piece on its own thread."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence

from numbagrad.cpu import loader
from numbagrad.cpu.grid import CELLS, SCRATCH, SCRATCH_SLOT, SIZE, CpuLaunch, KernelCall, run_cells
from numbagrad.ir.memory_planning import plan_memory
from numbagrad.ir.tasks import Access, Buffer, Task, Tiled
from numbagrad.kernels.primitive import Words, skip
from numbagrad.kernels.tile import PIECE_BYTES, SCRATCH_BYTES

_ZERO, _TEMPORARIES, _PIECES_LEFT, _VIEWS = range(4)  # the kernel's words, which are the inner launches' slots
_LONGEST_PIECE = 100_000_000  # nanoseconds: Ctrl-C is seen only between pieces


def launches(
    tiled: Tiled, name: str, threads: int, of_task: Callable[[Task, str, int], Sequence[CpuLaunch]]
) -> list[CpuLaunch]:
    """`of_task` plans a task for so many threads."""

    def planned(threads: int) -> list[list[CpuLaunch]]:
        """A whole piece, and the last."""
        kinds = [tiled.steps] if tiled.last_steps is tiled.steps else [tiled.steps, tiled.last_steps]
        return [[launch for each, task in steps for launch in of_task(task, each, threads)] for steps in kinds]

    pieces = math.prod(tiled.shape)
    if 4 * pieces >= 3 * threads * -(-pieces // threads) and (nested := _nested(tiled, name, planned(1))):
        return [nested]
    plans = planned(threads)  # the same sums, but all threads share each piece
    cells = itertools.product(*map(range, tiled.shape))
    return [_at(cell, each, tiled) for cell in cells for each in plans[-(cell[-1] == tiled.shape[-1] - 1)]]


def _nested(tiled: Tiled, name: str, plans: list[list[CpuLaunch]]) -> CpuLaunch | None:
    """None if a piece is too large for that."""
    places: dict[Buffer | None, tuple[int, int]] = {view: (_VIEWS + k, 0) for k, view in enumerate(tiled.views)}
    places |= {None: (_ZERO, 0), SCRATCH: (SCRATCH_SLOT, 0)}
    encoded, cost = [], sum(launch.cost for launch in plans[0])
    for plan in plans:
        offsets, size = plan_memory([[b for b in launch.buffers if b and b not in places] for launch in plan])
        if size > PIECE_BYTES or cost > _LONGEST_PIECE:
            return None
        known = places | {buffer: (_TEMPORARIES, offset) for buffer, offset in offsets.items()}
        encoded.append([*(word for launch in plan for word in launch.encode(known)), 0])
    parameters = (1 + len(encoded[0]) * (len(plans) - 1), *itertools.chain(*encoded))
    words = (Access(None), Access(SCRATCH, SCRATCH_BYTES), Access(None, tiled.shape[-1], (-1,)), *tiled.views.values())
    call = KernelCall(loader.kernel(_piece, (), name, [], "pieces"), words, parameters)
    return CpuLaunch(tiled.shape, (call,), cost, uses_scratch=True, inner=tuple(plans[0]))


def _piece() -> Callable[..., None]:
    """The parameters are where the last piece's launches start; those of the others; a zero; the last's; a zero."""

    def kernel(words: Words, parameters: Words, scratch: int, fault: Words) -> None:
        launch = skip(parameters, parameters[0] if words[_PIECES_LEFT] == 1 else 1)
        while launch[SIZE] != 0:
            run_cells(launch, words, 0, launch[CELLS], scratch, fault)
            launch = skip(launch, launch[SIZE])

    return kernel


def _at(cell: tuple[int, ...], launch: CpuLaunch, tiled: Tiled) -> CpuLaunch:
    def placed(word: Access) -> Access:
        if word.buffer is None or (view := tiled.views.get(word.buffer)) is None:
            return word
        distance = sum(index * stride for index, stride in zip(cell, view.over(len(cell)), strict=True))
        return Access(view.buffer, view.offset + distance + word.offset, word.strides)

    return launch._replace(calls=tuple([call._replace(words=tuple(map(placed, call.words))) for call in launch.calls]))
