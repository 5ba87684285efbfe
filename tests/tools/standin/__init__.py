"""Two GPUs that are not there. `install()` puts them in the place of NVIDIA's driver and of cuBLAS.

All of numbagrad runs unchanged: it compiles and assembles each kernel for sm_90, allocates, packs
parameters and launches. What then runs is that kernel's LLVM IR, compiled for the host; or with
`runs_ptx`, which is slower, the PTX that NVVM makes of it.
"""

from functools import cache


@cache
def install(runs_ptx=False):
    from numbagrad.cuda import blas, driver

    from .driver import Driver

    fake = Driver(runs_ptx)
    driver.call.load = blas.call.load = fake.library
    return fake
