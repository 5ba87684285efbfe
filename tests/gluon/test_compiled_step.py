"""A whole training step in one compiled function gives what it gives eagerly."""

import math

import numpy as np
import pytest

import numbagrad as ng
from numbagrad import mxnet as mx
from numbagrad.gluon import Parameter, Trainer, lr_scheduler, nn, optimizer
from numbagrad.gluon.optimizer.base import registry
from numbagrad.gluon.utils import clip_global_norm

X = np.linspace(-1, 1, 12, dtype="float32").reshape(4, 3)


def network(*last):
    net = nn.Sequential(nn.Dense(3, use_bias=False), nn.Dense(3, use_bias=False), *last)
    net.initialize()
    return net


def backward(net, x, scaled=lambda loss: loss):
    with ng.autograd.record():
        loss = scaled(((net(x) - 1) ** 2).mean())
    loss.backward()
    return loss


def assert_as_eager(build, calls=4):
    """`build()` gives a block, and a function of the data and a float."""

    def run(compile):
        ng.random.seed(1)
        (net, function), traces = build(), []
        step = compile(lambda x, number: traces.append(1) or function(x, number))
        results = [step(ng.array(X), 0.1 / (1 + k)) for k in range(calls)]
        return [results, [each.list_data()[-1].asnumpy() for each in net.collect_params().values()]], len(traces)

    (got, traces), (wanted, _) = run(ng.jit(strict=True)), run(lambda function: function)
    assert traces == 1
    for a, b in zip(got, wanted, strict=True):
        np.testing.assert_allclose(np.array(a, float), np.array(b, float), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", sorted(registry.classes))
def test_every_optimizer(name):
    def build():
        net = network(nn.Dropout(0.25))
        schedule = lr_scheduler.CosineScheduler(6, 0.05, warmup_steps=2)
        trainer = Trainer(net.collect_params(), name, {"lr_scheduler": schedule})

        def step(x, limit):
            before, loss = trainer.learning_rate, backward(net, x)
            norm = clip_global_norm([each.grad() for each in net.collect_params().values()], limit)
            trainer.step(len(x))
            return loss, norm, before, trainer.learning_rate, trainer.optimizer.num_update

        return net, step

    assert_as_eager(build)


def test_added_gradients_and_several_steps():
    def build():
        net = network()
        net.setattr("grad_req", "add")
        trainer = Trainer(net.collect_params(), "adam")

        def step(x, rate):
            for factor in (1, -2):
                net.zero_grad()
                trainer.set_learning_rate(rate * factor)
                loss = backward(net, x) + backward(net, x * trainer.learning_rate)
                trainer.allreduce_grads()
                trainer.update(2)
            return loss, trainer.optimizer.lr

        return net, step

    assert_as_eager(build)


def test_two_trainers_and_stale_gradients():
    def build():
        net = network()
        whole = Trainer(net.collect_params(), "sgd", {"momentum": 0.9, "wd": 0.5})
        last = Trainer(net[1].collect_params(), "adam")

        def step(x, _):
            backward(net[0], x)
            net[1].zero_grad()  # which leaves it stale
            whole.step(1, ignore_stale_grad=True)
            loss = backward(net[1], x)
            last.step(1)
            whole.step(1, ignore_stale_grad=True)
            return loss

        return net, step

    assert_as_eager(build)


def test_several_devices():
    def build():
        net, devices = nn.Dense(3, use_bias=False), ["cpu", "cpu:1"]
        net.initialize(device=devices)
        trainer = Trainer(net.collect_params(), "adam")

        def step(x, _):
            net.zero_grad()
            losses = [backward(net, (x + k).to_device(device)) for k, device in enumerate(devices)]
            trainer.allreduce_grads()
            trainer.update(2)
            return losses[1]

        return net, step

    assert_as_eager(build)


def test_dynamic_loss_scale_changes_within_a_call():
    def build():
        net = network()
        net.cast("float16")
        trainer = Trainer(net.collect_params(), "sgd", {"multi_precision": True}, loss_scale="dynamic")

        def step(x, _):
            scales = [trainer.loss_scale]
            for _ in range(2):
                backward(net, x.astype("float16"), lambda loss: trainer.scale_loss(loss) * 512)
                trainer.step(1)
                scales.append(trainer.loss_scale)
            return scales

        return net, step

    assert_as_eager(build, calls=6)


def test_an_optimizer_updates_arrays_of_the_trace():
    def build():
        net, adam = network(), optimizer.Adam(0.1)
        net(ng.array(X))
        state = adam.create_state(0, ng.array(X))

        def step(x, rate):
            weight = x * 2
            adam.update(0, weight, x * rate + 1, state)
            return weight + 1

        return net, step

    assert_as_eager(build)


@pytest.mark.parametrize("name", ["sgd", "nadam"])
def test_the_mxnet_dialect(name):
    def build():
        net = mx.gluon.nn.Dense(3, use_bias=False)
        net.initialize()
        trainer = mx.gluon.Trainer(net.collect_params(), name, loss_scale="dynamic")

        def step(x, rate):
            net.collect_params().zero_grad()
            trainer.set_learning_rate(rate)
            backward(net, mx.nd.array(x), trainer.scale_loss)
            mx.gluon.utils.clip_global_norm([net.weight.grad()], 1e4)
            trainer.step(4)
            return trainer.loss_scale

        return net, step

    assert_as_eager(build)


def compiled_step():
    ng.random.seed(0)
    net = network()
    trainer = Trainer(net.collect_params(), "adam")

    @ng.jit(strict=True)
    def step(x):
        loss = backward(net, x)
        clip_global_norm([each.grad() for each in net.collect_params().values() if each.grad_req != "null"], 1.0)
        trainer.step(1)
        return loss

    return net, trainer, step


def test_tracing_changes_nothing_and_the_native_call_stays_whole(capsys):
    _, trainer, step = compiled_step()
    step.explain(X)
    assert "1 native calls, 3 host steps" in capsys.readouterr().out
    assert trainer.optimizer.num_update == 0
    with pytest.raises(UserWarning, match="stale"):
        trainer.step(1)
    step(X)
    with pytest.raises(UserWarning, match="stale"):
        ng.jit(lambda: trainer.step(1), strict=True)()


def test_states_are_saved_and_loaded_between_calls(tmp_path):
    net, trainer, step = compiled_step()
    step(X)
    trainer.save_states(tmp_path / "states")
    net.save_parameters(tmp_path / "net.safetensors")
    wanted = [step(X).item() for _ in range(3)]
    trainer.load_states(tmp_path / "states")
    net.load_parameters(tmp_path / "net.safetensors")
    with ng.profile():
        assert [step(X).item() for _ in range(3)] == wanted


def test_a_parameter_is_frozen_between_calls():
    net, _, step = compiled_step()
    step(X)
    net[0].weight.grad_req = "null"
    first, last = (each.weight.data().tolist() for each in net)
    step(X)
    assert net[0].weight.data().tolist() == first
    assert net[1].weight.data().tolist() != last


def test_clipping_warns_without_splitting_the_native_call(capsys):
    clipped = ng.jit(lambda g: (clip_global_norm([g], 1.0), g * 2), strict=True)
    norm, doubled = clipped(ng.array([3.0, 4.0]))
    assert (norm.shape, norm.item(), doubled.tolist()) == ((), 5, pytest.approx([1.2, 1.6]))
    with pytest.warns(UserWarning, match="the norm is inf") as caught:
        clipped(ng.array([math.inf, 1.0]))
    assert caught[0].filename == __file__
    clipped.explain(ng.ones(2))
    assert "1 native calls" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("reason", "action"),
    [
        ("sets an optimizer's wd", lambda net, trainer: setattr(trainer.optimizer, "wd", 0.5)),
        ("made in a compiled function", lambda net, trainer: Trainer(net.collect_params(), "adam").step(1)),
        ("save_states", lambda net, trainer: trainer.save_states("never written")),
    ],
)
def test_what_a_trace_would_freeze_is_refused(reason, action):
    net, trainer, _ = compiled_step()
    with pytest.raises(RuntimeError, match=reason):
        ng.jit(lambda x: (backward(net, x), action(net, trainer)), strict=True)(X)
    assert trainer.optimizer.wd == 0


def test_a_multiplier_that_is_set_within_the_step_is_not_ignored():
    weight = Parameter(shape=1, init="ones")
    weight.initialize()
    trainer = Trainer([weight], "sgd", {"learning_rate": 1.0})

    def step():
        with ng.autograd.record():
            total = weight.data().sum()
        total.backward()
        weight.lr_mult = 0.25
        trainer.step(1)
        weight.lr_mult = 1

    with pytest.warns(RuntimeWarning, match="sets a parameter's lr_mult"):
        ng.jit(step)()
    assert weight.data().tolist() == [0.75]
