"""Tables in text files."""

from __future__ import annotations

import csv
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DTypeLike
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.io import tables
from numbagrad.ops import asarray, on_host
from numbagrad.ops.casting import widened
from numbagrad.ops.creation import holds_arrays

Row = TypeVar("Row")


def genfromtxt(fname: Any, dtype: DTypeLike = None, **options: Any) -> Array:
    """`numpy.genfromtxt`, as the default float. Fields may be quoted, with `quotechar`.

    An empty field or `#N/A` is NaN, and for integers and bools needs `filling_values`. A field that is no number,
    or does not fit `dtype`, is a ValueError that gives its line. With `loose=True`, the former counts as missing.
    """
    wanted = dtypes.default_float() if dtype is None else dtypes.as_dtype(dtype)
    return asarray(tables.read(fname, wanted, **options), wanted)


def loadtxt(fname: Any, dtype: DTypeLike = None, *args: Any, **options: Any) -> Array:
    """`numpy.loadtxt`, as the default float. For a table with missing values, use `genfromtxt`."""
    wanted = dtypes.default_float() if dtype is None else dtypes.as_dtype(dtype)
    return asarray(np.loadtxt(fname, wanted.compute.numpy, *args, **options), wanted)


def savetxt(fname: Any, X: ArrayLike, *args: Any, **options: Any) -> None:
    """`numpy.savetxt`: writes a vector or a matrix as text, a row on each line."""
    np.savetxt(fname, on_host(widened(asarray(X))) if holds_arrays(X) else X, *args, **options)


def read_rows(path: str, delimiter: str, parse: Callable[[list[str]], Row]) -> list[Row]:
    """`parse` of the fields of each line that has any. Its errors get the file's name and the line."""
    rows = []
    with open(path, encoding="utf-8-sig", newline="") as file:
        lines, fields = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True), []
        try:
            for fields in lines:
                while fields and not fields[-1].strip():  # spreadsheets fill short rows up
                    fields.pop()
                if fields:
                    rows.append(parse(fields))
        except UnicodeDecodeError as error:
            raise ValueError(f"{path!r} is no text in UTF-8 ({error.reason}); save it in that encoding") from None
        except csv.Error as error:
            raise ValueError(f"{path!r}, line {lines.line_num}: {error}") from None
        except (ValueError, OverflowError) as error:
            raise ValueError(f"{path!r}, line {lines.line_num} ({delimiter.join(fields)[:40]!r}): {error}") from None
    return rows
