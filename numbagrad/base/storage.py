"""Memory: the block behind an array and all its views, and the pool that recycles blocks."""

from __future__ import annotations

import gc
import os
import weakref
from collections import deque
from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

if TYPE_CHECKING:
    from numbagrad.base.lookup import GradientStatus, WriteLog

MemoryBlock = tuple[Any, int]  # what owns the memory, and an aligned address in it
Made = TypeVar("Made")

_ALIGNMENT = 64
_SMALL = 1 << 20  # up to here each size has its own free list
_KEPT_PER_SIZE, _KEPT_BYTES_PER_SIZE = 256, 8 << 20
_KEPT_LARGE_BYTES = 512 << 20


class Storage:
    """`version` counts writes, so that backward can tell whether what it saved is still intact."""

    __slots__ = ("__weakref__", "address", "before_joining", "era", "gradient_status", "log", "owner", "version")

    address: int
    owner: Any  # keeps the memory alive
    version: int
    era: int  # in which it was made
    log: WriteLog | None  # of the writes that a tape has recorded
    gradient_status: GradientStatus | None  # only of a parameter's gradient
    before_joining: tuple[Any, int, int]  # only of a StoragePart: its owner and version, and the version of the whole

    @classmethod
    def at(cls, address: int, owner: Any) -> Self:
        storage = cls()
        storage.address, storage.version, storage.owner, storage.era, storage.log = address, 0, owner, _era, None
        storage.gradient_status = None
        return storage


def _of_the_whole(name: str) -> Any:
    return property(lambda part: getattr(part.whole(), name), lambda part, value: setattr(part.whole(), name, value))


class StoragePart(Storage):
    """What a Storage becomes when it turns out to overlap another, which is then its `owner`.

    The arrays in it cannot be found and given the other, so it passes on all that concerns writes.
    """

    __slots__ = ()

    era, log = _of_the_whole("era"), _of_the_whole("log")

    def whole(self) -> Storage:
        storage = self.owner
        while type(storage) is StoragePart:
            storage = storage.owner
        return storage

    @property
    def version(self) -> int:
        """Its own until the next write, since to join changes no values. The whole's is never lower."""
        parts: list[Storage] = [self]
        while type(owner := parts[-1].owner) is StoragePart:
            parts.append(owner)
        version: int = owner.version
        for part in reversed(parts):
            _, own, of_owner = part.before_joining
            version = own if version == of_owner else version
        return version

    @version.setter
    def version(self, version: int) -> None:
        self.whole().version += version - self.version


def join(part: Storage, whole: Storage) -> None:
    """Each goes on keeping its own memory alive."""
    whole.era = min(whole.era, part.era)
    part.before_joining = part.owner, part.version, whole.version
    part.owner, part.log, part.__class__ = whole, None, StoragePart


# Each recording begins an era, and so can tell its own memory from its caller's. These two come before all others.
PARAMETER_ERA, FOREIGN_ERA = -1, 0
_era = 1


def next_era() -> int:
    global _era
    _era += 1
    return _era


class Lease(weakref.ref[Storage]):
    """Carries a block back to the pool when its Storage dies.

    The callback for a small block is the free list's own `append`. Unlike a `__del__` method that
    runs no Python code, so it is quick, safe between threads, and cannot swallow a Ctrl-C.
    """

    __slots__ = ("block",)

    block: MemoryBlock


def size_class(nbytes: int) -> int:
    """The size of the block for `nbytes`. There are four per power of two."""
    if nbytes >= 1 << 62:
        raise MemoryError(f"cannot allocate {nbytes} bytes")
    step = max(_ALIGNMENT, 1 << max(0, nbytes.bit_length() - 3))
    return max(1, -(-nbytes // step)) * step


def leasing(
    free: deque[Lease], take_new: Callable[[], MemoryBlock], give_back: Callable[[Lease], None]
) -> Callable[[], Storage]:
    def allocate() -> Storage:
        try:
            block = free.pop().block
        except IndexError:
            block = take_new()
        storage = Storage()
        storage.address = block[1]
        storage.version, storage.era = 0, _era
        storage.log = storage.gradient_status = None
        lease = storage.owner = Lease(storage, give_back)
        lease.block = block
        return storage

    return allocate


def allocator(nbytes: int) -> Callable[[], Storage]:
    """A function that returns new Storage of at least `nbytes` on the host, not initialized."""
    return _allocator(size_class(nbytes))


@cache
def _allocator(size: int) -> Callable[[], Storage]:
    free: deque[Lease] = deque(maxlen=min(_KEPT_PER_SIZE, _KEPT_BYTES_PER_SIZE // size))
    if size <= _SMALL:
        _small.append(free)
        return leasing(free, partial(_new_block, size), free.append)
    return leasing(free, partial(_take_large, size), _give_back_large)


def _new_block(size: int) -> MemoryBlock:
    memory = making_room(np.empty, size + _ALIGNMENT, np.uint8)  # NumPy asks for huge pages where they help
    return memory, memory.__array_interface__["data"][0] + _ALIGNMENT - 1 & -_ALIGNMENT


_small: list[deque[Lease]] = []  # the free list of each size
# Free large blocks by address, least recently used first. Leases come back at any moment and on any
# thread, so nothing here takes a lock: whoever pops a block has it.
_large: dict[int, MemoryBlock] = {}
if hasattr(os, "register_at_fork"):  # to copy their pages on write takes longer than to get new ones
    os.register_at_fork(before=_large.clear)


def _give_back_large(lease: Lease) -> None:
    _large[lease.block[1]] = lease.block
    room = _KEPT_LARGE_BYTES
    for memory, address in reversed(_large.copy().values()):
        if memory.size <= room:
            room -= memory.size
        else:
            _large.pop(address, None)


def _take_large(size: int) -> MemoryBlock:
    for memory, address in reversed(_large.copy().values()):
        if memory.size == size + _ALIGNMENT and (block := _large.pop(address, None)):
            return block
    return _new_block(size)


def release_free_blocks() -> None:
    gc.collect()  # for arrays in cycles
    _large.clear()
    for free in _small:
        free.clear()


def making_room(create: Callable[..., Made], /, *arguments: Any) -> Made:
    """`create(*arguments)`. If the host has no memory for that, it gets a second try, with all that the pool held."""
    try:
        return create(*arguments)
    except MemoryError:
        pass  # to leave the handler drops the traceback, and so what the first try had made
    release_free_blocks()
    return create(*arguments)


# What must live as long as some memory does, because a number in that stands for it. Copies pass it on.
attachments: weakref.WeakKeyDictionary[Storage, list[Any]] = weakref.WeakKeyDictionary()

# NumPy's memory that operators were given as it is. The caller never asked to share it, and may well use it again.
borrowed: weakref.WeakSet[Storage] = weakref.WeakSet()
