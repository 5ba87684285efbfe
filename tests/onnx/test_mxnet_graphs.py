"""`mx.onnx.export_model`."""

import numpy as np
import pytest
from onnx_models import assert_agrees, assert_close, exported, run, session_of
from support import generator, sample

import numbagrad.mxnet as mx

pytestmark = pytest.mark.peers


def random_parameters(symbol, **shapes):
    arguments, _, states = symbol.infer_shape(**shapes)
    found = zip(symbol.list_arguments() + symbol.list_auxiliary_states(), arguments + states, strict=True)
    return {
        name: mx.nd.array(sample(generator(name), shape, domain=(0.5, 1) if name.endswith("var") else (-0.4, 0.4)))
        for name, shape in found
        if name not in shapes and not name.endswith("label")
    }


def assert_like_an_executor(session, symbol, parameters, **shapes):
    inputs = {name: sample(generator(name), shape) for name, shape in shapes.items()}
    executor = symbol.simple_bind(mx.cpu(), "null", **shapes)
    executor.copy_params_from(parameters, parameters, allow_extra_params=True)
    for got, want in zip(session.run(None, inputs), executor.forward(**inputs), strict=True):
        assert_close(got, want.asnumpy())


def classifier(is_global):
    x = mx.sym.Convolution(mx.sym.var("data"), kernel=(3, 3), num_filter=6, pad=(1, 1), name="conv")
    x = mx.sym.LRN(mx.sym.Activation(mx.sym.BatchNorm(x, fix_gamma=False, name="norm"), "relu"), nsize=3)
    a, b = (mx.sym.Pooling(x, (3, 3), kind, stride=(2, 2), pooling_convention="full") for kind in ("max", "avg"))
    x = mx.sym.Pooling(mx.sym.concat(a, b), (2, 2), "avg", global_pool=is_global)
    x = mx.sym.FullyConnected(mx.sym.Dropout(mx.sym.flatten(x)), num_hidden=5, name="fc")
    return mx.sym.SoftmaxOutput(x, name="softmax")


def test_a_checkpoint_with_a_loss_head(tmp_path):
    symbol, prefix = classifier(is_global=True), str(tmp_path / "net")
    parameters = random_parameters(symbol, data=(1, 3, 12, 12))
    states = {name: parameters[name] for name in symbol.list_auxiliary_states()}
    mx.model.save_checkpoint(prefix, 3, symbol, {k: x for k, x in parameters.items() if k not in states}, states)
    files = f"{prefix}-symbol.json", f"{prefix}-0003.params"
    path = mx.onnx.export_model(*files, [(1, 3, 12, 12)], np.float32, f"{prefix}.onnx", dynamic=True)
    session = session_of(path)
    assert [(x.name, x.shape) for x in session.get_inputs()] == [("data", ["data_0", 3, "data_2", "data_3"])]
    assert [(x.name, x.shape) for x in session.get_outputs()] == [("softmax", ["data_0", 5])]
    assert_like_an_executor(session, symbol, parameters, data=(9, 3, 17, 22))


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ({}, [2, 3, 12, 12]),
        ({"dynamic": True, "run_shape_inference": True}, ["data_0", 3, 12, 12]),
        ({"dynamic": True, "dynamic_input_shapes": [("batch", 3, 12, 12)]}, ["batch", 3, 12, 12]),
    ],
)
def test_objects_and_the_older_names(options, shape, tmp_path):
    symbol, path = classifier(is_global=False), tmp_path / "net.onnx"
    parameters = random_parameters(symbol, data=(2, 3, 12, 12))
    given = [{f"arg:{name}": x for name, x in parameters.items()}, {}]
    mx.contrib.onnx.export_model(
        symbol, given, input_shape=[(2, 3, 12, 12)], input_type="float32", onnx_file_path=path, **options
    )
    session = session_of(path)
    assert session.get_inputs()[0].shape == shape
    assert_like_an_executor(session, symbol, parameters, data=(9 if options else 2, 3, 12, 12))


