"""NumPy's names that are no functions of arrays. Most are NumPy's own, as our dtypes and printing are NumPy's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy import (
    False_,
    True_,
    array2string,
    array_repr,
    array_str,
    byte,
    cdouble,
    complexfloating,
    csingle,
    double,
    dtype,
    euler_gamma,
    floating,
    generic,
    get_printoptions,
    geterr,
    half,
    index_exp,
    inexact,
    int_,
    intc,
    integer,
    intp,
    iterable,
    long,
    longlong,
    ndindex,
    number,
    printoptions,
    s_,
    set_printoptions,
    short,
    signedinteger,
    single,
    typecodes,
    ubyte,
    uint,
    uintc,
    uintp,
    ulong,
    ulonglong,
    unsignedinteger,
    ushort,
)

__all__ = [
    "False_",
    "True_",
    "array2string",
    "array_repr",
    "array_str",
    "byte",
    "cdouble",
    "complexfloating",
    "csingle",
    "double",
    "dtype",
    "errstate",
    "euler_gamma",
    "floating",
    "generic",
    "get_printoptions",
    "geterr",
    "half",
    "index_exp",
    "inexact",
    "int_",
    "intc",
    "integer",
    "intp",
    "iterable",
    "long",
    "longlong",
    "ndindex",
    "number",
    "printoptions",
    "s_",
    "set_printoptions",
    "seterr",
    "short",
    "signedinteger",
    "single",
    "typecodes",
    "ubyte",
    "uint",
    "uintc",
    "uintp",
    "ulong",
    "ulonglong",
    "unsignedinteger",
    "ushort",
]


def _refuse_traps(settings: dict[str, Any], caller: str) -> None:
    for name, action in settings.items():
        if name != "call" and action in ("raise", "call", "print", "log"):
            raise NotImplementedError(
                f"{caller}: numbagrad's kernels do not notice floating-point errors, so {name}={action!r} would do "
                "nothing; use numbagrad.detect_nan(), or numpy.errstate for NumPy's own functions"
            )


class errstate(np.errstate):
    """Within this `with`, NumPy's functions "ignore" or "warn" of floating-point errors: `errstate(divide="ignore")`.

    numbagrad's own never warn. They cannot "raise" either, so to ask for that is a NotImplementedError.
    `detect_nan` finds where a NaN arises.
    """

    def __init__(self, **settings: Any) -> None:
        _refuse_traps(settings, "errstate")
        super().__init__(**settings)


def seterr(
    all: Any = None, divide: Any = None, over: Any = None, under: Any = None, invalid: Any = None
) -> Mapping[str, Any]:
    """Like `errstate`, but until the next call. It returns the settings as they were."""
    settings = {"all": all, "divide": divide, "over": over, "under": under, "invalid": invalid}
    _refuse_traps(settings, "seterr")
    return np.seterr(**settings)
