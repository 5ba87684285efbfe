"""Block and HybridBlock: a tree of layers and parameters that is called as a function."""

from __future__ import annotations

import itertools
import re
import textwrap
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any, Self

from numbagrad.autograd.variables import VariableGroup, overriding
from numbagrad.base.dtypes import DTypeLike
from numbagrad.base.frames import is_raised_by_library
from numbagrad.core.arrays import Array, ArrayLike, on_device_of
from numbagrad.core.dispatch import is_tracing
from numbagrad.gluon import parameter_files
from numbagrad.gluon.parameter import Devices, Parameter, initializing, zero_grads
from numbagrad.gluon.summary import SummaryTable
from numbagrad.graph.tracing import Assumption
from numbagrad.io.files import PathLike, save
from numbagrad.ops.random.generators import GENERATORS
from numbagrad.transforms.jit import Jitted

_hook_numbers = itertools.count()


class HookHandle:
    """Removes its hook on `detach()`, or at the end of a `with`."""

    def __init__(self, hooks: dict[int, Callable[..., Any]], hook: Callable[..., Any]) -> None:
        self._hooks, self._number = hooks, next(_hook_numbers)
        hooks[self._number] = hook
        Block._hook_count += 1

    def detach(self) -> None:
        if self._hooks.pop(self._number, None) is not None:
            Block._hook_count -= 1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.detach()


