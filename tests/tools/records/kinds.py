"""What a record says about an operator."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from support import BOOL, FLOAT32, INT64, kind

import numbagrad as ng

# Result dtypes, from the operands' promoted dtype.


def same(dtype):
    return dtype


def floating(dtype):
    return dtype if kind(dtype) in "fc" else FLOAT32


def numeric(dtype):
    return np.dtype("int8") if dtype == BOOL else dtype


def boolean(_):
    return BOOL


def magnitude(dtype):
    return np.empty(0, dtype).real.dtype


def summed(dtype):
    return {"b": INT64, "i": INT64, "u": np.dtype("uint64")}.get(kind(dtype), dtype)


def index(_):
    return INT64


class Elementwise(NamedTuple):
    name: str
    arity: int
    result: Callable = same
    refuses: str = ""  # kinds of promoted dtype
    domain: tuple = ()  # per operand, the interval that real samples are drawn from, if not anywhere
    reference: Callable | None = None  # if not NumPy's function of this name

    @property
    def function(self):
        return getattr(ng, self.name, None) or getattr(ng.nn, self.name)


class Call(NamedTuple):
    """`run(xp, *arrays)` works with numbagrad, and with NumPy unless there is a `reference(*arrays)`."""

    name: str
    shapes: list
    run: Callable
    result: Callable = same
    refuses: str = ""
    reference: Callable | None = None
    ulps: int = 4  # of the largest result
