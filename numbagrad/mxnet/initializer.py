"""`mxnet.init`."""

from __future__ import annotations

from typing import Any

from numbagrad import ops
from numbagrad.core.arrays import Array
from numbagrad.gluon.init import (
    Bilinear,
    Constant,
    InitDesc,
    Initializer,
    Load,
    LSTMBias,
    Mixed,
    MSRAPrelu,
    Normal,
    One,
    Orthogonal,
    Uniform,
    Xavier,
    Zero,
    alias,
    create,
    register,
)
from numbagrad.gluon.rnn.recurrence import RNNArchitecture
from numbagrad.mxnet.dialects import ND, plain

__all__ = [
    "Bilinear",
    "Constant",
    "FusedRNN",
    "InitDesc",
    "Initializer",
    "LSTMBias",
    "Load",
    "MSRAPrelu",
    "Mixed",
    "Normal",
    "One",
    "Orthogonal",
    "Uniform",
    "Xavier",
    "Zero",
    "alias",
    "create",
    "register",
]

GATE_NAMES = {"rnn_relu": ("",), "rnn_tanh": ("",), "lstm": ("_i", "_f", "_c", "_o"), "gru": ("_r", "_z", "_o")}


def gate_views(stack: RNNArchitecture, flat: Array, prefix: str = "") -> dict[str, Any]:
    """The parts of a fused network's vector, by names such as "l0_i2h_f_bias"."""
    views, gates = {}, GATE_NAMES[stack.mode]
    for number, weights in enumerate(stack.split(plain(flat), stack.input_size_for(flat.size))):
        layer, direction = divmod(number, stack.directions)
        for field in ("i2h_weight", "h2h_weight", "i2h_bias", "h2h_bias"):
            source, kind = field.split("_")
            for gate, part in zip(gates, ops.split(getattr(weights, field), len(gates)), strict=True):
                views[f"{prefix}{'lr'[direction]}{layer}_{source}{gate}_{kind}"] = ND.wrap(part)
    return views


@register
class FusedRNN(Initializer):
    """Fills the vector of an `RNN` operator gate by gate: by `init`, or else by the whole model's initializer."""

    def __init__(
        self,
        init: Any,
        num_hidden: int,
        num_layers: int,
        mode: str,
        bidirectional: bool = False,
        forget_bias: float = 1.0,
    ) -> None:
        self._init = None if init is None else create(init)
        self._stack, self._forget_bias = RNNArchitecture(mode, num_hidden, num_layers, bidirectional), forget_bias
        super().__init__(
            init=None if self._init is None else self._init.dumps(),
            num_hidden=num_hidden,
            num_layers=num_layers,
            mode=mode,
            bidirectional=bidirectional,
            forget_bias=forget_bias,
        )

    def _init_weight(self, name: str, arr: Array) -> None:
        general = getattr(name, "global_init", None)
        if (initializer := self._init or general) is None:
            raise ValueError(f"FusedRNN needs an `init` for {name!r}, as there is no initializer of the whole model")
        for part, view in gate_views(self._stack, arr).items():
            if part.endswith("_f_bias"):
                view[:] = self._forget_bias
            else:
                initializer(InitDesc(part, global_init=general), view)
