"""The derivative of a callee that has its own: from `.defvjp`, or from the equation of `implicit`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba.core import errors, types

from numbagrad.user.compiler import support
from numbagrad.user.compiler.derivatives.calls import CallRule, zero_like
from numbagrad.user.compiler.derivatives.forward import with_tangents
from numbagrad.user.compiler.frontend import short_error
from numbagrad.user.compiler.library.operands import undetermined
from numbagrad.user.compiler.lowering import arrays
from numbagrad.user.compiler.lowering.statements import Lowering
from numbagrad.user.compiler.ssa.aggregates import (
    Aggregate,
    ArrayView,
    Compound,
    assembled,
    float_leaves,
    leaves,
    parts_with_floats,
)
from numbagrad.user.compiler.ssa.ir import Callee, SsaValue, constant
from numbagrad.user.compiler.ssa.rewriter import Rewriter
from numbagrad.user.compiler.translator import Untranslatable


def custom_rule(lowering: Lowering, callee: Callee) -> CallRule:
    if callee.written:
        raise lowering.refusal(
            f"{callee.function.name} has a derivative of its own, so it must not write to its arguments"
        )
    return (_ImplicitRule if callee.rule._vjp is None else _VjpRule)(lowering, callee)


class _VjpRule(CallRule):
    reads_values = True

    def _gradients(self, arguments: Sequence[Aggregate], y: Aggregate, g: Aggregate) -> list[list[Aggregate | None]]:
        """For each argument, one for each of its parts with floats."""
        lowering, name = self.lowering, self.callee.function.name
        try:
            found = lowering.call_library(self.callee.rule._vjp, *[_copied(lowering, x) for x in (g, y, *arguments)])
        except (errors.NumbaError, Untranslatable, TypeError) as error:
            cause = str(short_error(error, f"the VJP of {name}")).partition("\n")[0]
            raise lowering.refusal(
                f"{name} is called from compiled code, so its VJP must compile too, but we {cause}"
            ) from None
        gradients = found.parts if isinstance(found.type, types.BaseTuple) else (found,)
        if len(gradients) != len(arguments):
            raise ValueError(f"the VJP of {name} must give {len(arguments)} gradients, not {len(gradients)}")
        return list(map(self._fitted, gradients, arguments))

    def _fitted(self, gradient: Aggregate, x: Aggregate) -> list[Aggregate | None]:
        lowering, builder = self.lowering, self.lowering.builder
        if gradient.type == types.none or not parts_with_floats(x):
            return [None] * len(parts_with_floats(x))
        if isinstance(x, Compound):
            return [each for pair in zip(gradient.parts, x.parts, strict=True) for each in self._fitted(*pair)]
        gradient = lowering.unwrapped(gradient)
        shape, wanted = getattr(gradient, "shape", ()), getattr(x, "shape", ())
        fits = builder.all(constant(len(shape) == len(wanted), types.boolean), *map(builder.equal, shape, wanted))
        builder.check(
            fits, ValueError, f"the VJP of {self.callee.function.name} gave a gradient of another shape than its input"
        )
        dtype = getattr(x, "dtype", x.type)
        gradient = gradient if isinstance(dtype, types.Complex) else lowering.call_library(_real, gradient)
        return [lowering.converted(gradient, x.type.copy(layout="A") if isinstance(x, ArrayView) else dtype)]

    def vjp(self, arguments: Sequence[Aggregate], y: Aggregate, g: Aggregate, wanted: Sequence[Any]) -> Sequence[Any]:
        return self._gradients(arguments, y, g)

    def jvp(self, arguments: Sequence[Aggregate], y: Aggregate, tangents: Sequence[Aggregate | None]) -> Aggregate:
        """One VJP for each element of the result."""
        lowering, builder = self.lowering, self.lowering.builder

        def change(g: Aggregate) -> SsaValue:
            pairs = zip(self._gradients(arguments, y, g), tangents, strict=True)
            both = [pair for own, t in pairs if t for pair in zip(own, parts_with_floats(t), strict=True) if pair[0]]
            return builder.add(constant(0, types.float64), *[lowering.call_library(_inner, *pair) for pair in both])

        def tangent(part: Aggregate, within: Any) -> Aggregate:
            """`within` makes the result's gradient from this part's."""
            if isinstance(part, Compound):
                zeros = zero_like(lowering, part).parts
                wrappers = [
                    lambda g, k=k: within(Compound(part.type, (*zeros[:k], g, *zeros[k + 1 :])))
                    for k in range(len(zeros))
                ]
                return Compound(part.type, tuple(map(tangent, part.parts, wrappers)))
            if not parts_with_floats(part):
                return zero_like(lowering, part)
            dtype, out, g = getattr(part, "dtype", part.type), zero_like(lowering, part), zero_like(lowering, part)
            with arrays.each_index(builder, getattr(part, "shape", ())) as indices:
                changes = []
                for unit in (1, 1j)[: 1 + isinstance(dtype, types.Complex)]:
                    arrays.write(builder, arrays.place(builder, g, indices), constant(unit, dtype)) if isinstance(
                        g, ArrayView
                    ) else None
                    changes.append(
                        builder.mul(
                            change(within(g if isinstance(g, ArrayView) else constant(unit, dtype))),
                            constant(unit, dtype),
                        )
                    )
                if not isinstance(out, ArrayView):
                    return builder.cast(builder.add(*changes), dtype)
                arrays.write(builder, arrays.place(builder, g, indices), constant(0, dtype))
                arrays.write(builder, arrays.place(builder, out, indices), builder.add(*changes))
            return out

        return tangent(y, lambda g: g)


class _ImplicitRule(CallRule):
    """By the implicit function theorem: the solution's tangent is the one that keeps the residual's at zero."""

    has_vjp = False

    def jvp(self, arguments: Sequence[Aggregate], y: Aggregate, tangents: Sequence[Aggregate | None]) -> Aggregate:
        lowering, builder, solution = self.lowering, self.lowering.builder, y.parts[0] if isinstance(y, Compound) else y
        point = [solution, *arguments]
        by_arguments = self._residual_tangent(point, [None, *tangents])
        is_complex = isinstance(getattr(solution, "dtype", solution.type), types.Complex)
        units = (1, 1j)[: 1 + is_complex]  # the residual need not be holomorphic
        if isinstance(solution, ArrayView):
            size, unit = builder.mul(*solution.shape), zero_like(lowering, _copied(lowering, solution))
            builder.check(
                builder.equal(builder.mul(*by_arguments.shape), size),
                ValueError,
                "the residual must have the solution's size",
            )
            matrices = [arrays.allocated(builder, unit.type, [size, size]) for _ in units]
            for columns, number in zip(matrices, units, strict=True):
                with builder.counted(size) as k:
                    arrays.write(builder, arrays.flat_place(builder, unit, k), constant(number, unit.dtype))
                    column = arrays.flattened(builder, arrays.copied(builder, self._residual_tangent(point, [unit])))
                    arrays.copy_into(builder, arrays.element(builder, columns, [k]), column)
                    arrays.write(builder, arrays.flat_place(builder, unit, k), constant(0))
            change = lowering.call_library(
                _solved_in_parts if is_complex else _solved, *matrices, by_arguments, solution
            )
        else:
            slopes = [self._residual_tangent(point, [constant(number, solution.type)]) for number in units]
            change = lowering.call_library(_divided_in_parts if is_complex else _divided, *slopes, by_arguments)
        change = lowering.converted(change, solution.type)
        if not isinstance(y, Compound):
            return change
        given = [part for each in filter(None, tangents) for part in parts_with_floats(each)]
        unknown = builder.add(constant(0, types.float64), *[lowering.call_library(undetermined, x) for x in given])
        return Compound(y.type, (change, *[self._filled(each, unknown) for each in y.parts[1:]]))

    def _filled(self, x: Aggregate, number: SsaValue) -> Aggregate:
        """A tangent for `x`, whose floats all have this value."""
        builder, found = self.lowering.builder, zero_like(self.lowering, x)
        if isinstance(x, Compound):
            return Compound(x.type, tuple([self._filled(each, number) for each in x.parts]))
        if not parts_with_floats(x):
            return found
        return arrays.copy_into(builder, found, number) if isinstance(x, ArrayView) else builder.cast(number, x.type)

    def _residual_tangent(self, point: Sequence[Aggregate], tangents: Sequence[Aggregate | None]) -> Aggregate:
        """On copies, so that each array and its tangent have one layout."""
        lowering, builder = self.lowering, self.lowering.builder
        point = [_copied(lowering, each) for each in point]
        residual = lowering.frontend.read(self.callee.rule._residual, tuple([each.type for each in point]))
        point = list(map(lowering.converted, point, residual.parameter_types))
        inputs, given, start = list[int](), list[SsaValue](), 0
        for x, tangent in zip(point, [*tangents, *[None] * len(point)], strict=False):
            if tangent is not None:
                own = leaves(lowering.converted(_copied(lowering, tangent), x.type))
                positions = float_leaves([x.type], range(len(own)))
                inputs, given = inputs + [start + k for k in positions], given + [own[k] for k in positions]
            start += len(leaves(x))
        derived = with_tangents(lowering, lowering.function_of(residual), inputs, [0])
        *flat, change = Rewriter(builder).inline(derived, leaves(*point) + given)
        return assembled(builder, residual.result, [change, *flat[1:]])


def _copied(lowering: Lowering, x: Aggregate) -> Aggregate:
    if isinstance(x, Compound) and isinstance(x.type, types.BaseTuple):
        parts = [_copied(lowering, each) for each in x.parts]
        return Compound(
            types.BaseTuple.from_types([each.type for each in parts], getattr(x.type, "instance_class", None)),
            tuple(parts),
        )
    return arrays.copied(lowering.builder, x) if isinstance(x.type, types.Array) else x


def _real(x: Any) -> Any:
    return x.real


def _inner(gradient: Any, tangent: Any) -> Any:
    return np.sum(np.asarray(support.safe_multiply(np.conj(gradient), tangent))).real


def _divided(by_solution: Any, by_arguments: Any) -> Any:
    return support.safe_multiply(by_arguments, -1.0 / by_solution)


def _solved(columns: Any, by_arguments: Any, solution: Any) -> Any:
    return np.linalg.solve(columns.T, -by_arguments.ravel()).reshape(solution.shape)


def _divided_in_parts(by_real: Any, by_imaginary: Any, by_arguments: Any) -> Any:
    size = abs(by_real) + abs(by_imaginary)  # whose square may be out of range
    by_real, by_imaginary = by_real / size, by_imaginary / size
    determinant = (np.conj(by_real) * by_imaginary).imag * size
    parts = complex((np.conj(by_arguments) * by_imaginary).imag, (np.conj(by_real) * by_arguments).imag)
    return _divided(determinant, parts)


def _solved_in_parts(by_real: Any, by_imaginary: Any, by_arguments: Any, solution: Any) -> Any:
    columns, given = np.concatenate((by_real, by_imaginary)), by_arguments.ravel()
    matrix = np.concatenate((columns.real, columns.imag), 1).T
    parts = np.linalg.solve(matrix, -np.concatenate((given.real, given.imag)))
    return (parts[: solution.size] + 1j * parts[solution.size :]).reshape(solution.shape)
