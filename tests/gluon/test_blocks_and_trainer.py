"""Blocks, parameters and Trainer."""

import copy
import pickle

import numpy as np
import pytest
from support import assert_same, generator, sample, widened

import numbagrad as ng
from numbagrad import gluon
from numbagrad.gluon import nn

pytestmark = pytest.mark.every_device(share=0.4)


class Affine(gluon.HybridBlock):
    def __init__(self, units=2):
        super().__init__()
        self.weight = gluon.Parameter("weight", shape=(-1, units), allow_deferred_init=True)
        self.scale = gluon.Constant([2.0])
        self.traces = 0

    def infer_shape(self, x):
        self.weight.shape = (x.shape[-1], -1)

    def forward(self, x):
        self.traces += 1
        return x @ self.weight.data() * self.scale.data() + ng.zeros(1)


def data(*shape):
    return ng.array(sample(generator(shape), shape))


def backward(net, x):
    with ng.autograd.record():
        out = net(x)
    out.backward()
    return out


def initialized(net, hybridize=True, **options):
    net.initialize(**options)
    net.hybridize(hybridize)
    return net


@pytest.mark.parametrize("hybridize", [False, True])
def test_a_deferred_parameter_gets_its_gradient_in_the_first_call(hybridize):
    net, x = initialized(Affine(), hybridize), data(4, 3)
    with pytest.raises(gluon.DeferredInitializationError, match="first call"):
        net.weight.data()
    out = backward(net, x)
    assert_same(out, 2 * widened(x) @ widened(net.weight.data()), "float32", scale=1)
    assert_same(net.weight.grad(), np.repeat(2 * widened(x).sum(0)[:, None], 2, 1), "float32", scale=10)


def test_a_compiled_block_follows_its_parameters():
    net, x = initialized(Affine()), ng.ones((1, 3))
    backward(net, x)
    net.weight.set_data(np.ones((3, 2)))
    assert (backward(net, x).tolist(), net.traces) == ([[6, 6]], 1)
    net.weight.grad_req = "null"
    net.cast("float64")
    assert net(x).dtype == "float64"
    net.weight.grad_req = "add"
    backward(net, x), backward(net, x)
    assert net.weight.grad().tolist() == [[4, 4]] * 3
    net.weight = gluon.Parameter(shape=(3, 2), init="zeros")
    net.initialize()
    assert net(x).tolist() == [[0, 0]]


def test_jit_sees_blocks_change_too():
    net = initialized(nn.HybridSequential(nn.Dense(2, weight_initializer="ones")), False)
    run = ng.jit(lambda x: net(x), strict=True)
    assert run(-ng.ones((1, 3))).tolist() == [[-3, -3]]
    net.add(nn.Activation("relu"))
    assert run(-ng.ones((1, 3))).tolist() == [[0, 0]]


def test_sharing_and_paths():
    first, second = Affine(3), Affine(3)
    net = initialized(nn.HybridSequential(first, second.share_parameters(first.collect_params("weight"))))
    assert list(net.collect_params()) == ["0.weight", "0.scale", "1.weight", "1.scale"]
    x = data(2, 3)
    backward(net, x)
    w, ones = widened(first.weight.data()), np.ones((2, 3))
    want = 4 * (widened(x).T @ ones @ w.T + (widened(x) @ w).T @ ones)
    assert_same(second.weight.grad(), want, "float32", scale=4)
    with pytest.raises(ValueError, match="has no bias"):
        second.share_parameters({"bias": first.weight})


def test_hooks_see_every_call_and_real_values():
    net, seen = initialized(nn.HybridSequential(nn.Dense(1, weight_initializer="ones"), nn.Activation("relu"))), []
    net(ng.ones((1, 2)))
    with net[0].register_forward_hook(lambda block, inputs, out: seen.append(out.item())):
        net(ng.ones((1, 2))), net(-ng.ones((1, 2)))
    net(ng.ones((1, 2)))
    assert seen == [2, -2]


def test_summary(capsys):
    initialized(nn.HybridSequential(nn.Dense(5), nn.BatchNorm())).summary(ng.ones((2, 3)))
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"0 (Dense) (2, 5) 20", "Total params: 40", "Trainable params: 30"} <= set(lines)


each_clone = pytest.mark.parametrize("clone", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])


@each_clone
def test_a_copy_of_a_trainer_goes_on_as_the_original_does(clone):
    def step(net, trainer):
        backward(net, data(4, 3))
        trainer.step(4)
        return net.weight.data().tolist()

    net = initialized(Affine())
    first = step(net, trainer := gluon.Trainer(net.collect_params(), "adam"))
    assert step(*clone((net, trainer))) == step(net, trainer) != first


@each_clone
def test_copies_are_independent_and_trainable(clone):
    net, x = initialized(Affine()), data(4, 3)
    out, copied = backward(net, x), clone(net)
    net.weight.set_data(np.zeros((3, 2)))
    assert_same(backward(copied, x), out.asnumpy(), ulps=0)
    assert_same(copied.weight.grad(), net.weight.grad().asnumpy(), ulps=0)


