"""DataLoader, with MXNet's arrays and arguments."""

from __future__ import annotations

from typing import Any

from numbagrad.gluon.data import dataloader as native
from numbagrad.mxnet.gluon.data.batchify import Stack
from numbagrad.mxnet.gluon.data.sampler import RandomSampler

default_batchify_fn = default_mp_batchify_fn = Stack()


class DataLoader(native.DataLoader):
    _random_sampler, _default_stack = RandomSampler, default_batchify_fn

    def __init__(
        self,
        *arguments: Any,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        try_nopython: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(*arguments, **options)
