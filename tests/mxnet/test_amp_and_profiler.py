"""`mx.amp` and `mx.profiler`, which both stay on once they are started."""

import json
import threading

import numpy as np
import pytest

from numbagrad import mxnet as mx
from numbagrad.mxnet import amp, profiler
from numbagrad.mxnet.lasting import set_intercepting
from numbagrad.transforms.autocast import autocaster

X = np.float32([[1.0001, 2], [3, 4]]) / 64


def dense():
    net = mx.gluon.nn.Dense(1, use_bias=False, in_units=2)
    net.initialize(mx.init.One())
    return net


@pytest.fixture
def mixed(monkeypatch):
    monkeypatch.setattr(amp.amp, "_amp_initialized", False)
    amp.init()
    yield
    set_intercepting(autocaster("float16"), False)


@pytest.mark.parametrize("unscales", [False, True])
def test_a_step_that_overflows_is_skipped_and_the_next_is_unscaled(mixed, unscales):
    net = dense()
    net.hybridize(unscales)
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1})
    amp.init_trainer(trainer)
    for weights in [1, 1], [1 - 4 / 64, 1 - 6 / 64]:  # float16 cannot hold the first scale, 65536
        with mx.autograd.record():
            out = net(mx.nd.array(X))
            with amp.scale_loss([out], trainer) as scaled:
                mx.autograd.backward(scaled)
        if unscales:
            amp.unscale(trainer)
        trainer.step(1)
        assert (out.dtype, net.weight.data().asnumpy().tolist()) == (np.float16, [weights])
    assert net.weight.grad().asnumpy().tolist() == [[each / 64 * (1 if unscales else 32768) for each in (4, 6)]]


def test_sums_over_devices_are_unscaled_too(mixed):
    weight = mx.gluon.Parameter("weight", shape=1, init="ones")
    weight.initialize(ctx=[mx.cpu(0), mx.cpu(1)])
    trainer = mx.gluon.Trainer([weight], "sgd", {"learning_rate": 1})
    amp.init_trainer(trainer)
    with mx.autograd.record(), amp.scale_loss([x * 3 for x in weight.list_data()], trainer) as scaled:
        mx.autograd.backward(scaled)
    trainer.allreduce_grads(), amp.unscale(trainer), trainer.update(1)
    assert weight.data(mx.cpu(1)).asscalar() == -5


def test_a_loss_that_was_not_scaled_is_not_divided(mixed):
    net = dense()
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1})
    with pytest.raises(mx.MXNetError, match="init_trainer"):
        amp.unscale(trainer)
    amp.init_trainer(trainer)
    with mx.autograd.record():
        out = net(mx.nd.array(X))
    out.backward()
    trainer.step(1)
    assert net.weight.data().asnumpy().tolist() == [[1 - 4 / 64, 1 - 6 / 64]]
    found = []
    (thread := threading.Thread(target=lambda: found.append(net(mx.nd.array(X)).dtype))).start()
    thread.join()
    assert found == [np.float16]
    with pytest.raises(NotImplementedError, match="fp32_ops"):
        amp.init(fp32_ops=["dot"])


def test_a_converted_block_computes_in_half_precision():
    net, x = dense(), mx.nd.array(X)
    out = amp.convert_hybrid_block(net, x, "float16")(x)
    assert (out.dtype, out.asnumpy().tolist()) == (np.float32, [[3 / 64], [7 / 64]])
    assert net(x).asnumpy()[0, 0] > 3 / 64


def test_the_profiler_notes_kernels_and_marks_while_it_runs(tmp_path):
    x, domain = mx.nd.array(X), profiler.Domain("mine")
    profiler.set_config(profile_all=True, aggregate_stats=True, filename=tmp_path / "trace.json")
    profiler.dumps(reset=True)
    with mx.autograd.record():  # whose end must not stop it
        profiler.set_state("run")
    try:
        with profiler.scope("outer"), profiler.scope("inner") as name:
            mx.nd.sqrt(mx.nd.sqrt(x))
        counter = domain.new_counter("seen", 5)
        counter -= 2
        domain.new_marker("here").mark()
        profiler.pause()
        mx.nd.sqrt(x)
        counter += 10
        profiler.resume()
        mx.nd.sqrt(x)
    finally:
        profiler.set_state("stop")
    mx.nd.sqrt(x)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [each["name"] for each in events] == ["sqrt", "sqrt", name, "outer:", "seen", "seen", "here", "sqrt"]
    assert name == "outer:inner:"
    assert "  sqrt\n" in profiler.dumps()
    found = json.loads(profiler.dumps(reset=True, format="json"))
    assert found["Time"]["operator"]["sqrt"]["Count"] == 3
    assert [found["Memory"]["mine"]["seen"][key] for key in ("Count", "Min", "Max")] == [2, 3, 5]
    profiler.dump()
    profiler.set_config()
    assert json.loads(profiler.dumps(format="json"))["Time"] == {}


def test_a_converted_graph_has_casts_around_the_chosen_operators():
    first = mx.sym.FullyConnected(mx.sym.var("x"), num_hidden=1, no_bias=True, name="first")
    symbol = mx.sym.FullyConnected(first, num_hidden=1, no_bias=True, name="second")
    arguments = {"x": mx.nd.array(X), "first_weight": mx.nd.ones((1, 2)), "second_weight": mx.nd.array([[1.0001]])}
    for excluded, factor in ([], 1), (["second"], np.float32(1.0001)):
        converted, *_ = amp.convert_model(symbol, arguments, {}, "float16", excluded_sym_names=excluded)
        (out,) = converted.eval(mx.cpu(), **arguments)
        assert (out.dtype, out.asnumpy().tolist()) == (np.float32, [[3 / 64 * factor], [7 / 64 * factor]])


@pytest.mark.parametrize("is_compiled", [False, True])
def test_an_output_operator_gets_the_scale_although_it_ignores_its_gradient(mixed, is_compiled):
    net = mx.gluon.nn.HybridSequential()
    net.add(dense(), mx.gluon.nn.HybridLambda(lambda F, x: F.LinearRegressionOutput(x, F.zeros_like(x))))
    net.hybridize(is_compiled)
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1})
    amp.init_trainer(trainer)
    for weight in 1, 1, -1:  # twice the scale overflows until that is 16384
        with mx.autograd.record(), amp.scale_loss(net(mx.nd.array([[1, 1]])), trainer) as scaled:
            scaled.backward()
        trainer.step(1)
        assert net[0].weight.data().asnumpy().tolist() == [[weight] * 2]
