"""`to_jax`, against the same functions written in JAX."""

import gc

import numpy as np
import pytest
from bridged import NOISY, WRITERS, address, neighbours, nested, smoothed_loss, smoothed_loss_in, values, with_our_noise
from support import run_python

import numbagrad as ng
from numbagrad.user.bridges import jax_steps, tapes

pytestmark = pytest.mark.peers


@pytest.fixture
def jax():
    import jax

    with jax.enable_x64(True):
        yield jax


@pytest.fixture
def jnp(jax):
    return jax.numpy


@pytest.fixture(params=["eager", "jit"])
def prepare(request, jax):
    return jax.jit if request.param == "jit" else lambda f: f


@pytest.fixture
def small_waiting(monkeypatch):
    monkeypatch.setattr(jax_steps._WaitingTapes, "ROOM", 0)


def assert_same_tree(jax, got, want):
    assert jax.tree.structure(got) == jax.tree.structure(want)
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        tolerance = 32 * float(jax.numpy.finfo(b.dtype).eps) if jax.dtypes.issubdtype(b.dtype, np.inexact) else 0
        np.testing.assert_allclose(np.asarray(a, complex), np.asarray(b, complex), tolerance, tolerance)


def with_derivatives(jax, function):
    """Its value, and a derivative in each mode."""

    def all_three(*inputs):
        out, pullback = jax.vjp(function, *inputs)
        return function(*inputs), pullback(out), jax.jvp(function, inputs, inputs)

    return all_three


def assert_agree(jax, prepare, ours, theirs, *inputs):
    inputs = list(map(jax.numpy.asarray, inputs))
    got = prepare(with_derivatives(jax, ours))(*inputs)
    assert_same_tree(jax, got, jax.jit(with_derivatives(jax, theirs))(*inputs))


def test_a_network_trains_through_a_numba_loss(jax, jnp):
    x, losses = values(32, 3), []
    y, weights = x[:, 0] * 2 - x[:, 1], {"hidden": values(3, 8, seed=1) / 2, "last": values(8, seed=2) / 2}

    def step_of(loss):
        return jax.jit(jax.value_and_grad(lambda w: loss(jnp.tanh(x @ w["hidden"]) @ w["last"], y, 0.5)))

    ours, theirs = step_of(ng.to_jax(smoothed_loss)), step_of(lambda *given: smoothed_loss_in(jnp, *given))
    for _ in range(100):
        loss, gradients = ours(weights)
        assert_same_tree(jax, (loss, gradients), theirs(weights))
        weights = jax.tree.map(lambda w, g: w - g, weights, gradients)
        losses.append(loss)
    assert losses[-1] < losses[0] / 10


def test_nested_arguments_and_results(jax, jnp, prepare):
    def evaluated(function):
        def loss(pair, index, mask):
            result = function(pair, {"scale": 1.5, "index": index, "name": "plain"}, power=2, mask=mask)
            assert result.pop("name") == "plain"
            return result["sum"] + result["rest"][0][1], result

        pair = [jnp.asarray(values(4)), values(4, seed=1)]
        return prepare(jax.value_and_grad(loss, has_aux=True))(pair, jnp.arange(3), values(4, seed=2) > 0)

    assert_same_tree(jax, evaluated(ng.to_jax(nested(ng))), evaluated(nested(jnp)))


def test_kinds_of_function(jax, jnp, prepare):
    bump = ng.elementwise(lambda x: x * x if x > 0 else -x)
    ours = ng.to_jax(ng.jit(lambda x: bump(neighbours(x))))
    assert_agree(jax, prepare, ours, lambda x: jnp.where((y := x[:-1] * jnp.sin(x[1:])) > 0, y * y, -y), values(6))
    block = ng.gluon.nn.Dense(2, dtype="float64", use_bias=False)
    block.initialize()
    assert_agree(jax, prepare, ng.to_jax(block), lambda x: x @ block.weight.data().asnumpy().T, values(4, 3))
    apply = ng.to_jax(block.apply_with)
    assert_agree(jax, prepare, lambda w, x: apply({"weight": w}, x), lambda w, x: x @ w.T, values(2, 3), values(4, 3))


@pytest.mark.parametrize(
    ("shape", "dtype"), [((), "float64"), ((0, 2), "float32"), (3, "float16"), (3, "bfloat16"), (3, "complex128")]
)
def test_shapes_and_dtypes(jax, jnp, prepare, shape, dtype):
    x = jax.random.normal(jax.random.key(0), np.empty(shape).shape, jnp.dtype(dtype))
    assert_agree(jax, prepare, ng.to_jax(lambda x: (ng.exp(x), abs(x))), lambda x: (jnp.exp(x), abs(x)), x)


def test_without_x64(jax, jnp, prepare):
    with jax.enable_x64(False):
        function = ng.to_jax(lambda x: (ng.argmax(x), x.astype("float64").sum()))
        assert_same_tree(jax, prepare(function)(values(3)), (jnp.argmax(values(3)), jnp.sum(values(3))))
        assert_agree(jax, prepare, lambda x: function(x)[1], jnp.sum, values(3))


