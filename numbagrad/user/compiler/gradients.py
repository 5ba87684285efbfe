"""A function's value and gradient in one call, as a function of Numba's own."""

from __future__ import annotations

import inspect
import itertools
import os
import warnings
from collections.abc import Sequence
from typing import Any

import numba
from numba import extending
from numba.core import types

from numbagrad.user import callees
from numbagrad.user.compiler import layouts, programs
from numbagrad.user.compiler.derivatives.calls import zero_like
from numbagrad.user.compiler.driver import FunctionCompiler
from numbagrad.user.compiler.lowering import arrays
from numbagrad.user.compiler.lowering.statements import Lowering
from numbagrad.user.compiler.native.entries import call_compiled, compiled
from numbagrad.user.compiler.parallel import apart
from numbagrad.user.compiler.programs import UserProgram
from numbagrad.user.compiler.ssa.aggregates import Aggregate, ArrayView, Compound, leaves, tuple_of
from numbagrad.user.compiler.ssa.ir import Subroutine, is_inexact
from numbagrad.user.signatures import Style


def value_and_gradient(callee: Any, argnums: int | Sequence[int], style: Style) -> Any:
    compiler, source = FunctionCompiler(callee), callees.python_function(callee)
    assert source is not None
    made: dict[Any, Any] = {}

    @extending.intrinsic
    def both(_: Any, arguments: Any) -> Any:
        if (kind := types.unliteral(arguments)) not in made:
            with compiler.session():
                made[kind] = compiled(
                    _program(compiler, kind.types, argnums, style), os.urandom(16).hex(), is_for_python=False
                )
        return made[kind].signature, lambda context, builder, _, given: call_compiled(
            context, builder, made[kind], given
        )

    parameters = inspect.signature(source).parameters.values()
    if any(each.kind not in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD) for each in parameters):
        raise TypeError(f"njit_value_and_grad: {source.__name__} must not have `*` among its parameters")
    names, namespace = "".join(f"{each.name}, " for each in parameters), {"_both_": both, "__name__": __name__}
    exec(f"def value_and_grad({names}): return _both_(({names}))", namespace)
    function: Any = namespace["value_and_grad"]
    function.__defaults__, function.__doc__ = source.__defaults__, source.__doc__
    return numba.njit(function, nogil=True)


def _flat(x: Aggregate) -> list[Aggregate]:
    return [each for part in x.parts for each in _flat(part)] if isinstance(x.type, types.BaseTuple) else [x]


def _nested(kind: Any, parts: Any) -> Aggregate:
    """As the tuples in `kind` are."""
    if not isinstance(kind, types.BaseTuple):
        return next(parts)
    found = tuple([_nested(each, parts) for each in kind.types])
    return Compound(
        types.BaseTuple.from_types([each.type for each in found], getattr(kind, "instance_class", None)), found
    )


