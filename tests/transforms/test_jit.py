"""`jit`: when it traces, how it composes, and what it does with writes and with values that Python reads."""

import collections
import math
import re
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import assert_same, generator, leaf, raises_when_run, sample

import numbagrad as ng
from numbagrad import autograd
from numbagrad.transforms.jit import MAX_TRACES

pytestmark = pytest.mark.every_device(share=0.25)
strict = ng.jit(strict=True)


def counted(function):
    """`function` compiled, and a list that grows each time its Python code runs."""
    runs = []

    def counting(*arguments, **keywords):
        runs.append(None)
        return function(*arguments, **keywords)

    return strict(counting), runs


def assert_close(got, want):
    assert_same(got, want.asnumpy(), ulps=32, scale=1)


# What a trace depends on


def test_what_retraces_and_what_does_not(default_dtype):
    function, runs = counted(lambda x, scale=1, flag=None: x * scale)
    x = ng.ones((2, 3))

    def is_new(*arguments, **keywords):
        before = len(runs)
        assert_close(
            function(*arguments, **keywords),
            arguments[0] * ng.asarray((*arguments, 1)[1], arguments[0].dtype, arguments[0].device),
        )
        return len(runs) > before

    assert [is_new(x), is_new(x * 2), is_new(x, 0.5), is_new(x, 0.25)] == [True, False, True, False]
    assert [is_new(x, 1), is_new(x, 2), is_new(x, True), is_new(x, 2)] == [True, True, True, False]
    assert all(
        [is_new(x.T), is_new(x[:1]), is_new(x.astype("float16")), is_new(x.to_device("cpu:1")), is_new(x, flag=[])]
    )
    with autograd.train_mode():
        assert is_new(x)
    default_dtype("float64")
    assert is_new(x)


def test_nested_arguments_and_results():
    pair = collections.namedtuple("pair", "first second")

    @strict
    def function(tree, *, rate):
        x, y = tree["arrays"].first, tree["arrays"].second[0]
        return {"sum": x + y, "rest": (None, 3, "text", rate * 2, [x])}

    for step in range(3):
        x = ng.full(2, float(step))
        result = function({"arrays": pair(x, [np.array([1, 2])]), "unused": None}, rate=step + 0.5)
        assert result["sum"].tolist() == [step + 1, step + 2]
        assert result["rest"][:4] == (None, 3, "text", 2 * step + 1)
        assert result["rest"][4][0] is x
    with pytest.raises(TypeError, match="hashable"):
        function({1, 2}, rate=1.0)


def test_a_float_is_weak_and_exact():
    scaled = strict(lambda x, rate: x * (1 - rate) if isinstance(rate, float) else None)
    assert_same(scaled(ng.ones(1, "float16"), 0.25), [0.75], "float16")
    assert_same(scaled(ng.ones(1, "float64"), 0.1), [0.9], ulps=0)


@pytest.mark.parametrize(
    "read",
    [
        lambda r: 1 if r > 0.5 else 2,
        math.exp,
        int,
        np.float32,
        lambda r: {0.25: 3}.get(r, 4),
        lambda r: np.ones(1) * r,
        lambda r: len(f"{r}"),
        lambda r: 2**r,
    ],
)
def test_a_float_that_python_reads_gets_a_trace_per_value(read):
    function, runs = counted(lambda x, rate, other: x * read(rate) + other)
    for rate in (0.25, 1.5):
        assert_close(function(ng.ones(1), rate, 1.0), ng.ones(1) * read(rate) + 1)
    before = len(runs)
    function(ng.ones(1), 0.25, 1.0)
    assert len(runs) == before


def test_traces_are_bounded():
    function, runs = counted(lambda x: x + 1)

    def call_with_many_sizes():
        for size in range(2, 2 + 3 * MAX_TRACES):
            function(ng.ones(size))
            function(ng.ones(1))

    with pytest.warns(RuntimeWarning, match="more often than it can keep traces"):
        call_with_many_sizes()
    assert len(function._traces) == MAX_TRACES
    assert len(runs) == 3 * MAX_TRACES + 1  # the one in steady use was never dropped


def test_a_method():
    class Scale:
        def __init__(self, factor):
            self.factor = ng.array(factor)

        @strict
        def __call__(self, x):
            return x * self.factor

    assert [Scale(factor)(ng.ones(())).item() for factor in (2.0, 3.0)] == [2, 3]


