"""Record files, their indices and their data sets, against bytes written by hand."""

import multiprocessing
import os
import pickle
import struct
from multiprocessing.pool import ThreadPool

import numpy as np
import pytest
from mxnet_bytes import RECORDIO_MAGIC as MAGIC, part

from numbagrad import mxnet as mx
from numbagrad.mxnet.gluon.data import dataloader
from numbagrad.mxnet.recordio import MXIndexedRecordIO, MXRecordIO, pack, pack_img, unpack, unpack_img

ENCODINGS = {
    b"": part(b""),
    b"abcde": part(b"abcde"),
    b"a" + MAGIC + b"bcd": part(b"a" + MAGIC + b"bcd"),
    MAGIC: part(b"", 1) + part(b"", 3),
    b"abcd" + MAGIC * 2 + b"e": part(b"abcd", 1) + part(b"", 2) + part(b"e", 3),
}


@pytest.fixture
def images(tmp_path):
    writer = MXIndexedRecordIO(tmp_path / "a.idx", tmp_path / "a.rec", "w")
    for k in range(12):
        writer.write_idx(100 - k, pack_img((0, k, k, 0), np.full((2, 3, 3), [k, 50, 200], "uint8"), 1, ".png"))
    return tmp_path / "a.rec"


def test_records_are_split_at_the_magic_number_and_joined_again(tmp_path):
    writer = MXRecordIO(tmp_path / "a.rec", "w")
    for record in ENCODINGS:
        writer.write(record)
    assert (tmp_path / "a.rec").read_bytes() == b"".join(ENCODINGS.values())
    reader = MXRecordIO(tmp_path / "a.rec", "r")
    assert [reader.read() for _ in range(7)] == [*ENCODINGS, None, None]
    reader.reset()
    assert reader.read() == b""


def test_an_index_has_keys_of_any_type(tmp_path):
    paths = tmp_path / "a.idx", tmp_path / "a.rec"
    writer = MXIndexedRecordIO(*paths, "w", str)
    writer.write_idx("ç a", b"first"), writer.write_idx(5, b"second"), writer.close()
    assert paths[0].read_text("utf-8") == "ç a\t0\n5\t16\n"
    reader = MXIndexedRecordIO(*paths, "r", str)
    assert (reader.keys, reader.read_idx("ç a"), reader.read(), reader.read()) == (
        ["ç a", "5"],
        b"first",
        b"second",
        None,
    )
    reader.seek("5")
    assert reader.read() == b"second"


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        (MAGIC, "offset 12: the file ends at 16"),
        (part(b"abcdefgh")[:-1], "offset 12: a record needs 8 bytes, and 7 are left"),
        (part(b"", length=2**29 - 1), "offset 12: a record needs 536870912 bytes"),
        (b"JUNKJUNK", "offset 12: no record starts there"),
        (part(b"abcd", 1), "offset 24: the file ends at 24"),
        (part(b"abcd", 1) + part(b"a"), "offset 24: a part of kind 0 cannot continue"),
        (part(b"abcd", 3), "offset 12: a part of kind 3 cannot start"),
    ],
)
def test_damage_names_the_file_and_the_offset(tmp_path, rest, message):
    (tmp_path / "a.rec").write_bytes(part(b"good") + rest)
    reader = MXRecordIO(tmp_path / "a.rec", "r")
    assert reader.read() == b"good"
    for read in (
        reader.read,
        lambda: mx.io.ImageRecordIter(path_imgrec=reader.uri, data_shape=(3, 1, 1), batch_size=1),
    ):
        with pytest.raises(mx.MXNetError, match=f"a.rec' is truncated or damaged at {message}"):
            read()


@pytest.mark.parametrize(
    ("index", "message"),
    [
        (b"0\t0\n1\t24\n", r"a.idx', line 2.*offset 24 of .*a.rec', which has 24 bytes"),
        (b"", "a.idx' is empty"),
        (b"0\t-4\n", "line 1.*offset -4"),
        (b"0\t0\n1", "line 2.*expected a key, a tab and an offset"),
        (b"key\toffset\n", "line 1.*'key'"),
        (b"0\t8\n", r"key 0 of .*a.idx'.*a.rec' is truncated or damaged at offset 8"),
        ("0\t0\n".encode("utf-16"), "a.idx' is no text in UTF-8"),
    ],
)
def test_an_index_that_lies(tmp_path, index, message):
    (tmp_path / "a.rec").write_bytes(part(b"good") * 2), (tmp_path / "a.idx").write_bytes(index)
    with pytest.raises(mx.MXNetError, match=message):
        mx.gluon.data.RecordFileDataset(tmp_path / "a.rec")[0]


