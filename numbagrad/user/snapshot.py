"""All that a function's compiled code depends on: its code, its callees, and the values that they read.

One walk makes the digest, which names the code on disk, and the frozen copy that the code is compiled from, so the two
agree however late that is. `holds` says, quickly, whether anything has changed since.
None of this needs Numba or the function's source.
"""

from __future__ import annotations

import dis
import enum
import operator
import os
import struct
import sys
from collections.abc import Hashable
from functools import cache, lru_cache
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from numbagrad.kernels.fingerprint import digest, global_names
from numbagrad.user import callees
from numbagrad.user.signatures import NumericType

PROCESS = os.urandom(8).hex()
_ABSENT = object()
_LIBRARIES = (*callees.LIBRARIES, "numbagrad")
_HOMES = ("numpy", "numpy.random", "random", "scipy.special")  # of functions that do not tell their module
# The classes of Numba's types whose `key` says all about them.
_PLAIN_TYPES = frozenset(
    "Array Boolean Complex DictType Float Integer List ListType NamedTuple NamedUniTuple NoneType NPDatetime "
    "NPTimedelta Optional Record Tuple UnicodeType UniTuple".split()
)
# Compiled code is kept by its digest while the process lasts, so no other object may get an id that is in one.
_identified: dict[int, Any] = {}

Names = frozenset[str]  # of the attributes that may be looked up on a value


class NotCompilable:
    """Takes the place of what only Python can run, in the frozen copy of a VJP."""


@cache
def _own_source() -> str:
    return digest(np.__version__, *(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))))


