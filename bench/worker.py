"""One contestant, in a process of its own. It builds and times the cases that it is sent."""

import os
import time

import numpy as np

from bench.cases import CASES
from bench.libraries import CONTESTANTS


def _leaves(result):
    return [x for part in result for x in _leaves(part)] if isinstance(result, list | tuple) else [result]


def _seconds_per_call(function, arguments, seconds):
    """The median over batches of calls that together take about `seconds`; with 0, of a single call."""
    samples, count, end = [], 1, time.perf_counter() + seconds
    while not samples or time.perf_counter() < end:
        start = time.perf_counter()
        for _ in range(count):
            function(*arguments)
        taken = time.perf_counter() - start
        if taken < seconds / 100:
            count *= 2
        else:
            samples.append(taken / count)
    return float(np.median(samples))


def serve(contestant, threads, connection):
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    kind, compiled = CONTESTANTS[contestant]
    library = kind(threads, compiled)
    function, arguments = None, ()
    while True:
        try:
            request = connection.recv()
        except EOFError:
            return
        if request in CASES:
            function, arguments = CASES[request](library, np.random.default_rng(0))
            connection.send([library.to_numpy(x) for x in _leaves(function(*arguments))])
        else:
            connection.send(_seconds_per_call(function, arguments, request))
