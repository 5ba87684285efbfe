"""Trainer, with MXNet's optimizers and arguments."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from numbagrad.core.arrays import Array
from numbagrad.gluon import trainer as native
from numbagrad.mxnet import optimizer as optimizers
from numbagrad.mxnet.base import not_supported


class Trainer(native.Trainer):
    _optimizers = optimizers

    def __init__(
        self,
        params: Any,
        optimizer: Any,
        optimizer_params: Any = None,
        kvstore: Any = "device",
        compression_params: Any = None,
        update_on_kvstore: bool | None = None,
        **options: Any,
    ) -> None:
        """Where the update runs does not change its result, so `update_on_kvstore` changes nothing."""
        if compression_params:
            raise not_supported("gradient compression")
        super().__init__(params, optimizer, optimizer_params, kvstore, **options)
        self._keys = {each: key for key, each in params.items()} if isinstance(params, Mapping) else None

    def _apply(self, gradients: Mapping[int, Array]) -> None:
        """In MXNet's order, that of the sorted keys, on which Nadam depends.

        The parameters' numbers stay as declared: "dense10" sorts before "dense9", which would mix up saved states.
        """
        if keys := self._keys:
            gradients = dict(sorted(gradients.items(), key=lambda item: keys[self._params[item[0]]]))
        super()._apply(gradients)
