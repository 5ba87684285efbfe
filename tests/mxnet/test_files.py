"""MXNet's files: arrays, parameters and exported graphs."""

import json

import numpy as np
import pytest
from mxnet_bytes import RECORDS, container
from support import DTYPES, assert_same, generator, sample

import numbagrad as ng
from numbagrad import mxnet as mx
from numbagrad.mxnet import gluon, nd
from numbagrad.mxnet.gluon import nn

pytestmark = pytest.mark.usefixtures("mxnet_version")


@pytest.mark.parametrize("kind", RECORDS)
def test_every_kind_of_record_and_every_truncation_and_damage_of_it(tmp_path, kind):
    whole, path = container(RECORDS[kind], names=[b"w"]), tmp_path / "file"
    path.write_bytes(whole)
    assert nd.load(path)["w"].asnumpy().tolist() == [[0, 0], [5, 6]]
    for place in range(len(whole)):
        path.write_bytes(whole[:place])
        with pytest.raises(ValueError, match="cannot read"):
            nd.load(path)
        path.write_bytes(whole[:place] + b"\xff" + whole[place + 1 :])
        try:
            ng.load(path)
        except ValueError as error:
            assert "cannot read" in str(error)  # noqa: PT017 (damaged values are no error)


def test_what_is_written_is_that_format(tmp_path):
    nd.save(tmp_path / "file", {"w": nd.array([[0, 5], [0, 6]]).T})
    assert (tmp_path / "file").read_bytes() == container(RECORDS["dense"], names=[b"w"])


@pytest.mark.parametrize(
    "save", [mx.npx.save, lambda path, arrays: mx.npx.savez(path, **arrays)], ids=["binary", "ZIP"]
)
def test_every_dtype_and_shape_comes_back(tmp_path, save):
    mx.npx.set_np()
    arrays = {f"{d} {s}": sample(generator(d), s, d) for d in DTYPES if d.kind != "c" for s in ((), (0, 2), (2, 3))}
    save(tmp_path / "file", {name: mx.np.array(x, x.dtype) for name, x in arrays.items()})
    loaded = mx.npx.load(tmp_path / "file")
    assert list(loaded) == list(arrays)
    for name, x in arrays.items():
        assert_same(ng.asarray(loaded[name]), x, ulps=0)


def write_graph(path, nodes, version=10901):
    """Each node is its operator, name, inputs by name, and attributes."""
    names = [name for _, name, _, _ in nodes]
    listed = [
        {"op": op, "name": name, "attrs": attrs, "inputs": [[names.index(each), 0, 0] for each in inputs.split()]}
        for op, name, inputs, attrs in nodes
    ]
    graph = {"nodes": listed, "heads": [[len(nodes) - 1, 0, 0]], "attrs": {"mxnet_version": ["int", version]}}
    path.write_text(json.dumps(graph))


def variables(names):
    return [("null", name, "", {}) for name in names.split()]


@pytest.fixture
def classifier(tmp_path):
    """The prefix of a checkpoint as Module saved it, an input, and its hidden layer and output."""
    x, w, mean = (sample(generator(k), sizes) for k, sizes in enumerate([(4, 3), (2, 3), (2,)]))
    nodes = [
        *variables("data w gamma beta mean var softmax_label"),
        ("FullyConnected", "fc", "data w", {"num_hidden": "2", "no_bias": "True"}),
        ("BatchNorm", "norm", "fc gamma beta mean var", {"eps": "1"}),
        ("_mul_scalar", "half", "norm", {"scalar": "0.5"}),
        ("SoftmaxOutput", "softmax", "half softmax_label", {}),
    ]
    write_graph(tmp_path / "net-symbol.json", nodes)
    stored = {"arg:w": w, "arg:gamma": [9, 9], "arg:beta": [0, 0], "aux:mean": mean, "aux:var": [3, 3]}
    nd.save(tmp_path / "net-0007.params", {key: nd.array(value) for key, value in stored.items()})
    scores = np.exp((x @ w.T - mean) / 4)
    return tmp_path / "net", x, x @ w.T, scores / scores.sum(1, keepdims=True)


def test_the_usual_recipe_for_inference(classifier):
    prefix, x, hidden, out = classifier
    symbol, learned, states = mx.model.load_checkpoint(prefix, 7)
    assert symbol.list_auxiliary_states() == list(states) == ["mean", "var"]
    for part, want in ((symbol, out), (symbol.get_internals()["fc_output"], hidden)):
        module = mx.mod.Module(symbol=part, context=mx.cpu(), label_names=None)
        module.bind(for_training=False, data_shapes=[("data", (1, 3))])
        module.set_params(learned, states, allow_missing=True)
        module.forward(mx.io.DataBatch([nd.array(x)]))
        np.testing.assert_allclose(module.get_outputs()[0].asnumpy(), want, rtol=1e-5)
        np.testing.assert_allclose(module.predict(mx.io.NDArrayIter(x, batch_size=3)).asnumpy(), want, rtol=1e-5)


def test_an_initial_state_whose_batch_size_is_left_open(tmp_path):
    settings = {"mode": "rnn_relu", "state_size": "1", "num_layers": "1"}
    nodes = [("_ones", "start", "", {"shape": "(1, 0, 1)"}), ("RNN", "rnn", "data w start", settings)]
    write_graph(tmp_path / "net.json", [*variables("data w"), *nodes, ("elemwise_add", "out", "rnn start", {})])
    net = gluon.SymbolBlock.imports(tmp_path / "net.json", ["data", "w"])
    assert net(nd.array([[[1], [2]]]), nd.array([2, 3, 0, 0])).asnumpy().tolist() == [[[6], [8]]]


