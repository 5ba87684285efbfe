"""Our own times under strain: at ten times the size, and with one core taken by another process."""

import statistics
import subprocess
import sys
from contextlib import ExitStack, contextmanager

from bench import tables
from bench.suites import SUITES
from bench.workers import WorkerProcess

_SECONDS, _ROUNDS = 0.2, 5


@contextmanager
def _built(implementation, threads, *case):
    with WorkerProcess(implementation, threads) as worker:
        worker.ask("watch_memory")
        worker.ask("build", *case)
        yield worker


def _time(worker):
    return worker.ask("time", _SECONDS)


def _time_beside_a_busy_core(worker):
    with subprocess.Popen(
        [sys.executable, "-c", "print(flush=True)\nwhile True: pass"], stdout=subprocess.PIPE
    ) as busy:
        try:
            busy.stdout.readline()
            return _time(worker)
        finally:
            busy.kill()


def _growth(implementation, threads, case):
    """Of time, and of memory."""
    with ExitStack() as stack:
        small, large = (stack.enter_context(_built(implementation, threads, *case, scale)) for scale in (1, 10))
        time = statistics.median(_time(large) / _time(small) for _ in range(_ROUNDS))
        return time, large.ask("memory")[1] / small.ask("memory")[1]


def run(cases, threads):
    """Each case is a suite, a name and a seed."""
    tables.head("Under strain", "time at 10x", "torch's", "memory at 10x", "beside a busy core, over one thread's time")
    for case in cases:
        ours = "numbagrad" if case[0] == "operators" else "numbagrad.jit"
        with _built(ours, threads, *case, 10), _built(ours, threads, *case) as shared, _built(ours, 1, *case) as alone:
            crowded = statistics.median(_time_beside_a_busy_core(shared) / _time(alone) for _ in range(_ROUNDS))
        time, memory = _growth(ours, threads, case)  # its kernels are on disk by now, so no compiler's memory counts
        growths = (time, _growth("torch", threads, case)[0], memory)
        key, name, seed = case
        tables.row(SUITES[key].case(name, seed).label(name), *(f"{each:.1f}x" for each in growths), crowded)
