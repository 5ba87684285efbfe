"""What an array is, apart from its data. Equal descriptions are one object, so look-ups by them are quick."""

from __future__ import annotations

import math
from collections.abc import Sequence
from enum import Enum
from typing import Any, ClassVar
from weakref import WeakValueDictionary

from numbagrad.base.deferred import Deferred, is_known
from numbagrad.base.dtypes import DType
from numbagrad.base.modes import modes

Shape = tuple[int, ...]  # while a function is traced, a size may be a Deferred
MAX_RANK = 64  # NumPy's


class TooBigError(MemoryError, ValueError):
    """For a size in bytes that overflows 63 bits. It is also a ValueError, which is what NumPy raises."""


class ArraySpec:
    """Shape, dtype and device: what operators infer, and what a gradient has in common with its input."""

    __slots__ = ("__weakref__", "device", "dtype", "is_known", "shape", "size")
    _all: ClassVar[WeakValueDictionary[Any, ArraySpec]] = WeakValueDictionary()

    shape: Shape
    dtype: DType
    device: str
    size: int
    is_known: bool

    def __new__(cls, shape: Shape, dtype: DType, device: str) -> ArraySpec:
        sizes: Any = shape
        key = (*[(id(size),) if type(size) is Deferred else size for size in sizes], dtype, device)
        spec = cls._all.get(key)
        if spec is None:
            spec = object.__new__(cls)
            spec.shape, spec.dtype, spec.device = shape, dtype, device
            spec.size, spec.is_known = math.prod(shape), is_known(shape)
            if len(shape) > MAX_RANK:
                raise ValueError(f"an array has at most {MAX_RANK} axes, got {len(shape)}")
            if spec.is_known and math.prod(filter(None, shape)) * dtype.size >= 1 << 63:
                raise TooBigError(f"an array of shape {shape} and dtype {dtype} is too big")
            spec = cls._all.setdefault(key, spec)
        return spec

    def __reduce__(self) -> tuple[Any, ...]:
        return ArraySpec, (self.shape, self.dtype, self.device)

    def __repr__(self) -> str:
        return f"{self.dtype}[{', '.join([str(size) if is_known(size) else '?' for size in self.shape])}]"


class Placement(Enum):
    """What is known of an array's memory. Only real arrays find a plan to run, so no other can be read."""

    REAL = "real"
    TRACED = "traced"  # no data, but strides
    UNKNOWN = "unknown"  # traced, with strides that depend on data

    __hash__ = object.__hash__  # Enum's own is written in Python


class Layout:
    """An ArraySpec, and where its elements lie. Strides are in bytes, and 0 along an axis of one element."""

    __slots__ = ("__weakref__", "_span", "dtype", "is_writable", "placement", "shape", "spec", "strides")
    _all: ClassVar[WeakValueDictionary[Any, Layout]] = WeakValueDictionary()

    spec: ArraySpec
    shape: Shape
    dtype: DType
    strides: tuple[int, ...]
    is_writable: bool
    placement: Placement

    def __new__(
        cls,
        spec: ArraySpec,
        strides: Sequence[int] | None = None,
        writable: bool = True,
        placement: Placement = Placement.REAL,
    ) -> Layout:
        if placement is Placement.UNKNOWN:
            strides = ()
        elif strides is None or spec.size == 0:
            strides = dense_strides(spec.shape, spec.dtype.size)
        else:
            strides = tuple([0 if size == 1 else stride for size, stride in zip(spec.shape, strides, strict=True)])
        key = (spec, strides, writable, placement)
        layout = cls._all.get(key)
        if layout is None:
            layout = object.__new__(cls)
            layout.spec, layout.strides, layout.is_writable, layout.placement = key
            layout.shape, layout.dtype = spec.shape, spec.dtype
            layout = cls._all.setdefault(key, layout)
        return layout

    def placed(self, placement: Placement) -> Layout:
        key = (self.spec, self.strides, self.is_writable, placement)
        return self._all.get(key) or Layout(*key)

    @property
    def is_contiguous(self) -> bool:
        return self.placement is not Placement.UNKNOWN and self.strides == dense_strides(self.shape, self.dtype.size)

    @property
    def span(self) -> tuple[int, int]:
        """The bytes that the elements lie in, relative to the first element."""
        if not hasattr(self, "_span"):  # kept, as every assignment asks for it
            self._span: tuple[int, int] = span_of(self.shape, self.strides, self.dtype.size)
        return self._span

    def __repr__(self) -> str:
        return repr(self.spec)


