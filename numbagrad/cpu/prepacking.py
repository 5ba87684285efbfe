"""Packs a product's operand in tasks of its own, so that the panels can serve many products or many runs."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import replace

from numbagrad.base.dtypes import DType
from numbagrad.cpu import gemm, products
from numbagrad.cpu.host import level2_cache_bytes
from numbagrad.ir.accesses import load, store, temporary
from numbagrad.ir.tasks import Access, Buffer, Loop, Matrices, Product, number

_MANY_USES = 600  # of each element in one product, beside which packing it costs next to nothing
_STREAMED_BYTES = 1 << 19  # a left operand that comes from memory is best read in one stream


def prepacked(product: Product, steady: Collection[Buffer | None]) -> tuple[list[Loop], Product]:
    """The loops that pack an operand that lies in a `steady` buffer, if that pays, and the product that reads them."""
    *batch, rows, columns = product.shape
    if product.right.access.buffer in steady:
        is_batched = any(product.right.access.over(len(product.shape))[:-2])
        return _right(product) if rows < _MANY_USES or is_batched else ([], product)
    is_streamed = rows * product.depth * product.out.dtype.size >= _STREAMED_BYTES
    if product.left.access.buffer not in steady or product.left.is_packed or columns >= _MANY_USES:
        return [], product
    if not _is_by_panels(product) or not (is_streamed or products.packs_left(product)):
        return [], product
    down, along = product.left.access.over(len(product.shape))[-2:]
    loops, packed = _packed(
        product.left, product.out.dtype, batch, (rows, down), (product.depth, along), gemm.STRIP_ROWS
    )
    return loops, replace(product, left=Matrices(packed, product.out.dtype, is_packed=True))


def packed_for_pieces(product: Product) -> tuple[list[Loop], Product]:
    """Likewise for a tall product whose right operand fits the cache, and would be packed again for each piece."""
    *batch, rows, columns = product.shape
    outer = product.right.access.over(len(product.shape))[:-2]
    count = math.prod([size for size, stride in zip(batch, outer, strict=True) if stride])
    fits = count * product.depth * columns * product.out.dtype.size <= level2_cache_bytes()
    return _right(product) if fits and rows >= _MANY_USES else ([], product)


def _is_by_panels(product: Product) -> bool:
    """A thin product gains from panels too, if they stay in the cache and serve most of a strip."""
    *_, rows, columns = product.shape
    is_cached = product.depth * columns * product.out.dtype.size <= level2_cache_bytes()
    fills_strip = is_cached and gemm.STRIP_ROWS // 2 < rows < columns
    return 0 not in product.shape and (fills_strip or products.as_thin(product) is None)


def _right(product: Product) -> tuple[list[Loop], Product]:
    (*batch, _, columns), right, dtype = product.shape, product.right, product.out.dtype
    width, (down, across) = gemm.panel_width(dtype), right.access.over(len(product.shape))[-2:]
    if right.composite_axes or right.is_packed or not _is_by_panels(product):
        return [], product
    if columns % width == 0 and not products.packs_right(product):
        return [], product
    loops, packed = _packed(right, dtype, batch, (columns, across), (product.depth, down), width)
    *outer, across, down = packed.strides
    return loops, replace(product, right=Matrices(packed.with_strides((*outer, down, across)), dtype, is_packed=True))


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
