"""A compiled backward pass writes large gradients straight into `x.grad`, where that is safe."""

import numpy as np
import pytest
from functions import Product
from support import assert_same, generator, leaf

import numbagrad as ng

pytestmark = pytest.mark.every_device(share=0.4)


@pytest.mark.parametrize("shared", [False, True])
def test_a_compiled_backward_pass_writes_large_gradients_in_place(shared):
    random, rows = generator("in place"), [3, 299, 3]
    data = [random.integers(-2, 3, (300, 300)).astype("float32") for _ in range(2)]
    table, w = map(leaf, data)
    function, picks = ng.jit(lambda table, w: ng.nn.linear(table[picks], w), strict=True), ng.array(rows)
    for factor in (1, 2):
        with ng.autograd.record():
            loss = factor * function(table, w).sum() + (w.sum() if shared else 0)
        with ng.profile(show=False) as profile:
            loss.backward()
        assert sum(kernel.calls for kernel in profile.kernels if kernel.name == "assign") == shared
        assert_same(table.grad, factor * np.outer(np.bincount(rows), data[1].sum(0)), "float32", ulps=0)
        assert_same(w.grad, factor * np.tile(data[0][rows].sum(0), (300, 1)) + shared, "float32", ulps=0)


@pytest.mark.parametrize("also_outside", [False, True])
@pytest.mark.parametrize("inner", [ng.checkpoint(ng.matmul), Product(), ng.jit(ng.matmul)], ids=["again", "own", "jit"])
def test_a_gradient_is_written_in_place_only_after_inner_calls_have_sent_theirs(inner, also_outside):
    data = generator("inner").integers(-2, 3, (2, 300, 300)).astype("float32")
    x, w = map(leaf, data)
    function = ng.jit(lambda x, w: inner(2 * x, w) + (w if also_outside else 0), strict=True)
    with ng.autograd.record():
        product = function(x, w)
    product.backward()
    assert_same(x.grad, 2 * np.tile(data[1].sum(1), (300, 1)), ulps=0)
    assert_same(w.grad, 2 * np.tile(data[0].sum(0), (300, 1)).T + also_outside, ulps=0)


@pytest.mark.cpu_only
@pytest.mark.parametrize("own", [0, 1])
def test_a_head_gradient_that_is_a_grad_array_by_another_route(own):
    data = generator("route").integers(-2, 3, (2, 300, 300)).astype("float32")
    a, b = leaves = [*map(leaf, data)]
    leaves[own].grad[...] = 1
    with ng.autograd.record():
        product = ng.jit(lambda a, b: a @ b, strict=True)(a, b)
    product.backward(ng.asarray(np.from_dlpack(leaves[own].grad)))
    assert_same(a.grad, np.tile(data[1].sum(1), (300, 1)), ulps=0)
    assert_same(b.grad, np.tile(data[0].sum(0), (300, 1)).T, ulps=0)


def test_gradients_are_not_written_in_place_if_backward_reads_them_or_must_fail():
    data = generator("unsafe").integers(-2, 3, (2, 300, 300)).astype("float32")
    a, b = map(leaf, data)
    function = ng.jit(lambda a, b: a @ b, strict=True)
    for own in (a, b):
        own.grad[...] = 1
        with ng.autograd.record():
            product = function(a, b)
        product.backward(own.grad)
        assert_same(a.grad, np.tile(data[1].sum(1), (300, 1)), ulps=0)
        assert_same(b.grad, np.tile(data[0].sum(0), (300, 1)).T, ulps=0)
    with ng.autograd.record():
        product = function(a, b)
    b += 1
    with pytest.raises(RuntimeError, match="overwritten"):
        product.backward()
    assert_same(a.grad, np.tile(data[1].sum(1), (300, 1)), ulps=0)
