"""Parameter with contexts and MXNet's arrays, and 1.9's ParameterDict."""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from numbagrad.base import trees
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array
from numbagrad.gluon import parameter as native, parameter_files
from numbagrad.gluon.parameter import UNKNOWN, DeferredInitializationError
from numbagrad.io.files import PathLike
from numbagrad.mxnet import dialects, files
from numbagrad.mxnet.base import FailedCheck, as_mxnet_error, not_supported
from numbagrad.mxnet.context import Context, context_of
from numbagrad.mxnet.records import records
from numbagrad.mxnet.symbol.symbol import Symbol, var
from numbagrad.mxnet.toolkits.members import ParameterDictMembers, ParameterMembers
from numbagrad.mxnet.versions import current_version

__all__ = ["Constant", "DeferredInitializationError", "Parameter", "ParameterDict", "tensor_types"]

tensor_types = (Symbol, Array)
_variable_numbers = itertools.count()


class Parameter(ParameterMembers, native.Parameter):
    _var: Symbol | None = None
    _is_numpy = False  # it was made under `use_np`, and hands out such arrays outside it too

    def __init__(self, *arguments: Any, stype: str = "default", grad_stype: str = "default", **options: Any) -> None:
        """A sparse gradient is only a way to save time, so `grad_stype` changes nothing."""
        if not {stype, grad_stype} <= {"default", "row_sparse", "csr"}:
            raise FailedCheck(f"storage types are 'default', 'row_sparse' or 'csr'; got {stype!r} and {grad_stype!r}")
        if stype != "default":
            raise not_supported("sparse storage")
        if modes.np_array and not current_version().keys_are_paths:
            self._is_numpy = True
        super().__init__(*arguments, **options)

    def _handle(self, x: Array) -> Any:
        return (dialects.NP if self._is_numpy else dialects.current()).wrap(x)

    @property
    def shape(self) -> Any:
        shape = super().shape
        if shape is None or modes.np_shape:
            return shape
        return tuple([0 if size == UNKNOWN else size for size in shape])

    @shape.setter
    def shape(self, shape: Any) -> None:
        native.Parameter.shape.fset(self, shape)  # type: ignore[attr-defined]

    def initialize(
        self,
        init: Any = None,
        ctx: Any = None,
        default_init: Any = None,
        force_reinit: bool = False,
        *,
        device: Any = None,
    ) -> None:
        super().initialize(init, device or ctx, default_init, force_reinit)

    def data(self, ctx: Any = None, *, device: Any = None) -> Any:
        return super().data(device or ctx)

    def grad(self, ctx: Any = None, *, device: Any = None) -> Any:
        return super().grad(device or ctx)

    def list_device(self) -> list[Context]:
        return [context_of(device) for device in super().list_device()]

    list_ctx = list_device

    def _absent_error(self) -> Exception:
        error = super()._absent_error()
        return as_mxnet_error(error) if isinstance(error, DeferredInitializationError) else error

    def reset_device(self, device: Any) -> None:
        if not self._arrays and self._deferred is None:
            raise as_mxnet_error(ValueError(str(self._absent_error())))
        super().reset_device(device)

    def reset_ctx(self, ctx: Any) -> None:
        self.reset_device(ctx)

    def row_sparse_data(self, row_id: Any) -> None:
        raise not_supported("sparse storage")

    list_row_sparse_data = row_sparse_data

    def var(self) -> Any:
        """The variable that stands for it in graphs."""
        initializer = self.init if isinstance(self.init, str) else None
        with suppress(AttributeError, TypeError):  # not every one can be written down
            initializer = self.init.dumps()
        described = var(self.name, None, self.shape, self.lr_mult, self.wd_mult, self.dtype, initializer)
        if self._var is None:
            self._var = described
            if current_version().keys_are_paths:  # there, many have one name
                described._heads[0].node.name += f"_{next(_variable_numbers)}"
        self._var._set_attr(**described.list_attr())
        return dialects.current().symbol._of(self._var)


