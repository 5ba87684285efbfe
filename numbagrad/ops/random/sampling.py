"""The random operators on which the other distributions build: uniform, normal, Gumbel and integers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType, DTypeLike
from numbagrad.base.layout import ArraySpec, Layout, Shape, dense_strides
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import Ref, as_array, operand
from numbagrad.core.operators import Operator, Vjp
from numbagrad.ir.tasks import Body, Expr, Loop, Task, number, position
from numbagrad.kernels import scalar
from numbagrad.kernels.primitive import bind
from numbagrad.kernels.randomness import (
    integer_between,
    random_bits,
    unit_gumbel,
    unit_normal,
    unit_uniform,
)
from numbagrad.kernels.scalar import Scalar
from numbagrad.ops.casting import astype
from numbagrad.ops.checks import checked
from numbagrad.ops.creation import asarray, zeros
from numbagrad.ops.declaring.axes import as_shape, check_broadcasts_to, integer
from numbagrad.ops.declaring.elementwise import Requirement
from numbagrad.ops.linalg.cholesky import cholesky
from numbagrad.ops.maths.arithmetic import add, multiply, subtract
from numbagrad.ops.random.keys import fresh_key
from numbagrad.ops.random.parameters import Size, device_for, float_dtype, shape_for

Bits = Callable[[int], Expr]  # an element's first or second random word

_LAST_BELOW_ONE = {dtypes.float16: 1 - 2.0**-11, dtypes.bfloat16: 1 - 2.0**-8}


def bits_for(key: Expr, shape: Shape) -> Bits:
    return lambda word: key.to(dtypes.uint64).map(random_bits, position(dense_strides(shape, 2), word))


def uniform_from(bits: Bits, dtype: DType) -> Expr:
    """In [0, 1). Half precision is rounded from single: it resolves small numbers far more finely than those near 1."""
    wide = dtype.compute
    draw = bits(0).map(bind(unit_uniform, dtype=wide, precision=52 if wide is dtypes.float64 else 24), dtype=wide)
    return draw if dtype is wide else draw.map(scalar.minimum, number(_LAST_BELOW_ONE[dtype], wide))


SampleParameters = tuple[Shape, DType, str]


class Sample(Operator[SampleParameters]):
    """`describe(bits, dtype, *arguments)` builds an element. `requires` is a condition on the last argument."""

    def __init__(
        self, name: str, describe: Callable[..., Expr], requires: Requirement | None = None, vjp: Vjp | None = None
    ) -> None:
        super().__init__(name, ("key", "*arguments"), ("to_shape", "dtype", "to_device"), (None, vjp))
        self.describe, self.requires = describe, requires

    def infer(self, device: str, operands: Sequence[Layout], parameters: SampleParameters) -> ArraySpec:
        _, *arguments = operands
        to_shape, dtype, to_device = parameters
        for argument in arguments:
            check_broadcasts_to(argument.shape, to_shape)
            if argument.dtype.kind == "complex":
                raise TypeError("not defined for complex numbers")
        return ArraySpec(to_shape, dtype, to_device)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: SampleParameters) -> Sequence[Task]:
        key, *rest = operands
        word, arguments = key.load().to(dtypes.uint64), [ref.load() for ref in rest]
        if self.requires:
            holds = arguments[-1].to(dtypes.float64).map(self.requires.holds, dtype=dtypes.bool_)
            word = word.require(holds, ValueError, f"{self.label}: {self.requires.message}")
        return [Loop(out.shape, (out.store(self.describe(bits_for(word, out.shape), out.dtype, *arguments)),))]

    def sample(self, shape: Shape, dtype: DType, device: str, *arguments: ArrayLike) -> Array:
        return self(fresh_key(device), *map(operand, arguments), parameters=(shape, dtype, device))

    def draw(self, location: ArrayLike, scale: ArrayLike, size: Size, dtype: DTypeLike, device: str | None) -> Array:
        """`location + scale * sample`, in operators, so that gradients reach both."""
        dtype = float_dtype(self.label, dtype, location, scale)
        shape, device = shape_for(self.label, size, location, scale), device_for(device, location, scale)
        if all(type(each) in (int, float) for each in (location, scale)) and (location, scale) == (0, 1):
            return self.sample(shape, dtype, device)
        sample = self.sample(shape, dtype.compute, device)  # rounded first, too many would cancel to exactly 0
        return astype(add(location, multiply(scale, sample)), dtype, copy=False)


def by_rejection(name: str, kernel: Body, vjp: Vjp | None = None) -> Sample:
    """`kernel` takes a key of the element's own, and the arguments in float64."""

    def describe(bits: Bits, dtype: DType, *arguments: Expr) -> Expr:
        return bits(0).map(kernel, *(each.to(dtypes.float64) for each in arguments), dtype=dtypes.float64)

    return Sample(name, describe, vjp=vjp)