def test_threads_share_a_compiled_function():
    function = strict(lambda x: (ng.nn.relu(x @ x) @ x).mean())
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda k: {function(ng.full((64, 64), float(k))).item() for _ in range(50)}, range(8))
    assert list(results) == [{64 * 64 * k**3} for k in range(8)]


# Composition


def model(w, x):
    return ng.nn.log_softmax(ng.tanh(x @ w) * x[:, :1])[:, 0].sum()


def data():
    return [ng.asarray(sample(generator(k), shape, "float64")) for k, shape in enumerate([(3, 4), (5, 3)])]


def curvature(gradient):
    return lambda w, x: (gradient(w, x) ** 2).sum()


def test_first_derivatives_in_every_order():
    want = ng.grad(model)(*data())
    for function in (
        strict(ng.grad(model)),
        ng.grad(strict(model)),
        strict(ng.grad(strict(model))),
        ng.grad(strict(strict(model))),
    ):
        for _ in range(2):
            assert_close(function(*data()), want)


def test_higher_derivatives_in_every_order():
    want = ng.grad(curvature(ng.grad(model)))(*data())
    for inner in (ng.grad(strict(model)), strict(ng.grad(model))):
        assert_close(ng.grad(curvature(inner))(*data()), want)
        assert_close(strict(ng.grad(curvature(inner)))(*data()), want)
    assert ng.gradcheck(strict(model), *data(), order=3)


def test_under_record_with_captured_parameters():
    w, x = data()
    want = ng.grad(model, (0, 1))(w, x)
    function, runs = counted(lambda x: model(w, x))
    function(x)
    for _ in range(2):
        w.attach_grad()
        x.attach_grad("add")
        for _ in range(2):
            with autograd.record():
                y = function(x * 1) * 2
            y.backward()
        assert_close(w.grad, want[0] * 2)
        assert_close(x.grad, want[1] * 4)
    assert len(runs) == 3


def test_outputs_are_as_independent_as_eager_ones():
    a, b = leaf([2.0]), leaf([3.0])
    b.grad[0] = 7
    with autograd.record():
        first, second, same, again = strict(lambda a, b: (a * a, y := ng.exp(b), a, y))(a, b)
    first.backward()
    assert (a.grad.item(), b.grad.item()) == (4, 7)
    autograd.backward([second, same, again])
    assert_close(b.grad, 2 * ng.exp(b))
    assert a.grad.item() == 1
    with pytest.raises(RuntimeError, match="retain_graph"):
        first.backward()


def test_later_calls_overwrite_neither_results_nor_what_backward_needs():
    gate = strict(lambda x: ng.tanh(2 * x) * x)
    a, b = leaf([0.5, -1.0]), leaf([1.5, 0.75])
    with autograd.record():
        first, second = gate(a), gate(b)
        gate(a + 4)
        total = first * second
    gate(b * 9)
    total.backward()
    assert_close(first, ng.tanh(2 * a) * a)
    assert_close(a.grad, ng.grad(lambda a: (ng.tanh(2 * a) * a * second.detach()).sum())(a.detach()))


def test_overwriting_a_residual_is_an_error():
    w, x = leaf([1.0]), ng.array([2.0])
    function = strict(lambda x: (w * x, w + 1))
    for _ in range(2):
        with autograd.record():
            product, total = function(x)
        x += 1
        total.backward()
        with pytest.raises(RuntimeError, match="overwritten"):
            product.backward()


def test_record_and_backward_inside():
    def step(w, x):
        with autograd.record():
            loss = model(w, x)
        loss.backward()
        w -= 0.1 * w.grad
        return loss

    (eager, x), (passed, _), (captured, _) = data(), data(), data()
    for w in (eager, passed, captured):
        w.attach_grad()
    with_argument, with_closure = strict(step), strict(lambda x: step(captured, x))
    for _ in range(3):
        want = step(eager, x)
        for loss, w in ((with_argument(passed, x), passed), (with_closure(x), captured)):
            assert_close(loss, want)
            assert_close(w, eager)
            assert_close(w.grad, eager.grad)


def test_record_inside_and_backward_outside():
    @strict
    def square(x):
        with autograd.record():
            return x * x

    x = leaf([3.0])
    square(x).backward()
    assert x.grad.item() == 6


# Sizes that depend on data

