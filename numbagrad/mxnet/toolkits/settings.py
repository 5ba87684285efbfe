"""A layer's `_kwargs`: the arguments of its operator, which programs read, and write to change the layer."""

from __future__ import annotations

from collections.abc import Callable, Iterator, MutableMapping
from functools import partial
from typing import Any, NamedTuple

from numbagrad.gluon import nn
from numbagrad.gluon.nn.settings import as_rate, positive
from numbagrad.mxnet.base import not_supported
from numbagrad.ops.declaring.axes import per_axis


class Setting(NamedTuple):
    value: Any
    write: Callable[[Any], None] | None = None


def _attribute(layer: Any, name: str, convert: Callable[[Any], Any]) -> Setting:
    return Setting(getattr(layer, name), lambda value: setattr(layer, name, convert(value)))


def _sizes(layer: Any, name: str, value: Any) -> tuple[int, ...]:
    return per_axis(value, layer._rank, type(layer).__name__, name, least=int(name not in ("pad", "adj")))


def _layout(layer: Any) -> Setting:
    return Setting(layer._layout or "NC" + "DHW"[-layer._rank :])


def _set_filters(layer: Any, count: int) -> None:
    if layer.weight._arrays and count != layer.weight.shape[layer._axis if "output_padding" in layer._sliding else 0]:
        raise not_supported("changing `num_filter` of a layer that has its weights")
    layer._channels = positive(count, "num_filter")
    layer.weight._shape = layer._weight_shape(max(layer._in_channels(), 0))
    if layer.bias is not None:
        layer.bias._shape = (count,)


def _of_convolution(layer: Any) -> dict[str, Setting]:
    def sliding(name: str, own: str) -> Setting:
        return Setting(layer._sliding[own], lambda value: layer._sliding.update({own: _sizes(layer, name, value)}))

    names = {"stride": "stride", "dilate": "dilation", "pad": "padding", "adj": "output_padding"}
    return {
        "kernel": Setting(tuple(layer._kernel)),
        **{name: sliding(name, own) for name, own in names.items() if own in layer._sliding},
        "num_filter": Setting(layer._channels, partial(_set_filters, layer)),
        "num_group": Setting(layer._groups),
        "no_bias": Setting(layer.bias is None),
        "layout": _layout(layer),
    }


def _of_pooling(layer: Any) -> dict[str, Setting]:
    is_global = not hasattr(layer, "_size")
    settings = {"global_pool": Setting(is_global), "pool_type": Setting(layer._reduction), "layout": _layout(layer)}
    if is_global:
        ones, zeros = Setting((1,) * layer._rank), Setting((0,) * layer._rank)
        return {"kernel": ones, "stride": ones, "pad": zeros, **settings, "pooling_convention": Setting("full")}

    def set_convention(name: str) -> None:
        if name not in ("valid", "full"):
            raise not_supported(f"the pooling convention {name!r} in a layer")
        layer._ceil_mode = name == "full"

    for name, own in (("kernel", "_size"), ("stride", "_strides"), ("pad", "_padding")):
        settings[name] = _attribute(layer, own, partial(_sizes, layer, name))
    settings["pooling_convention"] = Setting("full" if layer._ceil_mode else "valid", set_convention)
    if layer._reduction == "avg":
        settings["count_include_pad"] = _attribute(layer, "_count_include_pad", bool)
    return settings


def _of_normalization(layer: Any) -> dict[str, Setting]:
    settings = {"axis": Setting(layer._axis), "eps": _attribute(layer, "_epsilon", float)}
    if isinstance(layer, nn.GroupNorm):
        settings = {"eps": settings["eps"], "num_groups": Setting(layer._num_groups)}
    if not isinstance(layer, nn.BatchNorm):
        return settings | {"center": Setting(layer._center), "scale": Setting(layer._scale)}
    if isinstance(layer, nn.SyncBatchNorm):
        settings = {"eps": settings["eps"], "key": Setting(layer.prefix)}  # type: ignore[attr-defined]
    return settings | {
        "momentum": _attribute(layer, "_momentum", partial(as_rate, name="momentum")),
        "fix_gamma": Setting(not layer._scale, lambda is_fixed: setattr(layer, "_scale", not is_fixed)),
        "use_global_stats": _attribute(layer, "_use_global_stats", bool),
    }


def _of_embedding(layer: Any) -> dict[str, Setting]:
    values = {"input_dim": layer._input_dim, "output_dim": layer._output_dim, "dtype": layer.weight.dtype}
    return {name: Setting(value) for name, value in values.items()} | {"sparse_grad": Setting(False)}


def _settings_of(layer: Any) -> dict[str, Setting] | None:
    """None for the layers that have no `_kwargs` in MXNet."""
    if isinstance(layer, nn.BatchNorm | nn.GroupNorm | nn.InstanceNorm | nn.LayerNorm):
        return _of_normalization(layer)
    if isinstance(layer, nn.Embedding):
        return _of_embedding(layer)
    if hasattr(layer, "_sliding"):
        return _of_convolution(layer)
    return _of_pooling(layer) if hasattr(layer, "_reduction") else None


class OperatorArguments(MutableMapping[str, Any]):
    def __init__(self, layer: Any) -> None:
        self._layer = layer

    def _table(self) -> dict[str, Setting]:
        return _settings_of(self._layer) or {}

    def __getitem__(self, name: str) -> Any:
        return self._table()[name].value

    def __setitem__(self, name: str, value: Any) -> None:
        setting = self._table().get(name)
        if setting is not None and setting.write is not None:
            setting.write(value)
            arguments, options = self._layer._made_with  # so that an exported graph makes it as it is now
            self._layer._made_with = arguments, options | {"_kwargs": options.get("_kwargs", {}) | {name: value}}
            self._layer._clear_cached_op()
        elif name not in ("cudnn_off", "cudnn_tune", "workspace") and (setting is None or setting.value != value):
            raise not_supported(f"setting `_kwargs[{name!r}]` of a {type(self._layer).__name__}")

    def __delitem__(self, name: str) -> None:
        raise not_supported(f"removing `_kwargs[{name!r}]` of a {type(self._layer).__name__}")

    def __iter__(self) -> Iterator[str]:
        return iter(self._table())

    def __len__(self) -> int:
        return len(self._table())

    def __repr__(self) -> str:
        return repr(self.copy())

    def copy(self) -> dict[str, Any]:
        return dict(self)


class LayerMembers:
    """Where MXNet's layer has no `_kwargs`, or not yet, a subclass may have an attribute of its own by that name."""

    @property
    def _kwargs(self) -> Any:
        if _settings_of(self) is not None:
            return OperatorArguments(self)
        if "_kwargs" not in vars(self):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute '_kwargs'")
        return vars(self)["_kwargs"]

    @_kwargs.setter
    def _kwargs(self, arguments: Any) -> None:
        if "_names" in vars(self) and _settings_of(self) is not None:
            OperatorArguments(self).update(arguments)
        else:
            vars(self)["_kwargs"] = arguments
