"""The way of a batch from a worker process to its parent.

Arrays are not pickled. The worker writes them to a file in memory, and the parent reads them into arrays of its own.
Mapping the file would save that copy. But this way its pages are used again at once, which saves more, and a batch is
ordinary memory: it may be kept for ever, and is not shared with later forks. Without such a file, all takes the pipe.
"""

from __future__ import annotations

import io
import os
import pickle
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np

from numbagrad.base import dtypes
from numbagrad.base.layout import ArraySpec, Layout
from numbagrad.base.storage import allocator
from numbagrad.core.arrays import Array, alias, make
from numbagrad.gluon.data.batchify import LARGE_BYTES, Unstacked
from numbagrad.io.raw import bytes_of
from numbagrad.ops.interchange import NumPyArray, on_host, over_address

_Description = tuple[type, tuple[int, ...], np.dtype[Any]]  # an array's class, shape and dtype
_MESSAGE_BYTES = 1 << 20  # at most, as the reader of a pipe keeps a copy of each message


class Parcel(NamedTuple):
    """A pickle, and then the arrays that it refers to."""

    descriptions: list[_Description]
    pieces: list[NumPyArray]  # whose elements, one after another, are those of the arrays


class _Packer(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, protocol=4)  # with which arrays arrive writable
        self.parcel = Parcel([], [])
        self._met: dict[int, tuple[int, Any]] = {}  # by id; each is kept, so that no other gets its id

    def persistent_id(self, value: Any) -> int | None:
        kind = type(value)
        pieces: Sequence[NumPyArray]
        if id(value) in self._met:
            return self._met[id(value)][0]
        if kind is Unstacked:
            pieces = value.samples
            description = value.kind, (len(pieces), *pieces[0].shape), pieces[0].dtype
        elif kind is np.ndarray and value.nbytes >= LARGE_BYTES and value.dtype.kind in "biufc":
            pieces, description = [value], (kind, value.shape, value.dtype)
        elif issubclass(kind, Array) and kind.__reduce__ is Array.__reduce__ and value.device == "cpu":
            pieces, description = [on_host(value)], (kind, value.shape, value.dtype)
        else:
            return None
        self._met[id(value)] = len(self._met), value
        self.parcel.descriptions.append(description)
        self.parcel.pieces.extend(pieces)
        return len(self._met) - 1


def pack(batch: Any) -> Parcel:
    packer = _Packer(file := io.BytesIO())
    packer.dump(batch)
    pickled, (descriptions, pieces) = np.frombuffer(file.getbuffer(), np.uint8), packer.parcel
    return Parcel([(np.ndarray, pickled.shape, pickled.dtype), *descriptions], [pickled, *pieces])


class _Unpacker(pickle.Unpickler):
    def __init__(self, pickled: Any, *arrays: Any) -> None:
        super().__init__(io.BytesIO(pickled))
        self._arrays = arrays

    def persistent_load(self, number: int) -> Any:
        return self._arrays[number]


def unpack(arrays: list[Any]) -> Any:
    return _Unpacker(*arrays).load()


def _allocate(kind: type, shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[Any, memoryview]:
    """A new array, and its memory."""
    if kind is np.ndarray:
        return (values := np.empty(shape, dtype)), bytes_of(values)
    spec = ArraySpec(shape, dtypes.as_dtype(dtype), "cpu")
    storage = allocator(spec.size * dtype.itemsize)()
    x = make(Layout(spec), storage, storage.address)
    return alias(x, kind), bytes_of(over_address(x))


def _write(file: int, pieces: list[NumPyArray], offset: int) -> None:
    for data in map(bytes_of, pieces):
        while data:
            count = os.pwrite(file, data, offset)
            data, offset = data[count:], offset + count


class Channel:
    """One end. A parcel keeps its place in the file until it has been read, so a quick parent needs few places."""

    def __init__(self, connection: Connection, file: io.FileIO | None) -> None:
        self.connection, self._file = connection, file
        self._unread: deque[range] = deque()
        self._free: deque[range] = deque()
        self._end = 0

    def _place_for(self, size: int) -> range:
        place = self._free.pop() if self._free else range(0)
        if size > len(place):
            place = range(self._end, self._end + 2 * size)  # room to grow costs nothing until it is written
            self._end = place.stop
        self._unread.append(place)
        return place

    def note_receipt(self) -> None:
        """Of the oldest parcel. Another thread may be sending."""
        self._free.append(self._unread.popleft())

    def send(self, parcel: Parcel) -> None:
        place, offset = self._place_for(sum(piece.nbytes for piece in parcel.pieces)), None
        if self._file is not None:
            with suppress(OSError):  # a limit on the size of files holds for this one too
                _write(self._file.fileno(), parcel.pieces, place.start)
                offset = place.start
        self.connection.send((parcel.descriptions, offset))
        for piece in parcel.pieces if offset is None else ():
            data = bytes_of(piece)
            for start in range(0, len(data), _MESSAGE_BYTES):
                self.connection.send_bytes(data[start : start + _MESSAGE_BYTES])

    def receive(self) -> list[Any]:
        """What `unpack` takes."""
        descriptions, offset = self.connection.recv()
        arrays, memories = zip(*(_allocate(*each) for each in descriptions), strict=True)
        for rest in memories:
            while rest:
                if offset is None or self._file is None:
                    count = self.connection.recv_bytes_into(rest)
                else:
                    offset += (count := os.preadv(self._file.fileno(), [rest], offset))
                rest = rest[count:]
        return list(arrays)
