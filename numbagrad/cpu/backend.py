"""LLVM IR to object code. LLVM runs without the interpreter's lock, so Numba can type the next kernel meanwhile."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from queue import SimpleQueue
from typing import NamedTuple

import llvmlite.binding as llvm

from numbagrad.cpu.host import target_machine
from numbagrad.kernels.specializations import llvm_lock

# The thread needs the interpreter's lock for a moment after each of its many calls into LLVM. By default it would
# wait 5 ms each time.
_SWITCH_SECONDS = 2e-5
_machine = cache(target_machine)


class Unit(NamedTuple):
    """The modules that make one object file, as text, and the symbols that it offers."""

    modules: Sequence[str]
    exports: Sequence[str]


def optimized(unit: Unit) -> llvm.ModuleRef:
    module, *others = map(llvm.parse_assembly, unit.modules)
    for other in others:
        module.link_in(other)
    machine = _machine()
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name not in unit.exports:
            value.linkage = "internal"
    module.verify()
    # Kernels are vectorized by construction, so LLVM's costly vectorizers and unroller stay off.
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
    with llvm.create_pass_builder(machine, options) as passes, passes.getModulePassManager() as manager:
        manager.run(module, passes)
    return module


def object_code(unit: Unit) -> bytes:
    with optimized(unit) as module:
        return bytes(_machine().emit_object(module))


def compile_meanwhile(units: Iterable[Unit], finished: list[tuple[bytes, float]]) -> None:
    """While this thread makes `units`, another adds the code of each to `finished`, with the seconds that both took.

    It stops early if LLVM fails or there is no thread to be had. The caller then compiles the rest, and sees any error.
    """
    waiting: SimpleQueue[tuple[Unit, float] | None] = SimpleQueue()
    is_wanted = True

    def work() -> None:
        with suppress(Exception):
            for unit, spent in iter(waiting.get, None):
                with llvm_lock:
                    if is_wanted:
                        started = time.perf_counter()
                        finished.append((object_code(unit), spent + time.perf_counter() - started))

    thread, interval = threading.Thread(target=work, name="numbagrad compiler", daemon=True), sys.getswitchinterval()
    try:
        try:
            thread.start()
        except RuntimeError:
            return
        sys.setswitchinterval(_SWITCH_SECONDS)
        started = time.perf_counter()
        for unit in units:
            waiting.put((unit, time.perf_counter() - started))
            started = time.perf_counter()
        waiting.put(None)
        thread.join()
    finally:
        is_wanted = False
        waiting.put(None)
        sys.setswitchinterval(interval + 5e-7)  # it is cut to whole microseconds
        with llvm_lock:  # the exit must not find it inside LLVM, and a `join` that was interrupted cannot be repeated
            pass
