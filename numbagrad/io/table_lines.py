"""The lines of a table, made fit for `numpy.genfromtxt`, which knows no quotes and takes `#N/A` for a comment."""

from __future__ import annotations

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

SEPARATOR = "\x1f"  # ASCII's own, between fields that may hold the file's delimiter
STRAY_QUOTE = "\0"  # in place of a line that cannot be split, which is no fault in a footer

# What a spreadsheet writes in place of a number, in any language: `#N/A`, `#DIV/0!`, `#NAME?`, `#NV`.
_FAILED_CELL = r"#(?:(?i:n/a)|NA|NV|GETTING_DATA|(?:[^\W\da-z]|[¡¿])[^\sa-z#]*?(?:[!?]|/[^\W\da-z]))"


def stray_quote_error(number: int) -> ValueError:
    return ValueError(f"line {number} has a stray quote; see quotechar")


def _not_comments(delimiter: Any) -> str:
    """A pattern for the fields that have a `#`, but are meant as numbers. They fill the space between delimiters."""
    if not isinstance(delimiter, str | None):  # fixed widths
        return _FAILED_CELL
    parting, tab = (r"\s", r"\t") if delimiter is None else (re.escape(delimiter),) * 2
    too_narrow = rf"^###+(?={tab})|{tab}###+(?={tab}|\s*$)"  # alone on its line, that is a comment
    in_c_on_windows = r"\d\.#(?:INF|IND|[QS]NAN)"
    return rf"(?:^|{parting}) *{_FAILED_CELL}(?=\s*(?:{parting}|$|#))|{too_narrow}|{in_c_on_windows}"


def _unquoted(number: int, line: str, following: Iterator[str], delimiter: str | None, quotechar: str) -> list[str]:
    """A quoted field may go on in the `following` lines."""
    lines = (SEPARATOR.join(each.strip(" \r\n").split(delimiter)) + "\n" for each in itertools.chain([line], following))
    reader = csv.reader(lines, delimiter=SEPARATOR, quotechar=quotechar, skipinitialspace=True, strict=True)
    try:
        return [field.replace(SEPARATOR, delimiter or " ") for field in next(reader)]
    except csv.Error:
        if reader.line_num > 1:
            raise stray_quote_error(number) from None
        return [STRAY_QUOTE]


def records(
    lines: Iterable[str], delimiter: Any, comments: str | None, quotechar: str | None, skip_header: int, has_names: bool
) -> Iterator[tuple[int, str]]:
    """The number and the text of each line with data. Unless they have fixed widths, SEPARATOR parts its fields."""
    has_widths = not isinstance(delimiter, str | None)
    numbered = itertools.islice(enumerate(lines, 1), skip_header, None)
    quoted = "{0}[^{0}]*{0}?|".format(re.escape(quotechar)) if quotechar else ""
    comment = re.compile(f"({quoted}{_not_comments(delimiter)})|{re.escape(comments or '')}.*", re.DOTALL)
    for number, line in numbered:
        if comments and comments in line:  # names may be commented out, as `savetxt` writes them
            line = (
                line.replace(comments, "", line.lstrip().startswith(comments))
                if has_names
                else comment.sub(r"\1", line)
            )
        if not has_widths:
            fields = line.strip(" \r\n").split(delimiter)
            if fields in ([], [""]):
                continue
            if quotechar and quotechar in line:
                fields = _unquoted(number, line, (each for _, each in numbered), delimiter, quotechar)
            line = SEPARATOR.join(fields) if fields[1:] or fields[0].strip() else "\t"  # or NumPy would skip it
        elif not line.strip("\r\n"):
            continue
        has_names = False
        yield number, line
