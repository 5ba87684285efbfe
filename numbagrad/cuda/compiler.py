"""Kernels to PTX through `numba.cuda`, and PTX to machine code. Neither step needs a GPU or a driver.

The kernel is the CPU's tile template at one lane, with a tile per thread. It shows that every
body compiles for CUDA; it is not tuned. Importing this module needs the `cuda` extra.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
from cuda.core import Linker, LinkerOptions, ObjectCode
from numba import cuda, types
from numba.core.compiler_lock import global_compiler_lock
from numba.cuda import dispatcher
from numba.cuda.target import CUDATargetContext

from numbagrad.kernels import binding, template
from numbagrad.kernels.primitive import Words, skip
from numbagrad.kernels.program import Program
from numbagrad.kernels.tasks import Body
from numbagrad.kernels.tile import SCRATCH_BYTES
from numbagrad.kernels.values import Target

TARGET = Target(converts_float16=True, library_prefix="__nv_", prefers_library=True)
Architecture = tuple[int, int]

if not hasattr(np, "row_stack"):  # numba-cuda registers this function, which NumPy 2.5 has dropped
    vars(np)["row_stack"] = lambda arrays: np.vstack(arrays)
    import numba.cuda.np.arrayobj  # noqa: F401

    del vars(np)["row_stack"]
binding.declare_target(CUDATargetContext, TARGET)


@contextmanager
def _pretending(architecture: Architecture) -> Iterator[None]:
    """Numba asks the driver for the architecture whenever it compiles a device function."""
    with global_compiler_lock:
        original = dispatcher.get_current_device
        dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=architecture)
        try:
            yield
        finally:
            dispatcher.get_current_device = original


def _on_device(function: Any) -> Any:
    return cuda.jit(binding.with_callees(function, _callee), device=True)


_callee = cache(_on_device)


def kernel_of(program: Program) -> Body:
    return template.generate(program, TARGET).kernel


def ptx(tile_kernel: Body, architecture: Architecture) -> str:
    """Of a Program's kernel, or of a Routine's."""
    run_tile = _on_device(tile_kernel)

    def kernel(words: Words, words_per_tile: int, tiles: int, parameters: Words, scratch: int, fault: Words) -> None:
        thread = cuda.grid(1)
        for index in range(thread, tiles, cuda.gridsize(1)):
            run_tile(skip(words, index * words_per_tile), parameters, scratch + thread * SCRATCH_BYTES, fault)

    signature = (binding.WORDS, types.int64, types.int64, binding.WORDS, types.int64, binding.WORDS)
    with _pretending(architecture):
        return cuda.compile_ptx(kernel, signature, cc=architecture)[0]


def assemble(code: str, architecture: Architecture) -> bytes:
    """The cubin. Only this step rejects an instruction that the architecture lacks."""
    options = LinkerOptions(arch="sm_{}{}".format(*architecture), no_cache=True)
    return bytes(Linker(ObjectCode.from_ptx(code.encode()), options=options).link("cubin").code)
