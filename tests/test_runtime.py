"""Threads, signals, forks, and the bounds of memory."""

import ctypes
import mmap
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import assert_same, generator, run_python, sample

import numbagrad as ng
from numbagrad import storage

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork, signals and mprotect")


def test_results_do_not_depend_on_the_number_of_threads(threads):
    a, b = ng.asarray(sample(generator(1), (700, 900))), ng.asarray(sample(generator(2), (900, 300)))
    results = []
    for count in (1, 2, 5, 3):
        threads(count)
        outputs = [a.sum(), a.sum(0), a.mean(1), a @ b, ng.nn.softmax(a), ng.nn.softmax(a.ravel()), ng.exp(a)]
        results.append([out.asnumpy().tobytes() for out in outputs])
    assert all(result == results[0] for result in results)


def test_python_threads_compute_and_record_at_once():
    def work(number):
        x = ng.full((300, 300), float(number))
        return [ng.grad(lambda x: (x @ x).sum())(x).mean().item() for _ in range(30)]

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(6))) == [[600 * number] * 30 for number in range(6)]


def test_workers_take_jobs_whether_spinning_or_asleep(threads):
    threads(4)
    x = ng.ones(400_000)
    for pause in [0] * 2000 + [0.0001, 0.001] * 100:
        if pause:
            time.sleep(pause)
        x += 1
    assert x.min().item() == x.max().item() == 2201


@posix_only
def test_a_forked_child_gets_its_own_workers():
    source = """
        import os
        import numbagrad as ng

        x = ng.ones(2_000_000)
        x.sum()
        if os.fork() == 0:
            os._exit(0 if (x + x).sum().item() == 4e6 else 1)
        print(os.wait()[1], x.sum().item())
    """
    assert run_python(source, NUMBAGRAD_NUM_THREADS=3) == "0 2000000.0"


@posix_only
def test_a_signal_interrupts_a_long_kernel():
    endless = ng.broadcast_to(ng.ones(100_000), (20_000_000, 100_000))  # minutes of work
    endless[:2].max(1)
    earlier = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        with pytest.raises(KeyboardInterrupt):
            endless.max(1)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)
    assert ng.ones(1_000_000).sum().item() == 1e6


def fenced(data, at_end):
    """A copy of `data` that touches a page which faults on any access."""
    page, pages = mmap.PAGESIZE, data.nbytes // mmap.PAGESIZE + 3
    memory = np.frombuffer(mmap.mmap(-1, pages * page), "uint8")
    for fence in (0, pages - 1):
        assert (
            ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + fence * page), ctypes.c_size_t(page), 0)
            == 0
        )
    start = (pages - 1) * page - data.nbytes if at_end else page
    copy = memory[start : start + data.nbytes].view(data.dtype).reshape(data.shape)
    copy[...] = data
    return ng.asarray(copy)


@posix_only
@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "complex64"])
def test_no_kernel_reaches_past_an_end(dtype):
    def work(x):
        rows = ng.array([-1, 0, -1])
        results = [
            x * x,
            x.T + x.T[::-1],
            x.sum(0),
            x.max(1),
            x.argmax(),
            x @ x.T,
            x.T @ x,
            x[rows],
            x[:, rows],
            x[x != 0],
        ]
        x += x
        x[rows, rows] = 1
        x.T[::-1] = x.T
        return [*results, x]

    for shape in [(1, 1), (3, 5), (7, 17), (13, 33), (2, 67)]:
        data = sample(generator(shape), shape, dtype)
        for at_end in (False, True):
            for got, want in zip(work(fenced(data, at_end)), work(ng.array(data)), strict=True):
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
