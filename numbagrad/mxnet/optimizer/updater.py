"""Updater: an optimizer together with its states."""

from __future__ import annotations

import pickle
from collections.abc import Hashable
from typing import Any

from numbagrad import ops
from numbagrad.base import trees
from numbagrad.base.deferred import NeedsValue
from numbagrad.core.arrays import Array, alias
from numbagrad.core.dispatch import is_tracing
from numbagrad.gluon.optimizer.base import listed
from numbagrad.gluon.optimizer.fusing import State
from numbagrad.mxnet.context import context_of
from numbagrad.mxnet.dialects import plain
from numbagrad.mxnet.optimizer.optimizer import Optimizer

__all__ = ["Updater", "get_updater"]


class Updater:
    """Call it with an index, a gradient and a weight, or with lists of them. It makes states as they are needed."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        self.states: dict[Hashable, State] = {}
        self._loaded: set[Hashable] = set()  # these may not be on their weights' devices yet

    def __call__(self, index: Any, grad: Any, weight: Any) -> None:
        if is_tracing():  # the states that it makes would have no data
            raise NeedsValue("it calls an Updater")
        indices, grads, weights = listed(index, grad, weight)
        if not indices:
            return
        self.optimizer._set_current_context(context_of(weights[0]._layout.spec.device).device_id)
        states = [self._state_for(*pair) for pair in zip(indices, weights, strict=True)]
        self.optimizer.update_multi_precision(indices, weights, grads, states)

    def _state_for(self, index: Hashable, weight: Array) -> State:
        if index not in self.states:
            self.states[index] = self.optimizer.create_state_multi_precision(index, weight)
        elif index in self._loaded:
            self.states[index] = self.sync_state_context(self.states[index], context_of(weight._layout.spec.device))
            self._loaded.remove(index)
        return self.states[index]

    def sync_state_context(self, state: State, context: Any) -> State:
        leaves, structure = trees.flatten(state, trees.is_opaque)
        moved = [alias(ops.asarray(plain(x), device=context), type(x)) if isinstance(x, Array) else x for x in leaves]
        return trees.unflatten(structure, moved)

    def get_states(self, dump_optimizer: bool = False) -> bytes:
        return pickle.dumps((self.states, self.optimizer) if dump_optimizer else self.states)

    def set_states(self, states: bytes) -> None:
        """Take what `get_states` gave. That is a pickle, so it must come from a source that you trust."""
        loaded = pickle.loads(states)
        self.states, self.optimizer = loaded if isinstance(loaded, tuple) else (loaded, self.optimizer)
        self._loaded = set(self.states)


get_updater = Updater
