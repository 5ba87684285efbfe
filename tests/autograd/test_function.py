"""`autograd.Function`: a forward pass with the user's own backward pass."""

import itertools

import numpy as np
import pytest
from support import assert_same, leaf

import numbagrad as ng

pytestmark = pytest.mark.every_device(share=0.4)


class SineAndSquare(ng.autograd.Function):
    def forward(self, x, y):
        self.save_for_backward(x, y)
        return ng.sin(x), y * y

    def backward(self, by_sine, by_square):
        x, y = self.saved_tensors
        return by_sine * ng.cos(x), by_square * 2 * y


class Exponential(ng.autograd.Function):
    def forward(self, x):
        self.out, self.half = ng.exp(x), ng.exp(x) / 2
        return self.out

    def backward(self, gradient):
        return gradient * (2 * self.half if hasattr(self, "halves") else self.out)


@pytest.mark.parametrize("prepare", [lambda function: function, ng.jit(strict=True)], ids=["eager", "compiled"])
def test_a_function_with_an_unused_output_called_twice(prepare):
    x, y, function = leaf(np.array([0.5, 1.0])), leaf(np.array([3.0])), SineAndSquare()
    with ng.autograd.record():
        out = prepare(lambda x, y: function(x, y)[0] + function(2 * x, y)[0])(x, y)
    out.backward()
    assert_same(x.grad, np.cos([0.5, 1]) + 2 * np.cos([1, 2]), scale=1)
    assert y.grad.tolist() == [0]


def test_second_derivatives_of_a_function_are_right_or_refused():
    function, x = Exponential(), ng.asarray(np.array(0.5))
    assert_same(ng.grad(ng.grad(function))(x), np.exp(0.5))
    function.halves = True
    with pytest.raises(RuntimeError, match="Exponential has no second derivative"):
        ng.grad(ng.grad(function))(x)


each_wrapper = pytest.mark.parametrize(
    "wrap",
    [lambda f: f, ng.jit(strict=True), ng.checkpoint, lambda f: ng.jit(ng.checkpoint(f), strict=True)],
    ids=["eager", "jit", "checkpoint", "both"],
)


class Weighted(ng.autograd.Function):
    """`rate * a * b + c`, of `rate`, `{"a": a, "rest": [b, None]}` and `c`. `arrange` packs the three gradients."""

    def __init__(self, arrange):
        self.arrange = arrange

    def forward(self, rate, tree, c):
        self.rate, self.tree = rate, tree
        return rate * tree["a"] * tree["rest"][0] + c

    def backward(self, g):
        return self.arrange(g * self.rate * self.tree["rest"][0], g * self.rate * self.tree["a"], g)


@each_wrapper
@pytest.mark.parametrize(
    "arrange",
    [
        lambda a, b, c: (None, {"rest": (b, None), "a": a}, c),
        lambda a, b, c: ({"a": a, "rest": [b, None]}, c),
        lambda a, b, c: (a, b, c),
    ],
    ids=["by input", "by input with arrays", "by array"],
)
def test_nested_arrays_and_floats(wrap, arrange):
    function = wrap(lambda a, b, c, rate: Weighted(arrange)(rate, {"a": a, "rest": [b, None]}, c))
    arrays = [ng.array(value) for value in (2.0, 3.0, 5.0)]
    for rate in (0.5, 4.0):
        gradients = ng.grad(function, (0, 1, 2))(*arrays, rate)
        assert [each.item() for each in gradients] == [3 * rate, 2 * rate, 1]
        assert ng.grad(ng.grad(function), 1)(*arrays, rate).item() == rate


