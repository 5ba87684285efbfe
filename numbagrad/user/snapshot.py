"""All that a function's compiled code depends on: its code, its callees, and the values that they read.

The digest names the code on disk, and `holds` says, quickly, whether anything has changed since.
Neither needs Numba or the function's source.
"""

from __future__ import annotations

import enum
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from numbagrad.kernels.fingerprint import digest, fingerprint, global_names
from numbagrad.user import callees

_ABSENT = object()


@cache
def _own_source() -> str:
    return digest(np.__version__, *(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))))


def _attribute_names(code: CodeType) -> set[str]:
    inner = (_attribute_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)


def _is_library(value: Any) -> bool:
    module = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None) or ""
    return isinstance(value, np.ufunc) or module.partition(".")[0] in callees.LIBRARIES


class Snapshot:
    def __init__(self, callee: Any) -> None:
        self._entries: list[tuple[Any, str, Any]] = []  # a namespace, a name, and what it held
        self._attributes: list[tuple[Any, str, Any]] = []
        self._tables: list[tuple[np.ndarray[Any, Any], bytes]] = []
        self._seen: dict[Any, int] = {}
        self.digest = digest(_own_source(), self._describe(callee, set()))

    @property
    def holds(self) -> bool:
        for namespace, name, value in self._entries:
            if namespace.get(name, _ABSENT) is not value:
                return False
        for owner, name, value in self._attributes:
            if getattr(owner, name, _ABSENT) is not value:
                return False
        return all(table.tobytes() == contents for table, contents in self._tables)

    def _entry(self, namespace: Any, name: str) -> Any:
        self._entries.append((namespace, name, namespace.get(name, _ABSENT)))
        return self._entries[-1][2]

    def _attribute(self, owner: Any, name: str) -> Any:
        try:
            value = getattr(owner, name)
        except ValueError:
            raise NameError("a function reads a variable of its closure that has no value yet") from None
        self._attributes.append((owner, name, value))
        return self._attributes[-1][2]

    def _describe(self, value: Any, attributes: set[str]) -> str:
        """`attributes` are the names that may be looked up on it."""
        if (function := callees.python_function(value)) is not None:
            own = [self._attribute(value, name) for name in ("_residual", "_vjp") if hasattr(value, "_user_function")]
            declared = callees.declared_signatures(value), sorted(callees.declared_locals(value).items())
            return f"{type(value).__name__} {declared} {self._describe(own[:1], set())} {list(map(bool, own))} " + (
                self._function(function)
            )
        if isinstance(value, np.ndarray):
            self._tables.append((value, value.tobytes()))
            return digest(repr((value.dtype, value.shape)), self._tables[-1][1])
        if isinstance(value, tuple | list):
            items = ",".join(self._describe(item, attributes) for item in value)
            return f"{type(value).__name__}{getattr(value, '_fields', '')}({items})"
        if isinstance(value, enum.EnumMeta | enum.Enum):
            members = type(value) if isinstance(value, enum.Enum) else value
            return f"{value!r} {list(members.__members__.items())}"
        if isinstance(value, ModuleType | type):
            return self._namespace(value, attributes)
        if callable(value) and _is_library(value):
            return f"{getattr(value, '__module__', '')}.{getattr(value, '__name__', value)}"
        if isinstance(value, np.generic):
            return f"{value.dtype} {value.tobytes()!r}"  # its repr depends on NumPy's print options
        return "absent" if value is _ABSENT else f"{type(value).__name__} {value!r}"

    def _namespace(self, owner: Any, attributes: set[str]) -> str:
        name = f"{getattr(owner, '__module__', '')}.{owner.__name__}{getattr(owner, '_fields', '')}"
        if _is_library(owner) or (owner, key := frozenset(attributes)) in self._seen:
            return name
        self._seen[owner, key] = 0
        used = [each for each in sorted(attributes) if hasattr(owner, each) and not each.startswith("__")]
        # A method is made anew at each look-up, and a field of a named tuple is no value.
        values = [self._attribute(owner, each) for each in used if getattr(owner, each) is getattr(owner, each)]
        values = [value for value in values if not hasattr(type(value), "__set__")]
        return f"{name}{used}{self._describe(values, attributes)}"

    def _function(self, function: FunctionType) -> str:
        if function in self._seen:
            return f"function {self._seen[function]}"
        self._seen[function] = len(self._seen)
        code = self._attribute(function, "__code__")
        read = [self._entry(function.__globals__, name) for name in global_names(code)]
        read += [self._attribute(cell, "cell_contents") for cell in function.__closure__ or ()]
        read += [self._attribute(function, "__defaults__"), sorted((function.__kwdefaults__ or {}).items())]
        # Messages name lines, so where the code stands matters too.
        location = repr((code.co_filename, code.co_firstlineno, code.co_linetable, code.co_varnames, code.co_flags))
        return digest(fingerprint(code), location, self._describe(read, _attribute_names(code)))
