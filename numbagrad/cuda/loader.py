"""The kernels that each GPU has loaded. Their machine code goes through the disk cache."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

from numbagrad.base.dtypes import DType
from numbagrad.cuda import toolkit
from numbagrad.cuda.driver import call, returned
from numbagrad.cuda.gpu import Gpu
from numbagrad.cuda.recipes import KernelRecipe
from numbagrad.ir.tasks import Body
from numbagrad.kernels import cache as disk, specializations
from numbagrad.kernels.fingerprint import fingerprint
from numbagrad.kernels.primitive import Words


class GpuKernel(NamedTuple):
    recipe: KernelRecipe
    function: int  # the driver's handle


by_symbol: dict[str, KernelRecipe] = {}


def _compiled(recipe: KernelRecipe, symbol: str, architecture: tuple[int, int]) -> bytes:
    try:
        from numbagrad.cuda import compiler
    except ImportError as error:
        raise toolkit.missing_extra(error) from None
    return compiler.assemble(compiler.ptx(recipe, symbol, architecture), architecture).code


def _machine_code(recipe: KernelRecipe, architecture: tuple[int, int]) -> tuple[str, bytes, bool]:
    """After its symbol, and before whether it had to be compiled."""
    key = disk.key_of(repr(architecture), toolkit.compilers(), fingerprint(recipe))
    by_symbol[symbol := f"numbagrad_{key}"] = recipe
    return symbol, *disk.fetch(key, lambda: _compiled(recipe, symbol, architecture))


def _idle_kernel() -> Body:
    def kernel(words: Words) -> None:
        pass

    return kernel


@cache
def check_compilers(architecture: tuple[int, int]) -> None:
    """Raises CudaError unless a kernel can be compiled."""
    _machine_code(KernelRecipe(_idle_kernel, (), 1), architecture)


def kernel(
    gpu: Gpu,
    make: Callable[..., Body],
    statics: tuple[Any, ...],
    word_count: int,
    name: str,
    reads: Sequence[DType],
    layout: str,
) -> GpuKernel:
    """The kernel `make(*statics)`, which takes that many words. The last arguments only describe it."""
    recipe = KernelRecipe(make, statics, word_count)

    def load() -> tuple[GpuKernel, bool]:
        symbol, code, compiled = _machine_code(recipe, gpu.architecture)
        with gpu:
            module = gpu.pool.making_room(lambda: returned(call.cuModuleLoadData, code))
            function = gpu.pool.making_room(lambda: returned(call.cuModuleGetFunction, module, symbol.encode()))
        return GpuKernel(recipe, function), compiled

    return specializations.find((gpu, recipe), load, name, gpu.name, reads, layout)
