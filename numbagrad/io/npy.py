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
import re
from collections.abc import Mapping
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy_format

from numbagrad.base import dtypes
from numbagrad.base.layout import Shape
from numbagrad.io import raw, signatures, sparse
from numbagrad.io.errors import as_value_error
from numbagrad.ops.interchange import NumPyArray

_BFLOAT16_BITS = np.dtype([("numbagrad.1.bfloat16", "<u2")])
_MAX_COMPRESSION_RATIO = 1032  # as far as deflate can go
_MXNET_BFLOAT16 = b"{'descr': '<b2'"
_MAX_HEADER = 10_000  # NumPy's own limit
_SPARSE_INDICES = {b"csr": ("indptr", "indices"), b"row_sparse": ("indices",)}
# What macOS and Windows add when they zip a folder: entries for folders, resource forks, and settings of the view.
_CLUTTER = r".*/|__MACOSX/(.*/)?\._.*|(.*/)?(\.DS_Store|Thumbs\.db|desktop\.ini)"


def _write_to(file: IO[bytes], data: NumPyArray, for_mxnet: bool = False) -> None:
    if for_mxnet and data.dtype.name == "bfloat16":
        npy_format.write_array_header_1_0(file, {"descr": "<b2", "fortran_order": False, "shape": data.shape})
        raw.write(file, data)
        return
    stored = data.view("<u2").view(_BFLOAT16_BITS) if data.dtype.name == "bfloat16" else data
    npy_format.write_array(file, stored, allow_pickle=False)


def _read_header(file: IO[bytes]) -> tuple[Shape, bool, np.dtype[Any]]:
    """The shape, whether the order is Fortran's, and the dtype."""
    with as_value_error("it is truncated, damaged or no .npy file"):
        if (version := npy_format.read_magic(file)) not in ((1, 0), (2, 0), (3, 0)):
            raise ValueError(f"it claims version {version}")
        length = file.read(2 if version == (1, 0) else 4)
        header = file.read(min(int.from_bytes(length, "little"), _MAX_HEADER))
        is_mxnet_bfloat16 = header.startswith(_MXNET_BFLOAT16)  # which NumPy would refuse
        parse = npy_format.read_array_header_1_0 if version == (1, 0) else npy_format.read_array_header_2_0
        try:
            shape, is_fortran, dtype = parse(io.BytesIO(length + header.replace(b"<b2", b"<u2", is_mxnet_bfloat16)))
        except MemoryError:  # is how Python's parser gives up on deep nesting
            raise ValueError("its header is nested too deeply") from None
    is_bfloat16 = dtype == (np.uint16 if is_mxnet_bfloat16 else _BFLOAT16_BITS)
    return shape, is_fortran, dtypes.bfloat16.numpy if is_bfloat16 else dtype


def _read_from(file: IO[bytes], length: int) -> NumPyArray:
    shape, is_fortran, dtype = _read_header(file)
    if dtype.hasobject:
        raise ValueError("it holds pickled objects, which are never loaded")
    native = dtypes.as_dtype(dtype).numpy
    needed, left = math.prod(shape) * dtype.itemsize, length - file.tell()
    if needed > left:  # before any memory is asked for
        raise ValueError(f"it is truncated: shape {shape} of {dtype} needs {needed} bytes, and there are {left}")
    data = raw.read(file, shape[::-1], native).T if is_fortran else raw.read(file, shape, native)
    return data if dtype.isnative else data.byteswap(inplace=True)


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
    kept = [member for member in archive.infolist() if not re.fullmatch(_CLUTTER, member.filename)]
    members = {member.filename.removesuffix(".npy"): member for member in kept}

    def take(name: str) -> NumPyArray:
        member = members.pop(name)
        with as_value_error(f"its member {member.filename!r}"), archive.open(member) as file:
            data = _read_from(file, member.file_size)
            while file.read(1 << 20):  # the checksum is compared at the end
                pass
        return data

    arrays = {}
    for folder in [name.removesuffix("format") for name in members if name.rpartition("/")[2] == "format"]:
        with as_value_error(f"its member {members[f'{folder}format'].filename!r}"):
            contents = archive.read(members[f"{folder}format"])  # not through NumPy, as MXNet garbles its header
        for kind, indices in _SPARSE_INDICES.items():
            names = [folder + part for part in ("shape", "data", *indices)]
            if contents.endswith(b"\n" + kind) and members.keys() >= set(names):
                shape, values, *places = map(take, names)
                if shape.ndim != 1 or shape.dtype.kind not in "iu":
                    raise ValueError(f"it is damaged: {names[0]!r} is no shape")
                with as_value_error(f"its member {folder!r}"):
                    arrays[folder[:-1]] = sparse.to_dense(tuple(shape.tolist()), values, places)
                del members[f"{folder}format"]
    return {name: take(name) for name in list(members)} | arrays


def read_archive(path: str) -> dict[str, NumPyArray]:
    import zipfile

    with as_value_error("it is truncated, damaged or no zip archive"):
        archive = zipfile.ZipFile(path)
    with archive:
        names = {name.rpartition("/")[2] for name in archive.namelist()}
        if "data.pkl" in names:
            raise ValueError(signatures.TORCHSCRIPT if "constants.pkl" in names else signatures.PYTORCH)
        if sum(member.file_size for member in archive.infolist()) > _MAX_COMPRESSION_RATIO * os.path.getsize(path):
            raise ValueError(f"it claims to unpack to over {_MAX_COMPRESSION_RATIO} times its size")
        return _read_members(archive)
