"""The parameters of fused recurrent layers, which 1.9 keeps one by one and 2.0 in one flat vector."""

from __future__ import annotations

import re
from typing import Any

from numbagrad.base.dtypes import DTypeLike
from numbagrad.core.arrays import Array
from numbagrad.gluon import init
from numbagrad.gluon.rnn.layers import FusedLayer
from numbagrad.gluon.rnn.recurrence import RNNArchitecture, Weights
from numbagrad.mxnet import dialects
from numbagrad.mxnet.gluon.adapting import Adapted
from numbagrad.mxnet.versions import current_version

FLAT = "rnn_param"


class _ByParts(init.Initializer):
    """Fills each part of a flat vector by its own initializer. As in 2.0, that of `initialize` is not used."""

    def __init__(self, stack: RNNArchitecture, initializers: dict[str, Any]) -> None:
        super().__init__()
        self._stack, self._initializers = stack, initializers

    def _init_weight(self, name: str, arr: Array) -> None:
        for weights in self._stack.split(dialects.plain(arr), self._stack.input_size_for(arr.size)):
            for field, part in weights._asdict().items():
                if part is not None:
                    initializer = init.create(self._initializers[field] or init.Uniform())
                    initializer._init_weight(field, dialects.current().wrap(part))


class VersionedParameters(Adapted, FusedLayer):
    """The version at construction decides. Files of either version load."""

    _is_flat = False
    _keys: dict[str, str]  # by attribute name, what 1.9 calls each parameter in a file

    def _declare_parameters(self, input_size: int, initializers: dict[str, Any], dtype: DTypeLike) -> None:
        self._keys = {name: self._name_in_paths(name) for names in self._names_by_field() for name in names.values()}
        self._is_flat = current_version().rnn_has_flat_parameter
        if self._is_flat:
            size = self._stack.flat_size(input_size) if input_size else 0
            self.rnn_param = self._parameter(FLAT, shape=(size,), init=_ByParts(self._stack, initializers), dtype=dtype)
        else:
            super()._declare_parameters(input_size, initializers, dtype)

    def _name_in_paths(self, name: str) -> str:
        cell = r"_unfused.\2.\1_cell." if self._stack.bidirectional else r"_unfused.\2."
        return re.sub(r"^([lr])(\d+)_", cell, name)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Release 0.1 registered the parameters under their keys."""
        names = {key: name for name, key in state["_keys"].items()}
        vars(self).update(state, _reg_params={names.get(key, key): each for key, each in state["_reg_params"].items()})

    def _set_input_size(self, input_size: int) -> None:
        if self._is_flat:
            self.rnn_param.shape = self._stack.flat_size(input_size)
        else:
            super()._set_input_size(input_size)

    def _input_size(self) -> int:
        if not self._is_flat:
            return super()._input_size()
        return self._stack.input_size_for(self.rnn_param.shape[0]) if self.rnn_param._has_shape else 0

    def _weights(self, x: Array) -> list[Weights]:
        return self._stack.split(self.rnn_param._on_device_of(x), x.shape[2]) if self._is_flat else super()._weights(x)

    def _translate_stored(self, path: str, stored: dict[str, Array]) -> None:
        layers = self._names_by_field()
        for name, key in self._keys.items():
            if path + name in stored:
                stored[path + key] = stored.pop(path + name)
        if self._is_flat:
            self._join_stored(stored, path, [{field: self._keys[n] for field, n in each.items()} for each in layers])
            self._join_stored(stored, self.prefix, layers)
        elif path + FLAT in stored:
            flat = stored.pop(path + FLAT)
            parts = self._stack.split(flat, self._stack.input_size_for(flat.size))
            for names, weights in zip(layers, parts, strict=True):
                stored.update({path + self._keys[name]: getattr(weights, field) for field, name in names.items()})

    def _join_stored(self, stored: dict[str, Array], prefix: str, keys: list[dict[str, str]]) -> None:
        """Parts that are incomplete or misshapen stay as they are, to be reported."""
        if any(prefix + key not in stored for each in keys for key in each.values()):
            return
        shapes = [{field: stored[prefix + key].shape for field, key in each.items()} for each in keys]
        if shapes == self._stack.weight_shapes(shapes[0]["i2h_weight"][-1]):
            parts = [Weights(**{field: stored.pop(prefix + key) for field, key in each.items()}) for each in keys]
            stored[prefix + FLAT] = self._stack.join(parts)
