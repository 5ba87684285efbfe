"""How an operator's call is recorded: what its VJPs name is saved, and nothing else."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, Self

from numbagrad.autograd.calls import CallNode, Destinations, Rule
from numbagrad.autograd.nodes import Gradient, Node, constant_node, next_order, overwritten_error, released_error
from numbagrad.autograd.watchers import BackwardWatcher
from numbagrad.base import trees
from numbagrad.base.lookup import ops
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array, make, with_node
from numbagrad.core.interceptors import Intercepting
from numbagrad.core.operands import Operand, Weak, value_of
from numbagrad.core.operators import MultiOperator, Operator, Parameters, Vjp


class OperatorNode(Node):
    """The result of an operator that has one. `vjps` has a parent, its VJP, and the arguments after the gradient."""

    operator: Operator[Any]
    vjps: Sequence[tuple[Node, Vjp, list[Any]]]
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
        return [self._linked(value) for _, _, values in self.vjps for value in values]

    def rebuilt(self, nodes: Mapping[Node, Node], saved: Sequence[Any]) -> Self:
        twin, values = super().rebuilt(nodes, saved), iter(saved)
        twin.vjps = [(nodes[parent], vjp, [next(values) for _ in own]) for parent, vjp, own in self.vjps]
        twin.out = None
        return twin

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


def record_result(operator: Operator[Any], operands: Sequence[Operand], parameters: Parameters, out: Array) -> None:
    parents: list[Node] = []
    vjps: list[tuple[Node, Vjp, list[Any]]] = []
    versions: list[tuple[Array, int]] = []
    last, is_inexact, bare_out = len(operator.inputs) - 1, out._layout.dtype.is_inexact, None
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
                if source == _OUT and bare_out is None:
                    bare_out = make(out._layout, out._storage, out._address)
                for value in (
                    (bare_out,) if source == _OUT else operands[index : index + 1 if source == _INPUT else None]
                ):
                    if isinstance(value, Weak):
                        saved.append(value.value)
                    elif value is not None:
                        saved.append(value)
                        versions.append((value, value._storage.version))
        vjps.append((parent, vjp, saved))
    if not vjps:
        out._node = constant_node(out._layout.spec, parents)
        return
    node = out._node = object.__new__(OperatorNode)
    node.spec, node.parents, node.order, node.is_differentiable = out._layout.spec, parents, next_order(), True
    node.operator, node.vjps, node.versions, node.out, node.is_released = operator, vjps, versions, bare_out, False


class _OperatorRule(Rule):
    def __init__(self, operator: MultiOperator[Any], count: int, structure: trees.Structure) -> None:
        self.label, self._operator, self._count, self._structure = operator.label, operator, count, structure
        self.is_users, self.has_jvp = operator.has_users_vjp, operator.has_jvp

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
    for number, x in enumerate(results):
        x._node = call.result_node(number, x)
