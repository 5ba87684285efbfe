"""`cond`, of which only the taken branch may count."""

import numpy as np
import pytest
from support import assert_close64, assert_gradients, assert_same, each_way, raises_when_run

import numbagrad as ng

pytestmark = pytest.mark.every_device(share=0.3)


def safe_root(x, scale):
    return ng.cond(x > 0, lambda x: ng.sqrt(x) * scale, lambda x: x**3, x)


@each_way
@pytest.mark.parametrize("x", [4.0, -2.0, 0.0])
def test_the_other_branch_adds_no_nan(prepare, x):
    def reference(x, scale):
        return np.sqrt(x) * scale if x.real > 0 else x**3

    assert_gradients(safe_root, reference, np.float64(x), np.float64(3), prepare=prepare)


@each_way
def test_nor_does_it_for_a_batch(prepare):
    x, scale, mapped = np.array([4.0, -2, 0]), np.float64(3), ng.vmap(safe_root, (0, None))
    by_x, by_scale = prepare(ng.grad(lambda *given: mapped(*given).sum(), (0, 1)))(x, scale)
    assert_close64(by_x, [0.75, 12, 0])
    assert_close64(by_scale, 2)
    assert_close64(prepare(ng.vmap(ng.grad(ng.grad(safe_root)), (0, None)))(x, scale), [-3 / 32, -12, 0])


@each_way
def test_a_branch_guards_an_index_and_an_endless_loop(prepare):
    table = ng.array([10, 20, 30])

    def look_up(i):
        return ng.cond(i < 3, lambda: table[i], lambda: ng.while_loop(lambda k: k != 3, lambda k: k - 1, i))

    assert prepare(ng.vmap(look_up))(ng.array([1, 7, 0])).tolist() == [20, 3, 10]
    with raises_when_run(IndexError):
        prepare(look_up)(ng.array(-9))


def test_a_branch_guards_a_kernel_that_would_never_end():
    @ng.elementwise
    def halved(x):
        while x > 1:
            x = x / 2
        return x

    guarded = ng.vmap(lambda x: ng.cond(ng.isfinite(x), halved, ng.zeros_like, x))
    assert guarded(ng.array([np.inf, 3.0])).tolist() == [0, 0.75]


@each_way
@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_a_number_takes_the_dtype_of_the_other_branch(prepare, dtype):
    x = ng.array(-1, dtype)
    assert_same(prepare(lambda x: ng.cond(x > 0, lambda: x, lambda: 0.1))(x), 0.1, dtype, ulps=0)
    assert_same(prepare(lambda x: ng.cond(x < 0, lambda: 0.1, lambda: x))(x), 0.1, dtype, ulps=0)


@each_way
def test_results_have_memory_of_their_own(prepare):
    def f(x):
        first, second = ng.cond(x[0] > 0, lambda x: (x, x), lambda x: (-x, x), x)
        first *= 3
        return x + first + second

    assert prepare(f)(ng.ones(2)).tolist() == [5, 5]


def test_only_the_taken_branch_writes():
    counts = ng.zeros(2)

    def count(k, x):
        counts[k] += 1
        x *= k + 2

    run = ng.jit(lambda p, x: ng.cond(p, lambda x: count(0, x), lambda x: count(1, x), x), strict=True)
    x = ng.ones(1)
    for p in (True, False, False):
        run(ng.array(p), x)
    assert (counts.tolist(), x.tolist()) == ([1, 2], [18])


def test_later_draws_do_not_depend_on_compiling():
    def draw(p):
        return ng.cond(p, lambda: ng.random.normal(size=2), lambda: ng.zeros(2)) + ng.random.normal(size=2)

    found = []
    for function in (draw, ng.jit(draw, strict=True)):
        ng.random.seed(0)
        found.append([function(ng.array(p)).tolist() for p in (False, True)])
    np.testing.assert_allclose(*found, rtol=1e-6)


@pytest.mark.parametrize(
    ("otherwise", "message"), [(lambda x: x[:1], "must give like arrays"), (lambda x: [x], "nest their results alike")]
)
def test_branches_that_do_not_match(otherwise, message):
    with pytest.raises(TypeError, match=message):
        ng.jit(lambda x: ng.cond(x[0] > 0, lambda x: x, otherwise, x))(ng.ones(2))


def test_a_condition_of_several_values():
    with pytest.raises(TypeError, match=r"must be one value, got bool\[2\]"):
        ng.cond(ng.ones(2) > 0, lambda: 1, lambda: 2)
