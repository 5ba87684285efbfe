"""Random operators, published as `numbagrad.random`. Each call takes the next key of one stream."""

from __future__ import annotations

import itertools
import operator
import os
from collections.abc import Callable, Sequence
from typing import Any

from numbagrad import dtypes
from numbagrad.arrays import Array, ArrayLike
from numbagrad.deferred import NeedsValue
from numbagrad.dispatch import Operator, scope
from numbagrad.dtypes import DType, DTypeLike
from numbagrad.kernels.fingerprint import digest
from numbagrad.kernels.primitive import bind
from numbagrad.kernels.randomness import random_bits, unit_normal, unit_uniform
from numbagrad.kernels.tasks import Expr, Loop, Task, position
from numbagrad.layout import Form, Layout, Shape, as_device, dense_strides
from numbagrad.lookup import ops
from numbagrad.operands import Ref, operand
from numbagrad.ops.axes import as_shape, broadcast, check_stretches

_PRECISION = {dtypes.float16: 11, dtypes.bfloat16: 8, dtypes.float32: 24, dtypes.float64: 52}
_keys = itertools.count(int.from_bytes(os.urandom(6)))


def seed(value: int) -> None:
    """Restart the stream, which is otherwise seeded from the system."""
    global _keys
    if scope.tracer is not None:
        raise NeedsValue("it seeds the random numbers")
    _keys = itertools.count(int(digest(str(operator.index(value)))[:13], 16))


def _next_key() -> float:
    return float(next(_keys))  # exact, and a float is what a compiled function takes at run time


class _Sample(Operator):
    def __init__(self, name: str, describe: Callable[[Callable[[int], Expr], DType], Expr]) -> None:
        super().__init__(name, ("key",), ("to_shape", "dtype", "to_device"))
        self.describe = describe

    def infer(self, device: str, key: Layout, to_shape: Shape, dtype: DType, to_device: str) -> Form:
        return Form(to_shape, dtype, to_device)

    def lower(self, out: Ref, key: Ref, *_: Any) -> Sequence[Task]:
        def bits(word: int) -> Expr:
            return key.load().to(dtypes.uint64).map(random_bits, position(dense_strides(out.shape, 2), word))

        return [Loop(out.shape, (out.store(self.describe(bits, out.dtype)),))]

    def draw(self, location: ArrayLike, spread: ArrayLike, size: Any, dtype: DTypeLike, device: str | None) -> Array:
        """`location + spread * sample`, in operators, so that gradients reach both."""
        dtype = dtypes.default_float() if dtype is None else dtypes.as_dtype(dtype)
        if dtype.kind != "float":
            raise TypeError(f"{self.name}: dtype must be a real floating type, got {dtype}")
        shapes = [operand(each)._layout.shape for each in (location, spread)]
        shape = broadcast(*shapes) if size is None else as_shape(size, self.name)
        check_stretches(broadcast(*shapes), shape)
        device = device or next((each.device for each in (location, spread) if isinstance(each, Array)), None)
        key = _next_key() if scope.tracer is None else scope.tracer.defer(_next_key)
        sample = self(operand(key), parameters=(shape, dtype, as_device(device)))
        if all(type(each) in (int, float) for each in (location, spread)) and (location, spread) == (0, 1):
            return sample
        return ops.astype(ops.add(location, ops.multiply(spread, sample)), dtype, copy=False)


_UNIFORM = _Sample(
    "uniform",
    lambda bits, dtype: bits(0).map(
        bind(unit_uniform, dtype=dtype.compute, precision=_PRECISION[dtype]), dtype=dtype.compute
    ),
)
_NORMAL = _Sample(
    "normal", lambda bits, dtype: bits(0).map(bind(unit_normal, dtype=dtype.compute), bits(1), dtype=dtype.compute)
)


def uniform(
    low: ArrayLike = 0.0,
    high: ArrayLike = 1.0,
    size: int | Sequence[int] | None = None,
    dtype: DTypeLike = None,
    *,
    device: str | None = None,
) -> Array:
    """Numbers spread evenly from `low` up to `high`, which only rounding can reach."""
    spread = high - low if all(isinstance(each, int | float) for each in (low, high)) else ops.subtract(high, low)
    return _UNIFORM.draw(low, spread, size, dtype, device)


def normal(
    loc: ArrayLike = 0.0,
    scale: ArrayLike = 1.0,
    size: int | Sequence[int] | None = None,
    dtype: DTypeLike = None,
    *,
    device: str | None = None,
) -> Array:
    """Normally distributed numbers, of mean `loc` and standard deviation `scale`."""
    return _NORMAL.draw(loc, scale, size, dtype, device)
