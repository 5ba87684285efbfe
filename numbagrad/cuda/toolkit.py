"""Finds NVIDIA's libraries, wherever pip, conda or the system has put them."""

from __future__ import annotations

import os
from functools import cache
from importlib import metadata

from numbagrad.cuda.driver import CudaError


def missing_extra(error: Exception) -> CudaError:
    return CudaError(f'a GPU needs numbagrad\'s `cuda` extra; in a clone, run `pip install ".[cuda]"` ({error})')


def library(name: str) -> str:
    """Loads it, and returns its path."""
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        return load_nvidia_dynamic_lib(name).abs_path
    except (ImportError, OSError, RuntimeError) as error:
        raise missing_extra(error) from None


@cache
def compilers() -> str:
    """Identifies them. Not all libraries come in a package, or tell their version, but each release has its size."""
    try:
        version = metadata.version("numba-cuda")
    except metadata.PackageNotFoundError as error:
        raise missing_extra(error) from None
    return f"numba-cuda {version} {[os.path.getsize(library(name)) for name in ('nvvm', 'nvJitLink')]}"


def mismatched_compilers() -> CudaError:
    return CudaError(
        f"{library('nvvm')} is newer than {library('nvJitLink')}, which cannot assemble its code. Install "
        "nvidia-nvvm at the version that `pip show nvidia-nvjitlink` gives; PyTorch may have chosen that one"
    )