@pytest.mark.parametrize("index", ["\ufeff3\t0\r\n4\t12\r\n", "3 0\n\n4  12", '"3"\t"0"\t\r4\t12 \r\t\r'])
def test_an_index_as_editors_save_it(tmp_path, index):
    (tmp_path / "a.rec").write_bytes(part(b"one") + part(b"two")), (tmp_path / "a.idx").write_bytes(index.encode())
    assert MXIndexedRecordIO(tmp_path / "a.idx", tmp_path / "a.rec", "r").idx == {3: 0, 4: 12}


def test_labels():
    assert pack((9, 1.5, 2, 3), b"x") == struct.pack("<IfQQ", 0, 1.5, 2, 3) + b"x"
    assert unpack(pack((9, 1.5, 2, 3), b"x")) == ((0, 1.5, 2, 3), b"x")
    record = pack((0, [4, 5], 2, 3), b"x")
    assert record == struct.pack("<IfQQff", 2, 0, 2, 3, 4, 5) + b"x"
    assert (unpack(record)[0].label.tolist(), unpack(record)[1]) == ([4, 5], b"x")
    for length, message in ((23, "at least 24 bytes"), (31, "claims 2 labels")):
        with pytest.raises(ValueError, match=message):
            unpack(record[:length])


@pytest.mark.parametrize("shape", [(4, 5), (4, 5, 3), (4, 5, 4)])
def test_images_come_back_as_they_were(shape):
    image = np.random.default_rng(0).integers(256, size=shape, dtype="uint8")
    record = pack_img((0, 1, 2, 3), image, img_fmt=".png")
    np.testing.assert_array_equal(unpack_img(record)[1], image, strict=True)
    assert (unpack_img(record, 0)[1].shape, unpack_img(record, 1)[1].shape) == ((4, 5), (4, 5, 3))


def test_misuse_is_refused(images):
    reader, writer = MXRecordIO(images, "r"), MXRecordIO(images.with_name("b.rec"), "w")
    with pytest.raises(mx.MXNetError, match="not open for writing"):
        reader.write(b"")
    with pytest.raises(mx.MXNetError, match="not open for reading"):
        writer.read()
    with pytest.raises(TypeError, match="would overwrite"):
        pickle.dumps(writer)
    writer.pid = os.getpid() + 1
    with pytest.raises(mx.MXNetError, match="only the process that opened"):
        writer.write(b"")


def test_a_record_that_holds_no_image_is_named(images):
    MXIndexedRecordIO(images.with_suffix(".idx"), images, "w").write_idx(0, pack((0, 1, 2, 3), b"text"))
    for read in (
        lambda: mx.gluon.data.vision.ImageRecordDataset(images)[0],
        lambda: mx.image.ImageIter(1, (3, 2, 2), path_imgrec=images).next(),
        lambda: mx.io.ImageRecordIter(path_imgrec=images, data_shape=(3, 2, 2), batch_size=1),
    ):
        with pytest.raises(mx.MXNetError, match=r"a.rec', the record at offset 0: cannot decode"):
            read()


def assert_all_in_order(batches):
    pixels, labels = (np.concatenate([x.asnumpy() for x in field]) for field in zip(*batches, strict=True))
    assert labels.tolist() == list(range(12))
    assert pixels[:, 0, 0].tolist() == [[200, 50, k] for k in range(12)]  # packed in BGR, and read in RGB


@pytest.mark.parametrize("workers", [{}, {"num_workers": 2}, {"num_workers": 2, "thread_pool": True}])
def test_workers_share_a_data_set(images, workers):
    dataset = mx.gluon.data.vision.ImageRecordDataset(images)
    assert dataset[-1][1] == 11
    assert_all_in_order(mx.gluon.data.DataLoader(dataset, 2, **workers))


def test_a_loader_takes_all_its_arguments_by_position(images):
    dataset = mx.gluon.data.vision.ImageRecordDataset(images)
    loader = mx.gluon.data.DataLoader(dataset, 2, False, None, None, None, None, 1, True, 0, 1, True, 60, False)
    assert loader._pin_memory
    assert_all_in_order(loader)


@pytest.mark.parametrize("threads", [False, True])
def test_the_toolkits_pools_of_spawned_processes_and_of_threads(images, threads):
    dataset, indices = mx.gluon.data.vision.ImageRecordDataset(images), np.arange(12).reshape(4, 3).tolist()
    make = ThreadPool if threads else multiprocessing.get_context("spawn").Pool
    options = {"worker_fn": dataloader._thread_worker_fn, "dataset": dataset} if threads else {}
    with make(1, dataloader._worker_initializer, (dataset,)) as pool:
        batches = dataloader._MultiWorkerIter(pool, dataloader.default_mp_batchify_fn, indices, prefetch=2, **options)
        assert_all_in_order(dataloader._as_in_context(list(batches), mx.cpu_pinned()))
