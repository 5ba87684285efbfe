"""Thin products, short and ragged rows, folds over two axes, and Winograd's convolution, at sizes from a seed."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support import generator

import numbagrad as ng


def laid_out(random, shape, dtype):
    """Small integers, whose sums are exact in any order: dense, transposed, sliced or reversed."""
    x = random.integers(-3, 4, (*shape[:-1], shape[-1] + 5)).astype(dtype)
    return [x[..., 5:].copy(), x[..., 5:].mT.copy().mT, x[..., 2:-3], x[..., ::-1, 5:]][random.integers(4)]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_thin_products(dtype):
    random = generator("thin", dtype)
    for _ in range(150):
        few, long, depth = random.integers(1, 10), int(2 ** random.uniform(0, 10)), int(2 ** random.uniform(0, 10))
        depth = random.integers(8000, 20_000) if random.random() < 0.1 else depth
        rows, columns = (few, long) if random.random() < 0.5 else (long, few)
        batch = (2,) * (random.random() < 0.2)
        a, b = laid_out(random, (*batch, rows, depth), dtype), laid_out(random, (depth, columns), dtype)
        assert np.array_equal(ng.matmul(a, b), a @ b), (a.shape, a.strides, b.shape, b.strides)


def test_a_long_product_with_a_vector_rounds_little():
    x = np.full((1_000_000, 8), 0.1, "float32")
    np.testing.assert_allclose(ng.ones(len(x)) @ ng.array(x), 1e5, rtol=3e-6)


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "float32", "complex128"])
def test_a_ragged_row_leaves_its_neighbours_alone(dtype):
    for length in range(1, 35):
        x, expected = ng.zeros((3, 40), dtype), np.zeros((3, 40), dtype)
        x[:, 2 : 2 + length] = expected[:, 2 : 2 + length] = (np.arange(3 * length).reshape(3, -1) % 5).astype(dtype)
        assert np.array_equal(x, expected)


@pytest.mark.parametrize("short", [2, 3, 4])
def test_a_short_last_axis(short):
    random = generator("short", short)
    x, row = random.integers(-9, 10, (700, 5, short)).astype("float32"), np.arange(short, dtype="float32")
    for function in (
        lambda x: x * row,
        lambda x: x.sum(-1),
        lambda x: x.sum(0),
        lambda x: x.max((1, 2)),
        lambda x: x.argmin(-1),
        lambda x: x.transpose(2, 0, 1).copy(),
    ):
        assert np.array_equal(function(ng.array(x)), function(x))
    assert not np.signbit(ng.full((3000, short), -0.0).sum(-1)).any()  # as a longer row's sum, it starts from 0


def test_an_int64_becomes_the_nearest_float():
    edges = [2**31 - 1, 2**31, -(2**31), -(2**31) - 1, 2**53 + 2**29 + 1, 2**63 - 1, -(2**63)]
    for edge in edges:
        x = np.array([*range(40), edge, *range(40)])
        for dtype in "float32", "float64":
            assert np.array_equal(ng.array(x).astype(dtype), x.astype(dtype))
    mask, x = np.resize(edges, (8, 1, 70)), np.ones((8, 50, 70), "float32")
    assert np.array_equal(ng.array(mask) * ng.array(x), mask.astype("float32") * x)


def test_folds_over_several_axes():
    random = generator("spans")
    for _ in range(20):
        x = random.integers(-9, 10, random.integers(2, 24, 4)).astype("float32")[..., 1:, 1:]
        axes = [(0, 2, 3), (1, 3), (0, 1, 2, 3), (2, 3)][random.integers(4)]
        assert np.array_equal(ng.sum(x, axes), x.sum(axes))
        np.testing.assert_allclose(ng.var(x, axis=axes), x.astype("float64").var(axes), rtol=1e-5, atol=1e-6)


def windows(x, padding):
    return sliding_window_view(np.pad(x, [(0, 0), (0, 0), (padding,) * 2, (padding,) * 2]), (3, 3), (2, 3))


def test_winograd_is_exact_on_integers():
    random = generator("winograd")
    for _ in range(8):
        (inputs, outputs), (height, width), padding = (
            random.integers(24, 50, 2),
            random.integers(9, 20, 2),
            random.integers(3),
        )
        x, w = (
            laid_out(random, (3, inputs, height, width), "float32"),
            laid_out(random, (outputs, inputs, 3, 3), "float32"),
        )
        y, pullback = ng.vjp(lambda x, w, padding=padding: ng.nn.conv(x, w, padding=padding), x, w)
        g = laid_out(random, y.shape, "float32")
        by_x, by_w = pullback(g)
        assert np.array_equal(y, np.einsum("nchwij,kcij->nkhw", windows(x, padding), w, optimize=True))
        assert np.array_equal(by_w, np.einsum("nchwij,nkhw->kcij", windows(x, padding), g, optimize=True))
        assert np.array_equal(
            by_x, np.einsum("nkhwij,kcij->nchw", windows(g, 2 - padding), w[..., ::-1, ::-1], optimize=True)
        )


@pytest.mark.parametrize("groups", [1, 32], ids=["Winograd", "depthwise"])
def test_a_nan_reaches_only_the_windows_that_hold_it(groups):
    for row, column in (0, 0), (4, 5), (5, 12), (12, 12):
        x = np.ones((2, 32, 13, 13), "float32")
        x[1, :, row, column] = np.nan
        y = ng.nn.conv(x, np.ones((32, 32 // groups, 3, 3), "float32"), padding=1, groups=groups)
        assert np.array_equal(np.isnan(y), np.isnan(windows(x, 1).sum((-1, -2))))


def test_the_gradient_of_slices_that_mostly_overlap():
    x, keys = np.zeros((190, 201)), [np.s_[:-2, 1:-1], np.s_[2:, 1:-1], np.s_[1:-1, :-2], np.s_[3:], np.s_[:, :-1]]
    weights, expected = [generator(k).integers(9, size=x[key].shape) for k, key in enumerate(keys)], x.copy()
    for key, weight in zip(keys, weights, strict=True):
        expected[key] += weight
    gradient = ng.grad(lambda x: sum((x[key] * weight).sum() for key, weight in zip(keys, weights, strict=True)))
    assert np.array_equal(gradient(x), expected)
    assert np.array_equal(ng.jit(gradient)(x), expected)


def test_a_huge_input_leaves_the_other_taps_gradients_exact():
    x = np.ones((4, 32, 28, 28), "float32")
    x[0, 0, 1, 1] = 1e12
    gradient = ng.grad(lambda w: ng.nn.conv(x, w).sum())(ng.ones((32, 32, 3, 3)))
    assert gradient[0, 0, 2].tolist() == [4 * 26 * 26] * 3


def test_a_label_beyond_int32_is_no_class():
    gradient = ng.jit(ng.grad(lambda z, labels: ng.nn.cross_entropy(z, labels)))
    assert gradient(ng.zeros((1, 4)), ng.array([2**32 + 1])).tolist() == [[0.25] * 4]
