"""The arithmetic of recurrent networks, as functions of plain arrays.

A step takes the linear maps of the input and of the first state, and the states. It gives the next
states, of which the first is also the output.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numbagrad import nn, ops
from numbagrad.base.layout import Shape
from numbagrad.core.arrays import Array
from numbagrad.gluon.functional import as_indices
from numbagrad.transforms.loops import recur

__all__ = ["GATES", "Clip", "RNNArchitecture", "Weights", "gru_step", "lstm_step", "plain_step"]

ActivationFunction = Callable[[Array], Array]
CellFunction = Callable[[Array, Array, Sequence[Array]], list[Array]]

GATES = {"rnn_relu": 1, "rnn_tanh": 1, "lstm": 4, "gru": 3}


class Weights(NamedTuple):
    """Of one layer in one direction. Only an LSTM with a projection has `h2r_weight`."""

    i2h_weight: Array
    h2h_weight: Array
    i2h_bias: Array
    h2h_bias: Array
    h2r_weight: Array | None = None


class Clip(NamedTuple):
    """Bounds for an LSTM's cell state. With `nan`, a NaN becomes the lower one."""

    low: float | None = None
    high: float | None = None
    nan: bool = False

    def apply(self, x: Array) -> Array:
        if self.low is None and self.high is None:
            return x
        return ops.clip(ops.where(ops.isnan(x), -math.inf, x) if self.nan else x, self.low, self.high)


def plain_step(
    from_input: Array, from_state: Array, states: Sequence[Array], activation: ActivationFunction = ops.tanh
) -> list[Array]:
    return [activation(from_input + from_state)]


def lstm_step(
    from_input: Array,
    from_state: Array,
    states: Sequence[Array],
    activation: ActivationFunction = ops.tanh,
    gate: ActivationFunction = nn.sigmoid,
    clip: ActivationFunction | None = None,
) -> list[Array]:
    input_gate, forget_gate, candidate, output_gate = ops.split(from_input + from_state, 4, -1)
    memory = gate(forget_gate) * states[1] + gate(input_gate) * activation(candidate)
    memory = memory if clip is None else clip(memory)
    return [gate(output_gate) * activation(memory), memory]


def gru_step(
    from_input: Array,
    from_state: Array,
    states: Sequence[Array],
    activation: ActivationFunction = ops.tanh,
    gate: ActivationFunction = nn.sigmoid,
) -> list[Array]:
    reset, update, new = zip(ops.split(from_input, 3, -1), ops.split(from_state, 3, -1), strict=True)
    candidate = activation(new[0] + gate(reset[0] + reset[1]) * new[1])
    return [candidate + gate(update[0] + update[1]) * (states[0] - candidate)]


