"""A block's graph computes what the block does; `export` writes it for MXNet, or else records the block."""

import json

import numpy as np
import pytest
from real_mxnet import in_real_mxnet
from support import generator, sample

from numbagrad import mxnet as mx

nd, sym, nn, rnn = mx.nd, mx.sym, mx.gluon.nn, mx.gluon.rnn

transforms = mx.gluon.data.vision.transforms


class Unrolled(nn.HybridBlock):
    def __init__(self, cell, is_masked=False):
        super().__init__()
        self.cell, self.is_masked = cell, is_masked

    def hybrid_forward(self, F, x):
        lengths = F.arange(2, 4) if self.is_masked else None
        outputs, states = self.cell.unroll(3, x, merge_outputs=True, valid_length=lengths)
        return F.concat(outputs.flatten(), *states)


class Scanned(nn.HybridBlock):
    def __init__(self):
        super().__init__()
        self.cell = rnn.GRUCell(4, input_size=4)

    def hybrid_forward(self, F, x):
        return F.contrib.foreach(self.cell, x, [F.zeros_like(x.sum(0))])[0]


class Scored(nn.HybridBlock):
    """A loss of the input, whose other arguments `make` derives from that."""

    def __init__(self, name, make=lambda x: [x.flip(0)], **settings):
        super().__init__()
        self.loss, self.make = getattr(mx.gluon.loss, name)(**settings), make

    def hybrid_forward(self, F, x):
        return self.loss(F.sigmoid(x), *self.make(x))


def signs(x):
    return [x.sign()]


def label_and_weight(x):
    return [x.flip(0).abs(), x.mean(2, keepdims=True)]


SEQUENCE, IMAGE = (2, 3, 4), (2, 4, 5, 6)
LAYERS = {
    "dense": (lambda: nn.Dense(3, "tanh", flatten=False), SEQUENCE),
    "convolution": (lambda: nn.Conv2D(4, (2, 3), 2, 1, groups=2, activation="relu"), IMAGE),
    "transposed": (lambda: nn.Conv2DTranspose(2, 3, 2, 1, 1, use_bias=False), IMAGE),
    "pool": (lambda: nn.AvgPool2D(3, 2, 1, ceil_mode=True, count_include_pad=False), IMAGE),
    "global pool": (nn.GlobalMaxPool1D, SEQUENCE),
    "batch norm": (lambda: nn.BatchNormReLU(axis=-1, scale=False), SEQUENCE),
    "layer norm": (nn.LayerNorm, SEQUENCE),
    "group norm": (lambda: nn.GroupNorm(2), IMAGE),
    "instance norm": (lambda: nn.InstanceNorm(2), SEQUENCE),
    "embedding": (lambda: nn.Embedding(3, 2), SEQUENCE),
    "prelu": (lambda: nn.PReLU(in_channels=3), SEQUENCE),
    "elu": (lambda: nn.ELU(0.5), SEQUENCE),
    "selu": (nn.SELU, SEQUENCE),
    "gelu": (nn.GELU, SEQUENCE),
    "swish": (lambda: nn.Swish(2), SEQUENCE),
    "mish": (lambda: nn.Activation("mish"), SEQUENCE),
    "log sigmoid": (lambda: nn.Activation("log_sigmoid"), SEQUENCE),
    "padding": (lambda: nn.ReflectionPad2D(2), IMAGE),
    "shuffle": (lambda: nn.PixelShuffle2D((2, 3)), (1, 12, 2, 3)),
    "shuffle in depth": (lambda: nn.PixelShuffle3D((2, 1, 3)), (1, 12, 2, 3, 2)),
    "lambda": (lambda: nn.HybridLambda("tanh"), SEQUENCE),
    "lstm": (lambda: rnn.LSTM(3, 2, "NTC", bidirectional=True), SEQUENCE),
    "gru": (lambda: rnn.GRU(3), SEQUENCE),
    "cells": (lambda: Unrolled(rnn.BidirectionalCell(rnn.LSTMPCell(3, 2), rnn.GRUCell(2)), True), SEQUENCE),
    "modified cell": (lambda: Unrolled(rnn.ZoneoutCell(rnn.ResidualCell(rnn.RNNCell(4)), 0.5, 0.5)), SEQUENCE),
    "loop": (Scanned, SEQUENCE),
    "cast": (lambda: transforms.Cast("float64"), SEQUENCE),
    "to tensor": (transforms.ToTensor, (4, 5, 3)),
    "normalize": (lambda: transforms.Normalize((0.1, 0.2, 0.3), 0.5), (3, 4, 5)),
    "resize": (lambda: transforms.Resize(6, keep_ratio=True), (4, 8, 3)),
    "crop": (lambda: transforms.CropResize(1, 2, 3, 2, size=(4, 3)), (5, 6, 3)),
    "l1": (lambda: Scored("L1Loss", label_and_weight, weight=2, batch_axis=1), SEQUENCE),
    "l2": (lambda: Scored("L2Loss"), (3,)),
    "huber": (lambda: Scored("HuberLoss", rho=0.7), SEQUENCE),
    "hinge": (lambda: Scored("HingeLoss", signs, margin=0.6), SEQUENCE),
    "squared hinge": (lambda: Scored("SquaredHingeLoss", signs), SEQUENCE),
    "logistic": (lambda: Scored("LogisticLoss", signs), SEQUENCE),
    "binary": (lambda: Scored("SigmoidBCELoss", lambda x: [x > 0, None, x.sum(0, keepdims=True)]), SEQUENCE),
    "binary of probabilities": (lambda: Scored("SigmoidBCELoss", lambda x: [x > 0], from_sigmoid=True), SEQUENCE),
    "classes": (lambda: Scored("SoftmaxCELoss", lambda x: [x.argmin(1)], axis=1), SEQUENCE),
    "soft classes": (lambda: Scored("SoftmaxCELoss", label_and_weight, sparse_label=False), SEQUENCE),
    "divergence": (lambda: Scored("KLDivLoss", label_and_weight, from_logits=False), SEQUENCE),
    "poisson": (lambda: Scored("PoissonNLLLoss", lambda x: [x.abs() * 3], compute_full=True), SEQUENCE),
    "ctc": (lambda: Scored("CTCLoss", lambda x: [x.sum(2).argmax(1, keepdims=True)]), SEQUENCE),
    "triplet": (lambda: Scored("TripletLoss", lambda x: [x.flip(0), x.flip(1)], margin=9), SEQUENCE),
    "cosine": (lambda: Scored("CosineEmbeddingLoss", lambda x: [x.flip(0), x.sum(1).sign()]), (6, 3)),
}


