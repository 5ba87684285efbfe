"""NumPy's shorthands for `concat` and `split`: by rows, by columns, in depth and in blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from numbagrad.base.dtypes import DTypeLike
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import as_array
from numbagrad.ops.casting import copy
from numbagrad.ops.declaring.axes import integer, one_axis
from numbagrad.ops.promoting import as_arrays
from numbagrad.ops.shaping import expand_dims, with_rank
from numbagrad.ops.slicing import are_indices, as_pieces, concat, split

__all__ = [
    "append",
    "array_split",
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "block",
    "column_stack",
    "dsplit",
    "dstack",
    "hsplit",
    "hstack",
    "vsplit",
    "vstack",
]

Sections = int | Sequence[int]


def _one_or_each(widen: Callable[[Array], Array], arrays: Sequence[ArrayLike]) -> Any:
    results = tuple([widen(as_array(x)) for x in arrays])
    return results[0] if len(results) == 1 else results


def atleast_1d(*arys: ArrayLike) -> Any:
    """The array, or a view with one axis if it has none. Several arrays give a tuple."""
    return _one_or_each(lambda x: with_rank(x, 1), arys)


def atleast_2d(*arys: ArrayLike) -> Any:
    """The array, or a view of it as one row if it has fewer than two axes. Several arrays give a tuple."""
    return _one_or_each(lambda x: with_rank(x, 2), arys)


def atleast_3d(*arys: ArrayLike) -> Any:
    """The array, or a view with three axes: `(n,)` becomes `(1, n, 1)`, and `(m, n)` becomes `(m, n, 1)`."""
    return _one_or_each(lambda x: x if x.ndim > 2 else expand_dims(with_rank(x, 2), 2), arys)


def vstack(tup: Sequence[ArrayLike], *, dtype: DTypeLike = None, casting: str = "same_kind") -> Array:
    """The arrays one below the other, along the first axis. A vector counts as a row."""
    return concat([with_rank(x, 2) for x in as_pieces(list(tup), dtype)], 0, dtype=dtype, casting=casting)


def hstack(tup: Sequence[ArrayLike], *, dtype: DTypeLike = None, casting: str = "same_kind") -> Array:
    """The arrays side by side, along the second axis. Vectors and numbers are joined into one vector."""
    pieces = [with_rank(x, 1) for x in as_pieces(list(tup), dtype)]
    return concat(pieces, 1 if pieces and pieces[0].ndim > 1 else 0, dtype=dtype, casting=casting)


def dstack(tup: Sequence[ArrayLike]) -> Array:
    """The arrays one behind the other, along the third axis, after `atleast_3d`."""
    return concat([atleast_3d(x) for x in as_arrays(*tup)], 2)


def column_stack(tup: Sequence[ArrayLike]) -> Array:
    """The arrays side by side, along the second axis. A vector counts as a column."""
    return concat([x if x.ndim > 1 else with_rank(x, 2).T for x in as_arrays(*tup)], 1)


def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Array:
    """A copy of `arr` with `values` after its end along `axis`. Without one, both are flattened first."""
    return concat([arr, values], axis)


def _blocks_in(nested: Any, depth: int = 0) -> Iterator[tuple[ArrayLike, int]]:
    """Each with the number of lists around it."""
    if isinstance(nested, tuple):
        raise TypeError("block: arrange the blocks in lists, not in tuples")
    if not isinstance(nested, list):
        yield nested, depth
    elif not nested:
        raise ValueError("block: a list is empty")
    else:
        for item in nested:
            yield from _blocks_in(item, depth + 1)


def block(arrays: Any) -> Array:
    """An array from nested lists of blocks, such as the matrix `block([[a, b], [c, d]])`.

    The innermost lists are joined along the last axis, those around them along the one before, and so on.
    """
    given, depths = zip(*_blocks_in(arrays), strict=True)
    if len(set(depths)) > 1:
        raise ValueError(f"block: all blocks must lie equally deep in the lists, got depths {sorted(set(depths))}")
    blocks = as_arrays(*given)
    rank, remaining = max(depths[0], *(x.ndim for x in blocks)), iter(blocks)

    def joined(nested: Any, axis: int) -> Array:
        return concat([joined(item, axis + 1) for item in nested], axis) if axis else with_rank(next(remaining), rank)

    return joined(arrays, -depths[0]) if depths[0] else copy(blocks[0])


def array_split(ary: ArrayLike, indices_or_sections: Sections, axis: int = 0) -> list[Array]:
    """Like `split`, but where the size does not divide, the first views are one longer than the rest."""
    ary = as_array(ary)
    if are_indices(indices_or_sections):
        return split(ary, indices_or_sections, axis)
    if (parts := integer(indices_or_sections, "array_split", "the number of sections")) < 1:
        raise ValueError(f"array_split: needs one section or more, got {parts}")
    size, longer = divmod(ary.shape[one_axis(axis, ary.ndim, "array_split")], parts)
    return split(ary, [k * size + min(k, longer) for k in range(1, parts)], axis)


def vsplit(ary: ArrayLike, indices_or_sections: Sections) -> list[Array]:
    """`split` along the first axis, of an array that has two or more."""
    if (ary := as_array(ary)).ndim < 2:
        raise ValueError(f"vsplit: needs two axes or more, got {ary._layout}")
    return split(ary, indices_or_sections, 0)


def hsplit(ary: ArrayLike, indices_or_sections: Sections) -> list[Array]:
    """`split` along the second axis, or along the only one of a vector."""
    ary = as_array(ary)
    return split(ary, indices_or_sections, int(ary.ndim > 1))


def dsplit(ary: ArrayLike, indices_or_sections: Sections) -> list[Array]:
    """`split` along the third axis."""
    return split(ary, indices_or_sections, 2)
