"""What `nd.NDArray` and `np.ndarray` have in common: contexts, copies and gradients."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from numbagrad import ops
from numbagrad.autograd.imperative import drop_grad, keep_grad
from numbagrad.base import dtypes
from numbagrad.base.dtypes import DTypeLike
from numbagrad.core.arrays import Array, alias
from numbagrad.mxnet import autograd
from numbagrad.mxnet.base import not_supported
from numbagrad.mxnet.context import Context, context_of
from numbagrad.mxnet.dialects import ND, NP, AnyFunction, Dialect, Namespace, plain, write_result
from numbagrad.mxnet.lone_outputs import is_lone_output
from numbagrad.mxnet.versions import current_version

# These return no array, or look after the wrapping themselves.
_UNWRAPPED = """shape ndim size dtype type_flag itemsize nbytes strides device ctx context stype writable grad
    attach_grad drop_grad backward asnumpy asscalar item tolist wait_to_read wait_to_write copyto
    as_np_ndarray as_nd_ndarray
    __new__ __init_subclass__ __len__ __repr__ __str__ __format__ __bool__ __int__ __float__ __complex__ __index__
    __hash__ __iter__ __contains__ __array__ __array_ufunc__ __array_function__ __array_namespace__ __dlpack__
    __dlpack_device__ __cuda_array_interface__ __reduce__ __deepcopy__""".split()
_CONVERSIONS = ("astype", "as_in_context", "as_in_ctx", "to_device")
_Body = TypeVar("_Body", bound=AnyFunction)


def _is_operator(name: str) -> bool:
    return name not in _UNWRAPPED and (name.startswith("__") or not name.startswith("_"))


def _keeping_identity(method: Any) -> Any:
    """After `x += y` in place, or a conversion that has nothing to do, `x` is the object that it was."""

    @functools.wraps(method)
    def keeping(self: Array, *arguments: Any, **options: Any) -> Any:
        result = method(self, *arguments, **options)
        return self if isinstance(result, Array) and result._storage is self._storage else result

    return keeping


def out_at(position: int) -> Callable[[_Body], _Body]:
    """Says where MXNet has `out` among a function's parameters, for an ArrayNamespace."""

    def mark(body: _Body) -> _Body:
        vars(body)["_out_position"] = position
        return body

    return mark


class ArrayNamespace(Namespace):
    """Its functions take `out` by position too, which is an array or None there."""

    def _wrapped(self, body: AnyFunction, name: str, gives_list: bool) -> AnyFunction:
        by_name, at = super()._wrapped(body, name, gives_list), getattr(body, "_out_position", None)
        if at is None:
            return by_name

        @functools.wraps(by_name)
        def function(*arguments: Any, **options: Any) -> Any:
            if len(arguments) > at and (arguments[at] is None or isinstance(arguments[at], Array)):
                return by_name(*arguments[:at], *arguments[at + 1 :], **options, out=arguments[at])
            return by_name(*arguments, **options)

        return function


class _Absent:
    """Hides a member of Array that MXNet's arrays lack, as programs tell them from NumPy's by such members."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type) -> Any:
        raise AttributeError(f"{owner.__name__!r} object has no attribute {self._name!r}")


class _ArrayClass(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        """MXNet derives `np.ndarray` from NDArray, and programs test for the one to find both."""
        return type.__instancecheck__(MXArray if vars(cls).get("_dialect") is ND else cls, instance)


class MXArray(Array, metaclass=_ArrayClass):
    """Declare a subclass with `dialect=`. Its methods and properties, inherited ones too, then become functions
    of that dialect: they get a plain Array as `self`, and their results are wrapped.
    """

    __slots__ = ()
    _dialect: ClassVar[Dialect]
    stype = "default"
    argpartition, choose, compress, conjugate, fill, flags, flat, partition, put, to_numpy, tobytes, view = (
        _Absent() for _ in range(12)
    )

    def __init_subclass__(cls, dialect: Dialect | None = None) -> None:
        if dialect is None:
            return
        cls._dialect, dialect.array = dialect, cls
        operator = ArrayNamespace(dialect, cls.__name__)
        for name in filter(_is_operator, dir(cls)):
            member = inspect.getattr_static(cls, name)
            if isinstance(member, property) and member.fget is not None:
                setattr(cls, name, property(operator(member.fget, name)))
            elif inspect.isfunction(member):
                keeps = name in _CONVERSIONS or (name.startswith("__i") and hasattr(Array, f"__r{name[3:]}"))
                setattr(cls, name, (_keeping_identity if keeps else lambda f: f)(operator(member, name)))

    def __iter__(self) -> Any:
        return iter([self]) if is_lone_output(self) else (self[index] for index in range(len(self)))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), plain(self).__reduce__()[1]

    def __deepcopy__(self, memo: Any) -> Any:
        return alias(plain(self).__deepcopy__(memo), type(self))

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return self._dialect.wrap(ops.call_ufunc(ufunc, method, plain(inputs), options))

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        return self._dialect.wrap(ops.call_function(function, plain(arguments), options))

    @property
    def ctx(self) -> Context:
        return context_of(self._layout.spec.device)

    context = device = ctx  # type: ignore[assignment]

    @property
    def writable(self) -> bool:
        return self._layout.is_writable

    def as_in_context(self, context: Any) -> Array:
        return ops.asarray(self, device=context)

    def as_in_ctx(self, ctx: Any) -> Array:
        return ops.asarray(self, device=ctx)

    def copyto(self, other: Any) -> Any:
        """Copy into the array `other`, or to a new array in the context `other`."""
        if isinstance(other, Context):
            return self._dialect.wrap(ops.array(self, device=other))  # type: ignore[arg-type]
        if not isinstance(other, Array):
            raise TypeError(f"copyto: expected an array or a Context, got {type(other).__name__}")
        write_result(other, ops.array(self, other.dtype, other.device))
        return other

    def astype(self, dtype: DTypeLike, order: str = "K", casting: str = "unsafe", copy: bool = True) -> Array:  # type: ignore[override]
        return ops.astype(self, dtypes.float32 if dtype is None else dtype, copy=copy)

    def tostype(self, stype: str) -> Array:
        if stype != "default":
            raise not_supported("sparse storage")
        return ops.copy(self)

    def as_np_ndarray(self) -> Any:
        return NP.wrap(self)

    def as_nd_ndarray(self) -> Any:
        return ND.wrap(self)

    def asscalar(self) -> Any:
        """The only element, as a NumPy scalar."""
        if self.size != 1:
            raise ValueError(f"asscalar: the array has shape {self.shape}, and is no scalar")
        return self.asnumpy().reshape(())[()]

    def wait_to_read(self) -> None:
        ops.synchronize(self._layout.spec.device)

    wait_to_write = wait_to_read

    def attach_grad(self, grad_req: str = "write", stype: str | None = None) -> None:
        (ops.attach_grad if current_version().attach_grad_cuts_history else keep_grad)(self, grad_req)

    def drop_grad(self) -> None:
        drop_grad(self)

    @property
    def grad(self) -> Any:
        gradient = ops.gradient_of(self)
        return None if gradient is None else alias(gradient, type(self))

    @grad.setter
    def grad(self, value: Any) -> None:
        plain(self).grad = value

    def backward(self, out_grad: Any = None, retain_graph: bool = False, train_mode: bool = True) -> None:
        autograd.backward([self], [out_grad], retain_graph, train_mode)