DYNAMIC = {
    "sum": lambda x, keep: (x[keep] ** 2).sum(),
    "mean": lambda x, keep: ng.where(keep.any(), x[keep].mean(0), 0).sum() * x[0, 0],
    "result": lambda x, keep: ng.tanh(x[keep] @ x.T) + x[keep][:, :1],
    "rows": lambda x, keep: ng.nn.softmax(x[keep]).T.reshape(-1)[::2],
    "mask of both axes": lambda x, keep: x[(x > 0) & keep[:, None]] * 2,
    "nonzero": lambda x, keep: x[ng.nonzero(keep)[0], 1] * ng.arange(x[keep].shape[0]),
    "count": lambda x, keep: x / (1 + x[keep].shape[0]),
    "two counts": lambda x, keep: ng.concat([x[keep], x[~keep] * 2, x[keep][:2]]),
    "broadcast of a count of one": lambda x, keep: x[keep] * x[ng.arange(6) == 2],
    "unique": lambda x, keep: ng.unique(x[keep] // 1 + x[keep] * 0) * 2,
}


@pytest.mark.parametrize("function", DYNAMIC.values(), ids=DYNAMIC)
def test_a_different_count_on_each_call(function):
    def value_and_gradient(function):
        def both(x, keep):
            out, pullback = ng.vjp(lambda x: function(x, keep), x)
            return out, pullback(out + 1)[0]

        return both

    x = ng.asarray(sample(generator("dynamic"), (6, 3), "float64"))
    inside, inside_runs = counted(value_and_gradient(function))
    forward, forward_runs = counted(function)
    for count in (3, 0, 6, 1, 3):
        keep = ng.asarray(generator(count).permutation(6) < count)
        want = value_and_gradient(function)(x, keep)
        for got in (inside(x, keep), value_and_gradient(forward)(x, keep)):
            assert_close(got[0], want[0])
            assert_close(got[1], want[1])
    assert len(inside_runs) == len(forward_runs) == 1


def test_a_selection_of_one_element_can_be_assigned_to_one_element():
    def function(x, keep):
        x[0] = x[keep]
        return x

    compiled = strict(function)
    assert compiled(ng.arange(3.0), ng.array([False, False, True])).tolist() == [2, 1, 2]
    with pytest.raises(ValueError, match="shape"):
        compiled(ng.arange(3.0), ng.array([False, True, True]))


def test_writes_through_masks_and_to_selections():
    def function(x, keep):
        picked = x[keep]
        picked *= 2
        picked[:1] += 1
        x[keep] = picked
        x[: picked.shape[0]] += x[::-1][: picked.shape[0]]
        return x * 1, picked.shape[0]

    compiled = strict(function)
    for limit in (2, 0, 5):
        (a, b), keep = (ng.arange(5.0), ng.arange(5.0)), ng.arange(5) < limit
        (got, count), (want, _) = compiled(a, keep), function(b, keep)
        assert got.tolist() == want.tolist() == a.tolist()
        assert count == limit


def test_counts_that_do_not_match_are_an_error_when_it_runs():
    function = strict(lambda x: x[x > 0] + x[x < 0])
    assert function(ng.array([1.0, 2, -3, -4, 0])).tolist() == [-2, -2]
    with pytest.raises(ValueError, match="broadcast"):
        function(ng.array([1.0, 2, -3, -4, 5]))


# Writes, captures and random numbers


def test_an_optimizer_step_writes_in_program_order():
    def make_step(velocity):
        def step(w, gradient, rate):
            before = w * 1
            velocity[...] = 0.9 * velocity + gradient
            w -= rate * velocity
            w[1:] += w[:-1]
            return before, w + velocity

        return step

    eager, (compiled, runs) = make_step(ng.zeros(40)), counted(make_step(ng.zeros(40)))
    w_eager, w_compiled, gradient = ng.ones(40), ng.ones(40), ng.arange(40.0)
    for rate in (0.1, 0.2, 0.3):
        for got, want in zip(compiled(w_compiled, gradient, rate), eager(w_eager, gradient, rate), strict=True):
            assert_close(got, want)
        assert_close(w_compiled, w_eager)
    assert len(runs) == 1


def test_captured_contents_are_read_at_each_call():
    ours, numpys = ng.array([1.0]), np.array([10.0], "float32")
    function = strict(lambda: ours * 2 + numpys)
    assert function().item() == 12
    ours += 1
    numpys += 10
    assert function().item() == 24


def test_arguments_that_overlap(device):
    @strict
    def function(a, b):
        a += 1
        return b * 2

    x, y = ng.zeros(4), ng.zeros(4)
    assert function(x[:2], y[:2]).tolist() == [0, 0]
    assert function(x[:2], x[1:3]).tolist() == [4, 0]
    assert function(x[:2], x[2:]).tolist() == [0, 0]
    lender = np.asarray(y) if device == "cpu" else y  # NumPy gets only a copy from a GPU
    assert function(y, ng.from_dlpack(lender)).tolist() == [2] * 4


def test_a_compiled_write_is_noticed_by_backward():
    w, x = leaf([1.0]), ng.array([2.0])
    bump = strict(lambda x: x.__iadd__(1))
    bump(x)
    with autograd.record():
        y = w * x
    bump(x)
    with pytest.raises(RuntimeError, match="overwritten"):
        y.backward()


def test_each_call_makes_its_own_arrays():
    @strict
    def function(x):
        total = ng.array([1.0, 2.0])
        total += x
        return total, ng.zeros(2), ng.array([5.0]), ng.asarray(np.zeros(1)), x + 1, x + 1

    for _ in range(2):
        results = function(ng.ones(2))
        for result, want in zip(results, ([2, 3], [0, 0], [5], [0], [2, 2], [2, 2]), strict=True):
            assert result.tolist() == want
            result += 100


def test_a_returned_view_is_a_view():
    x = ng.zeros((2, 2))
    strict(lambda x: x.T[0])(x)[1] = 5
    assert x.tolist() == [[0, 0], [5, 0]]


def test_a_bad_index_stops_later_writes_but_not_earlier_ones(device):
    @strict
    def function(before, after, index):
        before += 1
        picked = before[index]
        after += before
        return picked

    before, after = ng.zeros(3), ng.zeros(3)
    with raises_when_run(IndexError, match="index 7 is out of bounds"):
        function(before, after, ng.array([7]))
    assert before.tolist() == [1, 1, 1]
    assert after.tolist() == [0 if device == "cpu" else 1] * 3  # a GPU runs all that was queued


def test_random_operators_draw_what_they_would_eagerly(capsys):
    def function(x):
        ng.random.uniform(size=2)  # unused, and still a draw
        return x + ng.random.normal(size=3) - ng.random.normal(size=3)

    compiled, x = strict(function), ng.zeros(3)
    ng.random.seed(1)
    want = [function(x).tolist() for _ in range(3)]
    ng.random.seed(1)
    compiled.explain(x)
    assert [compiled(x).tolist() for _ in range(3)] == want
    assert len({value for values in want for value in values}) == 9


def test_tracing_writes_nothing(capsys):
    x, w = ng.zeros(2), leaf([1.0, 1.0])
    with autograd.record():
        y = w * x
    strict(lambda x: x.__iadd__(1)).explain(x)
    strict(lambda: x.__iadd__(1)).explain()
    y.backward()
    assert not x.any()


def test_a_write_after_a_host_step():
    def function(x):
        total = x[x > 0].sum()
        total += 1
        return total * 2

    compiled = strict(function)
    assert [compiled(ng.array([1.0, -2, last])).item() for last in (3, 4)] == [10, 12]


def test_an_array_that_is_passed_twice_or_also_captured():
    w = leaf([1.0, 2.0])

    def derivative(a, b):
        with autograd.record():
            return autograd.grad((a * b).sum(), a)

    compiled = strict(derivative)
    assert compiled(w, leaf([1.0, 2.0])).tolist() == [1, 2]
    assert compiled(w, w).tolist() == strict(lambda a: derivative(a, w))(w).tolist() == [2, 4]
    assert [strict(lambda a, b: a is b)(w, other) for other in (w, w.detach())] == [True, False]


def test_differentiating_through_outside_history_runs_eagerly():
    w = leaf([1.0, 2.0])
    with autograd.record():
        y = (w * w).sum()
    with pytest.warns(RuntimeWarning, match="recorded outside"):
        assert ng.jit(lambda y, w: autograd.grad(y, w, retain_graph=True))(y, w).tolist() == [2, 4]
    with pytest.warns(RuntimeWarning, match="recorded outside"):
        ng.jit(lambda: y.backward())()
    assert w.grad.tolist() == [2, 4]


def test_attach_grad_on_a_captured_array_is_noticed():
    w, x = ng.ones(2), leaf([1.0, 2.0])
    constant = w.detach()
    function, read = strict(lambda x: (constant + w * x).sum()), strict(lambda: w.grad * 1)
    for _ in range(3):
        with autograd.record():
            y, later = function(x), function(x)
        y.backward()
        assert w.grad is None or w.grad.tolist() == read().tolist() == [1, 2]
        w.attach_grad()
        assert read().tolist() == [0, 0]
        later.backward()


def test_new_arrays_go_where_the_inputs_are(device):
    x = ng.ones(3, device="cpu:1")
    assert strict(lambda x: x + ng.ones(3) * ng.array([1, 2, 3]))(x).device == "cpu:1"
    assert ng.ones(1).device == device


def test_long_arithmetic_on_a_float():
    def root(x, square):
        guess = square
        for _ in range(600):
            guess = 0.5 * (guess + square / guess)
        return x * guess

    compiled, runs = counted(root)
    assert ([compiled(ng.ones(()), square).item() for square in (4.0, 9.0)], len(runs)) == ([2, 3], 1)


def test_keys_of_equal_value_and_different_type():
    keys = strict(lambda table: list(table))
    assert [type(keys({key: None})[0]) for key in (1, 1.0, True)] == [int, float, bool]


# When Python needs a value


def reusing_numpy(x):
    weights, total = np.zeros(2, "float32"), 0
    for k in range(2):
        weights[k] = 1
        total = total + x * weights
    return total


def swallowing(x):
    try:
        return x * float(x[0])
    except:  # noqa: E722
        return x


def writing_to_numpy(x):
    total = ng.asarray(np.zeros(2, "float32"), device="cpu")
    total += x.to_device("cpu")
    return total


def attaching(x):
    x = x * 1
    x.attach_grad()
    return x + x.grad


CAPTURED = ng.array(2.0)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 2 if x.sum() > 0 else -x,
        lambda x: x * float(x[0]),
        lambda x: ng.asarray(np.sort(x.asnumpy())),
        lambda x: x * len(x[x > 0]),
        lambda x: x * CAPTURED.item(),
        lambda x: x * {2: 5}.get(x[x > 0].shape[0], 7),
        swallowing,
        writing_to_numpy,
        attaching,
    ],
)
def test_it_runs_eagerly_and_warns_once(function):
    compiled = ng.jit(function)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for values in ([2.0, 1.0], [-1.0, -2.0], [3, 4]):
            assert compiled(ng.array(values)).tolist() == function(ng.array(values)).tolist()
    (warning,) = caught
    lines = {line for _, _, line in function.__code__.co_lines()}
    assert (warning.filename, warning.lineno in lines) == (__file__, True)
    with pytest.raises(RuntimeError, match=re.escape(f"{__file__}:{warning.lineno}")):
        strict(function)(ng.array([2.0, 1.0]))


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (reusing_numpy, "changes a NumPy array"),
        (lambda x: collections.UserList([x[0] * 2, x[1]]), "returns a UserList"),
    ],
)
def test_what_a_trace_cannot_hold_runs_eagerly(function, reason):
    with pytest.warns(RuntimeWarning, match=reason):
        assert [float(value) for value in ng.jit(function)(ng.ones(2))] == [2, 1]


