"""The operator record: all that the library knows about an operator, for dispatch, autograd and `jit` to read."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Sequence
from enum import Enum
from functools import cached_property
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from numbagrad.base.layout import ArraySpec, Layout
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array
from numbagrad.core.operands import Operand, Ref
from numbagrad.ir.tasks import Task

Parameters = tuple[Any, ...]  # hashable, and canonical: 1 and 1.0 would share a plan
P = TypeVar("P", bound=Parameters)
Vjp = Callable[..., Any]

_serial_numbers = itertools.count(2)


class Precision(Enum):
    """What `autocast` does to an operator's operands."""

    AS_GIVEN = "as given"
    HALF = "half"  # float32 is rounded to half precision: products
    SINGLE = "single"  # half precision is widened to float32: sums, and functions of a wide range


class View(NamedTuple):
    """Where a result lies in the memory of the first operand."""

    strides: Sequence[int]
    offset: int = 0
    is_writable: bool = True


class BaseOperator(Generic[P]):
    """An operator takes operands, which are arrays or Python scalars, and a tuple `P` of static parameters.

    `inputs` and `parameters` name them. The last input may be a `*list`. No two operators have one `name`: a
    user's that repeats another gets a number. Messages and profiles show the `label`, by default the name as given.
    """

    by_name: ClassVar[WeakValueDictionary[str, BaseOperator[Any]]] = WeakValueDictionary()
    has_several_results: ClassVar[bool]
    runs_on_host = False  # in Python, through `run_on_host`; only such an operator may infer a new Deferred size
    checks_operands_itself = False  # in `run_on_host`, and they may be on several devices
    times_itself = False  # for a profiler, which then lists its kernels and not the operator
    is_repeatable = True  # the same operands give the same results, so a checkpoint may compute them again
    has_effects = False  # such as advancing a generator, so it is run even if nothing uses its results
    may_not_end = False  # on values that it was not meant for, so `vmap` must not run it in an untaken branch
    writes = False  # to its first operand, which is then its result
    accumulates = False  # it passes over its result more than once, but only after all its checks
    may_view = False
    spans_devices = False  # its operands may be on several
    takes_stacks = False  # on the host, it treats leading axes as a batch, unless its parameter `axes` names them
    batched: BaseOperator[Any] | None = None  # `vmap` keeps here what it has made of it
    uncast_inputs: tuple[str, ...] = ()  # which `autocast` leaves alone, whatever the precision class

    def __init__(
        self,
        name: str,
        inputs: Sequence[str],
        parameters: Sequence[str] = (),
        *,
        label: str | None = None,
        precision: Precision = Precision.AS_GIVEN,
    ) -> None:
        self.name = f"{name}#{next(_serial_numbers)}" if name in self.by_name else name
        self.label, self.inputs, self.parameters = label or name, tuple(inputs), tuple(parameters)
        self.precision = precision
        self.plans: dict[Any, Any] = {}  # dispatch keeps them here, by the operands' layouts and the parameters
        self.by_name[self.name] = self

    def __repr__(self) -> str:
        return f"<operator {self.name}>"

    @property
    def written(self) -> Sequence[int]:
        """The positions of the operands that it writes to."""
        return (0,) if self.writes else ()

    def result_strides(self, spec: ArraySpec, operands: Sequence[Layout]) -> Sequence[int] | None:
        """Those of a new result, if not C's."""
        return None