class Snapshot:
    """Of a callee, or of arguments that are compiled in."""

    def __init__(self, value: Any) -> None:
        self.is_portable = True  # no part is known by identity alone, so that another process may use what is compiled
        self._entries: list[tuple[Any, str, Any]] = []  # a namespace, a name, and what it held
        self._attributes: list[tuple[Any, str, Any]] = []
        self._tables: list[tuple[Any, Any, Any, bytes, bool]] = []  # and shape, dtype, contents, whether contiguous
        self._lists: list[tuple[list[Any], tuple[Any, ...]]] = []
        self._seen: dict[Hashable, tuple[int, Any, Any]] = {}  # a serial number, the copy, and the original
        self._description: list[str | bytes] = [_own_source()]
        self._is_in_vjp = False
        is_callee = callees.python_function(value) is not None
        self.frozen: Any = self._callee(value) if is_callee else self._freeze(value)
        self.digest = digest(*self._description, "" if self.is_portable else PROCESS)
        del self._description, self._seen

    @property
    def holds(self) -> bool:
        for namespace, name, value in self._entries:
            if namespace.get(name, _ABSENT) is not value:
                return False
        try:
            for owner, name, value in self._attributes:
                if getattr(owner, name) is not value:
                    return False
            for table, shape, dtype, contents, is_contiguous in self._tables:
                if table.shape != shape or table.dtype is not dtype:
                    return False
                if not (contents.startswith(table) if is_contiguous else table.tobytes("A") == contents):  # no copy
                    return False
        except (AttributeError, ValueError):  # it was deleted
            return False
        for now, before in self._lists:
            if len(now) != len(before) or not all(map(operator.is_, now, before)):
                return False
        return True

    def expire(self) -> None:
        """From now on it does not hold."""
        self._entries[:] = [({}, "", None)]

    def _note(self, *parts: Any) -> None:
        """Each is a str, int or bool, None, or a tuple of those, whose `repr` is exact."""
        self._description.append(repr(parts))

    def _entry(self, namespace: dict[str, Any], name: str, names: Names | None) -> Any:
        frozen = self._freeze(value := namespace.get(name, _ABSENT), names)
        if frozen is not NotCompilable:
            self._entries.append((namespace, name, value))
        return frozen

    def _attribute(self, owner: Any, name: str, names: Names | None) -> Any:
        frozen = self._freeze(value := getattr(owner, name), names)
        if frozen is not NotCompilable:
            self._attributes.append((owner, name, value))
        return frozen

    def _freeze(self, value: Any, names: Names | None = frozenset()) -> Any:
        """Describes `value` and returns its frozen copy. Without `names`, it is for Python to use as it is."""
        kind = type(value)
        if value is _ABSENT:
            self._note("absent")
        elif value is None or value is ... or kind in (bool, str, bytes):
            self._note("literal", value)
        elif kind is int:
            self._note("int", hex(value))
        elif kind in (float, complex):
            self._note(kind.__name__, _bits(value))
        elif names is None:
            return self._identity(value)
        elif isinstance(value, enum.Enum):
            self._note("member", value.name)
            self._freeze(kind)
            self._freeze(value.value)
        elif kind in (np.ndarray, np.recarray, np.memmap, np.void, np.record) and not value.dtype.hasobject:
            return self._table(value)
        elif isinstance(value, np.generic) and kind.__module__ == "numpy":
            self._note("scalar", value.dtype.str, value.tobytes())
        elif isinstance(value, np.dtype):
            self._dtype(value)
        elif kind is slice or kind is range:
            self._note(kind.__name__)
            self._freeze((value.start, value.stop, value.step))
        elif kind is frozenset:
            self._note("frozenset")
            self._freeze(tuple(sorted(value, key=repr)))  # another order would only miss the cache
        elif isinstance(value, tuple):
            self._note("tuple", kind.__module__, kind.__qualname__, getattr(kind, "_fields", None), len(value))
            items = [self._freeze(item, names) for item in value]
            return value if all(map(operator.is_, items, value)) else tuple.__new__(kind, items)
        elif kind is list and not self._is_in_vjp:
            return self._list(value, names)
        elif kind is CodeType:
            self._code(value)
        else:
            return self._object(value, names)
        return value

    def _object(self, value: Any, names: Names) -> Any:
        kind = type(value)
        if name := _library_name(value):
            self._note("library", name)
        elif _package(kind) == "numba" and kind.__name__ in _PLAIN_TYPES and hasattr(kind, "key"):
            self._note("type", kind.__name__)
            self._freeze(value.key)
        elif callees.is_stencil(value):
            return self._stencil(value)
        elif isinstance(value, ModuleType | type) and _package(kind) != "numba":  # which a jitclass is of
            return self._namespace(value, names)
        elif callees.python_function(value) is not None and not callees.is_stub(value):
            # What `ng.grad` and its like return leads into all of our own state.
            is_ours = isinstance(value, FunctionType) and value.__globals__.get("__name__", "").startswith("numbagrad.")
            return self._identity(value) if is_ours else self._callee(value)
        else:
            return self._identity(value)
        return value

    def _identity(self, value: Any) -> Any:
        if self._is_in_vjp and not _is_native(value):  # such a VJP cannot be compiled, whichever object it reads
            self._note("not compilable")
            return NotCompilable
        self.is_portable, _identified[id(value)] = False, value
        self._note("object", id(value))
        return value

    def _recall(self, value: Any, names: Names | None = None) -> Any:
        """The copy, if `value` has been met before."""
        if (found := self._seen.get((id(value), names, self._is_in_vjp))) is None:
            return None
        self._note("again", found[0])
        return found[1]

    def _remember(self, value: Any, frozen: Any, names: Names | None = None) -> None:
        self._seen[id(value), names, self._is_in_vjp] = len(self._seen), frozen, value

    def _dtype(self, dtype: np.dtype[Any]) -> None:
        self._note("dtype", dtype.str, dtype.char, dtype.isalignedstruct, dtype.names)
        self._freeze((dtype.subdtype, *(dtype.fields or {}).values()))

    def _table(self, table: Any) -> Any:
        if (frozen := self._recall(table)) is not None:
            return frozen
        is_array, contents = isinstance(table, np.ndarray), table.tobytes("A")
        order: Any = "F" if table.flags.fnc else "C"
        self._note("array", is_array, table.shape, order, table.flags.forc, table.flags.writeable)
        self._dtype(table.dtype)
        self._description.append(contents)
        self._tables.append((table, table.shape, table.dtype, contents, is_array and table.flags.c_contiguous))
        frozen = np.ndarray(table.shape, table.dtype, contents, order=order)
        self._remember(table, frozen := frozen if is_array else frozen.copy()[()])
        return frozen

    def _list(self, items: list[Any], names: Names) -> list[Any]:
        if (frozen := self._recall(items, names)) is None:
            self._note("list", len(items))
            self._lists.append((items, tuple(items)))
            self._remember(items, frozen := [], names)
            frozen += [self._freeze(item, names) for item in items]
        return frozen

    def _code(self, code: CodeType) -> None:
        self._note("code", code.co_code, code.co_exceptiontable, code.co_flags, code.co_name, code.co_names)
        self._note(code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount)
        self._note(code.co_varnames, code.co_freevars, code.co_cellvars)
        self._note(code.co_filename, code.co_firstlineno, code.co_linetable)  # messages name lines
        self._freeze(code.co_consts)

    def _namespace(self, owner: Any, names: Names) -> Any:
        """A module or a class, with copies of the attributes that may be read."""
        if (frozen := self._recall(owner, names)) is not None:
            return frozen
        self._note("namespace", getattr(owner, "__module__", ""), owner.__name__, getattr(owner, "_fields", None))
        if isinstance(owner, enum.EnumMeta):
            self._remember(owner, owner, names)
            members: Any = owner.__members__
            self._freeze((issubclass(owner, int), *((name, each.value) for name, each in members.items())))
            return owner
        used = [name for name in sorted(names) if _has_value(owner, name)]
        if isinstance(owner, ModuleType):
            frozen = ModuleType(owner.__name__)
        elif issubclass(owner, tuple | BaseException):  # these have a meaning of their own
            self._freeze(tuple(getattr(owner, "_field_defaults", {}).items()))
            # Code from disk raises the class that it finds by name, or else a copy, which no `except` would catch.
            if issubclass(owner, BaseException) and (
                owner.__module__ == "__main__" or not _is_in(owner.__module__, owner)
            ):
                self._identity(owner)
            used = [name for name in used if not callable(getattr(owner, name))]
            frozen = type(owner.__name__, (owner,), {"_frozen_from": owner}) if used else owner
        else:
            frozen = type(owner.__name__, (), {})
        self._remember(owner, frozen, names)
        self._note(*used)
        for name in used:
            setattr(frozen, name, self._attribute(owner, name, names))
        return frozen

    def _stencil(self, stencil: Any) -> Any:
        if (frozen := self._recall(stencil)) is None:
            import numba

            self._note("stencil", stencil.mode)
            options = dict(self._freeze(tuple(sorted(stencil.options.items()))))
            kernel = self._callee(stencil.kernel_ir.func_id.func)
            self._remember(stencil, frozen := numba.stencil(stencil.mode, **options)(kernel.py_func))
        return frozen

    def _callee(self, callee: Any) -> Any:
        if (frozen := self._recall(callee)) is not None:
            return frozen
        source: Any = callees.python_function(callee)
        code, cells = source.__code__, source.__closure__ or ()
        namespace = {"__name__": source.__globals__.get("__name__"), "__builtins__": source.__builtins__}
        function = FunctionType(code, namespace, source.__name__, None, tuple([CellType() for _ in cells]))
        function.__module__, function.__qualname__ = source.__module__, source.__qualname__
        self._remember(callee, frozen := callees.FrozenCallee(callee, function))
        self._note("callee", frozen.__name__, callees.is_broadcast(frozen))
        signatures = tuple([(each.return_type, *each.args) for each in frozen.signatures])
        self._freeze((signatures, tuple(sorted(frozen.locals.items())), frozen.options))

        global_reads, names, left_to_python = _reads(code)
        self._attribute(source, "__code__", names)
        for name in global_reads:
            if (
                value := self._entry(source.__globals__, name, None if name in left_to_python else names)
            ) is not _ABSENT:
                namespace[name] = value
        for name, cell, copy in zip(code.co_freevars, cells, function.__closure__ or (), strict=True):
            if cell != CellType():
                copy.cell_contents = self._attribute(cell, "cell_contents", None if name in left_to_python else names)
            elif self._is_in_vjp:
                copy.cell_contents = self._identity(cell)
            else:
                raise NameError("a function reads a variable of its closure that has no value yet")
        function.__defaults__ = self._attribute(source, "__defaults__", names)
        if defaults := source.__kwdefaults__:
            self._attributes.append((source, "__kwdefaults__", defaults))
            self._note(*sorted(defaults))
            function.__kwdefaults__ = {name: self._entry(defaults, name, names) for name in sorted(defaults)}

        if hasattr(callee, "_user_function"):
            frozen._residual = self._attribute(callee, "_residual", names)
            earlier, self._is_in_vjp = self._is_in_vjp, True
            frozen._vjp, self._is_in_vjp = self._freeze(callee._vjp), earlier
            self._attributes.append((callee, "_vjp", callee._vjp))
        return frozen


