"""Gluon's layers against NumPy in float64, and what MXNet's dialects add to them."""

import copy
import math
import pickle

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import erf, expit
from support import generator, leaf, raises_when_run

import numbagrad as ng
from numbagrad import mxnet as mx
from numbagrad.gluon import functional, nn

pytestmark = pytest.mark.every_device(share=0.1)
IMAGES = generator("images").normal(size=(2, 4, 5, 6)).astype("float32")


def ready(layer, x):
    """Settle the shapes, fill the parameters at random, and give those in float64."""
    layer.initialize()
    layer(x)
    for name, parameter in layer.params.items():
        parameter.set_data(generator(name).uniform(0.5, 1.5, parameter.shape))
    return {name: each.data().asnumpy().astype("float64") for name, each in layer.params.items()}


def windows(x, size, stride=1, padding=0, fill=0):
    x = np.pad(x, [(0, 0), (0, 0), (padding, padding), (padding, padding)], constant_values=fill)
    return sliding_window_view(x, (size, size), (2, 3))[:, :, ::stride, ::stride]


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def channels(values):
    return values[:, None, None]


def transposed_by_two(x, weight, bias):
    return np.einsum("nchw,coij->nohiwj", x, weight).reshape(2, -1, 10, 12) + channels(bias)


def batch_norm(x, gamma, beta, **_):
    return standardized(x, (0, 2, 3)) * channels(gamma) + channels(beta)


CASES = {
    "dense": (
        lambda: nn.Dense(3, "softsign"),
        lambda x, weight, bias: (y := x.reshape(2, -1) @ weight.T + bias) / (1 + abs(y)),
    ),
    "dense on the last axis": (lambda: nn.Dense(3, use_bias=False, flatten=False), lambda x, weight: x @ weight.T),
    "conv": (
        lambda: nn.Conv2D(3, 3, 2, 1, activation="relu"),
        lambda x, weight, bias: np.maximum(
            np.einsum("nchwij,ocij->nohw", windows(x, 3, 2, 1), weight) + channels(bias), 0
        ),
    ),
    "conv with channels last": (
        lambda: nn.Conv2D(3, 2, layout="NHWC"),
        lambda x, weight, bias: np.einsum("nchwij,oijc->nhwo", windows(np.moveaxis(x, 3, 1), 2), weight) + bias,
    ),
    "conv transpose": (lambda: nn.Conv2DTranspose(3, 2, 2), transposed_by_two),
    "max pool": (nn.MaxPool2D, lambda x: windows(x, 2, 2).max((4, 5))),
    "widely padded max pool": (lambda: nn.MaxPool2D(3, 1, 2), lambda x: windows(x, 3, 1, 2, -np.inf).max((4, 5))),
    "avg pool": (lambda: nn.AvgPool2D(3, 2, 1), lambda x: windows(x, 3, 2, 1).mean((4, 5))),
    "avg pool without the padding": (
        lambda: nn.AvgPool2D(3, 1, 2, count_include_pad=False),
        lambda x: np.nanmean(windows(x, 3, 1, 2, np.nan), (4, 5)),
    ),
    "global max pool": (nn.GlobalMaxPool2D, lambda x: x.max((2, 3), keepdims=True)),
    "global avg pool": (lambda: nn.GlobalAvgPool2D("NHWC"), lambda x: x.mean((1, 2), keepdims=True)),
    "batch norm": (nn.BatchNorm, batch_norm),
    "batch norm and relu": (nn.BatchNormReLU, lambda x, **p: np.maximum(batch_norm(x, **p), 0)),
    "sync batch norm": (lambda: nn.SyncBatchNorm(4, 1, 0.5), batch_norm),
    "unscaled batch norm": (
        lambda: nn.BatchNorm(-1, scale=False),
        lambda x, beta, **_: standardized(x, (0, 1, 2)) + beta,
    ),
    "layer norm": (nn.LayerNorm, lambda x, gamma, beta: standardized(x, 3) * gamma + beta),
    "instance norm": (lambda: nn.InstanceNorm(3), lambda x, gamma, beta: standardized(x, (1, 2)) * gamma + beta),
    "group norm": (
        lambda: nn.GroupNorm(2),
        lambda x, gamma, beta: standardized(x.reshape(2, 2, -1), 2).reshape(x.shape) * channels(gamma) + channels(beta),
    ),
    "leaky relu": (lambda: nn.LeakyReLU(0.1), lambda x: np.maximum(x, 0.1 * x)),
    "prelu": (lambda: nn.PReLU(in_channels=4), lambda x, alpha: np.where(x > 0, x, channels(alpha) * x)),
    "elu": (lambda: nn.ELU(0.5), lambda x: np.where(x > 0, x, 0.5 * np.expm1(x))),
    "selu": (nn.SELU, lambda x: 1.05070098 * np.where(x > 0, x, 1.67326324 * np.expm1(x))),
    "gelu": (nn.GELU, lambda x: x * (1 + erf(x / 2**0.5)) / 2),
    "gelu by tanh": (lambda: nn.GELU("tanh"), lambda x: x * expit(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))),
    "swish": (lambda: nn.Swish(2), lambda x: x * expit(2 * x)),
    "silu": (nn.SiLU, lambda x: x * expit(x)),
    "softrelu": (lambda: nn.Activation("softrelu"), lambda x: np.logaddexp(x, 0)),
    "reflection": (lambda: nn.ReflectionPad2D(2), lambda x: np.pad(x, [(0, 0), (0, 0), (2, 2), (2, 2)], "reflect")),
    "pixel shuffle": (
        lambda: nn.PixelShuffle2D(2),
        lambda x: x.reshape(2, 1, 2, 2, 5, 6).transpose(0, 1, 4, 2, 5, 3).reshape(2, 1, 10, 12),
    ),
    "flatten": (nn.Flatten, lambda x: x.reshape(2, -1)),
    "lambda": (lambda: nn.HybridLambda("tanh"), np.tanh),
}


