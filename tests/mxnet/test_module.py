"""Modules, their callbacks and their checkpoints, against gradient descent written in NumPy."""

import copy
import logging
import pickle

import numpy as np
import pytest
from support import STORED, generator, sample

import numbagrad as ng
from numbagrad import mxnet as mx
from numbagrad.mxnet import nd, sym

X, Y, W, B = (sample(generator(k), sizes) for k, sizes in enumerate([(8, 3), (8, 2), (2, 3), (2,)]))
SETTINGS = {"learning_rate": 0.1, "momentum": 0.5, "wd": 0.2}
TWO = [mx.cpu(0), mx.cpu(1)]


def dense(**options):
    return sym.FullyConnected(sym.var("data"), num_hidden=2, name="fc", **options)


def regression(**options):
    return sym.LinearRegressionOutput(dense(**options), name="softmax")


def batches():
    return mx.io.NDArrayIter(X, Y, 4)


def start():
    return {"fc_weight": nd.array(W), "fc_bias": nd.array(B)}


def descended(epochs, rates=(1, 1), decays=(1, 0), parts=(slice(0, 4), slice(4, 8))):
    """The regression's gradient is the error over the number of outputs."""
    values, velocities = [W.astype(float), B.astype(float)], [0, 0]
    for rows in parts * epochs:
        errors = (X[rows] @ values[0].T + values[1] - Y[rows]) / 2
        for k, gradient in enumerate([errors.T @ X[rows], errors.sum(0)]):
            velocities[k] = 0.5 * velocities[k] - 0.1 * rates[k] * (gradient / 4 + 0.2 * decays[k] * values[k])
            values[k] = values[k] + velocities[k]
    return values


def fitted(module, epochs=2, **options):
    module.fit(batches(), eval_metric="mse", optimizer_params=SETTINGS, arg_params=start(), num_epoch=epochs, **options)
    return module


def assert_close(got, want):
    np.testing.assert_allclose(got.asnumpy(), want, rtol=1e-5, atol=1e-6)


def assert_parameters(arguments, want):
    assert sorted(arguments) == ["fc_bias", "fc_weight"]
    assert_close(arguments["fc_weight"], want[0])
    assert_close(arguments["fc_bias"], want[1])


def bound(symbol, **options):
    module = mx.mod.Module(symbol, **options)
    module.bind([("data", (4, 3))], [("softmax_label", (4, 2))], inputs_need_grad=True)
    module.set_params(start(), {})
    return module


def batch(rows=slice(0, 4)):
    return mx.io.DataBatch([nd.array(X[rows])], [nd.array(Y[rows])])


@pytest.mark.parametrize("options", [{}, {"context": TWO}, {"context": TWO, "work_load_list": [3, 1]}])
def test_fit_decays_only_weights(options):
    assert_parameters(fitted(mx.mod.Module(regression(), **options)).get_params()[0], descended(2))


def test_contexts_without_a_store_train_apart():
    apart = [descended(1, parts=(slice(k, k + 2), slice(k + 4, k + 6))) for k in (0, 2)]
    module = fitted(mx.mod.Module(regression(), context=TWO), 1, kvstore=None)
    assert_parameters(module.get_params()[0], [(a + b) / 2 for a, b in zip(*apart, strict=True)])


def test_factors_and_fixed_parameters():
    symbol = regression(weight=sym.var("fc_weight", lr_mult=0.5), bias=sym.var("fc_bias", wd_mult=2))
    assert_parameters(fitted(mx.mod.Module(symbol)).get_params()[0], descended(2, (0.5, 1), (1, 2)))
    module = fitted(mx.mod.Module(regression(), fixed_param_names=["fc_weight"]))
    assert_parameters(module.get_params()[0], descended(2, (0, 1)))


def test_factors_that_are_set_override_the_symbols():
    optimizer = mx.optimizer.SGD(sym=dense(lr_mult=3), param_idx2name={0: "fc_weight", 1: "fc_bias"}, wd=1)
    optimizer.set_lr_mult({"fc_bias": 2})
    assert (optimizer.lr_mult, optimizer.wd_mult) == ({"fc_weight": 3, "fc_bias": 2}, {"fc_bias": 0})


