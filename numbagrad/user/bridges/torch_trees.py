"""Arguments and results on their way through Dynamo's graph, whose leaves can only be tensors and numbers."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

SYMBOLS = (torch.SymInt, torch.SymFloat)  # sizes and Python's numbers that may change without a new compilation


class _Static:
    """Makes a value, such as None or a function, part of the tree's structure. With `fields` it is a dataclass."""

    def __init__(self, value: Any, *fields: dict[str, Any]) -> None:
        self.value, self.fields = value, fields


pytree.register_pytree_node(_Static, lambda x: (list(x.fields), x.value), lambda fields, value: _Static(value, *fields))


def hidden(tree: Any) -> Any:
    return pytree.tree_map(_hidden_leaf, tree)


def shown(tree: Any) -> Any:
    """The reverse of `hidden`."""
    return pytree.tree_map(_shown_leaf, tree, is_leaf=lambda x: type(x) is _Static)


def _hidden_leaf(x: Any) -> Any:
    if isinstance(x, (torch.Tensor, int, float, *SYMBOLS)):
        return x
    if isinstance(x, np.ndarray):
        return torch.as_tensor(x)
    if not callable(x) and dataclasses.is_dataclass(type(x)):  # Dynamo cannot ask that of a ufunc
        return _Static(type(x), hidden({field.name: getattr(x, field.name) for field in dataclasses.fields(x)}))
    return _Static(x)


def _shown_leaf(x: Any) -> Any:
    if type(x) is not _Static:
        return x
    if not x.fields:
        return x.value
    instance = object.__new__(x.value)  # as `__init__` may check or convert what it is given
    for name, value in shown(x.fields[0]).items():
        object.__setattr__(instance, name, value)
    return instance