@pytest.mark.parametrize("is_hybridized", [False, pytest.param(True, marks=pytest.mark.nightly)])
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name, is_hybridized):
    make, reference = CASES[name]
    layer, x, wide = make(), leaf(IMAGES), IMAGES.astype("float64")
    parameters = ready(layer, x)
    layer.hybridize(is_hybridized)
    with ng.autograd.record():
        y = layer(x)
    assert_allclose(y.asnumpy(), reference(wide, **parameters), rtol=1e-4, atol=1e-5)

    random = generator(name)
    out_grad = random.normal(size=y.shape).astype("float32")
    y.backward(ng.array(out_grad))
    learned = {key: each.grad() for key, each in layer.params.items() if each.grad_req != "null"}
    for key, gradient in {"x": x.grad, **learned}.items():
        direction = random.normal(size=gradient.shape)

        def moved(step, key=key, direction=direction):
            values = {"x": wide, **parameters}
            values[key] = values[key] + step * direction
            return (reference(values.pop("x"), **values) * out_grad).sum()

        assert (gradient.asnumpy() * direction).sum() == pytest.approx((moved(1e-6) - moved(-1e-6)) / 2e-6, 1e-3, 1e-4)


@pytest.mark.nightly
@pytest.mark.parametrize("name", CASES)
def test_every_layer_in_half_precision_on_another_device(name):
    make, reference = CASES[name]
    layer, x = make(), ng.array(IMAGES, "float16", "cpu:1")
    layer.initialize(device=["cpu:0", "cpu:1"])
    layer.cast("float16")
    layer.hybridize()
    with ng.autograd.record():
        y = layer(x)
    parameters = {key: each.data("cpu:1").asnumpy().astype("float64") for key, each in layer.params.items()}
    assert (y.dtype, y.device) == ("float16", "cpu:1")
    assert_allclose(y.asnumpy(), reference(x.asnumpy().astype("float64"), **parameters), rtol=4e-3, atol=2e-3)


