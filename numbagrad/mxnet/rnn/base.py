"""What all cells share: their variables, their first states, and unrolling."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from numbagrad import ops
from numbagrad.mxnet import symbol
from numbagrad.mxnet.checkpoints import Arrays
from numbagrad.mxnet.dialects import ND, plain

sym: Any = symbol  # whose operators are generated
Step = tuple[Any, list[Any]]  # the output, or the outputs of all steps, and the states


def as_sequence(length: int, inputs: Any, layout: str, is_merged: bool | None) -> Any:
    """One symbol with an axis for time, or a list with a symbol for each step, or with None as it is."""
    axis = layout.index("T")
    if isinstance(inputs, sym.Symbol):
        if is_merged is None or is_merged:
            return inputs
        if len(inputs.list_outputs()) != 1:
            raise ValueError("unroll takes one symbol or a list of them, not a group")
        return list(sym.split(inputs, axis=axis, num_outputs=length, squeeze_axis=True))
    if inputs is None or (length is not None and len(inputs) != length):
        raise ValueError(f"unroll needs inputs for {length} steps, got {inputs and len(inputs)}")
    return sym.Concat(*[sym.expand_dims(x, axis=axis) for x in inputs], dim=axis) if is_merged else inputs


class RNNParams:
    """Variables by name. Cells that are given the same one share their weights."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self._params: dict[str, Any] = {}

    def get(self, name: str, **kwargs: Any) -> Any:
        if (name := self._prefix + name) not in self._params:
            self._params[name] = sym.Variable(name, **kwargs)
        return self._params[name]

    def _lend_to(self, other: RNNParams) -> None:
        other._borrow(self._params)

    def _borrow(self, variables: Mapping[str, Any]) -> None:
        self._params.update(variables)


class BaseRNNCell:
    """A subclass defines `state_info`, and `__call__` for one step."""

    _num_hidden: int
    _cells: Sequence[BaseRNNCell] = ()

    def __init__(self, prefix: str = "", params: RNNParams | None = None) -> None:
        self._prefix, self._params, self._own_params = prefix, params or RNNParams(prefix), params is None
        self._modified = False
        self.reset()

    def reset(self) -> None:
        """Count steps and states from the start again, for another graph."""
        self._init_counter = self._counter = -1
        for cell in self._cells:
            cell.reset()

    def __call__(self, inputs: Any, states: Sequence[Any]) -> Step:
        raise NotImplementedError(f"a {type(self).__name__} cannot take a single step; call unroll")

    @property
    def params(self) -> RNNParams:
        self._own_params = False
        return self._params

    @property
    def state_info(self) -> list[Any]:
        """For each state, the keywords that make it. The batch size is 0."""
        raise NotImplementedError(f"{type(self).__name__} must define state_info")

    @property
    def state_shape(self) -> list[Any]:
        return [info["shape"] for info in self.state_info]

    @property
    def _gate_names(self) -> Sequence[str]:
        return ()

    def _check_unmodified(self) -> None:
        if self._modified:
            raise ValueError("this cell is inside a modifier, such as ZoneoutCell; use that in its place")

    def begin_state(self, func: Any = None, **kwargs: Any) -> list[Any]:
        """Zeros, or what `func` makes, such as `sym.Variable`."""
        self._check_unmodified()
        states = []
        for info in self.state_info:
            self._init_counter += 1
            name = f"{self._prefix}begin_state_{self._init_counter}"
            states.append((func or sym.zeros)(name=name, **(kwargs | (info or {}))))
        return states

    def _names_by_gate(self) -> Iterator[tuple[str, list[str]]]:
        for source, kind in itertools.product(("i2h", "h2h"), ("weight", "bias")) if self._gate_names else ():
            whole, *parts = (f"{self._prefix}{source}{gate}_{kind}" for gate in ("", *self._gate_names))
            yield whole, parts

    def unpack_weights(self, args: Mapping[str, Any]) -> Arrays:
        """With an array for each gate, which fused and other cells have in common."""
        arrays = dict(args)
        for whole, parts in self._names_by_gate():
            arrays |= zip(
                parts, ND.wrap([*map(ops.copy, ops.split(plain(arrays.pop(whole)), len(parts)))]), strict=True
            )
        return arrays

    def pack_weights(self, args: Mapping[str, Any]) -> Arrays:
        """The reverse of `unpack_weights`."""
        arrays = dict(args)
        for whole, parts in self._names_by_gate():
            arrays[whole] = ND.wrap(ops.concat([plain(arrays.pop(name)) for name in parts]))
        return arrays

    def unroll(
        self, length: int, inputs: Any, begin_state: Any = None, layout: str = "NTC", merge_outputs: bool | None = None
    ) -> Step:
        """The outputs are one symbol or a list, as `merge_outputs` says; with None, whichever is less work."""
        self.reset()
        steps, outputs = as_sequence(length, inputs, layout, False), []
        states = self.begin_state() if begin_state is None else begin_state
        for x in steps:
            output, states = self(x, states)
            outputs.append(output)
        return as_sequence(length, outputs, layout, merge_outputs), states

    def _get_activation(self, inputs: Any, activation: Any, **kwargs: Any) -> Any:
        if isinstance(activation, str):
            return sym.Activation(inputs, act_type=activation, **kwargs)
        return activation(inputs, **kwargs)
