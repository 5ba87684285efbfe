"""What the modules of cases have in common."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    """`build(library, random, scale)` returns a function and its arguments. Work is in proportion to `scale`.

    A case whose sizes are drawn is listed as a function that takes a Draw and returns the Case.
    """

    build: Callable
    moved: int = 0  # the bytes that it must read and write, if memory bounds it
    flops: int = 0  # or its floating-point operations, if those do
    published: float | None = None  # another tool's figure, to show beside ours
    tolerance: float | None = None  # in place of its suite's, for half precision; infinite if only shapes can agree
    has_kinks: bool = False  # where rounding can flip a ReLU, and so change a few elements of a gradient by much
    peer: str = ""  # the only one to run it, in a suite whose peers do not all have its function
    drawn: str = ""  # the sizes and layouts, for its row of the table

    def label(self, name):
        return f"{name}: {self.drawn}" if self.drawn else name


def normal(random, *shape, dtype=np.float32, scale=1.0):
    return (scale * random.standard_normal(shape)).astype(dtype)
