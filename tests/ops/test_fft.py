"""Fourier transforms: values against SciPy, gradients against finite differences and PyTorch."""

import numpy as np
import pytest
import scipy.fft
from support import assert_same, generator, sample

import numbagrad as ng

pytestmark = pytest.mark.every_device(share=0.1)
ONE_AXIS = [{}, {"n": 7, "norm": "ortho"}, {"n": 2, "axis": 0, "norm": "forward"}, {"n": 1}]
SEVERAL_AXES = [{}, {"s": (2, 7), "norm": "ortho"}, {"s": (-1, 4), "axes": (2, 0), "norm": "forward"}]
CASES = [(name, options) for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft") for options in ONE_AXIS]
CASES += [(name, options) for name in ("fftn", "ifftn", "rfftn", "irfftn") for options in SEVERAL_AXES]
CASES += [(name, options) for name in ("fftshift", "ifftshift") for options in ({}, {"axes": 0})]
each_case = pytest.mark.parametrize(("name", "options"), CASES, ids=str)


def data_for(name):
    return sample(generator(name), (3, 3, 4), "float64" if name in ("rfft", "rfftn", "ihfft") else "complex128")


@each_case
def test_values_and_two_orders_of_derivatives(name, options):
    x, transform = data_for(name), getattr(ng.fft, name)
    assert_same(transform(x, **options), getattr(scipy.fft, name)(x, **options), scale=50)
    assert ng.gradcheck(lambda x: ng.square(transform(x, **options)) / 100, x, order=2)


@pytest.mark.peers
@each_case
def test_gradients_against_torch(name, options):
    import torch

    tensor = torch.tensor(data_for(name), requires_grad=True)
    want = getattr(torch.fft, name)(tensor, **{"dim" if "ax" in key else key: each for key, each in options.items()})
    out, pullback = ng.vjp(lambda x: getattr(ng.fft, name)(x, **options), data_for(name))
    out_grad = sample(generator(1), out.shape, out.dtype)
    assert_same(
        pullback(out_grad)[0],
        torch.autograd.grad(want, tensor, torch.tensor(out_grad))[0].resolve_conj().numpy(),
        scale=50,
    )


def test_compiled():
    gradient = ng.grad(lambda x: ng.square(ng.fft.irfftn(ng.fft.rfftn(x.T), s=x.T.shape)).sum())
    x = sample(generator(1), (3, 5))
    assert_same(ng.jit(gradient, strict=True)(ng.asarray(x)), 2 * x, scale=5)


def test_empty_batches_and_no_axes():
    assert_same(ng.fft.irfft(ng.fft.rfft(np.ones((0, 4)))), np.ones((0, 4)))
    assert_same(ng.fft.fft(np.ones(0), n=2), np.zeros(2, complex))
    assert_same(ng.fft.fftn(np.float32(2)), np.complex64(2))
    assert_same(ng.fft.fftshift(np.float32(2)), np.float32(2))


@pytest.mark.parametrize("name", ["fftfreq", "rfftfreq"])
@pytest.mark.parametrize("n", [1, 4, 5])
def test_frequencies(name, n):
    assert_same(getattr(ng.fft, name)(n), getattr(np.fft, name)(n), "float32")
    assert_same(getattr(ng.fft, name)(n, d=0.1, dtype="float64"), getattr(np.fft, name)(n, 0.1))


@pytest.mark.parametrize(
    ("name", "x", "options", "error"),
    [
        ("fft", np.ones(0), {}, ValueError),
        ("fft", np.ones(2), {"n": -1}, ValueError),
        ("fft", np.ones(2), {"n": 2.0}, TypeError),
        ("ifft", np.ones(2), {"axis": 1}, IndexError),
        ("hfft", np.ones(2), {"norm": "unit"}, ValueError),
        ("irfft", np.ones(1), {}, ValueError),
        ("rfft", np.ones(2, complex), {}, TypeError),
        ("rfftn", np.ones(()), {}, ValueError),
        ("fftn", np.ones((2, 2)), {"s": (2,), "axes": (0, 1)}, ValueError),
        ("fftfreq", 0, {}, ValueError),
        ("rfftfreq", 4, {"dtype": "int32"}, TypeError),
    ],
)
def test_bad_input(name, x, options, error):
    with pytest.raises(error, match=name):
        getattr(ng.fft, name)(x, **options)
