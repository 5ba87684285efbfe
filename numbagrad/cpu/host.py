"""What this machine's processor can do, and the LLVM target machine that goes with it."""

from __future__ import annotations

import os
import platform
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from numbagrad.cpu import cgroups
from numbagrad.kernels.values import TargetInfo

_X86 = platform.machine().lower() in ("x86_64", "amd64")
_ARM = platform.machine().lower() in ("aarch64", "arm64")


@dataclass(frozen=True)
class Processor:
    name: str
    features: str
    target: TargetInfo
    vector_registers: int
    has_pause: bool


@cache
def processor() -> Processor:
    """The processor to compile for. Numba's `NUMBA_CPU_NAME` and `NUMBA_CPU_FEATURES` apply."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
    features = os.environ.get("NUMBA_CPU_FEATURES", "" if name == "generic" else _host_features())
    has = {feature[1:] for feature in features.split(",") if feature.startswith("+")}
    if {"avx512f", "avx512bw", "avx512vl"} <= has:
        target = TargetInfo(vector_bytes=64, converts_float16=True, has_masks=True)
        return Processor(name, features + ",-prefer-256-bit", target, 32, _X86)
    if "avx2" in has:
        target = TargetInfo(vector_bytes=32, converts_float16="f16c" in has, page_bytes=4096)
        return Processor(name, features, target, 16, _X86)
    return Processor(name, features, TargetInfo(vector_bytes=16, converts_float16=_ARM), 32 if _ARM else 16, _X86)


def _host_features() -> str:
    try:
        return str(llvm.get_host_cpu_features().flatten())
    except RuntimeError:  # LLVM cannot read them on every system
        return ""


def target_machine() -> llvm.TargetMachine:
    cpu = processor()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=cpu.name, features=cpu.features, opt=2, reloc="default", codemodel="jitdefault", jit=True
    )


@cache
def level2_cache_bytes() -> int:
    """The size of one core's second-level cache, or a modest guess where the system does not say."""
    try:
        size = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text().strip()
        return int(size[:-1]) << {"K": 10, "M": 20}[size[-1]]
    except (OSError, ValueError, LookupError):
        return 512 << 10


def usable_cores() -> int:
    """The cores that affinity and the quotas of its control groups leave to this process."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, round(min(cores, cgroups.core_quota())))


def usable_memory() -> int:
    """The bytes that this process can still take, with a margin, before the system or its container runs out."""
    limits = [cgroups.memory_limit()]
    with suppress(OSError, IndexError):
        limits.append(int(Path("/proc/meminfo").read_text().partition("MemAvailable:")[2].split()[0]) << 10)
    return min(limits) // 4 * 3


def usable_stack() -> int:
    """The bytes of stack that any thread can be expected to have left."""
    if sys.platform != "linux":
        return 384 << 10
    import resource

    limit = resource.getrlimit(resource.RLIMIT_STACK)[0]  # which new threads get too, or without one 2 MB
    return min(limit if limit > 0 else 2 << 20, threading.stack_size() or 1 << 62) // 8 * 7
