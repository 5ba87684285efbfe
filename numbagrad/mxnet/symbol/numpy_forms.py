"""How a call of a function of `np` is spelled as a node of MXNet's. One description serves writing and reading."""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

from numbagrad.base import dtypes
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array
from numbagrad.mxnet.dialects import AnyFunction, record_of
from numbagrad.mxnet.records import Attributes, DTypes, Record, Shapes, by_op, numbered
from numbagrad.mxnet.shape_rules import common_dtype
from numbagrad.mxnet.symbol.attributes import as_text, parse
from numbagrad.mxnet.symbol.graph import MAX_OUTPUTS, Graph

# Parameters and attributes that change no result in a graph.
_NO_EFFECT = """copy ctx device finfoEps32 finfoEps64 hermitian infer_range kind max_work num_args optimize
    overwrite_input stable""".split()
_TEXTS = ("msg", "subscripts")
_SELECTORS = ("condition", "ind", "index", "indices", "mask", "obj")  # inputs with dtypes of their own


class Misfit(Exception):
    """A form does not describe this call, or this node."""


def only_if(condition: Any, value: Any = None) -> Any:
    if not condition:
        raise Misfit
    return value


class Spelling(NamedTuple):
    """The attributes that stand for one parameter. `read` gets None for those that a node lacks."""

    names: str
    write: Callable[[Any], Sequence[Any]]  # gives a value for each name
    read: Callable[..., Any] = lambda value: value


def _is_literal(value: Any) -> bool:
    return all(map(_is_literal, value)) if isinstance(value, list | tuple) else isinstance(value, Real | str | None)


def plainly(name: str) -> Spelling:
    if name == "dtype":
        return Spelling(name, lambda value: [None if value is None else dtypes.as_dtype(value).name])
    return Spelling(name, lambda value: only_if(_is_literal(value), [value]))


@dataclass(frozen=True)
class Form:
    """One way to call a function, and the node for it. Parameters that it does not name have their defaults."""

    op: str
    function: AnyFunction
    inputs: Sequence[str]  # parameters. One with a star is a sequence of inputs
    spellings: Mapping[str, Spelling]  # by parameter
    fixed: Mapping[str, Any]  # attributes that stand for no parameter
    outputs: Callable[[Attributes], int] | None  # for a function that can give several
    gives: str  # the outputs' dtypes: each a name, "alike" as the inputs, or "floating"
    version: str | None  # of MXNet, if only one takes it

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @cached_property
    def is_variadic(self) -> bool:
        return any(name.startswith("*") for name in self.inputs)

    @property
    def is_current(self) -> bool:
        return self.version in (None, modes.mxnet_version)

    def write(self, given: Mapping[str, Any]) -> tuple[list[Graph], dict[str, str]]:
        """The inputs and attributes for the arguments of a call, by parameter."""
        only_if(self.is_current)
        rest, inputs, attributes = dict(given), list[Any](), dict(self.fixed)
        for name in self.inputs:
            value = rest.pop(name.lstrip("*"), None)
            only_if(isinstance(value, Iterable) or not name.startswith("*"))
            inputs.extend(value if name.startswith("*") else [value])
        only_if(all(isinstance(each, Graph) for each in inputs))
        for name, spelling in self.spellings.items():
            value = rest.pop(name, self.signature.parameters[name].default)
            only_if(not isinstance(value, Graph | Array))
            attributes |= zip(spelling.names.split(), spelling.write(value), strict=True)
        for name, value in rest.items():
            only_if(name in _NO_EFFECT or (_is_literal(value) and value == self.signature.parameters[name].default))
        attributes |= {"num_args": len(inputs)} if self.is_variadic else {}
        return inputs, {
            name: as_text(value) for name, value in attributes.items() if value is not None or name != "dtype"
        }

    def read(self, inputs: Sequence[Array], attributes: Attributes) -> inspect.BoundArguments:
        """The reverse of `write`."""
        only_if(self.is_variadic or len(inputs) == len(self.inputs))
        values = [tuple(inputs)] if self.is_variadic else inputs
        given: dict[str, Any] = {name.lstrip("*"): value for name, value in zip(self.inputs, values, strict=True)}
        rest = {name: value for name, value in attributes.items() if name not in _NO_EFFECT}
        for name, spelling in self.spellings.items():
            if any(each in attributes for each in spelling.names.split()):
                given[name] = spelling.read(*map(attributes.get, spelling.names.split()))
            rest = {key: value for key, value in rest.items() if key not in spelling.names.split()}
        only_if(all(value == self.fixed.get(name) for name, value in rest.items()))
        return inspect.BoundArguments(self.signature, given)

    def output_count(self, attrs: Mapping[str, str]) -> int:
        count = 1 if self.outputs is None else self.outputs(_parsed(attrs))
        if not isinstance(count, int) or not 0 < count <= MAX_OUTPUTS:
            raise ValueError(f"{self.op} cannot have {count} outputs")
        return count

    def dtype_rule(self, attrs: Attributes, known: DTypes) -> DTypes:
        apart = [f"arg{number}" for number, name in enumerate(self.inputs) if name in _SELECTORS]
        inputs = [name for name in known if name.startswith("arg") and name not in apart]
        outputs, kinds = [name for name in known if name.startswith("output")], self.gives.split()
        kinds[0] = kinds[0] if attrs.get("dtype", "None") == "None" else attrs["dtype"]
        by_output = {name: kinds[min(number, len(kinds) - 1)] for number, name in enumerate(outputs)}
        alike = [*inputs, *(name for name, kind in by_output.items() if kind == "alike")]
        common = common_dtype({name: known[name] for name in alike}) if inputs else dtypes.default_float()
        floating = common if common is None or common.is_inexact else dtypes.default_float()
        others = {
            k: floating if kind == "floating" else dtypes.as_dtype(kind)
            for k, kind in by_output.items()
            if k not in alike
        }
        return {**dict.fromkeys(alike, common), **others}


