"""Reverse mode through functions of arrays: what it takes, what it refuses, and what it costs in runs and memory."""

import ctypes
import heapq
import math
import re
import signal
import subprocess
import sys
import textwrap
from collections import namedtuple

import numba
import numpy as np
import pytest
from numba import float64, njit, objmode, prange, stencil
from numba.experimental import jitclass
from numba.extending import get_cython_function_address, overload
from numba.typed import Dict, List
from scipy.optimize import rosen_hess
from support import assert_close64, each_way, run_python

import numbagrad as ng

X = np.array([0.31, 1.72, -0.93, 2.44])


def differences(function, x, *others, step=1e-3):
    """Central, and of the fourth order."""

    def slope(unit):
        near, far = (function(x + h * unit, *others) - function(x - h * unit, *others) for h in (step, 2 * step))
        return (8 * near - far) / (12 * step)

    return np.array([slope(unit.reshape(x.shape)) for unit in np.eye(x.size)]).reshape(x.shape)


def check(function, x, *others, **options):
    plain, ours = function if hasattr(function, "py_func") else njit(function), ng.differentiable(function, **options)
    value, gradient = ng.value_and_grad(ours)(x, *others)
    want = differences(plain, x, *others)
    np.testing.assert_allclose(value.item(), plain(x.copy(), *others), rtol=1e-13)
    np.testing.assert_allclose(gradient.asnumpy(), want, rtol=1e-7, atol=1e-9)
    direction = np.cos(np.arange(x.size)).reshape(x.shape)
    tangent = ng.jvp(ours, (x, *others), (direction, *[None] * len(others)))[1]
    np.testing.assert_allclose(tangent.item(), (gradient.asnumpy() * direction).sum(), rtol=1e-11, atol=1e-13)


PARTICLE = np.dtype([("tag", "i2"), ("mass", "f8"), ("place", "f8", (2,))])
J0 = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double, ctypes.c_int)(
    get_cython_function_address("scipy.special.cython_special", "j0")
)


def squares(x, out):
    raise NotImplementedError


@overload(squares)
def _squares(x, out):
    def implementation(x, out):
        out[:] = x**2
        return 0

    return implementation


@stencil(cval=1.0)
def blur(a, weight):
    return a[-1] * a[1] + weight * a[0]


def overlapping_update(x):
    y = x.copy()
    y[1:] *= y[:-1]
    y[:-1] = y[1:]
    return y.sum()


def mask_that_is_a_view_of_its_target(x):
    chosen, y = np.arange(len(x)) == 1, np.outer(x, x)
    chosen[1:][chosen[:-1]] = True
    y[chosen] = x[0]
    return y.sum()


def rounding_in_place(x):
    y, store = x.copy(), np.empty(4)
    np.round(y, 1, y)
    np.add(np.ones(4), np.ones(4), store)[0] *= x[0]
    return y[0] * x[1] + store[0]


def records(x):
    particles = np.zeros(2, PARTICLE)
    particles.mass[0], particles["mass"][1] = x[0], x[1]
    particles[0].place[:] = x[2:]
    particles[1] = particles[0]
    particles[1].mass *= x[1]
    return particles[1]["mass"] * particles.place[1, 1] ** 2


def containers(x):
    items, table, pairs = List([x[0], x[1]]), Dict.empty(numba.int64, float64), dict([(0, x[2]), (1, x[3])])  # noqa: C406
    plain = [0.0]
    plain.remove(0.0)
    for k, pair in enumerate(enumerate(x)):
        table[k] = pair[1] * items[k % 2]
        plain.insert(0, np.array(pair)[0] + pair[1] ** 2)
    return sum(plain) * plain[1] + table[2] * pairs[1] + items.pop()


def comprehensions(x):
    squares, seen = {k: x[k] ** 2 for k in range(3)}, set()
    for value in x:
        seen.add(int(value))
    return squares[2] * len(seen)


@njit(fastmath=True)
def summed_in_any_order(x):
    total = 0.0
    for k in range(100):
        total -= x[k % 4] ** 3
    return total


def iterators_that_several_loops_share(x):
    items, numbered, total = iter(x), enumerate(x, 1), 0.0
    for a, b in zip(items, items):  # noqa: B905 (Numba's zip has no `strict`)
        total += a * b * b
    for _ in range(3):
        for k, value in numbered:
            total = total * value + k
            if k % 2 == 0:
                break
    return total


def overloaded(x):
    out = np.zeros(4)
    squares(x, out)
    return out[1] * out[2]


def stencilled(x):
    return (blur(x, x[0]) * x).sum()


