"""The one way from Python into native code: a compiled builtin that runs a schedule of launches.

`run(schedule, *words)` takes the schedule's address and one Python number per slot. It returns 0,
or after a fault the bytes of three words: the check's number plus one, the value and the launch.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

from numbagrad.cpu import loader, system, threads
from numbagrad.cpu.grid import CELL_COST, CELLS, CELLS_PER_CHUNK, SIZE, run_cells
from numbagrad.cpu.jumps import LAUNCHES_AHEAD, WORDS_AHEAD, is_taken
from numbagrad.cpu.system import call_address, exchange, stack_words
from numbagrad.cpu.threads import SHARE_CODE, SPARE_SCRATCH, START_CODE, WORKER_CODE
from numbagrad.kernels.primitive import Words, skip, words_at
from numbagrad.kernels.tile import THREAD_BYTES, least

# A schedule is these words, then for each slot but the first whether it is a float, then the launches.
POOL, LAUNCHES, IS_LONG, IS_PARALLEL, USES_SCRATCH, BOUND_SLOTS, IS_FLOAT = range(7)
_BETWEEN_SIGNALS = 30_000_000  # nanoseconds of work, as the launches estimate them
_METH_FASTCALL = 0x80


def _run(_: int, arguments: Words, count: int) -> int:
    schedule = words_at(system.integer_bits(arguments[0]))
    slots = stack_words(count + schedule[BOUND_SLOTS])
    slots[0] = 0  # the slot of plain numbers
    for k in range(1, count):
        slots[k] = system.float_bits(arguments[k]) if schedule[IS_FLOAT + k - 1] else system.integer_bits(arguments[k])
    if system.error_occurred() != 0:
        return 0
    pool = words_at(schedule[POOL])
    if schedule[IS_PARALLEL]:
        call_address(pool[START_CODE], pool)
    scratch = 0
    if schedule[USES_SCRATCH]:
        scratch = exchange(pool, SPARE_SCRATCH, 0)
        if scratch == 0:
            scratch = system.allocate(THREAD_BYTES)
        if scratch == 0:
            return system.raise_memory_error()
    fault = stack_words(3)
    fault[0] = 0
    finished = _run_launches(schedule, skip(schedule, IS_FLOAT + count - 1), slots, scratch + 63 & -64, fault)
    if scratch != 0:
        system.free(exchange(pool, SPARE_SCRATCH, scratch))
    if fault[0] != 0:
        return system.new_bytes(fault, 24)
    return system.new_integer(0) if finished else 0


def _run_launches(schedule: Words, launch: Words, slots: Words, scratch: int, fault: Words) -> bool:
    """Returns False after a fault, or if a signal's handler raised, as that of Ctrl-C does."""
    pool = words_at(schedule[POOL])
    state = system.release_interpreter() if schedule[IS_LONG] else 0
    number, start, spent = 0, 0, 0
    while number < schedule[LAUNCHES] and fault[0] == 0:
        if spent > _BETWEEN_SIGNALS and state != 0:
            system.acquire_interpreter(state)
            if system.check_signals() != 0:
                return False
            state, spent = system.release_interpreter(), 0
        stop = launch[CELLS]
        if stop < 0:
            ahead, words = (
                (launch[LAUNCHES_AHEAD], launch[WORDS_AHEAD]) if is_taken(launch, slots) else (1, launch[SIZE])
            )
            number, launch, spent = number + ahead, skip(launch, words), spent + 10
            continue
        if stop * launch[CELL_COST] > _BETWEEN_SIGNALS:
            stop = least(stop, start + (_BETWEEN_SIGNALS // launch[CELL_COST] + 2) * pool[threads.THREADS])
        if (
            launch[CELLS_PER_CHUNK] == 0
            or call_address(pool[SHARE_CODE], pool, launch, slots, start, stop, scratch) == 0
        ):
            run_cells(launch, slots, start, stop, scratch, fault)
        spent += (stop - start) * launch[CELL_COST]
        fault[2], start = number, stop
        if stop == launch[CELLS]:
            number, start, launch = number + 1, 0, skip(launch, launch[SIZE])
    if state != 0:
        system.acquire_interpreter(state)
    return fault[0] == 0


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("code", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@cache
def load_pool() -> None:
    """For the first schedule that has work for several threads. A small program is spared compiling this."""
    functions = threads.worker, threads.start_workers, threads.run_cells_in_parallel
    threads.block[WORKER_CODE], threads.block[START_CODE], threads.block[SHARE_CODE] = loader.load_functions(*functions)


@cache
def entry() -> Callable[..., Any]:
    """The builtin `run`. A call costs a tenth of one through ctypes."""
    (run,) = loader.load_functions(_run)
    definition = _MethodDef(b"run", run, _METH_FASTCALL, None)
    new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    # The builtin holds its definition as `self`, which keeps that alive.
    builtin: Callable[..., Any] = new_builtin(("PyCFunction_NewEx", ctypes.pythonapi))(
        ctypes.addressof(definition), definition, None
    )
    return builtin
