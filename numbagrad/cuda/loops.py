"""Plans a Loop for a GPU: lanes, how many threads share a row, and whether rows are cut to fill the GPU."""

from __future__ import annotations

import math
from collections.abc import Sequence

from numbagrad.base.layout import dense_strides
from numbagrad.cuda import addressing, loader, template
from numbagrad.cuda.addressing import WIDEST_LOAD, Header
from numbagrad.cuda.gpu import Gpu
from numbagrad.cuda.intrinsics import BLOCK, WARP
from numbagrad.cuda.launches import GpuLaunch, KernelLaunch, Word, blocks_for
from numbagrad.cuda.template import GpuProgram, KernelStyle
from numbagrad.ir.axes import Axis, axes_of, stride_classes
from numbagrad.ir.program import STORES, LinearCode, StrideClass, linearize, pass_count, split_first_pass
from numbagrad.ir.tasks import Access, Buffer, Expr, Loop, Opcode, rewrite, walk

_MAX_LANES = 8
_MAX_COST = 400  # operations times lanes, beyond which registers run short
_THREADS_PER_PROCESSOR = 1024  # threads that keep one processor busy
_MIN_ITERATIONS, _MAX_ITERATIONS = 8, 256  # of one thread along a row. More would cost a long sum its accuracy
_WORTH_TILES = 1 << 14  # elements. Fewer do not repay compiling one more kernel
_TILE_WIDTH_BITS = 3  # 2 ** this many groups of lanes
_SECTOR = 32  # bytes, the least that is read from memory


def launches(loop: Loop, name: str, gpu: Gpu) -> list[GpuLaunch]:
    if not loop.stores or any(size == 0 for axis, size in enumerate(loop.shape) if axis not in loop.reduced):
        return []
    code = linearize(loop.stores)
    if any(instruction.opcode is Opcode.FOLD for instruction in code.instructions):
        return _fold(loop, code, name, gpu)
    if of_rows := [store for store in loop.stores if store.opcode is Opcode.STORE_ROW]:
        stores = tuple([Expr(Opcode.STORE, store.dtype, store.arguments, store.access) for store in of_rows])
        elements = Loop(loop.shape, tuple([store for store in loop.stores if store not in of_rows]))
        return launches(elements, name, gpu) + launches(Loop(_kept_shape(loop), stores), name, gpu)
    if 0 in loop.shape:
        return []
    along = axes_of(code, loop.shape, ()) or [_no_axis(code)]
    if (down := _transposed_axis(code, along)) is not None:
        return [_in_tiles(code, name, gpu, [*along[:down], *along[down + 1 : -1], along[down], along[-1]])]
    lanes = _lane_count(code, along[-1])
    length = _groups(along, lanes)
    return [_launch(code, name, gpu, KernelStyle.MAP, lanes, [], along, Header(0, length), threads=length)]


def _transposed_axis(code: LinearCode, along: list[Axis]) -> int | None:
    """An outer axis along which an operand has the adjacent elements that it lacks along the innermost."""
    if code.scatters or code.faults or math.prod(axis.extent for axis in along) < _WORTH_TILES:
        return None
    for number, operand in enumerate(code.operands):
        if _is_element(operand) and abs(along[-1].strides[number]) > operand.dtype.size:
            for position, axis in enumerate(along[:-1]):
                if abs(axis.strides[number]) == operand.dtype.size:
                    return position
    return None


