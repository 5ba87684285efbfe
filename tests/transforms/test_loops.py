"""`scan`, `fori_loop` and `while_loop`, against loops in Python."""

import numpy as np
import pytest
from support import (
    assert_close64,
    assert_gradients,
    assert_same,
    each_way,
    generator,
    leaf,
    linux_only,
    posix_only,
    raises_when_run,
    run_python,
)

import numbagrad as ng
from numbagrad import gluon, mxnet as mx

pytestmark = pytest.mark.every_device(share=0.3)


def normal(*shape):
    return generator(shape).normal(size=shape)


def python_loop(lower, upper, body, value):
    for i in range(lower, upper):
        value = body(i, value)
    return value


def python_scan(f, carry, xs, reverse=False):
    outputs = [None] * len(xs)
    for k in range(len(xs))[:: -1 if reverse else 1]:
        carry, outputs[k] = f(carry, xs[k])
    return carry, np.stack(outputs)


@each_way
@pytest.mark.parametrize(("length", "reverse"), [(1, False), (4, True), (40, False), (40, True)])
def test_a_recurrence(prepare, length, reverse):
    def loss(xp, scan, w, v, h, xs):
        def advance(h, x):
            h = xp.tanh(h @ w + v @ h + x @ w)
            return h, (h * x).sum()

        last, outputs = scan(advance, h, xs, reverse=reverse)
        return (last**2).sum() + (outputs * xp.arange(length)).sum()

    arrays = normal(3, 3) / 3, normal(3, 3).T / 4, normal(3), normal(length, 3)
    assert_gradients(
        lambda *given: loss(ng, ng.scan, *given), lambda *given: loss(np, python_scan, *given), *arrays, prepare=prepare
    )


@each_way
def test_carries_that_are_swapped_shared_and_passed_on(prepare):
    def loss(scan, a, b, xs):
        def advance(carry, x):
            a, b, c, _, fixed = carry
            return (b, a * x + c * fixed, b, x, fixed), a

        last, outputs = scan(advance, (a, b, a, b, b), xs)
        return sum((k + 1) * each.sum() for k, each in enumerate(last)) + (outputs**2).sum()

    arrays = normal(2), normal(2)[::-1] / 2, normal(5, 2)
    assert_gradients(lambda *x: loss(ng.scan, *x), lambda *x: loss(python_scan, *x), *arrays, prepare=prepare)


@each_way
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("shape", [(), (7,), (1, 40), (2, 3)])
@pytest.mark.parametrize("turn", [lambda x: x, np.flip], ids=["elementwise", "across elements"])
def test_long_recurrences_of_a_single_map(prepare, reverse, shape, turn):
    def advance(carry, x):
        a, b = carry
        return (0.5 * turn(b) + x, 0.75 * a - 0.125 * b), a * x

    first, xs = (np.ones(shape), np.zeros(shape)), normal(2500, *shape)
    last, outputs = prepare(lambda *given: ng.scan(advance, *given, reverse=reverse))(first, xs)
    expected_last, expected = python_scan(advance, first, xs, reverse)
    for pair in zip((*last, outputs), (*expected_last, expected), strict=True):
        assert_close64(*pair)


@each_way
def test_no_steps(prepare):
    def run(h, xs):
        return ng.scan(lambda h, x: (h * x, {"y": h.sum()}), h, xs)

    h, xs = ng.ones(2), ng.ones((0, 2))
    last, outputs = prepare(run)(h, xs)
    assert (last.tolist(), outputs["y"].shape) == ([1, 1], (0,))
    assert prepare(ng.grad(lambda h: run(h, xs)[0].sum()))(h).tolist() == [1, 1]
    assert prepare(lambda h: ng.fori_loop(3, 1, lambda i, h: h + 1, h))(h).tolist() == [1, 1]


@each_way
def test_a_python_number_as_carry_takes_the_dtype_that_it_meets(prepare):
    total, count = prepare(lambda xs: ng.scan(lambda c, x: ((c[0] + x, c[1] + 1), None), (0, 0), xs)[0])(normal(4))
    assert_close64(total, normal(4).sum())
    assert_same(count, np.int64(4))


@each_way
def test_the_index_and_numbers_in_the_carry_compute_as_pythons_do(prepare):
    def integrate(loop, cond, y, dt):
        def advance(i, carry):
            time, y = carry
            y = y + loop(0, i % 3, lambda j, total: total + y[j] / 7, 0.0) * dt + i * dt / 3 - time * y
            return cond(time < 0.3, lambda: time + dt, lambda: 0), y

        return loop(0, 20, advance, (0, y))[1]

    expected = integrate(python_loop, lambda holds, then, otherwise: then() if holds else otherwise(), normal(2), 0.1)
    run = prepare(lambda y, dt: integrate(ng.fori_loop, ng.cond, y, dt))
    assert_close64(run(ng.array(normal(2)), 0.1), expected)
    assert_same(run(ng.array(normal(2), "float32"), 0.1), expected, "float32", ulps=32)


