"""Loops of known length on a GPU. The host works out each step's addresses, and never waits for a step."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from numbagrad.cuda.launches import Enqueue, GpuLaunch, Places
from numbagrad.cuda.scalars import ScalarRewriter
from numbagrad.ir.tasks import Access, Bind, Buffer, ControlFlow, Repeat, Step, Task


class Rebinding(NamedTuple):
    """It launches nothing, and changes a slot."""

    bind: Bind

    @property
    def words(self) -> Sequence[Access]:
        return [self.bind.word]

    def prepared(self, places: Places) -> Enqueue:
        target, word = places[self.bind.buffer][0], self.bind.word
        assert word.buffer is not None
        source, offset = places[word.buffer][0], places[word.buffer][1] + word.offset

        def enqueue(slots: list[int], stream: int) -> None:
            slots[target] = slots[source] + offset

        return enqueue


class Repetition(NamedTuple):
    times: int
    launches: Sequence[GpuLaunch]

    @property
    def words(self) -> Sequence[Access]:
        """What is reached through a Bind is in use up to the end."""
        return [each.bind.word for each in flattened(self.launches) if isinstance(each, Rebinding)]

    def prepared(self, places: Places) -> Enqueue:
        enqueues, times = [launch.prepared(places) for launch in self.launches], self.times

        def enqueue(slots: list[int], stream: int) -> None:
            for _ in range(times):
                for each in enqueues:
                    each(slots, stream)

        return enqueue


def flattened(launches: Iterable[GpuLaunch]) -> Iterator[GpuLaunch]:
    """Each once, and a Repetition after its own."""
    for launch in launches:
        if isinstance(launch, Repetition):
            yield from flattened(launch.launches)
        yield launch


def bound_buffers(launches: Iterable[GpuLaunch]) -> list[Buffer]:
    return list(dict.fromkeys(each.bind.buffer for each in flattened(launches) if isinstance(each, Rebinding)))


def task_count(steps: Iterable[Step]) -> int:
    """How many tasks run, each time that it does."""
    count = 0
    for step in steps:
        if isinstance(step, Repeat):
            count += _times(step) * task_count(step.steps)
        elif isinstance(step, tuple):
            count += task_count(step[1].steps) if isinstance(step[1], ControlFlow) else 1
    return count


def _times(loop: Repeat) -> int:
    assert isinstance(loop.count, int)  # for a GPU, a condition is a host step
    return loop.count


def of_steps(
    steps: Sequence[Step], of_task: Callable[[Task, str], list[GpuLaunch]], scalars: ScalarRewriter, times: int = 1
) -> Repetition:
    launches: list[GpuLaunch] = []
    for step in steps:
        if isinstance(step, Bind):
            launches += [] if scalars.follows(step) else [Rebinding(step)]
        elif isinstance(step, Repeat):
            launches.append(of_steps(step.steps, of_task, scalars, _times(step)))
        else:
            assert isinstance(step, tuple)
            launches += of_task(step[1], step[0])
    return Repetition(times, launches)
