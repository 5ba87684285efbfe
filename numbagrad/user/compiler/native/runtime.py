"""What compiled code calls for its tape, its shadows, signals and threads. It is compiled as the CPU's runtime is."""

from __future__ import annotations

import ctypes
from functools import cache
from typing import Any

import llvmlite.binding as llvm
from numba import _helperlib
from numba.core.runtime import _nrt_python

from numbagrad.cpu import loader, runtime, system, threads
from numbagrad.cpu.grid import CALLS, CELL_COST, CELLS_PER_CHUNK, EXTENTS, RANK, WORDS, run_cells
from numbagrad.cpu.host import usable_memory, usable_stack
from numbagrad.cpu.system import exchange, fetch_add, stack_words
from numbagrad.cpu.threads import run_cells_in_parallel, start_workers
from numbagrad.kernels.primitive import Words, address_of, skip, words_at
from numbagrad.kernels.tile import least
from numbagrad.user.compiler import tape_layout as at
from numbagrad.user.compiler.tape_layout import CHUNKS

PREFIX = "numbagrad_tape_"
_HEADER = 64  # bytes before the data of a block or a shadow
_PREVIOUS, _NEXT, _CAPACITY, _LAST_TOP = range(4)  # of a block
_EARLIER, _NEXT_FREE, _HOME, _POWER = range(4)  # of a shadow
_SMALLEST_BLOCK, _LARGEST_BLOCK = 1 << 14, 1 << 24
_RETAINED = 1 << 28  # bytes that stay for the next run, which is then spared their page faults


def open_tape(shared: Words) -> int:
    tape = exchange(shared, at.SPARE, 0)
    return tape if tape != 0 else system.allocate_zeros(at.WORDS, 8)


def close_tape(shared: Words, tape: Words) -> int:
    for number in range(_family_size(tape)):  # first, as one may refer to another's shadows
        for place in range(at.KEPT, at.CELLS, 3):
            while _member(tape, number)[place + 1] > 0:
                drop(shared, _member(tape, number), place)
    _reset_all(tape, _RETAINED)
    other = exchange(shared, at.SPARE, address_of(tape))
    if other != 0:
        _reset_all(words_at(other), 0)
        system.free(words_at(other)[at.CHILDREN])
        system.free(other)
    return 0


def _child(tape: Words, chunk: int) -> Words:
    return skip(words_at(tape[at.CHILDREN]), chunk * at.WORDS)


def _family_size(tape: Words) -> int:
    return 1 + CHUNKS * (tape[at.CHILDREN] != 0)


def _member(tape: Words, number: int) -> Words:
    """The tape itself, and then its children."""
    return tape if number == 0 else _child(tape, number - 1)


def _reset_all(tape: Words, room: int) -> None:
    for number in range(_family_size(tape)):
        if _member(tape, number)[at.ROOT] != 0 or room == 0:  # else it has not run since
            room = _reset(_member(tape, number), room)


def _reset(tape: Words, room: int) -> int:
    """Blocks and shadows stay as long as there is room. It returns what is left of that."""
    for place in range(at.KEPT, at.FREE_SHADOWS, 3):
        system.free(tape[place])
    shadow, block, last = tape[at.SHADOWS], tape[at.BLOCK], 0
    while block != 0 and words_at(block)[_PREVIOUS] != 0:
        block = words_at(block)[_PREVIOUS]
    for word in range(at.WORDS):
        tape[word] = tape[word] if word == at.CHILDREN else 0
    while block != 0 and words_at(block)[_CAPACITY] <= room:
        if last == 0:
            _enter(tape, block)
        room, last, block = room - words_at(block)[_CAPACITY], block, words_at(block)[_NEXT]
    if last != 0:
        words_at(last)[_NEXT] = 0
    _free_blocks(block)
    while shadow != 0:
        header = words_at(shadow)
        shadow, stale = header[_EARLIER], skip(tape, at.STALE_SHADOWS + header[_POWER])
        if 1 << header[_POWER] <= room:
            room -= 1 << header[_POWER]
            header[_EARLIER], header[_NEXT_FREE] = tape[at.SHADOWS], stale[0]
            tape[at.SHADOWS] = stale[0] = address_of(header)
        else:
            system.free(address_of(header))
    return room


def _free_blocks(block: int) -> None:
    while block != 0:
        following = words_at(block)[_NEXT]
        system.free(block)
        block = following


def _enter(tape: Words, block: int) -> None:
    tape[at.BLOCK] = block
    tape[at.TOP] = tape[at.START] = block + _HEADER
    tape[at.END] = block + _HEADER + words_at(block)[_CAPACITY]


def used(tape: Words) -> int:
    total = 0
    for number in range(_family_size(tape)):
        own = _member(tape, number)
        total += own[at.BELOW] + own[at.TOP] - own[at.START]
    return total


