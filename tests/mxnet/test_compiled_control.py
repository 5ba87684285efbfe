"""MXNet's loops and branches, which a hybridized block compiles."""

import numpy as np
import pytest

from numbagrad import mxnet as mx


def running_product(F, x):
    outputs, (last,) = F.contrib.foreach(lambda row, states: (row * states[0], [row * states[0]]), x, [x[0] * 0 + 1])
    return outputs + last


def doubling(F, x):
    outputs, (last,) = F.contrib.while_loop(lambda y: F.sum(y) < 20, lambda y: (y, [y * 2]), [x[0]], max_iterations=4)
    return F.sum(outputs, axis=0) + last


def branching(F, x):
    return F.contrib.cond(F.sum(x) > 0, lambda: F.sqrt(x), lambda: x * 3)


class Block(mx.gluon.HybridBlock):
    def __init__(self, function):
        super().__init__()
        self.function, self.calls = function, 0

    def hybrid_forward(self, F, x):
        self.calls += 1
        return self.function(F, x)


@pytest.mark.parametrize("function", [running_product, doubling, branching])
def test_one_trace_gives_the_values_and_gradients_of_pythons_own(function):
    eager, compiled = Block(function), Block(function)
    compiled.hybridize()
    for scale in (1, 3, -1):
        found = []
        for block in (eager, compiled):
            x = mx.nd.array([[1, 2], [3, 4], [0.5, 1]]) * scale
            x.attach_grad()
            with mx.autograd.record():
                y = block(x)
            y.backward()
            assert type(y) is mx.nd.NDArray
            found.append(np.append(y.asnumpy(), x.grad.asnumpy()))
        np.testing.assert_allclose(*found, rtol=1e-6)
    assert compiled.calls == 1
