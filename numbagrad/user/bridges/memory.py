"""Arrays on their way in and out. They are not copied, unless one side could then spoil what the other holds."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from numbagrad import ops
from numbagrad.base import dtypes
from numbagrad.base.layout import ArraySpec, Layout
from numbagrad.base.storage import FOREIGN_ERA
from numbagrad.core.arrays import Array, make, memory_of, with_node
from numbagrad.core.dispatch import execute, unintercepted
from numbagrad.ops.copies import copying
from numbagrad.ops.interchange import NumPyArray, can_share, on_host
from numbagrad.ops.sharing import Loan


def on_loan(data: NumPyArray | Array) -> Array:
    """An array over the other library's memory, to which nothing can be written."""
    if isinstance(data, Array):
        layout, address = data._layout, data._address
    elif can_share(data):
        layout = Layout(ArraySpec(data.shape, dtypes.as_dtype(data.dtype), "cpu"), data.strides)
        address = data.__array_interface__["data"][0]
    else:
        return ops.array(data, device="cpu")
    storage = Loan.at(address, [data])
    storage.era = FOREIGN_ERA
    return make(layout, storage, address)


def given_away(arrays: list[Array]) -> list[Array]:
    """Contiguous arrays with these values, which the other library may keep and write to. It empties `arrays`."""
    handles = [with_node(x, None) for x in arrays]
    arrays.clear()
    for k, x in enumerate(handles):
        if _is_free(x):
            x._storage.log = None  # or the other library's array would keep the tape alive
        else:
            handles[k] = execute(*copying(x))
    return handles


def are_same(arrays: Sequence[Array], others: Sequence[Array]) -> bool:
    """Bit for bit."""
    with unintercepted():
        return all(on_host(a).tobytes() == on_host(b).tobytes() for a, b in zip(arrays, others, strict=True))


def _is_free(x: Array) -> bool:
    """Whether it fills memory of ours from its start, and no tape, closure or other result has that memory too."""
    return (
        sys.getrefcount(x._storage) == 2  # those of `x` and of this call: every view holds the Storage
        and x._storage.era != FOREIGN_ERA
        and memory_of(x) is x._storage
        and x._address == x._storage.address
        and x._layout.is_contiguous
        and x._layout.is_writable
    )
