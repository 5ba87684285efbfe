"""Primitives for the native runtime: atomics, stack memory and calls into C."""

from __future__ import annotations

import sys
from typing import Any

from llvmlite import ir

from numbagrad.base import dtypes
from numbagrad.cpu.host import processor
from numbagrad.kernels.primitive import WORD, Words, bind, primitive
from numbagrad.kernels.values import I32, Value, builder, call


def _word(value: ir.Value) -> Any:
    return Value(value, dtypes.int64, weak=True)


@primitive
def atomic_load(words: Words, index: Any) -> Any:
    return _word(builder().load_atomic(words.pointer_to(index), "seq_cst", 8))


@primitive
def exchange(words: Words, index: Any, value: Any) -> Any:
    return _word(builder().atomic_rmw("xchg", words.pointer_to(index), value.ir, "seq_cst"))


@primitive
def fetch_add(words: Words, index: Any, amount: Any) -> Any:
    return _word(builder().atomic_rmw("add", words.pointer_to(index), amount.ir, "seq_cst"))


@primitive
def pause() -> None:
    """Tell the processor that this is a spin loop."""
    if processor().has_pause:
        call("llvm.x86.sse2.pause", ir.VoidType())


@primitive
def stack_words(count: Any) -> Words:
    """Uninitialized, and valid until the calling function returns."""
    return Words(builder().alloca(WORD, count.ir))


@primitive
def call_address(address: Any, *arguments: Any) -> Any:
    """Call the C function at `address`, which returns a word."""
    function_type = ir.FunctionType(WORD, [argument.ir.type for argument in arguments])
    function = builder().inttoptr(address.ir, function_type.as_pointer())
    return _word(builder().call(function, [argument.ir for argument in arguments]))


@primitive
def _call_c(*arguments: Any, name: str, returns: str = "word") -> Any:
    """Pointers and integers alike are passed as words, which every 64-bit ABI allows."""
    kind = {"word": WORD, "int": I32, "double": ir.DoubleType()}[returns]
    result = call(name, kind, *(argument.ir for argument in arguments))
    return _word(builder().sext(result, WORD) if returns == "int" else builder().bitcast(result, WORD))


# CPython's stable interface gives us threads and locks on every system, and needs no object layout.
integer_bits = bind(_call_c, name="PyLong_AsUnsignedLongLongMask")
float_bits = bind(_call_c, name="PyFloat_AsDouble", returns="double")
new_integer = bind(_call_c, name="PyLong_FromLongLong")
new_bytes = bind(_call_c, name="PyBytes_FromStringAndSize")
error_occurred = bind(_call_c, name="PyErr_Occurred")
raise_memory_error = bind(_call_c, name="PyErr_NoMemory")
check_signals = bind(_call_c, name="PyErr_CheckSignals", returns="int")
release_interpreter = bind(_call_c, name="PyEval_SaveThread")
acquire_interpreter = bind(_call_c, name="PyEval_RestoreThread")
ensure_interpreter = bind(_call_c, name="PyGILState_Ensure", returns="int")
leave_interpreter = bind(_call_c, name="PyGILState_Release")
thread_identity = bind(_call_c, name="PyThread_get_thread_ident")
allocate = bind(_call_c, name="PyMem_RawMalloc")
allocate_zeros = bind(_call_c, name="PyMem_RawCalloc")
reallocate = bind(_call_c, name="PyMem_RawRealloc")
free = bind(_call_c, name="PyMem_RawFree")
start_thread = bind(_call_c, name="PyThread_start_new_thread")
new_lock = bind(_call_c, name="PyThread_allocate_lock")
acquire_lock = bind(_call_c, name="PyThread_acquire_lock", returns="int")
release_lock = bind(_call_c, name="PyThread_release_lock")
yield_core = bind(_call_c, name="SwitchToThread" if sys.platform == "win32" else "sched_yield", returns="int")
