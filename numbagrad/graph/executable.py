"""A graph made ready to run: native segments, and between them host steps for effects and data-dependent sizes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache, partial
from typing import Any

from numbagrad.base.deferred import Deferred, resolve
from numbagrad.base.layout import Placement, is_gpu
from numbagrad.base.modes import modes
from numbagrad.base.storage import Storage
from numbagrad.core import targets
from numbagrad.core.arrays import Array, make
from numbagrad.core.dispatch import execute, execute_timed
from numbagrad.core.operands import Ref, Weak, operand
from numbagrad.graph import segments
from numbagrad.graph.effects import Effect, is_report
from numbagrad.graph.equations import Equation, Graph
from numbagrad.graph.passes.named_tasks import NamedTask
from numbagrad.graph.passes.packing import Packing
from numbagrad.graph.passes.simplify import without_common_subexpressions, without_dead_code, without_views
from numbagrad.graph.weights import PackedWeights, Packer, counts_all_writes
from numbagrad.ir.tasks import Buffer
from numbagrad.ops.copies import copying


class Frame:
    """The state of one run. Buffers that outlive a segment have a slot in `storages` and `addresses`."""

    __slots__ = ("addresses", "numbers", "storages", "unplaced")

    def __init__(self, storages: list[Any], addresses: list[Any], numbers: dict[int, Any]) -> None:
        self.storages, self.addresses, self.numbers = storages, addresses, numbers
        self.unplaced: dict[Ref, Array] = {}  # values whose layouts only this run knows


class NativeCall:
    """Fused kernels, run by one call."""

    def __init__(
        self, named_tasks: Sequence[NamedTask], segment: segments.Segment, slots: dict[Buffer, int], shared: set[Buffer]
    ) -> None:
        """Gives a slot to each buffer of `shared` that has none, even if it is empty, and so no task touches it."""
        self.named_tasks, scalars = named_tasks, segment.scalars
        touched = dict.fromkeys(buffer for named in named_tasks for buffer in (*named.reads, *named.writes))
        self.made = [buffer for buffer in touched | dict.fromkeys(shared) if buffer in shared and buffer not in slots]
        slots.update(zip(self.made, itertools.count(len(slots))))
        arrays, words = [b for b in touched if b in slots], [b for b in touched if b in scalars]
        words.sort(key=lambda buffer: type(scalars[buffer].value) is Deferred)
        tasks = [("+".join(named.names), named.task) for named in named_tasks]
        layouts = {buffer: scalars[buffer]._layout for buffer in words}
        refs = (ref for equation in segment.equations for ref in (*equation.arrays, *equation.made))
        footprint = targets.Footprint(refs, set(self.made), (b for named in named_tasks for b in named.writes))
        self.schedule = targets.schedule(tasks, [*arrays, *words], layouts, footprint, segment.device)
        self._launch = self.schedule.launcher()
        self._allocators = [targets.allocator(buffer.nbytes, segment.device) for buffer in self.made]
        self._slots = [slots[buffer] for buffer in arrays]
        self._scalars = [scalars[buffer] for buffer in words]  # which keep the memory of complex ones alive
        self._literals = [each._address for each in self._scalars if type(each.value) is not Deferred]
        self._deferred = tuple([each.value for each in self._scalars if type(each.value) is Deferred])

    def __call__(self, frame: Frame) -> None:
        addresses = frame.addresses
        for allocate in self._allocators:
            storage = allocate()
            frame.storages.append(storage)
            addresses.append(storage.address)
        numbers = resolve(self._deferred, frame.numbers) if self._deferred else ()
        words = (*[addresses[slot] for slot in self._slots], *self._literals, *numbers)
        if (timer := modes.kernel_timer) is None:
            self._launch(*words)
            return
        for (name, _), run in zip(self.schedule.tasks, self.schedule.one_by_one(*words), strict=False):
            timer(name, run)


class HostStep:
    """One operator, run eagerly, now that its sizes are known."""

    def __init__(self, equation: Equation, slots: dict[Buffer, int]) -> None:
        self.equation, self._found_sizes = equation, equation.found_sizes
        self._operands = [fetcher(each, slots) for each in equation.operands]
        self._results = [] if equation.operator.writes else equation.made
        for result in self._results:
            if result.layout.placement is Placement.TRACED:
                slots[result.buffer] = len(slots)

    def __call__(self, frame: Frame) -> None:
        operator, parameters = self.equation.operator, resolve(self.equation.parameters, frame.numbers)
        out = execute_timed(operator, tuple([operand(fetch(frame)) for fetch in self._operands]), parameters)
        arrays = out if operator.has_several_results else (out,)
        for number, axis, size in self._found_sizes:
            frame.numbers[id(size)] = arrays[number].shape[axis]
        for result, x in zip(self._results, arrays, strict=False):
            if result.layout.placement is Placement.TRACED:
                x = x if x._layout.is_contiguous else execute(*copying(x))
                frame.storages.append(x._storage)
                frame.addresses.append(x._address)
            else:
                frame.unplaced[result] = x


def fetcher(value: Any, slots: dict[Buffer, int]) -> Callable[[Frame], Any]:
    """A function that finds a value of the graph in a frame."""
    if not isinstance(value, Ref):
        number = value.value if isinstance(value, Weak) else value
        return lambda frame: resolve(number, frame.numbers)
    if value.layout.placement is Placement.UNKNOWN:
        return lambda frame: frame.unplaced[value]
    layout, slot, offset = value.layout.placed(Placement.REAL), slots[value.buffer], value.offset
    return lambda frame: make(layout, frame.storages[slot], frame.addresses[slot] + offset)


def _buffers(equations: Iterable[Equation]) -> set[Buffer]:
    return {ref.buffer for equation in equations for ref in (*equation.arrays, *equation.made)}


def _runner(equation: Equation) -> str:
    if equation.on_host:
        return "host"
    return device if is_gpu(device := equation.device) else "cpu"


def _with_reports_put_off(equations: Iterable[Equation]) -> Iterator[Equation]:
    """Until the next host step or the end, so that they split no native call."""
    waiting: list[Equation] = []
    for equation in equations:
        if is_report(equation):
            waiting.append(equation)
            continue
        if equation.on_host:
            yield from waiting
            waiting = []
        yield equation
    yield from waiting


def _written_slots(equations: Iterable[Equation], inputs: dict[Buffer, int]) -> list[int]:
    """The inputs that these write to, but for effects and branches with such, which count what they really write."""
    certain = [each for each in equations if not (each.on_host and each.operator.has_effects)]
    written = [ref.buffer for each in certain for ref in each.written]
    return [inputs[buffer] for buffer in dict.fromkeys(written) if buffer in inputs]


def _lowered(
    graph: Graph, weights: Collection[Buffer]
) -> Iterator[tuple[list[Equation], segments.Segment | None, set[Buffer]]]:
    """Each run of host steps, or of one target's with their segment; and its buffers that matter later."""
    runs = [list(equations) for _, equations in itertools.groupby(_with_reports_put_off(graph.equations), _runner)]
    last_use = {buffer: number for number, run in enumerate(runs) for buffer in _buffers(run)}
    inputs, written = {ref.buffer for ref in graph.inputs}, graph.written
    last_use |= dict.fromkeys(inputs | graph.returned, len(runs))
    for number, run in enumerate(runs):
        kept = {buffer for buffer in _buffers(run) if last_use[buffer] > number}
        segment = (
            None if run[0].on_host else segments.lower_segment(run, kept, inputs, graph.constants, written, weights)
        )
        yield run, segment, kept