def _in_tiles(code: LinearCode, name: str, gpu: Gpu, along: list[Axis]) -> GpuLaunch:
    *outer, down, across = along
    lanes, block_bits = _lane_count(code, across, loads_by_lane=True), _bits_for(BLOCK)
    groups, narrowest = _groups([across], lanes), min(each.dtype.size for each in code.operands if _is_element(each))
    team_bits = max(min(_TILE_WIDTH_BITS, _bits_for(groups)), block_bits - _bits_for(down.extent))
    counts = [*(axis.extent for axis in outer), -(-down.extent >> block_bits - team_bits), -(-groups >> team_bits)]
    spacing_bits = min(block_bits - team_bits, _bits_for(_SECTOR // narrowest))
    header = Header(0, math.prod(counts), rows=down.extent, team_bits=team_bits, spacing_bits=spacing_bits)
    return _launch(code, name, gpu, KernelStyle.TILED, lanes, [], along, header, header.length * BLOCK, counts)


def _kept_shape(loop: Loop) -> tuple[int, ...]:
    return tuple([1 if axis in loop.reduced else size for axis, size in enumerate(loop.shape)])


def _no_axis(code: LinearCode) -> Axis:
    return Axis(1, (0,) * len(code.operands))


def _groups(along: Sequence[Axis], lanes: int) -> int:
    return math.prod(axis.extent for axis in along[:-1]) * -(-along[-1].extent // lanes)


def _lane_count(code: LinearCode, inner: Axis, loads_by_lane: bool = False) -> int:
    """As many as make the widest operand's loads 16 bytes, if all operands in memory allow vector instructions."""
    in_memory = [
        (o, stride_class)
        for o, stride_class in zip(code.operands, stride_classes(code, inner), strict=True)
        if _is_element(o)
    ]
    is_regular = all(
        stride_class is StrideClass.UNIT
        or (o.opcode is Opcode.LOAD and (loads_by_lane or stride_class is StrideClass.BROADCAST))
        for o, stride_class in in_memory
    )
    has_complex = any(instruction.dtype.kind == "complex" for instruction in code.instructions)
    if not is_regular or has_complex or code.scatters or code.faults:
        return 1
    lanes = min(
        _MAX_LANES,
        WIDEST_LOAD // max([1, *(o.dtype.size for o, stride_class in in_memory if stride_class is StrideClass.UNIT)]),
    )
    while lanes > 1 and lanes * _cost(code) > _MAX_COST:
        lanes //= 2
    return lanes


def _cost(code: LinearCode) -> int:
    return sum(getattr(instruction.detail, "cost", 1) for instruction in code.instructions)


def _is_element(operand: Expr) -> bool:
    return operand.opcode not in (Opcode.WORD, Opcode.STORE_ROW)


def _bits_for(count: int) -> int:
    return (max(count, 1) - 1).bit_length()


def _fold(loop: Loop, code: LinearCode, name: str, gpu: Gpu, pieces: int = 0) -> list[GpuLaunch]:
    """With `pieces`, the loop's first axis has been added to number those."""
    axes = axes_of(code, (1, *loop.shape[1:]) if pieces else loop.shape, loop.reduced)
    kept, along = [axis for axis in axes if not axis.is_reduced], [axis for axis in axes if axis.is_reduced]
    is_columns = bool(kept) and axes[-1] is kept[-1]  # neighbouring threads then take neighbouring rows
    along, rows = along or [_no_axis(code)], math.prod(axis.extent for axis in kept)
    lanes = 1 if is_columns else _lane_count(code, along[-1])
    passes, length = pass_count(code.instructions), _groups(along, lanes)
    if passes > 1 and not is_columns and BLOCK < length <= 4 * BLOCK and 4 * lanes * _cost(code) <= _MAX_COST:
        lanes *= 4 if lanes > 1 else 1  # so that the row still fits into registers
        length = _groups(along, lanes)
    wanted = -(-_THREADS_PER_PROCESSOR * gpu.processors // rows)  # threads per row
    if is_columns:
        most = BLOCK >> _bits_for(min(kept[-1].extent, WARP))
        team_bits = _bits_for(min(most, length, max(wanted, length // _MAX_ITERATIONS)))
    else:
        iterations = 1 if passes > 1 else max(1, min(_MIN_ITERATIONS, length // wanted))
        team_bits = _bits_for(min(BLOCK, -(-length // iterations)))
    iterations = -(-length >> team_bits)
    needed = max(-(-iterations // _MAX_ITERATIONS), min(wanted >> team_bits, iterations // _MIN_ITERATIONS))
    if needed > 1 and not pieces:
        if passes > 1:
            return [launch for part in split_first_pass(loop) for launch in launches(part, name, gpu)]
        first, second = _in_pieces(loop, needed)
        return _fold(first, linearize(first.stores), name, gpu, needed) + launches(second, name, gpu)
    if pieces:
        kept = [Axis(pieces, tuple([each.access.over(len(loop.shape))[0] for each in code.operands])), *kept]
    header = Header(
        fault=0,
        length=length,
        rows=rows * (pieces or 1),
        chunk=-(-length // pieces) if pieces else 0,
        team_bits=team_bits,
        spacing_bits=_bits_for(BLOCK) - team_bits if is_columns else 0,
    )
    style = KernelStyle.RESIDENT if passes > 1 and iterations == 1 else KernelStyle.LOOPING
    kept = kept or [_no_axis(code)]
    return [_launch(code, name, gpu, style, lanes, kept, along, header, threads=header.rows << team_bits)]


def _in_pieces(loop: Loop, pieces: int) -> tuple[Loop, Loop]:
    """For a loop of one pass: one that folds each piece of each row, and one that folds those results."""
    partial_shape = (pieces, *_kept_shape(loop))
    stores = [store for store in loop.stores if store.opcode is not Opcode.STORE_ROW]
    replacements = {}
    for fold in (node for node in walk(loop.stores) if node.opcode is Opcode.FOLD):
        size = fold.dtype.size
        partials = Access(Buffer(size * math.prod(partial_shape)), 0, dense_strides(partial_shape, size))
        stores.append(Expr(Opcode.STORE_ROW, fold.dtype, (fold,), partials))
        replacements[fold] = fold.with_arguments((Expr(Opcode.LOAD, fold.dtype, (), partials),))
    of_rows = [store for store in loop.stores if store.opcode is Opcode.STORE_ROW]
    reduced = tuple([axis + 1 for axis in loop.reduced])
    finish = rewrite(of_rows, lambda node: replacements.get(node, node))
    return Loop((pieces, *loop.shape), tuple(stores), reduced), Loop(partial_shape, finish, (0, *reduced))


def _launch(
    code: LinearCode,
    name: str,
    gpu: Gpu,
    style: KernelStyle,
    lanes: int,
    kept: list[Axis],
    along: list[Axis],
    header: Header,
    threads: int,
    counts: Sequence[int] = (),
) -> GpuLaunch:
    """`counts` has how many indices each axis is numbered by, if not by its elements or groups."""
    # Without lanes the strides are all that matter, so one kernel serves every layout.
    classes = stride_classes(code, along[-1]) if lanes > 1 else (StrideClass.STRIDED,) * len(code.operands)
    program = GpuProgram(code.instructions, classes, style, lanes, len(kept), len(along))
    words: list[Word] = [*header._replace(fault=gpu.fault.address, inner=along[-1].extent)]
    for extent in counts or (*(axis.extent for axis in (*kept, *along[:-1])), _groups(along[-1:], lanes)):
        words += addressing.divisor(extent)
    for number, operand in enumerate(code.operands):
        words += [operand.access, *(axis.strides[number] for axis in (*kept, *along))]
    words += map(gpu.code_of, code.faults)
    reads = [operand.dtype for operand in code.operands if operand.opcode not in STORES]
    kernel = loader.kernel(
        gpu, template.kernel_of, (program,), len(words), name, reads, f"{style.value}, {lanes} lanes"
    )
    return KernelLaunch(kernel, blocks_for(threads, gpu), words, bool(code.faults))