def test_score_counts_padding_and_predict_drops_it():
    module, data = bound(regression()), mx.io.NDArrayIter(X[:6], Y[:6], 4)
    assert_close(module.predict(data), X[:6] @ W.T + B)
    errors = (X @ W.T + B - Y)[[0, 1, 2, 3, 4, 5, 0, 1]]
    assert module.score(data, "mse") == [("mse", pytest.approx((errors**2).mean()))]
    assert_close(module.predict(X[:4]), X[:4] @ W.T + B)


def test_outputs_and_input_gradients_of_each_context():
    module = bound(dense(), context=TWO)
    module.forward(batch())
    module.backward([nd.array(Y[:4])])
    assert_close(module.get_input_grads()[0], Y[:4] @ W)
    (parts,) = module.get_outputs(merge_multi_context=False)
    assert [x.context for x in parts] == TWO
    assert_close(parts[1], X[2:4] @ W.T + B)
    assert module.output_shapes == [("fc_output", (4, 2))]


def test_other_batch_sizes_train_the_same_parameters():
    module = bound(regression())
    module.init_optimizer(optimizer_params=SETTINGS)
    for rows in (parts := (slice(0, 4), slice(4, 6), slice(2, 6))):
        module.forward_backward(batch(rows))
        module.update()
        module.forward(mx.io.DataBatch([nd.array(X[:2])]), is_train=False)
    assert_parameters(module.get_params()[0], descended(1, parts=parts))


def test_a_module_that_shares_parameters_and_the_optimizer():
    first, second = bound(regression()), mx.mod.Module(regression())
    first.init_optimizer(optimizer_params=SETTINGS)
    second.bind([("data", (4, 3))], [("softmax_label", (4, 2))], shared_module=first)
    for module, rows in (first, slice(0, 4)), (second, slice(4, 8)):
        module.forward_backward(batch(rows))
        module.update()
    assert_parameters(first.get_params()[0], descended(1))


def test_states_outlast_a_change_of_shape():
    symbol = sym.broadcast_add(sym.var("data"), sym.var("total", shape=(1, 3)))
    module = mx.mod.Module(symbol, label_names=None, state_names=["total"])
    module.bind([("data", (4, 3))], for_training=False)
    module.init_params()
    module.set_states(value=2)
    assert_close(module.predict(X[:2]), X[:2] + 2)
    module.set_states([nd.array(X[:1])])
    assert_close(module.predict(X[:4]), X[:4] + X[0])


def test_initializers_follow_attributes_and_names():
    module = mx.mod.Module(sym.BatchNorm(dense(bias=sym.var("shift", init=mx.init.Constant(7))), name="norm"))
    module.bind([("data", (4, 3))])
    module.init_params(mx.init.Constant(5), {"norm_beta": nd.array([3, 3])}, allow_missing=True)
    found = {name: set(x.asnumpy().flat) for arrays in module.get_params() for name, x in arrays.items()}
    want = {"fc_weight": 5, "shift": 7, "norm_gamma": 1, "norm_beta": 3, "norm_moving_mean": 0, "norm_moving_var": 1}
    assert found == {name: {value} for name, value in want.items()}


def test_setting_some_parameters_leaves_the_others_as_trained():
    module = bound(regression())
    module.init_optimizer(optimizer_params=SETTINGS)
    module.forward_backward(batch())
    module.update()
    module.set_params({"fc_bias": nd.array([1, 2])}, None, allow_missing=True)
    assert_parameters(module.get_params()[0], [descended(1, parts=(slice(0, 4),))[0], [1, 2]])


@pytest.mark.parametrize("context", [None, TWO])
def test_a_checkpoint_resumes_with_its_momentum(tmp_path, context):
    module, prefix = mx.mod.Module(regression(), context=context), tmp_path / "net"
    fitted(module, 1, epoch_end_callback=mx.callback.module_checkpoint(module, prefix, save_optimizer_states=True))
    assert "numbagrad.updater" in ng.load(tmp_path / "net-0001.states")
    resumed = mx.mod.Module.load(prefix, 1, load_optimizer_states=True)
    resumed.fit(batches(), eval_metric="mse", optimizer_params=SETTINGS, begin_epoch=1, num_epoch=2)
    assert_parameters(resumed.get_params()[0], descended(2))


def test_states_of_another_kind_are_refused(tmp_path):
    fitted(mx.mod.Module(regression()), 1).save_optimizer_states(tmp_path / "sgd")
    (tmp_path / "pickle").write_bytes(pickle.dumps({0: None}))
    module = bound(regression())
    module.init_optimizer(optimizer="adam")
    for name, message in {"sgd": "needs a state of the shapes", "pickle": "run code when read"}.items():
        with pytest.raises(ValueError, match=message):
            module.load_optimizer_states(tmp_path / name)


