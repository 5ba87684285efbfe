"""MXNet's binary format for arrays, written out by hand in each of its versions."""

import struct

import numpy as np


def shape(*sizes):
    return struct.pack(f"<i{len(sizes)}q", len(sizes), *sizes)


def container(*records, names=()):
    named = b"".join(struct.pack("<Q", len(name)) + name for name in names)
    return struct.pack("<3Q", 0x112, 0, len(records)) + b"".join(records) + struct.pack("<Q", len(names)) + named


def numbers(dtype, *values):
    return np.array(values, dtype).tobytes()


ON_CPU_AS_FLOAT32, INT64 = struct.pack("<3i", 1, 0, 0), struct.pack("<i", 6)
MATRIX = numbers("f4", 0, 0, 5, 6)
RECORDS = {
    "dense": struct.pack("<Ii", 0xF993FAC9, 0) + shape(2, 2) + ON_CPU_AS_FLOAT32 + MATRIX,
    "without a storage type": struct.pack("<I", 0xF993FAC8) + shape(2, 2) + ON_CPU_AS_FLOAT32 + MATRIX,
    "oldest": struct.pack("<3I", 2, 2, 2) + ON_CPU_AS_FLOAT32 + MATRIX,
    "row-sparse": b"".join(
        [struct.pack("<Ii", 0xF993FAC9, 1), shape(1, 2), shape(2, 2), ON_CPU_AS_FLOAT32, INT64, shape(1)]
    )
    + numbers("f4", 5, 6)
    + numbers("i8", 1),
    "CSR without its count": b"".join(
        [struct.pack("<Ii", 0xF993FAC9, 2), shape(0), shape(2, 2), ON_CPU_AS_FLOAT32, INT64, shape(3), INT64, shape(2)]
    )
    + numbers("f4", 5, 6)
    + numbers("i8", 0, 0, 2, 0, 1),
}
