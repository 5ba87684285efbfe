"""The quick ways of common calls give what NumPy gives, at the edges of their ranges."""

import itertools

import numpy as np
import pytest
from support import assert_same, generator

import numbagrad as ng


def integers_of_every_size(random, dtype, count):
    info = np.iinfo(dtype)
    drawn = random.integers(info.min, info.max, count, dtype) >> random.integers(0, info.bits, count).astype(dtype)
    edges = [n for n in (0, 1, -1, 3, -7, 2**32 - 1, 2**32, -(2**32), info.min, info.max) if info.min <= n <= info.max]
    return np.concatenate([np.array(edges, dtype), drawn])


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32", "int64", "uint64"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_integer_division_beside_every_multiple(dtype):
    random = generator(dtype)
    dividends, divisors = (
        integers_of_every_size(random, dtype, 500),
        integers_of_every_size(random, dtype, 150)[:, None],
    )
    multiples = dividends // divisors * divisors
    a = np.concatenate([multiples, multiples + 1, multiples - 1, dividends + 0 * divisors], 1)
    assert_same(ng.floor_divide(a, divisors), a // divisors)
    assert_same(ng.remainder(a, divisors + 0 * a), a % divisors)


@pytest.mark.parametrize("dtype", ["int8", "int64"])
def test_integer_powers_of_every_width(dtype):
    x = integers_of_every_size(generator(dtype), dtype, 40)
    for exponent in (0, 1, 2, 3, 4, 15, 16, 127, min(128, np.iinfo(dtype).max), np.iinfo(dtype).max):
        assert_same(ng.pow(x, exponent), x**exponent)


def test_a_square_is_the_same_by_a_scalar_and_by_an_array():
    parts = [0.0, -0.0, 1.5, -3, np.inf, np.nan]
    z = ng.array([complex(*pair) for pair in itertools.product(parts, parts)], "complex64")
    for exponent in (2, 3, -2, 0.5):
        np.testing.assert_equal((z**exponent).tolist(), (z ** ng.full_like(z, exponent)).tolist())


@pytest.mark.every_device(share=0.5)
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_repeats_of_short_long_and_empty_runs(dtype):
    random = generator(dtype)
    x = random.normal(size=(2, 120)).astype(dtype)[:, ::-2]
    for count in (0, 1, 2, 9, 255, 256, random.choice([0, 0, 1, 2, 7, 500], 60), [0] * 60):
        assert_same(ng.repeat(x, count, 1), np.repeat(x, count, 1), ulps=0)
    assert_same(ng.repeat(x, 50), np.repeat(x, 50), ulps=0)
    with pytest.raises(ValueError, match="too large"):
        ng.repeat(x[0, :5], [2**62] * 4 + [1])


@pytest.mark.every_device(share=0.5)
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_membership_among_few_and_many(dtype):
    random = generator(dtype)
    pool = np.arange(-300, 300) << 32 if dtype == "int64" else [*range(-300, 300), *[-0.0, np.nan, -np.nan] * 20]
    values = random.choice(pool, (2, 1500)).astype(dtype)
    for length in (0, 1, 15, 17, 700):
        members = random.choice(pool, 2 * length).astype(dtype)[::2]
        assert_same(ng.isin(values, members), np.isin(values, members))
    assert_same(ng.vmap(ng.isin)(values, values[::-1, :99]), np.array([*map(np.isin, values, values[::-1, :99])]))


@pytest.mark.parametrize("length", [2, 700, 40_001])
def test_quantiles_sort_enough_of_each_row(length):
    data = generator(length).normal(size=(3, length)).round(2)
    data[2, 0] = np.nan
    for q in (0, 0.5, 1, 0.999, [0.3, 0.31], []):
        np.testing.assert_allclose(ng.quantile(data, q, 1).asnumpy(), np.quantile(data, q, 1), rtol=0, atol=1e-11)


def test_numpy_rows_are_joined_into_a_new_contiguous_array():
    rows = list(generator(0).normal(size=(1200, 3, 2)).astype(">f4").transpose(0, 2, 1))
    for name, axis in itertools.product(("stack", "concatenate"), (0, -1)):
        joined, want = getattr(ng, name)(iter(rows), axis), getattr(np, name)(rows, axis).astype("float32", order="C")
        assert joined.strides == want.strides
        assert_same(joined, want, ulps=0)
    with pytest.raises(ValueError, match="must have the same shape, apart from"):
        ng.stack([np.ones(2), np.ones(3)])
    assert ng.stack([ng.ones(1, "float16"), *[[0.5]] * 3]).dtype == "float16"


def test_integers_select_copies_of_elements_and_views_of_rows():
    data = np.arange(24).reshape(2, 3, 4)[::-1, :, ::2]
    x = ng.asarray(data)
    for key in [1, -2, (0, -1), (1, 2, 0), (-1, -3, -2), (0, True), (1, slice(1, None))]:
        assert x[key].tolist() == data[key].tolist()
    for key in (2, -3, (0, 3), (0, 0, 0, 0)):
        with pytest.raises(IndexError):
            x[key]
    for dtype in ("bool", "float16", "float32", "uint64", "complex128"):
        assert [v.item() for v in ng.asarray(data[0, 1].astype(dtype))] == data[0, 1].astype(dtype).tolist()
    element, row = x[0, 0, 0], x[0, 0]
    x[0, 0, 0] = -1
    assert (element.item(), [int(v) for v in row]) == (12, [-1, 14])


def test_a_few_choices_among_many_are_distinct_and_uniform():
    ng.random.seed(0)
    assert len(set(ng.random.choice(10**15, 10, replace=False).tolist())) == 10
    draws = np.array([ng.random.choice(4800, 200, replace=False).tolist() for _ in range(300)])
    assert all(len(set(row)) == 200 for row in draws)
    for some in (draws[:, :20], draws[:, -20:]):  # early and late places alike
        assert abs(np.bincount(some.ravel() // 800) - 1000).max() < 130