def foreign_calls_on_constants(x):
    with objmode(factor="float64"):
        factor = float(math.comb(5, 2))
    return x[0] * x[1] * J0(0.5, 0) * factor


def largest_by_a_condition_of_conditions(x):
    best, is_largest = 0.0, x[0] > 0
    for value in x * x[::-1] + x:
        if value > best if is_largest else value < best:
            best = value
    return best


def table_that_is_filled_in_order(x):
    table = np.zeros((5, 5))
    for i, j in np.ndindex(4, 4):
        table[i + 1, j + 1] = math.sin(table[i, j + 1] * table[i + 1, j] + x[i] * x[j])
    return sum([value * (index[0] - 1) for index, value in np.ndenumerate(table)])


@pytest.mark.parametrize(
    "function",
    [
        overlapping_update,
        mask_that_is_a_view_of_its_target,
        rounding_in_place,
        records,
        containers,
        comprehensions,
        summed_in_any_order,
        iterators_that_several_loops_share,
        overloaded,
        stencilled,
        foreign_calls_on_constants,
        largest_by_a_condition_of_conditions,
        table_that_is_filled_in_order,
    ],
)
@pytest.mark.sampled(4)
def test_value_and_gradient_are_numbas(function):
    check(function, X)


@pytest.mark.parametrize("size", [3, 4, 700])
def test_a_stencil_whose_buffers_may_be_one(size):
    def smoothed(x, is_shared):
        now = np.sin(np.arange(size) * x[0]) * x[1]
        new = now if is_shared else now.copy()
        for _ in range(3):
            for i in range(2, size - 1):
                new[i] = 0.3 * (now[i - 2] + now[i + 1]) * x[2] + math.sin(now[i])
            now, new = new, now
        return (now * now).mean()

    for is_shared in (False, True):
        gradient = ng.grad(ours := ng.differentiable(smoothed))(X, is_shared)
        assert_close64(gradient, np.array([ng.jvp(ours, (X, is_shared), (e, None))[1].item() for e in np.eye(4)]))


@jitclass([("scale", float64)])
class Settings:
    def __init__(self, scale):
        self.scale = scale


def in_a_heap(x):
    events = [1.0, x[0]]
    return heapq.heappop(events) * x[1]


def in_a_set(x):
    return sum(set(x))


def in_a_jitclass(x):
    return Settings(x[0]).scale


def through_a_foreign_call(x):
    return J0(x[0], 0)


def through_python(x):
    with objmode(y="float64"):
        y = float(x[0])
    return y


def through_a_pointer(x):
    return numba.carray(x.ctypes, 4)[0]


def by_next(x):
    items = iter(x)
    return next(items) * next(items)


@pytest.mark.parametrize(
    "function", [in_a_heap, in_a_set, in_a_jitclass, through_a_foreign_call, through_python, through_a_pointer, by_next]
)
def test_what_is_not_known_to_be_harmless_is_refused(function):
    with pytest.raises(TypeError, match=r"test_reverse_mode.py:\d+ \(`.*`\)\nWrite that line"):
        ng.grad(ng.differentiable(function))(X)


def test_arguments_that_are_data():
    def scaled(x, traces, particles, settings):
        return x[0] * traces[0][500] + x[1] * particles[1].mass * settings.scale

    both, particles = ng.value_and_grad(ng.differentiable(scaled)), np.ones(2, PARTICLE)
    for height in (1.0, 7.0):
        trace = np.where(np.arange(2000) == 500, height, 0)
        value, gradient = both(np.ones(2), List([trace]), particles, Settings(height))
        assert (value.item(), gradient.tolist()) == (2 * height, [height, height])


def test_integers_keep_their_width_and_results_their_dtype():
    def stepped(x, state):
        for _ in range(3):
            state[0] = state[0] * 1664525 + 1013904223
        return x[0] * state[0], state

    value, state = ng.differentiable(stepped, in_place=False)(np.ones(1), np.ones(1, np.uint32))
    assert (value.item(), state.dtype) == (njit(stepped)(np.ones(1), np.ones(1, np.uint32))[0], "int64")


@pytest.mark.parametrize("wrap", [ng.elementwise, ng.differentiable])
def test_python_floats_keep_their_digits(wrap):
    function = wrap(lambda date: (date - 2459000.0) ** 2)
    value, gradient = ng.value_and_grad(function)(2459000.1)
    assert (value.dtype, gradient.dtype) == ("float32", "float32")
    np.testing.assert_allclose([value.item(), gradient.item(), function([2459000.1]).item()], [0.01, 0.2, 0.01], 1e-6)


