"""The private members of blocks, parameters and their dicts. Each class here is a base of the one that it names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numbagrad import ops
from numbagrad.autograd.nodes import Leaf
from numbagrad.base.layout import as_device
from numbagrad.core.arrays import Array
from numbagrad.gluon import init as initializers, parameter, parameter_files
from numbagrad.mxnet import dialects
from numbagrad.mxnet.base import not_supported
from numbagrad.mxnet.context import context_of, cpu, current_context
from numbagrad.mxnet.gluon.exporting import on_variables
from numbagrad.mxnet.symbol.symbol import var
from numbagrad.mxnet.versions import current_version


def _standing_for(path: str) -> Any:
    """A property that reads and writes another attribute, such as "a.b"."""
    *owners, name = path.split(".")

    def owner(value: Any) -> Any:
        for each in owners:
            value = getattr(value, each)
        return value

    return property(lambda self: getattr(owner(self), name), lambda self, value: setattr(owner(self), name, value))


def _only_in_1_9(name: str, path: str) -> Any:
    """2.0's blocks have no such member, so its programs may have an attribute of their own by that name."""
    member = _standing_for(path)

    def write(self: Any, value: Any) -> None:
        if current_version().keys_are_paths or "_names" not in vars(self) or name in vars(self):
            vars(self)[name] = value
        else:
            member.fset(self, value)

    return property(lambda self: vars(self)[name] if name in vars(self) else member.fget(self), write)


class BlockMembers:
    _prefix = _only_in_1_9("_prefix", "_names.prefix")
    _params = _only_in_1_9("_params", "_names.params")
    _name = _only_in_1_9("_name", "name")

    def _collect_params_with_prefix(self: Any, prefix: str = "") -> dict[str, parameter.Parameter]:
        """The parameters by their keys in a file. A block may override it to choose those."""
        start = f"{prefix}." if prefix else ""
        found = {start + self._name_in_paths(name): each for name, each in self._reg_params.items()}
        for name, child in self._children.items():
            if isinstance(child, BlockMembers):
                found |= child._collect_params_with_prefix(start + name)
            else:
                found |= {f"{start}{name}.{path}": each for path, each in child._by_path().items()}
        return found


class _SeenFormat:
    """How the first call's arguments or results were nested, unless a format has been assigned."""

    def __init__(self, side: int) -> None:
        self._side = side

    def __get__(self, block: Any, owner: type) -> Any:
        return None if block is None else block._seen_formats[self._side]


class HybridBlockMembers:
    _example: Any
    _seen_formats: tuple[Any, Any] = None, None
    _in_format: Any = _SeenFormat(0)
    _out_format: Any = _SeenFormat(1)
    _active = _standing_for("_is_hybridized")

    @property
    def _cached_graph(self: Any) -> tuple[Any, ...]:
        """The variables of the inputs, and the symbol of the outputs."""
        if self._example is None:
            return ()
        graph, specs = on_variables(self, self._example)
        inputs = {node.name: graph.get_internals()[node.name] for node in graph._variable_nodes() if node.name in specs}
        return [inputs[name] if name in inputs else var(name) for name in specs], graph

    def _clear_cached_op(self: Any) -> None:
        """Python attributes are read anew at the next call, also by the compiled blocks around this one."""
        self._example = None
        self._forget_traces()


class _UncheckedShape:
    """Writing `_shape` replaces the shape, whatever it was. Reading it goes straight to `vars`."""

    def __set__(self, owner: Any, shape: Any) -> None:
        sizes = None if shape is None else tuple([int(n) if n > 0 else parameter.UNKNOWN for n in shape])
        if vars(owner).get("_arrays") and sizes != vars(owner)["_shape"]:
            raise not_supported(f"changing the shape of parameter {owner.name!r}, which has its values")
        vars(owner)["_shape"] = sizes


def _derived(name: str, read: Any) -> Any:
    """A property that follows from `_data`, and so can only be given the value that it has."""

    def comparable(value: Any) -> Any:
        return [x._storage if isinstance(x, Array) else x for x in value or ()]

    def write(self: Any, value: Any) -> None:
        if comparable(value) != comparable(read(self)):
            raise not_supported(f"setting a parameter's `{name}` apart from its `_data`")

    return property(read, write)


