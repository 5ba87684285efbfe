"""Writes a graph as an ONNX file. Only this module uses the `onnx` package."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from types import ModuleType
from typing import Any

from numbagrad.base.dtypes import DType, as_dtype
from numbagrad.core.arrays import Array, identity
from numbagrad.io.files import replacing
from numbagrad.io.raw import bytes_of
from numbagrad.onnx.building import IR_VERSION, OPSET, OnnxGraph, Tensor
from numbagrad.ops.interchange import on_host

_LARGEST_FILE = 2**31 - 2**26  # bytes of weights: Protocol Buffers end at 2 GiB
_LEAST_EXTERNAL = 1024  # bytes. Shape inference must find sizes and axes in the model itself
_ALIGNMENT = 4096  # so that runtimes can map external data


def onnx_package() -> ModuleType:
    try:
        import onnx
    except ImportError as error:
        raise ImportError("ONNX export needs the onnx package: pip install onnx") from error
    return onnx


def _graphs(graph: OnnxGraph) -> Iterator[OnnxGraph]:
    yield graph
    for node in graph.nodes:
        for value in node.attributes.values():
            if isinstance(value, OnnxGraph):
                yield from _graphs(value)


def _with_weights_named(model: OnnxGraph, parameters: Mapping[str, Array]) -> None:
    """Each captured array that is used stays once, under its name among the `parameters` if it has one."""
    graphs = list(_graphs(model))
    used = {name for graph in graphs for node in graph.nodes for name in node.inputs}
    taken = {*used, *(x.name for x in (*model.inputs, *model.outputs))}
    names = {identity(x): name for name, x in reversed(list(parameters.items())) if name not in taken}
    renamed = {old: names.setdefault(identity(x), old) for old, x in model.initializers.items() if isinstance(x, Array)}
    for graph in graphs:
        graph.initializers = {renamed.get(name, name): x for name, x in graph.initializers.items() if name in used}
        for node in graph.nodes:
            node.inputs[:] = [renamed.get(name, name) for name in node.inputs]


class _Encoder:
    def __init__(self, data: Any, location: str) -> None:
        """Large initializers go to the open file `data`, if there is one, which the model finds at `location`."""
        self._onnx, self._data, self._location = onnx_package(), data, location

    def _type(self, dtype: DType) -> int:
        name = {"float32": "FLOAT", "float64": "DOUBLE"}.get(dtype.name, dtype.name.upper())
        return getattr(self._onnx.TensorProto, name)

    def _declaration(self, x: Tensor) -> Any:
        shape = None if x.shape is None else [size if isinstance(size, int | str) else None for size in x.shape]
        return self._onnx.helper.make_tensor_value_info(x.name, self._type(x.dtype), shape)

    def _fill(self, proto: Any, name: str, x: Any) -> None:
        values = on_host(x) if isinstance(x, Array) else x
        proto.name, proto.data_type = name, self._type(as_dtype(values.dtype))
        proto.dims.extend(values.shape)
        if self._data is None or values.nbytes < _LEAST_EXTERNAL:
            proto.raw_data = values.tobytes()
            return
        self._data.write(bytes(-self._data.tell() % _ALIGNMENT))
        proto.data_location = self._onnx.TensorProto.EXTERNAL
        for key, value in (("location", self._location), ("offset", self._data.tell()), ("length", values.nbytes)):
            proto.external_data.add(key=key, value=str(value))
        self._data.write(bytes_of(values))

    def _attribute(self, value: Any) -> Any:
        if isinstance(value, OnnxGraph):
            return self.encode(value, self._onnx.GraphProto(name="body"))
        return self._type(value) if isinstance(value, DType) else value

    def encode(self, graph: OnnxGraph, proto: Any) -> Any:
        proto.input.extend(map(self._declaration, graph.inputs))
        proto.output.extend(map(self._declaration, graph.outputs))
        for kind, inputs, outputs, attributes in graph.nodes:
            settings = {name: self._attribute(value) for name, value in attributes.items()}
            proto.node.append(self._onnx.helper.make_node(kind, inputs, outputs, outputs[0], **settings))
        for name, x in graph.initializers.items():
            self._fill(proto.initializer.add(), name, x)
        return proto


def write(graph: OnnxGraph, name: str, parameters: Mapping[str, Array], path: str, infers_shapes: bool = False) -> None:
    """Whatever was at `path` stays there if this fails."""
    onnx = onnx_package()
    _with_weights_named(graph, parameters)
    version = sys.modules["numbagrad"].__version__
    model = onnx.ModelProto(ir_version=IR_VERSION, producer_name="numbagrad", producer_version=version)
    model.opset_import.add(domain="", version=OPSET)
    model.graph.name = name
    with ExitStack() as files:
        file, data = files.enter_context(open(files.enter_context(replacing(path)), "wb")), None
        if sum(x.nbytes for x in graph.initializers.values()) > _LARGEST_FILE:
            data = files.enter_context(open(files.enter_context(replacing(f"{path}.data")), "wb"))
        _Encoder(data, f"{os.path.basename(path)}.data").encode(graph, model.graph)
        file.write((onnx.shape_inference.infer_shapes(model) if infers_shapes else model).SerializeToString())
        file.flush()  # so that a full disk is found before the data replaces an older model's
