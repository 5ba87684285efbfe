"""A conversion that ends a gradient says so, unless that is its purpose. Any other warning fails a test."""

import logging
import math
import os
import subprocess
import sys

import numpy as np
import pytest
import scipy.special

import numbagrad as ng
from numbagrad import mxnet as mx
from numbagrad.gluon import data, init, metric


@pytest.fixture
def x():
    leaf = ng.array([0.25, 0.5])
    leaf.attach_grad()
    with ng.autograd.record():
        yield leaf * 1


@pytest.mark.parametrize(
    "convert",
    [
        np.asarray,
        np.from_dlpack,
        scipy.special.logsumexp,
        lambda x: np.array([x[0], x[1]]),
        lambda x: float(x[0]),
        lambda x: complex(x[0]),
        lambda x: math.exp(x[0]),
        lambda x: ng.arange(x[0], 3),
        lambda x: ng.quantile(ng.ones(3), x),
        lambda x: ng.nn.layer_norm(ng.ones(3), eps=x[0]),
    ],
)
def test_it_warns_at_the_users_line(x, convert):
    with pytest.warns(RuntimeWarning, match="no gradient flows") as caught:
        convert(x)
    assert {each.filename for each in caught} == {__file__}
    convert(x.detach())
    with ng.autograd.pause():
        convert(x)


def test_looking_is_quiet(x, caplog):
    loss, text = x.sum(), "%.2f"
    assert f"{loss:.2f}" == text % loss == text % (loss,) == "0.75"
    text %= loss
    logging.getLogger(__name__).warning("%.2f", loss)
    assert caplog.messages == [text]
    print(x, repr(x), x.asnumpy(), x.tolist(), loss.item(), np.asarray(x > 0), float((x > 0).astype("float32")[0]))


def test_the_librarys_own_conversions_are_quiet(x, tmp_path):
    metric.MAE().update([x], [[x[0], x[1]]])
    metric.Loss().update(None, [x])
    for name in ("x.npy", "x.npz", "x.safetensors", "x.params"):
        ng.save(tmp_path / name, x if name == "x.npy" else {"x": x})
    init.Constant(x)
    data.batchify.Stack()([x, x])
    mx.nd.array([x, x])
    assert ng.gradcheck(ng.sin, x.astype("float64"))


def test_a_backward_that_has_no_second_derivative_anyway():
    class Square(ng.autograd.Function):
        def forward(self, x):
            self.x = x
            return x * x

        def backward(self, g):
            return g * ng.array(2 * np.asarray(self.x))

    with pytest.raises(RuntimeError, match="no second derivative"):
        ng.grad(ng.grad(lambda x: Square()(x)))(ng.array(1.0))


@pytest.mark.parametrize("name", ["expit", "log_expit", "erf", "erfc", "erfinv", "gammaln", "digamma", "psi", "log1p"])
def test_scipys_ufuncs_run_as_ours(name):
    function, points = getattr(scipy.special, name), np.array([-0.7, 0.25, 0.5])
    np.testing.assert_allclose(function(ng.array(points)).asnumpy(), function(points), rtol=1e-10)
    slopes = (function(points + 1e-6) - function(points - 1e-6)) / 2e-6
    np.testing.assert_allclose(ng.grad(lambda x: function(x).sum())(ng.array(points)).asnumpy(), slopes, rtol=1e-6)


def test_scipy_finds_our_operators_through_the_array_api():
    script = (
        "import numbagrad as ng, scipy.special as s\n"
        "assert ng.grad(lambda x: s.expit(x).sum())(ng.zeros(2)).tolist() == [0.25, 0.25]\n"
        "assert abs(s.erf(ng.array([1j]))[0] - 1.650426j) < 1e-5"
    )
    subprocess.run([sys.executable, "-W", "error", "-c", script], env=os.environ | {"SCIPY_ARRAY_API": "1"}, check=True)


def test_complex_numbers_stay_with_scipy():
    z = np.array([1 + 1j])
    assert scipy.special.psi(ng.array(z)) == scipy.special.psi(z)
