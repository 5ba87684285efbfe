"""Numbers inside a kernel: one or several lanes of a dtype, whose operators emit LLVM IR.

Numba's own scalars turn float32 into float64 beside a literal and widen small integers. A `Value`
does neither, and it can be a whole SIMD vector, so one scalar body serves every dtype and width.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

from llvmlite import ir

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType

Number: TypeAlias = "Value | bool | int | float"
I32 = ir.IntType(32)
_NEGLIGIBLE_RATIO = {dtypes.float32: 2.0**-12, dtypes.float64: 2.0**-27}  # 1 plus its square rounds to 1


@dataclass(frozen=True)
class TargetInfo:
    """What code generation needs to know about a processor."""

    vector_bytes: int = 0  # 0: no SIMD
    converts_float16: bool = False
    has_masks: bool = False  # for loads and stores. AVX2's are left unused: AMD's processors are slow at them
    page_bytes: int = 0  # if a load may read on beyond an array's end, as far as the end of its page
    library_prefix: str = ""  # of the maths library's symbols
    prefers_library: bool = False  # to our polynomials and to LLVM's intrinsics
    address_space: int = 0  # of arrays


_emitting: ContextVar[tuple[ir.IRBuilder, TargetInfo]] = ContextVar("emitting")


@contextmanager
def emitting(ir_builder: ir.IRBuilder, processor: TargetInfo) -> Iterator[None]:
    """Send the instructions of all Value arithmetic to `ir_builder`."""
    token = _emitting.set((ir_builder, processor))
    try:
        yield
    finally:
        _emitting.reset(token)


def builder() -> ir.IRBuilder:
    return _emitting.get()[0]


def target() -> TargetInfo:
    return _emitting.get()[1]


@cache
def ir_type(dtype: DType, lanes: int = 1) -> ir.Type:
    """How `dtype` is held in registers. Half precision stays as its bits; complex parts are kept apart."""
    if dtype.kind == "complex":
        return ir.LiteralStructType([ir_type(dtype.real, lanes)] * 2)
    if dtype.kind == "float" and not dtype.is_half:
        element = ir.FloatType() if dtype.size == 4 else ir.DoubleType()
    else:
        element = ir.IntType(1 if dtype.kind == "bool" else 8 * dtype.size)
    return element if lanes == 1 else ir.VectorType(element, lanes)


# llvmlite makes and prints a vector constant lane by lane, so these are shared.
@cache
def _zeros(dtype: DType, lanes: int) -> ir.Constant:
    return ir.Constant(ir_type(dtype, lanes), None)


@cache
def _picks(*order: int) -> ir.Constant:
    return ir.Constant(ir.VectorType(I32, len(order)), list(order))


def _binary(emit: Callable[[Value, Value], Value]) -> tuple[Callable[[Value, Number], Value], ...]:
    """An operator method and its reflection."""
    return (lambda a, b: emit(*aligned(a, b))), (lambda a, b: emit(*aligned(b, a)))


def _instruction(**by_kind: str) -> Callable[[Value, Value], Value]:
    def emit(a: Value, b: Value) -> Value:
        name = by_kind.get(a.dtype.kind)
        if name is None or a.dtype.is_half:
            raise TypeError(f"no {'/'.join(dict.fromkeys(by_kind.values()))} instruction for {a.dtype}")
        return a.like(getattr(builder(), name)(a.ir, b.ir))

    return emit


def _arithmetic(
    real: Callable[[Value, Value], Value], by_parts: Callable[..., tuple[Value, Value]]
) -> tuple[Callable[[Value, Number], Value], ...]:
    def emit(a: Value, b: Value) -> Value:
        if a.dtype.kind != "complex":
            return real(a, b)
        return make_complex(*by_parts(a.real, a.imag, b.real, b.imag))

    return _binary(emit)


def _divide_parts(a: Value, b: Value, c: Value, d: Value) -> tuple[Value, Value]:
    """(a + bi) / (c + di) by Smith's method, which does not overflow in c*c + d*d."""
    swap = abs(c) < abs(d)
    large, small = select(swap, d, c), select(swap, c, d)
    a, b = select(swap, b, a), select(swap, a, b)
    by_zero = large == 0
    ratio = select(by_zero, 0, small / large)
    scale = select(by_zero, 0, large + small * ratio)
    imag = select(by_zero, b, b - a * ratio) / scale
    return select(by_zero, a, a + b * ratio) / scale, select(swap, -imag, imag)


