"""Times each case for every implementation, in alternating rounds, after checking that the results agree."""

import functools
import math
import statistics
from contextlib import ExitStack

import numpy as np

from bench import peak, tables
from bench.suites import SUITES
from bench.workers import WorkerProcess

_peak_flops = functools.cache(peak.flops)


def _agree(got, want, case, suite):
    if got.shape != want.shape or case.tolerance == math.inf:
        return got.shape == want.shape
    if want.dtype == bool:
        return np.array_equal(got, want)
    if case.has_kinks:
        return np.linalg.norm(got - want) <= 1e-2 * (np.linalg.norm(want) + 1e-3)
    return np.abs(got - want).max() <= (case.tolerance or suite.tolerance) * (np.abs(want).max() + 1e-3)


def check_agreement(name, results, case, suite):
    *others, (last, expected) = results.items()
    for implementation, arrays in others:
        for got, want in zip(arrays, expected[:1] if implementation == "numba" else expected, strict=True):
            if not _agree(got, want, case, suite):
                raise SystemExit(f"{name}: {implementation} and {last} disagree")


def _times(workers, suite):
    rounds = [{name: each.ask("time", suite.seconds) for name, each in workers.items()} for _ in range(suite.rounds)]
    return {name: statistics.median(each[name] for each in rounds) for name in workers}


def measure(workers, key, name, seed):
    """The seconds that each implementation takes for a case."""
    suite = SUITES[key]
    case = suite.case(name, seed)
    if case.peer:
        workers = {each: workers[each] for each in (suite.implementations[0], case.peer)}
    for each in workers.values():
        each.tell("build", key, name, seed)
    check_agreement(name, {each: workers[each].answer() for each in workers}, case, suite)
    return _times(workers, suite)


def _summarize(suite, cases, ratios, extras):
    blanks, extras = [""] * len(suite.implementations), [""] * extras
    means = (statistics.geometric_mean(each.values()) for each in ratios.values())
    published = suite.published and [f"{statistics.geometric_mean(case.published for case in cases):.2g}"]
    tables.row("geometric mean", *blanks, *means, *(published or extras))
    # Where Numba's time is the divisor, the ratio is a cost.
    worst = ((max if suite.ratios[column][0] == "numba" else min)(each.values()) for column, each in ratios.items())
    tables.row("worst", *blanks, *worst, *extras)


def _memory(whole, above_imports):
    return f"{whole / 1e6:.0f} ({above_imports / 1e6:.0f}) MB"


def _fraction_of_peak(case, seconds, workers, suite, threads, device):
    if case.moved:
        copiers = {name: workers[name] for name in ("numbagrad", "torch")}
        for each in copiers.values():
            each.ask("build_copy", case.moved)
        copy = min(_times(copiers, suite._replace(rounds=3, seconds=min(0.1, suite.seconds))).values())
        return f"{copy / seconds:.0%} of {case.moved / copy / 1e9:.0f} GB/s"
    if case.flops and device == "cpu":
        return f"{case.flops / seconds / _peak_flops(threads):.0%} of {_peak_flops(threads) / 1e9:.0f} GFLOP/s"
    return ""


def run(key, names, seed, threads, device):
    """Print the table of these cases of a suite. Returns each column of ratios, by case."""
    suite, is_of_models = SUITES[key], key == "models"
    threads = suite.threads or threads
    cases = {name: suite.case(name, seed) for name in names}
    has_peaks = any(case.moved or case.flops for case in cases.values())
    extras = ["our peak (above imports)", "torch's"] if is_of_models else ["share of the machine"] * has_peaks
    if suite.published:
        extras = [suite.published]
    tables.head(suite.title, *suite.implementations, *suite.ratios, *extras)
    ratios = {column: {} for column in suite.ratios}
    with ExitStack() as stack:
        workers = {}
        for name, case in cases.items():
            if is_of_models:  # memory is measured in new processes, and with a filled kernel cache
                stack.close()
                workers = {}
                with WorkerProcess(suite.implementations[0], threads) as warm_up:
                    for request in (("watch_memory", True), ("build", key, name, seed), ("time", 0.5)):
                        warm_up.ask(*request)
            for each in suite.implementations if not workers else ():
                workers[each] = stack.enter_context(WorkerProcess(each, threads, device))
                if is_of_models:
                    workers[each].ask("watch_memory", True)
            taken = measure(workers, key, name, seed)
            for column, (ours, peers) in suite.ratios.items():
                ratios[column][name] = min(taken[peer] for peer in peers if peer in taken) / taken[ours]
            if is_of_models:
                extras = [_memory(*each.ask("memory")) for each in workers.values()]
            elif has_peaks:
                extras = [_fraction_of_peak(case, taken["numbagrad"], workers, suite, threads, device)]
            elif suite.published:
                extras = [f"{case.published:g}"]
            times = (tables.shown(taken[each]) if each in taken else "" for each in workers)
            tables.row(case.label(name), *times, *(each[name] for each in ratios.values()), *extras)
    if len(names) > 1:
        _summarize(suite, cases.values(), ratios, len(extras))
    return ratios
