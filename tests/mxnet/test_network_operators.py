"""The network operators of `mx.nd`, against NumPy in float64 and values that MXNet 1.9.1 gave."""

import itertools
import math

import numpy as np
import pytest
from scipy import ndimage, special
from support import generator, sample

import numbagrad as ng
from numbagrad import mxnet as mx

nd, contrib = mx.nd, mx.nd.contrib
IMAGES = (2, 4, 5, 6)
LENGTHS = np.array([1.0, 4.0, 2.0])


def array(values, dtype="float64"):
    return nd.array(values, dtype=dtype)


def leaf(values, dtype="float64"):
    x = array(values, dtype)
    x.attach_grad()
    return x


def assert_close(got, want, tolerance=1e-10):
    assert type(got) is nd.NDArray
    assert got.shape == np.shape(want)
    np.testing.assert_allclose(got.asnumpy(), want, rtol=tolerance, atol=tolerance)


def windows(x, kernel, stride, margins, dilate=(1, 1), fill=0.0):
    """(batch, channels, row, column, tap down, tap across)"""
    x = np.pad(x, [(0, 0), (0, 0), *margins], constant_values=fill)
    extents = [(taps - 1) * gap + 1 for taps, gap in zip(kernel, dilate, strict=True)]
    view = np.lib.stride_tricks.sliding_window_view(x, extents, (2, 3))
    return view[:, :, :: stride[0], :: stride[1], :: dilate[0], :: dilate[1]]


def convolved(x, w, b):
    patches = windows(x, (3, 2), (2, 1), [(1, 1), (2, 2)], (1, 2))
    groups = [np.einsum("ncijkl,ockl->noij", patches[:, 2 * g : 2 * g + 2], w[3 * g : 3 * g + 3]) for g in (0, 1)]
    return np.concatenate(groups, 1) + b[:, None, None]


def spread(x, w, stride):
    """A transposed convolution without padding."""
    out = np.zeros((len(x), w.shape[1], *[(n - 1) * stride + k for n, k in zip(x.shape[2:], w.shape[2:], strict=True)]))
    for i, j in np.ndindex(x.shape[2:]):
        patch = np.tensordot(x[:, :, i, j], w, 1)
        out[:, :, i * stride : i * stride + w.shape[2], j * stride : j * stride + w.shape[3]] += patch
    return out


def columns(x):
    return windows(x, (2, 3), (2, 1), [(1, 1), (0, 0)], (1, 2)).transpose(0, 1, 4, 5, 2, 3).reshape(len(x), -1, 6)


def added_back(patches):
    basis = columns(np.eye(60).reshape(60, 2, 5, 6))
    return np.einsum("ncw,bcw->nb", patches, basis).reshape(-1, 2, 5, 6)


def standardized(x, axes, eps):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


def scaled(x, gamma, beta):
    return x * gamma[:, None, None] + beta[:, None, None]


def grouped(x):
    return standardized(x.reshape(2, 2, -1), 2, 1e-5).reshape(x.shape)


def sampled(x, grid):
    sizes = np.array(x.shape[2:])[:, None, None]
    return np.array(
        [
            [ndimage.map_coordinates(c, (g[::-1] + 1) * (sizes - 1) / 2, order=1, mode="grid-constant") for c in image]
            for image, g in zip(x, grid, strict=True)
        ]
    )


def identity_grid(height, width):
    return np.array(np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height)))


def affine_grid(matrices):
    return np.tensordot(matrices.reshape(-1, 2, 3), [*identity_grid(3, 4), np.ones((3, 4))], 1)


def correlated(a, b):
    shifts = itertools.product((-1, 0, 1), repeat=2)
    return np.stack([(a * np.roll(b, (-i, -j), (2, 3))).mean(1)[:, 1:-1, 1:-1] for i, j in shifts], 1)


def aligned(scores):
    """The CTC loss of the label (1, 2), over every path."""
    p = special.softmax(scores[:, 0], 1)
    paths = itertools.product(range(3), repeat=4)
    spelling = [path for path in paths if [c for c, _ in itertools.groupby(path) if c] == [1, 2]]
    return [-np.log(sum(p[range(4), path].prod() for path in spelling))]