class Constant(Parameter, native.Constant):
    """`Constant(name, value)` as in 1.9, or `Constant(value)` as in 2.0."""

    def __init__(self, name: Any = "const", value: Any = None) -> None:
        if value is None:
            name, value = "const", name
        values = value if isinstance(value, Array) else records["nd.array"].function(value)
        native.Constant.__init__(self, dialects.plain(values), name)


class ParameterDict(ParameterDictMembers, dict[str, Any]):
    """Parameters by their full names. `get` makes them, or finds them here or in `shared`."""

    def __init__(self, prefix: str = "", shared: ParameterDict | None = None) -> None:
        self.prefix, self._shared = prefix, shared

    def __repr__(self) -> str:
        if current_version().keys_are_paths:
            return super().__repr__()
        lines = textwrap.indent("\n".join(map(repr, self.values())), "  ")
        return f"{self.prefix}{' ' * bool(self.prefix)}(\n{lines}\n)"

    def _existing(self, name: str) -> Any:
        if name not in self and self._shared is not None and name in self._shared:
            self[name] = self._shared[name]
        return super().get(name)

    def get(self, name: str, default: Any = None, /, **options: Any) -> Any:
        full_name = self.prefix + name
        found = self._existing(full_name)
        if found is None:
            found = self[full_name] = Parameter(full_name, **options)
        elif options.get("shape") is not None:
            found.shape = options["shape"]
        return found

    def get_constant(self, name: str, value: Any = None) -> Any:
        full_name = self.prefix + name
        if self._existing(full_name) is None:
            if value is None:
                raise KeyError(f"there is no constant named {full_name!r}; give a value to make one")
            self[full_name] = Constant(full_name, value)
        return self[full_name]

    def update(self, other: Mapping[str, Any]) -> None:
        for name, parameter in other.items():
            if self.setdefault(name, parameter) is not parameter:
                raise ValueError(f"two different parameters are named {name!r}")

    def initialize(
        self,
        init: Any = None,
        ctx: Any = None,
        verbose: bool = False,
        force_reinit: bool = False,
        *,
        device: Any = None,
    ) -> None:
        for parameter in dict.fromkeys(self.values()):
            parameter.initialize(None, device or ctx, init, force_reinit)

    def zero_grad(self) -> None:
        for parameter in self.values():
            parameter.zero_grad()

    def reset_ctx(self, ctx: Any) -> None:
        for parameter in self.values():
            parameter.reset_device(ctx)

    def list_ctx(self) -> list[Context]:
        return list(dict.fromkeys(context_of(device) for each in self.values() for device in each.list_device()))

    def setattr(self, name: str, value: Any) -> None:
        for parameter in self.values():
            setattr(parameter, name, value)

    def save(self, filename: PathLike, strip_prefix: str = "") -> None:
        if others := [name for name in self if not name.startswith(strip_prefix)]:
            raise ValueError(f"save: the prefix {strip_prefix!r} is not that of {', '.join(others)}")
        files.save_parameters(filename, parameter_files.gather({k[len(strip_prefix) :]: p for k, p in self.items()}))

    def load(
        self,
        filename: PathLike,
        ctx: Any = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        restore_prefix: str = "",
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        stored = parameter_files.read(filename)
        self.load_dict(stored, ctx, allow_missing, ignore_extra, restore_prefix, None, cast_dtype, dtype_source)

    def load_dict(
        self,
        param_dict: Mapping[str, Array],
        ctx: Any = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        restore_prefix: str = "",
        filename: str | None = None,
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        parameters = {name.removeprefix(restore_prefix): each for name, each in self.items()}
        stored = parameter_files.StoredArrays.of(param_dict)
        parameter_files.restore(parameters, stored, ctx, allow_missing, ignore_extra, cast_dtype, dtype_source)


def _join_parameters(static: tuple[str, tuple[str, ...]], children: tuple[Any, ...]) -> dict[str, Any]:
    """What stands in place of the parameters, such as their gradients, comes in a plain dict."""
    joined = ParameterDict(static[0]) if all(isinstance(each, native.Parameter) for each in children) else {}
    joined.update(dict(zip(static[1], children, strict=True)))
    return joined


trees.register(ParameterDict, lambda each: (each.values(), (each.prefix, tuple(each))), _join_parameters)