def test_pythons_floats_stay_weak(jax, jnp, prepare):
    multiply, x = ng.to_jax(ng.multiply), jnp.ones(2, "float32")
    assert_same_tree(jax, prepare(multiply)(x, 0.5), x * 0.5)
    assert prepare(jax.grad(multiply))(0.5, 0.25) == 0.25


def test_compositions(jax, jnp):
    from jax import grad, jacfwd, jacrev, jit, lax, vmap

    x, w = jnp.asarray(values(2, 3, 4)), jnp.asarray(values(4, seed=1))

    def total(f):
        return lambda *given: f(*given).sum()

    def scanned(f):
        return lambda w: lax.scan(lambda carry, row: (carry + f(row, carry).sum(), f(row, w)), w, x[0])[1]

    def branched(f):
        return lambda x: lax.cond(x[0] > 0, total(lambda: f(x, w)), x.sum)

    for transformed in (
        lambda f: vmap(vmap(f, (0, None)), (1, None), 1)(x, w),
        lambda f: jit(vmap(vmap(grad(total(f), 1), (0, None)), (1, None)))(x, w),
        lambda f: grad(total(vmap(jit(f), (0, None))), (0, 1))(x[0], w),
        lambda f: grad(total(vmap(f, (0, None))), 1)(x[0, :0], w),
        lambda f: vmap(jacrev(jit(f)), (None, 0))(w, x[0]),
        lambda f: jit(jacfwd(f, (0, 1)))(x[0, 0], w),
        lambda f: jacrev(scanned(f))(w),
        lambda f: jit(vmap(grad(total(scanned(f)))))(x[1]),
        lambda f: vmap(grad(branched(f)))(x.reshape(6, 4)),
        lambda f: grad(jax.checkpoint(total(f)))(x[0, 0], w),
    ):
        ours = transformed(ng.to_jax(lambda x, w: neighbours(x * w)))
        assert_same_tree(jax, ours, jit(lambda: transformed(lambda x, w: (x * w)[:-1] * jnp.sin(x * w)[1:]))())  # noqa: B023


def test_second_derivatives_are_refused(jax, jnp):
    for twice in (jax.hessian, lambda f: jax.grad(jax.grad(f))):
        with pytest.raises(NotImplementedError, match="first derivatives only"):
            twice(ng.to_jax(ng.sin))(1.0)
    assert jax.grad(ng.to_jax(ng.grad(ng.sin)))(1.0) == pytest.approx(-np.sin(1))


def test_nothing_is_copied_outside_jit(jnp):
    seen = []

    def double(x):
        out = 2 * x
        seen.extend([address(x), address(out)])
        return out

    out = ng.to_jax(double)(x := jnp.ones(1000))
    assert seen == [x.unsafe_buffer_pointer(), out.unsafe_buffer_pointer()]


@pytest.mark.parametrize("name", WRITERS)
def test_a_function_that_writes_gets_copies(jax, jnp, prepare, name):
    x = jnp.array([1.0, 2.0, 3.0])
    assert prepare(ng.to_jax(WRITERS[name]))(x).tolist() == [1, 4, 9]
    assert prepare(jax.grad(lambda x: ng.to_jax(WRITERS[name])(x).sum()))(x).tolist() == [2, 4, 6]
    assert x.tolist() == [1, 2, 3]


def test_buffers_that_jax_uses_again(jax, jnp, prepare):
    kept, x = [], jnp.asarray(values(1000))
    function = ng.to_jax(lambda x: kept.append(x.detach()) or ng.sin(x))
    _, pullback = jax.vjp(prepare(lambda x: function(x + 1) * 2), x)
    jax.jit(lambda x: x * 0, donate_argnums=0)(x)
    assert_same_tree(jax, pullback(jnp.ones(1000))[0], 2 * np.cos(values(1000) + 1))
    assert_same_tree(jax, kept[-1].asnumpy(), values(1000) + 1)


def test_a_donated_argument_keeps_its_gradient(jax, jnp):
    _, pullback = jax.vjp(ng.to_jax(ng.sin), x := jnp.asarray(values(1000)) + 0)
    jax.jit(lambda x: x * 0, donate_argnums=0)(x).block_until_ready()
    assert_same_tree(jax, pullback(jnp.ones(1000))[0], np.cos(values(1000)))


@pytest.mark.parametrize("function", NOISY)
def test_the_gradient_is_that_of_the_draw(jax, jnp, prepare, function):
    noisy, x = jax.jit(ng.to_jax(function)), jnp.asarray(values(3, 4))

    def scanned(x):
        return jax.lax.map(noisy, x)

    for mapped in (scanned, jax.vmap(noisy), jax.checkpoint(scanned)):
        gradient, out = prepare(jax.grad(lambda x: ((out := mapped(x)).sum(), out), has_aux=True))(x)  # noqa: B023
        assert_same_tree(jax, gradient, out / x)
        assert len(np.unique(gradient)) == 12