def test_gradients_that_are_left_out_or_nested_otherwise_are_refused():
    def function(arrange):
        return lambda a, c: Weighted(arrange)(1.0, {"a": ng.asarray(a), "rest": [ng.ones(()), None]}, ng.asarray(c))

    assert ng.grad(function(lambda a, b, c: c), 1)(2.0, 3.0).item() == 1
    with pytest.raises(RuntimeError, match="no gradient for the arrays in a list"):
        ng.grad(function(lambda a, b, c: c))(2.0, 3.0)
    with pytest.raises(ValueError, match="nest the gradients as the inputs are"):
        ng.grad(function(lambda a, b, c: (None, [a, b], c)))(2.0, 3.0)
    with pytest.raises(ValueError, match="returned 4 gradients for 3 arrays"):
        ng.grad(function(lambda a, b, c: (a, b, c, c)))(2.0, 3.0)


def times(w, use=lambda w: w):
    """A Function that closes over `w`."""

    class Times(ng.autograd.Function):
        def forward(self, x):
            return x * use(w)

        def backward(self, g):
            return g * w

    return Times()


@each_wrapper
def test_the_gradient_of_an_array_in_the_closure_is_refused(wrap):
    function = wrap(lambda x, w: times(2 * w)(x))
    for w in (3.0, 4.0):
        assert ng.grad(function)(ng.array(2.0), ng.array(w)).item() == 2 * w
    for differentiate in (ng.grad(function, 1), ng.grad(function, (0, 1)), ng.grad(wrap(lambda x, _: times(x)(x)))):
        with pytest.raises(RuntimeError, match=r"Times.forward uses a differentiated array .* none of its inputs"):
            differentiate(ng.array(2.0), ng.array(3.0))


@pytest.mark.parametrize(
    "use",
    [lambda w: w.item(), ng.jit(lambda w: w + 0), lambda w: ng.jit(lambda: w + 0)(), ng.grad(lambda w: w * w / 2)],
    ids=["value", "argument of jit", "closure of jit", "grad"],
)
def test_every_use_of_the_closure_is_noticed(use):
    with pytest.raises(RuntimeError, match="none of its inputs"):
        ng.grad(lambda w: times(w, use)(ng.array(2.0)))(3.0)
    assert ng.grad(lambda w: times(w.detach(), use)(ng.array(2.0)) * w)(3.0).item() == 6


@pytest.mark.parametrize("request_", ["write", "add"])
def test_backward_may_store_the_gradient_of_its_closure_itself(request_):
    x, w = leaf([2.0]), leaf([3.0], request_)

    class Recomputed(ng.autograd.Function):
        def forward(self, x):
            self.save_for_backward(x)
            return x * w

        def backward(self, g):
            again = leaf(self.saved_tensors[0])
            with ng.autograd.record():
                y = again * w
            y.backward(g)
            return again.grad

    with ng.autograd.record():
        y = Recomputed()(x) + w
    y.backward()
    assert (x.grad.item(), w.grad.item()) == (3, 3)


@each_wrapper
def test_backward_may_close_over_traced_arrays_and_floats(wrap):
    def function(x, scale, rate):
        doubled = 2 * scale

        class Reversed(ng.autograd.Function):
            def forward(self, x):
                return x + 0

            def backward(self, g):
                return g * doubled * -rate

        return Reversed()(x * x)

    wrapped = wrap(function)
    for scale, rate in ((1.0, 0.5), (3.0, 2.0)):
        assert ng.grad(wrapped)(5.0, ng.array(scale), rate).item() == -20 * scale * rate


class ThroughNumPy(ng.autograd.Function):
    def forward(self, x):
        self.save_for_backward(x)
        return x * x

    def backward(self, g):
        return ng.array(2 * self.saved_tensors[0].asnumpy() * g.asnumpy())


@pytest.mark.parametrize("inner", [ThroughNumPy(), ng.checkpoint(ThroughNumPy())], ids=["plain", "checkpoint"])
def test_a_backward_pass_that_reads_values_makes_a_compiled_caller_fall_back(inner):
    gradient = ng.grad(ng.jit(lambda x: inner(x)))
    with pytest.warns(RuntimeWarning, match=r"eagerly: it reads the value .*asnumpy") as caught:
        assert [gradient(x).item() for x in (1.0, 2.0)] == [2, 4]
    assert len(caught) == 1
    with pytest.raises(RuntimeError, match="jit cannot compile"):
        ng.grad(ng.jit(lambda x: inner(x), strict=True))(1.0)


