"""`autograd.Function`: a forward pass with the user's own backward pass."""

import numpy as np
import pytest
from support import assert_same, leaf

import numbagrad as ng

pytestmark = pytest.mark.every_device(share=0.4)


class SineAndSquare(ng.autograd.Function):
    def forward(self, x, y):
        self.save_for_backward(x, y)
        return ng.sin(x), y * y

    def backward(self, by_sine, by_square):
        x, y = self.saved_tensors
        return by_sine * ng.cos(x), by_square * 2 * y


class Exponential(ng.autograd.Function):
    def forward(self, x):
        self.out, self.half = ng.exp(x), ng.exp(x) / 2
        return self.out

    def backward(self, gradient):
        return gradient * (2 * self.half if hasattr(self, "halves") else self.out)


@pytest.mark.parametrize("prepare", [lambda function: function, ng.jit(strict=True)], ids=["eager", "compiled"])
def test_a_function_with_an_unused_output_called_twice(prepare):
    x, y, function = leaf(np.array([0.5, 1.0])), leaf(np.array([3.0])), SineAndSquare()
    with ng.autograd.record():
        out = prepare(lambda x, y: function(x, y)[0] + function(2 * x, y)[0])(x, y)
    out.backward()
    assert_same(x.grad, np.cos([0.5, 1]) + 2 * np.cos([1, 2]), scale=1)
    assert y.grad.tolist() == [0]


def test_second_derivatives_of_a_function_are_right_or_refused():
    function, x = Exponential(), ng.asarray(np.array(0.5))
    assert_same(ng.grad(ng.grad(function))(x), np.exp(0.5))
    function.halves = True
    with pytest.raises(RuntimeError, match="Exponential has no second derivative"):
        ng.grad(ng.grad(function))(x)
