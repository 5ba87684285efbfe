"""What `==` overlooks in a value that is part of a key: 2 equals 2.0, and 0.0 equals -0.0, but they compute apart."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Number
from types import MemberDescriptorType
from typing import Any

import numpy as np

PLAIN = frozenset({type(None), bool, int, str, bytes, type})  # of which equal values are alike


def attributes(value: object) -> dict[str, Any]:
    """Those in its `__dict__`, and those of its slots that are set."""
    found = dict(getattr(value, "__dict__", ()))
    for base in type(value).__mro__:
        for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
            if type(slot) is MemberDescriptorType and hasattr(value, name):
                found[name] = getattr(value, name)
    return found


def is_compared_by_identity(value: object) -> bool:
    return type(value).__eq__ is object.__eq__


def types_within(value: Any, around: tuple[int, ...] = ()) -> object:
    """Tells equal values apart by the types and the signs of zero in them. `around` has the ids of what holds it."""
    kind = type(value)
    if kind in PLAIN or is_compared_by_identity(value) or id(value) in around:
        return kind
    if isinstance(value, np.ndarray):
        return kind, value.dtype
    if isinstance(value, Number | np.generic):
        return kind, repr(value) if isinstance(value, complex | np.complexfloating) or not value else None
    around = (*around, id(value))
    items = _types_of_items(value, around)
    if kind is tuple:
        return items
    return kind, items, frozenset([(name, types_within(each, around)) for name, each in attributes(value).items()])


def _types_of_items(value: Any, around: tuple[int, ...]) -> object:
    if isinstance(value, Mapping):
        types = _types_of_items(list(value), around), _types_of_items(list(value.values()), around)
        return types if all(type(each) is frozenset for each in types) else (tuple(value), types)  # which have an order
    if not isinstance(value, tuple | list | frozenset | set):
        return None
    kinds = frozenset(map(type, value))
    if len(kinds) <= 1 and kinds <= PLAIN:  # so that a large vocabulary costs little
        return kinds
    each_type = [types_within(item, around) for item in value]
    if isinstance(value, frozenset | set):
        return frozenset(zip(value, each_type, strict=True))
    # Only where the type changes, so that a list which grows, such as a log, does not make each call new.
    return tuple([(k, each) for k, each in enumerate(each_type) if not k or each != each_type[k - 1]])
