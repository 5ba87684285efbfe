"""Values and gradients against PyTorch."""

import numpy as np
import pytest
from support import assert_same, generator, sample

import numbagrad as ng

pytestmark = pytest.mark.peers


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize(
    "function",
    [
        lambda xp, a, b: xp.tanh(a @ b.mT).mean(0),
        lambda xp, a, b: xp.log(a) / xp.sqrt(b) - xp.exp(a * xp.conj(b)),
        lambda xp, a, b: abs(a) * b**a,
        lambda xp, a, b: a[[0, 0, 2]].sum(1) * b[1, 1:],
    ],
)
def test_values_and_gradients(function, dtype):
    import torch

    data = [sample(generator(k), (3, 4), dtype, (0.25, 2.5)) for k in range(2)]
    tensors = [torch.tensor(x, requires_grad=True) for x in data]
    want = function(torch, *tensors)
    head = sample(generator("head"), want.shape, dtype)
    out, pullback = ng.vjp(lambda a, b: function(ng, a, b), *data)
    for got, theirs in zip(
        [out, *pullback(head)], [want, *torch.autograd.grad(want, tensors, torch.tensor(head))], strict=True
    ):
        assert_same(got, theirs.detach().resolve_conj().numpy(), ulps=64, scale=1)


def test_dlpack_with_torch():
    import torch

    x, tensor = ng.arange(6.0).reshape(2, 3), torch.arange(4)
    assert np.shares_memory(torch.from_dlpack(x).numpy(), np.asarray(x))
    assert np.shares_memory(np.asarray(ng.from_dlpack(tensor)), tensor.numpy())
