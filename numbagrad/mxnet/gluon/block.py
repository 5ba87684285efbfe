"""Block and HybridBlock in MXNet's three dialects."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from numbagrad.autograd.tape import is_recording
from numbagrad.base import trees
from numbagrad.base.modes import Switch
from numbagrad.core.arrays import Array
from numbagrad.core.dispatch import is_tracing
from numbagrad.gluon import block as native, parameter_files
from numbagrad.gluon.parameter import Parameter as NativeParameter
from numbagrad.io.files import PathLike
from numbagrad.mxnet import dialects, files, lone_outputs, ndarray, symbol
from numbagrad.mxnet.base import not_supported
from numbagrad.mxnet.gluon import leftovers
from numbagrad.mxnet.gluon.exporting import export_files
from numbagrad.mxnet.gluon.naming import NameScope, name_scope_for
from numbagrad.mxnet.gluon.parameter import ParameterDict
from numbagrad.mxnet.gluon.shape_inference import UnshapedParameter, infer_from_graph, infer_shapes_and_call
from numbagrad.mxnet.symbol.recording import Example, example_of
from numbagrad.mxnet.symbol.symbol import Symbol
from numbagrad.mxnet.toolkits.formats import format_of
from numbagrad.mxnet.toolkits.members import BlockMembers, HybridBlockMembers
from numbagrad.mxnet.versions import current_version


class Block(BlockMembers, native.Block):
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
        found, known = ParameterDict(), set[NativeParameter]()
        for path, block in self._walk():
            listed = block._names.params if isinstance(block, Block) else ParameterDict(path)
            found.update(listed)
            known.update(listed.values())
            found.update({listed.prefix + name: each for name, each in block._reg_params.items() if each not in known})
            known.update(block._reg_params.values())
        return found

    def _parameters(self) -> list[NativeParameter]:
        return list(dict.fromkeys(self.collect_params().values()))

    def collect_params(self, select: str | None = None) -> ParameterDict:
        every = self._by_path() if current_version().keys_are_paths else self._by_name()
        chosen = ParameterDict(self._names.params.prefix)
        chosen.update({key: each for key, each in every.items() if select is None or re.match(select, key)})
        return chosen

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

    def register_op_hook(self, callback: Any, monitor_all: bool = False) -> None:
        raise not_supported("hooks on operators, which are fused; see register_forward_hook")

    def reset_ctx(self, ctx: Any) -> None:
        self.reset_device(ctx)

    def save_parameters(self, filename: PathLike, deduplicate: bool = False) -> None:
        files.save_parameters(filename, parameter_files.gather(self._collect_params_with_prefix(), deduplicate))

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
        unprefixed = {name.removeprefix(self.prefix): each for name, each in named.items()}
        choices = self._collect_params_with_prefix(), self._by_path(), named, unprefixed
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


def _with_new_lists(value: Any) -> Any:
    return type(value)(map(_with_new_lists, value)) if type(value) in (list, tuple) else value


def native_part(block: Block) -> Any:
    """`block` with the methods of its native class, such as `gluon.nn.Dense`, in place of MXNet's.

    A class lists its MXNet bases first, and each of those derives from Block. So Block is the last of
    them in the method resolution order, and all that follows it is native.
    """
    return super(Block, block)


class HybridBlock(HybridBlockMembers, Block, native.HybridBlock):
    """Define `forward`, or `hybrid_forward(self, F, x, ..., **parameters)`, where `F` is `nd`.

    It is `sym` only if the inputs are symbols, as they are for `export`.
    """

    _example: Example | None = None  # the first call's inputs, as `export` needs them

    def __getstate__(self) -> dict[str, Any]:
        state = {k: value for k, value in super().__getstate__().items() if k not in ("_example", "_seen_formats")}
        leftovers.undo(state)
        return state

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        if self._example is not None or has_symbols(inputs):
            return super().__call__(*inputs, **options)
        self._example = example_of(inputs, options)
        outputs = super().__call__(*inputs, **options)
        self._seen_formats = format_of(inputs), format_of(outputs)
        return outputs

    def _run(self, /, *inputs: Any, **options: Any) -> Any:
        if not self._is_hybridized:
            return super()._run(*inputs, **options)
        if is_recording():
            dialects.plain(inputs)  # which drops spent histories, as a compiled call passes through no operator
        with lone_outputs.noting():
            return super()._run(*inputs, **options)

    def _run_traced(self, /, *inputs: Any, **options: Any) -> Any:
        """As in MXNet, it gets lists of its own, into which programs write their new states."""
        return super()._run_traced(*map(_with_new_lists, inputs), **options)

    def hybridize(self, active: bool = True, **tuning: Any) -> None:
        self._example = None
        super().hybridize(active, **tuning)

    def cast(self, dtype: Any) -> None:
        self._example = None
        super().cast(dtype)

    def _infer_own_shapes(self, inputs: tuple[Any, ...]) -> None:
        """Without a rule of its own, the operators of `hybrid_forward` infer them as it runs."""
        has_own_rule = type(self).infer_shape is not HybridBlock.infer_shape
        (self if has_own_rule else native_part(self)).infer_shape(*inputs)

    def infer_shape(self, *inputs: Any) -> None:
        """Set the shapes of all parameters, its children's too, from the graph that it builds on such inputs."""
        native_rule = native_part(self).infer_shape
        is_as_in_1_9 = type(self).hybrid_forward is not HybridBlock.hybrid_forward
        if is_as_in_1_9 and native_rule.__func__ is native.Block.infer_shape:
            infer_from_graph(self, inputs, "shape")
        else:
            native_rule(*inputs)

    def infer_type(self, *inputs: Any) -> None:
        """Give all parameters the dtypes that go with those of the inputs."""
        infer_from_graph(self, inputs, "dtype")

    def forward(self, *inputs: Any, **options: Any) -> Any:
        is_on_symbols = has_symbols(inputs)
        if "_leftovers" in vars(self):
            leftovers.undo_if_stale(self, is_on_symbols)
        if not (is_on_symbols or is_tracing()):
            return self._forward_with_parameters(False, inputs, options)
        before = dict(vars(self))
        try:
            return self._forward_with_parameters(is_on_symbols, inputs, options)
        finally:
            leftovers.note(self, before)

    def _forward_with_parameters(self, is_on_symbols: bool, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
        dialect = dialects.dialect_of(inputs)
        own: dict[str, Any] = self._reg_params
        if is_on_symbols:
            with self.name_scope():
                variables = {name: dialect.symbol._of(each.var()) for name, each in own.items()}
                return self.hybrid_forward(symbol, *inputs, **options, **variables)
        wrap = dialect.wrap
        if not any(each._deferred for each in own.values()):
            parameters = {name: wrap(each._on_device_of(None)) for name, each in own.items()}
            return self.hybrid_forward(ndarray, *inputs, **options, **parameters)
        parameters = {
            name: UnshapedParameter(each, wrap) if each._deferred else wrap(each._on_device_of(None))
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
        with lone_outputs.noting() if self._is_hybridized else Switch():
            return export_files(self, self._example, path, epoch, remove_amp_cast)
