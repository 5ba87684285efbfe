"""The fifteen element types, their type flags and the promotion lattice."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property, reduce
from typing import Any, Literal

import numpy as np

Kind = Literal["bool", "unsigned", "signed", "float", "complex"]
DTypeLike = Any  # whatever `numpy.dtype` accepts, or a DType


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """An element type. There is one instance per type, so compare with `is`."""

    flag: int
    name: str
    kind: Kind
    size: int  # in bytes

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self is bfloat16:
            import ml_dtypes  # on demand: it takes longer to import than all the rest together

            return np.dtype(ml_dtypes.bfloat16)
        return np.dtype(self.name)

    @cached_property
    def is_integer(self) -> bool:
        return self.kind in ("signed", "unsigned")

    @cached_property
    def is_inexact(self) -> bool:
        return self.kind in ("float", "complex")

    @cached_property
    def is_half(self) -> bool:
        return self.kind == "float" and self.size == 2

    @cached_property
    def compute(self) -> DType:
        """The type that arithmetic on this one is done in: half precision is only a storage format."""
        return float32 if self.is_half else self

    @cached_property
    def real(self) -> DType:
        """The type of the real part."""
        return {complex64: float32, complex128: float64}.get(self, self)

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The least and the greatest value, infinities included."""
        if self.is_integer:
            return np.iinfo(self.numpy).min, np.iinfo(self.numpy).max
        return (-np.inf, np.inf) if self.is_inexact else (False, True)


float32 = DType(0, "float32", "float", 4)
float64 = DType(1, "float64", "float", 8)
float16 = DType(2, "float16", "float", 2)
uint8 = DType(3, "uint8", "unsigned", 1)
int32 = DType(4, "int32", "signed", 4)
int8 = DType(5, "int8", "signed", 1)
int64 = DType(6, "int64", "signed", 8)
bool_ = DType(7, "bool", "bool", 1)
int16 = DType(8, "int16", "signed", 2)
uint16 = DType(9, "uint16", "unsigned", 2)
uint32 = DType(10, "uint32", "unsigned", 4)
uint64 = DType(11, "uint64", "unsigned", 8)
bfloat16 = DType(12, "bfloat16", "float", 2)
complex64 = DType(13, "complex64", "complex", 8)
complex128 = DType(14, "complex128", "complex", 16)

# Each type, and the types just above it. Two types promote to their least upper bound.
_LATTICE: dict[DType, tuple[DType, ...]] = {
    bool_: (uint8, int8),
    uint8: (uint16, int16),
    uint16: (uint32, int32),
    uint32: (uint64, int64),
    uint64: (float16, bfloat16),
    int8: (int16,),
    int16: (int32,),
    int32: (int64,),
    int64: (float16, bfloat16),
    float16: (float32,),
    bfloat16: (float32,),
    float32: (float64, complex64),
    float64: (complex128,),
    complex64: (complex128,),
    complex128: (),
}
ALL = tuple(sorted(_LATTICE, key=lambda dtype: dtype.flag))
_BY_NAME = {dtype.name: dtype for dtype in ALL}
_KIND_RANK: dict[Kind, int] = {"bool": 0, "unsigned": 1, "signed": 1, "float": 2, "complex": 3}
_default_float = float32


def as_dtype(dtype: DTypeLike) -> DType:
    """The DType that `dtype` names. Python's `float` and `complex` are 64-bit, as in NumPy."""
    if isinstance(dtype, DType):
        return dtype
    if dtype is None:
        raise TypeError("expected a dtype, got None")
    return _BY_NAME[dtype] if isinstance(dtype, str) and dtype in _BY_NAME else _from_numpy(np.dtype(dtype))


@cache
def _from_numpy(dtype: np.dtype[Any]) -> DType:
    if dtype.name not in _BY_NAME:
        raise TypeError(f"dtype {dtype} is not supported; use one of {', '.join(_BY_NAME)}")
    return _BY_NAME[dtype.name]


def default_float() -> DType:
    return _default_float


def set_default_float(dtype: DType) -> None:
    global _default_float
    if dtype.kind != "float":
        raise TypeError(f"the default dtype must be a real floating type, got {dtype}")
    _default_float = dtype


def default_for(kind: Kind) -> DType:
    """The type that a Python scalar of this kind takes when nothing else decides."""
    if kind == "complex":
        return promote(_default_float, complex64)
    return {"bool": bool_, "float": _default_float}.get(kind, int64)


@cache
def at_or_above(dtype: DType) -> frozenset[DType]:
    return frozenset({dtype}).union(*map(at_or_above, _LATTICE[dtype]))


@cache
def promote(*dtypes: DType) -> DType:
    """The least type at or above all of `dtypes` in the lattice."""
    common = reduce(frozenset.intersection, map(at_or_above, dtypes))
    for candidate in common:
        if at_or_above(candidate) == common:
            return candidate
    names = " and ".join(map(str, dict.fromkeys(dtypes)))
    raise TypeError(f"no integer type holds both {names}; convert one operand with astype")


def promote_weak(dtype: DType | None, kind: Kind) -> DType:
    """Promote `dtype` with a Python scalar, which can raise its kind but never its precision."""
    if dtype is None:
        return default_for(kind)
    if _KIND_RANK[kind] <= _KIND_RANK[dtype.kind]:
        return dtype
    return promote(dtype, complex64) if dtype.kind == "float" else default_for(kind)


def keeps_kind(source: DType, target: DType) -> bool:
    """Whether an in-place operator may store `source` in `target`: NumPy's `same_kind` rule."""
    if (source.kind, target.kind) == ("signed", "unsigned"):
        return False
    return _KIND_RANK[source.kind] <= _KIND_RANK[target.kind]