def refused(caller: str, parameters: str) -> Vjp:
    """For parameters that decide which draws are accepted, so that a gradient through the others would be wrong."""

    def vjp(g: Array) -> NoReturn:
        raise NotImplementedError(f"{caller}: there is no gradient by {parameters}; pass it through stop_gradient")

    return vjp


UNIFORM = Sample("uniform", uniform_from)
NORMAL = Sample(
    "normal", lambda bits, dtype: bits(0).map(bind(unit_normal, dtype=dtype.compute), bits(1), dtype=dtype.compute)
)


def uniform(
    low: ArrayLike = 0.0,
    high: ArrayLike = 1.0,
    size: Size = None,
    dtype: DTypeLike = None,
    *,
    device: str | None = None,
) -> Array:
    """Numbers spread evenly from `low` up to `high`, which only rounding can reach."""
    width = high - low if all(isinstance(each, int | float) for each in (low, high)) else subtract(high, low)
    return UNIFORM.draw(low, width, size, dtype, device)


def normal(
    loc: ArrayLike = 0.0,
    scale: ArrayLike = 1.0,
    size: Size = None,
    dtype: DTypeLike = None,
    *,
    device: str | None = None,
) -> Array:
    """Normally distributed numbers, of mean `loc` and standard deviation `scale`."""
    return NORMAL.draw(loc, scale, size, dtype, device)


_INTEGERS = Sample(
    "integers",
    lambda bits, dtype, first, last: bits(0).map(
        integer_between, bits(1), first.to(dtypes.uint64), last.to(dtypes.uint64)
    ),
)


def integers(
    low: ArrayLike,
    high: ArrayLike | None = None,
    size: Size = None,
    dtype: DTypeLike = "int64",
    *,
    device: str | None = None,
    endpoint: bool = False,
) -> Array:
    """Equally likely integers from `low` up to but not including `high`; with no `high`, from 0 up to `low`.

    With `endpoint`, the upper bound is included. The bounds may be arrays of integers.
    """
    device = device_for(device, low, high)
    low, high = (_bound(each, device) for each in ((0, low) if high is None else (low, high)))
    dtype = dtypes.int64 if dtype is None else dtypes.as_dtype(dtype)
    if dtype.is_inexact:
        raise TypeError(f"integers: dtype must be an integer type or bool, got {dtype}")
    shape, beyond = shape_for("integers", size, low, high), int(not endpoint)
    if not all(shape):
        return zeros(shape, dtype, device=device)
    is_ordered = low <= high if endpoint else low < high
    fits = (low >= dtype.bounds[0]) & (high <= dtype.bounds[1] + beyond)
    order = f"integers: low must be {'at most' if endpoint else 'less than'} high"
    if isinstance(is_ordered, Array):
        first, stop = (astype(x, dtypes.uint64) if isinstance(x, Array) else x % 2**64 for x in (low, high))
        first = checked(asarray(first, dtypes.uint64, device), is_ordered, order)
        first = checked(first, fits, f"integers: the range does not fit {dtype}")
        return _INTEGERS.sample(shape, dtype, device, first, asarray(stop, dtypes.uint64, device) - beyond)
    if not is_ordered:
        raise ValueError(f"{order}, got {low} and {high}")
    if not fits:
        raise ValueError(f"integers: the range from {low} up to {high} does not fit {dtype}")
    return _INTEGERS.sample(shape, dtype, device, low, high - beyond)


