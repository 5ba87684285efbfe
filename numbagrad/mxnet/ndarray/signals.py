"""The operators of `nd.contrib` for Fourier transforms, sketches and point processes."""

from __future__ import annotations

from collections.abc import Sequence

from numbagrad import fft as fourier, ops
from numbagrad.base import dtypes
from numbagrad.core.arrays import Array
from numbagrad.gluon.functional import as_indices
from numbagrad.mxnet.ndarray.networks.common import (
    as_wide_floats,
    check_shape,
    contrib_operator,
    positions,
    to_float_type,
)
from numbagrad.mxnet.records import Attributes, DTypes
from numbagrad.mxnet.shape_rules import apart_from
from numbagrad.ops.checks import checked
from numbagrad.transforms.loops import recur

__all__ = ["count_sketch", "fft", "hawkesll", "ifft"]


@contrib_operator
def fft(data: Array, compute_size: int = 128) -> Array:
    """The transform of real rows, with real and imaginary parts in turn. `compute_size` only tunes MXNet."""
    spectrum = fourier.fft(as_wide_floats(data))
    pairs = ops.stack([ops.real(spectrum), ops.imag(spectrum)], -1)
    return to_float_type(ops.reshape(pairs, (*data.shape[:-1], 2 * data.shape[-1])), data)


@contrib_operator
def ifft(data: Array, compute_size: int = 128) -> Array:
    """The real part of the reverse of `fft`, times the length of a row."""
    if data.shape[-1] % 2:
        raise ValueError(f"ifft: the last axis must hold pairs of real and imaginary parts, got shape {data.shape}")
    x = as_wide_floats(data)
    return to_float_type(ops.copy(ops.real(fourier.ifft(x[..., ::2] + 1j * x[..., 1::2], norm="forward"))), data)


@contrib_operator
def count_sketch(data: Array, h: Array, s: Array, out_dim: int, processing_batch_size: int = 32) -> Array:
    """Element `i` of each row is multiplied by `s[0, i]`, and added to element `h[0, i]` of the result's."""
    check_shape(h, (1, data.shape[-1]), "count_sketch", "h")
    check_shape(s, h.shape, "count_sketch", "s")
    blank = ops.zeros((*data.shape[:-1], out_dim), data.dtype, device=data.device)
    return ops.scatter_add(blank, as_indices(h[0]), data * s[0], -1)


def _hawkes_dtypes(attributes: Attributes, known: DTypes) -> DTypes:
    return {**apart_from("marks")(attributes, known), "marks": dtypes.int32}


@contrib_operator.declare(outputs="output out_state", dtypes=_hawkes_dtypes)
def hawkesll(
    lda: Array,
    alpha: Array,
    beta: Array,
    state: Array,
    lags: Array,
    marks: Array,
    valid_length: Array,
    max_time: Array,
) -> list[Array]:
    """The log-likelihood of each row of events, and the state at `max_time`, in a Hawkes process for each mark.

    The rate of a mark is `lda + alpha * beta * state`. Its state decays at the rate `beta`, and each event adds 1.
    """
    check_shape(lda, (None, None), "hawkesll", "lda")
    batch, kinds = lda.shape
    for name, x, shape in (
        ("alpha", alpha, (kinds,)),
        ("beta", beta, (kinds,)),
        ("state", state, lda.shape),
        ("lags", lags, (batch, None)),
        ("marks", marks, lags.shape),
        ("valid_length", valid_length, (batch,)),
        ("max_time", max_time, (batch,)),
    ):
        check_shape(x, shape, "hawkesll", name)
    given = lda, alpha, beta, state, lags, max_time
    lda, alpha, beta, state, lags, max_time = map(as_wide_floats, given)
    is_valid = positions(lags, 1) < valid_length[:, None]
    lags, marks = ops.where(is_valid, lags, 0), ops.where(is_valid, as_indices(marks), 0)
    marks = checked(marks, (marks >= 0) & (marks < kinds), "hawkesll: there is no process for the mark {}")
    events = is_valid.T[:, :, None] & (marks.T[:, :, None] == positions(lda, 1))

    def advance(earlier: Array, row: Sequence[Array]) -> tuple[Array, Array]:
        decayed = earlier * row[0]
        return decayed + row[1], decayed

    last, before_events = recur(advance, state, [ops.exp(-beta * lags.T[:, :, None]), events])
    final = last * ops.exp(-beta * (max_time - ops.sum(lags, 1))[:, None])
    log_rates = ops.log(ops.where(events, lda + alpha * beta * before_events, 1))
    # The integral of `beta * state` is all that the state has lost by decaying.
    integrals = lda * max_time[:, None] + alpha * (state + ops.sum(events, 0) - final)
    return [to_float_type(x, *given) for x in (ops.sum(log_rates, (0, 2)) - ops.sum(integrals, 1), final)]
