"""This thread's modes: all that a `with` or a switch changes about the way that calls run."""

from __future__ import annotations

import functools
import io
import operator
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar

if TYPE_CHECKING:
    from numbagrad.base.lookup import Interceptors, NameManager, NameScope, Observer, Run, StepKeys, Stream, Tracing

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Value = TypeVar("Value")


class _PerTask(Generic[Value]):
    """A mode that each asyncio task has for itself too."""

    def __init__(self, default: Value) -> None:
        self.variable = ContextVar("mode", default=default)

    def __get__(self, instance: object, owner: type | None = None) -> Value:
        return self.variable.get()

    def __set__(self, instance: object, value: Value) -> None:
        self.variable.set(value)


class Modes(threading.local):
    """The class holds the value of each mode for the threads that have not set it."""

    interceptors: Interceptors  # the tape, autocast, tracers and so on
    run: Run  # sends an operator call through them
    tracer: Tracing | None = None  # the one among them that runs nothing, while a function is being compiled
    is_training = False
    era = 0  # of the innermost recording: memory that is older is its caller's
    grad_arguments: frozenset[type] = frozenset()  # the types of the leaves that calls of `grad` under way were given
    stream: Stream | None = None  # of random numbers, while a generator's method runs
    keys: StepKeys | None = None  # of random numbers, within a loop, a branch or `vmap`
    is_mapped = False  # within `vmap`
    overrides: Mapping[Any, Any] = {}  # arrays that stand in for those of Parameters
    device = _PerTask("cpu")  # of arrays that are made without one
    kernel_timer: Callable[[str, Callable[[], Any]], Any] | None = None  # runs each kernel, given its name

    # MXNet's
    mxnet_version = "1.9"
    gpu_as_cpu = False  # `mx.gpu(i)` is `mx.cpu(i)`
    np_shape = False  # arrays may have no axes, or empty ones
    np_array = False  # Gluon hands out `np` arrays, not `nd` ones
    mxnet_observer: Observer | None = None  # gets each call of a dialect's function or layer
    name_scope: _PerTask[NameScope | None] = _PerTask(None)  # names the blocks that are made now
    name_manager: _PerTask[NameManager | None] = _PerTask(None)  # names symbols, and blocks outside those scopes
    symbol_attributes: Mapping[str, str] = {}  # that new symbols get
    mxnet_lone_outputs: list[Any] | None = None  # see `mxnet/lone_outputs.py`
    is_exporting = False  # a block's code, which may have been written for arrays alone, is running on symbols

    def __init__(self) -> None:
        self.exits: dict[_Exit, None] = {}  # of the context managers that this thread is within, in order
        self.next_exit: _Exit | None = None  # that a `with` has looked up, and is about to enter for


modes = Modes()
_PER_TASK = {name: mode.variable for name, mode in vars(Modes).items() if isinstance(mode, _PerTask)}
MXNET_SEMANTICS = ("mxnet_version", "gpu_as_cpu", "np_shape", "np_array")  # on which its functions' results depend


def mxnet_semantics() -> dict[str, Any]:
    return {name: getattr(modes, name) for name in MXNET_SEMANTICS}


def is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def set_lasting(**values: Any) -> None:
    """Set modes from now on: for this thread, and from the main thread also for all that have not set them.

    A mode that a `with` has switched is set only until that ends, and only for this thread.
    """
    for name, value in values.items():
        setattr(Modes if is_main_thread() and name not in vars(modes) else modes, name, value)


# Ctrl-C can strike between any two lines of Python, before the first of an `__exit__` too. So the way out of a `with`
# that switches modes has no Python in it.


class _Exit(io.IOBase):
    """The way out of one `with`. IOBase has a native `__exit__`, which calls `close`."""

    closed = True  # or `close` would be called again when this is collected

    def __init__(self, manager: object) -> None:
        self.manager = manager

    def close(self) -> None:
        """For those who call `__exit__` themselves. For a `with`, `switch_on` replaces it by native calls."""
        latest = next((each for each in reversed(modes.exits) if each.manager == self.manager), None)
        if latest is not None:
            latest.close()


class NativeExit:
    """The `__exit__` of a class whose `__enter__` calls `switch_on`. A `with` looks it up just before it enters."""

    def __get__(self, manager: object, owner: type | None = None) -> Callable[..., None]:
        if manager is None:  # as ExitStack asks for it
            return lambda manager, *_: _Exit(manager).close()
        way_out = modes.next_exit = _Exit(manager)
        return way_out.__exit__


def switch_on(manager: object, values: dict[str, Any], exits: Iterable[Callable[[], None]] = ()) -> None:
    """Set modes until this thread leaves the `with` of `manager`. Then they are put back, and `exits` are called."""
    own, earlier = vars(modes), {}
    way_out, own["next_exit"] = own["next_exit"], None
    if way_out is None or way_out.manager is not manager:
        way_out = _Exit(manager)
    steps: list[Callable[[], Any]] = [partial(own["exits"].pop, way_out, None), partial(delattr, way_out, "close")]
    for name in values:
        if name in own:
            earlier[name] = own[name]
        elif name in _PER_TASK:
            steps.append(partial(_PER_TASK[name].set, _PER_TASK[name].get()))
        else:
            steps.append(partial(own.pop, name, None))
    steps += [partial(own.update, earlier), *exits]
    way_out.close = close = partial(_exhaust, map(operator.call, steps))
    try:
        own["exits"][way_out] = None
        for name in values:
            setattr(modes, name, values[name])
    except BaseException:
        close()
        raise


_exhaust = deque[object](maxlen=0).extend  # returns None, so that `__exit__` lets an exception pass


class Switch:
    """Gives some modes other values, for the length of a `with` or of each call of a function that it decorates."""

    entered: Any = None  # what `with ... as` gets

    def __init__(self, **values: Any) -> None:
        self._values = values

    def values(self) -> dict[str, Any]:
        """Asked for on entry. A subclass may work them out from the modes of that moment."""
        return self._values

    def __enter__(self) -> Any:
        switch_on(self, self.values())
        return self.entered

    __exit__ = NativeExit()

    def __call__(self, function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @functools.wraps(function)
        def switched(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
            with self:
                return function(*arguments, **keywords)

        return switched
