"""Packs a product's operand in tasks of its own, so that the panels can serve many products or many runs."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from numbagrad.base.dtypes import DType
from numbagrad.cpu import gemm, products
from numbagrad.ir.accesses import load, store, temporary
from numbagrad.ir.tasks import Access, Buffer, Loop, Matrices, Product, number

_MANY_USES = 600  # of each element in one product, beside which packing it costs next to nothing
_STREAMED_BYTES = 1 << 19  # a left operand that comes from memory is best read in one stream


def prepacked(product: Product, steady: Collection[Buffer | None]) -> tuple[list[Loop], Product]:
    """The loops that pack an operand that lies in a `steady` buffer, if that pays, and the product that reads them."""
    (*batch, rows, columns), dtype = product.shape, product.out.dtype
    if 0 in product.shape or products.as_thin(product) is not None:
        return [], product
    left, right = (each.access.over(len(product.shape)) for each in (product.left, product.right))
    width = gemm.panel_width(dtype)
    if product.right.access.buffer in steady and not (product.right.composite_axes or product.right.is_packed):
        is_ragged = columns % width != 0
        if (products.packs_right(product) or is_ragged) and (rows < _MANY_USES or any(right[:-2])):
            loops, packed = _packed(product.right, dtype, batch, (columns, right[-1]), (product.depth, right[-2]), width)
            *outer, across, down = packed.strides
            return loops, replace(product, right=Matrices(packed.with_strides((*outer, down, across)), dtype, None, True))
    elif product.left.access.buffer in steady and not product.left.is_packed and columns < _MANY_USES:
        if products.packs_left(product) or rows * product.depth * dtype.size >= _STREAMED_BYTES:
            lines, depth = (rows, left[-2]), (product.depth, left[-1])
            loops, packed = _packed(product.left, dtype, batch, lines, depth, gemm.STRIP_ROWS)
            return loops, replace(product, left=Matrices(packed, dtype, None, True))
    return [], product


def _packed(
    source: Matrices, dtype: DType, batch: list[int], lines: tuple[int, int], depth: tuple[int, int], width: int
) -> tuple[list[Loop], Access]:
    """`lines` and `depth` are extents with their strides. The result has strides for the batch and for those two."""
    (count, across), (length, along), outer = lines, depth, source.access.over(len(batch) + 2)[:-2]
    batch = [size if stride else 1 for size, stride in zip(batch, outer, strict=True)]
    (whole, rest), panel = divmod(count, width), length * width * dtype.size
    panels = temporary((*batch, whole + bool(rest), length, width), dtype)

    def copy(first: int, panel_count: int, line_count: int) -> Loop:
        start = source.access.offset + first * width * across
        value = load(Access(source.access.buffer, start, (*outer, width * across, along, across)), source.dtype)
        place = panels._replace(offset=first * panel)
        return Loop((*batch, panel_count, length, line_count), (store(value.to(dtype), place),))

    loops = [copy(0, whole, width)] * bool(whole)
    if rest:  # the unused lines are multiplied too, and stray bits could be slow denormals
        zeros = store(number(0, dtype), panels._replace(offset=whole * panel))
        loops += [Loop((*batch, 1, length, width), (zeros,)), copy(whole, 1, rest)]
    return loops, panels.with_strides((*panels.strides[:-3], length * dtype.size, width * dtype.size))
