"""The five kinds of program that crashed MXNet, eager and compiled."""

import numpy as np
import pytest
from support import assert_same, generator, leaf, sample, widened

import numbagrad as ng

pytestmark = [
    pytest.mark.every_device,
    pytest.mark.parametrize("prepare", [lambda function: function, ng.jit(strict=True)], ids=["eager", "compiled"]),
]


def test_mask_selection_whose_integer_input_asks_for_a_gradient(prepare):
    random = generator("selection")
    select = prepare(lambda x, ranks: x.reshape(-1, 6)[(ranks < 3).reshape(-1)])
    for lowest in (0, 2, 3):  # the last selects nothing
        data, ranks = sample(random, (4, 5, 6)), random.integers(lowest, 6, (4, 5))
        x, integers = leaf(data), leaf(ranks)
        integers.grad[...] = 7
        with ng.autograd.record():
            out = select(x, integers)
        out_grad = sample(random, out.shape)
        out.backward(out_grad)
        want = np.zeros_like(data)
        want[ranks < 3] = out_grad
        assert_same(out, data[ranks < 3], ulps=0)
        assert_same(x.grad, want, ulps=0)
        assert_same(integers.grad, np.zeros_like(ranks))


def test_int64_mask_broadcast_against_float32(prepare):
    random = generator("mask")
    data, weights, keep = sample(random, (2, 1, 10, 32)), sample(random, (32, 1)), random.integers(2, size=(2, 10, 1))
    x, w, mask = leaf(data), leaf(weights), leaf(keep)
    with ng.autograd.record():
        logits = prepare(lambda x, w, mask: mask * (x @ w)[..., 0] + (1 - mask) * -1e18)(x, w, mask)
    logits.backward()
    uses = keep.sum(axis=(1, 2))
    assert_same(logits, np.where(keep, (widened(data) @ weights)[..., 0], -1e18), "float32", scale=50)
    assert_same(w.grad, np.einsum("b,btc->c", uses, widened(data[:, 0]))[:, None], "float32", scale=100)
    assert_same(x.grad, np.broadcast_to(uses[:, None, None, None] * widened(weights[:, 0]), data.shape), "float32")
    assert_same(mask.grad, np.zeros_like(keep))


def test_float16_divided_by_a_float32_scalar_array(prepare):
    data = sample(generator("half"), (5, 5, 5), "float16")
    x, width = leaf(data), leaf(np.float32(5))
    with ng.autograd.record():
        out = prepare(lambda x, width: x / ng.sqrt(width))(x, width)
    out.backward()
    assert_same(out, widened(data) / 5**0.5, "float32")
    assert_same(x.grad, np.full(data.shape, 5**-0.5), "float16")
    assert_same(width.grad, -0.5 * 5**-1.5 * widened(data).sum(), "float32", scale=10)


def test_a_comparison_cast_to_float(prepare):
    mask = prepare(lambda length: (ng.ones(10) < length).astype("float32"))
    length = leaf(np.arange(10, dtype="float32"))
    for function, gradient in (
        (lambda: mask(length) * length, np.arange(10) > 1),
        (lambda: mask(length), np.zeros(10)),
    ):
        with ng.autograd.record():
            out = function()
        out.backward()
        assert_same(length.grad, gradient, "float32")
    assert_same(out, np.arange(10) > 1, "float32")


def test_an_unused_output(prepare):
    def two_cells(state, first, second):
        top, bottom = ng.split(state, 2)
        return ng.log(top @ first * 0), ng.tanh(bottom @ second), []  # the first has an infinite derivative

    random = generator("unused")
    data = [sample(random, shape, "float64") for shape in ((4, 3), (3, 3), (3, 3))]
    state, first, second = map(leaf, data)
    with ng.autograd.record():
        _, used, _ = prepare(two_cells)(state, first, second)
    used.backward()
    inner = 1 - np.tanh(data[0][2:] @ data[2]) ** 2
    assert_same(first.grad, np.zeros((3, 3)))
    assert_same(second.grad, data[0][2:].T @ inner, scale=10)
    assert_same(state.grad, np.concatenate([np.zeros((2, 3)), inner @ data[2].T]), scale=10)
