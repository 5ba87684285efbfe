"""Convolution, pooling and resizing, with references that loop over elements."""

import math
from fractions import Fraction

import numpy as np

from records.kinds import Call, floating, same


def _spelled_out(x, *settings):
    return [np.broadcast_to(setting, x.ndim - 2) for setting in settings]


def _wide(*arrays):
    """Narrow integers wrap to the same result whether they are summed narrow or wide."""
    return np.result_type(*arrays, np.int64) if any(x.dtype.kind in "fc" for x in arrays) else np.dtype("int64")


def _connections(sizes, counts, kernel, stride, padding, dilation):
    """Each window, tap and element that belong together, as keys that take the first two axes whole."""
    for window in np.ndindex(*counts):
        for tap in np.ndindex(*kernel):
            element = np.multiply(window, stride) + np.multiply(tap, dilation) - padding
            if ((element >= 0) & (element < sizes)).all():
                yield (..., *window), (..., *tap), (..., *element)


def _block_diagonal(w, groups):
    """Weights that connect every pair of channels, those of different groups by zero."""
    rows, columns = len(w) // groups, w.shape[1]
    full = np.zeros((len(w), columns * groups, *w.shape[2:]), w.dtype)
    for k in range(groups):
        full[k * rows : (k + 1) * rows, k * columns : (k + 1) * columns] = w[k * rows : (k + 1) * rows]
    return full


def _with_bias(out, bias):
    return out if bias is None else out + bias.astype(out.dtype).reshape(-1, *[1] * (out.ndim - 2))


def conv(x, w, bias=None, stride=1, padding=0, dilation=1, groups=1):
    stride, padding, dilation = _spelled_out(x, stride, padding, dilation)
    counts = (x.shape[2:] + 2 * padding - dilation * np.subtract(w.shape[2:], 1) - 1) // stride + 1
    out = np.zeros((len(x), len(w), *counts), _wide(x, w))
    x, w = x.astype(out.dtype), _block_diagonal(w, groups).astype(out.dtype)
    for window, tap, element in _connections(x.shape[2:], counts, w.shape[2:], stride, padding, dilation):
        out[window] += x[element] @ w[tap].T
    return _with_bias(out, bias)


def conv_transpose(x, w, bias=None, stride=1, padding=0, output_padding=0, dilation=1, groups=1):
    stride, padding, dilation = _spelled_out(x, stride, padding, dilation)
    last = stride * np.subtract(x.shape[2:], 1) + dilation * np.subtract(w.shape[2:], 1)
    out = np.zeros((len(x), w.shape[1] * groups, *(last + 1 - 2 * padding + output_padding)), _wide(x, w))
    x, w = x.astype(out.dtype), _block_diagonal(w, groups).astype(out.dtype)
    for window, tap, element in _connections(out.shape[2:], x.shape[2:], w.shape[2:], stride, padding, dilation):
        out[element] += x[window] @ w[tap]
    return _with_bias(out, bias)


def _pooled(x, spans, reduce):
    """`spans` lists, per spatial axis, the start and stop of each window."""
    results = []
    for window in np.ndindex(*map(len, spans)):
        box = [each[k] for each, k in zip(spans, window, strict=True)]
        inside = x[(..., *[slice(max(start, 0), stop) for start, stop in box])]
        results.append(reduce(inside, tuple(range(2, x.ndim)), math.prod(stop - start for start, stop in box)))
    return np.stack(results, -1).reshape(*x.shape[:2], *map(len, spans))


def _spans(x, kernel, stride, padding, ceil_mode):
    spans = []
    for n, k, s, p in zip(x.shape[2:], *_spelled_out(x, kernel, stride or kernel, padding), strict=True):
        overhang = s - 1 if ceil_mode else 0
        spans.append([(a, min(a + k, n + p)) for a in range(-p, n, s) if a + k <= n + p + overhang])
    return spans


def _bins(x, output_size):
    axes = zip(x.shape[2:], *_spelled_out(x, output_size), strict=True)
    return [[(math.floor(i * n / m), math.ceil((i + 1) * n / m)) for i in range(m)] for n, m in axes]


def _greatest(inside, axes, _):
    return inside.max(axes)


def _mean(inside, axes, _):
    return inside.mean(axes)


def _mean_with_padding(inside, axes, count):
    return inside.sum(axes) / count


def max_pool(x, kernel, stride=None, padding=0, ceil_mode=False):
    return _pooled(x, _spans(x, kernel, stride, padding, ceil_mode), _greatest)


def avg_pool(x, kernel, stride=None, padding=0, ceil_mode=False, count_include_pad=True):
    return _pooled(x, _spans(x, kernel, stride, padding, ceil_mode), _mean_with_padding if count_include_pad else _mean)


def adaptive_max_pool(x, output_size):
    return _pooled(x, _bins(x, output_size), _greatest)


def adaptive_avg_pool(x, output_size):
    return _pooled(x, _bins(x, output_size), _mean)


def resize(x, size, mode="nearest", align_corners=False):
    for axis, new in enumerate(*_spelled_out(x, size), 2):
        old = x.shape[axis]
        if mode == "nearest":
            x = x.take([math.floor(Fraction(i * old, new)) for i in range(new)], axis)
            continue
        places = np.linspace(0, old - 1, new) if align_corners else (np.arange(new) + 0.5) * old / new - 0.5
        weights = np.array([np.interp(places, np.arange(old), impulse) for impulse in np.eye(old)])
        x = np.moveaxis(np.moveaxis(x, axis, -1) @ weights, -1, axis)
    return x


def _record(reference, shapes, result=same, refuses="", **settings):
    name = reference.__name__
    return Call(
        name,
        shapes,
        lambda xp, *arrays: getattr(xp.nn, name)(*arrays, **settings),
        result,
        refuses,
        lambda *arrays: reference(*arrays, **settings),
    )


CALLS = [
    _record(conv, [(2, 4, 5, 6), (6, 2, 2, 3), (6,)], padding=(0, 1), dilation=(2, 1), groups=2),
    _record(conv_transpose, [(2, 3, 5), (3, 1, 2)], padding=1, groups=3),
    _record(max_pool, [(2, 3, 7)], refuses="c", kernel=2, padding=1),
    _record(avg_pool, [(2, 3, 7)], floating, kernel=2, stride=1),
    _record(adaptive_max_pool, [(2, 3, 7)], refuses="c", output_size=4),
    _record(adaptive_avg_pool, [(2, 3, 4, 5)], floating, output_size=1),
    _record(resize, [(2, 3, 4, 5)], size=(7, 3)),
]
