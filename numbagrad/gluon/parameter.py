"""Parameter: an array that a Block learns, with a copy on each device and a shape that may be inferred late."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NoReturn

from numbagrad import ops
from numbagrad.autograd import freshness
from numbagrad.autograd.imperative import backdate, grad_buffer
from numbagrad.autograd.saving import keep_saved_values
from numbagrad.autograd.tape import is_differentiated, pause
from numbagrad.autograd.variables import Variable
from numbagrad.base import dtypes
from numbagrad.base.deferred import NeedsValue
from numbagrad.base.dtypes import DTypeLike
from numbagrad.base.frames import warn_user
from numbagrad.base.layout import Shape, as_device
from numbagrad.base.locks import fork_safe_lock
from numbagrad.base.modes import Switch, modes
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.dispatch import is_tracing, unintercepted
from numbagrad.core.operands import as_array
from numbagrad.gluon import init as initializers
from numbagrad.graph import effects
from numbagrad.graph.tracing import Assumption

Devices = Any  # a device, a list of them, or None for the default one
UNKNOWN = -1
initializing = fork_safe_lock()  # so that of the threads which first use a parameter, just one gives it values


class DeferredInitializationError(RuntimeError):
    """A parameter was read before the first call of its block had inferred its shape."""


def as_devices(devices: Devices) -> list[str]:
    names = [as_device(each) for each in (devices if isinstance(devices, list | tuple) else [devices])]
    if not names:
        raise ValueError("expected at least one device, got an empty list")
    return list(dict.fromkeys(names))


def _own_arrays() -> AbstractContextManager[None]:
    """For reading gradients, which the arrays that stand in do not have."""
    return Switch(overrides={}) if modes.overrides else nullcontext()


class _ReadAtEachStep:
    """An attribute that a compiled step reads when it runs, and so cannot set. Reading it goes straight to `vars`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, parameter: Parameter, value: float) -> None:
        if modes.tracer is not None and self._name in vars(parameter):
            raise NeedsValue(f"it sets a parameter's {self._name}")
        vars(parameter)[self._name] = value


