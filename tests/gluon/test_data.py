"""Data sets, samplers and the DataLoader."""

import functools
import gzip
import hashlib
import http.server
import os
import struct
import threading
import time

import numpy as np
import pytest
from support import generator

import numbagrad as ng
from numbagrad.gluon import data, utils

NUMBERS = data.ArrayDataset(ng.arange(14.0).reshape(7, 2), np.arange(7, dtype="int32"))


def labels(loader):
    return [batch[1].tolist() for batch in loader]


@pytest.mark.parametrize("dataset", [NUMBERS, NUMBERS.transform_first(lambda x: x)], ids=["arrays", "samples"])
def test_last_batches(dataset):
    assert labels(data.DataLoader(dataset, 3)) == [[0, 1, 2], [3, 4, 5], [6]]
    assert labels(data.DataLoader(dataset, 3, last_batch="discard")) == [[0, 1, 2], [3, 4, 5]]
    loader = data.DataLoader(dataset, 4, last_batch="rollover")
    assert (labels(loader), len(loader), labels(loader)) == ([[0, 1, 2, 3]], 2, [[4, 5, 6, 0], [1, 2, 3, 4]])
    x, y = next(iter(data.DataLoader(dataset, 2)))
    assert (x.tolist(), x.dtype, y.dtype) == ([[0, 1], [2, 3]], "float32", "int32")


def test_views_of_a_data_set():
    numbers = data.SimpleDataset(list(range(10)))
    assert [list(numbers.shard(3, k)) for k in range(3)] == [[0, 1, 2, 3], [4, 5, 6], [7, 8, 9]]
    assert list(numbers.filter(lambda n: n % 3 == 0).take(3).transform(str, lazy=False)) == ["0", "3", "6"]
    assert list(data.IntervalSampler(5, 2)) == [0, 2, 4, 1, 3]


def test_shards_have_one_length_cover_everything_and_change_each_epoch():
    samplers = [data.ShardSampler(10, 3, index) for index in range(3)]
    first, second = ([list(sampler) for sampler in samplers] for _ in range(2))
    assert [len(part) for part in first] == [4, 4, 4]
    assert {index for part in first for index in part} == set(range(10))
    assert first != second


def test_padding_and_groups():
    join = data.batchify.Group(data.batchify.Pad(-1), data.batchify.Stack(), data.batchify.AsList())
    padded, stacked, names = join([([1, 2, 3], 0.5, "a"), ([4], 1.5, "b")])
    assert (padded.tolist(), stacked.tolist(), names) == ([[1, 2, 3], [4, -1, -1]], [0.5, 1.5], ["a", "b"])
    with pytest.raises(ValueError, match=r"shapes \[\(1,\), \(2,\)\]"):
        data.batchify.Stack()([np.ones(1), np.ones(2)])


def test_workers_keep_the_order_and_have_their_own_random_numbers():
    noisy = NUMBERS.transform(lambda x, y: (ng.random.uniform(size=1), y, os.getpid(), np.random.rand()))

    def epoch(workers):
        ng.random.seed(3)
        return [[field.tolist() for field in batch] for batch in data.DataLoader(noisy, 1, num_workers=workers)]

    one, two = epoch(1), epoch(2)
    assert [batch[1] for batch in two] == [[k] for k in range(7)]
    assert os.getpid() not in {batch[2][0] for batch in two}
    for field in (0, 3):
        assert [batch[field] for batch in one] == [batch[field] for batch in two]
        assert len({str(batch[field]) for batch in two}) == 7
    assert labels(data.DataLoader(NUMBERS, 4, num_workers=2, thread_pool=True)) == [[0, 1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize(
    ("fail", "error", "message"),
    [
        (lambda: {}["no such sample"], KeyError, "no such sample"),
        (lambda: os._exit(1), RuntimeError, "worker died"),
        (lambda: time.sleep(600), TimeoutError, "over 3 s"),
    ],
)
def test_a_failing_worker_is_an_error_not_a_hang(fail, error, message):
    with pytest.raises(error, match=message):
        list(data.DataLoader(NUMBERS.transform(lambda x, y: fail()), 2, num_workers=2, timeout=3))


def idx(array):
    return gzip.compress(struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes())


@pytest.fixture
def served(tmp_path):
    """A folder, and its address."""

    class Quiet(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    folder = tmp_path / "served"
    folder.mkdir()
    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Quiet, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield folder, f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_mnist_is_downloaded_checked_and_read(tmp_path, served, monkeypatch):
    (folder, address), pixels = served, generator(0).integers(256, size=(3, 28, 28), dtype="uint8")
    files = {"t10k-images-idx3-ubyte.gz": idx(pixels), "t10k-labels-idx1-ubyte.gz": idx(np.uint8([7, 2, 1]))}
    for name, contents in files.items():
        (folder / name).write_bytes(contents)
    monkeypatch.setattr(data.vision.MNIST, "_source", address)
    with pytest.raises(OSError, match="SHA-1"):
        data.vision.MNIST(tmp_path / "mnist", train=False)
    assert not list((tmp_path / "mnist").iterdir())
    monkeypatch.setattr(data.vision.MNIST, "_sha1s", {k: hashlib.sha1(v).hexdigest() for k, v in files.items()})
    image, label = data.vision.MNIST(tmp_path / "mnist", train=False)[1]
    assert (image.tolist(), label) == (pixels[1, ..., None].tolist(), 2)
    (tmp_path / "mnist" / "t10k-images-idx3-ubyte.gz").write_bytes(idx(pixels)[:-20])
    with pytest.raises(ValueError, match="damaged"):
        data.vision.MNIST(tmp_path / "mnist", train=False)
    with pytest.raises(OSError, match="404"):
        utils.download(address + "absent", tmp_path)


def test_cifar(tmp_path):
    records = generator(0).integers(20, size=(2, 3074), dtype="uint8")
    (tmp_path / "test.bin").write_bytes(records.tobytes())
    image, label = data.vision.CIFAR100(tmp_path, fine_label=True, train=False)[1]
    assert (image.shape, image[3, 4, 2].item(), label) == ((32, 32, 3), records[1, 2 + 2048 + 96 + 4], records[1, 1])


def test_an_array_on_disk_is_read_by_the_row():
    class OnDisk:
        dtype = np.dtype("float32")

        def __len__(self):
            return 10**12

        def __getitem__(self, index):
            return np.full(2, index, self.dtype)

        def __array__(self, *_, **__):
            raise MemoryError

    assert next(iter(data.DataLoader(data.ArrayDataset(OnDisk()), 2))).tolist() == [[0, 0], [1, 1]]