def test_the_fused_rnn(tmp_path):
    def shapes(length, batch):
        return {"data": (length, batch, 3), "h": (4, batch, 5), "c": (4, batch, 5)}

    data, weights, h, c = map(mx.sym.var, ["data", "weights", "h", "c"])
    options = {"state_size": 5, "num_layers": 2, "bidirectional": True, "mode": "lstm", "state_outputs": True}
    symbol = mx.sym.RNN(data, weights, h, c, **options, name="rnn")
    parameters = random_parameters(symbol, **shapes(1, 1))
    path = mx.onnx.export_model(
        symbol, parameters, [*shapes(1, 1).values()], np.float32, tmp_path / "rnn.onnx", dynamic=True
    )
    session = session_of(path)
    assert [x.shape for x in session.get_inputs()] == [["data_0", "data_1", 3], [4, "data_1", 5], [4, "data_1", 5]]
    assert [x.name for x in session.get_outputs()] == ["rnn", "rnn1", "rnn2"]
    assert_like_an_executor(session, symbol, parameters, **shapes(23, 9))


def test_a_block_and_the_files_that_it_exports(tmp_path):
    net, layers = mx.gluon.nn.HybridSequential(), mx.gluon.nn
    net.add(layers.Conv2D(4, 3, activation="relu"), layers.BatchNorm(), layers.GlobalAvgPool2D(), layers.Dense(4))
    net.initialize(mx.init.Xavier(magnitude=6))
    net.hybridize()
    net(x := mx.nd.ones((1, 3, 32, 32)))
    net.export(prefix := str(tmp_path / "net"))
    files = f"{prefix}-symbol.json", f"{prefix}-0000.params"
    path = mx.onnx.export_model(*files, [x.shape], [np.float32], f"{prefix}.onnx", False, True, [(None, 3, 32, 32)])
    images = mx.nd.array(sample(generator("images"), (9, 3, 32, 32)))
    assert_close(*run(session_of(path), images), net(images).asnumpy())
    assert_agrees(exported(net, x, [{0: "batch"}]), net, images)


def test_a_missing_shape(tmp_path):
    with pytest.raises(ValueError, match=r"needs a shape and a type for each of \['a', 'b'\]"):
        mx.onnx.export_model(mx.sym.var("a") + mx.sym.var("b"), {}, [(2,)], onnx_file_path=tmp_path / "sum.onnx")


@pytest.mark.parametrize("options", [{"topk": 20}, {"force_suppress": True}])
def test_suppression_of_boxes(options, tmp_path):
    symbol = mx.sym.contrib.box_nms(mx.sym.var("data"), overlap_thresh=0.3, id_index=0, **options)
    path = mx.onnx.export_model(
        symbol, {}, [(1, 30, 6)], np.float32, tmp_path / "nms.onnx", False, True, [(None, 30, 6)]
    )
    random = generator("boxes")
    corners, scores = random.random((9, 30, 2)), random.uniform(-0.2, 1, (9, 30, 1))
    data = np.concatenate([random.integers(2, size=(9, 30, 1)), scores, corners, corners + 0.5], -1, dtype="float32")
    assert_close(*run(session_of(path), data), symbol.eval(data=mx.nd.array(data))[0].asnumpy())


@pytest.mark.parametrize(
    "layer",
    [
        lambda x: mx.sym.Pooling(x, kernel=(2, 2), stride=(2, 2), pad=(1, 1), pooling_convention="full"),
        lambda x: mx.sym.contrib.MultiBoxPrior(x, sizes=(0.5, 0.2), ratios=(1, 2)),
    ],
)
def test_axes_that_no_model_can_vary_stay_fixed(layer, tmp_path):
    symbol = layer(mx.sym.var("data"))
    session = session_of(mx.onnx.export_model(symbol, {}, [(1, 2, 8, 8)], "float32", tmp_path / "m.onnx", dynamic=True))
    assert_like_an_executor(session, symbol, {}, data=(3, 2, 8, 8))
