"""What the layers compute, in Gluon's conventions, as functions of plain arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from numbagrad import nn, ops
from numbagrad.autograd.tape import is_training
from numbagrad.base import dtypes
from numbagrad.base.deferred import differ
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.ops.casting import widened
from numbagrad.ops.declaring.axes import one_axis
from numbagrad.ops.nn.normalization import update_running_statistics
from numbagrad.transforms.loops import recur

__all__ = [
    "activation",
    "as_indices",
    "batch_norm",
    "channel_axis",
    "convolve",
    "ctc_loss",
    "dropout",
    "flatten",
    "from_channels_first",
    "global_pool",
    "pool",
    "sequence_last",
    "sequence_mask",
    "sequence_reverse",
    "to_channels_first",
]

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": nn.relu,
    "sigmoid": nn.sigmoid,
    "log_sigmoid": nn.log_sigmoid,
    "tanh": ops.tanh,
    "softrelu": nn.softplus,
    "softsign": nn.softsign,
    "mish": nn.mish,
}
_CHANNEL_AXES = {"NCW": 1, "NCHW": 1, "NCDHW": 1, "NWC": 2, "NHWC": 3, "NDHWC": 4}


def activation(name: str) -> Callable[[Array], Array]:
    """The function that Gluon calls `name`."""
    if name not in _ACTIVATIONS:
        raise ValueError(f"the activation must be one of {', '.join(_ACTIVATIONS)}; got {name!r}")
    return _ACTIVATIONS[name]


def as_indices(x: ArrayLike) -> Array:
    """Indices, labels and lengths may be floats, which are truncated."""
    x = ops.asarray(x)
    return x if x._layout.dtype.is_integer else ops.astype(x, dtypes.int64)


def flatten(x: Array) -> Array:
    """A row per sample."""
    if not x.ndim:
        raise ValueError("the input needs a batch axis, but has shape ()")
    return x if x.ndim == 2 else ops.reshape(x, (x.shape[0], math.prod(x.shape[1:])))


def dropout(x: Array, rate: float, axes: Sequence[int] = (), training: bool | None = None) -> Array:
    """Dropout whose mask is the same all along `axes`."""
    if not (axes and rate and (is_training() if training is None else training)):
        return nn.dropout(x, rate, training) if rate else x
    shared = {one_axis(axis, x.ndim, "dropout") for axis in axes}
    shape = [1 if axis in shared else size for axis, size in enumerate(x.shape)]
    return x * nn.dropout(ops.ones(shape, x.dtype, device=x.device), rate, True)


def batch_norm(
    x: Array,
    gamma: Array | None,
    beta: Array | None,
    running_mean: Array,
    running_var: Array,
    axis: int = 1,
    momentum: float = 0.9,
    eps: float = 1e-5,
    training: bool | None = None,
) -> Array:
    """Standardize each channel along `axis`. The result has the dtype of `x`, whatever that of the others.

    Training uses the batch's mean and biased variance, and moves the running ones towards them in
    place, keeping the fraction `momentum` of what they were.
    """
    axis, dtype = one_axis(axis, x.ndim, "batch_norm"), x._layout.dtype
    if axis != 1:
        moved = ops.moveaxis(x, axis, 1) if x.ndim > 1 else x[None]
        out = batch_norm(moved, gamma, beta, running_mean, running_var, 1, momentum, eps, training)
        return ops.moveaxis(out, 1, axis) if x.ndim > 1 else out[0]
    axes = (0, *range(2, x.ndim))
    if not (is_training() if training is None else training):
        out = nn.batch_norm(x, running_mean, running_var, gamma, beta, False, eps=eps)
    elif (count := math.prod([x.shape[each] for each in axes])) == 1:
        doubled = ops.concat([x, x])  # has the same statistics, and `nn.batch_norm` refuses a single value
        out = batch_norm(doubled, gamma, beta, running_mean, running_var, 1, momentum, eps, True)[:1]
    else:
        out = nn.batch_norm(x, None, None, gamma, beta, eps=eps)
        if count:
            running = [_per_channel(each, x) for each in (running_mean, running_var)]
            update_running_statistics(x, axes, running[0], running[1], 1 - momentum, correction=0)
    return ops.astype(out, dtype, copy=False) if dtype.is_inexact else out


def _per_channel(running: Array, x: Array) -> Array:
    """A view of a running statistic that broadcasts against `x`."""
    if running.shape != x.shape[1:2]:
        raise ValueError(f"batch_norm: the running statistics need shape {x.shape[1:2]}, got {running.shape}")
    return ops.expand_dims(ops.stop_gradient(running), (0, *range(2, x.ndim)))


# Images


def channel_axis(layout: str | None, ndim: int) -> int:
    """Where the channels are in `layout`, such as "NHWC", which must have `ndim` axes. None puts them first."""
    if layout is None:
        return 1
    if layout not in _CHANNEL_AXES:
        raise ValueError(f"the layout must be one of {', '.join(_CHANNEL_AXES)}; got {layout!r}")
    if len(layout) != ndim:
        raise ValueError(f"the layout {layout!r} is for arrays with {len(layout)} axes, not {ndim}")
    return _CHANNEL_AXES[layout]


def to_channels_first(x: Array, layout: str | None) -> Array:
    axis = channel_axis(layout, x.ndim)
    return x if axis == 1 else ops.moveaxis(x, axis, 1)


def from_channels_first(x: Array, layout: str | None) -> Array:
    axis = channel_axis(layout, x.ndim)
    return x if axis == 1 else ops.moveaxis(x, 1, axis)


def convolve(
    convolution: Callable[..., Array], x: Array, weight: Array, bias: Array | None, layout: str | None, **settings: Any
) -> Array:
    """`nn.conv` or `nn.conv_transpose`, for an input, a weight and a result that are all in `layout`."""
    out = convolution(to_channels_first(x, layout), to_channels_first(weight, layout), bias, **settings)
    return from_channels_first(out, layout)


def pool(
    x: Array,
    kind: str,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Array:
    """The "max" or "avg" of each window on `x`, (batch, channels, *spatial).

    Unlike in `numbagrad.nn`, padding may be of any width, and `ceil_mode` keeps a last window even
    if it holds no element of `x`. Such a window gives the least float, or 0.
    """
    axes = list(zip(x.shape[2:], kernel, stride, padding, strict=True))
    overhangs = [(taps - size - 2 * pad) % step if ceil_mode else 0 for size, taps, step, pad in axes]
    if all(2 * pad <= taps and pad + extra < taps for taps, pad, extra in zip(kernel, padding, overhangs, strict=True)):
        if kind == "max":
            return nn.max_pool(x, kernel, stride, padding, ceil_mode=ceil_mode)
        return nn.avg_pool(x, kernel, stride, padding, ceil_mode=ceil_mode, count_include_pad=count_include_pad)

    margins = [(0, 0), (0, 0), *[(pad, pad + extra) for pad, extra in zip(padding, overhangs, strict=True)]]
    if kind == "max":
        least = (ops.finfo if x._layout.dtype.is_inexact else ops.iinfo)(x.dtype).min
        return nn.max_pool(ops.pad(x, margins, constant_values=least), kernel, stride)
    means = nn.avg_pool(ops.pad(x, margins), kernel, stride)
    counted = ops.pad(ops.ones_like(x[:1, :1]), [(pad, pad) for pad, _ in margins], constant_values=count_include_pad)
    coverage = nn.avg_pool(ops.pad(counted, [(0, after - pad) for pad, after in margins]), kernel, stride)
    return means / ops.where(coverage > 0, coverage, 1)


def global_pool(x: Array, kind: str) -> Array:
    """`pool` with one window that covers everything."""
    return (nn.max_pool if kind == "max" else nn.avg_pool)(x, x.shape[2:])


# Batches of sequences. Time is on `axis`, 0 or 1, and the batch on the other of the two.


def _steps_and_lengths(x: Array, lengths: ArrayLike, axis: int, caller: str) -> tuple[Array, Array]:
    """Both shaped to broadcast against `x`."""
    lengths = as_indices(lengths)
    if axis not in (0, 1) or x.ndim < 2:
        raise ValueError(f"{caller}: time and the batch must be the first two axes; got axis {axis} of shape {x.shape}")
    if lengths.ndim != 1 or differ(lengths.shape[0], x.shape[1 - axis]):
        raise ValueError(f"{caller}: needs a length for each of {x.shape[1 - axis]} sequences, got {lengths.shape}")

    def along(values: Array, where: int) -> Array:
        return ops.reshape(values, [x.shape[each] if each == where else 1 for each in range(x.ndim)])

    return along(ops.arange(x.shape[axis], device=x.device), axis), along(lengths, 1 - axis)


def sequence_mask(x: Array, lengths: ArrayLike, value: float = 0, axis: int = 0) -> Array:
    """`x` with `value` from each sequence's length on."""
    steps, lengths = _steps_and_lengths(x, lengths, axis, "sequence_mask")
    return ops.astype(ops.where(steps < lengths, x, value), x.dtype, copy=False)


