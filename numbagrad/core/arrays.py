"""Array: a handle on strided memory and on its place in the autograd graph.

The methods only spell functions of `numbagrad.ops`. Library code calls those functions, so that a
subclass is free to give the methods other meanings. The four attributes `_layout`, `_storage`, `_address`
and `_node` are the library's internal interface: every layer reads them, and users never do.
"""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from numbagrad.base.dtypes import DTypeLike
from numbagrad.base.layout import Layout, Placement, Shape, is_gpu
from numbagrad.base.lookup import ops
from numbagrad.base.modes import Switch, modes
from numbagrad.base.storage import Storage, making_room

if TYPE_CHECKING:
    from numbagrad.base.lookup import Node

ArrayLike = Any  # an Array, a Python or NumPy scalar, a NumPy array, or nested lists of those
Axes = int | Sequence[int] | None
Method = Callable[["Array", ArrayLike], "Array"]
Handle = TypeVar("Handle", bound="Array")

_OPERANDS = (int, float, complex, np.ndarray, np.generic, list, tuple)
_AS_IT_IS = nullcontext()
DETACHED = math.inf  # as `_seen`: no write gives it a history


def _binary(name: str) -> tuple[Method, Method, Method]:
    """The plain, reflected and in-place methods for the function `name`."""
    functions = vars(ops)

    def plain(self: Array, other: ArrayLike) -> Any:
        if type(other) is Array or isinstance(other, (Array, *_OPERANDS)):
            return functions[name](self, other)
        return NotImplemented

    def reflected(self: Array, other: ArrayLike) -> Any:
        return functions[name](other, self) if isinstance(other, (Array, *_OPERANDS)) else NotImplemented

    def in_place(self: Array, other: ArrayLike) -> Any:
        return ops.update(self, functions[name], other) if isinstance(other, (Array, *_OPERANDS)) else NotImplemented

    return plain, reflected, in_place


def _method(name: str) -> Callable[..., Array]:
    functions = vars(ops)

    def method(self: Array, *arguments: Any, **options: Any) -> Array:
        return functions[name](self, *arguments, **options)

    method.__name__, method.__doc__ = name, f"`numbagrad.{name}` of this array."
    return method


def _unpacked(numbers: tuple[Any, ...]) -> Any:
    """Methods take `f(2, 3)` as well as `f((2, 3))`."""
    return numbers[0] if len(numbers) == 1 else numbers


