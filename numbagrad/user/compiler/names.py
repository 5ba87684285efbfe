"""One name for each thing that Numba code can spell in several ways: `x.sum()` and `np.sum(x)`, `asin` and `arcsin`."""

from __future__ import annotations

import builtins
import cmath
import math
import operator
from functools import cache
from typing import Any

import numpy as np

from numbagrad.user.compiler.procedure import Procedure

_SYNONYMS = """
    sub:subtract mul:multiply truediv:divide,true_divide floordiv:floor_divide mod:remainder pow:power,float_power
    neg:negative pos:positive abs:absolute,fabs lt:less le:less_equal gt:greater ge:greater_equal eq:equal ne:not_equal
    and_:bitwise_and or_:bitwise_or xor:bitwise_xor not_:logical_not asin:arcsin acos:arccos atan:arctan atan2:arctan2
    asinh:arcsinh acosh:arccosh atanh:arctanh radians:deg2rad degrees:rad2deg conj:conjugate max:amax min:amin
    round:around,rint angle:phase trapezoid:trapz
    cast:float,int,bool,truth,float32,float64,complex64,complex128,int8,int16,int32,int64,uint8,uint16,uint32,uint64
"""
_CANONICAL = {
    spelling: group.partition(":")[0] for group in _SYNONYMS.split() for spelling in group.partition(":")[2].split(",")
}


@cache
def _library() -> dict[Any, str]:
    modules = (builtins, operator, math, cmath, np)
    named = [(each, "") for each in modules] + [(np.linalg, "linalg."), (np.random, "random.")]
    found = {
        value: prefix + (value.__name__ if isinstance(value, type) else name)
        for module, prefix in named
        for name, value in vars(module).items()
        if callable(value) and not name.startswith("_") and value.__hash__ is not None
    }
    return found | {math.remainder: "math.remainder", list: "list()", tuple: "tuple()", iter: "iter", next: "next()"}


def name_of(op: Any) -> str:
    """Empty for a Procedure, and for a function that is not Python's or NumPy's."""
    if isinstance(op, Procedure):
        return ""
    if isinstance(op, str):
        name = op.removeprefix(".").removesuffix("()")
    else:
        name = (
            op.__name__
            if getattr(op, "__module__", None) == "numbagrad.user.compiler.support"
            else _library().get(op, "")
        )
    return _CANONICAL.get(name, name)
