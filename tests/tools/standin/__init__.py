"""Two GPUs that are not there. `install()` puts them in the place of NVIDIA's driver and of cuBLAS.

All of numbagrad runs unchanged: it compiles and assembles each kernel for sm_90, allocates, packs
parameters and launches. What then runs is that kernel's LLVM IR, compiled for the host.
"""

from functools import cache


@cache
def install():
    from numbagrad.cuda import blas, driver

    from .driver import Driver

    fake = Driver()
    driver.call.load = blas.call.load = fake.library
    return fake
