"""Random operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NoReturn

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType, DTypeLike
from numbagrad.base.layout import ArraySpec, Layout, Shape, as_device, dense_strides
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.dispatch import naming_in_errors
from numbagrad.core.operands import Ref, as_array, operand
from numbagrad.core.operators import Operator, Vjp
from numbagrad.ir.tasks import Expr, Loop, Task, number, position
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
from numbagrad.ops.casting import astype, stop_gradient
from numbagrad.ops.creation import asarray, zeros
from numbagrad.ops.declaring.axes import as_shape, broadcast, check_broadcasts_to, integer
from numbagrad.ops.declaring.elementwise import Requirement, is_not_negative
from numbagrad.ops.declaring.rules import floating
from numbagrad.ops.linalg.cholesky import cholesky
from numbagrad.ops.maths.arithmetic import add, minimum, multiply, subtract
from numbagrad.ops.maths.comparisons import where
from numbagrad.ops.maths.exponential import exp, log, sqrt
from numbagrad.ops.random.keys import fresh_key

Size = int | Sequence[int] | None
Bits = Callable[[int], Expr]  # an element's first or second random word

_LAST_BELOW_ONE = {dtypes.float16: 1 - 2.0**-11, dtypes.bfloat16: 1 - 2.0**-8}


def bits_for(key: Expr, shape: Shape) -> Bits:
    return lambda word: key.to(dtypes.uint64).map(random_bits, position(dense_strides(shape, 2), word))


def uniform_from(bits: Bits, dtype: DType) -> Expr:
    """In [0, 1). Half precision is rounded from single: it resolves small numbers far more finely than those near 1."""
    wide = dtype.compute
    draw = bits(0).map(bind(unit_uniform, dtype=wide, precision=52 if wide is dtypes.float64 else 24), dtype=wide)
    return draw if dtype is wide else draw.map(scalar.minimum, number(_LAST_BELOW_ONE[dtype], wide))


_SampleParameters = tuple[Shape, DType, str]


class _Sample(Operator[_SampleParameters]):
    """`describe(bits, dtype, *arguments)` builds an element. `requires` is a condition on the last argument."""

    def __init__(
        self, name: str, describe: Callable[..., Expr], requires: Requirement | None = None, vjp: Vjp | None = None
    ) -> None:
        super().__init__(name, ("key", "*arguments"), ("to_shape", "dtype", "to_device"), (None, vjp))
        self.describe, self.requires = describe, requires

    def infer(self, device: str, operands: Sequence[Layout], parameters: _SampleParameters) -> ArraySpec:
        _, *arguments = operands
        to_shape, dtype, to_device = parameters
        for argument in arguments:
            check_broadcasts_to(argument.shape, to_shape)
            if argument.dtype.kind == "complex":
                raise TypeError("not defined for complex numbers")
        return ArraySpec(to_shape, dtype, to_device)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: _SampleParameters) -> Sequence[Task]:
        key, *rest = operands
        word, arguments = key.load().to(dtypes.uint64), [ref.load() for ref in rest]
        if self.requires:
            holds = arguments[-1].to(dtypes.float64).map(self.requires.holds, dtype=dtypes.bool_)
            word = word.require(holds, ValueError, f"{self.label}: {self.requires.message}")
        return [Loop(out.shape, (out.store(self.describe(bits_for(word, out.shape), out.dtype, *arguments)),))]

    def shape_for(self, size: Size, *arguments: ArrayLike) -> Shape:
        operands = [operand(each) for each in arguments]
        asked = None if size is None else as_shape(size, self.label)
        with naming_in_errors(self, operands):
            needed = broadcast(*[each._layout.shape for each in operands])
            check_broadcasts_to(needed, needed if asked is None else asked)
        return needed if asked is None else asked

    def float_dtype(self, dtype: DTypeLike, *arguments: ArrayLike) -> DType:
        dtype = (
            floating(*[operand(each)._layout for each in arguments]).result if dtype is None else dtypes.as_dtype(dtype)
        )
        if dtype.kind != "float":
            raise TypeError(f"{self.label}: dtype must be a real floating type, got {dtype}")
        return dtype

    def sample(self, shape: Shape, dtype: DType, device: str, *arguments: ArrayLike) -> Array:
        return self(fresh_key(device), *map(operand, arguments), parameters=(shape, dtype, device))

    def draw(self, location: ArrayLike, scale: ArrayLike, size: Size, dtype: DTypeLike, device: str | None) -> Array:
        """`location + scale * sample`, in operators, so that gradients reach both."""
        dtype = self.float_dtype(dtype, location, scale)
        shape, device = self.shape_for(size, location, scale), _device_for(device, location, scale)
        if all(type(each) in (int, float) for each in (location, scale)) and (location, scale) == (0, 1):
            return self.sample(shape, dtype, device)
        sample = self.sample(shape, dtype.compute, device)  # rounded first, too many would cancel to exactly 0
        return astype(add(location, multiply(scale, sample)), dtype, copy=False)


def _device_for(device: str | None, *arguments: ArrayLike) -> str:
    return as_device(device or next((each.device for each in arguments if isinstance(each, Array)), None))


_UNIFORM = _Sample("uniform", uniform_from)
_NORMAL = _Sample(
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
    return _UNIFORM.draw(low, width, size, dtype, device)


def normal(
    loc: ArrayLike = 0.0,
    scale: ArrayLike = 1.0,
    size: Size = None,
    dtype: DTypeLike = None,
    *,
    device: str | None = None,
) -> Array:
    """Normally distributed numbers, of mean `loc` and standard deviation `scale`."""
    return _NORMAL.draw(loc, scale, size, dtype, device)


_INTEGERS = _Sample(
    "integers",
    lambda bits, dtype, first, last: bits(0).map(
        integer_between, bits(1), first.to(dtypes.uint64), last.to(dtypes.uint64)
    ),
)


def integers(
    low: int, high: int | None = None, size: Size = None, dtype: DTypeLike = "int64", *, device: str | None = None
) -> Array:
    """Equally likely integers from `low` up to but not including `high`; with no `high`, from 0 up to `low`."""
    low, high = (integer(bound, "integers", "a bound") for bound in ((0, low) if high is None else (low, high)))
    dtype = dtypes.int64 if dtype is None else dtypes.as_dtype(dtype)
    if dtype.is_inexact:
        raise TypeError(f"integers: dtype must be an integer type or bool, got {dtype}")
    shape = _INTEGERS.shape_for(size)
    if not all(shape):
        return zeros(shape, dtype, device=device)
    if low >= high:
        raise ValueError(f"integers: low must be less than high, got {low} and {high}")
    if low < dtype.bounds[0] or high - 1 > dtype.bounds[1]:
        raise ValueError(f"integers: the range from {low} up to {high} does not fit {dtype}")
    return _INTEGERS.sample(shape, dtype, as_device(device), low, high - 1)


def _is_probability(p: Scalar) -> Scalar:
    return (p >= 0) & (p <= 1)


def _is_below(a: Scalar, b: Scalar) -> Scalar:
    return a < b


_BERNOULLI = _Sample(
    "bernoulli",
    lambda bits, dtype, p: uniform_from(bits, dtypes.float64).map(_is_below, p.to(dtypes.float64), dtype=dtypes.bool_),
    Requirement(_is_probability, "p must lie between 0 and 1"),
)


def bernoulli(p: ArrayLike = 0.5, size: Size = None, dtype: DTypeLike = "bool", *, device: str | None = None) -> Array:
    """True, or in another dtype 1, with probability `p`."""
    dtype = dtypes.bool_ if dtype is None else dtypes.as_dtype(dtype)
    return _BERNOULLI.sample(_BERNOULLI.shape_for(size, p), dtype, _device_for(device, p), p)


def _refuse_shape_gradient(g: Array) -> NoReturn:
    raise NotImplementedError("gamma: there is no gradient by `shape`; pass it through stop_gradient")


_GAMMA_ATTEMPTS = 8  # each fails less than once in 20, so all of them less than once in 10**10
_UNIFORM_FOR_GAMMA = _Sample(
    "gamma",
    lambda bits, dtype, shape, least: uniform_from(bits, dtype),
    Requirement(is_not_negative, "shape and scale must be neither negative nor NaN"),
    _refuse_shape_gradient,
)


def _gamma_from_one_up(shape: Array, size: Shape, device: str) -> Array:
    """Marsaglia and Tsang's method. It is composed because LLVM takes minutes to optimize it as one body."""
    centre, found = shape - 1 / 3, shape
    scale = 1 / sqrt(9 * centre)
    for _ in range(_GAMMA_ATTEMPTS):
        noise, draw = (each.sample(size, dtypes.float64, device) for each in (_NORMAL, _UNIFORM))
        cube = (1 + scale * noise) ** 3
        is_accepted = log(draw) < 0.5 * noise * noise + centre * (1 - cube + log(cube))
        found = where(is_accepted, centre * cube, found)
    return found