def _program(
    compiler: FunctionCompiler, kinds: Sequence[Any], argnums: int | Sequence[int], style: Style
) -> UserProgram:
    lowering, whole, function = compiler.lowering, types.BaseTuple.from_types(kinds), Subroutine("value_and_grad")
    with lowering.function(function, [whole]) as (arguments,):
        given, numbers = _flat(arguments), [argnums] if isinstance(argnums, int) else argnums
        ends = itertools.accumulate((len(_flat(each)) for each in arguments.parts), initial=0)
        groups = list(itertools.starmap(range, itertools.pairwise(ends)))
        positions = [k for number in numbers for k in groups[number]]
        for k in positions:
            if not is_inexact(given[k].dtype if isinstance(given[k].type, types.Array) else given[k].type):
                raise TypeError(
                    f"njit_value_and_grad: only floats and arrays of them have a gradient, not {given[k].type}"
                )
        source = _source(compiler, whole, [x.type for x in given], positions)
        written = source.written()
        if any(not isinstance(given[k].type, types.Array | types.NumPyRandomGeneratorType) for k in written):
            raise TypeError(f"njit_value_and_grad: {source.function.name} may change an argument that is not an array")
        views = [(k, x) for k, x in enumerate(given) if isinstance(x, ArrayView)]
        pairs = [
            (a.memory, b.memory) for (j, a), (k, b) in itertools.combinations(views, 2) if j in written or k in written
        ]
        message = f"{compiler.name} writes to an argument that shares memory with another; pass it a copy"
        lowering.builder.check(apart(lowering.builder, iter(pairs)), ValueError, message)
        changed = {k: x for k, x in views if k in written}
        if changed and style is Style.BY_RESULT:
            warnings.warn(
                f"{compiler.name} may write to copies of its arguments, which the caller does not see; wrap it in "
                "numbagrad.differentiable with in_place=True or False to say which you want",
                stacklevel=1,
            )
        given = [
            lowering.converted(lowering.copied(x) if k in written else x, kind)
            for k, (x, kind) in enumerate(zip(given, source.parameters, strict=True))
        ]
        value, gradients = _swept(lowering, source, given, positions, changed if style is Style.IN_PLACE else {})
        rest = iter(gradients)
        nested = [_nested(kinds[number], rest) for number in numbers]
        results = [value, nested[0] if isinstance(argnums, int) else tuple_of(nested)]
        function.body.yields = leaves(*results)
    return UserProgram(function, [whole], [each.type for each in results])


def _source(compiler: FunctionCompiler, whole: Any, kinds: Sequence[Any], positions: Sequence[int]) -> UserProgram:
    """It takes the arrays at `positions` in C order, as their gradients are."""
    lowering, others = compiler.lowering, [k for k, each in enumerate(kinds) if layouts.in_c_order(each) != each]
    if others and layouts.layout_matters(lowering, lambda by: _lowered(compiler, by, whole, kinds)):
        if any(kinds[k].layout == "A" for k in others):  # whose strides are not known here
            raise TypeError(
                f"njit_value_and_grad: the value of {compiler.name} may depend on the strides of an argument, as it "
                "takes a view or a copy by them; pass contiguous arrays"
            )
        return layouts.taking_c_order(lowering, _lowered(compiler, lowering, whole, kinds), dict.fromkeys(others, ()))
    taken = [layouts.in_c_order(each) if k in positions else each for k, each in enumerate(kinds)]
    return _lowered(compiler, lowering, whole, taken)


def _lowered(compiler: FunctionCompiler, lowering: Lowering, whole: Any, kinds: Sequence[Any]) -> UserProgram:
    def body(*parameters: Aggregate) -> list[Aggregate]:
        arguments = _nested(whole, iter(parameters)).parts
        result = lowering.call(compiler.read(tuple([each.type for each in arguments])), arguments)
        if not isinstance(result.type, types.Float):
            raise TypeError(f"njit_value_and_grad: the function must return a real number, not {result.type}")
        return [result]

    return programs.program(lowering, compiler.name, kinds, body)


def _swept(
    lowering: Lowering,
    source: UserProgram,
    given: Sequence[Aggregate],
    positions: Sequence[int],
    updated: dict[int, ArrayView],
) -> tuple[Any, Any]:
    builder, (first, second) = lowering.builder, programs.reverse(lowering, source, positions, 0)
    filled = {k: zero_like(lowering, given[k]) for k in positions if isinstance(given[k], ArrayView)}
    (value,) = builder.emit("invoke", leaves(*given, *filled.values()), source.results, first.function)
    for k, original in updated.items():  # before the reverse sweep may undo the writes
        arrays.copy_into(builder, original, given[k])
    numbers = iter(builder.emit("invoke", [lowering.lifted(1, value.type)], second.results, second.function))
    builder.emit("hold", leaves(*given))  # the reverse sweep reads them too
    return value, [filled.get(k) or next(numbers) for k in positions]
