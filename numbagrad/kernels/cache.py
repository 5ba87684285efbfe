"""Compiled code on disk, addressed by a hash of all that went into it.

The cache is disposable: an entry that is missing, damaged or cannot be written is compiled again.
"""

from __future__ import annotations

import os
import stat
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import llvmlite

from numbagrad.kernels.fingerprint import GENERATOR, digest

_SUFFIX = ".kernel"
_SEAL_BYTES = len(digest())


def directory() -> Path:
    chosen = os.environ.get("NUMBAGRAD_CACHE_DIR")
    base = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or "~/.cache"
    return Path(os.path.expanduser(chosen or Path(base, "numbagrad")))


@cache
def _toolchain() -> str:
    """Identifies our generator and the compilers under it, without importing Numba."""
    package = Path(__file__).parent.parent
    files = [package / "dtypes.py", *(f for part in GENERATOR for f in (package / part).rglob("*.py"))]
    numba = find_spec("numba")
    if numba is not None and numba.origin is not None:
        files.append(Path(numba.origin).with_name("_version.py"))
    return digest(sys.version, llvmlite.__version__, *(file.read_bytes() for file in sorted(files)))


def key_of(*description: str) -> str:
    return digest(_toolchain(), *description)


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
            entry = (directory() / (key + _SUFFIX)).read_bytes()
            seal, code = entry[:_SEAL_BYTES], entry[_SEAL_BYTES:]
            if seal == digest(key, code).encode():
                return code
    return None


def _write(key: str, code: bytes) -> None:
    folder = directory()
    draft = folder / f"{key}.{os.urandom(8).hex()}.draft"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if _is_private(folder):
            with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, 0o644)) as file:
                file.write(digest(key, code).encode() + code)
            draft.replace(folder / (key + _SUFFIX))  # readers see the whole entry or none
    except OSError:
        with suppress(OSError):
            draft.unlink()


def fetch(key: str, compile_code: Callable[[], bytes]) -> tuple[bytes, bool]:
    """The code stored under `key`, compiled and stored if need be, and whether it was compiled."""
    code = _read(key)
    if code is not None:
        return code, False
    code = compile_code()
    _write(key, code)
    return code, True


def entries() -> list[Path]:
    return [path for suffix in (_SUFFIX, ".draft") for path in directory().glob("*" + suffix)]
