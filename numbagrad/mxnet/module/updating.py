"""How a module's gradients reach its parameters, on all contexts and ranks."""

from __future__ import annotations

import warnings
from typing import Any

from numbagrad.io.files import PathLike
from numbagrad.mxnet import kvstore as stores, optimizer as optimizers
from numbagrad.mxnet.base import not_supported
from numbagrad.mxnet.dialects import ND
from numbagrad.mxnet.kvstore import KVStore, copy_into
from numbagrad.mxnet.module.executor_group import DataParallelExecutorGroup
from numbagrad.mxnet.optimizer import state_files


def _store_for(kvstore: Any, contexts: int) -> KVStore | None:
    if isinstance(kvstore, str):
        kvstore = stores.create(kvstore) if contexts > 1 or "dist" in kvstore else None
    if kvstore is not None and not isinstance(kvstore, KVStore):
        raise not_supported(f"a {type(kvstore).__name__} as a Module's kvstore")
    return kvstore


class Updates:
    """With a store, the gradients are summed, the first context's weights are updated, and the others copy them.

    Without one, each context follows its own gradients. Modules that share parameters share this too, and a
    parameter has one index in all of them.
    """

    def __init__(
        self, group: DataParallelExecutorGroup, kvstore: Any, optimizer: Any, settings: Any, batch_size: int
    ) -> None:
        self.store = _store_for(kvstore, len(group.execs))
        self._copies = len(group.execs) if self.store is None else 1  # of a parameter, that have their own states
        self._numbers = {name: number for number, name in enumerate(group.param_names)}
        names = {self._index(name, k): name for name in self._numbers for k in range(self._copies)}
        scale = 1 / (batch_size * (1 if self.store is None else self.store.num_workers))
        if isinstance(optimizer, str):
            options = {"rescale_grad": scale, **dict(settings)}
            optimizer = optimizers.create(optimizer, sym=group.symbol, param_idx2name=names, **options)
        else:
            optimizer = optimizers.create(optimizer)
            optimizer.idx2name = optimizer.idx2name or names
            if optimizer.rescale_grad != scale:
                message = f"the optimizer's rescale_grad is {optimizer.rescale_grad}, but a batch's mean needs {scale}"
                warnings.warn(message, stacklevel=3)
        self.updater = optimizers.Updater(optimizer)
        if self.store is not None:
            self.store._set_updater(self.updater)
            for copies in group.param_arrays:
                _spread(self.store._of_first_rank(copies[0]), copies)

    def _index(self, name: str, context: int) -> int:
        return self._numbers[name] * self._copies + context

    def apply(self, group: DataParallelExecutorGroup) -> None:
        """All of a context's parameters are updated in one call."""
        every = zip(group.param_names, group.param_arrays, group.grad_arrays, strict=True)
        learned = [each for each in every if each[2][0] is not None]
        for k in range(self._copies):
            self.updater(
                [self._index(name, k) for name, _, _ in learned],
                [parts[k] if self.store is None else ND.wrap(self.store._total(parts)) for _, _, parts in learned],
                [copies[k] for _, copies, _ in learned],
            )
        for _, copies, _ in learned if len(group.execs) > self._copies else ():
            _spread(copies[0], copies[1:])

    def load_states(self, path: PathLike, group: DataParallelExecutorGroup) -> None:
        pairs = zip(group.param_names, group.param_arrays, strict=True)
        weights = {self._index(name, k): copies[k] for name, copies in pairs for k in range(self._copies)}
        state_files.load(path, self.updater, weights)


def _spread(source: Any, targets: list[Any]) -> None:
    for target in targets:
        copy_into(target, source)
