"""Convolution, pooling and resizing over their settings, which one record each cannot cover."""

import functools

import numpy as np
import pytest
from records import spatial
from support import FLOAT64, assert_same, generator, sample, shares_memory, widened, with_gradients

import numbagrad as ng
from numbagrad.core.dispatch import forget_plans
from numbagrad.core.targets import target_of
from numbagrad.ops.nn import unfolding

pytestmark = pytest.mark.every_device(share=0.04)
CASES = {
    "dense": ("conv", [(3, 3, 7, 8), (4, 3, 3, 2), (4,)], {"stride": (2, 1), "padding": (1, 3)}),
    "many windows": ("conv", [(2, 2, 13, 19), (3, 2, 3, 3), (3,)], {"padding": 1}),
    "groups in space": ("conv", [(2, 6, 3, 4, 5), (4, 3, 2, 2, 3)], {"padding": 1, "dilation": (1, 2, 1), "groups": 2}),
    "patches": ("conv", [(2, 3, 9, 8), (4, 3, 4, 4)], {"stride": 4}),
    "long kernel": ("conv", [(2, 3, 9), (2, 3, 7)], {}),
    "depthwise": ("conv", [(2, 3, 5, 6), (6, 1, 2, 2), (6,)], {"stride": (2, 1), "padding": 1, "groups": 3}),
    "dense transposed": (
        "conv_transpose",
        [(2, 4, 3, 4), (4, 3, 3, 2), (6,)],
        {"stride": (2, 1), "padding": (1, 0), "output_padding": 1, "dilation": (1, 2), "groups": 2},
    ),
    "small maxima": ("max_pool", [(2, 2, 6, 7)], {"kernel": 2, "padding": (0, 1), "ceil_mode": True}),
    "large maxima": ("max_pool", [(2, 2, 6, 7)], {"kernel": (3, 4), "stride": (2, 1), "padding": 1}),
    "ragged means": ("avg_pool", [(2, 2, 6)], {"kernel": 3, "stride": 2, "padding": 1, "ceil_mode": True}),
    "uneven bins": ("adaptive_avg_pool", [(2, 2, 7, 3)], {"output_size": (4, 5)}),
    "bilinear": ("resize", [(2, 2, 4, 7)], {"size": (9, 3), "mode": "bilinear"}),
}
each_case = pytest.mark.parametrize(("name", "shapes", "settings"), CASES.values(), ids=CASES)
NAMES = sorted({record.name for record in spatial.CALLS})


def ours(name, settings):
    return functools.partial(getattr(ng.nn, name), **settings)


def assert_close(got, want, dtype=None):
    assert_same(got, want, dtype, ulps=16, scale=float(np.abs(widened(want)).max(initial=1)))


def check(name, shapes, settings, order=1):
    data = [sample(generator(name, k), shape, FLOAT64) for k, shape in enumerate(shapes)]
    assert_close(ours(name, settings)(*data), getattr(spatial, name)(*data, **settings))
    assert ng.gradcheck(lambda *arrays: ours(name, settings)(*arrays) ** 2, *data, order=order, rtol=1e-4)
    return data


def check_compiled(name, settings, data):
    run = with_gradients(lambda x, *rest: ours(name, settings)(x * 2, *rest) + 1)
    arrays = [ng.asarray(x) for x in data]
    for got, want in zip(ng.jit(run, strict=True)(*arrays), run(*arrays), strict=True):
        assert_close(got, want.asnumpy())


