"""How the parameters of `np` that are no plain attributes appear in MXNet's nodes."""

from __future__ import annotations

import math
from numbers import Integral, Real
from typing import Any

from numbagrad.mxnet.base import _as_list
from numbagrad.mxnet.symbol.numpy_forms import Spelling, only_if


def _as_number(value: Any) -> Any:
    only_if(isinstance(value, Real))
    return int(value) if isinstance(value, Integral) else float(value)


def _whole_if_possible(value: Any) -> Any:
    """MXNet writes most scalars as floats, which must not widen an array of integers."""
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53 and repr(value) != "-0.0"
    return int(value) if is_whole else value


def number(name: str) -> Spelling:
    return Spelling(name, lambda value: [_as_number(value)], _whole_if_possible)


def optional_number(name: str) -> Spelling:
    return Spelling(name, lambda value: [None if value is None else _as_number(value)])


def integer(name: str) -> Spelling:
    return Spelling(name, lambda value: only_if(isinstance(value, Integral), [value]))


def negated(name: str) -> Spelling:
    return Spelling(name, lambda value: [not value], lambda value: not value)


def by_kind(prefix: str = "", suffix: str = "") -> Spelling:
    """2.0 has an attribute for each kind of number, and `value_type` says which counts."""
    names = " ".join(f"{prefix}{kind}{suffix}" for kind in ("int", "uint", "double"))
    return Spelling(
        f"{names} value_type", lambda value: (0, 0, float(_as_number(value)), 2), lambda *each: each[each[3] or 0]
    )


def bound(name: str, absent: float) -> Spelling:
    return Spelling(name, lambda v: [absent if v is None else _as_number(v)], lambda v: None if v == absent else v)


def _pair(axes: Any) -> list[Any]:
    return [(each,) if isinstance(each, Integral) else each for each in only_if(isinstance(axes, list | tuple), axes)]


def _starts_or_count(value: Any) -> tuple[Any, ...]:
    return ((), value) if isinstance(value, Integral) else ((0, *only_if(isinstance(value, list | tuple), value)), 0)


SCALAR = Spelling(
    "scalar is_int",
    lambda value: (_as_number(value), isinstance(value, Integral)),
    lambda scalar, is_int: _whole_if_possible(scalar) if is_int else float(scalar),
)
ONE_OR_EACH = Spelling(
    "repeats",
    lambda value: [[_as_number(each) for each in _as_list(value)]],
    lambda counts: counts[0] if len(counts) == 1 else counts,
)
PAIRS = Spelling(
    "pad_width", lambda v: only_if(isinstance(v, list | tuple) and all(isinstance(p, list | tuple) for p in v), [v])
)
PAD_MODE = Spelling("mode", lambda mode: only_if(mode != "wrap", [mode]))
SECTIONS = Spelling("indices sections", _starts_or_count, lambda starts, count: count or starts[1:])
SLICE = Spelling(
    "start stop step", lambda s: (s.start, s.stop, s.step or 1) if isinstance(s, slice) else only_if(False), slice
)
_NAMED_NORMS = {None: 1, "fro": 1, "nuc": 2}
ORDER = Spelling(
    "ord flag",
    lambda v: (2, _NAMED_NORMS[v]) if v in _NAMED_NORMS else only_if(isinstance(v, Real) and math.isfinite(v), (v, -1)),
    lambda order, flag: "nuc" if flag == 2 else None if flag in (1, -2) else order,
)
RCOND = Spelling(
    "rcond new_default",
    lambda rcond: (-1 if rcond in (None, "warn") else rcond, rcond is None),
    lambda rcond, is_default: None if is_default else rcond,
)
SIZE = Spelling("size", lambda size: [None if size == () else size], lambda size: None if size == () else size)
BATCH = Spelling(  # 2.0 marks it with a first size of -2
    "size",
    lambda size: [(-2, *([size] if isinstance(size, Integral) else size or ()))],
    lambda size: only_if(isinstance(size, tuple) and size[:1] == (-2,), size)[1:],
)
SUMMED_AXES = Spelling("a_axes_summed b_axes_summed", _pair, lambda *pair: pair)