class WeakLayout(Layout):
    """The layout of a Python scalar. Integers have one per range that some integer dtype tells apart."""

    __slots__ = ("bounds",)

    bounds: tuple[float, float]

    def __new__(cls, dtype: DType, bounds: tuple[float, float] = (0, 0)) -> WeakLayout:
        layout = object.__new__(cls)
        layout.spec, layout.shape, layout.dtype, layout.strides = ArraySpec((), dtype, "cpu"), (), dtype, ()
        layout.is_writable, layout.placement, layout.bounds = False, Placement.REAL, bounds
        return layout

    @property
    def is_huge_integer(self) -> bool:
        """One that needs more than 64 bits, and so travels as a float."""
        return self.dtype.kind == "float" and self.bounds != (0, 0)

    def __repr__(self) -> str:
        is_int = self.dtype.is_integer or self.is_huge_integer
        return f"Python {'int' if is_int else self.dtype.kind}"


def dense_strides(shape: Shape, itemsize: int, order: Sequence[int] | None = None) -> tuple[int, ...]:
    """Strides without gaps. `order` lists the axes from outermost to innermost; by default as in C."""
    strides = [0] * len(shape)
    for axis in reversed(range(len(shape)) if order is None else order):
        if shape[axis] != 1:
            strides[axis] = itemsize
            itemsize *= shape[axis] or 1
    return tuple(strides)


def runs_of(shape: Shape, strides: Sequence[int]) -> list[tuple[int, int]]:
    """The size and the stride of each run of axes whose elements are evenly spaced."""
    runs: list[tuple[int, int]] = []
    for size, stride in zip(shape, strides, strict=True):
        if size != 1:
            joins = bool(runs) and runs[-1][1] == size * stride
            runs.append((size * runs.pop()[0] if joins else size, stride))
    return runs


def restride(shape: Shape, strides: Sequence[int], new_shape: Shape) -> tuple[int, ...] | None:
    """Strides by which `new_shape` walks the same elements in the same order, if there are any."""
    runs, result, left, step = runs_of(shape, strides), [], 1, 0
    for size in reversed(new_shape):
        if left == 1 and size != 1:
            left, step = runs.pop()
        if left % size:
            return None
        result.append(0 if size == 1 else step)
        left, step = left // size, step * size
    return tuple(reversed(result))


def span_of(shape: Shape, strides: Sequence[int], itemsize: int) -> tuple[int, int]:
    if 0 in shape:
        return 0, 0
    offsets = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    return sum([each for each in offsets if each < 0]), sum([each for each in offsets if each > 0]) + itemsize


def as_device(device: Any) -> str:
    """The canonical name of a device: "cpu" for the first CPU, else a kind and an index."""
    if device is None or device == "cpu":
        return device or modes.device
    if hasattr(device, "_device_name"):  # a dialect's object for it
        device = device._device_name()
    kind, colon, index = str(device).partition(":")
    if kind not in ("cpu", "cuda") or (colon and not index.isdecimal()):
        raise ValueError(f"unknown device {device!r}; expected a name such as 'cpu', 'cpu:1' or 'cuda:0'")
    return f"{kind}:{int(index or 0)}" if kind == "cuda" or int(index or 0) else "cpu"


def is_gpu(device: str) -> bool:
    """`device` is a canonical name, as `as_device` returns."""
    return device.startswith("cuda")
