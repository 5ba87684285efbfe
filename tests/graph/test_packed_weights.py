"""A compiled function packs the weights that it captures once, and sees every write to them."""

import numpy as np
import pytest
from support import generator

import numbagrad as ng
from numbagrad import mxnet as mx
from numbagrad.graph import executable


@pytest.fixture
def packed(monkeypatch):
    """An entry for each time that weights are packed."""
    calls, packer = [], executable._packer

    def counting(*arguments):
        pack = packer(*arguments)
        return lambda *given: calls.append(None) or pack(*given)

    monkeypatch.setattr(executable, "_packer", counting)
    return calls


def integers(*shape):
    return generator(shape).integers(-3, 4, shape).astype("float32")


X, W = integers(20, 70), integers(50, 70)
WRITES = {
    "in place": lambda w: w.__iadd__(1),
    "through a view": lambda w: w.T.__setitem__(..., (W + 1).T),
    "compiled": ng.jit(lambda w: w.__iadd__(1)),
    "by NumPy": lambda w: np.asarray(w).__iadd__(1),
    "by a kernel": ng.custom_op(lambda w, out: np.add(w, 1, out=w), out=lambda w: w),
    "by a callback": lambda w: mx.np.apply_along_axis(lambda row: row.__iadd__(1), 1, w),
    "by DLPack": lambda w: np.from_dlpack(w).__iadd__(1),
}


def test_traces_share_one_copy(packed):
    w = ng.array(W)
    layer = ng.jit(lambda x: x @ w.T)
    for rows in 20, 20, 15, 17, 20:
        assert np.array_equal(layer(X[:rows]), X[:rows] @ W.T)
    assert len(packed) == 1


@pytest.mark.parametrize("write", WRITES)
def test_a_write_is_seen(write, packed):
    w = ng.array(W)
    layer = ng.jit(lambda x: x @ w.T)
    assert np.array_equal(layer(X), X @ W.T)
    assert packed
    WRITES[write](w)
    assert np.array_equal(layer(X), X @ (W + 1).T)


def test_memory_that_numpy_has_is_not_packed(packed):
    data = W.copy()
    w = ng.asarray(data)
    layer = ng.jit(lambda x: x @ w.T)
    for _ in range(2):
        data += 1
        assert np.array_equal(layer(X), X @ data.T)
    assert not packed


def test_weights_that_change_at_each_call_are_no_longer_packed(packed):
    w = ng.array(W)
    layer = ng.jit(lambda x: x @ w.T)
    for step in range(10):
        assert np.array_equal(layer(X), X @ (W + step).T)
        w += 1
    assert len(packed) == 3


def test_a_write_within_the_call_is_seen():
    w = ng.array(W)
    layer = ng.jit(lambda x, target: (x @ w.T, target.__iadd__(1), x @ w.T)[::2])
    layer(X, ng.array(W))
    assert np.array_equal(layer(X, w), [X @ W.T, X @ (W + 1).T])


def test_a_kernels_write_within_the_call_is_seen():
    def add_one(w, out):
        w += 1

    w, kernel = ng.array(W), ng.custom_op(add_one, out=lambda w: w)
    assert np.array_equal(ng.jit(lambda x: (kernel(w), x @ w.T))(X)[1], X @ (W + 1).T)


def test_a_network_follows_its_training_and_loading(packed):
    nn = ng.gluon.nn
    net = nn.HybridSequential(nn.Conv2D(32, 3, padding=1), nn.BatchNorm(), nn.Conv2D(8, 1))
    net.initialize()
    x = ng.array(integers(2, 32, 12, 12))
    trainer = (net(x), ng.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1}))[1]
    compiled = ng.jit(net)
    for _ in range(2):
        np.testing.assert_allclose(compiled(x), net(x), atol=1e-5)
        with ng.autograd.record():
            loss = (net(x) ** 2).mean()
        loss.backward()
        trainer.step(1)
        np.testing.assert_allclose(compiled(x), net(x), atol=1e-5)
        net[0].weight.set_data(integers(32, 32, 3, 3) / 64)
    assert packed


def test_a_loop_packs_its_weights_before_its_first_step():
    def run(w, xs):
        return ng.scan(lambda h, x: (ng.remainder(h @ w.T + x, 5), None), ng.ones((20, 70)), xs)[0]

    w, xs, h = integers(70, 70), integers(6, 20, 70), np.ones((20, 70))
    for x in xs:
        h = (h @ w.T + x) % 5
    assert np.array_equal(ng.jit(run)(w, xs), h)