def test_what_it_closes_over_is_read_at_each_call(jax, jnp):
    count = ng.zeros((), "float64")

    def tick(step):
        count[...] += 1
        return count * step

    tick = ng.to_jax(tick)
    inner = jax.jit(lambda: tick(jnp.ones(())))
    twice, looped = (
        jax.jit(lambda: inner() + inner()),
        lambda step: jax.lax.map(lambda _: tick(step), jnp.ones(2)).sum(),
    )
    assert [twice().item(), twice().item(), jax.jit(looped)(1.0).item()] == [1 + 2, 3 + 4, 5 + 6]
    assert jax.grad(looped)(1.0) == 7 + 8
    alone = jax.jit(ng.to_jax(lambda: ng.random.uniform(size=())))
    assert len(np.unique(jax.grad(lambda x: jax.lax.map(lambda x: x * alone(), x).sum())(jnp.ones(3)))) == 3


def test_the_training_mode_reaches_the_callback(jax, jnp, prepare):
    with ng.autograd.train_mode():
        assert prepare(ng.to_jax(lambda x: x * ng.autograd.is_training()))(jnp.ones(())) == 1


def test_it_runs_once_and_lets_go_of_its_tapes(jax, jnp, prepare):
    calls = []
    function = ng.to_jax(lambda x: calls.append(1) or neighbours(x))
    step = prepare(jax.grad(lambda x: (function(x).sum(), function(x)), has_aux=True))
    jax.block_until_ready(step(jnp.ones(4)))
    gc.collect()
    calls.clear()
    before = len(tapes.by_number)
    for _ in range(10):
        jax.block_until_ready(step(jnp.ones(4)))
    gc.collect()
    assert (len(calls), len(tapes.by_number)) == (20, before)


def test_tapes_that_nobody_asks_for_make_room(jax, jnp, small_waiting):
    gc.collect()
    noisy, x = jax.jit(ng.to_jax(with_our_noise)), jnp.asarray(values(4))
    runs = [jax.block_until_ready(jax.vjp(noisy, x)) for _ in range(10)]
    assert len(tapes.by_number) == jax_steps._WaitingTapes.LEAST_COUNT
    for out, pullback in runs * 2:
        assert_same_tree(jax, pullback(x)[0], out)


def test_a_run_that_cannot_be_made_again_is_refused(jax, jnp):
    _, pullback = jax.vjp(jax.jit(ng.to_jax(NOISY[-1])), x := jnp.ones(4))
    pullback(x)[0].block_until_ready()
    with pytest.raises(Exception, match="gave other results"):
        pullback(x)[0].block_until_ready()
    jax.jit(ng.to_jax(ng.sin))(x)  # JAX keeps the error until a call with effects succeeds


def test_shapes_that_depend_on_data(jax, jnp):
    x = jnp.array([1.0, -2.0, 3.0])

    def positive(x):
        return x[x > 0]

    assert jax.grad(lambda x: ng.to_jax(positive)(x).sum())(x).tolist() == [1, 0, 1]
    with pytest.raises(TypeError, match=r"depend on data.*`out`"):
        jax.jit(ng.to_jax(positive))(x)
    with pytest.raises(TypeError, match=r"reads the value of an array at .*test_to_jax.*`out`"):
        jax.jit(ng.to_jax(lambda x: x if x[0] > 0 else -x))(x)
    with pytest.raises(Exception, match=r"are \[float64\[2\]\], but `out` says \[float64\[3\]\]"):
        jax.jit(ng.to_jax(positive, out=lambda x: x))(x).block_until_ready()
    assert jax.jit(ng.to_jax(positive, out=jax.ShapeDtypeStruct((2,), x.dtype)))(x).tolist() == [1, 3]


def test_errors_reach_the_caller(jax, jnp, prepare):
    take = prepare(ng.to_jax(lambda x, index: x[index]))
    with pytest.raises(Exception, match="out of bounds"):
        take(jnp.ones(3), jnp.array([5])).block_until_ready()
    assert take(jnp.ones(3), jnp.array([2])) == 1


def test_a_program_may_end_while_its_calls_are_under_way():
    source = """
        import jax, numbagrad as ng
        function, x = jax.jit(jax.grad(lambda x: ng.to_jax(ng.sin)(x @ x).sum())), jax.numpy.ones((400, 400))
        for _ in range(20):
            x = function(x)
        print("done")
    """
    assert run_python(source).strip() == "done"


@pytest.mark.parametrize("kind", ["other operands", "like operands", "one compiled function"])
def test_branches_under_vmap_keep_to_their_own_tapes(jax, jnp, prepare, kind):
    def gradients(bridge):
        f, g, cube = map(bridge, (lambda a: (a * a).sum(), lambda a, b: (a * b * b).sum(), lambda a: (a**3).sum()))
        f = jax.jit(f) if kind == "one compiled function" else f
        other = {"other operands": lambda x: g(x, x), "like operands": cube}.get(kind, lambda x: f(2 * x))
        return prepare(jax.vmap(jax.grad(lambda x: jax.lax.cond(x[0] > 0, f, other, x))))(x)

    x = jnp.array([[1.0, 2], [-3, 4], [5, 6]])
    np.testing.assert_allclose(gradients(ng.to_jax), gradients(lambda f: f))