def recurrent(x, flat, state):
    w, u, b, c = np.split(flat, [12, 21, 24])
    states = itertools.accumulate(
        x, lambda h, row: np.tanh(row @ w.reshape(3, 4).T + h @ u.reshape(3, 3).T + b + c), initial=state[0]
    )
    return np.array(list(states)[1:])


def by_head(x, count, part):
    return x.reshape(len(x), 4, count, 4)[:, :, part]


def attended(values, weights):
    return np.einsum("bqk,kbd->qbd", weights, values).reshape(-1, 2, 8)


def case(operator, inputs, reference, **attributes):
    """`inputs` are shapes, for arrays to differentiate by, or NumPy arrays."""
    name = "-".join([operator.__name__, *[value for value in attributes.values() if isinstance(value, str)]])
    return pytest.param(operator, inputs, reference, attributes, id=name)


PADDED = {"kernel": (3, 3), "stride": (2, 2), "pad": (1, 1)}
FULL = {"kernel": (2, 2), "stride": (2, 2), "pooling_convention": "full"}
PATCHES = {"kernel": (2, 3), "stride": (2, 1), "dilate": (1, 2), "pad": (1, 0)}
TAPS, AROUND, OVERHANG = (4, 5), [(1, 1), (1, 1)], [(0, 1), (0, 0)]

