"""The operators of `nd` that few programs use, and the corners of some common ones."""

import pickle

import numpy as np
import pytest
from support import generator, sample

import numbagrad as ng
from numbagrad import mxnet as mx
from numbagrad.mxnet import autograd, nd


def assert_close(got, want):
    assert got.shape == np.shape(want)
    np.testing.assert_allclose(got.asnumpy(), want, 1e-4, 1e-5)


def gradient(function, x):
    x = nd.array(x)
    x.attach_grad()
    with autograd.record():
        out = function(x)
    out.backward()
    return x.grad


def test_fft_interleaves_and_ifft_does_not_divide():
    x = sample(generator(0), (2, 5))
    spectrum = nd.contrib.fft(nd.array(x))
    assert_close(spectrum, np.fft.fft(x.astype("float64")).view("float64"))
    assert_close(nd.contrib.ifft(spectrum), 5 * x)
    assert_close(gradient(lambda x: nd.contrib.ifft(nd.contrib.fft(x)), x), np.full((2, 5), 5))


def test_count_sketch():
    h, s = nd.array([[2, 0, 2]]), nd.array([[1, -1, -1]])
    assert_close(nd.contrib.count_sketch(nd.array([[1, 2, 4]]), h, s, 4), [[-2, 0, -3, 0]])


def test_hawkesll_by_its_definition():
    mu, alpha, beta, times, end = [1.5, 0.5], 0.4, 2.0, np.array([0.5, 0.75, 2.0]), 3.0
    rates = [mu[0] + alpha * beta * np.exp(-beta * (t - times[times < t])).sum() for t in times]
    decays = np.exp(-beta * (end - times))
    settings = nd.array([mu]), nd.full(2, alpha), nd.full(2, beta), nd.zeros((1, 2))
    lags, rest = nd.array([[0.5, 0.25, 1.25, np.nan]]), (nd.array([3]), nd.array([end]))
    likelihood, state = nd.contrib.hawkesll(*settings, lags, nd.array([[0, 0, 0, 9]], dtype="int32"), *rest)
    assert_close(likelihood, [np.log(rates).sum() - sum(mu) * end - alpha * (1 - decays).sum()])
    assert_close(state, [[decays.sum(), 0]])
    with pytest.raises(mx.MXNetError, match="no process for the mark 2"):
        nd.contrib.hawkesll(*settings, lags, nd.array([[0, 2, 0, 0]], dtype="int32"), *rest)


def test_zipfian_samplers():
    mx.random.seed(0)
    samples, of_true, of_samples = nd.contrib.rand_zipfian(nd.array([0, 3]), 20000, 5)
    expected = 20000 * np.diff(np.log(np.arange(1, 7))) / np.log(6)
    np.testing.assert_allclose(np.bincount(samples.asnumpy()), expected, 0.06)
    assert_close(of_true, expected[[0, 3]])
    assert_close(of_samples, expected[samples.asnumpy()])
    rows, tries = nd._internal._sample_unique_zipfian(6, (3, 6))
    assert np.sort(rows.asnumpy()).tolist() == [list(range(6))] * 3
    assert tries.asnumpy().max() > tries.asnumpy().min() >= 6


def test_the_sparseness_penalty_follows_the_moving_average():
    average = nd.array([0.5, 0.25])
    found = gradient(lambda x: nd.IdentityAttachKLSparseReg(x, average, 0.1, 2, 0.5), [[0.2, 0.5], [0.4, 1.0]])
    assert_close(average, [0.4, 0.5])
    assert_close(found, [[1 + 2 * (0.9 / 0.6 - 0.1 / 0.4), 1 + 2 * (0.9 / 0.5 - 0.1 / 0.5)]] * 2)


def test_internal_operators():
    x, internal = nd.array([[1, 2], [3, 4]]), nd._internal
    assert_close(internal._crop_assign(x, nd.array([[7], [8]]), (0, 1), (2, 2)), [[1, 7], [3, 8]])
    assert_close(internal._slice_assign_scalar(x, 9, (1,), (None,)), [[1, 2], [9, 9]])
    assert_close(internal._scatter_set_nd(x, nd.array([5]), nd.array([[1], [0]]), (2, 2)), [[1, 2], [5, 4]])
    assert_close(internal._square_sum(x, axis=1), [5, 25])
    assert_close(internal._onehot_encode(nd.array([1, 0]), x), [[0, 1], [1, 0]])
    assert_close(x, [[1, 2], [3, 4]])
    assert internal._zeros_without_dtype((2,), dtype=4).dtype == np.int32
    whole = nd.zeros((2, 2), dtype="int32")
    assert internal._copyto(x * 1.5, out=whole) is whole
    assert_close(whole, [[1, 3], [4, 6]])
    assert_close(internal._set_value(3, out=x), [[3, 3], [3, 3]])


def test_a_cached_op_has_gradients_and_writes_to_out():
    op, x, out = nd.CachedOp(mx.sym.var("a") * mx.sym.var("b")), nd.array([2, 3]), nd.zeros(2)
    assert op(x, x, out=out) is out
    assert_close(out, [4, 9])
    assert_close(gradient(lambda a: op(a, x), [1, 1]), [2, 3])
    with pytest.raises(mx.MXNetError, match="an array for each of"):
        op(x)


