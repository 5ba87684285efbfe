"""Einstein's notation, as a series of matrix products."""

from __future__ import annotations

import itertools
import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

from numbagrad.base.dtypes import DType
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import as_array
from numbagrad.ops import reductions
from numbagrad.ops.casting import astype
from numbagrad.ops.declaring.rules import common_dtype
from numbagrad.ops.linalg.diagonals import diagonal
from numbagrad.ops.products import matmul
from numbagrad.ops.shaping import permute_dims, reshape

Labels = tuple[str, ...]  # per axis a letter; the axes of an ellipsis are numbered from the right
_SUBSCRIPTS = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class _Term(NamedTuple):
    array: Array
    labels: Labels

    def grouped(self, *groups: Sequence[str]) -> Array:
        """The array with one axis for each group of labels."""
        order = [self.labels.index(label) for group in groups for label in group]
        shape = [math.prod(self.sizes(group)) for group in groups]
        return reshape(permute_dims(self.array, order), shape)

    def sizes(self, labels: Sequence[str]) -> list[int]:
        return [self.array.shape[self.labels.index(label)] for label in labels]


def _split(text: str) -> tuple[str, bool, str]:
    """The letters before an ellipsis, whether there is one, and the letters after it."""
    found = _SUBSCRIPTS.fullmatch(text)
    if found is None:
        raise ValueError(f"einsum: subscripts must be letters and at most one '...', got {text!r}")
    return found[1], bool(found[2]), found[3]


def _ellipsis(rank: int) -> Labels:
    return tuple(f"...{axis}" for axis in range(-rank, 0))


def _input_labels(text: str, rank: int) -> Labels:
    before, has_ellipsis, after = _split(text)
    unnamed = rank - len(before + after)
    if unnamed < 0 or (unnamed and not has_ellipsis):
        raise ValueError(f"einsum: subscripts {text!r} do not fit an operand with {rank} axes")
    return (*before, *_ellipsis(unnamed), *after)


@lru_cache(maxsize=1024)
def _parse(subscripts: str, ranks: tuple[int, ...]) -> tuple[tuple[Labels, ...], Labels]:
    """The labels of each operand, and of the result."""
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    texts = given.split(",")
    if len(texts) != len(ranks):
        raise ValueError(f"einsum: {subscripts!r} describes {len(texts)} operands, got {len(ranks)}")
    inputs = tuple(map(_input_labels, texts, ranks))
    counts = Counter(itertools.chain(*inputs))
    batch = _ellipsis(sum(not label.isalpha() for label in counts))
    if not arrow:
        return inputs, (*batch, *sorted(label for label, count in counts.items() if label.isalpha() and count == 1))
    before, has_ellipsis, after = _split(wanted)
    if batch and not has_ellipsis:
        raise ValueError(f"einsum: the output of {subscripts!r} needs a '...' for the axes that have no letter")
    for letter in before + after:
        if letter not in counts or wanted.count(letter) > 1:
            raise ValueError(f"einsum: {letter!r} must be in an input, and only once in the output, of {subscripts!r}")
    return inputs, (*before, *batch, *after)


def _without_repeats(x: Array, labels: Labels) -> _Term:
    """A label that an operand has twice stands for a diagonal."""
    for second, label in enumerate(labels):
        first = labels.index(label)
        if first < second:
            if x.shape[first] != x.shape[second]:
                raise ValueError(
                    f"einsum: the axes {label!r} of an operand have sizes {x.shape[first]} and {x.shape[second]}"
                )
            others = [each for axis, each in enumerate(labels) if axis not in (first, second)]
            return _without_repeats(diagonal(x, 0, first, second), (*others, label))
    return _Term(x, labels)


