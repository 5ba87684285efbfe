"""The reverse of a `prange`. Iterations that only read the same place in the forward sweep all add to it now.

Where each stays within a band around its index, chunks take turns, the even and then the odd. For any other memory each
chunk has adjoints of its own, which are added up in order; or one thread does all, if that would cost less.
"""

from __future__ import annotations

import itertools
import operator
from functools import partial
from typing import Any

from numba.core import types

from numbagrad.user.compiler.bands import Band, band_of
from numbagrad.user.compiler.derivatives.scopes import Chunk, ReverseScopes
from numbagrad.user.compiler.lowering import arrays
from numbagrad.user.compiler.parallel import accesses_of, added_in_order, apart
from numbagrad.user.compiler.ssa.aggregates import itemsize
from numbagrad.user.compiler.ssa.aliasing import references
from numbagrad.user.compiler.ssa.builder import Builder
from numbagrad.user.compiler.ssa.ir import FALSE, INDEX, MEMORY, ZERO, Operation, Region, SsaValue, constant, uses
from numbagrad.user.compiler.tape_layout import CHUNKS


def _shared(reverse: ReverseScopes, source: Region) -> tuple[dict[SsaValue, Band], dict[SsaValue, Any]] | None:
    """The shadows from outside: those with a band, and the others with the type of their floats."""
    linearized, banded, private = reverse.linearized, {}, {}
    class_of, (*_, loop) = linearized.aliasing.class_of, [each for each in source.instructions if each.kind == "loop"]
    outer = {class_of(each) for each in references(source.free_values()) if linearized.is_shadow(each)}
    if any(class_of(x) in outer for each in source.walk() if each.kind != "hold" for x in references(uses(each))):
        return None  # a shadow is passed on, so that we cannot give it another address
    groups = {memory: [x for x in own if x in linearized.shadows] for memory, own in accesses_of(source).items()}
    by_shadow = {linearized.shadows[own[0]]: own for own in groups.values() if own}
    for _, call, _, adjoints in filter(None, map(linearized.rules.get, source.walk())):
        for x, shadow in zip(call.arguments, adjoints, strict=False):
            if shadow and x.type == MEMORY and class_of(shadow) in outer:
                by_shadow.setdefault(shadow, []).append(call)
    for shadow, own in by_shadow.items():
        if all(each in source.instructions for each in own):  # a chunk's sum
            continue
        index = loop.regions[0].parameters[0], loop.arguments[0].made_by("apply", operator.sub)[1]
        band = None if any(each.kind == "call" for each in own) else band_of(own, index, source)
        kinds = {getattr(x, "underlying_float", x) for each in own for x in _float_types(each)}
        if band is not None:
            banded[shadow] = band
        elif len(kinds) == 1 and not any(each.kind == "store" for each in own):
            (private[shadow],) = kinds
        else:
            return None
    return banded, private


def _float_types(access: Operation) -> list[Any]:
    if access.kind == "call":
        return [each.dtype for each in access.detail.kinds if isinstance(each, types.Array)]
    return [(access.results or access.arguments)[-1].type]


def backward(reverse: ReverseScopes, instruction: Operation) -> None:
    builder, (source,), class_of = reverse.builder, instruction.regions, reverse.linearized.aliasing.class_of
    shared = _shared(reverse, source)
    banded, private = shared or ({}, {})
    is_concurrent, count = (
        reverse.need(instruction.arguments[0]) if shared else FALSE,
        reverse.need(instruction.arguments[3]),
    )
    shadows = {each: reverse.need(each) for each in (*banded, *private)}
    pairs = [(shadows[a], shadows[b]) for a, b in itertools.combinations(banded, 2) if class_of(a) is class_of(b)]
    width = max((each.width for each in banded.values()), default=0)
    private_bytes = builder.add(0, *[builder.size(shadows[each]) for each in private])
    is_concurrent = builder.all(
        is_concurrent,
        apart(builder, iter(pairs)),
        builder.apply(operator.ge, count, 2 * width * CHUNKS),
        *[each.holds(builder, reverse.need, count) for each in banded.values()],
        builder.apply(
            operator.le, builder.mul(private_bytes, CHUNKS), builder.mul(reverse.need(instruction.results[0]), 32)
        ),
    )
    copies = {
        each: _zeros(builder, builder.select(is_concurrent, builder.mul(builder.size(shadows[each]), CHUNKS), 0))
        for each in private
    }
    sums: dict[SsaValue, SsaValue] = {}
    outside = builder.region
    with builder.counted(constant(1 + bool(width))) as turn:
        with builder.nested(is_loop=True) as region:
            index, chunk = region.add_parameter(INDEX), Chunk(region)
            for each, memory in copies.items():
                part = partial(
                    builder.emit, "part", [memory, builder.mul(index, builder.size(shadows[each]))], [MEMORY]
                )
                (chunk.shadows[each],) = builder.branch(is_concurrent, part, [shadows[each]].copy)
            reverse.chunk = chunk
            with reverse.scope(source, index):
                reverse.reverse(source)
            reverse.chunk = None
            for value, variable in chunk.variables.items():
                with builder.at(outside):
                    sums[value] = builder.allocate(constant(CHUNKS * itemsize(value.type)))
                builder.store(
                    sums[value],
                    builder.mul(index, itemsize(value.type)),
                    *builder.emit("get", [variable], [value.type]),
                )
        builder.emit("chunks", [is_concurrent, turn, constant(1 + bool(width)), count], [INDEX], regions=(region,))
    for value, memory in sums.items():
        reverse.add(value, added_in_order(builder, memory, constant(0, value.type)))
    for each, kind in private.items():
        size = builder.size(shadows[each])
        shape = builder.select(is_concurrent, CHUNKS, ZERO), builder.apply(operator.floordiv, size, itemsize(kind))
        with arrays.each_index(builder, shape) as (number, k):
            offset = builder.mul(k, itemsize(kind))
            change = builder.load(copies[each], builder.add(builder.mul(number, size), offset), kind)
            builder.emit("accumulate", [shadows[each], offset, change])


def _zeros(builder: Builder, size: SsaValue) -> SsaValue:
    builder.emit("clear", [memory := builder.allocate(size)])
    return memory