def test_a_backward_pass_that_reads_values_has_no_second_derivative():
    with pytest.raises(RuntimeError, match="ThroughNumPy has no second derivative"):
        ng.grad(ng.grad(ThroughNumPy()))(ng.array(3.0))


def test_an_input_that_forward_keeps_is_still_the_callers_array():
    class Remembering(ng.autograd.Function):
        last = 1

        def forward(self, x):
            self.factor, self.last = self.last, x
            return x * self.factor

        def backward(self, g):
            return g * self.factor

    def added(x):
        return (function := Remembering())(2 * x) + function.last

    assert ng.grad(added)(3.0).item() == 4
    with pytest.raises(RuntimeError, match="none of its inputs"):
        ng.grad(lambda x: [(function := Remembering())(x), function(2 * x)][1])(3.0)


def function_of(forward, backward):
    """`forward(self, x)` and `backward(self, g)` as a plain function of `x`."""
    return lambda x: type("Custom", (ng.autograd.Function,), {"forward": forward, "backward": backward})()(x)


def cube_on_a_tape(self, x):
    with ng.autograd.record():
        self.x, self.y = x, x**3
    return self.y.detach()


def cube(self, x):
    self.x = x
    return x**3


def by_recording_again(self, g):
    with ng.autograd.record():
        y = self.x**3
    return ng.autograd.grad(y, self.x, g)


@pytest.mark.filterwarnings("ignore:.*eagerly")
@pytest.mark.parametrize("wrap", [lambda f: f, ng.jit, ng.checkpoint], ids=["eager", "jit", "checkpoint"])
@pytest.mark.parametrize(
    "passes",
    [
        (cube_on_a_tape, lambda self, g: ng.autograd.grad(self.y, self.x, g)),
        (cube_on_a_tape, lambda self, g: self.y.backward(g) or self.x.grad.copy()),
        (cube, by_recording_again),
    ],
    ids=["grad", "backward", "again"],
)
def test_a_function_may_have_a_tape_of_its_own(wrap, passes):
    x = leaf([1.0, 2.0])
    with ng.autograd.record():
        y = wrap(function_of(*passes))(x)
    y.backward()
    assert x.grad.tolist() == [3, 12]


@each_wrapper
@pytest.mark.parametrize("kept", ["input", "output", "temporary", "view", "buffer", "pullback"])
def test_second_derivatives_through_what_forward_hides_in_a_closure_are_right_or_refused(wrap, kept):
    def forward(self, x):
        y, pullback = ng.vjp(ng.exp, x)
        temporary, view = ng.exp(x), x[None]
        buffer[...] = y
        self.rule = {
            "input": lambda g: g * ng.exp(x),
            "output": lambda g: g * y,
            "temporary": lambda g: g * temporary,
            "view": lambda g: g * ng.exp(view[0]),
            "buffer": lambda g: g * buffer,
            "pullback": lambda g: pullback(g)[0],
        }[kept]
        return y

    buffer = ng.zeros((), "float64")
    second = ng.grad(ng.grad(wrap(function_of(forward, lambda self, g: self.rule(g)))))
    if kept == "input":
        assert_same(second(np.array(0.5)), np.exp(0.5))
    else:
        # A pullback that was made in a trace is already refused for its traced arrays.
        with pytest.raises(RuntimeError, match="Custom has no second derivative" + "|no data" * (kept == "pullback")):
            second(np.array(0.5))


@pytest.mark.parametrize(
    "backward",
    [
        lambda self, g: (str(self.x), 3 * self.x * self.x * g)[1],
        lambda self, g: 3 * self.x * self.x * g if abs(g).max().item() < 100 else 0 * g,
        lambda self, g: (self.x.item(), 1.5 * (self.x + self.x) * self.x * g)[1],
    ],
    ids=["prints", "branches", "literal"],
)
def test_reading_values_does_no_harm_to_a_second_derivative_if_none_comes_back(backward):
    assert ng.grad(ng.grad(function_of(cube, backward)))(2.0).item() == 12


