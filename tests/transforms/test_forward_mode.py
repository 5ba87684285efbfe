"""`jvp`. Each operator under it is in `tests/ops/test_transformed.py`."""

import numpy as np
import pytest
from support import assert_close64, each_way, leaf, linux_only, run_python

import numbagrad as ng

pytestmark = pytest.mark.every_device(share=0.3)
X = np.array([0.5, 2.0])


class OpaqueSquare(ng.autograd.Function):
    def forward(self, x):
        self.save_for_backward(x)
        return x * x

    def backward(self, g):
        return ng.array(2 * g.asnumpy() * self.saved_tensors[0].asnumpy())


class Square(OpaqueSquare):
    def jvp(self, tangent):
        return 2 * tangent * self.saved_tensors[0]


@each_way
def test_trees_integers_and_aux(prepare):
    def f(p, n):
        return {"y": p["a"] ** n * p["b"], "k": p["a"].argmax()}, p["b"] + 1

    run = prepare(lambda p, n, t: ng.jvp(f, (p, n), ({"a": t, "b": None}, None), has_aux=True))
    value, tangent, aux = run({"a": X, "b": X}, ng.array(3), np.ones(2))
    assert_close64(value["y"], X**4)
    assert_close64(tangent["y"], 3 * X**3)
    assert_close64(aux, X + 1)
    assert tangent["k"] == 0


@each_way
def test_an_inner_derivative_is_not_confused_with_an_outer(prepare):
    def slope(f):
        return lambda x: ng.jvp(f, (x,), (ng.ones_like(x),))[1]

    assert_close64(prepare(slope(lambda x: x * slope(lambda y: x + y)(x)))(X), [1, 1])
    assert_close64(prepare(slope(slope(slope(ng.sin))))(X), -np.cos(X))
    assert_close64(prepare(ng.grad(lambda x: slope(ng.sin)(x).sum()))(X), -np.sin(X))


def test_a_tangent_is_recorded():
    w = leaf(X)
    with ng.autograd.record():
        tangent = ng.jvp(lambda x: ng.sin(w * x), (X,), (np.ones(2),))[1]
    tangent.backward()
    assert_close64(w.grad, np.cos(X * X) - X * X * np.sin(X * X))


def test_a_function_may_define_its_own():
    assert_close64(ng.jvp(lambda x: Square()(x * 3), (X,), (np.ones(2),))[1], 18 * X)
    assert_close64(ng.jacfwd(Square())(X), np.diag(2 * X))


def test_a_backward_that_cannot_be_transposed_is_refused():
    with pytest.raises(RuntimeError, match="OpaqueSquare has no forward-mode derivative"):
        ng.jvp(OpaqueSquare(), (X,), (np.ones(2),))


def test_jacobian_then_takes_reverse_mode():
    found = ng.jacobian(lambda x: ng.tile(OpaqueSquare()(x), 2))(X)
    assert_close64(found, np.tile(np.diag(2 * X), (2, 1)))


@pytest.mark.parametrize(
    ("tangents", "error", "message"),
    [((X, X), TypeError, "one length"), ((X[:1],), ValueError, r"is float64\[1\]"), ((X * 1j,), ValueError, "complex")],
)
def test_tangents_that_do_not_match(tangents, error, message):
    with pytest.raises(error, match=message):
        ng.jvp(ng.sin, (X,), tangents)


@linux_only
def test_memory_does_not_grow_with_the_steps():
    source = """
        import resource, numbagrad as ng
        def run(steps):
            def f(x):
                for _ in range(steps):
                    x = ng.sin(x)
                return x
            ng.jvp(f, (ng.ones(250_000),), (ng.ones(250_000),))
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print(-run(20) + run(500))
    """
    assert int(run_python(source)) < 100_000  # kB. A tape would take 500 MB
