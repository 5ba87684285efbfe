"""The code paths of processors other than the one that runs the tests."""

import platform

import pytest
from support import run_python

CHECKS = """
    from tests.base import test_dtypes
    from tests.kernels import test_maths_accuracy
    from tests.ops import test_convolution_and_pooling, test_indexing, test_matmul, test_reductions

    for half in ("float16", "bfloat16"):
        test_dtypes.test_half_precision_converts_exactly_and_rounds_to_nearest_even(half)
    for name in ("exp", "log", "tanh"):
        test_maths_accuracy.test_within_four_ulp(name, "float32")
    test_matmul.test_sizes_and_layouts((97, 257, 33))
    test_matmul.test_mixed_dtypes_are_converted_while_packing("float16", "float16", "float16")
    test_reductions.test_every_choice_of_axes((301, 517))
    test_indexing.test_large_gathers_and_masks()
    test_convolution_and_pooling.check(*test_convolution_and_pooling.CASES["dense"])
    print("passed")
"""


def test_a_processor_without_extensions():
    assert run_python(CHECKS, NUMBA_CPU_NAME="generic") == "passed"


@pytest.mark.parametrize(
    ("vector_bytes", "has_masks", "registers"), [(64, True, 32), (32, False, 16)], ids=["AVX-512", "AVX2"]
)
@pytest.mark.nightly
def test_the_lanes_and_tiles_of_another_processor(vector_bytes, has_masks, registers):
    """LLVM splits vectors that are too wide, so the logic can be run anywhere."""
    setup = f"""
    import numbagrad
    from numbagrad.cpu.host import processor

    vars(processor()).update(vector_registers={registers})
    vars(processor().target).update(vector_bytes={vector_bytes}, has_masks={has_masks})
    """
    assert run_python(setup + CHECKS) == "passed"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs LLVM's x86 back end")
def test_avx512_gets_whole_registers_without_spills():
    source = """
        from numbagrad.base import dtypes
        from numbagrad.cpu import backend, compiler, gemm, host

        module = backend.optimized(compiler.unit({"kernel": gemm.multiply(dtypes.float32)}))
        products = [line for line in host.target_machine().emit_assembly(module).splitlines() if "vfmadd" in line]
        print(len(products), all("zmm" in line and "(%rsp)" not in line for line in products))
    """
    features = "+avx512f,+avx512bw,+avx512vl,+avx2,+fma,+f16c"
    assert (
        run_python(source, NUMBA_CPU_NAME="icelake-server", NUMBA_CPU_FEATURES=features) == "42 True"
    )  # 6 rows of 4, 3 of 4, and 6 of 1