@pytest.mark.parametrize("is_hybridized", [False, True])
def test_batch_norm_tracks_the_biased_variance_in_float32(is_hybridized):
    layer, x = nn.BatchNorm(momentum=0.75), ng.array(IMAGES, "float16")
    layer.initialize()
    layer.cast("float16")
    layer.hybridize(is_hybridized)
    for _ in range(2):
        with ng.autograd.record():
            assert layer(x).dtype == "float16"
    wide, kept = x.asnumpy().astype("float64"), 0.75**2
    mean, variance = (1 - kept) * wide.mean((0, 2, 3)), kept + (1 - kept) * wide.var((0, 2, 3))
    assert_allclose(layer(x).asnumpy(), (wide - channels(mean)) / np.sqrt(channels(variance) + 1e-5), 1e-3, 1e-5)
    assert_allclose(layer.running_mean.data().asnumpy(), mean, atol=1e-6)
    assert_allclose(layer.running_var.data().asnumpy(), variance, rtol=1e-5)


def test_batch_norm_with_global_statistics_or_one_sample():
    frozen, single = nn.BatchNorm(use_global_stats=True), nn.BatchNorm()
    nn.Sequential(frozen, single).initialize()
    with ng.autograd.record():
        assert_allclose(frozen(ng.array([[2.0, 3.0]])).asnumpy(), [[2, 3]], rtol=1e-4)
        assert single(ng.array([[2.0, 3.0]])).tolist() == [[0, 0]]
    assert frozen.running_mean.data().tolist() == [0, 0]
    assert_allclose(single.running_mean.data().asnumpy(), [0.2, 0.3], rtol=1e-6)


def test_ceil_mode_keeps_a_window_beyond_the_input():
    x = ng.array([[[1.0, 2, 3]]])
    assert nn.AvgPool1D(2, 2, 1, ceil_mode=True)(x).tolist() == [[[0.5, 2.5, 0]]]
    assert nn.AvgPool1D(2, ceil_mode=True)(x).tolist() == [[[1.5, 3]]]


def test_dropout_shares_its_mask_along_axes():
    layer, x = nn.Dropout(0.5, axes=(0,)), ng.ones((3, 200))
    layer.hybridize()
    assert_array_equal(layer(x).asnumpy(), 1)
    with ng.autograd.train_mode():
        first, second = layer(x).asnumpy(), layer(x).asnumpy()
    assert set(first.ravel()) == {0, 2}
    assert (first == first[0]).all()
    assert (first != second).any()


def test_embedding_raises_natively_and_clips_in_mxnet():
    native, adapted = nn.Embedding(3, 2), mx.gluon.nn.Embedding(3, 2)
    table = ready(native, ng.array([0.0]))["weight"]
    assert_array_equal(native(ng.array([2.0, 0.0])).asnumpy(), table[[2, 0]])
    with raises_when_run(IndexError, match="3 is out of bounds"):
        native(ng.array([3]))
    adapted.initialize()
    assert_array_equal(adapted(mx.nd.array([-1, 7])).asnumpy(), adapted.weight.data().asnumpy()[[0, 2]])


def test_sequence_functions():
    x, lengths = ng.reshape(ng.arange(6.0), (3, 2)), ng.array([2.0, 3.0])
    assert functional.sequence_mask(x, lengths, -1).tolist() == [[0, 1], [2, 3], [-1, 5]]
    assert functional.sequence_last(x.T, lengths, axis=1).tolist() == [2, 5]
    assert functional.sequence_reverse(x, lengths).tolist() == [[2, 5], [0, 3], [4, 1]]


