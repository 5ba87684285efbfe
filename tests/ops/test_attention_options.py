"""Dropout and grouped queries in attention, against attention that is spelled out."""

from functools import partial

import numpy as np
import pytest
from records.networks import attention
from support import assert_close64, assert_same, generator, sample, with_gradients

import numbagrad as ng
from numbagrad import nn
from numbagrad.cuda import target as cuda_target

pytestmark = pytest.mark.every_device(share=0.1)
attend = nn.scaled_dot_product_attention
dropping = partial(attend, dropout_p=0.3, is_causal=True, training=True)


def samples(*shapes, dtype="float64"):
    random = generator(shapes)
    return [ng.array(sample(random, shape, dtype)) for shape in shapes]


def spelled_out(query, key, value, mask):
    hidden = np.where(np.tri(query.shape[-2], key.shape[-2]), 0, -np.inf)
    return nn.dropout(nn.softmax(query @ key.mT / query.shape[-1] ** 0.5 + mask + hidden), 0.3, training=True) @ value


def seeded(function, *arrays):
    ng.random.seed(3)
    return function(*arrays)


def second_order(function):
    return ng.grad(lambda *arrays: sum((g * g).sum() for g in with_gradients(function)(*arrays)), (0, 1, 2, 3))


def per_example(function):
    return with_gradients(ng.vmap(function))


def by_tangents(function):
    return lambda *arrays: ng.jvp(function, arrays, arrays)


def test_dropout_acts_on_the_weights_of_every_block_in_both_passes(monkeypatch):
    monkeypatch.setattr(cuda_target, "_ATTENTION_WEIGHTS", 1 << 18)
    arrays = samples((4, 4, 193, 3), (4, 1, 230, 3), (4, 230, 2), (4, 1, 1, 230))
    for got, want in zip(*(seeded(with_gradients(f), *arrays) for f in (dropping, spelled_out)), strict=True):
        np.testing.assert_allclose(got.asnumpy(), want.asnumpy(), atol=1e-10)


@pytest.mark.nightly
@pytest.mark.parametrize(
    "transform",
    [
        lambda f: ng.jit(with_gradients(f), strict=True),
        lambda f: with_gradients(ng.jit(f, strict=True)),
        lambda f: with_gradients(ng.checkpoint(f)),
        lambda f: ng.jit(second_order(f), strict=True),
        lambda f: ng.vmap(second_order(f)),
        second_order,
        per_example,
        by_tangents,
    ],
)
def test_dropout_when_transformed(transform):
    arrays = samples((2, 5, 3), (2, 6, 3), (2, 6, 2), (2, 5, 6))
    ours = transform(dropping)
    first, later = seeded(ours, *arrays), ours(*arrays)
    for got, want in zip(first, seeded(transform(spelled_out), *arrays), strict=True):
        np.testing.assert_allclose(got.asnumpy(), want.asnumpy(), atol=1e-9)
    assert (first[0] != later[0]).any()


@pytest.mark.nightly
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_dropout_in_less_precision(dtype):
    arrays = samples((2, 5, 3), (2, 6, 3), (2, 6, 2), (2, 5, 6), dtype=dtype)
    wide = seeded(with_gradients(spelled_out), *(x.astype("float64") for x in arrays))
    for got, want in zip(seeded(with_gradients(dropping), *arrays), wide, strict=True):
        assert_same(got, want.asnumpy(), dtype, ulps=8, scale=float(abs(want).max()))


@pytest.mark.nightly
def test_dropout_follows_the_training_mode():
    arrays = samples((2, 5, 3), (2, 6, 3), (2, 6, 2))
    plain, state = attention(*(x.asnumpy() for x in arrays)), ng.random.get_state()
    assert_close64(attend(*arrays, dropout_p=1), plain)
    with ng.autograd.train_mode():
        assert_close64(attend(*arrays, dropout_p=1, training=False), plain)
        assert_close64(attend(*arrays), plain)
        assert ng.random.get_state() == state
        assert not attend(*arrays, dropout_p=1).any()
    with pytest.raises(ValueError, match="dropout_p must lie between 0 and 1"):
        attend(*arrays, dropout_p=1.5)


@pytest.mark.parametrize(
    ("key_heads", "value_heads", "mask_shape"),
    [
        (2, 2, (6, 4, 5)),
        *(
            pytest.param(*case, marks=pytest.mark.nightly)
            for case in [(3, 3, (2, 1, 1, 5)), (1, 1, (4, 5)), (6, 6, (5,)), (2, 3, (2, 6, 4, 5)), (1, 2, ())]
        ),
    ],
)
def test_a_group_of_queries_shares_a_head(key_heads, value_heads, mask_shape):
    arrays = samples((2, 6, 4, 3), (2, key_heads, 5, 3), (2, value_heads, 5, 2), mask_shape)

    def repeated(query, key, value, mask):
        return dropping(query, key[:, np.arange(6) * key_heads // 6], value[:, np.arange(6) * value_heads // 6], mask)

    results = (seeded(with_gradients(f), *arrays) for f in (partial(dropping, enable_gqa=True), repeated))
    for got, want in zip(*results, strict=True):
        assert_close64(got, want.asnumpy())


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(6, 4, 3), (4, 5, 3), (4, 5, 3)], "divide those of query"),
        ([(4, 3), (5, 3), (5, 3)], "enable_gqa needs shapes"),
        ([(6, 4, 3), (2, 5, 3), (2, 5, 3), (2, 4, 5)], "does not fit 6 heads"),
    ],
)
def test_groups_that_do_not_fit(shapes, message):
    with pytest.raises(ValueError, match=message):
        attend(*samples(*shapes), enable_gqa=True)


@pytest.mark.peers
@pytest.mark.parametrize("is_causal", [False, True])
def test_groups_are_pytorchs(is_causal):
    import torch

    arrays = samples((2, 6, 4, 3), (2, 2, 5, 3), (2, 3, 5, 2))
    tensors = [torch.tensor(x.asnumpy(), requires_grad=True) for x in arrays]
    out = torch.nn.functional.scaled_dot_product_attention(*tensors, is_causal=is_causal, enable_gqa=True)
    ours = with_gradients(partial(attend, is_causal=is_causal, enable_gqa=True))(*arrays)
    for got, want in zip(ours, [out, *torch.autograd.grad(out, tensors, out)], strict=True):
        assert_close64(got, want.detach().numpy())
