"""Functions of each element. Integers keep their dtype, so what is no whole number is truncated.

Like all of MXNet's operators that have no attributes, they take any keyword and ignore it. Its toolkits pass some.
"""

from __future__ import annotations

import math

from numbagrad import nn, ops
from numbagrad.base import dtypes
from numbagrad.core.arrays import Array
from numbagrad.mxnet.dialects import AnyFunction, nd_operator
from numbagrad.mxnet.ndarray.tensors.common import ArrayFunction, dtype_of, operand_for, truncating
from numbagrad.mxnet.shape_rules import (
    same_shape,
)

__all__ = [
    "abs", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctanh", "cbrt", "ceil", "clip", "cos", "cosh",
    "degrees", "erf", "erfinv", "exp", "expm1", "fix", "floor", "gamma", "gammaln", "hard_sigmoid", "log", "log1p",
    "log2", "log10", "logical_not", "negative", "radians", "rcbrt", "reciprocal", "relu", "rint", "round", "rsqrt",
    "sigmoid", "sign", "sin", "sinh", "softsign", "sqrt", "square", "tan", "tanh", "trunc",
]  # fmt: skip


def _exact(function: ArrayFunction, name: str) -> AnyFunction:
    return nd_operator(lambda data, **ignored: function(data), name, shapes=same_shape)


def _real(function: ArrayFunction, name: str) -> AnyFunction:
    return nd_operator(lambda data, **ignored: truncating(function, data), name, shapes=same_shape)


def _in_double(function: ArrayFunction) -> ArrayFunction:
    """For formulas that magnify their own rounding."""
    return lambda x: ops.astype(function(ops.astype(x, dtypes.float64, copy=False)), ops.result_type(x, 1.0))


def _cube_root(x: Array) -> Array:
    is_negative = x < 0
    root = ops.where(is_negative, -x, x) ** (1 / 3)
    whole = ops.rint(root)
    root = root + ops.stop_gradient(ops.where(ops.isfinite(x) & (whole**3 == ops.abs(x)), whole - root, 0))  # of cubes
    return ops.where(is_negative, -root, root)


def _gamma(x: Array) -> Array:
    size, floor = ops.exp(ops.lgamma(x)), ops.floor(x)
    is_factorial = (x == floor) & (x > 0) & ops.isfinite(size)
    size = size + ops.stop_gradient(ops.where(is_factorial, ops.rint(size) - size, 0))
    return ops.where(x >= 0, size, ops.where(x == floor, math.nan, ops.where(floor % 2 == 0, size, -size)))


def _round_ties_away_from_zero(x: Array) -> Array:
    whole = ops.trunc(x)
    return ops.where(ops.abs(x - whole) >= 0.5, whole + ops.sign(x), whole)


def _round_ties_down(x: Array) -> Array:
    floor = ops.floor(x)
    return ops.where(x - floor <= 0.5, floor, ops.ceil(x))


abs = _exact(ops.abs, "abs")
sign = _exact(ops.sign, "sign")
negative = _exact(ops.negative, "negative")
square = _exact(ops.square, "square")
ceil = _exact(ops.ceil, "ceil")
floor = _exact(ops.floor, "floor")
trunc = _exact(ops.trunc, "trunc")
fix = _exact(ops.trunc, "fix")
round = _exact(_round_ties_away_from_zero, "round")
rint = _exact(_round_ties_down, "rint")
relu = _exact(nn.relu, "relu")
logical_not = _exact(lambda x: ops.astype(ops.logical_not(x), dtype_of(x)), "logical_not")

reciprocal = _real(ops.reciprocal, "reciprocal")
sqrt = _real(ops.sqrt, "sqrt")
exp = _real(ops.exp, "exp")
expm1 = _real(ops.expm1, "expm1")
log = _real(ops.log, "log")
log2 = _real(ops.log2, "log2")
log10 = _real(ops.log10, "log10")
log1p = _real(ops.log1p, "log1p")
sin = _real(ops.sin, "sin")
cos = _real(ops.cos, "cos")
tan = _real(ops.tan, "tan")
arcsin = _real(ops.arcsin, "arcsin")
arccos = _real(ops.arccos, "arccos")
arctan = _real(ops.arctan, "arctan")
sinh = _real(ops.sinh, "sinh")
cosh = _real(ops.cosh, "cosh")
tanh = _real(ops.tanh, "tanh")
arcsinh = _real(ops.arcsinh, "arcsinh")
arccosh = _real(ops.arccosh, "arccosh")
arctanh = _real(ops.arctanh, "arctanh")
erf = _real(ops.erf, "erf")
erfinv = _real(ops.erfinv, "erfinv")
gammaln = _real(ops.lgamma, "gammaln")
gamma = _real(_in_double(_gamma), "gamma")
rsqrt = _real(lambda x: ops.reciprocal(ops.sqrt(x)), "rsqrt")
cbrt = _real(_in_double(_cube_root), "cbrt")
rcbrt = _real(_in_double(lambda x: ops.reciprocal(_cube_root(x))), "rcbrt")
degrees = _real(lambda x: x * (180 / math.pi), "degrees")
radians = _real(lambda x: x * (math.pi / 180), "radians")
sigmoid = _real(nn.sigmoid, "sigmoid")
softsign = _real(nn.softsign, "softsign")


@nd_operator.declare(shapes=same_shape)
def hard_sigmoid(data: Array, alpha: float = 0.2, beta: float = 0.5) -> Array:
    """`alpha * data + beta` between 0 and 1, with a derivative of 0 at those bounds."""

    def bounded(x: Array) -> Array:
        line = nn.relu(x * float(alpha) + float(beta))
        return ops.where(line >= 1, 1, line)

    return truncating(bounded, data)


@nd_operator.declare(shapes=same_shape)
def clip(data: Array, a_min: float, a_max: float) -> Array:
    dtype = dtype_of(data)
    if dtype.is_integer:
        least, greatest = dtype.bounds
        a_min, a_max = max(a_min, least), min(a_max, greatest)
    return ops.clip(data, operand_for(a_min, data), operand_for(a_max, data))
