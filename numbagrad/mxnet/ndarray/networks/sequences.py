"""Batches of sequences, whose time is on axis 0 unless `axis` is 1, and the fused recurrent network."""

from __future__ import annotations

from operator import itemgetter

from numbagrad import ops
from numbagrad.core.arrays import Array
from numbagrad.gluon import functional
from numbagrad.gluon.rnn.recurrence import GATES, Clip, RNNArchitecture
from numbagrad.mxnet.dialects import nd_operator
from numbagrad.mxnet.ndarray.networks.common import check_choice, check_optional, check_shape
from numbagrad.mxnet.records import UNKNOWN, Attributes, DTypes, Facts, ShapeRule, Shapes, some
from numbagrad.mxnet.shape_rules import (
    apart_from,
    keeps_shape,
    size_along,
)

__all__ = ["RNN", "SequenceLast", "SequenceMask", "SequenceReverse"]


def _length_dtypes(attributes: Attributes, known: DTypes) -> DTypes:
    """Lengths may have a dtype of their own, and otherwise get that of the data."""
    found = apart_from("sequence_length")(attributes, known)
    return {**found, "sequence_length": found["data"]}


def _with_lengths(shapes: ShapeRule) -> Facts:
    inputs = some("data", sequence_length=itemgetter("use_sequence_length"))
    return Facts(inputs=inputs, shapes=shapes, dtypes=_length_dtypes)


def _length_shapes(attributes: Attributes, shapes: Shapes) -> Shapes:
    return (
        {"sequence_length": (size_along(shapes["data"], 1 - attributes["axis"]),)}
        if "sequence_length" in shapes
        else {}
    )


def _sequence_shapes(attributes: Attributes, shapes: Shapes) -> Shapes:
    return {**keeps_shape(attributes, shapes), **_length_shapes(attributes, shapes)}


def _is_lstm(attributes: Attributes) -> bool:
    return attributes["mode"] == "lstm"


def _rnn_shapes(attributes: Attributes, shapes: Shapes) -> Shapes:
    stack = RNNArchitecture(
        *itemgetter("mode", "state_size", "num_layers", "bidirectional", "projection_size")(attributes)
    )
    batch, width = size_along(shapes["data"], 1), size_along(shapes["data"], 2)
    states = dict(zip(("state", "state_cell"), stack.state_shapes(batch), strict=False))
    return {
        **states,
        "parameters": (UNKNOWN if width == UNKNOWN else stack.flat_size(width),),
        "sequence_length": (batch,),
    }


def _check_lengths(lengths: Array | None, is_used: bool, axis: int, caller: str) -> None:
    check_optional(lengths, is_used, caller, "sequence_length", f"use_sequence_length={is_used}")
    check_choice(axis, (0, 1), caller, "axis")


@nd_operator.declare(**_with_lengths(_sequence_shapes))
def SequenceMask(
    data: Array,
    sequence_length: Array | None = None,
    use_sequence_length: bool = False,
    value: float = 0,
    axis: int = 0,
) -> Array:
    """`data` with `value` from each sequence's length on."""
    _check_lengths(sequence_length, use_sequence_length, axis, "SequenceMask")
    return ops.copy(data) if sequence_length is None else functional.sequence_mask(data, sequence_length, value, axis)


@nd_operator.declare(**_with_lengths(_length_shapes))
def SequenceLast(
    data: Array, sequence_length: Array | None = None, use_sequence_length: bool = False, axis: int = 0
) -> Array:
    _check_lengths(sequence_length, use_sequence_length, axis, "SequenceLast")
    if sequence_length is None:
        return ops.copy(data[:, -1] if axis else data[-1])
    return functional.sequence_last(data, sequence_length, axis)


@nd_operator.declare(**_with_lengths(_sequence_shapes))
def SequenceReverse(
    data: Array, sequence_length: Array | None = None, use_sequence_length: bool = False, axis: int = 0
) -> Array:
    """Each sequence backwards up to its length. What follows stays in place."""
    _check_lengths(sequence_length, use_sequence_length, axis, "SequenceReverse")
    if sequence_length is None:
        return ops.copy(ops.flip(data, axis))
    return functional.sequence_reverse(data, sequence_length, axis)


@nd_operator.declare(
    inputs=some("data parameters state", state_cell=_is_lstm, sequence_length=itemgetter("use_sequence_length")),
    gives_list=True,
    outputs=some(
        "output",
        state_output=itemgetter("state_outputs"),
        statecell_output=lambda attributes: attributes["state_outputs"] and _is_lstm(attributes),
    ),
    shapes=_rnn_shapes,
    dtypes=apart_from("sequence_length"),
)
def RNN(
    data: Array,
    parameters: Array,
    state: Array,
    state_cell: Array | None = None,
    sequence_length: Array | None = None,
    state_size: int | None = None,
    num_layers: int | None = None,
    bidirectional: bool = False,
    mode: str = "",
    p: float = 0.0,
    state_outputs: bool = False,
    projection_size: int | None = None,
    lstm_state_clip_min: float | None = None,
    lstm_state_clip_max: float | None = None,
    lstm_state_clip_nan: bool = False,
    use_sequence_length: bool = False,
) -> Array | list[Array]:
    """Stacked layers over (time, batch, features). The vector `parameters` has all weights, then all biases."""
    check_choice(mode, GATES, "RNN", "mode")
    check_shape(data, (None, None, None), "RNN", "data")
    if not (state_size and num_layers):
        raise ValueError(f"RNN: needs a state_size and num_layers, got {state_size} and {num_layers}")
    if mode != "lstm" and sequence_length is None and use_sequence_length:
        state_cell, sequence_length = None, state_cell  # by position, absent inputs take no place
    check_optional(state_cell, mode == "lstm", "RNN", "state_cell", f"mode={mode!r}")
    _check_lengths(sequence_length, use_sequence_length, 0, "RNN")
    clip = Clip(lstm_state_clip_min, lstm_state_clip_max, lstm_state_clip_nan)
    if mode != "lstm" and clip != Clip():
        raise ValueError(f"RNN: the lstm_state_clip options are for an LSTM, and the mode is {mode!r}")
    stack = RNNArchitecture(mode, state_size, num_layers, bidirectional, projection_size, p, clip)
    states = [state] if state_cell is None else [state, state_cell]
    output, last = stack.run(data, states, stack.split(parameters, data.shape[2]), sequence_length)
    return [output, *last] if state_outputs else output