def random_case(name, seed):
    random = generator(name, seed)
    rank = int(random.integers(1, 4))

    def number(low, high):
        return int(random.integers(low, high + 1))

    def each(low, high):
        return tuple(number(low, high) for _ in range(rank))

    batch, kernel, stride = number(1, 3), each(1, [0, 11, 4, 2][rank]), each(1, 4)
    if "conv" in name:
        groups, inputs, outputs, dilation = number(1, 3), number(1, 3), number(1, 3), each(1, 3)
        settings = {"stride": stride, "padding": each(0, 2), "dilation": dilation, "groups": groups}
        sizes, w = (
            [(k - 1) * d + number(1, 5) for k, d in zip(kernel, dilation, strict=True)],
            (groups * outputs, inputs),
        )
        if name == "conv_transpose":
            settings["output_padding"] = tuple(number(0, max(pair) - 1) for pair in zip(stride, dilation, strict=True))
            sizes, w = [number(1, 2) + 2 * p for p in settings["padding"]], (groups * inputs, outputs)
        return [(batch, groups * inputs, *sizes), (*w, *kernel), (groups * outputs,)][: number(2, 3)], settings
    shapes = [(batch, number(1, 3), *[k + number(0, 7) for k in kernel])]
    if name == "resize":
        return shapes, {"size": each(1, 9), **[{}, {"mode": "bilinear", "align_corners": seed % 4 == 1}][seed % 2]}
    if "adaptive" in name:
        return shapes, {"output_size": each(1, 5)}
    padding = tuple(number(0, k // 2) for k in kernel)
    settings = {"kernel": kernel, "stride": stride, "padding": padding, "ceil_mode": seed % 2 == 1}
    return shapes, settings | ({"count_include_pad": seed % 4 < 2} if name == "avg_pool" else {})


@each_case
def test_values_and_gradients(name, shapes, settings):
    check(name, shapes, settings)


@pytest.mark.nightly
@each_case
def test_second_derivatives_and_compiled(name, shapes, settings):
    check_compiled(name, settings, check(name, shapes, settings, order=2))


@pytest.mark.nightly
@each_case
@pytest.mark.parametrize("dtype", ["float16", "int16"])
def test_narrow_dtypes_are_rounded_once(name, shapes, settings, dtype):
    data = [sample(generator(name, k), shape, dtype, (0.25, 2.5)) for k, shape in enumerate(shapes)]
    result = "float32" if dtype == "int16" and ("avg" in name or name == "resize") else dtype
    want = getattr(spatial, name)(*[x.astype(FLOAT64) for x in data], **settings)
    assert_same(ours(name, settings)(*data), want, result, scale=5 * (result == "float32"))


@pytest.mark.nightly
@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("name", NAMES)
def test_random_settings(name, seed):
    shapes, settings = random_case(name, seed)
    data = check(name, shapes, settings)
    if seed < 3:
        check_compiled(name, settings, data)


@pytest.mark.parametrize("elements", [1, 500, 2000])
def test_dense_convolution_in_pieces(elements, monkeypatch, device):
    monkeypatch.setattr(target_of(device), "CONVOLUTION_PIECE", elements)
    monkeypatch.setattr(unfolding, "_LARGEST_PIECE", elements)
    forget_plans()
    check(*CASES["dense"])
    forget_plans()


@pytest.mark.parametrize("stride", [1, 2, 3])
@pytest.mark.parametrize("width", [5, 16, 41, 150])
def test_windows_that_span_several_panels_and_blocks_of_depth(width, stride):
    x, w = (generator(width).integers(-3, 4, shape).astype("float32") for shape in [(2, 31, 9, width), (8, 31, 3, 3)])
    y, pullback = ng.vjp(lambda x, w: ng.nn.conv(x, w, stride=stride, padding=1), x, w)
    assert_same(y, spatial.conv(x, w, stride=stride, padding=1), "float32", ulps=0)
    g = generator(stride).integers(-3, 4, y.shape).astype("float32")
    x_grad, w_grad = np.zeros((2, 31, 11, width + 2)), np.zeros(w.shape)
    for i, j in np.ndindex(3, 3):
        taps = np.s_[..., i : i + stride * y.shape[2] : stride, j : j + stride * y.shape[3] : stride]
        x_grad[taps] += np.einsum("nohw,oc->nchw", g, w[..., i, j])
        w_grad[..., i, j] = np.einsum("nohw,nchw->oc", g, np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])[taps])
    for got, want in zip(pullback(g), [x_grad[..., 1:-1, 1:-1], w_grad], strict=True):
        assert_same(got, want, "float32", ulps=0)


