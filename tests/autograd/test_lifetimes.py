"""What the tape keeps alive, and what a backward pass frees."""

import gc
import itertools
import weakref

import numpy as np
import pytest
from support import leaf

import numbagrad as ng
from numbagrad import autograd
from numbagrad.autograd.imperative import drop_grad, keep_grad
from numbagrad.base.storage import Storage

pytestmark = pytest.mark.every_device(share=0.3)
WRAPPERS = [lambda f: f, ng.jit(strict=True), ng.checkpoint]
each_wrapper = pytest.mark.parametrize("wrap", WRAPPERS)


class WithPrediction(autograd.Function):
    def __init__(self, function):
        self.function = function

    def forward(self, x):
        self.pullback = ng.vjp(lambda x: self.function(x)[0], x)[1]
        return self.function(x)

    def backward(self, g, _):
        return self.pullback(g)


def storages():
    gc.collect()
    return sum(type(each) is Storage for each in gc.get_objects())


@pytest.mark.parametrize("runs_backward", [True, False])
@pytest.mark.parametrize(
    ("wrap", "predict"),
    [
        *itertools.product(WRAPPERS, [ng.argmax, lambda h: (ng.exp(h) > 2).astype("float32").mean()]),
        (lambda function: lambda x: WithPrediction(function)(x), ng.argmax),
    ],
)
def test_an_output_without_a_gradient_keeps_no_activations(wrap, predict, runs_backward):
    model, x, kept = wrap(lambda x: ((h := ng.tanh(ng.tanh(x))).sum(), predict(h))), leaf([1.0, 2.0]), []

    def step():
        with autograd.record():
            loss, prediction = model(ng.sin(x))
        if runs_backward:
            loss.backward()
        kept.append(prediction)

    step()
    before = storages()
    for _ in range(3):
        step()
    assert storages() - before == 3
    x.grad[...] = 7
    if not runs_backward:  # it still knows where it came from
        kept[-1].backward()
        assert x.grad.tolist() == [0, 0]


def test_an_unused_output_of_a_compiled_call_keeps_no_more_than_an_eager_one():
    model, x, kept = ng.jit(lambda x: ((h := ng.tanh(ng.tanh(x))).sum(), h + 1), strict=True), leaf([1.0, 2.0]), []
    counts = []
    for _ in range(5):
        with autograd.record():
            loss, logits = model(x)
        loss.backward()
        kept.append(logits)
        counts.append(storages())
    assert np.diff(counts[1:]).tolist() == [1, 1, 1]
    with pytest.raises(RuntimeError, match="retain_graph"):
        kept[0].backward()
    kept[-1].backward()  # until the next call
    assert np.allclose(x.grad.tolist(), (1 - np.tanh(np.tanh([1, 2])) ** 2) * (1 - np.tanh([1, 2]) ** 2))


def test_a_state_without_a_gradient_does_not_chain_the_steps_together():
    w, state, nodes = leaf([1.0]), ng.ones(1), []
    for _ in range(4):
        with autograd.record():
            y = w * state
            state = y > 0
        y.backward()
        nodes.append(weakref.ref(state._node))
    assert [node() is None for node in nodes] == [True, True, True, False]


@each_wrapper
def test_a_retained_graph_stays_whole_while_its_gradient_is_differentiated(wrap):
    x, w = leaf([[1.0, 2.0]]), leaf([[3.0, 4.0]])
    function = wrap(lambda x, w: (x @ w.T) ** 2)
    with autograd.record():
        y = function(x * 1, w * 1)
        for _ in range(2):
            by_x = autograd.grad(y, x, create_graph=True)
            assert autograd.grad(by_x, w).tolist() == [[36, 50]]
            function(x * 1, w * 1)
        penalised = y + autograd.grad(y, x, create_graph=True).sum()
    penalised.backward()
    assert w.grad.tolist() == [[22 + 36, 44 + 50]]
    with pytest.raises(RuntimeError, match="retain_graph"):  # that pass went through the graph itself
        y.backward()


def test_a_pullback_outlives_a_pass_from_its_result():
    x = leaf([3.0])
    with autograd.record():
        pullback = ng.vjp(lambda x: x * x * x, x)[1]
        for _ in range(2):
            pullback(ng.ones(1))[0].backward()
            assert x.grad.item() == 18


@each_wrapper
@pytest.mark.parametrize(
    "function", [lambda x, w: 2 * x, lambda x, w: x.sum(), lambda x, w: w * 1, lambda x, w: ng.floor(x)]
)
def test_a_constant_gradient_has_a_derivative_of_zero(wrap, function):
    x, w = leaf([1.0, 2.0]), leaf([1.0])
    x.grad[...] = 7
    with autograd.record():
        gradient = autograd.grad(wrap(function)(x, w), x, create_graph=True)
        second = autograd.grad(gradient, x, create_graph=True)
        assert second.tolist() == autograd.grad(second, x).tolist() == [0, 0]
    gradient.backward()
    assert x.grad.tolist() == [0, 0]


@each_wrapper
@pytest.mark.parametrize("constant", [ng.floor, lambda x: (x > 0).astype(x.dtype), ng.grad(lambda x: 1 * x)])
def test_a_nested_gradient_at_a_constant_passes_nothing_on(wrap, constant):
    function = wrap(lambda x: x * ng.grad(lambda z: z**3)(constant(x)))
    assert ng.grad(function)(1.5).item() == 3


def test_keep_grad_passes_nothing_on_through_a_constant():
    x = leaf([1.5])
    with autograd.record():
        whole = ng.floor(x)
        keep_grad(whole)
        y = 2 * whole + x
    y.backward()
    assert (x.grad.item(), whole.grad.item()) == (1, 2)


@pytest.mark.parametrize("request_", ["write", "add"])
def test_keep_grad_counts_the_uses_before_it_and_after_it(request_):
    x = ng.array([2.0])
    x.attach_grad()
    with ng.autograd.record():
        square = x * x
        before = 3 * square
        keep_grad(square, request_)
        total = before + 4 * square
    total.backward(retain_graph=True)
    assert (square.grad.tolist(), x.grad.tolist()) == ([7], [28])
    drop_grad(square)
    square.backward()
    assert (square.grad, x.grad.tolist()) == (None, [4])
