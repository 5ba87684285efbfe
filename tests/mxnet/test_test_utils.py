"""`mx.test_utils` must fail where MXNet's does, and only there."""

import gzip
import os
import struct

import numpy as np
import pytest
import scipy.stats

from numbagrad import mxnet as mx
from numbagrad.mxnet import test_utils as utils


def holds(check, *arguments, **options):
    try:
        check(*arguments, **options)
    except AssertionError:
        return False
    return True


@pytest.mark.parametrize(
    ("first", "second", "inside", "outside"),
    [("f8", "f8", 9e-6, 2e-5), ("f4", "f8", 1e-3, 1.2e-3), ("f8", "f2", 0.1, 0.12), ("i4", "i8", 0, 1)],
)
def test_tolerances_are_those_of_the_less_precise_dtype(first, second, inside, outside):
    one = mx.nd.array([1], dtype=second)
    assert holds(utils.assert_almost_equal, np.array([1 + inside], first), one)
    assert not holds(utils.assert_almost_equal, np.array([1 + outside], first), one)


def test_the_variants_of_comparison():
    a, b = np.float32([1, 2, 3, np.nan]), np.float32([1, 2, 4, np.nan])
    assert not utils.almost_equal(np.float32(1), np.float32(1.0001))
    assert holds(utils.assert_almost_equal, a, b, atol={np.dtype("f4"): 1}, equal_nan=True)
    assert [holds(utils.assert_almost_equal_with_err, a, b, etol=etol) for etol in (0.5, 0.4)] == [True, False]
    assert [holds(utils.assert_almost_equal_ignore_nan, a, np.float32([1, 2, x, 0])) for x in (3, 4)] == [True, False]
    assert not holds(utils.assert_almost_equal, np.ones(2), np.ones(1), use_broadcast=False)
    assert not holds(utils.assert_almost_equal, np.array([True]), np.array([False]), atol=2)
    assert not holds(utils.assert_exception, int, ValueError, "1")
    with pytest.raises(AssertionError, match=r"1 of 3 .*\nat \(2,\): a=3.0, b=4.0"):
        utils.assert_almost_equal(a[:3], b[:3])
    x = mx.nd.array([1, 2])
    assert (utils.same_array(x, x[:]), utils.same_array(x, x.copy()), x.asnumpy().tolist()) == (True, False, [1, 2])


def test_references_and_samples():
    x = np.arange(24.0).reshape(2, 3, 4)
    assert np.array_equal(utils.np_reduce(x, (2, 0), True, np.max), x.max((0, 2), keepdims=True))
    assert np.array_equal(utils.collapse_sum_like(x, (3, 1)), x.sum((0, 2))[:, None])
    assert np.isrealobj(np.linalg.eigvals(utils.new_matrix_with_real_eigvals_nd((5, 3, 3))))
    symmetric = utils.new_sym_matrix_with_real_eigvals_2d(4)
    assert np.allclose(symmetric, symmetric.T)
    with utils.environment({"NUMBAGRAD_TEST": "1"}), utils.environment("NUMBAGRAD_TEST", None):
        assert "NUMBAGRAD_TEST" not in os.environ
    assert "NUMBAGRAD_TEST" not in os.environ


@pytest.mark.parametrize("count", [2, 3, 6, 7])
def test_chi_square_agrees_with_scipy(count):
    generator = np.random.default_rng(0)
    buckets, probs = utils.gen_buckets_probs_with_ppf(scipy.stats.norm.ppf, count)
    p, observed, expected = utils.chi_square_check(generator.standard_normal, buckets, probs, 4200)
    assert observed.sum() == 4200
    assert p == pytest.approx(scipy.stats.chi2.sf(((observed - expected) ** 2 / expected).sum(), count - 1))
    assert not holds(utils.verify_generator, lambda n: generator.normal(0.2, 1, n), buckets, probs, 4200)


def test_optimizers_are_told_apart():
    def sgd(rate):
        return mx.optimizer.SGD(learning_rate=rate, momentum=0.9)

    assert holds(utils.compare_optimizer, sgd(0.1), sgd(0.1), [(3,), (4,)], "float32", ntensors=2)
    assert not holds(utils.compare_optimizer, sgd(0.1), sgd(0.2), (3,), "float32")


A, B = np.float32([1, 2, 3]), np.float32([4, 5, 6])


@pytest.mark.parametrize("request_", ["write", "add", "null"])
def test_checks_of_symbols_pass_the_truth_and_fail_the_rest(request_):
    a, b = mx.sym.var("a"), mx.sym.var("b")
    product, requests = a * b, {"a": "write", "b": request_}
    assert np.array_equal(utils.simple_forward(product, a=A, b=B), A * B)
    assert [holds(utils.check_symbolic_forward, product, [A, B], [x]) for x in (A * B, A * B + 0.01)] == [True, False]
    for gradient, is_right in (A * A, True), (A * A + 0.01, request_ == "null"):
        arguments = product, {"a": A, "b": B}, [A], [A * B, gradient]
        assert holds(utils.check_symbolic_backward, *arguments, atol=1e-4, grad_req=requests) == is_right
    for symbol, is_right in (product, True), (a * mx.sym.BlockGrad(b), request_ == "null"):
        assert holds(utils.check_numeric_gradient, symbol, [A, B], atol=1e-2, grad_nodes=requests) == is_right


def test_the_expected_gradient_sets_the_tolerance_whatever_the_argument_is():
    arguments = mx.sym.var("a") * 2, [A], [A]
    found = [
        holds(utils.check_symbolic_backward, *arguments, [np.float64(A) * x], dtype="asnumpy") for x in (2, 2.0001)
    ]
    assert found == [True, False]


def test_numeric_grad_and_consistency():
    a, b = mx.sym.var("a"), mx.sym.var("b")
    executor = (a * b).simple_bind(mx.cpu(), a=(3,))
    found = utils.numeric_grad(executor, {"a": A, "b": B}, eps=0.5)
    assert (found["a"].tolist(), found["b"].tolist()) == (B.tolist(), A.tolist())
    ways = [{"ctx": mx.cpu(), "a": (3,), "type_dict": {"a": dtype}} for dtype in ("float32", "float64")]
    truth = utils.check_consistency(a * b, ways, arg_params={"a": A, "b": B})
    assert (truth["a"].dtype, truth["a"].asnumpy().tolist()) == (np.float64, (A * B * B).tolist())
    twins = [mx.sym.elemwise_mul(a, each, name="out") for each in (b, mx.sym.BlockGrad(b))]
    assert [holds(utils.check_consistency, twins, ways, grad_req=each) for each in ("null", "write")] == [True, False]
    assert utils.check_speed(a * b, N=1, a=(3,)) > 0


def test_mnist_is_unpacked_and_iterated(tmp_path):
    for part in ("train", "t10k"):
        images = struct.pack(">4I", 0x803, 2, 28, 28) + bytes([7] * 784 + [9] * 784)
        (tmp_path / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
        (tmp_path / f"{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2I2B", 0x801, 2, 7, 9))
    endless = utils.DummyIter(utils.get_mnist_iterator(2, (784,), path=str(tmp_path))[0])
    assert next(endless) is (batch := next(endless))
    assert batch.data[0].shape == (2, 784)
    assert (256 * batch.data[0].asnumpy()[:, 0]).round().tolist() == batch.label[0].asnumpy().tolist()