class Array:
    """An n-dimensional array that behaves as NumPy's does, and has gradients.

    `Array(data, device)` is `array(data, device=device)`.
    """

    __slots__ = ("__weakref__", "_address", "_layout", "_link", "_seen", "_storage")
    __module__ = "numbagrad"  # pickles name the class by its public path
    __hash__ = None  # type: ignore[assignment]

    _layout: Layout
    _storage: Storage
    _address: int  # of the first element
    _link: Node | None  # its node, as of the storage's version `_seen`
    _seen: float

    @property
    def _node(self) -> Node | None:
        """Its place on the tape. A recorded write, through whichever handle, gives it a new one."""
        if (log := self._storage.log) is not None and self._seen < log.version:
            self._node = log.node_of(self)
        return self._link

    @_node.setter
    def _node(self, node: Node | None) -> None:
        self._link, self._seen = node, self._storage.version

    def __new__(cls, data: ArrayLike, device: str | None = None) -> Array:
        return alias(ops.array(data, device=device), cls)

    # Description

    @property
    def shape(self) -> Shape:
        """The size of each axis."""
        return self._layout.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._layout.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._layout.spec.size

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements, as a NumPy dtype."""
        return self._layout.dtype.numpy

    @property
    def type_flag(self) -> int:
        """The dtype's number, which is MXNet's for the dtypes that MXNet has."""
        return self._layout.dtype.flag

    @property
    def itemsize(self) -> int:
        """The bytes of one element."""
        return self._layout.dtype.size

    @property
    def nbytes(self) -> int:
        """The bytes of all elements."""
        return self.size * self.itemsize

    @property
    def strides(self) -> tuple[int, ...]:
        """In bytes. An axis of one element has stride 0."""
        return self._layout.strides

    @property
    def device(self) -> str:
        """Where the data is: "cpu", or a name such as "cuda:0"."""
        return self._layout.spec.device

    @property
    def flags(self) -> Any:
        """Whether it is `c_contiguous`, `f_contiguous` and `writeable`. Unlike NumPy's, these cannot be set."""
        return ops.flags_of(self)

    def __len__(self) -> int:
        if not self._layout.shape:
            raise TypeError("len() of a 0-d array")
        return self._layout.shape[0]

    def __repr__(self) -> str:
        return ops.describe(self, repr)

    def __str__(self) -> str:
        return ops.describe(self, str)

    def __format__(self, specification: str) -> str:
        return (
            format(self.item(), specification)
            if specification and not self._layout.shape
            else format(str(self), specification)
        )

    # Leaving the library

    def asnumpy(self) -> np.ndarray[Any, Any]:
        """A copy, as a NumPy array. `numpy.asarray(x)` shares memory instead."""
        return making_room(ops.on_host(self).copy)

    def to_numpy(self) -> np.ndarray[Any, Any]:
        """`asnumpy`, under the name that Matplotlib looks for. Without it, a matrix would pass for a list of rows."""
        return self.asnumpy()

    def item(self, *index: Any) -> Any:
        """The only element, or the one at a flat index or an index for each axis, as a Python scalar."""
        return ops.on_host(self).item(*index) if index else ops.only_element(self)

    def tolist(self) -> Any:
        """The elements as Python scalars, in nested lists."""
        return making_room(ops.on_host(self).tolist)

    def tobytes(self, order: Any = "C") -> bytes:
        """The bytes of the elements, row by row, or with "F" column by column."""
        return making_room(ops.on_host(self).tobytes, order)

    def __bool__(self) -> bool:
        return bool(ops.on_host(self))

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        ops.warn_of_lost_gradient(self)
        return float(self.item())

    def __complex__(self) -> complex:
        ops.warn_of_lost_gradient(self)
        return complex(self.item())

    def __index__(self) -> int:
        if self._layout.shape or not self._layout.dtype.is_integer:
            raise TypeError(f"only a 0-d integer array can be used as an int, got {self._layout}")
        return operator.index(self.item())

    def __array__(self, dtype: DTypeLike = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if copy is False and is_gpu(self._layout.spec.device):
            raise ValueError(f"NumPy cannot share the memory of an array on {self._layout.spec.device}")
        ops.warn_of_lost_gradient(self)
        values = ops.on_host(self) if copy else ops.as_numpy(self)
        return making_room(lambda: np.asarray(values, dtype=dtype, copy=copy))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return ops.call_ufunc(ufunc, method, inputs, options)

    def __array_function__(self, function: Callable[..., Any], _: Any, arguments: Any, options: Any) -> Any:
        return ops.call_function(function, arguments, options)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version not in (None, "2021.12", "2022.12", "2023.12", "2024.12", "2025.12"):
            raise ValueError(f"version {api_version!r} of the Array API standard is not supported")
        return sys.modules["numbagrad"]

    def __dlpack__(
        self, /, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        ops.warn_of_lost_gradient(self)
        return ops.to_dlpack(self, {"stream": stream, "max_version": max_version, "dl_device": dl_device, "copy": copy})

    def __dlpack_device__(self) -> tuple[int, int]:
        device = self._layout.spec.device
        return (2, int(device.partition(":")[2])) if is_gpu(device) else (1, 0)  # kDLCUDA, kDLCPU

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return ops.cuda_array_interface(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.asnumpy(), self.device)

    def __copy__(self) -> Array:
        return ops.copy(self)

    def __deepcopy__(self, _: Any) -> Array:
        if self._node is None or self.grad is None:
            return ops.copy(self)
        clone = ops.copy(ops.stop_gradient(self))
        clone.attach_grad(self._node.request)
        clone.grad = self.grad
        return clone

    # Gradients

    def attach_grad(self, grad_req: str = "write") -> None:
        """Ask for this array's gradient, which `backward` will "write" or "add" to `grad`; or not: "null".

        Gradients stop here: an array that was computed while recording loses its history.
        """
        ops.attach_grad(self, grad_req)

    @property
    def grad(self) -> Any:
        """The gradient's array, of this one's shape and dtype, or None without `attach_grad`."""
        return ops.gradient_of(self)

    @grad.setter
    def grad(self, value: ArrayLike | None) -> None:
        """Copies into the gradient's array, so that `x.grad *= 0.5` works. None stands for zeros."""
        if self.grad is None:
            raise AttributeError("this array has no gradient to set; call attach_grad() first")
        ops.assign(self.grad, False if value is None else value)

    def backward(self, out_grad: ArrayLike | None = None, retain_graph: bool = False, train_mode: bool = True) -> None:
        """Send `out_grad`, by default ones, back to every array with `attach_grad` that this came from."""
        ops.backward([self], [out_grad], retain_graph, train_mode)

    def detach(self) -> Array:
        """The same memory, without the history."""
        return ops.stop_gradient(self)

    # Views, copies and conversions

    def astype(self, dtype: DTypeLike, copy: bool = True, *, order: str = "K", casting: str = "unsafe") -> Array:
        """`numbagrad.astype` of this array; or a TypeError, if NumPy's rule `casting` does not allow the change."""
        if order == "K" and casting == "unsafe":
            return ops.astype(self, dtype, copy=copy)
        return ops.converted(self, dtype, copy, order, casting)

    def copy(self, order: str = "C") -> Array:
        """`numbagrad.copy` of this array."""
        return ops.copy(self, order)

    def view(self, dtype: DTypeLike = None) -> Array:
        """The same memory. As another `dtype` it shows the same bytes, and like `detach()` has no gradient.

        If the elements then have another size, the last axis changes its length, and must be contiguous.
        """
        return ops.view_as(self, dtype)

    def to_device(self, device: str, /, *, stream: None = None) -> Array:
        """This array on `device`, which takes a copy if it is elsewhere. Gradients flow back."""
        if stream is not None:
            raise ValueError(f"to_device: numbagrad chooses its own stream, got {stream!r}")
        return ops.asarray(self, device=device)

    def reshape(self, *shape: int | Sequence[int], order: str = "C", copy: bool | None = None) -> Array:
        """`numbagrad.reshape` of this array. The sizes may be given one by one."""
        return ops.reshape(self, _unpacked(shape), order, copy=copy)

    def ravel(self, order: str = "C") -> Array:
        """`numbagrad.ravel` of this array."""
        return ops.ravel(self, order)

    def flatten(self, order: str = "C") -> Array:
        """Like `ravel`, but always a copy."""
        return ops.flatten(self, order)

    def squeeze(self, axis: Axes = None) -> Array:
        """A view without these axes of size 1; by default without all such."""
        return ops.squeeze(self, axis)

    def transpose(self, *axes: Axes) -> Array:
        """A view with the axes in this order; by default reversed."""
        return ops.transpose(self, _unpacked(axes) if axes else None)

    def swapaxes(self, axis1: int, axis2: int) -> Array:
        """A view with these two axes exchanged."""
        return ops.swapaxes(self, axis1, axis2)

    @property
    def T(self) -> Array:
        """A view with the axes reversed."""
        return ops.transpose(self)

    @property
    def mT(self) -> Array:
        """A view with the last two axes exchanged."""
        return ops.matrix_transpose(self)

    @property
    def real(self) -> Array:
        """The real part, as a view. It can be assigned to."""
        return ops.real(self)

    @real.setter
    def real(self, value: ArrayLike) -> None:
        ops.set_item(ops.real(self), ..., value)

    @property
    def imag(self) -> Array:
        """The imaginary part. That of a complex array is a view, and can be assigned to."""
        return ops.imag(self)

    @imag.setter
    def imag(self, value: ArrayLike) -> None:
        ops.set_item(ops.imag(self), ..., value)

    def conj(self) -> Array:
        """The complex conjugate."""
        return ops.conj(self)

    conjugate = _method("conj")

    # Indexing

    def __getitem__(self, key: Any) -> Array:
        return ops.get_item(self, key)

    def __setitem__(self, key: Any, value: ArrayLike) -> None:
        ops.set_item(self, key, value)

    def __iter__(self) -> Iterator[Array]:
        return (ops.get_item(self, index) for index in range(len(self)))

    def __contains__(self, value: ArrayLike) -> bool:
        return bool(ops.any(ops.equal(self, value)))

    def nonzero(self) -> tuple[Array, ...]:
        """The indices of the elements that are not zero, as an array for each axis."""
        return ops.nonzero(self)

    def take(self, indices: ArrayLike, axis: int | None = None, *, mode: str = "raise") -> Array:
        """`numbagrad.take` of this array."""
        return ops.take(self, indices, axis, mode=mode)

    def compress(self, condition: ArrayLike, axis: int | None = None) -> Array:
        """`numbagrad.compress` of this array."""
        return ops.compress(condition, self, axis)

    @property
    def flat(self) -> Any:
        """The elements row by row, to iterate over or to index as a vector. Writes go to this array."""
        return ops.FlatIterator(self)

    @flat.setter
    def flat(self, values: ArrayLike) -> None:
        self.flat[:] = values

    # In place. These are writes like `x[...] = value`, and so have gradients.

    def fill(self, value: ArrayLike) -> None:
        """Sets every element to one number."""
        ops.fill_with(self, value)

    def sort(self, axis: int = -1, kind: str | None = None, *, stable: bool = True) -> None:
        """Sorts this array in place. `numbagrad.sort` gives a copy."""
        ops.reorder(self, ops.sort, axis, kind=kind, stable=stable)

    def partition(self, kth: int | Sequence[int], axis: int = -1, kind: str = "introselect") -> None:
        """`numbagrad.partition`, in place."""
        ops.reorder(self, ops.partition, axis, kth=kth, kind=kind)

    def put(self, indices: ArrayLike, values: ArrayLike, mode: str = "raise") -> None:
        """`numbagrad.put` into this array."""
        ops.put(self, indices, values, mode)

    # Reductions and other functions of one array. `x.sum(0)` is `sum(x, 0)`.

    sum, prod, mean, var, std = map(_method, ("sum", "prod", "mean", "var", "std"))
    max, min, argmax, argmin, any, all = map(_method, ("max", "min", "argmax", "argmin", "any", "all"))
    cumsum, cumprod, argsort, searchsorted = map(_method, ("cumsum", "cumprod", "argsort", "searchsorted"))
    clip, round, repeat, dot, diagonal, trace = map(_method, ("clip", "round", "repeat", "dot", "diagonal", "trace"))
    argpartition, choose = map(_method, ("argpartition", "choose"))

    def __round__(self, decimals: int | None = None) -> Array | int:
        return int(ops.round(self)) if decimals is None else ops.round(self, decimals)

    # Operators

    __add__, __radd__, __iadd__ = _binary("add")
    __sub__, __rsub__, __isub__ = _binary("subtract")
    __mul__, __rmul__, __imul__ = _binary("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _binary("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _binary("floor_divide")
    __mod__, __rmod__, __imod__ = _binary("remainder")
    __pow__, __rpow__, __ipow__ = _binary("pow")
    __matmul__, __rmatmul__, __imatmul__ = _binary("matmul")
    __and__, __rand__, __iand__ = _binary("bitwise_and")
    __or__, __ror__, __ior__ = _binary("bitwise_or")
    __xor__, __rxor__, __ixor__ = _binary("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _binary("bitwise_left_shift")
    __rshift__, __rrshift__, __irshift__ = _binary("bitwise_right_shift")
    __eq__ = _binary("equal")[0]  # type: ignore[assignment]
    __ne__ = _binary("not_equal")[0]  # type: ignore[assignment]
    __lt__ = _binary("less")[0]
    __le__ = _binary("less_equal")[0]
    __gt__ = _binary("greater")[0]
    __ge__ = _binary("greater_equal")[0]

    def __divmod__(self, other: ArrayLike) -> tuple[Array, Array]:
        return ops.floor_divide(self, other), ops.remainder(self, other)

    def __rdivmod__(self, other: ArrayLike) -> tuple[Array, Array]:
        return ops.floor_divide(other, self), ops.remainder(other, self)

    def __neg__(self) -> Array:
        return ops.negative(self)

    def __pos__(self) -> Array:
        return ops.positive(self)

    def __abs__(self) -> Array:
        return ops.abs(self)

    def __invert__(self) -> Array:
        return ops.bitwise_invert(self)


_blank = object.__new__


def make(layout: Layout, storage: Storage, address: int, node: Node | None = None) -> Array:
    array = _blank(Array)
    array._layout = layout
    array._storage = storage
    array._address = address
    array._link = node
    array._seen = storage.version
    return array


def alias(array: Array, kind: type[Handle]) -> Handle:
    """The wrapping hook: the same data and gradient, with the methods of `kind`."""
    other = _blank(kind)
    other._layout, other._storage, other._address = array._layout, array._storage, array._address
    other._link, other._seen = array._link, array._seen
    return other


def with_node(x: Array, node: Node | None) -> Array:
    """A plain Array over the same memory, with another history."""
    return make(x._layout, x._storage, x._address, node)


def identity(x: Array) -> tuple[Storage, int, Layout]:
    """Equal for two handles if they see the same elements in the same way."""
    return x._storage, x._address, x._layout


def memory_of(x: Array) -> Storage:
    """The Storage that `x` lies in: the original of one that a trace has captured, and the whole of a part."""
    storage = x._storage
    while isinstance(storage.owner, Storage):
        storage = storage.owner
    return storage


def addresses(x: Array) -> tuple[int, int]:
    """The range of memory that the elements lie in."""
    low, high = x._layout.span
    return x._address + low, x._address + high


def overlap(a: Array, b: Array) -> bool:
    """Whether the two may share memory."""
    if Placement.UNKNOWN in (a._layout.placement, b._layout.placement):
        return True
    (a_low, a_high), (b_low, b_high) = addresses(a), addresses(b)
    return max(a_low, b_low) < min(a_high, b_high)


def on_device_of(values: Iterable[Any]) -> AbstractContextManager[None]:
    """Within this `with`, arrays that are made without a device go where the first array among `values` is."""
    for value in values:
        if isinstance(value, Array):
            device = value._layout.spec.device
            return _AS_IT_IS if device == modes.device else Switch(device=device)
    return _AS_IT_IS
