"""The matrix product at the edges of its tiles, panels and blocks."""

import itertools

import numpy as np
import pytest
from support import assert_same, generator, sample, widened

import numbagrad as ng

pytestmark = pytest.mark.every_device(share=0.2)
LAYOUTS = [np.copy, np.asfortranarray, lambda x: np.repeat(x[::-1], 2, -1)[::-1, ::2]]


def check(a, b, dtype="float32"):
    want = widened(a) @ widened(b)
    assert_same(ng.matmul(a, b), want, dtype, scale=float((np.abs(widened(a)) @ np.abs(widened(b))).max(initial=0)))


@pytest.mark.parametrize(
    "sizes",
    [
        (1, 1, 2),
        (1, 300, 17),
        (5, 7, 15),
        (6, 8, 16),
        (13, 1, 65),
        (97, 257, 33),
        (200, 600, 530),
        (700, 9, 1),
        (3, 0, 4),
        (0, 3, 4),
    ],
    ids=str,
)
def test_sizes_and_layouts(sizes):
    rows, depth, columns = sizes
    a, b = sample(generator(1), (rows, depth)), sample(generator(2), (depth, columns))
    for left, right in itertools.product(LAYOUTS, repeat=2):
        check(left(a), right(b))


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        ("float16", "float16", "float16"),
        ("int64", "bfloat16", "bfloat16"),
        ("float32", "float64", "float64"),
        ("complex64", "float32", "complex64"),
    ],
)
def test_mixed_dtypes_are_converted_while_packing(left, right, result):
    a, b = sample(generator(1), (37, 300), left), sample(generator(2), (300, 41), right)
    check(a, b, result)
    check(np.asfortranarray(a), np.asfortranarray(b), result)


def test_integers_are_exact_and_wrap():
    a, b = (generator(k).integers(-(2**40), 2**40, (19, 19)) for k in range(2))
    assert_same(ng.matmul(a, b.T), a @ b.T)
    assert_same(ng.matmul(a.astype("int8"), b.astype("int8")), a.astype("int8") @ b.astype("int8"))
    assert_same(ng.matmul(a > 2**39, b > 2**39), (a > 2**39) @ (b > 2**39))


def test_broadcast_operands():
    a, b = sample(generator(1), (1, 9)), sample(generator(2), (9, 1))
    check(np.broadcast_to(a, (2, 20, 9)), np.broadcast_to(b, (9, 20)))
    check(np.broadcast_to(b, (9, 9)), np.broadcast_to(a, (3, 9, 9)))


def test_infinities_stay_in_their_own_rows_and_columns():
    a, b = np.ones((7, 5), "float32"), np.ones((5, 18), "float32")
    a[6, 4], b[0, 17] = np.inf, np.nan
    want = np.full((7, 18), 5, "float32")
    want[6], want[:, 17] = np.inf, np.nan
    assert_same(ng.matmul(a, b), want)


@pytest.mark.parametrize("depth", [20_001, 2**17, 140_001])
@pytest.mark.parametrize("dtype", ["float32", "float16", "int32", "bool"])
def test_a_few_long_sums(dtype, depth):
    a, b = (
        generator(k).integers(-1, 2, shape).astype(dtype) for k, shape in enumerate([(2, 1, depth, 3), (3, depth, 5)])
    )
    want = a.mT @ b if dtype == "bool" else a.mT.astype("int64") @ b.astype("int64")
    assert_same(ng.asarray(a).mT @ b, want, dtype, ulps=0)
