"""A call of our function from another library, as one of flat arrays: running it, and finding its results' shapes."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from numbagrad import ops
from numbagrad.base import dtypes, trees
from numbagrad.base.deferred import Deferred, NeedsValue, sources_of, unknowns
from numbagrad.base.dtypes import DType
from numbagrad.base.frames import cited, users_line
from numbagrad.base.layout import ArraySpec, Layout, Placement
from numbagrad.base.modes import modes
from numbagrad.base.storage import Storage
from numbagrad.core.arrays import Array, make, on_device_of
from numbagrad.core.dispatch import unintercepted
from numbagrad.core.operands import as_array
from numbagrad.graph.tracing import Tracer
from numbagrad.ops.declaring.axes import as_shape
from numbagrad.user.bridges.tapes import KeptTape, record

_NUMERIC = (Array, np.ndarray, np.number, np.bool_, int, float, complex)
_REFUSED_WRITE = re.compile("read-?only")  # NumPy, Numba and we have no type of error in common for it
_ARRAY = object()  # in place of one among the results


class Bridge:
    """A function, and what is known of it."""

    def __init__(self, caller: str, function: Callable[..., Any], out: Any) -> None:
        if not callable(function):
            raise TypeError(f"{caller}: expected a function, got {type(function).__name__}")
        self.function, self.out = function, out
        self.name = getattr(function, "__name__", type(function).__name__)
        self.label = f"{caller}({self.name})"
        self.needs_copies = False  # of its arguments, as it has tried to write to one
        self.modes_met: list[dict[str, Any]] = []  # by PyTorch's calls, any of which a checkpoint may repeat

    def named(self, wrapper: Callable[..., Any]) -> Callable[..., Any]:
        """`wrapper`, with the function's name, docstring and signature."""
        return functools.update_wrapper(wrapper, self.function, ("__name__", "__qualname__", "__doc__"), ())


