"""What comes back from a DataLoader's workers: batches, and exceptions."""

import dataclasses
import errno
import json
import multiprocessing
import os
import signal
import subprocess
import threading
import traceback
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support import generator, linux_only

import numbagrad as ng
from numbagrad import mxnet as mx
from numbagrad.gluon import data
from numbagrad.gluon.data.workers import processes
from numbagrad.mxnet.gluon.data import toolkits

pytestmark = linux_only

WAYS = {"here": {}, "threads": {"num_workers": 2, "thread_pool": True}, "processes": {"num_workers": 2}}
each_way = pytest.mark.parametrize("options", WAYS.values(), ids=WAYS)


def loader_of(sample, length=6, batch_size=1, **options):
    return data.DataLoader(data.SimpleDataset(range(length)).transform(sample), batch_size, **options)


def picture(index):
    return np.full((3, 64, 64), index, "float32")


def fail_at_three(fail, index):
    return fail() if index == 3 else index


def throw(error):
    raise error


def raised_by(fail, **options):
    try:
        list(loader_of(partial(fail_at_three, fail), **options or WAYS["processes"]))
    except BaseException as error:
        return error
    pytest.fail("the epoch ended")


# Batches


@pytest.fixture(params=["file", "pipe"])
def route(request, monkeypatch):
    if request.param == "pipe":
        monkeypatch.setattr(processes, "_file_in_memory", lambda: -1)


def described(batch):
    if isinstance(batch, dict):
        return {key: described(value) for key, value in batch.items()}
    if isinstance(batch, list | tuple):
        return type(batch), [described(each) for each in batch]
    if isinstance(batch, ng.Array | np.ndarray):
        return type(batch), batch.dtype, batch.shape, np.asarray(batch).tobytes()
    return batch


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("loader", [data.DataLoader, mx.gluon.data.DataLoader])
def test_batches_are_those_made_without_workers(loader):
    values = generator(0).normal(size=(7, 150, 120))

    def sample(k):
        layouts = {"strided": values[k].T[::-1], "array": ng.asarray(values[k]), "empty": np.zeros((0, 2))}
        mixed = values[k].astype("float32" if k % 2 else "float64")
        return layouts, values[k] > 0, values[k].astype(ng.bfloat16), mixed, values[k, 0], k, 0.5

    cases = [
        (data.SimpleDataset(range(7)).transform(sample), None),
        (data.SimpleDataset(range(7)).transform(sample), list),
        (data.ArrayDataset(values, np.arange(7)), None),
        (data.SimpleDataset([values[: k + 1] for k in range(7)]), list),  # each is larger than the last
        (data.SimpleDataset([np.array(["text"] * 5000), ng.asarray(2.0), b"bytes" * 50_000]), list),
    ]
    for dataset, join in cases:
        here, there = (list(loader(dataset, 2, batchify_fn=join, num_workers=n)) for n in (0, 1))
        assert described(there) == described(here)


def test_samples_of_different_shapes_are_refused_by_a_worker_too():
    with pytest.raises(ValueError, match="cannot stack samples of the shapes"):
        list(loader_of(lambda k: np.zeros((100, 100 + k)), batch_size=2, num_workers=1))


def test_large_arrays_do_not_take_the_pipe(monkeypatch):
    monkeypatch.setattr("multiprocessing.connection.Connection.recv_bytes_into", lambda *_: pytest.fail("piped"))
    assert [np.asarray(x).max() for x in loader_of(picture, num_workers=2)] == list(range(6))


def resources():
    return len(os.listdir("/proc/self/fd")), len(Path("/proc/self/maps").read_text().splitlines())


def test_kept_batches_stay_valid_and_writable_and_hold_no_descriptors_or_maps():
    descriptors, maps = resources()
    kept = list(loader_of(lambda k: np.full(2048, k), 1000, num_workers=2))
    frozen = np.broadcast_to(np.arange(4096), (2, 4096))
    assert next(iter(loader_of(lambda k: frozen, batchify_fn=list, num_workers=1)))[0].flags.writeable
    assert resources()[0] <= descriptors
    assert resources()[1] < maps + 100
    for number, batch in enumerate(map(np.asarray, kept)):
        assert (batch == number).all()
        batch[...] = -1


@pytest.mark.parametrize("prefetch", [0, 1, 10**9])
def test_any_amount_of_prefetching(prefetch):
    jobs = [list(range(k, k + 30_000)) for k in range(5)]  # each more than a pipe holds
    loader = data.DataLoader(np.arange(40_000), batch_sampler=jobs, batchify_fn=sum, num_workers=2, prefetch=prefetch)
    assert list(loader) == [sum(job) for job in jobs]


@each_way
def test_a_sampler_may_refill_one_list(options):
    def refilled(indices):
        for indices[0] in range(6):
            yield indices

    assert list(data.DataLoader(range(6), batch_sampler=refilled([0]), batchify_fn=sum, **options)) == list(range(6))


