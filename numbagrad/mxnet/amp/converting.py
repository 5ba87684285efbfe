"""Trained float32 models, converted to run in mixed precision. Their parameters and outputs stay float32.

2.0 wants the inputs described ahead of the target dtype. Nothing here needs that, so it is passed over.
"""

from __future__ import annotations

import copy
import json
from collections.abc import Mapping, Sequence
from typing import Any

from numbagrad.base import dtypes, trees
from numbagrad.core.arrays import Array
from numbagrad.mxnet import symbol
from numbagrad.mxnet.amp.amp import refuse_lists
from numbagrad.mxnet.gluon.block import HybridBlock
from numbagrad.transforms.autocast import autocast, autocaster

__all__ = ["convert_hybrid_block", "convert_model", "convert_symbol"]

_HALF_OPS = ("Convolution", "Deconvolution", "FullyConnected", "RNN")
_SETTINGS = ("target_dtype", "target_dtype_ops", "fp32_ops", "conditional_fp32_ops", "excluded_sym_names")
_WITHOUT_EFFECT = {
    "cast_optional_params",
    "cast_params_offline",
    "data_example",
    "data_names",
    "input_dtypes",
    "param_dtypes",
}


def _settings(arguments: Sequence[Any], options: Mapping[str, Any], *more: str) -> dict[str, Any]:
    while arguments and isinstance(arguments[0], Array | Mapping | list | tuple):
        arguments = arguments[1:]
    names = (*_SETTINGS, *more)
    if unknown := options.keys() - {*names, *_WITHOUT_EFFECT}:
        raise TypeError(f"amp: unexpected arguments {sorted(unknown)}")
    found = dict.fromkeys(names) | {"target_dtype": "float16"} | dict(zip(names, arguments, strict=False)) | {**options}
    autocaster(found["target_dtype"])  # which checks it
    return found


def _runs_in_half(node: Mapping[str, Any], settings: Mapping[str, Any]) -> bool:
    op, attributes, chosen = node["op"], node.get("attrs", {}), settings["target_dtype_ops"]
    conditions = settings["conditional_fp32_ops"] or ()
    return (
        op in (_HALF_OPS if chosen is None else chosen)
        and op not in (settings["fp32_ops"] or ())
        and node["name"] not in (settings["excluded_sym_names"] or ())
        and not any(op == other and attributes.get(key) in values for other, key, values in conditions)
    )


def convert_symbol(sym: Any, *arguments: Any, **options: Any) -> Any:
    """A graph with `amp_cast` around the `target_dtype_ops`, by default the convolutions, dense and recurrent layers.

    The arguments are `target_dtype`, `target_dtype_ops`, `fp32_ops`, `conditional_fp32_ops` and `excluded_sym_names`.
    """
    settings, graph = _settings(arguments, options), json.loads(sym.tojson())
    half, states = dtypes.as_dtype(settings["target_dtype"]).name, set(sym.list_auxiliary_states())
    old, nodes = graph["nodes"], list[dict[str, Any]]()
    is_half = [_runs_in_half(node, settings) for node in old]
    places: list[int] = []
    casts: dict[tuple[int, int], int] = {}

    def entry(source: int, output: int, wants_half: bool) -> list[int]:
        if is_half[source] == wants_half or old[source]["name"] in states:
            return [places[source], output, 0]
        if (source, output) not in casts:
            casts[source, output], dtype = len(nodes), half if wants_half else "float32"
            name, inputs = f"{old[source]['name']}{output or ''}_amp_cast", [[places[source], output, 0]]
            nodes.append({"op": "amp_cast", "name": name, "attrs": {"dtype": dtype}, "inputs": inputs})
        return [casts[source, output], 0, 0]

    for node, wants_half in zip(old, is_half, strict=True):
        inputs = [entry(source, output, wants_half) for source, output, *_ in node["inputs"]]
        places.append(len(nodes))
        nodes.append(node | {"inputs": inputs})
    heads = [entry(source, output, False) for source, output, *_ in graph["heads"]]
    variables = [number for number, node in enumerate(nodes) if node["op"] == "null"]
    converted = {"nodes": nodes, "arg_nodes": variables, "heads": heads, "attrs": graph.get("attrs", {})}
    return symbol.load_json(json.dumps(converted))


def convert_model(sym: Any, arg_params: Any, aux_params: Any, *arguments: Any, **options: Any) -> tuple[Any, Any, Any]:
    """`convert_symbol`, and the parameters as they are."""
    return convert_symbol(sym, *arguments, **options), arg_params, aux_params


class _Autocasting(HybridBlock):
    def __init__(self, block: HybridBlock, dtype: Any) -> None:
        super().__init__(prefix="")
        self.block, self._half = block, dtypes.as_dtype(dtype)

    def forward(self, *inputs: Any, **options: Any) -> Any:
        with autocast(self._half):
            leaves, structure = trees.flatten(self.block(*inputs, **options))
        is_half = [isinstance(x, Array) and x._layout.dtype is self._half for x in leaves]
        return trees.unflatten(
            structure, [x.astype("float32") if wide else x for x, wide in zip(leaves, is_half, strict=True)]
        )


def convert_hybrid_block(block: HybridBlock, *arguments: Any, **options: Any) -> HybridBlock:
    """A hybridized block that runs a copy of `block` under `autocast(target_dtype)`, on `ctx` if that is given."""
    settings = _settings(arguments, options, "ctx", "cast_optional_params", "device")
    refuse_lists("convert_hybrid_block", **{name: settings[name] for name in _SETTINGS[1:]})
    converted = _Autocasting(copy.deepcopy(block), settings["target_dtype"])
    if (device := settings["device"] or settings["ctx"]) is not None:
        converted.reset_ctx(device)
    converted.hybridize()
    return converted
