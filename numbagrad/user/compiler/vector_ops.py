"""What functions of numbers mean for vector lanes.

In float32, what depends only on integers, Python's floats and constants is still computed in float64.
"""

from __future__ import annotations

import enum
import math
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType
from numbagrad.kernels import scalar
from numbagrad.kernels.conversion import convert
from numbagrad.kernels.values import (
    Value,
    builder,
    constant,
    from_lanes,
    ir_type,
    library,
    make_complex,
    select,
    target,
)
from numbagrad.user.compiler.names import name_of

Number = Any  # a Value, or a Python number that is known now


class NotVectorizable(Exception):
    """The function has something that only the native back end can compile."""


def _library_function(name: str) -> Callable[..., Value]:
    return lambda *numbers: library(name, *numbers)


# These compute in the type of their result.
_IN_RESULT_TYPE: dict[str, Callable[..., Value]] = {
    **{name: getattr(operator, name) for name in "add sub mul truediv abs and_ or_ xor".split()},
    **{
        name: getattr(scalar, name)
        for name in """sqrt exp expm1 log log1p log2 log10 logaddexp sin cos tan asin acos atan atan2 hypot sinh cosh
        tanh asinh acosh atanh erf erfc lgamma maximum minimum sign copysign""".split()
    },
    **{name: _library_function(name) for name in ("cbrt", "exp2")},
    "gamma": _library_function("tgamma"),
    "pos": lambda x: x,
    "square": lambda x: x * x,
    "safe_multiply": lambda a, b: select((a == 0) | (b == 0), 0, a * b),
    "max": lambda a, b: select(b > a, b, a),
    "min": lambda a, b: select(b < a, b, a),
    "fmax": lambda a, b: select((b > a) | (a != a), b, a),
    "fmin": lambda a, b: select((b < a) | (a != a), b, a),
    "conj": scalar.conjugate,
    "lshift": scalar.shift_left,
    "rshift": scalar.shift_right,
    "radians": lambda x: x * (math.pi / 180),
    "degrees": lambda x: x * (180 / math.pi),
    "floordiv": scalar.floor_divide,
    "mod": scalar.remainder,
}
# And these in the common type of their arguments.
_IN_ARGUMENT_TYPE: dict[str, Callable[..., Value]] = {
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "invert")},
    **{name: getattr(scalar, name) for name in ("floor", "ceil", "trunc", "real", "imag", "signbit")},
    "round": scalar.rint,
    "value": lambda x: x,
    "isnan": lambda x: x != x,
    "isinf": scalar.is_infinite,
    "isfinite": lambda x: (x == x) & ~scalar.is_infinite(x),
    "not_": lambda x: ~x.cast(dtypes.bool_),
    "logical_and": lambda a, b: a.cast(dtypes.bool_) & b.cast(dtypes.bool_),
    "logical_or": lambda a, b: a.cast(dtypes.bool_) | b.cast(dtypes.bool_),
    "complex": make_complex,
}
_BINARY = frozenset(
    """add sub mul and_ or_ xor safe_multiply max min maximum minimum fmax fmin copysign lshift rshift logaddexp atan2
    hypot truediv floordiv mod lt le gt ge eq ne logical_and logical_or complex pow""".split()
)
_REAL_ONLY = frozenset("cbrt exp2 gamma complex max min fmax fmin".split())
_FOLDED = frozenset("add sub mul truediv neg pow sqrt exp".split())