def noisy_picture(index):
    if index == 4:
        raise TwoArguments("a.png", "no label")
    return picture(index) + np.random.rand()


def test_spawned_workers_make_the_same_batches_and_errors(monkeypatch):
    def epoch():
        ng.random.seed(1)
        batches = iter(loader_of(noisy_picture, batch_size=2, num_workers=1))
        made = [next(batches), next(batches)]
        with pytest.raises(TwoArguments, match="no label"):
            next(batches)
        return described(made)

    forked = epoch()
    monkeypatch.setattr(processes, "START_METHOD", "spawn")
    monkeypatch.syspath_prepend(Path(__file__).parents[__name__.count(".")])
    assert epoch() == forked


def test_a_sample_may_start_processes_and_loaders():
    def sample(index):
        with multiprocessing.get_context("fork").Pool(1) as pool:
            return pool.apply(abs, (-index,)) + sum(loader_of(int, 3, batchify_fn=sum, num_workers=1))

    assert list(loader_of(sample, 2, batchify_fn=sum, num_workers=1)) == [3, 4]


# Exceptions


class TwoArguments(Exception):
    def __init__(self, name, reason):
        super().__init__(f"{name}: {reason}")
        self.name = name


class Keywords(OSError):
    def __init__(self, *, path):
        super().__init__(errno.EIO, "unreadable", path)


class Slotted(ValueError):
    __slots__ = ("row",)

    def __new__(cls, row, column):
        return super().__new__(cls)

    def __init__(self, row, column):
        self.row = row

    def __str__(self):
        return f"row {self.row}"


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    row: int


def local_class():
    class Local(KeyError):
        pass

    return Local


LOCAL, ITS_TWIN = local_class(), local_class()
FAILURES = {
    "two arguments": lambda: throw(TwoArguments("a.png", "no label")),
    "keywords": lambda: throw(Keywords(path="a.png")),
    "slots": lambda: throw(Slotted(3, 4)),
    "frozen": lambda: throw(Frozen(3)),
    "local": lambda: throw(LOCAL("key")),
    "its twin": lambda: throw(ITS_TWIN("key")),
    "exit": lambda: throw(SystemExit(3)),
    "interrupt": lambda: throw(KeyboardInterrupt()),
    "timeout": lambda: throw(TimeoutError("of the sample's own")),
    "pipe": lambda: throw(BrokenPipeError("of the sample's own")),
    "group": lambda: throw(ExceptionGroup("both", [TwoArguments("a", "b"), LOCAL(1)])),
    "process": lambda: throw(subprocess.CalledProcessError(returncode=2, cmd="convert")),
    "file": lambda: Path("/no/such/file").read_bytes(),
    "unicode": lambda: b"\xff".decode(),
    "json": lambda: json.loads("{"),
    "syntax": lambda: compile("1 +", "labels.py", "eval"),
    "attribute": lambda: threading.Lock().label,
    "memory": lambda: np.empty(1 << 60, "uint8"),
}


@pytest.mark.parametrize("fail", FAILURES.values(), ids=FAILURES)
def test_an_exception_arrives_as_itself(fail):
    def facts(error):
        fields = [getattr(error, name, None) for name in ("errno", "filename", "code", "row", "lineno", "name")]
        places = [(each.name, each.line) for each in traceback.extract_tb(error.__traceback__)]
        start = [name for name, _ in places].index("fail_at_three")
        return type(error), repr(error.args), str(error), vars(error), fields, places[start:]

    assert facts(raised_by(fail)) == facts(raised_by(fail, num_workers=0))


def test_causes_and_notes_arrive_too():
    def fail():
        try:
            throw(TwoArguments("a.png", "no label"))
        except TwoArguments as cause:
            cause.effect = error = ValueError("bad sample")
            error.add_note("in shard 2")
            raise error from cause

    error = raised_by(fail)
    assert (type(error.__cause__), error.__cause__.effect, error.__notes__) == (TwoArguments, error, ["in shard 2"])
    assert "in throw\n    raise error\n" in "".join(traceback.format_exception(error.__cause__))


def test_a_class_that_only_the_worker_has_is_imitated():
    def fail():
        class Late(KeyError):
            def __str__(self):
                return "no label"

        raise Late("key")

    error = raised_by(fail)
    assert (type(error).__name__, type(error).__bases__, error.args) == ("Late", (KeyError,), ("key",))
    assert error.__notes__ == ["In the DataLoader worker, its message was: no label"]


def test_what_cannot_be_pickled_is_named():
    def fail():
        error = TwoArguments("a.png", "no label")
        error.lock = threading.Lock()
        raise error

    error = raised_by(fail)
    assert (type(error), str(error), error.name) == (TwoArguments, "a.png: no label", "a.png")
    assert "cannot be pickled to leave the DataLoader worker: lock" in error.__notes__[0]
    with pytest.raises(TypeError, match=r"a batch cannot be pickled.*lock"):
        list(loader_of(lambda k: threading.Lock(), batchify_fn=list, num_workers=1))
    with pytest.raises(TypeError, match="batch cannot be unpickled"):
        list(loader_of(lambda k: TwoArguments("a", "b"), batchify_fn=list, num_workers=1))


