"""The table of specializations: every kernel that this process has loaded, found by what it computes."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from types import FunctionType
from typing import Any

import llvmlite.binding as llvm

from numbagrad.cpu.host import processor, target_machine
from numbagrad.dtypes import DType
from numbagrad.kernels import cache as disk
from numbagrad.kernels.fingerprint import fingerprint


@dataclass(frozen=True)
class Specialization:
    """A compiled kernel. Operators that compute the same thing share one, named after the first."""

    operator: str
    device: str
    type_flags: tuple[int, ...]  # of what it reads
    layout: str
    compiled: bool  # by this process; otherwise it came from the disk cache
    seconds: float  # spent compiling or loading it


_lock = threading.RLock()
_addresses: dict[Any, int] = {}
_specializations: list[Specialization] = []
if hasattr(os, "register_at_fork"):  # a child must not inherit a compiler that is half-way through
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def specializations() -> list[Specialization]:
    return list(_specializations)


def kernel(make: Callable[..., Any], statics: tuple[Any, ...], name: str, reads: Sequence[DType], layout: str) -> int:
    """The address of the kernel `make(*statics)`. The other arguments only describe it."""
    if (make, statics) not in _addresses:
        with _lock:
            if (make, statics) not in _addresses:
                started = time.perf_counter()
                (address,), compiled = _load(fingerprint((make, statics)), 1, lambda: [make(*statics)])
                flags = tuple(dtype.flag for dtype in reads)
                _specializations.append(
                    Specialization(name, "cpu", flags, layout, compiled, time.perf_counter() - started)
                )
                _addresses[make, statics] = address
    return _addresses[make, statics]


def recipe_of(address: int) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """The `make` and `statics` of the kernel at `address`."""
    return next(recipe for recipe, found in list(_addresses.items()) if found == address)


def load_runtime(*functions: Any) -> list[int]:
    with _lock:
        return _load("runtime", len(functions), lambda: functions)[0]


@cache
def _engine() -> llvm.ExecutionEngine:
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
    engine._owned = True  # so never unloaded: workers may be in its code while the interpreter exits
    return engine


def _load(description: str, count: int, functions: Callable[[], Sequence[FunctionType]]) -> tuple[list[int], bool]:
    key = disk.key_of(llvm.get_process_triple(), repr(processor()), description)
    symbols = [f"numbagrad_{key}_{number}" for number in range(count)]

    def compile_code() -> bytes:
        from numbagrad.cpu import compiler  # and with it Numba, which a warm process never needs

        return compiler.object_code(dict(zip(symbols, functions(), strict=True)))

    engine, compiled = _engine(), False
    if not engine.get_function_address(symbols[0]):
        code, compiled = disk.fetch(key, compile_code)
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
    return [engine.get_function_address(symbol) for symbol in symbols], compiled
