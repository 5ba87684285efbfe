"""A subgraph: the body of a loop or a branch, as a function of its operands alone.

Scalars are operands too, so bodies that differ only in their numbers are equal, and share their compiled code.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from numbagrad.base.deferred import Deferred, NeedsValue, sources_of, unknowns
from numbagrad.base.layout import ArraySpec, Layout, Placement, WeakLayout, is_gpu
from numbagrad.base.modes import Switch, modes
from numbagrad.base.storage import attachments
from numbagrad.core.arrays import Array, memory_of
from numbagrad.core.dispatch import lower, unintercepted
from numbagrad.core.operands import Operand, Ref, Weak, operand, value_of
from numbagrad.graph.equations import Equation, Graph, new_size_ids
from numbagrad.graph.passes.named_tasks import NamedTask
from numbagrad.graph.passes.simplify import without_common_subexpressions, without_dead_code, without_views
from numbagrad.graph.replaying import as_it_stands, replay
from numbagrad.graph.segments import lower_segment
from numbagrad.graph.tracing import Tracer
from numbagrad.ir.tasks import Bind, Buffer, Task
from numbagrad.ops.casting import copy
from numbagrad.ops.creation import empty
from numbagrad.ops.writing import ASSIGN
from numbagrad.transforms.jit import Jitted


def below_the_tape() -> Switch:
    """For equations, on which the tape and autocast had their say when they were traced."""
    stack = modes.interceptors.replaced(modes.interceptors.observers)
    return Switch(interceptors=stack, run=stack.run)


def dense(spec: ArraySpec) -> Layout:
    return Layout(spec, placement=Placement.TRACED)


def row_of(stack: Layout) -> Layout:
    """The layout of `stack[i]`."""
    spec = ArraySpec(stack.shape[1:], stack.dtype, stack.spec.device)
    if stack.placement is Placement.UNKNOWN:
        return dense(spec) if spec.is_known else Layout(spec, placement=Placement.UNKNOWN)
    return Layout(spec, stack.strides[1:], stack.is_writable, stack.placement)


def stack_of(row: ArraySpec, length: int) -> ArraySpec:
    return ArraySpec((length, *row.shape), row.dtype, row.device)


def allocated(spec: ArraySpec) -> Array:
    return empty(spec.shape, spec.dtype, device=spec.device)


def copy_into(place: Array, x: Array) -> Array:
    """For a host step's results."""
    ASSIGN(place, x)
    if attached := attachments.get(memory_of(x)):
        attachments.setdefault(place._storage, []).extend(attached if len(attached) == 1 else [attached])
    return place


def can_fail(equation: Equation) -> bool:
    """Whether some values make it raise, or never end."""
    operator = equation.operator
    if hasattr(operator, "is_harmless"):
        return not operator.is_harmless or any(each is None for each in equation.parameters)
    if equation.on_host or operator.may_not_end:
        return True
    if equation.is_view:
        return False
    refs = [each if isinstance(each, Ref) else Ref(each._layout, Buffer(0)) for each in equation.operands]
    return any(NamedTask((), task).can_fail for task in lower(operator, equation.made, refs, equation.parameters))


class LoweredBody(NamedTuple):
    """Steps, and the buffers through which they reach their operands and results."""

    steps: list[tuple[str, Task]]
    inputs: list[list[Buffer]]
    outputs: list[Buffer | None]

    def binds(self, position: int, ref: Ref) -> list[Bind]:
        return [Bind(buffer, ref.access(())) for buffer in self.inputs[position]]


