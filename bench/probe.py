"""Runs one workload in this new process, and prints what starting it cost.

Times are this thread's processor time, which other processes disturb least.
"""

import collections
import gc
import json
import re
import resource
import sys
import threading
import time
from pathlib import Path

_ROOT = Path(__file__).parents[1]
_TOOLS = _ROOT / "tests" / "tools"


def _peak_bytes():
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # There `ru_maxrss` starts at the parent's.
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def _clock_without_collections():
    """One collection of garbage takes as long as loading all the kernels, and any change can move it among them."""
    spent = collections.Counter()

    def count(phase, _):
        spent[threading.get_ident()] += time.thread_time() * (1 if phase == "stop" else -1)

    gc.callbacks.append(count)
    return lambda: time.thread_time() - spent[threading.get_ident()]


def _timing_kernels(figures):
    """Count the time spent in getting kernels, through names that every commit has, as older ones are measured too.

    For CUDA that leaves out loading them, since the driver is a stand-in.
    """
    from llvmlite.binding import ExecutionEngine

    from numbagrad.kernels import cache

    clock = _clock_without_collections()

    def time_calls(owner, name):
        function = getattr(owner, name)

        def timed(*arguments):
            before, started = figures["kernel_seconds"], clock()
            result = function(*arguments)
            figures["kernel_seconds"] = before + clock() - started  # so that nested calls count once
            figures["compiled"] += name == "fetch" and result[1]
            return result

        setattr(owner, name, timed)

    time_calls(cache, "fetch")
    if sys.argv[1] != "cuda":
        time_calls(cache, "key_of")
        time_calls(ExecutionEngine, "add_object_file")
        time_calls(ExecutionEngine, "finalize_object")


def _workload(kind, *arguments):
    if kind == "import":
        return int
    if kind == "step":
        import numpy as np

        from bench import libraries, steps
        from bench.drawing import Draw

        library = libraries.Numbagrad(compiled=True, device="cpu")
        library.start(threads=1)
        case = steps.CASES[arguments[0]](Draw(0, arguments[0]))  # the same sizes for every commit
        step, data = case.build(library, np.random.default_rng(0), 1)
        return lambda: step(*data)
    if kind == "program":
        import numbagrad as ng
        from bench import programs

        ng.set_num_threads(1)
        function, maker = programs.WORKLOADS[arguments[0]]
        data = maker(small=True)  # kernels do not depend on sizes
        return lambda: ng.value_and_grad(ng.differentiable(function))(*data)
    from numbagrad.commands import workloads

    if kind == "cuda":
        import standin

        standin.install()
    return lambda: workloads.run(*arguments, device=kind)


def main():
    sys.path = [*sys.path[1:], str(_ROOT), str(_TOOLS)]  # last, so that the installed commit is measured
    started = time.thread_time()
    from numbagrad.kernels import cache

    figures = {"import": time.thread_time() - started, "kernel_seconds": 0, "compiled": 0}
    _timing_kernels(figures)
    workload, started = _workload(*sys.argv[1:]), time.thread_time()
    workload()
    figures["first_call"] = time.thread_time() - started
    figures["cache_bytes"] = sum(entry.stat().st_size for entry in cache.directory().iterdir())
    figures["peak_bytes"] = _peak_bytes()
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
