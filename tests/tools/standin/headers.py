"""Prototypes and constants, read from NVIDIA's own headers."""

import ctypes
import re
from functools import cache
from importlib import metadata

_SCALARS = {
    "int": ctypes.c_int,
    "unsigned int": ctypes.c_uint,
    "size_t": ctypes.c_size_t,
    "long long int": ctypes.c_longlong,
    "unsigned long long": ctypes.c_uint64,
    "CUdeviceptr": ctypes.c_uint64,
    "CUdevice": ctypes.c_int,
    "cudaStream_t": ctypes.c_void_p,  # the runtime's name for CUstream
}
_HEADERS = {"nvidia-cuda-runtime": ("cuda.h", "library_types.h"), "nvidia-cublas": ("cublas_api.h",)}


@cache
def _text():
    files = [file for package, names in _HEADERS.items() for file in metadata.files(package) if file.name in names]
    return re.sub(r"/\*.*?\*/|//[^\n]*", "", "\n".join(file.read_text() for file in files), flags=re.DOTALL)


@cache
def _enumerations():
    return set(re.findall(r"typedef\s+enum[^{;]*\{[^}]*\}\s*(\w+)\s*;", _text())) | {"cudaDataType"}


def _ctype(parameter):
    words = parameter.replace("const", "").split()
    name = " ".join(words[:-1])
    if "*" in parameter or re.search(rf"typedef\s+struct\s+\w+\s*\*\s*{name}\s*;", _text()):
        return ctypes.c_void_p
    return ctypes.c_int if name in _enumerations() else _SCALARS[name]


def prototype(symbol):
    """The parameters' types, for the symbol that a C program which includes the headers would link to."""
    renamed = re.search(rf"#define\s+(cu\w+)\s+(?:__CUDA_API_PT\w+\()?{symbol}\b", _text())
    assert renamed or not re.search(rf"#define\s+{symbol}\s+(?:__CUDA_API_PT\w+\()?{symbol}_v", _text()), "outdated"
    parameters = re.search(rf"(?:CUDAAPI|CUBLASWINAPI)\s+{renamed[1] if renamed else symbol}\s*\(([^)]*)\)", _text())[1]
    return () if parameters.strip() == "void" else tuple(map(_ctype, parameters.split(",")))


@cache
def constant(name):
    return int(re.search(rf"(?:\b{name}\s*=|#define\s+{name})\s*(-?\w+)", _text())[1], 0)
