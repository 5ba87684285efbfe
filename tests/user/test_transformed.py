"""Users' own functions within `vmap`, loops and branches."""

import math

import numpy as np
import pytest
from support import assert_close64, assert_gradients, each_way, generator

import numbagrad as ng


@ng.elementwise
def by_elements(x):
    return x * math.sin(x)


@ng.differentiable
def by_loop(x):
    out = np.empty_like(x)
    for k in range(len(x)):
        out[k] = x[k] * math.sin(x[k])
    return out


def _kernel(x, out):
    out[...] = x * np.sin(x)


class ByHand(ng.autograd.Function):
    def forward(self, x):
        self.save_for_backward(x)
        return x * ng.sin(x)

    def backward(self, g):
        (x,) = self.saved_tensors
        return g * (ng.sin(x) + x * ng.cos(x))


by_kernel = ng.custom_op(_kernel, out=lambda x: x, vjp=lambda g, out, x: g * (ng.sin(x) + x * ng.cos(x)))


@each_way
@pytest.mark.parametrize("own", [by_elements, by_loop, by_kernel, ByHand()], ids=["elements", "loop", "kernel", "hand"])
def test_in_a_branch_in_a_scan_in_a_map(prepare, own):
    def ours(xs):
        def advance(h, x):
            return ng.cond(x[0] > 0, lambda: own(h + x), lambda: h * x), None

        return ng.vmap(lambda rows: ng.scan(advance, ng.ones(2, "float64"), rows)[0])(xs).sum()

    def reference(xs):
        h = np.ones((3, 2))
        for x in xs.swapaxes(0, 1):
            h = np.where(x[:, :1].real > 0, (h + x) * np.sin(h + x), h * x)
        return h.sum()

    assert_gradients(ours, reference, generator(0).normal(size=(3, 4, 2)), prepare=prepare)


def test_forward_over_reverse_through_a_function_in_a_map():
    x = generator(0).normal(size=(2, 3))
    found = ng.jvp(ng.grad(lambda x: ng.vmap(ByHand())(x).sum()), (x,), (np.ones((2, 3)),))[1]
    assert_close64(found, 2 * np.cos(x) - x * np.sin(x))