class Value:
    """`lanes` numbers of one dtype. A `weak` one is a plain Numba scalar, such as a literal."""

    __slots__ = ("dtype", "ir", "lanes", "weak")

    def __init__(self, value: ir.Value, dtype: DType, lanes: int = 1, weak: bool = False) -> None:
        self.ir, self.dtype, self.lanes, self.weak = value, dtype, lanes, weak

    def like(self, value: ir.Value, dtype: DType | None = None) -> Value:
        return Value(value, dtype or self.dtype, self.lanes, self.weak)

    __add__, __radd__ = _arithmetic(
        _instruction(bool="or_", signed="add", unsigned="add", float="fadd"),
        lambda a, b, c, d: (a + c, b + d),
    )
    __sub__, __rsub__ = _arithmetic(
        _instruction(signed="sub", unsigned="sub", float="fsub"),
        lambda a, b, c, d: (a - c, b - d),
    )
    __mul__, __rmul__ = _arithmetic(
        _instruction(bool="and_", signed="mul", unsigned="mul", float="fmul"),
        lambda a, b, c, d: (a * c - b * d, a * d + b * c),
    )
    __truediv__, __rtruediv__ = _arithmetic(_instruction(float="fdiv"), _divide_parts)
    __and__, __rand__ = _binary(_instruction(bool="and_", signed="and_", unsigned="and_"))
    __or__, __ror__ = _binary(_instruction(bool="or_", signed="or_", unsigned="or_"))
    __xor__, __rxor__ = _binary(_instruction(bool="xor", signed="xor", unsigned="xor"))
    # The count of a shift must be less than the width.
    __lshift__, __rlshift__ = _binary(_instruction(signed="shl", unsigned="shl"))
    __rshift__, __rrshift__ = _binary(_instruction(signed="ashr", unsigned="lshr"))

    def __neg__(self) -> Value:
        if self.dtype.kind == "complex":
            return make_complex(-self.real, -self.imag)
        return (-0.0 if self.dtype.kind == "float" else 0) - self

    def __invert__(self) -> Value:
        return self ^ (True if self.dtype.kind == "bool" else -1)

    def __abs__(self) -> Value:
        if self.dtype.kind == "complex":
            return hypotenuse(self.real, self.imag)
        if self.dtype.kind == "float":
            return llvm_intrinsic("fabs", self)
        return select(self < 0, -self, self) if self.dtype.kind == "signed" else self

    def __lt__(self, other: Number) -> Value:
        return _compare("<", self, other)

    def __le__(self, other: Number) -> Value:
        return _compare("<=", self, other)

    def __gt__(self, other: Number) -> Value:
        return _compare("<", other, self)

    def __ge__(self, other: Number) -> Value:
        return _compare("<=", other, self)

    def __eq__(self, other: Number) -> Value:  # type: ignore[override]
        return _compare("==", self, other)

    def __ne__(self, other: Number) -> Value:  # type: ignore[override]
        return ~_compare("==", self, other)

    def __bool__(self) -> bool:
        raise TypeError("a kernel value has no truth at compile time; use select")

    @property
    def real(self) -> Value:
        if self.dtype.kind != "complex":
            return self
        return self.like(builder().extract_value(self.ir, 0), self.dtype.real)

    @property
    def imag(self) -> Value:
        if self.dtype.kind != "complex":
            return constant(0, self.dtype, self.lanes)
        return self.like(builder().extract_value(self.ir, 1), self.dtype.real)

    def view(self, dtype: DType) -> Value:
        """The same bits as another type of the same size."""
        return self.like(builder().bitcast(self.ir, ir_type(dtype, self.lanes)), dtype)

    def cast(self, dtype: DType) -> Value:
        """The machine's own conversion: no half precision, and a float must fit the integer it becomes."""
        source = self.dtype
        if dtype is source:
            return self
        if dtype.kind == "bool":
            return self != 0
        if dtype.kind == "complex":
            return make_complex(self.real.cast(dtype.real), self.imag.cast(dtype.real))
        if source.kind == "complex":
            return self.real.cast(dtype)
        if source.kind == dtype.kind == "float":
            name = "fpext" if dtype.size > source.size else "fptrunc"
        elif source.kind == "float":
            name = "fptosi" if dtype.kind == "signed" else "fptoui"
        elif dtype.kind == "float":
            name = "sitofp" if source.kind == "signed" else "uitofp"
        elif dtype.size < source.size:
            name = "trunc"
        else:  # at equal widths the builder emits nothing
            name = "sext" if source.kind == "signed" else "zext"
        return self.like(getattr(builder(), name)(self.ir, ir_type(dtype, self.lanes)), dtype)

    def spread(self, lanes: int) -> Value:
        """This value in each of `lanes` lanes, unless it has that many already."""
        if self.lanes == lanes:
            return self
        if self.dtype.kind == "complex":
            return make_complex(self.real.spread(lanes), self.imag.spread(lanes))
        first = builder().insert_element(_zeros(self.dtype, lanes), self.ir, I32(0))
        return Value(first, self.dtype, lanes).shuffle([0] * lanes)

    def shuffle(self, order: Sequence[int], other: Value | None = None) -> Value:
        """The lanes that `order` picks from this value's, followed by `other`'s."""
        if self.dtype.kind == "complex":
            rest = self if other is None else other
            return make_complex(self.real.shuffle(order, rest.real), self.imag.shuffle(order, rest.imag))
        if len(order) == 1:
            return self.lane(order[0])
        picked = builder().shuffle_vector(self.ir, (self if other is None else other).ir, _picks(*order))
        return Value(picked, self.dtype, len(order))

    def lane(self, index: Value | int) -> Value:
        if self.lanes == 1:
            return self
        if self.dtype.kind == "complex":
            return make_complex(self.real.lane(index), self.imag.lane(index))
        return Value(builder().extract_element(self.ir, lift(index).ir), self.dtype)


