"""Trainer, with MXNet's optimizers and arguments."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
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

    @cached_property
    def _update_order(self) -> list[int]:
        """The parameters' numbers in MXNet's order, that of the sorted keys, on which Nadam depends.

        The numbers themselves stay as declared: "dense10" sorts before "dense9", which would mix up saved states.
        """
        keys = list((self._keys or {}).values())
        return sorted(range(len(keys)), key=keys.__getitem__)

    def _apply(self, gradients: Mapping[int, Array]) -> None:
        order = self._update_order or gradients
        super()._apply({index: gradients[index] for index in order if index in gradients})
