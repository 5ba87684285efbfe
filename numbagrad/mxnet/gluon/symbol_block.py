"""SymbolBlock: an exported graph as a block, to run or to fine-tune."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from numbagrad.core.arrays import Array
from numbagrad.gluon import parameter_files
from numbagrad.io.files import PathLike
from numbagrad.mxnet import dialects
from numbagrad.mxnet.gluon.block import HybridBlock
from numbagrad.mxnet.gluon.parameter import Parameter
from numbagrad.mxnet.symbol import foreign, graph
from numbagrad.mxnet.symbol.graph import Symbol
from numbagrad.mxnet.symbol.running import Executor


class SymbolBlock(HybridBlock):
    """The graph's variables are its `inputs`, in the order of a call's arguments, and else its parameters."""

    def __init__(
        self,
        outputs: Symbol | Sequence[Symbol],
        inputs: Symbol | Sequence[Symbol],
        params: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(prefix="")
        self._names.params.prefix = ""
        self._symbol = outputs if isinstance(outputs, Symbol) else graph.Group(outputs)
        self._input_names = graph.Group([inputs] if isinstance(inputs, Symbol) else inputs).list_outputs()
        self._program = Executor(self._symbol)
        attrs, states = self._symbol.attr_dict(), set(self._symbol.list_auxiliary_states())
        for name in self._symbol.list_inputs():
            if name not in self._input_names:
                parameter = dict.get(params or {}, name) or _parameter(name, attrs.get(name, {}), name in states)  # type: ignore[call-overload]
                self._register(name, parameter)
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
        symbol = graph.load(symbol_file)
        names = [input_names] if isinstance(input_names, str) else input_names
        block = SymbolBlock(symbol, [graph.var(name) for name in names])
        if param_file is not None:
            block.load_parameters(param_file, device or ctx, allow_missing, ignore_extra, True, "saved")
        block.hybridize()
        return block

    def _match_stored(
        self, stored: parameter_files.StoredArrays
    ) -> tuple[dict[str, Any], parameter_files.StoredArrays]:
        return dict(self._reg_params), stored

    def forward(self, *inputs: Array) -> Any:
        if len(inputs) != len(self._input_names):
            raise TypeError(f"this graph takes the inputs {self._input_names}, got {len(inputs)} arrays")
        wrap = dialects.dialect_of(inputs).wrap
        variables = {name: wrap(each._on(None)) for name, each in self._reg_params.items()}
        outputs = wrap(self._program(variables | dict(zip(self._input_names, inputs, strict=True))))
        return outputs[0] if len(outputs) == 1 else outputs


def _parameter(name: str, attrs: Mapping[str, str], is_state: bool) -> Parameter:
    given = {
        key: foreign.parse(attrs[f"__{key}__"]) for key in ("shape", "lr_mult", "wd_mult") if f"__{key}__" in attrs
    }
    options: dict[str, Any] = {
        key: value for key, value in given.items() if isinstance(value, tuple if key == "shape" else int | float)
    }
    if not all(type(size) is int for size in options.get("shape") or [None]):
        options.pop("shape", None)
    return Parameter(name, allow_deferred_init=True, differentiable=not is_state, **options)
