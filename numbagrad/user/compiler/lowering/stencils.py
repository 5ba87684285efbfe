"""A call of a `@stencil`, as loops around its kernel."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numba.core import types

from numbagrad.user.compiler.lowering import arrays
from numbagrad.user.compiler.lowering.basic import BasicLowering
from numbagrad.user.compiler.ssa.aggregates import Aggregate, ArrayView
from numbagrad.user.compiler.ssa.ir import INDEX, SsaValue, constant


def applied(
    lowering: BasicLowering, stencil: Any, given: Sequence[Aggregate], keywords: Sequence[str], kind: Any
) -> ArrayView:
    builder, options, kernel = lowering.builder, stencil.options, stencil.kernel_ir.func_id.func
    count = len(stencil.kernel_ir.arg_names)
    arguments, named = given[:count], dict(zip(keywords, given[count:], strict=False))
    if len(given) != count + len(keywords) or set(keywords) - {"out"}:
        raise lowering.refusal("a stencil takes its kernel's arguments by position, and `out` by name")
    shape, absolute = arguments[0].shape, options.get("standard_indexing", ())

    def at(centre: Sequence[SsaValue]) -> Aggregate:
        pairs = zip(arguments, stencil.kernel_ir.arg_names, strict=True)
        centred = [
            replace(x, centre=tuple(centre)) if isinstance(x, ArrayView) and name not in absolute else x
            for x, name in pairs
        ]
        return lowering.call_python(kernel, centred)

    if (neighbourhood := options.get("neighborhood")) is None:
        lowering.offsets = []
        with builder.nested(is_loop=True) as draft:  # which is dropped
            at([draft.add_parameter(INDEX) for _ in shape])
        if not all(isinstance(x, SsaValue) and x.is_constant for keys in lowering.offsets for x in keys):
            raise lowering.refusal("a stencil whose indices are not constants needs a `neighborhood`")
        by_axis = [[x.constant for x in column] for column in zip(*lowering.offsets, strict=True)]
        neighbourhood = [(min(each), max(each)) for each in by_axis]
    out = named.get("out") or arrays.allocated(builder, kind.copy(layout="C"), shape)
    fits = builder.all(*map(builder.equal, shape, out.shape))
    builder.check(fits, ValueError, "a stencil's `out` must have the shape of its first argument")
    if "cval" in options or "out" not in named:
        fill = np.asarray(options.get("cval", 0)).item()
        arrays.copy_into(builder, out, constant(fill, types.complex128 if isinstance(fill, complex) else out.dtype))
    margins = [(-min(0, low), max(0, high)) for low, high in neighbourhood]
    sizes = [builder.apply(max, builder.sub(size, sum(margin)), 0) for size, margin in zip(shape, margins, strict=True)]
    with arrays.each_index(builder, sizes) as indices:
        centre = [builder.add(index, margin[0]) for index, margin in zip(indices, margins, strict=True)]
        arrays.write(builder, arrays.place(builder, out, centre), at(centre))
    return out
