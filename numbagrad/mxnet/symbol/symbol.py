"""Symbol: a graph as users build on it, question it and bind it."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Number
from pathlib import Path
from typing import Any, NoReturn, Self

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DTypeLike
from numbagrad.base.modes import modes
from numbagrad.io.files import PathLike, replacing
from numbagrad.mxnet.base import NotImplementedForSymbol, as_mxnet_error, not_supported
from numbagrad.mxnet.binding import allocate
from numbagrad.mxnet.dialects import ND, NP, AnyFunction
from numbagrad.mxnet.executor import Executor
from numbagrad.mxnet.ndarray.ndarray import METHODS
from numbagrad.mxnet.records import Record, records
from numbagrad.mxnet.shape_rules import is_complete
from numbagrad.mxnet.symbol import json_format
from numbagrad.mxnet.symbol.attributes import as_text, partial_shape, stored_key, with_both_spellings, written_shape
from numbagrad.mxnet.symbol.building import only_entry, operator_node, scoped_annotations
from numbagrad.mxnet.symbol.graph import Graph, NodeEntry, SymbolNode, rebuilt, settings_of
from numbagrad.mxnet.symbol.inference import ShapeInference, infer_dtypes, key_of

__all__ = ["Group", "Symbol", "Variable", "fromjson", "load", "load_json", "var"]

Inferred = tuple[Any, Any, Any]  # lists, for the arguments, the outputs and the auxiliary states
_AMP_CASTS = ("amp_cast", "amp_multicast")


def operator(record: Record, name: str) -> AnyFunction:
    """The function of `sym` for a record."""

    def function(*arguments: Any, **options: Any) -> Symbol:
        return Symbol._of(operator_node(record, name.lower(), arguments, options))

    function.__name__, function.__doc__ = name, record.function.__doc__
    return function


def call(op: str, /, *arguments: Any, **options: Any) -> Symbol:
    """The operator that `nd` or `nd._internal` has under this name."""
    return operator(records[f"nd.{op}"], op)(*arguments, **options)


def binary(of_symbols: str, with_scalar: str, scalar_first: str | None = None) -> Callable[[Any, Any], Symbol]:
    """A function of two symbols, or of a symbol and a number, from the names of its operators."""

    def function(lhs: Any, rhs: Any) -> Symbol:
        match lhs, rhs:
            case Symbol(), Symbol():
                return call(of_symbols, lhs, rhs)
            case Symbol(), Number():
                return call(with_scalar, lhs, scalar=rhs)
            case Number(), Symbol():
                return call(scalar_first or with_scalar, rhs, scalar=lhs)
        raise TypeError(f"a symbol goes with a symbol or a number, got {type(lhs).__name__} and {type(rhs).__name__}")

    return function


def _both_ways(*operators: str) -> tuple[Callable[[Any, Any], Symbol], Callable[[Any, Any], Symbol]]:
    function = binary(*operators)
    return function, lambda self, other: function(other, self)


def _refusing(name: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise NotImplementedForSymbol(name, None)

    return refuse


class Symbol(Graph):
    """Some outputs of a graph of operators. Its arithmetic does not broadcast."""

    __array_priority__ = 1000.0
    __array_ufunc__ = None  # so that NumPy's scalars leave `scalar * symbol` to us

    @classmethod
    def _of(cls, graph: Graph) -> Self:
        return cls(graph._heads, graph._attrs)

    def _with(self, heads: Sequence[NodeEntry]) -> Self:
        return type(self)(heads, self._attrs)

    def as_nd_ndarray(self) -> Symbol:
        return Symbol._of(self)

    def as_np_ndarray(self) -> Any:
        return NP.symbol._of(self)

    # Its outputs

    @property
    def name(self) -> str | None:
        return self._heads[0].node.name if len({output.node for output in self._heads}) == 1 else None

    def __repr__(self) -> str:
        names = ", ".join(output.node.name for output in self._heads)
        return f"<{type(self).__name__} {self.name or f'group [{names}]'}>"

    def __len__(self) -> int:
        if modes.is_exporting and len(self._heads) == 1 and not getattr(self._heads[0].node.record, "gives_list", 0):
            raise TypeError("the length or the items of an array are not those of its symbol")
        return len(self._heads)

    def __iter__(self) -> Iterator[Self]:
        return (self._with([self._heads[number]]) for number in range(len(self)))

    def __getitem__(self, index: int | slice | str) -> Self:
        if isinstance(index, str):
            if (count := (names := self.list_outputs()).count(index)) != 1:
                raise ValueError(f"there is {'more than one' if count else 'no'} output named {index!r}")
            return self._with([self._heads[names.index(index)]])
        numbers = range(len(self))[index]
        return self._with([self._heads[k] for k in (numbers if isinstance(numbers, range) else [numbers])])

    def get_internals(self) -> Self:
        """Every variable, and every operator's outputs."""
        return self._with([entry for node in self._nodes() for entry in node.outputs])

    def get_children(self) -> Self | None:
        inputs = [entry for node in dict.fromkeys(output.node for output in self._heads) for entry in node.inputs]
        return self._with(inputs) if inputs else None

    # Attributes

    def attr(self, key: str) -> str | None:
        return self.list_attr().get(key) if self.name is not None else None

    def list_attr(self, recursive: bool = False) -> dict[str, str]:
        if recursive:
            raise DeprecationWarning("list_attr is not recursive; use attr_dict")
        return with_both_spellings(self._heads[0].node.attrs)

    def attr_dict(self) -> dict[str, dict[str, str]]:
        found: dict[str, dict[str, str]] = {}
        for node in self._nodes():
            if node.attrs:
                found.setdefault(node.name, {}).update(with_both_spellings(node.attrs))
        return found

    def _set_attr(self, **attrs: str) -> None:
        if self.name is None or not all(isinstance(value, str) for value in attrs.values()):
            raise ValueError("attributes must be strings, and are set on one node")
        node = self._heads[0].node
        fresh = SymbolNode(node.op, node.name, node.attrs | {stored_key(k): v for k, v in attrs.items()}, node.inputs)
        fresh.subgraphs = node.subgraphs
        node.__dict__ = vars(fresh)  # without what it had derived from the old ones

    # Copies

    def __call__(self, *inputs: Symbol, name: str | None = None, **named: Symbol) -> Self:
        """A copy with these symbols in place of its variables, which go by order or by name."""
        names = self.list_inputs()
        if (inputs and named) or not all(isinstance(each, Symbol) for each in (*inputs, *named.values())):
            raise TypeError("a symbol is composed with symbols, either by position or by name")
        if len(inputs) > len(names) or not named.keys() <= set(names):
            raise as_mxnet_error(ValueError(f"its variables are {names}; got {len(inputs) or list(named)}"))
        given = named or dict(zip(names, inputs, strict=False))
        places = {NodeEntry(n, 0): only_entry(given[n.name]) for n in self._variable_nodes() if n.name in given}
        heads = rebuilt(self._heads, places)
        if name and heads[0] not in places.values():
            heads[0].node.name = name
        return type(self)(heads, settings_of([self, *given.values()]))

    def _compose(self, *inputs: Symbol, **named: Any) -> None:
        self._heads = self(*inputs, **named)._heads

    def __copy__(self) -> Self:
        return self._with(rebuilt(self._heads, {}))

    def __deepcopy__(self, memo: Any) -> Self:
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (type(self), self.tojson(False))  # a deep graph would exceed the recursion limit

    def tojson(self, remove_amp_cast: bool = True) -> str:
        heads = rebuilt(self._heads, {}, _AMP_CASTS) if remove_amp_cast else self._heads
        return json_format.write(Graph(heads, self._attrs))

    def save(self, fname: PathLike, remove_amp_cast: bool = True) -> None:
        with replacing(os.fsdecode(fname)) as temporary:
            Path(temporary).write_text(self.tojson(remove_amp_cast), encoding="utf-8")

    def debug_str(self) -> str:
        """A line for each node."""
        lines = [
            f"Variable:{node.name}"
            if node.is_variable
            else f"Op:{node.op}, Name={node.name}, Inputs={[entry.name for entry in node.inputs]}, Attrs={node.attrs}"
            for node in self._nodes()
        ]
        return "\n".join([f"Symbol Outputs: {self.list_outputs()}", *lines, ""])

    # Inference

    def _by_variable(self, placed: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
        if placed and named:
            raise ValueError("give the arguments either by position or by name")
        if unknown := [name for name in named if name not in self.list_inputs()] if named else []:
            raise as_mxnet_error(ValueError(f"there is no argument {unknown[0]!r}; they are {self.list_arguments()}"))
        given = named or dict(zip(self.list_arguments(), placed, strict=False))
        return {name: value for name, value in given.items() if value is not None}

    def _listed(self, found: Mapping[Any, Any]) -> Inferred:
        keys = self.list_arguments(), list(map(key_of, self._heads)), self.list_auxiliary_states()
        return tuple([list(map(found.get, each)) for each in keys])  # type: ignore[return-value]

    def _unless_incomplete(self, inferred: Inferred, is_known: Callable[[Any], bool], what: str) -> Inferred:
        if all(is_known(each) for part in inferred for each in part):
            return inferred
        names = [name for name, each in zip(self.list_arguments(), inferred[0], strict=True) if not is_known(each)]
        warnings.warn(f"cannot infer the {what} of {', '.join(names[:10]) or 'the outputs'}", stacklevel=3)
        return None, None, None

    def _shapes(self, placed: Sequence[Any], named: Mapping[str, Any]) -> Inferred:
        given = {name: partial_shape(each, modes.np_shape) for name, each in self._by_variable(placed, named).items()}
        return self._listed(ShapeInference(self, given, infer_dtypes(self, {})).shapes)

    def infer_shape(self, /, *shapes: Any, **named: Any) -> Inferred:
        """The shapes of the arguments, the outputs and the auxiliary states; or Nones, unless all follow."""
        return self._unless_incomplete(self._shapes(shapes, named), is_complete, "shape")

    def infer_shape_partial(self, /, *shapes: Any, **named: Any) -> Inferred:
        found = self._shapes(shapes, named)
        return tuple([[written_shape(each, modes.np_shape) for each in part] for part in found])  # type: ignore[return-value]

    def infer_type(self, /, *types: DTypeLike, **named: DTypeLike) -> Inferred:
        return self._unless_incomplete(self.infer_type_partial(*types, **named), bool, "dtype")

    def infer_type_partial(self, /, *types: DTypeLike, **named: DTypeLike) -> Inferred:
        given = {name: dtypes.as_dtype(each) for name, each in self._by_variable(types, named).items()}
        return self._listed({key: dtype.numpy.type for key, dtype in infer_dtypes(self, given).items()})

    # Running

    def bind(self, ctx: Any, args: Any, *arguments: Any, **options: Any) -> Executor:
        """An executor over the given arrays: `bind(ctx, args, args_grad, grad_req, aux_states)`."""
        return Executor(self, ctx, args, *arguments, **options)

    def simple_bind(self, ctx: Any, *arguments: Any, **options: Any) -> Executor:
        """An executor over new arrays: `simple_bind(ctx, grad_req, type_dict, data=shape)`."""
        return Executor(self, ctx, *allocate(self, ctx, *arguments, **options))

    _bind, _simple_bind = bind, simple_bind  # as 2.0 has them

    def eval(self, ctx: Any = None, **arrays: Any) -> list[Any]:
        return self.bind(ctx, arrays).forward()

    def optimize_for(self, backend: str, *_: Any, **__: Any) -> Self:
        """Itself: `bind` compiles any graph."""
        return self

    get_backend_symbol = optimize_for

    # Operators

    __add__, __radd__ = _both_ways("_Plus", "_PlusScalar")
    __sub__, __rsub__ = _both_ways("_Minus", "_MinusScalar", "_RMinusScalar")
    __mul__, __rmul__ = _both_ways("_Mul", "_MulScalar")
    __truediv__, __rtruediv__ = _both_ways("_Div", "_DivScalar", "_RDivScalar")
    __mod__, __rmod__ = _both_ways("_Mod", "_ModScalar", "_RModScalar")
    __pow__, __rpow__ = _both_ways("_Power", "_PowerScalar", "_rpower_scalar")
    __eq__ = binary("_equal", "_equal_scalar")  # type: ignore[assignment]
    __ne__ = binary("_not_equal", "_not_equal_scalar")  # type: ignore[assignment]
    __gt__ = binary("_greater", "_greater_scalar")
    __ge__ = binary("_greater_equal", "_greater_equal_scalar")
    __lt__ = binary("_lesser", "_lesser_scalar")
    __le__ = binary("_lesser_equal", "_lesser_equal_scalar")
    __hash__ = object.__hash__

    def __neg__(self) -> Symbol:
        return self * -1.0

    def __abs__(self) -> Symbol:
        return call("abs", self)

    def astype(self, dtype: DTypeLike, **options: Any) -> Symbol:
        return call("cast", self, dtype, **options)

    def flatten(self, inplace: bool = False, **options: Any) -> Symbol:
        return call("flatten", self, **options)

    def expand_dims(self, axis: int, inplace: bool = False, **options: Any) -> Symbol:
        return call("expand_dims", self, axis, **options)

    def squeeze(self, axis: Any = None, inplace: bool = False, **options: Any) -> Symbol:
        return call("squeeze", self, axis, **options)

    def split_v2(self, indices_or_sections: Any, axis: int = 0, squeeze_axis: bool = False) -> Symbol:
        if isinstance(indices_or_sections, int):
            return call("_split_v2", self, (), axis, squeeze_axis, indices_or_sections)
        return call("_split_v2", self, (0, *indices_or_sections), axis, squeeze_axis, 0)

    def gradient(self, wrt: Any) -> NoReturn:
        raise not_supported("the gradient as a symbol, which MXNet lacks too; call backward on an executor")


for _name in (*METHODS, "reshape", "broadcast_like"):
    if _name not in vars(Symbol) and records[f"nd.{_name}"].op is not None:
        setattr(Symbol, _name, operator(records[f"nd.{_name}"], _name))
for _name in """__bool__ __iadd__ __isub__ __imul__ __itruediv__ as_in_context asnumpy asscalar backward copy detach
    wait_to_read""".split():
    setattr(Symbol, _name, _refusing(_name))
ND.symbol = Symbol


def _unpickled(kind: type[Symbol], text: str) -> Symbol:
    return kind._of(json_format.read(text))


def var(
    name: str,
    attr: Mapping[str, str] | None = None,
    shape: Any = None,
    lr_mult: float | None = None,
    wd_mult: float | None = None,
    dtype: DTypeLike = None,
    init: Any = None,
    stype: str | None = None,
    *_: Any,
    **others: Any,
) -> Symbol:
    """A variable. What is said of it serves inference, initializers and optimizers."""
    if not isinstance(name, str):
        raise TypeError(f"the name of a variable must be a string, got {type(name).__name__}")
    if stype not in (None, "default"):
        raise not_supported("sparse storage")
    if unknown := [key for key in others if not (key.startswith("__") and key.endswith("__"))]:
        raise ValueError(f"var: there is no attribute {unknown[0]!r}; your own go between double underscores")
    given = {
        "__shape__": shape,
        "__lr_mult__": lr_mult,
        "__wd_mult__": wd_mult,
        "__dtype__": None if dtype is None else dtypes.as_dtype(dtype).flag,
        "__init__": init if isinstance(init, str | None) else init.dumps(),
        **others,
    }
    attrs = scoped_annotations(attr) | {key: as_text(value) for key, value in given.items() if value is not None}
    return Symbol([NodeEntry(SymbolNode("null", name, attrs), 0)])


def Group(symbols: Symbol | Sequence[Symbol], create_fn: type[Symbol] = Symbol) -> Symbol:
    listed = [symbols] if isinstance(symbols, Symbol) else list(symbols)
    if not listed or not all(isinstance(each, Symbol) for each in listed):
        raise TypeError("Group takes a list of symbols")
    return create_fn([output for symbol in listed for output in symbol._heads], settings_of(listed))


def load_json(json_str: str) -> Symbol:
    return Symbol._of(json_format.read(json_str))


def load(fname: PathLike) -> Symbol:
    return Symbol._of(json_format.read_file(fname))


Variable, fromjson = var, load_json
