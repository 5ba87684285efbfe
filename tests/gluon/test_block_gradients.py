"""`grad` by Blocks and Parameters, and `apply_with`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import numbagrad as ng
from numbagrad import mxnet as mx
from numbagrad.gluon import Parameter, nn

wrappers = pytest.mark.parametrize("wrap", [lambda f: f, ng.jit(strict=True)], ids=["eager", "jit"])


def tied(hybridize=False):
    net = nn.HybridSequential()
    net.add(nn.Dense(2, "tanh", in_units=2), nn.Dense(2, in_units=2))
    net[1].share_parameters({"weight": net[0].weight})
    net.initialize()
    net[0].bias.grad_req = "null"
    net.hybridize(hybridize)
    return net


def close(found, wanted):
    np.testing.assert_allclose(found.asnumpy(), wanted.asnumpy(), rtol=1e-4, atol=1e-7)


@wrappers
@pytest.mark.parametrize("hybridize", [False, True])
def test_gradients_by_name_are_those_of_backward(wrap, hybridize):
    net, x = tied(hybridize), ng.ones((3, 2))
    net(x)
    by_block = wrap(ng.grad(lambda given: given(x).sum()))(net)
    by_parameters = wrap(ng.grad(lambda _: net(x).sum()))([net.collect_params(), 1.0])[0]
    assert not net[0].weight.grad().any()
    with ng.autograd.record():
        total = net(x).sum()
    total.backward()
    for found in (by_block, by_parameters):
        assert list(found) == list(net.collect_params())
        for name, each in net.collect_params().items():
            close(found[name], ng.zeros(2) if name == "0.bias" else each.grad())


@wrappers
def test_second_derivatives_by_a_shared_parameter(wrap):
    w = Parameter(shape=1, init="ones")
    w.initialize()
    first = ng.grad(lambda pair: (pair[0].data() ** 2 * pair[1].data()).sum())
    assert [each.item() for each in wrap(first)([w, w])] == [3, 3]
    assert wrap(ng.grad(lambda w: first([w, w])[1].sum()))(w).item() == 6


@wrappers
def test_the_gradient_is_summed_over_devices(wrap):
    layer = nn.Dense(1, in_units=2)
    layer.initialize(device=["cpu", "cpu:1"])
    xs = [ng.ones((2, 2)), ng.ones((3, 2), device="cpu:1")]

    def total(run):
        return sum(ng.asarray(run(x).sum(), device="cpu") for x in xs)

    assert wrap(ng.grad(total))(layer)["bias"].tolist() == [5]
    by_arrays = ng.grad(lambda arrays: total(lambda x: layer.apply_with(arrays, x)))
    assert wrap(by_arrays)({"bias": ng.ones(1)})["bias"].tolist() == [5]


def test_a_compiled_function_that_closes_over_the_block():
    layer, x = nn.Dense(1, in_units=2), ng.ones((2, 2))
    layer.initialize("zeros")
    total = ng.jit(lambda: layer(x).sum(), strict=True)

    class Outer(nn.Sequential):
        def forward(self):
            return total()

    (outer := Outer()).add(layer)
    for bias in (1.0, 2.0, 3.0):
        assert total().item() == 0
        assert outer.apply_with({"0.bias": ng.array([bias])}).item() == 2 * bias
        assert ng.vjp(lambda _: total(), layer)[1](ng.array(bias))[0]["bias"].item() == 2 * bias
    assert len(total._traces) == 3


def test_a_compiled_gradient_follows_the_block():
    layer, x = nn.Dense(1, in_units=2), ng.ones((1, 2))
    layer.initialize("zeros")
    gradient = ng.jit(ng.grad(lambda layer: (layer(x) ** 2).sum()), strict=True)
    assert gradient(layer)["bias"].item() == 0
    layer.bias.set_data([2.0])
    assert gradient(layer)["bias"].item() == 4
    layer.bias.grad_req = "null"
    assert gradient(layer)["bias"].item() == 0


def test_running_statistics_are_updated_and_other_threads_unaffected():
    norm = nn.BatchNorm(in_channels=1)
    norm.initialize()
    own = norm.gamma.data()

    def loss(norm):
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(norm.gamma.data).result() is own is not norm.gamma.data()
        assert norm.gamma.grad().item() == 0
        return norm(ng.ones((2, 1))).sum()

    with ng.autograd.train_mode():
        ng.grad(loss)(norm)
    assert norm.running_mean.data().item() == pytest.approx(0.1)


def test_apply_with_checks_names_and_shapes():
    net, x = tied(), ng.ones((1, 2))
    with pytest.raises(ValueError, match="has no bias; it has"):
        net.apply_with({"bias": ng.ones(2)}, x)
    with pytest.raises(ValueError, match=r"'1\.bias' has shape \(2,\)"):
        net.apply_with({"1.bias": ng.ones(1)}, x)
    assert net.apply_with({"1.weight": np.zeros((2, 2)), "1.bias": [1, 2]}, x).tolist() == [[1, 2]]


@wrappers
@pytest.mark.parametrize("hybridize", [False, True])
def test_mxnets_blocks(wrap, hybridize):
    net, x = mx.gluon.nn.Dense(1, in_units=2, prefix="d_"), mx.nd.ones((3, 2))
    net.initialize("zeros")
    net.hybridize(hybridize)
    parameters = net.collect_params()
    for given in (net, parameters):
        found = wrap(ng.grad(lambda _: net(x).sum()))(given)
        assert type(found) is dict
        assert {name: each.tolist() for name, each in found.items()} == {"d_weight": [[3, 3]], "d_bias": [3]}
    moved = ng.tree.map(lambda each, g: each.data() + g, parameters, found)
    assert wrap(net.apply_with)(moved, x).tolist() == [[9]] * 3