# fmt: off
CASES = [
    case(nd.FullyConnected, [IMAGES, (3, 120), (3,)], lambda x, w, b: x.reshape(2, -1) @ w.T + b, num_hidden=3),
    case(nd.FullyConnected, [IMAGES, (3, 6)], lambda x, w: x @ w.T, num_hidden=3, no_bias=True, flatten=False),
    case(nd.Convolution, [IMAGES, (6, 2, 3, 2), (6,)], convolved,
         kernel=(3, 2), num_filter=6, num_group=2, stride=(2, 1), pad=(1, 2), dilate=(1, 2), cudnn_off=True),
    case(nd.Deconvolution, [IMAGES, (4, 3, 3, 3)], lambda x, w: spread(x, w, 2)[:, :, 1:, 1:-1],
         kernel=(3, 3), num_filter=3, stride=(2, 2), target_shape=(10, 11)),
    case(nd.Pooling, [IMAGES], lambda x: windows(x, (2, 2), (2, 2), OVERHANG, fill=-np.inf).max(TAPS), **FULL),
    case(nd.Pooling, [IMAGES], lambda x: windows(x, (3, 3), (2, 2), AROUND).mean(TAPS), pool_type="avg", **PADDED),
    case(nd.Pooling, [IMAGES], lambda x: x.mean((1, 2), keepdims=True),
         pool_type="avg", global_pool=True, layout="NHWC"),
    case(nd.LayerNorm, [(3, 6), (6,), (6,)], lambda x, g, b: standardized(x, -1, 1e-5) * g + b),
    case(nd.L2Normalization, [IMAGES], lambda x: x / np.sqrt((x * x).sum((1, 2, 3), keepdims=True) + 1e-10)),
    case(nd.Activation, [(7,)], lambda x: np.log1p(np.exp(x)), act_type="softrelu"),
    case(nd.LeakyReLU, [IMAGES, (4,)], lambda x, g: np.where(x > 0, x, g[:, None, None] * x), act_type="prelu"),
    case(nd.softmax, [(3, 4)], lambda x: special.softmax(x / 2, 0), axis=0, temperature=2.0),
    case(nd.softmax, [(3, 4), LENGTHS], lambda x, n: special.softmax(np.where(range(4) < n[:, None], x, -np.inf), 1),
         use_length=True),
    case(nd.Embedding, [np.array([-1, 1.7, 9, 1]), (4, 3)], lambda _, w: w[[0, 1, 3, 1]], input_dim=4, output_dim=3),
    case(nd.SequenceMask, [(4, 3), LENGTHS], lambda x, n: np.where(np.arange(4)[:, None] < n, x, -7),
         use_sequence_length=True, value=-7),
    case(nd.RNN, [(3, 2, 4), (27,), (1, 2, 3)], recurrent, state_size=3, num_layers=1, mode="rnn_tanh"),
    case(nd.Pad, [IMAGES], lambda x: np.pad(x, [(0, 0), (0, 0), (1, 2), (3, 0)], "reflect"),
         mode="reflect", pad_width=(0, 0, 0, 0, 1, 2, 3, 0)),
    case(nd.Crop, [IMAGES], lambda x: x[:, :, 1:3, 1:4], h_w=(2, 3), center_crop=True),
    case(nd.UpSampling, [IMAGES], lambda x: x.repeat(2, 2).repeat(2, 3), scale=2, sample_type="nearest"),
    case(nd.SpatialTransformer, [IMAGES, (2, 6)], lambda x, m: sampled(x, affine_grid(m)), target_shape=(3, 4)),
    case(nd.im2col, [IMAGES], columns, **PATCHES),
    case(nd.smooth_l1, [(40,)], lambda x: np.where(abs(x) < 1 / 0.64, 0.32 * x * x, abs(x) - 0.5 / 0.64), scalar=0.8),
    case(contrib.interleaved_matmul_selfatt_qk, [(3, 2, 24)],
         lambda x: np.einsum("qbd,kbd->bqk", by_head(x, 3, 0), by_head(x, 3, 1)) / 2, heads=2),
    case(contrib.interleaved_matmul_encdec_valatt, [(3, 2, 16), (4, 5, 3)],
         lambda x, a: attended(by_head(x, 2, 1), a), heads=2),
    case(nd.Convolution, [(2, 5, 6, 4), (3, 1, 1, 4)], lambda x, w: x @ w[:, 0, 0].T,
         kernel=(1, 1), num_filter=3, no_bias=True, layout="NHWC"),
    case(nd.Pooling, [IMAGES], lambda x: np.nanmean(windows(x, (3, 3), (2, 2), AROUND, fill=np.nan), TAPS),
         pool_type="avg", count_include_pad=False, **PADDED),
    case(nd.Pooling, [IMAGES], lambda x: windows(x, (2, 2), (2, 2), OVERHANG).sum(TAPS), pool_type="sum", **FULL),
    case(nd.Pooling, [IMAGES], lambda x: np.cbrt((windows(x, (3, 3), (2, 2), AROUND) ** 3).sum(TAPS)),
         pool_type="lp", p_value=3, **PADDED),
    case(nd.Pooling, [(2, 3, 8)], lambda x: np.stack([x[:, :, i : i + 4].max(2) for i in (0, 3, 6)], 2),
         kernel=(4,), stride=(3,), pooling_convention="same"),
    case(nd.Pooling_v1, [IMAGES], lambda x: windows(x, (2, 2), (2, 2), OVERHANG).mean(TAPS), pool_type="avg", **FULL),
    case(nd.GroupNorm, [IMAGES, (2,), (2,)], lambda x, g, b: scaled(grouped(x), g.repeat(2), b.repeat(2)),
         num_groups=2),
    case(nd.InstanceNorm, [IMAGES, (4,), (4,)], lambda x, g, b: scaled(standardized(x, (2, 3), 1e-3), g, b)),
    case(nd.L2Normalization, [IMAGES], lambda x: x / np.sqrt((x * x).sum(1, keepdims=True) + 1e-10), mode="channel"),
    case(nd.LRN, [IMAGES], lambda x: x / (2 + 0.3 * ndimage.uniform_filter1d(x * x, 3, 1, mode="constant")) ** 0.75,
         alpha=0.3, nsize=3),
    case(nd.LeakyReLU, [(9,)], lambda x: np.where(x > 0, x, x / 4)),
    case(nd.LeakyReLU, [(9,)], lambda x: np.where(x > 0, x, np.expm1(x) / 4), act_type="elu"),
    case(nd.LeakyReLU, [(9,)], lambda x: x * special.ndtr(x), act_type="gelu"),
    case(nd.log_softmax, [(3, 4)], lambda x: special.log_softmax(x, -1)),
    case(nd.softmin, [(3, 4)], lambda x: special.softmax(-x, -1)),
    case(nd.SoftmaxActivation, [IMAGES], lambda x: special.softmax(x, 1), mode="channel"),
    case(nd.softmax_cross_entropy, [(3, 5), LENGTHS],
         lambda x, _: [-special.log_softmax(x, 1)[range(3), [1, 4, 2]].sum()]),
    case(nd.SequenceLast, [(3, 4), LENGTHS], lambda x, _: x[range(3), [0, 3, 1]], use_sequence_length=True, axis=1),
    case(nd.SequenceLast, [(4, 3)], lambda x: x[-1]),
    case(nd.SequenceReverse, [(4, 3)], lambda x: x[::-1]),
    case(nd.SequenceReverse, [(3, 1), np.array([2.0])], lambda x, _: x[[1, 0, 2]], use_sequence_length=True),
    case(nd.CTCLoss, [(4, 1, 3), np.array([[1.0, 2.0, 0.0]])], lambda x, _: aligned(x)),
    case(nd.CTCLoss, [(4, 1, 3), np.array([[1.0, 2.0, 1.0]]), np.array([2.0])], lambda x, *_: aligned(x),
         use_label_lengths=True),
    case(nd.UpSampling, [(2, 1, 3, 3), (1, 1, 4, 4)], lambda x, w: spread(x, w, 2)[:, :, 1:-1, 1:-1],
         scale=2, sample_type="bilinear", num_filter=1),
    case(nd.UpSampling, [(1, 2, 2, 2), (1, 2, 1, 1)], lambda x, y: (x + y).repeat(2, 2).repeat(2, 3),
         scale=2, sample_type="nearest", multi_input_mode="sum", num_args=2),
    case(nd.BilinearSampler, [IMAGES, (2, 2, 3, 4)], sampled),
    case(nd.GridGenerator, [(2, 2, 3, 5)], lambda flow: flow / [[[2]], [[1]]] + identity_grid(3, 5),
         transform_type="warp"),
    case(nd.Correlation, [IMAGES, IMAGES], correlated),
    case(nd.col2im, [(3, 12, 6)], added_back, output_size=(5, 6), **PATCHES),
    case(contrib.div_sqrt_dim, [(2, 9)], lambda x: x / 3),
    case(contrib.quadratic, [(5,)], lambda x: 2 * x * x - x + 3, a=2, b=-1, c=3),
    case(contrib.boolean_mask, [(3, 2), np.array([1.0, 0.0, 2.0])], lambda x, _: x[[0, 2]]),
    case(contrib.index_copy, [(3, 2), np.array([2.0, 0.0]), (2, 2)], lambda x, _, y: [y[1], x[1], y[0]]),
    case(contrib.AdaptiveAvgPooling2D, [IMAGES], lambda x: x.mean((2, 3), keepdims=True)),
    case(contrib.BilinearResize2D, [IMAGES], lambda x: sampled(x, [identity_grid(7, 3)] * 2), height=7, width=3),
    case(contrib.interleaved_matmul_selfatt_valatt, [(3, 2, 24), (4, 3, 3)],
         lambda x, a: attended(by_head(x, 3, 2), a), heads=2),
    case(contrib.interleaved_matmul_encdec_qk, [(5, 2, 8), (3, 2, 16)],
         lambda q, x: np.einsum("qbd,kbd->bqk", by_head(q, 1, 0), by_head(x, 2, 0)) / 2, heads=2),
]
# fmt: on
FIELDS = ("operator", "inputs", "reference", "attributes")


