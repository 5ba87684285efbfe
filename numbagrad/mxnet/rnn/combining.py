"""Cells without weights of their own, most of which run other cells."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from numbagrad.mxnet.checkpoints import Arrays
from numbagrad.mxnet.rnn.base import BaseRNNCell, RNNParams, Step, as_sequence, sym


class _CellGroup(BaseRNNCell):
    """Has the weights and the states of all its cells. With `params`, they find their variables there."""

    def __init__(self, params: RNNParams | None = None) -> None:
        super().__init__("", params)
        self._lends_params = params is not None

    def _adopt(self, cell: BaseRNNCell) -> None:
        if self._lends_params:
            if not cell._own_params:
                raise ValueError(f"give params to a {type(self).__name__} or to its cells, not to both")
            self.params._lend_to(cell.params)
        cell.params._lend_to(self.params)
        self._cells = [*self._cells, cell]

    @property
    def state_info(self) -> list[Any]:
        return [info for cell in self._cells for info in cell.state_info]

    def begin_state(self, func: Any = None, **kwargs: Any) -> list[Any]:
        self._check_unmodified()
        options = kwargs if func is None else {"func": func, **kwargs}
        return [state for cell in self._cells for state in cell.begin_state(**options)]

    def _with_states(self, states: Sequence[Any] | None) -> list[tuple[BaseRNNCell, list[Any]]]:
        remaining = iter(self.begin_state() if states is None else states)
        return [(cell, list(itertools.islice(remaining, len(cell.state_info)))) for cell in self._cells]

    def unpack_weights(self, args: Mapping[str, Any]) -> Arrays:
        return functools.reduce(lambda arrays, cell: cell.unpack_weights(arrays), self._cells, dict(args))

    def pack_weights(self, args: Mapping[str, Any]) -> Arrays:
        return functools.reduce(lambda arrays, cell: cell.pack_weights(arrays), self._cells, dict(args))


class SequentialRNNCell(_CellGroup):
    """A stack of cells."""

    def add(self, cell: BaseRNNCell) -> None:
        self._adopt(cell)

    def __call__(self, inputs: Any, states: Sequence[Any]) -> Step:
        self._counter += 1
        following = []
        for cell, own in self._with_states(states):
            inputs, own = cell(inputs, own)
            following += own
        return inputs, following

    def unroll(
        self, length: int, inputs: Any, begin_state: Any = None, layout: str = "NTC", merge_outputs: bool | None = None
    ) -> Step:
        self.reset()
        last = []
        for number, (cell, own) in enumerate(self._with_states(begin_state), 1):
            is_merged = merge_outputs if number == len(self._cells) else None
            inputs, own = cell.unroll(length, inputs=inputs, begin_state=own, layout=layout, merge_outputs=is_merged)
            last += own
        return inputs, last


class BidirectionalCell(_CellGroup):
    """Joins the outputs of a cell that reads forwards and one that reads backwards. Each gives a list of states."""

    def __init__(
        self, l_cell: BaseRNNCell, r_cell: BaseRNNCell, params: RNNParams | None = None, output_prefix: str = "bi_"
    ) -> None:
        super().__init__(params)
        self._output_prefix = output_prefix
        self._adopt(l_cell)
        self._adopt(r_cell)

    def unroll(
        self, length: int, inputs: Any, begin_state: Any = None, layout: str = "NTC", merge_outputs: bool | None = None
    ) -> Step:
        self.reset()
        steps, prefix = as_sequence(length, inputs, layout, False), self._output_prefix
        (ahead, last), (behind, first) = (
            cell.unroll(length, inputs=steps[::order], begin_state=own, layout=layout, merge_outputs=merge_outputs)
            for order, (cell, own) in zip((1, -1), self._with_states(begin_state), strict=True)
        )
        if isinstance(ahead, sym.Symbol) and isinstance(behind, sym.Symbol):
            return sym.Concat(ahead, sym.reverse(behind, axis=layout.index("T")), dim=2, name=f"{prefix}out"), [
                last,
                first,
            ]
        ahead, behind = (as_sequence(length, each, layout, False) for each in (ahead, behind))
        pairs = enumerate(zip(ahead, behind[::-1], strict=True))
        return [sym.Concat(*pair, dim=1, name=f"{prefix}t{step}") for step, pair in pairs], [last, first]


class DropoutCell(BaseRNNCell):
    def __init__(self, dropout: float, prefix: str = "dropout_", params: RNNParams | None = None) -> None:
        super().__init__(prefix, params)
        self.dropout = dropout

    @property
    def state_info(self) -> list[Any]:
        return []

    def __call__(self, inputs: Any, states: Sequence[Any]) -> Step:
        return sym.Dropout(inputs, p=self.dropout) if self.dropout > 0 else inputs, list(states)

    def unroll(
        self, length: int, inputs: Any, begin_state: Any = None, layout: str = "NTC", merge_outputs: bool | None = None
    ) -> Step:
        inputs = as_sequence(length, inputs, layout, merge_outputs)
        if isinstance(inputs, sym.Symbol):
            return self(inputs, [])
        return super().unroll(length, inputs, begin_state, layout, merge_outputs)


class ModifierCell(BaseRNNCell):
    """Has the weights and the states of `base_cell`, which must no longer be used by itself."""

    def __init__(self, base_cell: BaseRNNCell) -> None:
        super().__init__()
        self.base_cell, base_cell._modified = base_cell, True

    @contextlib.contextmanager
    def _base(self) -> Iterator[BaseRNNCell]:
        self.base_cell._modified = False
        try:
            yield self.base_cell
        finally:
            self.base_cell._modified = True

    @property
    def params(self) -> RNNParams:
        self._own_params = False
        return self.base_cell.params

    @property
    def state_info(self) -> list[Any]:
        return self.base_cell.state_info

    def begin_state(self, func: Any = None, init_sym: Any = None, **kwargs: Any) -> list[Any]:
        self._check_unmodified()
        with self._base() as cell:
            return cell.begin_state(func or init_sym or sym.zeros, **kwargs)

    def unpack_weights(self, args: Mapping[str, Any]) -> Arrays:
        return self.base_cell.unpack_weights(args)

    def pack_weights(self, args: Mapping[str, Any]) -> Arrays:
        return self.base_cell.pack_weights(args)


def _zoned_out(rate: float, new: Any, old: Any) -> Any:
    if not rate:
        return new
    return sym.where(sym.Dropout(sym.ones_like(new), p=rate), new, sym.zeros_like(new) if old is None else old)


class ZoneoutCell(ModifierCell):
    """In training, these fractions of the output and of the states keep their values from the step before."""

    def __init__(self, base_cell: BaseRNNCell, zoneout_outputs: float = 0.0, zoneout_states: float = 0.0) -> None:
        if type(base_cell).__call__ is BaseRNNCell.__call__:
            raise ValueError(f"zoneout needs single steps, which a {type(base_cell).__name__} cannot take")
        super().__init__(base_cell)
        self.zoneout_outputs, self.zoneout_states = zoneout_outputs, zoneout_states

    def reset(self) -> None:
        super().reset()
        self.prev_output = None

    def __call__(self, inputs: Any, states: Sequence[Any]) -> Step:
        output, following = self.base_cell(inputs, states)
        self.prev_output = _zoned_out(self.zoneout_outputs, output, self.prev_output)
        return self.prev_output, [
            _zoned_out(self.zoneout_states, *pair) for pair in zip(following, states, strict=True)
        ]


def _with_residual(output: Any, x: Any) -> Any:
    return sym.elemwise_add(output, x, name=f"{output.name}_plus_residual")


class ResidualCell(ModifierCell):
    """Adds the input to the output."""

    def __call__(self, inputs: Any, states: Sequence[Any]) -> Step:
        output, following = self.base_cell(inputs, states)
        return _with_residual(output, inputs), following

    def unroll(
        self, length: int, inputs: Any, begin_state: Any = None, layout: str = "NTC", merge_outputs: bool | None = None
    ) -> Step:
        self.reset()
        with self._base() as cell:
            outputs, states = cell.unroll(length, inputs, begin_state, layout, merge_outputs)
        inputs = as_sequence(length, inputs, layout, is_merged := isinstance(outputs, sym.Symbol))
        return _with_residual(outputs, inputs) if is_merged else list(map(_with_residual, outputs, inputs)), states
