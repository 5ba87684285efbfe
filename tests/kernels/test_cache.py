"""The table of specializations and the disk cache behind it."""

import re
import signal
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import attempt, posix_only, run_python

import numbagrad as ng
from numbagrad.kernels import cache, scalar, toolchain
from numbagrad.ops.declaring.elementwise import pointwise
from numbagrad.ops.declaring.rules import promoted

PROGRAM = """
    import sys
    import numbagrad as ng

    x = ng.arange(6.0).reshape(2, 3)
    gradient = ng.grad(lambda w: ng.nn.relu(x @ w).sum())(x.T)
    print(gradient.tolist(), any(s.compiled for s in ng.specializations()), "numba" in sys.modules)
"""
GRADIENT = "[[3.0, 3.0], [5.0, 5.0], [7.0, 7.0]]"
COLD, WARM = f"{GRADIENT} True True", f"{GRADIENT} False False"


def test_a_second_process_compiles_nothing_and_damage_is_repaired(tmp_path):
    folder = tmp_path / "new" / "cache é"
    assert run_python(PROGRAM, NUMBAGRAD_CACHE_DIR=folder) == COLD
    assert run_python(PROGRAM, NUMBAGRAD_CACHE_DIR=folder, PYTHONHASHSEED=1) == WARM
    entries = sorted(folder.iterdir())
    contents = [entry.read_bytes() for entry in entries]
    flipped = contents[2][:200] + bytes([contents[2][200] ^ 1]) + contents[2][201:]
    for entry, damaged in zip(entries, [b"", contents[1][:100], flipped, contents[4]], strict=False):
        entry.write_bytes(damaged)
    assert run_python(PROGRAM, NUMBAGRAD_CACHE_DIR=folder) == COLD
    assert run_python(PROGRAM, NUMBAGRAD_CACHE_DIR=folder) == WARM


def test_a_cache_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    assert run_python(PROGRAM, NUMBAGRAD_CACHE_DIR=tmp_path / "file" / "cache") == COLD


@posix_only
def test_a_cache_that_others_can_write_to_is_not_used(tmp_path):
    tmp_path.chmod(0o777)
    assert run_python(PROGRAM, NUMBAGRAD_CACHE_DIR=tmp_path) == COLD
    assert not list(tmp_path.iterdir())


