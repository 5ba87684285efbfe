"""What an operator asks a target to do. Eager calls and fused graphs both lower to these tasks."""

from __future__ import annotations

import operator
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType

Body = Callable[..., Any]  # a function of scalars, which is compiled into kernels
NOWHERE = -(1 << 63)  # a displacement at which a GPU stores nothing


@dataclass(eq=False)
class Buffer:
    """A name for memory that has no address yet, or for a scalar that is passed by value."""

    nbytes: int


class Access(NamedTuple):
    """The word `buffer + offset + index . strides`: an address in bytes, or with no buffer a number.

    Strides line up with the last axes of a task, as shapes do in broadcasting; the others are 0.
    """

    buffer: Buffer | None
    offset: int = 0
    strides: tuple[int, ...] = ()

    def over(self, rank: int) -> tuple[int, ...]:
        """The strides along all axes of a task of this rank."""
        return (0,) * (rank - len(self.strides)) + self.strides

    def with_strides(self, strides: tuple[int, ...]) -> Access:
        return Access(self.buffer, self.offset, strides)


class Fold(NamedTuple):
    """An associative way to combine elements, and the value that it starts from."""

    combine: Body
    identity: Callable[[DType], Any]


class Fault(NamedTuple):
    """The error to raise when a kernel rejects a value, which takes the place of `{}` in the message."""

    kind: Callable[[str], Any]
    message: str
    dtype: DType

    def error(self, word: int) -> Exception:
        return self.kind(self.message.format(word % 2**64 if self.dtype.kind == "unsigned" else word))


class Opcode(Enum):
    """The kinds of Expr. Each comment gives the arguments, then the detail."""

    LOAD = "load"  # [byte displacement]; an Access
    WORD = "word"  # none; an Access, whose word is the value itself
    APPLY = "apply"  # any; a Body
    CONVERT = "convert"  # value
    FOLD = "fold"  # value; a Fold, which runs over the loop's reduced axes
    REQUIRE = "require"  # value, condition; a Fault
    STORE = "store"  # value, [byte displacement]; an Access
    ACCUMULATE = "accumulate"  # like STORE, but adds to what is there
    MAXIMIZE = "maximize"  # like STORE with a displacement, but keeps the greater of two signed integers
    STORE_ROW = "store_row"  # value; an Access that does not move along the reduced axes

    __hash__ = object.__hash__  # Enum's own is written in Python


# For inner loops: Python 3.11 is slow to find a member of an Enum.
LOAD, WORD, APPLY, FOLD, REQUIRE = Opcode.LOAD, Opcode.WORD, Opcode.APPLY, Opcode.FOLD, Opcode.REQUIRE

Detail = Access | Body | Fold | Fault | None  # which of them depends on the Opcode


class Expr:
    """A node in the expression graph that a Loop evaluates for each element.

    A load, a word or a store also has its detail as `access`, which other nodes lack.
    """

    __slots__ = ("access", "arguments", "detail", "dtype", "opcode")

    def __init__(self, opcode: Opcode, dtype: DType, arguments: tuple[Expr, ...] = (), detail: Detail = None) -> None:
        self.opcode, self.dtype, self.arguments, self.detail = opcode, dtype, arguments, detail
        if type(detail) is Access:  # a slot and not a property, as the fusion passes read it in their inner loops
            self.access = detail

    def with_arguments(self, arguments: tuple[Expr, ...]) -> Expr:
        return Expr(self.opcode, self.dtype, arguments, self.detail)

    def with_access(self, access: Access) -> Expr:
        return Expr(self.opcode, self.dtype, self.arguments, access)

    def to(self, dtype: DType) -> Expr:
        return self if dtype is self.dtype else Expr(Opcode.CONVERT, dtype, (self,))

    def map(self, body: Body, *others: Expr, dtype: DType | None = None) -> Expr:
        """`body(self, *others)`, which has this value's dtype unless another is given."""
        return Expr(APPLY, dtype or self.dtype, (self, *others), body)

    def fold(self, fold: Fold) -> Expr:
        return Expr(Opcode.FOLD, self.dtype, (self,), fold)

    def require(self, condition: Expr, kind: Callable[[str], Any], message: str) -> Expr:
        """This integer, or an error wherever `condition` is false."""
        return Expr(Opcode.REQUIRE, self.dtype, (self, condition), Fault(kind, message, self.dtype))

    def __add__(self, other: Expr) -> Expr:
        return self.map(operator.add, other)

    def __sub__(self, other: Expr) -> Expr:
        return self.map(operator.sub, other)

    def __mul__(self, other: Expr) -> Expr:
        return self.map(operator.mul, other)

    def __truediv__(self, other: Expr) -> Expr:
        return self.map(operator.truediv, other)


Displacement = Callable[[Sequence[int]], Expr]  # the bytes by which indices move, given the indexed axes' strides


def number(value: float, dtype: DType = dtypes.int64) -> Expr:
    """A constant that is passed at run time, so that its value is no part of the kernel."""
    if isinstance(value, float):
        (bits,) = struct.unpack("q", struct.pack("d", value))
        return Expr(Opcode.WORD, dtypes.float64, detail=Access(None, bits)).to(dtype)
    return position((), value).to(dtype)