class VectorOps:
    def __init__(self, floats: DType, lanes: int) -> None:
        self.floats, self.lanes = floats, lanes
        self.needs_double = False  # whether a constant lies beyond float32

    def dtype_of(self, kind: Any, sources: Sequence[Number] | None = None) -> DType:
        """For a value of this type, which comes from these; with None, from the inputs."""
        kind = kind.dtype if isinstance(kind, types.EnumMember) else kind
        if not isinstance(kind, types.Number | types.Boolean):
            raise NotVectorizable(f"a {kind}")
        dtype, given = dtypes.as_dtype(str(kind)), [x.dtype for x in sources or () if isinstance(x, Value)]
        is_wide = bool(given) and all(
            each.real is dtypes.float64 or each.kind in ("signed", "unsigned") for each in given
        )
        if not dtype.is_inexact or is_wide or self.floats is dtypes.float64:
            return dtype
        return dtypes.complex64 if dtype.kind == "complex" else self.floats

    def zero(self, kind: Any) -> Value:
        return constant(0, self.dtype_of(kind))

    def number(self, value: Number, dtype: DType) -> Value:
        if isinstance(value, Value):
            return convert(value, dtype=dtype)
        value = value.value if isinstance(value, enum.Enum) else value or 0
        sizes = [abs(part) for part in (value.real, value.imag) if isinstance(part, float) and math.isfinite(part)]
        self.needs_double |= any(size and not 1e-30 < size < 1e30 for size in sizes)
        return constant(bool(value) if dtype is dtypes.bool_ else value, dtype)

    def applied(self, function: Any, arguments: Sequence[Number], kinds: Sequence[Any], kind: Any) -> Number:
        """The arguments have the types of Numba's signature."""
        name, result = name_of(function), self.dtype_of(kind, arguments)
        if name in _FOLDED and kind == types.float64 and not any(isinstance(each, Value) for each in arguments):
            with suppress(ArithmeticError, ValueError), np.errstate(all="raise"):
                if isinstance(folded := function(*arguments), float):
                    return float(folded)
        own = [self.dtype_of(each, arguments) for each in kinds]
        is_complex, is_mixed = (
            any(each.kind == "complex" for each in own),
            {x.kind for x in own} >= {"signed", "unsigned"},
        )
        if len(arguments) != 1 + (name in _BINARY) or (is_complex and name in _REAL_ONLY):
            raise NotVectorizable(name or "an unknown function")
        if name == "pow":
            return self._power(self.number(arguments[0], result), arguments[1])
        if name in ("floor", "ceil", "trunc", "round") and not own[0].is_inexact:
            return self.number(arguments[0], result)
        if name in _IN_RESULT_TYPE and not (name == "abs" and is_complex):
            apply, dtype = _IN_RESULT_TYPE[name], result
        elif (name == "abs" or name in _IN_ARGUMENT_TYPE) and not is_mixed:
            apply, dtype = _IN_ARGUMENT_TYPE.get(name, abs), result.real if name == "complex" else dtypes.promote(*own)
        else:
            raise NotVectorizable(name or "an unknown function")
        return convert(apply(*[self.number(each, dtype) for each in arguments]), dtype=result)

    def _power(self, base: Value, exponent: Number) -> Value:
        is_known = not isinstance(exponent, Value | complex)
        if is_known and base.dtype.is_inexact and abs(exponent) <= 16 and exponent == int(exponent):
            product = constant(1, base.dtype)
            for bit in bin(abs(int(exponent)))[2:]:
                product = product * product * base if bit == "1" else product * product
            return 1 / product if exponent < 0 else product
        exponent = self.number(exponent, base.dtype)
        lanes = max(base.lanes, exponent.lanes)
        if base.dtype.kind != "signed":
            return scalar.power(base.spread(lanes), exponent)
        whole = scalar.power(base.spread(lanes), abs(exponent))
        return select((exponent < 0) & (abs(base) != 1), 0, whole)

    def gathered(self, table: Any, offset: Value, kind: Any) -> Value:
        """Lanes that are not running may hold any offset."""
        dtype = self.dtype_of(kind)
        if not (
            isinstance(table, np.ndarray) and table.size and table.dtype == str(kind) and table.dtype.kind in "fiu"
        ):
            raise NotVectorizable("a table that is not one constant array of real numbers")
        sizes = np.abs(table[table != 0])
        self.needs_double |= dtype.is_inexact and bool(((sizes < 1e-30) | (sizes > 1e30)).any())
        module, name = builder().module, f"table{id(table)}_{dtype}"
        memory = module.globals.get(name)
        if memory is None:
            memory = ir.GlobalVariable(module, ir.ArrayType(ir_type(dtype), table.size), name, target().address_space)
            memory.linkage, memory.global_constant = "internal", True
            memory.initializer = ir.Constant(memory.value_type, table.ravel("K").tolist())
        index = select((offset >= 0) & (offset < table.nbytes), offset, 0) >> (table.itemsize.bit_length() - 1)
        pointers = [builder().gep(memory, [constant(0, dtypes.int64).ir, index.lane(k).ir]) for k in range(index.lanes)]
        return from_lanes([Value(builder().load(each), dtype) for each in pointers])