def test_a_kernel_nearly_as_large_as_the_image():
    check("conv", [(2, 4, 9, 8), (6, 2, 9, 7)], {"groups": 2})


def test_a_depthwise_kernel_that_takes_several_loops():
    check("conv", [(2, 2, 14), (2, 1, 10)], {"groups": 2})


@pytest.mark.parametrize("kernel", [3, 11])
def test_the_first_maximum_gets_the_gradient(kernel):
    nan, low = np.nan, -np.inf
    rows = np.array([[1, 5, 5, 0], [9, nan, nan, 0], [low, low, low, low], [low, low, low, 7]])
    out, pullback = ng.vjp(lambda x: ng.nn.max_pool(x, kernel, 1, kernel // 2), rows[None])
    assert_same(out, spatial.max_pool(rows[None], kernel, 1, kernel // 2))
    want = {
        3: [[0, 3, 1, 0], [0, 3, 1, 0], [2, 1, 1, 0], [2, 0, 0, 2]],
        11: [[0, 4, 0, 0], [0, 4, 0, 0], [4, 0, 0, 0], [0, 0, 0, 4]],
    }
    assert_same(pullback(ng.ones_like(out))[0], [want[kernel]], FLOAT64)


def test_padding_never_wins_among_integers():
    x = np.array([[[-128, -128, -3]]], "int8")
    assert_same(ng.nn.max_pool(x, 2, padding=1), [[[-128, -3]]], "int8")


def test_an_infinity_stays_in_its_own_bins():
    x = np.array([[[1, 2, np.inf, 4, 5]]])
    assert_same(ng.nn.adaptive_avg_pool(x, 3), [[[1.5, np.inf, 4.5]]])


@each_case
def test_an_empty_batch(name, shapes, settings):
    data = [np.ones(shape) for shape in shapes]
    out, *gradients = with_gradients(ours(name, settings))(data[0][:0], *data[1:])
    assert out.shape == (0, *getattr(spatial, name)(*data, **settings).shape[1:])
    for gradient, x in zip(gradients, [data[0][:0], *data[1:]], strict=True):
        assert_same(gradient, np.zeros_like(x))


def test_no_channels():
    x = np.ones((2, 0, 4))
    assert_same(ng.nn.conv(x, np.ones((2, 0, 3)), np.array([3.0, 4])), [[[3.0, 3], [4, 4]]] * 2)
    for pool in (ng.nn.max_pool, ng.nn.avg_pool):
        assert [y.shape for y in with_gradients(functools.partial(pool, kernel=2))(x)] == [(2, 0, 2), x.shape]


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_resizing_to_the_same_size_copies(mode):
    x = ng.asarray(np.array([[[1, np.inf, 3]]]))
    out = ng.nn.resize(x, 3, mode)
    assert_same(out, x.asnumpy())
    assert not shares_memory(out, x)


@pytest.mark.nightly
def test_a_batch_whose_size_depends_on_data():
    def network(x, w):
        y = ng.nn.max_pool(ng.nn.conv(x[x[:, 0, 0, 0] > 0], w, padding=1), 2)
        return ng.nn.adaptive_avg_pool(ng.nn.resize(ng.nn.avg_pool(y, 2, 1), 5), 2).sum()

    compiled = ng.jit(ng.grad(network, (0, 1)), strict=True)
    for seed in range(2):
        arrays = [ng.asarray(sample(generator(seed), shape, FLOAT64)) for shape in [(6, 2, 6, 6), (3, 2, 3, 3)]]
        for got, want in zip(compiled(*arrays), ng.grad(network, (0, 1))(*arrays), strict=True):
            assert_close(got, want.asnumpy())


IMAGE, WEIGHTS = np.ones((1, 4, 5, 5)), np.ones((4, 4, 3, 3))


@pytest.mark.parametrize(
    ("name", "arguments", "settings", "message"),
    [
        ("conv", (IMAGE[0, 0], WEIGHTS), {}, "1 to 3 spatial axes"),
        ("conv", (IMAGE[0], WEIGHTS), {}, "as many axes"),
        ("conv", (IMAGE, WEIGHTS[..., :0]), {}, "kernel with elements"),
        ("conv", (IMAGE, WEIGHTS), {"groups": 2}, "4 channels, but w takes 8"),
        ("conv", (IMAGE, WEIGHTS), {"groups": 3}, "divide"),
        ("conv", (IMAGE, WEIGHTS), {"groups": 0}, "positive"),
        ("conv", (IMAGE, WEIGHTS, np.ones(1)), {}, "4 output channels"),
        ("conv", (IMAGE, WEIGHTS), {"stride": 0}, "stride must be at least 1"),
        ("conv", (IMAGE, WEIGHTS), {"padding": -1}, "padding must be at least 0"),
        ("conv", (IMAGE, WEIGHTS), {"dilation": (1, 1, 1)}, "one per spatial axis"),
        ("conv", (IMAGE, WEIGHTS), {"dilation": 3}, "window of 7 elements does not fit"),
        ("conv_transpose", (IMAGE, WEIGHTS[:2]), {}, "4 channels, but w takes 2"),
        ("conv_transpose", (IMAGE, WEIGHTS), {"output_padding": 1}, "less than the stride"),
        ("conv_transpose", (IMAGE, WEIGHTS), {"padding": 4}, "leaves nothing"),
        ("max_pool", (IMAGE, 6), {}, "does not fit"),
        ("max_pool", (IMAGE, 3), {"padding": 2}, "half of the kernel"),
        ("avg_pool", (IMAGE[..., :0], 2), {"padding": 1}, "not empty"),
        ("adaptive_avg_pool", (IMAGE, 0), {}, "at least 1"),
        ("resize", (IMAGE, 3, "cubic"), {}, "mode must be"),
        ("resize", (IMAGE, 3), {"align_corners": True}, "needs mode 'bilinear'"),
    ],
)
def test_bad_values(name, arguments, settings, message):
    with pytest.raises(ValueError, match=f"^{name}[:(].*{message}"):
        ours(name, settings)(*arguments)


def test_a_setting_that_is_no_integer():
    with pytest.raises(TypeError, match="max_pool: kernel must be an integer"):
        ng.nn.max_pool(IMAGE, 2.0)


def pytorch(name, settings, *tensors):
    from torch.nn import functional

    rank, settings = tensors[0].ndim - 2, dict(settings)
    if name == "resize":
        if settings.get("mode") == "bilinear":
            settings["mode"] = ["linear", "bilinear", "trilinear"][rank - 1]
        return functional.interpolate(*tensors, **settings)
    kernel = [settings.pop("kernel")] if "kernel" in settings else []
    return getattr(functional, f"{name}{rank}d")(*tensors, *kernel, **settings)


@pytest.mark.peers
@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("name", NAMES)
def test_against_pytorch(name, seed):
    import torch

    shapes, settings = random_case(name, seed)
    data = [sample(generator(seed, k), shape, FLOAT64).round(1) for k, shape in enumerate(shapes)]  # with ties
    tensors = [torch.tensor(x, requires_grad=True) for x in data]
    out = pytorch(name, settings, *tensors)
    theirs = [out, *torch.autograd.grad(out, tensors, out)]
    for got, want in zip(with_gradients(ours(name, settings))(*data), theirs, strict=True):
        assert_close(got, want.detach().numpy())


@pytest.mark.peers
def test_nearest_picks_pytorchs_pixel_on_a_boundary():
    import torch

    for old in range(1, 100, 5):
        x = np.arange(old, dtype="float32").reshape(1, 1, 1, old)
        for new in range(1, 100):
            want = pytorch("resize", {"size": (1, new)}, torch.tensor(x))
            assert_same(ng.nn.resize(x, (1, new)), want.numpy(), ulps=0)
