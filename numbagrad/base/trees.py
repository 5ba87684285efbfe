"""The one flattener of nested lists, tuples and dicts."""

from __future__ import annotations

import builtins
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

# None for a leaf, or the container's type, what else it needs, and its children. It is hashable.
Structure = tuple[Any, ...] | None
_CONTAINERS = (tuple, list, dict)


def flatten(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> tuple[list[Any], Structure]:
    """The leaves in order, and what `unflatten` needs. None is a leaf, as is a container for which `is_leaf` holds."""
    leaves: list[Any] = []
    return leaves, _collect(tree, leaves, is_leaf)


def _collect(tree: Any, leaves: list[Any], is_leaf: Callable[[Any], bool] | None) -> Structure:
    """Each compiled call comes through here, so the usual leaves are spared a call of their own."""
    kind = type(tree)
    structure: list[Any]
    if is_leaf is not None and is_leaf(tree):
        kind = object
    if kind is tuple or kind is list or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        structure, children = [kind, None], tree
    elif kind is dict or kind is OrderedDict or kind is defaultdict:
        # With their types, as 1, 1.0 and True are equal.
        keys = tuple(tree), tree.default_factory if kind is defaultdict else None, tuple(builtins.map(type, tree))
        structure, children = [kind, keys], tree.values()
    else:
        leaves.append(tree)
        return None
    for child in children:
        if issubclass(type(child), _CONTAINERS):
            structure.append(_collect(child, leaves, is_leaf))
        else:
            leaves.append(child)
            structure.append(None)
    return tuple(structure)


def map(function: Callable[[Any], Any], tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> Any:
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

    def __init__(self, tree: Any) -> None:
        self._leaves, self._structure = flatten(tree)

    def matches(self, tree: Any) -> bool:
        leaves, structure = flatten(tree)
        return structure == self._structure and all(a is b for a, b in zip(leaves, self._leaves, strict=True))


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    return _build(structure, iter(leaves))


def _build(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, *parts = structure
    children = [next(leaves) if part is None else _build(part, leaves) for part in parts]
    if keys is not None:
        items = zip(keys[0], children, strict=True)
        return kind(keys[1], items) if kind is defaultdict else kind(items)
    return kind(children) if kind is list or kind is tuple else kind(*children)


def flatten_like(structure: Structure, tree: Any) -> list[Any]:
    """What stands in `tree` at each leaf of `structure`. Dicts may be in any order, and lists may be tuples."""
    if structure is None:
        return [tree]
    _, keys, *parts = structure
    if keys is not None and isinstance(tree, dict) and set(tree) == set(keys[0]):
        tree = [tree[key] for key in keys[0]]
    elif keys is not None or not isinstance(tree, list | tuple) or len(tree) != len(parts):
        expected = f"a dict with the keys {list(keys[0])}" if keys else f"a sequence of {len(parts)}"
        raise ValueError(f"expected {expected}, got {type(tree).__name__}")
    return [leaf for part, child in zip(parts, tree, strict=True) for leaf in flatten_like(part, child)]
