"""The graph that tracing produces: equations, each an operator call, in program order, over named memory.

A value is a buffer, an offset and a layout, exactly as it would be eagerly, so aliases and writes mean what they mean
there.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numbagrad.base.deferred import Deferred, sources_of, unknowns
from numbagrad.core.operands import Ref, Weak
from numbagrad.core.operators import BaseOperator, Parameters
from numbagrad.ir.tasks import Buffer


class Equation(NamedTuple):
    operator: BaseOperator[Any]
    operands: tuple[Ref | Weak, ...]
    parameters: Parameters
    results: tuple[Ref | None, ...]  # None for one that nothing can refer to
    on_host: bool = False  # a size or a stride that it needs depends on data, so it is run eagerly
    is_view: bool = False  # compiled code has nothing to do for it
    region: int = 0  # equations of different regions are not merged: one recomputes what the other must let go of

    @property
    def arrays(self) -> list[Ref]:
        return [operand for operand in self.operands if isinstance(operand, Ref)]

    @property
    def made(self) -> list[Ref]:
        return [result for result in self.results if result is not None]

    @property
    def written(self) -> list[Ref]:
        """The operands that it changes."""
        return [ref for position in self.operator.written if isinstance(ref := self.operands[position], Ref)]

    @property
    def device(self) -> str:
        """Where it runs. A loop or a branch may have no result, and only write."""
        return (self.made or self.written)[0].layout.spec.device

    @property
    def found_sizes(self) -> list[tuple[int, int, Deferred]]:
        """The sizes that only running it can tell, each with the number of its result, and its axis."""
        return [
            (number, axis, size)
            for number, result in enumerate(self.results if self.operator.runs_on_host else ())
            for axis, size in enumerate[Any](result.shape if result else ())
            if type(size) is Deferred and size.function is None
        ]

    @property
    def new_sizes(self) -> list[Deferred]:
        """Those of its `found_sizes` that it does not get from its operands or parameters."""
        if not (found := self.found_sizes):
            return []
        given = set(map(id, sources_of([*self.numbers(), *unknowns(tuple([ref.shape for ref in self.arrays]))])))
        return [size for _, _, size in found if id(size) not in given]

    def numbers(self) -> Iterator[Deferred]:
        """The Deferred that it takes."""
        return unknowns((self.parameters, *(o.value for o in self.operands if isinstance(o, Weak))))


@dataclass
class Graph:
    equations: list[Equation] = field(default_factory=list)
    inputs: list[Ref] = field(default_factory=list)  # each with a buffer that starts at its first element
    numbers: list[Deferred] = field(default_factory=list)  # the inputs that are Python's floats and ints
    constants: set[Buffer] = field(default_factory=set)  # those inputs that cannot change
    outputs: list[Any] = field(default_factory=list)  # Refs, and numbers that may be Deferred

    @property
    def written(self) -> set[Buffer]:
        """The buffers that change after they are made."""
        return {ref.buffer for equation in self.equations for ref in equation.written}

    @property
    def returned(self) -> set[Buffer]:
        return {output.buffer for output in self.outputs if isinstance(output, Ref)}


def new_size_ids(equations: Iterable[Equation]) -> set[int]:
    """Of the sizes that each run of these finds for itself."""
    return {id(size) for equation in equations for size in equation.new_sizes}
