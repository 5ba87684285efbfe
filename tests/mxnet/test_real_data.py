"""Records and iterators beside the real MXNet 1.9.1: one program runs on both, over files that either wrote."""

import struct

import numpy as np
import pytest
from mxnet_bytes import RECORDIO_MAGIC as MAGIC
from real_mxnet import in_real_mxnet

from numbagrad import mxnet as mx

pytestmark = pytest.mark.peers

RAW = [b"", b"a", MAGIC, MAGIC * 3, b"abcd" + MAGIC + b"e", b"a" + MAGIC + b"bcd", b"abcd" + MAGIC, bytes(range(256))]
WRITE = f"""
raw = mx.recordio.MXIndexedRecordIO(prefix + "raw.idx", prefix + "raw.rec", "w")
for key, record in enumerate({RAW!r}):
    raw.write_idx(7 * key, record)
raw.write_idx(99, mx.recordio.pack((0, [1.5, 2], 3, 4), b"x"))
raw.write_idx(98, mx.recordio.pack((5, 2.5, 3, 4), b"y"))
raw.close()
"""
RECORDS = "mx.io.ImageRecordIter, path_imgrec='images.rec', batch_size=4, preprocess_threads=1"
SMALL = f"{RECORDS}, data_shape=(3, 16, 18)"
INDEXED = "mx.image.ImageIter, 4, (3, 16, 18), path_imgrec='images.rec', path_imgidx='images.idx'"
CSV = "mx.io.CSVIter, data_csv='data.csv', data_shape=(2, 2), batch_size=3"
MNIST = "mx.io.MNISTIter, image='pixels', label='digits', batch_size=3, shuffle=False"
ARRAYS = "mx.io.NDArrayIter, numpy.arange(20).reshape(10, 2), numpy.arange(10), 4"
# The arguments of `epochs`, and by how much pixels may differ: OpenCV filters in fixed point.
CASES = {
    SMALL: 0,
    f"{SMALL}, mean_r=123, mean_g=117, mean_b=104, std_r=58, std_g=57, std_b=56, scale=2, mirror=True": 1e-5,
    f"{SMALL}, mean_img=prefix + 'mean.bin', mirror=True": 1e-4,
    f"{SMALL}, mean_img='real-mean.bin', scale=0.5, mirror='true'": 1e-4,
    f"{SMALL}, dtype='uint8', mean_r=9": 0,
    f"{SMALL}, dtype='int8', mean_r=100.5, mean_g=7": 0,
    f"{SMALL}, path_imglist='images.lst', label_width=2": 0,
    f"{SMALL}, pad=5, fill_value=7, min_crop_size=26, max_crop_size=26": 1,
    f"{SMALL}, rotate=30": 4,  # at the edge, as OpenCV places samples to a 32nd of a pixel
    f"{SMALL}, rotate_list='-20', min_random_scale=1.25, max_random_scale=1.25": 1,
    f"{SMALL}, rotate=10, min_aspect_ratio=1.2, max_aspect_ratio=1.2, max_img_size=22": 1,
    **{f"{SMALL}, resize=19, inter_method={method}": 1 for method in (0, 1, 2, 3, 4, 9)},
    f"{RECORDS}, data_shape=(3, 40, 30)": 1,
    f"{RECORDS}, data_shape=(1, 16, 18)": 1,
    f"{RECORDS.replace('images.rec', 'alpha.rec')}, data_shape=(4, 16, 18), mean_a=3": 0,
    f"{RECORDS.replace('images.rec', 'photos.rec')}, data_shape=(3, 16, 18), label_width=3": 0,
    **{f"{SMALL}, num_parts=3, part_index={k}": 0 for k in range(3)},
    **{f"{SMALL}, num_parts=3, part_index={k}, path_imgidx='images.idx'": 0 for k in range(3)},
    "mx.io.ImageRecordUInt8Iter, path_imgrec='images.rec;images.rec', batch_size=4, data_shape='(3,8,8)'": 0,
    **{f"{INDEXED}, last_batch_handle={mode!r}": 0 for mode in ("pad", "discard", "roll_over")},
    f"{INDEXED}, shuffle=True, mean=True, std=True": 1e-5,
    f"{INDEXED}, num_parts=3, part_index=1, path_imglist='images.lst', label_width=2": 0,
    "mx.image.ImageIter, 4, (3, 16, 18), 2, path_imglist='images.lst', path_root='.', resize=20": 1,
    "mx.image.ImageIter, 4, (3, 16, 18), path_imgrec='images.rec'": 0,
    "mx.image.ImageDetIter, 4, (3, 16, 18), path_imglist='boxes.lst', path_root='.'": 1,
    CSV: 0,
    f"{CSV}, label_csv='data.csv', label_shape=(4,), dtype='int32'": 0,
    MNIST: 0,
    f"{MNIST}, flat=True, num_parts=3, part_index=2": 0,
    **{f"{ARRAYS}, True, {mode!r}": 0 for mode in ("pad", "discard", "roll_over")},
    "mx.io.PrefetchingIter, [mx.io.ResizeIter(mx.io.NDArrayIter(numpy.arange(5), numpy.arange(5), 2), 4)]": 0,
}
READ = f"""
import random

def epochs(kind, *arguments, **options):
    random.seed(1), numpy.random.seed(1)
    batches, found = kind(*arguments, **options), []
    described = [(each[0], tuple(each[1])) for each in batches.provide_data + batches.provide_label]
    for _ in range(3):
        found += [(b.data[0].asnumpy(), b.label[0].asnumpy(), b.pad) for b in batches]
        batches.reset()
    return [numpy.array(each) for each in (*zip(*found), repr(described))]

for number, case in enumerate({list(CASES)!r}):
    numpy.savez(f"{{prefix}}{{number}}.npz", *eval(f"epochs({{case}})"))
"""
RANDOM = [
    "rand_crop=True, rand_mirror=True, pad=4",
    "random_resized_crop=True, min_random_area=0.1, min_aspect_ratio=0.5, max_aspect_ratio=2",
    "max_rotate_angle=40, max_shear_ratio=0.5, max_aspect_ratio=0.3, min_random_scale=0.7, fill_value=0",
    "min_crop_size=8, max_crop_size=20, rand_crop=True",
    "brightness=0.4, contrast=0.4",
    "saturation=0.8",
    "random_h=36, random_s=50, random_l=50",
    "pca_noise=0.3",
    "max_random_contrast=0.3, max_random_illumination=30, mean_r=100",
]
DRAW = f"""
for number, options in enumerate({RANDOM!r}):
    options = eval(f"dict({{options}})")
    batches = mx.io.ImageRecordIter(path_imgrec="same.rec", batch_size=500, data_shape=(3, 16, 18), **options)
    numpy.save(f"{{prefix}}drawn{{number}}.npy", batches.next().data[0].asnumpy())
"""
IMAGES = """
image = numpy.load("image.npy")
kinds = [(image, ".png"), (image[..., :3], ".png"), (image[..., 0], ".png")]
kinds += [(image[..., 0] * numpy.uint16(257), ".png")]
kinds += [(image[..., :3], ".jpg"), (image[..., 0], ".JPEG"), (image[..., :3] * 1.3, ".png")]
for number, (pixels, suffix) in enumerate(kinds):
    with open(f"{prefix}packed{number}", "wb") as file:
        file.write(mx.recordio.pack_img((0, 1, 2, 3), pixels, 9 if suffix == ".png" else 80, suffix))
"""
UNPACK = """
for number in range(len(kinds)):
    for writer in ("our-", "real-"):
        with open(f"{writer}packed{number}", "rb") as file:
            record = file.read()
        numpy.savez(f"{prefix}{writer}{number}.npz", *(mx.recordio.unpack_img(record, flag)[1] for flag in (-1, 1, 0)))
"""