@pytest.mark.every_device
@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (lambda x: (np.float64(x) + 1e8) - 1e8, [np.float32([1.5, 3.25])]),
        (lambda x: x - np.float32(x), [np.array([0.1, 1e8 + 1])]),
        (lambda x: x * 1.380649e-23**2 * 1e23 * 1e23, [np.float32([1, 2])]),
        (lambda x, n: x * int(n / 10 - 12345670), [np.float32([1]), np.array([123456789])]),
        (lambda x, t: x * math.sin(2 * math.pi * t / 86400), [np.float32([1]), np.array([1700000060])]),
        (lambda h, limit: (h > 0) + (h < limit), [np.uint64([2**63 + 5, 5]), np.array([7, 7])]),
        (lambda a: ~a, [np.uint8([1, 200])]),
        (lambda z: np.exp2(z), [np.array([1 + 2j])]),
    ],
)
def test_a_function_of_numbers_has_numbas_value(function, arguments):
    want = [njit(function)(*row) for row in zip(*arguments, strict=True)]
    np.testing.assert_allclose(ng.elementwise(function)(*arguments).asnumpy(), want, rtol=1e-6)


@pytest.mark.every_device
def test_a_function_of_many_numbers():
    def potential(a, b, c, d, e, f):
        if a <= 0:
            raise ValueError("not positive")
        inner = math.log(b) * c if b > 0 else c * d
        return math.exp(-a * inner) * math.sqrt(d * d + e * e) / (1 + f * f)

    point, function = (
        np.array([[0.5, 0.7], [1.5, -1], [2, 3], [0.3, 0.1], [1, 2], [-1, 0.5]]),
        ng.elementwise(potential),
    )
    gradients = ng.grad(lambda *xs: function(*xs).sum(), range(6))(*point)
    want = [differences(lambda x: potential(*x), each) for each in point.T]
    np.testing.assert_allclose([each.asnumpy() for each in gradients], np.transpose(want), rtol=1e-8, atol=1e-11)
    with pytest.raises(ValueError, match="not positive"):
        ng.grad(lambda *xs: function(*xs).sum(), range(6))(*-point)[0].asnumpy()


def test_code_that_is_only_valid_in_float32():
    gradient = ng.grad(ng.differentiable(lambda x: np.dot(x, np.arange(2, dtype=np.float32))))(np.ones(2, np.float32))
    assert (gradient.tolist(), gradient.dtype) == ([0, 1], "float32")


Parts = namedtuple("Parts", "first second")


def test_optional_results():
    parts = ng.differentiable(lambda x, both: Parts(x[0] ** 2, x * x if both else None))
    assert parts(X, False).second is None
    assert_close64(ng.grad(lambda x: parts(x, True).second.sum() + parts(x, False).first)(X), 2 * X * [2, 1, 1, 1])


runs = []


def counted(x, t):
    with objmode():
        runs.append(1)
    return x[0] * np.exp(-x[1] * t) + x[2] ** 2


def test_the_number_of_runs():
    function, t = ng.differentiable(counted), np.linspace(0, 1, 500)
    runs.clear()
    want = np.stack([np.exp(-X[1] * t), -t * X[0] * np.exp(-X[1] * t), 2 * X[2] + 0 * t], 1)
    assert_close64(ng.jacobian(function)(X[:3], t), want)
    assert len(runs) == 1 + 3
    assert_close64(ng.jvp(function, (X[:3], t), (np.ones(3), None))[1], want.sum(1))
    assert len(runs) == 4 + 1
    assert_close64(ng.grad(lambda t: function(X, t).sum())(t), -X[1] * X[0] * np.exp(-X[1] * t))
    assert len(runs) == 5 + 1


@pytest.mark.parametrize("megabytes", [512, 0])
def test_unseeded_draws_are_the_same_for_every_derivative(megabytes):
    def walk(x):
        total = 0.0
        for _ in range(5):
            total += x[0] ** 3 * np.random.exponential(x[1])
        return total

    function, x = ng.differentiable(walk, tape_megabytes=megabytes), ng.array([2.0, 3.0], "float64")
    x.attach_grad()
    with ng.autograd.record():
        value = function(x)
        (gradient,) = ng.autograd.grad(value, [x], create_graph=True, retain_graph=True)
        first = gradient[0]
    first.backward()
    assert_close64(gradient, value.item() * np.array([3 / 2, 1 / 3]))
    assert_close64(x.grad, value.item() * np.array([6 / 4, 1 / 2]))
    assert function(x).item() != value.item()


