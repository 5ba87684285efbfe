"""Values, instructions, regions and functions.

There are no arrays here. An array is a memory and integers, so that a view is arithmetic and needs no derivative.

| Kind | Arguments | Results | Detail |
|---|---|---|---|
| apply | numbers | a number | the function, as Numba has it |
| cast, select | x; condition, a, b | a number | |
| detach, attach | x; x and y | x, without a derivative; or with that of y | |
| wrap, stretch | index, size | the index counted from the end if negative; or 0 if the axis is broadcast | |
| bounds, check | index, size; a condition | | for `check`, the error's class and message |
| raise | the error's arguments | | the error's class |
| table, allocate | ; bytes | a memory | for `table`, the constant array |
| size, overlap | a memory; two | its bytes; whether they share any | |
| load, store | memory, offset; and the value | the value; | their class of memory, once that is known |
| clear, copy | a memory; destination, source | | |
| reinterpret | a memory whose bits are read as another type | | |
| call | the leaves of the arguments | those of the result | a Callee |
| invoke | the parameters | the yields | a Subroutine, which is recursive |
| if | the condition | the yields of one of two regions | |
| loop | the most iterations, initial values | the iterations, final values | its Freedoms |
| chunks | whether threads may run them, the first, the step, the iterations | a measure of their work | |

A loop's region takes the index and the carried values, and yields whether to go on and their next values.
`derivatives.taping` describes the further kinds that reverse mode adds.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numba import extending
from numba.core import types


class _MemoryType(types.Type):
    """A run of bytes, with the reference count of the allocation that it lies in."""


MEMORY = _MemoryType("memory")
TAPE = "tape"  # a class of memory of its own
INDEX, BOOL = types.int64, types.boolean


@extending.register_model(_MemoryType)
class _MemoryModel(extending.models.StructModel):
    def __init__(self, models: Any, kind: Any) -> None:
        owner = types.MemInfoPointer(types.voidptr)
        super().__init__(models, kind, [("owner", owner), ("start", types.voidptr), ("size", INDEX)])


class Freedoms(NamedTuple):
    """What the user has allowed for a loop."""

    is_parallel: bool = False
    sums_in_any_order: bool = False


class SsaValue:
    """A constant has no region. A region's parameter has no instruction."""

    __slots__ = ("constant", "instruction", "region", "type")

    def __init__(self, kind: Any, region: Any, instruction: Any = None, constant: Any = None) -> None:
        self.type, self.constant = kind, constant
        self.region: Region = region
        self.instruction: Operation = instruction

    @property
    def is_constant(self) -> bool:
        return self.region is None

    def made_by(self, kind: str, detail: Any = None) -> Sequence[SsaValue]:
        """The arguments of its instruction, if that is such a one."""
        made = self.instruction
        return made.arguments if made and made.kind == kind and detail in (None, made.detail) else ()


_numbers: dict[tuple[Any, Any], SsaValue] = {}


def constant(value: Any, kind: Any = INDEX) -> SsaValue:
    """Equal numbers are one SsaValue. With None it is the zeros of the type."""
    if not isinstance(kind, types.Number | types.Boolean):
        key: Any = None
        if value is not None:
            return SsaValue(kind, None, constant=value)
    elif isinstance(kind, types.Integer | types.Boolean):
        key = value = (bool if kind == BOOL else int)(value or 0)
    else:
        value = kind.cast_python_value(0 if value is None else value).item()
        key = struct.pack("dd", value.real, value.imag)
    return _numbers.setdefault((kind, key), SsaValue(kind, None, constant=value))


ZERO, ONE, TRUE, FALSE = constant(0), constant(1), constant(True, BOOL), constant(False, BOOL)
ENDLESS = constant(2**63 - 1)  # the most iterations of a `while` loop


@dataclass(eq=False, slots=True)
class Operation:
    kind: str
    arguments: list[SsaValue]
    detail: Any
    location: str  # the user's file and line
    regions: Sequence[Region] = ()
    results: list[SsaValue] = field(default_factory=list)

    @property
    def function(self) -> Subroutine | None:
        """The one that it runs."""
        found = self.detail.function if self.kind == "call" else self.detail
        return found if isinstance(found, Subroutine) else None

    def calls(self) -> list[Callee]:
        """All that it leaves to Numba, in its regions and in the functions that it runs."""
        own = [self, *(each for region in self.regions for each in region.walk())]
        invoked = [x for each in own if each.function for x in each.function.walk()]
        return [each.detail for each in own + invoked if each.kind == "call"]


class Region:
    def __init__(self, parent: Region | None = None, is_loop: bool = False) -> None:
        self.parent, self.is_loop = parent, is_loop
        self.depth: int = parent.depth + 1 if parent else 0
        self.loops: int = (parent.loops if parent else 0) + is_loop  # that it lies in
        self.parameters: list[SsaValue] = []
        self.instructions: list[Operation] = []
        self.yields: list[SsaValue] = []
        self.computed: dict[Any, Any] = {}  # what the builder need not compute again

    def add_parameter(self, kind: Any) -> SsaValue:
        self.parameters.append(SsaValue(kind, self))
        return self.parameters[-1]

    def walk(self) -> Iterator[Operation]:
        """Each instruction, before those within it."""
        for instruction in self.instructions:
            yield instruction
            for region in instruction.regions:
                yield from region.walk()

    def free_values(self) -> list[SsaValue]:
        """Those from outside that it uses."""
        used = [value for each in self.walk() for value in uses(each)] + self.yields
        return [each for each in dict.fromkeys(used) if not each.is_constant and each.region.depth < self.depth]


def uses(instruction: Operation) -> list[SsaValue]:
    """Its arguments, and what its regions yield."""
    return [*instruction.arguments, *(value for region in instruction.regions for value in region.yields)]


@dataclass(eq=False)
class Subroutine:
    name: str
    body: Region = field(default_factory=Region)

    def with_callees(self) -> list[Subroutine]:
        found = [self]
        for function in found:
            invoked = dict.fromkeys(each.function for each in function.body.walk())
            found += [each for each in invoked if each is not None and each not in found]
        return found

    def walk(self) -> Iterator[Operation]:
        """Its instructions, and those of the functions that it invokes."""
        return (each for function in self.with_callees() for each in function.body.walk())


@dataclass(frozen=True)
class Callee:
    """What a `call` leaves to Numba."""

    function: Any  # as a Statement's `op`; or a Subroutine, whose derivative is `rule`
    name: str  # as in `names`, and empty if we know nothing of it
    kinds: tuple[Any, ...]  # of the arguments
    keywords: tuple[str, ...]  # the names of the last ones
    result: Any
    written: tuple[int, ...] = ()  # the arguments whose elements it may change
    is_aliasing: bool = False  # it may return its arguments' memory, or put one into another
    is_repeatable: bool = True  # it does the same again, and nothing else
    rule: Any = None

    @property
    def draws(self) -> bool:
        """From this thread's own random generators."""
        return self.name.startswith(("random.", "pyrandom."))


def is_inexact(kind: Any) -> bool:
    return isinstance(kind, types.Float | types.Complex)


def is_scalar(kind: Any) -> bool:
    return isinstance(kind, types.Number | types.Boolean | types.EnumMember)


def is_reference(kind: Any) -> bool:
    """A memory, a container, or anything else that may lead to numbers."""
    plain = (
        types.Dummy
        | types.ArrayFlags
        | types.UnicodeType
        | types.NPDatetime
        | types.NPTimedelta
        | types.ExternalFunctionPointer
    )
    return kind == types.voidptr or not (is_scalar(kind) or isinstance(kind, plain))
