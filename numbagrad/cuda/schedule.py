"""Tasks made ready to run on a GPU. Running them only fills its stream; a long list is replayed as a CUDA graph."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from numbagrad.cuda import graphs, loops, products, repetition, routines, staging, template
from numbagrad.cuda.gpu import Gpu
from numbagrad.cuda.launches import Enqueue, GpuLaunch, KernelLaunch
from numbagrad.cuda.replaying import Replayer, upload_words
from numbagrad.cuda.scalars import ScalarRewriter
from numbagrad.ir.memory_planning import plan_memory
from numbagrad.ir.tasks import Access, Buffer, ControlFlow, Loop, Product, Task

_WORTH_A_GRAPH = 4  # tasks


class GpuSchedule:
    """Like CpuSchedule. The word of each of `complexes` is the address, on the host, of a Python scalar."""

    def __init__(
        self,
        tasks: Sequence[tuple[str, Task]],
        arguments: Sequence[Buffer],
        floats: Collection[Buffer],
        complexes: Collection[Buffer],
        extents: Mapping[Buffer, staging.Extent],
        gpu: Gpu,
    ) -> None:
        self.tasks, self._gpu, task_count = tasks, gpu, repetition.task_count(tasks)
        memory = Buffer(0) if _WORTH_A_GRAPH <= task_count <= graphs.MOST_TASKS else None
        scalars = ScalarRewriter(floats, complexes, memory)
        self._launches_by_task = [self._launches(task, name, scalars) for name, task in tasks]
        outermost = [launch for each in self._launches_by_task for launch in each]
        launches = list(repetition.flattened(outermost))
        # The slots are the workspace, the arguments, the scalars' words, and what loops bind.
        bound = repetition.bound_buffers(outermost)
        buffers = [*arguments, *(scalar.buffer for scalar in scalars.words), *bound]
        places = {buffer: (1 + k, 0) for k, buffer in enumerate(buffers)}
        self._scalars = [(places[scalar.source][0], scalar.encode) for scalar in scalars.words]
        self._unbound = [0] * len(bound)
        touched = [[word.buffer for word in launch.words if isinstance(word, Access)] for launch in launches]
        temporaries = [[b for b in each if b is not None and b not in places] for each in touched]
        throughout = []  # first, so at the start of the workspace
        if memory is not None:
            memory.nbytes += staging.TABLE_BYTES * len(arguments)
            throughout.append(memory)
        offsets, self.workspace_bytes = plan_memory([throughout, *temporaries, throughout], alignment=256)
        places.update((buffer, (0, offset)) for buffer, offset in offsets.items())
        self._enqueues_by_task = [[launch.prepared(places) for launch in each] for each in self._launches_by_task]
        self._enqueues = [enqueue for each in self._enqueues_by_task for enqueue in each]
        self._can_fail = any(isinstance(launch, KernelLaunch) and launch.can_fail for launch in launches)
        self._allocate = gpu.pool.allocator(self.workspace_bytes, "workspace") if self.workspace_bytes else None
        self._replayer = None
        if memory is not None:
            used = {buffer for each in touched for buffer in each}
            keyed = {buffer: places[buffer][0] for buffer in arguments if buffer in used}
            by_slot = {slot: extents[buffer] for buffer, slot in keyed.items() if buffer in extents}
            self._replayer = Replayer(gpu, self._enqueues, task_count, list(keyed.values()), by_slot)

    def _launches(self, task: Task, name: str, scalars: ScalarRewriter) -> list[GpuLaunch]:
        if isinstance(task, ControlFlow):
            return [repetition.of_steps(task.steps, partial(self._launches, scalars=scalars), scalars)]
        rewritten: Any = scalars.rewritten(task)
        planner: Any = loops if isinstance(task, Loop) else products if isinstance(task, Product) else routines
        return planner.launches(rewritten, name, self._gpu)

    def launcher(self) -> Callable[..., Any]:
        return self._run

    def sources(self, task: int) -> Iterator[str]:
        """Of the generated kernels of a task."""
        for launch in repetition.flattened(self._launches_by_task[task]):
            if isinstance(launch, KernelLaunch) and launch.kernel.recipe.make is template.kernel_of:
                yield template.generate(*launch.kernel.recipe.statics).source

    def _slots(self, words: Sequence[Any]) -> tuple[list[Any], list[int], Any]:
        """With the scalars' words, and the workspace, which is to be held until all is in the stream."""
        workspace = self._allocate and self._allocate()
        slots = [workspace.address if workspace else 0, *words]
        scalars = [encode(slots[slot]) for slot, encode in self._scalars]
        return slots + scalars + self._unbound, scalars, workspace

    def _enqueue(self, enqueues: Sequence[Enqueue], slots: list[int]) -> None:
        with self._gpu as gpu:
            gpu.may_have_failed |= self._can_fail
            for enqueue in enqueues:
                enqueue(slots, gpu.stream)

    def _run(self, *words: Any) -> None:
        with self._gpu as gpu:
            slots, scalars, _workspace = self._slots(words)
            gpu.may_have_failed |= self._can_fail
            if self._replayer is not None:
                return self._replayer.run(slots, scalars)
            for enqueue in self._enqueues:
                enqueue(slots, gpu.stream)

    def one_by_one(self, *words: Any) -> Iterator[Callable[[], Any]]:
        with self._gpu as gpu:
            slots, scalars, _workspace = self._slots(words)
            if self._replayer is not None:
                upload_words(gpu, slots[0], scalars)
        for enqueues in self._enqueues_by_task:
            yield partial(self._enqueue, enqueues, slots)
