"""The tape: an interceptor that gives each result a node, which knows how to send a gradient back."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Iterable, Sequence
from functools import cache
from typing import Any

from numbagrad.base.layout import ArraySpec
from numbagrad.base.lookup import ops
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array, make
from numbagrad.core.dispatch import Run, install
from numbagrad.core.operands import Operand, Weak
from numbagrad.core.operators import Operator, Parameters, Vjp

Restore = Callable[[Any], Any]  # stands something else in for a saved value
next_order = itertools.count().__next__


class Node:
    """A value's place in the graph. Its parents were made before it, and so have a lower `order`.

    An operator on a recorded array is always recorded, even one like `>`, so that backward finds
    every array that a result came from. `is_differentiable` says whether a gradient can get further.
    """

    __slots__ = ("is_differentiable", "order", "parents", "spec")
    gradient: Array | None = None
    is_released = False

    def __init__(self, spec: ArraySpec, parents: Sequence[Node] = ()) -> None:
        self.spec, self.parents, self.order = spec, parents, next_order()
        self.is_differentiable = spec.dtype.is_inexact

    @property
    def sender(self) -> Node:
        """The node whose `pull` gives this one's parents their gradients."""
        return self

    def pull(
        self, gradient: Any, wanted: Container[Node] | None, restore: Restore | None
    ) -> Iterable[tuple[Node, Any]]:
        """The gradients of those parents that are wanted. As it stands, a node hands its own on."""
        return [(parent, gradient) for parent in self.parents if wanted is None or parent in wanted]

    def saved(self) -> Iterable[Any]:
        return ()

    def release(self) -> None:
        """Let go of what was saved."""


class Leaf(Node):
    """An array with `attach_grad`."""

    __slots__ = ("gradient", "request")

    request: str

    def release(self) -> None:
        self.parents = ()


class Joint(Node):
    """A call with several outputs. Its `pull` gets a list of (number of an output, its gradient).

    It has no parents of its own: each Output names just those that it came from. It is never
    released. What it saved goes when the last output lets go of it.
    """

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name, self.parents, self.order, self.is_differentiable = name, (), next_order(), True

    def pull_last(self, gradient: Any, places: dict[Node, Array]) -> Iterable[tuple[Node, Any]]:
        """`pull`, when only leaves are left. If it cannot fail, it may put a leaf's gradient in its place."""
        return self.pull(gradient, None, None)


class Output(Node):
    __slots__ = ("is_released", "name", "number")

    def __init__(self, spec: ArraySpec, call: Joint, number: int, sources: Sequence[Node]) -> None:
        super().__init__(spec, [call, *sources])
        self.name, self.number, self.is_released = call.name, number, False

    @property
    def sender(self) -> Node:
        return self.parents[0]

    def pull(
        self, gradient: Any, wanted: Container[Node] | None, restore: Restore | None
    ) -> Iterable[tuple[Node, Any]]:
        if self.is_released:
            raise released_error(self.name)
        return [(self.parents[0], [(self.number, gradient)])]

    def release(self) -> None:
        self.is_released, self.parents = True, ()


class Step(Node):
    """An operator's result. Each rule is a parent, its VJP, and the VJP's arguments after the gradient."""

    __slots__ = ("is_released", "operator", "out", "rules", "versions")

    operator: Operator[Any]
    out: Array | None  # the result without its node, which would make a cycle
    rules: Sequence[tuple[Node, Vjp, list[Any]]]
    versions: Sequence[tuple[Array, int]]

    def pull(
        self, gradient: Any, wanted: Container[Node] | None, restore: Restore | None
    ) -> Iterable[tuple[Node, Any]]:
        if self.is_released:
            raise released_error(self.operator.label)
        check_versions(self.versions, self.operator.label)
        rules = self.rules
        if restore is not None or self.spec.dtype.kind == "complex" or (self.out is not None and is_recording()):
            rules = [(parent, vjp, [self._prepared(v, restore) for v in saved]) for parent, vjp, saved in rules]
        return [(parent, vjp(gradient, *saved)) for parent, vjp, saved in rules if wanted is None or parent in wanted]

    def _prepared(self, value: Any, restore: Restore | None) -> Any:
        value = self._linked(value)
        if restore is not None:
            value = restore(value)
        if self.operator.holomorphic and type(value) is complex:
            return value.conjugate()
        is_complex = isinstance(value, Array) and value._layout.dtype.kind == "complex"
        return ops.conj(value) if self.operator.holomorphic and is_complex else value

    def _linked(self, value: Any) -> Any:
        is_out = value is self.out and value is not None
        return make(value._layout, value._storage, value._address, self) if is_out else value

    def saved(self) -> Iterable[Any]:
        return [self._linked(value) for _, _, values in self.rules for value in values]

    def release(self) -> None:
        self.is_released, self.out = True, None
        self.parents = self.rules = self.versions = ()


