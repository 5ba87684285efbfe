"""`isin` on the CPU, by a hash table of keys with linear probing. The first member's key marks the free slots."""

from __future__ import annotations

from typing import Any

from numbagrad.base.dtypes import DType, bool_, int64, uint64
from numbagrad.cpu.quicksort import integer_at, put_integer
from numbagrad.cpu.sorting_routines import key_at
from numbagrad.ir.tasks import Access, Body, Buffer, Expr, Loop, Opcode, Routine, Task
from numbagrad.kernels import ordering
from numbagrad.kernels.elements import holds, read, write
from numbagrad.kernels.primitive import Words, bind, primitive
from numbagrad.kernels.tile import least
from numbagrad.kernels.values import Value

_CHUNK = 2048  # values that one call looks up
_CACHED_SLOTS = 1 << 16  # up to which a table is kept nearly empty, as each collision is a mispredicted branch
_GOLDEN = 0x9E3779B97F4A7C15  # 2 ** 64 over the golden ratio


@primitive
def _home(key: Any, bits: Any) -> Any:
    """The first slot to try. Two rounds, as one would leave keys of some spacings in a few slots."""
    mixed = Value(key.ir, uint64) * _GOLDEN
    return Value(((mixed ^ mixed >> 32) * _GOLDEN >> 64 - bits).ir, int64, weak=True)


def _probing(dtype: DType, inserts: bool) -> Body:
    keyed, element = ordering.key_dtype(dtype), bind(read, dtype=dtype)
    get, put, size = bind(integer_at, dtype=keyed), bind(put_integer, dtype=keyed), keyed.size
    tied_key_at, put_flag = bind(key_at, key=ordering.tied_key, dtype=dtype), bind(write, dtype=bool_)

    def kernel(words: Words, parameters: Words, scratch: int, fault: Words) -> None:
        free, table, values, first, out = get(words[0]), words[1], words[2], words[3], words[4]
        count, stride, bits = parameters[0], parameters[1], parameters[2]
        for index in range(first, count if inserts else least(first + _CHUNK, count)):
            key, value = tied_key_at(values + index * stride), element(values + index * stride)
            slot = _home(key, bits)
            while _are_both_set(get(table + slot * size) ^ key, get(table + slot * size) ^ free):
                slot = slot + 1 & (1 << bits) - 1
            if inserts:
                put(table + slot * size, key)
            else:
                put_flag(out + index, (get(table + slot * size) == key) & holds(value == value))

    return kernel


@primitive
def _are_both_set(a: Any, b: Any) -> Any:
    """Whether neither is 0, as one comparison: two would be two branches, each of them unpredictable."""
    return holds(least(Value(a.ir, uint64), Value(b.ir, uint64)) != 0)


def find_members(
    dtype: DType, values: Access, count: int, members: Access, length: int, out: Access
) -> list[Task] | None:
    if dtype.kind == "complex":
        return None
    keyed, bits = ordering.key_dtype(dtype), max(2 * length, min(16 * length, _CACHED_SLOTS) - 1).bit_length()
    table, free, members_at = Access(Buffer(keyed.size << bits)), Access(Buffer(8)), members.with_strides(())
    first_key = Expr(Opcode.LOAD, dtype, (), members_at).map(ordering.tied_key, dtype=keyed)
    clear = Expr(Opcode.STORE, keyed, (Expr(Opcode.LOAD, keyed, (), free),), table.with_strides((keyed.size,)))
    inserted, sought = (members_at, Access(None)), (values.with_strides(()), Access(None, 0, (_CHUNK,)))
    grid, found, cost = (-(-count // _CHUNK),), out.with_strides(()), 3 * min(count, _CHUNK)
    return [
        Loop((), (Expr(Opcode.STORE, keyed, (first_key,), free),)),
        Loop((1 << bits,), (clear,)),
        Routine(
            _probing,
            (dtype, True),
            (),
            (free, table, *inserted),
            (table,),
            (length, *members.strides, bits),
            3 * length,
        ),
        Routine(_probing, (dtype, False), grid, (free, table, *sought), (found,), (count, *values.strides, bits), cost),
    ]
