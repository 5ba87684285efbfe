"""Sizes that fill a real GPU, drawn from a seed, beside PyTorch in float64. Only these can show a race."""

import math

import numpy as np
import pytest
from support import generator

import numbagrad as ng

pytestmark = [pytest.mark.cuda, pytest.mark.usefixtures("real_gpu")]
GPU = "cuda:0"
ERRORS = {"float32": 2e-5, "float16": 2e-3, "bfloat16": 1.6e-2}  # of the largest element; for halves, 2 ulp


@pytest.fixture(autouse=True)
def giving_back(torch):
    yield
    torch.cuda.empty_cache()
    ng.cuda.empty_cache()


def drawn_shape(random, rank, size):
    return [max(1, round(size**share)) for share in random.dirichlet([1] * rank)]


def normal(torch, random, shape, dtype="float32"):
    torch.manual_seed(random.integers(2**31))
    return torch.randn(*shape, device=GPU).to(getattr(torch, dtype))


def assert_near(torch, got, want):
    assert got.shape == want.shape
    error = (torch.from_dlpack(got).double() - want).abs().max().item()
    assert error <= ERRORS[got.dtype.name] * max(want.abs().max().item(), 1)


def assert_gradients_near(torch, ours, theirs, tensors):
    exact = [x.double().requires_grad_() for x in tensors]
    want = theirs(*exact)
    g = torch.randn_like(want).to(tensors[0].dtype)
    out, pullback = ng.vjp(ours, *map(ng.asarray, tensors))
    wanted = want.detach(), *torch.autograd.grad(want, exact, g.double())
    for pair in zip((out, *pullback(ng.asarray(g))), wanted, strict=True):
        assert_near(torch, *pair)


@pytest.mark.parametrize("seed", range(12))
def test_folds_scans_and_transposes(torch, seed):
    random = generator("folds", seed)
    tensor = normal(torch, random, drawn_shape(random, 3, 2e7)).permute(*random.permutation(3))
    x, exact = ng.asarray(tensor), tensor.double()
    assert torch.equal(torch.from_dlpack(x + ng.asarray(tensor.contiguous())), 2 * tensor)
    for axis in range(3):
        assert_near(torch, x.sum(axis), exact.sum(axis))
        assert_near(torch, ng.cumsum(x, axis=axis), exact.movedim(axis, -1).cumsum(-1).movedim(-1, axis))
        assert_near(torch, ng.nn.log_softmax(x, axis), exact.log_softmax(axis))
        assert torch.equal(torch.from_dlpack(x.argmax(axis)), tensor.argmax(axis))


@pytest.mark.parametrize("seed", range(8))
def test_sorts_masks_and_scatters(torch, seed):
    random = generator("sorts", seed)
    tensor = (normal(torch, random, drawn_shape(random, 2, 4e6)) * 300).round()
    x, order = ng.asarray(tensor), tensor.argsort(dim=1, descending=True, stable=True)
    assert torch.equal(torch.from_dlpack(ng.argsort(x, descending=True)), order)
    k = min(x.shape[1], int(random.integers(1, 200)))
    assert torch.equal(torch.from_dlpack(ng.topk(x, k).indices), order[:, :k])
    assert torch.equal(torch.from_dlpack(x[x > 99]), tensor[tensor > 99])
    bins = tensor.abs().long().flatten()
    assert torch.equal(torch.from_dlpack(ng.bincount(ng.asarray(bins))), bins.bincount())


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("dtype", ERRORS)
def test_attention(torch, dtype, seed):
    random = generator("attention", dtype, seed)
    shape = (2, int(random.integers(2_700, 3_300)), 8, int(random.choice([24, 64])))
    tensors = [normal(torch, random, shape, dtype).transpose(1, 2) for _ in range(3)]
    ours, theirs = ng.nn.scaled_dot_product_attention, torch.nn.functional.scaled_dot_product_attention
    options = {"is_causal": bool(seed)}
    assert_gradients_near(torch, lambda *x: ours(*x, **options), lambda *x: theirs(*x, **options), tensors)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("dtype", ERRORS)
def test_convolution(torch, dtype, seed):
    random = generator("convolution", dtype, seed)
    batch, *sides = (size + 3 for size in drawn_shape(random, 3, 5e4))
    options = {"stride": 1 + seed % 2, "padding": 1, "groups": 1 + seed // 2}
    shapes = (batch, 48, *sides), (40, 48 // options["groups"], 3, 3), (40,)
    tensors = [normal(torch, random, shape, dtype) for shape in shapes]
    theirs = torch.nn.functional.conv2d
    assert_gradients_near(torch, lambda *x: ng.nn.conv(*x, **options), lambda *x: theirs(*x, **options), tensors)


def test_more_elements_than_32_bits_can_count():
    if ng.cuda.memory_info(GPU)["free"] < 20 << 30:
        pytest.skip("needs 20 GB")
    shape = (65_537, 65_539)
    x = ng.ones(shape, "uint8", device=GPU)
    x[-1, -2] = 9
    assert (x.sum().item(), x.argmax().item()) == (math.prod(shape) + 8, math.prod(shape) - 2)
    assert x.T.copy()[-2, -3:].tolist() == [1, 1, 9]
    assert np.flatnonzero(x.sum(0).asnumpy() != shape[0]).tolist() == [shape[1] - 2]
