"""Cases that make one call, described by its operands."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bench.case import Case

_DISTINCT = 1_000_003  # more values than this are repeated, as drawing all would take longer than timing
# The shape that is stored, and the view of it. Views are taken within the call, as JAX has none outside `jit`.
_LAYOUTS = {
    "": (lambda shape: shape, lambda xp, x: x),
    "transposed": (lambda shape: (*shape[:-2], shape[-1], shape[-2]), lambda xp, x: x.mT),
    "sliced": (lambda shape: (*shape[:-1], shape[-1] + 5), lambda xp, x: x[..., 2:-3]),
    "channels last": (lambda shape: (shape[0], *shape[2:], shape[1]), lambda xp, x: xp.moveaxis(x, -1, 1)),
}


def _repeated(sample):
    return lambda random, shape: np.resize(sample(random, min(math.prod(shape), _DISTINCT)), shape)


def uniform(low, high):
    return _repeated(lambda random, count: random.uniform(low, high, count))


def integers(low, high):
    return _repeated(lambda random, count: random.integers(low, high, count))


def distinct(random, shape):
    """Without ties, which an unstable sort may put in any order."""
    return random.permutation(math.prod(shape)).reshape(shape)


_real = _repeated(lambda random, count: random.standard_normal(count))
_BY_DTYPE = {
    "bool": integers(0, 2),
    "int64": integers(0, 2),
    "complex64": lambda random, shape: _real(random, shape) + 1j * _real(random, shape),
}


class Operand(NamedTuple):
    shape: tuple
    dtype: str = "float32"
    values: Callable | None = None  # of a generator and a shape; by default normal, or for a mask 0 and 1
    layout: str = ""
    grows: int | None = 0  # the axis that grows with the scale

    @property
    def size(self):
        return math.prod(self.shape)

    @property
    def bytes(self):
        return self.size * (2 if self.dtype == "bfloat16" else np.dtype(self.dtype).itemsize)

    def stored(self, library, random, scale=1):
        shape = tuple(size * scale if axis == self.grows else size for axis, size in enumerate(self.shape))
        values = (self.values or _BY_DTYPE.get(self.dtype, _real))(random, _LAYOUTS[self.layout][0](shape))
        if self.dtype == "bfloat16":  # which NumPy lacks
            return library.cast(library.array(values.astype(np.float32)), self.dtype)
        return library.array(values.astype(self.dtype))

    def __str__(self):
        words = "x".join(map(str, self.shape)), "" if self.dtype == "float32" else self.dtype, self.layout
        return " ".join(filter(None, words))


def call(function_of, *operands, **settings):
    """`function_of(library)` gives the function to call."""

    def build(library, random, scale):
        function, views = function_of(library), [_LAYOUTS[each.layout][1] for each in operands]

        def on_views(*arrays):
            return function(*[view(library.xp, x) for view, x in zip(views, arrays, strict=True)])

        timed = on_views if any(each.layout for each in operands) else function
        return library.operator(timed), [each.stored(library, random, scale) for each in operands]

    return Case(build, **{"drawn": ", ".join(map(str, operands)), **settings})


def everywhere(function):
    """For a function that is the same in every library."""
    return lambda library: function


def matrix(draw, size, columns=(100, 3000)):
    """A shape with about so many elements."""
    width = draw.size(*columns)
    return draw.near(size / width), width


def gather(height, rows, width):
    table = Operand((height, width), grows=None)
    return call(lambda library: library.take_rows, table, rows, moved=8 * rows.size * width)