class Subgraph:
    """An output of None is left unspecified."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.inputs, self.outputs, self.equations = graph, graph.inputs, graph.outputs, graph.equations
        written, operators = graph.written, [equation.operator for equation in self.equations]
        self.written = [position for position, ref in enumerate(self.inputs) if ref.buffer in written]
        self.has_effects = any(operator.has_effects for operator in operators)
        self.is_repeatable = all(operator.is_repeatable for operator in operators)
        refs = [*self.inputs, *(ref for equation in self.equations for ref in equation.made)]
        devices = {ref.layout.spec.device for ref in refs if not isinstance(ref.layout, WeakLayout)}
        self.is_on_gpu = any(map(is_gpu, devices))
        self.needs_host = any(operator.runs_on_host for operator in operators) or (self.is_on_gpu and len(devices) > 1)
        self._key = _structure(graph)
        self._hash = hash(self._key)
        self._lowered: dict[tuple[Layout, ...], LoweredBody] = {}

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Subgraph) and self._key == other._key

    def __call__(self, *operands: Operand) -> list[Any]:
        replay(self.equations, values := dict(zip(self.inputs, operands, strict=True)), self.outputs)
        return [ref and values[ref] for ref in self.outputs]

    @cached_property
    def is_harmless(self) -> bool:
        """Whether it may as well run on values that it was not meant for, if the results are then dropped."""
        return not (self.written or self.has_effects or any(map(can_fail, self.equations)))

    def compiled(self, operands: Sequence[Operand]) -> list[Any]:
        """One run, from a host step."""
        return self._jitted(*map(value_of, operands))

    @cached_property
    def _jitted(self) -> Jitted:
        changing = {self.inputs[position].buffer for position in self.written}

        def body(*values: Any) -> list[Any]:
            pairs = zip(self.outputs, self(*map(operand, values)), strict=True)
            return [copy(x) if ref and ref.buffer in changing else x for ref, x in pairs]

        return Jitted(body)

    def lowered(self, layouts: Sequence[Layout], carries: int = 0) -> LoweredBody:
        """For operands that lie so. Of the first `carries` outputs, those that have taken the place of the input of
        the same number have no buffer.
        """
        key = tuple([each if isinstance(each, WeakLayout) else each.placed(Placement.TRACED) for each in layouts])
        if key not in self._lowered:
            with unintercepted():
                self._lowered[key] = self._lower(key, carries)
        return self._lowered[key]

    def _lower(self, layouts: Sequence[Layout], carries: int) -> LoweredBody:
        tracer = Tracer()
        operands: list[Any] = [_scalar(x) if isinstance(x, WeakLayout) else tracer.placeholder(x) for x in layouts]
        given, outputs = {ref.buffer for ref in tracer.graph.inputs}, list[Buffer | None]([None] * len(self.outputs))
        needless = set(filter(None, map(self._needless_copy, range(carries))))

        def apply(equation: Equation, operands: tuple[Any, ...], parameters: Any) -> Any:
            is_needless = not equation.operator.written and equation.results[0] in needless
            return operands[0] if is_needless else as_it_stands(equation, operands, parameters)

        def place(number: int, x: Any) -> Buffer | None:
            if x is None or (number < carries and tracer.ref(x) == tracer.ref(operands[number])):
                return None
            ref = tracer.ref(x)
            is_whole = ref.layout.is_contiguous and not ref.offset and ref.buffer.nbytes == x.nbytes
            taken = {*given, *(outputs[:carries] if number < carries else outputs)}  # a carry may stay in its stack
            return ref.buffer if is_whole and ref.buffer not in taken else tracer.ref(copy(x)).buffer

        def run() -> None:
            replay(self.equations, values := dict(zip(self.inputs, operands, strict=True)), self.outputs, apply)
            for number, ref in reversed(list(enumerate(self.outputs))):
                outputs[number] = place(number, ref and values[ref])

        tracer.trace(run)
        graph, kept = tracer.graph, given | set(filter(None, outputs))
        graph.outputs = [ref for equation in graph.equations for ref in equation.made if ref.buffer in kept]
        graph = without_dead_code(without_common_subexpressions(without_views(graph)), graph.inputs)
        inputs = [[] if isinstance(x, Weak) else [tracer.ref(x).buffer] for x in operands]
        if not graph.equations:
            return LoweredBody([], inputs, outputs)
        segment = lower_segment(graph.equations, kept, given, (), graph.written)
        positions = {id(x): position for position, x in enumerate(operands)}
        for buffer, scalar in segment.scalars.items():
            inputs[positions[id(scalar)]].append(buffer)
        steps = [("+".join(named.names), named.task) for named in (*segment.once, *segment.always)]
        return LoweredBody(steps, inputs, outputs)

    def _needless_copy(self, carry: int) -> Ref | None:
        """The next value of a carry, if that is a copy of the last, which is not read again."""
        old, new = self.inputs[carry], self.outputs[carry]
        users = [each for each in self.equations if any(ref.buffer is old.buffer for ref in each.arrays)]
        if not users or any(ref and ref.buffer is old.buffer for ref in self.outputs):
            return None
        is_copy = users[-1].operator.name in ("astype", "fill") and users[-1].operands == (old,)
        return new if is_copy and users[-1].results == (new,) and new.layout.spec is old.layout.spec else None


def _scalar(layout: WeakLayout) -> Operand:
    stand_in = operand(Deferred(float))
    stand_in._layout = layout
    return stand_in


def _structure(graph: Graph) -> tuple[Any, ...]:
    numbers: dict[Buffer, int] = {}

    def described(value: Any) -> Any:
        if isinstance(value, Ref):
            return value.layout, numbers.setdefault(value.buffer, len(numbers)), value.offset
        if type(value) is tuple or type(value) is list:
            return tuple(map(described, value))
        return (id(value),) if type(value) in (Deferred, Weak) else value

    equations = [(each.operator, each.operands, each.parameters, each.results) for each in graph.equations]
    return described((graph.inputs, equations, graph.outputs))


def closed(
    equations: Sequence[Equation], leading: Sequence[Ref], outputs: Sequence[Ref | None], values: Mapping[Ref, Any]
) -> tuple[Subgraph, list[Operand]]:
    """The subgraph whose first inputs are `leading`, and its further operands: `values` that it uses, and scalars."""
    equations = live_equations(equations, outputs, [*leading, *values])
    found = new_size_ids(equations)
    others: dict[Ref, Operand] = {}
    known = set(leading)

    def lifted(each: Any) -> Any:
        if isinstance(each, Weak) and found.isdisjoint(map(id, sources_of(unknowns(each.value)))):
            others[ref := Ref(each._layout, Buffer(0))] = each
            return ref
        if isinstance(each, Ref) and each not in known and each in values:
            others[each] = values[each]
        return each

    rewritten = []
    for equation in equations:
        rewritten.append(equation._replace(operands=tuple(map(lifted, equation.operands))))
        known.update(equation.made)
    graph = Graph(rewritten, outputs=list(map(lifted, outputs)))
    graph.inputs = [*leading, *others]
    return Subgraph(graph), list(others.values())


def live_equations(
    equations: Sequence[Equation], outputs: Sequence[Ref | None], inputs: Sequence[Ref]
) -> list[Equation]:
    """Unlike `without_dead_code`, it drops the views that nothing uses."""
    live = without_dead_code(Graph(list(equations), outputs=list(outputs)), inputs).equations
    used, kept = set(outputs), []
    for equation in reversed(live):
        if not (equation.is_view and used.isdisjoint(equation.made)):
            used.update(equation.arrays)
            kept.append(equation)
    return kept[::-1]


def check_sizes(graph: Graph) -> None:
    """An operator's body cannot use a size that the trace around it finds. That of `vmap` can, as it is inlined."""
    found = new_size_ids(graph.equations)
    shapes = tuple([ref.shape for ref in graph.inputs])
    numbers = [*unknowns(shapes), *(number for equation in graph.equations for number in equation.numbers())]
    if any(id(source) not in found for source in sources_of(numbers)):
        raise NeedsValue("a loop, a branch or vmap in it uses a size that depends on data")


def traced(function: Callable[..., Sequence[Any]], layouts: Sequence[Layout]) -> tuple[Subgraph, list[Operand]]:
    """As `closed`, of a function that calls operators below the tape."""
    tracer = Tracer()
    stand_ins = list(map(tracer.placeholder, layouts))
    outputs = [None if x is None else tracer.ref(x) for x in tracer.trace(lambda: function(*stand_ins))]
    graph, count = tracer.graph, len(layouts)
    captured = dict(zip(graph.inputs[count:], tracer.captured, strict=True))
    return closed(graph.equations, graph.inputs[:count], outputs, captured)
