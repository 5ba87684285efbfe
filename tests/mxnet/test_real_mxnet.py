"""Against the real MXNet 1.9.1, and the d2l book's library."""

import numpy as np
import pytest
from real_mxnet import in_real_mxnet
from support import generator, run_python, sample

from numbagrad import mxnet as mx

pytestmark = pytest.mark.peers


def assert_close(got, want):
    assert np.abs(got.asnumpy() - want).max() < 1e-4 * np.abs(want).max()


MODEL = """
net = mx.gluon.nn.HybridSequential()
net.add(mx.gluon.nn.Conv1D(4, 2), mx.gluon.nn.BatchNorm())
net.add(mx.gluon.rnn.LSTM(3, 2, bidirectional=True), mx.gluon.nn.Dense(2))
"""


def test_mxnet_loads_our_parameters(tmp_path):
    names, x = {"mx": mx}, sample(generator(0), (2, 3, 5))
    exec(MODEL, names)
    names["net"].initialize(mx.init.Normal(0.5))
    with mx.autograd.record():
        names["net"](mx.nd.array(x))
    names["net"].save_parameters(tmp_path / "net.params")
    mx.nd.save(tmp_path / "x", [mx.nd.array(x)])
    source = """
net.load_parameters(sys.argv[1] + "/net.params")
numpy.save(sys.argv[1] + "/out", net(*mx.nd.load(sys.argv[1] + "/x")).asnumpy())
"""
    in_real_mxnet(MODEL + source, tmp_path)
    assert_close(names["net"](mx.nd.array(x)), np.load(tmp_path / "out.npy"))


@pytest.mark.parametrize(
    "name",
    "resnet18_v1 resnet18_v2 mobilenetv2_1.0 densenet121 alexnet vgg11_bn squeezenet1.1 inceptionv3".split(),
)
def test_the_model_zoo_as_mxnet_exports_it(tmp_path, name):
    source = """
        net = mx.gluon.model_zoo.vision.get_model(sys.argv[2])
        net.initialize(mx.init.MSRAPrelu("in"))
        net.hybridize()
        x = mx.nd.random.normal(shape=(2, 3, *[299 if "inception" in sys.argv[2] else 224] * 2))
        with mx.autograd.record():
            out = net(x)
        out.backward()  # which moves the running statistics
        numpy.savez(sys.argv[1] + "/values", x=x.asnumpy(), out=net(x).asnumpy())
        net.export(sys.argv[1] + "/net")
    """
    in_real_mxnet(source, tmp_path, name)
    net = mx.gluon.SymbolBlock.imports(tmp_path / "net-symbol.json", ["data"], tmp_path / "net-0000.params")
    with np.load(tmp_path / "values.npz") as values:
        assert_close(net(mx.nd.array(values["x"])), values["out"])


@pytest.mark.parametrize("layer", ["rnn.LSTM(4, 2, bidirectional=True, layout='NTC')", "rnn.GRU(4)", "Unrolled()"])
def test_recurrent_models_as_mxnet_exports_them(tmp_path, layer):
    source = f"""
        from mxnet.gluon import nn, rnn

        class Unrolled(nn.HybridBlock):
            def __init__(self):
                super().__init__()
                self.first, self.second = rnn.GRUCell(4), rnn.LSTMCell(3)

            def hybrid_forward(self, F, x):
                return self.second.unroll(3, self.first.unroll(3, x, merge_outputs=True)[0], merge_outputs=True)[0]

        net = nn.HybridSequential()
        net.add(nn.Embedding(9, 5), {layer}, nn.Dense(2, flatten=False))
        net.initialize(mx.init.Normal(0.5))
        net.hybridize()
        numpy.save(sys.argv[1] + "/out", net(mx.nd.array([[1, 2, 3], [4, 5, 6]])).asnumpy())
        net.export(sys.argv[1] + "/net")
    """
    in_real_mxnet(source, tmp_path)
    net = mx.gluon.SymbolBlock.imports(tmp_path / "net-symbol.json", ["data"], tmp_path / "net-0000.params")
    assert_close(net(mx.nd.array([[1, 2, 3], [4, 5, 6]])), np.load(tmp_path / "out.npy"))


D2L = """
import numbagrad.mxnet
numbagrad.mxnet.install()
import numpy
from d2l import mxnet as d2l
from mxnet import autograd, gluon, np, npx
from mxnet.gluon import nn
npx.set_np(); npx.random.seed(0); numpy.random.seed(0)

class Data(d2l.DataModule):
    def __init__(self, *tensors):
        super().__init__()
        self.tensors, self.batch_size = [np.array(x, dtype="float32") for x in tensors], 16

    def get_dataloader(self, train):
        return self.get_tensorloader(self.tensors, train)

def train(model, data, epochs, clip=0):
    losses = []
    model.plot = lambda key, value, train: losses.append(float(value)) if train and key != "acc" else None
    d2l.Trainer(max_epochs=epochs, gradient_clip_val=clip).fit(model, data)
    print(losses[0], numpy.mean(losses[-4:]))
"""
D2L_MODELS = {
    "LeNet": """
labels = numpy.arange(128) % 4
corners = numpy.kron(numpy.eye(4).reshape(4, 1, 2, 2), numpy.ones((14, 14)))
images = 4 * corners[labels] + numpy.random.randn(128, 1, 28, 28)
train(d2l.LeNet(lr=0.3, num_classes=4), Data(images, labels), 200)
""",
    "GRU": """
tokens = (numpy.arange(64)[:, None] + numpy.arange(9)) % 7
train(d2l.RNNLM(d2l.GRU(16, 1), vocab_size=7, lr=2), Data(tokens[:, :-1], tokens[:, 1:]), 40, clip=1)
""",
    "Transformer": """
class Decoder(d2l.Decoder):
    def __init__(self):
        super().__init__()
        self.embed, self.place = nn.Embedding(8, 16), d2l.PositionalEncoding(16, 0)
        self.attend, self.norm, self.out = d2l.MultiHeadAttention(16, 2, 0), d2l.AddNorm(0), nn.Dense(8, flatten=False)
        self.initialize()

    def init_state(self, encoded, lengths):
        return encoded, lengths

    def forward(self, x, state):
        x = self.place(self.embed(x))
        return self.out(self.norm(x, self.attend(x, state[0], state[0], state[1]))), state

words = numpy.random.randint(1, 8, (64, 4))
model = d2l.Seq2Seq(d2l.TransformerEncoder(8, 16, 32, 2, 2, 0.1), Decoder(), tgt_pad=0, lr=0.01)
train(model, Data(words, numpy.zeros_like(words), numpy.full(64, 4), words), 60, clip=1)
""",
}


@pytest.mark.parametrize("name", D2L_MODELS)
def test_d2l_trains(name):
    first, last = map(float, run_python(D2L + D2L_MODELS[name], MPLBACKEND="agg").split())
    assert last < first / 3