def test_a_copy_goes_on_training():
    module = copy.deepcopy(fitted(mx.mod.Module(regression()), 1))
    module.fit(batches(), eval_metric="mse", num_epoch=1)
    assert_parameters(pickle.loads(pickle.dumps(module)).get_params()[0], descended(2))


@pytest.mark.parametrize("binds_first", [False, True])
def test_a_graph_whose_parameters_give_their_own_shapes(binds_first):
    symbol, *values = mx.model.load_checkpoint(STORED / "0.1" / "model", 0)
    module = mx.mod.Module(symbol)
    steps = [lambda: module.set_params(*values), lambda: module.bind([("data", (2, 3))], for_training=False)]
    for step in reversed(steps) if binds_first else steps:
        step()
    assert module.predict(nd.array([[1, 2, 3]])).tolist() == [[7, 7, 1]]


def test_callbacks_and_logs(tmp_path, caplog):
    seen = []
    with caplog.at_level(logging.INFO):
        fitted(
            mx.mod.Module(regression()),
            eval_data=batches(),
            batch_end_callback=[mx.callback.Speedometer(4, 1), lambda param: seen.append(param[:2])],
            epoch_end_callback=mx.callback.do_checkpoint(tmp_path / "net", 2),
        )
    assert seen == [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["net-0002.params", "net-symbol.json"]
    weight, bias = descended(2)
    assert caplog.messages[-1] == f"Epoch[1] Validation-mse={((X @ weight.T + bias - Y) ** 2).mean():f}"
    assert sum(message.startswith("Epoch[1] Batch [0-1]\tSpeed: ") for message in caplog.messages) == 1


def test_a_monitor_sees_every_other_batch():
    module, monitor = bound(regression()), mx.mon.Monitor(2, nd.max, "fc_(out|w)", sort=True)
    module.install_monitor(monitor)
    found = []
    for _ in range(2):
        monitor.tic()
        module.forward(batch())
        found.append({name: float(text) for _, name, text in monitor.toc()})
    assert found == [pytest.approx({"fc_output": (X[:4] @ W.T + B).max(), "fc_weight": W.max()}), {}]


def test_a_chain_with_a_loss_in_python():
    loss = mx.mod.PythonLossModule(grad_func=lambda scores, labels: (scores - labels).asnumpy() / 2)
    chain = mx.mod.SequentialModule().add(mx.mod.Module(dense(), label_names=None))
    assert_parameters(fitted(chain.add(loss, take_labels=True, auto_wiring=True)).get_params()[0], descended(2))


def test_buckets_share_states_by_name_whatever_their_order(tmp_path):
    def symbol_for(key):
        bias = sym.reshape(sym.var("fc_bias", shape=(2,)), (1, 2))
        parts = [dense(no_bias=True), bias]
        return sym.LinearRegressionOutput(sym.broadcast_add(*parts[::key]), name="softmax"), ["data"], ["softmax_label"]

    module, data = mx.mod.BucketingModule(symbol_for, 1), batches()
    module.bind(data.provide_data, data.provide_label)
    module.set_params(start(), {})
    module.init_optimizer(optimizer_params=SETTINGS)
    for key, each in zip((1, -1), data, strict=True):
        each.bucket_key, each.provide_data, each.provide_label = key, data.provide_data, data.provide_label
        module.forward_backward(each)
        module.update()
    module.save_checkpoint(tmp_path / "net", 3)
    loaded = mx.mod.BucketingModule.load(tmp_path / "net", 3, symbol_for, 1)
    loaded.bind(data.provide_data, data.provide_label)
    loaded.forward(each)
    weight, bias = descended(1)
    assert_close(loaded.get_outputs()[0], X[4:] @ weight.T + bias)


def test_feed_forward(tmp_path):
    numbers = []
    model = mx.model.FeedForward.create(
        regression(),
        batches(),
        num_epoch=4,
        epoch_size=1,
        arg_params=start(),
        eval_metric="mse",
        batch_end_callback=lambda param: numbers.append(param.nbatch),
        **SETTINGS,
    )
    assert numbers == [1] * 4
    model.save(tmp_path / "net")
    loaded, (weight, bias) = mx.model.FeedForward.load(tmp_path / "net", 4, numpy_batch_size=4), descended(2)
    np.testing.assert_allclose(loaded.predict(X[:6]), X[:6] @ weight.T + bias, rtol=1e-5)
    assert loaded.score(batches(), "mse") == pytest.approx(((X @ weight.T + bias - Y) ** 2).mean())


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: mx.mod.Module(dense(), ["x"]), "no input 'x'"),
        (lambda: mx.mod.Module(dense()).forward(batch()), "call bind first"),
        (lambda: bound(dense()).update(), "call init_optimizer first"),
        (lambda: bound(dense()).set_params({"fc_bias": nd.ones(2)}, {}), "no value for fc_weight"),
        (lambda: bound(dense()).set_params(start() | {"fc_bias": nd.ones(1)}, {}), "'fc_bias' has shape"),
        (lambda: bound(dense()).forward(mx.io.DataBatch([nd.ones((4, 5))])), "weight must have shape"),
        (lambda: bound(dense(), context=TWO).forward(batch(slice(1))), "too small for 2 contexts"),
        (lambda: bound(sym.LinearRegressionOutput(dense(), name="y")).forward_backward(batch()), "'y_label'"),
        (lambda: bound(dense()).score(batches(), "mse", None, print), "by keyword"),
        (lambda: bound(dense()).prepare(batch(), sparse_row_id_fn=print), "sparse"),
    ],
)
def test_misuse(use, message):
    with pytest.raises((mx.MXNetError, TypeError, ValueError), match=message):
        use()