def released_error(name: str) -> RuntimeError:
    return RuntimeError(
        f"backward has been through this {name} before and has freed what it saved; "
        "pass retain_graph=True the first time, or detach() arrays that outlive a step"
    )


def check_versions(versions: Iterable[tuple[Array, int]], name: str) -> None:
    for array, version in versions:
        if array._storage.version != version:
            raise RuntimeError(
                f"the gradient of {name} needs an array ({array._layout}) that was overwritten after it was "
                "recorded; write to a copy, or after backward"
            )


_OUT, _SHAPE, _POSITION, _INPUT, _REST, _PARAMETER = range(6)


@cache
def _needs(operator: Operator[Any], number: int) -> tuple[Vjp | None, list[tuple[int, int]]]:
    """The VJP of an operator's input, and where each of its arguments comes from."""
    vjp = operator.vjps[number] if operator.vjps else None
    if vjp is None:
        return None, []
    sources = {"out": (_OUT, 0), "shape": (_SHAPE, 0), "position": (_POSITION, 0)}
    sources |= {name.lstrip("*"): (_REST if "*" in name else _INPUT, k) for k, name in enumerate(operator.inputs)}
    sources |= {name: (_PARAMETER, k) for k, name in enumerate(operator.parameters)}
    names = list(vjp.__code__.co_varnames[1 : vjp.__code__.co_argcount])
    names += [name[1:] for name in operator.inputs if "*" in name and name[1:] in vjp.__code__.co_varnames]
    return vjp, [sources[name] for name in names]


def _record(operator: Operator[Any], operands: Sequence[Operand], parameters: Parameters, out: Array) -> Step:
    step = object.__new__(Step)
    step.spec, step.order, step.operator = out._layout.spec, next_order(), operator
    step.is_released, step.out = False, None
    parents, rules, versions = step.parents, step.rules, step.versions = [], [], []
    last, is_inexact = len(operator.inputs) - 1, out._layout.dtype.is_inexact
    for position, operand in enumerate(operands):
        parent = operand._node
        if parent is None:
            continue
        parents.append(parent)
        vjp, needs = _needs(operator, position if position < last else last)
        if vjp is None or not (is_inexact and parent.is_differentiable):
            continue
        saved: list[Any] = []
        for source, index in needs:
            if source == _PARAMETER:
                saved.append(parameters[index])
            elif source == _SHAPE:
                saved.append(operand._layout.shape)
            elif source == _POSITION:
                saved.append(position)
            else:
                if source == _OUT and step.out is None:
                    step.out = make(out._layout, out._storage, out._address)
                for value in (
                    (step.out,) if source == _OUT else operands[index : index + 1 if source == _INPUT else None]
                ):
                    if isinstance(value, Weak):
                        saved.append(value.value)
                    elif value is not None:
                        saved.append(value)
                        versions.append((value, value._storage.version))
        rules.append((parent, vjp, saved))
    step.is_differentiable = bool(rules)
    return step


def tape(below: Run) -> Run:
    def run(operator: Operator[Any], operands: tuple[Operand, ...], parameters: Parameters) -> Array:
        out = below(operator, operands, parameters)
        for operand in operands:
            if operand._node is not None:
                out._node = _record(operator, operands, parameters, out)
                break
        return out

    return run


def is_recording() -> bool:
    return tape in modes.interceptors


def is_training() -> bool:
    return modes.is_training


class Mode:
    """Turns recording and training on or off, or with None leaves them, for the length of a `with`."""

    def __init__(self, recording: bool | None, training: bool | None) -> None:
        self._recording, self._training = recording, training
        self._earlier: list[Any] = []

    def __enter__(self) -> None:
        interceptors = modes.interceptors
        self._earlier.append((interceptors, modes.is_training))
        if self._recording is not None and self._recording != (tape in interceptors):
            others, lowest = [i for i in interceptors if i is not tape], int(modes.tracer is not None)
            # Just above a tracer, so that it records what the other interceptors really run.
            install((*others[:lowest], *[tape] * self._recording, *others[lowest:]))
        if self._training is not None:
            modes.is_training = self._training

    def __exit__(self, *_: object) -> None:
        interceptors, modes.is_training = self._earlier.pop()
        if interceptors is not modes.interceptors:
            install(interceptors)


def record(train_mode: bool = True) -> Mode:
    """Within this `with`, operators on arrays with `attach_grad` are recorded for `backward`."""
    return Mode(True, train_mode)


def pause(train_mode: bool = False) -> Mode:
    """Within this `with`, nothing is recorded."""
    return Mode(False, train_mode)


def train_mode() -> Mode:
    return Mode(None, True)


def predict_mode() -> Mode:
    return Mode(None, False)


def is_recorded(x: Operand) -> bool:
    """Whether writing to `x`, or from it, would make the recorded history untrue."""
    return x._node is not None and (not isinstance(x._node, Leaf) or is_recording())