@each_wrapper
def test_forward_may_look_at_a_parameter_that_its_output_does_not_depend_on(wrap):
    def forward(self, x):
        self.norm = (weight * weight).sum()
        return 2 * x

    x, weight = leaf([1.0, 2.0]), leaf([3.0, 4.0])
    with ng.autograd.record():
        y = wrap(lambda x: function_of(forward, lambda self, g: 2 * g)(x) * weight)(x)
    y.backward()
    assert (x.grad.tolist(), weight.grad.tolist()) == ([6, 8], [2, 4])


def test_a_view_of_a_captured_constant_is_not_taken_for_something_that_forward_computed():
    def forward(self, x):
        self.x = x
        return (x * x) @ constant.T

    constant = ng.array([[1.0, 2.0], [3.0, 4.0]])
    function = function_of(forward, lambda self, g: 2 * self.x * (g @ constant.T.T))
    second = ng.grad(lambda x: ng.grad(lambda x: function(x).sum())(x).sum())
    assert ng.jit(second, strict=True)(ng.ones(2)).tolist() == [8, 12]


def test_an_input_given_twice_is_one_object_and_attributes_may_be_set_after_the_call():
    class Late(ng.autograd.Function):
        def forward(self, a, b):
            assert a is b
            return a + b

        def backward(self, g):
            return g * self.scale, None

    x, function = leaf([1.0]), Late()
    with ng.autograd.record():
        y = function(x, x)
    function.scale = 5
    y.backward()
    assert x.grad.item() == 5


@each_wrapper
@pytest.mark.parametrize("is_training", [False, True])
def test_backward_may_use_its_closure_in_one_mode_only_and_return_it_as_it_is(wrap, is_training):
    def loss(x):
        doubled = 2 * x.detach()
        return function_of(cube, lambda self, g: g if ng.autograd.is_training() else doubled)(x)

    x = leaf([1.0, 2.0])
    with ng.autograd.record():
        y = wrap(loss)(x)
    y.backward(train_mode=is_training)
    assert x.grad.tolist() == ([1, 1] if is_training else [2, 4])


class Scaled(ng.autograd.Function):
    """`x * weight`, with the weight taken from its closure whether or not it is also an input."""

    def __init__(self, weight, way):
        self.weight, self.way = lambda: weight, way

    def forward(self, x, *inputs):
        self.x, self.count = x, len(inputs)
        return x * self.weight()

    def backward(self, g):
        weight = self.weight()
        if self.way == "formula":
            return g * weight, g * self.x
        if self.way == "added by hand":
            weight.grad[...] += g * self.x
            return g * weight, *[None] * self.count
        x = leaf(self.x)
        with ng.autograd.record():
            y = x * weight
        y.backward(g)
        return x.grad, *[weight.grad if self.way == "own pass, returned" else None] * self.count


@pytest.mark.parametrize("wrap", [lambda f: f, ng.checkpoint], ids=["eager", "checkpoint"])
@pytest.mark.parametrize("request_", ["write", "add"])
@pytest.mark.parametrize(
    ("way", "is_input"),
    [("formula", 1), ("own pass, returned", 1), *itertools.product(["own pass", "added by hand"], [0, 1])],
)
def test_a_parameter_of_the_closure_is_counted_once(wrap, request_, way, is_input):
    def twice(x):
        for _ in range(2):
            x = Scaled(weight, way)(x, *[weight] * is_input)
        return x + weight

    x, weight = leaf([3.0]), leaf([2.0], request_)
    weight.grad[...] = 100
    with ng.autograd.record():
        y = wrap(twice)(x)
    assert (ng.autograd.grad(y, weight, retain_graph=True).item(), weight.grad.item()) == (13, 100)
    y.backward()
    assert (x.grad.item(), weight.grad.item()) == (4, 13 if request_ == "write" else 113)


