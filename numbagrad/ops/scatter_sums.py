"""The sums of a scatter. One running total for each element would lose a digit for every tenfold in its length."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType
from numbagrad.base.layout import Layout, Shape, dense_strides
from numbagrad.core.operands import Ref
from numbagrad.ir.tasks import Expr, Loop, Opcode, Task, number, position
from numbagrad.ops.declaring.axes import broadcast
from numbagrad.ops.declaring.rows import SUM, index_dtype, reduction_loop
from numbagrad.ops.displacing import Indexed
from numbagrad.ops.slicing import added_up

SHORT_SUM = 256  # terms that may go into one running total, as in a matrix product
_ENTRIES_PER_COPY = 8  # for each place, so that to clear and add the copies costs little beside the scatter
_SHORTEST_BLOCK = 64  # entries; less than SHORT_SUM, as adding the copies has an error too
_SLOT_COST = 12  # of finding an entry's slot, in elements


class Scatter(NamedTuple):
    """`values` are to be added up in `out`. An *entry* is one position in the indices, which names a *place* there."""

    out: Ref
    values: Ref
    indices: Sequence[Ref]
    first: int
    named_axes: tuple[int, ...]

    @property
    def _places(self) -> Shape:
        return self.out.shape[self.first : self.first + len(self.indices)]

    @property
    def _entries(self) -> Shape:
        return broadcast(*(index.shape for index in self.indices))

    def sums(self) -> list[Task]:
        """In double precision; or in blocks, if the values have that already."""
        dtype, entries, places = self.out.dtype, math.prod(self._entries), math.prod(self._places)
        if entries <= SHORT_SUM or not dtype.is_inexact or 0 in self.out.shape:
            return self.short_sums()
        if (double := dtypes.promote(dtype, dtypes.float64)) is dtype:
            bits = (max(_SHORTEST_BLOCK, _ENTRIES_PER_COPY * places) - 1).bit_length()
            return self._in_copies(bits) if entries >> bits else self.short_sums()
        width = self.out.layout.spec.size // places
        is_sparse = entries * (2 * width + _SLOT_COST) < places * width
        return self._in_slots(double) if is_sparse else added_up(self.out, self._adding, double)

    def short_sums(self) -> list[Task]:
        """Each element is one running total."""
        zeros, check, *rest = added_up(self.out, self._adding)
        return [check, zeros, *rest]  # a bad index leaves `out` alone, which may be a gradient

    def _adding(self, sums: Ref, *shift: Expr) -> list[Task]:
        indexed = Indexed(sums, self.indices, self.first, self.named_axes, *shift)
        return [*indexed.checks, indexed.storing(self.values.load(), Opcode.ACCUMULATE)]

    def _entry_numbers(self) -> Expr:
        return position(dense_strides(self._entries, 1))

    def _in_slots(self, dtype: DType) -> list[Task]:
        """For few entries among many places. Those that name one place agree on the slot of any one of them."""
        count = math.prod(self._entries)
        table, slots = (self.out.scratch(shape, index_dtype(count)) for shape in (self._places, self._entries))
        before, after = self.out.shape[: self.first], self.out.shape[self.first + len(self.indices) :]
        sums = self.out.scratch((*before, count, *after), dtype)
        named, in_slots = Indexed(table, self.indices, 0, self.named_axes), Indexed(sums, [slots], self.first, (0,))
        in_out = Indexed(self.out, self.indices, self.first, self.named_axes)
        return [
            *named.checks,
            named.storing(self._entry_numbers()),
            _filling(slots, named.load()),
            *in_slots.checks,
            _filling(sums, number(0)),
            in_slots.storing(self.values.load(), Opcode.ACCUMULATE),
            *in_out.checks,
            _filling(self.out, number(0)),
            in_out.storing(in_slots.load()),
        ]

    def _in_copies(self, bits: int) -> list[Task]:
        """Each `2 ** bits` entries have a copy of `out` to themselves."""
        count = (math.prod(self._entries) - 1 >> bits) + 1
        copies = self.out.scratch((count, *self.out.shape), self.out.dtype)
        first_copy = copies._replace(layout=Layout(self.out.layout.spec))
        shift = self._entry_numbers().map(operator.rshift, number(bits)) * number(copies.layout.strides[0])
        total = reduction_loop(self.out, copies.load().fold(SUM), copies.shape, (0,))
        return [_filling(copies, number(0)), *self._adding(first_copy, shift), total]


def _filling(x: Ref, value: Expr) -> Loop:
    return Loop(x.shape, (x.store(value),))
