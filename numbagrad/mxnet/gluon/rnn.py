"""`mxnet.gluon.rnn`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numbagrad.gluon import rnn as native
from numbagrad.gluon.rnn import sequences
from numbagrad.mxnet import dialects, symbol
from numbagrad.mxnet.gluon.adapting import Adapted, Composite, HybridComposite, adapt
from numbagrad.mxnet.gluon.block import Block, HybridBlock, has_symbols
from numbagrad.mxnet.gluon.operator_forms import BETWEEN_STEPS, open_size
from numbagrad.mxnet.gluon.parameter import tensor_types
from numbagrad.mxnet.gluon.rnn_parameters import VersionedParameters
from numbagrad.mxnet.symbol.symbol import Symbol

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "BidirectionalCell",
    "DropoutCell",
    "GRUCell",
    "HybridRecurrentCell",
    "HybridSequentialRNNCell",
    "LSTMCell",
    "LSTMPCell",
    "ModifierCell",
    "RNNCell",
    "RecurrentCell",
    "ResidualCell",
    "SequentialRNNCell",
    "VariationalDropoutCell",
    "ZoneoutCell",
]

# As functions of the dialects, what cells do between steps can be exported.
_OPERATORS = {
    (dialect, getattr(sequences, name)): dialect.namespace(f"{prefix}.cells")(getattr(sequences, name))
    for prefix, dialect in (("nd", dialects.ND), ("np", dialects.NP))
    for name in sequences.__all__
}


class _DialectCell:
    def _compute(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        if has_symbols(arguments):
            return dialects.dialect_of(arguments).symbol._of(BETWEEN_STEPS[function](*arguments, **options))
        return _OPERATORS[dialects.dialect_of(arguments), function](*arguments, **options)


class RecurrentCell(_DialectCell, Block, native.RecurrentCell):
    """One step of a recurrent network. Define `state_info`, and `forward(inputs, states)` to give both anew."""

    # Subclasses read these: the first to guard `begin_state`, the others to name their operators.
    _modified = False
    _counter = _init_counter = -1

    def reset(self) -> None:
        super().reset()
        self._counter = self._init_counter = -1

    def begin_state(self, batch_size: int = 0, func: Callable[..., Any] | None = None, **options: Any) -> Any:
        """A `func` of `sym` also gets a name for each state."""
        if func is None or not getattr(func, "__module__", "").startswith(symbol.__name__):
            return super().begin_state(batch_size, func, **options)

        def named(**described: Any) -> Any:
            self._init_counter += 1
            return func(name=f"{self.prefix}begin_state_{self._init_counter}", **described)

        return super().begin_state(batch_size, named, **options)

    def _is_merged(self, steps: Any) -> bool:
        return isinstance(steps, tensor_types)

    def _as_list(self, steps: Any, axis: int, count: int | None) -> list[Any]:
        if not isinstance(steps, Symbol):
            return super()._as_list(steps, axis, count)
        return list(type(steps)._of(symbol.op.split(steps, count, axis, squeeze_axis=True)))

    def _zero_states(self, step: Any) -> list[Any]:
        if not isinstance(step, Symbol):
            return super()._zero_states(step)
        return [type(step)._of(each) for each in self.begin_state(open_size(), symbol.zeros)]

    def _get_activation(self, F: Any, inputs: Any, activation: Any, **options: Any) -> Any:
        return F.Activation(inputs, act_type=activation) if isinstance(activation, str) else activation(inputs)


class HybridRecurrentCell(RecurrentCell, HybridBlock, native.HybridRecurrentCell):
    """A RecurrentCell whose step `hybridize()` compiles. It may define `hybrid_forward` instead."""


RNNCell = adapt(native.RNNCell, Adapted, HybridRecurrentCell, alias="rnn")
LSTMCell = adapt(native.LSTMCell, Adapted, HybridRecurrentCell, alias="lstm")
GRUCell = adapt(native.GRUCell, Adapted, HybridRecurrentCell, alias="gru")
LSTMPCell = adapt(native.LSTMPCell, Adapted, HybridRecurrentCell, alias="lstmp")


class SequentialRNNCell(Composite, RecurrentCell, native.SequentialRNNCell):
    """A stack of cells, each of which takes the output of the one before."""


class HybridSequentialRNNCell(HybridComposite, HybridRecurrentCell, native.HybridSequentialRNNCell):
    """A SequentialRNNCell whose step `hybridize()` compiles as a whole."""


class BidirectionalCell(HybridComposite, HybridRecurrentCell, native.BidirectionalCell):
    """Unrolls `l_cell` forwards and `r_cell` backwards, and joins their outputs."""

    _output_prefix = "bi_"  # which older pickles lack

    def __init__(self, l_cell: RecurrentCell, r_cell: RecurrentCell, output_prefix: str = "bi_") -> None:
        super().__init__(l_cell, r_cell, output_prefix, prefix="")
        self._output_prefix = output_prefix

    def _compute(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        if function is sequences.join and has_symbols(arguments):
            self._counter += 1
            options["name"] = f"{self._output_prefix}t{self._counter}"
        return super()._compute(function, *arguments, **options)


class DropoutCell(HybridComposite, HybridRecurrentCell, native.DropoutCell):
    """Dropout as a cell without states."""

    def _alias(self) -> str:
        return "dropout"


class ModifierCell(HybridComposite, HybridRecurrentCell, native.ModifierCell):
    """Changes what `base_cell` does, and has its states and parameters."""

    def __init__(self, base_cell: RecurrentCell, *arguments: Any, **options: Any) -> None:
        super().__init__(base_cell, *arguments, prefix=getattr(base_cell, "prefix", "") + self._alias(), **options)

    @property
    def params(self) -> Any:
        return self.base_cell.params


class ResidualCell(ModifierCell, native.ResidualCell):
    """Adds the input to the output."""


class ZoneoutCell(ModifierCell, native.ZoneoutCell):
    """In training, elements of the output and of the states keep their last values at random."""

    def _alias(self) -> str:
        return "zoneout"


class VariationalDropoutCell(ModifierCell, native.VariationalDropoutCell):
    """Dropout with the same masks at each step until `reset()`."""

    def _alias(self) -> str:
        return "vardrop"


RNN = adapt(native.RNN, _DialectCell, VersionedParameters)
LSTM = adapt(native.LSTM, _DialectCell, VersionedParameters)
GRU = adapt(native.GRU, _DialectCell, VersionedParameters)
