"""Under `torch.compile`, a step is one custom operator, whose results' shapes come from our tracer."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import torch

from numbagrad.base import dtypes
from numbagrad.base.deferred import Deferred, resolve
from numbagrad.base.dtypes import DType
from numbagrad.base.layout import ArraySpec
from numbagrad.user.bridges.torch_steps import Backward, Forward, Step, Tensor
from numbagrad.user.bridges.torch_trees import SYMBOLS


class _Result(NamedTuple):
    rank: int
    dtype: DType
    device: str


_steps: dict[str, tuple[Step, list[_Result]]] = {}  # for as long as compiled code may call them


def is_tracing() -> bool:
    """Whether tensors are fake. `torch.compiler.is_compiling` would answer for other threads too."""
    return type(torch.empty(0)) is not torch.Tensor


def as_tensor(number: Any) -> Tensor:
    """By a product, as any other use of a float would fix its value."""
    return (
        torch.ones((), dtype=torch.int64 if isinstance(number, torch.SymInt) else torch.float64, device="cpu") * number
    )


def staged(step: Step, tensors: Sequence[Tensor]) -> list[Tensor]:
    """`step.run(tensors)`, as a node of the graph."""
    specs = [_described(tensors[k]) for k in step.needed] if isinstance(step, Backward) else _inferred(step, tensors)
    results = [_Result(len(shape), dtype, device) for shape, dtype, device in specs]
    # A key of its own keeps equal calls from being merged. The rest is for PyTorch's cache, which goes by the graph.
    _steps[key := f"{len(_steps)} {results}"] = step, results
    return _run(key, list(tensors), [size for shape, _, _ in specs for size in shape])


def _described(x: Tensor) -> tuple[Any, DType, str]:
    return tuple(x.shape), dtypes.as_dtype(str(x.dtype).removeprefix("torch.")), str(x.device)


def _fixed(symbol: Any) -> float:
    """Its present value. Another one needs another compilation."""
    return int(symbol) if isinstance(symbol, torch.SymInt) else float(symbol)


def _scaled(factor: int, symbol: Any) -> Any:
    """Multiples keep most relations between sizes. A float may have a narrow range, and so gets smaller."""
    return symbol.node.hint * factor if isinstance(symbol, torch.SymInt) else symbol.node.hint / factor


_GUESSES = [partial(_scaled, factor) for factor in (16, 3, 1)]


def _inferred(step: Forward, tensors: Sequence[Tensor]) -> list[tuple[Any, DType, str]]:
    """The results' shapes as formulas in the symbols, if the function can do without the values of those."""
    unknown: dict[str, Deferred] = {}
    symbols: dict[int, Any] = {}

    def deferred(symbol: Any) -> Deferred:
        number = unknown.setdefault(str(symbol), Deferred(int if isinstance(symbol, torch.SymInt) else float))
        symbols[id(number)] = symbol
        return number

    def infer(stand_in: Any) -> list[tuple[Any, DType, str]]:
        """An integer among the arguments may choose what the function does, so no guess stands in for it."""
        operands: list[Any] = []
        for k, (shape, dtype, device) in enumerate(map(_described, tensors)):
            sizes = tuple([stand_in(size) if isinstance(size, SYMBOLS) else size for size in shape])
            if isinstance(number := step.numbers.get(k), torch.SymInt) and stand_in is not _fixed:
                operands.append(deferred(number))
            else:
                operands.append(ArraySpec(sizes, dtype, device) if number is None else stand_in(number))
        return [(resolve(spec.shape, symbols), spec.dtype, spec.device) for spec in step.call.infer(operands)]

    if any(isinstance(size, SYMBOLS) for x in tensors for size in x.shape) or step.numbers:
        with suppress(Exception):  # a real fault comes up again below
            if (found := infer(deferred)) and step.call.plain_outline():
                return found
        with suppress(Exception):  # a loss is a scalar at any size. Each run checks that
            forms = [(infer(guess), step.call.plain_outline()) for guess in _GUESSES]
            found, outline = forms[-1]
            if outline and forms == forms[-1:] * len(forms) and not any(shape for shape, _, _ in found):
                return found
    return infer(_fixed)


def _shapes(results: Sequence[_Result], sizes: Sequence[Any]) -> list[tuple[Any, ...]]:
    each = iter(sizes)
    return [tuple(itertools.islice(each, result.rank)) for result in results]


@torch.library.custom_op(
    "numbagrad::run",
    mutates_args=(),
    schema="(str key, Tensor[] tensors, SymInt[] sizes) -> Tensor[]",
    tags=(torch.Tag.nondeterministic_seeded,),  # or a call on constants would be made once, while compiling
)
def _run(key: str, tensors: Sequence[Tensor], sizes: Sequence[int]) -> list[Tensor]:
    step, results = _steps[key]
    pairs = zip(_shapes(results, sizes), results, strict=True)
    return step.run(tensors, [ArraySpec(shape, result.dtype, result.device) for shape, result in pairs])


@_run.register_fake
def _fake_run(key: str, tensors: Sequence[Tensor], sizes: Sequence[Any]) -> list[Tensor]:
    _, results = _steps[key]
    pairs = zip(_shapes(results, sizes), results, strict=True)
    made = [
        torch.empty(shape, dtype=getattr(torch, result.dtype.name), device=result.device) for shape, result in pairs
    ]
    return [*made, torch.empty((), dtype=torch.int64, device="cpu")]
