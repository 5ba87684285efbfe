"""The CPU's kernels in this process. Their object code goes through the disk cache, and is loaded by llvmlite alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar, copy_context
from functools import cache, partial
from types import FunctionType
from typing import Any, NamedTuple, TypeVar

import llvmlite.binding as llvm

from numbagrad.base.dtypes import DType
from numbagrad.cpu import threads
from numbagrad.cpu.host import processor, target_machine
from numbagrad.kernels import cache as disk, specializations
from numbagrad.kernels.fingerprint import fingerprint

Planned = TypeVar("Planned")
Recipe = tuple[Callable[..., Any], tuple[Any, ...]]  # `make` and `statics`


class _Missing(NamedTuple):
    """A kernel that is to be compiled: its key on disk, and its description."""

    key: str
    name: str
    reads: Sequence[DType]
    layout: str


# If there is one, it is given the kernels that a plan lacks all at once, to put them in the disk cache.
compile_ahead: Callable[[Sequence[Recipe]], None] | None = None
_missing: ContextVar[dict[Recipe, _Missing] | None] = ContextVar("missing", default=None)


def kernel(make: Callable[..., Any], statics: tuple[Any, ...], name: str, reads: Sequence[DType], layout: str) -> int:
    """The address of the kernel `make(*statics)`. The other arguments only describe it.

    Within `planned` it may be 0, in a run whose result is dropped. So keep it nowhere but in that result.
    """
    recipe, missing = (make, statics), _missing.get()
    if address := loaded(make, statics):
        return address
    if missing and recipe in missing:
        return 0
    key = _key(recipe)
    if missing is not None and not disk.has(key):
        missing[recipe] = _Missing(key, name, reads, layout)
        return 0

    def load() -> tuple[int, bool]:
        (address,), compiled = _load(key, 1, lambda: [make(*statics)])
        return address, compiled

    return specializations.find(recipe, load, name, "cpu", reads, layout)


def loaded(make: Callable[..., Any], statics: tuple[Any, ...]) -> int | None:
    """The address of that kernel, if this process has it."""
    return specializations.loaded.get((make, statics))


def planned(plan: Callable[[], Planned]) -> Planned:
    """What `plan` returns. If it lacks kernels, they are compiled together, and it runs again."""
    missing: dict[Recipe, _Missing] = {}
    result = copy_context().run(_noting, missing, plan)
    if not missing:
        return result
    if compile_ahead is not None:
        compile_ahead(list(missing))
    elif len(missing) > 1 and threads.count() > 1:
        _compile_together(missing)
    return copy_context().run(_noting, None, plan)


def _noting(missing: dict[Recipe, _Missing] | None, plan: Callable[[], Planned]) -> Planned:
    _missing.set(missing)
    return plan()


def _compile_together(missing: dict[Recipe, _Missing]) -> None:
    finished: list[tuple[bytes, float]] = []
    with specializations.lock, disk.compiling():
        from numbagrad.cpu import backend, compiler

        wanted = [(recipe, each) for recipe, each in missing.items() if not loaded(*recipe)]  # by another thread
        units = (compiler.unit({_symbol(each.key, 0): make(*statics)}) for (make, statics), each in wanted)
        try:
            backend.compile_meanwhile(units, finished)
        finally:  # after Ctrl-C too, what is done is kept
            for (recipe, (key, name, reads, layout)), (code, seconds) in zip(wanted, finished, strict=False):
                disk.write(key, code)
                specializations.find(recipe, partial(_load_new, key, code), name, "cpu", reads, layout, seconds)


def compile_to_disk(recipe: Recipe) -> None:
    with specializations.lock:
        _load(_key(recipe), 1, lambda: [recipe[0](*recipe[1])])


def recipe_of(address: int) -> Any:
    """The `make` and `statics` of the kernel at `address`."""
    return next(recipe for recipe, found in list(specializations.loaded.items()) if found == address)


def load_functions(*functions: Any) -> list[int]:
    """The addresses of native functions that are no kernels."""
    with specializations.lock:
        return _load(_key(functions), len(functions), lambda: functions)[0]


@cache
def _engine() -> llvm.ExecutionEngine:
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
    engine._owned = True  # so never unloaded: workers may be in its code while the interpreter exits
    return engine


def _key(made_from: tuple[Any, ...]) -> str:
    with specializations.lock:  # as for every call into llvmlite, whose own lock a fork must not find taken
        return disk.key_of(llvm.get_process_triple(), repr(processor()), fingerprint(made_from))


def _symbol(key: str, number: int) -> str:
    return f"numbagrad_{key}_{number}"


def _link(code: bytes) -> None:
    _engine().add_object_file(llvm.ObjectFileRef.from_data(code))
    _engine().finalize_object()


def _load_new(key: str, code: bytes) -> tuple[int, bool]:
    if not _engine().get_function_address(_symbol(key, 0)):  # two recipes can come to the same code
        _link(code)
    return _engine().get_function_address(_symbol(key, 0)), True


def _load(key: str, count: int, functions: Callable[[], Sequence[FunctionType]]) -> tuple[list[int], bool]:
    symbols = [_symbol(key, number) for number in range(count)]

    def compile_code() -> bytes:
        from numbagrad.cpu import backend, compiler  # and with it Numba, which a warm process never needs

        return backend.object_code(compiler.unit(dict(zip(symbols, functions(), strict=True))))

    engine, compiled = _engine(), False
    if not engine.get_function_address(symbols[0]):
        code, compiled = disk.fetch(key, compile_code)
        _link(code)
    return [engine.get_function_address(symbol) for symbol in symbols], compiled
