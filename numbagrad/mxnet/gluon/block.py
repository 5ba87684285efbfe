"""Block and HybridBlock in MXNet's three dialects."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from numbagrad.base import trees
from numbagrad.base.modes import Switch
from numbagrad.core.arrays import Array
from numbagrad.gluon import block as native, parameter_files
from numbagrad.gluon.parameter import Parameter as NativeParameter
from numbagrad.io.files import PathLike
from numbagrad.mxnet import dialects, files, ndarray, symbol
from numbagrad.mxnet.gluon.exporting import export_files
from numbagrad.mxnet.gluon.naming import NameScope, name_scope_for
from numbagrad.mxnet.gluon.parameter import ParameterDict
from numbagrad.mxnet.gluon.shape_inference import UnshapedParameter, infer_shapes_and_call
from numbagrad.mxnet.symbol.recording import Example, example_of
from numbagrad.mxnet.symbol.symbol import Symbol
from numbagrad.mxnet.versions import current_version


class Block(native.Block):
    _names: NameScope

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        """Calls no native constructor, as those take other arguments: a subclass does, through `native_part`."""
        self._names = name_scope_for(self._alias(), prefix, params)

    def _alias(self) -> str:
        return type(self).__name__.lower()

    @property
    def prefix(self) -> str:
        return self._names.prefix

    @property
    def name(self) -> str:
        return vars(self).get("name") or self.prefix.removesuffix("_")

    @name.setter
    def name(self, name: str) -> None:  # 2.0 has no such property, so its programs may use the attribute
        vars(self)["name"] = name

    def name_scope(self) -> Switch:
        return self._names.scope()

    @property
    def params(self) -> Any:
        own = self._names.params
        if current_version().keys_are_paths:
            own = ParameterDict(own.prefix) if self._reg_params and not own else own
            dict.update(own, self._reg_params if not own else ())
        return own

    def _parameter(self, name: str, **options: Any) -> NativeParameter:
        parameter = self._names.params.get(name, allow_deferred_init=True, **options)
        if current_version().keys_are_paths:
            self._names.params.clear()
            parameter.name = name
        return parameter

    def _by_name(self) -> dict[str, NativeParameter]:
        """By 1.9's full names. A parameter that was made as in 2.0 has none, and goes by its block's prefix."""
        found = ParameterDict()
        for path, block in self._walk():
            listed = block._names.params if isinstance(block, Block) else ParameterDict(path)
            found.update(listed)
            known = set(found.values())
            found.update({listed.prefix + name: each for name, each in block._reg_params.items() if each not in known})
        return found

    def _parameters(self) -> list[NativeParameter]:
        return list(dict.fromkeys(self.collect_params().values()))

    def collect_params(self, select: str | None = None) -> ParameterDict:
        every = self._by_path() if current_version().keys_are_paths else self._by_name()
        chosen = ParameterDict(self._names.params.prefix)
        chosen.update({key: each for key, each in every.items() if select is None or re.match(select, key)})
        return chosen

    def _collect_params_with_prefix(self) -> dict[str, NativeParameter]:
        return self._by_path()

    def initialize(
        self,
        init: Any = None,
        ctx: Any = None,
        verbose: bool = False,
        force_reinit: bool = False,
        *,
        device: Any = None,
    ) -> None:
        super().initialize(init, device or ctx, force_reinit=force_reinit)

    def reset_ctx(self, ctx: Any) -> None:
        self.reset_device(ctx)

    def save_parameters(self, filename: PathLike, deduplicate: bool = False) -> None:
        files.save_parameters(filename, parameter_files.gather(self._by_path(), deduplicate))

    def save_params(self, filename: PathLike) -> None:
        self.collect_params().save(filename, strip_prefix=self.prefix)

    def load_parameters(self, filename: PathLike, *arguments: Any, ctx: Any = None, **options: Any) -> None:
        options |= {} if ctx is None else {"device": ctx}
        super().load_parameters(filename, *arguments, **options)

    load_params = load_parameters

    def load_dict(self, param_dict: Any, *arguments: Any, ctx: Any = None, **options: Any) -> None:
        options |= {} if ctx is None else {"device": ctx}
        super().load_dict(param_dict, *arguments, **options)

    def _match_stored(
        self, stored: parameter_files.StoredArrays
    ) -> tuple[dict[str, NativeParameter], parameter_files.StoredArrays]:
        """Keys are attribute paths; or from `save_params` and 1.9's `export`, names with or without our prefix."""
        for path, block in self._walk():
            if isinstance(block, Block):
                block._translate_stored(path, stored)
        named = self._by_name()
        choices = (self._by_path(), named, {name.removeprefix(self.prefix): each for name, each in named.items()})
        return max(choices, key=lambda parameters: len(parameters.keys() & stored.keys())), stored

    def _translate_stored(self, path: str, stored: dict[str, Array]) -> None:
        """Rewrite, in place, this block's entries from another version's format. Its keys start with `path`."""

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        if inputs and type(inputs[0]) is Array:  # from one of numbagrad's own blocks, which expects its own arrays back
            return dialects.plain(super().__call__(*dialects.current().wrap(inputs), **options))
        return super().__call__(*inputs, **options)

    def _run(self, /, *inputs: Any, **options: Any) -> Any:
        return (self.forward if has_symbols(inputs) else super()._run)(*inputs, **options)


