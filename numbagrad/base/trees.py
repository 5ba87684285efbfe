"""The one flattener of nested lists, tuples, dicts, dataclasses and registered classes."""

from __future__ import annotations

import builtins
import dataclasses
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple

from numbagrad.base.static_values import attributes, types_within

# None for a leaf, or the container's type, what else it needs, and its children. It is hashable if the static data is.
Structure = tuple[Any, ...] | None
Test = Callable[[Any], bool] | None
_CONTAINERS = (tuple, list, dict)
_DICTS = (dict, OrderedDict, defaultdict)
_HEAP_TYPE = 1 << 9  # the flag of classes that are not built in

_registered: dict[type, tuple[Callable[[Any], tuple[Iterable[Any], Any]], Callable[[Any, Any], Any]]] = {}
_leaf_types: set[type] = set()  # those met so far, but not the user's, which it would keep alive


class _Auxiliary(NamedTuple):
    """What an instance of a dataclass or of a registered class has besides its children."""

    data: Any
    types: object
    names: tuple[str, ...] | None = None  # of a dataclass's children


def register(
    kind: type, flatten: Callable[[Any], tuple[Iterable[Any], Any]], unflatten: Callable[[Any, Any], Any]
) -> None:
    if not (isinstance(kind, type) and callable(flatten) and callable(unflatten)):
        raise TypeError("tree.register: expected a class and two functions")
    if kind in _registered or kind in (*_CONTAINERS, *_DICTS, type(None)):
        raise ValueError(f"tree.register: {kind.__name__} is a tree already")
    _registered[kind] = flatten, unflatten
    _leaf_types.discard(kind)


def is_opaque(value: Any) -> bool:
    """As `is_leaf`, for code that looks into lists, tuples and dicts only, and hands on other objects themselves."""
    return not isinstance(value, _CONTAINERS) or type(value) in _registered


