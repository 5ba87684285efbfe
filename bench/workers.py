"""Each implementation has a process of its own, which builds and times the cases that it is told to."""

import multiprocessing
import os
import re
import time
from pathlib import Path
from unittest import mock

import numpy as np

from bench import models, operators
from bench.libraries import IMPLEMENTATIONS
from bench.suites import SUITES

_LARGEST_RESULT = 1 << 22  # elements


def _leaves(result):
    return [x for part in result for x in _leaves(part)] if isinstance(result, list | tuple) else [result]


def _sampled(x):
    """What is too large to send whole, as evenly spaced elements."""
    x = x if x.size <= _LARGEST_RESULT else x.reshape(-1)[:: x.size // _LARGEST_RESULT * 8 + 1]
    return x.astype(np.float32) if x.dtype.name == "bfloat16" else x


def _resident(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


class _Worker:
    def __init__(self, name, threads, device):
        if device == "cpu" and hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
        kind, compiled = IMPLEMENTATIONS[name]
        self._library = kind(compiled, device)
        self._library.start(threads)

    def _begin(self, case, scale):
        self._library.allow_float64(False)
        self._function, self._arguments = case.build(self._library, np.random.default_rng(0), scale)
        return _leaves(self._function(*self._arguments))

    def build(self, suite, name, seed, scale=1):
        """Returns the results of a first call."""
        return [_sampled(self._library.to_numpy(x)) for x in self._begin(SUITES[suite].case(name, seed), scale)]

    def build_copy(self, moved):
        self._begin(operators.copy(moved), 1)

    def time(self, seconds):
        """The median over batches of calls that together take about `seconds`; with 0, of a single call."""
        function, arguments = self._function, self._arguments
        shortest = seconds / (100 if self._library.device == "cpu" else 10)  # waiting for a GPU takes long itself
        samples, count, end = [], 1, time.perf_counter() + seconds
        while not samples or time.perf_counter() < end:
            start = time.perf_counter()
            for _ in range(count - 1):
                function(*arguments)
            self._library.wait_for(function(*arguments))
            taken = time.perf_counter() - start
            if taken < shortest:
                count *= 2
            else:
                samples.append(taken / count)
        return float(np.median(samples))

    def watch_memory(self, for_models=False):
        if for_models:
            models.prepare(self._library)
        Path("/proc/self/clear_refs").write_text("5")  # forgets the peak
        self._before = _resident("VmRSS")

    def memory(self):
        """The peak of the process's resident bytes, and how far that is above those at `watch_memory`."""
        peak = _resident("VmHWM")
        return peak, peak - self._before


def _serve(connection, *settings):
    worker = _Worker(*settings)
    while (request := connection.recv()) is not None:
        connection.send(getattr(worker, request[0])(*request[1:]))


class WorkerProcess:
    """Calls the methods of a _Worker."""

    def __init__(self, name, threads, device="cpu"):
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, name, threads, device))
        with mock.patch.dict(os.environ, OPENBLAS_NUM_THREADS=str(threads)):  # which is read as NumPy is imported
            self._process.start()
        theirs.close()
        self._pause = 0.03 if device == "cpu" and threads > 1 else 0  # for its threads to stop spinning

    def tell(self, method, *arguments):
        self._connection.send((method, *arguments))

    def answer(self):
        answer = self._connection.recv()
        time.sleep(self._pause)
        return answer

    def ask(self, method, *arguments):
        self.tell(method, *arguments)
        return self.answer()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._process.is_alive():
            self._connection.send(None)
        self._process.join()
