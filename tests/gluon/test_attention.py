"""MultiHeadAttention and RMSNorm, against NumPy and PyTorch."""

import pickle

import numpy as np
import pytest
from records.networks import attention
from support import assert_close64, generator, with_gradients

import numbagrad as ng
from numbagrad.gluon import nn

pytestmark = pytest.mark.every_device(share=0.1)
X, KEYS, VALUES = (generator(shape).normal(size=shape) for shape in [(4, 3, 8), (4, 5, 6), (4, 5, 7)])
IS_TOKEN = np.arange(5) < np.array([[5], [2], [1], [4]])


def attention_layer(**options):
    layer = nn.MultiHeadAttention(8, 4, dtype="float64", bias_initializer="normal", **options)
    layer.initialize(ng.gluon.init.Normal(0.5))
    return layer


def by_numpy(layer, query, key, value, bias):
    def project(dense, x):
        return x @ dense.weight.data().asnumpy().T + dense.bias.data().asnumpy()

    def head(x, number):
        start = number * x.shape[-1] // 8 * 2
        return x[..., start : start + 2]

    parts = [*map(project, (layer.query_proj, layer.key_proj, layer.value_proj), (query, key, value))]
    bias = np.broadcast_to(bias, (*query.shape[:-2], 4, query.shape[-2], key.shape[-2]))
    mixed = [attention(*(head(x, k) for x in parts), bias[..., k, :, :]) for k in range(4)]
    return project(layer.out_proj, np.concatenate(mixed, -1))


def test_cross_attention_with_padding_and_fewer_heads():
    layer = attention_layer(num_kv_heads=2)
    out = layer(*map(ng.array, (X, KEYS, VALUES)), IS_TOKEN[:, None])
    assert (layer.key_proj.weight.shape, layer.value_proj.weight.shape) == ((4, 6), (4, 7))
    assert_close64(out, by_numpy(layer, X, KEYS, VALUES, np.where(IS_TOKEN, 0, -np.inf)[:, None, None]))


@pytest.mark.nightly
@pytest.mark.parametrize("is_hybrid", [False, True])
@pytest.mark.parametrize(("x", "mask_shape"), [(X, (3, 3)), (X, (4, 4, 3, 3)), (X[0], (4, 3, 3))])
def test_causal_self_attention(x, mask_shape, is_hybrid):
    layer, mask = attention_layer(), generator("mask").normal(size=mask_shape)
    layer.hybridize(is_hybrid)
    out = layer(ng.array(x), mask=ng.array(mask), is_causal=True)
    assert_close64(out, by_numpy(layer, x, x, x, np.where(np.tri(3), mask, -np.inf)))
    assert_close64(layer(ng.array(x)), by_numpy(layer, x, x, x, 0))
    assert layer(ng.array(x[:0])).shape == x[:0].shape


@pytest.mark.nightly
def test_a_hybridized_network_trains_and_is_saved(tmp_path):
    def network():
        net = nn.HybridSequential()
        net.add(nn.RMSNorm(), nn.MultiHeadAttention(8, 4, dropout=0.1, num_kv_heads=1, use_bias=False))
        net.hybridize()
        return net

    ng.random.seed(0)
    net, x = network(), ng.array(X, "float32")
    net.initialize(ng.gluon.init.Xavier())
    trainer, before = ng.gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.03}), abs(net(x) - x).mean()
    for _ in range(60):
        with ng.autograd.record():
            loss = ((net(x) - x) ** 2).mean()
        loss.backward()
        trainer.step(1)
    assert abs(net(x) - x).mean() < 0.6 * before
    with ng.autograd.train_mode():
        assert (net(x) != net(x)).any()
    net.save_parameters(path := tmp_path / "net.safetensors")
    (loaded := network()).load_parameters(path)
    assert loaded(x).tolist() == net(x).tolist() == pickle.loads(pickle.dumps(net))(x).tolist()


def test_sizes_that_do_not_fit():
    with pytest.raises(ValueError, match="multiple of num_heads"):
        nn.MultiHeadAttention(8, 3)
    with pytest.raises(ValueError, match="multiple of num_kv_heads"):
        nn.MultiHeadAttention(8, 4, num_kv_heads=3)
    with pytest.raises(ValueError, match="of one rank"):
        attention_layer()(ng.array(X), ng.array(IS_TOKEN))


@pytest.mark.parametrize("scale", [True, False])
def test_rms_norm(scale):
    layer = nn.RMSNorm(1, 0.1, scale, ng.gluon.init.Constant(3))
    layer.initialize()
    assert_close64(layer(ng.array(X)), 3 * X / np.sqrt((X * X).mean(1, keepdims=True) + 0.1))
    assert (layer.gamma.shape, layer.gamma.grad_req) == ((3,), "write" if scale else "null")


@pytest.mark.peers
def test_both_layers_are_pytorchs():
    import torch

    layer, norm = attention_layer(), nn.RMSNorm(gamma_initializer="normal")
    norm.cast("float64")
    norm.initialize()
    ours = with_gradients(lambda x, *rest: layer(norm(x), *rest, IS_TOKEN[:, None], is_causal=True))
    got = ours(*map(ng.array, (X, KEYS, VALUES)))

    own = {name: torch.tensor(each.data().asnumpy()) for name, each in layer.collect_params().items()}
    projections = ("query", "key", "value")
    theirs = torch.nn.MultiheadAttention(8, 4, kdim=6, vdim=7, batch_first=True, dtype=torch.float64)
    theirs.load_state_dict(
        {f"{name[0]}_proj_weight": own[f"{name}_proj.weight"] for name in projections}
        | {"in_proj_bias": torch.cat([own[f"{name}_proj.bias"] for name in projections])}
        | {name: each for name, each in own.items() if name.startswith("out_proj")}
    )
    their_norm = torch.nn.RMSNorm(8, 1e-5, dtype=torch.float64)
    their_norm.load_state_dict({"weight": torch.tensor(norm.gamma.data().asnumpy())})
    x, *rest = tensors = [torch.tensor(each, requires_grad=True) for each in (X, KEYS, VALUES)]
    hidden = {"key_padding_mask": torch.tensor(~IS_TOKEN), "attn_mask": torch.tensor(~np.tri(3, 5, dtype=bool))}
    out, _ = theirs(their_norm(x), *rest, **hidden)
    for found, want in zip(got, [out, *torch.autograd.grad(out, tensors, out)], strict=True):
        assert_close64(found, want.detach().numpy())
