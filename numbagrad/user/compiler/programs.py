"""Whole programs: a user's function between its parameters and its results, and the derivatives of that."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba.core import types

from numbagrad.user.compiler.derivatives import straight
from numbagrad.user.compiler.derivatives.activity import Activity
from numbagrad.user.compiler.derivatives.calls import zero_like
from numbagrad.user.compiler.derivatives.expansion import expanded
from numbagrad.user.compiler.derivatives.forward import with_tangents
from numbagrad.user.compiler.derivatives.linearization import linearized
from numbagrad.user.compiler.derivatives.reverse import sweeps
from numbagrad.user.compiler.lowering import arrays
from numbagrad.user.compiler.lowering.statements import Lowering
from numbagrad.user.compiler.parallel import with_chunks
from numbagrad.user.compiler.ssa.aggregates import (
    LISTS,
    Aggregate,
    ArrayView,
    Compound,
    all_assembled,
    leaf_types,
    leaves,
    split,
)
from numbagrad.user.compiler.ssa.aliasing import Aliasing, Classifying, references
from numbagrad.user.compiler.ssa.ir import TRUE, ZERO, Freedoms, SsaValue, Subroutine, is_inexact
from numbagrad.user.compiler.ssa.rewriter import Rewriter
from numbagrad.user.compiler.ssa.simplify import simplified


class UserProgram(NamedTuple):
    """The function's parameters and yields are the leaves of these types. Each result is a number or a new array."""

    function: Subroutine
    parameters: Sequence[Any]
    results: Sequence[Any]

    def written(self) -> list[int]:
        """The parameters that it may write to."""
        aliasing, groups = Aliasing(self.function), split(self.parameters, self.function.body.parameters)
        return [k for k, own in enumerate(groups) if any(map(aliasing.is_written, references(own)))]

    def inexact_results(self) -> list[int]:
        return [k for k, kind in enumerate(self.results) if is_inexact(getattr(kind, "dtype", kind))]


def program(
    lowering: Lowering, name: str, kinds: Sequence[Any], body: Callable[..., Sequence[Aggregate]]
) -> UserProgram:
    """`body` takes the parameters, and returns the results."""
    function = Subroutine(name)
    with lowering.function(function, kinds) as parameters:
        results = body(*map(_from_start, parameters))
        function.body.yields = leaves(*results)
    return UserProgram(simplified(function), kinds, [each.type for each in results])


def _from_start(x: Aggregate) -> Aggregate:
    """A contiguous argument fills its memory."""
    return ArrayView(x.type, x.memory, ZERO, x.shape, x.strides) if getattr(x.type, "layout", "A") != "A" else x


def inlined(lowering: Lowering, source: UserProgram, arguments: Sequence[Aggregate]) -> list[Aggregate]:
    flat = Rewriter(lowering.builder).inline(source.function, leaves(*arguments))
    return all_assembled(lowering.builder, source.results, flat)


def _first_leaves(kinds: Sequence[Any], positions: Sequence[int]) -> list[int]:
    starts = [0, *itertools.accumulate(len(leaf_types(each)) for each in kinds)]
    return [starts[k] for k in positions]


def flat_results(lowering: Lowering, x: Aggregate) -> list[Aggregate]:
    """An optional's are followed by whether it has a value."""
    if isinstance(x, Compound):
        return [each for part in x.parts for each in flat_results(lowering, part)]
    if isinstance(x.type, LISTS):
        return [lowering.call_library(_as_array, x, lowering.lifted(None, types.NumberClass(x.type.dtype)))]
    if isinstance(x, ArrayView):
        return [arrays.copied(lowering.builder, x) if x.shape else arrays.read(lowering.builder, x)]
    return [] if x.type == types.none else [x]


def _as_array(items: Any, dtype: Any) -> Any:
    out = np.empty(len(items), dtype)
    for k in range(len(out)):
        out[k] = items[k]
    return out


def forward(lowering: Lowering, source: UserProgram, directions: Sequence[Sequence[int]]) -> UserProgram:
    """It takes a tangent for each parameter of each direction too, and adds each result's tangent in each direction."""
    derived = source
    for positions in directions:
        derived = _with_direction(lowering, derived, positions, source)
    by_reverse = straight.jacobian(lowering, source.function, directions) if len(directions) > 2 else None
    if by_reverse is not None and straight.cost(by_reverse) < straight.cost(derived.function):
        return derived._replace(function=by_reverse)
    return derived


