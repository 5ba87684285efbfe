"""The nodes of the tape. Each stands for one array, and knows how to send its gradient back."""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple, Self
from weakref import ref

from numbagrad.base.layout import ArraySpec
from numbagrad.core.arrays import Array

next_order = itertools.count().__next__


class Patch(NamedTuple):
    """A gradient that is zero outside the slice `key`. Patches are put together once, not padded one by one."""

    key: tuple[Any, ...]
    values: Array


Gradient = Array | Patch | dict[int, Array] | None  # the dict is by the number of a call's result
Steps = tuple[tuple[Any, tuple[Any, ...]], ...]  # operators, with their parameters
Versions = Sequence[tuple[Array, int]]  # arrays, each with the count of writes that it had when it was saved


class ViewOfArgument(NamedTuple):
    """How an array comes from an argument of `grad`, which gets memory of its own when it is first written to."""

    era: int
    born: int  # the order of the argument's node
    handles: list[tuple[ref[Array], Steps]]  # of the argument and all its views
    steps: Steps = ()


class Node:
    """Its parents were made before it, and so have a lower `order`. As it stands, it hands its gradient on to them.

    An operator on a recorded array is always recorded, even one like `>`, so that backward finds
    every array that a result came from. `is_differentiable` says whether a gradient can get further.
    """

    spec: ArraySpec
    parents: Sequence[Node]
    order: int
    is_differentiable: bool
    label = "operator"  # for messages
    is_released = False
    versions: Versions = ()
    request = "null"  # of a Leaf, as is `gradient`
    gradient: Array | None = None
    kept_by: ref[Node] | None = None  # a later Leaf for the same array, which is to get this one's whole gradient
    retained_below = -1  # its parents of a lower order are in a graph that was retained when it was differentiated
    is_in_checkpoint = False  # so the checkpoint's results do not lead back to it
    python_value: Any = None  # with all its digits; see `python_value`
    line: str | None = None  # the user's, if `detect_nan` noted it
    is_variable = False  # of `grad`, `vjp` or `jvp`
    is_mutable = False  # see `is_mutable`
    view_of: ViewOfArgument | None = None
    _outline: Node | None = None

    def __init__(self, spec: ArraySpec, parents: Sequence[Node] = ()) -> None:
        self.spec, self.parents, self.order = spec, parents, next_order()
        self.is_differentiable = spec.dtype.is_inexact

    @property
    def sender(self) -> Node:
        """The node whose `backward` gives this one's parents their gradients."""
        return self

    def backward(self, gradient: Any, wanted: Container[Node] | None) -> Iterable[tuple[Node, Gradient]]:
        """The gradients of those parents that are wanted; with None, of all."""
        return [(parent, gradient) for parent in self.receivers() if wanted is None or parent in wanted]

    def forward(self, tangents: Mapping[Node, Array]) -> Iterable[Array] | None:
        """The terms of its tangent, from those that its parents have; or None to have `backward` transposed."""
        return [tangents[parent] for parent in self.parents if parent in tangents]

    def receivers(self) -> Iterable[Node]:
        """The parents that `backward` may give a gradient to."""
        return [parent for parent in self.parents if parent.is_differentiable]

    def saved(self) -> Sequence[Any]:
        """The residuals: all that `backward` reads. Arrays come with their history."""
        return ()

    def rebuilt(self, nodes: Mapping[Node, Node], saved: Sequence[Any]) -> Self:
        """A new node like this, with the counterparts in `nodes` of its parents, and other residuals.

        This is how a traced call keeps its tape without the arrays, and restores them for the backward pass.
        """
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), order=next_order(), retained_below=-1, _outline=None, view_of=None)
        twin.parents = [nodes[parent] for parent in self.parents]
        # Whoever supplies the residuals checks them. But what was overwritten within the trace stays an error.
        twin.versions = [(x, -1) for x, version in self.versions if x._storage.version != version]
        return twin

    def replace_saved(self, replacements: Mapping[int, Array]) -> None:
        """Those of its residuals that have these `id`s."""

    def release(self) -> None:
        """Let go of what was saved."""

    def forget(self) -> None:
        """Let go of the parents too, in forward mode, once the tangent is known."""
        self.release()
        self.is_released, self.parents = False, ()

    def _cut_off(self) -> None:
        """Forget the parents, so that a result which outlives its step does not hold on to earlier ones."""
        self.is_released, self.parents = True, ()
        if self._outline is not None:
            self._outline.parents = ()