class BridgedCall:
    """Its operands are the `leaves` at `positions`, and its results the arrays among what the function returns."""

    def __init__(
        self,
        bridge: Bridge,
        leaves: Sequence[Any],
        positions: Sequence[int],
        nest: Callable[[list[Any]], tuple[Any, Any]],
        narrowed: Mapping[DType, DType] = {},
    ) -> None:
        """`nest` makes the arguments and the keywords of leaves. Results of the `narrowed` dtypes are converted."""
        self.bridge, self._positions, self._nest, self._narrowed = bridge, positions, nest, narrowed
        self._leaves = self._with(leaves, [None] * len(positions))
        self._results: tuple[list[Any], trees.Structure] | None = None  # as first declared, traced or returned

    def run(
        self, operands: Sequence[Any], wanted: Sequence[int] | None, expected: Sequence[ArraySpec] | None = None
    ) -> tuple[list[Array], KeptTape | None]:
        """As `record`. The results must be as `expected`, or else as `out` says."""
        bridge = self.bridge
        with unintercepted(), on_device_of(operands):
            if expected is None and bridge.out is not None:
                expected = self._declared(operands)
            on_copies = bridge.needs_copies
            try:
                results, tape = record(self._on_copies if on_copies else self._flat, operands, wanted)
            except Exception as error:
                if on_copies or not _REFUSED_WRITE.search(str(error)):
                    raise
                results, tape = record(self._on_copies, operands, wanted)
                bridge.needs_copies = True
        if expected is not None and (specs := [x._layout.spec for x in results]) != list(expected):
            source = "they were traced as" if bridge.out is None else "`out` says"
            raise ValueError(f"{bridge.label}: the results are {specs}, but {source} {list(expected)}")
        return results, tape

    def infer(self, operands: Sequence[Any]) -> list[ArraySpec]:
        """The results' specs, from those of the operands, or numbers. Sizes and numbers may be Deferred."""
        tracer, label, self._results = Tracer(), self.bridge.label, None

        def specs() -> list[ArraySpec]:
            given = [tracer.argument(_without_data(x)) if isinstance(x, ArraySpec) else x for x in operands]
            with on_device_of(given):
                if self.bridge.out is not None:
                    return self._declared(given)
                return [x._layout.spec for x in self._flat(*given)]

        try:
            with unintercepted():
                found = tracer.trace(specs)
        except NeedsValue as need:
            raise _unknown_shapes(label, f"{need} at {cited(users_line(need))}") from None
        if _unknowns_in(found) - _unknowns_in(operands):
            raise _unknown_shapes(label, f"they depend on data, as in {found}")
        return found

    def plain_outline(self) -> tuple[list[Any], trees.Structure] | None:
        """How the results are nested, unless they hold anything but arrays and None."""
        assert self._results is not None
        return self._results if all(leaf is _ARRAY or leaf is None for leaf in self._results[0]) else None

    def nested(self, arrays: Sequence[Any]) -> Any:
        """The function's result, with these arrays."""
        assert self._results is not None
        (leaves, structure), each = self._results, iter(arrays)
        return trees.unflatten(structure, [next(each) if leaf is _ARRAY else leaf for leaf in leaves])

    def _with(self, leaves: Sequence[Any], operands: Sequence[Any]) -> list[Any]:
        leaves = list(leaves)
        for position, x in zip(self._positions, operands, strict=True):
            leaves[position] = x
        return leaves

    def _apply(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        arguments, keywords = self._nest(self._with(self._leaves, operands))
        return function(*arguments, **keywords)

    def _on_copies(self, *operands: Any) -> list[Array]:
        return self._flat(*[ops.copy(x) if isinstance(x, Array) else x for x in operands])

    def _flat(self, *operands: Any) -> list[Array]:
        leaves, structure = trees.flatten(result := self._apply(self.bridge.function, operands))
        if self._results is not None and structure != self._results[1]:
            try:
                leaves, structure = trees.flatten_like(self._results[1], result), self._results[1]
            except ValueError as error:
                raise ValueError(f"{self.bridge.label}: the results are not nested as expected: {error}") from None
        found = self._arrays_among(leaves, structure, lambda leaf: isinstance(leaf, _NUMERIC))
        arrays = [x if type(x) is Array else as_array(x, *operands) for x in found]
        return [ops.astype(x, own) if (own := self._narrowed.get(x._layout.dtype)) else x for x in arrays]

    def _declared(self, operands: Sequence[Any]) -> list[ArraySpec]:
        out, label = self.bridge.out, self.bridge.label
        leaves, structure = trees.flatten(self._apply(out, operands) if callable(out) else out, _is_pair)
        if not all(leaf is None or _is_pair(leaf) or hasattr(leaf, "dtype") for leaf in leaves):
            raise TypeError(f"{label}: `out` must give a (shape, dtype) or an array for each result, got {leaves}")
        specs = []
        for each in self._arrays_among(leaves, structure, lambda leaf: leaf is not None):
            shape, given = each if _is_pair(each) else (each.shape, each.dtype)
            dtype = dtypes.as_dtype(str(given).removeprefix("torch.") if type(given).__module__ == "torch" else given)
            specs.append(ArraySpec(as_shape(shape, label), self._narrowed.get(dtype, dtype), modes.device))
        return specs

    def _arrays_among(self, leaves: list[Any], structure: trees.Structure, is_array: Callable[[Any], bool]) -> Any:
        if not (arrays := list(filter(is_array, leaves))):
            raise TypeError(
                f"{self.bridge.label}: it returns no array, list, tuple or dict of arrays, but {leaves!r:.80}; "
                "if it writes to an argument, return that, as the caller's array never changes"
            )
        outline = [_ARRAY if is_array(leaf) else leaf for leaf in leaves]
        if self._results is None:
            self._results = outline, structure
        elif [leaf is _ARRAY for leaf in outline] != [leaf is _ARRAY for leaf in self._results[0]]:
            raise ValueError(f"{self.bridge.label}: the results are not nested as expected")
        return arrays


def _without_data(spec: ArraySpec) -> Array:
    return make(
        Layout(spec, placement=Placement.TRACED if spec.is_known else Placement.UNKNOWN), Storage.at(0, None), 0
    )


def _unknowns_in(values: Sequence[Any]) -> set[int]:
    numbers: list[Deferred] = list(unknowns(tuple([x.shape if isinstance(x, ArraySpec) else x for x in values])))
    return set(map(id, sources_of(numbers)))


def _is_pair(value: Any) -> bool:
    """Of a shape and a dtype."""
    if type(value) is not tuple or len(value) != 2 or isinstance(value[1], int | tuple):
        return False
    sizes = value[0] if isinstance(value[0], tuple | list) else value[:1]
    return all(isinstance(size, int | np.integer) for size in sizes)


def _unknown_shapes(label: str, reason: str) -> TypeError:
    return TypeError(
        f"{label}: the results' shapes cannot be found without running it: {reason}. "
        "Give them by `out`, as in `out=lambda x: ((10,), x.dtype)`"
    )
