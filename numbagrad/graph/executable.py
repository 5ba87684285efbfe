"""A graph made ready to run: native segments, with host steps between them where sizes depend on data."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any

from numbagrad.base.deferred import Deferred, resolve
from numbagrad.base.layout import Placement, is_gpu
from numbagrad.base.storage import Storage
from numbagrad.core import targets
from numbagrad.core.arrays import Array, make
from numbagrad.core.dispatch import execute
from numbagrad.core.operands import Ref, Weak, operand
from numbagrad.graph import segments
from numbagrad.graph.nodes import Graph, Node
from numbagrad.graph.passes.named_tasks import NamedTask
from numbagrad.graph.passes.simplify import remove_dead_code, share_common_subexpressions
from numbagrad.ir.tasks import Buffer
from numbagrad.ops.copies import copying

# While there is one, each kernel is run through it: `timer(name, run)`.
kernel_timer: ContextVar[Callable[[str, Callable[[], Any]], Any] | None] = ContextVar("kernel_timer", default=None)


class Frame:
    """The state of one run. Buffers that outlive a segment have a slot in `storages` and `addresses`."""

    __slots__ = ("addresses", "numbers", "storages", "unplaced")

    def __init__(self, storages: list[Any], addresses: list[Any], numbers: dict[int, Any]) -> None:
        self.storages, self.addresses, self.numbers = storages, addresses, numbers
        self.unplaced: dict[Ref, Array] = {}  # values whose layouts only this run knows


class Native:
    """Fused kernels, run by one call."""

    def __init__(
        self, works: Sequence[NamedTask], segment: segments.Segment, slots: dict[Buffer, int], shared: set[Buffer]
    ) -> None:
        """Gives a slot to each buffer of `shared` that it is the first to touch."""
        self.works, scalars = works, segment.scalars
        touched = dict.fromkeys(buffer for work in works for buffer in (*work.reads, *work.writes))
        self.made = [buffer for buffer in touched if buffer in shared and buffer not in slots]
        slots.update(zip(self.made, itertools.count(len(slots))))
        arrays, words = [b for b in touched if b in slots], [b for b in touched if b in scalars]
        words.sort(key=lambda buffer: type(scalars[buffer].value) is Deferred)
        tasks, layouts = [("+".join(work.names), work.task) for work in works], {b: scalars[b]._layout for b in words}
        self.schedule = targets.schedule(tasks, [*arrays, *words], layouts, segment.device)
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
        if (timer := kernel_timer.get()) is None:
            self._launch(*words)
            return
        for work, run in zip(self.works, self.schedule.one_by_one(*words), strict=False):
            timer("+".join(work.names), run)


class Host:
    """One operator, run eagerly, now that its sizes are known."""

    def __init__(self, node: Node, slots: dict[Buffer, int]) -> None:
        self.node, self._found_sizes = node, node.found_sizes
        self._operands = [fetcher(each, slots) for each in node.operands]
        self._is_placed = node.result.layout.placement is Placement.TRACED and not node.operator.writes
        if self._is_placed:
            slots[node.result.buffer] = len(slots)

    def __call__(self, frame: Frame) -> None:
        operator, _, parameters, result, _ = self.node
        operands = tuple([operand(fetch(frame)) for fetch in self._operands])
        run, timer = partial(execute, operator, operands, resolve(parameters, frame.numbers)), kernel_timer.get()
        out = run() if timer is None else timer(operator.label, run)
        for axis, size in self._found_sizes:
            frame.numbers[id(size)] = out.shape[axis]
        if self._is_placed:
            out = out if out._layout.is_contiguous else execute(*copying(out))
            frame.storages.append(out._storage)
            frame.addresses.append(out._address)
        elif not operator.writes:
            frame.unplaced[result] = out


def fetcher(value: Any, slots: dict[Buffer, int]) -> Callable[[Frame], Any]:
    """A function that finds a value of the graph in a frame."""
    if not isinstance(value, Ref):
        number = value.value if isinstance(value, Weak) else value
        return lambda frame: resolve(number, frame.numbers)
    if value.layout.placement is Placement.UNKNOWN:
        return lambda frame: frame.unplaced[value]
    layout, slot, offset = value.layout.placed(Placement.REAL), slots[value.buffer], value.offset
    return lambda frame: make(layout, frame.storages[slot], frame.addresses[slot] + offset)


def _buffers(nodes: Iterable[Node]) -> set[Buffer]:
    return {ref.buffer for node in nodes for ref in (*node.arrays, node.result)}


def _runner(node: Node) -> str:
    device = node.result.layout.spec.device
    return "host" if node.on_host else device if is_gpu(device) else "cpu"


def _lowered(graph: Graph) -> Iterator[tuple[segments.Segment | list[Node], set[Buffer]]]:
    """Each run of host nodes as it is, and of one target's as a segment; with its buffers that matter later."""
    runs = [list(nodes) for _, nodes in itertools.groupby(graph.nodes, _runner)]
    last_use = {buffer: number for number, nodes in enumerate(runs) for buffer in _buffers(nodes)}
    inputs, written = set(graph.inputs), graph.written
    last_use |= dict.fromkeys(inputs | graph.returned, len(runs))
    for number, nodes in enumerate(runs):
        kept = {buffer for buffer in _buffers(nodes) if last_use[buffer] > number}
        yield nodes if nodes[0].on_host else segments.lower(nodes, kept, inputs, graph.constants, written), kept


class Executable:
    def __init__(self, graph: Graph, captured: Sequence[Array]) -> None:
        """`captured` are the graph's last inputs. Constant work is done here."""
        share_common_subexpressions(graph)
        remove_dead_code(graph)
        written = graph.written
        self.written = [slot for slot, buffer in enumerate(graph.inputs) if buffer in written]
        touched = _buffers(graph.nodes) | graph.returned
        self.used = [slot for slot, buffer in enumerate(graph.inputs) if buffer in touched]
        runs = list(_lowered(graph))

        slots = {buffer: slot for slot, buffer in enumerate(graph.inputs)}
        arguments = [None] * (len(graph.inputs) - len(captured))
        frame = Frame([*arguments, *(x._storage for x in captured)], [*arguments, *(x._address for x in captured)], {})
        self.preludes = []
        for segment, _ in runs:
            if isinstance(segment, segments.Segment) and segment.once:
                needed = {buffer for work in segment.always for buffer in work.reads}
                self.preludes.append(Native(segment.once, segment, slots, needed))
                self.preludes[-1](frame)
        self._storages: list[Storage] = frame.storages[len(arguments) :]
        self._addresses: list[int] = frame.addresses[len(arguments) :]

        self.steps: list[Native | Host] = []
        for segment, kept in runs:
            if isinstance(segment, segments.Segment):
                self.steps.append(Native(segment.always, segment, slots, kept))
            else:
                self.steps += [Host(node, slots) for node in segment]
        self._outputs = [fetcher(output, slots) for output in graph.outputs]

    def __call__(self, arguments: Sequence[Array], numbers: dict[int, Any]) -> list[Any]:
        """`numbers` has the values of the graph's Deferred inputs, by `id`."""
        storages = [x._storage for x in arguments] + self._storages
        frame = Frame(storages, [x._address for x in arguments] + self._addresses, numbers)
        for slot in self.written:
            storages[slot].version += 1
        for step in self.steps:
            step(frame)
        return [fetch(frame) for fetch in self._outputs]