def constant(number: Any, dtype: DType, lanes: int = 1) -> Value:
    if dtype.kind == "complex":
        return make_complex(constant(number.real, dtype.real, lanes), constant(number.imag, dtype.real, lanes))
    assert number == 0 or not dtype.is_half, "half precision is held as bits"
    exact = float(number) if dtype.kind == "float" and not dtype.is_half else int(number)
    return Value(ir.Constant(ir_type(dtype), exact), dtype).spread(lanes)


def lift(number: Number) -> Value:
    """A Python number as a weak Value."""
    if isinstance(number, Value):
        return number
    dtype = {bool: dtypes.bool_, int: dtypes.int64}.get(type(number), dtypes.float64)
    return Value(constant(number, dtype).ir, dtype, weak=True)


def make_complex(real: Value, imag: Value) -> Value:
    real, imag = aligned(real, imag)
    dtype = dtypes.promote(real.dtype, dtypes.complex64)
    pair = builder().insert_value(ir.Constant(ir_type(dtype, real.lanes), None), real.ir, 0)
    return Value(builder().insert_value(pair, imag.ir, 1), dtype, real.lanes)


def from_lanes(lanes: Sequence[Value]) -> Value:
    """One value made of single lanes."""
    dtype = lanes[0].dtype
    if len(lanes) == 1:
        return Value(lanes[0].ir, dtype)
    if dtype.kind == "complex":
        return make_complex(from_lanes([z.real for z in lanes]), from_lanes([z.imag for z in lanes]))
    vector = _zeros(dtype, len(lanes))
    for index, lane in enumerate(lanes):
        vector = builder().insert_element(vector, lane.ir, I32(index))
    return Value(vector, dtype, len(lanes))


def aligned(*numbers: Number) -> list[Value]:
    """`numbers` with one dtype and one count of lanes. Only weak ones change their dtype."""
    values = [number for number in numbers if isinstance(number, Value)] or [*map(lift, numbers)]
    strong = {value.dtype for value in values if not value.weak}
    if len(strong) > 1:
        raise TypeError(f"a kernel mixes {' and '.join(sorted(map(str, strong)))} without a conversion")
    weak = not strong
    dtype = dtypes.promote(*(lift(number).dtype for number in numbers)) if weak else strong.pop()
    lanes = max(value.lanes for value in values)
    converted = [n.cast(dtype) if isinstance(n, Value) else constant(n, dtype) for n in numbers]
    return [Value(value.spread(lanes).ir, dtype, lanes, weak) for value in converted]


