"""The way from a call to its kernels.

A call goes through this thread's interceptors to `execute`, which finds a plan by the operands'
layouts and runs it. Making a plan is slow and happens once; running it is a single native call.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from types import TracebackType
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from numbagrad.base.deferred import is_known
from numbagrad.base.layout import ArraySpec, Layout, Placement, WeakLayout, is_gpu
from numbagrad.base.modes import Modes, Switch, modes
from numbagrad.base.storage import Storage, release_free_blocks
from numbagrad.core import targets
from numbagrad.core.arrays import DETACHED, Array, make
from numbagrad.core.interceptors import Interceptors, Run
from numbagrad.core.operands import Operand, Ref, Weak
from numbagrad.core.operators import BaseOperator, MultiOperator, Operator, Parameters
from numbagrad.ir.tasks import Buffer, Task

_PLANS_PER_OPERATOR = 1024
_NAMED_ERRORS = (TypeError, ValueError, IndexError, OverflowError)
_answers: WeakKeyDictionary[Any, dict[Any, Any]] = WeakKeyDictionary()  # by tracer, and so for no longer than a trace

Found = TypeVar("Found")


class naming_in_errors:
    """Put the operator and what it got into the message of an error. A class, as a generator is slow to enter."""

    __slots__ = ("operands", "operator")

    def __init__(self, operator: BaseOperator[Any], operands: Sequence[Operand]) -> None:
        self.operator, self.operands = operator, operands

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is not None and isinstance(error, _NAMED_ERRORS) and type(error).__module__ == "builtins":
            got = ", ".join(f"{o.value!r:.40}" if isinstance(o, Weak) else repr(o._layout) for o in self.operands)
            raise type(error)(f"{self.operator.label}({got}): {error}").with_traceback(traceback) from None


def escaped_error(receiver: str) -> RuntimeError:
    return RuntimeError(
        f"{receiver} got an array that was made while a compiled function was traced, and has no data; "
        "return arrays from that function, or write into existing ones, instead of storing them"
    )


def is_tracing() -> bool:
    """Whether a function is being compiled, so that arrays have no values and Python's effects happen just once."""
    return modes.tracer is not None


def infer(operator: BaseOperator[Any], layouts: Sequence[Layout], parameters: Parameters) -> Sequence[ArraySpec]:
    """The spec of each result."""
    return _remembered(_infer, operator, tuple(layouts), parameters)


def _remembered(find: Callable[..., Found], operator: BaseOperator[Any], *arguments: Any) -> Found:
    """`find(operator, *arguments)`, of which the last are parameters. A trace asks the same again and again."""
    tracer = modes.tracer
    if tracer is None or operator.runs_on_host or not is_known(arguments[-1]):
        return find(operator, *arguments)
    answers = _answers.get(tracer)
    if answers is None:
        answers = _answers[tracer] = {}
    key = (find, operator, arguments)
    found = answers.get(key)
    if found is None:
        found = answers[key] = find(operator, *arguments)
    return found


def _infer(operator: BaseOperator[Any], layouts: Sequence[Layout], parameters: Parameters) -> Sequence[ArraySpec]:
    devices = {layout.spec.device for layout in layouts if not isinstance(layout, WeakLayout)}
    if not operator.spans_devices:
        _check_together(devices)
    if operator.writes and not layouts[0].is_writable:
        raise ValueError("the destination is read-only")
    assert isinstance(operator, Operator | MultiOperator)
    inferred = operator.infer(next(iter(devices), "cpu"), layouts, parameters)
    specs = [inferred] if isinstance(inferred, ArraySpec) else inferred
    if not operator.runs_on_host and any(map(is_gpu, devices := devices | {spec.device for spec in specs})):
        _check_together(devices)  # a kernel cannot address another device's memory
    return specs


def _check_together(devices: set[str]) -> None:
    if len(devices) > 1:
        raise ValueError(f"operands are on {' and '.join(sorted(devices))}; move one with to_device")


def locate(
    operator: BaseOperator[Any], spec: ArraySpec, layouts: Sequence[Layout], parameters: Parameters
) -> tuple[Layout, int | None]:
    """A result's layout, and its offset in the first operand, or None if it needs memory of its own."""
    if operator.writes:
        return layouts[0], 0
    return _remembered(_locate, operator, spec, tuple(layouts), parameters)


def _locate(
    operator: BaseOperator[Any], spec: ArraySpec, layouts: Sequence[Layout], parameters: Parameters
) -> tuple[Layout, int | None]:
    view = operator.view(spec, layouts, parameters) if isinstance(operator, Operator) else None
    if view is None:
        return Layout(spec, operator.result_strides(spec, layouts)), None
    layout = Layout(spec, view.strides, view.is_writable and layouts[0].is_writable, layouts[0].placement)
    return layout, view.offset if spec.size else 0


def lower(
    operator: BaseOperator[Any], results: Sequence[Ref], operands: Sequence[Ref], parameters: Parameters
) -> Sequence[Task]:
    if isinstance(operator, Operator):
        return operator.lower(results[0], operands, parameters)
    assert isinstance(operator, MultiOperator)
    return operator.lower(results, operands, parameters)