def test_a_cut_graph_is_fine_tuned(classifier):
    prefix, x, _, _ = classifier
    net = gluon.SymbolBlock(mx.sym.load(f"{prefix}-symbol.json").get_internals()["fc_output"], mx.sym.var("data"))
    net.load_parameters(f"{prefix}-0007.params", ignore_extra=True)
    net.hybridize()
    before = net.collect_params()["w"].data().asnumpy()
    with mx.autograd.record():
        out = net(nd.array(x))
    out.backward()
    gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1}).step(4)
    np.testing.assert_allclose(net.collect_params()["w"].data().asnumpy(), before - x.mean(0), atol=1e-6)


def test_the_second_versions_spellings(tmp_path):
    nodes = [
        *variables("data"),
        ("_npi_rsubtract_scalar", "less", "data", {"scalar": "1", "is_int": "True"}),
        ("_npx_relu", "relu", "less", {"__profiler_scope__": "<unk>:"}),
        ("_npi_concatenate", "both", "relu data", {"dim": "1", "num_args": "2"}),
        ("_npx_reshape", "rows", "both", {"newshape": "[-2,2,-1]", "reverse": "0"}),
        ("_npi_sum", "sum", "rows", {"axis": "[2]", "dtype": "None", "keepdims": "0", "initial": "None"}),
    ]
    write_graph(tmp_path / "graph", nodes, 20000)
    assert gluon.SymbolBlock.imports(tmp_path / "graph", "data")(mx.np.array([[3, -1]])).tolist() == [[2, 2]]


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (("MultiBoxPrior2", "boxes", "data", {}), "the operator 'MultiBoxPrior2', of node 'boxes'"),
        (("_npi_genfromtxt", "read", "", {"fname": "graph"}), "the operator '_npi_genfromtxt'"),
        (("save", "write", "data", {}), "the operator 'save'"),
        (("Activation", "act", "data", {"act_type": "__import__('os')"}), "node 'act'"),
        (("softmax", "act", "data", {"slope": "2"}), "node 'act'.*slope"),
        (("relu", "loop", "loop", {}), "no output of an earlier node"),
        (("relu", "act", "data", {"a": 1}), "not strings"),
    ],
)
def test_a_bad_graph_is_refused_by_name(tmp_path, node, message):
    write_graph(tmp_path / "graph", [*variables("data"), node])
    with pytest.raises(mx.MXNetError, match=message):
        gluon.SymbolBlock.imports(tmp_path / "graph", "data")(nd.ones(2))


class Mixed(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.features = nn.HybridSequential()
        self.features.add(nn.Conv1D(4, 3), nn.BatchNorm(), nn.Dropout(0.5), nn.Activation("tanh"))
        self.memory, self.cell = gluon.rnn.LSTM(3, layout="NTC"), gluon.rnn.GRUCell(2)
        self.gain = gluon.Parameter("gain", shape=(3,))

    def hybrid_forward(self, F, x, extra, gain):
        y = self.memory(self.features(x).swapaxes(1, 2)) * gain
        y += 1
        halves = F.np.split(y, [1], axis=2) if mx.is_np_array() else y.split(3, axis=2)
        return self.cell.unroll(2, y[:, :2], merge_outputs=True)[0], 2 - halves[1].astype("float64").sum() + extra[0]


@pytest.mark.parametrize("version", ["1.9", "2.0"])
def test_an_exported_model_is_imported_runs_at_other_sizes_and_exports_again(tmp_path, mxnet_version, version):
    mxnet_version(version)
    array, net = (mx.np if version == "2.0" else nd).array, Mixed()
    net.initialize(mx.init.Normal(0.5))
    net.hybridize()
    with pytest.raises(RuntimeError, match="call the block once"):
        net.export(tmp_path / "net")
    with mx.autograd.record():
        net(array(sample(generator(0), (2, 3, 6))), [array([1])])
    x, extra = array(sample(generator(1), (5, 3, 8))), array([4])
    want, files = net(x, [extra]), net.export(tmp_path / "net", 3)
    for number in range(2):
        imported = gluon.SymbolBlock.imports(files[0], ["data0", "data1"], files[1])
        assert sum(each.grad_req == "null" for each in imported.collect_params().values()) == 2
        for got, expected in zip(imported(x, extra), want, strict=True):
            assert type(got) is type(x)
            assert_same(ng.asarray(got), expected.asnumpy(), scale=10)
        files = imported.export(tmp_path / f"again{number}")


def test_what_cannot_be_exported_truly_is_refused(tmp_path):
    def exported(function):
        block = nn.HybridLambda(function)
        block(nd.ones((2, 3)))
        return gluon.SymbolBlock.imports(block.export(tmp_path / "net")[0], "data")

    mean = exported(lambda x: x.sum(axis=0) / x.shape[0])
    assert mean(nd.ones((2, 5))).asnumpy().tolist() == [1] * 5
    with pytest.raises(mx.MXNetError, match=r"read its input's shape, so it needs \(2, -1\)"):
        mean(nd.ones((4, 3)))
    with pytest.raises(TypeError, match="reads the value"):
        exported(lambda x: x * x.sum().asscalar())
    with pytest.raises(TypeError, match="something other than MXNet's functions"):
        exported(lambda x: ng.exp(x))
