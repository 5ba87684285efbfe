"""Records a function at many sizes of its dynamic axes, to find out what depends on them.

Recording computes nothing, so large sizes cost no more than small ones. A size at which the function raises an error
is one that the model need not serve. Python code often treats 0 and 1 apart, so those may have programs of their own.
"""

from __future__ import annotations

import random
import time
import warnings
from collections.abc import Callable, Iterable, Mapping

from numbagrad.onnx.programs import ExportError, Listing, Varying, difference

Sizes = Mapping[str, int]  # by the names of the dynamic axes
Record = Callable[[Sizes], Listing]

_SWEEP = (2, 3, 4, 5, 6, 7, 8, 13, 16, 37, 64, 102, 319, 1024, 4099, 100_003)
_LARGE = (2**20 + 7, 2**23 + 5, 2**26, 2**29, 2**31 - 128)  # float32 holds each exactly
_NOTICEABLE = 0.01  # seconds
_MODERATE = 5000  # for sizes that several axes have at once
_FEWEST = 3  # sizes of an axis, from which a line and its proof follow
_MIXTURES = 6


def is_general(sizes: Sizes) -> bool:
    return all(size > 1 for size in sizes.values())


def spelled(sizes: Sizes) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items())


class Survey:
    """`points` are the sizes that `listings` were recorded at. The first is general, and the others are like it.

    `apart` has the axes and sizes, 0 or 1, at which the function does something else.
    """

    def __init__(self, record: Record, example: Sizes, notable_sizes: Iterable[int]) -> None:
        self._record, self._random = record, random.Random(0)
        self.points: list[Sizes] = []
        self.listings: list[Listing] = []
        self.apart: list[tuple[str, int]] = []
        self._errors: dict[tuple[int, ...], Exception | None] = {}
        self.base = base = dict(example)
        for axis in [axis for axis in base if base[axis] < 2]:
            base[axis] = next((size for size in _SWEEP if self._listing({**base, axis: size})), 0) or self._stuck(axis)
        self._errors.clear()
        if not self.add(base):
            raise self._errors[tuple(base.values())]  # type: ignore[misc]
        for axis in base:
            self._sweep(axis, {*(size for size in notable_sizes if size > 1), *base.values()})
        self.add(example)
        if len(base) > 1:
            self._mix()
        self.first_count = len(self.points)

    def _listing(self, sizes: Sizes) -> Listing | None:
        key = tuple(sizes.values())
        self._errors[key] = None
        try:
            with warnings.catch_warnings(action="ignore"):  # the example has given the user's
                return self._record(sizes)
        except ExportError as error:
            self.set_apart(sizes, ExportError(f"{error} (with {spelled(sizes)})"))
        except Exception as error:
            self._errors[key] = error
        return None

    def add(self, sizes: Sizes) -> bool:
        """Whether these sizes are new, and have given one more listing."""
        if tuple(sizes.values()) in self._errors or any(sizes[axis] == size for axis, size in self.apart):
            return False
        if (listing := self._listing(sizes)) is None:
            return False
        if self.listings and (cause := difference(self.listings[0], listing)):
            axes = " and ".join(repr(axis) for axis in sizes if sizes[axis] != self.base[axis])
            message = (
                f"the axis {axes} cannot be dynamic, as the function computes in another way with {spelled(sizes)} "
                f"than with {spelled(self.base)}: {cause}. Python must not branch on a dynamic size, or loop over one: "
                "use `cond`, `where` or `scan`"
            )
            self.set_apart(sizes, ExportError(message))
            return False
        self.points.append(dict(sizes))
        self.listings.append(listing)
        return True

    def set_apart(self, sizes: Sizes, error: ExportError) -> None:
        """Leave the 0 or 1 among these sizes to a program of its own. If there is none, raise the `error`."""
        if is_general(sizes):
            raise error from None
        self.apart.append(found := min(sizes.items(), key=lambda item: item[1]))
        kept = [k for k, point in enumerate(self.points) if found not in point.items()]
        self.points, self.listings = [self.points[k] for k in kept], [self.listings[k] for k in kept]

    def _along(self, axis: str) -> list[int]:
        """The general sizes that it has had alone."""
        return sorted(
            each[axis] for each in self.points if each[axis] > 1 and {**each, axis: self.base[axis]} == self.base
        )

    def _stuck(self, axis: str) -> int:
        error = next(each for each in reversed(self._errors.values()) if each is not None)
        raise ExportError(
            f"the axis {axis!r} cannot be dynamic, as the function fails at other sizes than the example's. "
            f"Axes that must be equal need the same name. The last error was {type(error).__name__}: {error}"
        ) from error

    def _sweep(self, axis: str, others: set[int]) -> None:
        """Small sizes come first, so that a loop in Python is found while it is short."""
        own = self.base[axis]
        others = others | {size + k for size in others if size > _MODERATE for k in (-1, 1)}
        small = {size for size in others if size < _SWEEP[-1]}
        tried = sorted({*_SWEEP, *small, own - 1, own + 1, 2 * own, 3 * own} - {0, 1})
        for size in tried:
            self.add({**self.base, axis: size})
        unit = 1 if own + 1 in self._along(axis) else own  # it may have to be a multiple of something
        for factor in (5, 7, 16, 64, 1024) if unit > 1 else ():
            self.add({**self.base, axis: factor * own})
        tried += self._climb(axis, [size - size % unit for size in _LARGE if size > unit])
        for size in sorted(size for size in others - small if size < max(tried)):
            self.add({**self.base, axis: size})
        for end, step in ((-1, 1), (0, -1)):  # to the very ends of its range, as a branch may lie near them
            good = self._along(axis)[end]
            bad = min((size for size in tried if (size - good) * step > 0), key=lambda size: size * step, default=good)
            while abs(bad - good) > 1:
                middle = (good + bad) // 2
                good, bad = (middle, bad) if self.add({**self.base, axis: middle}) else (good, middle)
        if len(self._along(axis)) < _FEWEST:
            self._stuck(axis)
        for size in (1, 0):
            self.add({**self.base, axis: size})

    def _climb(self, axis: str, sizes: list[int]) -> list[int]:
        """Those that were tried. It stops if Python's own work grows with the size, as for `np.arange(n).sum()`."""
        costs: list[float] = []
        for size in sizes:
            start = time.thread_time()
            is_served = self.add({**self.base, axis: size})
            costs.append(time.thread_time() - start)
            is_growing = len(costs) > 2 and costs[-1] > max(3 * costs[-2], _NOTICEABLE) and costs[-2] > 3 * costs[-3]
            if is_growing or not is_served:
                break
        return sizes[: len(costs)]

    def greatest(self, axis: str) -> int:
        """Of the sizes at which the function has been compared."""
        return max(point[axis] for point in self.points)

    def _mix(self) -> None:
        choices = {
            axis: [size for size in self._along(axis) if size <= _MODERATE] or [own] for axis, own in self.base.items()
        }
        for _ in range(_MIXTURES):
            self.add({axis: self._random.choice(sizes) for axis, sizes in choices.items()})
        for end in (0, -1):
            self.add({axis: sizes[end] for axis, sizes in choices.items()})
        for size in (1, 11, 384):
            self.add(dict.fromkeys(self.base, size))
        if min(map(self.greatest, self.base)) > _LARGE[-2]:  # so Python's own work does not grow with them
            self.add(dict.fromkeys(self.base, _SWEEP[-1]))
            self.add({axis: self.greatest(axis) for axis in self.base})

    def add_any(self, axes: Iterable[str]) -> bool:
        """Record at a few more sizes of these axes. Returns whether any was new."""
        ranges = {axis: self._along(axis) for axis in axes}
        draws = [
            (axis, self._random.randint(each[0], min(each[-1], each[0] + _MODERATE)))
            for axis, each in ranges.items()
            for _ in range(8)
        ]
        return sum(self.add({**self.base, axis: size}) for axis, size in draws) > 0

    def size_of(self, axis: str) -> Varying:
        return Varying(tuple([point[axis] for point in self.points]))

    def axes_of(self, number: Varying) -> list[str]:
        """Those that it depends on."""
        changed = [[axis for axis in point if point[axis] != self.base[axis]] for point in self.points]
        pairs = [axes for axes, value in zip(changed, number.values, strict=True) if value != number.values[0]]
        return list(
            dict.fromkeys(axis for axes in [each for each in pairs if len(each) == 1] or pairs for axis in axes)
        )