@lru_cache(maxsize=1024)
def _reads(code: CodeType) -> tuple[list[str], Names, Names]:
    """The globals that it reads, the attributes that it may, and the variables that only `with` blocks read.

    The only such block that is compiled is `objmode`, which is Python, and may well change the objects that it reads.
    """
    inner = [each for each in code.co_consts if isinstance(each, CodeType)]
    bytecode: Any = dis.Bytecode(code)
    instructions = list(bytecode)
    handlers = {each.offset - 2 for each in instructions if each.opname == "WITH_EXCEPT_START"}
    blocks = [range(entry.start, entry.end) for entry in bytecode.exception_entries if entry.target in handlers]
    inside: set[str] = set()
    outside = {name for each in inner for name in (*global_names(each), *each.co_freevars)}
    for each in instructions:
        if each.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            (inside if any(each.offset in block for block in blocks) else outside).add(each.argval)
    names = frozenset(code.co_names).union(*(_reads(each)[1] for each in inner))
    return global_names(code), names, frozenset(inside - outside)


def _bits(number: complex) -> bytes:
    return struct.pack("dd", number.real, number.imag)


def _package(value: Any) -> str:
    return str(getattr(value, "__module__", "")).partition(".")[0]


def _is_in(module: str, value: Any) -> bool:
    return getattr(sys.modules.get(module), "__dict__", {}).get(value.__name__) is value