def _with_direction(
    lowering: Lowering, source: UserProgram, positions: Sequence[int], primal: UserProgram
) -> UserProgram:
    outputs, count = primal.inexact_results(), len(source.parameters)
    inputs, yields = _first_leaves(source.parameters, positions), _first_leaves(source.results, outputs)
    function = with_tangents(lowering, source.function, inputs, yields)

    def body(*parameters: Aggregate) -> list[Aggregate]:
        given = leaves(*parameters[:count]) + [leaves(each)[0] for each in parameters[count:]]
        flat = Rewriter(lowering.builder).inline(function, given)
        results = all_assembled(lowering.builder, source.results, flat)
        changes = dict(zip(outputs, flat[len(flat) - len(outputs) :], strict=True))
        return results + [
            zero_like(lowering, x)
            if k not in changes
            else x.over(changes[k])
            if isinstance(x, ArrayView)
            else changes[k]
            for k, x in enumerate(results[: len(primal.results)])
        ]

    return program(lowering, function.name, [*source.parameters, *(source.parameters[k] for k in positions)], body)


def reverse(
    lowering: Lowering, source: UserProgram, positions: Sequence[int], level: int
) -> tuple[UserProgram, UserProgram]:
    """The two sweeps, with checkpoints at this level.

    The first also takes zeros for the gradient of each array at `positions`. The second takes a gradient for each
    inexact result, fills those arrays, and returns the gradients of the numbers at `positions`.
    """
    inputs, outputs = (
        _first_leaves(source.parameters, positions),
        _first_leaves(source.results, source.inexact_results()),
    )
    function = with_chunks(lowering, expanded(lowering, source.function, inputs, outputs, is_reverse=True)[0])
    for each in function.walk() if level else ():  # a segment must run again exactly as it did
        each.detail = each.detail._replace(sums_in_any_order=False) if each.kind == "loop" else each.detail
    activity = Activity(
        function, [function.body.parameters[k] for k in inputs], [function.body.yields[k] for k in outputs]
    )
    first, second = sweeps(lowering, linearized(lowering, function, activity, inputs, outputs), level)
    kinds = [source.parameters[k] for k in positions]
    gradients, numbers = [x for x in kinds if isinstance(x, types.Array)], [x for x in kinds if is_inexact(x)]
    seeds = [source.results[k] for k in source.inexact_results()]
    return (
        UserProgram(_taking_arrays(first, gradients), [*source.parameters, *gradients], source.results),
        UserProgram(_taking_arrays(second, seeds), seeds, numbers),
    )


def _taking_arrays(function: Subroutine, kinds: Sequence[Any]) -> Subroutine:
    """Its last parameters are for these types, but of an array only the memory. It gets the other leaves, unused."""
    body, count = function.body, len(function.body.parameters) - len(kinds)
    pairs = zip(body.parameters[count:], kinds, strict=True)
    body.parameters[count:] = [
        x for first, kind in pairs for x in (first, *(SsaValue(k, body) for k in leaf_types(kind)[1:]))
    ]
    return function


def for_each_element(lowering: Lowering, source: UserProgram, skipped: int) -> UserProgram:
    """Of a program on numbers, one on vectors of one length. The first parameters, if `skipped`, stay as they are."""
    builder = lowering.builder

    def body(*parameters: Aggregate) -> list[ArrayView]:
        size = parameters[-1].shape[0]
        outputs = [arrays.allocated(builder, kind[::1], [size]) for kind in source.results]

        def element(index: SsaValue, _: list[SsaValue]) -> list[SsaValue]:
            numbers = [arrays.element(builder, each, [index]) for each in parameters[skipped:]]
            for out, value in zip(outputs, inlined(lowering, source, [*parameters[:skipped], *numbers]), strict=True):
                arrays.write(builder, arrays.place(builder, out, [index]), value)
            return [TRUE]

        builder.loop(size, [], element, Freedoms(is_parallel=True))
        return outputs

    kinds = [*source.parameters[:skipped], *(kind[::1] for kind in source.parameters[skipped:])]
    return program(lowering, source.function.name, kinds, body)


def finished(lowering: Lowering, source: UserProgram) -> UserProgram:
    """For code that is not differentiated any further."""
    function = with_chunks(lowering, source.function)
    return source._replace(function=Classifying(lowering.builder, Aliasing(function)).function(function))
