"""Chooses between the CPU and a GPU, by a device's name. Nothing above this knows how either runs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from numbagrad.base import dtypes, storage
from numbagrad.base.dtypes import DType
from numbagrad.base.layout import Layout, Shape, WeakLayout, is_gpu
from numbagrad.core.operands import Ref
from numbagrad.cpu import schedule as cpu
from numbagrad.cuda.gpu import gpu_named
from numbagrad.ir.tasks import Access, Body, Buffer, Displacement, Loop, Product, Task

if TYPE_CHECKING:
    from numbagrad.cuda.staging import Extent


class Schedule(Protocol):
    tasks: Sequence[tuple[str, Task]]  # as it runs them, which need not be as they were given
    workspace_bytes: int

    def launcher(self) -> Callable[..., Any]:
        """A function of the arguments' words that runs the tasks. Keep this Schedule while you use it."""

    def one_by_one(self, *words: Any) -> Iterator[Callable[[], Any]]:
        """For a profiler: a function for each task, to be called in turn."""

    def sources(self, task: int) -> Iterator[str]:
        """Of the generated kernels of a task."""


class Target(Protocol):
    """The algorithms and sizes that differ by kind of device. The modules `cpu.target` and `cuda.target` have them."""

    ROUTINE_CHUNK: int  # the results that one call of a kernel makes, in a binary search or `repeat`
    ROUTINE_LANES: int  # and how many of those it may make at once
    SHORT_ROW: int  # is sorted as quickly as its best elements are selected
    GROUP_COST: int  # of finding the best in one more group of a row, as a number of candidates to select from
    CONVOLUTION_PIECE: int  # the fewest elements of columns that a convolution makes at a time
    FEWEST_WINOGRAD_TILES: int  # that repay transforming a convolution's weights
    LANES: int  # the elements of a row that a kernel takes at a time, as fusion reckons
    TRIANGLE_BLOCK: int  # the most rows of a triangle that one kernel solves with; products do the rest
    CHOLESKY_BLOCK: int  # and that one kernel factorizes: a multiple of every panel's width
    # Whether a product converts and gathers its operands as it reads them. If not, it wants dense matrices, and
    # is much faster if those and its result stay in half precision.
    PACKS_FACTORS: bool
    LARGE_MATRIX: int  # the elements from which a matrix times a vector is a Product, and not a fold

    def attention_block(self, weights_per_query: int) -> int:
        """How many queries attention takes at a time."""

    def panel_width(self, dtype: DType) -> int:
        """How many columns of a few rows one thread keeps in registers."""

    def prepacked(self, product: Product, steady: Collection[Buffer | None]) -> tuple[list[Loop], Product]:
        """The loops that pack an operand in a `steady` buffer, if that pays, and the product that reads the result."""

    def scan(self, step: Body, dtype: DType, shape: Shape, values: Access, factors: Access, out: Access) -> list[Task]:
        """Along the last axis, `out[0] = values[0]` and `out[i] = step(out[i - 1], values[i], factors[i])`.

        The accesses have strides for all axes.
        """

    def argsort(
        self, dtype: DType, shape: Shape, values: Access, descending: bool, wanted: int, out: Access
    ) -> list[Task]:
        """Fill the contiguous `out` with the positions that sort each row, stably: at least the first `wanted`.

        The shape is not empty.
        """

    def sort(
        self, dtype: DType, shape: Shape, values: Access, descending: bool, window: range, out: Access
    ) -> list[Task] | None:
        """Fill `out` with the elements at the `window` of those positions, or None if that takes a gather by them."""

    def find_members(
        self, dtype: DType, values: Access, count: int, members: Access, length: int, out: Access
    ) -> list[Task] | None:
        """Mark in `out` those of the `count` values that equal a member; or None, to sort and search instead."""

    def true_positions(self, mask: Access, length: int, out: Access, count: int) -> list[Task]:
        """Fill a contiguous int64 vector with the positions of the `count` true elements of a vector of bools."""

    def keep_last(self, shape: Shape, displacements: Access, indexed: Shape, displacement: Displacement) -> list[Task]:
        """What must run before a scatter by `displacements`, so that among repeated indices the last wins.

        The indices have `shape`, and point into axes of the sizes `indexed`.
        """


def target_of(device: str) -> Target:
    """Each is imported on demand, as most programs start without needing it."""
    if is_gpu(device):
        from numbagrad.cuda import target as cuda_target

        return cuda_target
    from numbagrad.cpu import target as cpu_target

    return cpu_target


def allocator(nbytes: int, device: str) -> Callable[[], storage.Storage]:
    """A function that returns new Storage of at least `nbytes`, not initialized."""
    return gpu_named(device).pool.allocator(nbytes) if is_gpu(device) else storage.allocator(nbytes)


class Footprint(NamedTuple):
    """What tasks do to their arguments' memory."""

    refs: Iterable[Ref]  # they touch nothing else of these buffers
    made: Collection[Buffer]
    written: Iterable[Buffer]

    def extents(self) -> dict[Buffer, Extent]:
        from numbagrad.cuda.staging import Extent

        found, written = dict[Buffer, Extent](), {*self.made, *self.written}
        for ref in self.refs:
            if not isinstance(ref.layout, WeakLayout) and ref.layout.spec.size:
                low, high = (ref.offset + end for end in ref.layout.span)
                if known := found.get(ref.buffer):
                    low, high = min(low, known.low), max(high, known.high)
                found[ref.buffer] = Extent(low, high, ref.buffer in written, ref.buffer in self.made)
        return found


def schedule(
    tasks: Sequence[tuple[str, Task]],
    arguments: Sequence[Buffer],
    scalars: Mapping[Buffer, Layout],
    footprint: Footprint,
    device: str,
) -> Schedule:
    """`arguments` get a word at each run: an address, or for those that are Python's `scalars`, what Weak holds."""
    floats = {buffer for buffer, layout in scalars.items() if layout.dtype is dtypes.float64}
    if not is_gpu(device):
        return cpu.CpuSchedule(tasks, arguments, floats, footprint.made)
    from numbagrad.cuda import schedule as cuda  # on demand, to keep the start quick

    complexes = {buffer for buffer, layout in scalars.items() if layout.dtype.kind == "complex"}
    return cuda.GpuSchedule(tasks, arguments, floats, complexes, footprint.extents(), gpu_named(device))
