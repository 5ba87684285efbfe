"""Plans a matrix product: its kernel, the size of its tiles, and which operands are packed."""

from __future__ import annotations

import math
from dataclasses import replace

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType
from numbagrad.cpu import gemm, loader, packing, thin, tiling
from numbagrad.cpu.grid import CpuLaunch, KernelCall, evenly
from numbagrad.cpu.host import level2_cache_bytes, processor
from numbagrad.ir.accesses import load, store, temporary, transposed
from numbagrad.ir.axes import Axis
from numbagrad.ir.program import StrideClass, linearize
from numbagrad.ir.tasks import Access, Loop, Matrices, Product
from numbagrad.kernels.tile import SCRATCH_BYTES, Sizes

_DEPTH_BYTES = 1024  # of one line of a panel. Fixed, as it decides the order of the sums
_FEW_ROWS = 2 * gemm.STRIP_ROWS  # too few to repay packing the right operand
_FEW_COLUMNS = 4  # would leave half of a vector's lanes idle
_FEW_PANELS = 2  # too few to repay packing the left operand
_ENOUGH_ROWS = 32 * gemm.STRIP_ROWS  # to repay packing the right operand again
_SMALL_BYTES = 32 << 10  # an operand that stays in the first-level cache however it lies
_PAGE, _AHEAD = 4096, 1024
_SMALLEST_TILE = 4_000  # nanoseconds
_LARGEST_TILE = 100_000_000  # nanoseconds: Ctrl-C is seen only between tiles
LARGE_MATRIX = 1 << 12  # elements of the long operand of a thin product
_THIN_TILE = 1 << 15  # elements of the long operand