class _Plan(NamedTuple):
    layout: Layout | None  # None for several results, which `launch` then allocates and returns
    allocate: Callable[[], Storage] | None  # None for a view or a write
    offset: int
    launch: Callable[..., Any] | None  # takes the result's address and the operands' words
    schedule: targets.Schedule | None  # keeps what `launch` reads alive


def _make_plan(operator: BaseOperator[Any], operands: Sequence[Operand], parameters: Parameters) -> _Plan:
    layouts = [operand._layout for operand in operands]
    if any(layout.placement is not Placement.REAL for layout in layouts):
        raise escaped_error(operator.label)
    located = [locate(operator, spec, layouts, parameters) for spec in infer(operator, layouts, parameters)]
    layout, offset = located[0] if located else (layouts[operator.written[0]], None)  # a loop may only write
    if offset is not None and not operator.writes:
        return _Plan(layout, None, offset, None, None)
    results, refs = [Ref(each, Buffer(0)) for each, _ in located], [Ref(each, Buffer(0)) for each in layouts]
    tasks = lower(operator, refs[:1] if operator.writes else results, refs, parameters)
    scalars, device = {ref.buffer: ref.layout for ref in refs if isinstance(ref.layout, WeakLayout)}, layout.spec.device
    buffers = [ref.buffer for ref in (*results, *refs)]
    made = [] if operator.writes else buffers[: len(results)]
    footprint = targets.Footprint((*results, *refs), made, (refs[position].buffer for position in operator.written))
    schedule = targets.schedule([(operator.label, task) for task in tasks], buffers, scalars, footprint, device)
    if operator.writes:
        return _Plan(layout, None, 0, schedule.launcher(), schedule)
    allocators = [(each, targets.allocator(each.spec.size * each.dtype.size, device)) for each, _ in located]
    if operator.has_several_results:
        return _Plan(None, None, 0, partial(_launch_several, schedule.launcher(), allocators), schedule)
    return _Plan(*allocators[0], 0, schedule.launcher(), schedule)


def _launch_several(
    launch: Callable[..., Any], allocators: Sequence[tuple[Layout, Callable[[], Storage]]], words: Sequence[Any]
) -> tuple[Array, ...]:
    results = [make(layout, storage := allocate(), storage.address) for layout, allocate in allocators]
    launch(*[x._address for x in results], *words)
    return tuple(results)


def _run_on_host(operator: BaseOperator[Any], operands: Sequence[Operand], parameters: Parameters) -> Any:
    assert isinstance(operator, Operator | MultiOperator)
    if not operator.checks_operands_itself:
        with naming_in_errors(operator, operands):
            infer(operator, [operand._layout for operand in operands], parameters)
    with unintercepted():
        try:
            result = operator.run_on_host(operands, parameters)
        except MemoryError:  # of code that cannot be started again. The caller can, and finds the room
            release_free_blocks()
            raise
    return result if isinstance(result, Array) else tuple(result)


def execute(operator: BaseOperator[Any], operands: tuple[Any, ...], parameters: Parameters) -> Any:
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
    plan: Any = operator.plans.get(key)
    if plan is None:
        if operator.runs_on_host:
            return _run_on_host(operator, operands, parameters)
        with naming_in_errors(operator, operands):
            plan = _make_plan(operator, operands, parameters)
        if len(operator.plans) >= _PLANS_PER_OPERATOR:
            operator.plans = dict(list(operator.plans.items())[_PLANS_PER_OPERATOR // 2 :])
        operator.plans[key] = tuple(plan)  # a plain tuple unpacks faster
    layout, allocate, offset, launch, _schedule = plan
    if allocate is not None:
        storage = allocate()
        launch(storage.address, *words)
        return make(layout, storage, storage.address)
    if layout is None:
        for position in operator.written:
            operands[position]._storage.version += 1
        return launch(words)
    storage = operands[0]._storage
    if launch is not None:
        storage.version += 1
        try:
            launch(0, *words)
        finally:  # again, so that what another thread has made of the half-written array is seen to be stale
            storage.version += 1
    out = make(layout, storage, words[0] + offset)
    if operands[0]._seen is DETACHED:
        out._seen = DETACHED
    return out


def timed(run: Run, operator: BaseOperator[Any], operands: tuple[Operand, ...], parameters: Parameters) -> Any:
    """`run` it, by way of the profiler's timer if there is one."""
    if (timer := modes.kernel_timer) is None or operator.may_view or operator.times_itself:
        return run(operator, operands, parameters)
    return timer(operator.label, partial(run, operator, operands, parameters))


execute_timed = partial(timed, execute)


def forget_plans() -> None:
    """For a change of settings that plans depend on."""
    _answers.clear()
    for operator in list(BaseOperator.by_name.values()):
        operator.plans = {}


def unintercepted() -> Switch:
    """Within this `with`, operators simply run: nothing is recorded, cast or traced."""
    return Switch(interceptors=_NO_INTERCEPTORS, run=execute, tracer=None)


_NO_INTERCEPTORS = Modes.interceptors = Interceptors((), execute)
Modes.run = staticmethod(execute)
