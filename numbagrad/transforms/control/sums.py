"""Sums over all steps or examples, as the gradient of a shared weight is.

A sum of products is one product of the stacked factors: quicker, and no weight's gradient is ever stacked.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from numbagrad import ops
from numbagrad.base.deferred import is_known
from numbagrad.base.layout import WeakLayout
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array
from numbagrad.core.operands import Ref
from numbagrad.graph.equations import Equation
from numbagrad.ir.tasks import Buffer
from numbagrad.ops.declaring.axes import broadcast
from numbagrad.ops.displacing import gathered_shape
from numbagrad.ops.gathering import scatter_add
from numbagrad.transforms.control.subgraphs import Subgraph

Contraction = Callable[[Equation, Sequence[Array]], Array]  # from its operands' stacks, the sum of its results
_LINEAR = ("add", "subtract", "negative", "transpose", "reshape", "astype", "sum_to")


def _merged(x: Array) -> Array:
    return ops.reshape(x, (x.shape[0] * x.shape[1], *x.shape[2:]))


def _products(equation: Equation, stacks: Sequence[Array]) -> Array:
    left, right = stacks
    return ops.matmul(ops.matrix_transpose(_merged(ops.matrix_transpose(left))), _merged(right))


def _outer_products(equation: Equation, stacks: Sequence[Array]) -> Array:
    return _products(equation, stacks if equation.arrays[0].shape[1] == 1 else stacks[::-1])


def _convolutions(equation: Equation, stacks: Sequence[Array]) -> Array:
    return modes.run(equation.operator, tuple(map(_merged, stacks)), equation.parameters)


def _scatters(equation: Equation, stacks: Sequence[Array]) -> Array:
    (first, _, shape), (_, *rows) = equation.parameters, equation.arrays
    gathered, rank = gathered_shape(shape, first, rows), len(broadcast(*(ref.shape for ref in rows)))
    values, *indices = (
        ops.expand_dims(x, tuple(range(1, 2 + wanted - x.ndim)))
        for x, wanted in zip(stacks, (len(gathered), *[rank] * len(rows)), strict=True)
    )
    values = ops.moveaxis(ops.broadcast_to(values, (values.shape[0], *gathered)), 0, first)
    return modes.run(scatter_add, (values, *indices), equation.parameters)


def _contraction(equation: Equation) -> Contraction | None:
    name, shapes = equation.operator.name, [ref.shape for ref in equation.arrays]
    if name in ("matmul", "multiply") and list(map(len, shapes)) == [2, 2]:
        is_outer = any(a[1] == b[0] == 1 and 1 not in (a[0], b[1]) for a, b in (shapes, shapes[::-1]))
        return _products if name == "matmul" else _outer_products if is_outer else None
    return {"conv_weight_gradient": _convolutions, "scatter_add": _scatters, "short_scatter_add": _scatters}.get(name)


class Sums:
    """What must be `stacked`, and what `added` up as it comes, to get the totals of some outputs."""

    def __init__(
        self, body: Subgraph, outputs: Sequence[Ref], varying: Collection[Buffer], may_stack: Callable[[Equation], bool]
    ) -> None:
        self.stacked: dict[Ref, None] = {}
        self._producers: dict[Ref, Equation] = {}  # of what leads back to a contraction, or to parts
        written = body.graph.written
        for equation in body.equations if outputs else ():
            refs = [*equation.arrays, *equation.made]
            is_plain = all(ref.buffer not in written and is_known(ref.shape) for ref in refs)
            is_plain = is_plain and len(refs) == len(equation.operands) + 1 and refs[-1].buffer in varying
            if is_plain and not any(isinstance(ref.layout, WeakLayout) for ref in refs):
                is_linear = equation.operator.name in _LINEAR and any(
                    map(self._producers.__contains__, equation.arrays)
                )
                is_of_parts = equation.operator.name == "assemble"  # the gradient of slices, which are summed first
                if is_linear or is_of_parts or (_contraction(equation) and may_stack(equation)):
                    self._producers.setdefault(refs[-1], equation)
        needed = set(outputs)
        self._equations: list[Equation] = []
        for ref, equation in reversed(self._producers.items()):
            if ref in needed:
                self._equations.insert(0, equation)
                if _contraction(equation):
                    self.stacked |= dict.fromkeys(equation.arrays)
                else:
                    needed.update(equation.arrays)
        made = [*outputs, *(ref for each in self._equations if not _contraction(each) for ref in each.arrays)]
        self.added = dict.fromkeys(ref for ref in made if ref not in self._producers)

    def totals(self, stacks: Mapping[Ref, Array], added: Mapping[Ref, Array]) -> dict[Ref, Any]:
        totals = dict(added)
        for equation in self._equations:
            if contraction := _contraction(equation):
                total = contraction(equation, [stacks[ref] for ref in equation.arrays])
            else:
                total = modes.run(
                    equation.operator, tuple([totals[ref] for ref in equation.arrays]), equation.parameters
                )
            totals[equation.made[0]] = total
        return totals