def _bound(value: ArrayLike, device: str) -> Any:
    if not isinstance(value, Array | np.ndarray | list | tuple | range):
        return integer(value, "integers", "a bound")
    bounds = asarray(value, device=device)
    if not bounds._layout.dtype.is_integer:
        raise TypeError(f"integers: a bound must be an integer, got {bounds._layout}")
    return bounds


def _is_probability(p: Scalar) -> Scalar:
    return (p >= 0) & (p <= 1)


def _is_below(a: Scalar, b: Scalar) -> Scalar:
    return a < b


_BERNOULLI = Sample(
    "bernoulli",
    lambda bits, dtype, p: uniform_from(bits, dtypes.float64).map(_is_below, p.to(dtypes.float64), dtype=dtypes.bool_),
    Requirement(_is_probability, "p must lie between 0 and 1"),
)


def bernoulli(p: ArrayLike = 0.5, size: Size = None, dtype: DTypeLike = "bool", *, device: str | None = None) -> Array:
    """True, or in another dtype 1, with probability `p`."""
    dtype = dtypes.bool_ if dtype is None else dtypes.as_dtype(dtype)
    return _BERNOULLI.sample(shape_for("bernoulli", size, p), dtype, device_for(device, p), p)


GUMBEL = Sample("gumbel", lambda bits, dtype: bits(0).map(unit_gumbel, dtype=dtypes.float64))


def gumbel(
    loc: ArrayLike = 0.0,
    scale: ArrayLike = 1.0,
    size: Size = None,
    dtype: DTypeLike = None,
    *,
    device: str | None = None,
) -> Array:
    """Numbers from the Gumbel distribution, whose mode is `loc`."""
    return GUMBEL.draw(loc, scale, size, dtype, device)


def random(size: Size = None, dtype: DTypeLike = None, *, device: str | None = None) -> Array:
    """Numbers spread evenly from 0 up to but not including 1."""
    return uniform(0.0, 1.0, size, dtype, device=device)


def standard_normal(size: Size = None, dtype: DTypeLike = None, *, device: str | None = None) -> Array:
    """Normally distributed numbers, of mean 0 and standard deviation 1."""
    return normal(0.0, 1.0, size, dtype, device=device)


def rand(*size: int) -> Array:
    """`uniform(size=size)`."""
    return uniform(size=size)


def randn(*size: int) -> Array:
    """`normal(size=size)`."""
    return normal(size=size)


def multivariate_normal(mean: ArrayLike, cov: ArrayLike, size: Size = None) -> Array:
    """Normally distributed vectors, along the last axis. `cov` must be positive definite."""
    mean, cov = as_array(mean, cov), as_array(cov, mean)
    if mean.ndim != 1 or cov.shape != 2 * mean.shape:
        raise ValueError(
            f"multivariate_normal: needs a vector and a square matrix of its size, got {mean._layout} and {cov._layout}"
        )
    factor = cholesky(cov, upper=True)
    shape = (*(() if size is None else as_shape(size, "multivariate_normal")), *mean.shape)
    return mean + normal(size=shape, dtype=factor._layout.dtype, device=mean.device) @ factor


def with_gumbel_noise(logits: Array) -> Array:
    """With Gumbel noise, so that each is the greatest with its softmax as the probability."""
    return logits + GUMBEL.sample(logits.shape, dtypes.float64, logits.device)
