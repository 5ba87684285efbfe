"""Effects: calls of the library's Python code that a compiled function makes on each run, in program order.

They are for state that lives in Python, such as an optimizer's counts, which tracing must neither freeze nor change.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from numbagrad.base import dtypes, trees
from numbagrad.base.deferred import Deferred
from numbagrad.base.layout import ArraySpec, Layout
from numbagrad.base.modes import modes
from numbagrad.base.storage import Storage
from numbagrad.core.arrays import Array, alias, make, with_node
from numbagrad.core.operators import MultiOperator, Parameters
from numbagrad.graph.equations import Equation


class Effect(MultiOperator[Parameters]):
    """Calls `action(operands, parameters)`, which writes to the first `writes` operands, and counts that itself.

    A report changes nothing that the graph or another effect reads, and so may run later than its place.
    """

    runs_on_host = spans_devices = has_effects = checks_operands_itself = times_itself = True
    is_repeatable = False

    def __init__(self, label: str, action: Callable[..., object], writes: int, is_report: bool) -> None:
        super().__init__("effect", ("*arrays",), label=label)
        self._action, self._written, self.is_report = action, range(writes), is_report

    @property
    def written(self) -> Sequence[int]:
        return self._written

    def infer(self, device: str, operands: Sequence[Layout], parameters: Parameters) -> Sequence[ArraySpec]:
        return ()

    def run_on_host(self, operands: Sequence[Any], parameters: Parameters) -> Sequence[Array]:
        self._action(operands, parameters)
        return ()


def on_each_run(
    label: str,
    function: Callable[..., object],
    *arguments: Any,
    reads: Iterable[Array] = (),
    writes: Iterable[Array] = (),
    is_report: bool = False,
) -> None:
    """Have the function that is being traced call `function(*arguments)` here, eagerly.

    Arrays and Deferred numbers in the nested `arguments` arrive with the values of that run. `reads` are the arrays
    that it reaches in another way, and `writes` all that it may change.
    """
    leaves, structure = trees.flatten(arguments)
    arrays = {k: type(leaf) for k, leaf in enumerate(leaves) if isinstance(leaf, Array)}
    numbers = [k for k, leaf in enumerate(leaves) if type(leaf) is Deferred]
    constants = [None if k in arrays or type(leaf) is Deferred else leaf for k, leaf in enumerate(leaves)]
    written = list(writes)
    first = len(written)

    def action(operands: Sequence[Array], parameters: Parameters) -> None:
        values = constants.copy()
        for (k, kind), x in zip(arrays.items(), operands[first:], strict=False):
            values[k] = alias(x, kind)
        for k, number in zip(numbers, parameters, strict=True):
            values[k] = number
        function(*trees.unflatten(structure, values))

    operands = [with_node(x, None) for x in (*written, *(leaves[k] for k in arrays), *reads)]
    Effect(label, action, first, is_report)(*operands, parameters=tuple([leaves[k] for k in numbers]))


def is_report(equation: Equation) -> bool:
    return isinstance(equation.operator, Effect) and equation.operator.is_report


def is_in_body() -> bool:
    """Whether the equations that are being traced may run many times in one call."""
    return modes.tracer is not None and modes.tracer.is_body


class _Reading(MultiOperator[tuple[()]]):
    """A host step hands over numbers as sizes. This one's result has no elements, and a float's halves as sizes."""

    runs_on_host = True
    is_repeatable = False

    def __init__(self, label: str, read: Callable[[], float]) -> None:
        super().__init__("reading", (), label=label)
        self._read = read

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[()]) -> Sequence[ArraySpec]:
        return [ArraySpec((Deferred(int), Deferred(int), 0), dtypes.bool_, "cpu")]  # type: ignore[arg-type]

    def run_on_host(self, operands: Sequence[Any], parameters: tuple[()]) -> Sequence[Array]:
        halves = struct.unpack("II", struct.pack("d", self._read()))
        return [make(Layout(ArraySpec((*halves, 0), dtypes.bool_, "cpu")), Storage.at(0, None), 0)]


def _from_halves(first: int, second: int) -> float:
    return struct.unpack("d", struct.pack("II", first, second))[0]


def current(label: str, read: Callable[[], float]) -> Any:
    """In the function that is being traced, the float that `read()` gives at this place of each run."""
    tracer: Any = modes.tracer
    earlier = (equation for graph in (*tracer._enclosing, tracer.graph) for equation in graph.equations)
    if not (is_in_body() or any(each.operator.has_effects and not is_report(each) for each in earlier)):
        return tracer.defer(lambda: float(read()))  # ahead of the run, which leaves its native call whole
    (carrier,) = _Reading(label, read)()
    return Deferred(float, _from_halves, carrier._layout.shape[:2])
