"""What all cells share: first states, and unrolling over a sequence."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from numbagrad.core.arrays import Array
from numbagrad.gluon.block import Block, HybridBlock
from numbagrad.gluon.rnn import sequences

__all__ = ["HybridRecurrentCell", "RecurrentCell"]

TimeSteps = Array | Sequence[Array]  # one array with an axis for time, or an array for each step
States = list[Array]


def time_axis(layout: str) -> int:
    if layout[:2] not in ("NT", "TN"):
        raise ValueError(f"the layout must be 'NTC' or 'TNC', got {layout!r}")
    return layout.index("T")


class Stateful(Block):
    """A block that is called with a list of states."""

    def state_info(self, batch_size: int = 0) -> list[dict[str, Any]]:
        """For each state a dict with its "shape"."""
        raise NotImplementedError(f"{type(self).__name__} must define state_info")

    def begin_state(self, batch_size: int = 0, func: Callable[..., Array] | None = None, **options: Any) -> States:
        """First states from `func(shape=..., **options)`; by default zeros, in the dtype of the parameters."""
        if func is None and "ctx" in options:
            options["device"] = options.pop("ctx")
        dtype = next(({"dtype": str(each._dtype)} for each in self._by_path().values()), {})
        wanted = [dtype | (info or {}) | options for info in self.state_info(batch_size)]
        for each in wanted:
            each.pop("__layout__", None)
        return [func(**each) if func else self._compute(sequences.zeros, **each) for each in wanted]

    def _compute(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """Call a function of `sequences`."""
        return function(*arguments, **options)


class RecurrentCell(Stateful):
    """One step of a recurrent network. Define `state_info`, and `forward(inputs, states)` to give both anew."""

    def reset(self) -> None:
        """Forget what was kept of the last sequence."""
        for child in self._children.values():
            if isinstance(child, RecurrentCell):
                child.reset()

    def unroll(
        self,
        length: int | None,
        inputs: TimeSteps,
        begin_state: States | None = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Array | None = None,
    ) -> tuple[Any, States]:
        """Step through `inputs`, and give the outputs and the last states.

        The outputs are one array in `layout` if `merge_outputs`, else a list; by default an array only
        with `valid_length`. That gives each sequence's length: its later outputs are 0, and its
        last states are those at that length.
        """
        self.reset()
        axis = time_axis(layout)
        steps = self._as_list(inputs, axis, length)
        if not (count := len(steps)) or length not in (None, count):
            raise ValueError(f"unroll: needs `length` steps, and at least one; length is {length}, but got {count}")
        states = self._zero_states(steps[0]) if begin_state is None else list(begin_state)
        outputs, states = self._unroll(steps, states, layout, valid_length)
        if valid_length is not None:
            outputs = self._compute(sequences.sequence_mask, self._as_array(outputs, axis), valid_length, 0, axis)
        is_merged = self._is_merged(outputs) if merge_outputs is None else merge_outputs
        return self._as_array(outputs, axis) if is_merged else self._as_list(outputs, axis, count), states

    def _unroll(
        self, steps: list[Array], states: States, layout: str, lengths: Array | None
    ) -> tuple[TimeSteps, States]:
        """The outputs, not yet masked, and the last states."""
        outputs, all_states = [], []
        for step in steps:
            output, states = self(step, states)
            outputs.append(output)
            all_states.append(states)
        if lengths is not None:
            by_state = [self._as_array(each, 0) for each in zip(*all_states, strict=True)]
            states = [self._compute(sequences.sequence_last, each, lengths) for each in by_state]
        return outputs, states

    def _zero_states(self, step: Array) -> States:
        """First states to go with this step."""

        def zeros(shape: tuple[int, ...], **_: Any) -> Array:
            return self._compute(sequences.zero_state, step, (-1, *shape[1:]) if shape[0] == len(step) else shape)

        return self.begin_state(batch_size=len(step), func=zeros)

    def _is_merged(self, steps: TimeSteps) -> bool:
        """Whether the steps are one array."""
        return isinstance(steps, Array)

    def _as_list(self, steps: TimeSteps, axis: int, count: int | None) -> list[Array]:
        """An array for each step. `count` is their number, for a dialect whose arrays do not know it."""
        return self._compute(sequences.split, steps, axis) if self._is_merged(steps) else list(steps)

    def _as_array(self, steps: Any, axis: int) -> Array:
        return steps if self._is_merged(steps) else self._compute(sequences.merge, list(steps), axis)


class HybridRecurrentCell(RecurrentCell, HybridBlock):
    """A RecurrentCell whose step `hybridize()` compiles."""
