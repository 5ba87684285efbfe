"""What the compiler is asked for, and what it finds out. None of this needs Numba."""

from __future__ import annotations

from enum import Enum
from typing import Any, NamedTuple

from numbagrad.base import trees
from numbagrad.user.shapes import Formulas

Directions = tuple[tuple[int, ...], ...]  # for each, the positions of the operands that have a tangent
# The axes from the innermost outwards, each with 1 if it follows the one before without a gap, else 2; negated if it
# runs backwards.
Steps = tuple[tuple[int, int], ...]


class NumericType(NamedTuple):
    """The type of an operand or a result: a scalar, or with a rank an array."""

    dtype: str
    rank: int = 0
    layout: str = "C"  # Numba's name for the caller's; compiled code gets it in C order all the same
    steps: Steps = ()  # if that is another


class ObjectType(NamedTuple):
    """The type of an argument that is data but has no gradient, such as a typed List or a Generator."""

    kind: Any  # Numba's


def is_argument_leaf(value: object) -> bool:
    """For `trees`. Only tuples group arguments: a list is an array."""
    return type(value) is NumericType or not isinstance(value, tuple) or type(value) is ObjectType


class Style(Enum):
    ELEMENTWISE = "elementwise"
    ON_COPIES = "on copies"
    IN_PLACE = "in place"
    BY_RESULT = "by result"  # in place if the function returns nothing


class VariantSignature(NamedTuple):
    arguments: tuple[Any, ...]  # each a NumericType, an ObjectType, a tuple of those, or a value that is compiled in
    style: Style
    derivations: tuple[Directions, ...] = ()  # one for each order of forward-mode differentiation

    @property
    def operands(self) -> list[NumericType]:
        """Without the tangents that the derivations add."""
        return [each for each in trees.flatten(self.arguments, is_argument_leaf)[0] if type(each) is NumericType]

    @property
    def objects(self) -> list[ObjectType]:
        return [each for each in trees.flatten(self.arguments, is_argument_leaf)[0] if type(each) is ObjectType]


class Summary(NamedTuple):
    """All that a call needs to know about the compiled function, which takes the objects and then the operands.

    Its outputs are the result's leaves, the new values of the operands that it updates, and then their tangents.
    """

    # Of the result, as JSON: None for a leaf; "none"; a class's name, its fields and the parts; or "optional" and its
    # value, whose leaves are followed by whether it has one.
    nesting: Any
    inputs: list[str]  # the dtypes that it computes with
    outputs: list[NumericType]
    output_dtypes: list[str]  # for the caller, but for the precision of floats
    shapes: Formulas
    written: list[int]  # the operands that it may write to
    written_objects: list[int]
    updated: list[int]
    is_in_place: bool
    draws: bool  # from Numba's own random generators
    is_foreign: bool  # it calls what we know nothing of
    has_threads: bool
    is_cacheable: bool  # on disk, as no code that we cannot see goes into it
    is_vectorizable: bool = False  # it can be a kernel's body. If so:
    can_fail: bool = False
    has_loops: bool = False
    needs_double: bool = False
    cost: int = 0  # of one element, in simple operations
