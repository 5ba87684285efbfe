"""MXNet's formats, written out by hand: arrays in each of their versions, and RecordIO."""

import io
import struct
import zipfile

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

RECORDIO_MAGIC = b"\x0a\x23\xd7\xce"


def part(contents, kind=0, length=None):
    """Of a RecordIO file. Kind 0 is a whole record; 1, 2 and 3 are its first, a middle and its last part."""
    word = kind << 29 | (len(contents) if length is None else length)
    return RECORDIO_MAGIC + struct.pack("<I", word) + contents + bytes(-len(contents) % 4)


def npy(descriptor, sizes, contents):
    header = f"{{'descr': '{descriptor}', 'fortran_order': False, 'shape': {sizes}, }}"
    header += " " * (64 - (11 + len(header)) % 64) + "\n"
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header.encode() + contents


def sparse_members(name, kind, sizes, values, **indices):
    """In a ZIP file of MXNet 2.0, which garbles the header of the member `format`."""
    members = {key: npy("<i8", (len(x),), numbers("i8", *x)) for key, x in {**indices, "shape": sizes}.items()}
    members["data"] = npy("<f4", np.shape(values), np.array(values, "f4").tobytes())
    members["format"] = npy(f"|s{len(kind)}{{'descr': '<i8", (), kind.encode())
    return {f"{name}/{key}.npy": contents for key, contents in members.items()}


def archive(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as written:
        for name, contents in members.items():
            written.writestr(name, contents)
    return file.getvalue()


ZIP_MEMBERS = {
    "half.npy": npy("<b2", (2, 2), numbers("u2", 0, 0, 0x40A0, 0x40C0)),
    **sparse_members("a/csr", "csr", (2, 2), [5, 6], indptr=[0, 0, 2], indices=[0, 1]),
    **sparse_members("rows", "row_sparse", (2, 2), [[5, 6]], indices=[1]),
}