def drawn(inputs):
    random = generator("networks")
    return [sample(random, each, "float64") if isinstance(each, tuple) else each for each in inputs]


def check(call, inputs, reference):
    """The value, and each gradient against the reference's derivative in a random direction."""
    values, random = drawn(inputs), generator("directions")
    arrays = [leaf(x) for x in values]
    with mx.autograd.record():
        result = call(*arrays)
    assert_close(result, reference(*values))
    out_grad = random.normal(size=result.shape)
    result.backward(array(out_grad))
    for index in [index for index, each in enumerate(inputs) if isinstance(each, tuple)]:
        step = 1e-6 * random.normal(size=inputs[index])
        above, below = (reference(*values[:index], values[index] + s, *values[index + 1 :]) for s in (step, -step))
        change = np.vdot(out_grad, np.subtract(above, below)) / 2
        assert np.vdot(arrays[index].grad.asnumpy(), step) == pytest.approx(change, rel=1e-6, abs=1e-12)


@pytest.mark.parametrize(FIELDS, CASES)
def test_values_and_gradients(operator, inputs, reference, attributes):
    check(lambda *arrays: operator(*arrays, **attributes), inputs, reference)


def hybridized(function):
    class Block(mx.gluon.HybridBlock):
        def hybrid_forward(self, F, *arrays):
            return function(*arrays)

    block = Block()
    block.hybridize()
    return block