class Operator(BaseOperator[P]):
    """An operator with one result.

    `vjps` holds a function for each input, or None where the gradient is zero; the members of a `*list` share one.
    Each takes the result's gradient and then, by name, only what it needs, and only that is saved: an input, a
    parameter, `out`, its input's `shape` and `position`. It may return a broadcast shape and any dtype.
    """

    has_several_results = False
    # For forward mode, which otherwise transposes the VJPs.
    is_elementwise = False  # on real numbers, its VJPs serve for tangents as they are
    linear_inputs = 0  # it is linear in each of the first so many, whose VJPs name all other operands that matter

    def __init__(
        self,
        name: str,
        inputs: Sequence[str],
        parameters: Sequence[str] = (),
        vjps: Sequence[Vjp | None] = (),
        *,
        holomorphic: bool = True,
        label: str | None = None,
        precision: Precision = Precision.AS_GIVEN,
    ) -> None:
        super().__init__(name, inputs, parameters, label=label, precision=precision)
        self.vjps = tuple(vjps)
        self.holomorphic = holomorphic  # if so, its VJPs get complex values already conjugated
        self.may_view = type(self).view is not Operator.view

    def __call__(self, *operands: Operand, parameters: P = ()) -> Array:  # type: ignore[assignment]
        return modes.run(self, operands, parameters)

    def infer(self, device: str, operands: Sequence[Layout], parameters: P) -> ArraySpec:
        """The result's shape, dtype and device, or an error. Sizes may be Deferred."""
        raise NotImplementedError

    def view(self, spec: ArraySpec, operands: Sequence[Layout], parameters: P) -> View | None:
        """The result as a view, if it can be one."""
        return None

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: P) -> Sequence[Task]:
        raise NotImplementedError

    def run_on_host(self, operands: Sequence[Operand], parameters: P) -> Array:
        """A new array. Operators that this calls are neither recorded nor traced."""
        raise NotImplementedError


class MultiOperator(BaseOperator[P]):
    """An operator with a tuple of results, each in new memory, and one VJP for all its operands.

    `vjp` takes a tuple with each result's gradient, None for one that was not used. Then it takes, by name, only what
    it needs: an input, a parameter, the results as `out`, the operands' `shapes`, and for each operand whether its
    gradient is `wanted`. It returns a gradient or None for each operand. Complex values come as they are.
    Where what is needed differs from call to call, override `save` and `backward` instead.
    """

    has_several_results = True
    has_users_vjp = False  # which may use a closure, or read values

    def __init__(
        self,
        name: str,
        inputs: Sequence[str],
        parameters: Sequence[str] = (),
        vjp: Vjp | None = None,
        *,
        label: str | None = None,
        precision: Precision = Precision.AS_GIVEN,
    ) -> None:
        super().__init__(name, inputs, parameters, label=label, precision=precision)
        self.vjp = vjp

    def __call__(self, *operands: Operand, parameters: P = ()) -> tuple[Array, ...]:  # type: ignore[assignment]
        return modes.run(self, operands, parameters)

    def infer(self, device: str, operands: Sequence[Layout], parameters: P) -> Sequence[ArraySpec]:
        raise NotImplementedError

    def lower(self, results: Sequence[Ref], operands: Sequence[Ref], parameters: P) -> Sequence[Task]:
        raise NotImplementedError

    def run_on_host(self, operands: Sequence[Operand], parameters: P) -> Sequence[Array]:
        raise NotImplementedError

    @property
    def is_differentiable(self) -> bool:
        return self.vjp is not None or type(self).backward is not MultiOperator.backward

    @cached_property
    def _vjp_arguments(self) -> list[str]:
        """After the gradients."""
        assert self.vjp is not None
        return list(inspect.signature(self.vjp).parameters)[1:]

    def save(self, operands: Sequence[Any], results: Sequence[Array], parameters: P) -> Any:
        """What `backward` needs, in nested lists, tuples and dicts. Python scalars among the operands come as such."""
        shapes = tuple([x._layout.shape if isinstance(x, Array) else () for x in operands])
        known: dict[str, list[Any]] = {"out": [tuple(results)], "shapes": [shapes], "wanted": []}
        known |= {name: [value] for name, value in zip(self.parameters, parameters, strict=True)}
        for k, name in enumerate(self.inputs):
            known[name.lstrip("*")] = list(operands[k : None if "*" in name else k + 1])
        return [known[name] for name in self._vjp_arguments]

    def backward(self, gradients: Sequence[Array | None], saved: Any, wanted: Sequence[bool]) -> Sequence[Any]:
        """A gradient or None for each operand."""
        assert self.vjp is not None
        pairs = zip(self._vjp_arguments, saved, strict=True)
        arguments = [value for name, values in pairs for value in ([tuple(wanted)] if name == "wanted" else values)]
        return self.vjp(tuple(gradients), *arguments)