def test_a_gradient_from_a_pass_of_its_own_has_no_derivative():
    with pytest.raises(RuntimeError, match="Scaled has no second derivative"):
        ng.grad(ng.grad(lambda x: Scaled(ng.array(2.0), "own pass")(x) ** 2))(3.0)


@pytest.mark.parametrize("constant", [ng.floor, lambda w: ng.where(w, 3.0, 0.0)], ids=["floor", "condition"])
def test_a_closure_whose_derivative_is_declared_zero_is_a_constant(constant):
    assert ng.grad(lambda w: times(w, constant)(ng.array(2.0)) * w)(3.0).item() == 6


@each_wrapper
@pytest.mark.parametrize("inner", [lambda f: f, ng.checkpoint], ids=["plain", "checkpoint"])
def test_a_function_that_returns_a_captured_array_as_it_is(wrap, inner):
    x, weight = leaf([3.0, 4.0]), leaf([1.0, 2.0])
    straight_through = function_of(lambda self, pair: pair[1], lambda self, g: (g, 3 * g))
    function = wrap(inner(lambda a: straight_through((a, weight))))
    for _ in range(2):
        with ng.autograd.record():
            y = function(2 * x)
        y.backward()
        assert (y.tolist(), x.grad.tolist(), weight.grad.tolist()) == ([1, 2], [2, 2], [3, 3])


def cubed(x):
    return (x**3).sum()


def by_attach_grad(x):
    x.attach_grad()
    with ng.autograd.record():
        return ng.autograd.grad(cubed(x), x, create_graph=True)


HIDDEN = {
    "copy": ng.copy,
    "view": lambda x: x[None],
    "compiled view": ng.jit(lambda x: x[None]),
    "detached": ng.stop_gradient,
    "aux": lambda x: ng.grad(lambda z: (z.sum(), z), has_aux=True)(x)[1],
}
DERIVATIVES_OF_CUBED = {
    "operators": lambda x: 3 * x * x,
    "grad": ng.grad(cubed),
    "jit": ng.grad(ng.jit(cubed)),
    "checkpoint": ng.grad(ng.checkpoint(cubed)),
    "attach_grad": by_attach_grad,
    "Function": function_of(lambda self, x: self.save_for_backward(x) or 3 * x * x, lambda self, g: None),
}


@pytest.mark.parametrize("hide", HIDDEN)
@pytest.mark.parametrize("derivative", DERIVATIVES_OF_CUBED)
def test_what_forward_hides_gives_no_second_derivative_however_backward_uses_it(hide, derivative):
    hidden = []
    function = function_of(
        lambda self, x: hidden.append(HIDDEN[hide](x)) or x**3,
        lambda self, g: g * DERIVATIVES_OF_CUBED[derivative](hidden[-1]).sum(),
    )
    assert ng.grad(function)(2.0).item() == 12
    with pytest.raises(RuntimeError, match="Custom has no second derivative"):
        ng.grad(ng.grad(function))(2.0)


def test_a_kept_pullback_of_a_compiled_function_gives_no_second_derivative():
    def forward(self, x):
        y, self.pullback = ng.vjp(ng.jit(cubed), x)
        return y

    function = function_of(forward, lambda self, g: self.pullback(g)[0])
    assert ng.grad(function)(2.0).item() == 12
    with pytest.raises(RuntimeError, match="Custom has no second derivative"):
        ng.grad(ng.grad(function))(2.0)


@each_wrapper
@pytest.mark.parametrize("view", [lambda x: x[...], lambda x: x[None]], ids=["whole", "new axis"])
def test_what_backward_detaches_is_a_constant_though_forward_took_the_same_view(wrap, view):
    function = function_of(
        lambda self, x: self.save_for_backward(x) or (view(x) ** 2).sum(),
        lambda self, g: g * (self.saved_tensors[0] + view(self.saved_tensors[0].detach()).sum()),
    )
    assert ng.grad(ng.grad(wrap(function)))(3.0).item() == 1


