"""The vector steps of a sort of signed integers: a network for a few registers, and the partition of one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from llvmlite import ir

from numbagrad.base.dtypes import DType, int32, int64, uint8
from numbagrad.kernels import memory
from numbagrad.kernels.control import stack_slot
from numbagrad.kernels.primitive import WORD, primitive
from numbagrad.kernels.values import Value, builder, call, count_lanes, from_lanes, ir_type, lane_bits, select, target

VECTOR_BYTES = 32  # on every processor, as the table of permutations has an entry for each set of lanes
_GOLDEN = 40503  # 2 ** 16 over the golden ratio, whose multiples fall into no period


@primitive
def stack_memory(*, nbytes: int) -> Any:
    """Its address."""
    slot = stack_slot(ir.ArrayType(WORD, nbytes // 8))
    slot.align = VECTOR_BYTES
    return Value(builder().ptrtoint(slot, WORD), int64, weak=True)


def _ordered(a: Value, b: Value) -> tuple[Value, Value]:
    swaps = b < a
    return select(swaps, b, a), select(swaps, a, b)


def _odd_even_pairs(count: int) -> Iterator[tuple[int, int]]:
    """Batcher's network for a power of two."""
    for run in (1 << bit for bit in range(count.bit_length() - 1)):
        for step in (run >> bit for bit in range(run.bit_length())):
            for first in range(count - step):
                if (first & step != 0) == (step < run) and first // (2 * run) == (first + step) // (2 * run):
                    yield first, first + step


def _exchanged(a: Value, b: Value, pairs: Sequence[tuple[int, int]]) -> tuple[Value, Value]:
    """The first of each pair of lanes, among those of `a` and then `b`, gets the lesser element."""
    lesser, greater = _ordered(*(a.shuffle(side, b) for side in zip(*map(sorted, pairs), strict=True)))
    places = [place for side in zip(*pairs, strict=True) for place in side]
    order = [places.index(place) for place in range(2 * a.lanes)]
    return lesser.shuffle(order[: a.lanes], greater), lesser.shuffle(order[a.lanes :], greater)


def _transposed_lanes(step: int, lanes: int) -> tuple[list[int], list[int]]:
    """Of two vectors, the lanes whose numbers lack the bit `step`, and their partners."""
    low = [lane ^ step | lanes if lane & step else lane for lane in range(lanes)]
    return low, [lane + step for lane in low]


