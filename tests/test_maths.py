"""The accuracy of the vectorized primitives, over their whole range."""

import numpy as np
import pytest
from support import assert_same, generator, widened

import numbagrad as ng

each_function = pytest.mark.parametrize("name", ["exp", "log", "tanh", "sqrt"])


@each_function
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_within_four_ulp(name, dtype):
    random = generator(name, dtype)
    every_magnitude = np.frombuffer(random.bytes(4_000_000), dtype)
    near = [random.uniform(-limit, limit, 200_000) for limit in (1, 2, 20, 110, 750)]
    x = np.concatenate([every_magnitude[~np.isnan(every_magnitude)], *near], dtype=dtype)
    got = getattr(ng, name)(x).asnumpy()
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(x.astype(np.longdouble))
        rounded = exact.astype(dtype)
        finite = np.isfinite(rounded)
        np.testing.assert_array_equal(got[~finite], rounded[~finite])
        assert (np.abs(got - exact)[finite] / np.spacing(np.abs(rounded[finite]))).max() <= 4


@each_function
@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_every_half(name, half):
    x = np.arange(65536, dtype="uint16").view(half)
    with np.errstate(all="ignore"):
        assert_same(getattr(ng, name)(x), getattr(np, name)(widened(x)), half)


@each_function
@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_arguments_at_the_edges(name, dtype):
    parts = [0.0, -0.0, 1.0, -1.0, 1e-20, 0.75, 30.0, -30.0, 1e30, np.inf, -np.inf, np.nan]
    z = np.array([complex(real, imag) for real in parts for imag in parts], dtype)
    with np.errstate(all="ignore"):
        want = getattr(np, name)(widened(z)).astype(dtype)
    got = getattr(ng, name)(z).asnumpy()
    info = np.finfo(dtype)
    for part in (np.real, np.imag):
        np.testing.assert_allclose(part(got), part(want), rtol=8 * info.eps, atol=info.tiny)


def test_scalar_powers():
    x = np.array([-2.5, -0.0, 0.0, 0.3, 7.0, np.inf, np.nan], "float32")
    for exponent in (0, 1, 2, 3, 4, 5, -1, 2.0, 1.5):
        with np.errstate(all="ignore"):
            assert_same(ng.asarray(x) ** exponent, widened(x) ** exponent, "float32")
    assert (ng.array([3, -2]) ** 39).tolist() == [3**39, -(2**39)]
