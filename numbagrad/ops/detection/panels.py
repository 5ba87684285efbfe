"""What the kernels over parts of images share. They take a panel of channels at a time, one in each lane."""

from __future__ import annotations

from collections.abc import Sequence

from numbagrad.base.dtypes import DType
from numbagrad.base.layout import ArraySpec, Layout, Shape
from numbagrad.core.operands import Ref
from numbagrad.core.targets import target_of
from numbagrad.ir.tasks import Access, Body, Loop, Routine, Task
from numbagrad.ops.declaring.axes import broadcast
from numbagrad.ops.declaring.regions import moved, part
from numbagrad.ops.linalg.blocks import workspace
from numbagrad.ops.slicing import WHOLE

# The parameters of such a kernel. The last four are strides: of a pixel, and of the values for regions and bins.
IMAGES, HEIGHT, WIDTH, CHANNELS, REGIONS, BINS, CHUNK, PIXEL, PER_REGION, PER_CHANNEL, PER_BIN = range(11)
# Its words. The first channel and the first bin are numbers, and the others addresses.
PIXELS, TABLE, FIRST_CHANNEL, FIRST_BIN, VALUES = range(5)


def pooled_shape(images: Shape, fields: Sequence[Layout]) -> Shape:
    """Images are (..., images, channels, height, width), and the fields broadcast to (..., regions, bins)."""
    *batch, regions, bins = broadcast((*images[:-4], 1, 1), *(field.shape for field in fields))
    return (*batch, regions, images[-3], bins)


def lanes_for(x: Ref) -> int:
    return target_of(x.layout.spec.device).ROUTINE_LANES


def channels_last(images: Ref, dtype: DType, tasks: list[Task]) -> Ref:
    """A temporary like `images`, in whose memory each pixel is whole panels."""
    last = len(images.shape) - 1
    spec = ArraySpec(moved(images, last - 2, last).shape, dtype, images.layout.spec.device)
    return moved(workspace(images._replace(layout=Layout(spec)), lanes_for(images), tasks), last, last - 2)


def packed(images: Ref, dtype: DType, tasks: list[Task]) -> Ref:
    pixels = channels_last(images, dtype, tasks)
    tasks.append(Loop(images.shape, (pixels.store(images.load()),)))
    return pixels


def table_of(fields: Sequence[Ref], values: Ref, dtype: DType, tasks: list[Task]) -> Ref:
    """A record of the fields for each bin of `values`."""
    shape = (*values.shape[:-2], values.shape[-1])
    table = values.scratch((*shape, len(fields)), dtype)
    stores = [part(table, *[WHOLE] * len(shape), k).store(field.load()) for k, field in enumerate(fields)]
    tasks.append(Loop(shape, tuple(stores)))
    return table


def over_panels(
    make: Body,
    statics: tuple[object, ...],
    pixels: Ref,
    table: Ref,
    values: Ref,
    *settings: int,
    writes_pixels: bool = False,
) -> Routine:
    """A call for each panel, region and chunk of bins. Regions may overlap, so one that writes pixels takes all."""
    (*batch, regions, channels, bins), (images, _, height, width) = values.shape, pixels.shape[-4:]
    lanes, rank = lanes_for(values), len(batch)
    chunk = bins if writes_pixels else min(bins, target_of(values.layout.spec.device).ROUTINE_CHUNK)
    grid = (*batch, -(-channels // lanes), 1 if writes_pixels else regions, -(-bins // chunk))
    of_pixels, of_table, of_values = (ref.layout.strides for ref in (pixels, table, values))
    shared = (0,) * (len(values.shape) + 1 - len(pixels.shape))
    words = (
        pixels.access((*shared, *of_pixels[:-4], lanes * pixels.dtype.size, 0, 0)),
        table.access((*of_table[:rank], 0, of_table[rank], 0)),
        Access(None, 0, (lanes, 0, 0)),
        Access(None, 0, (chunk,)),
        values.access((*of_values[:rank], lanes * of_values[-2], of_values[-3], 0)),
    )
    pixel = of_pixels[-1] or of_pixels[-2] or of_pixels[-4]  # an axis of one element has no stride
    sizes = (images, height, width, channels, regions if writes_pixels else 1, bins, chunk, pixel, *of_values[-3:])
    reads, writes = (words, words[:1]) if writes_pixels else (words[:-1], words[-1:])
    return Routine(
        make, (*statics, lanes), grid, reads, writes, (*sizes, *settings), 8 * lanes * chunk * sizes[REGIONS]
    )