def test_outputs_of_inference_outlast_the_next_batch():
    module, kept = bound(regression()), []
    for each in batches():
        module.forward(each, is_train=False)
        kept += module.get_outputs()
    assert_close(nd.concat(*kept, dim=0), X @ W.T + B)


def test_perplexity_takes_the_nearest_class_for_a_label_out_of_range():
    metric = mx.metric.Perplexity(ignore_label=7)
    metric.update([nd.array([-1, 2, 7])], [nd.array([[0.25, 0.75], [0.75, 0.25], [0.5, 0.5]])])
    assert metric.get()[1] == pytest.approx(4)


@pytest.mark.parametrize("grad_req", ["write", "add"])
def test_both_passes_at_once_equal_one_after_the_other(grad_req):
    """A further backward pass sees the same dropout and batch statistics, and leaves the moving ones alone."""
    unused = sym.BlockGrad(sym.var("unused_bias", shape=(2,)))
    symbol, found = sym.Group([sym.square(sym.Dropout(sym.BatchNorm(dense(), name="norm"), 0.5)), unused]), []
    for at_once in (True, False):
        module = mx.mod.Module(symbol, label_names=None)
        module.bind([("data", (4, 3))], grad_req=grad_req)
        module.init_params(arg_params=start(), allow_missing=True)
        executor = module._exec_group.execs[0]
        executor.grad_dict["unused_bias"][:] = 1
        mx.random.seed(0)
        module.forward_backward(batch()) if at_once else mx.mod.BaseModule.forward_backward(module, batch())
        found.append([x.copy() for x in (*executor.outputs, *filter(np.ndim, executor.grad_arrays))])
        module.backward([nd.array(Y[:4])])
        found[-1] += [*filter(np.ndim, executor.grad_arrays), *executor.aux_arrays]
        assert executor.grad_dict["unused_bias"].tolist() == [grad_req == "add"] * 2
    for got, want in zip(*found, strict=True):
        np.testing.assert_allclose(got.asnumpy(), want.asnumpy(), rtol=1e-4, atol=1e-5)


def test_fit_calls_the_passes_of_a_subclass():
    class Doubling(mx.mod.Module):
        def backward(self, out_grads=None):
            super().backward(out_grads)
            self._exec_group.grad_arrays[1][0] *= 2

    assert_parameters(fitted(Doubling(regression())).get_params()[0], descended(2, (1, 2)))


def test_a_fixed_gamma_starts_each_step_from_one():
    module = mx.mod.Module(sym.LinearRegressionOutput(sym.BatchNorm(dense(), name="norm"), name="softmax"))
    module.fit(batches(), eval_metric="mse", optimizer_params={"learning_rate": 0.5, "wd": 0.1}, num_epoch=2)
    assert_close(module.get_params()[0]["norm_gamma"], [0.95, 0.95])
