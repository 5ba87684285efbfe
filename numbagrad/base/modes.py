"""This thread's modes: all that a `with` or a switch changes about the way that calls run."""

from __future__ import annotations

import functools
import io
import operator
import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

if TYPE_CHECKING:
    from numbagrad.base.lookup import Interceptors, NameScope, Observer, Run, Tracing

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Modes(threading.local):
    """The class holds the value of each mode for the threads that have not set it."""

    interceptors: Interceptors  # the tape, autocast, tracers and so on
    run: Run  # sends an operator call through them
    tracer: Tracing | None = None  # the one among them that runs nothing, while a function is being compiled
    is_training = False
    device = "cpu"  # of arrays that are made without one
    kernel_timer: Callable[[str, Callable[[], Any]], Any] | None = None  # runs each kernel, given its name

    # MXNet's
    mxnet_version = "1.9"
    gpu_as_cpu = False  # `mx.gpu(i)` is `mx.cpu(i)`
    np_shape = False  # arrays may have no axes, or empty ones
    np_array = False  # Gluon hands out `np` arrays, not `nd` ones
    mxnet_observer: Observer | None = None  # gets each call of a dialect's function or layer
    name_scope: NameScope | None = None  # names the blocks that are made now
    context_switch: Switch  # that of the innermost `with context:`


modes = Modes()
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


class Switch(io.IOBase):
    """Gives some modes other values, for the length of a `with` or of each call of a function that it decorates.

    Ctrl-C can strike between any two lines of Python, the first of an `__exit__` included. So the way
    out has none: IOBase's `__exit__` is native and calls `close`, which here is made of native calls too.
    """

    closed = True  # or IOBase would call `close` again when this is collected
    close: Callable[[], Any] = staticmethod(bool)
    entered: Any = None  # what `with ... as` gets

    def __init__(self, **values: Any) -> None:
        self._values = values

    def values(self) -> dict[str, Any]:
        """Asked for on entry. A subclass may work them out from the modes of that moment."""
        return self._values

    def exits(self) -> list[Callable[[], None]]:
        """What else to call on the way out, once the modes are back."""
        return []

    def __enter__(self) -> Any:
        values, own = self.values(), vars(modes)
        earlier = {}
        steps: list[Callable[[], Any]] = [partial(setattr, self, "close", self.close)]  # it may be within itself
        for name in values:
            if name in own:
                earlier[name] = own[name]
            else:
                steps.append(partial(own.pop, name, None))
        steps += [partial(own.update, earlier), *self.exits()]
        self.close = close = partial(_exhaust, map(operator.call, steps))
        try:
            own.update(values)
            return self.entered
        except BaseException:
            close()
            raise

    def __call__(self, function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @functools.wraps(function)
        def switched(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
            own = type(self).__new__(type(self))  # as other threads may be calling it too
            vars(own).update(vars(self))
            with own:
                return function(*arguments, **keywords)

        return switched


_exhaust = deque[object](maxlen=0).extend  # returns None, so that `__exit__` lets an exception pass
