"""Dataclasses and registered classes as trees, and `ng.tree`."""

from collections import OrderedDict, defaultdict, namedtuple
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property

import pytest

import numbagrad as ng
from numbagrad import gluon
from numbagrad.base import dtypes, trees

Point = namedtuple("Point", "x y")


@dataclass
class Layer:
    w: object
    name: str = field(default="a", metadata={"static": True})

    def __post_init__(self):
        self.twice = self.w * 2

    @cached_property
    def thrice(self):
        return self.w * 3


@dataclass(frozen=True, slots=True)
class Slotted:
    a: object
    b: object = None


class Tagged:
    def __init__(self, value, tag):
        self.value, self.tag = value, tag


ng.tree.register(Tagged, lambda each: ([each.value], each.tag), lambda tag, children: Tagged(*children, tag))


def test_a_dataclass_is_rebuilt_from_its_attributes_without_init():
    layer = Layer(1, "b")
    assert layer.thrice == 3
    moved = trees.map(lambda x: x + 10, layer)
    assert (moved.w, moved.twice, moved.thrice, moved.name) == (11, 12, 33, "b")
    assert trees.flatten(Slotted(1))[0] == [1, None]
    assert ng.tree.map(str, Slotted(1, [2])) == Slotted("1", ["2"])


def test_our_dataclasses_blocks_and_enums_are_leaves():
    @dataclass(eq=False)
    class Net(gluon.Block):
        size: int

    class Choice(Layer, Enum):
        ONE = 1

    for leaf in (dtypes.float32, Net(1), Choice.ONE, Layer):
        assert trees.flatten([leaf])[1] == trees.flatten([0])[1]


def test_flatten_like_checks_the_class_and_its_static_data():
    structure = trees.flatten([Slotted(0, 0), Tagged(0, "t")])[1]
    assert trees.flatten_like(structure, [Slotted(1, [2]), Tagged(3, "t")]) == [1, [2], 3]
    for wrong in ([(1, 2), Tagged(3, "t")], [Slotted(1, 2), Tagged(3, "u")]):
        with pytest.raises(ValueError, match="expected"):
            trees.flatten_like(structure, wrong)


def test_none_is_empty_and_keys_are_sorted():
    tree = {"b": [1, None], "a": Point(2, OrderedDict(z=3, y=4)), "c": defaultdict(list, z=5, y=6)}
    leaves, structure = ng.tree.flatten(tree)
    assert leaves == ng.tree.leaves(tree) == [2, 3, 4, 1, 6, 5]
    assert ng.tree.unflatten(structure, leaves) == tree
    assert {structure} == {ng.tree.structure(dict(reversed(tree.items())))}
    assert ng.tree.leaves([None, (1, 2)], is_leaf=lambda x: not isinstance(x, list)) == [None, (1, 2)]
    with pytest.raises(ValueError, match="6 leaves, got 1"):
        ng.tree.unflatten(structure, [1])


def test_map_matches_by_key_and_takes_subtrees_of_the_rest():
    found = ng.tree.map(lambda a, b: (a, b), {"b": 1, "a": 2, "n": None}, {"a": [3], "n": None, "b": None})
    assert list(found.items()) == [("b", (1, None)), ("a", (2, [3])), ("n", None)]


@pytest.mark.parametrize(
    "pair", [([1], (1,)), ([1], [1, 2]), ({"a": 1}, {"b": 1}), (None, 1), ([1], 1), (Tagged(1, 2), Tagged(1, 2.0))]
)
def test_map_refuses_trees_that_differ(pair):
    with pytest.raises(ValueError, match="the trees differ"):
        ng.tree.map(max, *pair)


def test_registering():
    gradient = ng.jit(ng.grad(lambda each: (each.value * each.tag).sum()))(Tagged(ng.ones(1), 3))
    assert (gradient.value.tolist(), gradient.tag) == ([3], 3)
    for kind in (Tagged, list):
        with pytest.raises(ValueError, match="a tree already"):
            ng.tree.register(kind, iter, list)


def test_a_function_gets_and_keeps_the_dataclass_itself():
    log = Layer(ng.ones(1))

    class Noting(ng.autograd.Function):
        def forward(self, x, given):
            assert given is log
            self.log = given
            return x * 2

        def backward(self, g):
            assert self.log is log
            return g * 2

    assert ng.grad(lambda x: Noting()(x, log).sum())(ng.ones(1)).tolist() == [2]
