"""Trees, as in `jax.tree`: nested lists, tuples, dicts, dataclasses and registered classes. None is an empty one."""

from __future__ import annotations

import builtins
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from numbagrad.base import trees

__all__ = ["flatten", "leaves", "map", "register", "structure", "unflatten"]

_IsLeaf = Callable[[Any], bool] | None
_NONE = (type(None), None)  # the structure of None


@dataclass(frozen=True, repr=False)
class TreeDef:
    """How a tree is nested. It can be compared and hashed."""

    _structure: trees.Structure

    @property
    def num_leaves(self) -> int:
        return trees.count(self._structure)

    def unflatten(self, leaves: Iterable[Any]) -> Any:
        return unflatten(self, leaves)

    def __repr__(self) -> str:
        return f"TreeDef({_text(self._structure)})"


def _text(structure: trees.Structure) -> str:
    if structure is None or structure == _NONE:
        return "*" if structure is None else "None"
    kind, details, *parts = structure
    return f"{trees.label(kind, details)}({', '.join(builtins.map(_text, parts))})"


def _plain(tree: Any, is_leaf: _IsLeaf = None) -> Any:
    """Our own kinds of dict count as dicts, so that MXNet's `collect_params()` lines up with its gradients."""
    is_ours = isinstance(tree, dict) and type(tree).__module__.startswith("numbagrad.")
    return dict(tree) if is_ours and not (is_leaf is not None and is_leaf(tree)) else tree


def _split(tree: Any, is_leaf: _IsLeaf) -> tuple[Any, list[Any]] | None:
    """As `trees.split`, but None is empty, and keys are sorted unless their order counts for `==`."""
    if is_leaf is not None and is_leaf(tree):
        return None
    if tree is None:
        return None, []
    if type(tree) is dict or type(tree) is defaultdict:
        try:
            keys = sorted(tree)
        except TypeError:
            keys = sorted(tree, key=lambda key: (type(key).__name__, repr(key)))
        ordered = {key: tree[key] for key in keys}
        tree = defaultdict(tree.default_factory, ordered) if isinstance(tree, defaultdict) else ordered
    return trees.split(tree)


def _collect(tree: Any, found: list[Any], is_leaf: _IsLeaf) -> trees.Structure:
    tree = _plain(tree, is_leaf)
    if (node := _split(tree, is_leaf)) is None:
        found.append(tree)
        return None
    return type(tree), node[0], *[_collect(child, found, is_leaf) for child in node[1]]


def _build(structure: trees.Structure, found: Iterator[Any]) -> Any:
    if structure is None or structure == _NONE:
        return next(found) if structure is None else None
    kind, details, *parts = structure
    return trees.join(kind, details, [_build(part, found) for part in parts])


def flatten(tree: Any, is_leaf: _IsLeaf = None) -> tuple[list[Any], TreeDef]:
    """The leaves, with a dict's in the order of its sorted keys, and what `unflatten` needs."""
    found: list[Any] = []
    return found, TreeDef(_collect(tree, found, is_leaf))


def leaves(tree: Any, is_leaf: _IsLeaf = None) -> list[Any]:
    """The first result of `flatten`."""
    return flatten(tree, is_leaf)[0]


def structure(tree: Any, is_leaf: _IsLeaf = None) -> TreeDef:
    """The second result of `flatten`."""
    return flatten(tree, is_leaf)[1]


def unflatten(treedef: TreeDef, leaves: Iterable[Any]) -> Any:
    """The reverse of `flatten`."""
    if not isinstance(treedef, TreeDef):
        raise TypeError(f"tree.unflatten: the structure comes first, got {type(treedef).__name__}")
    given = list(leaves)
    if len(given) != treedef.num_leaves:
        raise ValueError(f"tree.unflatten: {treedef} has {treedef.num_leaves} leaves, got {len(given)}")
    return _build(treedef._structure, iter(given))


def map(f: Callable[..., Any], tree: Any, *rest: Any, is_leaf: _IsLeaf = None) -> Any:
    """`tree` with `f(leaf, *others)` in place of each leaf. The others are what stands at that place in `rest`.

    Examples:
        >>> ng.tree.map(lambda a, b: a + b, {"w": 1, "b": [2, 3]}, {"w": 10, "b": [20, 30]})
        {'w': 11, 'b': [22, 33]}
    """
    tree = _plain(tree, is_leaf)
    if (node := _split(tree, is_leaf)) is None:
        return f(tree, *rest)
    kind, (details, children) = type(tree), node
    columns = [children]
    for other in builtins.map(_plain, rest):
        theirs = _split(other, None)
        if theirs is None or type(other) is not kind or theirs[0] != details or len(theirs[1]) != len(children):
            raise ValueError(f"tree.map: the trees differ: {structure(tree, is_leaf)} and {structure(other)}")
        columns.append(theirs[1])
    if tree is None:
        return None
    mapped = trees.join(kind, details, [map(f, *row, is_leaf=is_leaf) for row in zip(*columns, strict=True)])
    if kind is dict or kind is defaultdict:  # back into the order of `tree`
        for key in tree:
            mapped[key] = mapped.pop(key)
    return mapped


def register(
    cls: type, flatten: Callable[[Any], tuple[Iterable[Any], Any]], unflatten: Callable[[Any, Any], Any]
) -> None:
    """Make the instances of exactly `cls` trees, here and for `jit`, `grad` and the like.

    `flatten(instance)` gives `(children, auxiliary)`, and `unflatten(auxiliary, children)` an instance.
    The auxiliary data must be hashable: `jit` makes a trace for each value of it.
    """
    trees.register(cls, flatten, unflatten)
