"""The table that `Block.summary` prints."""

from __future__ import annotations

import math
from collections.abc import Iterable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from numbagrad.base import trees
from numbagrad.core.arrays import Array
from numbagrad.gluon.parameter import Parameter

if TYPE_CHECKING:
    from numbagrad.gluon.block import Block


def _shapes(arrays: Any) -> str:
    return ", ".join(str(x.shape) for x in trees.flatten(arrays)[0] if isinstance(x, Array))


def _count(parameters: Iterable[Parameter]) -> int:
    return sum(math.prod(each.shape) for each in parameters if each._has_shape)


def summarize(model: Block, inputs: tuple[Any, ...]) -> str:
    rows = [("Layer", "Output shape", "Parameters"), ("input", _shapes(inputs), "")]
    paths = {block: path.rstrip(".") for path, block in reversed(list(model._walk()))}

    def add_row(block: Block, _: Any, outputs: Any) -> None:
        name = f"{paths[block]} ({type(block).__name__})".lstrip()
        rows.append((name, _shapes(outputs), f"{_count(block._reg_params.values()):,}"))

    with ExitStack() as hooks:
        for block in paths:
            hooks.enter_context(block.register_forward_hook(add_row))
        model(*inputs)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [f"{name:<{widths[0]}}  {shape:<{widths[1]}}  {count:>{widths[2]}}" for name, shape, count in rows]
    rule, parameters = "-" * len(lines[0]), model._parameters()
    trainable = _count(each for each in parameters if each.grad_req != "null")
    totals = [f"Total params: {_count(parameters)}", f"Trainable params: {trainable}"]
    return "\n".join([lines[0], rule, *lines[1:], rule, *totals])