def _has_room(tape: Words, size: int) -> bool:
    root = words_at(tape[at.ROOT])
    total = used(root)
    if (tape[at.LIMIT] != 0 and size > tape[at.LIMIT] - used(tape)) or (
        root[at.LIMIT] != 0 and size > root[at.LIMIT] - total
    ):
        root[at.IS_OVER_LIMIT] = 1
        return False
    return size >= 0 and size <= root[at.CEILING] - total


def grow(tape: Words, size: int) -> int:
    """Go on in a block that has room for `size`. It returns 0 if there is none."""
    if not _has_room(tape, size):
        return 0
    block = tape[at.BLOCK]
    following = words_at(block)[_NEXT] if block != 0 else 0
    if following == 0 or words_at(following)[_CAPACITY] < size:
        _free_blocks(following)
        capacity = least(4 * (tape[at.END] - tape[at.START]) + _SMALLEST_BLOCK, _LARGEST_BLOCK)
        capacity += size - least(capacity, size)
        following = system.allocate(capacity + _HEADER)
        if block != 0:
            words_at(block)[_NEXT] = following
        if following == 0:
            return 0
        header = words_at(following)
        header[_PREVIOUS], header[_NEXT], header[_CAPACITY] = block, 0, capacity
    if block != 0:
        words_at(block)[_LAST_TOP] = tape[at.TOP]
    tape[at.BELOW] += tape[at.TOP] - tape[at.START]
    _enter(tape, following)
    return following


def shrink(tape: Words) -> int:
    """Go back to the last block that holds anything."""
    while tape[at.TOP] == tape[at.START]:
        _enter(tape, words_at(tape[at.BLOCK])[_PREVIOUS])
        tape[at.TOP] = words_at(tape[at.BLOCK])[_LAST_TOP]
        tape[at.BELOW] -= tape[at.TOP] - tape[at.START]
    return 0


def append(tape: Words, place: int, first: int, size: int) -> int:
    """To the list at `place`, a pair that stands for `size` bytes. It returns the list's length, or 0 for no room.

    The first pair is never used, and so can take what constants add to the cell numbered 0.
    """
    length = tape[place + 1] + 1
    if length >= tape[place + 2]:
        pairs = system.reallocate(tape[place], 64 * length) if _has_room(tape, 64 * length) else 0
        if pairs == 0:
            return 0
        tape[place], tape[place + 2] = pairs, 4 * length
    if size > 0 and not _has_room(tape, size):
        return 0
    words_at(tape[place])[2 * length], words_at(tape[place])[2 * length + 1] = first, size
    tape[place + 1] = length
    tape[at.BELOW] += size
    return length


def drop(shared: Words, tape: Words, place: int) -> int:
    """Gives up the last reference in the list at `place`, as Numba's `decref` does."""
    pair = skip(words_at(tape[place]), 2 * tape[place + 1])
    tape[place + 1] -= 1
    tape[at.BELOW] -= pair[1]
    if pair[0] != 0 and fetch_add(words_at(pair[0]), 0, -1) == 1:
        system.call_address(shared[at.DESTROY], pair[0])
    return 0


