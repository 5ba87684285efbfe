"""FusedRNNCell: all layers and steps as one `RNN` operator."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from numbagrad import ops
from numbagrad.gluon.rnn.recurrence import RNNArchitecture
from numbagrad.mxnet.checkpoints import Arrays
from numbagrad.mxnet.dialects import ND, plain
from numbagrad.mxnet.initializer import GATE_NAMES, FusedRNN, gate_views
from numbagrad.mxnet.kvstore import copy_into
from numbagrad.mxnet.rnn.base import BaseRNNCell, RNNParams, Step, as_sequence, sym
from numbagrad.mxnet.rnn.cells import GRUCell, LSTMCell, RNNCell
from numbagrad.mxnet.rnn.combining import BidirectionalCell, DropoutCell, SequentialRNNCell


class FusedRNNCell(BaseRNNCell):
    """Its weights are one vector. `unroll` gives the last states only with `get_next_state`."""

    def __init__(
        self,
        num_hidden: int,
        num_layers: int = 1,
        mode: str = "lstm",
        bidirectional: bool = False,
        dropout: float = 0.0,
        get_next_state: bool = False,
        forget_bias: float = 1.0,
        prefix: str | None = None,
        params: RNNParams | None = None,
    ) -> None:
        if mode not in GATE_NAMES:
            raise ValueError(f"the mode must be one of {', '.join(GATE_NAMES)}; got {mode!r}")
        super().__init__(f"{mode}_" if prefix is None else prefix, params)
        self._stack = RNNArchitecture(mode, num_hidden, num_layers, bidirectional, dropout=dropout)
        self._num_hidden, self._get_next_state = num_hidden, get_next_state
        initializer = FusedRNN(None, num_hidden, num_layers, mode, bidirectional, forget_bias)
        self._parameter = self.params.get("parameters", init=initializer)

    @property
    def state_info(self) -> list[Any]:
        return [{"shape": shape, "__layout__": "LNC"} for shape in self._stack.state_shapes(0)]

    def unpack_weights(self, args: Mapping[str, Any]) -> Arrays:
        arrays = dict(args)
        views = gate_views(self._stack, arrays.pop(self._parameter.name), self._prefix)
        return arrays | {name: view.copy() for name, view in views.items()}

    def pack_weights(self, args: Mapping[str, Any]) -> Arrays:
        arrays = dict(args)
        first = plain(arrays[f"{self._prefix}l0_i2h{GATE_NAMES[self._stack.mode][0]}_weight"])
        flat = ops.empty(self._stack.flat_size(first.shape[1]), first.dtype, device=first.device)
        for name, view in gate_views(self._stack, flat, self._prefix).items():
            copy_into(view, arrays.pop(name))
        return arrays | {self._parameter.name: ND.wrap(flat)}

    def unroll(
        self, length: int, inputs: Any, begin_state: Any = None, layout: str = "NTC", merge_outputs: bool | None = None
    ) -> Step:
        if layout.index("T") > 1:
            raise ValueError(f"the layout must be 'NTC' or 'TNC', got {layout!r}")

        def swapped(x: Any) -> Any:
            return sym.swapaxes(x, dim1=0, dim2=1) if layout.index("T") else x

        self.reset()
        stack, x = self._stack, swapped(as_sequence(length, inputs, layout, True))
        states = self.begin_state() if begin_state is None else begin_state
        results = sym.RNN(
            x,
            self._parameter,
            *states[: len(self.state_info)],
            state_size=stack.hidden_size,
            num_layers=stack.num_layers,
            bidirectional=stack.bidirectional,
            p=stack.dropout,
            state_outputs=self._get_next_state,
            mode=stack.mode,
            name=f"{self._prefix}rnn",
        )
        outputs, *last = results
        for state in last:
            state._set_attr(__layout__="LNC")
        return as_sequence(length, swapped(outputs), layout, merge_outputs), last

    def _layer(self, name: str) -> BaseRNNCell:
        mode, prefix = self._stack.mode, f"{self._prefix}{name}_"
        if mode.startswith("rnn_"):
            return RNNCell(self._num_hidden, mode.removeprefix("rnn_"), prefix)
        return (LSTMCell if mode == "lstm" else GRUCell)(self._num_hidden, prefix)

    def unfuse(self) -> SequentialRNNCell:
        """The same network, of cells that can take single steps. Their unpacked weights have the same names."""
        stack, cells = self._stack, SequentialRNNCell()
        for k in range(stack.num_layers):
            if k and stack.dropout > 0:
                cells.add(DropoutCell(stack.dropout, f"{self._prefix}_dropout{k - 1}_"))
            cell = self._layer(f"l{k}")
            if stack.bidirectional:
                cell = BidirectionalCell(cell, self._layer(f"r{k}"), output_prefix=f"{self._prefix}bi_l{k}_")
            cells.add(cell)
        return cells
