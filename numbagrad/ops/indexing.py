"""`x[key]` as NumPy has it, for reading and for writing: a slice first, then a gather or a scatter."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from numbagrad.autograd.saving import keep_saved_values
from numbagrad.autograd.tape import Mode, is_recording
from numbagrad.base import dtypes
from numbagrad.base.deferred import Deferred, NeedsValue, is_known, size_from
from numbagrad.base.layout import ArraySpec, Layout, Placement, Shape, is_gpu
from numbagrad.base.modes import modes
from numbagrad.base.storage import Storage
from numbagrad.core.arrays import DETACHED, Array, ArrayLike, make
from numbagrad.core.dispatch import execute
from numbagrad.core.operands import as_array, value_of
from numbagrad.ops.casting import astype, copy, stop_gradient
from numbagrad.ops.checks import checked
from numbagrad.ops.creation import arange, asarray, fill, full, storable, zeros
from numbagrad.ops.declaring.axes import integer
from numbagrad.ops.displacing import gathered_shape
from numbagrad.ops.gathering import gather, scatter
from numbagrad.ops.maths.comparisons import where
from numbagrad.ops.scattering import as_index_array, take
from numbagrad.ops.searching import nonzero
from numbagrad.ops.shaping import moveaxis, reshape
from numbagrad.ops.slicing import WHOLE, concat, sliced
from numbagrad.ops.writing import assign, assignable, copied_if_overlapping, involves_history, overwrite, prepare_write

__all__ = ["index_update"]

_ELEMENT_TYPES: dict[int, Any] = {size: getattr(ctypes, f"c_uint{8 * size}") for size in (1, 2, 4, 8)}
_ELEMENT_TYPES[16] = ctypes.c_uint64 * 2


class _Selection(NamedTuple):
    """A view, and the integer arrays that pick along its axes from `first` on."""

    view: Array
    indices: tuple[Array, ...] = ()
    first: int = 0
    original_axes: tuple[int, ...] = ()  # the picked axes, as the user numbers them
    is_element: bool = False
    is_slice: bool = False  # though it is gathered


def _array_entry(entry: Any, device: str) -> Array:
    try:
        index = as_index_array(entry, device)
    except (TypeError, OverflowError):
        index = None
    if index is None or index._layout.dtype.is_inexact:
        got = repr(entry) if index is None or not index.ndim else index._layout
        raise IndexError(f"an index must be an integer, a slice, ..., None or an array of integers or bools; got {got}")
    return index


def _entry(entry: Any, device: str) -> Any:
    """As a slicing Key has it, or an Array, or the ellipsis."""
    if entry is None or entry is ... or type(entry) is int or (type(entry) is Deferred and entry.kind is int):
        return entry
    if type(entry) is slice:
        bounds = (entry.start, entry.stop, entry.step)
        return tuple(
            [
                None if n is None else int(n) if type(n) is bool else integer(n, "index", "a slice's bound")
                for n in bounds
            ]
        )
    if isinstance(entry, int | np.integer) and type(entry) is not bool:
        return int(entry)
    return _array_entry(entry, device)


def _axes_used(entry: Any) -> int:
    if type(entry) is Array:
        return entry.ndim if entry._layout.dtype is dtypes.bool_ else 1
    return 0 if entry is None or entry is ... else 1


def _has_array_bounds(entry: Any) -> bool:
    return type(entry) is slice and isinstance(entry.start, Array) and isinstance(entry.stop, Array)


def _traced_range(entry: slice, size: int, device: str) -> Array:
    """The positions in `start:stop`, of which there must be a fixed number."""
    assert modes.tracer is not None
    start, stop, step = as_array(entry.start), as_array(entry.stop), 1 if entry.step is None else entry.step
    are_integers = all(not x.ndim and x._layout.dtype.is_integer for x in (start, stop))
    length = modes.tracer.distance(start, stop) if are_integers and type(step) is int and step > 0 else None
    if length is None or length < 0:
        raise NeedsValue("it takes a slice whose length depends on data")
    start, stop = (astype(x, dtypes.int64, copy=False, device=device) for x in (start, stop))
    fits = where(start < 0, (start >= -size) & (stop < 0), stop <= size) & (stop - start == length)
    message = f"the slice of {length} from index {{}} does not lie within an axis of size {size}"
    return checked(start, fits, message, IndexError) + arange(0, length, step, device=device)


def _with_gathered_slices(x: Array, key: Sequence[Any]) -> Sequence[Any]:
    """Slices with traced bounds become arrays of positions, and so do those between them and other indices."""
    if (at := next((k for k, entry in enumerate(key) if entry is ...), None)) is not None:
        key = [*key[:at], *[slice(None)] * (x.ndim + 1 - len(key)), *key[at + 1 :]]
    if len(key) > x.ndim or any(
        entry is None
        or entry is ...
        or type(entry) is bool
        or isinstance(entry, list | tuple)
        or getattr(entry, "ndim", 0)
        for entry in key
    ):
        raise NeedsValue("it takes a slice whose bounds are arrays together with other arrays or new axes")
    picks = [k for k, entry in enumerate(key) if type(entry) is not slice or _has_array_bounds(entry)]
    axes, entries = [k for k in range(picks[0], picks[-1] + 1) if type(key[k]) is slice], list(key)
    for number, k in enumerate(axes):
        size, entry = x.shape[k], key[k]
        positions = (
            _traced_range(entry, size, x.device) if k in picks else get_item(arange(size, device=x.device), entry)
        )
        entries[k] = reshape(positions, (positions.size, *[1] * (len(axes) - number - 1)))
    return entries


def _select(x: Array, key: Any) -> _Selection:
    key = key if type(key) is tuple else (key,)
    if modes.tracer is not None and any(map(_has_array_bounds, key)):
        return _select(x, tuple(_with_gathered_slices(x, key)))._replace(is_slice=True)
    entries = [_entry(entry, x.device) for entry in key]
    spare = x.ndim - sum(map(_axes_used, entries))
    if spare < 0:
        raise IndexError(f"too many indices: the array is {x.ndim}-dimensional, but {x.ndim - spare} were indexed")
    if sum(entry is ... for entry in entries) > 1:
        raise IndexError("an index can have only one ellipsis")
    basic: list[Any] = []
    picks: list[tuple[int, int, Array]] = []  # each array with its first axis in the view, and in `x`
    axis = view_axis = 0
    for entry in entries:
        if type(entry) is Array:
            picks.append((view_axis, axis, entry))
        count = spare if entry is ... else _axes_used(entry)
        parts: list[Any] = [entry]
        if entry is ... or type(entry) is Array:  # a lone True or False picks from a new axis
            parts = [WHOLE] * count if count or entry is ... else [None]
        basic += parts
        axis, view_axis = axis + count, view_axis + sum(part is None or type(part) is tuple for part in parts)
    if not picks:
        return _Selection(
            sliced(x, tuple(basic)), is_element=spare == view_axis == 0 and all(e is not ... for e in entries)
        )
    # With an array, an integer counts as one too. If anything else separates them, the picked axes come first.
    advanced = [
        k for k, entry in enumerate(entries) if entry is not None and entry is not ... and type(entry) is not tuple
    ]
    first = picks[0][0] if advanced[-1] - advanced[0] < len(advanced) else 0
    view = x if all(part is WHOLE for part in basic) else sliced(x, tuple(basic))
    return _picking(view, picks, first)


def _picking(view: Array, picks: list[tuple[int, int, Array]], first: int) -> _Selection:
    picked = [at + k for at, _, index in picks for k in range(max(1, _axes_used(index)))]
    if picked != list(range(first, first + len(picked))):
        view = moveaxis(view, picked, range(first, first + len(picked)))
    indices: list[Array] = []
    original_axes: list[int] = []
    for _, axis, index in picks:
        if index._layout.dtype is not dtypes.bool_:
            found: tuple[Array, ...] = (index,)
        else:
            view, found = _positions(view, first + len(indices), index if index.ndim else reshape(index, 1), axis)
        indices += found
        original_axes += range(axis, axis + len(found))
    return _Selection(view, tuple(indices), first, tuple(original_axes))


def _matching(sizes: Shape, mask_shape: Shape, axis: int, number: int) -> int:
    if sizes != mask_shape:
        raise IndexError(f"a boolean index of shape {mask_shape} does not match the sizes {sizes} from axis {axis} on")
    return sizes[number]


def _positions(view: Array, at: int, mask: Array, axis: int) -> tuple[Array, tuple[Array, ...]]:
    """The index arrays that stand for a mask. Where the view allows, its axes are merged and one is enough."""
    shape, end = view.shape, at + mask.ndim
    sizes = [size_from(_matching, shape[at:end], mask.shape, axis, number) for number in range(mask.ndim)]
    if not is_known(tuple(sizes)):  # the check runs when an operator asks for these sizes
        mask = reshape(mask, sizes)
    if mask.ndim > 1 and view._layout.is_contiguous:
        return reshape(view, (*shape[:at], math.prod(mask.shape), *shape[end:])), nonzero(reshape(mask, -1))
    return view, nonzero(mask)


@lru_cache(maxsize=256)
def _inner_layout(layout: Layout, rank: int) -> Layout | None:
    """Of what `rank` integers select, if `_at_integers` can make that."""
    shape, device = layout.shape[rank:], layout.spec.device
    if layout.placement is not Placement.REAL or rank > len(layout.shape) or not layout.spec.size:
        return None
    if not shape and is_gpu(device):
        return None
    return Layout(ArraySpec(shape, layout.dtype, device), layout.strides[rank:], layout.is_writable or not shape)


def _at_integers(x: Array, key: tuple[Any, ...]) -> Array | None:
    """`x[key]` for integers within bounds, without dispatch: in a loop over elements, each would need its own plan."""
    layout, address, axis = x._layout, x._address, 0
    if (inner := _inner_layout(layout, len(key))) is None:
        return None
    for index in key:
        size = layout.shape[axis]
        if type(index) is not int or not -size <= index < size:
            return None
        address, axis = address + index % size * layout.strides[axis], axis + 1
    if not inner.shape:  # an element is a copy, too small to be worth a block of the pool
        kind = _ELEMENT_TYPES[inner.dtype.size]
        element = kind.from_buffer_copy(kind.from_address(address))
        address = ctypes.addressof(element)
        return make(inner, Storage.at(address, element), address)
    view = make(inner, x._storage, address)
    if x._seen is DETACHED:
        view._seen = DETACHED
    return view


def get_item(x: Array, key: Any) -> Array:
    if modes.run is execute and type(x) is Array:  # no interceptor needs to see the call
        first = key[0] if type(key) is tuple and key else key
        if type(first) is int and (found := _at_integers(x, key if type(key) is tuple else (key,))) is not None:
            return found
    view, indices, first, original_axes, is_element, is_slice = _select(as_array(x), key)
    if indices:
        picked = gather(view, *indices, parameters=(first, original_axes))
        if is_slice and modes.tracer is not None:
            modes.tracer.note_slice(picked, view)
        return picked
    if is_element:
        return copy(view)  # as NumPy's are: `x[0], x[1] = x[1], x[0]` swaps
    if view._link is not None and view is not x:
        view._link.is_mutable = True
    return view


def set_item(x: Array, key: Any, value: ArrayLike) -> None:
    x = as_array(x)
    values = storable(value, x._layout.dtype, x._layout.spec.device)
    if is_recorded := involves_history(x, values):
        prepare_write(x)
    elif is_recording():
        keep_saved_values(x)
    view, indices, first, original_axes, *_ = _select(x, key)
    values = assignable(values, view, len(gathered_shape(view.shape, first, indices)) if indices else view.ndim)
    if is_recorded and indices:
        given = value_of(values) if is_recording() or values._node is None else stop_gradient(values)
        with Mode(True, None):  # what is not written keeps its history, even under `pause`
            overwrite(x, index_update(x, key, given))
    elif is_recorded:
        overwrite(view, values)
    elif indices:
        indices = tuple(map(stop_gradient, indices))
        scatter(view, copied_if_overlapping(view, values), *indices, parameters=(first, original_axes))
    else:
        assign(view, values)


def index_update(x: ArrayLike, key: Any, value: ArrayLike, /) -> Array:
    """A copy of `x` after `x[key] = value`. Gradients flow to what is left of `x`, and of `value`."""
    x, constant = as_array(x), stop_gradient(x)
    view, indices, first, *_ = _select(constant, key)
    shape = gathered_shape(view.shape, first, indices) if indices else view.shape
    values = fill(
        assignable(asarray(value, x._layout.dtype, x.device), x, len(shape)), shape, x._layout.dtype, x.device
    )
    if not (is_recording() and (x._node or values._node)):
        set_item(updated := copy(constant), key, values)
        return updated
    # Assigning each value's number settles which of them win, and one gather then fetches those.
    sources = full(x.shape, 0, dtypes.int64, device=x.device)
    set_item(sources, key, reshape(arange(1, values.size + 1, device=x.device), shape))
    padded = concat([zeros(1, x._layout.dtype, device=x.device), values], axis=None)
    return where(sources > 0, take(padded, sources), x)
