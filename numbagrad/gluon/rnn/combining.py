"""Cells that have no weights of their own: they stack, pair or modify others."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from numbagrad.core.arrays import Array
from numbagrad.gluon.nn.containers import BlockList
from numbagrad.gluon.nn.settings import as_rate
from numbagrad.gluon.rnn import sequences
from numbagrad.gluon.rnn.base import HybridRecurrentCell, RecurrentCell, States, TimeSteps, time_axis
from numbagrad.graph.state import State

__all__ = [
    "BidirectionalCell",
    "DropoutCell",
    "HybridSequentialRNNCell",
    "ModifierCell",
    "ResidualCell",
    "SequentialRNNCell",
    "VariationalDropoutCell",
    "ZoneoutCell",
]


class _CellGroup(RecurrentCell):
    """Its states are those of its cells, one after the other."""

    def _cells(self) -> list[RecurrentCell]:
        return [child for child in self._children.values() if isinstance(child, RecurrentCell)]

    def state_info(self, batch_size: int = 0) -> list[dict[str, Any]]:
        return [info for cell in self._cells() for info in cell.state_info(batch_size)]

    def begin_state(self, batch_size: int = 0, func: Callable[..., Array] | None = None, **options: Any) -> States:
        options |= {"batch_size": batch_size} | ({} if func is None else {"func": func})
        return [state for cell in self._cells() for state in cell.begin_state(**options)]

    def _states_by_cell(self, states: Sequence[Array]) -> list[tuple[RecurrentCell, States]]:
        counts = [len(cell.state_info()) for cell in self._cells()]
        if len(states) != sum(counts):
            raise ValueError(f"{type(self).__name__}: needs {sum(counts)} states, got {len(states)}")
        remaining = iter(states)
        return list(zip(self._cells(), [[next(remaining) for _ in range(count)] for count in counts], strict=True))


class SequentialRNNCell(_CellGroup, BlockList):
    """A stack of cells, each of which takes the output of the one before."""

    def add(self, *blocks: Any) -> None:
        """Put these cells on top of the stack."""
        if others := [type(block).__name__ for block in blocks if not isinstance(block, RecurrentCell)]:
            raise TypeError(f"{type(self).__name__} stacks recurrent cells, not {', '.join(others)}")
        super().add(*blocks)

    def forward(self, inputs: Array, states: Sequence[Array]) -> tuple[Array, States]:
        stepped = []
        for cell, own in self._states_by_cell(states):
            inputs, own = cell(inputs, own)
            stepped += own
        return inputs, stepped

    def unroll(
        self,
        length: int | None,
        inputs: TimeSteps,
        begin_state: States | None = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Array | None = None,
    ) -> tuple[Any, States]:
        """Unroll each cell over the whole sequence in turn, so that they may be bidirectional."""
        pairs = [(cell, None) for cell in self._cells()] if begin_state is None else self._states_by_cell(begin_state)
        last = []
        for number, (cell, first) in enumerate(pairs, 1):
            merges = merge_outputs if number == len(pairs) else None
            inputs, own = cell.unroll(length, inputs, first, layout, merges, valid_length)
            last += own
        return inputs, last


class HybridSequentialRNNCell(SequentialRNNCell, HybridRecurrentCell):
    """A SequentialRNNCell whose step `hybridize()` compiles as a whole."""


class BidirectionalCell(_CellGroup, HybridRecurrentCell):
    """Unrolls `l_cell` forwards and `r_cell` backwards, and joins their outputs. `output_prefix` changes nothing."""

    def __init__(self, l_cell: RecurrentCell, r_cell: RecurrentCell, output_prefix: str = "bi_") -> None:
        super().__init__()
        self.l_cell, self.r_cell = l_cell, r_cell

    def forward(self, inputs: Array, states: Sequence[Array]) -> tuple[Array, States]:
        raise NotImplementedError("a BidirectionalCell needs the whole sequence, so it has no step; call unroll")

    def _unroll(
        self, steps: list[Array], states: States, layout: str, lengths: Array | None
    ) -> tuple[TimeSteps, States]:
        def backwards(items: list[Array]) -> list[Array]:
            if lengths is None:
                return items[::-1]
            turned = self._compute(sequences.sequence_reverse, self._as_array(items, 0), lengths)
            return self._as_list(turned, 0, len(items))

        (_, left_states), (_, right_states) = self._states_by_cell(states)
        left, left_states = self.l_cell.unroll(len(steps), steps, left_states, layout, False, lengths)
        right, right_states = self.r_cell.unroll(len(steps), backwards(steps), right_states, layout, False, lengths)
        pairs = zip(left, backwards(right), strict=True)
        return [self._compute(sequences.join, *pair) for pair in pairs], [*left_states, *right_states]


class DropoutCell(HybridRecurrentCell):
    """Dropout as a cell without states. `axes` share one mask, and in `unroll` of one array are that array's."""

    def __init__(self, rate: float, axes: Sequence[int] = ()) -> None:
        super().__init__()
        self._rate, self._axes = as_rate(rate, "rate"), tuple(axes)

    def state_info(self, batch_size: int = 0) -> list[dict[str, Any]]:
        return []

    def forward(self, inputs: Array, states: States) -> tuple[Array, States]:
        return self._compute(sequences.dropout, inputs, self._rate, self._axes), states

    def unroll(
        self,
        length: int | None,
        inputs: TimeSteps,
        begin_state: States | None = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Array | None = None,
    ) -> tuple[Any, States]:
        if self._is_merged(inputs) if merge_outputs is None else merge_outputs:
            return self(self._as_array(inputs, time_axis(layout)), [])
        return super().unroll(length, inputs, begin_state, layout, merge_outputs)

    def _settings(self) -> str:
        return f"rate={self._rate}, axes={self._axes}"


