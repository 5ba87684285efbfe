"""Cells with weights: three kinds of gates, each over dense layers or convolutions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numbagrad.mxnet.initializer import GATE_NAMES, LSTMBias
from numbagrad.mxnet.rnn.base import BaseRNNCell, RNNParams, Step, sym

Pair = tuple[int, int]


class _Gated(BaseRNNCell):
    """A step maps the input and the first state linearly, and `_advance` makes the next states of that."""

    _mode: str
    _layout = "NC"
    _activation: Any = "tanh"
    _separator = ""  # between a step's name and that of a node in it

    def _declare(self, num_hidden: int, *initializers: Any) -> None:
        names = "i2h_weight", "h2h_weight", "i2h_bias", "h2h_bias"
        pairs = zip(names, initializers or [None] * 4, strict=True)
        self._iW, self._hW, self._iB, self._hB = (self.params.get(name, init=init) for name, init in pairs)
        self._num_hidden = num_hidden
        self._state_shape: tuple[int, ...] = 0, num_hidden

    @property
    def _gate_names(self) -> Sequence[str]:
        return GATE_NAMES[self._mode]

    @property
    def _num_gates(self) -> int:
        return len(self._gate_names)

    @property
    def state_info(self) -> list[Any]:
        return [{"shape": self._state_shape, "__layout__": self._layout} for _ in range(1 + (self._mode == "lstm"))]

    def _mapped(self, inputs: Any, states: Sequence[Any], name: str) -> tuple[Any, Any]:
        size, name = self._num_hidden * self._num_gates, name + self._separator
        return (
            sym.FullyConnected(inputs, self._iW, self._iB, num_hidden=size, name=f"{name}i2h"),
            sym.FullyConnected(states[0], self._hW, self._hB, num_hidden=size, name=f"{name}h2h"),
        )

    def _gates(self, x: Any, name: str) -> list[Any]:
        return list(sym.SliceChannel(x, num_outputs=self._num_gates, axis=self._layout.index("C"), name=name))

    def _advance(self, from_input: Any, from_state: Any, states: Sequence[Any], name: str) -> list[Any]:
        raise NotImplementedError(f"{type(self).__name__} must define __call__")

    def __call__(self, inputs: Any, states: Sequence[Any]) -> Step:
        self._counter += 1
        name = f"{self._prefix}t{self._counter}_"
        following = self._advance(*self._mapped(inputs, states, name), states, name)
        return following[0], following


class _Plain(_Gated):
    _mode = "rnn_tanh"

    def _advance(self, from_input: Any, from_state: Any, states: Sequence[Any], name: str) -> list[Any]:
        return [self._get_activation(from_input + from_state, self._activation, name=f"{name}out")]


class _LSTM(_Gated):
    _mode = "lstm"

    def _advance(self, from_input: Any, from_state: Any, states: Sequence[Any], name: str) -> list[Any]:
        parts = zip("ifco", self._gates(from_input + from_state, f"{name}slice"), strict=True)
        admit, keep, candidate, emit = (
            self._get_activation(x, self._activation if gate == "c" else "sigmoid", name=name + gate)
            for gate, x in parts
        )
        memory = sym.elemwise_add(keep * states[1], admit * candidate, name=f"{name}state")
        return [sym.elemwise_mul(emit, self._get_activation(memory, self._activation), name=f"{name}out"), memory]


class _GRU(_Gated):
    _mode, _separator = "gru", "_"

    def _advance(self, from_input: Any, from_state: Any, states: Sequence[Any], name: str) -> list[Any]:
        x, h = self._gates(from_input, f"{name}_i2h_slice"), self._gates(from_state, f"{name}_h2h_slice")
        reset, update = (self._get_activation(x[k] + h[k], "sigmoid", name=f"{name}_{'rz'[k]}_act") for k in (0, 1))
        candidate = self._get_activation(x[2] + reset * h[2], self._activation, name=f"{name}_h_act")
        return [sym.elemwise_add((1.0 - update) * candidate, update * states[0], name=f"{name}out")]


class RNNCell(_Plain):
    def __init__(
        self, num_hidden: int, activation: Any = "tanh", prefix: str = "rnn_", params: RNNParams | None = None
    ) -> None:
        super().__init__(prefix, params)
        self._declare(num_hidden)
        self._activation = activation


class LSTMCell(_LSTM):
    def __init__(
        self, num_hidden: int, prefix: str = "lstm_", params: RNNParams | None = None, forget_bias: float = 1.0
    ) -> None:
        super().__init__(prefix, params)
        self._declare(num_hidden, None, None, LSTMBias(forget_bias), None)


class GRUCell(_GRU):
    def __init__(self, num_hidden: int, prefix: str = "gru_", params: RNNParams | None = None) -> None:
        super().__init__(prefix, params)
        self._declare(num_hidden)


def _leaky(x: Any, **options: Any) -> Any:
    return sym.LeakyReLU(x, act_type="leaky", slope=0.2, **options)


class BaseConvRNNCell(_Gated):
    """`input_shape` is that of one step, with the batch axis. The state has the shape that the input is mapped to."""

    _default_prefix = ""

    def __init__(
        self,
        input_shape: Sequence[int],
        num_hidden: int,
        h2h_kernel: Pair = (3, 3),
        h2h_dilate: Pair = (1, 1),
        i2h_kernel: Pair = (3, 3),
        i2h_stride: Pair = (1, 1),
        i2h_pad: Pair = (1, 1),
        i2h_dilate: Pair = (1, 1),
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        activation: Any = _leaky,
        prefix: str | None = None,
        params: RNNParams | None = None,
        conv_layout: str = "NCHW",
    ) -> None:
        super().__init__(self._default_prefix if prefix is None else prefix, params)
        if not all(size % 2 for size in h2h_kernel):
            raise ValueError(f"h2h_kernel must have odd sizes, so that the state keeps its shape; got {h2h_kernel}")
        self._declare(
            num_hidden, i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer
        )
        self._activation, self._layout = activation, conv_layout
        margins = tuple([step * (size // 2) for size, step in zip(h2h_kernel, h2h_dilate, strict=True)])
        self._i2h = {"kernel": i2h_kernel, "stride": i2h_stride, "pad": i2h_pad, "dilate": i2h_dilate}
        self._h2h = {"kernel": h2h_kernel, "stride": (1, 1), "pad": margins, "dilate": h2h_dilate}
        trial = sym.Convolution(sym.Variable("data"), num_filter=num_hidden, layout=conv_layout, **self._i2h)
        self._state_shape = 0, *trial.infer_shape(data=tuple(input_shape))[1][0][1:]

    def _conv_forward(self, inputs: Any, states: Sequence[Any], name: str) -> tuple[Any, Any]:
        both = {"num_filter": self._num_hidden * self._num_gates, "layout": self._layout}
        return (
            sym.Convolution(inputs, self._iW, self._iB, name=f"{name}i2h", **self._i2h, **both),
            sym.Convolution(states[0], self._hW, self._hB, name=f"{name}h2h", **self._h2h, **both),
        )

    _mapped = _conv_forward


class ConvRNNCell(BaseConvRNNCell, _Plain):
    _default_prefix = "ConvRNN_"


class ConvLSTMCell(BaseConvRNNCell, _LSTM):
    _default_prefix = "ConvLSTM_"


class ConvGRUCell(BaseConvRNNCell, _GRU):
    _default_prefix = "ConvGRU_"
