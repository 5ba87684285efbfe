"""What differs between systems: control groups, and the names in the C library."""

import os
import sys

import pytest
from llvmlite import ir

from numbagrad.base import dtypes
from numbagrad.cpu import cgroups, host
from numbagrad.cuda.intrinsics import TARGET as GPU
from numbagrad.kernels import values

# Each is /proc/self/cgroup, and the mounts: their roots, folders, kinds and options.
CONTAINER = "0::/", [("/", ".", "cgroup2", "rw")]
SERVICE = "0::/work.slice/train.service", [("/", ".", "cgroup2", "rw,nsdelegate")]
FIRST_VERSION = (
    "5:memory:/elsewhere\n4:cpu,cpuacct:/job/step\n3:cpuset:/other\n0::/",
    [("/", "cpuset", "cgroup", "rw,cpuset"), ("/", "cpu,cpuacct", "cgroup", "rw,cpu,cpuacct")],
)
WITHOUT_NAMESPACE = "4:cpu:/docker/abc/inner", [("/docker/abc", "cpu", "cgroup", "rw,cpu")]
OUTSIDE_THE_NAMESPACE = "0::/../sibling", [("/", "own", "cgroup2", "rw")]


def quota(folder, microseconds):
    return {f"{folder}/cpu.cfs_quota_us": microseconds, f"{folder}/cpu.cfs_period_us": 100000}


@pytest.fixture
def system(tmp_path, monkeypatch):
    def set_up(memberships, mounts, files):
        table = [f"3 2 0:9 {root} {tmp_path / at} rw shared:4 - {kind} cgroup {how}" for root, at, kind, how in mounts]
        process = {"self/cgroup": memberships, "self/mountinfo": "\n".join(["1 0 8:1 / / rw - ext4  rw", *table])}
        for name, text in (process | files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(cgroups, "_PROCESS", tmp_path / "self")
    monkeypatch.setattr(cgroups, "memory_limit", cgroups.memory_limit.__wrapped__)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    return set_up


@pytest.mark.parametrize(
    ("place", "files", "cores"),
    [
        (CONTAINER, {}, 16),
        (CONTAINER, {"cpu.max": "max 100000"}, 16),
        (CONTAINER, {"cpu.max": "300000 100000"}, 3),
        (CONTAINER, {"cpu.max": "20000 100000"}, 1),
        (CONTAINER, {"cpu.max": "6400000 100000"}, 16),
        (SERVICE, {"work.slice/train.service/cpu.max": "200000 100000"}, 2),
        (SERVICE, {"work.slice/cpu.max": "150000 50000", "work.slice/train.service/cpu.max": "max 100000"}, 3),
        (SERVICE, {"work.slice/cpu.max": "400000 100000", "work.slice/train.service/cpu.max": "800000 100000"}, 4),
        (SERVICE, {"work.slice/other.service/cpu.max": "100000 100000"}, 16),
        (FIRST_VERSION, quota("cpu,cpuacct", 400000), 4),
        (FIRST_VERSION, quota("cpu,cpuacct", -1), 16),
        (FIRST_VERSION, quota("cpu,cpuacct/job", 500000) | quota("cpu,cpuacct/job/step", -1), 5),
        (WITHOUT_NAMESPACE, quota("cpu", 600000), 6),
        (WITHOUT_NAMESPACE, quota("cpu", 600000) | quota("cpu/inner", 200000), 2),
        (OUTSIDE_THE_NAMESPACE, {"sibling/cpu.max": "100000 100000"}, 16),
    ],
)
def test_the_thread_count_follows_the_least_quota_above_the_process(system, place, files, cores):
    system(*place, files)
    assert host.usable_cores() == cores


def test_a_system_without_control_groups_has_no_quota(system):
    assert host.usable_cores() == 16


def test_usable_memory_follows_the_least_limit_above_the_process(system):
    system(*SERVICE, {"work.slice/memory.max": 4 << 20, "work.slice/train.service/memory.max": "max"})
    assert host.usable_memory() == 3 << 20


@pytest.mark.parametrize(
    ("platform", "target", "dtype", "symbol"),
    [
        ("linux", values.TargetInfo(), dtypes.float32, "hypotf"),
        ("win32", values.TargetInfo(), dtypes.float32, "_hypotf"),
        ("win32", values.TargetInfo(), dtypes.float64, "hypot"),
        ("win32", GPU, dtypes.float32, "__nv_hypotf"),
    ],
)
def test_hypot_is_called_as_the_platform_spells_it(platform, target, dtype, symbol, monkeypatch):
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), []), "kernel")
    with monkeypatch.context() as patch, values.emitting(ir.IRBuilder(function.append_basic_block()), target):
        patch.setattr(sys, "platform", platform)
        values.library("hypot", values.constant(3, dtype), values.constant(4, dtype))
    assert [each.name for each in module.functions] == ["kernel", symbol]