class ModifierCell(_CellGroup, HybridRecurrentCell):
    """Changes what `base_cell` does, and has its states. Define `forward`."""

    def __init__(self, base_cell: RecurrentCell) -> None:
        super().__init__()
        if not isinstance(base_cell, RecurrentCell):
            raise TypeError(f"base_cell must be a recurrent cell, got {type(base_cell).__name__}")
        self.base_cell = base_cell

    def _cells(self) -> list[RecurrentCell]:
        return [self.base_cell]


class ResidualCell(ModifierCell):
    """Adds the input to the output."""

    def forward(self, inputs: Array, states: States) -> tuple[Array, States]:
        output, states = self.base_cell(inputs, states)
        return output + inputs, states

    def _unroll(
        self, steps: list[Array], states: States, layout: str, lengths: Array | None
    ) -> tuple[TimeSteps, States]:
        outputs, states = self.base_cell.unroll(len(steps), steps, states, layout, False, lengths)
        return [output + step for output, step in zip(outputs, steps, strict=True)], states


class _CellWithMemory(ModifierCell):
    """It keeps arrays from step to step, besides its states."""

    def __init__(self, base_cell: RecurrentCell) -> None:
        super().__init__(base_cell)
        self._memory = State()

    def reset(self) -> None:
        super().reset()
        self._memory.reset()


class ZoneoutCell(_CellWithMemory):
    """In training, each element of the output and of the states keeps its last value with these probabilities."""

    def __init__(self, base_cell: RecurrentCell, zoneout_outputs: float = 0.0, zoneout_states: float = 0.0) -> None:
        if isinstance(base_cell, BidirectionalCell):
            raise TypeError("a BidirectionalCell has no step to apply zoneout to; apply it to the cells within")
        super().__init__(base_cell)
        self.zoneout_outputs = as_rate(zoneout_outputs, "zoneout_outputs")
        self.zoneout_states = as_rate(zoneout_states, "zoneout_states")

    def forward(self, inputs: Array, states: States) -> tuple[Array, States]:
        output, stepped = self.base_cell(inputs, states)
        if self.zoneout_outputs:
            output = self._compute(sequences.zoneout, output, self._memory.get("output"), self.zoneout_outputs)
            self._memory.set("output", output)
        if self.zoneout_states:
            pairs = zip(stepped, states, strict=True)
            stepped = [self._compute(sequences.zoneout, *pair, self.zoneout_states) for pair in pairs]
        return output, stepped


class VariationalDropoutCell(_CellWithMemory):
    """Dropout of the input, the first state and the output, with the same masks at each step until `reset()`."""

    def __init__(
        self, base_cell: RecurrentCell, drop_inputs: float = 0.0, drop_states: float = 0.0, drop_outputs: float = 0.0
    ) -> None:
        if drop_states and isinstance(base_cell, BidirectionalCell):
            raise TypeError("a BidirectionalCell has no step to apply drop_states to; apply it to the cells within")
        super().__init__(base_cell)
        self.drop_inputs = as_rate(drop_inputs, "drop_inputs")
        self.drop_states = as_rate(drop_states, "drop_states")
        self.drop_outputs = as_rate(drop_outputs, "drop_outputs")

    def _dropped(self, x: Array, role: str, rate: float) -> Array:
        if not rate:
            return x
        if (mask := self._memory.get(role)) is None:
            self._memory.set(role, mask := self._compute(sequences.variational_mask, x, rate))
        return x * mask

    def forward(self, inputs: Array, states: States) -> tuple[Array, States]:
        states = [*[self._dropped(first, "state", self.drop_states) for first in states[:1]], *states[1:]]
        output, states = self.base_cell(self._dropped(inputs, "input", self.drop_inputs), states)
        return self._dropped(output, "output", self.drop_outputs), states

    def _unroll(
        self, steps: list[Array], states: States, layout: str, lengths: Array | None
    ) -> tuple[TimeSteps, States]:
        if self.drop_states:
            return super()._unroll(steps, states, layout, lengths)
        steps = [self._dropped(step, "input", self.drop_inputs) for step in steps]
        outputs, states = self.base_cell.unroll(len(steps), steps, states, layout, False, lengths)
        outputs = [self._dropped(output, "output", self.drop_outputs) for output in outputs]
        return self._as_array(outputs, time_axis(layout)), states
