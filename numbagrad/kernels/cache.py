"""Compiled code on disk, addressed by a hash of all that went into it.

The cache is disposable: an entry that is missing, damaged or cannot be written is compiled again.
"""

from __future__ import annotations

import os
import re
import stat
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import llvmlite

from numbagrad.base.collector import collecting_seldom
from numbagrad.kernels import progress, toolchain
from numbagrad.kernels.fingerprint import GENERATOR, digest

_SUFFIX = ".kernel"
_CHECKSUM_BYTES = len(digest())
_ENTRY = re.compile(r"[0-9a-f]{32}\.(kernel|[0-9a-f]{16}\.draft)")  # nothing else in the folder is ours to delete
_write_budget = 0  # the bytes that this process may write before it looks at the cache's size again


def directory() -> Path:
    chosen = os.environ.get("NUMBAGRAD_CACHE_DIR")
    base = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or "~/.cache"
    return Path(os.path.expanduser(chosen or Path(base, "numbagrad")))


def limit() -> int:
    """Of the cache's size, in bytes."""
    setting = os.environ.get("NUMBAGRAD_CACHE_MB", "").strip() or "512"
    if not setting.isdecimal():
        raise ValueError(f"NUMBAGRAD_CACHE_MB must be a whole number, got {setting!r}")
    return int(setting) * 1_000_000


def _sources(path: str) -> list[str]:
    """The files of a module or a package. Each start pays for this, and `Path.glob` takes several times as long."""
    if not os.path.isdir(path):
        return [f"{path}.py"] if os.path.exists(f"{path}.py") else []
    names = [name for name in sorted(os.listdir(path)) if name != "__pycache__"]
    return [file for name in names for file in _sources(os.path.join(path, name.removesuffix(".py")))]


@cache
def _generator() -> str:
    """Identifies our generator and the compilers under it, without importing Numba."""
    package = Path(__file__).parent.parent
    files = [file for name in GENERATOR for file in _sources(os.path.join(package, *name.split(".")))]
    numba = find_spec("numba")
    if numba is not None and numba.origin is not None:
        files.append(os.path.join(os.path.dirname(numba.origin), "_version.py"))
    return digest(sys.version, llvmlite.__version__, *(Path(file).read_bytes() for file in files))


def key_of(*description: str) -> str:
    return digest(_generator(), *description)


@cache
def _is_private(folder: Path) -> bool:
    """Entries are run as code, so nobody else may be able to plant one."""
    if not hasattr(os, "geteuid"):
        return True
    status = folder.stat()
    if status.st_uid in (os.geteuid(), 0) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        return True
    warnings.warn(f"numbagrad is not using its kernel cache: others can write to {folder}", stacklevel=1)
    return False


def _read(key: str) -> bytes | None:
    with suppress(OSError):
        if _is_private(directory()):
            entry = (path := directory() / (key + _SUFFIX)).read_bytes()
            checksum, code = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
            if checksum == digest(key, code).encode():
                with suppress(OSError):
                    os.utime(path)  # the least recently used are evicted first
                return code
    return None


def is_writable() -> bool:
    try:
        directory().mkdir(mode=0o700, parents=True, exist_ok=True)
        return _is_private(directory()) and os.access(directory(), os.W_OK)
    except OSError:
        return False


def write(key: str, code: bytes) -> None:
    global _write_budget
    entry, temporary = digest(key, code).encode() + code, directory() / f"{key}.{os.urandom(8).hex()}.draft"
    if len(entry) > limit() or not is_writable():
        return
    if len(entry) > _write_budget:
        _write_budget = max(limit() // 10, len(entry))
        shrink(limit() - _write_budget)
    _write_budget -= len(entry)
    try:
        with open(temporary, "xb", opener=lambda path, flags: os.open(path, flags, 0o644)) as file:
            file.write(entry)
        temporary.replace(directory() / (key + _SUFFIX))  # readers see the whole entry or none
    except OSError:
        with suppress(OSError):
            temporary.unlink()


def has(key: str) -> bool:
    return _read(key) is not None


@contextmanager
def compiling() -> Iterator[None]:
    """Goes around all compiling. Numba makes many objects, and most of them last until it is done."""
    with progress.compiling(), collecting_seldom():
        toolchain.check_version("numba")
        yield


def fetch(key: str, compile_code: Callable[[], bytes]) -> tuple[bytes, bool]:
    """The code stored under `key`, compiled and stored if need be, and whether it was compiled."""
    code = _read(key)
    if code is not None:
        return code, False
    with compiling():
        code = compile_code()
    write(key, code)
    return code, True


def entries() -> list[tuple[Path, os.stat_result]]:
    """The least recently used first. Other processes may be deleting them meanwhile."""
    found = []
    with suppress(OSError):
        for name in filter(_ENTRY.fullmatch, os.listdir(folder := directory())):
            with suppress(OSError):
                found.append((folder / name, (folder / name).stat()))
    return sorted(found, key=lambda entry: entry[1].st_mtime)


def shrink(nbytes: int) -> None:
    for path, status in reversed(entries()):
        nbytes -= max(1, status.st_size)
        if nbytes < 0:
            with suppress(OSError):
                path.unlink()
