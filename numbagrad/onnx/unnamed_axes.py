"""For MXNet's exporter, whose callers say only that axes may vary: which of them can, and which do so together."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

_MOST_TRIALS = 256  # for the axes that have one size


class InputAxis(NamedTuple):
    input: int
    axis: int


def _subsets(axes: Sequence[InputAxis], counts: range) -> Iterator[tuple[InputAxis, ...]]:
    every = (subset for count in counts for subset in itertools.combinations(axes, count))
    return itertools.islice(every, _MOST_TRIALS)


def _groups_of(
    axes: list[InputAxis], size: int, runs: Callable[[Mapping[InputAxis, int]], bool]
) -> Iterator[Sequence[InputAxis]]:
    """First as many as can leave their size together, and then the least sets of those that can leave the others.

    That takes two steps because a size of 1 broadcasts, and so seems to be free of the rest.
    """
    for other, third in [(2 * size or 2, 3 * size or 3), *[(size - 1, size - 2)] * (size > 3)]:
        trials = _subsets(axes, range(len(axes), 0, -1))
        free = next((each for each in trials if all(runs(dict.fromkeys(each, n)) for n in (other, third))), ())
        moved, left = dict.fromkeys(free, other), list(free)
        while left:
            trials = _subsets(left, range(1, len(left)))
            group = next((each for each in trials if runs(moved | dict.fromkeys(each, third))), tuple(left))
            left = [axis for axis in left if axis not in group]
            yield group
        if free:
            return


def varying_groups(
    sizes: Mapping[InputAxis, int], runs: Callable[[Mapping[InputAxis, int]], bool]
) -> list[Sequence[InputAxis]]:
    """The axes of each group must be equal. `runs` says whether the model takes some axes at other sizes."""
    by_size = {size: [axis for axis in sizes if sizes[axis] == size] for size in sizes.values()}
    return [group for size, axes in by_size.items() for group in _groups_of(axes, size, runs)]
