"""`numpy.genfromtxt`, and a check that no number changed on its way."""

from __future__ import annotations

import itertools
import os
import re
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType, DTypeLike
from numbagrad.io.errors import as_value_error
from numbagrad.io.table_lines import SEPARATOR, STRAY_QUOTE, records, stray_quote_error
from numbagrad.ops.interchange import NumPyArray

Lines = list[tuple[int, str]]  # with their numbers in the file

_LARGE = 2.0**40  # beyond which a float is too coarse to vouch for an integer


def _text(value: Any, encoding: str | None = None) -> Any:
    return value.decode(encoding or "latin1") if isinstance(value, bytes) else value


def _parsed(lines: Lines, kind: Any, options: dict[str, Any]) -> NumPyArray:
    options = {**options, "comments": None}
    if kind and (converters := options.get("converters")):  # NumPy types a column by its first or filling value
        options["converters"] = {key: lambda field, f=f: kind(f(field)) for key, f in converters.items()}
        if isinstance(fill := options.get("filling_values"), dict):
            options["filling_values"] = {key: kind(value) for key, value in fill.items()}
        elif fill is not None:
            options["filling_values"] = np.array(fill, kind).tolist()
    texts = dict(lines)
    first, last = (lines[0][0], lines[-1][0]) if lines else (1, 0)
    in_place = (texts.get(number, "") for number in range(1, last + 1))  # so that NumPy counts as the file does
    table = np.asarray(np.genfromtxt(in_place, kind, skip_header=first - 1, **options))
    columns = [table[name] for name in table.dtype.names or ()] or [table]
    return np.stack(columns, -1) if columns[1:] else columns[0]


def _truths_as_digits(line: str) -> str:
    return re.sub(r"(?i)\btrue\b", "1   ", re.sub(r"(?i)\bfalse\b", "0    ", line))  # of the same widths


def _checked(lines: Lines, dtype: DType, options: dict[str, Any]) -> NumPyArray:
    """Integers are read as floats, since NumPy would cut their fractions off, and take a missing one for -1."""
    if dtype.kind == "bool":
        if options.get("converters"):  # which are to see the words as they are
            return _parsed(lines, np.bool_, options)
        start = int(options.get("names") is True)
        lines = lines[:start] + [(number, _truths_as_digits(line)) for number, line in lines[start:]]
    table = _parsed(lines, np.complex128 if dtype.kind == "complex" else np.float64, options)
    if not dtype.is_inexact and isinstance(fill := options.get("filling_values"), int | float | np.number):
        table = np.where(np.isnan(table), np.float64(fill), table)  # NumPy reads "NaN", even if it is to be missing
    with np.errstate(all="ignore"):
        cast = table.astype(dtype.numpy)
    if dtype.is_inexact:
        if (wrong := np.isinf(cast) & np.isfinite(table)).any():
            raise ValueError(f"{table[wrong][0]} is too large for {dtype}")
        return table
    if np.isnan(table).any():
        raise ValueError(f"a field has no number, and {dtype} has no NaN; give filling_values, or read floats")
    if dtype.size == 8 and (is_large := abs(table) > _LARGE).any():
        exact = _parsed(lines, dtype.numpy.type, {"filling_values": 0, **options, "loose": True})
        cast = np.where(is_large, exact, cast)
    if (wrong := cast != table).any():
        raise ValueError(f"{table[wrong][0]} cannot be read exactly as {dtype}")
    return cast


def _first_fault(lines: Lines, check: Callable[[Lines], object]) -> str | None:
    """NumPy does not say where a field is wrong, so bisect. The first line always goes along, to fix the columns."""

    def fault(others: Lines) -> str | None:
        try:
            check(lines[:1] + others)
        except (ValueError, OverflowError) as error:
            return str(error)
        return None

    suspects = lines[:1] if (cause := fault([])) else lines[1:]
    while half := len(suspects) // 2:
        suspects = suspects[:half] if fault(suspects[:half]) else suspects[half:]
    if not suspects or not (cause := cause or fault(suspects)):
        return None
    if ragged := re.search(r"got (\d+) columns", cause):
        cause = f"it has {ragged[1]} columns, which does not fit the first row or usecols; see delimiter"
    elif cause.startswith("Cannot convert"):
        cause += "; see delimiter, skip_header, missing_values and converters"
    return f"line {suspects[0][0]}: {cause}"


def _warn_of_padding(lines: Lines, has_usecols: bool) -> None:
    """Spreadsheets export the empty cells around a table, which cannot be told from missing values."""
    if lines[1:] and set(lines[-1][1]) == {SEPARATOR}:
        cause = f"line {lines[-1][0]} has only delimiters, and gives a row of missing values; see skip_footer"
    elif lines[1:] and not has_usecols and all(line.endswith(SEPARATOR) for _, line in lines):
        cause = "every line ends with a delimiter, which gives a column of missing values; see usecols"
    else:
        return
    warnings.warn(f"genfromtxt: {cause}", stacklevel=4)


def read(
    fname: Any,
    dtype: DTypeLike,
    *,
    comments: str | None = "#",
    quotechar: str | None = '"',
    skip_header: int = 0,
    skip_footer: int = 0,
    **options: Any,
) -> NumPyArray:
    """Floats come in double precision. Without a `dtype`, NumPy infers one."""
    options = {"loose": False, "encoding": "utf-8-sig", "missing_values": "#N/A", **options}
    encoding = "latin1" if options["encoding"] == "bytes" else options["encoding"]
    delimiter, has_names = _text(options.get("delimiter")), options.get("names") is True
    delimiter = delimiter if np.ndim(delimiter) or delimiter else None
    if isinstance(delimiter, str | None):
        options["delimiter"] = SEPARATOR
    if options.get("usemask"):
        raise TypeError("genfromtxt: arrays have no mask; give filling_values instead of usemask")
    if skip_footer and options.get("max_rows"):
        raise ValueError("genfromtxt: give either skip_footer or max_rows")
    # Take no more from an open file than is asked for, so that the next call can go on from there.
    count = has_names + options["max_rows"] if options.get("max_rows") and options.get("invalid_raise", True) else None

    path = os.fspath(fname) if isinstance(fname, str | os.PathLike) else None
    context = f"genfromtxt: cannot read {path or getattr(fname, 'name', 'the table')!r}"
    source = np.lib.npyio.DataSource().open(path, "rt", encoding) if path is not None else nullcontext(iter(fname))
    with source as file, as_value_error(context):
        texts = (_text(line, encoding).removeprefix("\ufeff") for line in file)
        found = records(texts, delimiter, _text(comments), quotechar, skip_header, has_names)
        lines = list(itertools.islice(found, count))
        lines = lines[: -skip_footer or None]
        if stray := [number for number, line in lines if line == STRAY_QUOTE]:
            raise stray_quote_error(stray[0])

    wanted = dtypes.as_dtype(_parsed(lines, None, options).dtype if dtype is None else dtype)
    try:
        table = _checked(lines, wanted, options)
    except (ValueError, OverflowError) as error:
        cause = _first_fault(lines, lambda some: _checked(some, wanted, options))
        raise ValueError(f"{context}: {cause or error}") from None
    if options.get("filling_values") is None:
        _warn_of_padding(lines, options.get("usecols") is not None)
    return table
