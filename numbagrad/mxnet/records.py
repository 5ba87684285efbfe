"""An operator's record: the function that computes it, and what a graph must know of it without running it.

`nd`, `sym`, the inference of shapes and dtypes, and the import of graphs all follow from these.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypedDict

from numbagrad.base.dtypes import DType

UNKNOWN = -1
AnyFunction = Callable[..., Any]
Attributes = Mapping[str, Any]  # the arguments that are no inputs, with their defaults
PartialShape = tuple[int, ...] | None  # a size may be UNKNOWN, and None says that not even the rank is known
Names = str | Callable[[Attributes], Sequence[str]]  # in a string, with spaces between them

# A rule gets what is known so far of each input and output, by name, and returns what follows from that.
Shapes = Mapping[str, PartialShape]
DTypes = Mapping[str, DType | None]
ShapeRule = Callable[[Attributes, Shapes], Shapes]
DTypeRule = Callable[[Attributes, DTypes], DTypes]


class Facts(TypedDict, total=False):
    """What a declaration may say. Record explains each."""

    op: str | None
    aliases: str
    inputs: Names
    states: Names
    outputs: Names
    shapes: ShapeRule
    dtypes: DTypeRule
    initializers: Mapping[str, str]
    takes_text: bool
    clips: bool
    gives_list: bool
    makes_gradient: bool


@dataclass(frozen=True)
class Record:
    function: AnyFunction
    op: str | None  # its name in MXNet's graphs, or None if it is no operator there
    aliases: str = ""  # other names that graphs have for it
    inputs: Names | None = None  # by default, the parameters that must be given an Array
    states: Names = ""  # the inputs that it updates, and that are not learned
    outputs: Names = "output"
    shapes: ShapeRule | None = None  # for inputs that nobody gives a shape, such as weights. Running it finds the rest
    dtypes: DTypeRule | None = None  # by default all are alike, but outputs follow an attribute `dtype`
    initializers: Mapping[str, str] | None = None  # for the variables that stand for inputs which a call leaves out
    takes_text: bool = False  # its attributes are not parsed
    makes_gradient: bool = False  # its inputs may get a gradient even where its outputs get zeros
    gives_list: bool = False  # as a rule, so that programs index its result; see `lone_outputs.py`
    clips: bool = False  # an output's size is the lesser of an attribute and an input's, so no trial size tells it

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    @cached_property
    def is_variadic(self) -> bool:
        return self.inputs is None and any(each.kind is each.VAR_POSITIONAL for each in self.parameters.values())

    @cached_property
    def _defaults(self) -> dict[str, Any]:
        named = [each for each in self.parameters.values() if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        return {each.name: None if each.default is each.empty else each.default for each in named}

    def keeps_none(self, name: str) -> bool:
        """Whether None for this attribute means all axes or an open end. Elsewhere it stands for the default."""
        parameter = self.parameters.get(name)
        return parameter is not None and (name in ("axis", "dim") or parameter.default is parameter.empty)

    def attributes(self, given: Attributes) -> Attributes:
        return {**self._defaults, **given}

    def input_names(self, attributes: Attributes, count: int = 0) -> Sequence[str]:
        """`count` is the number of inputs, for an operator that takes any."""
        if self.is_variadic:
            return [f"arg{number}" for number in range(count)]
        if self.inputs is not None:
            return _listed(self.inputs, attributes)
        placed = [each for each in self.parameters.values() if each.kind is each.POSITIONAL_OR_KEYWORD]
        return [each.name for each in placed if each.default is each.empty and each.annotation in ("Array", each.empty)]

    def state_names(self, attributes: Attributes) -> Sequence[str]:
        return _listed(self.states, attributes)

    def output_names(self, attributes: Attributes) -> Sequence[str]:
        return _listed(self.outputs, attributes)


records: dict[str, Record] = {}  # by keys such as "nd.dot". Exported models store these, so they must not change
by_op: dict[str, Record] = {}  # by each name that MXNet's graphs have for an operator


def _listed(names: Names, attributes: Attributes) -> Sequence[str]:
    return names.split() if isinstance(names, str) else names(attributes)


def some(always: str, **optional: Callable[[Attributes], Any]) -> Names:
    """The names `always`, and then each of `optional` whose test the attributes pass."""
    return lambda attributes: [*always.split(), *(name for name, test in optional.items() if test(attributes))]


def numbered(count: int | Callable[[Attributes], int]) -> Callable[[Attributes], Sequence[str]]:
    """MXNet's names for the outputs of an operator that gives them none."""

    def names(attributes: Attributes) -> Sequence[str]:
        total = count if isinstance(count, int) else count(attributes)
        return ["output"] if total == 1 else [f"output{number}" for number in range(total)]

    return names