class Leaf(Node):
    """An array with `attach_grad`."""

    gradient: Array

    def __init__(self, spec: ArraySpec, request: str, gradient: Array) -> None:
        super().__init__(spec)
        self.request, self.gradient = request, gradient

    def release(self) -> None:
        self.parents = ()


class NoDerivativeError(RuntimeError):
    pass


class RefusingNode(Node):
    """For an array that depends on the `refused` nodes in a way that no one recorded, and else on what `rest` does."""

    def __init__(self, spec: ArraySpec, refused: Sequence[Node], reason: str, rest: Node | None = None) -> None:
        super().__init__(spec, [*refused, rest] if rest else refused)
        self._count, self._reason = len(refused), reason

    def backward(self, gradient: Any, wanted: Container[Node] | None) -> Iterable[tuple[Node, Gradient]]:
        passed = [
            k for k, node in enumerate(self.parents) if node.is_differentiable and (wanted is None or node in wanted)
        ]
        if passed and passed[0] < self._count:
            raise NoDerivativeError(self._reason)
        return [(self.parents[k], gradient) for k in passed]

    def forward(self, tangents: Mapping[Node, Array]) -> Iterable[Array] | None:
        if any(parent in tangents for parent in self.parents[: self._count]):
            raise NoDerivativeError(self._reason)
        return super().forward(tangents)


def constant_node(spec: ArraySpec, parents: Iterable[Node]) -> Node:
    """For an array that came from `parents`, but has no gradient by them. It keeps none of their residuals alive."""
    node = Node(spec, [outline(parent) for parent in parents])
    node.is_differentiable = False
    return node


def outline(node: Node) -> Node:
    """A node that leads to the same leaves, through nodes that hold nothing."""

    def known(node: Node) -> Node | None:
        return node if type(node) is Leaf or not (node.parents and node.is_differentiable) else node._outline

    pending = [node]  # not by recursion, as a tape can be very long
    while True:
        last = pending[-1]
        if (found := known(last)) is None:
            parents = [parent for parent in last.parents if parent is not last.sender]
            if missing := [parent for parent in parents if known(parent) is None]:
                pending += missing
                continue
            found = last._outline = Node(last.spec, [known(parent) or parent for parent in parents])
            found.order, found.is_differentiable = last.order, False
        pending.pop()
        if not pending:
            return found


def ancestry(outputs: Iterable[Node], oldest: int = -1) -> list[Node]:
    """`outputs` and all that they came from, parents first. The search ends at nodes older than `oldest`."""
    found = dict.fromkeys(outputs)
    pending = list(found)
    while pending:
        node = pending.pop()
        for parent in node.parents if node.order >= oldest else ():
            if parent not in found:
                found[parent] = None
                pending.append(parent)
    return sorted(found, key=attrgetter("order"))


def released_error(label: str) -> RuntimeError:
    return RuntimeError(
        f"backward has been through this {label} before and has freed what it saved; "
        "pass retain_graph=True the first time, or detach() arrays that outlive a step"
    )


def overwritten_error(array: Array, label: str) -> RuntimeError:
    return RuntimeError(
        f"the gradient of {label} needs an array ({array._layout}) that was overwritten after it was "
        "recorded; write to a copy, or after backward"
    )


def python_value(x: Array) -> Any:
    """The number that `grad` made this array of, which may be Deferred, unless it has been written to since."""
    return None if x._node is None or x._storage.version else x._node.python_value


def is_mutable(x: Array) -> bool:
    """Whether NumPy would have an array here. What operators give without an axis are scalars, which `+=` replaces."""
    return bool(x._layout.shape) or x._node is None or x._node.is_mutable
