"""The generator, and the distributions drawn from it."""

import numpy as np
import pytest
import scipy.stats
from support import assert_same, widened

import numbagrad as ng
from numbagrad.kernels.randomness import random_bits
from numbagrad.ops.elementwise import elementwise
from numbagrad.ops.rules import promoted


def test_threefrys_published_answers():
    @elementwise(promoted)
    def threefry(key, counter):
        return random_bits(key, counter)

    keys, counters = [0, 2**64 - 1, 0x03707344_13198A2E], [0, 2**64 - 1, 0x85A308D3_243F6A88]
    answers = [0x99BA4EFE_6B200159, 0xBB002BE7_1CB996FC, 0x483DF7A0_C4923A9C]
    assert threefry(ng.array(keys, "uint64"), ng.array(counters, "uint64")).tolist() == answers


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_distributions(dtype):
    ng.random.seed(0)
    uniform, normal = ng.random.uniform(size=50_000, dtype=dtype), ng.random.normal(3, 2, (250, 200), dtype)
    assert (uniform.dtype, normal.dtype, normal.shape) == (dtype, dtype, (250, 200))
    assert uniform.min() >= 0
    assert uniform.max() < 1
    assert scipy.stats.kstest(widened(uniform), "uniform").pvalue > 0.01
    assert scipy.stats.kstest(widened(normal).ravel(), scipy.stats.norm(3, 2).cdf).pvalue > 0.01
    assert abs(np.corrcoef(widened(uniform), widened(normal).ravel())[0, 1]) < 0.02


def test_a_seed_fixes_the_numbers_for_any_number_of_threads(threads):
    draws = []
    for seed, count in ((5, 1), (5, 3), (6, 3)):
        threads(count)
        ng.random.seed(seed)
        draws.append(ng.random.normal(size=200_000).asnumpy())
    assert (draws[0] == draws[1]).all()
    assert (draws[0] != draws[2]).mean() > 0.999


def test_gradients_reach_the_parameters():
    (by_loc, by_scale), noise = ng.grad(
        lambda loc, scale: (y := ng.random.normal(loc, scale), y.sum())[::-1], (0, 1), has_aux=True
    )(ng.zeros(3), ng.ones(3))
    assert by_loc.tolist() == [1, 1, 1]
    assert_same(by_scale, noise.asnumpy())


def test_bad_arguments():
    with pytest.raises(TypeError, match=r"uniform: .*int32"):
        ng.random.uniform(size=2, dtype="int32")
    with pytest.raises(ValueError, match="broadcast"):
        ng.random.normal(ng.zeros(3), size=2)