def new_shadow(tape: Words, size: int) -> int:
    power = 6
    while 1 << power < size:
        power += 1
    home, stale = skip(tape, at.FREE_SHADOWS + power), skip(tape, at.STALE_SHADOWS + power)
    chain = home if home[0] != 0 else stale
    shadow = chain[0]
    if shadow != 0:
        for k in range(_HEADER // 8, ((1 << power) + _HEADER) // 8 if home[0] == 0 else 0):
            words_at(shadow)[k] = 0
        chain[0] = words_at(shadow)[_NEXT_FREE]
        return shadow + _HEADER
    shadow = system.allocate_zeros((1 << power) + _HEADER, 1)
    if shadow == 0:
        return 0
    header = words_at(shadow)
    header[_EARLIER], header[_HOME], header[_POWER], tape[at.SHADOWS] = (
        tape[at.SHADOWS],
        address_of(home),
        power,
        shadow,
    )
    return shadow + _HEADER


def free_shadow(payload: Words) -> int:
    """The destructor of a reference count whose payload is the shadow's address."""
    shadow = words_at(payload[0] - _HEADER)
    home = words_at(shadow[_HOME])
    shadow[_NEXT_FREE], home[0] = home[0], address_of(shadow)
    return 0


def begin_reverse(tape: Words) -> int:
    tape[at.LIMIT] = 0
    for number in range(_family_size(tape)):
        own = _member(tape, number)
        for word in range(at.FREE_SHADOWS, at.STALE_SHADOWS if own[at.SHADOWS] != 0 else 0):
            own[word] = 0
    return 0


def poll(tape: Words) -> int:
    """Whether a signal's handler has raised. Only the calling thread can ask Python; it tells the others."""
    root = words_at(tape[at.ROOT])
    if root[at.IS_STOPPED] == 0 and system.thread_identity() == root[at.THREAD]:
        state = system.ensure_interpreter()
        root[at.IS_STOPPED] = system.check_signals()
        system.leave_interpreter(state)
    return root[at.IS_STOPPED]


def run_chunks(shared: Words, tape: Words, kernel: int, job: int, is_concurrent: int, first: int, step: int) -> int:
    """Each call of `kernel` gets the words `job`, a chunk and its tape. It returns their work, or -1 for no memory."""
    if tape[at.CHILDREN] == 0:
        tape[at.CHILDREN] = system.allocate_zeros(CHUNKS * at.WORDS, 8)
    if tape[at.CHILDREN] == 0:
        return -1
    pool, launch, slots, work = words_at(shared[at.POOL]), stack_words(EXTENTS + 13), stack_words(3), 0
    for chunk in range(CHUNKS):
        child = _child(tape, chunk)
        child[at.ROOT], child[at.BUDGET], work = address_of(tape), tape[at.BUDGET] // CHUNKS, work - child[at.WORK]
    launch[CELL_COST] = launch[CELLS_PER_CHUNK] = launch[RANK] = launch[CALLS] = 1
    launch[WORDS], launch[EXTENTS], slots[0], slots[1] = 3, CHUNKS // step, 0, 0
    call, size = skip(launch, EXTENTS + 1), 8 * at.WORDS
    call[0], call[1], call[2] = kernel, 0, 0
    call[3], call[4], call[5] = 0, job, 0
    call[6], call[7], call[8] = 0, first, step
    call[9], call[10], call[11] = 0, tape[at.CHILDREN] + first * size, step * size
    if is_concurrent != 0 and pool[threads.STARTED] + 1 < pool[threads.THREADS]:
        state = system.ensure_interpreter()
        start_workers(pool)
        system.leave_interpreter(state)
    if is_concurrent == 0 or run_cells_in_parallel(pool, launch, slots, 0, CHUNKS // step, 0) == 0:
        run_cells(launch, slots, 0, CHUNKS // step, 0, skip(slots, 1))
    for chunk in range(CHUNKS):
        work += _child(tape, chunk)[at.WORK]
    return work


# All above is compiled.

_shared = (ctypes.c_int64 * 5)()


def _publish(*functions: Any) -> dict[str, int]:
    addresses = dict(zip([each.__name__ for each in functions], loader.load_functions(*functions), strict=True))
    for name, address in addresses.items():
        llvm.add_symbol(PREFIX + name, address)
    return addresses


@cache
def load() -> dict[str, int]:
    """Call it before code that uses a tape is linked. It returns the functions' addresses."""
    _shared[at.DESTROY], _shared[at.POOL] = _nrt_python.c_helpers["MemInfo_call_dtor"], ctypes.addressof(threads.block)
    _shared[at.USABLE_BYTES], _shared[at.STACK_BYTES] = usable_memory(), usable_stack()
    llvm.add_symbol(f"{PREFIX}shared", ctypes.addressof(_shared))
    return _publish(
        open_tape, close_tape, used, grow, shrink, append, drop, new_shadow, free_shadow, begin_reverse, poll
    )


@cache
def load_threads() -> None:
    runtime.load_pool()
    _publish(run_chunks)


class OverBudget(MemoryError):
    """The tape has passed its limit, and is to be made again with checkpoints."""


class Tape:
    """For a forward sweep whose reverse comes later."""

    def __init__(self, budget: int, limit: int) -> None:
        open_one, self._close = _from_python()
        self.address = open_one(_shared)
        if not self.address:
            raise MemoryError
        self._words = words = (ctypes.c_int64 * at.WORDS).from_address(self.address)
        words[at.BUDGET], words[at.LIMIT], words[at.CEILING] = budget, limit, 0 if limit else usable_memory()

    @property
    def nbytes(self) -> int:
        return self._words[at.BELOW] + self._words[at.TOP] - self._words[at.START]

    def __del__(self, shared: Any = _shared) -> None:
        if self.address:
            self._close(shared, self.address)


@cache
def _from_python() -> tuple[Any, Any]:
    address = ctypes.c_void_p
    return ctypes.PYFUNCTYPE(address, address)(load()["open_tape"]), ctypes.PYFUNCTYPE(None, address, address)(
        load()["close_tape"]
    )


class _RandomState(ctypes.Structure):
    """As Numba keeps one for each thread."""

    _fields_ = (("words", ctypes.c_int * 626), ("gauss", ctypes.c_double), ("is_initialized", ctypes.c_int))


def _random_addresses() -> tuple[int, int]:
    return _helperlib.rnd_get_np_state_ptr(), _helperlib.rnd_get_py_state_ptr()


def random_states() -> list[bytes]:
    return [ctypes.string_at(each, ctypes.sizeof(_RandomState)) for each in _random_addresses()]


def set_random_states(states: list[bytes]) -> None:
    for address, state in zip(_random_addresses(), states, strict=True):
        ctypes.memmove(address, state, len(state))
