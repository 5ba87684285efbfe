"""A process ends whatever its DataLoader's workers are doing, and they end with it."""

import os
import signal
import subprocess
import sys
import textwrap
import threading
from contextlib import suppress

import numpy as np
import pytest
from support import environment_with, linux_only

from numbagrad.gluon import data

pytestmark = linux_only

PRELUDE = """
import ctypes, os, signal, sys, threading, time
import numpy as np
from numbagrad.gluon import data
from numbagrad.gluon.data.workers import processes

def large(index):
    return np.zeros((3, 224, 224), "float32")

def asleep(index):
    return large(time.sleep(600 * (index >= 4)))

def holding_the_gil(index):
    return large(ctypes.PyDLL(None).sleep(600 * (index >= 4)))

def started(sample, **options):
    batches = iter(data.DataLoader(data.SimpleDataset(range(99)).transform(sample), 4, num_workers=2, **options))
    next(batches)
    return batches

def in_a_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()

if __name__ == "__main__":
"""


def slow(*values, id):
    return pytest.param(*values, id=id, marks=pytest.mark.nightly)


def ending_of(program, folder):
    """The exit status and the errors, once the program and all its workers have closed their output."""
    (script := folder / "program.py").write_text(PRELUDE + textwrap.indent(textwrap.dedent(program), "    "))
    options = {"stderr": subprocess.PIPE, "text": True, "env": environment_with(), "start_new_session": True}
    with subprocess.Popen([sys.executable, script], **options) as process:
        try:
            errors = process.communicate(timeout=120)[1]
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    return process.returncode, errors


LEFT_IN_MANY_WAYS = """
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    started(large)
    for batch in started(large):
        break
    kept = [started(large), started(asleep), started(holding_the_gil)]
    in_a_thread(lambda: kept.append(started(large)))
    assert len(list(kept.pop())) == 24
    sys.exit(3)
"""
PREFETCHING = """
    from numbagrad import mxnet as mx
    stuck = mx.io.NDArrayIter(np.zeros((4, 2)))
    stuck.next = lambda: time.sleep(600)
    kept = [mx.io.PrefetchingIter(stuck), started(asleep, thread_pool=True), started(large, thread_pool=True)]
    sys.exit(3)
"""
SPAWN = "processes.START_METHOD = 'spawn'; "


@pytest.mark.parametrize(
    "program",
    [
        pytest.param(LEFT_IN_MANY_WAYS, id="processes"),
        pytest.param(PREFETCHING, id="threads"),
        slow(SPAWN + "started(large); kept = started(holding_the_gil); sys.exit(3)", id="spawned"),
    ],
)
def test_the_process_exits_however_the_loop_was_left(program, tmp_path):
    assert ending_of(program, tmp_path) == (3, "")


@pytest.mark.nightly
@pytest.mark.parametrize("thread_pool", [False, True])
def test_ctrl_c_and_exceptions_end_the_process(thread_pool, tmp_path):
    start = f"batches = started(asleep, thread_pool={thread_pool}); "
    interrupt = "threading.Timer(0.2, os.killpg, (0, signal.SIGINT)).start(); list(batches)"
    status, errors = ending_of(
        "signal.signal(signal.SIGINT, signal.default_int_handler); " + start + interrupt, tmp_path
    )
    assert (status, errors.count("KeyboardInterrupt")) == (-signal.SIGINT, 1)
    status, errors = ending_of(start + "(lambda held: 1 / 0)(started(large))", tmp_path)
    assert (status, errors.count("Traceback")) == (1, 1)


@pytest.mark.parametrize(
    ("end", "status"),
    [
        pytest.param("signal.raise_signal(signal.SIGKILL)", -signal.SIGKILL, id="killed"),
        slow("signal.raise_signal(signal.SIGTERM)", -signal.SIGTERM, id="terminated"),
        slow("os._exit(3)", 3, id="_exit"),
        slow("os.execv(sys.executable, [sys.executable, '-c', ''])", 0, id="replaced"),
    ],
)
def test_workers_end_with_their_parent(end, status, tmp_path):
    program = f"""
        kept = [started(large), started(asleep), started(holding_the_gil)]
        if not os.fork():  # a later child, which outlives the parent
            os.close(2)
            time.sleep(600)
        {end}
    """
    assert ending_of(program, tmp_path)[0] == status


@pytest.mark.nightly
def test_spawned_workers_end_with_their_parent(tmp_path):
    assert ending_of(SPAWN + "kept = started(asleep); os._exit(3)", tmp_path) == (3, "")


def test_a_forked_child_leaves_its_parents_workers_alone(tmp_path):
    program = """
        import warnings
        warnings.filterwarnings("ignore", "This process .* is multi-threaded")
        dropped, kept, used = started(large), started(large), started(large)
        if not os.fork():
            del dropped
            sys.exit(len(list(used)))
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 24
        assert [len(list(each)) for each in (dropped, kept, used)] == [24] * 3
    """
    assert ending_of(program, tmp_path) == (0, "")


def test_what_workers_print_is_not_lost(tmp_path):
    program = """
        sys.stdout = open(2, "w", buffering=1 << 16, closefd=False)
        list(data.DataLoader(data.SimpleDataset("ab").transform(print), 1, batchify_fn=list, num_workers=1))
    """
    assert ending_of(program, tmp_path) == (0, "a\nb\n")


@pytest.mark.parametrize("epochs", [3, slow(300, id="300")])
def test_epochs_leave_nothing_behind(epochs):
    pids = []
    samples = data.SimpleDataset([1] * 8 + [0]).transform(lambda n: (np.zeros(10_000), os.getpid() // n))
    loader, before = data.DataLoader(samples, 1, num_workers=2), len(os.listdir("/proc/self/fd"))
    for _ in range(epochs):
        pids.append(next(iter(loader))[1].item())
        with pytest.raises(ZeroDivisionError):
            pids.extend(pid.item() for _, pid in loader)
    assert len(os.listdir("/proc/self/fd")) <= before
    assert not [pid for pid in pids if os.path.exists(f"/proc/{pid}")]  # as a zombie's would


def test_threads_end_with_their_epoch():
    before = set(threading.enumerate())
    batches = iter(data.DataLoader(np.arange(99), 1, batchify_fn=sum, num_workers=2, thread_pool=True))
    next(batches)
    threads = set(threading.enumerate()) - before
    del batches
    for thread in threads:
        thread.join(60)
    assert [thread.is_alive() for thread in threads] == [False, False]