def _sorted_by_columns(vectors: Sequence[Value]) -> list[Value]:
    """Element `k` of the order is in lane `k // count` of vector `k % count`, so most steps need no shuffle."""
    v, count, lanes = list(vectors), len(vectors), vectors[0].lanes
    for i, j in _odd_even_pairs(count):
        v[i], v[j] = _ordered(v[i], v[j])
    for half in (1 << bit for bit in range(lanes.bit_length() - 1)):  # bitonic merges of runs of so many lanes
        mirrored = [(lane, lanes + (lane ^ 2 * half - 1)) for lane in range(lanes)]
        mirrored = [(other, own) if own & half else (own, other) for own, other in mirrored]
        for i in range(count // 2):
            v[i], v[~i] = _exchanged(v[i], v[~i], mirrored)
        for step in (half >> bit for bit in range(1, half.bit_length())):
            pairs = list(zip(*_transposed_lanes(step, lanes), strict=True))
            for i in range(0, count, 2):
                v[i], v[i + 1] = _exchanged(v[i], v[i + 1], pairs)
        for step in (count >> bit for bit in range(1, count.bit_length())):
            for i in (i for i in range(count) if not i & step):
                v[i], v[i + step] = _ordered(v[i], v[i + step])
    return v


def _by_rows(columns: Sequence[Value]) -> list[Value]:
    """From that order to the order of memory, by trading each bit of a lane's number for one of a vector's."""
    count, lanes = len(columns), columns[0].lanes
    by_start = dict(enumerate(columns))  # by the place in the order of their first lanes
    for step in (1 << bit for bit in range(lanes.bit_length() - 1)):
        low, high = _transposed_lanes(step, lanes)
        traded = {}
        for start in (start for start in by_start if not start & step):
            a, b = by_start[start], by_start[start + step]
            traded[start], traded[start + step * count] = a.shuffle(low, b), a.shuffle(high, b)
        by_start = traded
    return [by_start[start] for start in sorted(by_start)]


@primitive
def sort_few(address: Any, length: Any, *, dtype: DType, count: int) -> None:
    """Sort as many elements as fit `count` vectors. They fill at least half of those."""
    lanes, spare = VECTOR_BYTES // dtype.size, stack_memory(nbytes=count * VECTOR_BYTES)
    whole, last = count // 2, length - lanes
    # Masked loads and stores are slow, so vectors that would pass the end move back, and repeated lanes are padding.
    starts = [select(last < k * lanes, last, k * lanes) for k in range(whole, count)]
    vectors = [memory.load(address + k * VECTOR_BYTES, dtype, lanes) for k in range(whole)]
    for k, start in enumerate(starts, whole):
        is_repeated = memory.lane_numbers(lanes, dtype) < k * lanes - start
        vectors.append(select(is_repeated, dtype.bounds[1], memory.load(address + start * dtype.size, dtype, lanes)))
    for k, vector in enumerate(_by_rows(_sorted_by_columns(vectors))):
        if k < whole:
            memory.store(address + k * VECTOR_BYTES, vector)
        if k >= whole - 1:
            memory.store(spare + k * VECTOR_BYTES, vector)
    for start in starts:
        memory.store(address + start * dtype.size, memory.load(spare + start * dtype.size, dtype, lanes))


@primitive
def sample_median(address: Any, length: Any, *, dtype: DType) -> Any:
    """Of an element from each of some equal parts, at irregular places, since data is often periodic."""
    lanes = VECTOR_BYTES // dtype.size
    part = length >> lanes.bit_length()
    places = [part * (k << 16 | (k + 1) * _GOLDEN & 0xFFFF) >> 16 for k in range(2 * lanes)]
    sample = [memory.load(address + place * dtype.size, dtype) for place in places]
    first, _ = _sorted_by_columns([from_lanes(sample[:lanes]), from_lanes(sample[lanes:])])
    return Value(first.lane(lanes // 2).cast(int64).ir, int64, weak=True)


def _permutations(lanes: int) -> Value:
    """The address of a table: for each set of lanes, the order of 8 int32s that moves those lanes to the end."""
    module, name, parts = builder().module, f"permutations{lanes}", 8 // lanes
    if name not in module.globals:
        orders = [sorted(range(8), key=lambda part: chosen >> part // parts & 1) for chosen in range(1 << lanes)]
        entries = bytearray(part for order in orders for part in order)
        table = ir.GlobalVariable(module, ir.ArrayType(ir_type(uint8), len(entries)), name)
        table.initializer, table.global_constant, table.linkage = (
            ir.Constant(table.value_type, entries),
            True,
            "private",
        )
    return Value(builder().ptrtoint(module.globals[name], WORD), int64, weak=True)


def _permuted(vector: Value, order_at: Value) -> Value:
    parts = Value(builder().bitcast(vector.ir, ir_type(int32, 8)), int32, 8)
    if target().vector_bytes >= VECTOR_BYTES:  # only x86 has such vectors
        return parts.like(
            call("llvm.x86.avx2.permd", parts.ir.type, parts.ir, memory.load(order_at, uint8, 8).cast(int32).ir)
        )
    part_at, step = memory.spill(vector), 8 // vector.lanes
    firsts = (memory.load(order_at + k, uint8).cast(int64) >> step - 1 for k in range(0, 8, step))
    return from_lanes([part_at(Value(first.ir, int64, weak=True)) for first in firsts])


def _distribute(vector: Value, is_greater: Value, left: Value, right: Value) -> tuple[Value, Value]:
    arranged = _permuted(vector, _permutations(vector.lanes) + 8 * lane_bits(is_greater))
    memory.store(left, arranged)
    memory.store(right - VECTOR_BYTES, arranged)
    moved = count_lanes(is_greater) * vector.dtype.size
    return left + VECTOR_BYTES - moved, right - moved


@primitive
def distribute(source: Any, pivot: Any, left: Any, right: Any, *, dtype: DType, count: int) -> Any:
    """Put the elements of `count` vectors from `left` on, or if above the pivot before `right`, and move those two.

    Whole vectors are stored, so each side needs room for all of them.
    """
    lanes = VECTOR_BYTES // dtype.size
    for vector in [memory.load(source + k * VECTOR_BYTES, dtype, lanes) for k in range(count)]:
        left, right = _distribute(vector, vector > pivot, left, right)
    return left, right


@primitive
def distribute_part(source: Any, nbytes: Any, pivot: Any, left: Any, right: Any, *, dtype: DType) -> Any:
    """The same for the start of one vector."""
    lanes = VECTOR_BYTES // dtype.size
    vector, is_live = memory.load(source, dtype, lanes), memory.lane_numbers(lanes, dtype) * dtype.size < nbytes
    left, right = _distribute(vector, (vector > pivot) & is_live, left, right)
    return left - (VECTOR_BYTES - nbytes), right


@primitive
def copy_vectors(to: Any, source: Any, *, count: int) -> None:
    for k in range(count):
        memory.store(to + k * VECTOR_BYTES, memory.load(source + k * VECTOR_BYTES, int32, 8))