def _weights(graph: Graph, captured: Iterable[tuple[Ref, Array]]) -> set[Buffer]:
    """Those inputs that cannot change during a run, or unseen between two. An effect may write to any."""
    if any(isinstance(each.operator, Effect) and not is_report(each) for each in graph.equations):
        return set()
    handed_out = _buffers(each for each in graph.equations if each.on_host)  # perhaps to a user's kernel
    return {ref.buffer for ref, x in captured if counts_all_writes(x._storage)} - graph.written - handed_out


def _packer(packing: Packing, segment: segments.Segment) -> Callable[[Storage, int], Storage]:
    @cache
    def planned() -> NativeCall:
        """Not needed if another trace has made the panels."""
        return NativeCall(packing.tasks, segment, {packing.source: 0}, {packing.panels})

    def pack(storage: Storage, address: int) -> Storage:
        planned()(frame := Frame([storage], [address], {}))
        return frame.storages[-1]

    return pack


class Executable:
    def __init__(self, graph: Graph, captured: Sequence[Array], packs_weights: bool = False) -> None:
        """`captured` are the graph's last inputs, of which the constants are worked on here, once.

        If it `packs_weights`, it expects the others to change seldom.
        """
        graph = without_dead_code(without_common_subexpressions(without_views(graph)), graph.inputs)
        inputs = {ref.buffer: slot for slot, ref in enumerate(graph.inputs)}
        slots = dict(inputs)
        self._numbers = graph.numbers
        pairs = zip(graph.inputs[::-1], captured[::-1] if packs_weights else (), strict=False)
        runs = list(_lowered(graph, _weights(graph, pairs)))

        arguments = [None] * (len(graph.inputs) - len(captured))
        frame = Frame([*arguments, *(x._storage for x in captured)], [*arguments, *(x._address for x in captured)], {})
        self.preludes = []
        for _, segment, _ in runs:
            if segment is not None and segment.once:
                needed = {buffer for named in segment.always for buffer in named.reads}
                needed &= {buffer for named in segment.once for buffer in named.writes}
                self.preludes.append(NativeCall(segment.once, segment, slots, needed))
                self.preludes[-1](frame)
        self._storages: list[Storage] = frame.storages[len(graph.inputs) :]
        self._addresses: list[int] = frame.addresses[len(graph.inputs) :]

        packings = [(each, segment) for _, segment, _ in runs if segment is not None for each in segment.packings]
        slots.update(zip([each.panels for each, _ in packings], itertools.count(len(slots))))
        packers = [Packer(inputs[each.source], each.recipe, _packer(each, segment)) for each, segment in packings]
        self._weights = PackedWeights(packers) if packers else None
        if packers:
            self._without_packing = cache(partial(Executable, graph, captured))

        self.steps: list[NativeCall | HostStep] = []
        written: list[list[int]] = []
        for run, segment, kept in runs:
            if segment is not None:
                self.steps.append(NativeCall(segment.always, segment, slots, kept))
                written.append(_written_slots(run, inputs))
            else:
                self.steps += [HostStep(equation, slots) for equation in run]
                written += [_written_slots([equation], inputs) for equation in run]
        self._program = list(zip(self.steps, written, strict=True))
        self._outputs = [fetcher(output, slots) for output in graph.outputs]

    def __call__(self, arrays: Sequence[Array], numbers: Sequence[Any]) -> list[Any]:
        """On the graph's inputs and numbers."""
        storages = [x._storage for x in arrays] + self._storages
        values = dict(zip(map(id, self._numbers), numbers, strict=True)) if numbers else {}
        frame = Frame(storages, [x._address for x in arrays] + self._addresses, values)
        if self._weights is not None:
            if (panels := self._weights.panels(arrays)) is None:
                return self._without_packing()(arrays, numbers)
            storages += panels
            frame.addresses += [each.address for each in panels]
        for step, written in self._program:
            for slot in written:  # not sooner: by these counts an effect tells which gradients are fresh
                storages[slot].version += 1
            try:
                step(frame)
            finally:  # as in `execute`
                for slot in written:
                    storages[slot].version += 1
        return [fetch(frame) for fetch in self._outputs]