def exported(net, prefix, *inputs):
    """Returns the block's output, and whether only we can read the files."""
    net.initialize(mx.init.Normal(0.5))
    out = net(*inputs)
    with open(net.export(prefix)[0]) as file:
        return out.asnumpy(), "numbagrad" in json.load(file)["attrs"]


def imported(prefix, names="data"):
    return mx.gluon.SymbolBlock.imports(f"{prefix}-symbol.json", names, f"{prefix}-0000.params")


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_as_operators(name, tmp_path):
    make, shape = LAYERS[name]
    x = nd.array(sample(generator(0), shape))
    want, is_own = exported(make(), tmp_path / "net", x)
    net = imported(tmp_path / "net")
    net.hybridize(False)
    assert not is_own
    np.testing.assert_allclose(net(x).asnumpy(), want, rtol=1e-5, atol=1e-6)


@pytest.mark.peers
def test_mxnet_reads_each_layer(tmp_path):
    wanted = {}
    for number, (make, shape) in enumerate(LAYERS.values()):
        np.save(tmp_path / f"{number}.npy", x := sample(generator(0), shape))
        wanted[number], _ = exported(make(), tmp_path / str(number), nd.array(x))
    source = """
        for number in range(int(sys.argv[2])):
            prefix = f"{sys.argv[1]}/{number}"
            net = mx.gluon.SymbolBlock.imports(prefix + "-symbol.json", "data", prefix + "-0000.params")
            numpy.save(prefix + ".npy", net(mx.nd.array(numpy.load(prefix + ".npy"))).asnumpy())
    """
    in_real_mxnet(source, tmp_path, str(len(wanted)))
    for number, name in enumerate(LAYERS):
        np.testing.assert_allclose(np.load(tmp_path / f"{number}.npy"), wanted[number], 1e-4, 1e-5, err_msg=name)


