"""A GPU's memory: free lists by size, over the driver's stream-ordered allocator.

All our work is in one stream, so a block can be handed out again at once: whatever still uses it
comes earlier in that stream.
"""

from __future__ import annotations

import gc
from collections import deque
from collections.abc import Callable
from typing import Protocol, Self

from numbagrad.base.storage import Lease, Storage, leasing, size_class
from numbagrad.cuda import driver
from numbagrad.cuda.driver import call, returned


class PoolOwner(Protocol):
    """What a pool needs of its Gpu."""

    name: str
    stream: int

    def __enter__(self) -> Self: ...

    def __exit__(self, *_: object) -> None: ...

    def memory(self) -> tuple[int, int]: ...

    def release_retired(self) -> None: ...


class MemoryPool:
    def __init__(self, gpu: PoolOwner, driver_pool: int) -> None:
        self._gpu, self._driver_pool = gpu, driver_pool
        self._free: dict[tuple[int, str], deque[Lease]] = {}
        self.held_bytes = 0  # in use, or in the free lists

    def allocator(self, nbytes: int, purpose: str = "array") -> Callable[[], Storage]:
        """Blocks are reused for the same purpose only. So a workspace keeps its address, and its graphs hold."""
        size = size_class(max(nbytes, 256))
        free = self._free.setdefault((size, purpose), deque())
        return leasing(free, lambda: (None, self._new_block(size)), free.append)

    @property
    def free_bytes(self) -> int:
        return sum(size * len(free) for (size, _), free in list(self._free.items()))

    def making_room(self, create: Callable[[], int]) -> int:
        """Whatever needs the GPU's memory gets a second try, with the reserve."""
        try:
            return create()
        except MemoryError:
            gc.collect()
            self.release_reserve()
            return create()

    def _new_block(self, size: int) -> int:
        with self._gpu as gpu:
            try:
                address = self.making_room(
                    lambda: returned(call.cuMemAllocAsync, size, gpu.stream, kind=driver.address)
                )
            except MemoryError:
                free, total = gpu.memory()
                raise MemoryError(
                    f"{gpu.name} has no room for {size:,} bytes: {free:,} of {total:,} are free, "
                    f"and numbagrad's arrays hold {self.held_bytes:,}"
                ) from None
            self.held_bytes += size
            return address

    def release_reserve(self) -> None:
        """Give the free blocks back to the system."""
        with self._gpu as gpu:
            gpu.release_retired()
            for (size, _), free in list(self._free.items()):
                while free:
                    try:
                        address = free.pop().block[1]
                    except IndexError:  # another thread took it
                        break
                    call.cuMemFreeAsync(address, gpu.stream)
                    self.held_bytes -= size
            call.cuStreamSynchronize(gpu.stream)
            call.cuMemPoolTrimTo(self._driver_pool, 0)
