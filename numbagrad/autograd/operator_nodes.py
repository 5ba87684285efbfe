"""How an operator's call is recorded: what its VJPs name is saved, and nothing else."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, Self
from weakref import ref

from numbagrad.autograd.calls import CallNode, Destinations, Rule
from numbagrad.autograd.nodes import (
    Gradient,
    Node,
    constant_node,
    next_order,
    overwritten_error,
    released_error,
)
from numbagrad.autograd.saving import copy_borrowed, note_saver
from numbagrad.autograd.watchers import BackwardWatcher
from numbagrad.base import trees
from numbagrad.base.lookup import ops
from numbagrad.base.modes import modes
from numbagrad.base.storage import FOREIGN_ERA
from numbagrad.core.arrays import Array, make, with_node
from numbagrad.core.interceptors import Intercepting
from numbagrad.core.operands import Operand, Weak, operand, value_of
from numbagrad.core.operators import MultiOperator, Operator, Parameters, Vjp


class OperatorNode(Node):
    """The result of an operator that has one. `vjps` has a parent, its VJP, and the arguments after the gradient."""

    operator: Operator[Any]
    vjps: Sequence[tuple[Node, Vjp, list[Any]]]
    linear: tuple[Parameters, tuple[int, ...]] | None = None  # the parameters, and the position of each VJP's input
    out: Array | None = None  # the result without its node, which would make a cycle

    @property
    def label(self) -> str:  # type: ignore[override]
        return self.operator.label

    def backward(self, gradient: Any, wanted: Container[Node] | None) -> Iterable[tuple[Node, Gradient]]:
        if self.is_released:
            raise released_error(self.operator.label)
        for array, version in self.versions:
            if array._storage.version != version:
                raise overwritten_error(array, self.label)
        vjps = self.vjps
        if self.spec.dtype.kind == "complex" or (self.out is not None and modes.interceptors.is_recording):
            vjps = [(parent, vjp, list(map(self._prepared, saved))) for parent, vjp, saved in vjps]
        gradients = []
        for parent, vjp, saved in vjps:
            if wanted is None or parent in wanted:
                gradients.append((parent, vjp(gradient, *saved)))
        return gradients

    def forward(self, tangents: Mapping[Node, Array]) -> Iterable[Array] | None:
        operator, dtype = self.operator, self.spec.dtype
        if any(array._storage.version != version for array, version in self.versions):
            return None  # for `backward` to raise
        if self.linear is not None:
            parameters, positions = self.linear
            return [
                modes.run(operator, _with_tangent(operator, position, tangents[parent], saved), parameters)
                for (parent, _, saved), position in zip(self.vjps, positions, strict=True)
                if parent in tangents
            ]
        if not operator.is_elementwise or any(node.spec.dtype.kind == "complex" for node in (self, *self.parents)):
            return None
        terms = [
            vjp(ops.astype(tangents[parent], dtype, copy=False), *map(self._linked, saved))
            for parent, vjp, saved in self.vjps
            if parent in tangents
        ]
        return [term for term in terms if term is not None]

    def _prepared(self, value: Any) -> Any:
        value = self._linked(value)
        if self.operator.holomorphic and type(value) is complex:
            return value.conjugate()
        is_complex = isinstance(value, Array) and value._layout.dtype.kind == "complex"
        return ops.conj(value) if self.operator.holomorphic and is_complex else value

    def _linked(self, value: Any) -> Any:
        return with_node(value, self) if value is self.out and value is not None else value

    def receivers(self) -> Iterable[Node]:
        return [parent for parent, _, _ in self.vjps]

    def saved(self) -> Sequence[Any]:
        return [*(self._linked(value) for _, _, values in self.vjps for value in values), self.linear]

    def rebuilt(self, nodes: Mapping[Node, Node], saved: Sequence[Any]) -> Self:
        twin, values = super().rebuilt(nodes, saved), iter(saved)
        twin.vjps = [(nodes[parent], vjp, [next(values) for _ in own]) for parent, vjp, own in self.vjps]
        twin.out, twin.linear = None, next(values)
        return twin

    def replace_saved(self, replacements: Mapping[int, Array]) -> None:
        self.vjps = [(parent, vjp, [replacements.get(id(x), x) for x in saved]) for parent, vjp, saved in self.vjps]
        self.versions = [(copy, copy._storage.version) for copy in replacements.values()] + [
            pair for pair in self.versions if id(pair[0]) not in replacements
        ]
        self.out = replacements.get(id(self.out), self.out)

    def release(self) -> None:
        self.vjps, self.versions, self.out = (), (), None
        self._cut_off()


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


def _with_tangent(operator: Operator[Any], position: int, tangent: Array, saved: Sequence[Any]) -> tuple[Any, ...]:
    """The operands of a linear operator, with a tangent at `position`."""
    operands, values = {position: tangent}, iter(saved)
    for source, index in _needs(operator, position)[1]:
        if source == _REST:  # which comes last
            operands.update(enumerate(values, index))
        elif (value := next(values)) is not None and source == _INPUT:
            operands[index] = value
    return tuple([operand(operands[k]) for k in sorted(operands)])


def record_result(operator: Operator[Any], operands: Sequence[Operand], parameters: Parameters, out: Array) -> None:
    parents: list[Node] = []
    vjps: list[tuple[Node, Vjp, list[Any]]] = []
    versions: list[tuple[Array, int]] = []
    positions: tuple[int, ...] = ()
    is_foreign = False
    last, is_inexact, bare_out = len(operator.inputs) - 1, out._layout.dtype.is_inexact, None
    for position, given in enumerate(operands):
        parent = given._link  # which the tape has brought up to date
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
                saved.append(given._layout.shape)
            elif source == _POSITION:
                saved.append(position)
            else:
                if source == _OUT and bare_out is None:
                    bare_out = make(out._layout, out._storage, out._address)
                for value in (
                    (bare_out,) if source == _OUT else operands[index : index + 1 if source == _INPUT else None]
                ):
                    if isinstance(value, Weak):
                        saved.append(value.value)
                    elif value is not None:
                        saved.append(value)
                        versions.append((value, (storage := value._storage).version))
                        is_foreign = is_foreign or storage.era == FOREIGN_ERA
        vjps.append((parent, vjp, saved))
        positions += (position,)
    if not vjps:
        out._node = constant_node(out._layout.spec, parents)
        return
    node = out._link = object.__new__(OperatorNode)
    node.spec, node.parents, node.order, node.is_differentiable = out._layout.spec, parents, next_order(), True
    node.operator, node.vjps, node.versions, node.out, node.is_released = operator, vjps, versions, bare_out, False
    if positions[-1] < operator.linear_inputs:
        node.linear = parameters, positions
    if versions:
        if is_foreign:
            copy_borrowed(node)
        note_saver(node)
    elif (base := parents[0].view_of) is not None and out._storage is operands[0]._storage:
        node.view_of = base._replace(steps=(*base.steps, (operator, parameters)))
        base.handles.append((ref(out), node.view_of.steps))


class _OperatorRule(Rule):
    def __init__(self, operator: MultiOperator[Any], count: int, structure: trees.Structure) -> None:
        self.label, self._operator, self._count, self._structure = operator.label, operator, count, structure
        self.is_users, self.has_jvp = operator.has_users_vjp, not operator.has_users_vjp

    def backward(
        self, gradients: Mapping[int, Array], saved: Sequence[Any], wanted: tuple[bool, ...], _: Destinations
    ) -> Sequence[Gradient]:
        by_result = [gradients.get(number) for number in range(self._count)]
        arguments = by_result, trees.unflatten(self._structure, saved), wanted
        if not (self.is_users and modes.interceptors.is_recording):
            return self._operator.backward(*arguments)
        with Intercepting(watcher := BackwardWatcher([*by_result, *saved])):
            found = self._operator.backward(*arguments)
        return watcher.guarded(found, self.label)


def record_results(
    operator: MultiOperator[Any], operands: Sequence[Operand], parameters: Parameters, results: Sequence[Array]
) -> None:
    inputs = [x._node for x in operands]
    if not (operator.is_differentiable and any(node and node.is_differentiable for node in inputs)):
        for x in results:
            x._node = constant_node(x._layout.spec, filter(None, inputs))
        return
    bare = [with_node(x, None) for x in results]
    saved, structure = trees.flatten(operator.save([value_of(x) for x in operands], bare, parameters), trees.is_opaque)
    numbers = {id(x): number for number, x in enumerate(bare)}
    links = {k: numbers[id(value)] for k, value in enumerate(saved) if id(value) in numbers}
    rule = _OperatorRule(operator, len(results), structure)
    call = CallNode(rule, inputs, saved, links)
    if not rule.is_users:  # which see to that themselves
        copy_borrowed(call)
    for number, x in enumerate(results):
        x._node = call.result_node(number, x)
