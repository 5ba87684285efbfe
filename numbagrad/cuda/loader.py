"""The kernels that each GPU has loaded. Their machine code goes through the disk cache."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from importlib import metadata
from typing import Any, NamedTuple

from numbagrad.base.dtypes import DType
from numbagrad.cuda.driver import CudaError, call, returned
from numbagrad.cuda.gpu import Gpu
from numbagrad.cuda.recipes import KernelRecipe
from numbagrad.ir.tasks import Body
from numbagrad.kernels import cache as disk, specializations
from numbagrad.kernels.fingerprint import fingerprint


class GpuKernel(NamedTuple):
    recipe: KernelRecipe
    function: int  # the driver's handle


by_symbol: dict[str, KernelRecipe] = {}


@cache
def _compilers() -> str:
    def version(package: str) -> str:
        try:
            return metadata.version(package)
        except metadata.PackageNotFoundError:
            return ""

    return " ".join(map(version, ("numba-cuda", "nvidia-nvvm", "nvidia-nvjitlink")))


def _machine_code(recipe: KernelRecipe, symbol: str, architecture: tuple[int, int]) -> bytes:
    try:
        from numbagrad.cuda import compiler
    except ImportError as error:
        raise CudaError(f"compiling for a GPU needs numbagrad's `cuda` extra: {error}") from None
    return compiler.assemble(compiler.ptx(recipe, symbol, architecture), architecture).code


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
        key = disk.key_of(repr(gpu.architecture), _compilers(), fingerprint(recipe))
        symbol = f"numbagrad_{key}"
        by_symbol[symbol] = recipe
        code, compiled = disk.fetch(key, lambda: _machine_code(recipe, symbol, gpu.architecture))
        with gpu:
            function = returned(call.cuModuleGetFunction, returned(call.cuModuleLoadData, code), symbol.encode())
        return GpuKernel(recipe, function), compiled

    return specializations.find((gpu, recipe), load, name, gpu.name, reads, layout)
