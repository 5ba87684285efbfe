"""`python -m numbagrad`, and the notice about compiling."""

import os
import re
import subprocess
import sys

import pytest
from support import attempt, environment_with, posix_only, run_python

SCRIPT = """
import sys
import numbagrad as ng

step = ng.jit(ng.grad(lambda w: ng.nn.softmax(w @ w.T)[0, 0] * 0 + w.sum()))
print(step(ng.ones((2, int(sys.argv[1])))).tolist(), any(each.compiled for each in ng.specializations()))
"""


def command(*arguments, cache):
    return attempt("-m", "numbagrad", *arguments, NUMBAGRAD_CACHE_DIR=cache, NUMBAGRAD_NUM_THREADS=2)


def test_info(tmp_path):
    assert re.search(r"numba \d.* 2 threads\ncache: 0 kernels", command("info", cache=tmp_path).stdout, re.S)


@pytest.mark.nightly
def test_warming_up_for_a_script_then_showing_and_clearing_the_cache(tmp_path):
    cache, script = tmp_path / "cache", tmp_path / "my script.py"
    script.write_text(SCRIPT)
    warming = command("warmup", script, 2, cache=cache)
    assert warming.stdout.startswith("[[1.0, 1.0], [1.0, 1.0]]")
    assert "compiling" in warming.stderr
    assert run_python(SCRIPT, 2, NUMBAGRAD_CACHE_DIR=cache) == "[[1.0, 1.0], [1.0, 1.0]] False"
    assert command("cache", cache=cache).stdout.startswith(f"cache: {len(list(cache.iterdir()))} kernels")
    assert command("cache", "--clear", cache=cache).stdout.startswith("cache: 0 kernels")
    assert not list(cache.iterdir())


@pytest.mark.nightly
def test_warming_up_common_kernels(tmp_path):
    assert "100%" in command("warmup", "--dtype", "float32", cache=tmp_path).stderr
    source = """
        import sys
        import numbagrad as ng
        from numbagrad.commands import workloads

        x = ng.linspace(0, 1, 90).reshape(9, 10)
        ng.tanh(x @ x.T).mean()
        for family in workloads.FAMILIES:
            workloads.run(family, "float32")
        print("numba" in sys.modules)
    """
    assert run_python(source, NUMBAGRAD_CACHE_DIR=tmp_path) == "False"


def test_a_warm_up_that_cannot_work_fails(tmp_path):
    (tmp_path / "bad.py").write_text("raise SystemExit(3)")
    assert command("warmup", tmp_path / "bad.py", cache=tmp_path).returncode == 3
    assert "there is no file" in command("warmup", tmp_path / "absent.py", cache=tmp_path).stderr
    assert "cannot keep kernels in" in command("warmup", cache=tmp_path / "bad.py" / "cache").stderr


@posix_only
@pytest.mark.parametrize("is_terminal", [True, False])
@pytest.mark.nightly
def test_only_someone_at_a_terminal_is_told_about_the_wait_and_once(is_terminal, tmp_path):
    source = "from numbagrad.kernels import progress; progress._seconds_to_notice = 0.01" + SCRIPT
    ours, theirs = os.openpty() if is_terminal else os.pipe()
    environment = environment_with(NUMBAGRAD_CACHE_DIR=tmp_path)
    subprocess.run([sys.executable, "-c", source, "2"], env=environment, stdout=theirs, stderr=theirs, check=True)
    assert os.read(ours, 10_000).count(b"is compiling kernels") == is_terminal
    os.close(ours)
    os.close(theirs)