@pytest.mark.parametrize(
    ("body", "first"),
    [
        (lambda i, c: c * 3 + (i & 1) + (1 << i), np.int32([1])),
        (lambda i, c: c * 31 + i * 60, np.uint8([200])),
        (lambda i, c: c * 2**40 ^ i, np.uint64([3])),
        (lambda i, c: c + i / 2 + (i > 0) * 0.25, np.float16([1])),
        (lambda i, c: c + np.sin(i * 0.1) + np.where(i % 2 == 0, 0.1, 0.3) + ((i > 0) + (i > 1)), np.float64([1])),
    ],
)
def test_the_index_beside_other_dtypes(body, first):
    assert_same(ng.fori_loop(0, 4, body, first), python_loop(0, 4, body, first))


def test_the_index_beside_mxnets_arrays():
    for ones in (mx.nd.ones, mx.np.ones):
        found = ng.fori_loop(0, 3, lambda i, c: (i * 0.5 + 1) * (c * (i + 0.5)), ones(1))
        assert (type(found), found.dtype, found.asnumpy().tolist()) == (type(ones(1)), np.float32, [5.625])


def test_an_index_that_does_not_fit():
    with raises_when_run(OverflowError, match="out of bounds for int32"):
        ng.fori_loop(0, 3, lambda i, c: c + i * 2**30, ng.ones(1, "int32"))


@pytest.mark.parametrize("view", [lambda c: c[:], lambda c: c.T, lambda c: c.reshape(-1)])
def test_an_output_from_a_view_that_changes_nothing(view):
    outputs = ng.scan(lambda c, x: (c + x, view(c) * 2), ng.zeros(1), ng.ones(3))[1]
    assert outputs.tolist() == [[0], [2], [4]]


def test_a_write_to_a_picked_row_warns():
    def advance(i, c):
        c[i][0] = 0
        return c

    with pytest.warns(RuntimeWarning, match="is a copy"):
        ng.fori_loop(0, 2, advance, ng.ones((2, 2)))


@each_way
def test_a_checkpointed_body_that_writes_to_strided_rows(prepare):
    def advance(total, row):
        before = ng.sin(row).sum()
        row *= 0.5
        return total + before + ng.sin(row).sum(), None

    def loss(x):
        return ng.scan(ng.checkpoint(advance), 0.0, (x * 1).T)[0]

    x = normal(3, 4)
    assert_gradients(loss, lambda x: (np.sin(x) + np.sin(x / 2)).sum(), x, prepare=prepare)
    assert_close64(prepare(ng.grad(lambda x: ng.grad(loss)(x).sum()))(x), -np.sin(x) - np.sin(x / 2) / 4)


def test_the_body_is_traced_once_and_sizes_do_not_add_operators(capsys):
    calls = []

    def advance(h, x):
        calls.append(x.shape)
        return ng.sin(h + x), h

    gradient = ng.jit(ng.grad(lambda xs: ng.scan(advance, ng.zeros(2), xs)[1].sum()), strict=True)
    gradient(ng.ones((3000, 2)))
    assert calls == [(2,)]
    gradient.explain(ng.ones((3000, 2)))
    assert len(capsys.readouterr().out.splitlines()) < 400


@pytest.mark.parametrize(
    ("run", "error", "message"),
    [
        (lambda: ng.scan(lambda c, x: (c, x), 0), ValueError, "give xs or length"),
        (lambda: ng.scan(lambda c, x: (c, x), 0, ng.ones(2), length=3), ValueError, r"one size, but are \[3, 2\]"),
        (lambda: ng.scan(lambda c, x: (c, x), 0, ng.ones(())), ValueError, "needs an axis"),
        (lambda: ng.scan(lambda c, x: c, 0, ng.ones(2)), TypeError, "must return a pair"),
        (lambda: ng.scan(lambda c, x: ([c], x), ng.ones(1), ng.ones(2)), TypeError, "nested as the first"),
        (lambda: ng.scan(lambda c, x: (c + x, x), ng.ones(1), ng.ones((2, 3))), TypeError, r"out as float32\[3\]"),
        (lambda: ng.scan(lambda c, x: (c, "x"), 0, ng.ones(2)), TypeError, "got str"),
        (lambda: ng.fori_loop(0, ng.array(2.0), lambda i, c: c, 0), TypeError, "bounds must be integers"),
        (lambda: ng.while_loop(lambda c: c < 1, lambda c: c + 1, ng.zeros(2)), TypeError, "must be one value"),
    ],
)
def test_errors(run, error, message):
    with pytest.raises(error, match=message):
        run()


