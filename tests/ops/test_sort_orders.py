"""Sorts and searches against NumPy's stable ones, bit for bit, at each size where the algorithm changes."""

import numpy as np
import pytest
from support import generator

import numbagrad as ng
from numbagrad.cpu import sorting


def stable_order(data, axis=-1, descending=False):
    data = data.astype("float32") if data.dtype == ng.bfloat16 else data
    if not descending:
        return np.argsort(data, axis, kind="stable")
    return data.shape[axis] - 1 - np.flip(np.argsort(np.flip(data, axis), axis, kind="stable"), axis)


def check_sorts(data, axis=-1, descending=False):
    x, order = ng.asarray(data), stable_order(data, axis, descending)
    assert np.array_equal(ng.argsort(x, axis, descending=descending).asnumpy(), order)
    assert (
        ng.sort(x, axis, descending=descending).asnumpy().tobytes() == np.take_along_axis(data, order, axis).tobytes()
    )


def any_bits(random, shape, dtype):
    """With repeats, neighbours, the extremes, both zeros and NaNs of either sign."""
    dtype = ng.zeros(0, dtype).dtype
    bits = random.integers(0, 1 << 8 * dtype.itemsize, shape, f"u{dtype.itemsize}")
    top = 1 << 8 * dtype.itemsize - 1
    special = np.array([0, 1, top - 1, top, top + 1, 2 * top - 1, *bits.flat[:3]], bits.dtype)
    near = random.choice(special, shape) ^ random.choice(np.array([0, 0, 1, 5], bits.dtype), shape)
    bits = np.where(random.random(shape) < 0.4, near, bits)
    return bits % 2 == 1 if dtype.kind == "b" else bits.view(dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "float16", "int64", "uint64", "uint8", "bool"])
@pytest.mark.filterwarnings("ignore:invalid value")
def test_every_pattern_of_bits_at_every_length(dtype):
    random = generator(dtype)
    for length in [*range(1, 140), *random.integers(140, 3000, 10), 8192, 70_001]:
        check_sorts(any_bits(random, (3, length), dtype), descending=bool(random.integers(2)))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_orderly_and_repetitive_rows(dtype):
    ramp = np.arange(40_000)
    for data in (ramp, -ramp, ramp * 0, ramp % 2, ramp % 625, abs(ramp - 20_000), 2**52 - ramp % 999, ramp // 9 ^ 1):
        check_sorts(data.astype(dtype))


@pytest.mark.filterwarnings("ignore:invalid value")
def test_many_rows_along_any_axis():
    data = any_bits(generator(0), (700, 3, 10), "float64")[::-1, :, ::2]
    for axis in range(3):
        check_sorts(data, axis, descending=axis == 1)
    check_sorts(np.broadcast_to(data[:1], (4, 3, 5)), 0)


def test_complex_numbers_go_by_their_real_parts_first():
    data = generator(1).choice([-0.0, 0.0, 1, 1 + 2**-50, -2, np.inf], (2, 400)).view("complex128")
    check_sorts(data)
    check_sorts(data, descending=True)
    assert ng.argsort(ng.array([complex(0, np.nan), 2, complex(np.nan, 0), 1j], "complex128")).tolist() == [3, 1, 0, 2]


def test_rows_too_long_for_a_pair_go_digit_by_digit(monkeypatch):
    monkeypatch.setattr(sorting, "_MOST_INDEX_BITS", 3)
    check_sorts(any_bits(generator(2), (7, 1001), "int64"), descending=True)


@pytest.mark.every_device(share=0.5)
@pytest.mark.parametrize("side", ["left", "right"])
def test_searches_of_every_count_in_tables_of_every_length(side):
    random = generator(side)
    for length in range(35):
        table, values = (random.choice([*range(9), np.nan], size) for size in (length, 2 * (34 - length)))
        table = np.sort(table)
        assert ng.searchsorted(table, values[::2], side).tolist() == np.searchsorted(table, values[::2], side).tolist()


@pytest.mark.every_device(share=0.5)
def test_a_sort_that_was_traced_without_its_gradient_has_one():
    data = generator(3).integers(0, 5, (6, 4)).astype("float32")
    weights, want = np.arange(24, dtype="float32").reshape(6, 4), np.zeros_like(data)
    np.put_along_axis(want, stable_order(data, 0, descending=True), weights, 0)
    for transformed in (
        ng.jit(lambda x: ng.sort(x, 0, descending=True)),
        lambda x: ng.vmap(lambda column: ng.sort(column, descending=True))(x.T).T,
    ):
        assert np.array_equal(ng.grad(lambda x, f=transformed: (f(x) * weights).sum())(ng.array(data)).asnumpy(), want)


def test_each_example_drops_as_many_bits_of_its_keys_as_it_must():
    data = any_bits(generator(4), (3, 9000), "int64") >> np.array([[0], [50], [7]])
    assert np.array_equal(ng.vmap(ng.argsort)(ng.asarray(data)).asnumpy(), stable_order(data))
