"""The library's layers as MXNet's operators: what each builds when it is called on symbols.

Nodes get the names that MXNet gives them, as programs cut graphs by those.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from numbagrad.base import trees
from numbagrad.base.modes import modes
from numbagrad.gluon import nn, rnn
from numbagrad.gluon.block import Block
from numbagrad.gluon.rnn import sequences
from numbagrad.gluon.rnn.layers import FusedLayer
from numbagrad.mxnet import symbol
from numbagrad.mxnet.dialects import dialect_of
from numbagrad.mxnet.symbol.building import own_node
from numbagrad.mxnet.symbol.symbol import Symbol

F: Any = symbol  # its operators are generated
_ACTIVATIONS_OF_1_9 = ("relu", "sigmoid", "tanh", "softrelu", "softsign")


def on_symbols(layer: Any, inputs: Sequence[Any], options: Mapping[str, Any], variables: Mapping[str, Any]) -> Any:
    """`variables` stand for the layer's parameters. The results are of the inputs' dialect."""

    def converted(tree: Any, kind: type[Symbol]) -> Any:
        leaves, structure = trees.flatten(tree, trees.is_opaque)
        return trees.unflatten(structure, [kind._of(x) if isinstance(x, Symbol) else x for x in leaves])

    arguments, named = converted((tuple(inputs), {**options, **variables}), Symbol)
    return converted(_form(layer, *arguments, **named), dialect_of(inputs).symbol)


@functools.singledispatch
def _form(layer: Any, *inputs: Any, **options: Any) -> Any:
    """One that has no form, such as a random transform of images, becomes a node of our own."""
    return Symbol._of(own_node("layer.forward", (layer, *inputs), options))


def form_of(*kinds: type[Block]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return lambda form: functools.reduce(lambda each, kind: _form.register(kind, each), kinds, form)


def _classes(*endings: str) -> list[type[Block]]:
    return [getattr(nn, name) for name in nn.__all__ if name.endswith(endings)]


def open_size() -> int:
    """What stands in a shape for a size that is to be inferred."""
    return -1 if modes.np_shape else 0


def _activated(x: Any, activation: Any, name: str | None = None) -> Any:
    if not isinstance(activation, str):
        return x if activation is None else activation(x)
    if activation in _ACTIVATIONS_OF_1_9:
        return F.Activation(x, activation, name=name)
    if activation == "mish":
        return F.elemwise_mul(x, F.tanh(F.Activation(x, "softrelu")), name=name)
    return F.negative(F.Activation(-x, "softrelu"), name=name)


# Activations

_form.register(nn.Activation, lambda layer, x: _activated(x, layer._act_type, "fwd"))
_form.register(nn.LeakyReLU, lambda layer, x: F.LeakyReLU(x, act_type="leaky", slope=layer._alpha, name="fwd"))
_form.register(nn.PReLU, lambda layer, x, alpha: F.LeakyReLU(x, alpha, act_type="prelu", name="fwd"))
_form.register(nn.ELU, lambda layer, x: F.LeakyReLU(x, act_type="elu", slope=layer._alpha))
_form.register(nn.SELU, lambda layer, x: F.LeakyReLU(x, act_type="selu", name="fwd"))
_form.register(nn.Swish, lambda layer, x: x * F.sigmoid(layer._beta * x, name="fwd"))
_form.register(nn.SiLU, lambda layer, x: x * F.sigmoid(x, name="fwd"))


@form_of(nn.GELU)
def _gelu(layer: Any, x: Any) -> Any:
    return F.LeakyReLU(x, act_type="gelu" if layer._approximation == "erf" else "gelu_tanh", name="fwd")


# Linear maps, and layers that rearrange


@form_of(nn.Dense)
def _dense(layer: Any, x: Any, weight: Any, bias: Any = None) -> Any:
    out = F.FullyConnected(x, weight, bias, layer._units, no_bias=bias is None, flatten=layer._flatten, name="fwd")
    return _activated(out, layer._activation, f"{layer._activation}_fwd")


@form_of(*_classes("Conv1D", "Conv2D", "Conv3D", "Transpose"))
def _convolution(layer: Any, x: Any, weight: Any, bias: Any = None) -> Any:
    names = {"stride": "stride", "padding": "pad", "dilation": "dilate", "output_padding": "adj"}
    sliding = {names[name]: sizes for name, sizes in layer._sliding.items()}
    out = (F.Deconvolution if "adj" in sliding else F.Convolution)(
        x,
        weight,
        bias,
        kernel=layer._kernel,
        num_filter=layer._channels,
        num_group=layer._groups,
        no_bias=bias is None,
        layout=layer._layout,
        name="fwd",
        **sliding,
    )
    return _activated(out, layer._activation, f"{layer._activation}_fwd")


@form_of(*_classes("Pool1D", "Pool2D", "Pool3D"))
def _pooling(layer: Any, x: Any) -> Any:
    pool = functools.partial(F.Pooling, x, pool_type=layer._reduction, layout=layer._layout, name="fwd")
    if not hasattr(layer, "_size"):
        return pool(kernel=(1,) * layer._rank, global_pool=True)
    return pool(
        kernel=layer._size,
        stride=layer._strides,
        pad=layer._padding,
        pooling_convention="full" if layer._ceil_mode else "valid",
        count_include_pad=layer._count_include_pad if layer._reduction == "avg" else None,
    )


@form_of(nn.Embedding)
def _embedding(layer: Any, x: Any, weight: Any) -> Any:
    return F.Embedding(x, weight, layer._input_dim, layer._output_dim, layer.weight.dtype, name="fwd")


def _dropout(x: Any, rate: float, axes: Sequence[int] = (), name: str | None = None) -> Any:
    return F.Dropout(x, rate, axes=axes, name=name) if rate else F.identity(x)


_form.register(nn.Dropout, lambda layer, x: _dropout(x, layer._rate, layer._axes, "fwd"))
_form.register(nn.Flatten, lambda layer, x: F.flatten(x))
_form.register(nn.ReflectionPad2D, lambda layer, x: F.pad(x, "reflect", layer._padding))


@form_of(nn.PixelShuffle1D, nn.PixelShuffle2D, nn.PixelShuffle3D)
def _pixel_shuffle(layer: Any, x: Any) -> Any:
    """One axis at a time, from the last, as MXNet transposes at most six."""
    for axis, factor in reversed(list(enumerate(layer._factors, 2))):
        order = [0, 1, *range(3, axis + 2), 2, *range(axis + 2, layer._rank + 3)]
        x = x.reshape((0, -4, -1, factor, -2)).transpose(order).reshape((*[0] * axis, -3, -2))
    return x


# Normalization


@form_of(nn.BatchNorm)
def _batch_norm(layer: Any, x: Any, gamma: Any, beta: Any, running_mean: Any, running_var: Any) -> Any:
    settings = layer._epsilon, layer._momentum, not layer._scale, layer._use_global_stats
    out = F.BatchNorm(x, gamma, beta, running_mean, running_var, *settings, axis=layer._axis, name="fwd")
    return F.relu(out) if isinstance(layer, nn.BatchNormReLU) else out


@form_of(nn.LayerNorm)
def _layer_norm(layer: Any, x: Any, gamma: Any, beta: Any) -> Any:
    return F.LayerNorm(x, gamma, beta, layer._axis, layer._epsilon)


@form_of(nn.GroupNorm)
def _group_norm(layer: Any, x: Any, gamma: Any, beta: Any) -> Any:
    return F.GroupNorm(x, gamma, beta, layer._num_groups, layer._epsilon)


@form_of(nn.InstanceNorm)
def _instance_norm(layer: Any, x: Any, gamma: Any, beta: Any) -> Any:
    def swapped(y: Any) -> Any:
        return y if layer._axis == 1 else y.swapaxes(1, layer._axis)

    return swapped(F.InstanceNorm(swapped(x), gamma, beta, layer._epsilon, name="fwd"))


# Recurrent networks


@form_of(rnn.RNNCell, rnn.LSTMCell, rnn.LSTMPCell, rnn.GRUCell)
def _cell(layer: Any, x: Any, states: Sequence[Any], h2r_weight: Any = None, **weights: Any) -> Any:
    def act(y: Any, name: str | None = None) -> Any:
        return _activated(y, layer._activation, name)

    def gate(y: Any) -> Any:
        return _activated(y, layer._recurrent_activation)

    layer._counter += 1
    units, step = layer.i2h_bias.shape[0], f"t{layer._counter}_"
    from_input = F.FullyConnected(x, weights["i2h_weight"], weights["i2h_bias"], units, name=f"{step}i2h")
    from_state = F.FullyConnected(states[0], weights["h2h_weight"], weights["h2h_bias"], units, name=f"{step}h2h")
    if isinstance(layer, rnn.RNNCell):
        stepped = [act(from_input + from_state, f"{step}out")]
    elif isinstance(layer, rnn.GRUCell):
        reset, update, new = zip(F.split(from_input, 3), F.split(from_state, 3), strict=True)
        candidate = act(new[0] + gate(reset[0] + reset[1]) * new[1])
        stepped = [F.elemwise_add(candidate, gate(update[0] + update[1]) * (states[0] - candidate), name=f"{step}out")]
    else:
        input_gate, forget_gate, candidate, output_gate = F.split(from_input + from_state, 4)
        memory = F.elemwise_add(gate(forget_gate) * states[1], gate(input_gate) * act(candidate), name=f"{step}state")
        stepped = [
            F.elemwise_mul(gate(output_gate), act(memory), name=step + ("out" if h2r_weight is None else "hidden")),
            memory,
        ]
    if h2r_weight is not None:
        stepped[0] = F.FullyConnected(
            stepped[0], h2r_weight, num_hidden=layer.h2r_weight.shape[0], no_bias=True, name=f"{step}out"
        )
    return stepped[0], stepped


@form_of(FusedLayer)
def _fused(layer: Any, inputs: Any, states: Any = None, sequence_length: Any = None, **weights: Any) -> Any:
    def swapped(x: Any) -> Any:
        return x if layer._layout == "TNC" else F.swapaxes(x, 0, 1)

    stack, dtype = layer._stack, next(iter(layer._reg_params.values())).dtype
    if (flat := weights.get("rnn_param")) is None:
        names = [name for each in layer._names_by_field() for name in each.values()]
        parts = [weights[name].reshape((-1,)) for name in sorted(names, key=lambda name: name.endswith("bias"))]
        flat = F._internal._rnn_param_concat(*parts, dim=0)
    zeros = [F.zeros(shape, dtype) for shape in stack.state_shapes(open_size())] if states is None else []
    given = [states] if isinstance(states, Symbol) else states
    output, *last = F.RNN(
        swapped(inputs),
        flat,
        *(zeros or given),
        *([] if sequence_length is None else [sequence_length]),
        state_size=stack.hidden_size,
        num_layers=stack.num_layers,
        bidirectional=stack.bidirectional,
        mode=stack.mode,
        p=stack.dropout,
        state_outputs=True,
        projection_size=stack.projection_size,
        lstm_state_clip_min=stack.clip.low,
        lstm_state_clip_max=stack.clip.high,
        lstm_state_clip_nan=stack.clip.nan,
        use_sequence_length=layer._use_sequence_length,
    )
    return swapped(output) if states is None else (swapped(output), last)


def _mask(x: Any, rate: float) -> Any:
    return F.Dropout(F.ones_like(x), rate)


BETWEEN_STEPS: dict[Callable[..., Any], Callable[..., Any]] = {
    sequences.dropout: _dropout,
    sequences.join: functools.partial(F.concat, dim=1),
    sequences.merge: lambda steps, axis: F.stack(*steps, axis=axis),
    sequences.sequence_last: lambda x, lengths: F.SequenceLast(x, lengths, True),
    sequences.sequence_mask: lambda x, lengths, value, axis: F.SequenceMask(x, lengths, True, value, axis),
    sequences.sequence_reverse: lambda x, lengths: F.SequenceReverse(x, lengths, True),
    sequences.variational_mask: _mask,
    sequences.zoneout: lambda new, old, rate: F.where(_mask(new, rate), new, F.zeros_like(new) if old is None else old),
}
