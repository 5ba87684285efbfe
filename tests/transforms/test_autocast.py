"""Mixed precision."""

import numpy as np
import pytest
from support import assert_same, each_way, generator, sample, widened

import numbagrad as ng

pytestmark = pytest.mark.every_device(share=0.4)


@each_way
@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_autocast_rounds_products_and_keeps_sums_and_gradients_wide(prepare, half):
    x, w = (sample(generator(k), (5, 5)) for k in range(2))
    function = prepare(ng.value_and_grad(lambda w: (lambda y: (y.sum(), y))(ng.asarray(x) @ w), has_aux=True))
    with ng.autocast(half):
        (total, product), gradient = function(w)
    assert_same(product, widened(x.astype(half)) @ widened(w.astype(half)), half)
    assert (total.dtype, gradient.dtype) == ("float32", "float32")
    assert_same(gradient.astype(half), widened(x.astype(half)).T @ np.ones((5, 5)), half)
    assert function(w)[0][1].dtype == "float32"


def test_a_users_function_is_not_taken_for_the_operator_of_its_name():
    @ng.elementwise
    def conv(x):
        return x - 1

    with ng.autocast("bfloat16"):
        assert_same(conv(ng.array([1 + 2**-10])), [2**-10], "float32", ulps=0)
