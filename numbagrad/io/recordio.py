"""RecordIO: byte strings one after another in a `.rec` file, and their offsets in an `.idx` file.

All is little-endian. A part is the magic number; a uint32 with its kind in the top 3 bits and its
length in the rest; and its bytes, padded to a multiple of 4. A record is one part, unless it holds the
magic number at a multiple of 4: it is split there, and the number is left out.

A labelled record starts with a count of labels (uint32), one label (float32) and two ids (uint64). If the
count is not 0, that many float32s follow, and take the place of the one.
"""

from __future__ import annotations

import itertools
import numbers
import os
import struct
from collections.abc import Callable
from typing import IO, Any, NamedTuple

import numpy as np

from numbagrad.io import text

MAGIC = struct.pack("<I", 0xCED7230A)

_PART, _HEADER = struct.Struct("<4sI"), struct.Struct("<IfQQ")
_LENGTH_BITS = 29
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)


def encode(record: bytes) -> bytes:
    if len(record) >> _LENGTH_BITS:
        raise ValueError(f"a record must be shorter than 512 MiB, got {len(record)} bytes")
    cuts = 4 * np.flatnonzero(np.frombuffer(record, "S4", len(record) // 4) == MAGIC)
    parts = [record[start + 4 : end] for start, end in itertools.pairwise([-4, *cuts.tolist(), len(record)])]
    kinds = [_WHOLE] if len(parts) == 1 else [_FIRST, *[_MIDDLE] * (len(parts) - 2), _LAST]
    return b"".join(
        _PART.pack(MAGIC, kind << _LENGTH_BITS | len(part)) + part + bytes(-len(part) % 4)
        for kind, part in zip(kinds, parts, strict=True)
    )


def _parts(file: IO[bytes], size: int, offset: int) -> tuple[list[tuple[int, int]], int]:
    """The start and the length of each part of the record at `offset`, and where the next record starts."""

    def damaged(cause: str) -> ValueError:
        return ValueError(f"{file.name!r} is truncated or damaged at offset {offset}: {cause}")

    parts: list[tuple[int, int]] = []
    while True:
        if offset + _PART.size > size:
            raise damaged(f"the file ends at {size}, where a record should start or go on")
        file.seek(offset)
        magic, word = _PART.unpack(file.read(_PART.size))
        kind, length = divmod(word, 1 << _LENGTH_BITS)
        if magic != MAGIC:
            raise damaged("no record starts there, as RecordIO's magic number is missing")
        if kind not in ((_MIDDLE, _LAST) if parts else (_WHOLE, _FIRST)):
            raise damaged(f"a part of kind {kind} cannot {'continue' if parts else 'start'} a record")
        start, padded = offset + _PART.size, length + -length % 4
        if start + padded > size:
            raise damaged(f"a record needs {padded} bytes, and {size - start} are left")
        parts.append((start, length))
        offset = start + padded
        if kind in (_WHOLE, _LAST):
            return parts, offset


def read(path: str, offset: int) -> tuple[bytes, int]:
    """The record at `offset`, and where the next starts. No file stays open, so threads and processes share nothing."""
    with open(path, "rb") as file:
        parts, end = _parts(file, os.fstat(file.fileno()).st_size, offset)
        contents = []
        for start, length in parts:
            file.seek(start)
            contents.append(file.read(length))
    return MAGIC.join(contents), end


def offsets(path: str) -> list[int]:
    """Where each record starts, found from the parts' headers alone."""
    found = [0]
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        while found[-1] < size:
            found.append(_parts(file, size, found[-1])[1])
    return found[:-1]


def read_index(path: str, records: str, key_type: Callable[[str], Any] = int) -> list[tuple[Any, int]]:
    """The key and the offset on each line of the index of the file `records`."""
    size = os.path.getsize(records)

    def entry(fields: list[str]) -> tuple[Any, int]:
        fields = fields[0].split() if len(fields) == 1 else fields
        if len(fields) != 2:
            raise ValueError("expected a key, a tab and an offset")
        key, offset = key_type(fields[0]), int(fields[1])
        if offset % 4 or not 0 <= offset <= size - _PART.size:
            raise ValueError(
                f"no record can start at offset {offset} of {records!r}, which has {size} bytes; "
                "one of the files is truncated, or they do not belong together"
            )
        return key, offset

    entries = text.read_rows(path, "\t", entry)
    if size and not entries:
        raise ValueError(f"{path!r} is empty, though {records!r} has {size} bytes from offset 0 on")
    return entries


class IRHeader(NamedTuple):
    """`label` is a number or an array, and `flag` is 0 or the array's size."""

    flag: int
    label: Any
    id: int
    id2: int


def pack(header: Any, s: bytes) -> bytes:
    """A labelled record with the contents `s`. The header's `flag` follows from its label."""
    _, label, *ids = header
    if isinstance(label, numbers.Number):
        return _HEADER.pack(0, label, *ids) + s
    labels = np.asarray(label, "<f4")
    return _HEADER.pack(labels.size, 0, *ids) + labels.tobytes() + s


def unpack(s: bytes) -> tuple[IRHeader, bytes]:
    """The header and the contents of a labelled record."""
    if len(s) < _HEADER.size:
        raise ValueError(f"a labelled record has at least {_HEADER.size} bytes, and this one {len(s)}")
    count, label, *ids = _HEADER.unpack_from(s)
    end = _HEADER.size + 4 * count
    if end > len(s):
        raise ValueError(f"a record of {len(s)} bytes claims {count} labels")
    return IRHeader(count, np.frombuffer(s, "<f4", count, _HEADER.size) if count else label, *ids), s[end:]


def read_list(path: str) -> list[tuple[int, list[float], str]]:
    """The lines of an `.lst` file, from which records are made: an id, labels and a file's name, between tabs."""
    seen = set()

    def entry(fields: list[str]) -> tuple[int, list[float], str]:
        fields = fields[0].split() if len(fields) == 1 else fields
        if len(fields) < 3:
            raise ValueError("expected an id, labels and a file's name, with tabs between them")
        if (key := int(fields[0])) in seen:
            raise ValueError(f"an earlier line has the id {key} too")
        seen.add(key)
        return key, [float(each) for each in fields[1:-1]], fields[-1].strip()

    return text.read_rows(path, "\t", entry)
