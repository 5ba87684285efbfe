"""Blocks that are made of other blocks, or of a function."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from numbagrad import nn, ops
from numbagrad.gluon.block import Block, HybridBlock

__all__ = ["Concatenate", "HybridConcatenate", "HybridLambda", "HybridSequential", "Identity", "Lambda", "Sequential"]


class BlockList(Block):
    """A block whose children are a sequence."""

    def __init__(self, *blocks: Block) -> None:
        super().__init__()
        if blocks:
            self.add(*blocks)

    def add(self, *blocks: Block) -> None:
        """Append these blocks."""
        for block in blocks:
            self.register_child(block)

    def __len__(self) -> int:
        return len(self._children)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._children.values())

    def __getitem__(self, key: int | slice) -> Any:
        """A child; or for a slice a block like this one, which shares those children."""
        chosen = list(self._children.values())[key]
        if not isinstance(chosen, list):
            return chosen
        part = Block.__new__(type(self))  # a subclass's constructor may need arguments, or add children
        vars(part).update(self.__getstate__() | vars(part))  # type: ignore[operator]
        BlockList.add(part, *chosen)
        return part


class Sequential(BlockList):
    """Calls its children in turn. A tuple or list that one returns is spread over the next one's arguments."""

    def forward(self, x: Any, *others: Any) -> Any:
        outputs = (x, *others) if others else x
        inputs = (x, *others)
        for block in self._children.values():
            outputs = block(*inputs)
            inputs = self._as_arguments(outputs)
        return outputs

    def _as_arguments(self, outputs: Any) -> tuple[Any, ...]:
        """One child's result as the arguments of the next."""
        return tuple(outputs) if isinstance(outputs, tuple | list) else (outputs,)


class HybridSequential(Sequential, HybridBlock):
    """A Sequential that `hybridize()` compiles as a whole."""


class Concatenate(Sequential):
    """Calls each child on the input, and joins the results along `axis`."""

    def __init__(self, axis: int = -1) -> None:
        super().__init__()
        self.axis = axis

    def forward(self, x: Any, *others: Any) -> Any:
        return self._join([block(x, *others) for block in self._children.values()])

    def _join(self, outputs: list[Any]) -> Any:
        """The children's results as one array."""
        return ops.concat(outputs, self.axis)


class HybridConcatenate(Concatenate, HybridSequential):
    """A Concatenate that `hybridize()` compiles as a whole."""


class Identity(HybridBlock):
    """Gives its input."""

    def forward(self, x: Any) -> Any:
        return x


class Lambda(Block):
    """A function as a block. A string names one of `numbagrad` or `numbagrad.nn`."""

    def __init__(self, function: str | Callable[..., Any]) -> None:
        super().__init__()
        if isinstance(function, str):
            self._named(function, ())
        elif not callable(function):
            raise ValueError(f"expected a function or the name of one, got {function!r}")
        self._function = function

    def _namespaces(self, inputs: tuple[Any, ...]) -> list[Any]:
        """The modules in which a function's name is looked up."""
        return [nn, ops]

    def _named(self, name: str, inputs: tuple[Any, ...]) -> Callable[..., Any]:
        for namespace in self._namespaces(inputs):
            if callable(function := getattr(namespace, name, None)):
                return function
        raise ValueError(f"there is no function named {name!r}")

    def forward(self, *inputs: Any) -> Any:
        function = self._function
        return (self._named(function, inputs) if isinstance(function, str) else function)(*inputs)

    def _settings(self) -> str:
        return str(getattr(self._function, "__name__", self._function))


class HybridLambda(Lambda, HybridBlock):
    """A Lambda that `hybridize()` compiles."""