class Parameter(Variable):
    """An array that a Block learns, together with its gradient.

    Args:
        name: What messages call it. Its key in `collect_params()` is that of the attribute which holds it.
        grad_req: Whether backward will "write" or "add" to the gradient; "null" freezes the parameter.
        shape: A size of -1 or 0 is unknown, until the block's `infer_shape` sets it.
        dtype: By default, the default float.
        lr_mult: A factor of the optimizer's learning rate.
        wd_mult: A factor of the optimizer's weight decay.
        init: An initializer or its name. It overrides the one that is passed to the block's `initialize`.
        allow_deferred_init: Whether `initialize` may be called while the shape is unknown.
        differentiable: False for state that never has a gradient, such as running statistics.

    Examples:
        >>> gain = ng.gluon.Parameter("gain", shape=(2,), init="ones")
        >>> gain.initialize()
        >>> with ng.autograd.record():
        ...     loss = (gain.data() * gain.data()).sum()
        >>> loss.backward()
        >>> gain.grad().tolist()
        [2.0, 2.0]
    """

    lr_mult: Any = _ReadAtEachStep()
    wd_mult: Any = _ReadAtEachStep()

    def __init__(
        self,
        name: str = "weight",
        grad_req: str = "write",
        shape: int | Sequence[int] | None = None,
        dtype: DTypeLike = None,
        lr_mult: float = 1.0,
        wd_mult: float = 1.0,
        init: Any = None,
        allow_deferred_init: bool = False,
        differentiable: bool = True,
    ) -> None:
        self.name, self.lr_mult, self.wd_mult, self.init = name, lr_mult, wd_mult, init
        self.allow_deferred_init, self._is_differentiable = allow_deferred_init, differentiable
        self._dtype = dtypes.default_float() if dtype is None else dtypes.as_dtype(dtype)
        self._shape: Shape | None = None
        self._arrays: dict[str, Array] = {}
        self._deferred: tuple[Any, list[str]] | None = None  # the initializer and the devices, until the shape is known
        self._same_arrays = Assumption()
        self._grad_req = "null"
        self.grad_req = grad_req
        if shape is not None:
            self.shape = shape

    def __repr__(self) -> str:
        return f"{type(self).__name__} {self.name} (shape={self.shape}, dtype={self._dtype})"

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        vars(self).pop("_seen", None)  # of release 0.1
        self._dtype = dtypes.as_dtype(self._dtype.name)  # release 0.1 pickled a copy of it
        self._hold([ops.stop_gradient(x) for x in self._arrays.values()])  # pickled arrays have no gradients

    def _refuse_arithmetic(self, *_: Any) -> NoReturn:
        raise self._no_array_error()

    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = __matmul__ = _refuse_arithmetic
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = _refuse_arithmetic
    __rmatmul__ = __neg__ = __pos__ = __abs__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse_arithmetic

    def __array_ufunc__(self, ufunc: Any, *_: Any, **__: Any) -> bool:
        if ufunc.__name__ not in ("equal", "not_equal"):  # which `in` asks, of a list that holds both kinds
            raise self._no_array_error()
        return bool(ufunc.__name__ == "not_equal")

    # Description

    @property
    def shape(self) -> Any:
        """The sizes, with -1 for one that is unknown; or None. Assigning to it fills in what is unknown."""
        return self._shape

    @shape.setter
    def shape(self, shape: int | Sequence[int]) -> None:
        sizes = tuple([int(n) if n > 0 else UNKNOWN for n in (shape if isinstance(shape, Sequence) else [shape])])
        if not self._fits(sizes):
            raise ValueError(f"parameter {self.name!r} has shape {self.shape}, and cannot take {tuple(sizes)}")
        self._shape = tuple(map(max, sizes, self._shape)) if self._shape else sizes

    def _fits(self, shape: Shape) -> bool:
        return self._shape is None or (
            len(shape) == len(self._shape)
            and all(UNKNOWN in pair or pair[0] == pair[1] for pair in zip(shape, self._shape, strict=True))
        )

    @property
    def _has_shape(self) -> bool:
        """Whether every size is known."""
        return self._shape is not None and UNKNOWN not in self._shape

    @property
    def dtype(self) -> Any:
        """The dtype of the data. Assigning to it is `cast`."""
        return self._dtype.numpy

    @dtype.setter
    def dtype(self, dtype: DTypeLike) -> None:
        self.cast(dtype)

    @property
    def grad_req(self) -> str:
        """Whether backward will "write" or "add" to the gradient; "null" freezes the parameter."""
        self._same_arrays.rely()  # a trace may have chosen its parameters by it
        return self._grad_req

    @grad_req.setter
    def grad_req(self, request: str) -> None:
        if request not in ("write", "add", "null"):
            raise ValueError(f"grad_req must be 'write', 'add' or 'null', got {request!r}")
        if self._is_differentiable and request != self._grad_req:
            self._grad_req = request
            self._hold(list(self._arrays.values()))

    # Making the arrays

    def initialize(
        self, init: Any = None, device: Devices = None, default_init: Any = None, force_reinit: bool = False
    ) -> None:
        """Fill it on each device by `init`, or else its own, or else `default_init`; once its shape is known."""
        if self._arrays and not force_reinit:
            return
        if not (self._has_shape or self.allow_deferred_init):
            raise ValueError(
                f"cannot initialize parameter {self.name!r}, whose shape {self.shape} is not known; "
                "give the shape, or allow_deferred_init=True"
            )
        chosen = next((each for each in (init, self.init, default_init) if each is not None), initializers.Uniform())
        with initializing:
            if force_reinit or not self._arrays:
                self._deferred = initializers.create(chosen), as_devices(device)
                self._finish_deferred_init()

    def _finish_deferred_init(self) -> None:
        with initializing, unintercepted():  # as if before the trace, checkpoint or Function that may be under way
            if self._deferred is None or not self._has_shape:
                return
            initializer, devices = self._deferred
            values = ops.zeros(self._shape or (), self._dtype, device=devices[0])
            initializer._init_weight(self.name, self._handle(values))
            arrays = [ops.asarray(values, device=device) for device in devices]
            for x in arrays:
                ops.attach_grad(x, self._grad_req)
                backdate(x)
            self._hold(arrays, keeps_gradients=True)

    def _hold(self, arrays: list[Array], keeps_gradients: bool = False) -> None:
        """Make these its arrays, one for each device; by default with new gradients."""
        if is_tracing() and arrays:
            raise NeedsValue(f"it replaces the array of parameter {self.name!r}")
        for x in arrays:
            if not (keeps_gradients and x._node):
                ops.attach_grad(x, self._grad_req)
            if x._node:
                freshness.note_used(grad_buffer(x))
        self._arrays = {x.device: x for x in arrays}  # only now, as other threads use them from here on
        self._deferred = None if arrays else self._deferred
        self._same_arrays = self._same_arrays.renewed()

    def _adopt(self, values: Array, devices: Devices = None) -> None:
        """Take `values`, whose memory is now this parameter's. A device that it has, or waits for, is kept."""
        self.shape = values.shape
        if self._arrays and devices is None and values._layout.dtype is self._dtype:
            self.set_data(values)  # in place, so that compiled code and other handles see it
            return
        names = as_devices(self.list_device() if devices is None and (self._arrays or self._deferred) else devices)
        self._dtype = values._layout.dtype
        self._hold([ops.stop_gradient(ops.asarray(values, device=name)) for name in names])

    def set_data(self, data: ArrayLike) -> None:
        """Copy `data` to every device, in this parameter's dtype."""
        if modes.grad_arguments and isinstance(data, Array) and self._grad_req != "null" and is_differentiated(data):
            warn_user(f"no gradient flows through set_data of {self.name!r}; to run on other weights, use apply_with")
        with pause():
            values = ops.stop_gradient(ops.asarray(data, self._dtype))
            if not self._arrays and self._deferred is None:
                raise self._absent_error()
            if self._arrays and values.shape != self._shape:
                raise ValueError(f"parameter {self.name!r} has shape {self.shape}, and cannot take {values.shape}")
            if not self._arrays:
                self._adopt(ops.copy(values))
                return
            for device, x in self._arrays.items():
                keep_saved_values(x)
                ops.assign(x, ops.asarray(values, device=device))

    def cast(self, dtype: DTypeLike) -> None:
        """Convert the data, and start the gradient anew."""
        wanted = dtypes.as_dtype(dtype)
        if wanted is not self._dtype:
            self._hold([ops.astype(ops.stop_gradient(x), wanted) for x in self._arrays.values()])
            self._dtype = wanted

    def reset_device(self, device: Devices) -> None:
        """Move to other devices."""
        if self._arrays:
            first = ops.stop_gradient(next(iter(self._arrays.values())))
            self._hold([ops.asarray(first, device=name) for name in as_devices(device)])
        elif self._deferred is not None:
            self._deferred = self._deferred[0], as_devices(device)
        else:
            raise self._absent_error()

    # Reading them

    def _handle(self, x: Array) -> Any:
        """`x` as users get it. A dialect wraps it."""
        return x

    def _absent_error(self) -> Exception:
        """What reading it raises while it has no values."""
        if self._deferred is not None:
            return DeferredInitializationError(
                f"parameter {self.name!r} has no values yet, as its shape {self.shape} is inferred by its block's "
                "first call; call the block on a batch first, or give the input size"
            )
        return RuntimeError(
            f"parameter {self.name!r} has not been initialized; call initialize() on the outermost block. "
            "Blocks kept in a plain list are not found: use Sequential or register_child"
        )

    def _all(self) -> dict[str, Array]:
        """The plain Arrays by device, or those that stand in for them. Raises if there are none yet."""
        if (overrides := modes.overrides) and self in overrides:
            self._same_arrays.rely()
            arrays: dict[str, Array] = overrides[self]
            return arrays
        if not self._arrays:
            self._finish_deferred_init()
            if not self._arrays:
                raise self._absent_error()
        self._same_arrays.rely()
        return self._arrays

    def _stand_ins(self, values: ArrayLike, name: str) -> dict[str, Array]:
        """`values` on each device, for `modes.overrides`. An Array keeps its dtype and its history."""
        x = as_array(values) if isinstance(values, Array) else ops.asarray(values, self._dtype)
        if not self._fits(x.shape):
            raise ValueError(f"apply_with: parameter {name!r} has shape {self.shape}, and cannot take {x.shape}")
        self._same_arrays.rely()
        return {device: ops.asarray(x, device=device) for device in self._arrays} or {x.device: x}

    def _on(self, device: str | None) -> Array:
        """The plain Array on `device`; for None the only one, or that on the default device."""
        arrays = self._all()
        if device is None and len(arrays) == 1:
            return next(iter(arrays.values()))
        try:
            return arrays[device or modes.device]
        except KeyError:
            raise RuntimeError(
                f"parameter {self.name!r} is on {', '.join(arrays)}, not on {device or modes.device}; "
                "move the input, or call reset_device"
            ) from None

    def _on_device_of(self, x: ArrayLike | None) -> Array:
        """The plain Array on the device of `x`. This is how the library's layers read their parameters."""
        return self._on(x._layout.spec.device if isinstance(x, Array) else None)

    def _gradient(self, x: Array) -> Array:
        gradient = ops.gradient_of(x)
        if gradient is None:
            raise RuntimeError(f"parameter {self.name!r} has no gradient, as its grad_req is 'null'")
        return gradient

    def data(self, device: Any = None) -> Any:
        """The array on `device`; by default the only one, or that on the device of the running block's inputs."""
        return self._handle(self._on(None if device is None else as_device(device)))

    def grad(self, device: Any = None) -> Any:
        """The gradient of `data(device)`."""
        with _own_arrays():
            return self._handle(self._gradient(self._on(None if device is None else as_device(device))))

    def list_data(self) -> list[Any]:
        """The array on each device."""
        return [self._handle(x) for x in self._all().values()]

    def list_grad(self) -> list[Any]:
        """The gradient on each device."""
        with _own_arrays():
            return [self._handle(self._gradient(x)) for x in self._all().values()]

    def list_device(self) -> list[Any]:
        """The devices that it is on, or will be on once its shape is known."""
        return list(self._deferred[1] if self._deferred is not None and not self._arrays else self._all())

    def zero_grad(self) -> None:
        """Clear the gradient, as `grad_req="add"` needs after each step."""
        if is_tracing():  # which gradients are fresh is known only to Python
            gradients = map(grad_buffer, learned_arrays([self]))
            effects.on_each_run("zero_grad", Parameter.zero_grad, self, writes=gradients)
            return
        with pause():
            for gradient in self._gradients():
                freshness.clear(gradient)

    def _gradients(self) -> list[Array]:
        """One for each device, or none while it is frozen or has no values."""
        return [] if self._grad_req == "null" else [grad_buffer(x) for x in self._arrays.values()]


def learned_arrays(parameters: Sequence[Parameter]) -> list[Array]:
    """Their arrays that have gradients, for an effect to declare. A trace cannot have used any yet to be made."""
    return [x for each in parameters if each._arrays for x in each._all().values() if each._grad_req != "null"]


def zero_grads(parameters: Sequence[Parameter]) -> None:
    if is_tracing():
        effects.on_each_run("zero_grad", zero_grads, parameters, writes=map(grad_buffer, learned_arrays(parameters)))
        return
    for parameter in parameters:
        parameter.zero_grad()


class Constant(Parameter):
    """A value that is saved, loaded and moved with its block, and never learned."""

    def __init__(self, value: ArrayLike, name: str = "const") -> None:
        values = ops.stop_gradient(ops.array(value))
        self.value = self._handle(values)
        Parameter.__init__(
            self, name, "null", values.shape, values.dtype, init=initializers.Constant(values), differentiable=False
        )
