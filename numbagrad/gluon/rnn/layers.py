"""Fused recurrent layers. Their parameters are `l0_i2h_weight` and its siblings, with "r" for the reverse direction."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numbagrad import ops
from numbagrad.base.dtypes import DTypeLike
from numbagrad.core.arrays import Array
from numbagrad.gluon.block import HybridBlock
from numbagrad.gluon.nn.settings import as_rate, describe, known, positive
from numbagrad.gluon.rnn.base import Stateful
from numbagrad.gluon.rnn.recurrence import Clip, RNNArchitecture, Weights

__all__ = ["GRU", "LSTM", "RNN"]


class FusedLayer(Stateful, HybridBlock):
    """Called with a sequence it gives the outputs; called with states too, the outputs and the last states."""

    def __init__(
        self,
        stack: RNNArchitecture,
        layout: str,
        input_size: int,
        initializers: Sequence[Any],
        dtype: DTypeLike,
        use_sequence_length: bool,
    ) -> None:
        """`initializers` are in the order of the fields of Weights."""
        super().__init__()
        if layout not in ("TNC", "NTC"):
            raise ValueError(f"the layout must be 'TNC' or 'NTC', got {layout!r}")
        self._hidden_size = positive(stack.hidden_size, "hidden_size")
        self._num_layers = positive(stack.num_layers, "num_layers")
        self._stack = stack._replace(dropout=as_rate(stack.dropout, "dropout"))
        self._layout, self._use_sequence_length = layout, use_sequence_length
        self._declare_parameters(max(input_size, 0), dict(zip(Weights._fields, initializers, strict=False)), dtype)

    def _names_by_field(self) -> list[dict[str, str]]:
        """For each layer and direction, the names of its parameters."""
        prefixes = [f"{side}{layer}_" for layer in range(self._num_layers) for side in "lr"[: self._stack.directions]]
        return [{field: prefix + field for field in self._stack.weight_shapes(0)[0]} for prefix in prefixes]

    def _declare_parameters(self, input_size: int, initializers: dict[str, Any], dtype: DTypeLike) -> None:
        """`initializers` are by the fields of Weights. An `input_size` of 0 is unknown."""
        for names, shapes in zip(self._names_by_field(), self._stack.weight_shapes(input_size), strict=True):
            for field, name in names.items():
                setattr(self, name, self._parameter(name, shape=shapes[field], init=initializers[field], dtype=dtype))

    def _set_input_size(self, input_size: int) -> None:
        """Complete the parameters' shapes."""
        for names in self._names_by_field()[: self._stack.directions]:
            getattr(self, names["i2h_weight"]).shape = 0, input_size

    def _input_size(self) -> int:
        """Not positive while it is unknown."""
        return getattr(self, self._names_by_field()[0]["i2h_weight"]).shape[1]

    def _weights(self, x: Array) -> list[Weights]:
        """For each layer and direction, on the device of `x`."""
        return [
            Weights(**{field: getattr(self, name)._on_device_of(x) for field, name in names.items()})
            for names in self._names_by_field()
        ]

    def state_info(self, batch_size: int = 0) -> list[dict[str, Any]]:
        return [{"shape": shape, "__layout__": "LNC"} for shape in self._stack.state_shapes(batch_size)]

    def infer_shape(self, inputs: Array, *_: Any) -> None:
        self._set_input_size(self._checked(inputs).shape[2])

    def _checked(self, inputs: Array) -> Array:
        if inputs.ndim != 3:
            raise ValueError(
                f"{type(self).__name__}: the input needs the axes {self._layout}, got shape {inputs.shape}"
            )
        return inputs

    def _swapped(self, x: Array) -> Array:
        return x if self._layout == "TNC" else ops.swapaxes(x, 0, 1)

    def forward(
        self, inputs: Array, states: Array | Sequence[Array] | None = None, sequence_length: Array | None = None
    ) -> Any:
        if self._use_sequence_length != (sequence_length is not None):
            raise ValueError(f"{type(self).__name__}: sequence_length and use_sequence_length=True go together")
        x = self._swapped(self._checked(inputs))
        weights = self._weights(x)
        if states is None:
            dtype = ops.result_type(x, weights[0].h2h_weight)
            first = [ops.zeros(shape, dtype, device=x.device) for shape in self._stack.state_shapes(x.shape[1])]
        else:
            first = [states] if isinstance(states, Array) else list(states)
        outputs, last = self._stack.run(x, first, weights, sequence_length)
        return self._swapped(outputs) if states is None else (self._swapped(outputs), last)

    def _settings(self) -> str:
        stack = self._stack
        return describe(
            f"{known(self._input_size())} -> {stack.hidden_size}",
            self._layout,
            "bidirectional" if stack.bidirectional else None,
            num_layers=stack.num_layers if stack.num_layers > 1 else None,
            dropout=stack.dropout or None,
            projection_size=stack.projection_size,
        )


class RNN(FusedLayer):
    """Layers of Elman's network, with the activation "relu" or "tanh". `dropout` acts between the layers."""

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        activation: str = "relu",
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        dtype: DTypeLike = None,
        use_sequence_length: bool = False,
    ) -> None:
        if activation not in ("relu", "tanh"):
            raise ValueError(f"the activation must be 'relu' or 'tanh', got {activation!r}")
        stack = RNNArchitecture(f"rnn_{activation}", hidden_size, num_layers, bidirectional, dropout=dropout)
        initializers = i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer
        super().__init__(stack, layout, input_size, initializers, dtype, use_sequence_length)


class LSTM(FusedLayer):
    """Layers of LSTMCell, or with `projection_size` of LSTMPCell. `dropout` acts between the layers."""

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        input_size: int = 0,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        projection_size: int | None = None,
        h2r_weight_initializer: Any = None,
        state_clip_min: float | None = None,
        state_clip_max: float | None = None,
        state_clip_nan: bool = False,
        dtype: DTypeLike = None,
        use_sequence_length: bool = False,
    ) -> None:
        clip = Clip(state_clip_min, state_clip_max, state_clip_nan)
        stack = RNNArchitecture("lstm", hidden_size, num_layers, bidirectional, projection_size or None, dropout, clip)
        initializers = i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer
        super().__init__(stack, layout, input_size, (*initializers, h2r_weight_initializer), dtype, use_sequence_length)


class GRU(FusedLayer):
    """Layers of GRUCell. `dropout` acts between the layers."""

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        input_size: int = 0,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        dtype: DTypeLike = None,
        use_sequence_length: bool = False,
    ) -> None:
        stack = RNNArchitecture("gru", hidden_size, num_layers, bidirectional, dropout=dropout)
        initializers = i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer
        super().__init__(stack, layout, input_size, initializers, dtype, use_sequence_length)