def gamma(
    shape: ArrayLike, scale: ArrayLike = 1.0, size: Size = None, dtype: DTypeLike = None, *, device: str | None = None
) -> Array:
    """Gamma-distributed numbers, of mean `shape * scale`. Only `scale` has a gradient: that of `shape` raises."""
    dtype, size = _UNIFORM_FOR_GAMMA.float_dtype(dtype, shape, scale), _UNIFORM_FOR_GAMMA.shape_for(size, shape, scale)
    device, least = _device_for(device, shape, scale), stop_gradient(minimum(shape, scale))
    draw = _UNIFORM_FOR_GAMMA.sample(size, dtypes.float64, device, shape, least)
    shape = abs(stop_gradient(asarray(shape, dtypes.float64, device)))  # -0.0 would change the sign of the exponent
    is_small = shape < 1  # then draw for shape + 1, and shrink the result
    sample = _gamma_from_one_up(where(is_small, shape + 1, shape), size, device)
    return astype(sample * where(is_small, exp(log(draw) / shape), 1) * scale, dtype, copy=False)


_GUMBEL = _Sample("gumbel", lambda bits, dtype: bits(0).map(unit_gumbel, dtype=dtypes.float64))


def gumbel(
    loc: ArrayLike = 0.0,
    scale: ArrayLike = 1.0,
    size: Size = None,
    dtype: DTypeLike = None,
    *,
    device: str | None = None,
) -> Array:
    """Numbers from the Gumbel distribution, whose mode is `loc`."""
    return _GUMBEL.draw(loc, scale, size, dtype, device)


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
    return logits + _GUMBEL.sample(logits.shape, dtypes.float64, logits.device)
