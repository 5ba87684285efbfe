"""What the statements of a scalar Procedure mean for vector lanes.

A value here is a Value, a Python constant, a constant table, or a tuple of those.
"""

from __future__ import annotations

import enum
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import types

from numbagrad.base import dtypes, trees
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


class NotVectorizable(Exception):
    """The Procedure has something that only Numba's own back end can compile."""


class _IteratorValue(NamedTuple):
    """The state of a `for` loop."""

    taken: Value  # how many items so far
    items: Any


class _RangeValue(NamedTuple):
    start: Value
    step: Value
    length: Value


class _ZipValue(NamedTuple):
    parts: tuple[Any, ...]


def values_in(tree: Any) -> list[Value]:
    return [leaf for leaf in trees.flatten(tree)[0] if isinstance(leaf, Value)]


def _library_function(name: str) -> Callable[..., Value]:
    return lambda *numbers: library(name, *numbers)


_CHEAP: dict[str, Callable[..., Value]] = {
    **{name: getattr(operator, name) for name in "add sub mul neg abs and_ or_ xor invert".split()},
    "pos": lambda x: x,
    "square": lambda x: x * x,
    "safe_multiply": lambda a, b: select((a == 0) | (b == 0), 0, a * b),
    "max": lambda a, b: select(b > a, b, a),
    "min": lambda a, b: select(b < a, b, a),
    "maximum": scalar.maximum,
    "minimum": scalar.minimum,
    "fmax": lambda a, b: select((b > a) | (a != a), b, a),
    "fmin": lambda a, b: select((b < a) | (a != a), b, a),
    "sign": scalar.sign,
    "conj": scalar.conjugate,
    "copysign": scalar.copysign,
    "lshift": scalar.shift_left,
    "rshift": scalar.shift_right,
    "radians": lambda x: x * (math.pi / 180),
    "degrees": lambda x: x * (180 / math.pi),
}
# These, and the ones above, compute in the type of their result.
_COSTLY: dict[str, Callable[..., Value]] = {
    **{
        name: getattr(scalar, name)
        for name in """sqrt exp expm1 log log1p log2 log10 logaddexp sin cos tan asin acos atan atan2 hypot sinh cosh
        tanh asinh acosh atanh erf erfc lgamma""".split()
    },
    **{name: _library_function(name) for name in ("cbrt", "exp2")},
    "gamma": _library_function("tgamma"),
    "truediv": operator.truediv,
    "floordiv": scalar.floor_divide,
    "mod": scalar.remainder,
}
# And these in the common type of their arguments.
_IN_ARGUMENT_TYPE: dict[str, Callable[..., Value]] = {
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
    **{name: getattr(scalar, name) for name in ("floor", "ceil", "trunc", "real", "imag", "signbit")},
    "round": scalar.rint,
    "cast": lambda x: x,
    "value": lambda x: x,
    "isnan": lambda x: x != x,
    "isinf": scalar.is_infinite,
    "isfinite": lambda x: (x == x) & ~scalar.is_infinite(x),
    "not_": lambda x: ~x.cast(dtypes.bool_),
    "logical_and": lambda a, b: a.cast(dtypes.bool_) & b.cast(dtypes.bool_),
    "logical_or": lambda a, b: a.cast(dtypes.bool_) | b.cast(dtypes.bool_),
    "complex": make_complex,
}
_STRUCTURAL = frozenset("copy tuple item has_item iter next range len getitem".split())
_CONSTANT_FOLDED = frozenset("add sub mul neg eq ne lt le gt ge".split())


