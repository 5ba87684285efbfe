"""Kernels to LLVM IR through `numba.cuda`, then to PTX and to machine code. No step needs a GPU or a driver.

Importing this module needs the `cuda` extra.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple

from numbagrad.cuda.numba_cuda import cuda  # isort: skip (before the rest of it)

from cuda.core import Linker, LinkerOptions, ObjectCode
from numba import types
from numba.core.compiler_lock import global_compiler_lock
from numba.cuda import compiler, dispatcher, extending
from numba.cuda.cudadrv import nvvm
from numba.cuda.target import CUDATargetContext

from numbagrad.cuda import toolkit
from numbagrad.cuda.intrinsics import TARGET
from numbagrad.cuda.recipes import KernelRecipe
from numbagrad.kernels import binding

Architecture = tuple[int, int]

binding.declare_target(CUDATargetContext, TARGET)


@contextmanager
def _assuming_architecture(architecture: Architecture) -> Iterator[None]:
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


@extending.intrinsic
def _as_words(_: Any, parameters: Any) -> Any:
    """The parameters behind a pointer. Kernels index it by constants, so NVVM leaves nothing of it."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        slot = builder.alloca(arguments[0].type)
        builder.store(arguments[0], slot)
        return builder.bitcast(slot, context.get_value_type(binding.WORDS))

    return binding.WORDS(parameters), lower


@lru_cache(maxsize=1)
def llvm_ir(recipe: KernelRecipe, symbol: str, architecture: Architecture) -> list[str]:
    """The modules of a kernel that is called `symbol`, and takes its words as parameters."""
    body = _on_device(recipe.make(*recipe.statics))

    def entry(parameters: Any) -> None:
        body(_as_words(parameters))

    with _assuming_architecture(architecture):
        signature = (types.UniTuple(types.int64, recipe.word_count),)
        library, _ = compiler._compile_pyfunc_with_fixup(entry, signature, device=False, abi="numba", cc=architecture)
    return [_inlined(module.replace(library._entry_name, symbol), symbol) for module in library.llvm_strs]


def _inlined(module: str, symbol: str) -> str:
    """A call that stayed would keep the words, and Numba's slot for its result, in local memory."""
    return re.sub(rf"^(define (?!.*@\"?{symbol}\b).*\))\s*$", r"\1 alwaysinline", module, flags=re.MULTILINE)


def ptx(recipe: KernelRecipe, symbol: str, architecture: Architecture) -> str:
    """No product is fused with a sum unless the kernel says so, or compiled results would differ from eager ones."""
    modules, target = llvm_ir(recipe, symbol, architecture), "compute_{}{}".format(*architecture)
    return nvvm.compile_ir(modules, arch=target, opt=3, fma=False).decode().strip("\0")


class Assembled(NamedTuple):
    code: bytes
    log: str  # with the registers, and any spills


def assemble(code: str, architecture: Architecture) -> Assembled:
    """Only this step rejects an instruction that the architecture lacks."""
    options = LinkerOptions(arch="sm_{}{}".format(*architecture), ptxas_options=["-v"], no_cache=True)
    try:
        linker = Linker(ObjectCode.from_ptx(code.encode()), options=options)
        return Assembled(bytes(linker.link("cubin").code), linker.get_info_log())
    except Exception as error:
        if "Unsupported .version" in str(error):
            raise toolkit.mismatched_compilers() from None
        raise
