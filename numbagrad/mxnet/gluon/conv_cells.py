"""Recurrent cells whose linear maps are convolutions, so that their states are images."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

from numbagrad.gluon.functional import channel_axis
from numbagrad.gluon.nn.settings import PerAxis
from numbagrad.mxnet.gluon.rnn import HybridRecurrentCell
from numbagrad.ops.declaring.axes import per_axis


class _ConvCell(HybridRecurrentCell):
    """`input_shape` is that of one sample at one step. The states keep the size that the input's convolution gives."""

    _rank: ClassVar[int]
    _kind: ClassVar[str]

    def __init__(
        self,
        input_shape: Sequence[int],
        hidden_channels: int,
        i2h_kernel: PerAxis,
        h2h_kernel: PerAxis,
        i2h_pad: PerAxis = 0,
        i2h_dilate: PerAxis = 1,
        h2h_dilate: PerAxis = 1,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        conv_layout: str | None = None,
        activation: Any = "tanh",
        prefix: str | None = None,
        params: Any = None,
    ) -> None:
        super().__init__(prefix, params)

        def sizes(value: PerAxis, name: str) -> tuple[int, ...]:
            return per_axis(value, self._rank, type(self).__name__, name)

        self._conv_layout = conv_layout or "NC" + "DHW"[-self._rank :]
        self._channel_axis, self._activation = channel_axis(self._conv_layout, self._rank + 2), activation
        i2h = {"kernel": sizes(i2h_kernel, "i2h_kernel"), "dilate": sizes(i2h_dilate, "i2h_dilate")}
        h2h = {"kernel": sizes(h2h_kernel, "h2h_kernel"), "dilate": sizes(h2h_dilate, "h2h_dilate")}
        if any(size % 2 == 0 for size in h2h["kernel"]):
            raise ValueError(f"h2h_kernel must be odd, so that the states keep their size; got {h2h_kernel}")
        h2h["pad"] = tuple([k // 2 * d for k, d in zip(*h2h.values(), strict=True)])
        i2h["pad"] = sizes(i2h_pad, "i2h_pad")
        space = list(input_shape)
        in_channels = space.pop(self._channel_axis - 1)
        space = [n and n + 2 * p - d * (k - 1) for n, k, d, p in zip(space, *i2h.values(), strict=True)]
        self._windows, self._state_shape = (i2h, h2h), self._with_channels(space, hidden_channels)
        self._filters = hidden_channels * {"rnn": 1, "gru": 3, "lstm": 4}[self._kind]
        for name, shape, initializer in (
            ("i2h_weight", self._with_channels(i2h["kernel"], in_channels), i2h_weight_initializer),
            ("h2h_weight", self._with_channels(h2h["kernel"], hidden_channels), h2h_weight_initializer),
            ("i2h_bias", (), i2h_bias_initializer),
            ("h2h_bias", (), h2h_bias_initializer),
        ):
            setattr(self, name, self._parameter(name, shape=(self._filters, *shape), init=initializer))

    def _alias(self) -> str:
        return f"conv_{self._kind}"

    def _with_channels(self, space: Sequence[int], channels: int) -> tuple[int, ...]:
        return (channels, *space) if self._channel_axis == 1 else (*space, channels)

    def state_info(self, batch_size: int = 0) -> list[dict[str, Any]]:
        count = 2 if self._kind == "lstm" else 1
        return [{"shape": (batch_size, *self._state_shape), "__layout__": self._conv_layout} for _ in range(count)]

    def hybrid_forward(
        self, F: Any, inputs: Any, states: Any, i2h_weight: Any, h2h_weight: Any, i2h_bias: Any, h2h_bias: Any
    ) -> tuple[Any, list[Any]]:
        convolve = partial(F.Convolution, num_filter=self._filters, layout=self._conv_layout)
        from_input = convolve(inputs, i2h_weight, i2h_bias, **self._windows[0])
        from_state = convolve(states[0], h2h_weight, h2h_bias, **self._windows[1])
        activate = partial(self._get_activation, F, activation=self._activation)
        split = partial(F.split, axis=self._channel_axis)
        if self._kind == "lstm":
            input_gate, forget_gate, candidate, output_gate = split(from_input + from_state, 4)
            memory = F.sigmoid(forget_gate) * states[1] + F.sigmoid(input_gate) * activate(candidate)
            stepped = [F.sigmoid(output_gate) * activate(memory), memory]
        elif self._kind == "gru":
            reset, update, new = zip(split(from_input, 3), split(from_state, 3), strict=True)
            candidate = activate(new[0] + F.sigmoid(reset[0] + reset[1]) * new[1])
            stepped = [candidate + F.sigmoid(update[0] + update[1]) * (states[0] - candidate)]
        else:
            stepped = [activate(from_input + from_state)]
        return stepped[0], stepped


def _cell(rank: int, kind: str) -> Any:
    members = {"_rank": rank, "_kind": kind, "__module__": __name__, "__doc__": _ConvCell.__doc__}
    return type(f"Conv{rank}D{kind.upper()}Cell", (_ConvCell,), members)


CELLS = {each.__name__: each for each in (_cell(rank, kind) for kind in ("rnn", "lstm", "gru") for rank in (1, 2, 3))}
globals().update(CELLS)  # where pickle looks
