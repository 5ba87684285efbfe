"""`mxnet.io.utils`: named arrays, as NDArrayIter and the iterators that programs model on it hold them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from numbagrad import ops
from numbagrad.core.arrays import Array
from numbagrad.mxnet.base import not_supported
from numbagrad.mxnet.dialects import ND, plain
from numbagrad.mxnet.unsupported import SPARSE

Named = Sequence[tuple[str, Any]]


def _init_data(data: Any, allow_empty: bool, default_name: str) -> list[tuple[str, Any]]:
    """In the order of their names. As in `nd.array`, NumPy's data becomes float32."""
    if not isinstance(data, Mapping):
        listed = [] if data is None else data if isinstance(data, list) else [data]
        data = {default_name if len(listed) == 1 else f"_{k}_{default_name}": x for k, x in enumerate(listed)}
    if not (data or allow_empty):
        raise ValueError(f"no arrays were given for {default_name!r}")
    if any(type(x).__module__.startswith("scipy.sparse") for x in data.values()):
        raise not_supported(SPARSE)
    return [
        (name, ND.wrap(x if isinstance(x, Array) else ops.asarray(x, "float32"))) for name, x in sorted(data.items())
    ]


def _has_instance(data: Named, dtype: type) -> bool:
    return any(isinstance(x, dtype) for _, x in data)


def _getdata_by_idx(data: Named, idx: Any) -> list[tuple[str, Any]]:
    return [(name, ND.wrap(ops.take(plain(x), idx, axis=0))) for name, x in data]
