"""Image functions and transforms, against NumPy, colorsys, and values that MXNet 1.9.1 gave."""

import colorsys
import json
import pickle
import sys

import numpy as np
import pytest
from PIL import Image
from support import assert_same, leaf, run_python

import numbagrad as ng
from numbagrad import mxnet as mx
from numbagrad.gluon.data.vision import images, transforms
from numbagrad.mxnet.gluon import transforms as mx_transforms

PHOTO = np.random.default_rng(3).integers(0, 256, (6, 9, 3), dtype=np.uint8)
FLOATS = PHOTO.astype(np.float32)
TENSOR = np.ascontiguousarray(FLOATS.transpose(2, 0, 1))
GREY = (FLOATS @ [0.299, 0.587, 0.114])[..., None]
RAMP = (np.arange(20).reshape(4, 5, 1) ** 2 * 7 % 251).astype(np.float32)


def assert_close(got, want, atol=1e-3):
    assert got.shape == np.shape(want)
    np.testing.assert_allclose(got.asnumpy().astype(float), want, rtol=0, atol=atol)


def nd(values):
    return mx.nd.array(values, dtype=values.dtype)


def test_files_are_read_in_colour_or_grey(tmp_path):
    path = tmp_path / "photo.png"
    Image.fromarray(PHOTO).convert("RGBA").save(path)
    assert_same(images.read(path), PHOTO)
    assert_close(images.read(path, 0), GREY, atol=0.51)
    assert_same(images.decode(path.read_bytes(), to_rgb=False), PHOTO[..., ::-1])
    assert_same(mx.image.imdecode(nd(np.fromfile(path, np.uint8))), PHOTO)
    Image.fromarray(PHOTO[..., 0].astype(np.uint16) * 257).save(path)
    assert_same(mx.image.imread(path), PHOTO[..., [0, 0, 0]])


def test_unreadable_files_are_named(tmp_path, monkeypatch):
    path = tmp_path / "photo.png"
    with pytest.raises(mx.MXNetError, match=r"No such file.*photo\.png"):
        mx.image.imread(path)
    Image.fromarray(PHOTO).save(path)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ValueError, match=r"photo\.png.*truncated"):
        images.read(path)
    with pytest.raises(ValueError, match="4 bytes as an image: its format is unknown"):
        images.decode(b"text")
    monkeypatch.setitem(sys.modules, "PIL", None)
    with pytest.raises(ImportError, match="pip install pillow"):
        images.read(path)


def test_pillow_is_imported_on_demand():
    assert run_python("import sys, numbagrad.mxnet.gluon.transforms; print('PIL' in sys.modules)") == "False"


@pytest.mark.parametrize(
    ("code", "shrunk", "first_row_widened"),
    [
        (0, [0, 7, 63, 198, 94, 179], [0, 0, 7, 28, 28, 63, 112]),
        (1, [59.667, 60, 102.333, 110.5, 9.5, 76], [87.5, 39.786, 20, 60, 110, 112.214, 88.5]),
        (2, [52.937, 68.25, 102.28, 119.998, 1.25, 83.368], [92.433, 25.433, 1.913, 68.25, 123.395, 118.168, 79.842]),
        (3, [54.1, 62.8, 105.1, 105.9, 37.4, 77.8], [87.5, 37.4, 15.2, 60, 116, 113.4, 88.5]),
        (4, [46.682, 70.98, 93.009, 122.053, -3.978, 88.73], [87.201, 20.16, -5.001, 70.98, 124.751, 106.203, 73.429]),
    ],
)
def test_resizing_gives_what_opencv_does(code, shrunk, first_row_widened):
    shrunk = np.reshape(shrunk, (2, 3, 1))
    assert_close(images.resize(RAMP, (3, 2), code), shrunk)
    assert_close(mx.image.imresize(nd(RAMP), 7, 2, code)[0, :, 0], first_row_widened)
    batch = np.stack([np.concatenate([RAMP, 250 - RAMP], -1)] * 2).astype(np.uint8)
    resized = images.resize(batch, (3, 2), code)
    assert resized.dtype == np.uint8
    assert_close(resized, np.stack([np.concatenate([shrunk, 250 - shrunk], -1)] * 2).clip(0, 255), atol=0.501)


def test_automatic_interpolation_follows_the_sizes():
    for size, code in (((3, 2), 3), ((7, 9), 2), ((7, 2), 1)):
        assert_same(images.resize(RAMP, size, 9), images.resize(RAMP, size, code).asnumpy())
    ng.random.seed(0)
    assert len({images.resize(RAMP, (3, 2), 10)[0, 0].item() for _ in range(50)}) == 5


