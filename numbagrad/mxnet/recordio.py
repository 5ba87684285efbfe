"""`mxnet.recordio`. `numbagrad.io.recordio` has the format."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

from numbagrad.io import recordio
from numbagrad.io.files import PathLike
from numbagrad.io.recordio import IRHeader, pack, unpack
from numbagrad.mxnet import image_codecs
from numbagrad.mxnet.base import MXNetError, as_mxnet_error
from numbagrad.ops.interchange import NumPyArray

__all__ = ["IRHeader", "MXIndexedRecordIO", "MXRecordIO", "pack", "pack_img", "unpack", "unpack_img"]


@contextmanager
def reading(place: str = "") -> Iterator[None]:
    """What is wrong with a file is an MXNetError too, and names the `place` if it cannot know that itself."""
    try:
        yield
    except ValueError as error:
        raise as_mxnet_error(ValueError(f"{place}: {error}") if place else error) from None


def place_of(path: str, offset: int) -> str:
    return f"{path!r}, the record at offset {offset}"


class MXRecordIO:
    """Reads records in order if `flag` is "r", and writes them if it is "w".

    A reader may be shared by threads, forked or pickled; a pickled one starts again. A writer stays in its process.
    """

    is_open = False

    def __init__(self, uri: PathLike, flag: str) -> None:
        if flag not in ("r", "w"):
            raise ValueError(f"flag must be 'r' or 'w', got {flag!r}")
        self.uri, self.flag, self.writable = os.path.abspath(os.fsdecode(uri)), flag, flag == "w"
        self._outputs: list[IO[bytes]] = []
        self.open()

    def open(self) -> None:
        self.close()
        if self.writable:
            self._create(self.uri)
        else:
            open(self.uri, "rb").close()
        self._offset, self.pid, self.is_open = 0, os.getpid(), True

    def _create(self, path: str) -> None:
        self._outputs.append(open(path, "wb"))  # noqa: SIM115

    def close(self) -> None:
        self.is_open = False
        while vars(self).get("_outputs"):
            self._outputs.pop().close()

    def __del__(self) -> None:
        self.close()

    def reset(self) -> None:
        """Go back to the start. A writer empties its file."""
        self.open()

    def __getstate__(self) -> dict[str, Any]:
        if self.is_open and self.writable:
            raise TypeError(f"cannot pickle the open writer of {self.uri!r}: its copy would overwrite the file")
        return {**vars(self), "_offset": 0, "_outputs": []}

    def _require(self, flag: str) -> None:
        if not self.is_open or self.flag != flag:
            raise MXNetError(f"{self.uri!r} is not open for {'reading' if flag == 'r' else 'writing'}")
        if self.writable and self.pid != os.getpid():
            raise MXNetError(f"only the process that opened {self.uri!r} may write to it")

    def _append(self, output: int, data: bytes) -> None:
        self._outputs[output].write(data)
        self._outputs[output].flush()  # or a forked process would write the buffer a second time

    def write(self, buf: bytes) -> None:
        self._require("w")
        encoded = recordio.encode(memoryview(buf).tobytes())
        self._append(0, encoded)
        self._offset += len(encoded)

    def tell(self) -> int:
        """The offset of the record that is read or written next."""
        return self._offset

    def read_at(self, offset: int, place: str = "") -> bytes:
        """The record at `offset`. `place` says, in an error, where that number came from."""
        self._require("r")
        with reading(place):
            record, self._offset = recordio.read(self.uri, offset)
        return record

    def read(self) -> bytes | None:
        """The next record, or None after the last."""
        self._require("r")
        return None if self._offset == os.path.getsize(self.uri) else self.read_at(self._offset)


class MXIndexedRecordIO(MXRecordIO):
    """Records by key. `keys` lists those in the order of the index file, and `idx` has their offsets."""

    def __init__(self, idx_path: PathLike, uri: PathLike, flag: str, key_type: Callable[[Any], Any] = int) -> None:
        self.idx_path, self.key_type = os.path.abspath(os.fsdecode(idx_path)), key_type
        super().__init__(uri, flag)

    def open(self) -> None:
        super().open()
        if self.writable:
            self._create(self.idx_path)
        with reading():
            entries = [] if self.writable else recordio.read_index(self.idx_path, self.uri, self.key_type)
        self.keys, self.idx = [key for key, _ in entries], dict(entries)

    def seek(self, idx: Any) -> None:
        self._require("r")
        self._offset = self.idx[idx]

    def read_idx(self, idx: Any) -> bytes:
        return self.read_at(self.idx[idx], f"key {idx!r} of {self.idx_path!r}")

    def write_idx(self, idx: Any, buf: bytes) -> None:
        key, offset = self.key_type(idx), self.tell()
        if any(separator in str(key) for separator in "\t\r\n") or str(key).startswith(('"', " ")):
            raise ValueError(f"a key cannot hold a tab or a line break, or start with a quote or a space, got {key!r}")
        self.write(buf)
        self._append(1, f"{key}\t{offset}\n".encode())
        self.keys.append(key)
        self.idx[key] = offset


def pack_img(header: Any, img: Any, quality: int = 95, img_fmt: str = ".jpg") -> bytes:
    """A labelled record of an image in grey, BGR or BGRA. For ".png", `quality` is the compression, up to 9."""
    return pack(header, image_codecs.encode(img, img_fmt, quality))


def unpack_img(s: bytes, iscolor: int = -1) -> tuple[IRHeader, NumPyArray]:
    """The header and the image: in BGR if `iscolor` is 1, in grey if it is 0, and as it was stored if it is -1.

    As in MXNet, the first two turn a JPEG or PNG file as its EXIF data say.
    """
    header, contents = unpack(s)
    pixels = image_codecs.decode(contents, iscolor, turned=(image_codecs.JPEG, image_codecs.PNG))
    return header, pixels[..., 0] if pixels.shape[-1] == 1 else image_codecs.swap_red_and_blue(pixels)