def test_a_body_that_reads_values_runs_in_python():
    with pytest.warns(RuntimeWarning, match=r"scan runs its function step by step.*test_loops\.py"):
        last, _ = ng.scan(lambda c, x: (c + x if x > 0 else c, None), 0.0, ng.array([1.0, -5, 2]))
    assert last == 3


@each_way
def test_an_index_picks_rows_and_slices_to_read_and_write(prepare):
    def loss(xp, loop, signal, taps):
        def advance(i, out):
            out[i] = (signal[2 * i : 2 * i + 3] * taps).sum() + out[i - 1] * signal[-1 - i]
            out[i : i + 2] += taps[:2]
            return out

        return (loop(0, 4, advance, xp.zeros_like(signal[:5])) ** 2).sum()

    arrays = normal(9), normal(3)
    assert_gradients(
        lambda *x: loss(ng, ng.fori_loop, *x), lambda *x: loss(np, python_loop, *x), *arrays, prepare=prepare
    )


@pytest.mark.parametrize("pick", [lambda x, i: x[i], lambda x, i: x[i : i + 2].sum()])
def test_an_index_beyond_the_end(pick):
    with raises_when_run(IndexError):
        ng.fori_loop(0, 4, lambda i, total: total + pick(ng.ones(3), i), 0.0)


def test_writes_in_a_body_reach_captured_arrays_but_not_the_first_carry():
    log, first = ng.zeros(3), ng.ones(2)

    def advance(i, carry):
        carry *= 2
        log[i] = carry[0]
        return carry

    assert ng.fori_loop(0, 3, advance, first).tolist() == [8, 8]
    assert (log.tolist(), first.tolist()) == ([2, 4, 8], [1, 1])


def root(xp, loop, a):
    return loop(lambda x: abs(xp.real(x * x - a)) > 1e-3, lambda x: (x + a / x) / 2, a)


def python_while(holds, body, value):
    while holds(value):
        value = body(value)
    return value


def test_one_trace_of_a_while_loop_has_gradients_for_any_count():
    compiled = ng.jit(ng.grad(lambda a: root(ng, ng.while_loop, a)), strict=True)
    for a in map(np.float64, (1, 2, 1e6)):
        assert_gradients(lambda a: root(ng, ng.while_loop, a), lambda a: root(np, python_while, a), a)
        assert_close64(compiled(a), root(np, python_while, a + 1e-30j).imag * 1e30)


@each_way
def test_each_example_takes_its_own_number_of_steps(prepare):
    def power(x, n):
        return ng.fori_loop(0, n, lambda _, y: y * x, ng.ones_like(x))

    x, n = np.array([2.0, 3, 1e200, 0.5]), np.array([0, 4, 1, 7])
    assert_close64(prepare(ng.vmap(power))(x, n), x**n)
    assert_close64(prepare(ng.vmap(ng.grad(power)))(x, n), n * x ** (n - 1.0))
    assert_close64(prepare(ng.grad(lambda x: ng.vmap(power)(x, n).sum()))(x), n * x ** (n - 1.0))
    assert_close64(prepare(ng.grad(ng.grad(power)))(x[1], ng.array(4)), 12 * 3**2)


def test_under_record():
    x = leaf(np.array([2.0, 3.0]))
    with ng.autograd.record():
        y = ng.jit(lambda x: ng.scan(lambda c, _: (c * x, None), x, length=2)[0], strict=True)(x)
        z = ng.while_loop(lambda y: y[0] < 20, lambda y: y * x, y)
    z.backward()
    assert_close64(x.grad, 5 * np.array([2.0, 3.0]) ** 4)


def test_each_step_draws_anew_and_compiled_code_draws_the_same():
    def walk():
        return ng.scan(lambda c, _: (c, ng.random.normal(size=500)), None, length=3)[1], ng.random.normal(size=500)

    found = []
    for function in (walk, ng.jit(walk, strict=True)):
        ng.random.seed(1)
        found.append(np.vstack([each.asnumpy() for _ in range(2) for each in function()]))
    np.testing.assert_array_equal(*found)
    assert abs(np.corrcoef(found[0]) - np.eye(8)).max() < 0.2


