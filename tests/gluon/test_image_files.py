"""Image files as cameras, scanners and scientific programs write them."""

import io
import struct
import tarfile
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps
from real_mxnet import in_real_mxnet
from support import assert_same, linux_only, run_python

import numbagrad as ng
from numbagrad import mxnet as mx
from numbagrad.gluon.data import vision
from numbagrad.gluon.data.vision import images

PHOTO = np.random.default_rng(0).integers(0, 256, (2, 3, 3), dtype=np.uint8).repeat(16, 0).repeat(16, 1)
LEVELS = np.uint8([[0, 1, 51, 100], [127, 128, 254, 255]])
HEADER = mx.recordio.IRHeader(0, 0, 0, 0)


def encoded(image, form, **options):
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(file := io.BytesIO(), form, **options)
    return file.getvalue()


def oriented(orientation, form, pixels=PHOTO, **options):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encoded(pixels, form, exif=exif, **options)


def tiff(values, order="<", compressed=False, photometric=1, bits=None, data=None):
    """One strip of grey, by the TIFF 6.0 specification: Pillow writes few of these kinds."""
    data = data or values.astype(values.dtype.newbyteorder(order)).tobytes()
    data = zlib.compress(data) if compressed else data
    tags = {256: values.shape[1], 257: len(values), 258: bits or 8 * values.itemsize, 259: 8 if compressed else 1}
    tags |= {262: photometric, 273: 134, 277: 1, 278: len(values), 279: len(data)}
    tags[339] = "uif".index(values.dtype.kind) + 1
    entries = b"".join(struct.pack(f"{order}HHIH2x", tag, 3, 1, value) for tag, value in tags.items())
    return (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, 10) + entries + bytes(4) + data


def assert_grey(data, want=LEVELS):
    assert_same(images.decode(data, 0), want[..., None])
    assert_same(images.decode(data), want[..., None].repeat(3, -1))


def unpacked(data, iscolor):
    return ng.asarray(mx.recordio.unpack_img(mx.recordio.pack(HEADER, data), iscolor)[1])


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_exif_turns_an_image_once(form, orientation):
    stored = Image.open(io.BytesIO(encoded(PHOTO, form)))
    stored.getexif()[0x0112] = orientation
    want = np.asarray(ImageOps.exif_transpose(stored))
    assert want.shape == ((32, 48, 3) if orientation < 5 else (48, 32, 3))
    assert_same(images.decode(oriented(orientation, form)), want)
    assert_same(images.decode(oriented(orientation, form), to_rgb=False), want[..., ::-1])


def test_grey_deep_and_compressed_images_are_turned_too():
    want = np.rot90(LEVELS, -1)
    assert_grey(oriented(6, "PNG", LEVELS.astype("uint16") * 257), want)
    assert_grey(oriented(6, "TIFF", LEVELS / np.float32(255)), want)
    assert_grey(oriented(6, "TIFF", LEVELS, compression="tiff_lzw"), want)
    assert images.decode(oriented(6, "JPEG"), 0).shape == (48, 32, 1)


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP"])
def test_damaged_exif_does_not_lose_the_image(form):
    want = images.decode(encoded(PHOTO, form)).asnumpy()
    start = b"Exif\0\0II*\0\x08\0\0\0"
    for exif in (b"Exif\0\0nonsense", b"Exif\0\0II*\0", start + b"\x09\0\x12"):
        assert_same(images.decode(encoded(PHOTO, form, exif=exif)), want)
    for orientation in (0, 9):
        assert_same(images.decode(oriented(orientation, form)), want)
    # The orientation is sound, but the resolution is text, which Pillow could not write back.
    exif = start + struct.pack("<HHHIIHHI4sI", 2, 0x0112, 3, 1, 3, 0x011A, 2, 4, b"bad", 0)
    assert_same(images.decode(encoded(PHOTO, form, exif=exif)), want[::-1, ::-1])


@pytest.mark.parametrize(("order", "compressed"), [("<", False), (">", False), ("<", True)])
@pytest.mark.parametrize(("dtype", "white"), [("uint16", 65535), ("int16", 255), ("int32", 255), ("float32", 1)])
def test_deep_tiffs(dtype, white, order, compressed):
    values = (LEVELS * (white / 255)).astype(dtype)
    data = tiff(values, order, compressed)
    assert_grey(data)
    assert_same(unpacked(data, -1), values)


def test_compressed_big_endian_tiffs_are_read_only_where_pillow_reads_them_rightly():
    assert_grey(tiff(LEVELS.astype("uint16") << 8, ">", compressed=True))
    for dtype in ("int16", "int32", "float32"):
        with pytest.raises(ValueError, match="byte order; save it uncompressed"):
            images.decode(tiff(np.ones((2, 2), dtype), ">", compressed=True))


