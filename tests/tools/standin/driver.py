"""Stands in for the driver and for cuBLAS, as C functions with the prototypes of NVIDIA's headers.

Work in a stream runs as late as it may, when something waits for it, so that a missing wait shows.
"""

import ctypes
import itertools
import threading
import traceback
from collections import deque
from ctypes import c_int, c_size_t, c_uint64, c_void_p
from functools import partial

import ml_dtypes
import numpy as np

from numbagrad.cuda import compiler, loader

from . import headers, kernels, ptx
from .headers import constant
from .kernels import machine

ARCHITECTURE, PROCESSORS, DEVICES = (9, 0), 2, 2
_TYPES = {
    "CUDA_R_16F": np.float16,
    "CUDA_R_16BF": ml_dtypes.bfloat16,
    "CUDA_R_32F": np.float32,
    "CUDA_R_64F": np.float64,
    "CUDA_C_32F": np.complex64,
    "CUDA_C_64F": np.complex128,
}


class Refusal(Exception):
    def __init__(self, status, why):
        super().__init__(why)
        self.status = constant(status)


def require(condition, why, status="CUDA_ERROR_INVALID_VALUE"):
    if not condition:
        raise Refusal(status, why)


def put(place, value, kind=c_void_p):
    kind.from_address(place).value = value


class Stream:
    """Its work waits for what was put earlier in the streams that it `takes_turns` with."""

    def __init__(self, device):
        self.device, self.waiting, self.done, self.captured, self.takes_turns = device, deque(), 0, None, []

    def add(self, work):
        for other in self.takes_turns:
            if other.waiting:
                self.waiting.append(partial(other.run, other.done + len(other.waiting)))
        (self.waiting if self.captured is None else self.captured).append(work)

    def run(self, until=None):
        while self.waiting and (until is None or self.done < until):
            self.done += 1
            self.waiting.popleft()()


