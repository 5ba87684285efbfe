"""The work and the memory that saving and loading take."""

import cProfile
import pstats
import sys

import numpy as np
import pytest
from support import run_python

import numbagrad as ng
from numbagrad import mxnet as mx
from numbagrad.gluon import nn

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="caps the address space as Linux does")

CAPPED = """
import resource, sys
import numpy as np
import numbagrad as ng
from numbagrad.mxnet import nd

def outcome(megabytes, function, *arguments, **options):
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + int(megabytes * 2**20), -1))
    try:
        function(*arguments, **options)
        return "done"
    except MemoryError:
        return "MemoryError"
    finally:
        resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
"""


@pytest.mark.parametrize("name", ["a.safetensors", "a.npz", "a.params"])
def test_calls_are_in_proportion_to_the_number_of_arrays(name, tmp_path):
    def calls(count):
        arrays = {f"{k}.weight": ng.asarray(np.ones((1, 1), "float32")) for k in range(count)}
        net = nn.Sequential(*[nn.Dense(1, use_bias=False) for _ in range(count)])
        with cProfile.Profile() as profile:
            (mx.nd.save if name == "a.params" else ng.save)(tmp_path / name, arrays)
            loaded = ng.load(tmp_path / name, mmap=True), mx.nd.load(tmp_path / name)
            net.load_parameters(tmp_path / name)
        assert list(map(len, loaded)) == [count, count]
        return pstats.Stats(profile).total_calls

    calls(1)
    assert calls(400) < 4.2 * calls(100)


@linux_only
def test_loading_needs_the_memory_once(tmp_path):
    source = """
for name, dtype in [("a", "float32"), ("a", "bool"), ("a.npz", "float32"), ("a.params", "float32")]:
    path = f"{sys.argv[1]}/{name}"
    (nd.save if name == "a.params" else ng.save)(path, {"x": ng.asarray(np.zeros(48 << 20, "uint8").view(dtype))})
    print(*[outcome(room, ng.load, path, mmap=mmap) for room in (24, 72) for mmap in (False, True)])
"""
    assert run_python(CAPPED + source, tmp_path).splitlines() == ["MemoryError MemoryError done done"] * 4


@linux_only
@pytest.mark.nightly
@pytest.mark.parametrize("count", [1, 20_000])
def test_safetensors_never_aborts(count, tmp_path):
    source = f"""
arrays = {{f"w{{k}}": ng.asarray(np.ones(2)) for k in range({count})}}
ng.save(sys.argv[1], arrays)
for call in [(ng.load, sys.argv[1]), (ng.save, sys.argv[1], arrays)]:
    print([outcome(0.3 * 1.5**k, *call) for k in range(17)][-1])
"""
    assert run_python(CAPPED + source, tmp_path / "a").split() == ["done", "done"]
