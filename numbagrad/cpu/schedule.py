"""Tasks made ready to run: planned once, then run any number of times on other memory."""

from __future__ import annotations

import ctypes
import itertools
import struct
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any

from numbagrad.base.storage import allocator
from numbagrad.cpu import jumps, loader, nesting, products, runtime, scatters, threads, tiling
from numbagrad.cpu.chains import chained
from numbagrad.cpu.grid import SCRATCH, SCRATCH_SLOT, CpuLaunch, KernelCall
from numbagrad.cpu.jumps import JumpLaunch, Launches
from numbagrad.cpu.recurrent import shared_by_rows
from numbagrad.ir.memory_planning import plan_memory
from numbagrad.ir.tasks import Buffer, ControlFlow, Loop, Product, Repeat, Routine, Task, Tiled

_WORTH_UNLOCKING = 20_000  # nanoseconds of work from which other Python threads may run meanwhile


class CpuSchedule:
    """The buffers of `arguments` are given at each run; all others lie in a workspace.

    An argument's word is an address, or the value of a scalar; those of `floats` are Python floats.
    """

    def __init__(
        self,
        tasks: Sequence[tuple[str, Task]],
        arguments: Sequence[Buffer],
        floats: Collection[Buffer],
        made: Collection[Buffer],
    ) -> None:
        self.tasks = tasks = chained(tasks, set(arguments).difference(made), made)
        self._launches_by_task = loader.planned(
            lambda: [_launches(task, name, threads.count()) for name, task in tasks]
        )
        self.launches = [launch for launches in self._launches_by_task for launch in launches]
        places: dict[Buffer | None, tuple[int, int]] = {buffer: (2 + k, 0) for k, buffer in enumerate(arguments)}
        places[None], places[SCRATCH] = (0, 0), (SCRATCH_SLOT, 0)
        bound = {bind.buffer: None for each in self.launches if type(each) is JumpLaunch for bind in each.binds}
        places.update((buffer, (2 + len(arguments) + k, 0)) for k, buffer in enumerate(bound))
        offsets, self.workspace_bytes = plan_memory(
            [[b for b in launch.buffers if b and b not in places] for launch in self.launches]
        )
        places.update((buffer, (1, offset)) for buffer, offset in offsets.items())
        self._places, self._bound, self._are_floats = places, len(bound), [buffer in floats for buffer in arguments]
        self._words = self._encoded(self.launches)

    def _encoded(self, launches: Launches) -> Any:
        if is_parallel := any(launch.is_parallel for launch in _of_kernels(launches)):
            runtime.load_pool()
        header = [
            ctypes.addressof(threads.block),
            len(launches),
            sum(launch.cost for launch in launches) > _WORTH_UNLOCKING,
            is_parallel,
            any(launch.uses_scratch for launch in _of_kernels(launches)),
            self._bound,
            False,  # the workspace is no float
            *self._are_floats,
        ]
        encoded = [launch.encode(self._places) for launch in launches]
        starts = [0, *itertools.accumulate(map(len, encoded))]
        for number, launch in enumerate(launches):
            if type(launch) is JumpLaunch:
                encoded[number][jumps.WORDS_AHEAD] = starts[number + launch.ahead] - starts[number]
        words = list(itertools.chain(header, *encoded))
        return (ctypes.c_int64 * len(words))(*words)

    def one_by_one(self, *words: Any) -> Iterator[Callable[[], Any]]:
        workspace = allocator(self.workspace_bytes)()
        for launches in self._launches_by_task:
            encoded = self._encoded(launches)
            yield partial(_run_checked, launches, ctypes.addressof(encoded), workspace.address, *words)

    def sources(self, task: int) -> Iterator[str]:
        launches = self._launches_by_task[task]
        calls = (
            call
            for launch in _of_kernels(launches if JumpLaunch in map(type, launches) else launches[:1])
            for each in launch.inner or (launch,)
            for call in each.calls
        )
        return filter(None, (tiling.source_of(call.kernel) for call in calls))

    def launcher(self) -> Callable[..., Any]:
        run, address = runtime.entry(), ctypes.addressof(self._words)
        if not self.workspace_bytes and not any(launch.faults for launch in _of_kernels(self.launches)):
            return partial(run, address, 0)
        allocate, launches = allocator(self.workspace_bytes), self.launches

        def launch(*words: Any) -> None:
            workspace = allocate()
            _run_checked(launches, address, workspace.address, *words)

        return launch


def _of_kernels(launches: Launches) -> list[CpuLaunch]:
    return [launch for launch in launches if isinstance(launch, CpuLaunch)]


def _run_checked(launches: Sequence[Any], *words: Any) -> None:
    if report := runtime.entry()(*words):
        check, value, number = struct.unpack("3q", report)
        raise launches[number].faults[check - 1].error(value)


def _launches(task: Task, name: str, threads: int, is_repeated: bool = False) -> Launches:
    if isinstance(task, ControlFlow):
        is_repeated = is_repeated or Repeat in map(type, task.steps)
        return jumps.launches(
            shared_by_rows(task, threads), partial(_launches, threads=threads, is_repeated=is_repeated)
        )
    return _kernel_launches(task, name, threads, is_repeated)


def _kernel_launches(task: Task, name: str, threads: int, is_repeated: bool = False) -> list[CpuLaunch]:
    if isinstance(task, Tiled):
        return nesting.launches(task, name, threads, _kernel_launches)
    if isinstance(task, Loop):
        return scatters.launches(task, name) or tiling.launches(task, name, is_repeated)
    if isinstance(task, Product):
        return products.launches(task, name, threads)
    assert isinstance(task, Routine)
    if 0 in task.shape:
        return []
    call = KernelCall(
        loader.kernel(task.make, task.statics, name, [], "own"), task.reads + task.writes, task.parameters
    )
    return [CpuLaunch(task.shape, (call,), task.cost)]
