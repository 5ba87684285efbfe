"""Checks a device without pytest, and prints a report that is fit to paste into a bug."""

from __future__ import annotations

import platform
import statistics
import textwrap
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib import metadata

import numbagrad as ng
from numbagrad.base.layout import is_gpu
from numbagrad.commands import checks
from numbagrad.cuda import toolkit
from numbagrad.cuda.gpu import driver_version, gpu_named
from numbagrad.kernels import progress

_COLUMNS, _ROWS_ON_CPU, _ROWS_PER_PROCESSOR = 1024, 8192, 256  # on a GPU, a megabyte each: more than any cache holds
_BATCH_SECONDS, _BATCHES = 0.02, 5


def _gpu(device: str) -> Iterator[str]:
    gpu = gpu_named(device)
    capability, gigabytes = "{}.{}".format(*gpu.architecture), gpu.memory()[1] / 1e9
    yield f"{gpu.model}, compute capability {capability}, {gigabytes:.0f} GB, driver for CUDA {driver_version()}"
    yield from (f"{name}: {toolkit.library(name)}" for name in ("nvvm", "nvJitLink", "cublas"))
    packages = {each.name: each.version for each in metadata.distributions()}
    names = ("numba-cuda", "cuda-core", "nvidia-nvvm", "nvidia-nvjitlink", "nvidia-cublas")
    yield ", ".join(f"{name} {packages[name]}" for name in names if name in packages)


def _seconds(function: Callable[[], object]) -> float:
    samples, count = list[float](), 1
    while len(samples) <= _BATCHES:  # the first has compiled
        start = time.perf_counter()
        for _ in range(count):
            function()
        ng.cuda.synchronize()
        taken = time.perf_counter() - start
        samples += [taken / count] if taken >= _BATCH_SECONDS else []
        count *= 1 if taken >= _BATCH_SECONDS else 2
    return statistics.median(samples[1:])


def _bandwidth(device: str) -> Iterator[str]:
    rows = _ROWS_PER_PROCESSOR * gpu_named(device).processors if is_gpu(device) else _ROWS_ON_CPU
    a, b = (ng.random.uniform(size=(rows, _COLUMNS), dtype="float32") for _ in range(2))
    copy = 2 * a.nbytes / _seconds(a.copy)
    yield f"copy of {a.nbytes / 1e6:.0f} MB: {copy / 1e9:.4g} GB/s, read and written"
    cases = {"a + b": (3, lambda: a + b), "sum": (1, a.sum), "softmax": (2, lambda: ng.nn.softmax(a))}
    for name, (arrays, function) in cases.items():
        yield f"{name}: {arrays * a.nbytes / _seconds(function) / copy:.0%} of that"


def _passes(name: str, check: Callable[[], Iterator[str] | None]) -> bool:
    lines, failure = list[str](), None
    try:
        for line in check() or ():
            lines.append(line)  # one by one, so that those before a failure are kept
        ng.cuda.synchronize()
    except Exception as error:
        failure = error
        lines += filter(None, f"{type(error).__name__}: {str(error).strip()}".splitlines()[:6])
    print(f"{'ok' if failure is None else 'FAILED':8}{name}", flush=True)
    if lines:
        print(textwrap.indent("\n".join(lines), " " * 10), flush=True)
    return failure is None


def run(device: str) -> bool:
    """Whether all is well."""
    progress.silence()
    start = time.perf_counter()
    print(f"{platform.python_implementation()} {platform.python_version()} on {platform.platform()}\n")
    if is_gpu(device) and not _passes(device, partial(_gpu, device)):
        return False
    every = checks.FOUNDING_CASES | checks.OPERATORS | {"12 training steps": checks.training}
    with ng.default_device(device):
        passed = [*map(_passes, every, every.values()), _passes("bandwidth", partial(_bandwidth, device))]
    print(f"\n{device}: {sum(passed)} of {len(passed)} checks passed in {time.perf_counter() - start:.0f} s")
    return all(passed)
