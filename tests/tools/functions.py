"""`autograd.Function`s that the tests of several subjects use."""

import numbagrad as ng


class Product(ng.autograd.Function):
    def forward(self, x, w):
        self.save_for_backward(x, w)
        return x @ w

    def backward(self, g):
        x, w = self.saved_tensors
        return g @ w.T, x.T @ g
