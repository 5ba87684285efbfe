"""Keeps us and the peers to AVX2, on a processor that has AVX-512."""

import os

import llvmlite.binding as llvm
from numpy._core._multiarray_umath import __cpu_dispatch__

WITHOUT_A_SWITCH = (
    "ONNX Runtime has no switch for AVX-512. "
    "XLA's switch is for the code that it generates, and its libraries of kernels may not follow it."
)
_WIDE = ("avx512", "avx10", "evex", "amx", "x86_v4")


def turn_off_avx512():
    """For the processes that start after this, and for ours if numbagrad is not yet imported."""
    features = llvm.get_host_cpu_features()
    if not features.get("avx2"):
        raise SystemExit("--no-avx512 needs a processor with AVX2")
    features.update({name: False for name in features if name.startswith(_WIDE)})
    os.environ.update(
        NUMBA_CPU_NAME=llvm.get_host_cpu_name(),
        NUMBA_CPU_FEATURES=features.flatten(),
        ATEN_CPU_CAPABILITY="avx2",
        TORCHINDUCTOR_CPP_MARCH="x86-64-v3",
        ONEDNN_MAX_CPU_ISA="AVX2",
        MKL_ENABLE_INSTRUCTIONS="AVX2",
        XLA_FLAGS=f"{os.environ.get('XLA_FLAGS', '')} --xla_cpu_max_isa=AVX2".strip(),
        NPY_DISABLE_CPU_FEATURES=" ".join(name for name in __cpu_dispatch__ if name.lower().startswith(_WIDE)),
        OPENBLAS_CORETYPE="Haswell",
    )
