"""The bounds of buffers, the size of the process, and arrays that are awkward or huge."""

import ctypes
import itertools
import mmap
import operator

import numpy as np
import pytest
from support import assert_same, generator, linux_only, posix_only, run_python, sample

import numbagrad as ng
from numbagrad.base import storage
from numbagrad.cpu import scans


def next_to_guard_page(data, at_end):
    """A copy of `data` that touches a page which faults on any access."""
    page, pages = mmap.PAGESIZE, data.nbytes // mmap.PAGESIZE + 3
    memory = np.frombuffer(mmap.mmap(-1, pages * page), "uint8")
    for guard in (0, pages - 1):
        assert (
            ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + guard * page), ctypes.c_size_t(page), 0)
            == 0
        )
    start = (pages - 1) * page - data.nbytes if at_end else page
    copy = memory[start : start + data.nbytes].view(data.dtype).reshape(data.shape)
    copy[...] = data
    return ng.asarray(copy)


@posix_only
@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "complex64"])
@pytest.mark.sampled(2)
def test_no_kernel_reads_or_writes_out_of_bounds(dtype):
    def work(x):
        rows = ng.array([-1, 0, -1])
        results = [
            x * x,
            x.T + x.T[::-1],
            ng.copy(x.T),
            x.sum(0),
            x.max(1),
            x.argmax(),
            x @ x.T,
            x.T @ x,
            x[rows],
            x[:, rows],
            x[x != 0],
            x[:, ::2] * 2,
            ng.cumsum(x, axis=0),
            ng.cumsum(x, axis=1),
            ng.sort(x.real),
            ng.nn.softmax(x.real),
            ng.nn.softmax(x.real, axis=0),
            *(ng.nn.conv(x[None], x[None, :, :2][[0, 0]], stride=k) for k in (1, 2)),
            ng.nn.max_pool(x.real[None], 1, 2),
        ]
        x += x
        x[rows, rows] = 1
        x.T[::-1] = x.T
        return [*results, x]

    for shape in [(1, 1), (3, 5), (7, 17), (13, 33), (2, 67)]:
        data = sample(generator(shape), shape, dtype)
        for at_end in (False, True):
            for got, want in zip(work(next_to_guard_page(data, at_end)), work(ng.array(data)), strict=True):
                assert_same(got, want.asnumpy(), ulps=0)


def test_blocks_are_aligned_reused_and_bounded(monkeypatch):
    for size in (5, 100_000, 3_000_000):
        address = ng.zeros(size)._address
        assert address % 64 == 0
        assert ng.ones(size)._address == address
    monkeypatch.setattr(storage, "_KEPT_LARGE_BYTES", 20 << 20)
    for size in range(1, 8):
        ng.zeros(size << 20)
    assert 0 < sum(memory.size for memory, _ in storage._large.values()) <= 20 << 20


def test_plans_are_bounded():
    x = ng.zeros(3000)
    for stop in range(3000):
        x[:stop] + 1
    assert len(ng.add.operator.plans) <= 1024


@pytest.mark.parametrize("shape", [(2**45,), (2**31, 2**31), (2**40, 2**40)])
def test_an_impossible_allocation(shape):
    for make in (lambda: ng.zeros(shape), ng.jit(lambda: ng.zeros(shape)), lambda: ng.ones(shape) + 1):
        with pytest.raises(MemoryError):
            make()
    assert ng.ones(3).sum().item() == 3


@pytest.mark.parametrize("prepare", [lambda f: f, ng.jit], ids=["eager", "compiled"])
@pytest.mark.parametrize("write", [operator.iadd, operator.imul, lambda a, b: a.__setitem__(..., b)])
def test_overlapping_operands_give_numpys_result(write, prepare):
    views = [lambda x: x[:-1, :-1], lambda x: x[1:, 1:], lambda x: x[:0:-1, :-1], lambda x: x[:-1, :-1].T]
    for to, source in itertools.product(views, [*views, lambda x: x[3, 1:], lambda x: x[1:, 2:3]]):
        want = sample(generator("overlap"), (200, 200))
        got = ng.array(want)
        write(to(want), source(want))
        prepare(lambda x, to=to, source=source: write(to(x), source(x)))(got)
        assert_same(got, want, ulps=0)


