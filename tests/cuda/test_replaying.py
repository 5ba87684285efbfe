"""Compiled steps and loops run as CUDA graphs, wherever their arguments lie."""

from collections import Counter

import numpy as np
import pytest
from support import assert_same, generator, sample

import numbagrad as ng
from numbagrad.cuda import blas, driver

pytestmark = pytest.mark.cuda
GPU = "cuda:0"
WAITS = {"cuStreamSynchronize", "cuCtxSynchronize", "cuMemcpyDtoHAsync_v2"}


@pytest.fixture
def calls(monkeypatch):
    """Counts the calls of the driver and of cuBLAS."""
    counts = Counter()

    def counting(library, name):
        function = getattr(library, name)
        monkeypatch.setattr(library, name, lambda *arguments: counts.update([name]) or function(*arguments))

    for module in (driver, blas):
        for name in module.PROTOTYPES:
            counting(module.call, name)
    return counts


def loss(weights, x):
    return (ng.tanh(ng.tanh(x @ weights[0]) @ weights[1]) @ weights[2]).sum()


def by_hand(weights, x):
    hidden = [x, first := np.tanh(x @ weights[0]), np.tanh(first @ weights[1])]
    g, gradients = np.ones((len(x), 5)), []
    for w, h in zip(weights[::-1], hidden[::-1], strict=True):
        gradients.insert(0, h.T @ g)
        g = g @ w.T * (1 - h**2)
    return (hidden[2] @ weights[2]).sum(), gradients


def test_a_step_is_replayed_on_slices_with_kept_losses_and_new_parameters(calls):
    data, *want = (sample(generator(k), shape, "float64") / 3 for k, shape in enumerate([(180, 5), *[(5, 5)] * 3]))
    on_gpu, *weights = (ng.asarray(each, device=GPU) for each in (data, *want))
    step, losses, wanted, replayed = ng.jit(ng.value_and_grad(loss)), [], [], []
    for first in range(0, 180, 3):
        calls.clear()
        value, gradients = step(weights, on_gpu[first : first + 3])
        replayed.append((calls["cuGraphLaunch"], calls["cuLaunchKernel"], calls["cublasGemmStridedBatchedEx"]))
        losses.append(value)
        weights = [w - 0.01 * g for w, g in zip(weights, gradients, strict=True)]
        value, gradients = by_hand(want, data[first : first + 3])
        wanted.append(value)
        want = [w - 0.01 * g for w, g in zip(want, gradients, strict=True)]
    np.testing.assert_allclose(ng.stack(losses).asnumpy(), wanted, rtol=1e-10)
    assert all(graphs == 1 for graphs, *_ in replayed[6:])
    assert replayed.count((1, 0, 0)) > 50  # the others captured one


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "int64"])
def test_moving_arguments_of_any_alignment_and_strides_are_read_and_written(calls, dtype):
    def step(xp, out, x):
        out[...] = xp.cumsum(xp.sort(x), axis=1, dtype=dtype) + xp.cumsum(out, axis=0, dtype=dtype)
        return xp.cumsum(x, axis=0, dtype=dtype)

    want = [sample(generator(k), (30, 41), dtype) for k in range(2)]
    got, compiled, kept = [ng.asarray(each, device=GPU) for each in want], ng.jit(lambda *x: step(ng, *x)), []
    for k in range(12):
        places = np.s_[k : k + 6 : 2, k : k + 26 : 2], np.s_[k + 4 : k + 1 : -1, 3 * k // 2 : 3 * k // 2 + 13]
        kept.append(
            (compiled(*map(ng.Array.__getitem__, got, places)), step(np, *map(np.ndarray.__getitem__, want, places)))
        )
    assert calls["cuGraphLaunch"] >= 9
    for pair in [*kept, *zip(got, want, strict=True)]:
        assert_same(*pair)


def test_a_large_moving_argument_is_copied_whole(calls):
    data = generator(0).integers(100, size=100_020)
    x, step = ng.asarray(data, device=GPU), ng.jit(lambda x: ng.cumsum(ng.cumsum(x)))
    for k in range(5):
        assert_same(step(x[k : k + 100_001]), data[k : k + 100_001].cumsum().cumsum())
    assert calls["cuGraphLaunch"] >= 2


def test_an_argument_that_overlaps_a_written_one_is_not_staged():
    from numbagrad.cuda.gpu import gpu_named
    from numbagrad.cuda.staging import Extent, Staging

    extents = {1: Extent(0, 64, True, False), 2: Extent(-32, 8, False, False), 3: Extent(0, 999, False, False)}
    staging = Staging(gpu_named(GPU), extents, [2], 0)
    layouts = [(0, 96, 64), (0, 95, 64), (1000, 993, 0), (1000, 992, 0), (500, 2000, 0)]
    assert [staging.is_safe([0, *each]) for each in layouts] == [True, False, False, True, False]


def test_graphs_follow_the_memory_when_it_has_been_given_back():
    step, data = ng.jit(lambda x: ng.cumsum(ng.sort(ng.cumsum(x)))), generator(0).integers(-9, 9, 3_000)
    x = ng.asarray(data, device=GPU)
    for k in range(12):
        assert_same(step(x[k : k + 2_000]), np.sort(data[k : k + 2_000].cumsum()).cumsum())
        if k % 4 == 3:
            ng.cuda.empty_cache()


def test_a_loop_of_known_length_and_its_gradient_are_one_graph(calls):
    def total(w, xs, rate):
        return ng.scan(lambda h, x: (ng.tanh(rate * h @ w + x), None), ng.zeros_like(xs[0]), xs)[0].sum()

    step, w = ng.jit(ng.value_and_grad(total)), sample(generator(0), (4, 4), "float64") / 4
    on_gpu = ng.asarray(w, device=GPU)
    for k in range(6):
        xs, rate = sample(generator(k), (30, 2, 4), "float64"), 0.5 + k / 10
        given = ng.asarray(xs, device=GPU)
        calls.clear()
        value, gradient = step(on_gpu, given, rate)
        counted = dict(calls)
        assert not WAITS & counted.keys()
        h = np.zeros((2, 4), complex)
        for x in xs:
            h = np.tanh(rate * h @ (w + 1e-30j) + x)
        np.testing.assert_allclose([value.item(), gradient.sum().item()], [h.sum().real, h.sum().imag * 1e30], 1e-10)
    assert counted["cuGraphLaunch"] == 1


def test_one_loop_body_takes_each_of_its_scalars():
    def decayed(x, rate):
        return ng.scan(lambda x, _: (x * rate, None), x, None, length=3)[0]

    both = ng.jit(lambda x, a, b: decayed(x, a) + decayed(x + 1, b) + decayed(x + 2, 2j))
    for a in (2.0, 3.0, 4.0):
        assert both(ng.ones(2, "complex64", device=GPU), a, 0.5).tolist() == [a**3 + 0.25 - 24j] * 2


def test_tf32_is_used_only_when_asked_for(stand_in):
    a = np.full((256, 256), 1 + 2.0**-15, "float32")
    x, step = ng.asarray(a, device=GPU), ng.jit(lambda x, y: ng.cumsum(ng.sort((x @ y)[0]) @ y)[:1])
    identity = ng.eye(256, device=GPU)
    try:
        for allowed in (False, True, False):
            ng.cuda.set_tf32(allowed)
            assert ng.cuda.get_tf32() is allowed
            for _ in range(4):
                assert step(x, identity).item() == (1 if allowed else a[0, 0])
    finally:
        ng.cuda.set_tf32(False)