@pytest.mark.nightly
@pytest.mark.parametrize(FIELDS, CASES)
def test_hybridized(operator, inputs, reference, attributes):
    check(hybridized(lambda *arrays: operator(*arrays, **attributes)), inputs, reference)


@pytest.mark.nightly
@pytest.mark.parametrize(FIELDS, CASES)
def test_float16_keeps_its_dtype_and_device(operator, inputs, reference, attributes):
    arrays = [nd.array(x, mx.cpu(1), "float16") for x in drawn(inputs)]
    result = operator(*arrays, **attributes)
    assert (result.dtype, result.context) == (np.float16, mx.cpu(1))
    want = reference(*[x.asnumpy().astype("float64") for x in arrays])
    np.testing.assert_allclose(result.asnumpy(), want, atol=4e-3 * np.abs(want).max())


def test_batch_norm_tracks_the_biased_variance_in_training_only():
    x, gamma, beta = drawn([IMAGES, (4,), (4,)])
    inputs, mean, variance = [leaf(x), leaf(gamma), leaf(beta)], array(np.zeros(4)), array(np.ones(4))
    assert_close(nd.BatchNorm(*inputs, mean, variance, fix_gamma=False), scaled(x / math.sqrt(1.001), gamma, beta))
    with mx.autograd.record():
        frozen = nd.BatchNorm(*inputs, mean, variance, use_global_stats=True)
        result, batch_mean, factor = nd.BatchNorm(*inputs, mean, variance, output_mean_var=True)
    result.backward()
    assert_close(frozen, scaled(x / math.sqrt(1.001), np.ones(4), beta))
    assert_close(result, scaled(standardized(x, (0, 2, 3), 1e-3), np.ones(4), beta))
    assert_close(batch_mean, x.mean((0, 2, 3)))
    assert_close(factor, (x.var((0, 2, 3)) + 1e-3) ** -0.5)
    assert_close(mean, 0.1 * x.mean((0, 2, 3)))
    assert_close(variance, 0.9 + 0.1 * x.var((0, 2, 3)))
    assert_close(inputs[1].grad, np.zeros(4))
    assert_close(inputs[2].grad, np.full(4, 60))


def test_group_norm_scales_channels_in_version_2(mxnet_version):
    x, gamma, beta = drawn([IMAGES, (4,), (4,)])
    with pytest.raises(mx.MXNetError, match=r"gamma must have shape \(2,\)"):
        nd.GroupNorm(array(x), array(gamma), array(beta), num_groups=2)
    mxnet_version("2.0")
    assert_close(nd.GroupNorm(array(x), array(gamma), array(beta), num_groups=2), scaled(grouped(x), gamma, beta))


def test_lstm_takes_mxnets_flat_parameters():
    inputs = [array(np.sin(np.arange(math.prod(s))).reshape(s)) for s in [(3, 2, 4), (480,), (4, 2, 3), (4, 2, 3)]]
    results = nd.RNN(*inputs, state_size=3, num_layers=2, bidirectional=True, mode="lstm", state_outputs=True)
    from_mxnet = [[0.1197, -0.0579, -0.5549], [0.1896, -0.1317, -0.6732], [0.4381, -0.1565, -0.9287]]
    np.testing.assert_allclose([x.asnumpy().ravel()[-3:] for x in results], from_mxnet, atol=5.1e-5)


SCORES, CLASSES = drawn([(3, 4)])[0], np.array([1.0, -1.0, 3.0])
P, HOT = special.softmax(SCORES, 1), np.arange(4) == CLASSES[:, None]
VALID, SIDE = CLASSES[:, None] >= 0, np.where(HOT, 1, -1)