@pytest.mark.parametrize(("start", "stop", "step"), [(1.5, 7, 1.5), (0.5, 7, 1.7), (0, 2, 0.5), (2.5, -4, -1.5)])
def test_a_range_of_integers_has_one_step(start, stop, step):
    numpys = np.arange(start, stop, step, dtype="int32")
    assert ng.arange(start, stop, step, "int32").tolist() == numpys.tolist()
    assert_close(nd.arange(start, stop, step, dtype="int32"), int(start) + int(step) * np.arange(len(numpys)))


def test_a_range_of_symbols_infers_its_stop():
    numbers = mx.sym.arange(0.5, step=0.1, repeat=2, infer_range=True) + mx.sym.zeros((5,))
    assert_close(numbers.eval()[0], [0.5, 0.5, 0.6, 0.6, 0.7])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_uniform_draws_in_half_precision_are_hardly_ever_zero(dtype):
    ng.random.seed(0)
    unit, centred = (ng.random.uniform(low, 1, 100_000, dtype).asnumpy().astype("float32") for low in (0, -1))
    assert 0 < unit.min() < 2**-12
    assert unit.max() < 1
    assert centred.all()


@pytest.mark.parametrize("filler", [np.nan, -np.inf, np.inf])
def test_padding_does_not_reach_gradients(filler):
    scores, lengths = sample(generator(0), (3, 1, 3)), nd.array([2])
    padded = np.concatenate([scores[:2], np.full((1, 1, 3), filler)])
    recurrent = {"mode": "rnn_tanh", "state_size": 1, "num_layers": 1, "use_sequence_length": True}
    for function in (
        lambda x: nd.CTCLoss(x, nd.array([[1]]), lengths, use_data_lengths=True),
        lambda x: nd.softmax(x, nd.full((1, 3), 2), axis=0, use_length=True)[0],
        lambda x: nd.RNN(x, nd.ones(6), nd.zeros((1, 1, 1)), lengths, **recurrent),
    ):
        found = gradient(function, padded)
        assert_close(found[:2], gradient(function, scores[:2]).asnumpy())
        assert_close(found[2], np.zeros((1, 3)))


def test_statistics_and_counts_pass_no_gradient():
    x = [[1.0, 2.0, 4.0]]
    assert_close(gradient(lambda x: nd.LayerNorm(x, nd.ones(3), nd.ones(3), output_mean_var=True)[1], x), [[0, 0, 0]])
    assert_close(gradient(lambda x: nd.random.pdf_poisson(x, nd.ones(1)), x), [[0, 0, 0]])


def test_the_older_batch_norms_report_the_variance_itself():
    x, vectors = nd.array([[1], [5]]), [nd.ones(1) for _ in range(4)]
    with autograd.train_mode():
        for function, spread in (nd.BatchNorm, 0.5), (nd.BatchNorm_v1, 4), (nd.contrib.SyncBatchNorm, 4):
            assert_close(function(x, *vectors, eps=0, output_mean_var=True)[2], [spread])


def test_a_scalar_becomes_an_array_without_axes():
    assert nd.array(3.0).shape == nd.array(np.array(3.0)).shape == nd.from_numpy(np.array(3.0)).shape == ()
    assert nd.contrib.allclose(nd.ones(2), nd.ones(2)).shape == ()


def test_operators_without_attributes_ignore_keywords():
    x = nd.array([1, 2])
    assert nd.zeros_like(x, dtype="int32").dtype == np.float32
    assert_close(nd.op.broadcast_mul(x, x, axis=-1), [1, 4])
    with pytest.raises(mx.MXNetError, match="axes"):
        nd.sum(x, axes=0)


def test_the_state_of_an_array_that_mxnet_pickled():
    header = np.array([0xF993FAC9, 0, 1, 2, 0, 1, 0, 4], "<u4")  # the magic number, dense, shape (2,), cpu(0), int32
    x = nd.NDArray(None)
    x.__setstate__({"handle": bytearray(header.tobytes() + np.array([5, 6], "<i4").tobytes())})
    assert (x.dtype, pickle.loads(pickle.dumps(x)).asnumpy().tolist()) == (np.int32, [5, 6])


def test_a_size_follows_from_that_of_the_reshaped_array():
    assert (mx.sym.var("x").reshape((0, -1)) + mx.sym.ones((2, 12))).infer_shape(x=(2, 0, 4))[0] == [(2, 3, 4)]


@pytest.mark.parametrize("is_hybridized", [False, True])
def test_a_state_that_outlives_its_backward_pass_becomes_a_constant(is_hybridized):
    net, state, found = mx.gluon.nn.Dense(1, use_bias=False, in_units=1), nd.ones((1, 1)), []
    net.initialize(mx.init.Constant(2))
    net.hybridize(is_hybridized)
    for _ in range(3):
        with autograd.record():
            state = net(state)
            loss, other = state * state, state * 3
        loss.backward()
        found.append(net.weight.grad().asscalar())
    assert found == [4, 16, 64]
    with pytest.raises(mx.MXNetError, match="retain_graph"):
        other.backward()
