"""Memory shared with PyTorch, CuPy and JAX on a real GPU. Each write is held back, so that a missing wait shows."""

import contextlib
import gc

import numpy as np
import pytest
from support import DTYPES, assert_same, generator, sample

import numbagrad as ng

pytestmark = [pytest.mark.cuda, pytest.mark.usefixtures("real_gpu")]
GPU = "cuda:0"


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture(params=["default stream", "own stream"])
def torch_stream(request, torch):
    with torch.cuda.stream(torch.cuda.Stream()) if request.param == "own stream" else contextlib.nullcontext():
        yield


def keep_ours_busy():
    x = ng.zeros((4096, 4096), device=GPU)
    for _ in range(20):
        x = x @ x


def keep_torch_busy(torch):
    torch.cuda._sleep(100_000_000)  # cycles


def twice(test):
    """Loading a kernel waits for the whole GPU, so only a second run can race."""
    for _ in range(2):
        test()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_goes_to_pytorch_and_back(torch, dtype):
    data = sample(generator(dtype), (4, 6), dtype)
    x = ng.asarray(data, device=GPU).T[1:]
    tensor = torch.from_dlpack(x)
    assert (tensor.data_ptr(), str(tensor.dtype), tensor.stride()) == (x._address, f"torch.{dtype}", (1, 6))
    for convert in (ng.from_dlpack, ng.asarray):
        assert convert(tensor)._address == x._address
        assert_same(convert(tensor), data.T[1:], ulps=0)


@pytest.mark.usefixtures("torch_stream")
@pytest.mark.parametrize("convert", [ng.from_dlpack, ng.asarray, ng.array])
def test_we_wait_for_what_pytorch_is_writing(torch, convert):
    @twice
    def _():
        tensor = torch.zeros(3, device=GPU)
        torch.cuda.synchronize()
        keep_torch_busy(torch)
        tensor += 7
        assert convert(tensor).tolist() == [7, 7, 7]


@pytest.mark.usefixtures("torch_stream")
@pytest.mark.parametrize("convert", ["from_dlpack", "as_tensor"])
def test_pytorch_waits_for_what_we_are_writing(torch, convert):
    @twice
    def _():
        x = ng.zeros(3, device=GPU)
        ng.cuda.synchronize()
        keep_ours_busy()
        x += 5
        assert getattr(torch, convert)(x).tolist() == [5, 5, 5]


@pytest.mark.usefixtures("torch_stream")
def test_a_copy_does_not_see_what_pytorch_writes_later(torch):
    @twice
    def _():
        tensor = torch.zeros(3, device=GPU)
        keep_ours_busy()
        copy = ng.array(tensor)
        tensor += 1
        assert copy.tolist() == [0, 0, 0]


def test_a_tensor_that_pytorch_has_yet_to_conjugate_is_refused(torch):
    with pytest.raises((BufferError, RuntimeError), match="conj"):
        ng.asarray(torch.ones(3, dtype=torch.complex64, device=GPU).conj())


def test_in_the_default_stream_both_take_turns_on_shared_memory(torch):
    x = ng.zeros(3, device=GPU)
    tensor = torch.from_dlpack(x)
    for _ in range(3):
        keep_ours_busy()
        x += 1
        tensor *= 2
        keep_torch_busy(torch)
        tensor += 1
        x *= 2
    assert x.tolist() == tensor.tolist() == [126] * 3


@pytest.mark.usefixtures("torch_stream")
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_memory_that_pytorch_still_reads_is_not_reused(torch, dtype):
    @twice
    def _():
        tensor = torch.from_dlpack(ng.ones(999, dtype, device=GPU))
        ng.cuda.synchronize()
        keep_torch_busy(torch)
        doubled = tensor * 2
        del tensor
        gc.collect()
        others = [ng.full(999, 9, dtype, device=GPU) for _ in range(4)]
        assert (doubled.unique().tolist(), others[0][0].item()) == ([2], 9)


@pytest.mark.parametrize("is_own_stream", [False, True])
@pytest.mark.parametrize("convert", ["from_dlpack", "asarray"])
def test_cupy_both_ways(cupy, convert, is_own_stream):
    @twice
    def _():
        with cupy.cuda.Stream(non_blocking=True) if is_own_stream else contextlib.nullcontext():
            x = ng.zeros(3, device=GPU)
            keep_ours_busy()
            x += 5
            theirs = getattr(cupy, convert)(x)
            assert theirs.tolist() == [5, 5, 5]
            busy = cupy.zeros((4096, 4096), "float32")
            for _ in range(20):
                busy = busy @ busy
            theirs += 2
            assert getattr(ng, convert)(theirs).tolist() == [7, 7, 7]


def test_jax_both_ways(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("needs JAX for CUDA")

    @twice
    def _():
        x = ng.zeros(3, device=GPU)
        keep_ours_busy()
        x += 5
        doubled = jax.numpy.from_dlpack(x) * 2
        assert ng.from_dlpack(doubled).tolist() == ng.asarray(doubled).tolist() == [10, 10, 10]


def test_a_gradient_agrees_with_pytorchs_on_the_same_memory(torch):
    w, x = (torch.tensor(sample(generator(k), (64, 64)) / 8, device=GPU) for k in range(2))
    ours = ng.grad(lambda w, x: ng.tanh(x @ w).sum())(ng.asarray(w), ng.asarray(x))
    theirs = torch.func.grad(lambda w: torch.tanh(x @ w).sum())(w)
    np.testing.assert_allclose(ours.asnumpy(), theirs.cpu().numpy(), rtol=1e-4, atol=1e-5)