@pytest.mark.parametrize("wrap", [lambda f: f, pytest.param(hybridized, marks=pytest.mark.nightly)])
@pytest.mark.parametrize(
    ("call", "value", "gradient"),
    [
        (lambda x: nd.SoftmaxOutput(x, array(CLASSES), grad_scale=2), P, 2 * (P - HOT)),
        (lambda x: nd.SoftmaxOutput(x, array(CLASSES), normalization="batch", out_grad=True), P, 5 * (P - HOT) / 3),
        (
            lambda x: nd.SoftmaxOutput(x, array(CLASSES), use_ignore=True, normalization="valid", smooth_alpha=0.3),
            P,
            VALID * (P - np.where(HOT, 0.7, 0.1)) / 2,
        ),
        (lambda x: nd.SoftmaxOutput(x.T[None], array([CLASSES]), multi_output=True), P.T[None], (P - HOT) / 3),
        (lambda x: nd.SoftmaxOutput(x, array(P[::-1])), P, P - P[::-1]),
        (lambda x: nd.LinearRegressionOutput(x, array(P), grad_scale=2), SCORES, (SCORES - P) / 2),
        (lambda x: nd.MAERegressionOutput(x, array(P)), SCORES, np.sign(SCORES - P) / 4),
        (lambda x: nd.LogisticRegressionOutput(x, array(P)), special.expit(SCORES), (special.expit(SCORES) - P) / 4),
        (lambda x: nd.SVMOutput(x, array(CLASSES)), SCORES, -2 * SIDE * np.maximum(1 - SIDE * SCORES, 0)),
        (lambda x: nd.SVMOutput(x, array(CLASSES), use_linear=True), SCORES, -SIDE * (SIDE * SCORES < 1)),
        (nd.make_loss, SCORES, 1),
        (lambda x: nd.MakeLoss(x, grad_scale=3, normalization="valid"), SCORES, 3 / (SCORES > 0).sum()),
        (lambda x: contrib.gradientmultiplier(x, scalar=-0.5), SCORES, -2.5),
        (contrib.round_ste, np.round(SCORES), 5),
        (contrib.sign_ste, np.sign(SCORES), 5),
    ],
)
def test_prescribed_gradients(wrap, call, value, gradient):
    x = leaf(SCORES)
    with mx.autograd.record():
        result = wrap(call)(x)
    result.backward(array(np.full(result.shape, 5)))
    assert_close(result, value)
    assert_close(x.grad, np.broadcast_to(gradient, SCORES.shape))


def test_dropout_shares_its_mask_along_axes():
    ng.random.seed(0)
    x = array(np.ones((1000, 3)))
    assert_close(nd.Dropout(x), np.ones((1000, 3)))
    dropped = nd.Dropout(x, p=0.75, mode="always", axes=(1,)).asnumpy()
    assert {tuple(row) for row in dropped} == {(0, 0, 0), (4, 4, 4)}
    assert 0.7 < (dropped == 0).mean() < 0.8


def test_random_slopes_are_their_mean_outside_training():
    ng.random.seed(0)
    x, bounds = array(-np.ones(500)), {"act_type": "rrelu", "lower_bound": 0.2, "upper_bound": 0.4}
    assert_close(nd.LeakyReLU(x, **bounds), np.full(500, -0.3))
    with mx.autograd.train_mode():
        slopes = -nd.LeakyReLU(x, **bounds).asnumpy()
    assert 0.2 <= slopes.min() < 0.21
    assert 0.39 < slopes.max() <= 0.4


@pytest.mark.parametrize(
    "call",
    [
        nd.Dropout,
        nd.SequenceMask,
        nd.SequenceLast,
        nd.SequenceReverse,
        nd.make_loss,
        lambda x: nd.pad(x, mode="edge", pad_width=(0,) * 8),
        lambda x: nd.Crop(x, x),
        lambda x: nd.UpSampling(x, scale=1, sample_type="nearest"),
        lambda x: contrib.BilinearResize2D(x, x, mode="like"),
    ],
)
def test_results_have_memory_of_their_own(call):
    x = array(np.ones(IMAGES))
    call(x)[:] = 0
    assert_close(x, np.ones(IMAGES))


def test_float16_accumulates_in_float32():
    x = array(np.full((1, 4096), 300), "float16")
    assert_close(nd.L2Normalization(x), np.full((1, 4096), 1 / 64))
    mean, variance = nd.moments(x, axes=(1,))
    assert (mean.dtype, mean.asscalar(), variance.asscalar()) == (np.float16, 300, 0)


def test_finiteness():
    good, bad = array([1, 2]), array([1, np.nan, -np.inf])
    assert [f(bad).asnumpy().tolist() for f in (contrib.isnan, contrib.isinf)] == [[0, 1, 0], [0, 0, 1]]
    assert [contrib.allclose(bad, bad, equal_nan=flag).asscalar() for flag in (True, False)] == [1, 0]
    verdict = nd.multi_all_finite(good, bad, num_arrays=2)
    assert (verdict.asscalar(), nd.all_finite(good).asscalar()) == (0, 1)
    nd.all_finite(good, init_output=False, out=verdict)
    assert verdict.asscalar() == 0
    nd.all_finite(good, out=verdict)
    assert verdict.asscalar() == 1


