"""`mxnet.io.io`, where MXNet defines all the iterators."""

from numbagrad.mxnet.io.batches import DataBatch, DataDesc, DataIter
from numbagrad.mxnet.io.file_iterators import CSVIter, MNISTIter, MXDataIter
from numbagrad.mxnet.io.image_records import ImageRecordInt8Iter, ImageRecordIter, ImageRecordUInt8Iter
from numbagrad.mxnet.io.in_memory import NDArrayIter
from numbagrad.mxnet.io.wrappers import PrefetchingIter, ResizeIter
from numbagrad.mxnet.unsupported import SPARSE, absent

ImageRecordIter_v1, ImageRecordUInt8Iter_v1 = ImageRecordIter, ImageRecordUInt8Iter
LibSVMIter = absent("io.LibSVMIter", SPARSE)
ImageDetRecordIter = absent("io.ImageDetRecordIter", "this iterator; image.ImageDetIter reads the same files")

__all__ = [
    "CSVIter",
    "DataBatch",
    "DataDesc",
    "DataIter",
    "ImageDetRecordIter",
    "ImageRecordInt8Iter",
    "ImageRecordIter",
    "ImageRecordIter_v1",
    "ImageRecordUInt8Iter",
    "ImageRecordUInt8Iter_v1",
    "LibSVMIter",
    "MNISTIter",
    "MXDataIter",
    "NDArrayIter",
    "PrefetchingIter",
    "ResizeIter",
]