def test_containers():
    net = nn.HybridSequential(nn.HybridLambda(lambda x: (x, 2 * x)), nn.HybridLambda("add"), nn.Identity())
    net.hybridize()
    x = ng.array([[1.0], [2.0]])
    assert net(x).tolist() == [[3], [6]]
    assert (len(net), list(net)[-1], net[1:][0]) == (3, net[-1], net[1])
    assert net[1:](x, x).tolist() == [[2], [4]]
    branches = nn.HybridConcatenate(0)
    branches.add(net, nn.Identity(), net)
    assert branches[:2](x).tolist() == [[3], [6], [1], [2]]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.Dense(3, "swishy"), "swishy"),
        (lambda: nn.Dense(0), "units"),
        (lambda: nn.Conv2D(3, (1, 2, 3)), "kernel_size"),
        (lambda: nn.Conv2D(3, 1, groups=2), "2 groups"),
        (lambda: nn.Conv1D(3, 1, layout="NCHW"), "layout"),
        (lambda: nn.MaxPool1D()(ng.array(IMAGES)), "3 axes"),
        (lambda: nn.PixelShuffle2D(3)(ng.array(IMAGES)), "multiple of 9"),
        (lambda: nn.Dropout(1.5), "rate"),
        (lambda: nn.Lambda("nothing"), "nothing"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def small_network():
    layers = mx.gluon.nn
    net = layers.HybridSequential("net_")
    with net.name_scope():
        net.add(layers.Conv2D(2, 3, use_bias=False), layers.Activation("relu"), layers.MaxPool2D(), layers.Dense(2))
    net.initialize(ctx=[mx.cpu(0), mx.cpu(1)])
    return net


def test_mxnet_names(mxnet_version):
    net = small_network()
    assert [layer.name for layer in net] == ["net_conv0", "net_relu0", "net_pool0", "net_dense0"]
    assert list(net.collect_params()) == ["net_conv0_weight", "net_dense0_weight", "net_dense0_bias"]
    mxnet_version("2.0")
    assert list(small_network().collect_params()) == ["0.weight", "3.weight", "3.bias"]


def test_a_hybridized_network_is_the_same_on_each_device_and_as_a_copy():
    net, x = small_network(), mx.nd.array(IMAGES, mx.cpu(0))
    expected = net(x).asnumpy()
    net.hybridize()
    y = net(x.as_in_context(mx.cpu(1)))
    assert (type(y), y.context) == (mx.nd.NDArray, mx.cpu(1))
    for result in (y, copy.deepcopy(net)(x), pickle.loads(pickle.dumps(net))(x)):
        assert_allclose(result.asnumpy(), expected, rtol=1e-5)


@pytest.mark.parametrize(("version", "gamma"), [("1.9", [1, 2]), ("2.0", [1, 1, 2, 2])])
def test_group_norm_by_version(mxnet_version, version, gamma):
    mxnet_version(version)
    layer, x = mx.gluon.nn.GroupNorm(2), mx.np.array(IMAGES)
    layer.initialize()
    layer(x)
    layer.gamma.set_data(gamma)
    expected = standardized(IMAGES.reshape(2, 2, -1), 2) * [[1], [2]]
    assert_allclose(layer(x).asnumpy(), expected.reshape(IMAGES.shape), atol=1e-5)


@pytest.mark.parametrize("dialect", [mx.nd, mx.np])
def test_mxnet_containers_keep_the_dialect(dialect):
    layers, x = mx.gluon.nn, dialect.array([[-1.0]])
    net = layers.HybridConcatenate()
    net.add(layers.HybridLambda("abs"), layers.HybridLambda(lambda F, x: 2 * x), layers.HybridLambda(lambda x: 3 * x))
    net.hybridize()
    assert (type(net(x)), net(x).asnumpy().tolist()) == (type(x), [[1, -2, -3]])


def test_sequential_passes_a_list_whole_in_1_9():
    net = mx.gluon.nn.Sequential(mx.gluon.nn.Lambda(lambda x: [x, x, x]), mx.gluon.nn.Lambda(len))
    assert net(mx.nd.ones(1)) == 3


@pytest.mark.parametrize("make", [mx.gluon.nn.Flatten, lambda: mx.gluon.nn.Dropout(0.5)])
def test_mxnet_layers_do_not_alias_their_input(make):
    x = mx.nd.ones((2, 2))
    make()(x)[:] = 0
    assert_array_equal(x.asnumpy(), 1)


def test_a_subclass_may_pass_other_weights():
    class Doubled(mx.gluon.nn.Dense):
        def hybrid_forward(self, F, x, weight, bias):
            return super().hybrid_forward(F, x, 2 * weight, bias=bias)

    layer = Doubled(1, weight_initializer="ones")
    layer.initialize()
    layer.hybridize()
    with mx.autograd.record():
        y = layer(mx.nd.array([[1, 2]]))
    y.backward()
    assert (y.asscalar(), layer.weight.grad().asnumpy().tolist()) == (6, [[2, 4]])
