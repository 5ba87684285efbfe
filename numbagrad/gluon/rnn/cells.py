"""The cells that have weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from numbagrad import nn
from numbagrad.core.arrays import Array
from numbagrad.gluon import functional
from numbagrad.gluon.nn.settings import describe, known, positive
from numbagrad.gluon.rnn import recurrence
from numbagrad.gluon.rnn.base import HybridRecurrentCell, States
from numbagrad.gluon.rnn.recurrence import ActivationFunction

__all__ = ["GRUCell", "LSTMCell", "LSTMPCell", "RNNCell"]


def _activation_function(activation: str | ActivationFunction) -> ActivationFunction:
    return activation if callable(activation) else functional.activation(activation)


class _WeightedCell(HybridRecurrentCell):
    _mode: ClassVar[str]
    _projection_size: int | None = None

    def __init__(
        self,
        hidden_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        activation: str | ActivationFunction = "tanh",
        recurrent_activation: str | ActivationFunction = "sigmoid",
    ) -> None:
        """An activation is a name, a block or a function. `recurrent_activation` is that of the gates."""
        super().__init__()
        self._hidden_size = positive(hidden_size, "hidden_size")
        self._activation, self._recurrent_activation = activation, recurrent_activation
        self._activations()
        self._stack = recurrence.RNNArchitecture(self._mode, hidden_size, projection_size=self._projection_size)
        (shapes,) = self._stack.weight_shapes(input_size)
        self.i2h_weight = self._parameter("i2h_weight", shape=shapes["i2h_weight"], init=i2h_weight_initializer)
        self.h2h_weight = self._parameter("h2h_weight", shape=shapes["h2h_weight"], init=h2h_weight_initializer)
        self._declare_projection()
        self.i2h_bias = self._parameter("i2h_bias", shape=shapes["i2h_bias"], init=i2h_bias_initializer)
        self.h2h_bias = self._parameter("h2h_bias", shape=shapes["h2h_bias"], init=h2h_bias_initializer)

    def _declare_projection(self) -> None:
        """Here, so that `hybrid_forward` gets the parameters in MXNet's order."""

    def _activations(self) -> tuple[ActivationFunction, ActivationFunction]:
        return _activation_function(self._activation), _activation_function(self._recurrent_activation)

    def state_info(self, batch_size: int = 0) -> list[dict[str, Any]]:
        return [{"shape": shape[1:], "__layout__": "NC"} for shape in self._stack.state_shapes(batch_size)]

    def infer_shape(self, inputs: Array, *_: Any) -> None:
        self.i2h_weight.shape = 0, functional.flatten(inputs).shape[1]

    def forward(self, inputs: Array, states: Sequence[Array]) -> tuple[Array, States]:
        x = functional.flatten(inputs)
        wanted = [shape[1:] for shape in self._stack.state_shapes(x.shape[0])]
        if isinstance(states, Array) or [state.shape for state in states] != wanted:
            got = "an array" if isinstance(states, Array) else [state.shape for state in states]
            raise ValueError(f"{type(self).__name__}: the states must be a list with shapes {wanted}, got {got}")
        from_input = nn.linear(x, self.i2h_weight._on_device_of(x), self.i2h_bias._on_device_of(x))
        from_state = nn.linear(states[0], self.h2h_weight._on_device_of(x), self.h2h_bias._on_device_of(x))
        stepped = self._step(from_input, from_state, states)
        return stepped[0], stepped

    def _step(self, from_input: Array, from_state: Array, states: Sequence[Array]) -> States:
        step = recurrence.gru_step if self._mode == "gru" else recurrence.lstm_step
        return step(from_input, from_state, states, *self._activations())

    def _settings(self) -> str:
        sizes = f"{known(self.i2h_weight.shape[1])} -> {self._hidden_size}"
        return describe(sizes, self._activation, projection_size=self._projection_size)


class RNNCell(_WeightedCell):
    """Elman's cell: the activation of a linear map of the input and the state."""

    _mode = "rnn_tanh"

    def __init__(
        self,
        hidden_size: int,
        activation: str | ActivationFunction = "tanh",
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
    ) -> None:
        initializers = i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer
        super().__init__(hidden_size, *initializers, input_size, activation)

    def _step(self, from_input: Array, from_state: Array, states: Sequence[Array]) -> States:
        return recurrence.plain_step(from_input, from_state, states, _activation_function(self._activation))


class LSTMCell(_WeightedCell):
    """Long short-term memory. Its gates are input, forget, cell and output, and its states the output and the cell."""

    _mode = "lstm"


class GRUCell(_WeightedCell):
    """A gated recurrent unit. Its gates are reset, update and new, and it resets after the state's linear map."""

    _mode = "gru"


class LSTMPCell(_WeightedCell):
    """An LSTM whose output is projected to `projection_size` by `h2r_weight`."""

    _mode = "lstm"

    def __init__(
        self,
        hidden_size: int,
        projection_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        h2r_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
    ) -> None:
        self._projection_size = positive(projection_size, "projection_size")
        self._h2r_initializer = h2r_weight_initializer
        initializers = i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer
        super().__init__(hidden_size, *initializers, input_size)

    def _declare_projection(self) -> None:
        shape = self._projection_size, self._hidden_size
        self.h2r_weight = self._parameter("h2r_weight", shape=shape, init=self._h2r_initializer)

    def _step(self, from_input: Array, from_state: Array, states: Sequence[Array]) -> States:
        hidden, memory = super()._step(from_input, from_state, states)
        return [nn.linear(hidden, self.h2r_weight._on_device_of(hidden)), memory]