def write_inputs(folder):
    rng, pack_img = np.random.default_rng(0), mx.recordio.pack_img
    files = {
        name: mx.recordio.MXIndexedRecordIO(folder / f"{name}.idx", folder / f"{name}.rec", "w")
        for name in ("images", "alpha", "photos")
    }
    for k in range(22):
        y, x, channel = np.ogrid[: 24 + k % 5, : 30 - k % 7, :4]
        image = (128 + 100 * np.sin(x / 9 + y / (7 + k) + channel + k) + rng.integers(3, size=y.shape)).astype("uint8")
        files["images"].write_idx(k, record := pack_img((0, k, k, 0), image[..., :3], 3, ".png"))
        files["alpha"].write_idx(k, pack_img((0, k, k, 0), image, 3, ".png"))
        files["photos"].write_idx(k, pack_img((0, [k, 1, 2], k, 0), image[..., :3]))
        (folder / f"{k} .png").write_bytes(mx.recordio.unpack(record)[1])
    np.save(folder / "image.npy", image)
    same = mx.recordio.MXRecordIO(folder / "same.rec", "w")
    for _ in range(500):
        same.write(record)
    (folder / "images.lst").write_text("".join(f"{k}\t{k / 2}\t{-k}\t{k} .png\n" for k in range(22)))
    boxes = ["\t".join(map(str, [k, 3, 5, 9, *[k, 0.1, 0.2, 0.5, 0.9] * (1 + k % 3), f"{k} .png"])) for k in range(6)]
    (folder / "boxes.lst").write_text("\n".join(boxes))
    np.savetxt(folder / "data.csv", np.arange(28).reshape(7, 4), "%d", ",")
    (folder / "pixels").write_bytes(struct.pack(">4I", 0x803, 11, 2, 3) + bytes(range(190, 256)))
    (folder / "digits").write_bytes(struct.pack(">2I", 0x801, 11) + bytes(range(11)))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    write_inputs(folder := tmp_path_factory.mktemp("data"))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        exec(WRITE + IMAGES, names := {"prefix": "our-", "mx": mx, "numpy": np})
        in_real_mxnet(f"prefix = 'real-'\n{WRITE}{IMAGES}{UNPACK}{READ}{DRAW}")
        exec(UNPACK + READ + DRAW, names)
    return folder