def _library_name(value: Any) -> str | None:
    """The name by which any process finds this very object, if it is part of a library."""
    if isinstance(value, ModuleType):
        return value.__name__ if value.__name__.partition(".")[0] in _LIBRARIES else None
    if not callable(value) or not isinstance(getattr(value, "__name__", None), str):
        return None
    modules = (value.__module__, *_HOMES) if _package(value) in _LIBRARIES else _HOMES
    return next((f"{module}.{value.__name__}" for module in modules if _is_in(module, value)), None)


def _has_value(owner: Any, name: str) -> bool:
    """A method is made anew at each look-up, and a field of a named tuple is no value."""
    if name.startswith("__") or (value := getattr(owner, name, _ABSENT)) is _ABSENT:
        return False
    return value is getattr(owner, name) and not hasattr(type(value), "__set__")


def _is_native(value: Any) -> bool:
    """Whether Numba may know it, though we cannot describe it."""
    is_foreign = _package(type(value)) in ("numba", "ctypes", "_cffi_backend")
    return is_foreign or isinstance(value, np.ufunc) or callees.is_stub(value)


class _Same:
    """Equal for the very same object, which it keeps alive."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return type(other) is _Same and other.value is self.value


def key_of(value: Any) -> Hashable:
    """For the arguments of a VariantSignature. With equal keys they are interchangeable, while their Snapshot holds."""
    kind: Any = type(value)
    if kind is NumericType or kind is str or value is None or kind is FunctionType:
        return value
    if isinstance(value, tuple):
        return (kind, *[item if type(item) is NumericType else key_of(item) for item in value])
    if kind is int or kind is bool or kind is bytes:
        return kind, value
    if kind is float or kind is complex:
        return kind, _bits(value)
    if kind is slice or kind is range:
        return kind, key_of((value.start, value.stop, value.step))
    if isinstance(value, np.generic) and not isinstance(value, np.void):
        return kind, value.dtype, value.tobytes()
    if isinstance(value, np.dtype):
        return kind, value, value.isalignedstruct
    return _Same(value)
