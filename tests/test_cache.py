"""The table of specializations and the disk cache behind it."""

import os

import numpy as np
import pytest
from support import run_python

import numbagrad as ng
from numbagrad.kernels import scalar
from numbagrad.ops.declaring.elementwise import elementwise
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


@pytest.mark.skipif(not hasattr(os, "geteuid"), reason="needs POSIX permissions")
def test_a_cache_that_others_can_write_to_is_not_used(tmp_path):
    tmp_path.chmod(0o777)
    assert run_python(PROGRAM, NUMBAGRAD_CACHE_DIR=tmp_path) == COLD
    assert not list(tmp_path.iterdir())


def test_bodies_that_differ_in_a_constant_or_a_callee_get_their_own_kernels():
    def scaled(factor, callee):
        @elementwise(promoted)
        def body(x):
            return callee(x, 2) * factor

        return body(ng.array([1.0, 3.0])).tolist()

    assert [scaled(2, scalar.maximum), scaled(3, scalar.maximum), scaled(3, scalar.minimum)] == [[4, 6], [6, 9], [3, 6]]


def test_the_table_is_keyed_by_type_flags_and_layout_but_not_by_sizes_or_scalars():
    @elementwise(promoted)
    def only_here(x1, x2):
        return x1 * x2 - x1 * 11

    for size in (3, 17, 100_000):
        only_here(np.ones((size, 2), "float16"), np.ones((size, 2), "int64"))
        only_here(np.ones(size, "float64"), size / 7)
    rows = [(s.device, s.type_flags, s.layout) for s in ng.specializations() if s.operator == "only_here"]
    assert rows == [("cpu", (2, 6), "unit, unit"), ("cpu", (1, 1), "unit, broadcast")]
