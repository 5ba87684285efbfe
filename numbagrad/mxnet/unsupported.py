"""The parts of MXNet that are left out. Libraries import and subclass them, so that works; only a call raises."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from numbagrad.mxnet.base import not_supported


class _Absent(type):
    """Of a class that stands for a missing class, function or namespace."""

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_") or "_feature" not in vars(cls):
            raise AttributeError(f"type object {cls.__name__!r} has no attribute {name!r}")
        return absent(f"{cls.__name__}.{name}", cls._feature)


def absent(name: str, feature: str) -> Any:
    def refuse(*_: Any, **__: Any) -> None:
        raise not_supported(f"{feature} ({name})")

    return _Absent(name, (), {"__new__": refuse, "_feature": feature})


class AbsentModule(ModuleType):
    """Has every name and every submodule, besides the real `members`."""

    def __init__(self, name: str, feature: str, **members: Any) -> None:
        super().__init__(f"mxnet.{name}", f"Not supported: {feature}.")
        vars(self).update(members, __path__=[], __all__=list(members), _feature=feature)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return vars(self).setdefault(name, absent(f"{self.__name__}.{name}", self._feature))


SPARSE = "sparse storage"

library = AbsentModule("library", "operator libraries")
rtc = AbsentModule("rtc", "CUDA source; see numbagrad.custom_op")
sparse = AbsentModule("ndarray.sparse", SPARSE)
quantization = AbsentModule("contrib.quantization", "quantization")
