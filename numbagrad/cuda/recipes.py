"""What a GPU kernel is made from: the loader's key, and the compiler's input."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from numbagrad.ir.tasks import Body


class KernelRecipe(NamedTuple):
    """The kernel `make(*statics)`, which takes `word_count` words."""

    make: Callable[..., Body]
    statics: tuple[Any, ...]
    word_count: int
