"""Memory that comes from another library: when it overlaps what arrays already lie in, and when it is only lent."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from operator import attrgetter, itemgetter
from weakref import ref

from numbagrad.autograd.writes import WriteLog
from numbagrad.base.locks import fork_safe_lock
from numbagrad.base.storage import Storage, join
from numbagrad.core.arrays import Array, addresses, memory_of

_FEW = 64
_LOW, _HIGH = itemgetter(0), itemgetter(1)


class Loan(Storage):
    """Another library's memory, which may only be read. Each write is counted before it is made, and so refused here.

    Its arrays count as writable, so that `+=` is refused too, where it would quietly replace a read-only array.
    """

    __slots__ = ()

    @property
    def version(self) -> int:
        return 0

    @version.setter
    def version(self, version: int) -> None:
        if version:
            raise ValueError("this array lies in memory that another library has lent, which is read-only")


class _KnownMemory:
    """The ranges of addresses that other libraries know of, in order and disjoint, each with its Storage."""

    def __init__(self) -> None:
        self.lock = fork_safe_lock()
        # A Storage can die at any moment, so its range is dropped only when it is met, or in a sweep.
        self._ranges: list[tuple[int, int, ref[Storage]]] = []
        self._next_sweep = _FEW

    def add(self, storage: Storage, low: int, high: int) -> None:
        first = bisect_right(self._ranges, low, key=_HIGH)
        for start, end, reference in self._ranges[first : first + 1]:
            if start <= low and high <= end and reference() is storage:  # known already, as it mostly is
                return
        stop = bisect_left(self._ranges, high, first, key=_LOW)
        met: dict[Storage, None] = {}
        for start, end, reference in self._ranges[first:stop]:
            if (other := reference()) is not None:
                low, high, met[other] = min(low, start), max(high, end), None
        if met:
            storage = _joined(list(met | {storage: None}))
        self._ranges[first:stop] = [(low, high, ref(storage))]
        if len(self._ranges) > self._next_sweep:
            self._ranges = [each for each in self._ranges if each[2]() is not None]
            self._next_sweep = _FEW + 2 * len(self._ranges)


def _joined(storages: list[Storage]) -> Storage:
    """Makes them parts of the one that has counted most writes, so that no count has to fall."""
    whole = max(storages, key=attrgetter("version"))
    if logs := [each.log for each in storages if each.log is not None]:
        whole.log = logs[0] if len(logs) == 1 else WriteLog.merged(logs)
    for each in storages:
        if each is not whole:
            join(each, whole)
    return whole


_known = _KnownMemory()


def make_known(x: Array) -> None:
    """For an array that goes to another library, or comes from one. All that overlap then count writes together."""
    low, high = addresses(x)
    if low < high and type(x._storage) is not Loan:  # which has no writes to count
        with _known.lock:
            memory = memory_of(x)  # its own address is in each of its ranges, which so stay one
            _known.add(memory, min(low, memory.address), max(high, memory.address + 1))