def test_new_sizes_need_no_new_kernels(tmp_path):
    source = """
        import os, numbagrad as ng
        from numbagrad.gluon.data.vision import transforms as t
        prepare = t.Compose([t.RandomResizedCrop(12, (0.5, 0.9)), t.ToTensor()])
        def kernels_after(sizes):
            for size in sizes:
                prepare(ng.zeros((size, size + 7, 3), "uint8"))
            return sum(len(files) for _, _, files in os.walk(os.environ["NUMBAGRAD_CACHE_DIR"]))
        ng.random.seed(0)
        print(0 < kernels_after(range(20, 26)) == kernels_after(range(26, 90)))
    """
    assert run_python(source, NUMBAGRAD_CACHE_DIR=tmp_path) == "True"


@pytest.mark.parametrize(
    ("name", "arguments", "x", "want"),
    [
        ("Cast", ("float32",), PHOTO, FLOATS),
        ("ToTensor", (), PHOTO, TENSOR / 255),
        ("ToTensor", (), PHOTO[None], TENSOR[None] / 255),
        ("Normalize", ((1, 2, 3), 4), TENSOR, (TENSOR - np.float32([[[1]], [[2]], [[3]]])) / 4),
        ("Resize", (2, True, 0), PHOTO, PHOTO[::3, ::3]),
        ("Resize", ((9, 6),), PHOTO, PHOTO),
        ("CropResize", (1, 2, 4, 3), PHOTO, PHOTO[2:5, 1:5]),
        ("CropResize", (1, 2, 4, 2, (2, 1), 0), PHOTO, PHOTO[2:4:2, 1:5:2]),
        ("CenterCrop", ((4, 3),), PHOTO, PHOTO[1:4, 2:6]),
        ("CenterCrop", (12, 0), PHOTO, PHOTO[:, 1:7].repeat(2, 0).repeat(2, 1)),
        ("RandomCrop", ((11, 8), 1, 7), PHOTO, np.pad(PHOTO, ((1, 1), (1, 1), (0, 0)), constant_values=7)),
        ("RandomResizedCrop", (6, (1, 1), (9, 9)), PHOTO, PHOTO[:, 1:7]),
        ("RandomFlipLeftRight", (1,), PHOTO, PHOTO[:, ::-1]),
        ("RandomFlipTopBottom", (1,), PHOTO[:5], PHOTO[4::-1]),
        ("RandomFlipTopBottom", (0,), PHOTO, PHOTO),
        ("Rotate", (90,), TENSOR[..., :6], np.rot90(TENSOR[..., :6], axes=(1, 2))),
        ("RandomRotation", ((10, 20), False, False, 0), TENSOR, TENSOR),
        ("RandomColorJitter", (), PHOTO, PHOTO),
        ("RandomGray", (1,), PHOTO, GREY.repeat(3, -1).astype(np.float32)),
    ],
)
def test_transforms_return_new_arrays_and_pass_labels_on(name, arguments, x, want):
    for module, convert in ((transforms, ng.array), (mx_transforms, nd)):
        given = convert(x)
        got, label = pickle.loads(pickle.dumps(getattr(module, name)(*arguments)))(given, 5)
        assert (type(got), got.dtype, label) == (type(given), want.dtype, 5)
        assert_close(got, want)
        assert got.asnumpy().flags.writeable
        assert not np.shares_memory(ng.asarray(got), ng.asarray(given))


def test_rotation_zooms_and_rotates_each_image_of_a_batch():
    ramp = nd(RAMP.transpose(2, 0, 1))
    assert_close(mx.image.imrotate(ramp, 30, zoom_out=True)[0, 1], [0, 8.679, 118.019, 126.435, 3.687])
    assert_close(mx.image.imrotate(ramp, 30, zoom_in=True)[0, 1], [4.12, 49.992, 93.622, 151.19, 157.977])
    assert_close(images.rotate(np.stack([TENSOR] * 2), [0, 180]), [TENSOR, TENSOR[:, ::-1, ::-1]])


def hue_shifted(pixel, turns):
    hue, lightness, saturation = colorsys.rgb_to_hls(*pixel / 255)
    return np.multiply(colorsys.hls_to_rgb(hue + turns, lightness, saturation), 255)


@pytest.mark.parametrize(
    ("name", "want"),
    [
        ("brightness", FLOATS * 1.4),
        ("contrast", FLOATS * 1.4 - 0.4 * GREY.mean()),
        ("saturation", FLOATS * 1.4 - 0.4 * GREY),
        ("hue", np.apply_along_axis(hue_shifted, -1, PHOTO, 1.4)),
    ],
)
def test_colours_are_adjusted_and_bytes_saturate(name, want):
    adjust = getattr(mx.nd.image, f"random_{name}")
    assert_close(adjust(nd(FLOATS), 1.4, 1.4), want)
    in_bytes = adjust(data=nd(PHOTO), min_factor=1.4, max_factor=1.4)
    assert in_bytes.dtype == np.uint8
    assert_close(in_bytes, want.clip(0, 255), atol=1.001)