by_function: dict[AnyFunction, list[Form]] = defaultdict(list)  # the first that fits is taken, both ways
_by_op: dict[str, list[Form]] = defaultdict(list)


def _parsed(attrs: Mapping[str, str]) -> dict[str, Any]:
    return {name: text if name in _TEXTS else parse(text) for name, text in attrs.items()}


def _record(first: Form) -> Record:
    """It takes text, as None may differ from an attribute's absence here, and "2.0" may mean an integer."""
    own = record_of(first.function)
    rule = own.shapes if own and not own.op else None

    def run(*inputs: Array, **attrs: str) -> Any:
        first.output_count(attrs)  # raises if they are too many
        attributes = _parsed(attrs)
        for each in sorted(_by_op[first.op], key=lambda each: not each.is_current):
            try:
                call = each.read(inputs, attributes)
            except Misfit:
                continue
            return each.function(*call.args, **call.kwargs)
        raise ValueError(f"it does not take {len(inputs)} inputs with the attributes {attrs}")

    def shapes(attrs: Attributes, known: Shapes) -> Shapes:
        """The function's own rule, which calls the inputs by its parameters."""
        names = {name: f"arg{number}" for number, name in enumerate(first.inputs)}
        found = rule({}, {name: known.get(key) for name, key in names.items()}) if rule else {}
        return {names[name]: shape for name, shape in found.items()}

    def types(attrs: Attributes, known: DTypes) -> DTypes:
        count = sum(name.startswith("arg") for name in known)
        return next((each for each in _by_op[first.op] if len(each.inputs) == count), first).dtype_rule(attrs, known)

    return Record(
        run,
        first.op,
        outputs=numbered(lambda attrs: first.output_count({k: v for k, v in attrs.items() if v is not None})),
        shapes=shapes,
        dtypes=types,
        takes_text=True,
    )


def form(
    ops: str,
    function: AnyFunction,
    inputs: str = "",
    attributes: str = "",
    /,
    *,
    outputs: int | Callable[[Attributes], int] | None = None,
    gives: str = "alike",
    version: str | None = None,
    **others: Any,
) -> None:
    """Declares a Form under each of the names `ops`. "old/new" are 1.9's name and 2.0's.

    `attributes` are parameters that are spelled plainly, as "name" or "parameter:attribute".
    Of the `others`, each Spelling is that of a parameter, and the rest are fixed attributes.
    """
    spellings = {each.partition(":")[0]: plainly(each.rpartition(":")[2]) for each in attributes.split()}
    spellings |= {name: value for name, value in others.items() if isinstance(value, Spelling)}
    fixed = {name: value for name, value in others.items() if not isinstance(value, Spelling)}
    count = (lambda _: outputs) if isinstance(outputs, int) else outputs
    for names in ops.split():
        for op, its in zip(names.split("/"), ("1.9", "2.0") if "/" in names else (version,), strict=True):
            declared = Form(op, function, inputs.split(), spellings, fixed, count, gives, its)
            by_function[function].append(declared)
            _by_op[op].append(declared)
            if op not in by_op:
                by_op[op] = _record(declared)
