"""`nd.CachedOp`: a symbol as a compiled function of arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numbagrad.core.arrays import Array
from numbagrad.mxnet.base import _as_list, as_mxnet_error
from numbagrad.mxnet.dialects import ND, dialect_of, plain, write_result
from numbagrad.mxnet.symbol.graph import Graph
from numbagrad.mxnet.symbol.running import Runner
from numbagrad.transforms.jit import Jitted

__all__ = ["CachedOp"]


class CachedOp:
    """Call it with an array for each of the symbol's `list_inputs()`. The `flags` only tune MXNet's memory."""

    def __init__(self, sym: Graph, flags: Sequence[tuple[str, Any]] = ()) -> None:
        runner, names = Runner(sym), sym.list_inputs()

        def run(*arrays: Array) -> Any:
            return plain(runner(dict(zip(names, ND.wrap(arrays), strict=True))))

        self._names, self._dialect, self._compiled = names, dialect_of([sym]), Jitted(run, name="the CachedOp")

    def __call__(self, *args: Array, out: Any = None) -> Any:
        try:
            if len(args) != len(self._names) or not all(isinstance(x, Array) for x in args):
                raise TypeError(f"CachedOp: takes an array for each of {self._names}, got {len(args)} arguments")
            results = self._compiled(*plain(args))
            if out is None:
                return self._dialect.wrap(results[0] if len(results) == 1 else results)
            for pair in zip(_as_list(out), results, strict=True):
                write_result(*pair)
            return out
        except Exception as error:
            raise as_mxnet_error(error) from error.__cause__