def test_what_would_draw_anew_says_so():
    def noisy(x):
        return x * x * np.random.random()

    with pytest.raises(RuntimeError, match="seed them"):
        ng.grad(ng.differentiable(noisy, check=True))(X[0])
    with pytest.raises(RuntimeError, match="seed them"):
        ng.grad(ng.grad(ng.elementwise(noisy)))(X[0])


def test_a_generator_moves_on_once():
    def drawn(x, generator):
        return generator.normal(x[0], x[1], 3)

    ours, theirs = np.random.default_rng(1), np.random.default_rng(1)
    result, pullback = ng.vjp(lambda x: ng.differentiable(drawn)(x, ours), X[:2])
    draws = theirs.standard_normal(3)
    assert_close64(result, X[0] + X[1] * draws)
    for k in range(3):
        assert_close64(pullback(np.eye(3)[k])[0], np.array([1, draws[k]]))
    ng.grad(lambda x: ng.differentiable(lambda x, a, b: x * a.normal() * b.normal())(x, ours, ours))(1.0)
    theirs.standard_normal(2)
    assert ours.random() == theirs.random()


@njit(parallel=True)
def parallel_steps(x, neighbours):
    now, new, total = np.sin(np.arange(200) * 0.1) * x[0], np.zeros(200), 0.0
    for _ in range(3):
        for i in prange(1, 199):
            new[i] = math.tanh(now[i - 1] * now[i + 1] + x[1])
        now, new = new, now
    for i in prange(200):
        own = np.empty(neighbours.shape[1])
        for k in range(len(own)):
            own[k] = now[neighbours[i, k]] * x[2]
        total += (own * own).sum() * x[3]
    return total


@pytest.mark.parametrize("megabytes", [512, 0])
def test_prange_gives_the_same_on_any_number_of_threads(megabytes):
    neighbours, earlier = np.random.default_rng(0).integers(0, 200, (200, 50)), ng.get_num_threads()
    both, found = ng.value_and_grad(ng.differentiable(parallel_steps, tape_megabytes=megabytes)), []
    try:
        for threads in (1, 2, 5):
            ng.set_num_threads(threads)
            found += [[each.tolist() for each in both(X, neighbours)] for _ in range(5)]
    finally:
        ng.set_num_threads(earlier)
    assert all(each == found[0] for each in found)
    np.testing.assert_allclose(found[0][1], differences(njit(parallel_steps.py_func), X, neighbours), rtol=1e-8)


@njit(parallel=True)
def dilated(x):
    total = 0.0
    for i in prange(8):
        for _ in range(20_000):
            for j in range(8):
                total += x[j::2][i] ** 2
    return total


@njit(parallel=True)
def from_both_ends(x):
    total, row = 0.0, x.reshape(1, 24)
    for i in prange(-1, 1):
        for r in range(480_000):
            total += row[i, r % 24] ** 2
    return total


@pytest.mark.parametrize(
    ("function", "counts"),
    [(dilated, np.bincount(np.add.outer(2 * np.arange(8), np.arange(8)).ravel(), minlength=24)), (from_both_ends, 2)],
)
def test_iterations_that_only_seem_to_read_apart(function, counts):
    gradient = ng.grad(ng.differentiable(function))
    assert all((gradient(np.ones(24)).asnumpy() == 40_000 * counts).all() for _ in range(10))


