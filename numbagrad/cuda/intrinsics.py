"""All that our kernels use of the GPU's own instructions, as plain LLVM IR for NVVM."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType, int32, int64, uint32, uint64
from numbagrad.kernels.primitive import WORD, primitive
from numbagrad.kernels.values import I32, TargetInfo, Value, builder, call, ir_type, lift, make_complex

TARGET = TargetInfo(converts_float16=True, library_prefix="__nv_", prefers_library=True, address_space=1)
BLOCK = 256  # threads. With no more, a kernel may use every register that a thread can have
WARP = 32
SHARED_SLOTS = 2 * BLOCK
_SHARED_SPACE = 3
_UNSIGNED = {1: dtypes.uint8, 2: dtypes.uint16, 4: uint32, 8: uint64}


def _special(name: str) -> Any:
    return Value(builder().zext(call(f"llvm.nvvm.read.ptx.sreg.{name}.x", I32), WORD), int64, weak=True)


@primitive
def thread_index() -> Any:
    return _special("tid")


@primitive
def block_index() -> Any:
    return _special("ctaid")


@primitive
def block_count() -> Any:
    return _special("nctaid")


@primitive
def barrier() -> None:
    call("llvm.nvvm.barrier0", ir.VoidType())


def high_product(a: Value, b: Value) -> Value:
    """The upper half of the product of two unsigned 64-bit integers."""
    return a.like(call("__nv_umul64hi", WORD, a.ir, b.ir))


# Threads exchange values as 32-bit pieces.


def _pieces(value: Value) -> list[Value]:
    dtype = value.dtype
    if dtype.kind == "complex":
        return _pieces(value.real) + _pieces(value.imag)
    bits = value if dtype.kind == "bool" else value.view(_UNSIGNED[dtype.size])
    return [bits.cast(uint32), (bits >> 32).cast(uint32)] if dtype.size == 8 else [bits.cast(uint32)]


def _joined(pieces: Sequence[Value], dtype: DType) -> Value:
    if dtype.kind == "complex":
        half = len(pieces) // 2
        return make_complex(_joined(pieces[:half], dtype.real), _joined(pieces[half:], dtype.real))
    bits = pieces[0].cast(uint64) | pieces[1].cast(uint64) << 32 if dtype.size == 8 else pieces[0]
    return bits != 0 if dtype.kind == "bool" else bits.cast(_UNSIGNED[dtype.size]).view(dtype)


@primitive
def shuffle(value: Value, lane: Any) -> Value:
    """`value` as the thread with the number `lane`, modulo 32, in this warp has it. The whole warp must call it."""
    result = ir.LiteralStructType([I32, ir.IntType(1)])
    everyone, by_index, source = I32(-1), I32(0), (lane & WARP - 1).cast(int32).ir
    answers = [
        call("llvm.nvvm.shfl.sync.i32", result, everyone, by_index, piece.ir, source, I32(WARP - 1))
        for piece in _pieces(value)
    ]
    return _joined([Value(builder().extract_value(answer, 0), uint32) for answer in answers], value.dtype)


def _shared_places(slot: Value, dtype: DType) -> list[ir.Value]:
    """Piece by piece, so that neighbouring threads use different banks."""
    count, module = max(1, dtype.size // 4), builder().module
    memory = module.globals.get(f"shared{count}")
    if memory is None:
        memory = ir.GlobalVariable(module, ir.ArrayType(I32, count * SHARED_SLOTS), f"shared{count}", _SHARED_SPACE)
        memory.linkage, memory.align = "internal", 4
        memory.initializer = ir.Constant(memory.value_type, ir.Undefined)
    return [builder().gep(memory, [I32(0), (slot + k * SHARED_SLOTS).cast(int32).ir]) for k in range(count)]


@primitive
def store_shared(slot: Any, value: Value) -> None:
    """Put `value` in the block's shared memory, where others find it after a barrier."""
    for place, piece in zip(_shared_places(slot, value.dtype), _pieces(value), strict=True):
        builder().store(piece.ir, place)


@primitive
def load_shared(slot: Any, *, dtype: DType) -> Value:
    return _joined([Value(builder().load(place), uint32) for place in _shared_places(slot, dtype)], dtype)


def _pointer(address: Value, dtype: DType, space: int = TARGET.address_space) -> ir.Value:
    return builder().inttoptr(address.ir, ir_type(dtype).as_pointer(space))


def compare_and_swap(address: Value, expected: Value, new: Value) -> Value:
    """Returns what was there."""
    outcome = builder().cmpxchg(_pointer(address, new.dtype), expected.ir, new.ir, "monotonic", "monotonic")
    return Value(builder().extract_value(outcome, 0), new.dtype)


def atomic_max(address: Value, value: Value) -> None:
    """Of signed integers."""
    builder().atomic_rmw("max", _pointer(address, value.dtype), value.ir, "monotonic")


def atomic_add(address: Value, value: Value) -> None:
    dtype = value.dtype
    if dtype.kind == "complex":
        atomic_add(address, value.real)
        atomic_add(address + dtype.real.size, value.imag)
    elif dtype.kind == "float":  # NVVM refuses `atomicrmw fadd`
        name = "llvm.nvvm.atomic.load.add.f{0}.p1f{0}".format(8 * dtype.size)
        call(name, value.ir.type, _pointer(address, dtype), value.ir)
    elif dtype.size >= 4:
        builder().atomic_rmw("add", _pointer(address, dtype), value.ir, "monotonic")
    else:
        _add_within_word(address, value)


def _add_within_word(address: Value, value: Value) -> None:
    """There are no atomics for small integers, so swap the whole word until no other thread has come between."""
    emit, word, shift = builder(), address & -4, ((address & 3) * 8).cast(uint32)
    mask = Value(lift((1 << 8 * value.dtype.size) - 1).cast(uint32).ir, uint32) << shift
    before, retry, done = emit.block, emit.append_basic_block(), emit.append_basic_block()
    emit.branch(retry)
    emit.position_at_end(retry)
    guess = Value(emit.phi(I32), uint32)
    total = _pieces(_joined([(guess & mask) >> shift], value.dtype) + value)[0]
    found = compare_and_swap(word, guess, guess & ~mask | total << shift)
    guess.ir.add_incoming(I32(0), before)
    guess.ir.add_incoming(found.ir, emit.block)
    emit.cbranch((found == guess).ir, done, retry)
    emit.position_at_end(done)
