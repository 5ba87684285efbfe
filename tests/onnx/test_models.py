"""Whole models in ONNX Runtime, at other sizes than the example's."""

import importlib

import numpy as np
import pytest
from onnx_models import assert_agrees, exported, session_of
from support import ROOT, generator, sample

import numbagrad as ng
from numbagrad.gluon import init, nn, rnn
from numbagrad.onnx import files

pytestmark = pytest.mark.peers


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    return importlib.import_module


def randomized(net, *inputs):
    """Biases and running statistics too, which start as zeros and ones."""
    net.initialize(init.Xavier())
    net(*ng.tree.map(ng.array, inputs))
    for name, parameter in net.collect_params().items():
        low, high = (0.5, 1.5) if name.endswith(("gamma", "var")) else (-0.3, 0.3)
        parameter.set_data(sample(generator(name), parameter.shape, domain=(low, high)))
    net.hybridize()
    return net


published = pytest.mark.filterwarnings("ignore")  # those of the library that fetches the weights


@published
def test_resnet(example):
    net = example("image_classification").load()
    session = exported(net, np.ones((1, 3, 224, 224), "float32"), [{0: "batch", 2: "height", 3: "width"}])
    assert_agrees(session, net, sample(generator("photographs"), (2, 3, 97, 130)), tolerance=1e-4)


@published
def test_distilbert(example):
    def inputs(batch, length):
        random = generator(batch, length)
        is_token = (np.arange(length) < random.integers(1, length + 1, (batch, 1))).astype("int64")
        return random.integers(2000, size=(batch, length)), is_token, np.ones((batch, length), "int64")

    net = example("question_answering").load()
    net.hybridize()
    with ng.autograd.record():  # which does not switch dropout on in the model
        session = exported(net, inputs(1, 8), [{0: "batch", 1: "length"}] * 3)
    assert [x.name for x in session.get_inputs()] == ["tokens", "is_token", "is_text"]
    assert_agrees(session, net, *inputs(3, 21), tolerance=1e-4)


@published
def test_gpt2_with_its_cache(example):
    def inputs(start, count, capacity):
        random = generator(start, count)
        caches = [sample(random, (2, 12, capacity, 64)) for _ in range(6)]
        return random.integers(2000, size=count), np.arange(start, start + count), caches

    net = example("text_generation").load()
    session = exported(net, inputs(0, 2, 8), [{0: "new"}, {0: "new"}, {2: "capacity"}])
    assert [x.name for x in session.get_outputs()] == ["output", *(f"caches.{k}.updated" for k in range(6))]
    for sizes in [(0, 9, 20), (9, 1, 33)]:
        assert_agrees(session, net, *inputs(*sizes), tolerance=1e-4)


@pytest.mark.parametrize("layer", [rnn.LSTM, rnn.GRU])
def test_recurrent_layers(layer):
    net = randomized(layer(5, num_layers=2, bidirectional=True), x := np.ones((1, 1, 3), "float32"))
    session = exported(net, x, [{0: "time", 1: "batch"}])
    for shape in [(1, 1, 3), (59, 9, 3)]:
        assert_agrees(session, net, sample(generator(shape), shape))


def test_an_lstm_with_states_and_lengths():
    def inputs(batch, length):
        random = generator(batch, length)
        states = [sample(random, (2, batch, 5)) for _ in range(2)]
        return sample(random, (batch, length, 3)), states, random.integers(1, length + 1, batch)

    net = randomized(rnn.LSTM(5, layout="NTC", bidirectional=True, use_sequence_length=True), *inputs(2, 4))
    session = exported(net, inputs(2, 4), [{0: "batch", 1: "time"}, {1: "batch"}, {0: "batch"}])
    assert_agrees(session, net, *inputs(9, 11))


def test_attention_and_rms_norm_layers():
    net = randomized(nn.HybridSequential(nn.RMSNorm(), nn.MultiHeadAttention(8, 2)), x := np.ones((1, 2, 8), "float32"))
    assert_agrees(exported(net, x, [{0: "batch", 1: "time"}]), net, sample(generator("x"), (9, 11, 8)))


def test_parameters_keep_their_names_and_layers_their_operators(tmp_path):
    import onnx

    layers = nn.Conv2D(4, 3), nn.BatchNorm(), nn.MaxPool2D(), nn.Dense(6), nn.LayerNorm(), nn.GELU(), nn.Dropout(0.5)
    (net := nn.HybridSequential(*layers)).initialize()
    ng.onnx.export(net, x := sample(generator("x"), (2, 3, 8, 8)), path := tmp_path / "model.onnx", [{0: "batch"}])
    graph = onnx.load(path).graph
    assert {each.name for each in graph.initializer} >= set(net.collect_params())
    wanted = {"Conv", "BatchNormalization", "MaxPool", "MatMul", "LayerNormalization", "Gelu"}
    assert {each.op_type for each in graph.node} >= wanted
    assert_agrees(session_of(path), net, x)


def test_large_weights_go_to_a_second_file(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_LARGEST_FILE", 1000)
    net = randomized(nn.HybridSequential(nn.Dense(300), nn.Dense(7)), x := sample(generator("x"), (2, 50)))
    ng.onnx.export(net, x, path := tmp_path / "model.onnx")
    assert sorted(each.name for each in tmp_path.iterdir()) == ["model.onnx", "model.onnx.data"]
    assert path.stat().st_size < 4000
    assert_agrees(session_of(path), net, x)


def test_a_failure_in_writing_leaves_the_older_files(tmp_path, monkeypatch):
    def fail(_):
        raise MemoryError

    monkeypatch.setattr(files, "_LARGEST_FILE", 0)
    monkeypatch.setattr(files, "on_host", fail)
    (path := tmp_path / "model.onnx").write_text("an older model")
    with pytest.raises(MemoryError):
        ng.onnx.export(lambda x: x + np.ones(3), np.ones(3), path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["an older model"]
