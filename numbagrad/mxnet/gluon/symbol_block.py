"""SymbolBlock: a graph as a block, to run, to fine-tune, or to build on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from os.path import commonprefix
from typing import Any

from numbagrad.base import dtypes, trees
from numbagrad.base.dtypes import DType, DTypeLike
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array
from numbagrad.io.files import PathLike
from numbagrad.mxnet import dialects
from numbagrad.mxnet.gluon.block import HybridBlock, has_symbols
from numbagrad.mxnet.gluon.parameter import Parameter
from numbagrad.mxnet.symbol.attributes import parse, partial_shape
from numbagrad.mxnet.symbol.graph import SymbolNode
from numbagrad.mxnet.symbol.inference import ShapeInference, infer_dtypes
from numbagrad.mxnet.symbol.running import Runner
from numbagrad.mxnet.symbol.symbol import Group, Symbol, load, var
from numbagrad.mxnet.toolkits.formats import flatten, regroup
from numbagrad.mxnet.versions import current_version


class SymbolBlock(HybridBlock):
    """The graph's variables are its `inputs`, in the order of a call's arguments, and else its parameters."""

    _out_format: Any = None  # how its outputs are nested; by default they are one array, or a list

    def __init__(
        self,
        outputs: Symbol | Sequence[Symbol],
        inputs: Symbol | Sequence[Symbol],
        params: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(prefix="")
        self._names.params.prefix = ""
        if not isinstance(outputs, Symbol):
            outputs, self._out_format = flatten(outputs[0] if len(outputs) == 1 else outputs, "output")
        self._symbol, variables = Group(outputs), Group(_leaves(inputs))
        if others := [entry.name for entry in variables._heads if not entry.node.is_variable]:
            raise ValueError(f"the inputs of a SymbolBlock must be variables, and {others[0]!r} is computed")
        self._input_names = variables.list_outputs()
        self._program = Runner(self._symbol)
        types = infer_dtypes(self._symbol, infer_dtypes(variables, {}), dtypes.float32)  # type: ignore[arg-type]
        states, np_shape = set(self._symbol.list_auxiliary_states()), self._symbol._semantics()["np_shape"]
        own = {node.name: node for node in self._symbol._variable_nodes() if node.name not in self._input_names}
        # In 1.9, files of parameters have these names without the start that they share.
        start = "" if current_version().keys_are_paths else commonprefix(list(own))  # noqa: RUF071 (no paths)
        for name, node in own.items():  # MXNet lists the states last, but stored trainer states go by this order
            parameter = dict.get(params or {}, name) or _parameter(node, types[name], name in states, np_shape)  # type: ignore[call-overload]
            self._register(name.removeprefix(start), parameter)
            self._names.params[name] = parameter

    @staticmethod
    def imports(
        symbol_file: PathLike,
        input_names: str | Sequence[str],
        param_file: PathLike | None = None,
        ctx: Any = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        *,
        device: Any = None,
    ) -> SymbolBlock:
        """The block for the two files that `export` writes, here or in MXNet. It is hybridized."""
        names = [input_names] if isinstance(input_names, str) else input_names
        block = SymbolBlock(load(symbol_file), [var(name) for name in names])
        if param_file is not None:
            block.load_parameters(param_file, device or ctx, allow_missing, ignore_extra, True, "saved")
        block.hybridize()
        return block

    def __repr__(self) -> str:
        return f"{type(self).__name__}(\n{self._symbol} : {len(self._input_names)} -> {len(self._symbol._heads)}\n)"

    def _by_variable(self) -> dict[str, Any]:
        """Its parameters, by their names in the graph."""
        return dict(zip(self._names.params, self._reg_params.values(), strict=True))

    def _translate_stored(self, path: str, stored: dict[str, Array]) -> None:
        """Release 0.1 stored the full names."""
        keys = {path + name: path + key for name, key in zip(self._names.params, self._reg_params, strict=True)}
        if path and len(stored.keys() & keys.keys()) > len(stored.keys() & keys.values()):
            stored.update({key: stored.pop(name) for name, key in keys.items() if name in stored})

    def _inputs_by_name(self, inputs: Sequence[Any]) -> dict[str, Any]:
        if len(leaves := _leaves(inputs)) != len(self._input_names):
            raise TypeError(f"this graph takes the inputs {self._input_names}, got {len(leaves)} arrays")
        return dict(zip(self._input_names, leaves, strict=True))

    def infer_shape(self, *inputs: Any) -> None:
        given = {name: partial_shape(each.shape, modes.np_shape) for name, each in self._by_variable().items()}
        shapes = ShapeInference(
            self._symbol, given | {k: x.shape for k, x in self._inputs_by_name(inputs).items()}
        ).shapes
        for name, parameter in self._by_variable().items():
            if shapes.get(name) is not None:
                parameter.shape = shapes[name]

    def cast(self, dtype: DTypeLike) -> None:
        """What goes with running statistics stays in single precision."""
        wanted = dtypes.as_dtype(dtype)
        precise = {entry.name for node in self._symbol._nodes() if "BatchNorm" in node.op for entry in node.inputs[1:]}
        self._example = None
        for name, parameter in self._by_variable().items():
            parameter.cast(wanted.compute if name in precise else wanted)

    def forward(self, *inputs: Any) -> Any:
        dialect, given = dialects.dialect_of(inputs), self._inputs_by_name(inputs)
        if has_symbols(inputs):
            given |= {name: each.var() for name, each in self._by_variable().items()}
            graph = self._symbol(**{name: given[name] for name in self._symbol.list_inputs()})
            outputs = [dialect.symbol([head], graph._attrs) for head in graph._heads]
        else:
            given |= {name: dialect.wrap(each._on(None)) for name, each in self._by_variable().items()}
            outputs = dialect.wrap(self._program(given))
        if self._out_format is not None:
            return regroup(outputs, self._out_format)
        return outputs[0] if len(outputs) == 1 else outputs


def _leaves(tree: Any) -> list[Any]:
    return [each for each in trees.flatten(tree, trees.is_opaque)[0] if each is not None]


def _parameter(variable: SymbolNode, dtype: DType, is_state: bool, np_shape: bool) -> Parameter:
    attrs = {key.strip("_"): parse(text) for key, text in variable.attrs.items() if key.startswith("__")}
    options = {key: attrs[key] for key in ("lr_mult", "wd_mult") if isinstance(attrs.get(key), int | float)}
    if isinstance(shape := attrs.get("shape"), tuple) and all(type(size) is int for size in shape):
        options["shape"] = partial_shape(shape, np_shape)
    return Parameter(
        variable.name,
        dtype=dtype,
        init=variable.attrs.get("__init__") if is_state else None,  # a random variance would give NaN
        allow_deferred_init=True,
        differentiable=not is_state and attrs.get("differentiable") != 0,
        **options,
    )