class Driver:
    """`refusals` lists why calls failed, `calls` counts them by name, and `capacity` is each device's memory."""

    def __init__(self, runs_ptx):
        self.runs_ptx = runs_ptx
        self.refusals, self.calls, self.capacity = [], {}, 4 << 30
        self.version, self.architecture = 13_000, ARCHITECTURE
        self.tamper = None  # a name, and a function that changes the IR of the kernels that are loaded next
        self._objects, self._handles = {}, itertools.count(1 << 20)
        self._sizes, self._used, self._pooled = {}, [0] * DEVICES, [0] * DEVICES
        self._local, self._lock, self._is_initialized = threading.local(), threading.RLock(), False
        self._legacy = [Stream(device) for device in range(DEVICES)]
        self._name = ctypes.create_string_buffer(300)

    def library(self):
        return _Library(self)

    def _new(self, place, value):
        put(place, handle := next(self._handles))
        self._objects[handle] = value

    def _get(self, handle, kind):
        require(isinstance(self._objects.get(handle), kind), f"no {kind.__name__}", "CUDA_ERROR_INVALID_HANDLE")
        return self._objects[handle]

    @property
    def _device(self):
        require(getattr(self._local, "contexts", None), "no current context", "CUDA_ERROR_INVALID_CONTEXT")
        return self._local.contexts[-1]

    def _stream(self, handle, own=True):
        stream = self._legacy[self._device] if handle in (None, 1, 2) else self._get(handle, Stream)
        require(not own or stream.device == self._device, "another context's stream", "CUDA_ERROR_INVALID_HANDLE")
        return stream

    @staticmethod
    def _host(address, size, device, alignment=1):
        found = machine().on_host(address or 0, size, alignment, device)
        require(found, machine().last_failure().decode(), "CUDA_ERROR_ILLEGAL_ADDRESS")
        return found

    def _need_room(self, status="CUDA_ERROR_OUT_OF_MEMORY"):
        """For what the driver or cuBLAS keeps in the device's memory."""
        taken = self._used[self._device] + self._pooled[self._device]
        require(taken < self.capacity, "out of memory", status)

    # Devices and contexts

    def cuInit(self, flags):
        require(flags == 0, "flags")
        self._is_initialized = True

    def cuDriverGetVersion(self, version):
        put(version, self.version, c_int)

    def cuGetErrorName(self, status, name):
        self._name.value = self.refusals[-1].encode()[:299]
        put(name, ctypes.addressof(self._name))

    def cuDeviceGetCount(self, count):
        require(self._is_initialized, "no cuInit", "CUDA_ERROR_NOT_INITIALIZED")
        put(count, DEVICES, c_int)

    def cuDeviceGet(self, device, ordinal):
        require(0 <= ordinal < DEVICES, "no such device", "CUDA_ERROR_INVALID_DEVICE")
        put(device, ordinal, c_int)

    def cuDeviceGetName(self, name, length, device):
        (ctypes.c_char * length).from_address(name).value = b"stand-in"

    def cuDeviceGetAttribute(self, value, attribute, device):
        known = {
            "COMPUTE_CAPABILITY_MAJOR": self.architecture[0],
            "COMPUTE_CAPABILITY_MINOR": self.architecture[1],
            "MULTIPROCESSOR_COUNT": PROCESSORS,
            "MEMORY_POOLS_SUPPORTED": 1,
        }
        put(value, {constant(f"CU_DEVICE_ATTRIBUTE_{name}"): each for name, each in known.items()}[attribute], c_int)

    def cuDevicePrimaryCtxRetain(self, context, device):
        self._new(context, device)

    def cuCtxPushCurrent_v2(self, context):
        vars(self._local).setdefault("contexts", []).append(self._get(context, int))

    def cuCtxPopCurrent_v2(self, context):
        put(context, self._device)
        self._local.contexts.pop()

    def cuCtxSynchronize(self):
        for stream in (*self._objects.values(), *self._legacy):
            if isinstance(stream, Stream) and stream.device == self._device:
                stream.run()

    # Streams, events and graphs

    def cuStreamCreate(self, stream, flags):
        self._new(stream, created := Stream(self._device))
        if flags != constant("CU_STREAM_NON_BLOCKING"):
            require(flags == constant("CU_STREAM_DEFAULT"), "flags")
            created.takes_turns.append(self._legacy[self._device])
            self._legacy[self._device].takes_turns.append(created)

    def cuStreamSynchronize(self, stream):
        require(self._stream(stream).captured is None, "it is capturing", "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED")
        self._stream(stream).run()

    def cuEventCreate(self, event, flags):
        self._new(event, {"device": self._device})

    def cuEventRecord(self, event, stream):
        stream, event = self._stream(stream), self._get(event, dict)
        require(event["device"] == stream.device, "another context's event", "CUDA_ERROR_INVALID_HANDLE")
        stream.add(lambda: None)  # it takes its turn, as any work does
        event["after"] = stream, stream.done + len(stream.waiting)

    def cuStreamWaitEvent(self, stream, event, flags):
        other, position = self._get(event, dict)["after"]
        self._stream(stream, own=False).add(lambda: other.run(position))

    def cuStreamBeginCapture_v2(self, stream, mode):
        require(self._stream(stream).captured is None, "it is capturing", "CUDA_ERROR_ILLEGAL_STATE")
        require(not self._stream(stream).takes_turns, "any use of the default stream would spoil the capture")
        self._stream(stream).captured = []

    def cuStreamEndCapture(self, stream, graph):
        self._new(graph, self._stream(stream).captured)
        self._stream(stream).captured = None

    def cuGraphInstantiateWithFlags(self, executable, graph, flags):
        self._need_room()
        self._new(executable, tuple(self._get(graph, list)))

    def cuGraphLaunch(self, executable, stream):
        for work in self._get(executable, tuple):
            self._stream(stream).add(work)

    def cuGraphDestroy(self, graph):
        self._get(graph, list)
        del self._objects[graph]

    def cuGraphExecDestroy(self, executable):
        self._get(executable, tuple)
        del self._objects[executable]

    # Memory

    def cuDeviceGetMemPool(self, pool, device):
        self._new(pool, device)

    def cuMemAllocAsync(self, address, size, stream):
        device = self._stream(stream).device
        found = self._used[device] + self._pooled[device] + size <= self.capacity and machine().allocate(size, device)
        require(found, "out of memory", "CUDA_ERROR_OUT_OF_MEMORY")
        self._sizes[found] = size
        self._used[device] += size
        put(address, found, c_uint64)

    def cuMemFreeAsync(self, address, stream):
        require(address in self._sizes, "not an allocation")
        size, stream = self._sizes.pop(address), self._stream(stream)

        def free():
            machine().release(address)
            self._used[stream.device] -= size
            self._pooled[stream.device] += size

        stream.add(free)

    def cuMemPoolTrimTo(self, pool, keep):
        self._pooled[self._get(pool, int)] = 0

    def cuMemGetInfo_v2(self, free, total):
        put(free, max(0, self.capacity - self._used[self._device] - self._pooled[self._device]), c_size_t)
        put(total, self.capacity, c_size_t)

    def cuPointerGetAttributes(self, count, attributes, values, address):
        require(count == 1, "not modelled")
        device = machine().device_of(address)
        known = {
            constant("CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL"): device if device >= 0 else -2,
            constant("CU_POINTER_ATTRIBUTE_MEMORY_TYPE"): constant("CU_MEMORYTYPE_DEVICE") if device >= 0 else 0,
        }
        put(c_void_p.from_address(values).value, known[c_int.from_address(attributes).value], c_int)

    def cuMemcpyHtoDAsync_v2(self, to, source, size, stream):
        staged, stream = ctypes.string_at(source, size), self._stream(stream)
        require(stream.captured is None, "a graph would read the host's memory at each launch")
        stream.add(lambda: ctypes.memmove(self._host(to, size, stream.device), staged, size))

    def cuMemcpyDtoHAsync_v2(self, to, source, size, stream):
        stream = self._stream(stream)
        stream.add(lambda: ctypes.memmove(to, self._host(source, size, stream.device), size))

    def cuMemcpyPeerAsync(self, to, to_context, source, source_context, size, stream):
        devices = self._get(to_context, int), self._get(source_context, int)
        self._stream(stream).add(
            lambda: ctypes.memmove(self._host(to, size, devices[0]), self._host(source, size, devices[1]), size)
        )

    # Kernels

    def cuModuleLoadData(self, module, image):
        self._need_room()
        require(ctypes.string_at(image, 4) == b"\x7fELF", "no cubin", "CUDA_ERROR_INVALID_IMAGE")
        sections, size, count = (kind.from_address(image + at).value for kind, at in _ELF_SECTIONS)
        self._new(module, (self._device, ctypes.string_at(image, sections + size * count)))

    def cuModuleGetFunction(self, function, module, name):
        (device, cubin), symbol = self._get(module, tuple), ctypes.string_at(name).decode()
        require(f".text.{symbol}\0".encode() in cubin, f"no {symbol}", "CUDA_ERROR_NOT_FOUND")
        recipe, (variant, change) = loader.by_symbol[symbol], self.tamper or ("", str)

        def modules():
            return [change(text) for text in compiler.llvm_ir(recipe, symbol, ARCHITECTURE)]

        if self.runs_ptx and not self.tamper:
            kernel = ptx.load(partial(compiler.ptx, recipe, symbol, ARCHITECTURE), symbol, recipe.word_count)
        else:
            kernel = kernels.load(modules, symbol, recipe.word_count, variant)
        self._new(function, (device, kernel))

    def cuLaunchKernel(self, function, blocks, rows, layers, threads, height, depth, shared, stream, each, extra):
        (device, kernel), stream = self._get(function, tuple), self._stream(stream)
        require(device == stream.device, "another context's kernel", "CUDA_ERROR_INVALID_HANDLE")
        require(0 < threads * height * depth <= 1024 and 0 < blocks < 2**31, "the block or the grid is too large")
        require((rows, layers, height, depth, shared, each) == (1, 1, 1, 1, 0, None), "not modelled")
        first, words, second, size, end = (c_uint64 * 5).from_address(extra)
        marks = [constant(f"CU_LAUNCH_PARAM_{name}_AS_INT") for name in ("BUFFER_POINTER", "BUFFER_SIZE", "END")]
        require([first, second, end] == marks, "unknown extra arguments")
        require(c_size_t.from_address(size).value == 8 * kernel.word_count <= 32764, "the parameters do not fit")
        words = ctypes.string_at(words, 8 * kernel.word_count)

        def run():
            memory = kernels.shared_memory, kernel.shared_bytes
            failed = machine().launch(kernel.address, words, blocks, threads, device, kernel.cooperates, *memory)
            require(not failed, machine().last_failure().decode(), "CUDA_ERROR_ILLEGAL_ADDRESS")

        stream.add(run)

    # cuBLAS

    def cublasCreate_v2(self, handle):
        self._need_room("CUBLAS_STATUS_ALLOC_FAILED")
        self._new(handle, {"stream": self._legacy[self._device], "workspace": None, "mode": 0})

    def cublasSetMathMode(self, handle, mode):
        self._get(handle, dict)["mode"] = mode

    def cublasSetStream_v2(self, handle, stream):
        self._get(handle, dict).update(stream=self._stream(stream), workspace=None)

    def cublasSetWorkspace_v2(self, handle, workspace, size):
        self._get(handle, dict)["workspace"] = self._host(workspace, size, self._device, alignment=256)

    def cublasGemmStridedBatchedEx(self, handle, transpose_a, transpose_b, m, n, k, alpha, *rest):
        a, b, beta, c, (count, precision, algorithm) = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]
        handle, types = self._get(handle, dict), {constant(name): np.dtype(kind) for name, kind in _TYPES.items()}
        stream, operand, result = handle["stream"], types[a[1]], types[c[1]]
        require(stream.device == self._device, "another context's handle")
        require(stream.captured is None or handle["workspace"], "it would allocate while capturing")
        is_double = result in (np.float64, np.complex128)
        is_tf32 = precision == constant("CUBLAS_COMPUTE_32F_FAST_TF32") and operand in (np.float32, np.complex64)
        require(is_tf32 or precision == constant(f"CUBLAS_COMPUTE_{64 if is_double else 32}F"), "compute type")
        sums = np.dtype(np.float32) if result.itemsize == 2 else result
        is_exact = sums == result or handle["mode"] & constant("CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION")
        require(is_exact, "it may round partial sums to half precision")
        require(a[1] == b[1] and (operand == result or (operand.itemsize, result) == (2, np.float32)), "types")
        require(algorithm == constant("CUBLAS_GEMM_DEFAULT") and min(m, n, k, count) > 0, "sizes")
        scale, keep = (np.frombuffer(ctypes.string_at(each, sums.itemsize), sums)[0] for each in (alpha, beta))

        def matrices(described, rows, columns, transpose):
            """By columns."""
            address, dtype, leading, step = described[0], types[described[1]], *described[2:]
            is_transposed = {constant("CUBLAS_OP_N"): False, constant("CUBLAS_OP_T"): True}[transpose]
            rows, columns = (columns, rows) if is_transposed else (rows, columns)
            require(leading >= rows and step >= 0, "leading dimension", "CUBLAS_STATUS_INVALID_VALUE")
            size = ((count - 1) * step + (columns - 1) * leading + rows) * dtype.itemsize
            memory = (ctypes.c_char * size).from_address(self._host(address, size, stream.device, dtype.itemsize))
            strides = [stride * dtype.itemsize for stride in (step, 1, leading)]
            found = np.ndarray((count, rows, columns), dtype, memory, 0, strides)
            return found.swapaxes(1, 2) if is_transposed else found

        def run():
            out = matrices(c, m, n, constant("CUBLAS_OP_N"))
            with np.errstate(all="ignore"):
                factors = [
                    x.astype(sums, "C") for x in (matrices(a, m, k, transpose_a), matrices(b, k, n, transpose_b))
                ]
                for x in factors if is_tf32 else ():
                    x.view(np.uint32)[...] &= 0xFFFFE000
                product = np.matmul(*factors)
                product = product if scale == 1 else scale * product
                out[...] = product + keep * out if keep else product

        stream.add(run)


_ELF_SECTIONS = ((c_uint64, 0x28), (ctypes.c_uint16, 0x3A), (ctypes.c_uint16, 0x3C))  # offset, entry size, count


class _Library:
    """As `ctypes.CDLL`: its attributes are function pointers that know nothing of their own types."""

    def __init__(self, driver):
        self._driver, self._callbacks = driver, []

    def __getattr__(self, name):
        driver, function = self._driver, getattr(self._driver, name)

        def called(*arguments):
            with driver._lock:
                driver.calls[name] = driver.calls.get(name, 0) + 1
                try:
                    function(*arguments)
                except Exception as error:
                    driver.refusals.append(str(error) if isinstance(error, Refusal) else traceback.format_exc()[-290:])
                    return getattr(error, "status", constant("CUDA_ERROR_UNKNOWN"))
            return 0

        self._callbacks.append(ctypes.CFUNCTYPE(c_int, *headers.prototype(name))(called))
        return ctypes.CDLL(None)._FuncPtr(ctypes.cast(self._callbacks[-1], c_void_p).value)
