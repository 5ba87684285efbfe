"""The operators of `sym`, which follow from the records of those of `nd`."""

from __future__ import annotations

from collections.abc import Mapping
from types import ModuleType
from typing import Any

from numbagrad.mxnet.dialects import AnyFunction, record_of
from numbagrad.mxnet.symbol.symbol import operator


def operators_of(module: ModuleType) -> dict[str, AnyFunction]:
    """For each operator in this module of `nd`, the function that takes symbols."""
    found = {name: record_of(value) for name, value in vars(module).items()}
    return {name: operator(record, name) for name, record in found.items() if record and record.op}


def module_of(name: str, members: Mapping[str, Any]) -> ModuleType:
    module = ModuleType(f"numbagrad.mxnet.symbol.{name}")
    vars(module).update(members, __all__=list(members))
    return module