class RNNArchitecture(NamedTuple):
    """The architecture of a fused network. Its weights are listed by layer, and within a layer by direction."""

    mode: str
    hidden_size: int
    num_layers: int = 1
    bidirectional: bool = False
    projection_size: int | None = None
    dropout: float = 0.0
    clip: Clip = Clip()

    @property
    def directions(self) -> int:
        return 2 if self.bidirectional else 1

    @property
    def output_size(self) -> int:
        """Of one direction."""
        return self.projection_size or self.hidden_size

    def state_shapes(self, batch_size: int) -> list[Shape]:
        sizes = [self.output_size, self.hidden_size] if self.mode == "lstm" else [self.hidden_size]
        return [(self.num_layers * self.directions, batch_size, size) for size in sizes]

    def weight_shapes(self, input_size: int) -> list[dict[str, Shape]]:
        """For each layer and direction, by the fields of Weights."""
        if self.mode not in GATES:
            raise ValueError(f"the mode must be one of {', '.join(GATES)}; got {self.mode!r}")
        if self.projection_size and self.mode != "lstm":
            raise ValueError(f"only an LSTM can have a projection_size, and the mode is {self.mode!r}")
        rows = GATES[self.mode] * self.hidden_size
        rest: dict[str, Shape] = {"h2h_weight": (rows, self.output_size), "i2h_bias": (rows,), "h2h_bias": (rows,)}
        if self.projection_size:
            rest["h2r_weight"] = (self.projection_size, self.hidden_size)
        widths = [input_size, *[self.directions * self.output_size] * (self.num_layers - 1)]
        return [{"i2h_weight": (rows, width), **rest} for width in widths for _ in range(self.directions)]

    # MXNet's flat vector has all the weights, and then all the biases.

    def _flat_order(self, input_size: int) -> list[tuple[int, str, Shape]]:
        shapes = self.weight_shapes(input_size)
        entries = [(index, name, shape) for index, each in enumerate(shapes) for name, shape in each.items()]
        return sorted(entries, key=lambda entry: entry[1].endswith("bias"))

    def flat_size(self, input_size: int) -> int:
        return sum(math.prod(shape) for *_, shape in self._flat_order(input_size))

    def input_size_for(self, flat_size: int) -> int:
        """The reverse of `flat_size`."""
        input_size, rest = divmod(flat_size - self.flat_size(0), self.flat_size(1) - self.flat_size(0))
        if rest or input_size < 1:
            raise ValueError(f"a vector of {flat_size} parameters fits this {self.mode} network for no input size")
        return input_size

    def split(self, flat: Array, input_size: int) -> list[Weights]:
        """Views of a flat vector."""
        if flat.shape != (self.flat_size(input_size),):
            raise ValueError(
                f"this {self.mode} network needs a vector of {self.flat_size(input_size)} parameters "
                f"for inputs of size {input_size}, got shape {flat.shape}"
            )
        parts: list[dict[str, Array]] = [{} for _ in range(self.num_layers * self.directions)]
        start = 0
        for index, name, shape in self._flat_order(input_size):
            parts[index][name] = ops.reshape(flat[start : start + math.prod(shape)], shape)
            start += math.prod(shape)
        return [Weights(**each) for each in parts]

    def join(self, weights: Sequence[Weights]) -> Array:
        """The reverse of `split`."""
        return ops.concat([getattr(weights[index], name) for index, name, _ in self._flat_order(1)], None)

    def run(
        self, x: Array, states: Sequence[Array], weights: Sequence[Weights], lengths: Array | None = None
    ) -> tuple[Array, list[Array]]:
        """The outputs and the last states for `x`, (time, batch, features). Outputs past `lengths` are 0."""
        self._check(x, states, lengths)
        is_running = None
        if lengths is not None:
            is_running = ops.arange(x.shape[0], device=x.device)[:, None, None] < as_indices(lengths)[:, None]
            x = ops.where(is_running, x, 0)  # padding may hold NaN or infinities, which would reach the gradients
        finals = []
        for layer in range(self.num_layers):
            x = nn.dropout(x, self.dropout) if layer and self.dropout else x
            outputs = []
            for direction in range(self.directions):
                index = layer * self.directions + direction
                first = [state[index] for state in states]
                output, last = self._run_direction(x, first, weights[index], is_running, backwards=bool(direction))
                outputs.append(output)
                finals.append(last)
            x = ops.concat(outputs, 2) if self.bidirectional else outputs[0]
        return x, [ops.stack(each) for each in zip(*finals, strict=True)]

    def _check(self, x: Array, states: Sequence[Array], lengths: Array | None) -> None:
        if x.ndim != 3 or not x.shape[0]:
            raise ValueError(f"{self.mode}: the input needs three axes and at least one step, got shape {x.shape}")
        shapes, wanted = [state.shape for state in states], self.state_shapes(x.shape[1])
        if shapes != wanted:
            raise ValueError(f"{self.mode}: the states must have shapes {wanted}, got {shapes}")
        if lengths is not None and lengths.shape != x.shape[1:2]:
            raise ValueError(f"{self.mode}: needs a length for each of {x.shape[1]} sequences, got {lengths.shape}")

    def _step(self) -> CellFunction:
        steps: dict[str, CellFunction] = {
            "rnn_relu": functools.partial(plain_step, activation=nn.relu),
            "rnn_tanh": plain_step,
            "lstm": functools.partial(lstm_step, clip=self.clip.apply),
            "gru": gru_step,
        }
        return steps[self.mode]

    def _run_direction(
        self, x: Array, states: list[Array], weights: Weights, is_running: Array | None, backwards: bool
    ) -> tuple[Array, list[Array]]:
        # Except in a GRU the biases only add up, so the second one need not be in the loop.
        is_gru, step, (length, batch, width) = self.mode == "gru", self._step(), x.shape
        outer_bias = weights.i2h_bias if is_gru else weights.i2h_bias + weights.h2h_bias
        mapped = nn.linear(ops.reshape(x, (length * batch, width)), weights.i2h_weight, outer_bias)
        recurrent = ops.matrix_transpose(weights.h2h_weight)

        def advance(last: list[Array], row: Sequence[Any]) -> tuple[list[Array], Array]:
            (from_input, goes_on), from_state = row, last[0] @ recurrent
            stepped = step(from_input, from_state + weights.h2h_bias if is_gru else from_state, last)
            if weights.h2r_weight is not None:
                stepped[0] = nn.linear(stepped[0], weights.h2r_weight)
            if goes_on is not None:
                stepped = [ops.where(goes_on, *pair) for pair in zip(stepped, last, strict=True)]
            return stepped, stepped[0]

        from_inputs = ops.reshape(mapped, (length, batch, mapped.shape[1]))
        states, output = recur(advance, states, [from_inputs, is_running], backwards)
        return output if is_running is None else ops.where(is_running, output, 0), states