class Block(VariableGroup):
    """A layer or a model. Subclass it, define `forward`, and call the instance.

    Blocks and Parameters that are assigned as attributes belong to it. Subclass `HybridBlock` instead to let
    `hybridize()` compile it.

    Examples:
        >>> class Residual(ng.gluon.Block):
        ...     def __init__(self, units):
        ...         super().__init__()
        ...         self.dense = ng.gluon.nn.Dense(units)
        ...
        ...     def forward(self, x):
        ...         return x + self.dense(x)
        >>> net = Residual(3)
        >>> net.initialize()
        >>> net(ng.ones((4, 3))).shape
        (4, 3)
        >>> list(net.collect_params())
        ['dense.weight', 'dense.bias']
    """

    _hook_count = 0  # in the whole process; while it is 0, no call has to look for hooks
    _children: dict[str, Block]
    _reg_params: dict[str, Parameter]
    _forward_pre_hooks: dict[int, Callable[..., Any]]
    _forward_hooks: dict[int, Callable[..., Any]]
    _same_members: Assumption

    def __new__(cls, *_: Any, **__: Any) -> Self:
        block = super().__new__(cls)  # here, so that attributes may be set before `super().__init__()`
        vars(block).update(
            _children={}, _reg_params={}, _forward_pre_hooks={}, _forward_hooks={}, _same_members=Assumption()
        )
        return block

    def __init__(self) -> None:
        pass

    # The tree

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Block | Parameter) or name in self._children or name in self._reg_params:
            self._register(name, value)
        elif isinstance(value, GENERATORS):  # assigning another is how a Generator is reseeded
            self._same_members = self._same_members.renewed()
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._register(name, None)

    def _register(self, name: str, member: Any) -> None:
        """Make `member` the child or the parameter called `name`. If it is neither, there is then none."""
        registries: dict[type, dict[str, Any]] = {Block: self._children, Parameter: self._reg_params}
        for kind, registry in registries.items():
            if isinstance(member, kind):
                registry[name] = member
            else:
                registry.pop(name, None)
        self._same_members = self._same_members.renewed()

    def _forget_traces(self) -> None:
        """Have whatever was compiled with this block in it traced again."""
        self._same_members = self._same_members.renewed()

    def register_child(self, block: Block, name: str | None = None) -> None:
        """Make `block` a part of this one, under `name` or the next number."""
        if not isinstance(block, Block):
            raise TypeError(f"a child must be a Block, got {type(block).__name__}")
        self._register(str(len(self._children)) if name is None else name, block)

    def _parameter(self, name: str, **options: Any) -> Parameter:
        """A new parameter for one of the library's layers. A dialect makes its own kind."""
        return Parameter(name, allow_deferred_init=True, **options)

    def _walk(self, path: str = "") -> Iterator[tuple[str, Block]]:
        """This block and all below it, each with the start of its members' paths."""
        yield path, self
        for name, child in self._children.items():
            yield from child._walk(f"{path}{name}.")

    def _by_path(self) -> dict[str, Parameter]:
        """All parameters by attribute path. A shared one comes under each of its paths."""
        walk = self._walk()
        return {
            path + block._name_in_paths(name): each for path, block in walk for name, each in block._reg_params.items()
        }

    def _name_in_paths(self, name: str) -> str:
        """The end of the path of this block's parameter `name`."""
        return name

    def _parameters(self) -> list[Parameter]:
        """All of them, each once."""
        return list(dict.fromkeys(self._by_path().values()))

    def _variables(self) -> dict[str, Parameter]:
        for _, block in self._walk():
            block._same_members.rely()
        return dict(self.collect_params())

    @property
    def params(self) -> Any:
        """This block's own parameters by name, without its children's."""
        return dict(self._reg_params)

    def collect_params(self, select: str | None = None) -> Any:
        """The parameters by attribute path, such as "0.weight"; those that the regular expression `select` matches."""
        return {path: each for path, each in self._by_path().items() if select is None or re.match(select, path)}

    def share_parameters(self, shared: Mapping[str, Parameter] | None) -> Self:
        """Use these parameters, given by attribute path, in place of this block's own."""
        places = {
            path + block._name_in_paths(name): (block, name)
            for path, block in self._walk()
            for name in block._reg_params
        }
        if unknown := [path for path in shared or () if path not in places]:
            raise ValueError(f"share_parameters: this block has no {', '.join(unknown)}; it has {', '.join(places)}")
        for path, parameter in (shared or {}).items():
            setattr(*places[path], parameter)
        return self

    def apply(self, fn: Callable[[Any], Any]) -> Self:
        """Call `fn` on every block of the tree, children first."""
        for child in self._children.values():
            child.apply(fn)
        fn(self)
        return self

    def __repr__(self) -> str:
        lines = "".join(f"({name}): {child!r}\n" for name, child in self._children.items())
        inside = "\n" + textwrap.indent(lines, "  ") if lines else self._settings()
        return f"{type(self).__name__}({inside})"

    def _settings(self) -> str:
        """What the `repr` of a block without children shows."""
        return ""

    # All parameters at once

    def initialize(self, init: Any = None, device: Devices = None, *, force_reinit: bool = False) -> None:
        """Give values to the parameters that have none: by their own initializers, or else by `init`."""
        for parameter in self._parameters():
            parameter.initialize(None, device, init, force_reinit)

    def cast(self, dtype: DTypeLike) -> None:
        """Convert the parameters to `dtype`."""
        for child in self._children.values():
            child.cast(dtype)
        for parameter in self._reg_params.values():
            parameter.cast(dtype)

    def zero_grad(self) -> None:
        """Clear the gradients of all parameters, as `grad_req="add"` needs after each step."""
        for _, block in self._walk() if is_tracing() else ():
            block._same_members.rely()
        zero_grads(self._parameters())

    def reset_device(self, device: Devices) -> None:
        """Move all parameters to a device, or copy them to each of a list."""
        for parameter in self._parameters():
            parameter.reset_device(device)

    def setattr(self, name: str, value: Any) -> None:
        """Set an attribute of every parameter: `setattr("grad_req", "null")` freezes the block."""
        for parameter in self._parameters():
            setattr(parameter, name, value)

    def save_parameters(self, filename: PathLike, deduplicate: bool = False) -> None:
        """Write the parameters by attribute path, as `numbagrad.save` does; shared ones once, if `deduplicate`."""
        save(filename, parameter_files.gather(self._by_path(), deduplicate))

    def load_parameters(
        self,
        filename: PathLike,
        device: Devices = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """`load_dict` of a file: ours, or one that MXNet wrote."""
        stored = parameter_files.read(filename)
        self.load_dict(stored, device, allow_missing, ignore_extra, cast_dtype, dtype_source)

    def load_dict(
        self,
        param_dict: Mapping[str, Array],
        device: Devices = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        cast_dtype: bool = False,
        dtype_source: str = "current",
        *,
        copy: bool = True,
    ) -> None:
        """Give the parameters these values. If anything does not fit, the error lists it all and nothing changes.

        With `cast_dtype`, dtypes may differ, and the "current" or the "saved" one is kept. Without `copy`,
        parameters that have no values yet take over the memory of these arrays.
        """
        parameters, stored = self._match_stored(parameter_files.StoredArrays.of(param_dict))
        stored.is_ours |= not copy
        parameter_files.restore(parameters, stored, device, allow_missing, ignore_extra, cast_dtype, dtype_source)

    def _match_stored(
        self, stored: parameter_files.StoredArrays
    ) -> tuple[dict[str, Parameter], parameter_files.StoredArrays]:
        """The parameters and the stored arrays, under the same keys. A dialect knows of other keys."""
        return self._by_path(), stored

    # Calls

    def forward(self, *inputs: Any, **options: Any) -> Any:
        """What the block computes. Call the block itself, which also runs hooks and infers shapes."""
        raise NotImplementedError(f"{type(self).__name__} must define forward")

    def infer_shape(self, *inputs: Any) -> None:
        """Set the shapes of this block's own parameters. Called before `forward` while any is unknown."""

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        if not (self._forward_pre_hooks or self._forward_hooks):
            return self._run(*inputs, **options)
        for hook in list(self._forward_pre_hooks.values()):
            hook(self, inputs)
        outputs = self._run(*inputs, **options)
        for hook in list(self._forward_hooks.values()):
            hook(self, inputs, outputs)
        return outputs

    def apply_with(self, arrays: Mapping[str, ArrayLike], /, *inputs: Any, **options: Any) -> Any:
        """Call the block with `arrays` in place of the parameters that `collect_params()` has under their keys.

        The others keep their own. A shared parameter takes the array under the first of its names that is given.
        """
        if not isinstance(arrays, Mapping):
            raise TypeError(f"apply_with: expected a dict of arrays by name first, got {type(arrays).__name__}")
        parameters = self._variables()
        if unknown := [str(name) for name in arrays if name not in parameters]:
            raise ValueError(f"apply_with: this block has no {', '.join(unknown)}; it has {', '.join(parameters)}")
        overrides: dict[Parameter, dict[str, Array]] = {}
        for name, parameter in parameters.items():
            if name in arrays:
                overrides.setdefault(parameter, parameter._stand_ins(arrays[name], name))
        with overriding(overrides):
            return self(*inputs, **options)

    def _run(self, /, *inputs: Any, **options: Any) -> Any:
        """What a call does between its hooks."""
        self._same_members.rely()
        with on_device_of(inputs):
            try:
                self._finish_deferred_init(inputs)
                return self.forward(*inputs, **options)
            except ValueError as error:
                self._name_layer_in(error)
                raise

    def _name_layer_in(self, error: ValueError) -> None:
        """Add to an operator's error which layer called it. Each block that the error passes knows more of the path."""
        if "_layer" not in vars(error):
            if not is_raised_by_library(error) or error.args != (str(error),):
                return
            layer = type(self).__name__ if self._children or not self._settings() else repr(self)
            vars(error)["_layer"] = id(self), layer, str(error)
        culprit, layer, message = vars(error)["_layer"]
        if (path := next((path for path, block in self._walk() if id(block) == culprit), None)) is not None:
            error.args = (f"{message}\nin {layer}" + (f", the layer {path[:-1]!r}" if path else ""),)

    def _finish_deferred_init(self, inputs: tuple[Any, ...]) -> None:
        for parameter in self._reg_params.values():
            if parameter._deferred is not None:
                with initializing:
                    if parameter._deferred is not None:  # or another thread has come first
                        self._infer_own_shapes(inputs)
                        for each in self._reg_params.values():
                            each._finish_deferred_init()
                        return

    def _infer_own_shapes(self, inputs: tuple[Any, ...]) -> None:
        """Before `forward`, while a parameter's shape is unknown."""
        self.infer_shape(*inputs)

    def register_forward_pre_hook(self, hook: Callable[[Any, tuple[Any, ...]], None]) -> HookHandle:
        """Call `hook(block, inputs)` before each call."""
        return HookHandle(self._forward_pre_hooks, hook)

    def register_forward_hook(self, hook: Callable[[Any, tuple[Any, ...], Any], None]) -> HookHandle:
        """Call `hook(block, inputs, outputs)` after each call."""
        return HookHandle(self._forward_hooks, hook)

    def hybridize(self, active: bool = True, **tuning: Any) -> None:
        """Compile the HybridBlocks of this tree, or with False stop doing so. `tuning` changes nothing."""
        for child in self._children.values():
            child.hybridize(active, **tuning)

    def summary(self, *inputs: Any) -> None:
        """Run on `inputs`, and print each layer's output shape and number of parameters."""
        summary, paths = SummaryTable(inputs), {block: path.rstrip(".") for path, block in reversed(list(self._walk()))}

        def add_row(block: Block, _: Any, outputs: Any) -> None:
            summary.add(f"{paths[block]} ({type(block).__name__})".lstrip(), outputs, block._reg_params.values())

        with ExitStack() as hooks:
            for block in paths:
                hooks.enter_context(block.register_forward_hook(add_row))
            self(*inputs)
        print(summary.text(self._parameters()))


class HybridBlock(Block):
    """A Block that `hybridize()` compiles with `numbagrad.jit`.

    Its parameters and children stay live. Other Python attributes are read when it is traced.
    """

    _is_hybridized = False
    _compiled: Jitted | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_compiled"}

    def hybridize(self, active: bool = True, **tuning: Any) -> None:
        self._is_hybridized, self._compiled = bool(active), None
        super().hybridize(active, **tuning)

    def _forget_traces(self) -> None:
        self._compiled = None
        super()._forget_traces()

    def _run(self, /, *inputs: Any, **options: Any) -> Any:
        if not self._is_hybridized or is_tracing() or (Block._hook_count and self._has_hooks_within()):
            return super()._run(*inputs, **options)
        if self._compiled is None:
            self._compiled = Jitted(self._run_traced, name=type(self).__name__).warning_of_retraces(ignores_sizes=True)
        return self._compiled(*inputs, **options)

    def _run_traced(self, /, *inputs: Any, **options: Any) -> Any:
        """The function that is compiled."""
        return super()._run(*inputs, **options)

    def _has_hooks_within(self) -> bool:
        """Hooks are to see every call and real values, so the blocks around them are not compiled."""
        return any(block._forward_hooks or block._forward_pre_hooks for path, block in self._walk() if path)