def test_ranges_and_indices():
    x = array(np.zeros((2, 3)))
    assert_close(contrib.arange_like(x, repeat=2), [[0, 0, 1], [1, 2, 2]])
    assert_close(contrib.arange_like(x, start=2, step=0.5, axis=-1), [2, 2.5, 3])
    assert_close(contrib.index_array(x, axes=(-1, 0)), np.moveaxis(np.indices((2, 3))[::-1], 0, -1))


@pytest.mark.nightly
@pytest.mark.parametrize(
    ("options", "size"),
    [
        ({"scale_height": 1.4, "scale_width": 0.7}, (7, 4)),
        ({"scale_height": 2, "scale_width": 1.5, "mode": "odd_scale"}, (9, 9)),
        ({"mode": "to_even_up"}, (6, 6)),
        ({"mode": "to_even_down"}, (4, 6)),
        ({"mode": "to_odd_up"}, (5, 7)),
        ({"mode": "to_odd_down"}, (5, 5)),
    ],
)
def test_resizing_modes(options, size):
    assert contrib.BilinearResize2D(array(np.ones(IMAGES)), **options).shape == (2, 4, *size)


def test_foreach_carries_states_and_gradients():
    x = leaf(SCORES)
    with mx.autograd.record():
        (sums, rows), [last] = contrib.foreach(lambda row, s: ([row + s[0], row], [row + s[0]]), x, [array([0] * 4)])
    sums.backward()
    assert_close(sums, SCORES.cumsum(0))
    assert_close(rows, SCORES)
    assert_close(last, SCORES.sum(0))
    assert_close(x.grad, [[3] * 4, [2] * 4, [1] * 4])


def test_while_loop_fills_up_its_outputs():
    start = (array([1]), array([0]))
    outputs, (_, total) = contrib.while_loop(lambda i, s: i < 4, lambda i, s: (i, (i + 1, s + i)), start, 5)
    assert_close(outputs, [[1], [2], [3], [0], [0]])
    assert_close(total, [6])
    outputs, last = contrib.while_loop(lambda i: i < 9, lambda i: (None, i + 1), array([0]), max_iterations=2)
    assert (outputs, last.asscalar()) == ([], 2)
    assert [contrib.cond(array([flag]), lambda: "then", lambda: "else") for flag in (1, 0)] == ["then", "else"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: nd.FullyConnected(x, x[0, 0], num_hidden=3), r"weight must have shape \(3, 120\)"),
        (lambda x: nd.Convolution(x, x, kernel=(5, 6), num_filter=2), "bias is missing"),
        (lambda x: nd.Convolution(x, x, kernel=(3, 3), num_filter=2, no_bias=True), r"\(2, \*, 3, 3\)"),
        (lambda x: nd.Pooling(x, kernel=(2,)), "kernel must be one integer, or one per spatial axis, 2 in all"),
        (lambda x: nd.Pooling(x, kernel=(9, 9)), "do not fit an axis of 5"),
        (lambda x: nd.Pooling(x, kernel=(2, 2), pool_type="lp"), "p_value"),
        (lambda x: nd.Activation(x, act_type="gelu"), "'gelu'"),
        (lambda x: nd.LeakyReLU(x, act_type="prelu"), "gamma is missing"),
        (lambda x: nd.SequenceMask(x, x[0, :, 0, 0]), "use_sequence_length=False"),
        (lambda x: nd.softmax(x, x, use_length=True), r"length must have shape \(2, 4, 5\)"),
        (lambda x: nd.SoftmaxOutput(x, x[0]), "does not fit"),
        (lambda x: nd.Crop(x, h_w=(2, 2), offset=(4, 0)), "does not fit"),
        (lambda x: nd.Custom(x, op_type="mine"), "op_type='mine'"),
        (lambda x: nd.ROIPooling(x, x, (2, 2), 1), "ROIPooling: rois must have shape"),
        (lambda x: contrib.box_nms(x, coord_start=3), "box_nms: .* distinct columns"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises(mx.MXNetError, match=message):
        call(array(np.ones(IMAGES)))


def test_contrib_defines_what_it_publishes():
    assert set(contrib.__all__) <= set(vars(contrib))
