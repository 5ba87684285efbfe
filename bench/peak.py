"""The processor's peak rate of float32 arithmetic: multiply-adds on registers, and nothing else."""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm

from numbagrad.cpu.host import processor, target_machine

_CHAINS, _ITERATIONS = 12, 20_000_000  # enough independent chains to hide the instruction's latency


def _source(lanes):
    vector, chains = f"<{lanes} x float>", range(_CHAINS)
    fma = f"{vector} @llvm.fma.v{lanes}f32"
    return "\n".join(
        [
            f"declare {fma}({vector}, {vector}, {vector})",
            "define void @spin(ptr %memory) {\nentry:",
            *(f"%x{k} = load volatile {vector}, ptr %memory, align 4" for k in range(_CHAINS + 1)),
            "br label %loop\nloop:\n%i = phi i64 [0, %entry], [%next, %loop]",
            *(f"%a{k} = phi {vector} [%x{k}, %entry], [%b{k}, %loop]" for k in chains),
            *(f"%b{k} = call {fma}({vector} %x{_CHAINS}, {vector} %x{_CHAINS}, {vector} %a{k})" for k in chains),
            f"%next = add i64 %i, 1\n%more = icmp ult i64 %next, {_ITERATIONS}",
            "br i1 %more, label %loop, label %done\ndone:",
            *(f"store volatile {vector} %b{k}, ptr %memory, align 4" for k in chains),
            "ret void\n}",
        ]
    )


def flops(threads):
    lanes = processor().target.vector_bytes // 4
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(_source(lanes)), target_machine())
    spin, times = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address("spin")), []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(10):
            start = time.perf_counter()
            list(pool.map(spin, [(ctypes.c_float * lanes)() for _ in range(threads)]))
            times.append(time.perf_counter() - start)
    return 2 * lanes * _CHAINS * _ITERATIONS * threads / min(times)