class VectorOps:
    def __init__(self, floats: DType, lanes: int) -> None:
        self.floats, self.lanes = floats, lanes
        self.mask: Value = constant(True, dtypes.bool_)  # the lanes that run the present statement
        self.needs_double = False  # whether a constant lies beyond float32

    def fail(self, where: Value, kind: type[BaseException], *arguments: Any) -> None:
        raise NotImplementedError

    @staticmethod
    def is_cheap(op: Any) -> bool:
        return (name := name_of(op)) in _CHEAP or name in _IN_ARGUMENT_TYPE or name in _STRUCTURAL

    def dtype_of(self, kind: Any) -> DType:
        kind = kind.dtype if isinstance(kind, types.EnumMember) else kind
        if isinstance(kind, types.Float | types.Complex):
            return self.floats if isinstance(kind, types.Float) else dtypes.promote(self.floats, dtypes.complex64)
        if isinstance(kind, types.Integer | types.Boolean):
            return dtypes.as_dtype(str(kind))
        raise NotVectorizable(f"a {kind}")

    def number(self, value: Any, dtype: DType) -> Value:
        if isinstance(value, Value):
            return convert(value, dtype=dtype)
        value = value.value if isinstance(value, enum.Enum) else value
        self.needs_double |= (
            isinstance(value, float) and math.isfinite(value) and not (1e-30 < abs(value) < 1e30 or not value)
        )
        return constant(bool(value) if dtype is dtypes.bool_ else value, dtype)

    def converted(self, value: Any, kind: Any) -> Any:
        if type(value) in (_IteratorValue, _RangeValue, _ZipValue) or isinstance(
            kind, types.Array | types.Opaque | types.UnicodeType
        ):
            return value
        if isinstance(kind, types.BaseTuple | types.Pair):
            kinds = (kind.first_type, kind.second_type) if isinstance(kind, types.Pair) else kind.types
            return tuple([self.converted(part, own) for part, own in zip(value, kinds, strict=True)])
        return value if isinstance(kind, types.Callable) else self.number(value, self.dtype_of(kind))

    def zero_value(self, kind: Any) -> Any:
        if isinstance(kind, types.BaseTuple):
            return tuple(map(self.zero_value, kind.types))
        return None if kind == types.none else constant(0, self.dtype_of(kind))

    def compute(self, op: Any, arguments: list[Any], keywords: Sequence[str], kinds: list[Any], result: Any) -> Any:
        name = name_of(op)
        if hasattr(op, "_fields"):
            name = "tuple"
        elif op is tuple:
            op = name = "copy"
        if (
            keywords
            or isinstance(result, types.List | types.Optional)
            or (isinstance(result, types.Array) and op != "copy")
        ):
            raise NotVectorizable(f"a {result}")
        if op == "copy" or name in ("tuple", "item", "has_item", "iter", "range", "enumerate", "zip", "len", "getitem"):
            return self._structure(name, arguments, kinds, result)
        if name in ("shape", "size") and isinstance(arguments[0], np.ndarray):
            return getattr(arguments[0], name)
        if name in _CONSTANT_FOLDED and all(
            type(each) in (float, str) or (type(each) is int and abs(each) < 2**31) for each in arguments
        ):
            return getattr(operator, name)(*arguments)
        if name == "require_zero":
            return self.fail(self.mask & (self.converted(arguments[0], kinds[0]) != 0), TypeError, arguments[1])
        return self._arithmetic(name, arguments, [*map(self.dtype_of, kinds)], self.dtype_of(result))

    def _arithmetic(self, name: str, arguments: list[Any], own: list[DType], result: DType) -> Value:
        if name == "pow" and len(arguments) == 2:
            return self._power(self.number(arguments[0], result), arguments[1])
        function, dtype = _CHEAP.get(name) or _COSTLY.get(name), result
        if function is None or (name == "abs" and own[0].kind == "complex"):
            function = abs if name == "abs" else _IN_ARGUMENT_TYPE.get(name)
            is_mixed = {each.kind for each in own} >= {"signed", "unsigned"}
            dtype = self.floats if name == "complex" else dtypes.int64 if is_mixed else dtypes.promote(*own or [result])
        if (
            function is None
            or len(arguments) != _arity(name)
            or (name == "complex" and any(d.kind == "complex" for d in own))
        ):
            raise NotVectorizable(name or "an unknown function")
        if name in ("floor", "ceil", "trunc", "round") and not dtype.is_inexact:
            return self.number(arguments[0], result)
        return convert(function(*[self.number(each, dtype) for each in arguments]), dtype=result)

    def _power(self, base: Value, exponent: Any) -> Value:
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

    # Tuples, tables and loops

    def _structure(self, name: str, arguments: list[Any], kinds: list[Any], result: Any) -> Any:
        if name in ("tuple", "zip"):
            return tuple(arguments) if name == "tuple" else _ZipValue(tuple(arguments))
        first = arguments[0]
        if name == "range":
            start, stop, step = (*([0] if len(arguments) == 1 else []), *arguments, 1)[:3]
            if isinstance(step, Value) or not step:
                self.fail(self.mask & (self._index(step) == 0), ValueError, "range() arg 3 must not be zero")
            start, stop, step = map(self._index, (start, stop, step))
            length = stop - start if len(arguments) < 3 else -scalar.floor_divide(start - stop, step)
            return _RangeValue(start, step, scalar.maximum(length, 0))
        if name == "enumerate":
            return _ZipValue((_RangeValue(*map(self._index, ((*arguments, 0)[1], 1, 2**62))), first))
        if name == "iter":
            return _IteratorValue(self._index(0), first)
        if name == "getitem":
            return self._element(first, arguments[1], result, is_checked=True)
        return first if name == "copy" else self._length(first) if name == "len" else first[name == "has_item"]

    def _index(self, value: Any) -> Value:
        return self.number(value, dtypes.int64)

    def _length(self, items: Any) -> Any:
        if isinstance(items, _ZipValue):
            first, *others = (self._index(self._length(part)) for part in items.parts)
            for other in others:
                first = scalar.minimum(first, other)
            return first
        if not isinstance(items, tuple | np.ndarray):
            raise NotVectorizable(f"the length of a {type(items).__name__}")
        return items.length if isinstance(items, _RangeValue) else len(items)

    def advance(self, iterator: _IteratorValue, pair: Any) -> tuple[Any, Any]:
        """The next item with whether there is one, and the iterator after that."""
        taken, items = iterator
        has_item = taken < self._index(self._length(items))
        return (self._element(items, taken, pair.first_type), has_item), _IteratorValue(taken + 1, items)

    def _element(self, items: Any, index: Any, kind: Any, is_checked: bool = False) -> Any:
        if isinstance(items, _RangeValue):
            return items.start + self._index(index) * items.step
        if isinstance(items, _ZipValue):
            return tuple([self._element(part, index, own) for part, own in zip(items.parts, kind.types, strict=True)])
        if isinstance(items, tuple) and not isinstance(index, Value):
            return items[index]
        if not isinstance(items, tuple | np.ndarray) or not len(items):
            raise NotVectorizable(f"an element of a {type(items).__name__}")
        sizes, indices = (
            np.shape(items) if isinstance(items, np.ndarray) else (len(items),),
            index if isinstance(index, tuple) else (index,),
        )
        if len(sizes) != len(indices) or any(not isinstance(each, Value | int | np.integer) for each in indices):
            raise NotVectorizable("a part of a table")
        flat_index = self._index(0)
        for size, each in zip(sizes, map(self._index, indices), strict=True):
            is_inside = (each >= -size) & (each < size)
            if is_checked:
                self.fail(self.mask & ~is_inside, IndexError, "index is out of bounds")
            flat_index = flat_index * size + select(is_inside, select(each < 0, each + size, each), 0)
        if isinstance(items, np.ndarray):
            return self._gather(items, flat_index, self.dtype_of(kind))
        return self._select_item([self.converted(each, kind) for each in items], flat_index)

    def _select_item(self, items: Sequence[Any], flat_index: Value) -> Any:
        if isinstance(items[0], tuple):
            return tuple([self._select_item(parts, flat_index) for parts in zip(*items, strict=True)])
        if not isinstance(picked := items[0], Value):
            raise NotVectorizable("a choice among things that are not numbers")
        for number, each in enumerate(items[1:], 1):
            picked = select(flat_index == number, each, picked)
        return picked

    def _gather(self, table: np.ndarray[Any, Any], flat_index: Value, dtype: DType) -> Value:
        if dtype.kind not in ("float", "signed", "unsigned"):
            raise NotVectorizable(f"a table of {dtype}")
        sizes = np.abs(table[table != 0])
        self.needs_double |= dtype.is_inexact and bool(((sizes < 1e-30) | (sizes > 1e30)).any())
        module, name = builder().module, f"table{id(table)}_{dtype}"
        memory = module.globals.get(name)
        if memory is None:
            memory = ir.GlobalVariable(module, ir.ArrayType(ir_type(dtype), table.size), name, target().address_space)
            memory.linkage, memory.global_constant = "internal", True
            memory.initializer = ir.Constant(memory.value_type, table.ravel().tolist())
        pointers = [builder().gep(memory, [self._index(0).ir, flat_index.lane(k).ir]) for k in range(flat_index.lanes)]
        return from_lanes([Value(builder().load(each), dtype) for each in pointers])


_BINARY = frozenset(
    """add sub mul and_ or_ xor safe_multiply max min maximum minimum fmax fmin copysign lshift rshift logaddexp atan2
    hypot truediv floordiv mod lt le gt ge eq ne logical_and logical_or complex""".split()
)


def _arity(name: str) -> int:
    return 2 if name in _BINARY else 1
