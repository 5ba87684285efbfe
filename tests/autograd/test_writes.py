"""A function that writes to arrays means the same under `grad` as it does in NumPy."""

import copy

import numpy as np
import pytest
from support import assert_close64, assert_gradients, complex_step, each_way, generator, leaf

import numbagrad as ng
from numbagrad import gluon

pytestmark = pytest.mark.every_device(share=0.3)


def boundary_conditions(xp, x):
    u = x * 1
    for _ in range(2):
        u[1:-1] += 0.1 * (u[2:] - u[:-2]) * u[1:-1]
        u[0], u[:, -1] = 0, u[:, -2]
    return u


def in_a_helper(xp, x):
    def double(a):
        a *= 2

    y = xp.sin(x)
    double(y)
    double(y.T[1])
    return y * x


def views_older_and_newer_than_the_write(xp, x):
    y = xp.exp(x)
    row, column = y[1], y[:, 2]
    row[:] = row[::-1] * x[0]
    y.reshape(-1)[::5] = x[0, 0]
    return column[:, None] * y + row


def into_a_constant(xp, x):
    out = xp.zeros((4, 3), dtype=x.dtype)
    flat = out.reshape(-1)
    for k in range(3):
        out[k + 1] = out[k] * x[k] + x[k + 1]
    return flat[3:]


def masks_and_repeated_indices(xp, x):
    y = x**2
    y[xp.real(x) > 0] = x[0, 0]
    y[[0, 2, 0], [1, 1, 1]] = x[3]
    y[[1, 1]] += x[:2]
    return y


def to_the_argument(xp, x):
    first = x[0]
    x *= x
    x[0, 1] = 5
    return x + first


def after_it_was_saved(xp, x):
    y = xp.tanh(x)
    z = y * y
    y[...] = 3
    z /= y
    return z


def swapped(xp, x):
    y = x * x
    y[[0, 1]] = y[[1, 0]]
    y[2], y[3] = y[3], y[2]  # of views, so that both get the second
    return y


def element_by_element(xp, x):
    order = xp.argsort(xp.real(x[0]))
    order[0] += 1
    for k in range(3):
        x[k, k] += x[k + 1, k] * order[k]
    return x


def by_a_checkpointed_helper(xp, x):
    def block(h):
        h += xp.tanh(h)
        return h

    return (ng.checkpoint(block) if xp is ng else block)(x) * x


def arrays_without_axes(xp, x):
    def double(a):
        a *= 2

    y, own = x * 1, xp.array(x[1, 1])
    double(y[0, 0, ...])
    double(own)
    return y * own


PROGRAMS = [
    arrays_without_axes,
    element_by_element,
    by_a_checkpointed_helper,
    boundary_conditions,
    in_a_helper,
    views_older_and_newer_than_the_write,
    into_a_constant,
    masks_and_repeated_indices,
    to_the_argument,
    after_it_was_saved,
    swapped,
]


@each_way
@pytest.mark.parametrize("program", PROGRAMS)
def test_values_and_derivatives_are_numpys(prepare, program):
    def total(xp, x):
        out = program(xp, x).reshape(-1)
        return (xp.sin(out) * xp.arange(1, len(out) + 1)).sum()

    x = generator(0).normal(size=(4, 3))
    assert_gradients(lambda x: total(ng, x), lambda x: total(np, x), x, prepare=prepare)


@pytest.mark.parametrize("program", [boundary_conditions, views_older_and_newer_than_the_write])
def test_second_derivatives(program):
    assert ng.gradcheck(lambda x: program(ng, x), ng.array(generator(0).normal(size=(4, 3))), order=2)


def test_a_compiled_helper_that_writes_to_its_argument():
    @ng.jit(strict=True)
    def square_first(y):
        y[0] *= y[0]

    x = leaf(np.array([3.0, 4.0]))
    with ng.autograd.record():
        y = x * 2
        square_first(y)
    y.backward()
    assert (y.tolist(), x.grad.tolist()) == ([36, 8], [24, 2])


def test_an_update_leaves_a_parameter_as_it_is():
    w = leaf(np.array([1.0, 2.0]))
    with ng.autograd.record():
        h = w
        h += h * h
    h.backward()
    assert (h.tolist(), w.tolist(), w.grad.tolist()) == ([2, 6], [1, 2], [3, 5])


def test_and_warns_if_that_would_show():
    def double(a):
        a *= 2

    w = leaf(np.ones(2))
    with ng.autograd.record():
        double(w)
        with pytest.warns(RuntimeWarning, match="has its old values"):
            w.sum()