@each_way
def test_a_checkpointed_body_repeats_its_draws(prepare):
    def total(x):
        return ng.scan(ng.checkpoint(lambda c, _: (c * ng.random.uniform(1, 2, 4), None)), x, length=3)[0].sum()

    value, gradient = prepare(ng.value_and_grad(total))(ng.ones(4))
    assert_same(gradient.sum(), value.asnumpy())


def test_half_precision_gradients_are_added_up_in_float32():
    def total(w):
        return ng.scan(lambda c, x: (c, x * w), None, ng.ones(3000, "float16"))[1].sum()

    assert_same(ng.grad(total)(ng.array(1, "float16")), np.float16(3000))


def test_training_steps_and_running_statistics_in_a_body():
    def trained(loop):
        ng.random.seed(0)
        net = gluon.nn.HybridSequential(
            gluon.nn.Dense(2, in_units=3, use_bias=False), gluon.nn.BatchNorm(in_channels=2)
        )
        net.initialize()
        trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.01, "momentum": 0.9})

        def step(_, x):
            with ng.autograd.record():
                loss = ((net(x) - x[:, :2]) ** 2).mean()
            loss.backward()
            trainer.step(1)
            return None, loss.detach()

        loop(step, ng.array(normal(4, 8, 3), "float32"))
        return [each.data().asnumpy() for each in net.collect_params().values()]

    expected = trained(lambda step, xs: [step(None, x) for x in xs])
    for found, wanted in zip(trained(lambda step, xs: ng.scan(step, None, xs)), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-6)


@linux_only
def test_a_checkpointed_body_keeps_only_its_carries():
    source = """
        import resource, numbagrad as ng
        wide = ng.linspace(0, 1, 250_000)
        advance = ng.checkpoint(lambda c, _: (ng.sin(ng.sin(c * wide) * c).mean() + 0.5, None))
        gradient = lambda n: ng.jit(ng.grad(lambda c: ng.scan(advance, c, length=n)[0]))(ng.ones(()))
        gradient(10)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        gradient(400)
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
    """
    assert int(run_python(source)) < 100_000  # kB. Each stack of activations would take 400 MB


@posix_only
def test_a_signal_ends_an_endless_loop():
    source = """
        import signal, numbagrad as ng
        count = ng.jit(lambda step: ng.while_loop(lambda x: x < 5, lambda x: x + step, 0.0), strict=True)
        count(ng.ones(()))
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        try:
            count(ng.zeros(()))
        except KeyboardInterrupt:
            print(count(ng.ones(())).item())
    """
    assert run_python(source) == "5.0"


@each_way
def test_second_derivatives_of_a_checkpointed_body_with_a_while_loop(prepare):
    def loss(scan, loop, checkpoint, x):
        def advance(c, _):
            return loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, ng.sin(s[2] + c), s[1]), (0, c, c))[1] * x, None

        return ng.sin(scan(checkpoint(advance), x, x)[0]).sum()

    def product(*spelling):
        return lambda x: ng.jvp(ng.grad(lambda x: loss(*spelling, x)), (x,), (x,))[1]

    x = ng.array(normal(2))
    expected = product(lambda f, c, _: f(f(c, 0)[0], 0), python_while, lambda f: f)(x)
    assert_close64(prepare(product(ng.scan, ng.while_loop, ng.checkpoint))(x), expected.asnumpy())


@pytest.mark.parametrize("jacobian", [ng.jacfwd, ng.jacrev])
def test_compiled_jacobians_of_a_while_loop(jacobian):
    def power(x):
        return ng.while_loop(lambda y: y[0] < 20, lambda y: y * x, x)

    first = ng.jit(jacobian(power), strict=True)
    second = ng.jit(jacobian(ng.grad(lambda x: power(x).sum())), strict=True)
    for x, n in ((np.array([2.0, 1.5]), 5), (np.array([5.0, 1.5]), 2)):
        assert_close64(first(x), np.diag(n * x ** (n - 1)))
        assert_close64(second(x), np.diag(n * (n - 1) * x ** (n - 2)))


@pytest.mark.every_device(share=1)
@each_way
def test_loops_and_branches_that_only_write(prepare):
    def fill(xs, total):
        def add(row):
            total[...] += row

        ng.scan(lambda _, row: (None, add(row)), None, xs)
        ng.fori_loop(0, 2, lambda i, _: add(xs[i]), None)
        ng.cond(xs[0, 0] > 0, lambda: add(100), lambda: add(-100))

    total = ng.zeros(2)
    prepare(fill)(ng.array([[1.0, 2], [3, 4], [5, 6]]), total)
    assert total.tolist() == [113, 118]