def has_symbols(inputs: Sequence[Any]) -> bool:
    """Whether the first array or symbol among them and their lists is a symbol."""
    if inputs and isinstance(inputs[0], Array):
        return False
    leaves = trees.flatten(inputs, trees.is_opaque)[0]
    return isinstance(next((each for each in leaves if isinstance(each, Array | Symbol)), None), Symbol)


def native_part(block: Block) -> Any:
    """`block` with the methods of its native class, such as `gluon.nn.Dense`, in place of MXNet's.

    A class lists its MXNet bases first, and each of those derives from Block. So Block is the last of
    them in the method resolution order, and all that follows it is native.
    """
    return super(Block, block)


class HybridBlock(Block, native.HybridBlock):
    """Define `forward`, or `hybrid_forward(self, F, x, ..., **parameters)`, where `F` is `nd`.

    It is `sym` only if the inputs are symbols, as they are for `export`.
    """

    _example: Example | None = None  # the first call's inputs, as `export` needs them

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_example"}

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        if self._example is None and not has_symbols(inputs):
            self._example = example_of(inputs, options)
        return super().__call__(*inputs, **options)

    def hybridize(self, active: bool = True, **tuning: Any) -> None:
        self._example = None
        super().hybridize(active, **tuning)

    def cast(self, dtype: Any) -> None:
        self._example = None
        super().cast(dtype)

    def _own_parameters(self) -> dict[str, Any]:
        """By the names under which `hybrid_forward` gets them."""
        return self._reg_params

    def forward(self, *inputs: Any, **options: Any) -> Any:
        dialect, own = dialects.dialect_of(inputs), self._own_parameters()
        if has_symbols(inputs):
            with self.name_scope():
                variables = {name: dialect.symbol._of(each.var()) for name, each in own.items()}
                return self.hybrid_forward(symbol, *inputs, **options, **variables)
        wrap = dialect.wrap
        if not any(each._deferred for each in own.values()):
            parameters = {name: wrap(each._on(None)) for name, each in own.items()}
            return self.hybrid_forward(ndarray, *inputs, **options, **parameters)
        parameters = {
            name: UnshapedParameter(each, wrap) if each._deferred else wrap(each._on(None))
            for name, each in own.items()
        }
        with Switch(mxnet_observer=infer_shapes_and_call):
            return self.hybrid_forward(ndarray, *inputs, **options, **parameters)

    def hybrid_forward(self, F: Any, *inputs: Any, **parameters: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define forward or hybrid_forward")

    def optimize_for(self, x: Any, *inputs: Any, **tuning: Any) -> None:
        self.hybridize()
        self(x, *inputs)

    def export(self, path: PathLike, epoch: int = 0, remove_amp_cast: bool = True) -> tuple[str, str]:
        """Write `path-symbol.json` and `path-0000.params`, and return their names."""
        if self._example is None:
            raise RuntimeError("export: call the block once first, so that it knows its inputs")
        return export_files(self, self._example, path, epoch, remove_amp_cast)
