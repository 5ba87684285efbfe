"""The lines of a table, made fit for `numpy.genfromtxt`, which knows no quotes and takes `#N/A` for a comment."""

from __future__ import annotations

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

SEPARATOR = "\x1f"  # ASCII's own, between fields that may hold the file's delimiter

# What a spreadsheet or a program writes in place of a number that it could not compute or show.
_FAILED_CELL = "#(?:{})".format(
    "|".join(
        [
            r"(?i:N/A)|GETTING_DATA|NAME\?|(?:DIV/0|VALUE|REF|NUM|NULL|SPILL|CALC|ERROR)!",
            r"(?:WERT|ZAHL|BEZUG|VALEUR|VALORE?|[¡¿]\S+)[!?]",
            r"(?:NA|NV|N/[BD])(?=[,;|\t]| *$| +[-+.\d])",
            r"[^\sa-z,;]+[!?](?=[,;|\t]| +[-+.\d])",  # any other word in capitals, if a field follows
            r"##+(?=[,;])",  # the column was too narrow
            r"(?<=\d\.#)(?:INF|IND|[QS]NAN)",  # as C prints them on Windows
        ]
    )
)


def _unquoted(line: str, following: Iterator[str], delimiter: str | None, quotechar: str) -> list[str]:
    """A quoted field may go on in the `following` lines."""
    lines = (SEPARATOR.join(each.strip(" \r\n").split(delimiter)) + "\n" for each in itertools.chain([line], following))
    reader = csv.reader(lines, delimiter=SEPARATOR, quotechar=quotechar, skipinitialspace=True, strict=True)
    return [field.replace(SEPARATOR, delimiter or " ") for field in next(reader)]


def records(
    lines: Iterable[str], delimiter: Any, comments: str | None, quotechar: str | None, skip_header: int, has_names: bool
) -> Iterator[tuple[int, str]]:
    """The number and the text of each line with data. Unless they have fixed widths, SEPARATOR parts its fields."""
    has_widths = not isinstance(delimiter, str | None)
    numbered = itertools.islice(enumerate(lines, 1), skip_header, None)
    quoted = "{0}[^{0}]*{0}?|".format(re.escape(quotechar)) if quotechar else ""
    comment = re.compile(f"({quoted}{_FAILED_CELL})|{re.escape(comments or '')}.*", re.DOTALL)
    for number, line in numbered:
        if comments and comments in line:
            line = line.partition(comments)[2] if has_names else comment.sub(r"\1", line)  # as NumPy finds names
        if not has_widths:
            fields = line.strip(" \r\n").split(delimiter)
            if fields in ([], [""]):
                continue
            if quotechar and quotechar in line:
                try:
                    fields = _unquoted(line, (each for _, each in numbered), delimiter, quotechar)
                except csv.Error as error:
                    raise ValueError(f"line {number} has a stray quote ({error}); see quotechar") from None
            line = SEPARATOR.join(fields) if fields[1:] or fields[0].strip() else "\t"  # or NumPy would skip it
        elif not line.strip("\r\n"):
            continue
        has_names = False
        yield number, line
