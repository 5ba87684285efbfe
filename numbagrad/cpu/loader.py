"""The CPU's kernels in this process. Their object code goes through the disk cache, and is loaded by llvmlite alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import cache
from types import FunctionType
from typing import Any, TypeVar

import llvmlite.binding as llvm

from numbagrad.base.dtypes import DType
from numbagrad.cpu.host import processor, target_machine
from numbagrad.kernels import cache as disk, specializations
from numbagrad.kernels.fingerprint import fingerprint

Planned = TypeVar("Planned")
Recipe = tuple[Callable[..., Any], tuple[Any, ...]]  # `make` and `statics`

# If there is one, it is given the kernels that a plan lacks all at once, to put them in the disk cache.
compile_ahead: Callable[[Sequence[Recipe]], None] | None = None
_missing: ContextVar[dict[Recipe, None] | None] = ContextVar("missing", default=None)


def kernel(make: Callable[..., Any], statics: tuple[Any, ...], name: str, reads: Sequence[DType], layout: str) -> int:
    """The address of the kernel `make(*statics)`. The other arguments only describe it."""
    if (missing := _missing.get()) is not None:
        if (make, statics) not in specializations.loaded and not disk.has(_key(fingerprint((make, statics)))):
            missing[make, statics] = None
        return 0

    def load() -> tuple[int, bool]:
        (address,), compiled = _load(fingerprint((make, statics)), 1, lambda: [make(*statics)])
        return address, compiled

    return specializations.find((make, statics), load, name, "cpu", reads, layout)


def loaded(make: Callable[..., Any], statics: tuple[Any, ...]) -> int | None:
    """The address of that kernel, if this process has it."""
    return specializations.loaded.get((make, statics))


def planned(plan: Callable[[], Planned]) -> Planned:
    """What `plan` returns. For `compile_ahead`, a dry run first finds the kernels that it will ask for."""
    if compile_ahead is not None:
        missing: dict[Recipe, None] = {}
        earlier = _missing.set(missing)
        try:
            plan()
        finally:
            _missing.reset(earlier)
        compile_ahead(list(missing))
    return plan()


def compile_to_disk(recipe: Recipe) -> None:
    with specializations.lock:
        _load(fingerprint(recipe), 1, lambda: [recipe[0](*recipe[1])])


def recipe_of(address: int) -> Any:
    """The `make` and `statics` of the kernel at `address`."""
    return next(recipe for recipe, found in list(specializations.loaded.items()) if found == address)


def load_functions(*functions: Any) -> list[int]:
    """The addresses of native functions that are no kernels."""
    with specializations.lock:
        return _load(fingerprint(functions), len(functions), lambda: functions)[0]


@cache
def _engine() -> llvm.ExecutionEngine:
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
    engine._owned = True  # so never unloaded: workers may be in its code while the interpreter exits
    return engine


def _key(description: str) -> str:
    return disk.key_of(llvm.get_process_triple(), repr(processor()), description)


def _load(description: str, count: int, functions: Callable[[], Sequence[FunctionType]]) -> tuple[list[int], bool]:
    key = _key(description)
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