def position(strides: tuple[int, ...], start: int = 0) -> Expr:
    """The int64 `start + index . strides`."""
    return Expr(Opcode.WORD, dtypes.int64, detail=Access(None, start, strides))


def walk(roots: Sequence[Expr]) -> list[Expr]:
    """Every node under `roots` once, arguments first."""
    seen: dict[Expr, None] = {}
    _visit(roots, seen)
    return list(seen)


def _visit(nodes: Sequence[Expr], seen: dict[Expr, None]) -> None:
    for node in nodes:
        if node not in seen:
            if node.arguments:
                _visit(node.arguments, seen)
            seen[node] = None


def rewrite(roots: Sequence[Expr], replace: Callable[[Expr], Expr]) -> tuple[Expr, ...]:
    """Rebuild the graph under `roots` from the leaves up, passing each node through `replace`."""
    done: dict[Expr, Expr] = {}
    rebuilt = done.__getitem__
    for node in walk(roots):
        same = not node.arguments or (arguments := tuple(map(rebuilt, node.arguments))) == node.arguments
        done[node] = replace(node if same else Expr(node.opcode, node.dtype, arguments, node.detail))
    return tuple(map(rebuilt, roots))


@dataclass(frozen=True, eq=False)
class Loop:
    """Evaluate `stores` at every index of `shape`: a map, a reduction, a row kernel or a mixture."""

    shape: tuple[int, ...]
    stores: tuple[Expr, ...]
    reduced: tuple[int, ...] = ()


CompositeAxis = tuple[tuple[int, int], ...]  # the extents and strides of axes that are flattened into one


class Matrices(NamedTuple):
    """A batch of matrices. A right operand's rows and columns may be composite axes, as a convolution's windows are.

    One that `is_packed` lies in the panels that the CPU's kernel reads. Its strides hold for each panel's first line.
    """

    access: Access  # over the batch axes, then rows and columns
    dtype: DType
    composite_axes: tuple[CompositeAxis, CompositeAxis] | None = None
    is_packed: bool = False


@dataclass(frozen=True, eq=False)
class Product:
    """`out = left @ right`, summed in the dtype that `out` is computed in; then a map over the same indices."""

    shape: tuple[int, ...]  # of `out`, whose columns are adjacent
    depth: int
    left: Matrices
    right: Matrices
    out: Matrices
    epilogue: tuple[Expr, ...] = ()
    allows_tf32: bool = False  # factors of float32 may be rounded to 11 bits


@dataclass(frozen=True, eq=False)
class Routine:
    """Run a kernel of one's own, for work that is not elementwise, at every index of `shape`.

    `make(*statics)` returns the kernel. Its words are those of `reads` and then `writes`. On a GPU,
    a `team` of threads makes each call together, and each gets its number in place of scratch memory.
    """

    make: Callable[..., Body]
    statics: tuple[Any, ...]
    shape: tuple[int, ...]
    reads: tuple[Access, ...]
    writes: tuple[Access, ...]
    parameters: tuple[int, ...]
    cost: int  # of one call, in elements
    team: int = 1


@dataclass(frozen=True, eq=False)
class Bind:
    """From here on, `buffer` starts at this address, or has this scalar's value. So a loop's kernels know no step."""

    buffer: Buffer
    word: Access


@dataclass(frozen=True, eq=False)
class Repeat:
    count: int | Access  # or the address of a bool: as long as that holds
    steps: Sequence[Step]


@dataclass(frozen=True, eq=False)
class Branch:
    condition: Access  # of a bool
    then: Sequence[Step]
    otherwise: Sequence[Step]


@dataclass(frozen=True, eq=False)
class ControlFlow:
    """Tasks in loops and branches, or on a GPU in counted loops. What outlasts an iteration needs a Bind."""

    steps: Sequence[Step]
    reads: tuple[Access, ...]
    writes: tuple[Access, ...]
    shape: tuple[int, ...] = ()

    @property
    def writes_operands(self) -> bool:
        """If so, its steps may reach one array through several buffers."""
        return not {each.buffer for each in self.reads}.isdisjoint(each.buffer for each in self.writes)


@dataclass(frozen=True, eq=False)
class Tiled:
    """At each index of `shape`, run all `steps` on one piece of the data. The CPU makes these of other tasks.

    `views` has where their buffers lie, with strides over `shape`. Any other is a temporary of the piece.
    """

    shape: tuple[int, ...]
    views: Mapping[Buffer, Access]
    steps: Sequence[tuple[str, Task]]
    last_steps: Sequence[tuple[str, Task]]  # at the end of the last axis, where the piece may be shorter

    @property
    def reads(self) -> tuple[Access, ...]:
        return tuple(self.views.values())

    writes = reads


Task = Loop | Product | Routine | ControlFlow | Tiled
Step = tuple[str, Task] | Bind | Repeat | Branch  # a task comes with the names of its operators
