"""Threads, signals, forks, and other libraries in the same process."""

import multiprocessing
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import attempt, generator, linux_only, posix_only, run_python, sample

import numbagrad as ng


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

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == [[600 * number] * 30 for number in range(8)]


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


@pytest.mark.nightly
@posix_only
@pytest.mark.parametrize(
    "work",
    [
        "x[:64_000_000].reshape(8000, -1) @ x[:160_000_000].reshape(8000, -1)",
        "wide(6, 2**33) @ wide(2**33, 64)",
        "ng.sort(x)",
        "ng.unique(x)",
        "ng.argsort(x)",
        "ng.cumsum(ng.broadcast_to(x[0].astype('int8'), (2**31,)), dtype='int8')",
        "wide(2**38).sum()",
        "ng.nn.conv(x[:2**26].reshape(1, 64, 1024, -1), wide(64, 64, 31, 31))",
        "ng.jit(lambda x: sum(ng.sin(x * k).sum() for k in range(200)))(x)",
    ],
)
def test_ctrl_c_interrupts_within_a_second(work):
    """Counted in the processor time of the main thread, which a busy machine does not stretch."""
    source = f"""
        import signal, time
        import numbagrad as ng

        wide = lambda *shape: ng.broadcast_to(ng.ones(()), shape)
        x = ng.random.uniform(size=200_000_000)
        signal.signal(signal.SIGPROF, signal.default_int_handler)  # its timer counts page faults, as the clock does
        for delay in (3, 0.2, 1):  # the first time, it compiles
            started = time.thread_time()
            signal.setitimer(signal.ITIMER_PROF, delay)
            try:
                while True:
                    {work}
            except KeyboardInterrupt:
                late = time.thread_time() - started - delay
                print(round(late, 1) if late > 1 and delay < 3 else "", end="")
        print(ng.ones(1_000_000).sum().item())
    """
    assert run_python(source) == "1000000.0"


def test_ctrl_c_in_the_compiler_leaves_it_usable(tmp_path):
    source = """
        import sys
        import numbagrad as ng

        x = ng.arange(3.0) + 0
        for calls in (50, 500, 2000, 8000, 20_000, 40_000):
            counter = iter(range(calls))

            def interrupt(frame, event, _):
                if event == "call" and not frame.f_code.co_name.startswith("__") and next(counter, None) is None:
                    raise KeyboardInterrupt

            sys.setprofile(interrupt)
            try:
                ng.nn.softmax(x * 0)
            except KeyboardInterrupt:
                pass
            sys.setprofile(None)
        print((3 * ng.nn.softmax(x * 0)).tolist())
    """
    assert run_python(source, NUMBAGRAD_CACHE_DIR=tmp_path) == "[1.0, 1.0, 1.0]"


def test_eight_threads_compile_at_once(tmp_path):
    source = """
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np
        import numbagrad as ng

        shared = ng.jit(ng.grad(lambda x: (x * x).sum()))

        def work(number):
            x = np.full(50_000, number + 1, ["float32", "float64"][number % 2])
            function, want = [(ng.sin, np.cos), (ng.exp, np.exp), (ng.log, np.reciprocal), (abs, np.sign)][number // 2]
            own = ng.grad(lambda x: function(x).sum())(x)
            return np.allclose(own, want(x)) and np.array_equal(shared(x), 2 * x)

        print(list(ThreadPoolExecutor(8).map(work, range(8))))
    """
    assert run_python(source, NUMBAGRAD_CACHE_DIR=tmp_path) == str([True] * 8)


@posix_only
@pytest.mark.parametrize("activity", ["kernel", "compile"])
@pytest.mark.sampled(1)
def test_a_fork_while_another_thread_is_in_a(activity, tmp_path):
    source = """
        import os, signal, sys, threading, time
        import numbagrad as ng

        x, done = ng.ones((1000, 1000)), threading.Event()
        x @ x

        def keep_busy():
            for dtype in ["int8", "int16", "int32", "uint8", "uint16", "uint32", "float16"] * 100_000:
                x @ x if sys.argv[1] == "kernel" else (x[0].astype(dtype) * 2).max()
                if done.is_set():
                    break

        thread = threading.Thread(target=keep_busy)
        thread.start()
        for _ in range(4):
            time.sleep(0.03)
            if os.fork() == 0:
                signal.alarm(100)
                os._exit(0 if ((x @ x).min() - 1).item() == 999 else 1)
            print(os.wait()[1], end="")
        done.set()
    """
    assert run_python(source, activity, NUMBAGRAD_CACHE_DIR=tmp_path, NUMBAGRAD_NUM_THREADS=3) == "0000"