def sequence_last(x: Array, lengths: ArrayLike, axis: int = 0) -> Array:
    """The last step of each sequence, by its length."""
    _, lengths = _steps_and_lengths(x, lengths, axis, "sequence_last")
    return ops.squeeze(ops.take_along_axis(x, lengths - 1, axis=axis), axis)


def sequence_reverse(x: Array, lengths: ArrayLike, axis: int = 0) -> Array:
    """Each sequence backwards up to its length. What follows stays in place."""
    steps, lengths = _steps_and_lengths(x, lengths, axis, "sequence_reverse")
    return ops.take_along_axis(x, ops.where(steps < lengths, lengths - 1 - steps, steps), axis=axis)


def ctc_loss(
    logits: Array,
    labels: Array,
    logit_lengths: Array | None = None,
    label_lengths: Array | None = None,
    blank_label: str = "first",
) -> Array:
    """The connectionist temporal classification loss of each sample, for logits (time, batch, classes).

    The blank is the "first" or the "last" class. Without `label_lengths`, a row of `labels` ends at
    its first 0 or -1 respectively. A label that no alignment can spell costs 0.
    """
    if blank_label not in ("first", "last"):
        raise ValueError(f"ctc_loss: blank_label must be 'first' or 'last', got {blank_label!r}")
    if logits.ndim != 3 or labels.ndim != 2 or logits.shape[1] != labels.shape[0]:
        raise ValueError(
            f"ctc_loss: needs logits (time, batch, classes) and labels (batch, length), "
            f"got {logits.shape} and {labels.shape}"
        )
    (_, batch, classes), labels = logits.shape, as_indices(labels)
    blank, padding = (0, 0) if blank_label == "first" else (classes - 1, -1)
    if label_lengths is None:
        label_lengths = ops.sum(ops.cumsum(labels == padding, 1) == 0, 1)
    labels = sequence_mask(labels, label_lengths, blank, axis=1)

    # An alignment moves along the label with blanks around its symbols. It may skip one between unequal symbols.
    spaced = ops.reshape(ops.stack([ops.full_like(labels, blank), labels], 2), (batch, 2 * labels.shape[1]))
    spaced = ops.pad(spaced, [(0, 0), (0, 1)], constant_values=blank)
    may_skip = spaced != ops.pad(spaced, [(0, 0), (2, 0)], constant_values=blank)[:, :-2]
    is_running = None if logit_lengths is None else ops.less(*_steps_and_lengths(logits, logit_lengths, 0, "ctc_loss"))
    scores = logits if is_running is None else ops.where(is_running, logits, 0)  # padding may hold NaN or infinities
    emitted = ops.take_along_axis(nn.log_softmax(widened(scores)), spaced[None], axis=2)
    places = ops.arange(spaced.shape[1], device=logits.device)
    log_alpha = ops.broadcast_to(ops.astype(ops.where(places == 0, 0.0, -math.inf), emitted.dtype), spaced.shape)

    def advance(last: Array, row: Sequence[Any]) -> tuple[Array, None]:
        before = ops.pad(last, [(0, 0), (2, 0)], constant_values=-math.inf)
        skipped = ops.where(may_skip, before[:, :-2], -math.inf)
        advanced = ops.logaddexp(ops.logaddexp(last, before[:, 1:-1]), skipped) + row[0]
        return advanced if row[1] is None else ops.where(row[1], advanced, last), None

    log_alpha, _ = recur(advance, log_alpha, [emitted, is_running])
    ends = 2 * as_indices(label_lengths)[:, None]
    finished = ops.where((places == ends) | (places == ends - 1), log_alpha, -math.inf)
    is_impossible = ops.all(finished == -math.inf, 1, keepdims=True)
    losses = ops.where(is_impossible[:, 0], 0, -ops.logsumexp(ops.where(is_impossible, 0, finished), 1))
    return ops.astype(losses, logits.dtype, copy=False)
