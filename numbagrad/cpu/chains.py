"""Finds chains of tasks that can take turns on one piece of their data, which then stays in the cache.

The pieces depend on sizes and on the cache, never on the number of threads, as they decide the order of some sums.
"""

from __future__ import annotations

import math
from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, islice

from numbagrad.cpu.host import level2_cache_bytes
from numbagrad.cpu.prepacking import packed_for_pieces
from numbagrad.ir.accesses import buffers_of
from numbagrad.ir.cuts import Cut, Periods, Pieces, cuts_of
from numbagrad.ir.tasks import Access, Buffer, ControlFlow, Loop, Product, Task, Tiled

_Named = tuple[str, Task]
_LARGE = 1 << 15  # the elements of a task that may start a chain
_LONGEST, _MOST_PASSED = 128, 12  # tasks in a chain, and others between two of them
_FEWEST_PIECES, _ENOUGH_PIECES = 4, 16
_LONG_SUM, _FEW_SUMS, _MOST_CHUNKS = 1 << 13, 1 << 12, 1 << 10
_MOST_GROWTH = 2  # of the memory that its temporaries need
_ALIGNMENT = 48  # whole vectors, and whole strips of a product


class _Step:
    def __init__(self, name: str, task: Task) -> None:
        self.name, self.task = name, task
        self.reads, self.writes = buffers_of(task)
        self.buffers = self.reads | self.writes

    @cached_property
    def packed(self) -> tuple[list[Loop], Task]:
        """What must run ahead of a chain that has it, and its task within that."""
        return packed_for_pieces(self.task) if isinstance(self.task, Product) else ([], self.task)

    @cached_property
    def cuts(self) -> list[Cut]:
        cuts = cuts_of(self.packed[1])
        for cut in cuts:  # the chain must not write what is packed ahead of it
            cut.periods.update(dict.fromkeys(buffer for loop in self.packed[0] for buffer in buffers_of(loop)[0]))
        return [cut for cut in cuts if cut.fixed <= level2_cache_bytes() // 4]

    def conflicts_with(self, reads: set[Buffer], writes: set[Buffer]) -> bool:
        return not (writes.isdisjoint(self.buffers) and reads.isdisjoint(self.writes))


class _Chain:
    """Tasks that do not fit are moved `before` it or `after` it."""

    def __init__(self, first: _Step, cut: Cut) -> None:
        self.members: list[tuple[_Step, Cut]] = []
        self.before: list[_Step] = []
        self.after: list[_Step] = []
        self.count, self.periods, self.written = cut.extent, Periods(), set[Buffer]()
        self.moving: dict[Buffer, int] = {}
        self._later_reads, self._later_writes = set[Buffer](), set[Buffer]()
        self._in_order = [first]
        self._add(first, cut, 0)

    def _add(self, step: _Step, cut: Cut, position: int) -> None:
        self.members.insert(position, (step, cut))
        self.count = math.gcd(self.count, cut.extent)
        for buffer, period in cut.periods.items():
            self.periods[buffer] = period if self.periods.get(buffer, period) == period else None
        self.written |= cut.written
        self.moving |= cut.moving
        if cut.is_reduced:  # its second step comes after the chain
            self._later_reads |= step.reads
            self._later_writes |= step.writes - cut.written

    def _fitting(self, step: _Step) -> Cut | None:
        for cut in step.cuts:
            shared = {buffer: period for buffer, period in cut.periods.items() if buffer in self.periods}
            agreed = {buffer for buffer, period in shared.items() if period and period == self.periods[buffer]}
            count = math.gcd(self.count, cut.extent)
            if (
                agreed
                and all(each in agreed for each in shared if each in self.written or each in cut.written)
                and cut.extent >= min(self.count, _FEWEST_PIECES) * cut.shortest
                and (count == self.count or count >= 2 * _FEWEST_PIECES)
            ):
                return cut
        return None

    def join(self, step: _Step) -> bool:
        cut = None if step.conflicts_with(self._later_reads, self._later_writes) else self._fitting(step)
        if cut is not None:
            self._add(step, cut, len(self.members))
        return cut is not None

    def grow(self, steps: Iterable[_Step], inputs: Collection[Buffer]) -> None:
        moved, passed = (0, 0), 0
        for step in steps:
            if _stays(step, inputs) or passed > _MOST_PASSED or len(self.members) == _LONGEST:
                break
            self._in_order.append(step)
            if self.join(step):
                moved, passed = (len(self.before), len(self.after)), 0
                continue
            passed += 1
            reads = self._later_reads | self.periods.keys()
            if step.conflicts_with(reads, self._later_writes | self.written):
                self.after.append(step)
                self._later_reads |= step.reads
                self._later_writes |= step.writes
            else:
                self.before.append(step)
        del self.before[moved[0] :], self.after[moved[1] :]  # what follows the last member stays where it is
        self._take_in_sources()

    def _take_in_sources(self) -> None:
        """Those that shared nothing with it when their turn came, as the zeros that a later member adds to."""
        reads, writes = set[Buffer](), set[Buffer]()
        for step in self.before[::-1]:
            cut = None if step.conflicts_with(reads, writes) else self._fitting(step)
            if cut is None or cut.is_reduced:
                reads, writes = reads | step.reads, writes | step.writes
            else:
                self.before.remove(step)
                self._add(step, cut, 0)

    @property
    def saved(self) -> int:
        """The bytes that it finds in the cache."""
        return sum(sum(cut.moving.values()) for _, cut in self.members) - sum(self.moving.values())

    @property
    def footprint(self) -> int:
        """The bytes that should fit the cache if it were a single piece."""
        return max(sum(self.moving.values()) // 8, *(sum(cut.moving.values()) for _, cut in self.members))

    def units(self) -> int:
        """How many of `count` make a piece."""
        fitting = self.count * level2_cache_bytes() // (2 * self.footprint)
        fewest = max(-(-cut.shortest * self.count // cut.extent) for _, cut in self.members)
        units = -(-self.count // -(-self.count // max(fewest, min(fitting, self.count // _ENOUGH_PIECES))))
        return -(-units // _ALIGNMENT) * _ALIGNMENT if units > 2 * _ALIGNMENT else units

    def tiled(self, needed: Collection[Buffer]) -> tuple[Tiled, list[_Step]]:
        """With the steps that combine its partial results. Buffers that are not `needed` outside it shrink."""
        private = {each: period for each in self.written if each not in needed and (period := self.periods[each])}
        pieces, whole, last, after = Pieces(self.count, self.units(), private), [], [], []
        for step, cut in self.members:
            in_whole, in_last, combining = pieces.tasks(cut)
            whole.append((step.name, in_whole))
            last.append((step.name, in_last))
            after += [_Step(step.name, task) for task in combining]
        return Tiled((pieces.number,), pieces.views, whole, last if self.count % pieces.units else whole), after

    def _piles_up(self, needed: Collection[Buffer], users: Counter[Buffer]) -> bool:
        """Whether temporaries that it shares with the tasks that it moves came and went in turn, and no longer can."""
        span = self._in_order[: len(self.members) + len(self.before) + len(self.after)]
        nearby = Counter(buffer for step in span for buffer in step.buffers)
        held = {buffer for buffer in needed if nearby[buffer] == users[buffer]}
        before = max(accumulate(_changes(span, held)), default=0)
        return sum(buffer.nbytes for buffer in held) > _MOST_GROWTH * max(before, level2_cache_bytes())

    def as_steps(self, users: Counter[Buffer]) -> list[_Step]:
        """None at all if its pieces would be too few or too large. `users` counts those of each buffer."""
        within = Counter(buffer for step, _ in self.members for buffer in step.buffers)
        needed = {buffer for buffer, count in within.items() if count < users[buffer]}
        if self._piles_up(needed, users):
            return []
        tiled, combining = self.tiled(needed)
        if read_later := {buffer for step in combining for buffer in step.reads & self.written} - needed:
            tiled, combining = self.tiled(needed | read_later)
        is_coarse = self.count < _ENOUGH_PIECES or 2 * self.footprint > self.count * level2_cache_bytes()
        if is_coarse and tiled.shape == (self.count,) and not combining:
            tiled = _cut_again(tiled)
        pieces = math.prod(tiled.shape)
        if pieces < _FEWEST_PIECES or self.footprint > 4 * pieces * level2_cache_bytes():
            return []
        names = dict.fromkeys(name for step, _ in self.members for name in step.name.split("+"))
        packing = [_Step(step.name, loop) for step, _ in self.members for loop in step.packed[0]]
        return [*packing, _Step("+".join(names), tiled), *combining]


def _changes(steps: Sequence[_Step], buffers: set[Buffer]) -> Iterator[int]:
    """The bytes of these that each step is the first to use, and then, negated, those that it is the last to use."""
    last, seen = {buffer: step for step in steps for buffer in step.buffers & buffers}, set[Buffer]()
    for step in steps:
        own = step.buffers & buffers
        yield sum(buffer.nbytes for buffer in own - seen)
        yield -sum(buffer.nbytes for buffer in own if last[buffer] is step)
        seen |= own


def _stays(step: _Step, inputs: Collection[Buffer]) -> bool:
    """An input may overlap another buffer, and a write to it must keep its place among the checks."""
    return isinstance(step.task, ControlFlow | Tiled) or any(buffer in inputs for buffer in step.writes)


def _is_large(task: Task) -> bool:
    return math.prod(task.shape) * (task.depth if isinstance(task, Product) else 1) >= _LARGE


def chained(tasks: Sequence[_Named], inputs: Collection[Buffer], results: Collection[Buffer]) -> Sequence[_Named]:
    """The same work, with a `Tiled` for each chain that is worth one. All other buffers are temporaries."""
    if not any(_is_large(task) for _, task in tasks):
        return tasks
    waiting, done = deque(_Step(*each) for each in tasks), list[_Named]()
    users = Counter([*inputs, *results, *(buffer for step in waiting for buffer in step.buffers)])
    while waiting:
        first = waiting.popleft()
        for chain in _chains_from(first, waiting, inputs):
            if steps := chain.as_steps(users):
                for _ in range(len(chain.members) + len(chain.before) + len(chain.after) - 1):
                    waiting.popleft()
                waiting.extendleft([*chain.before, *steps, *chain.after][::-1])
                users.update(buffer for step in steps for buffer in step.buffers)
                break
        else:
            done += _in_chunks(first.name, first.task)
    return done


def _chains_from(first: _Step, following: deque[_Step], inputs: Collection[Buffer]) -> list[_Chain]:
    """One for each way to cut `first`, if it is worthwhile; the best first."""
    if not (following and _is_large(first.task)) or _stays(first, inputs):
        return []
    chains = [_Chain(first, cut) for cut in first.cuts]
    for chain in chains:
        chain.grow(islice(following, 2 * _LONGEST), inputs)
    return sorted(filter(_is_worthwhile, chains), key=lambda chain: -chain.saved)


def _is_worthwhile(chain: _Chain) -> bool:
    total = sum(chain.moving.values())
    return total >= 2 * level2_cache_bytes() and 4 * chain.saved >= total


def _cut_again(outer: Tiled) -> Tiled:
    """Along a second axis, as attention is by samples and by heads, if all its tasks allow that."""
    first, *others = [_Step(*each) for each in outer.steps]
    for cut in first.cuts:
        chain = _Chain(first, cut)
        chain.grow(others, ())
        if len(chain.members) <= len(others) or any(step.packed[0] for step, _ in chain.members):
            continue
        inner, combining = chain.tiled(outer.views)
        if not combining:
            places = {view: (outer.views.get(each.buffer or view), each) for view, each in inner.views.items()}
            views = {
                view: Access(place.buffer, 0, place.strides + each.strides) if place else each
                for view, (place, each) in places.items()
            }
            return Tiled(outer.shape + inner.shape, views, inner.steps, inner.last_steps)
    return outer


def _in_chunks(name: str, task: Task) -> list[_Named]:
    """A few long sums, as in the Gram matrix of a tall one, are cut up: threads can share them, and they round less."""
    if isinstance(task, Product) and task.depth >= _LONG_SUM:
        sums = math.prod(task.shape)
        is_few = sums <= _FEW_SUMS and task.depth * sums >= _LONG_SUM << 10
        for cut in cuts_of(task) if is_few or min(task.shape[-2:]) <= 8 else ():
            if cut.is_reduced:
                pieces = Pieces(task.depth, max(_LONG_SUM // 2, task.depth // _MOST_CHUNKS), {})
                whole, last, combining = pieces.tasks(cut)
                tiled = Tiled((pieces.number,), pieces.views, [(name, whole)], [(name, last)])
                return [(name, each) for each in (tiled, *combining)]
    return [(name, task)]
