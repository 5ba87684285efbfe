"""The way from a call to its kernels.

A call goes through this thread's interceptors to `execute`, which finds a plan by the operands'
layouts and runs it. Making a plan is slow and happens once; running it is a single native call.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

from numbagrad.base.layout import ArraySpec, Layout, Placement, WeakLayout, is_gpu
from numbagrad.base.modes import Modes, modes
from numbagrad.base.storage import Storage
from numbagrad.core import targets
from numbagrad.core.arrays import Array, make
from numbagrad.core.operands import Operand, Ref, Weak
from numbagrad.core.operators import BaseOperator, Operator, Parameters
from numbagrad.ir.tasks import Buffer

Run = Callable[[Operator[Any], tuple[Operand, ...], Parameters], Array]
Interceptor = Callable[[Run], Run]

_PLANS_PER_OPERATOR = 1024


@contextmanager
def blaming(operator: Operator[Any], operands: Sequence[Operand]) -> Iterator[None]:
    """Put the operator and what it got into the message of an error."""
    try:
        yield
    except (TypeError, ValueError, IndexError, OverflowError) as error:
        if type(error).__module__ != "builtins":
            raise
        got = ", ".join(f"{o.value!r:.40}" if isinstance(o, Weak) else repr(o._layout) for o in operands)
        raise type(error)(f"{operator.label}({got}): {error}").with_traceback(error.__traceback__) from None


def escaped_error(receiver: str) -> RuntimeError:
    return RuntimeError(
        f"{receiver} got an array that was made while a compiled function was traced, and has no data; "
        "return arrays from that function, or write into existing ones, instead of storing them"
    )


def infer(operator: Operator[Any], layouts: Sequence[Layout], parameters: Parameters) -> ArraySpec:
    devices = {layout.spec.device for layout in layouts if not isinstance(layout, WeakLayout)}
    _check_together(devices)
    if operator.writes and not layouts[0].is_writable:
        raise ValueError("the destination is read-only")
    spec = operator.infer(next(iter(devices), "cpu"), layouts, parameters)
    if not operator.runs_on_host and any(map(is_gpu, devices := devices | {spec.device})):
        _check_together(devices)  # a kernel cannot reach another device's memory
    return spec


def _check_together(devices: set[str]) -> None:
    if len(devices) > 1:
        raise ValueError(f"operands are on {' and '.join(sorted(devices))}; move one with to_device")


def locate(
    operator: Operator[Any], spec: ArraySpec, layouts: Sequence[Layout], parameters: Parameters
) -> tuple[Layout, int | None]:
    """The result's layout, and its offset in the first operand, or None if it needs memory of its own."""
    if operator.writes:
        return layouts[0], 0
    view = operator.view(spec, layouts, parameters)
    if view is None:
        return Layout(spec, operator.result_strides(spec, layouts)), None
    layout = Layout(spec, view.strides, view.is_writable and layouts[0].is_writable, layouts[0].placement)
    return layout, view.offset if spec.size else 0


class _Plan(NamedTuple):
    layout: Layout
    allocate: Callable[[], Storage] | None  # None for a view or a write
    offset: int
    launch: Callable[..., Any] | None  # takes the result's address and the operands' words
    schedule: targets.Schedule | None  # keeps what `launch` reads alive


def _make_plan(operator: Operator[Any], operands: Sequence[Operand], parameters: Parameters) -> _Plan:
    layouts = [operand._layout for operand in operands]
    if any(layout.placement is not Placement.REAL for layout in layouts):
        raise escaped_error(operator.label)
    layout, offset = locate(operator, infer(operator, layouts, parameters), layouts, parameters)
    if offset is not None and not operator.writes:
        return _Plan(layout, None, offset, None, None)
    out, *refs = (Ref(each, Buffer(0)) for each in (layout, *layouts))
    tasks = operator.lower(refs[0] if operator.writes else out, refs, parameters)
    scalars, device = {ref.buffer: ref.layout for ref in refs if isinstance(ref.layout, WeakLayout)}, layout.spec.device
    allocate = None if operator.writes else targets.allocator(layout.spec.size * layout.dtype.size, device)
    buffers = [ref.buffer for ref in (out, *refs)]
    schedule = targets.schedule([(operator.label, task) for task in tasks], buffers, scalars, device)
    return _Plan(layout, allocate, 0, schedule.launcher(), schedule)


def execute(operator: Operator[Any], operands: tuple[Any, ...], parameters: Parameters) -> Array:
    """Run an operator now. Every eager call comes through here, so the usual cases are spelled out."""
    key: tuple[Any, ...]
    words: Sequence[Any]
    if len(operands) == 2:
        first, second = operands
        key, words = (first._layout, second._layout, parameters), (first._address, second._address)
    elif len(operands) == 1:
        (first,) = operands
        key, words = (first._layout, parameters), (first._address,)
    else:
        key, words = (*[o._layout for o in operands], parameters), [o._address for o in operands]
    plan = operator.plans.get(key)
    if plan is None:
        if operator.runs_on_host:
            with blaming(operator, operands):
                infer(operator, [operand._layout for operand in operands], parameters)
            return operator.run_on_host(operands, parameters)
        with blaming(operator, operands):
            plan = _make_plan(operator, operands, parameters)
        if len(operator.plans) >= _PLANS_PER_OPERATOR:
            operator.plans = dict(list(operator.plans.items())[_PLANS_PER_OPERATOR // 2 :])
        operator.plans[key] = plan
    layout, allocate, offset, launch, _schedule = plan
    if allocate is not None:
        storage = allocate()
        launch(storage.address, *words)  # type: ignore[misc]
        return make(layout, storage, storage.address)
    storage = operands[0]._storage
    if launch is not None:
        storage.version += 1
        launch(0, *words)
    return make(layout, storage, words[0] + offset)


def forget_plans() -> None:
    """For a change of settings that plans depend on."""
    for operator in BaseOperator.by_name.values():
        operator.plans = {}


@contextmanager
def intercepting(interceptor: Interceptor) -> Iterator[None]:
    """Ahead of all others, the tape included.

    One with the attribute `sees_every_call` turns `jit` off, and one with `leaves_traces_alone` causes no retrace.
    """
    earlier = install((*modes.interceptors, interceptor))
    try:
        yield
    finally:
        install(earlier)


class Tracing(Protocol):
    """What operators need from a tracer, beyond its interceptor."""

    assumptions: set[Any]
    born: int

    def adopt(self, x: Array, shared: Any) -> None: ...

    def watch(self, x: Array) -> None: ...

    def check_history(self, heads: Sequence[Any]) -> None: ...

    def defer(self, draw: Callable[[], float]) -> Any: ...


def install(interceptors: tuple[Interceptor, ...]) -> tuple[Interceptor, ...]:
    """Replace the interceptors, and return the earlier ones."""
    run: Run = execute
    for interceptor in interceptors:
        run = interceptor(run)
    earlier, modes.interceptors, modes.run = modes.interceptors, interceptors, run
    return earlier


Modes.run = staticmethod(execute)
