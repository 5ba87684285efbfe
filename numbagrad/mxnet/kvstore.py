"""`mxnet.kv`: arrays by key, to which devices and MPI ranks push values that are summed."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from numbagrad import ops
from numbagrad.autograd.tape import pause
from numbagrad.core.arrays import Array
from numbagrad.gluon import distributed
from numbagrad.io.files import PathLike
from numbagrad.mxnet.base import MXNetError, _as_list, not_supported
from numbagrad.mxnet.dialects import dialect_of
from numbagrad.mxnet.optimizer import state_files
from numbagrad.mxnet.optimizer.optimizer import Optimizer
from numbagrad.mxnet.optimizer.updater import Updater

__all__ = ["KVStore", "KVStoreBase", "create"]

Key = int | str


def copy_into(target: Array, source: Any) -> None:
    """From any device and dtype, but only from the same shape."""
    values = ops.asarray(source, device=target._layout.spec.device)
    if values.shape != target.shape:
        raise MXNetError(f"cannot copy an array of shape {values.shape} into one of shape {target.shape}")
    ops.assign(ops.stop_gradient(ops.asarray(target)), ops.stop_gradient(values))


def sum_over_devices(arrays: Sequence[Array]) -> Array:
    """On the device of the first."""
    device = arrays[0]._layout.spec.device
    if len(shapes := {x.shape for x in arrays}) > 1:
        raise MXNetError(f"cannot sum arrays of the shapes {sorted(shapes)}")
    return functools.reduce(ops.add, [ops.stop_gradient(ops.asarray(x, device=device)) for x in arrays])


def _by_key(keys: Any, values: Any) -> dict[Key, list[Array]]:
    """Of a key with an array or a list of them, or of a list of each."""
    if not isinstance(keys, list | tuple):
        keys, values = [keys], [values]
    if isinstance(values, Array) or len(keys) != len(values):
        raise ValueError(f"{len(keys)} keys need a list of as many arrays, or of as many lists of arrays")
    found: dict[Key, list[Array]] = {}
    for key, value in zip(keys, values, strict=True):
        arrays = list(_as_list(value))
        if not (isinstance(key, int | str) and arrays and all(isinstance(x, Array) for x in arrays)):
            raise TypeError(f"a store takes integers or strings as keys, and arrays as values; check the key {key!r}")
        found.setdefault(key, []).extend(arrays)
    return found


class KVStoreBase:
    """A class that is registered can be made by `create`."""

    OPTIMIZER = "optimizer"
    kv_registry: ClassVar[dict[str, type]] = {}

    @staticmethod
    def register(klass: type) -> type:
        KVStoreBase.kv_registry[klass.__name__.lower()] = klass
        return klass


class KVStore(KVStoreBase):
    """With "dist_sync", each MPI rank holds all values, and all must make the same calls. Calls finish in order, so
    a `priority` changes nothing.
    """

    def __init__(self, name: str = "local") -> None:
        self.type = name
        self._workers = distributed.workers() if distributed.is_distributed(name) else None
        self.rank = 0 if self._workers is None else self._workers.rank
        self.local_rank = 0 if self._workers is None else self._workers.local_rank
        self.num_workers = 1 if self._workers is None else self._workers.num_workers
        self._values: dict[Key, Array] = {}
        self._updater: Callable[..., None] | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_values": {}, "_updater": None, "local_rank": 0, **state})  # earlier releases lack these

    def _barrier(self) -> None:
        if self._workers is not None:
            self._workers.barrier()

    def _of_first_rank(self, x: Array) -> Array:
        if self._workers is None or self.num_workers == 1:
            return x
        self._workers.broadcast(values := x.asnumpy())
        return ops.asarray(values, device=x._layout.spec.device)

    def _total(self, arrays: Sequence[Array]) -> Array:
        """Over devices and ranks."""
        total = sum_over_devices(arrays)
        if self._workers is None or self.num_workers == 1:
            return total
        self._workers.sum(values := total.asnumpy())
        return ops.asarray(values, device=total._layout.spec.device)

    def _stored(self, key: Key) -> Array:
        if key not in self._values:
            raise MXNetError(f"the store has no key {key!r}; call init first")
        return self._values[key]

    def init(self, key: Any, value: Any) -> None:
        """Add keys, with copies of rank 0's values."""
        for name, (x, *_) in _by_key(key, value).items():
            if name in self._values:
                raise MXNetError(f"the key {name!r} has been initialized already")
            if isinstance(name, str) != isinstance(next(iter(self._values), name), str):
                raise MXNetError(f"a store's keys are all integers or all strings, so {name!r} cannot be one")
            self._values[name] = dialect_of([x]).wrap(ops.array(ops.stop_gradient(self._of_first_rank(x))))

    def push(self, key: Any, value: Any, priority: int = 0) -> None:
        """The sum of each key's arrays replaces its value, or goes to the optimizer as that value's gradient."""
        pushed = _by_key(key, value)
        keys, stored = list(pushed), list(map(self._stored, pushed))
        totals = [
            dialect_of([x]).wrap(ops.asarray(self._total(arrays), device=x._layout.spec.device))
            for x, arrays in zip(stored, pushed.values(), strict=True)
        ]
        with pause():
            if isinstance(self._updater, Updater):
                self._updater(keys, totals, stored)
                return
            for name, total, x in zip(keys, totals, stored, strict=True):
                copy_into(x, total) if self._updater is None else self._updater(name, total, x)

    def pull(self, key: Any, out: Any = None, priority: int = 0, ignore_sparse: bool = True) -> None:
        for name, targets in _by_key(key, out).items():
            for target in targets:
                copy_into(target, self._stored(name))

    def pushpull(self, key: Any, value: Any, out: Any = None, priority: int = 0) -> None:
        self.push(key, value)
        self.pull(key, value if out is None else out)

    def broadcast(self, key: Any, value: Any, out: Any, priority: int = 0) -> None:
        self.init(key, value)
        self.pull(key, out)

    def row_sparse_pull(self, key: Any, out: Any = None, priority: int = 0, row_ids: Any = None) -> None:
        raise not_supported("sparse storage (row_sparse_pull)")

    def set_gradient_compression(self, compression_params: Any) -> None:
        if compression_params.get("type") != "none":
            raise not_supported("gradient compression")

    def is_capable(self, capability: str) -> bool:
        if capability.lower() != self.OPTIMIZER:
            raise ValueError(f"the only capability is {self.OPTIMIZER!r}, got {capability!r}")
        return True

    def set_optimizer(self, optimizer: Optimizer) -> None:
        self._set_updater(Updater(optimizer))

    def _set_updater(self, updater: Callable[..., None]) -> None:
        """`updater(key, pushed, stored)` changes `stored` in place."""
        self._updater = updater

    def _with_states(self) -> Updater:
        if not isinstance(self._updater, Updater):
            raise MXNetError("the store has no optimizer; call set_optimizer first")
        return self._updater

    def save_optimizer_states(self, fname: PathLike, dump_optimizer: bool = False) -> None:
        """With `dump_optimizer`, the optimizer's counts and settings too, for another of its class."""
        state_files.save(fname, self._with_states(), dump_optimizer)

    def load_optimizer_states(self, fname: PathLike) -> None:
        state_files.load(fname, self._with_states(), self._values)


def create(name: str = "local") -> Any:
    if not isinstance(name, str):
        raise TypeError(f"a store's kind is a string, got {name!r}")
    registered = KVStoreBase.kv_registry.get(name.lower())
    return KVStore(name.lower()) if registered is None else registered()