@pytest.mark.parametrize(
    "function",
    [
        lambda F, x: x + x.sum(0, keepdims=True),
        lambda F, x: x[0] * 2,
        lambda F, x: x / len(x),
        lambda F, x: x.reshape(x.shape[1], -1),
        lambda F, x: x.reshape(-1, 1),
    ],
)
def test_code_that_means_something_else_on_symbols_is_recorded(function, tmp_path, caplog):
    x = nd.array([[1, 2, 3], [4, 5, 6]])
    want, is_own = exported(nn.HybridLambda(function), tmp_path / "net", x)
    assert is_own
    assert "only numbagrad can read" in caplog.text
    assert imported(tmp_path / "net")(x).asnumpy().tolist() == want.tolist()


def test_a_backbone_is_cut_and_given_a_new_head():
    backbone = nn.HybridSequential(prefix="net_")
    with backbone.name_scope():
        backbone.add(nn.Dense(3, "relu"), nn.Dense(2))
    data = sym.var("data")
    features = backbone(data).get_internals()["net_dense0_relu_fwd_output"]
    net = nn.HybridSequential()
    net.add(mx.gluon.SymbolBlock(features, data, backbone.collect_params()), nn.Dense(1, prefix="head_"))
    net.initialize(mx.init.One())
    assert net(nd.array([[1, 2]])).asscalar() == 9
    assert backbone[0].weight.shape == (3, 2)
    assert list(net._collect_params_with_prefix()) == ["0.weight", "0.bias", "1.weight", "1.bias"]
    assert net(data).list_arguments() == ["data", "net_dense0_weight", "net_dense0_bias", "head_weight", "head_bias"]


def test_parameters_load_under_their_full_names_too(tmp_path):
    net = nn.HybridSequential()
    net.add(mx.gluon.SymbolBlock(sym.FullyConnected(sym.var("x"), num_hidden=1, name="fc"), sym.var("x")))
    nd.save(tmp_path / "old", {"0.fc_weight": nd.array([[2]]), "0.fc_bias": nd.array([3])})
    net.load_parameters(tmp_path / "old")
    assert net(nd.array([[5]])).asscalar() == 13


def test_a_loaded_graph_is_initialized_and_cast():
    graph = sym.SoftmaxOutput(sym.BatchNorm(sym.FullyConnected(sym.var("x"), num_hidden=2, name="fc"), name="bn"))
    net = mx.gluon.SymbolBlock(sym.load_json(graph.tojson()), sym.var("x"))
    net.initialize(mx.init.Zero())
    net.cast("float16")
    assert net(nd.ones((1, 3), dtype="float16")).asnumpy().tolist() == [[0.5, 0.5]]
    assert [net.params[name].dtype for name in ("fc_weight", "bn_gamma")] == [np.float16, np.float32]
    assert net.params["bn_moving_var"].data().asnumpy().tolist() == [1, 1]


def test_a_loss_on_symbols():
    loss = mx.gluon.loss.L2Loss()(sym.var("pred"), sym.var("label"))
    assert loss.eval(pred=nd.array([[1, 3]]), label=nd.array([[0, 0]]))[0].asscalar() == 2.5


def only_step(F, x):
    return sum(F.split(x, num_outputs=1, axis=1, squeeze_axis=True)) + F.SliceChannel(x, 1, 1, True)[0]


@pytest.mark.parametrize("function", [only_step, lambda F, x: only_step(F, x) * (len(x) / 2)], ids=["sym", "recorded"])
def test_the_only_output_of_split_is_indexed_as_a_symbol_is_once_hybridized(function, tmp_path):
    net, x = nn.HybridLambda(function), nd.array([[[1, 2]], [[3, 4]]])
    assert net(x).asnumpy().tolist() == [5, 8]  # rows, as MXNet's arrays give
    net.hybridize()
    assert exported(net, tmp_path / "net", x)[0].tolist() == [[2, 4], [6, 8]]
    assert imported(tmp_path / "net")(x).asnumpy().tolist() == [[2, 4], [6, 8]]
