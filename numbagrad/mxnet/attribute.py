"""`mxnet.attribute`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Self

from numbagrad.base.modes import NativeExit, modes, switch_on

__all__ = ["AttrScope"]


class _Current:
    def __get__(self, instance: object, owner: type) -> AttrScope:
        return AttrScope(**modes.symbol_attributes)


class AttrScope:
    """Within `with scope:`, new symbols get these attributes."""

    current = _Current()

    def __init__(self, **attributes: str) -> None:
        if others := [name for name, value in attributes.items() if not isinstance(value, str)]:
            raise ValueError(f"AttrScope: attributes must be strings, and {', '.join(others)} is not")
        self._attr = attributes

    def get(self, attr: Mapping[str, str] | None) -> dict[str, str]:
        return {**self._attr, **(attr or {})}

    def __enter__(self) -> Self:
        switch_on(self, {"symbol_attributes": {**modes.symbol_attributes, **self._attr}})
        return self

    __exit__ = NativeExit()