def test_other_deep_files():
    wide = LEVELS.astype("uint16") * 256 + 77
    assert_grey(encoded(wide, "PNG"))
    assert_grey(encoded(wide, "JPEG2000"))
    assert_grey(tiff(LEVELS.astype("uint32")))
    assert_grey(tiff(np.int8([[0, 127]])), np.uint8([[0, 127]]))
    assert_grey(tiff(65535 - wide, photometric=0))
    assert_grey(tiff(1 - LEVELS / np.float32(255), photometric=0))
    assert_grey(tiff(np.zeros((1, 2), "uint16"), bits=12, data=bytes.fromhex("fff800")), np.uint8([[255, 128]]))
    for dtype in ("uint16", "int32", "float32"):
        assert_grey(tiff(np.zeros((2, 2), dtype)), np.zeros((2, 2), "uint8"))


@pytest.mark.parametrize("maxval", [5, 255, 1000, 4095, 65535])
def test_pgm_spans_its_maxval(maxval):
    values = np.arange(6) * maxval // 5
    binary = b"P5 6 1 %d\n" % maxval + values.astype(">u2" if maxval > 255 else "u1").tobytes()
    for data in (binary, f"P2 6 1 {maxval} {' '.join(map(str, values))}\n".encode()):
        assert_grey(data, np.uint8([[0, 51, 102, 153, 204, 255]]))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.float32([0, 200]), "float32 values run from 0.0 to 200.0"),
        (np.float32([-0.5, 1]), "from -0.5 to 1.0"),
        (np.float32([np.nan, 1]), "nan"),
        (np.float32([0, 1e-4]), "black in 8 bits"),
        (np.int32([0, 70000]), "int32 values run from 0 to 70000"),
        (np.uint32([0, 2**32 - 1]), "uint32 values run from 0 to 4294967295"),
        (np.int16([-1000, 100]), "int16 values run from -1000"),
        (np.int8([-1, 100]), "int8 values run from -1"),
        (np.uint16([0, 200]), "uint16 values reach only 200"),
        (np.float64([0, 1]), "variant that Pillow does not read"),
    ],
)
def test_what_would_be_clipped_or_black_is_refused(values, message, tmp_path):
    (tmp_path / "scan.tif").write_bytes(tiff(values[None]))
    with pytest.raises(ValueError, match=rf"scan\.tif.*{message}"):
        images.read(tmp_path / "scan.tif")


def test_deep_fits_files_are_refused():
    cards = {"SIMPLE": "T", "BITPIX": 16, "NAXIS": 2, "NAXIS1": 2, "NAXIS2": 1, "BZERO": 32768}
    header = "".join(f"{key:8}= {value:>20}".ljust(80) for key, value in cards.items()) + "END"
    with pytest.raises(ValueError, match="scale of a FITS file"):
        images.decode(header.ljust(2880).encode() + bytes(2880))


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
@pytest.mark.parametrize(
    ("mode", "stored", "want"),
    [
        ("1", 1, (255, 255, 255)),
        ("LA", (90, 7), (90, 90, 90)),
        ("P", 1, (10, 200, 30)),
        ("PA", (1, 7), (10, 200, 30)),
        ("RGBA", (10, 200, 30, 7), (10, 200, 30)),
        ("CMYK", (255, 0, 55, 0), (0, 255, 200)),
        ("YCbCr", (76, 85, 255), (254, 0, 0)),
        ("LAB", (137, 128, 128), (128, 128, 128)),
    ],
)
def test_other_modes(mode, stored, want, compression):
    image = Image.new(mode, (4, 2), stored)
    if "P" in mode:
        image.putpalette([0, 0, 0, 10, 200, 30])
    data = encoded(image, "TIFF", compression=compression)
    np.testing.assert_allclose(images.decode(data).asnumpy(), np.full((2, 4, 3), want), atol=1)
    np.testing.assert_allclose(images.decode(data, 0).asnumpy(), np.dot(want, [0.299, 0.587, 0.114]), atol=1)


def test_premultiplied_colours_are_restored():
    data = encoded(Image.new("RGBA", (2, 2), (40, 20, 0, 51)), "TIFF")
    straight, premultiplied = (struct.pack("<HHIH", 338, 3, 1, kind) for kind in (2, 1))
    assert_same(images.decode(data.replace(straight, premultiplied))[0, 0], np.uint8([200, 100, 0]))


def test_a_drawing_that_is_only_transparency_is_refused():
    palette = Image.frombytes("P", (2, 1), b"\0\1")
    palette.putpalette([0] * 6)
    drawings = [encoded(np.dstack([0 * LEVELS] * colours + [LEVELS]), "PNG") for colours in (1, 3)]
    for data in (*drawings, encoded(palette, "PNG", transparency=0)):
        with pytest.raises(ValueError, match="all black but for its transparency"):
            images.decode(data)
    assert_grey(encoded(Image.new("RGBA", (4, 2), "black"), "PNG"), 0 * LEVELS)


