"""Gradients of functions: `grad`, `value_and_grad` and `vjp`. They nest to any order."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any
from weakref import ref

import numpy as np

from numbagrad.autograd.imperative import gradients_of, output_gradient, retain_below
from numbagrad.autograd.nodes import Node, ViewOfArgument, is_mutable, next_order
from numbagrad.autograd.tape import Mode, is_recording
from numbagrad.autograd.variables import as_variables
from numbagrad.base import trees
from numbagrad.base.deferred import Deferred, differ
from numbagrad.base.frames import warn_user
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array, with_node
from numbagrad.core.interceptors import note_use, without_history
from numbagrad.core.operands import as_array


def _watched(given: Any, keep_history: bool) -> Array:
    """As an array under a node of its own, so that nested derivatives by the same array stay apart."""
    note_use(x := as_array(given))
    node = Node(x._layout.spec, [x._node] if keep_history and x._node else [])
    if type(given) in (float, complex) or (type(given) is Deferred and given.kind is float) or x._node is not None:
        node.python_value = given if x._node is None else x._node.python_value
    watched, node.is_variable = with_node(x, node), True
    node.is_mutable = is_mutable(given) if isinstance(given, Array) else isinstance(given, np.ndarray)
    node.view_of = ViewOfArgument(modes.era, node.order, [(ref(watched), ())])
    return watched


class _GradMode(Mode):
    def __init__(self, leaves: Sequence[Any]) -> None:
        super().__init__(True, None, is_call=True)
        self._leaves = leaves

    def values(self) -> dict[str, Any]:
        return super().values() | {"grad_arguments": modes.grad_arguments.union(map(type, self._leaves))}


def _detached(x: Any) -> Any:
    return without_history(x) if isinstance(x, Array) else x


class Recording:
    """One run of a function under the tape."""

    def __init__(self, function: Callable[..., Any], primals: tuple[Any, ...]) -> None:
        self.is_nested = is_recording()
        function, primals = as_variables(function, primals)
        leaves, self.structure = trees.flatten(primals)
        with _GradMode(leaves):
            inputs = [None if leaf is None else _watched(leaf, self.is_nested) for leaf in leaves]
            self.nodes = [None if x is None else x._node for x in inputs]
            self.result = function(*trees.unflatten(self.structure, inputs))
            for x in (self.result,) if isinstance(self.result, Array) else trees.flatten(self.result)[0]:
                if isinstance(x, Array) and x._storage.log is not None:
                    x._storage.log.note_use(x)

    def visible(self, tree: Any) -> Any:
        """`tree` for the caller, to whom its history matters only if it is itself being recorded."""
        if self.is_nested:
            return tree
        return _detached(tree) if isinstance(tree, Array) else trees.map(_detached, tree)

    def gradients(self, outputs: Sequence[tuple[Array, Array]], retain: bool) -> tuple[Any, ...]:
        recorded = [(x._node, gradient) for x, gradient in outputs if x._node is not None]
        found = iter(gradients_of([node for node in self.nodes if node is not None], recorded, retain=retain))
        return trees.unflatten(self.structure, [None if node is None else next(found) for node in self.nodes])


def split_aux(result: Any, has_aux: bool, caller: str) -> tuple[Any, Any]:
    if not has_aux:
        return result, None
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise TypeError(f"{caller}: with has_aux the function must return a pair, got {type(result).__name__}")
    return result[0], result[1]


def vjp(function: Callable[..., Any], *primals: Any) -> tuple[Any, Callable[..., tuple[Any, ...]]]:
    """Run a function, and return with its result a way to send gradients back through it.

    This vector-Jacobian product is what `grad` is made of. Use it where the result is not a scalar.

    Args:
        function: Returns an array, or nested lists, tuples and dicts of arrays.
        *primals: The arguments to call it with.

    Returns:
        `(result, pullback)`. The pullback takes a gradient for each array of the result, nested as the result is,
            with None for zero. It returns a tuple with the gradient of each primal, and can be called many times.

    Examples:
        >>> squares, pullback = ng.vjp(lambda x: x * x, ng.array([1.0, 2.0]))
        >>> (gradient,) = pullback(ng.array([1.0, 10.0]))
        >>> gradient.tolist()
        [2.0, 40.0]
    """
    recording = Recording(function, primals)
    outputs, structure = trees.flatten(recording.result)

    def pullback(cotangents: Any) -> tuple[Any, ...]:
        try:
            given = trees.flatten_like(structure, cotangents)
        except ValueError as error:
            raise ValueError(f"vjp: the gradients must be nested as the function's result is: {error}") from None
        pairs = [(out, g) for out, g in zip(outputs, given, strict=True) if isinstance(out, Array) and g is not None]
        start = next_order()
        gradients = recording.gradients([(out, output_gradient(out, g, "vjp")) for out, g in pairs], retain=True)
        if is_recording():
            retain_below(trees.flatten(gradients)[0], start)
        return gradients

    return recording.visible(recording.result), pullback


def with_chosen(
    function: Callable[..., Any],
    argnums: int | Sequence[int],
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
    caller: str,
) -> tuple[Any, ...]:
    """`function` as one of the arguments `argnums` alone, followed by those."""
    numbers = (argnums,) if isinstance(argnums, int) else tuple(argnums)
    if not all(-len(arguments) <= number < len(arguments) for number in numbers):
        raise TypeError(f"{caller}: argnums is {argnums}, but the call has {len(arguments)} positional arguments")
    if len({number % len(arguments) for number in numbers}) < len(numbers):
        raise ValueError(f"{caller}: argnums {argnums} names an argument twice")

    def of_chosen(*chosen: Any) -> Any:
        every = list(arguments)
        for number, argument in zip(numbers, chosen, strict=True):
            every[number] = argument
        return function(*every, **keywords)

    return of_chosen, *[arguments[number] for number in numbers]


def value_and_grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """Turn a function into one that computes both its value and its gradient, in one run.

    The gradient of a Parameter is an array, and that of a Block a dict with the keys of `collect_params()`.
    No `grad` buffer changes, and the training mode is left as it is.

    Args:
        function: Returns a real Array of one element.
        argnums: The position of the argument to differentiate by, or a tuple of positions, as for `grad`.
        has_aux: Whether `function` returns `(value, aux)`, where `aux` is passed through.

    Returns:
        A function of the same arguments that returns `(value, gradient)`, or with `has_aux`
            `((value, aux), gradient)`. The gradient is nested as the argument is.

    Examples:
        >>> value, gradient = ng.value_and_grad(lambda p: (p["w"] * p["w"]).sum())({"w": ng.array([1.0, 2.0])})
        >>> value.item(), gradient["w"].tolist()
        (5.0, [2.0, 4.0])
    """

    @functools.wraps(function)
    def differentiated(*arguments: Any, **keywords: Any) -> tuple[Any, Any]:
        of_chosen, *chosen = with_chosen(function, argnums, arguments, keywords, "grad")
        recording = Recording(of_chosen, tuple(chosen))
        warn_of_integers(recording.nodes, "grad")
        value, aux = split_aux(recording.result, has_aux, "grad")
        value = _as_loss(value)
        gradients = recording.gradients([(value, output_gradient(value, None, "grad"))], retain=recording.is_nested)
        result = (value, aux) if has_aux else value
        return recording.visible(result), gradients[0] if isinstance(argnums, int) else gradients

    return differentiated


def warn_of_integers(nodes: Sequence[Node | None], caller: str) -> None:
    is_inexact = [node.spec.dtype.is_inexact for node in nodes if node is not None]
    if is_inexact and not any(is_inexact):
        warn_user(f"{caller}: the gradient by integers or bools is zero; pass floats, as 3.0 for 3, or check argnums")


def _as_loss(value: Any) -> Array:
    if not isinstance(value, Array):  # a float has most likely lost its history to `.item()`
        raise TypeError(
            f"grad: the function must return a scalar Array, got {type(value).__name__}; see has_aux and vjp"
        )
    loss = as_array(value)
    if differ(loss._layout.spec.size, 1) or loss._layout.dtype.kind == "complex":
        raise TypeError(f"grad: the function must return a real scalar, got {loss._layout}; sum it, or use vjp")
    return loss


def grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[..., Any]:
    """Turn a function into one that computes its gradient.

    Unlike `autograd.record()`, it leaves the training mode as it is: for dropout, use `autograd.train_mode()`.

    Args:
        function: Returns a real Array of one element.
        argnums: The position of the argument to differentiate by, or a tuple of positions. That argument may be
            an array, a number, a Block, a Parameter, or nested lists, tuples and dicts of those.
        has_aux: Whether `function` returns `(value, aux)`, where `aux` is passed through.

    Returns:
        A function of the same arguments. It returns the gradient, nested as the argument is, or a tuple of
            gradients if `argnums` is a tuple. With `has_aux` it returns `(gradient, aux)`.

    Examples:
        >>> ng.grad(lambda x: (x * x).sum())(ng.array([1.0, 2.0])).tolist()
        [2.0, 4.0]
    """
    both = value_and_grad(function, argnums, has_aux=has_aux)

    @functools.wraps(function)
    def gradient_only(*arguments: Any, **keywords: Any) -> Any:
        value, gradient = both(*arguments, **keywords)
        return (gradient, value[1]) if has_aux else gradient

    return gradient_only


def partial_vjp(
    function: Callable[..., Any], inputs: Sequence[Any], wanted: Sequence[bool], output_gradients: Any
) -> list[Array | None]:
    """The gradients of the wanted inputs of `function(*inputs)`, and None for the others, which may be anything."""
    positions = [k for k, is_wanted in enumerate(wanted) if is_wanted]
    found = iter(vjp(*with_chosen(function, positions, tuple(inputs), {}, "vjp"))[1](output_gradients))
    return [next(found) if is_wanted else None for is_wanted in wanted]