def euler(rate):
    y, time, changes, times = 1.0, 0 * rate, 0.0, []
    for _ in range(3):
        before = y
        y -= 0.1 * rate * y
        time += rate
        changes += (y - before) ** 2
        times.append(time)
    return changes + sum(times)


def share_of_the_first(x):
    total = first = x[0]
    total += (x * x).sum()
    return first / total + x[0]


@pytest.mark.parametrize(("function", "x"), [(euler, np.float64(2)), (share_of_the_first, np.array([1.0, 2.0]))])
def test_scalars_are_values_as_in_python_and_numpy(function, x):
    value, gradient = ng.value_and_grad(function)(x)
    assert_close64(value, function(x))
    assert_close64(gradient, complex_step(lambda x: function(x[()]), x)[0])
    with pytest.warns(RuntimeWarning, match="has its old values"):  # as without `grad`, ours are written in place
        assert_close64(ng.value_and_grad(function)(ng.array(x))[0], function(x))


def test_so_is_a_float_argument():
    def cube(x):
        product = x
        product *= x
        return product * x

    assert [each.item() for each in ng.value_and_grad(cube)(2.0)] == [8, 12]


@each_way
def test_an_array_without_axes_is_written_in_place(prepare):
    def add(total, x):
        total += x

    def f(x):
        add(x, x * x)
        add(total := ng.zeros((), x.dtype), x)
        add(total, x)
        return total

    assert [each.item() for each in prepare(ng.value_and_grad(f))(ng.array(3.0))] == [24, 14]


def test_numpys_scratch_memory_is_saved_as_it_was():
    def f(x):
        scale, rows, total = np.zeros(2), np.zeros(1, int), 0
        for k in (0, 1):
            scale[:], rows[:] = k + 1, k
            total = total + (x * scale).sum() + x @ scale + 10 * x[rows].sum()
        return total

    assert ng.grad(f)(ng.ones(2, "float64")).tolist() == [16, 16]


@pytest.mark.parametrize(
    "product",
    [
        ng.jit(lambda x, scale: x * scale),
        ng.vmap(lambda x, scale: x * scale),
        lambda x, scale: ng.jit(lambda x: x * scale)(x),
        lambda x, scale: ng.scan(lambda _, rows: (None, rows[0] * rows[1]), None, (x, scale))[1],
        lambda x, scale: ng.fori_loop(0, 1, lambda _, y: y * scale, x),
    ],
)
def test_by_transformations_too(product):
    def f(x):
        scale, total = np.zeros(2), 0
        for k in (1, 2):
            scale[:] = k
            total = total + product(x, scale).sum()
        return total

    assert ng.grad(f)(ng.ones(2, "float64")).tolist() == [3, 3]


def test_parts_of_complex_numbers_and_deep_copies():
    def f(x):
        z = copy.deepcopy({"z": x * (1 + 1j)})["z"]
        z.imag *= x
        z.real = 1
        return (abs(z) ** 2).sum()

    assert_close64(ng.grad(f)(np.array([2.0, 3.0])), [32, 108])


def test_set_data_of_a_differentiated_value_warns():
    weight = gluon.Parameter(shape=2)
    weight.initialize()
    with pytest.warns(RuntimeWarning, match="apply_with"):
        ng.grad(lambda w: weight.set_data(w) or weight.data().sum())(ng.ones(2))


def test_item_assignment_to_a_parameter_is_refused():
    w = leaf(np.ones(2))
    with ng.autograd.record(), pytest.raises(RuntimeError, match="attach_grad"):
        w[0] = 3
    assert w.tolist() == [1, 1]


@pytest.mark.parametrize("is_hybridized", [False, True])
def test_set_data_between_forward_and_backward(is_hybridized):
    layer, x = gluon.nn.Dense(1, in_units=2, use_bias=False, dtype="float64"), leaf(np.ones((1, 2)))
    layer.initialize()
    layer.hybridize(is_hybridized)
    layer.weight.set_data(np.array([[2.0, 3.0]]))
    with ng.autograd.record():
        y = layer(x)
    layer.weight.set_data(np.zeros((1, 2)))
    y.backward()
    assert_close64(x.grad, [[2, 3]])


@each_way
def test_second_derivatives_of_a_checkpoint_that_writes_to_its_argument(prepare):
    def halved_sine(a):
        a *= 0.5
        return ng.sin(a).sum()

    x = np.array([0.7, 2])
    for given in (lambda x: x, lambda x: x * 1):
        found = prepare(ng.hessian(lambda x, given=given: ng.checkpoint(halved_sine)(given(x))))(x)
        assert_close64(found, np.diag(-np.sin(x / 2) / 4))
