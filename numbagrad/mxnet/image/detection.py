"""`mxnet.image.detection`: batches of images with the boxes of their objects."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from numbagrad.io.files import PathLike
from numbagrad.mxnet.base import not_supported
from numbagrad.mxnet.image import box_augmenters
from numbagrad.mxnet.image.augmenters import statistics
from numbagrad.mxnet.image.box_augmenters import *  # noqa: F403
from numbagrad.mxnet.image.box_augmenters import CORNERS, CreateDetAugmenter, Labelled, areas
from numbagrad.mxnet.image.iterators import ImageIter, on_host
from numbagrad.mxnet.io.batches import DataDesc
from numbagrad.mxnet.recordio import reading
from numbagrad.ops.interchange import NumPyArray

__all__ = ["ImageDetIter"]
__all__ += box_augmenters.__all__


class ImageDetIter(ImageIter):
    """A stored label is the length of its header, the length of each object's row, the header's rest, and the rows.

    In a batch, rows of -1 fill each label up to `label_shape`, which is that of the image with the most objects.
    """

    def __init__(
        self,
        batch_size: int,
        data_shape: Sequence[int],
        path_imgrec: PathLike | None = None,
        path_imglist: PathLike | None = None,
        path_root: PathLike | None = None,
        path_imgidx: PathLike | None = None,
        shuffle: bool = False,
        part_index: int = 0,
        num_parts: int = 1,
        aug_list: Sequence[Any] | None = None,
        imglist: list[Any] | None = None,
        data_name: str = "data",
        label_name: str = "label",
        last_batch_handle: str = "pad",
        **kwargs: Any,
    ) -> None:
        steps = CreateDetAugmenter(data_shape, **kwargs) if aug_list is None else aug_list
        sources = path_imgrec, path_imglist, path_root, path_imgidx, shuffle, part_index, num_parts
        super().__init__(
            batch_size, data_shape, 1, *sources, steps, imglist, data_name, label_name, "float32", last_batch_handle
        )
        shapes = {self._parse_label(label).shape for label, _ in iter(self.next_sample, None)}
        if len(widths := {width for _, width in shapes}) != 1:
            raise ValueError(f"ImageDetIter needs images whose objects' rows are of one length, got {sorted(widths)}")
        self._set_label_shape(max(shapes))
        self.reset()

    def _set_label_shape(self, shape: Sequence[int]) -> None:
        self.label_shape = tuple(shape)
        self.provide_label = [DataDesc(self.provide_label[0][0], (self.batch_size, *shape))]

    def _parse_label(self, label: Any) -> NumPyArray:
        """The rows of the objects that have an area. Programs call and override this."""
        values = on_host(label).ravel()
        header, width = values[:2].tolist() if len(values) >= 7 else (0, 0)
        with reading(self._place):
            if not (2 <= header < len(values) and 5 <= width < len(values)) or (len(values) - int(header)) % int(width):
                raise ValueError(f"its label of {len(values)} numbers is no header with rows of objects: {values[:8]}")
            objects = values[int(header) :].reshape(-1, int(width))
            if not (has_area := areas(objects) > 0).any():
                raise ValueError("its label has no object with an area")
        found: NumPyArray = objects[has_area]
        return found

    def augmentation_transform(self, data: Any, label: NumPyArray) -> Labelled:  # type: ignore[override]
        for augment in self.auglist:
            data, label = augment(data, label)
        return data, label

    def _prepared(self, image: Any, label: NumPyArray) -> Labelled | None:
        if not self._is_valid([image]):
            return None
        image, objects = self.augmentation_transform(image, self._parse_label(label))
        if not (objects[:, 0] >= 0).any():
            return None
        padded = np.full(self.label_shape, -1, np.float32)
        padded[: len(objects)] = objects
        return image, padded

    def check_label_shape(self, label_shape: Sequence[int]) -> None:
        count, width = self.label_shape
        if len(label_shape) != 2 or label_shape[0] < count or label_shape[1] != width:
            raise ValueError(f"label_shape must be ({count} or more, {width}), got {label_shape}")

    def reshape(self, data_shape: Sequence[int] | None = None, label_shape: Sequence[int] | None = None) -> None:
        """The augmenters stay as they are, and must give the new `data_shape`."""
        if data_shape is not None:
            self.check_data_shape(data_shape)
            self.data_shape = tuple(data_shape)
            self.provide_data = [DataDesc(self.provide_data[0][0], (self.batch_size, *data_shape))]
        if label_shape is not None:
            self.check_label_shape(label_shape)
            self._set_label_shape(label_shape)

    def sync_label_shape(self, it: ImageDetIter, verbose: bool = False) -> ImageDetIter:
        """Gives both iterators room for the objects of either, and returns `it`."""
        shape = max(self.label_shape[0], it.label_shape[0]), self.label_shape[1]
        for each in (it, self):
            each.reshape(label_shape=shape)
        return it

    def draw_next(
        self,
        color: Sequence[int] | None = None,
        thickness: int = 2,
        mean: Any = None,
        std: Any = None,
        clip: bool = True,
        waitKey: int | None = None,
        window_name: str = "draw_next",
        id2labels: Mapping[int, str] | None = None,
    ) -> Iterator[NumPyArray]:
        """Each remaining image in BGR, augmented, with its boxes drawn in. `mean` and `std` undo its normalization."""
        from PIL import Image, ImageDraw

        if waitKey is not None:
            raise not_supported("showing images in a window (draw_next's waitKey)")
        mean, std = statistics(mean, std)
        for label, contents in iter(self.next_sample, None):
            image, objects = self.augmentation_transform(self.imdecode(contents), self._parse_label(label))
            values = on_host(image) * on_host(1 if std is None else std) + on_host(0 if mean is None else mean)
            picture = Image.fromarray((np.clip(values, 0, 255) if clip else values).astype(np.uint8))
            pen, boxes = ImageDraw.Draw(picture), (objects[CORNERS] * np.tile(picture.size, 2)).astype(int).tolist()
            for kind, box in zip(objects[:, 0].astype(int).tolist(), boxes, strict=True):
                pen.rectangle(box, outline=tuple(color or np.random.randint(256, size=3).tolist()), width=thickness)
                pen.text((box[0] + 5, box[1] + 5), (id2labels or {}).get(kind, ""))
            yield np.array(picture)[..., ::-1].copy()