@pytest.mark.filterwarnings("ignore:::PIL")
@pytest.mark.parametrize("form", ["JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "PPM", "SGI", "ICO"])
def test_a_damaged_file_is_read_or_named(form, tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10_000)
    data = np.frombuffer(encoded(PHOTO, form), np.uint8)
    random, messages = np.random.default_rng(0), []
    for _ in range(40):
        damaged = data[: random.integers(40, 2 * len(data))].copy()
        damaged[random.integers(40, size=2)] = random.integers(256, size=2)
        damaged.tofile(tmp_path / "photo")
        try:
            assert images.read(tmp_path / "photo").shape[2] == 3
        except ValueError as error:
            messages.append(str(error))
    assert messages
    assert all("photo' as an image: " in message for message in messages)


def test_a_bomb_is_a_bad_file_and_lack_of_memory_is_not(monkeypatch):
    for decode in (images.decode, lambda data: unpacked(data, -1)):
        with pytest.raises(ValueError, match=r"as an image: .*decompression bomb"):
            decode(b"P5 60000 60000 255\n")
    monkeypatch.setattr(ImageFile.ImageFile, "load_prepare", lambda _: bytearray(1 << 60))
    with pytest.raises(MemoryError):
        images.decode(encoded(PHOTO, "PNG"))


@linux_only
@pytest.mark.nightly
def test_a_decoder_that_lacks_memory_does_not_blame_the_file(tmp_path):
    large = Image.new("RGB", (5000, 5000), "red")  # 100 MB in Pillow, and the decoders need more
    large.save(tmp_path / "a.jpg", progressive=True)
    large.save(tmp_path / "a.tif", compression="tiff_lzw", strip_size=1 << 30)
    source = """
        import pathlib, resource, sys, pytest
        from numbagrad.gluon.data.vision import images
        images.files.image_suffixes()
        used = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (120 << 20), -1))
        for path in sys.argv[1:]:
            print(bool(pytest.raises(MemoryError, images.read, path)))
    """
    assert run_python(source, *tmp_path.iterdir()).split() == ["True", "True"]


def test_a_damaged_cifar_archive_is_named(tmp_path):
    path = tmp_path / "cifar-10-binary.tar.gz"
    (tmp_path / "photo").write_bytes(np.random.default_rng(0).bytes(30_000))
    with tarfile.open(path, "w:gz") as archive:
        archive.add(tmp_path / "photo", "cifar/test_batch.bin")
    whole = path.read_bytes()
    for contents in (whole, whole[:20_000], b"<html>"):
        path.write_bytes(contents)
        with pytest.raises(ValueError, match=r"binary\.tar\.gz is damaged; delete it"):
            vision.CIFAR10(tmp_path, train=False)


def test_mxnet_applies_exif_only_where_opencv_decodes_records():
    data = oriented(6, "PNG")
    assert_same(mx.image.imdecode(data), PHOTO)
    assert_same(unpacked(data, -1), PHOTO[..., ::-1])
    assert_same(unpacked(data, 1), np.rot90(PHOTO, -1)[..., ::-1])


def test_mxnet_reads_a_mask_of_16_bits_as_opencv_does():
    data = encoded(LEVELS.astype("uint16"), "PNG")
    assert_same(mx.image.imdecode(data, 0), 0 * LEVELS[..., None])
    assert_same(unpacked(data, -1), LEVELS.astype("uint16"))


EVERY_READER = """
import glob, os
root, found = sys.argv[1], {}
for path in sorted(glob.glob(root + "/class/*")):
    with open(path, "rb") as file:
        data = file.read()
    record, records = mx.recordio.pack(mx.recordio.IRHeader(0, 0, 0, 0), data), root + "/.one.rec"
    writer = mx.recordio.MXIndexedRecordIO(root + "/.one.idx", records, "w")
    writer.write_idx(0, record)
    writer.close()
    options = dict(path_imgrec=records, data_shape=(3, 32, 32), batch_size=1)
    folder = mx.gluon.data.vision.ImageFolderDataset(root)
    results = {
        "imread": mx.image.imread(path),
        "imdecode": mx.image.imdecode(data, 0),
        "folder": folder[folder.items.index((path, 0))][0],
        "records": mx.gluon.data.vision.ImageRecordDataset(records)[0][0],
        "ImageIter": next(mx.image.ImageIter(**options)).data[0],
        "ImageRecordIter": next(mx.io.ImageRecordIter(**options)).data[0],
        **{f"unpack_img {flag}": mx.nd.array(mx.recordio.unpack_img(record, flag)[1]) for flag in (-1, 0, 1)},
    }
    found.update({f"{os.path.basename(path)} {name}": x.asnumpy() for name, x in results.items()})
numpy.savez(sys.argv[2], **found)
"""


@pytest.mark.peers
def test_every_reader_treats_exif_as_mxnet_does(tmp_path):
    root = tmp_path / "root"
    (root / "class").mkdir(parents=True)
    for orientation in range(1, 9):
        for form in ("JPEG", "PNG"):
            (root / "class" / f"{orientation}.{form}").write_bytes(oriented(orientation, form, PHOTO[..., 0]))
    in_real_mxnet(EVERY_READER, root, tmp_path / "theirs.npz")
    run_python("import sys, numpy\nfrom numbagrad import mxnet as mx" + EVERY_READER, root, tmp_path / "ours.npz")
    with np.load(tmp_path / "theirs.npz") as theirs, np.load(tmp_path / "ours.npz") as ours:
        assert len(theirs) == 8 * 2 * 9
        for name in theirs:
            np.testing.assert_array_equal(ours[name], theirs[name], name)
