"""`checkpoint`, which recomputes in the backward pass what it did not save."""

import re
import weakref

import numpy as np
import pytest
from functions import Product
from support import assert_same, generator, leaf, sample

import numbagrad as ng
from numbagrad.gluon import nn

pytestmark = pytest.mark.every_device(share=0.4)


def train_once(wrap, compiled):
    ng.random.seed(0)
    inner = nn.HybridSequential(nn.Dense(6, in_units=4), nn.BatchNorm(in_channels=6), nn.Dropout(0.5), nn.Dense(4))
    inner.initialize()
    inner.hybridize()
    x = leaf(sample(generator(0), (8, 4)))
    inner(x)

    def twice(x):
        y = ng.tanh(wrap(inner)(x * 2))
        return wrap(lambda y, again: (inner(y) * again, y + 1))(y, y)[0]

    if compiled == "with backward":
        ng.jit(lambda x: recorded(twice, x).backward(), strict=True)(x)
    else:
        recorded(ng.jit(twice, strict=True) if compiled else twice, x).backward()
    parameters = inner.collect_params().values()
    return [x.grad, inner[1].running_mean.data(), *(p.grad() for p in parameters if p.grad_req != "null")]


def recorded(function, x):
    with ng.autograd.record():
        return function(x)


@pytest.mark.parametrize("compiled", [False, True, "with backward"])
def test_a_checkpoint_changes_no_gradient_random_number_or_statistic(compiled):
    for got, want in zip(train_once(ng.checkpoint, compiled), train_once(lambda f: f, False), strict=True):
        assert_same(got, want.asnumpy(), ulps=16, scale=1)


def test_a_checkpoint_keeps_nothing_between_and_has_second_derivatives():
    between = []

    def function(x):
        y = ng.sin(x)
        between.append(weakref.ref(y._storage))
        return y * y

    out = recorded(ng.checkpoint(function), x := leaf(np.array([0.5])))
    assert between[0]() is None
    x[...] = 1
    with pytest.raises(RuntimeError, match="overwritten"):
        out.backward()
    assert_same(ng.grad(ng.grad(ng.checkpoint(function)))(np.array(0.5)), 2 * np.cos(1.0))


@pytest.mark.cpu_only
def test_a_checkpoint_saves_memory_under_jit(capsys):
    def loss(x, w, wrap):
        for _ in range(8):
            x = wrap(lambda x: ng.tanh(ng.tanh(x @ w) @ w.T))(x)
        return x.sum()

    for wrap in (lambda f: f, ng.checkpoint):
        ng.jit(ng.grad(loss, 1)).explain(ng.ones((64, 8)), ng.ones((8, 512)), wrap)
    plain, saving = map(int, re.findall(r"native call: (\d+) bytes of workspace", capsys.readouterr().out))
    assert saving < plain / 2


@pytest.mark.parametrize("inner", [ng.checkpoint(ng.matmul), Product()], ids=["again", "own"])
def test_inner_calls_of_a_checkpoint_reach_the_arrays_from_outside(inner):
    data = generator("nested").integers(-2, 3, (2, 3, 3)).astype("float32")
    x, w = map(leaf, data)
    with ng.autograd.record():
        doubled = 2 * x
        product = ng.checkpoint(lambda a: inner(a, w) + w)(doubled)
    product.backward()
    assert_same(x.grad, 2 * np.tile(data[1].sum(1), (3, 1)), ulps=0)
    assert_same(w.grad, 2 * np.tile(data[0].sum(0), (3, 1)).T + 1, ulps=0)
