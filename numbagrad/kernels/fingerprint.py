"""Text that changes whenever the code compiled from a Python object could."""

from __future__ import annotations

import dis
import warnings
from _blake2 import blake2b  # hashlib's own, without the time that hashlib takes to load OpenSSL
from functools import cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

from numbagrad.kernels.primitive import Primitive

# The modules and packages whose files are part of every cache key. The rest of `base` only helps to plan launches,
# and what that decides about a kernel's code is in its statics.
GENERATOR = ("base.collector", "base.dtypes", "ir", "kernels", "cpu", "cuda")
_GENERATOR_MODULES = tuple(f"numbagrad.{name}." for name in GENERATOR)


def digest(*parts: str | bytes) -> str:
    hasher = blake2b(digest_size=16)
    for part in parts:
        encoded = part.encode() if isinstance(part, str) else part
        hasher.update(len(encoded).to_bytes(8, "little") + encoded)
    return hasher.hexdigest()


def global_names(code: CodeType) -> list[str]:
    """The globals that `code` reads, in nested functions too."""
    own = {each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"}
    return sorted(own.union(*(global_names(inner) for inner in code.co_consts if isinstance(inner, CodeType))))


def fingerprint(value: Any) -> str:
    """Describe a function, with all that it calls and reads, or a constant, or a tuple of those."""
    if isinstance(value, tuple):
        return f"({','.join(map(fingerprint, value))})"
    if isinstance(value, frozenset):
        return fingerprint(tuple(sorted(value, key=repr)))
    if isinstance(value, Primitive):
        return fingerprint((value.emit, value.statics))
    if isinstance(value, FunctionType):
        is_known = f"{value.__module__}.".startswith(_GENERATOR_MODULES) and "<" not in value.__qualname__
        return f"{value.__module__}.{value.__qualname__}" if is_known else _function(value)
    if isinstance(value, CodeType):
        return digest(value.co_code, fingerprint((value.co_consts, value.co_names, value.co_argcount)))
    if isinstance(value, ModuleType):
        return value.__name__
    if hasattr(value, "cache_info"):
        return fingerprint(value.__wrapped__)
    if " at 0x" in (text := repr(value)) and not isinstance(value, str | bytes):
        warnings.warn(f"a kernel depends on {text}, so no other process will find it in the cache", stacklevel=1)
    return text


@cache
def _function(function: FunctionType) -> str:
    names, visible = global_names(function.__code__), function.__globals__
    read = [visible[name] for name in names if name in visible]
    modules = [vars(value) for value in read if isinstance(value, ModuleType)]
    read += [module[name] for module in modules for name in function.__code__.co_names if name in module]
    read += [cell.cell_contents for cell in function.__closure__ or ()]
    others = tuple(value for value in read if value is not function)
    return digest(fingerprint((function.__code__, function.__defaults__, others)))
