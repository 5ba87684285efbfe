"""Contexts, which 2.0 calls devices. A Context stands for one of numbagrad's devices, and is accepted as one."""

from __future__ import annotations

from typing import Any, ClassVar, Self

from numbagrad import cuda
from numbagrad.base.layout import as_device
from numbagrad.base.modes import NativeExit, modes, switch_on
from numbagrad.mxnet.base import MXNetError

__all__ = ["Context", "Device", "cpu", "cpu_pinned", "current_context", "current_device", "gpu", "num_gpus"]


class _HasDefault(type):
    @property
    def default_ctx(cls) -> Context:
        """The old spelling of `current_context()`, which can be assigned too."""
        return current_context()

    @default_ctx.setter
    def default_ctx(cls, context: Context) -> None:
        modes.device = as_device(context)


class Context(metaclass=_HasDefault):
    """Within `with context:`, new arrays go there."""

    devtype2str: ClassVar = {1: "cpu", 2: "gpu", 3: "cpu_pinned", 5: "cpu_shared"}
    devstr2type: ClassVar = {name: number for number, name in devtype2str.items()}
    device_type: str
    device_id: int

    def __init__(self, device_type: str | Context, device_id: int = 0) -> None:
        if isinstance(device_type, Context):
            device_id, device_type = device_type.device_id, device_type.device_type
        if device_type not in self.devstr2type:
            raise ValueError(f"unknown device type {device_type!r}; expected 'cpu' or 'gpu'")
        self.device_type, self.device_id = device_type, int(device_id)

    @property
    def device_typeid(self) -> int:
        return self.devstr2type[self.device_type]

    @property
    def _place(self) -> tuple[str, int]:
        return "cuda" if self.device_type == "gpu" and not modes.gpu_as_cpu else "cpu", self.device_id

    def _device_name(self) -> str:
        """What `as_device` asks for. As in MXNet, naming a GPU is harmless: programs probe for one by using it."""
        kind, index = self._place
        if kind == "cuda" and index >= cuda.device_count():
            raise MXNetError(
                f"cannot use {self}: this machine has {cuda.device_count() or 'no'} usable GPUs. To run on the CPU, "
                "pass --gpu-as-cpu to `python -m numbagrad.mxnet`, or gpu_as_cpu=True to `install`"
            )
        return f"{kind}:{index}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Context) and self._place == other._place

    def __hash__(self) -> int:
        return hash(self._place)

    def __reduce__(self) -> tuple[Any, ...]:
        """Not by the name of the class, which after `install` can be found only where that has been called."""
        return _made, (self.device_type, self.device_id)

    def __repr__(self) -> str:
        return f"{self.device_type}({self.device_id})"

    def __enter__(self) -> Self:
        switch_on(self, {"device": as_device(self)})
        return self

    __exit__ = NativeExit()

    def empty_cache(self) -> None:
        """Does nothing: the memory pool gives up its reserve by itself when memory runs out."""


Device = Context


def _made(device_type: str, device_id: int) -> Context:
    return Context(device_type, device_id)


def context_of(device: Any) -> Context:
    kind, _, index = as_device(device).partition(":")
    return Context("gpu" if kind == "cuda" else "cpu", int(index or 0))


def cpu(device_id: int = 0) -> Context:
    return Context("cpu", device_id)


def cpu_pinned(device_id: int = 0) -> Context:
    return Context("cpu_pinned", device_id)


def gpu(device_id: int = 0) -> Context:
    return Context("gpu", device_id)


def num_gpus() -> int:
    return 1 if modes.gpu_as_cpu else cuda.device_count() if cuda.is_available() else 0


def current_context() -> Context:
    return context_of(None)


current_device = current_context