def test_grey_has_no_hue_and_lighting_follows_the_principal_components():
    grey = FLOATS[..., [0, 0, 0]]
    assert_close(images.adjust_hue(grey, 0.3), grey)
    assert_close(images.jitter(RAMP, saturation=0.5, hue=0.5), RAMP)
    shift = 0.5 * 4.794 * np.array([0.7192, -0.0045, -0.6948])
    assert_close(mx.nd.image.adjust_lighting(nd(FLOATS), (0, 0.5, 0)), FLOATS + shift)


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: images.crop(x, (1, 1, 5, 4), (7, 3), 2), FLOATS),
        (lambda x: images.normalize(images.to_tensor(x), 0, (1, 2, 3)), FLOATS),
        (lambda x: images.rotate(x, 25), TENSOR),
        (lambda x: images.adjust_contrast(images.flip_left_right(x), 0.3), FLOATS),
    ],
)
def test_gradients_of_linear_functions_are_their_transposes(function, x):
    x = leaf(x)
    with ng.autograd.record():
        y = function(x)
    out_grad = np.random.default_rng(0).normal(size=y.shape).astype(np.float32)
    y.backward(ng.array(out_grad))
    for step in np.random.default_rng(1).normal(size=(3, *x.shape)).astype(np.float32):
        want = np.sum(function(ng.array(step)).asnumpy() * out_grad, dtype=float)
        assert np.sum(x.grad.asnumpy() * step, dtype=float) == pytest.approx(want, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "arguments", "x"),
    [
        ("RandomFlipLeftRight", (), FLOATS),
        ("RandomBrightness", (0.5,), FLOATS),
        ("RandomLighting", (0.5,), FLOATS),
        ("RandomGray", (), FLOATS),
        ("RandomCrop", (3,), FLOATS),
        ("RandomResizedCrop", (3,), FLOATS),
        ("RandomApply", ([transforms.RandomFlipTopBottom(1)],), FLOATS),
        ("HybridCompose", ([transforms.RandomCrop(4), transforms.RandomFlipTopBottom()],), FLOATS),
        ("RandomColorJitter", (0.9, 0.9), PHOTO),
        pytest.param("RandomColorJitter", (0.5, 0.5, 0.5, 0.5), FLOATS, marks=pytest.mark.nightly),
        pytest.param("RandomRotation", ((-40, 40), True, False, 0.5), TENSOR, marks=pytest.mark.nightly),
    ],
)
def test_a_seed_repeats_the_choices_and_compiling_does_not_freeze_them(name, arguments, x):
    def outputs(transform, x):
        ng.random.seed(1)
        return np.stack([transform(x).asnumpy() for _ in range(12)]).astype(float)

    eager = outputs(getattr(transforms, name)(*arguments), ng.array(x))
    assert len(np.unique(eager, axis=0)) > 1
    compiled = getattr(mx_transforms, name)(*arguments)
    compiled.hybridize()
    np.testing.assert_allclose(outputs(compiled, nd(x)), eager, atol=1e-2)


def test_random_choices_cover_their_ranges():
    ng.random.seed(2)
    places = {images.random_box(PHOTO, (7, 5))[:2] for _ in range(100)}
    assert places == {(x, y) for x in range(3) for y in range(2)}
    large = np.zeros((600, 600, 1))
    x, y, width, height = np.transpose([images.random_sized_box(large, 8, (0.1, 0.4), (0.5, 2)) for _ in range(500)])
    assert np.maximum(x + width, y + height).max() <= 600
    np.testing.assert_allclose(np.quantile(width * height / 600**2, [0, 0.5, 1]), [0.1, 0.25, 0.4], atol=0.02)
    np.testing.assert_allclose(np.quantile(width / height, [0, 0.5, 1]), [0.5, 1, 2], rtol=0.08)
    factors = [transforms.RandomBrightness(1.5)(ng.ones((2, 2, 3))).max().item() for _ in range(300)]
    np.testing.assert_allclose([min(factors), max(factors)], [0, 2.5], atol=0.05)


