"""Plans a matrix product for a GPU: floats go to cuBLAS, and integers to a tiled kernel of our own."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from numbagrad.base.dtypes import DType
from numbagrad.base.layout import Shape, dense_strides, restride
from numbagrad.cuda import blas, loops, routines
from numbagrad.cuda.gpu import Gpu
from numbagrad.cuda.intrinsics import BLOCK, barrier, load_shared, store_shared
from numbagrad.cuda.launches import GpuLaunch
from numbagrad.ir.tasks import Access, Body, Buffer, Expr, Loop, Matrices, Opcode, Product, Routine
from numbagrad.kernels.conversion import convert
from numbagrad.kernels.elements import read, write
from numbagrad.kernels.primitive import Words, bind
from numbagrad.kernels.tile import constant_lanes, least

_TILE = math.isqrt(BLOCK)
_LARGEST_COPY = 1 << 24  # elements of a convolution's windows: these mostly stay in the cache


def launches(product: Product, name: str, gpu: Gpu) -> list[GpuLaunch]:
    if 0 in product.shape:
        return []
    if product.right.composite_axes is not None:
        unfolded = [launch for task in _unfolded(product) for launch in _task_launches(task, name, gpu)]
        return unfolded + loops.launches(Loop(product.shape, product.epilogue), name, gpu)
    *batch, rows, columns = product.shape
    fits_blas = max(math.prod(batch), rows, columns, product.depth) <= blas.LARGEST
    if product.out.dtype.is_inexact and fits_blas:
        multiply = _through_blas(product, name, gpu)
    else:
        multiply = routines.launches(_tiled(product), name, gpu)
    return multiply + loops.launches(Loop(product.shape, product.epilogue), name, gpu)


def _task_launches(task: Loop | Product, name: str, gpu: Gpu) -> list[GpuLaunch]:
    return loops.launches(task, name, gpu) if isinstance(task, Loop) else launches(task, name, gpu)


def _pieces(extents: Shape, most: int) -> Iterator[tuple[Shape, Shape]]:
    """The first indices and the shapes of pieces that have at most so many elements, and follow each other."""
    axis = next(k for k in range(len(extents)) if math.prod(extents[k + 1 :]) <= most)
    whole = extents[axis + 1 :]
    step = math.ceil(extents[axis] / math.ceil(extents[axis] / (most // math.prod(whole))))
    for *outer, first in itertools.product(*map(range, extents[:axis]), range(0, extents[axis], step)):
        yield (*outer, first), (*[1] * axis, min(step, extents[axis] - first), *whole)


def _unfolded(product: Product) -> Iterator[Loop | Product]:
    """Copies of the right operand as plain matrices, and products of those, in pieces that bound the memory."""
    assert product.right.composite_axes is not None
    (down, down_strides), (across, across_strides) = (zip(*axis, strict=True) for axis in product.right.composite_axes)
    *batch, rows, _ = product.shape
    rank, dtype = len(batch), _factor_dtype(product)
    left, right, out = (each.access.over(rank + 2) for each in (product.left, product.right, product.out))
    windows = product.right.access.with_strides((*right[:rank], *down_strides, *across_strides))

    def starting(matrices: Matrices, access: Access, first: Shape, strides: Shape) -> Matrices:
        distance = sum(index * stride for index, stride in zip(first, strides, strict=False))
        return Matrices(access._replace(offset=access.offset + distance), matrices.dtype)

    for first, sizes in _pieces((*batch, *across), max(1, _LARGEST_COPY // product.depth)):
        outer, columns, shape = sizes[:rank], math.prod(sizes[rank:]), (*sizes[:rank], *down, *sizes[rank:])
        copy = _dense((*outer, product.depth, columns), dtype)
        source = starting(product.right, windows, first, (*right[:rank], *across_strides))
        yield _copy(Matrices(copy.access.with_strides(dense_strides(shape, dtype.size)), dtype), source, shape)
        weights = starting(product.left, product.left.access, first, left[:rank])
        sums = starting(product.out, product.out.access, first, (*out[:rank], *dense_strides(across, out[-1])))
        yield Product((*outer, rows, columns), product.depth, weights, copy, sums)


def _factor_dtype(product: Product) -> DType:
    """Half precision of one dtype is kept, for the tensor cores."""
    left, right, out = product.left.dtype, product.right.dtype, product.out.dtype
    return left if left is right and left.compute is out else out


def _blas_matrix(matrices: Matrices, shape: Shape) -> blas.Matrix | None:
    """None unless they are evenly spaced, and each has adjacent elements along one axis."""
    *batch, rows, columns = shape
    size, strides = matrices.dtype.size, matrices.access.over(len(shape))
    step = restride(tuple(batch), strides[:-2], (math.prod(batch),))
    if step is None or step[0] < 0 or any(stride % size for stride in strides):
        return None
    down, along = (stride // size for stride in strides[-2:])
    for is_transposed, lines, length, between, within in (
        (False, rows, columns, down, along),
        (True, columns, rows, along, down),
    ):
        leading = between if lines > 1 else length
        if (within == 1 or length == 1) and length <= leading <= blas.LARGEST:
            return blas.Matrix(matrices.access, matrices.dtype, is_transposed, leading, step[0] // size)
    return None


def _dense(shape: Shape, dtype: DType) -> Matrices:
    return Matrices(Access(Buffer(math.prod(shape) * dtype.size), 0, dense_strides(shape, dtype.size)), dtype)


def _copy(to: Matrices, source: Matrices, shape: Shape) -> Loop:
    value = Expr(Opcode.LOAD, source.dtype, (), source.access).to(to.dtype)
    return Loop(shape, (Expr(Opcode.STORE, to.dtype, (value,), to.access),))


def _through_blas(product: Product, name: str, gpu: Gpu) -> list[GpuLaunch]:
    """What cuBLAS cannot read is copied first."""
    *batch, rows, columns = product.shape
    left, right, out = product.left, product.right, product.out
    dtype = _factor_dtype(product)
    copies, operands = [], []
    for matrices, shape in ((left, (*batch, rows, product.depth)), (right, (*batch, product.depth, columns))):
        matrix = _blas_matrix(matrices, shape) if matrices.dtype is dtype else None
        if matrix is None:
            is_repeated = not any(matrices.access.over(len(shape))[:-2])
            copied = shape[-2:] if is_repeated else shape
            dense = _dense(copied, dtype)
            copies.append(_copy(dense, matrices._replace(access=_last(matrices.access, len(copied))), copied))
            matrix = _blas_matrix(dense, shape)
        operands.append(matrix)
    results, after = _blas_matrix(out, product.shape), []
    if results is None or results.is_transposed:
        dense = _dense(product.shape, out.dtype)
        results, after = (
            _blas_matrix(dense, product.shape),
            loops.launches(_copy(out, dense, product.shape), name, gpu),
        )
    sizes = (math.prod(batch), rows, columns, product.depth)
    multiplication = blas.Multiplication(gpu, sizes, product.allows_tf32, *operands, results)  # type: ignore[arg-type, call-arg]
    return [*(launch for copy in copies for launch in loops.launches(copy, name, gpu)), multiplication, *after]


def _last(access: Access, rank: int) -> Access:
    return access._replace(strides=access.strides[-rank:])


def _tile_product(left_dtype: DType, right_dtype: DType, dtype: DType) -> Body:
    read_left, read_right, put = bind(read, dtype=left_dtype), bind(read, dtype=right_dtype), bind(write, dtype=dtype)
    widen, read_shared, zero = (
        bind(convert, dtype=dtype.compute),
        bind(load_shared, dtype=dtype.compute),
        bind(constant_lanes, value=0, dtype=dtype.compute, lanes=1),
    )

    def kernel(words: Words, parameters: Words, member: int, fault: Words) -> None:
        """A block makes one tile of results, from tiles of the operands that it passes through shared memory."""
        left, right, rows, columns, out = words[0], words[1], words[2], words[3], words[4]
        depth, row, column = parameters[0], member // _TILE, member % _TILE
        left += least(row, rows - 1) * parameters[1]
        right += least(column, columns - 1) * parameters[4]
        total = zero()
        for first in range(0, depth, _TILE):
            store_shared(member, widen(read_left(left + least(first + column, depth - 1) * parameters[2])))
            store_shared(BLOCK + member, widen(read_right(right + least(first + row, depth - 1) * parameters[3])))
            barrier()
            for k in range(least(_TILE, depth - first)):
                total += read_shared(row * _TILE + k) * read_shared(BLOCK + k * _TILE + column)
            barrier()
        if row < rows and column < columns:
            put(out + row * parameters[5] + column * parameters[6], total)

    return kernel


def _tiled(product: Product) -> Routine:
    *batch, rows, columns = product.shape
    left, right, out = (each.access.over(len(product.shape)) for each in (product.left, product.right, product.out))
    reads = (
        product.left.access._replace(strides=(*left[:-2], left[-2] * _TILE, 0)),
        product.right.access._replace(strides=(*right[:-2], 0, right[-1] * _TILE)),
        Access(None, rows, (-_TILE, 0)),
        Access(None, columns, (-_TILE,)),
    )
    written = product.out.access._replace(strides=(*out[:-2], out[-2] * _TILE, out[-1] * _TILE))
    statics = (product.left.dtype, product.right.dtype, product.out.dtype)
    cells = (*batch, -(-rows // _TILE), -(-columns // _TILE))
    parameters = (product.depth, *left[-2:], *right[-2:], *out[-2:])
    return Routine(_tile_product, statics, cells, reads, (written,), parameters, 0, BLOCK)
