"""One name for each thing that Numba code can spell in several ways: `x.sum()` and `np.sum(x)`, `asin` and `arcsin`."""

from __future__ import annotations

import builtins
import cmath
import heapq
import math
import operator
import random
from functools import cache
from typing import Any

import numba
import numpy as np
from numba import typed
from numba.core import types

from numbagrad.user.compiler import support

_SYNONYMS = """
    sub:subtract mul:multiply truediv:divide,true_divide floordiv:floor_divide mod:remainder pow:power,float_power
    neg:negative pos:positive abs:absolute,fabs lt:less le:less_equal gt:greater ge:greater_equal eq:equal ne:not_equal
    and_:bitwise_and or_:bitwise_or xor:bitwise_xor not_:logical_not asin:arcsin acos:arccos atan:arctan atan2:arctan2
    asinh:arcsinh acosh:arccosh atanh:arctanh radians:deg2rad degrees:rad2deg conj:conjugate max:amax min:amin
    round:around,rint angle:phase trapezoid:trapz
    cast:float,int,bool,truth,float32,float64,complex64,complex128,int8,int16,int32,int64,uint8,uint16,uint32,uint64
    cast:longlong,ulonglong,index
"""
_CANONICAL = {
    spelling: group.partition(":")[0] for group in _SYNONYMS.split() for spelling in group.partition(":")[2].split(",")
}


@cache
def _library() -> dict[int, tuple[str, Any]]:
    """By identity, as not every callable has a hash."""
    modules = dict.fromkeys((builtins, operator, math, cmath, heapq, np, np.lib.stride_tricks), "") | {
        np.linalg: "linalg.",
        np.random: "random.",
        np.polynomial.polynomial: "polynomial.",
        random: "pyrandom.",
    }
    named = [
        (value, prefix + (value.__name__ if isinstance(value, type) else name))
        for module, prefix in reversed(modules.items())
        for name, value in vars(module).items()
        if callable(value) and not name.startswith("_")
    ]
    named += [(each, f"{each.__name__}()") for each in (list, tuple, dict, next, sum, typed.List, typed.Dict)]
    own = (support.safe_multiply, support.constant, support.determined)
    named += [(each, each.__name__) for each in (numba.prange, *own)]
    return {id(value): (name, value) for value, name in [*named, (math.remainder, "math.remainder")]}


def name_of(op: Any) -> str:
    """Empty for a Procedure, and for a function that is not Python's or NumPy's."""
    if isinstance(op, types.Number | types.Boolean):
        return "cast"
    name = op.removeprefix(".").removesuffix("()") if isinstance(op, str) else _library().get(id(op), ("",))[0]
    return _CANONICAL.get(name, name)
