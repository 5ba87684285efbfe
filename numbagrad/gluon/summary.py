"""The table that `Block.summary` prints."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

from numbagrad.base import trees
from numbagrad.core.arrays import Array
from numbagrad.gluon.parameter import Parameter


def _shapes(arrays: Any) -> str:
    return ", ".join(str(x.shape) for x in trees.flatten(arrays)[0] if isinstance(x, Array))


def _count(parameters: Iterable[Parameter]) -> int:
    return sum(math.prod(each.shape) for each in parameters if each._has_shape)


class SummaryTable:
    """A row for the inputs, one for each call of a block, and the totals."""

    def __init__(self, inputs: tuple[Any, ...]) -> None:
        self._rows = [("Layer", "Output shape", "Parameters"), ("input", _shapes(inputs), "")]

    def add(self, name: str, outputs: Any, own: Iterable[Parameter]) -> None:
        self._rows.append((name, _shapes(outputs), f"{_count(own):,}"))

    def text(self, parameters: Sequence[Parameter]) -> str:
        widths = [max(map(len, column)) for column in zip(*self._rows, strict=True)]
        lines = [f"{name:<{widths[0]}}  {shape:<{widths[1]}}  {n:>{widths[2]}}" for name, shape, n in self._rows]
        rule, trainable = "-" * len(lines[0]), _count(each for each in parameters if each.grad_req != "null")
        totals = [f"Total params: {_count(parameters)}", f"Trainable params: {trainable}"]
        return "\n".join([lines[0], rule, *lines[1:], rule, *totals])
