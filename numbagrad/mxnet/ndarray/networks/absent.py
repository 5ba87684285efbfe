"""Operators that libraries name without using them. A call raises."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from numbagrad.mxnet.base import not_supported


def refusing(name: str, feature: str = "the operator") -> Callable[..., NoReturn]:
    def refuse(*arguments: Any, **options: Any) -> NoReturn:
        raise not_supported(f"{feature} {name}")

    refuse.__name__ = name.rpartition(".")[2]
    return refuse
