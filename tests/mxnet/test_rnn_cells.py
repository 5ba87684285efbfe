"""`mx.rnn`, against recurrences written in NumPy."""

import numpy as np
import pytest
from support import generator, sample

from numbagrad import mxnet as mx
from numbagrad.mxnet import nd, rnn, sym

X = sample(generator(0), (2, 3, 2))  # batch, time, features


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def recurrence(mode, weights, prefix, xs):
    def linear(source, gate, x):
        return (
            x @ weights[f"{prefix}{source}{gate}_weight"].asnumpy().T
            + weights[f"{prefix}{source}{gate}_bias"].asnumpy()
        )

    def both(gate):
        return linear("i2h", gate, x) + linear("h2h", gate, h)

    h, c, outputs = np.zeros((2, 2)), 0, []
    for x in xs.swapaxes(0, 1):
        if mode == "lstm":
            c = sigmoid(both("_f")) * c + sigmoid(both("_i")) * np.tanh(both("_c"))
            h = sigmoid(both("_o")) * np.tanh(c)
        elif mode == "gru":
            new = np.tanh(linear("i2h", "_o", x) + sigmoid(both("_r")) * linear("h2h", "_o", h))
            h = new + sigmoid(both("_z")) * (h - new)
        else:
            h = np.tanh(both(""))
        outputs.append(h)
    return np.stack(outputs, 1)


def module_of(cell, shape=X.shape):
    module = mx.mod.Module(cell.unroll(3, sym.var("data"), merge_outputs=True)[0], label_names=None)
    module.bind([("data", shape)], for_training=False)
    module.init_params(mx.init.Uniform(1))
    return module


def assert_close(got, want):
    np.testing.assert_allclose(got.asnumpy(), want, atol=1e-5)


@pytest.mark.parametrize("mode", ["lstm", *(pytest.param(m, marks=pytest.mark.nightly) for m in ("gru", "rnn_tanh"))])
def test_fused_and_unfused_cells_read_one_checkpoint(mode, tmp_path):
    fused = rnn.FusedRNNCell(2, 2, mode, bidirectional=True, forget_bias=3, prefix="")
    module = module_of(fused)
    rnn.do_rnn_checkpoint(fused, tmp_path / "net")(0, module.symbol, *module.get_params())
    weights, want = mx.model.load_params(tmp_path / "net", 1)[0], X
    for k in range(2):
        behind = recurrence(mode, weights, f"r{k}_", want[:, ::-1])[:, ::-1]
        want = np.concatenate([recurrence(mode, weights, f"l{k}_", want), behind], 2)
    for name, x in weights.items():
        assert set(x.tolist()) == {3 * name.endswith("_f_bias")} if x.ndim == 1 else x.asnumpy().all()
    for cell in fused, fused.unfuse():
        module = module_of(cell)
        module.set_params(*rnn.load_rnn_checkpoint(cell, tmp_path / "net", 1)[1:])
        assert_close(module.predict(X), want)


def test_modifiers_when_predicting():
    stack = rnn.SequentialRNNCell()
    stack.add(rnn.ResidualCell(rnn.ZoneoutCell(rnn.LSTMCell(2), 0.5, 0.5)))
    stack.add(rnn.DropoutCell(0.5))
    module = module_of(stack)
    weights = stack.unpack_weights(module.get_params()[0])
    assert (weights["lstm_i2h_f_bias"].tolist(), weights["lstm_i2h_o_bias"].tolist()) == ([1, 1], [0, 0])
    assert_close(module.predict(X), X + recurrence("lstm", weights, "lstm_", X))


def test_zoneout_keeps_outputs_of_the_step_before():
    module = module_of(rnn.ZoneoutCell(rnn.RNNCell(2), zoneout_outputs=0.5))
    want = recurrence("rnn_tanh", module.get_params()[0], "rnn_", X)
    mx.random.seed(0)
    module.forward(mx.io.DataBatch([nd.array(X)]), is_train=True)
    got = module.get_outputs()[0].asnumpy()
    is_kept = got == np.concatenate([np.zeros((2, 1, 2)), got[:, :-1]], 1)
    assert 0 < is_kept.sum() < got.size
    np.testing.assert_allclose(got[~is_kept], want[~is_kept], atol=1e-5)


@pytest.mark.parametrize(("kind", "mode"), [(rnn.ConvLSTMCell, "lstm"), (rnn.ConvGRUCell, "gru")])
def test_a_convolution_of_one_pixel_is_a_dense_layer(kind, mode):
    cell = kind((2, 2, 1, 1), 2, activation="tanh", prefix="")
    module = module_of(cell, (*X.shape, 1, 1))
    weights = {k: x[:, :, 1, 1] if x.ndim == 4 else x for k, x in cell.unpack_weights(module.get_params()[0]).items()}
    assert_close(module.predict(X[..., None, None]), recurrence(mode, weights, "", X)[..., None, None])


def test_encoding_sentences():
    assert rnn.encode_sentences(["ab", "bc"], invalid_label=1) == ([[0, 2], [2, 3]], {"\n": 1, "a": 0, "b": 2, "c": 3})
    assert rnn.encode_sentences(["axy"], {"a": 0}, unknown_token="?") == ([[0, 1, 1]], {"a": 0, "?": 1})
    with pytest.raises(ValueError, match="no word 'x'"):
        rnn.encode_sentences(["ax"], {"a": 0})


def test_sentences_are_padded_to_their_buckets(caplog):
    data = rnn.BucketSentenceIter([[1], [2, 3, 4], [5] * 9], 1, [4, 2, 6], invalid_label=0, layout="TN")
    found = {each.bucket_key: (each.data[0].T.tolist(), each.label[0].T.tolist()) for each in data}
    assert found == {2: ([[1, 0]], [[0, 0]]), 4: ([[2, 3, 4, 0]], [[3, 4, 0, 0]])}
    assert (data.provide_data[0].shape, "discarded 1 " in caplog.text) == ((4, 1), True)