def test_a_long_row_is_scanned_in_pieces(monkeypatch):
    monkeypatch.setattr(scans, "_CHUNK", 7)
    x = sample(generator("pieces"), (3, 29))
    for cumsum in (ng.cumsum, ng.jit(ng.cumsum)):
        assert_same(cumsum(x, axis=1), x.cumsum(1, "float64"), "float32", ulps=0)


GROWTH = """
    import gc, pathlib
    import numbagrad as ng

    def resident():
        gc.collect()
        return int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * 4096

    def report(step, warm, count):
        for number in range(count):
            if number == warm:
                before = resident()
            step(number)
        print((resident() - before) / 1e6)
"""


@pytest.mark.nightly
@linux_only
@pytest.mark.parametrize("hybridized", [False, True])
def test_memory_is_flat_over_a_hundred_thousand_training_steps(hybridized):
    source = f"""
    from numbagrad.gluon import Trainer, nn

    net = nn.HybridSequential(nn.Dense(16, "relu"), nn.Dropout(0.1), nn.Dense(3))
    net.initialize()
    net.hybridize({hybridized})
    x, trainer = ng.random.normal(size=(8, 5)), Trainer(net.collect_params(), "adam")

    def step(number):
        with ng.autograd.record():
            loss = ng.nn.cross_entropy(net(x), x[:, :3].argmax(1))
        loss.backward()
        trainer.step(1 + number / 1e6)

    report(step, 2000, 100_000)
    """
    assert float(run_python(GROWTH + source)) < 2


@pytest.mark.nightly
@linux_only
@pytest.mark.parametrize("prepare", ["", "ng.jit"])
def test_memory_is_flat_over_ten_thousand_shapes(prepare):
    source = f"""
    gradient = {prepare}(ng.grad(lambda x: ng.nn.softmax(x @ x.T)[1:].sum()))
    report(lambda number: gradient(ng.ones((3 + number % 100, 3 + number // 100))), 4000, 14_000)
    """
    assert float(run_python(GROWTH + source)) < 5


@pytest.mark.nightly
def test_more_than_two_to_the_31_elements():
    size = 2**31 + 2**16
    x = ng.zeros(size, "int8")
    x[size - 5] = 7
    x += 1
    assert [x.sum().item(), x.argmax().item(), x[ng.array([size - 5])].item()] == [size + 7, size - 5, 8]
    assert ng.nonzero(x > 1)[0].tolist() == [size - 5]
    assert x.reshape(2**16, -1).sum(0)[-5].item() == 2**16 + 7
    assert ng.cumsum(x, dtype="int8")[-1].item() == 7
    assert (x.reshape(-1, 2**16) @ ng.ones((2**16, 2), "int8"))[-1].tolist() == [7, 7]


@linux_only
@pytest.mark.parametrize(
    "free", ["[10**7] * 4", pytest.param("[*range(30_000, 260_000, 99)]", marks=pytest.mark.nightly)]
)
@pytest.mark.nightly
def test_the_pool_gives_up_its_blocks_before_a_memory_error(free, tmp_path):
    source = f"""
        import resource, sys
        import numpy as np
        import numbagrad as ng

        @ng.differentiable
        def spread(x, count):
            return np.full(count, x[0]).cumsum()[-1]

        def wide(count, dtype="float32"):
            return ng.broadcast_to(ng.ones(1, dtype), (count,))

        ng.save(sys.argv[1], {{"x": wide(10**7)}})
        works = {{
            "small arrays": lambda count: [ng.ones(200_000) for _ in range(count // 200_000 + 1)],
            "a large one": lambda count: ng.ones(count + 3_000_000),
            "asnumpy": lambda count: wide(count).asnumpy(),
            "numpy.array": lambda count: np.array(wide(count)),
            "a conversion": lambda count: ng.asarray(np.broadcast_to(np.ones(1, ">f4"), count)),
            "NumPy's FFT": lambda count: ng.fft.fft(wide(count // 5, "complex64").reshape(-1, 10)),
            "a user's function": lambda count: spread(ng.ones(1), count // 2),
            "a file": lambda count: ng.load(sys.argv[1]) if count > 100 else None,
        }}
        for name, work in works.items():
            work(100)
            [ng.empty(size) for size in {free}]
            used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used + (10 << 20), -1))
            print(name, work(10**7) is not None, sep=": ")
            resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
    """
    assert run_python(source, tmp_path / "file", NUMBAGRAD_NUM_THREADS=1).count(": True") == 8
