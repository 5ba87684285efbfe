"""`mxnet.name`: where the names of symbols and of outermost blocks come from."""

from __future__ import annotations

from collections import Counter
from typing import Self

from numbagrad.base.modes import NativeExit, modes, switch_on

__all__ = ["NameManager", "Prefix"]


class _Current:
    def __get__(self, instance: object, owner: type) -> NameManager:
        return modes.name_manager or _OUTERMOST


class NameManager:
    """Within `with manager:`, it numbers whatever is given no name."""

    current = _Current()

    def __init__(self) -> None:
        self._counter: Counter[str] = Counter()

    def get(self, name: str | None, hint: str) -> str:
        if name:
            return name
        self._counter[hint] += 1
        return f"{hint}{self._counter[hint] - 1}"

    def __enter__(self) -> Self:
        switch_on(self, {"name_manager": self})
        return self

    __exit__ = NativeExit()


class Prefix(NameManager):
    """Puts `prefix` before every name."""

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = prefix

    def get(self, name: str | None, hint: str) -> str:
        return self._prefix + super().get(name, hint)


_OUTERMOST = NameManager()  # one for all threads, so that their names differ
