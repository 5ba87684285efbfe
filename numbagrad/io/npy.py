"""NumPy's formats: one array in an `.npy` file, or several in an `.npz`, which is a zip archive of those.

They have no bfloat16 and no place for metadata. So its bits are stored as records with one 16-bit
field, whose name gives the version of this convention and the dtype: `numbagrad.1.bfloat16`.

MXNet 2.0 writes these formats with two additions. Its bfloat16 has the type `<b2`. A sparse array is a folder of
members: `data`, `indices`, for CSR `indptr`, `shape`, and `format`, which ends in the name of its kind.
"""

from __future__ import annotations

import io
import math
import os
from collections.abc import Mapping
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy_format

from numbagrad.base import dtypes
from numbagrad.io import sparse
from numbagrad.ops.interchange import NumPyArray

_BFLOAT16_BITS = np.dtype([("numbagrad.1.bfloat16", "<u2")])
_MAX_COMPRESSION_RATIO = 1032  # as far as deflate can go
_MXNET_BFLOAT16 = b"{'descr': '<b2'"
_SPARSE_INDICES = {b"csr": ("indptr", "indices"), b"row_sparse": ("indices",)}


def _write_to(file: IO[bytes], data: NumPyArray, for_mxnet: bool = False) -> None:
    if for_mxnet and data.dtype.name == "bfloat16":
        npy_format.write_array_header_1_0(file, {"descr": "<b2", "fortran_order": False, "shape": data.shape})
        file.write(data.tobytes())
        return
    stored = data.view("<u2").view(_BFLOAT16_BITS) if data.dtype.name == "bfloat16" else data
    npy_format.write_array(file, stored, allow_pickle=False)


def _read_from(file: IO[bytes], length: int) -> NumPyArray:
    is_mxnet_bfloat16 = file.read(10 + len(_MXNET_BFLOAT16))[10:] == _MXNET_BFLOAT16
    file.seek(0)
    if is_mxnet_bfloat16:  # NumPy would refuse the header
        bits = file.read().replace(_MXNET_BFLOAT16, _MXNET_BFLOAT16.replace(b"<b2", b"<u2"), 1)
        if (data := _read_from(io.BytesIO(bits), len(bits))).dtype != np.uint16:
            raise ValueError("its header is damaged")
        return data.view(dtypes.bfloat16.numpy)
    is_first_version = npy_format.read_magic(file) == (1, 0)
    try:
        shape, _, dtype = (npy_format.read_array_header_1_0 if is_first_version else npy_format.read_array_header_2_0)(
            file
        )
    except (SyntaxError, TokenError):
        raise ValueError("its header is damaged") from None
    if dtype.hasobject:
        raise ValueError("it holds pickled objects, which are never loaded")
    needed, left = math.prod(shape) * dtype.itemsize, length - file.tell()
    if needed > left:  # before any memory is asked for
        raise ValueError(f"it is truncated: shape {shape} of {dtype} needs {needed} bytes, and there are {left}")
    file.seek(0)
    data = npy_format.read_array(file, allow_pickle=False)
    return data.view("<u2").view(dtypes.bfloat16.numpy) if data.dtype == _BFLOAT16_BITS else data


def write(path: str, data: NumPyArray) -> None:
    with open(path, "wb") as file:
        _write_to(file, data)


def read(path: str) -> NumPyArray:
    with open(path, "rb") as file:
        return _read_from(file, os.fstat(file.fileno()).st_size)


def write_archive(path: str, arrays: Mapping[str, NumPyArray], *, for_mxnet: bool = False) -> None:
    import zipfile  # on demand, as it is slow to import

    with zipfile.ZipFile(path, "w") as archive:
        for name, data in arrays.items():
            member = zipfile.ZipInfo(f"{name}.npy")
            if member.filename != f"{name}.npy":
                raise ValueError(f"save: {name!r} cannot be a name in an .npz file")
            with archive.open(member, "w", force_zip64=True) as file:
                _write_to(file, data, for_mxnet)


def _read_members(archive: Any) -> dict[str, NumPyArray]:
    members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}

    def take(name: str) -> NumPyArray:
        with archive.open(member := members.pop(name)) as file:
            return _read_from(file, member.file_size)

    arrays = {}
    for folder in [name.removesuffix("format") for name in members if name.rpartition("/")[2] == "format"]:
        contents = archive.read(members[f"{folder}format"])  # not through NumPy, as MXNet garbles its header
        for kind, indices in _SPARSE_INDICES.items():
            names = [folder + part for part in ("shape", "data", *indices)]
            if contents.endswith(b"\n" + kind) and members.keys() >= set(names):
                shape, values, *places = map(take, names)
                if shape.ndim != 1 or shape.dtype.kind not in "iu":
                    raise ValueError(f"it is damaged: {names[0]!r} is no shape")
                arrays[folder[:-1]] = sparse.to_dense(tuple(shape.tolist()), values, places)
                del members[f"{folder}format"]
    return {name: take(name) for name in list(members)} | arrays


def read_archive(path: str) -> dict[str, NumPyArray]:
    import zipfile
    import zlib

    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            if sum(member.file_size for member in members) > _MAX_COMPRESSION_RATIO * os.path.getsize(path):
                raise ValueError(f"it claims to unpack to over {_MAX_COMPRESSION_RATIO} times its size")
            return _read_members(archive)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
        raise ValueError(f"it is truncated, damaged or no plain zip archive ({error})") from None
