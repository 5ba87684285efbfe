"""Recurrent cells and fused layers against NumPy in float64, and their parameters in MXNet's versions."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from support import generator, leaf

import numbagrad as ng
from numbagrad import mxnet as mx
from numbagrad.gluon import rnn

pytestmark = pytest.mark.every_device(share=0.06)
STEPS = generator("steps").normal(size=(4, 3, 5)).astype("float32")  # time, batch, features
LENGTHS = [4, 1, 2]


def filled(block):
    block.initialize()
    for name, parameter in block.collect_params().items():
        parameter.set_data(generator(name).uniform(-0.7, 0.7, parameter.shape))
    return {name: each.data().asnumpy().astype("float64") for name, each in block.collect_params().items()}


def step(mode, x, h, c, weights, bound):
    a, b = x @ weights["i2h_weight"].T + weights["i2h_bias"], h @ weights["h2h_weight"].T + weights["h2h_bias"]
    if mode == "lstm":
        i, f, g, o = np.split(a + b, 4)
        c = np.clip(expit(f) * c + expit(i) * np.tanh(g), -bound, bound)
        h = expit(o) * np.tanh(c)
        return weights["h2r_weight"] @ h if "h2r_weight" in weights else h, c
    if mode == "gru":
        r, z, _ = np.split(expit(a + b), 3)
        return (1 - z) * np.tanh(np.split(a, 3)[2] + r * np.split(b, 3)[2]) + z * h, c
    return np.tanh(a + b) if mode == "tanh" else np.maximum(a + b, 0), c


def sweep(mode, x, parameters, prefix="", lengths=(4, 4, 4), backwards=False, bound=np.inf):
    """Outputs and last first states, one sequence at a time."""
    weights = {name.removeprefix(prefix): value for name, value in parameters.items() if name.startswith(prefix)}
    outputs, last = np.zeros((*x.shape[:2], weights["h2h_weight"].shape[1])), []
    for sample, length in enumerate(lengths):
        h, c = np.zeros(outputs.shape[2]), 0
        for time in range(length)[:: -1 if backwards else 1]:
            h, c = step(mode, x[time, sample], h, c, weights, bound)
            outputs[time, sample] = h
        last.append(h)
    return outputs, np.array(last)


def two_by_two(mode, x, parameters, **options):
    last = []
    for layer in range(2):
        sides = [sweep(mode, x, parameters, f"{side}{layer}_", backwards=side == "r", **options) for side in "lr"]
        x, last = np.concatenate([outputs for outputs, _ in sides], 2), last + [state for _, state in sides]
    return x, np.array(last)


def close(got, want):
    assert got.shape == want.shape
    assert_allclose(got.asnumpy(), want, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("mode", "kind", "options", "is_hybridized"),
    [
        ("relu", rnn.RNN, {}, False),
        ("tanh", rnn.RNN, {"activation": "tanh"}, False),
        ("gru", rnn.GRU, {}, False),
        ("lstm", rnn.LSTM, {"projection_size": 2}, False),
        ("lstm", rnn.LSTM, {}, True),
        pytest.param("gru", rnn.GRU, {}, True, marks=pytest.mark.nightly),
    ],
)
def test_fused_layers_and_their_gradients(mode, kind, options, is_hybridized):
    layer = kind(3, 2, bidirectional=True, input_size=5, use_sequence_length=True, **options)
    parameters, x = filled(layer), leaf(STEPS)
    layer.hybridize(is_hybridized)
    with ng.autograd.record():
        outputs, states = layer(x, layer.begin_state(3), ng.array(LENGTHS, "float32"))
        total = outputs.sum() + states[0].sum()
    for pair in zip((outputs, states[0]), two_by_two(mode, STEPS, parameters, lengths=LENGTHS), strict=True):
        close(*pair)

    total.backward()
    values = {"x": STEPS.astype("float64"), **parameters}
    gradients = {"x": x.grad, **{name: each.grad() for name, each in layer.collect_params().items()}}
    directions = {name: generator(name, 1).normal(size=value.shape) for name, value in values.items()}

    def moved(distance):
        there = {name: value + distance * directions[name] for name, value in values.items()}
        return sum(each.sum() for each in two_by_two(mode, there["x"], there, lengths=LENGTHS))

    directional = sum((gradients[name].asnumpy() * direction).sum() for name, direction in directions.items())
    assert directional == pytest.approx((moved(1e-6) - moved(-1e-6)) / 2e-6, 1e-3)


def test_batch_first_layout_and_clipped_state():
    layer = rnn.LSTM(3, layout="NTC", input_size=5, state_clip_min=-0.1, state_clip_max=0.1)
    expected, _ = sweep("lstm", STEPS, filled(layer), "l0_", bound=0.1)
    close(layer(ng.array(STEPS.swapaxes(0, 1))), expected.swapaxes(0, 1))


def test_dropout_acts_only_between_layers():
    one, two, x = rnn.GRU(3, 1, dropout=1), rnn.GRU(3, 2, dropout=1), ng.array(STEPS)
    one.initialize()
    two.initialize()
    with ng.autograd.train_mode():
        assert one(x).asnumpy().all()
        assert not two(x).asnumpy().any()
    assert two(x).asnumpy().all()


def test_half_precision_on_another_device():
    layer = rnn.GRU(3, input_size=5)
    expected, _ = sweep("gru", STEPS, filled(layer), "l0_")
    layer.cast("float16")
    layer.reset_device(["cpu:0", "cpu:1"])
    layer.hybridize()
    outputs, (state,) = layer(ng.array(STEPS, "float16", "cpu:1"), layer.begin_state(3, ctx="cpu:1"))
    assert (outputs.dtype, state.dtype, outputs.device) == ("float16", "float16", "cpu:1")
    assert_allclose(outputs.asnumpy(), expected, atol=4e-3)


@pytest.mark.parametrize(
    ("mode", "make"),
    [
        ("tanh", lambda: rnn.RNNCell(3, input_size=5)),
        ("relu", lambda: rnn.RNNCell(3, ng.gluon.nn.LeakyReLU(0), input_size=5)),
        ("gru", lambda: rnn.GRUCell(3, input_size=5)),
        ("lstm", lambda: rnn.LSTMCell(3, input_size=5)),
        ("lstm", lambda: rnn.LSTMPCell(3, 2, input_size=5)),
    ],
)
def test_cells(mode, make):
    cell = make()
    expected, last = sweep(mode, STEPS, filled(cell))
    outputs, states = cell.unroll(4, ng.array(STEPS), layout="TNC")
    assert isinstance(outputs, list)
    close(ng.stack(outputs), expected)
    close(states[0], last)


@pytest.mark.parametrize(
    ("cells", "array"), [(rnn, ng.array), (mx.gluon.rnn, mx.nd.array), (mx.gluon.rnn, mx.np.array)]
)
def test_a_stack_of_combined_cells_over_padded_sequences(cells, array):
    left, right, top = cells.GRUCell(2, input_size=5), cells.LSTMCell(1, input_size=5), cells.RNNCell(3, input_size=3)
    stack = cells.HybridSequentialRNNCell(cells.BidirectionalCell(left, right), cells.DropoutCell(0.5))
    stack.add(cells.ResidualCell(cells.ZoneoutCell(top, 0.5, 0.5)))
    weights = [{key[key.index("2h_") - 1 :]: x for key, x in filled(cell).items()} for cell in (left, right, top)]
    forward, backward = (
        sweep("gru", STEPS, weights[0], "", LENGTHS),
        sweep("lstm", STEPS, weights[1], "", LENGTHS, True),
    )
    middle = np.concatenate([forward[0], backward[0]], 2)
    above = sweep("tanh", middle, weights[2], "", LENGTHS)

    x = array(STEPS.swapaxes(0, 1))
    outputs, states = stack.unroll(4, x, stack.begin_state(batch_size=3), valid_length=array(LENGTHS))
    assert (type(outputs), len(stack), len(states)) == (type(x), 3, 4)
    close(outputs, (above[0] + middle).swapaxes(0, 1))
    for index, (_, last) in zip((0, 1, 3), (forward, backward, above), strict=True):
        close(states[index], last)


def test_zoneout_keeps_earlier_values():
    cell = rnn.ZoneoutCell(rnn.DropoutCell(0), zoneout_outputs=0.5)
    cell.hybridize()
    with ng.autograd.train_mode():
        (first, second), _ = cell.unroll(2, [ng.ones((1, 300)), ng.full((1, 300), 2.0)])
    assert set(zip(*first.tolist(), *second.tolist(), strict=True)) == {(0, 0), (1, 1), (0, 2), (1, 2)}


def test_variational_masks_last_until_reset():
    stack, x = rnn.HybridSequentialRNNCell(rnn.VariationalDropoutCell(rnn.DropoutCell(0), 0.5)), ng.ones((1, 300))
    stack.hybridize()
    with ng.autograd.train_mode():
        first, second = (stack(x, [])[0].asnumpy() for _ in range(2))
        stack.reset()
        third = stack(x, [])[0].asnumpy()
    assert set(first.ravel()) == {0, 2}
    assert_array_equal(first, second)
    assert (first != third).any()


def test_masks_of_a_hybridized_block_last_until_reset():
    class Model(ng.gluon.HybridBlock):
        def __init__(self):
            self.cell = rnn.VariationalDropoutCell(rnn.DropoutCell(0), drop_outputs=0.5)

        def forward(self, x):
            return self.cell(x, [])[0] - self.cell(x, [])[0]

    model = Model()
    model.hybridize()
    with ng.autograd.train_mode():
        for size in (100, 200):
            model.cell.reset()
            assert not model(ng.ones((1, size))).asnumpy().any()
        with pytest.raises(ValueError, match="broadcast"):  # as it does eagerly
            model(ng.ones((1, 5)))
        assert not copy.deepcopy(model)(ng.ones((1, 5))).asnumpy().any()


def test_user_cells_get_mxnet_arrays():
    class Summing(mx.gluon.rnn.HybridRecurrentCell):
        def state_info(self, batch_size=0):
            return [{"shape": (batch_size, 5), "__layout__": "NC"}]

        def hybrid_forward(self, F, x, states):
            total = F.elemwise_add(x.reshape((0, -1)), states[0], name=f"t{self._counter}")
            return total, [total]

    class Negated(mx.gluon.rnn.ModifierCell):
        def hybrid_forward(self, F, x, states):
            output, states = self.base_cell(x, states)
            return -output, states

    class Model(mx.gluon.HybridBlock):
        def hybrid_forward(self, F, x):
            return self.cell.unroll(4, x, layout="TNC", merge_outputs=True)[0]

    model = Model()
    model.cell = Negated(Summing(prefix="sum_"))
    model.hybridize()
    close(model(mx.nd.array(STEPS, ctx=mx.cpu(1))), -STEPS.cumsum(0))
    (state,) = model.cell.begin_state(func=mx.np.ones, batch_size=2, ctx=mx.cpu(1), dtype="float64")
    assert (type(state), state.shape, state.ctx, state.dtype) == (mx.np.ndarray, (2, 5), mx.cpu(1), "float64")


def test_bad_input_is_named():
    layer, cell, x = rnn.LSTM(3), rnn.GRUCell(3), ng.array(STEPS)
    layer.initialize()
    cell.initialize()
    attempts = {
        "states must have shapes": lambda: layer(x, layer.begin_state(1)),
        "use_sequence_length": lambda: layer(x, None, ng.array(LENGTHS)),
        "axes TNC": lambda: layer(x[0]),
        "list with shapes": lambda: cell(x[0], cell.begin_state(1)),
        "length is 4, but got 3": lambda: cell.unroll(4, x),
        "layout": lambda: rnn.GRU(3, layout="CNT"),
    }
    for message, attempt in attempts.items():
        with pytest.raises(ValueError, match=message):
            attempt()


def tagger(**options):
    net = mx.gluon.nn.HybridSequential(prefix="net_")
    with net.name_scope():
        net.add(mx.gluon.rnn.LSTM(3, 2, **options))
    return net


def test_names_and_keys_of_1_9():
    assert next(iter(tagger().collect_params())) == "net_lstm0_l0_i2h_weight"
    assert "0._unfused.1.h2h_bias" in tagger()._collect_params_with_prefix()
    assert "0._unfused.1.r_cell.h2h_bias" in tagger(bidirectional=True)._collect_params_with_prefix()


def test_the_flat_vector_of_2_0_has_weights_and_then_biases(mxnet_version):
    mxnet_version("2.0")
    constant = mx.init.Constant
    layer = mx.gluon.rnn.RNN(1, 2, "tanh", "TNC", 0, False, constant(1), constant(2), constant(3), constant(4))
    layer.initialize()
    layer(mx.np.ones((1, 1, 2)))
    assert list(layer.collect_params()) == ["rnn_param"]
    assert layer.rnn_param.data().tolist() == [1, 1, 2, 1, 2, 3, 4, 3, 4]


@pytest.mark.parametrize("writer", ["1.9", "2.0", "native", "by name"])
@pytest.mark.parametrize("reader", ["1.9", "2.0"])
def test_parameters_load_across_versions(mxnet_version, tmp_path, writer, reader):
    mxnet_version("2.0" if writer == "2.0" else "1.9")
    options, path = {"bidirectional": True, "input_size": 5}, str(tmp_path / "net.params")
    saved = ng.gluon.nn.Sequential(rnn.LSTM(3, 2, **options)) if writer == "native" else tagger(**options)
    filled(saved)
    expected = saved(ng.array(STEPS)).asnumpy()
    (saved.collect_params().save if writer == "by name" else saved.save_parameters)(path)
    mxnet_version(reader)
    loaded = tagger(bidirectional=True)
    loaded.load_parameters(path)
    close(loaded(mx.np.array(STEPS)), expected)


def test_a_subclass_of_a_fused_layer_gets_its_parameters_by_name():
    class Forgetful(mx.gluon.rnn.RNN):
        def hybrid_forward(self, F, x, l0_h2h_weight, **others):
            return super().hybrid_forward(F, x, l0_h2h_weight=0 * l0_h2h_weight, **others)

    layer = Forgetful(1, i2h_weight_initializer="ones", h2h_weight_initializer="ones")
    layer.initialize()
    close(layer(mx.nd.array(STEPS)), np.maximum(STEPS.sum(2, keepdims=True), 0))


@pytest.mark.parametrize("is_hybridized", [False, True])
def test_a_sequence_too_long_to_unroll(is_hybridized):
    layer = rnn.GRU(3, 2, bidirectional=True, input_size=5, use_sequence_length=True)
    parameters, lengths = filled(layer), np.array([70, 1, 55])
    steps = generator("long").normal(size=(70, 3, 5)).astype("float32")
    layer.hybridize(is_hybridized)
    outputs, states = layer(ng.array(steps), layer.begin_state(3), ng.array(lengths))
    for pair in zip((outputs, states[0]), two_by_two("gru", steps, parameters, lengths=lengths), strict=True):
        close(*pair)
