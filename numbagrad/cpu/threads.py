"""The thread pool: a block of shared words, and the native code that works on it.

A job's chunks are divided into one queue per thread, so a thread tends to meet the data that it
touched last; a thread whose queue is empty steals from the others. The caller works too, and waits only for
chunks that a worker has claimed. Workers spin briefly between jobs and then sleep.
"""

from __future__ import annotations

import ctypes
import operator
import os

from numbagrad.cpu import system
from numbagrad.cpu.grid import CELLS_PER_CHUNK, run_cells
from numbagrad.cpu.host import usable_cores
from numbagrad.cpu.system import atomic_load, exchange, fetch_add, pause, stack_words
from numbagrad.kernels.primitive import Words, address_of, skip, words_at
from numbagrad.kernels.tile import THREAD_BYTES, least

MAX_THREADS = 256
_SPINS = 4000  # about a tenth of a millisecond
_LINE = 16  # words that different threads write are kept this far apart

THREADS, WORKER_CODE, START_CODE, SHARE_CODE, STARTED, SPARE_SCRATCH, TAKEN = range(7)
EPOCH, LAUNCH, SLOTS, START, STOP, HAS_FAILED = range(_LINE, _LINE + 6)
DONE, _THREAD_STATES = 2 * _LINE, 3 * _LINE
# The words of each thread's own state. The caller's come first.
REMAINING, LAST_CHUNK, ASLEEP, LOCK, SCRATCH, INDEX = range(6)
_SIZE = _THREAD_STATES + MAX_THREADS * _LINE


def _new_block() -> ctypes.Array[ctypes.c_int64]:
    # Never freed: workers may still be reading it while the interpreter shuts down.
    calloc = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.c_size_t, ctypes.c_size_t)(("PyMem_RawCalloc", ctypes.pythonapi))
    return (ctypes.c_int64 * _SIZE).from_address(calloc(_SIZE + _LINE, 8) + 127 & -128)


block = _new_block()


def count() -> int:
    return block[THREADS]


def set_count(threads: int) -> None:
    if not 1 <= operator.index(threads) <= MAX_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {MAX_THREADS}, got {threads}")
    block[THREADS] = threads


def _initial_count() -> int:
    setting = os.environ.get("NUMBAGRAD_NUM_THREADS", "").strip()
    if setting and not (setting.isdecimal() and 1 <= int(setting) <= MAX_THREADS):
        raise ValueError(f"NUMBAGRAD_NUM_THREADS must be a number from 1 to {MAX_THREADS}, got {setting!r}")
    return int(setting) if setting else min(usable_cores(), MAX_THREADS)


def _forget_workers() -> None:
    """A forked child has none of the parent's threads, nor the job that they were doing."""
    block[STARTED:] = [0] * (_SIZE - STARTED)


set_count(_initial_count())
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)


# All below is compiled.


def _thread_state(pool: Words, index: int) -> Words:
    return skip(pool, _THREAD_STATES + index * _LINE)


def start_workers(pool: Words) -> None:
    """Call with the interpreter lock. If the system refuses a thread, we make do with fewer."""
    for index in range(pool[STARTED] + 1, pool[THREADS]):
        state = _thread_state(pool, index)
        state[INDEX] = index
        if state[LOCK] == 0:
            state[LOCK] = system.new_lock()
        if state[SCRATCH] == 0:
            state[SCRATCH] = system.allocate(THREAD_BYTES)
        if state[LOCK] == 0 or state[SCRATCH] == 0:
            return
        system.acquire_lock(state[LOCK], 0)
        if system.start_thread(pool[WORKER_CODE], state) == -1:
            return
        pool[STARTED] = index


def worker(state: Words) -> None:
    pool = skip(state, -_THREAD_STATES - state[INDEX] * _LINE)
    seen, idle = 0, 0
    while True:
        epoch = atomic_load(pool, EPOCH)
        is_wanted = state[INDEX] < atomic_load(pool, THREADS)
        if epoch != seen and is_wanted:
            seen, idle = epoch, 0
            _take_chunks(pool, state[INDEX], atomic_load(pool, THREADS), state[SCRATCH] + 63 & -64)
        elif idle < _SPINS and is_wanted:
            idle += 1
            pause()
        else:
            exchange(state, ASLEEP, 1)
            # If a job came meanwhile, stay awake, unless its caller has already released our lock.
            if atomic_load(pool, EPOCH) == epoch or exchange(state, ASLEEP, 0) == 0:
                system.acquire_lock(state[LOCK], 1)
            idle = 0


def _take_chunks(pool: Words, own: int, threads: int, scratch: int) -> None:
    fault = stack_words(2)
    fault[0] = 0
    for offset in range(threads):
        state = _thread_state(pool, (own + offset) % threads)
        done = 0
        while atomic_load(state, REMAINING) > 0:
            remaining = fetch_add(state, REMAINING, -1)
            if remaining > 0:  # the claim keeps the job alive, so only now may we read it
                launch = words_at(pool[LAUNCH])
                start = pool[START] + (state[LAST_CHUNK] - remaining) * launch[CELLS_PER_CHUNK]
                stop = least(start + launch[CELLS_PER_CHUNK], pool[STOP])
                run_cells(launch, words_at(pool[SLOTS]), start, stop, scratch, fault)
                done += 1
        if fault[0] != 0:
            exchange(pool, HAS_FAILED, 1)
            fault[0] = 0
        if done > 0:
            fetch_add(pool, DONE, done)


def run_cells_in_parallel(pool: Words, launch: Words, slots: Words, start: int, stop: int, scratch: int) -> int:
    """Run the cells on all threads.

    Returns 0 if the caller is to run them alone: as another has the pool, or to find the first fault.
    """
    threads = least(pool[THREADS], pool[STARTED] + 1)
    if threads == 1 or exchange(pool, TAKEN, 1) != 0:
        return 0
    chunks = (stop - start + launch[CELLS_PER_CHUNK] - 1) // launch[CELLS_PER_CHUNK]
    pool[LAUNCH], pool[SLOTS], pool[START], pool[STOP] = address_of(launch), address_of(slots), start, stop
    pool[DONE] = pool[HAS_FAILED] = 0
    for index in range(threads):
        state = _thread_state(pool, index)
        state[LAST_CHUNK] = chunks * (index + 1) // threads
        exchange(state, REMAINING, state[LAST_CHUNK] - chunks * index // threads)
    fetch_add(pool, EPOCH, 1)
    for index in range(1, threads):
        state = _thread_state(pool, index)
        if atomic_load(state, ASLEEP) != 0 and exchange(state, ASLEEP, 0) != 0:
            system.release_lock(state[LOCK])
    _take_chunks(pool, 0, threads, scratch)
    waited = 0
    while atomic_load(pool, DONE) != chunks:
        waited += 1
        if waited < _SPINS:
            pause()
        else:  # the worker may be waiting for this very core
            system.yield_core()
    has_failed = atomic_load(pool, HAS_FAILED)
    exchange(pool, TAKEN, 0)
    return 1 - has_failed
