"""Sample data, comparisons, and the promotion rules written out independently of the library's lattice."""

import contextlib
import ctypes.util
import functools
import os
import subprocess
import sys
import textwrap
import zlib
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import numbagrad as ng
from numbagrad.ops.interchange import over_address

BY_FLAG = "float32 float64 float16 uint8 int32 int8 int64 bool int16 uint16 uint32 uint64 bfloat16 complex64 complex128"
DTYPES = [np.dtype(name) for name in BY_FLAG.split()]
ROOT = Path(__file__).parents[2]
STORED = ROOT / "tests" / "stored"
FLOAT32, FLOAT64, BOOL, INT64 = map(np.dtype, ("float32", "float64", "bool", "int64"))


@functools.cache
def has_gpu():
    """A real one."""
    return ctypes.util.find_library("cuda") is not None and ng.cuda.device_count() > 0


def kind(dtype):
    return "f" if dtype.name == "bfloat16" else dtype.kind


def promoted(a, b):
    """The dtype, or None for a TypeError."""
    inexact = [dtype for dtype in (a, b) if kind(dtype) in "fc"]
    if not inexact:
        result = np.promote_types(a, b)
        return None if result.kind == "f" else result
    if len(set(inexact)) == 1:
        return inexact[0]
    return np.result_type(*(FLOAT32 if dtype.itemsize == 2 else dtype for dtype in inexact))


def generator(*names):
    return np.random.default_rng(zlib.crc32(repr(names).encode()))


def sample(random, shape, dtype=FLOAT32, domain=None):
    """Values of modest size, with no ties among floats: within `domain`, or else away from 0."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(random.random(shape) < 0.5)
    sign = 1 if domain or dtype.kind == "u" else random.choice([-1, 1], shape)
    if dtype.kind in "iu":
        return np.asarray(sign * random.integers(1, 6, shape)).astype(dtype)
    real = sign * random.uniform(*(domain or (0.25, 2.5)), shape)
    return np.asarray(real + 1j * random.uniform(-2, 2, shape) if dtype.kind == "c" else real).astype(dtype)


def extremes(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        values = [0, 1, 2, 7, info.bits, info.max, info.max - 1] + (
            [-1, -7, info.min, info.min + 1] if info.min else []
        )
        return np.array(values, dtype)
    info = ml_dtypes.finfo(dtype)
    values = [0, 1, 0.5, 3, info.max, info.tiny, info.smallest_subnormal, np.inf]
    return np.array([*values, *(-float(value) for value in values), np.nan]).astype(dtype)


def widened(x):
    """Floats in double precision, for a reference."""
    x = np.asarray(x)
    return x.astype({"f": "float64", "c": "complex128"}.get(kind(x.dtype), x.dtype))


def assert_same(got, want, dtype=None, ulps=4, scale=0.0):
    """Shape, dtype and values: exact, or for floats within `ulps` of the value or of `scale`."""
    assert isinstance(got, ng.Array)
    want = np.asarray(want)
    dtype = np.dtype(dtype or want.dtype)
    assert (got.shape, got.dtype) == (want.shape, dtype)
    with np.errstate(all="ignore"):
        rounded = want.astype(dtype)
        if kind(dtype) not in "fc":
            return np.testing.assert_array_equal(got.asnumpy(), rounded)
        info = ml_dtypes.finfo(dtype)
        error = float(info.eps) * (min(ulps, 1) if dtype.itemsize == 2 and not scale else ulps)
        atol = error * scale + (float(info.smallest_subnormal) if ulps else 0)
        np.testing.assert_allclose(widened(got), widened(rounded), rtol=error, atol=atol)


def assert_close64(got, want):
    """A float64 result, to ten digits."""
    assert got.dtype == "float64"
    np.testing.assert_allclose(got.asnumpy(), want, rtol=1e-10, atol=1e-13)


@contextlib.contextmanager
def raises_when_run(error, match=None):
    """For a check of data, which a GPU reports at the next synchronization, even if the host has failed since."""
    with pytest.raises(error, match=match):  # noqa: PT012
        try:
            yield
        finally:
            ng.cuda.synchronize()


def shares_memory(a, b):
    """Of our arrays, on any device."""
    return np.shares_memory(over_address(a), over_address(b))


def with_gradients(function):
    """A function that gives the output, and then the gradient by each input with that as the output gradient."""

    def both(*arrays):
        out, pullback = ng.vjp(function, *arrays)
        return out, *pullback(out)

    return both


def complex_step(function, *arrays):
    """The gradients of a NumPy function that is analytic, exact to rounding."""

    def slope(number, index):
        moved = [np.array(x, complex) for x in arrays]
        moved[number][index] += 1e-30j
        return np.imag(function(*moved)) * 1e30

    return [np.reshape([slope(k, at) for at in np.ndindex(np.shape(x))], np.shape(x)) for k, x in enumerate(arrays)]


def assert_gradients(function, reference, *arrays, prepare=lambda f: f):
    """Of a scalar function of float64 arrays: its value, and its derivatives by reverse and by forward mode."""
    given, expected = list(map(ng.array, arrays)), complex_step(reference, *arrays)
    value, gradients = prepare(ng.value_and_grad(function, tuple(range(len(arrays)))))(*given)
    assert_close64(value, reference(*map(np.array, arrays)))
    for found, wanted in zip(gradients, expected, strict=True):
        assert_close64(found, wanted)
    tangents = [generator("tangent", k).normal(size=np.shape(x)) for k, x in enumerate(arrays)]
    rate = prepare(lambda primals, tangents: ng.jvp(function, primals, tangents)[1])(given, tangents)
    assert_close64(rate, sum(map(np.vdot, expected, tangents)))
    for x, original in zip(given, arrays, strict=True):
        assert_same(x, original, ulps=0)


def derivative_of(function):
    """Of an elementwise function."""

    def derivative(x):
        out, pullback = ng.vjp(function, x)
        return pullback(ng.ones_like(out))[0]

    return derivative


def leaf(data, grad_req="write"):
    x = ng.array(data)
    x.attach_grad(grad_req)
    return x


each_way = pytest.mark.parametrize("prepare", [lambda f: f, ng.jit(strict=True)], ids=["eager", "compiled"])
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork, signals, limits or POSIX permissions")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc, or processor affinity")


def environment_with(**variables):
    path = os.pathsep.join(map(str, [Path(__file__).parent, Path(ng.__file__).parents[1], ROOT]))
    return {**os.environ, "PYTHONPATH": path, **{name: str(value) for name, value in variables.items()}}


def attempt(*arguments, **variables):
    """A new Python process, once it has ended."""
    command, environment = [sys.executable, *map(str, arguments)], environment_with(**variables)
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=500, check=False)


def run_python(source, *arguments, **variables):
    """What a new process prints."""
    done = attempt("-c", textwrap.dedent(source), *arguments, **variables)
    assert done.returncode == 0, f"exit status {done.returncode}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done.stdout.strip()
