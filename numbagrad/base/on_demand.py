"""Imports that are put off until their first use, which may be in any thread."""

import os
from importlib import import_module
from types import ModuleType

_begun: set[str] = set()


def imported(part: str) -> ModuleType:
    """The module `numbagrad.<part>`."""
    _begun.add(name := f"numbagrad.{part}")
    return import_module(name)


def _finish_imports() -> None:
    """A forked child would wait for ever for an import that another thread had begun."""
    for name in list(_begun):
        import_module(name)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_finish_imports)