def test_a_change_to_an_argument_container_takes_effect():
    def replace(state):
        state["x"] = state["x"] + 1

    state = {"x": ng.zeros(())}
    with pytest.warns(RuntimeWarning, match="changes a list or a dict"):
        ng.jit(replace)(state)
    assert state["x"].item() == 1


def test_a_traced_array_that_escapes_is_an_error():
    kept = []
    strict(lambda x: kept.append(x + 1))(ng.ones(2))
    for use in (lambda x: x * 2, np.asarray, strict(lambda x: x), lambda x: strict(lambda: x + 1)(), ng.nonzero):
        with pytest.raises(RuntimeError, match="has no data"):
            use(kept[0])


def test_errors_are_the_eager_ones():
    with pytest.raises(ValueError, match=r"matmul\(float32\[2, 3\], float32\[2, 3\]\)"):
        strict(lambda x, rate: x @ x * rate)(ng.ones((2, 3)), 0.5)
    assert (ng.ones(2) + 1).tolist() == [2, 2]


def test_the_switch():
    function, runs = counted(lambda x: x * float(x))
    ng.set_jit_enabled(False)
    try:
        assert [function(ng.array(3.0)).item() for _ in range(2)] == [9, 9]
    finally:
        ng.set_jit_enabled(True)
    assert len(runs) == 2