def select(condition: Value, chosen: Number, otherwise: Number) -> Value:
    a, b = aligned(chosen, otherwise)
    if a.dtype.kind == "complex":
        return make_complex(select(condition, a.real, b.real), select(condition, a.imag, b.imag))
    lanes = max(condition.lanes, a.lanes)
    picked = builder().select(condition.spread(lanes).ir, a.spread(lanes).ir, b.spread(lanes).ir)
    return Value(picked, a.dtype, lanes, a.weak and condition.weak)


def lane_bits(flags: Value) -> Value:
    """A plain integer with a bit for each lane that is true."""
    bits = builder().bitcast(flags.ir, ir.IntType(flags.lanes))
    return Value(builder().zext(bits, ir_type(dtypes.int64)), dtypes.int64, weak=True)


def count_lanes(flags: Value) -> Value:
    """How many are true."""
    bits = lane_bits(flags)
    return bits.like(call("llvm.ctpop.i64", bits.ir.type, bits.ir))


def all_lanes(flags: Value) -> Value:
    return flags if flags.lanes == 1 else lane_bits(~flags) == 0


def _compare(relation: str, left: Number, right: Number) -> Value:
    strong = [number for number in (left, right) if isinstance(number, Value) and not number.weak]
    if {value.dtype for value in strong} == {dtypes.int64, dtypes.uint64}:
        return _compare_across_signs(relation, *strong)
    a, b = aligned(left, right)
    if a.dtype.kind == "complex":  # NumPy's order: by real part, then by imaginary part
        tie = (a.real == b.real) & _compare(relation, a.imag, b.imag)
        if relation == "==":
            return tie
        return tie | ((a.real < b.real) & (a.imag == a.imag) & (b.imag == b.imag))
    name = {"float": "fcmp_ordered", "signed": "icmp_signed"}.get(a.dtype.kind, "icmp_unsigned")
    return a.like(getattr(builder(), name)(relation, a.ir, b.ir), dtypes.bool_)


def _compare_across_signs(relation: str, a: Value, b: Value) -> Value:
    as_unsigned = _compare(relation, a.cast(dtypes.uint64), b.cast(dtypes.uint64))
    if a.dtype.kind == "signed":
        return select(a < 0, relation != "==", as_unsigned)
    return (b >= 0) & as_unsigned


def call(name: str, returns: ir.Type, *arguments: ir.Value) -> ir.Value:
    """Call the LLVM intrinsic or C function `name`."""
    module = builder().module
    function = module.globals.get(name)
    if function is None:
        function = ir.Function(module, ir.FunctionType(returns, [a.type for a in arguments]), name)
    return builder().call(function, arguments)


def type_suffix(dtype: DType, lanes: int) -> str:
    """How LLVM spells a type in the name of an intrinsic."""
    element = f"{'f' if dtype.kind == 'float' and not dtype.is_half else 'i'}{8 * dtype.size}"
    return element if lanes == 1 else f"v{lanes}{element}"


def llvm_intrinsic(name: str, *numbers: Number) -> Value:
    """A lane-wise LLVM intrinsic, such as `sqrt`."""
    if target().prefers_library:
        return library("fma" if name == "fmuladd" else name, *numbers)
    first, *_ = values = aligned(*numbers)
    symbol = f"llvm.{name}.{type_suffix(first.dtype, first.lanes)}"
    return first.like(call(symbol, first.ir.type, *(value.ir for value in values)))


def library(name: str, *numbers: Number) -> Value:
    """A function of the target's maths library, called once per lane."""
    first, *_ = values = aligned(*numbers)
    symbol = target().library_prefix + name + ("f" if first.dtype is dtypes.float32 else "")
    if symbol == "hypotf" and sys.platform == "win32":  # whose C runtime exports only this spelling
        symbol = "_hypotf"
    results = [
        call(symbol, ir_type(first.dtype), *(value.lane(index).ir for value in values)) for index in range(first.lanes)
    ]
    return from_lanes([Value(result, first.dtype) for result in results])


def hypotenuse(x: Value, y: Value) -> Value:
    """The library's `hypot`. A GPU's can be an ulp too large, which at the largest number is an overflow."""
    length = library("hypot", x, y)
    if target().prefers_library:
        for side, other in ((abs(x), abs(y)), (abs(y), abs(x))):
            length = select(other <= side * _NEGLIGIBLE_RATIO[x.dtype], side, length)
    return length
