"""Plans a matrix product: the size of its tiles, and which operands are packed."""

from __future__ import annotations

import math

from numbagrad.base.dtypes import DType
from numbagrad.cpu import gemm, loader, packing, threads, tiling
from numbagrad.cpu.grid import CpuLaunch, KernelCall
from numbagrad.cpu.host import level2_cache_bytes, processor
from numbagrad.ir.axes import Axis
from numbagrad.ir.program import StrideClass, linearize
from numbagrad.ir.tasks import Access, Matrices, Product
from numbagrad.kernels.tile import SCRATCH_BYTES, Sizes

_DEPTH_BYTES = 1024  # of one line of a panel. Fixed, as it decides the order of the sums
_FEW_ROWS = 2 * gemm.STRIP_ROWS  # too few to repay packing the right operand
_SMALL_BYTES = 32 << 10  # an operand that stays in the first-level cache however it lies
_SMALLEST_TILE = 4_000  # nanoseconds
_LARGEST_TILE = 100_000_000  # nanoseconds: Ctrl-C is seen only between tiles


def launches(product: Product, name: str) -> list[CpuLaunch]:
    if 0 in product.shape:
        return []
    *batch, rows, columns = product.shape
    dtype, rank = product.out.dtype, len(product.shape)
    left, right, out = (matrices.access.over(rank) for matrices in (product.left, product.right, product.out))
    width = gemm.panel_width(dtype)
    depth_block = _evenly(product.depth, _DEPTH_BYTES // dtype.size, 1)
    cost = product.depth * dtype.size / (4 * processor().target.vector_bytes) * (1 if dtype.kind == "float" else 4)
    tile_rows, tile_columns = _tile_size(math.prod(batch), rows, columns, width, cost)

    left_in_place = product.left.dtype is dtype and abs(left[-1]) in (0, dtype.size)
    right_in_place = (product.right.dtype is dtype and right[-1] == dtype.size) and (
        tile_rows <= _FEW_ROWS or depth_block * abs(right[-2]) <= _SMALL_BYTES
    )
    pack_right, geometry = _right_packer(product.right, dtype, name)
    parameters = gemm.GemmParameters(
        tile_rows,
        tile_columns,
        product.depth,
        depth_block,
        out[-2],
        pack_left=0 if left_in_place else _packer(product.left.dtype, dtype, gemm.STRIP_ROWS, left[-2], left[-1], name),
        pack_right=pack_right,
        right_down=right[-2] if right_in_place else 0,
        left_down=left[-2],
        left_along=left[-1],
    )
    words = (
        Access(None, rows, (-tile_rows, 0)),
        Access(None, columns, (-tile_columns,)),
        Access(None, 0, (tile_columns,)),
        product.left.access.with_strides((*left[:-2], left[-2] * tile_rows, 0)),
        product.right.access.with_strides((*right[:-2], 0, 0)),
        product.out.access.with_strides((*out[:-2], out[-2] * tile_rows, dtype.size * tile_columns)),
    )
    calls = [
        KernelCall(loader.kernel(gemm.multiply, (dtype,), name, [dtype], "packed panels"), words, parameters + geometry)
    ]
    if product.epilogue:  # runs on each tile of results while that is still in the cache
        code = linearize(product.epilogue)
        strides = zip(*(operand.access.over(rank) for operand in code.operands), strict=True)
        *outer, kept, along = map(Axis, product.shape, strides)
        calls.append(tiling.Tiles.of(code, name, kept, along).call(outer, Sizes(tile_rows, tile_columns)))
        cost += tiling.element_cost(code)
    grid = (*batch, -(-rows // tile_rows), -(-columns // tile_columns))
    return [CpuLaunch(grid, tuple(calls), tile_rows * tile_columns * cost, uses_scratch=True)]


def _evenly(extent: int, most: int, multiple: int) -> int:
    """The size of equal pieces of `extent`, none much over `most`, as a multiple of `multiple`."""
    pieces = -(-extent // most)
    return -(-extent // (pieces * multiple)) * multiple


def _tile_size(batch: int, rows: int, columns: int, width: int, cost: float) -> tuple[int, int]:
    """Large tiles pack least; there must still be enough of them to keep all threads equally busy."""
    panel_bytes = min(level2_cache_bytes(), SCRATCH_BYTES) // 2
    down, across = 1, -(-columns // (panel_bytes // _DEPTH_BYTES))
    while True:
        tile_rows = -(-rows // (down * gemm.STRIP_ROWS)) * gemm.STRIP_ROWS
        tile_columns = -(-columns // (across * width)) * width
        tiles = batch * -(-rows // tile_rows) * -(-columns // tile_columns)
        tile_cost = tile_rows * tile_columns * cost
        is_balanced = tiles % threads.count() == 0 or tiles >= 8 * threads.count()
        is_smallest = tile_rows == gemm.STRIP_ROWS and tile_columns == width
        if is_smallest or tile_cost < 2 * _SMALLEST_TILE or (is_balanced and tile_cost < _LARGEST_TILE):
            return tile_rows, tile_columns
        if tile_columns == width or (tile_rows > tile_columns and tile_rows > gemm.STRIP_ROWS):
            down += 1
        else:
            across += 1


def _packer(source: DType, dtype: DType, width: int, across: int, along: int, name: str) -> int:
    stride_class = StrideClass.UNIT if across == source.size else None if along == source.size else StrideClass.STRIDED
    layout = f"packing by {width}: {stride_class.value if stride_class else 'transposed'}"
    return loader.kernel(packing.plain, (source, dtype, width, stride_class), name, [source], layout)


def _right_packer(right: Matrices, dtype: DType, name: str) -> tuple[int, tuple[int, ...]]:
    """The kernel, and the geometry that it takes."""
    width, source = gemm.panel_width(dtype), right.dtype
    if right.composite_axes is None:
        along, across = right.access.strides[-2:]
        return _packer(source, dtype, width, across, along, name), (across, along)
    rows, columns = right.composite_axes
    stride_class = StrideClass.UNIT if columns[-1][1] == source.size else StrideClass.STRIDED
    statics, layout = (
        (source, dtype, width, gemm.vector_lanes(dtype), stride_class),
        f"unfolding by {width}: {stride_class.value}",
    )
    return loader.kernel(packing.unfolding, statics, name, [source], layout), packing.geometry_of(columns, rows)
