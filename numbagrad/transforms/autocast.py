"""`autocast`: mixed precision, by each operator's precision class."""

from __future__ import annotations

from functools import cache
from typing import Any

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType, DTypeLike
from numbagrad.base.modes import Switch
from numbagrad.core.arrays import Array
from numbagrad.core.interceptors import Intercepting, Interceptor, Run
from numbagrad.core.operands import Operand
from numbagrad.core.operators import BaseOperator, Parameters, Precision
from numbagrad.ops.casting import astype


class _Autocast(Interceptor):
    is_part_of_traces = True

    def __init__(self, half: DType) -> None:
        self._casts = {Precision.HALF: (dtypes.float32, half), Precision.SINGLE: (half, dtypes.float32)}

    def run(
        self, below: Run, operator: BaseOperator[Any], operands: tuple[Operand, ...], parameters: Parameters
    ) -> Any:
        if operator.precision is not Precision.AS_GIVEN:
            source, target = self._casts[operator.precision]
            uncast = [operator.inputs.index(name) for name in operator.uncast_inputs]
            operands = tuple(
                [
                    astype(x, target) if isinstance(x, Array) and x._layout.dtype is source and k not in uncast else x
                    for k, x in enumerate(operands)
                ]
            )
        return below(operator, operands, parameters)


_interceptors = cache(_Autocast)  # one for each dtype, as traces are kept by interceptor


def autocaster(dtype: DTypeLike) -> Interceptor:
    if not (half := dtypes.as_dtype(dtype)).is_half:
        raise ValueError(f"autocast: the dtype must be float16 or bfloat16, got {half}")
    return _interceptors(half)


def autocast(dtype: DTypeLike = "bfloat16") -> Switch:
    """Within this `with`, products, convolutions and attention round float32 operands to float16 or bfloat16.

    Sums, exponentials and softmax give float32. Parameters stay as they are, and so do their gradients' dtypes.
    """
    return Intercepting(autocaster(dtype))
