"""`vmap`: a function of one example, on many at once."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from numbagrad import ops
from numbagrad.base import trees
from numbagrad.base.deferred import differ
from numbagrad.core.arrays import Array, alias, on_device_of
from numbagrad.core.operands import as_array
from numbagrad.ops.declaring.axes import integer, one_axis
from numbagrad.transforms.control.leaves import Leaves
from numbagrad.transforms.control.repeating import Outputs, repeat
from numbagrad.transforms.control.running import Order
from numbagrad.transforms.jit import Jitted


def _axis_of_each_leaf(axes: Any, tree: Any, name: str) -> list[Any]:
    """`axes` is nested as the top of `tree` is."""
    given, structure = trees.flatten(axes)
    try:
        parts = trees.flatten_like(structure, tree)
    except ValueError as error:
        raise ValueError(f"vmap: {name} does not match what it is for: {error}") from None
    given = [axis if axis is None else integer(axis, "vmap", f"each of {name}") for axis in given]
    return [axis for axis, part in zip(given, parts, strict=True) for _ in trees.flatten(part)[0]]


def _common_size(stacks: Sequence[Array], axis_size: int | None) -> int:
    sizes = [*([] if axis_size is None else [axis_size]), *(x.shape[0] for x in stacks)]
    if not sizes:
        raise ValueError("vmap: no argument is mapped; give an axis in in_axes, or axis_size")
    if any(differ(sizes[0], size) for size in sizes):
        raise ValueError(f"vmap: the mapped axes must have one size, but have {sizes}")
    return sizes[0]


def call_mapped(
    function: Callable[..., Any], given: Any, in_axes: Any, out_axes: Any, axis_size: int | None, caller: str | None
) -> Any:
    """`function(given)`, for each example."""
    (leaves, structure), stacks = trees.flatten(given), {}
    for k, (leaf, axis) in enumerate(zip(leaves, _axis_of_each_leaf(in_axes, given, "in_axes"), strict=True)):
        if axis is not None and leaf is not None:
            if not getattr(leaf, "shape", ()):
                raise ValueError(f"vmap: cannot map {leaf!r:.40} along axis {axis}; give it None in in_axes")
            x = as_array(leaf, *leaves)
            stacks[k] = ops.moveaxis(x, axis, 0) if one_axis(axis, x.ndim, "vmap") else x
    seen: list[tuple[Leaves, list[Any]]] = []

    def step(_: Sequence[Array], rows: Sequence[Array]) -> Outputs:
        own = {
            k: alias(x, type(leaves[k])) if isinstance(leaves[k], Array) else x
            for k, x in zip(stacks, rows, strict=True)
        }
        result = function(trees.unflatten(structure, [own.get(k, leaf) for k, leaf in enumerate(leaves)]))
        found, axes = Leaves(result, "vmap: the results"), _axis_of_each_leaf(out_axes, result, "out_axes")
        axes = [axis for axis, leaf in zip(axes, trees.flatten(result)[0], strict=True) if leaf is not None]
        seen[:] = [(found, axes)]
        pairs = list(zip(found.arrays(*rows), axes, strict=True))
        return Outputs(
            stacked=[x for x, axis in pairs if axis is not None], shared=[x for x, axis in pairs if axis is None]
        )

    arrays = list(stacks.values())
    with on_device_of(arrays):
        outputs = repeat(step, [], arrays, _common_size(arrays, axis_size), Order.AT_ONCE, caller)
    stacked, shared, ((found, axes),) = iter(outputs.stacked), iter(outputs.shared), seen
    return found.tree(
        [
            next(shared) if axis is None else ops.moveaxis(next(stacked), 0, axis) if axis else next(stacked)
            for axis in axes
        ]
    )


def vmap(
    function: Callable[..., Any], /, in_axes: Any = 0, out_axes: Any = 0, *, axis_size: int | None = None
) -> Callable[..., Any]:
    """Turn a function of one example into a function of a batch.

    The result is that of calling `function` for each index along an axis and stacking the results, but it is computed
    all at once. Each example draws its own random numbers.

    Args:
        function: The function of one example.
        in_axes: The axis that runs over the examples, or None for an argument that all share; or a tuple with one
            for each argument, which may be nested as that is. Keyword arguments are mapped along their first axis.
        out_axes: Where the results get their new axis, given in the same way.
        axis_size: The number of examples. It is needed only if no argument is mapped.

    Returns:
        The function of the batch.

    Examples:
        >>> rows, weights = ng.array([[1.0, 2.0], [3.0, 4.0]]), ng.array([1.0, 10.0])
        >>> ng.vmap(lambda row, w: (row * w).sum(), in_axes=(0, None))(rows, weights).tolist()
        [21.0, 43.0]
    """
    if not callable(function):
        raise TypeError(f"vmap: expected a function, got {type(function).__name__}")

    @functools.wraps(function, updated=())
    def mapped(*arguments: Any, **keywords: Any) -> Any:
        def of_all(given: Any) -> Any:
            return function(*given[0], **given[1])

        return call_mapped(of_all, (arguments, keywords), (in_axes, 0), out_axes, axis_size, "vmap")

    return (
        function.transformed(f"vmap{in_axes, out_axes, axis_size}", mapped) if isinstance(function, Jitted) else mapped
    )