def _context_map(self: Any) -> list[list[int | None]] | None:
    """For GPUs and then for CPUs, by device number, the place in `_data`."""
    if not self._arrays:
        return None
    places = [{ctx.device_id: k for k, ctx in enumerate(self.list_ctx()) if ctx.device_typeid % 2 == n} for n in (0, 1)]
    return [[each.get(number) for number in range(max(each, default=-1) + 1)] for each in places]


def _through_data(self: Any, x: Any) -> Array:
    return dialects.plain(self.data(context_of(x.device) if isinstance(x, Array) else current_context()))


class ParameterMembers:
    def __init_subclass__(cls) -> None:
        """Blocks read the parameters of a class that redefines `data` through that, as MXNet's read all."""
        if "data" in vars(cls) and not cls.__module__.startswith("numbagrad."):
            cls._on_device_of = _through_data  # type: ignore[attr-defined]

    _shape: Any = _UncheckedShape()
    _trainer = None
    _stype = _grad_stype = "default"
    _allow_deferred_init = _standing_for("allow_deferred_init")
    _differentiable = _standing_for("_is_differentiable")
    _grad = _derived(
        "_grad", lambda self: tuple(self.list_grad()) if self._arrays and self.grad_req != "null" else None
    )
    _ctx_list = _derived("_ctx_list", lambda self: self.list_ctx() if self._arrays else None)
    _ctx_map = _derived("_ctx_map", _context_map)

    @property
    def _data(self: Any) -> tuple[Any, ...] | None:
        """No list, as a write to that would be lost."""
        return tuple(self.list_data()) if self._arrays else None

    @_data.setter
    def _data(self: Any, arrays: Sequence[Array] | None) -> None:
        """Shares their memory, and their gradients if they are another parameter's."""
        held = []
        for x in arrays or ():
            if not isinstance(x._node, Leaf | None):
                raise not_supported("a recorded array as a parameter's `_data`; see `Block.apply_with`")
            self.shape, self.dtype = x.shape, x.dtype
            is_learned_alike = x._node is not None and x._node.request == self.grad_req
            held.append(dialects.plain(x) if is_learned_alike else ops.stop_gradient(x))
        self._hold(held, keeps_gradients=True)

    @property
    def _deferred_init(self: Any) -> tuple[Any, ...]:
        return () if self._deferred is None else (self._deferred[0], self.list_ctx(), self._deferred[0], None)

    @_deferred_init.setter
    def _deferred_init(self: Any, waiting: tuple[Any, ...]) -> None:
        if waiting and waiting[3] is not None:
            raise not_supported("values in a parameter's `_deferred_init`")
        self._deferred = (initializers.create(waiting[0]), parameter.as_devices(waiting[1])) if waiting else None

    def _check_and_get(self: Any, arrays: Sequence[Any] | None, ctx: Any) -> Any:
        """Of `_data` or `_grad`, the one on `ctx`; or all, if that is `list`."""
        if arrays is None:
            self._all()  # the better error, if it has no values
            raise RuntimeError(f"parameter {self.name!r} has no gradient, as its grad_req is 'null'")
        if ctx is list:
            return list(arrays)
        return arrays[list(self._all()).index(self._on(None if ctx is None else as_device(ctx)).device)]

    def _load_init(self: Any, data: Array, ctx: Any, cast_dtype: bool = False, dtype_source: str = "current") -> None:
        stored = parameter_files.StoredArrays({self.name: dialects.plain(data)})
        parameter_files.restore({self.name: self}, stored, ctx, cast_dtype=cast_dtype, dtype_source=dtype_source)

    def _reduce(self: Any) -> Any:
        """A copy of the values on the CPU."""
        return self.list_data()[0].detach().copyto(cpu())


class ParameterDictMembers:
    _prefix = _standing_for("prefix")

    @property
    def _params(self) -> Any:
        return self
