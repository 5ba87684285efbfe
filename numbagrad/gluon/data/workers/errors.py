"""Exceptions from another process, as themselves.

Plain pickling finds a class by its name and calls it with `args`, which fails or garbles the message for many. It also
drops the traceback and the cause, and fails as a whole for one attribute that holds, say, an open file.
"""

from __future__ import annotations

import io
import pickle
import reprlib
import traceback
from collections.abc import Iterator
from contextlib import suppress
from types import BuiltinFunctionType, FunctionType, MemberDescriptorType, TracebackType
from typing import Any, NamedTuple

_Place = tuple[str, str, int]  # a file, a function and a line


class PackedError(NamedTuple):
    pickled: bytes
    message: str
    report: str  # for when nothing else can be shown

    def unpacked(self) -> BaseException:
        try:
            error = pickle.loads(self.pickled)
        except Exception:
            return RuntimeError(f"a DataLoader worker raised an exception that cannot be pickled:\n{self.report}")
        if _message(error) != self.message:  # it depends on something that stayed behind
            _add_note(vars(error), f"In the DataLoader worker, its message was: {self.message}")
        return error


def pack(error: BaseException) -> PackedError:
    pickled = io.BytesIO()
    with suppress(Exception):  # what is cut short here fails to load
        _Pickler(pickled).dump(error)
    return PackedError(pickled.getvalue(), _message(error), "".join(traceback.format_exception(error)))


def _message(error: BaseException) -> str:
    with suppress(Exception):
        return str(error)
    return ""


def _add_note(attributes: dict[str, Any], note: str) -> None:
    attributes["__notes__"] = [*attributes.get("__notes__", ()), note]


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and issubclass(value, BaseException) and not _can_cross(value):
            return _class, (id(value), value.__module__, value.__qualname__, value.__bases__)
        if not isinstance(value, BaseException):
            return NotImplemented
        if _native_base(type(value)).__module__ != "builtins":  # an extension's, with state that only it knows
            return *value.__reduce__()[:2], _state(value), None, None, _restore
        parts = (value.message, value.exceptions) if isinstance(value, BaseExceptionGroup) else ()
        return _blank, (type(value), *parts), _state(value), None, None, _restore


class _Trial(pickle.Pickler):
    """Leaves out exceptions, which are seen to in their turn, and may refer to each other."""

    def reducer_override(self, value: Any) -> Any:
        return (object, ()) if isinstance(value, BaseException) else NotImplemented


def _can_cross(value: Any) -> bool:
    try:
        _Trial(pickled := io.BytesIO()).dump(value)
        pickle.loads(pickled.getvalue())
    except Exception:
        return False
    return True


def _subclasses(kind: type) -> Iterator[type]:
    direct: list[type] = type.__subclasses__(kind)
    for each in direct:
        yield each
        yield from _subclasses(each)


def _class(address: int, module: str, name: str, bases: tuple[type, ...]) -> type:
    """A local class is at the same address on both sides of a fork. One that only the worker has is imitated."""
    for kind in _subclasses(BaseException):
        if (id(kind), kind.__module__, kind.__qualname__) == (address, module, name):
            return kind
    return type(name.rpartition(".")[2], bases, {"__module__": module, "__qualname__": name})


def _native_base(kind: Any) -> Any:
    return kind if isinstance(vars(kind).get("__new__"), BuiltinFunctionType) else _native_base(kind.__base__)


def _blank(kind: type, *parts: Any) -> BaseException:
    return _native_base(kind).__new__(kind, *parts)


def _slots(kind: type) -> dict[str, Any]:
    """Such as `errno`, and those of `__slots__`. An AttributeError's `obj` may be the whole data set."""
    members = (member for base in kind.__mro__ for member in vars(base).values())
    found = {each.__name__: each for each in members if isinstance(each, MemberDescriptorType)}
    return {name: slot for name, slot in found.items() if slot is not AttributeError.obj}


def _state(error: BaseException) -> tuple[Any, ...]:
    lost = []

    def sendable(name: str, value: Any) -> Any:
        if _can_cross(value):
            return value
        lost.append(name)
        return reprlib.repr(value)

    arguments = tuple([sendable(f"args[{k}]", value) for k, value in enumerate(error.args)])
    attributes = {name: sendable(name, value) for name, value in vars(error).items()}
    slots = {}
    for name, slot in _slots(type(error)).items():
        with suppress(AttributeError):
            # An unset field of a built-in class reads as None, but setting it to None would change the message.
            if (value := slot.__get__(error)) is not None or slot.__objclass__.__module__ != "builtins":
                slots[name] = sendable(name, value)
    if lost:
        _add_note(attributes, f"Now text, as it cannot be pickled to leave the DataLoader worker: {', '.join(lost)}")
    frames = traceback.walk_tb(error.__traceback__)
    places = [(frame.f_code.co_filename, frame.f_code.co_name, line or 0) for frame, line in frames]
    links = {"args": arguments, "__cause__": error.__cause__, "__context__": error.__context__}
    return links, slots, attributes, places


def _restore(error: BaseException, state: tuple[Any, ...]) -> None:
    """Past the class's own `__setattr__`, which in a frozen dataclass refuses."""
    links, slots, attributes, places = state
    for name, value in links.items():
        vars(BaseException)[name].__set__(error, value)
    for name, value in slots.items():
        with suppress(AttributeError):  # a group's are read-only, and set already
            _slots(type(error))[name].__set__(error, value)
    vars(error).update(attributes)
    error.with_traceback(_traceback(places))


def _traceback(places: list[_Place]) -> TracebackType | None:
    """Only running code has frames, but a generator has one before it starts, and its code can be renamed."""
    found = None
    for file, function, line in reversed(places):
        code = (lambda: (yield)).__code__.replace(co_filename=file, co_name=function, co_firstlineno=line)
        found = TracebackType(found, FunctionType(code, {})().gi_frame, 0, line)
    return found
