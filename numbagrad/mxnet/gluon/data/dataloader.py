"""DataLoader, with MXNet's arrays and arguments."""

from __future__ import annotations

from typing import Any

from numbagrad.gluon.data import dataloader as native
from numbagrad.mxnet.gluon.data.batchify import Stack
from numbagrad.mxnet.gluon.data.sampler import RandomSampler
from numbagrad.mxnet.gluon.data.toolkits import *  # noqa: F403

default_batchify_fn = default_mp_batchify_fn = Stack()

_SHARED_POSITIONS = 8  # up to `num_workers`, the native class takes its arguments in MXNet's order
_LATER_POSITIONS = ("pin_memory", "pin_device_id", "prefetch", "thread_pool", "timeout", "auto_reload")


class DataLoader(native.DataLoader):
    """Pinning, `try_nopython` and `auto_reload` only tune MXNet's, and change no batch."""

    _random_sampler, _default_stack = RandomSampler, default_batchify_fn
    _pin_memory, _pin_device_id, auto_reload = False, 0, False  # for older pickles

    def __init__(
        self,
        *arguments: Any,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        try_nopython: Any = None,
        **options: Any,
    ) -> None:
        options |= zip(_LATER_POSITIONS, arguments[_SHARED_POSITIONS:], strict=False)
        self._pin_memory = options.pop("pin_memory", pin_memory)  # subclasses read these
        self._pin_device_id = options.pop("pin_device_id", pin_device_id)
        self.auto_reload = options.pop("auto_reload", False)
        super().__init__(*arguments[:_SHARED_POSITIONS], **options)

    def refresh(self) -> None:
        """Does nothing: no batch is made before an iteration starts."""

    clean = refresh