def _label_sizes(terms: Sequence[_Term]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for x, labels in terms:
        for label, size in zip(labels, x.shape, strict=True):
            known = sizes.setdefault(label, size)
            if known is size or known == size or size == 1:
                continue
            if known != 1:
                shapes = " and ".join(str(term.array.shape) for term in terms)
                raise ValueError(f"einsum: axis {label!r} has sizes {known} and {size} in shapes {shapes}")
            sizes[label] = size
    return sizes


def _without_broadcast_axes(term: _Term, sizes: dict[str, int]) -> _Term:
    """An operand is constant along an axis that broadcasts, so it can do without that axis."""
    pairs = zip(term.labels, term.array.shape, strict=True)
    kept = tuple(label for label, size in pairs if size is sizes[label] or size == sizes[label])
    return term if kept == term.labels else _Term(reshape(term.array, term.sizes(kept)), kept)


def _needed(output: Labels, terms: Sequence[_Term], *apart_from: int) -> set[str]:
    return set(output).union(*(term.labels for number, term in enumerate(terms) if number not in apart_from))


def _summed(term: _Term, needed: Collection[str], dtype: DType) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in needed]
    if not axes:
        return term
    return _Term(reductions.sum(term.array, axes, dtype), tuple(label for label in term.labels if label in needed))


def _product(left: _Term, right: _Term, needed: Collection[str]) -> _Term:
    batch = [label for label in left.labels if label in right.labels and label in needed]
    depth = [label for label in left.labels if label in right.labels and label not in needed]
    rows = [label for label in left.labels if label not in right.labels]
    columns = [label for label in right.labels if label not in left.labels]
    apart = [[label] for label in batch]  # merging them could take a copy
    x1, x2 = left.grouped(*apart, rows, depth), right.grouped(*apart, depth, columns)
    shape = left.sizes(batch + rows) + right.sizes(columns)
    return _Term(reshape(matmul(x1, x2) if depth else x1 * x2, shape), (*batch, *rows, *columns))


def _best_pair(terms: Sequence[_Term], output: Labels, sizes: dict[str, int]) -> tuple[int, int]:
    """The two terms whose product frees the most memory, and then takes the least work. Outer products come last."""

    def volume(labels: Collection[str]) -> int:
        return math.prod(sizes[label] for label in labels)

    def cost(pair: tuple[int, int]) -> tuple[bool, int, int]:
        left, right = (set(terms[number].labels) for number in pair)
        growth = volume((left | right) & _needed(output, terms, *pair)) - volume(left) - volume(right)
        return left.isdisjoint(right), growth, volume(left | right)

    return (0, 1) if len(terms) == 2 else min(itertools.combinations(range(len(terms)), 2), key=cost)


def einsum(subscripts: str, /, *operands: ArrayLike, optimize: bool | str = True) -> Array:
    """The sum of products that `subscripts` describes in Einstein's notation, such as `"bij,bjk->bik"`.

    Operands are multiplied two at a time, in a greedy order, whatever `optimize` says.
    """
    if not isinstance(subscripts, str):
        raise TypeError(f"einsum: the subscripts must be a string, got {type(subscripts).__name__}")
    arrays = [as_array(x) for x in operands]
    inputs, output = _parse(subscripts, tuple(x.ndim for x in arrays))
    dtype = common_dtype(*(x._layout for x in arrays))
    # Half precision is rounded once: a single product sees to that itself, and longer chains stay in float32.
    if len(arrays) > 2 or any(x._layout.dtype is not dtype for x in arrays):
        arrays = [astype(x, dtype.compute, copy=False) for x in arrays]
    terms = list(map(_without_repeats, arrays, inputs))
    sizes = _label_sizes(terms)
    terms = [_without_broadcast_axes(term, sizes) for term in terms]
    terms = [_summed(term, _needed(output, terms, number), dtype.compute) for number, term in enumerate(terms)]
    while len(terms) > 1:
        first, second = _best_pair(terms, output, sizes)
        terms[first] = _product(terms[first], terms[second], _needed(output, terms, first, second))
        del terms[second]
    result, labels = terms[0]
    return astype(permute_dims(result, [labels.index(label) for label in output]), dtype, copy=False)
