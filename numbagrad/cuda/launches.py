"""A launch: one call that puts work in a stream, planned ahead, with placeholders for addresses and scalars."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from numbagrad.cuda import driver, loader
from numbagrad.cuda.driver import call
from numbagrad.cuda.gpu import Gpu
from numbagrad.cuda.intrinsics import BLOCK
from numbagrad.ir.tasks import Access, Buffer

Word = int | Access  # an Access stands for its buffer's word plus its offset
Places = Mapping[Buffer, tuple[int, int]]  # each buffer's slot, and its offset from the word in that slot
Enqueue = Callable[[list[int], int], None]  # takes the slots' words and a stream
_WAVES = 32  # blocks per processor. Beyond that, threads stride


class GpuLaunch(Protocol):
    @property
    def words(self) -> Sequence[Word]: ...

    def prepared(self, places: Places) -> Enqueue: ...


class KernelLaunch(NamedTuple):
    kernel: loader.GpuKernel
    blocks: int
    words: Sequence[Word]
    can_fail: bool = False

    def prepared(self, places: Places) -> Enqueue:
        """The function is called within `with gpu:`, so one thread at a time fills the parameters."""
        fixed = [word if isinstance(word, int) else word.offset for word in self.words]
        parameters = (ctypes.c_int64 * len(fixed))(*fixed)
        placeholders = [
            (k, places[word.buffer][0], places[word.buffer][1] + word.offset)
            for k, word in enumerate(self.words)
            if isinstance(word, Access) and word.buffer is not None
        ]
        size = ctypes.c_size_t(ctypes.sizeof(parameters))
        extra: Any = (ctypes.c_void_p * 5)(
            driver.CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT,
            ctypes.addressof(parameters),
            driver.CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT,
            ctypes.addressof(size),
            driver.CU_LAUNCH_PARAM_END_AS_INT,
        )
        extra.keeps_alive = size
        function, blocks = self.kernel.function, self.blocks

        def enqueue(slots: Sequence[int], stream: int) -> None:
            for position, slot, offset in placeholders:
                parameters[position] = slots[slot] + offset
            call.cuLaunchKernel(function, blocks, 1, 1, BLOCK, 1, 1, 0, stream, None, extra)

        return enqueue


def blocks_for(threads: int, gpu: Gpu) -> int:
    return min(-(-threads // BLOCK), _WAVES * gpu.processors)