@each_way
def test_stop_iteration_does_not_end_an_epoch(options):
    error = raised_by(lambda: next(iter(())), **{"num_workers": 0, **options})
    assert (type(error), type(error.__cause__)) == (RuntimeError, StopIteration)
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(loader_of(int, batchify_fn=lambda samples: next(iter(())), **options))


@each_way
def test_an_epoch_goes_on_after_a_batch_that_failed(options):
    batches = iter(loader_of(partial(fail_at_three, lambda: 1 / 0), batchify_fn=sum, **options))
    assert [next(batches) for _ in range(3)] == [0, 1, 2]
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert list(batches) == [4, 5]


@pytest.mark.parametrize(("error", "seen"), [(IndexError, IndexError), (StopIteration, RuntimeError)])
def test_a_transforms_error_does_not_end_a_data_set(error, seen):
    with pytest.raises(seen):
        list(data.SimpleDataset(range(6)).transform(partial(fail_at_three, lambda: throw(error))))


def test_a_data_set_without_a_length_ends_at_an_index_error():
    class Letters(data.Dataset):
        def __getitem__(self, index):
            return "abc"[index]

    assert "".join(iter(Letters().transform(str.upper))) == "ABC"


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
@pytest.mark.parametrize(("error", "seen"), [(TwoArguments("a", "b"), TwoArguments), (StopIteration(), RuntimeError)])
def test_the_toolkits_loaders_lose_no_exception(error, seen):
    dataset = data.SimpleDataset(range(6)).transform(partial(fail_at_three, lambda: throw(error)))
    with multiprocessing.get_context("fork").Pool(1, toolkits._worker_initializer, (dataset,)) as pool:
        batches = toolkits._MultiWorkerIter(pool, list, [[2], [3], [4]])
        with pytest.raises(seen):
            list(batches)


@pytest.mark.parametrize(
    ("die", "message"),
    [
        (lambda: os._exit(7), "with exit code 7"),
        (lambda: signal.raise_signal(signal.SIGTERM), "of signal SIGTERM"),
        (lambda: signal.raise_signal(signal.SIGKILL), "of signal SIGKILL"),
    ],
)
def test_a_death_is_reported_with_its_cause(die, message, monkeypatch):
    monkeypatch.setattr(processes, "_kills_for_memory", lambda: 5)
    assert str(raised_by(die)) == f"a DataLoader worker died {message}"


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_death_is_seen_though_the_workers_child_holds_its_pipe():
    reading, writing = os.pipe()

    def die():
        if not os.fork():
            os.close(writing)
            os.read(reading, 1)  # until the test is over
        os._exit(7)

    with open(reading), open(writing, "w"):
        assert "exit code 7" in str(raised_by(die))


def test_memory_is_blamed_if_the_system_has_killed_for_it(monkeypatch):
    monkeypatch.setattr(processes, "_kills_for_memory", iter(range(9)).__next__)
    assert "lack of memory" in str(raised_by(lambda: signal.raise_signal(signal.SIGKILL)))
    assert "memory" not in str(raised_by(lambda: signal.raise_signal(signal.SIGTERM)))


@pytest.mark.parametrize("options", WAYS.values(), ids=WAYS)
def test_a_sampler_may_refill_one_array_or_give_masks(options):
    rows, indices = np.arange(4.0)[:, None] * np.ones(5000), np.zeros(2, int)

    def batches():
        for start in (0, 2):
            indices[:] = start, start + 1
            yield indices
        yield np.array([True, False, False, True])

    loader = data.DataLoader(data.ArrayDataset(rows), batch_sampler=batches(), **options)
    assert [batch[:, 0].tolist() for batch in loader] == [[0, 1], [2, 3], [0, 3]]


def test_one_thread_stays_one_after_an_exception():
    threads = set()

    def sample(index):
        threads.add(threading.current_thread())
        return 1 // (index - 1)

    batches = iter(loader_of(sample, batchify_fn=sum, num_workers=1, thread_pool=True))
    assert next(batches) == -1
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert (list(batches), len(threads)) == ([1, 0, 0, 0], 1)


class Noise:
    def __init__(self):
        self.generator = ng.random.default_rng(0)

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.generator.random(dtype="float64")


def test_a_generator_in_the_data_set_repeats_in_no_worker_and_no_epoch():
    def two_epochs(workers):
        ng.random.seed(0)
        loader = ng.gluon.data.DataLoader(Noise(), batch_size=1, num_workers=workers)
        return [batch.item() for _ in range(2) for batch in loader]

    assert len(set(numbers := two_epochs(2))) == 8
    assert numbers == two_epochs(1)