def test_both_write_the_same_records(folder):
    for suffix in ("rec", "idx"):
        assert (folder / f"our-raw.{suffix}").read_bytes() == (folder / f"real-raw.{suffix}").read_bytes()
    assert list(mx.gluon.data.RecordFileDataset(folder / "real-raw.rec"))[:-2] == RAW


@pytest.mark.parametrize("case", CASES)
def test_three_epochs_are_the_same(folder, case):
    ours, real = (dict(np.load(folder / f"{who}-{list(CASES).index(case)}.npz")) for who in ("our", "real"))
    np.testing.assert_allclose(ours.pop("arr_0"), real["arr_0"], 0, CASES[case], strict=True)
    if case.startswith("mx.io.ImageRecord"):  # MXNet reuses its buffers, and with them the `pad` of an earlier batch
        first_epoch = len(ours["arr_2"]) // 3
        ours["arr_2"], real["arr_2"] = ours["arr_2"][:first_epoch], real["arr_2"][:first_epoch]
    for name, found in ours.items():
        np.testing.assert_array_equal(found, real[name], strict=True)


@pytest.mark.parametrize("number", range(7))
def test_each_unpacks_the_images_that_the_other_packed(folder, number):
    want = np.load(folder / f"real-real-{number}.npz")
    for pair in ("our-real", "real-our"):
        found = np.load(folder / f"{pair}-{number}.npz")
        for flag, tolerance in (("arr_0", 0), ("arr_1", 0), ("arr_2", 1)):  # grey is rounded differently
            assert found[flag].dtype == want[flag].dtype
            np.testing.assert_allclose(found[flag].astype(int), want[flag].astype(int), 0, tolerance, strict=True)


@pytest.mark.parametrize("options", RANDOM)
def test_random_augmentation_has_the_same_mean_and_spread(folder, options):
    ours, real = (np.load(folder / f"{who}-drawn{RANDOM.index(options)}.npy") for who in ("our", "real"))
    spread = real.std(axis=0).mean()
    assert spread > 3
    assert np.abs(ours.mean(axis=0) - real.mean(axis=0)).mean() < 0.2 * spread
    assert np.abs(ours.std(axis=0) - real.std(axis=0)).mean() < 0.2 * spread