def test_a_file_that_does_not_fit_names_every_key_and_changes_nothing(tmp_path):
    net = initialized(nn.HybridSequential(nn.Dense(2, in_units=3), nn.Dense(2, in_units=2)))
    before = net[0].bias.data().tolist()
    stored = {
        "0.weight": ng.ones((2, 4)),
        "0.bias": ng.ones(2),
        "1.weight": ng.ones((2, 2), "float16"),
        "x": ng.ones(1),
    }
    ng.save(tmp_path / "net", stored)
    with pytest.raises(ValueError, match="do not fit") as caught:
        net.load_parameters(tmp_path / "net")
    for part in ("net'", "allow_missing): 1.bias", "ignore_extra): x", "0.weight is (2, 4), not (2, 3)", "is float16"):
        assert part in str(caught.value)
    assert net[0].bias.data().tolist() == before


def test_mistakes_are_named():
    with pytest.raises(RuntimeError, match="has not been initialized"):
        Affine()(ng.ones((1, 2)))
    with pytest.raises(ValueError, match="is not known"):
        gluon.Parameter(shape=(0, 2)).initialize()
    with pytest.raises(RuntimeError, match="not on cpu:1"):
        initialized(nn.Dense(1), device="cpu")(ng.ones((1, 2), device="cpu:1"))
    with pytest.raises(ValueError, match="kvstore must be"):
        gluon.Trainer([], "sgd", kvstore="dist_async")


def test_a_stale_gradient_stops_the_step_before_anything_changes():
    used, spare = initialized(nn.Dense(1, in_units=2)), initialized(nn.Dense(1, in_units=2))
    trainer = gluon.Trainer([used.weight, spare.weight], "sgd", {"learning_rate": 1.0})
    before = widened(used.weight.data()).copy()
    backward(used, ng.ones((2, 2)))
    with pytest.raises(UserWarning, match="stale"):
        trainer.step(2)
    trainer.step(2, ignore_stale_grad=True)
    assert_same(used.weight.data(), before - 1, "float32")


@pytest.mark.parametrize("reduces_first", [False, True])
def test_two_devices_train_as_one(device, reduces_first):
    weights, x = [], data(6, 3)
    for devices in ([device], [device, "cpu:1"]):
        ng.random.seed(0)
        net = initialized(Affine(), device=devices)
        trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.01, "momentum": 0.9})
        for _ in range(3):
            with ng.autograd.record():
                losses = [net(part) ** 2 for part in gluon.utils.split_and_load(x, devices)]
            ng.autograd.backward(losses)
            if reduces_first:
                trainer.allreduce_grads()
            trainer.step(6)
        weights.append(net.weight.data(devices[-1]))
    assert_same(weights[1], weights[0].asnumpy(), scale=1)


def test_loss_scaling_saves_small_gradients_and_skips_overflows():
    weight = gluon.Parameter(shape=(1,), dtype="float16", init="zeros")
    weight.initialize()
    options = {"learning_rate": 2.0**26, "multi_precision": True}
    trainer = gluon.Trainer([weight], "sgd", options, loss_scale="dynamic")
    for gradient, want, scale in ((2.0**-26, -1, 2**16), (4.0, -1, 2**15)):
        with ng.autograd.record():
            scaled = trainer.scale_loss(weight.data().astype("float32") * gradient)
        scaled.backward()
        trainer.step(1)
        assert (weight.data().item(), trainer.loss_scale) == (want, scale)


def test_clipping_computes_the_norm_of_float16_in_float32():
    arrays = [ng.full(4, 300, "float16"), ng.asarray([800.0])]
    assert gluon.utils.clip_global_norm([*arrays, arrays[1]], 10) == 1000
    assert [x.tolist() for x in arrays] == [[3] * 4, [8]]
    with pytest.warns(UserWarning, match="inf"):
        gluon.utils.clip_global_norm([arrays[1], ng.asarray([np.inf])], 1)
    assert arrays[1].item() == 8


@pytest.mark.every_device(share=1)
@pytest.mark.parametrize(("name", "dtype"), [("adam", "float32"), ("nag", "float16")])
def test_a_resumed_run_is_the_one_that_never_stopped(tmp_path, name, dtype):
    dataset = gluon.data.ArrayDataset(data(16, 3).astype(dtype), data(16, 1))

    def start():
        net = nn.HybridSequential(nn.Dense(8), nn.BatchNorm(), nn.Dropout(0.3), nn.Dense(1))
        net.cast(dtype)
        options = {"multi_precision": True, "lr_scheduler": gluon.lr_scheduler.FactorScheduler(3, 0.5, base_lr=0.05)}
        return initialized(net), gluon.Trainer(net.collect_params(), name, options, loss_scale=8)

    def train(net, trainer):
        for _ in range(2):
            for x, y in gluon.data.DataLoader(dataset, 4, shuffle=True):
                with ng.autograd.record():
                    loss = trainer.scale_loss(gluon.loss.L2Loss()(net(x), y))
                loss.backward()
                trainer.step(4)
        return {key: each.data().tolist() for key, each in net.collect_params().items()}

    ng.random.seed(1)
    net, trainer = start()
    halfway = train(net, trainer)
    net.save_parameters(tmp_path / "net"), trainer.save_states(tmp_path / "trainer")
    want = train(net, trainer)
    net, trainer = start()
    trainer.load_states(tmp_path / "trainer"), net.load_parameters(tmp_path / "net")
    assert train(net, trainer) == want != halfway
    with pytest.raises(ValueError, match=r"is for \w+ on 8 parameters, but this is SGD"):
        gluon.Trainer(net.collect_params(), "sgd").load_states(tmp_path / "trainer")
    (tmp_path / "old").write_bytes(pickle.dumps({0: None, 1: None}))
    with pytest.raises(ValueError, match="a pickle"):
        trainer.load_states(tmp_path / "old")
