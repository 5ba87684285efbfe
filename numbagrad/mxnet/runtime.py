"""`mxnet.runtime`: which of the features that MXNet can be built with are to be had here."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any, ClassVar, NamedTuple

from numbagrad import cuda

__all__ = ["Feature", "Features", "feature_list"]

_NAMES = """CUDA CUDNN NCCL CUDA_RTC TENSORRT CUTENSOR CPU_SSE CPU_SSE2 CPU_SSE3 CPU_SSE4_1 CPU_SSE4_2 CPU_SSE4A CPU_AVX
    CPU_AVX2 OPENMP SSE F16C JEMALLOC BLAS_OPEN BLAS_ATLAS BLAS_MKL BLAS_APPLE LAPACK MKLDNN ONEDNN OPENCV CAFFE
    PROFILER DIST_KVSTORE CXX14 INT64_TENSOR_SIZE SIGNAL_HANDLER DEBUG TVM_OP""".split()
_ALWAYS = {"LAPACK", "PROFILER", "INT64_TENSOR_SIZE"}


class Feature(NamedTuple):
    name: str
    enabled: bool

    def __repr__(self) -> str:
        return f"{'✔' if self.enabled else '✖'} {self.name}"


def feature_list() -> list[Feature]:
    """Kernels are compiled for this processor, so its instructions count. So does CUDA, if a GPU can be used."""
    from numbagrad.cpu.host import processor  # and with it LLVM

    instructions = {each[1:].upper().replace(".", "_") for each in processor().features.split(",") if each[:1] == "+"}
    enabled = _ALWAYS | {f"CPU_{each}" for each in instructions} | (instructions & {"SSE", "F16C"})
    return [Feature(name, cuda.is_available() if name == "CUDA" else name in enabled) for name in _NAMES]


class Features(OrderedDict[str, Feature]):
    """Each Feature by its name. There is only one instance."""

    instance: ClassVar[Any] = None

    def __new__(cls) -> Any:
        if cls.instance is None:
            features = super().__new__(cls)
            features.update((each.name, each) for each in feature_list())
            cls.instance = features
        return cls.instance

    def __repr__(self) -> str:
        return repr(list(self.values()))

    def is_enabled(self, feature_name: str) -> bool:
        if feature_name.upper() not in self:
            raise RuntimeError(f"there is no feature {feature_name!r}; there are {', '.join(self)}")
        return self[feature_name.upper()].enabled
