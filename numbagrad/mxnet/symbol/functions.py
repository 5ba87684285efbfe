"""What runs a node: its record's function, called with its inputs and attributes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numbagrad.base import trees
from numbagrad.core.arrays import Array
from numbagrad.mxnet.base import as_mxnet_error, not_supported
from numbagrad.mxnet.records import Record
from numbagrad.mxnet.symbol import calls
from numbagrad.mxnet.symbol.graph import NodeFunction, SymbolNode

_NO_EFFECT = ("num_args", "is_int", "ctx")  # a graph's arrays belong wherever it runs now
_FAULTS = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


@contextmanager
def naming_in_errors(node: SymbolNode) -> Iterator[None]:
    try:
        yield
    except _FAULTS as error:
        raise as_mxnet_error(ValueError(f"node {node.name!r} ({node.op}): {error}")) from error


def _options(record: Record, given: dict[str, Any]) -> dict[str, Any]:
    if record.takes_text:
        return given
    return {
        k: value for k, value in given.items() if k not in _NO_EFFECT and (value is not None or record.keeps_none(k))
    }


def function_for(node: SymbolNode, **overrides: Any) -> NodeFunction:
    """It gives the list of the node's outputs."""
    function: NodeFunction
    if (record := node.record) is not None:
        options = _options(record, node.options | overrides)

        function = lambda inputs: record.function(*inputs, **options)  # noqa: E731
    elif node.is_own:
        function = calls.function_for(node)
    else:
        raise not_supported(f"the operator {node.op!r}, of node {node.name!r}")
    return lambda inputs: [x for x in trees.flatten(function(inputs), trees.is_opaque)[0] if isinstance(x, Array)]