@pytest.mark.nightly
def test_eight_processes_fill_one_cache_at_once(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        printed = list(pool.map(lambda _: run_python(PROGRAM, NUMBAGRAD_CACHE_DIR=tmp_path), range(8)))
    assert all(each.startswith(GRADIENT) for each in printed)
    assert {entry.suffix for entry in tmp_path.iterdir()} == {".kernel"}
    assert run_python(PROGRAM, NUMBAGRAD_CACHE_DIR=tmp_path) == WARM


@posix_only
@pytest.mark.nightly
def test_a_writer_that_is_killed_and_then_a_full_disk(tmp_path):
    limited = """
    import resource, signal, sys
    sys.dont_write_bytecode = True
    signal.signal(signal.SIGXFSZ, signal.{})
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
    """
    killed = attempt("-c", textwrap.dedent(limited.format("SIG_DFL") + PROGRAM), NUMBAGRAD_CACHE_DIR=tmp_path)
    assert killed.returncode == -signal.SIGXFSZ
    assert [(entry.suffix, entry.stat().st_size) for entry in tmp_path.iterdir()] == [(".draft", 500)]
    assert run_python(limited.format("SIG_IGN") + PROGRAM, NUMBAGRAD_CACHE_DIR=tmp_path) == COLD
    assert len(list(tmp_path.iterdir())) == 1
    assert [run_python(PROGRAM, NUMBAGRAD_CACHE_DIR=tmp_path) for _ in range(2)] == [COLD, WARM]


@posix_only
def test_a_read_only_cache_is_read_and_a_new_one_is_private(tmp_path):
    folder = tmp_path / "cache"
    assert run_python(PROGRAM, NUMBAGRAD_CACHE_DIR=folder) == COLD
    assert folder.stat().st_mode & 0o777 == 0o700
    read_only = """
    import errno, os, sys

    def refuse(event, arguments):  # permissions would not stop the superuser
        writes = event in ("os.utime", "os.remove", "os.rename") or (event == "open" and "x" in str(arguments[1]))
        if writes and os.environ["NUMBAGRAD_CACHE_DIR"] in str(arguments[0]):
            raise OSError(errno.EROFS, "read-only file system")

    sys.addaudithook(refuse)
    """
    count = len(list(folder.iterdir()))
    printed = run_python(read_only + PROGRAM + "    print(ng.exp(x)[0, 0].item())", NUMBAGRAD_CACHE_DIR=folder)
    assert (printed, len(list(folder.iterdir()))) == (f"{WARM}\n1.0", count)


@pytest.mark.nightly
def test_no_kernel_is_taken_from_another_processor_numba_or_numbagrad(tmp_path):
    assert run_python(PROGRAM, NUMBAGRAD_CACHE_DIR=tmp_path) == COLD
    assert run_python(PROGRAM, NUMBAGRAD_CACHE_DIR=tmp_path, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES=",") == COLD
    for name in ("_version.py", "gemm.py"):
        edited = f"""
    import pathlib
    read = pathlib.Path.read_bytes
    pathlib.Path.read_bytes = lambda path: read(path) + b"#" * (path.name == {name!r})
    """
        assert run_python(edited + PROGRAM, NUMBAGRAD_CACHE_DIR=tmp_path) == COLD
    assert run_python(PROGRAM, NUMBAGRAD_CACHE_DIR=tmp_path) == WARM


def test_the_key_covers_all_that_the_generator_imports(monkeypatch):
    package, hashed = Path(ng.__file__).parent, []
    monkeypatch.setattr(Path, "read_bytes", lambda path: hashed.append(path) or b"")
    cache._generator.__wrapped__()
    assert {*package.glob("kernels/maths/*.py"), package / "cpu/template.py", package / "cuda/template.py"} < {*hashed}
    imported = set()
    for path in hashed:
        for module, names in re.findall(r"from numbagrad\.(\S+) import ([^#\n]*)", path.read_text(encoding="utf-8")):
            source = package.joinpath(*module.split("."))
            modules = [source / name.split()[0] for name in names.split(",")] if source.is_dir() else [source]
            imported.update(each.with_suffix(".py") for each in modules)
    emit_no_code = {package / f"base/{name}.py" for name in ("layout", "locks", "storage")}
    assert imported - {*hashed} == emit_no_code


def test_a_program_imports_only_the_target_that_it_uses():
    source = """
    import sys
    import numbagrad as ng

    def imported():
        return [name for name in ("cpu.target", "cuda.target", "cuda.schedule") if f"numbagrad.{name}" in sys.modules]

    print(imported(), ng.cumsum(ng.array([1, 2])).tolist(), imported())
    """
    assert run_python(source) == "[] [1, 3] ['cpu.target']"


@pytest.mark.parametrize("package", ["numba", "llvmlite"])
def test_an_untested_compiler_is_named(package, tmp_path):
    source = f"import {package}; {package}.__version__ = '9.9.0'\n{textwrap.dedent(PROGRAM)}"
    assert (
        f'and 9.9.0 is installed; run `pip install "{package}=='
        in attempt("-c", source, NUMBAGRAD_CACHE_DIR=tmp_path, NUMBAGRAD_ALLOW_UNTESTED=0).stderr
    )


def test_an_untested_compiler_can_be_tried(monkeypatch):
    monkeypatch.setattr("numba.__version__", "9.9.0")
    monkeypatch.setenv("NUMBAGRAD_ALLOW_UNTESTED", "1")
    assert toolchain.check_version("numba") is None


def test_the_longest_unused_entries_make_room(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBAGRAD_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("NUMBAGRAD_CACHE_MB", "1")
    monkeypatch.setattr(cache, "_write_budget", 0)
    (tmp_path / "notes.kernel").write_text("not ours")
    keys = [cache.key_of(str(number)) for number in range(60)]
    for key in keys:
        cache.fetch(key, lambda: bytes(40_000))
        assert cache.has(keys[0])
        assert sum(status.st_size for _, status in cache.entries()) <= 1_000_000
    assert [cache.has(key) for key in (keys[1], keys[-1])] == [False, True]
    cache.shrink(0)
    assert [entry.name for entry in tmp_path.iterdir()] == ["notes.kernel"]


def test_bodies_that_differ_in_a_constant_or_a_callee_get_their_own_kernels():
    def scaled(factor, callee):
        @pointwise(promoted)
        def body(x):
            return callee(x, 2) * factor

        return body(ng.array([1.0, 3.0])).tolist()

    assert [scaled(2, scalar.maximum), scaled(3, scalar.maximum), scaled(3, scalar.minimum)] == [[4, 6], [6, 9], [3, 6]]


def test_the_table_is_keyed_by_type_flags_and_layout_but_not_by_sizes_or_scalars():
    @pointwise(promoted)
    def only_here(x1, x2):
        return x1 * x2 - x1 * 11

    for size in (3, 17, 100_000):
        only_here(np.ones((size, 2), "float16"), np.ones((size, 2), "int64"))
        only_here(np.ones(size, "float64"), size / 7)
    rows = [(s.device, s.type_flags, s.layout) for s in ng.specializations() if s.operator == "only_here"]
    assert rows == [("cpu", (2, 6), "unit, unit"), ("cpu", (1, 1), "unit, broadcast")]