@pytest.mark.parametrize("method", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods())))
def test_multiprocessing(method):
    source = """
        import multiprocessing, sys
        import numbagrad as ng

        x = ng.ones(1_000_000)
        x.sum()
        with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
            print([total.item() for total in pool.map(ng.sum, [x, x + x, x[::2]])])
    """
    assert run_python(source, method) == "[1000000.0, 2000000.0, 500000.0]"


def test_a_clean_exit_while_a_daemon_thread_computes():
    source = """
import threading, time
import numbagrad as ng

x = ng.ones((1000, 1000))
x @ x
threading.Thread(target=lambda: [x @ x is None for _ in range(100_000)], daemon=True).start()
time.sleep(0.05)
"""
    for _ in range(5):
        done = attempt("-c", source, NUMBAGRAD_NUM_THREADS=3)
        assert (done.returncode, done.stderr) == (0, "")


@linux_only
def test_idle_workers_are_asleep():
    source = """
        import os, pathlib, time
        import numbagrad as ng

        before = set(os.listdir("/proc/self/task"))
        ng.ones(2_000_000).sum()
        workers = [pathlib.Path("/proc/self/task", each) for each in set(os.listdir("/proc/self/task")) - before]
        states = lambda: [(each / "stat").read_text().split()[2] for each in workers]
        for _ in range(500):
            if set(states()) != {"S"}:
                time.sleep(0.01)
        usage = [(each / "schedstat").read_text() for each in workers]
        time.sleep(0.2)
        print(states(), usage == [(each / "schedstat").read_text() for each in workers])
    """
    assert run_python(source, NUMBAGRAD_NUM_THREADS=3).endswith("'S', 'S'] True")


@linux_only
def test_the_default_thread_count_follows_affinity():
    source = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); import numbagrad as ng; "
    assert run_python(source + "print(ng.get_num_threads())", NUMBAGRAD_NUM_THREADS="") == "1"


OTHER_LIBRARIES = {
    "numba": """
import numba
from numba.core import config

def observed():
    total = numba.njit(lambda x: (x * 0.1).sum() + numba.float32(1) / 3)
    result, settings = total(np.arange(9.0)), [getattr(config, name) for name in ("OPT", "CPU_NAME", "CPU_FEATURES")]
    return result, total.nopython_signatures, settings, numba.get_num_threads()
""",
    "torch": """
import torch

def observed():
    return torch.get_num_threads(), torch.get_default_dtype(), (torch.tensor([1e-40]) * 2).item()
""",
    "jax": """
import jax

def observed():
    return jax.config.jax_enable_x64, jax.jit(jax.grad(jax.numpy.tanh))(0.5).item()
""",
}


@pytest.mark.parametrize("name", ["numba", *(pytest.param(each, marks=pytest.mark.peers) for each in ("torch", "jax"))])
@pytest.mark.nightly
def test_another_library_is_left_as_it_was(name, tmp_path):
    start = "import os, signal; import numpy as np\n"
    ours = "import numbagrad as ng; assert ng.elementwise(lambda x: x + 1)(ng.ones(500_000)).sum().item() == 1e6\n"
    report = (
        "print(observed(), np.geterr(), signal.getsignal(signal.SIGINT), sorted(os.environ), np.float32(1e-40) * 2)"
    )
    alone, *together = (
        run_python(start + "".join(parts) + report, NUMBAGRAD_CACHE_DIR=tmp_path / str(number))
        for number, parts in enumerate(
            [[OTHER_LIBRARIES[name]], [ours, OTHER_LIBRARIES[name]], [OTHER_LIBRARIES[name], ours]]
        )
    )
    assert together == [alone] * 2