def _package(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def _is_users_dataclass(kind: type) -> bool:
    """And one that is no more than its attributes, which a Block, an Enum or a kind of dict is not."""
    return hasattr(kind, "__dataclass_fields__") and all(
        base.__flags__ & _HEAP_TYPE and base is not Enum and _package(base) != "numbagrad" for base in kind.__mro__[:-1]
    )


def _split_dataclass(instance: Any) -> tuple[_Auxiliary, list[Any]]:
    values, fields = attributes(instance), dataclasses.fields(instance)
    static = tuple([(f.name, values.pop(f.name)) for f in fields if f.metadata.get("static") and f.name in values])
    children = {f.name: values.pop(f.name) for f in fields if f.name in values}
    for name in sorted(values):
        if name == "__orig_class__":  # as `Pair[float](...)` sets
            continue
        if not isinstance(getattr(type(instance), name, None), cached_property):  # which other leaves would outdate
            children[name] = values[name]
    return _Auxiliary(static, types_within(static), tuple(children)), list(children.values())


def split(tree: Any) -> tuple[Any, list[Any]] | None:
    """What `join` needs besides the type, and the children; or None for a leaf."""
    kind = type(tree)
    if kind in _registered:
        children, data = _registered[kind][0](tree)
        return _Auxiliary(data, types_within(data)), list(children)
    if kind is tuple or kind is list or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        return None, list(tree)
    if kind in _DICTS:
        # With their types, as 1, 1.0 and True are equal.
        keys = tuple(tree), tree.default_factory if kind is defaultdict else None, tuple(builtins.map(type, tree))
        return keys, list(tree.values())
    return _split_dataclass(tree) if _is_users_dataclass(kind) else None


def join(kind: Any, details: Any, children: list[Any]) -> Any:
    """The reverse of `split`."""
    if details is None:
        return kind(children) if kind is list or kind is tuple else kind(*children)
    if type(details) is not _Auxiliary:
        items = zip(details[0], children, strict=True)
        return kind(details[1], items) if kind is defaultdict else kind(items)
    if details.names is None:
        return _registered[kind][1](details.data, tuple(children))
    instance = object.__new__(kind)  # as `__init__` may check or convert what it is given
    for name, value in (*details.data, *zip(details.names, children, strict=True)):
        object.__setattr__(instance, name, value)
    return instance


def label(kind: type, details: Any) -> str:
    """For messages: the type, with its keys or its static data."""
    if details is None:
        return kind.__name__
    if type(details) is not _Auxiliary:
        return f"{kind.__name__}{list(details[0])}"
    return f"{kind.__name__}{[details.data] if details.names is None else [*details.names, *details.data]}"


def flatten(tree: Any, is_leaf: Test = None, is_static: Test = None) -> tuple[list[Any], Structure]:
    """The leaves in order, and what `unflatten` needs. None is a leaf, as is a container for which `is_leaf` holds.

    `is_static` is as `is_leaf`, but is asked only about dataclasses, and so costs other trees nothing.
    """
    leaves: list[Any] = []
    return leaves, _collect(tree, leaves, is_leaf, is_static)


def _collect(tree: Any, leaves: list[Any], is_leaf: Test, is_static: Test) -> Structure:
    """Each compiled call comes through here, so the usual containers and leaves are spared calls of their own."""
    kind = type(tree)
    structure: list[Any]
    if is_leaf is not None and is_leaf(tree):
        leaves.append(tree)
        return None
    if kind is tuple or kind is list:
        structure, children = [kind, None], tree
    elif kind is dict:
        structure, children = (
            [kind, (tuple(tree), None, tuple(builtins.map(type, tree)) if tree else ())],
            tree.values(),
        )
    elif (node := split(tree)) is None:
        if _package(kind) in ("builtins", "numbagrad", "numpy"):
            _leaf_types.add(kind)
        leaves.append(tree)
        return None
    elif is_static is not None and type(node[0]) is _Auxiliary and kind not in _registered and is_static(tree):
        leaves.append(tree)
        return None
    else:
        structure, children = [kind, node[0]], node[1]
    for child in children:
        if type(child) in _leaf_types:
            leaves.append(child)
            structure.append(None)
        else:
            structure.append(_collect(child, leaves, is_leaf, is_static))
    return tuple(structure)


def count(structure: Structure) -> int:
    """How many leaves it has."""
    return 1 if structure is None else sum(builtins.map(count, structure[2:]))


def map(function: Callable[[Any], Any], tree: Any, is_leaf: Test = None) -> Any:
    """`tree` with `function(leaf)` in place of each leaf."""
    leaves, structure = flatten(tree, is_leaf)
    return unflatten(structure, [function(leaf) for leaf in leaves])


def containers(tree: Any) -> Iterator[Any]:
    """Its lists, tuples and dicts, each before those in it."""
    if isinstance(tree, _CONTAINERS):
        yield tree
        for child in tree.values() if isinstance(tree, dict) else tree:
            yield from containers(child)


def refill(container: list[Any] | dict[Any, Any], contents: Any) -> None:
    if isinstance(container, list):
        container[:] = contents
    else:
        container.clear()
        container.update(contents)


class Contents:
    """The very leaves that a tree had, and their order, to tell later whether it has changed."""

    def __init__(self, tree: Any, is_leaf: Test = None) -> None:
        self._is_leaf = is_leaf
        self._leaves, self._structure = flatten(tree, is_leaf)

    def matches(self, tree: Any) -> bool:
        leaves, structure = flatten(tree, self._is_leaf)
        return structure == self._structure and all(a is b for a, b in zip(leaves, self._leaves, strict=True))


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    return _build(structure, iter(leaves))


def _build(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, *parts = structure
    children = [next(leaves) if part is None else _build(part, leaves) for part in parts]
    return tuple(children) if kind is tuple else join(kind, keys, children)


def flatten_like(structure: Structure, tree: Any) -> list[Any]:
    """What stands in `tree` at each leaf of `structure`. Dicts may be in any order, and lists may be tuples."""
    if structure is None:
        return [tree]
    kind, keys, *parts = structure
    if type(keys) is _Auxiliary:
        node = split(tree) if type(tree) is kind else None
        if node is None or node[0] != keys or len(node[1]) != len(parts):
            got = type(tree).__name__ if node is None else label(kind, node[0])
            raise ValueError(f"expected {label(kind, keys)} with {len(parts)} children, got {got}")
        tree = node[1]
    elif keys is not None and isinstance(tree, dict) and set(tree) == set(keys[0]):
        tree = [tree[key] for key in keys[0]]
    elif keys is not None or not isinstance(tree, list | tuple) or len(tree) != len(parts):
        expected = f"a dict with the keys {list(keys[0])}" if keys else f"a sequence of {len(parts)}"
        raise ValueError(f"expected {expected}, got {type(tree).__name__}")
    return [leaf for part, child in zip(parts, tree, strict=True) for leaf in flatten_like(part, child)]
