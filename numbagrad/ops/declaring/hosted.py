"""Operators that NumPy computes on the host, through LAPACK or pocketfft, and the dtypes that they work in."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
from numpy.linalg import LinAlgError

from numbagrad.base.dtypes import DType
from numbagrad.base.layout import ArraySpec, Layout, Shape
from numbagrad.base.lookup import ops
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import Operand, as_array
from numbagrad.core.operators import Operator, Parameters, Vjp
from numbagrad.ops.declaring.rules import floating
from numbagrad.ops.interchange import from_numpy, on_host

Describe = Callable[..., tuple[Shape, DType]]  # the result, from the operands' layouts and the parameters


class Hosted(Operator[Parameters]):
    """`compute` takes NumPy arrays by position only, then the parameters, and returns new memory."""

    runs_on_host = True

    def __init__(
        self, name: str, compute: Callable[..., Any], describe: Describe, vjps: Sequence[Vjp | None], holomorphic: bool
    ) -> None:
        arguments = inspect.signature(compute).parameters.values()
        inputs = [each.name for each in arguments if each.kind is each.POSITIONAL_ONLY]
        parameters = [each.name for each in arguments if each.name not in inputs]
        super().__init__(name, inputs, parameters, vjps, holomorphic=holomorphic)
        self.compute, self.describe = compute, describe

    def infer(self, device: str, operands: Sequence[Layout], parameters: Parameters) -> ArraySpec:
        return ArraySpec(*self.describe(*operands, *parameters), device)

    def run_on_host(self, operands: Sequence[Operand], parameters: Parameters) -> Array:
        arrays = cast("Sequence[Array]", operands)
        _, dtype = self.describe(*(x._layout for x in arrays), *parameters)
        try:
            with np.errstate(all="ignore"):  # like our kernels, which overflow in silence
                result = np.asarray(self.compute(*map(on_host, arrays), *parameters), dtype.numpy, order="C")
        except LinAlgError as error:
            raise LinAlgError(f"{self.label}({arrays[0]._layout}): {error}") from None
        return from_numpy(result, arrays[0].device)


def hosted(
    name: str, describe: Describe, *vjps: Vjp | None, holomorphic: bool = False
) -> Callable[[Callable[..., Any]], Hosted]:
    return lambda compute: Hosted(name, compute, describe, vjps, holomorphic)


def like_first(x: Layout, *_: object) -> tuple[Shape, DType]:
    return x.shape, x.dtype


def widened(x: ArrayLike) -> tuple[Array, DType]:
    """`x` in single or double precision, and the floating dtype that results are then rounded to."""
    x = as_array(x)
    dtype = floating(x._layout).result
    return ops.astype(x, dtype.compute, copy=False), dtype


def rounded(x: Array, dtype: DType) -> Array:
    return ops.astype(x, dtype, copy=False)
