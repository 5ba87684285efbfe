"""The gradients of the arrays that a Function takes from its closure: counted or refused, and never lost.

Its `backward` may store them in `grad`, as a pass of its own does. It finds zeros there, and what it leaves is handed
to the engine like any other gradient, so that `grad_req` and `autograd.grad` mean what they always do.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from numbagrad.base.layout import ArraySpec
from numbagrad.base.lookup import ops
from numbagrad.base.storage import Storage
from numbagrad.core.arrays import Array, memory_of


class ClosedOver(NamedTuple):
    spec: ArraySpec
    buffer: Array | None  # its `grad`
    position: int | None  # among the arrays of the inputs, if it counts as one

    def gradient(self, label: str, versions: Mapping[Storage, int], returned: Sequence[Any]) -> Array | None:
        """What is to be added to the gradients that `backward` has `returned`."""
        _, buffer, position = self
        if position is not None and returned[position] is not None:
            return None
        if buffer is not None and buffer._storage.version != versions[memory_of(buffer)]:
            return buffer
        if position is None:
            raise self.error(label)
        return None

    def error(self, label: str) -> RuntimeError:
        return RuntimeError(
            f"{label}.forward uses a differentiated array ({self.spec}) that is none of its inputs, so backward gives "
            "it no gradient; pass it as an input and use that, or detach() it if it is meant as a constant"
        )


@contextmanager
def zeroed(buffers: Sequence[Array]) -> Iterator[dict[Storage, int]]:
    """Gives their counts of writes. Afterwards they get their values back."""
    earlier = [ops.copy(buffer) for buffer in buffers]
    try:
        for buffer in buffers:
            ops.assign(buffer, False)
        yield {memory_of(buffer): buffer._storage.version for buffer in buffers}
    finally:
        for buffer, values in zip(buffers, earlier, strict=True):
            ops.assign(buffer, values)