@pytest.mark.parametrize("version", ["1.9", "2.0"])
def test_compose_hands_functions_the_arrays_of_the_dialect(version, mxnet_version):
    mxnet_version(version)
    photo = mx.image.imresize(PHOTO, 9, 6)
    assert type(photo) is {"1.9": mx.nd.NDArray, "2.0": mx.np.ndarray}[version]
    steps = mx_transforms.Compose([mx.image.CastAug(), lambda x: x.as_in_context(mx.cpu()), mx_transforms.ToTensor()])
    assert type(steps(photo)) is type(photo)
    assert_close(steps(photo), TENSOR / 255)
    assert (len(steps), type(steps[-1])) == (3, mx_transforms.ToTensor)
    assert_close(steps[:2](photo), FLOATS)


def test_crops_return_their_boxes():
    photo = nd(PHOTO)
    middle, box = mx.image.center_crop(photo, (4, 3))
    assert (box, type(box)) == ((2, 1, 4, 3), tuple)
    assert_same(middle, PHOTO[1:4, 2:6])
    part, (x, y, width, height) = mx.image.random_crop(photo, (4, 3))
    assert_same(part, PHOTO[y : y + 3, x : x + 4])
    part, (x, y, width, height) = mx.image.random_size_crop(photo, (4, 3), 0.2, (0.5, 2), interp=1)
    assert_same(part, images.resize(PHOTO[y : y + height, x : x + width], (4, 3)).asnumpy())
    assert_same(mx.image.fixed_crop(photo, 7, 1, 5, 2), PHOTO[1:3, 7:])
    assert mx.image.scale_down((640, 480), (720, 120)) == (640, 106)
    assert mx.image.resize_short(photo, 5).shape == (5, 7, 3)


def test_borders_follow_the_codes_of_opencv():
    widths = ((1, 2), (3, 0), (0, 0))
    for code, mode in enumerate(["constant", "edge", "symmetric", "wrap", "reflect"]):
        assert_same(mx.image.copyMakeBorder(nd(PHOTO), 1, 2, 3, 0, type=code), np.pad(PHOTO, widths, mode))
    framed = mx.image.copyMakeBorder(nd(PHOTO), 1, 0, 0, 0, values=(7, 300))
    assert_same(framed, np.concatenate([np.uint8([[[7, 255, 0]] * 9]), PHOTO]))


def test_augmenters_prepare_an_image_and_describe_themselves():
    mean = np.array([1.0, 2, 3])
    steps = mx.image.CreateAugmenter((3, 3, 4), mean=mean, std=True)
    assert_close(mx.image.SequentialAug(steps)(nd(PHOTO)), (PHOTO[1:4, 2:6] - mean) / [58.395, 57.12, 57.375])
    assert json.loads(steps[-1].dumps()) == ["colornormalizeaug", {"mean": [1, 2, 3], "std": [58.395, 57.12, 57.375]}]
    assert_close(mx.image.RandomGrayAug(1)(nd(FLOATS)), (FLOATS @ [0.21, 0.72, 0.07])[..., None].repeat(3, -1))
    tinted = mx.image.HueJitterAug(0.5)(nd(FLOATS)).asnumpy()
    np.testing.assert_allclose(tinted @ [0.299, 0.587, 0.114], GREY[..., 0], atol=0.3)

    every = mx.image.CreateAugmenter((3, 3, 4), 5, True, True, True, True, True, 0.1, 0.1, 0.1, 0.1, 0.1, 0.5)
    assert len(every) == 9
    results = []
    for seed in (0, 0, 1):
        ng.random.seed(seed)
        results.append(mx.image.SequentialAug(every)(nd(PHOTO)).asnumpy().tolist())
    assert results[0] == results[1] != results[2]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mx.nd.image.to_tensor(nd(PHOTO[0])), r"to_tensor: expected an image .* got shape \(9, 3\)"),
        (lambda: mx.nd.image.normalize(nd(FLOATS), (1, 2, 3)), "mean has 3 entries, but .* 6 channels"),
        (lambda: mx.nd.image.crop(nd(PHOTO), 5, 0, 5, 2), "not within an image of width 9"),
        (lambda: mx.nd.image.resize(nd(PHOTO), (4, 0)), "positive integer"),
        (lambda: mx.nd.image.resize(nd(PHOTO), 4, interp=7), "interpolation must be"),
        (lambda: mx.nd.image.random_hue(nd(TENSOR), 0, 1), "1 or 3 channels"),
        (lambda: mx.image.imrotate(nd(PHOTO), 10), "expected floats"),
        (lambda: mx.image.imrotate(nd(TENSOR), [10, 20]), "do not match"),
        (lambda: mx.image.imrotate(nd(TENSOR), 10, True, True), "exclude each other"),
        (lambda: mx.image.HorizontalFlipAug(2)(nd(PHOTO)), "between 0 and 1"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(mx.MXNetError, match=message):
        call()
