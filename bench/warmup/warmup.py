"""The warm-up benchmarks, for asv. Each figure comes from new processes, which run `bench/probe.py`."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_PROBE = Path(os.environ.get("ASV_CONF_DIR", "."), "bench", "probe.py")
_FAMILIES = ["arithmetic", "maths", "reductions", "products", "indexing", "networks", "images"]


def _probe(cache, *arguments):
    environment = {**os.environ, "NUMBAGRAD_CACHE_DIR": cache, "OPENBLAS_NUM_THREADS": "1"}
    return json.loads(subprocess.check_output([sys.executable, _PROBE, *arguments], env=environment))


def _measure(*arguments, colds=1, warms=3):
    """The least of each figure, with an empty cache and with a filled one. Noise only ever adds."""
    runs = {"cold": [], "warm": []}
    for repeat in range(colds):
        with tempfile.TemporaryDirectory() as cache:
            runs["cold"].append(_probe(cache, *arguments))
            runs["warm"] += [_probe(cache, *arguments) for _ in range(0 if repeat else warms)]
    return {(state, key): min(each[key] for each in found) for state, found in runs.items() for key in runs["cold"][0]}


def _tracker(state, key, unit):
    def track(self, figures, *parameters):
        return figures[parameters][state, key]

    track.unit = unit
    return track


class _Measured:
    def _measure_all(self, kind, **counts):
        return {each: _measure(kind, *each, **counts) for each in itertools.product(*self.params)}

    timeout = 900
    track_cold_compile = _tracker("cold", "kernel_seconds", "seconds")
    track_cache_load = _tracker("warm", "kernel_seconds", "seconds")
    track_kernels_compiled = _tracker("cold", "compiled", "kernels")
    track_cache_size = _tracker("cold", "cache_bytes", "bytes")


class _Run(_Measured):
    track_cold_first_call = _tracker("cold", "first_call", "seconds")
    track_warm_first_call = _tracker("warm", "first_call", "seconds")
    track_cold_peak_memory = _tracker("cold", "peak_bytes", "bytes")
    track_warm_peak_memory = _tracker("warm", "peak_bytes", "bytes")


class Import:
    def setup_cache(self):
        return {(): _measure("import", warms=9)}

    track_seconds = _tracker("warm", "import", "seconds")
    track_peak_memory = _tracker("warm", "peak_bytes", "bytes")


class Cpu(_Run):
    param_names, params = ("family", "dtype"), (_FAMILIES, ["float32", "float64", "float16"])

    def setup_cache(self):
        return self._measure_all("cpu")


class Cuda(_Measured):
    param_names, params = ("family", "dtype"), (_FAMILIES, ["float32", "float16"])

    def setup_cache(self):
        return self._measure_all("cuda", warms=1)


class Steps(_Run):
    param_names = ("model",)
    params = (["small MLP", "wide MLP", "GRU", "masked span head", "transformer layer", "small CNN", "curve fit"],)

    def setup_cache(self):
        return self._measure_all("step")


class Programs(_Run):
    param_names = ("program",)
    params = ("heat tridiagonal egarch deposit soft_dtw rays gravity gmm lstm llsq ode det lse".split(),)
    timeout = 3600

    def setup_cache(self):
        return self._measure_all("program", warms=1)
