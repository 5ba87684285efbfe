"""Random programs give the same values and derivatives when parts of them are wrapped, three deep and in any order,
in `jit`, `checkpoint` and `Function`. The reference is the same program with no wrapper, run eagerly."""

import functools
import itertools
import random
from dataclasses import dataclass

import numpy as np
import pytest
from support import generator, leaf

import numbagrad as ng
from numbagrad.autograd import engine
from numbagrad.gluon import init, nn

ORDERS = list(itertools.product(["jit", "checkpoint", "Function"], repeat=3))
SIDES = [3, 255, 256]  # of the square arrays. From the last on, a compiled backward pass writes gradients in place
INPUTS = 3

# Each takes two earlier values and a Python float.
PURE = {
    "product": lambda a, b, rate: a @ b / len(a),
    "transposed": lambda a, b, rate: a.T * b,
    "tanh": lambda a, b, rate: ng.tanh(a),
    "scaled": lambda a, b, rate: a * rate + b,
    "where": lambda a, b, rate: ng.where(a > 0, a, b),
    "detached": lambda a, b, rate: a * b.detach(),
    "softmax": lambda a, b, rate: ng.nn.softmax(a) + b,
}
IMPURE = ["dropout", "layer"]  # not within a Function, whose backward pass here runs its body again


@dataclass(eq=False)
class Step:
    name: str
    a: int
    b: int


@dataclass(eq=False)
class Block:
    """Its body sees all earlier values: those that are `passed` as arguments, and the others through its closure."""

    wrapper: str
    body: list
    passed: list[int]
    results: list[int]


def draw_body(draw, known, wrappers, is_pure):
    """Steps on `known` values, with a chain of blocks that have these wrappers. Returns them, and the values' count."""
    body = []

    def earlier():
        return draw.randrange(INPUTS) if draw.random() < 0.4 else max(draw.randrange(known) for _ in range(3))

    kinds = [None] * draw.randint(1, 3)
    if wrappers:
        kinds += [wrappers, wrappers[-1:]] if draw.random() < 0.3 else [wrappers]
    draw.shuffle(kinds)
    for chain in kinds:
        if chain is None:
            body.append(Step(draw.choice([*PURE, *IMPURE * (0 if is_pure else 2)]), earlier(), earlier()))
            known += 1
            continue
        inner, count = draw_body(draw, known, chain[1:], is_pure or chain[0] == "Function")
        # A Function must be given all that is differentiated.
        passed = [k for k in range(known) if chain[0] == "Function" or draw.random() < 0.5]
        results = [count - 1, draw.randrange(known, count), draw.randrange(count)][: draw.randint(1, 3)]
        body.append(Block(chain[0], inner, passed, results))
        known += len(results)
    return body, known


class Rerun(ng.autograd.Function):
    """Of a dict of arrays and a float. Its backward pass differentiates the body, with all that is nested in that."""

    def __init__(self, body):
        self.body = body

    def forward(self, arrays, rate):
        self.arrays, self.rate = arrays, rate
        return self.body(arrays, rate)

    def backward(self, *gradients):
        return ng.vjp(lambda arrays: self.body(arrays, self.rate), self.arrays)[1](list(gradients))[0], None


class OwnStream(init.Initializer):
    """Draws random numbers, but not from the place in the stream that dropout will, which depends on tracing."""

    def _init_weight(self, name, array):
        state = ng.random.get_state()
        ng.random.seed(0)
        array[...] = ng.random.normal(size=array.shape, dtype=array.dtype) / len(array)
        ng.random.set_state(state)


WRAPPERS = {"jit": ng.jit(strict=True), "checkpoint": ng.checkpoint, "Function": Rerun}


