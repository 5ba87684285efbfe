"""`detect_nan`."""

import numpy as np
import pytest
from support import each_way

import numbagrad as ng

pytestmark = pytest.mark.every_device(share=0.4)


@each_way
def test_the_first_nan_is_named_with_the_users_line(prepare):
    def loss(x):
        roots = ng.sqrt(x)
        return (roots * 0).sum()

    gradient = prepare(ng.grad(loss))
    with ng.detect_nan():
        assert gradient(ng.ones(2)).tolist() == [0, 0]
        with pytest.raises(FloatingPointError, match=r"^sqrt\(float32\[2\]\) produced a NaN at .*`roots = ng.sqrt"):
            gradient(-ng.ones(2))
        with pytest.raises(FloatingPointError, match=r"in the gradient of sqrt, which ran at .*`roots = ng.sqrt"):
            gradient(ng.zeros(2))
        with pytest.raises(FloatingPointError, match="was given a NaN"):
            gradient(np.array([np.nan]))


def test_what_the_library_guards_is_no_false_alarm():
    def loss(x):
        hidden = ng.nn.masked_softmax(x, x > 5).sum() + ng.nn.scaled_dot_product_attention(x, x, x, x > 5).sum()
        return hidden + ng.linalg.norm(x) + x.std() + ng.nn.layer_norm(x).sum() + (x**2).prod() + abs(x).max()

    with ng.detect_nan():
        assert np.isfinite(ng.grad(loss)(ng.zeros((2, 2))).asnumpy()).all()
