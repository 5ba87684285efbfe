"""Loops and branches, as jumps among the launches of a schedule."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from numbagrad.cpu.grid import CpuLaunch
from numbagrad.ir.tasks import Access, Bind, Branch, Buffer, ControlFlow, Repeat, Step, Task
from numbagrad.kernels.primitive import Words, words_at

# A jump is these words, and then for each Bind its slot, its source's slot and an offset. In place of a launch's
# number of cells, it has -1.
_SIZE, _MARK, _TESTED, _IS_ADDRESS, _IF_SET, WORDS_AHEAD, LAUNCHES_AHEAD, _BINDS = range(8)


class JumpLaunch(NamedTuple):
    """Makes its binds. Then it goes `ahead` by so many launches if the tested word, or bool there, is as `if_set`."""

    binds: Sequence[Bind] = ()
    tested: Buffer | None = None
    is_address: bool = False
    if_set: bool = False
    ahead: int = 1
    held: Sequence[Buffer | None] = ()  # in use up to here

    @property
    def buffers(self) -> list[Buffer | None]:
        return [*self.held, *(bind.word.buffer for bind in self.binds)]

    @property
    def cost(self) -> float:
        return math.inf if self.ahead < 1 else 0

    def encode(self, places: Mapping[Buffer | None, tuple[int, int]]) -> list[int]:
        """But for `WORDS_AHEAD`, which depends on the other launches."""
        binds: list[int] = []
        for bind in self.binds:
            slot, offset = places[bind.word.buffer]
            binds += (places[bind.buffer][0], slot, offset + bind.word.offset)
        return [_BINDS + len(binds), -1, places[self.tested][0], self.is_address, self.if_set, 0, self.ahead, *binds]


Launches = Sequence[CpuLaunch | JumpLaunch]


def launches(flow: ControlFlow, of_task: Callable[[Task, str], Launches]) -> Launches:
    found = _of_steps(flow.steps, of_task)
    return [*found, JumpLaunch(held=[buffer for each in found if type(each) is JumpLaunch for buffer in each.buffers])]


def _of_steps(steps: Sequence[Step], of_task: Callable[[Task, str], Launches]) -> list[CpuLaunch | JumpLaunch]:
    found: list[CpuLaunch | JumpLaunch] = []
    binds: list[Bind] = []
    for step in steps:
        if isinstance(step, Bind):
            binds.append(step)
        elif isinstance(step, Repeat):
            found += _loop(binds, step, of_task)
        elif isinstance(step, Branch):
            found += _branch(binds, step, of_task)
        else:
            found += [*[JumpLaunch(binds)] * bool(binds), *of_task(step[1], step[0])]
        binds = binds if isinstance(step, Bind) else []
    return [*found, JumpLaunch(binds)] if binds else found


def _loop(
    binds: list[Bind], loop: Repeat, of_task: Callable[[Task, str], Launches]
) -> Iterator[CpuLaunch | JumpLaunch]:
    tested, is_address = Buffer(0), isinstance(loop.count, Access)
    first, later = (
        (loop.count,) * 2 if isinstance(loop.count, Access) else (Access(None, loop.count), Access(tested, -1))
    )
    *body, last = _of_steps([*loop.steps, Bind(tested, later)], of_task)
    assert type(last) is JumpLaunch
    yield JumpLaunch([*binds, Bind(tested, first)], tested, is_address, ahead=len(body) + 2)
    yield from body
    yield JumpLaunch(last.binds, tested, is_address, if_set=True, ahead=-len(body))


def _branch(binds: list[Bind], branch: Branch, of_task: Callable[[Task, str], Launches]) -> Launches:
    tested, then, otherwise = Buffer(0), _of_steps(branch.then, of_task), _of_steps(branch.otherwise, of_task)
    test = JumpLaunch([*binds, Bind(tested, branch.condition)], tested, is_address=True, ahead=len(then) + 2)
    return [test, *then, JumpLaunch(ahead=len(otherwise) + 1), *otherwise]


def is_taken(jump: Words, slots: Words) -> bool:
    """Native: make the binds, and test."""
    for k in range(_BINDS, jump[_SIZE], 3):
        slots[jump[k]] = slots[jump[k + 1]] + jump[k + 2]
    word = slots[jump[_TESTED]]
    if jump[_IS_ADDRESS]:  # by way of the aligned word around it, which cannot reach into another page
        word = words_at(word & -8)[0] >> 8 * (word & 7) & 255
    return (word != 0) == (jump[_IF_SET] != 0)