def test_an_error_within_a_prange_reaches_the_caller():
    with pytest.raises(IndexError, match=re.escape("now[neighbours[i, k]]")):
        ng.differentiable(parallel_steps)(X, np.arange(200 * 50).reshape(200, 50) // 49)


STEPPER = """
    import resource, sys, numpy as np, numbagrad as ng

    def stepper(x, shots, steps):
        total = 0.0
        for _ in range(shots):
            u = x.copy()
            for _ in range(steps):
                u = u * u / u
            total += u.sum()
        return total
"""


@pytest.mark.parametrize("shots", [1, 2])
@pytest.mark.sampled(1)
def test_a_long_tape_stays_within_its_budget(shots):
    source = """
    gradient = ng.grad(ng.differentiable(stepper, tape_megabytes=20))
    gradient(np.ones(1000), 1, 1)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    found = gradient(np.ones(1000), int(sys.argv[1]), 100_000).asnumpy()
    print(found.min(), found.max(), (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) >> 10)
    """
    low, high, megabytes = map(float, run_python(STEPPER + source, shots).split())
    assert low == high == shots
    assert megabytes < 100  # of 800 for each shot


def test_checkpoints_where_a_constant_table_stands_in_for_a_buffer():
    def alternating(x):
        buffer, total = x * 1, 0.0
        for t in range(4):
            either = X if t % 2 else buffer
            total += (either * either * x).sum()
            buffer[t] = np.sin(total)
        return total

    check(alternating, X / 4, tape_megabytes=0)


def test_a_tape_that_cannot_fit_is_a_memory_error():
    source = """
    import resource, numpy as np, numbagrad as ng

    def growing(x, steps):
        seen, y = [x[0]], x[0]
        for _ in range(steps):  # which changes a list, and so has no checkpoints
            y = y * y
            seen[0] = y
        return seen[0]

    gradient = ng.grad(ng.differentiable(growing, tape_megabytes=0))
    gradient(np.ones(1), 1)
    size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (size + 300_000_000,) * 2)
    try:
        gradient(np.ones(1), 10**10)
    except MemoryError as error:
        print(error, gradient(np.ones(1), 3).item())
    """
    assert run_python(source).strip() == "the tape that reverse mode needs does not fit in memory 8.0"


@pytest.mark.parametrize("loop", ["for _ in range(steps)", "for _ in prange(steps)", "while steps > 1 or y == 0"])
@pytest.mark.sampled(1)
def test_ctrl_c_is_heard(loop):
    source = f"""
    import signal, numpy as np, numbagrad as ng
    from numba import njit, prange

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored

    @njit(parallel=True)
    def endless(x, steps):
        y = 0.0
        {loop}:
            y += x[0] * 0.1
        return y

    gradient = ng.grad(ng.differentiable(endless))
    gradient(np.ones(1), 1)
    try:
        print("ready", flush=True)
        gradient(np.ones(1), 10**15)
    except KeyboardInterrupt:
        print(gradient(np.ones(1), 1).item())
    """
    with subprocess.Popen([sys.executable, "-c", textwrap.dedent(source)], stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "ready\n"
            with pytest.raises(subprocess.TimeoutExpired):
                child.wait(0.5)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=60)[0] == "0.1\n"
        finally:
            child.kill()


def test_endless_recursion_on_arrays_is_an_error():
    def deep(x, n):
        return x[0] if n == 0 else deep(x, n - 1) * x[1]

    assert ng.grad(ng.differentiable(deep))(np.ones(2), 30_000).tolist() == [1, 30_000]
    with pytest.raises(RecursionError, match="deep"):
        ng.grad(ng.differentiable(deep))(np.ones(2), -1)


@pytest.mark.nightly
def test_a_callees_own_derivative_holds_in_compiled_code():
    rounded = ng.differentiable(lambda x, k: np.rint(x * k)).defvjp(lambda g, out, x, k: (g * k * ng.cos(x), None))

    @ng.implicit(lambda y, b: y**3 + y[::-1] / 10 - b)
    @ng.differentiable
    def solved(b):
        y = np.ones_like(b)
        for _ in range(100):
            y = np.cbrt(np.rint((b - y[::-1] / 10) * 1e15) / 1e15)
        return y

    def loss(x):
        return (rounded(x, 3) * solved(x * x + 2)).sum()

    compiled = ng.differentiable(loss)
    assert_close64(ng.grad(compiled)(X), want := ng.grad(loss)(X).asnumpy())
    assert_close64(ng.jvp(compiled, (X,), (X,))[1], want @ X)


def test_a_vjp_that_cannot_be_compiled_is_refused_with_its_callers_line():
    weights = ng.ones(4)
    inner = ng.differentiable(lambda x: x + 1).defvjp(lambda g, out, x: g * weights)
    with pytest.raises(TypeError, match=r"(?s)VJP must compile too.*inner\(x\)"):
        ng.grad(ng.differentiable(lambda x: inner(x).sum()))(X)


def test_what_follows_a_result_of_known_shape_is_fused(capsys):
    def stepped(x, n):
        u = x[1:].copy()
        for _ in range(n):
            u = u + np.sin(u)
        return u, np.full((n, 2), x[0])

    function = ng.differentiable(stepped)
    compiled = ng.jit(lambda x: sum((ng.exp(2 * each + 1) * each).sum() for each in function(x, 3)), strict=True)
    compiled.explain(X)
    assert "2 kernels, 1 native calls, 1 host steps" in capsys.readouterr().out
    assert_close64(compiled(X), sum((np.exp(2 * each + 1) * each).sum() for each in stepped(X, 3)))


@each_way
def test_a_hessian(prepare):
    def rosenbrock(x):
        total = 0.0
        for i in range(len(x) - 1):
            total += 100 * (x[i + 1] - x[i] ** 2) ** 2 + (1 - x[i]) ** 2
        return total

    assert_close64(prepare(ng.hessian(ng.differentiable(rosenbrock)))(X), rosen_hess(X))
