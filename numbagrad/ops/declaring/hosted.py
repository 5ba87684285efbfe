"""Operators that NumPy computes on the host, through LAPACK or pocketfft, and the dtypes that they work in."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
from numpy.linalg import LinAlgError

from numbagrad.base.dtypes import DType
from numbagrad.base.layout import ArraySpec, Layout, Shape
from numbagrad.base.storage import making_room
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import Operand, as_array
from numbagrad.core.operators import MultiOperator, Operator, Parameters, Vjp
from numbagrad.ops.casting import astype
from numbagrad.ops.declaring.rules import floating
from numbagrad.ops.interchange import from_numpy, on_host

Result = tuple[Shape, DType]
Compute = Callable[..., Any]  # takes NumPy arrays by position only, then the parameters, and returns new memory


def _declaration(compute: Compute) -> tuple[str, list[str], list[str]]:
    """The names of an operator, of its inputs and of its parameters."""
    arguments = inspect.signature(compute).parameters.values()
    inputs = [each.name for each in arguments if each.kind is each.POSITIONAL_ONLY]
    return compute.__name__.lstrip("_"), inputs, [each.name for each in arguments if each.name not in inputs]


def _run(operator: Hosted | MultiHosted, operands: Sequence[Operand], parameters: Parameters) -> list[Array]:
    arrays = cast("Sequence[Array]", operands)
    described = operator.describe(*(x._layout for x in arrays), *parameters)
    try:
        with np.errstate(all="ignore"):  # like our kernels, which overflow in silence
            computed = operator.compute(*map(on_host, arrays), *parameters)
            pairs: Any = (
                zip(computed, described, strict=True) if operator.has_several_results else [(computed, described)]
            )
            results = [np.asarray(values, dtype.numpy, order="C") for values, (_, dtype) in pairs]
    except LinAlgError as error:
        raise LinAlgError(f"{operator.label}({arrays[0]._layout}): {error}") from None
    return [from_numpy(values, arrays[0].device) for values in results]


class Hosted(Operator[Parameters]):
    """`describe` gives the result's shape and dtype, from the operands' layouts and the parameters."""

    runs_on_host = takes_stacks = True

    def __init__(
        self,
        label: str,
        compute: Compute,
        describe: Callable[..., Result],
        vjps: Sequence[Vjp | None],
        holomorphic: bool,
    ) -> None:
        super().__init__(*_declaration(compute), vjps, holomorphic=holomorphic, label=label)
        self.compute, self.describe = compute, describe

    def infer(self, device: str, operands: Sequence[Layout], parameters: Parameters) -> ArraySpec:
        return ArraySpec(*self.describe(*operands, *parameters), device)

    def run_on_host(self, operands: Sequence[Operand], parameters: Parameters) -> Array:
        return making_room(_run, self, operands, parameters)[0]


class MultiHosted(MultiOperator[Parameters]):
    """Like `Hosted`, but `compute` and `describe` each return a sequence."""

    runs_on_host = takes_stacks = True

    def __init__(self, label: str, compute: Compute, describe: Callable[..., Sequence[Result]], vjp: Vjp) -> None:
        super().__init__(*_declaration(compute), vjp, label=label)
        self.compute, self.describe = compute, describe

    def infer(self, device: str, operands: Sequence[Layout], parameters: Parameters) -> Sequence[ArraySpec]:
        return [ArraySpec(shape, dtype, device) for shape, dtype in self.describe(*operands, *parameters)]

    def run_on_host(self, operands: Sequence[Operand], parameters: Parameters) -> Sequence[Array]:
        return making_room(_run, self, operands, parameters)


def hosted(
    label: str, describe: Callable[..., Result], *vjps: Vjp | None, holomorphic: bool = False
) -> Callable[[Compute], Hosted]:
    """Declares an operator, named as the function that it decorates. Messages show the `label`."""
    return lambda compute: Hosted(label, compute, describe, vjps, holomorphic)


def multi_hosted(label: str, describe: Callable[..., Sequence[Result]], vjp: Vjp) -> Callable[[Compute], MultiHosted]:
    """`hosted`, for an operator with several results."""
    return lambda compute: MultiHosted(label, compute, describe, vjp)


def like_first(x: Layout, *_: object) -> Result:
    return x.shape, x.dtype


def to_working_precision(x: ArrayLike) -> tuple[Array, DType]:
    """`x` in single or double precision, and the floating dtype that results are then rounded to."""
    x = as_array(x)
    dtype = floating(x._layout).result
    return astype(x, dtype.compute, copy=False), dtype


def rounded(x: Array, dtype: DType) -> Array:
    return astype(x, dtype, copy=False)
