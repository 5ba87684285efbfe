"""cuBLAS, through ctypes."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Sequence
from ctypes import c_int, c_longlong, c_size_t, c_void_p as pointer
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType
from numbagrad.cuda import settings, toolkit
from numbagrad.cuda.driver import CudaError, Library, Prototypes, returned
from numbagrad.cuda.gpu import Gpu
from numbagrad.cuda.launches import Enqueue, Places
from numbagrad.ir.tasks import Access

_MATRIX = (pointer, c_int, c_int, c_longlong)  # address, type, leading dimension, and the step to the next one
PROTOTYPES: Prototypes = {
    "cublasCreate_v2": (pointer,),
    "cublasSetMathMode": (pointer, c_int),
    "cublasSetStream_v2": (pointer, pointer),
    "cublasSetWorkspace_v2": (pointer, pointer, c_size_t),
    "cublasGemmStridedBatchedEx": (pointer, *[c_int] * 5, pointer, *_MATRIX * 2, pointer, *_MATRIX, *[c_int] * 3),
}

CUBLAS_STATUS_ALLOC_FAILED = 3
CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_GEMM_DEFAULT = 0, 1, -1
CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_64F, CUBLAS_COMPUTE_32F_FAST_TF32 = 68, 70, 77
CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 16  # or it would round the parts of a long sum to half precision
CUDA_R_32F, CUDA_R_64F, CUDA_R_16F, CUDA_C_32F, CUDA_C_64F, CUDA_R_16BF = 0, 1, 2, 4, 5, 14
DATA_TYPES = {
    dtypes.float32: CUDA_R_32F,
    dtypes.float64: CUDA_R_64F,
    dtypes.float16: CUDA_R_16F,
    dtypes.bfloat16: CUDA_R_16BF,
    dtypes.complex64: CUDA_C_32F,
    dtypes.complex128: CUDA_C_64F,
}
LARGEST = 2**31 - 1  # of a size
_WORKSPACE_BYTES = 32 << 20  # our own, as cuBLAS cannot allocate one while a graph is captured


def _load() -> ctypes.CDLL:
    return ctypes.CDLL(toolkit.library("cublas"))


def _error(function: str, status: int) -> Exception:
    return (MemoryError if status == CUBLAS_STATUS_ALLOC_FAILED else CudaError)(
        f"{function} failed with status {status}"
    )


call = Library(_load, PROTOTYPES, _error)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=call._refuse_in_child)


class _Handle:
    def __init__(self, gpu: Gpu) -> None:
        with gpu:
            self._handle, self._stream = gpu.pool.making_room(lambda: returned(call.cublasCreate_v2)), 0
            call.cublasSetMathMode(self._handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION)
        self._workspace = gpu.pool.allocator(_WORKSPACE_BYTES)()

    def on(self, stream: int) -> int:
        if stream != self._stream:
            call.cublasSetStream_v2(self._handle, stream)  # which forgets the workspace
            call.cublasSetWorkspace_v2(self._handle, self._workspace.address, _WORKSPACE_BYTES)
            self._stream = stream
        return self._handle


_handle_for = cache(_Handle)


class Matrix(NamedTuple):
    """A batch of matrices whose rows, or if `is_transposed` columns, have adjacent elements."""

    start: Access
    dtype: DType
    is_transposed: bool
    leading: int  # elements from one such row or column to the next
    step: int  # elements from one matrix to the next


class Multiplication(NamedTuple):
    gpu: Gpu
    sizes: tuple[int, int, int, int]  # batch, rows, columns, depth
    allows_tf32: bool  # whatever the setting
    left: Matrix
    right: Matrix
    out: Matrix

    @property
    def words(self) -> Sequence[Access]:
        return [self.left.start, self.right.start, self.out.start]

    def prepared(self, places: Places) -> Enqueue:
        """cuBLAS reads matrices by columns, and so sees ours transposed: it is asked for `right.T @ left.T`."""
        batch, rows, columns, depth = self.sizes
        handle, dtype = _handle_for(self.gpu), self.out.dtype
        factors = np.array([1, 0], dtype.compute.numpy)
        transposes = [CUBLAS_OP_T if matrix.is_transposed else CUBLAS_OP_N for matrix in (self.right, self.left)]
        precision = CUBLAS_COMPUTE_64F if dtype.real is dtypes.float64 else CUBLAS_COMPUTE_32F
        with_tf32 = CUBLAS_COMPUTE_32F_FAST_TF32 if self.left.dtype.real is dtypes.float32 else precision
        one = factors.ctypes.data

        def located(matrix: Matrix, slots: Sequence[int]) -> tuple[Any, ...]:
            slot, offset = places[matrix.start.buffer]  # type: ignore[index]
            return slots[slot] + offset + matrix.start.offset, DATA_TYPES[matrix.dtype], matrix.leading, matrix.step

        def enqueue(slots: Sequence[int], stream: int) -> None:
            call.cublasGemmStridedBatchedEx(
                *(handle.on(stream), *transposes, columns, rows, depth),
                *(one, *located(self.right, slots), *located(self.left, slots)),
                *(one + factors.itemsize, *located(self.out, slots)),
                *(batch, with_tf32 if self.allows_tf32 or settings.allows_tf32 else precision, CUBLAS_GEMM_DEFAULT),
            )

        return enqueue