@each_wrapper
def test_what_a_wrapped_function_in_backward_detaches_is_a_constant(wrap):
    def backward(self, g):
        (x,) = self.saved_tensors
        return wrap(lambda g: g * ng.sin(x + x.detach()))(g)

    function = function_of(lambda self, x: self.save_for_backward(x) or x[...] ** 2, backward)
    assert_same(ng.grad(ng.grad(function))(np.array(3.0)), np.cos(6.0))


@each_wrapper
def test_a_backward_may_differentiate_a_wrapped_function_that_detaches(wrap):
    def body(x):
        return wrap(lambda y, x: y * y * x.detach())(2 * x, x)

    function = function_of(
        lambda self, x: self.save_for_backward(x) or body(x),
        lambda self, g: ng.vjp(body, *self.saved_tensors)[1](g)[0],
    )
    assert ng.grad(ng.grad(function))(3.0).item() == 24


def test_a_constant_input_may_lie_in_the_memory_of_a_differentiated_one():
    function = function_of(
        lambda self, pair: self.save_for_backward(*pair) or pair[0][...] ** 2 * pair[1],
        lambda self, g: (2 * g * self.saved_tensors[0] * self.saved_tensors[1], None),
    )
    assert ng.grad(ng.grad(lambda x: function((x, x.detach()))))(3.0).item() == 6


def test_functions_that_run_their_bodies_again_nest_around_a_gradient():
    def again(body):
        return function_of(
            lambda self, x: self.save_for_backward(x) or body(x),
            lambda self, g: ng.vjp(body, *self.saved_tensors)[1](g)[0],
        )

    function = again(again(ng.grad(lambda x: (x[None] ** 4).sum())))
    assert ng.grad(ng.grad(function))(2.0).item() == 48


def test_a_parameter_that_backward_returns_reaches_the_caller_as_a_copy():
    weight = leaf([2.0, 3.0])
    function = function_of(lambda self, x: x.sum(), lambda self, g: weight)
    gradient = ng.grad(function)(ng.ones(2, "float64"))
    with ng.autograd.record():
        product = gradient * weight
    product.backward()
    weight += 1
    assert gradient.tolist() == weight.grad.tolist() == [2, 3]


@each_wrapper
def test_second_derivatives_of_a_backward_that_checkpoints_a_view_which_forward_took_too(wrap):
    def body(x):
        return ng.exp(2 * x[None]).sum()

    function = function_of(
        lambda self, x: self.save_for_backward(x) or body(x),
        lambda self, g: g * ng.grad(ng.checkpoint(body))(*self.saved_tensors),
    )
    assert_same(ng.grad(ng.grad(wrap(function)))(np.array(0.5)), 4 * np.exp(1.0))


def test_a_checkpoint_of_a_function_that_returns_its_closure():
    weight = leaf([5.0])
    function = ng.checkpoint(lambda x: function_of(lambda self, x: weight, lambda self, g: g)(x).sum())
    assert ng.grad(function)(ng.ones(1)).tolist() == [1]


def test_what_forward_and_backward_change_in_python_lasts():
    class Counting(ng.autograd.Function):
        def __init__(self):
            self.passes, self.log = 0, log

        def forward(self, x, state):
            state["calls"] += 1
            state["seen"].append(x)
            return x * state["calls"]

        def backward(self, g):
            self.passes += 1
            self.log.append(self.passes)
            return g * self.passes, None

    log, seen, x, other = [], [], leaf([1.0]), leaf([1.0])
    function, state = Counting(), {"calls": 0, "seen": seen, "other": other}
    for count in (1, 2, 3):
        with ng.autograd.record():
            y = function(x, state)
        y.backward()
        assert y.item() == x.grad.item() == count
    assert log == [1, 2, 3]
    assert [id(each) for each in (state["other"], state["seen"], *seen)] == [id(other), id(seen), *[id(x)] * 3]