class Model:
    def __init__(self, body, side, is_wrapped):
        self.body, self.side, self.is_wrapped = body, side, is_wrapped
        self.inputs = [leaf(generator(k).standard_normal((side, side))) for k in range(INPUTS)]
        self.layers, self.reused = {}, {}
        self.make_layers(body)

    def make_layers(self, body):
        for each in body:
            if isinstance(each, Block):
                self.make_layers(each.body)
            elif each.name == "layer":  # whose input size is left open
                self.layers[each] = nn.Dense(self.side, dtype="float64")
                self.layers[each].initialize(OwnStream())

    def run(self, body, values, rate):
        values = list(values)
        for each in body:
            if isinstance(each, Block):
                values += self.call(each, values, rate)
            elif each.name == "dropout":
                values.append(ng.nn.dropout(values[each.a], 0.5))
            elif each.name == "layer":
                values.append(self.layers[each](values[each.a]))
            else:
                values.append(PURE[each.name](values[each.a], values[each.b], rate))
        return values

    def call(self, block, values, rate):
        """`values` grows after the call, as a list does that a loop appends to."""
        known = len(values)

        def body(arrays, rate):
            inner = self.run(block.body, [arrays.get(k, values[k]) for k in range(known)], rate)
            return [inner[k] for k in block.results]

        function = WRAPPERS[block.wrapper](body) if self.is_wrapped else body
        if len(block.passed) == known:  # with no closure, later calls can take the same trace
            function = self.reused.setdefault(block, function)
        return function({k: values[k] for k in block.passed}, rate)

    def loss(self, rate):
        values = self.run(self.body, self.inputs, rate)[INPUTS:]
        return ng.sin(sum(values[::-2])).sum()

    def leaves(self):
        layers = self.layers.values()
        return [*self.inputs, *(each.data() for layer in layers for each in layer.collect_params().values())]

    def first_order(self, rate, wrap=lambda function: function):
        with ng.autograd.record():
            loss = wrap(self.loss)(rate)
        loss.backward()
        return [loss.detach(), *(x.grad.copy() for x in self.leaves())]

    def second_order(self, rate):
        with ng.autograd.record():
            gradients = ng.autograd.grad(self.loss(rate), self.leaves(), create_graph=True)
            penalty = sum((gradient * gradient).sum() for gradient in gradients)
        return [penalty.detach(), *ng.autograd.grad(penalty, self.leaves())]


def assert_all_close(got, want):
    for ours, theirs in zip(got, want, strict=True):
        np.testing.assert_allclose(ours.asnumpy(), theirs.asnumpy(), rtol=1e-9, atol=1e-9 * float(abs(theirs).max()))


def check(order, seed, side):
    body, _ = draw_body(random.Random(repr((order, seed))), INPUTS, order, is_pure=False)
    plain, wrapped = Model(body, side, is_wrapped=False), Model(body, side, is_wrapped=True)
    whole = Model.first_order if seed % 2 else Model.second_order
    checks = [
        (Model.first_order, Model.first_order, 0.5),  # in which the layers initialize themselves
        (Model.first_order, Model.first_order, -1.5),
        (Model.second_order, Model.second_order, 0.75),
        (Model.first_order, functools.partial(Model.first_order, wrap=WRAPPERS["jit"]), 2.0),
        (whole, ng.jit(whole, strict=True), 1.25),
    ]
    for eager, tested, rate in checks:
        ng.random.seed(seed)
        want = eager(plain, rate)
        ng.random.seed(seed)
        assert_all_close(tested(wrapped, rate), want)


def test_the_sizes_cross_that_from_which_gradients_are_written_in_place():
    assert SIDES[-2] ** 2 < engine._LARGE <= SIDES[-1] ** 2


@pytest.mark.every_device(share=0.05)
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("order", ORDERS, ids="-".join)
@pytest.mark.sampled(9)
def test_nested_programs(order, seed):
    check(order, seed, SIDES[-1] if seed else SIDES[ORDERS.index(order) % 2])


@pytest.mark.nightly
@pytest.mark.parametrize("seed", range(2, 12))
@pytest.mark.parametrize("order", ORDERS, ids="-".join)
def test_many_more_nested_programs(order, seed):
    check(order, seed, SIDES[seed % 3])