def launches(product: Product, name: str, threads: int) -> list[CpuLaunch]:
    if 0 in product.shape:
        return []
    if (oriented := as_thin(product)) is not None:
        return _thin(oriented, name)
    rows, columns = product.shape[-2:]
    dtype, rank = product.out.dtype, len(product.shape)
    left, right, out = (matrices.access.over(rank) for matrices in (product.left, product.right, product.out))
    tile_rows, tile_columns = _tile_size(product, threads)
    pack_left = pack_right = 0
    geometry: tuple[int, ...] = ()
    if packs_left(product):
        pack_left = _packer(product.left.dtype, dtype, gemm.STRIP_ROWS, left[-2], left[-1], name)
    right_in_place = not packs_right(product)
    if not product.right.is_packed:
        pack_right, geometry = _right_packer(product.right, dtype, name)
    parameters = gemm.GemmParameters(
        tile_rows,
        tile_columns,
        product.depth,
        _depth_block(product),
        out[-2],
        pack_left,
        pack_right,
        right_down=right[-2] if right_in_place else 0,
        right_across=right[-1],
        right_ahead=_AHEAD if product.depth * columns * dtype.size > 4 * _SMALL_BYTES else 0,
        left_across=left[-2],
        left_down=dtype.size if product.left.is_packed else left[-2],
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
    kernel = loader.kernel(gemm.multiply, (dtype,), name, [dtype], "packed panels")
    call = KernelCall(kernel, words, parameters + geometry)
    return [_with_epilogue(product, call, Sizes(tile_rows, tile_columns), sum_cost(product), name)]


def _with_epilogue(product: Product, call: KernelCall, tile: Sizes, cost: float, name: str) -> CpuLaunch:
    """It runs on each tile of results while that is still in the cache."""
    calls, (*batch, rows, columns) = [call], product.shape
    if product.epilogue:
        code = linearize(product.epilogue)
        strides = zip(*(operand.access.over(len(product.shape)) for operand in code.operands), strict=True)
        *outer, kept, along = map(Axis, product.shape, strides)
        calls.append(tiling.Tiles.of(code, name, kept, along).call(outer, tile))
        cost += tiling.element_cost(code)
    grid = (*batch, -(-rows // tile.rows), -(-columns // tile.length))
    return CpuLaunch(grid, tuple(calls), tile.rows * tile.length * cost, uses_scratch=True)


def sum_cost(product: Product) -> float:
    """A guess of the nanoseconds that one result takes."""
    dtype = product.out.dtype
    return product.depth * dtype.size / (4 * processor().target.vector_bytes) * (1 if dtype.kind == "float" else 4)


def _depth_block(product: Product) -> int:
    return evenly(product.depth, _DEPTH_BYTES // product.out.dtype.size)


def packs_left(product: Product) -> bool:
    down, along = product.left.access.over(len(product.shape))[-2:]
    dtype = product.out.dtype
    if product.left.dtype is not dtype:
        return True
    is_near = down == dtype.size and _depth_block(product) * abs(along) <= 4 * _SMALL_BYTES
    is_used_seldom = product.shape[-1] <= _FEW_PANELS * gemm.panel_width(dtype) or abs(along) <= 256
    return not (product.left.is_packed or abs(along) in (0, dtype.size) or (is_near and is_used_seldom))


def packs_right(product: Product) -> bool:
    """If not, a ragged last panel is still packed."""
    down, along = product.right.access.over(len(product.shape))[-2:]
    if product.right.dtype is not product.out.dtype or along != product.out.dtype.size or not down:
        return not product.right.is_packed
    return product.shape[-2] > _FEW_ROWS and _depth_block(product) * abs(down) > _SMALL_BYTES


def _tile_size(product: Product, threads: int) -> tuple[int, int]:
    """Large tiles pack least; there must still be enough of them to keep all threads equally busy."""
    *batch, rows, columns = product.shape
    size, width, cost = product.out.dtype.size, gemm.panel_width(product.out.dtype), sum_cost(product)
    cached = min(level2_cache_bytes(), SCRATCH_BYTES) // 2
    widest = (
        min(cached // (_depth_block(product) * size), cached // 256) if rows > _ENOUGH_ROWS else cached // _DEPTH_BYTES
    )
    is_cached = product.depth * columns * size <= cached
    down, across = 1, -(-columns // widest)
    if product.epilogue:  # which should find the results in the cache
        down = -(-rows // max(_ENOUGH_ROWS, cached // (2 * size * -(-columns // across))))
    while True:
        tile_rows = -(-rows // (down * gemm.STRIP_ROWS)) * gemm.STRIP_ROWS
        tile_columns = -(-columns // (across * width)) * width
        tiles = math.prod(batch) * -(-rows // tile_rows) * -(-columns // tile_columns)
        tile_cost = tile_rows * tile_columns * cost
        is_even = 1.06 * math.prod(product.shape) >= tiles * min(tile_rows, rows) * min(tile_columns, columns)
        is_balanced = (tiles % threads == 0 and (is_even or threads == 1)) or tiles >= 8 * threads
        is_smallest = tile_rows == gemm.STRIP_ROWS and tile_columns == width
        if is_smallest or tile_cost < 2 * _SMALLEST_TILE or (is_balanced and tile_cost < _LARGEST_TILE):
            return tile_rows, tile_columns
        # Rows first, where that packs nothing again: the tasks around it are shared by rows too.
        is_tall = tile_rows > tile_columns or (not packs_right(product) and down < threads and is_cached)
        if tile_columns == width or (is_tall and tile_rows > gemm.STRIP_ROWS):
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


def as_thin(product: Product) -> Product | None:
    """The product or its transpose, whichever has few rows, if a kernel of `thin` suits it."""
    dtype, (rows, columns), factors = product.out.dtype, product.shape[-2:], (product.left, product.right)
    is_plain = all(each.dtype is dtype and not (each.composite_axes or each.is_packed) for each in factors)
    is_worth_a_kernel = max(rows, columns) * product.depth >= LARGE_MATRIX
    if not (is_plain and is_worth_a_kernel and dtype in (dtypes.float32, dtypes.float64)):
        return None
    if columns <= _FEW_COLUMNS and columns < rows:
        product = transposed(product)
    elif rows > 8:
        return None
    if _is_by_dots(product):
        return product if product.depth >= (5 if min(rows, columns) == 1 else 4 * gemm.vector_lanes(dtype)) else None
    are_rows_dense = product.right.access.strides[-1:] == product.out.access.strides[-1:] == (dtype.size,)
    is_large = product.depth * product.shape[-1] * dtype.size > _SMALL_BYTES
    return product if are_rows_dense and product.shape[-2] <= (6 if is_large else thin.MOST_TOGETHER) else None


def _is_by_dots(product: Product) -> bool:
    return product.right.access.strides[-2:-1] == (product.out.dtype.size,)


def _thin(product: Product, name: str) -> list[CpuLaunch]:
    *batch, few, long = product.shape
    dtype, depth, by_dots, rank = product.out.dtype, product.depth, _is_by_dots(product), len(product.shape)
    a, b, out = (matrices.access.over(rank) for matrices in (product.left, product.right, product.out))
    if by_dots and a[-1] != dtype.size:
        shape = (*[size if stride else 1 for size, stride in zip(batch, a, strict=False)], few, depth)
        copy = temporary(shape, dtype)
        copying = tiling.launches(Loop(shape, (store(load(product.left.access, dtype), copy),)), name)
        return copying + _thin(replace(product, left=Matrices(copy, dtype)), name)
    together = evenly(few, thin.MOST_TOGETHER)
    width = thin.block_width(dtype, together, by_dots)
    if by_dots:
        tile, depth_block = evenly(long, max(4 * width, _THIN_TILE // depth), width), evenly(depth, _PAGE)
        ahead = 512 if abs(b[-1]) > _PAGE // 2 else b[-1] * max(2 * width, _PAGE // 2 // max(1, abs(b[-1])))
    elif long * depth * dtype.size <= 2 * level2_cache_bytes():  # then the order of reading matters little
        tile, depth_block, ahead = evenly(long, max(2 * width, long // 2), width), evenly(depth, 128), 4 * b[-2]
    else:  # long rows are read as a few streams; short ones follow each other, and make one
        tile = evenly(long, min(1024, max(256, long // 2, _THIN_TILE // depth)), width)
        depth_block = max(8, min(128, 2 * _PAGE // max(1, abs(b[-2]))))
        ahead = 256 if abs(b[-2]) > _PAGE // 2 else depth_block * b[-2]
    ahead *= long * depth * dtype.size > _SMALL_BYTES
    words = (
        Access(None, long, (-tile,)),
        product.left.access.with_strides((*a[:-2], 0, 0)),
        product.right.access.with_strides((*b[:-2], 0, b[-1] * tile)),
        product.out.access.with_strides((*out[:-2], 0, out[-1] * tile)),
    )
    parameters = thin.ThinParameters(tile, few, depth, depth_block, ahead, *a[-2:], *b[-2:], *out[-2:])
    layout = f"{together} at a time, {'by dots' if by_dots else 'by rows'}"
    call = KernelCall(
        loader.kernel(thin.multiply, (dtype, together, by_dots), name, [dtype], layout), words, parameters
    )
    return [_with_epilogue(product, call, Sizes(few, tile), sum_cost(product) * (1 + 6 / few), name)]
