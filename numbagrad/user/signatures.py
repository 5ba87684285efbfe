"""What the compiler is asked for, and what it finds out. None of this needs Numba."""

from __future__ import annotations

from typing import Any, NamedTuple

Directions = tuple[tuple[int, ...], ...]  # for each, the positions of the parameters that have a tangent


class NumericType(NamedTuple):
    """The type of an argument or a result: a scalar, or with a rank a contiguous array."""

    dtype: str
    rank: int = 0


def is_argument_leaf(value: object) -> bool:
    """For `trees`. Only tuples group arguments: a list is an array."""
    return type(value) is NumericType or not isinstance(value, tuple)


class VariantSignature(NamedTuple):
    arguments: tuple[Any, ...]  # each a NumericType, a tuple of arguments, or a value that is compiled in
    derivations: tuple[Directions, ...] = ()  # one for each order of forward-mode differentiation

    @property
    def parameters(self) -> tuple[Any, ...]:
        """The arguments, and after them the tangents that the derivations take."""
        parameters = self.arguments
        for directions in self.derivations:
            parameters += tuple([parameters[position] for positions in directions for position in positions])
        return parameters


class Summary(NamedTuple):
    """All that a call needs to know about the compiled function."""

    nesting: Any  # of the result, as JSON: None for a leaf, or a class's name, its fields, and the parts
    outputs: list[NumericType]
    is_cacheable: bool  # on disk, as no code that we cannot see goes into it
    is_vectorizable: bool = False  # it can be a kernel's body. If so:
    can_fail: bool = False
    needs_double: bool = False
    cost: int = 0  # of one element, in simple operations
