"""`export`: names the inputs and the outputs, and hands the function to the rest of this package."""

from __future__ import annotations

import inspect
import operator
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from numbagrad import ops
from numbagrad.autograd.tape import Mode
from numbagrad.base import trees
from numbagrad.base.collector import collecting_seldom
from numbagrad.base.deferred import NeedsValue
from numbagrad.base.frames import cited, users_line
from numbagrad.base.layout import ArraySpec
from numbagrad.core.arrays import Array, alias, on_device_of
from numbagrad.core.dispatch import is_tracing
from numbagrad.gluon.block import Block
from numbagrad.io.files import PathLike
from numbagrad.onnx import files
from numbagrad.onnx.assembling import Job, assembled
from numbagrad.onnx.building import OnnxGraph, Tensor
from numbagrad.onnx.notable_sizes import integers_near
from numbagrad.onnx.programs import ExportError, Listing
from numbagrad.onnx.recording import Recorder
from numbagrad.onnx.replacements import REPLACEMENTS
from numbagrad.onnx.surveying import Sizes

NamedOutputs = Callable[..., Mapping[str, Any]]  # from the arrays of the inputs, each output by its name


class ModelInput(NamedTuple):
    name: str
    spec: ArraySpec  # of the example
    axes: Mapping[int, str]

    def shape(self, sizes: Mapping[str, Any]) -> tuple[Any, ...]:
        return tuple([sizes[self.axes[k]] if k in self.axes else size for k, size in enumerate(self.spec.shape)])


class Recorded(NamedTuple):
    listing: Listing
    outputs: list[str]  # an input that the function writes to is one of them
    frames: list[FrameType]  # of the user's functions that have called operators


def record(function: NamedOutputs, inputs: Sequence[ModelInput], sizes: Sizes) -> Recorded:
    recorder, names = Recorder(REPLACEMENTS), list[str]()

    def stand_ins() -> list[Array]:
        return [recorder.new(ArraySpec(each.shape(sizes), each.spec.dtype, each.spec.device)) for each in inputs]

    def run(*arrays: Array) -> list[Array]:
        with on_device_of(arrays):
            outputs = {name: ops.asarray(x) for name, x in function(*arrays).items()}
        outputs |= {f"{each.name}.updated": x for each, x in zip(inputs, arrays, strict=True) if x._storage.version}
        names.extend(outputs)
        return list(outputs.values())

    try:
        with Mode(False, False):
            listing = recorder.trace(lambda: recorder.listing(run, stand_ins))
    except NeedsValue as need:
        raise ExportError(f"the function cannot be exported: {need} at {cited(users_line(need))}") from None
    return Recorded(listing, names, list(recorder.frames))


@collecting_seldom()
def graph_of(function: NamedOutputs, inputs: Sequence[ModelInput]) -> OnnxGraph:
    if is_tracing():
        raise ExportError("export cannot be called while a function is being compiled")
    example: dict[str, int] = {}
    for each in inputs:
        for axis, name in each.axes.items():
            if example.setdefault(name, size := each.spec.shape[axis]) != size:
                raise ValueError(f"export: the axis {name!r} has size {example[name]}, but {size} in {each.name!r}")
    _, names, frames = record(function, inputs, example)  # first, as layers take their shapes from it
    if not names:
        raise ExportError("the function returns no array")
    taken = [each.name for each in inputs]
    for name in names:
        while name in taken:
            name += ".output"
        taken.append(name)
    tensors = [Tensor(each.name, each.spec.dtype, each.shape({name: name for name in example})) for each in inputs]
    notable = integers_near([function, *frames] if example else []).union(*(each.spec.shape for each in inputs))
    job = Job(lambda sizes: record(function, inputs, sizes).listing, tensors, example, notable)
    return assembled(job, taken[len(inputs) :])


def _children(tree: Any) -> list[tuple[Any, Any]] | None:
    """Each with its key, field or number; None for a leaf."""
    if (found := trees.split(tree)) is None:
        return None
    keys = tree if isinstance(tree, dict) else getattr(tree, "_fields", None) or getattr(found[0], "names", None)
    return list(zip(keys or range(len(found[1])), found[1], strict=True))


def _leaves(tree: Any, name: str, axes: Any = None) -> Iterator[tuple[str, Any, Any]]:
    """Each with its name and its dynamic axes. An `{axis: name}` holds for all the arrays of a tree."""
    is_for_all = axes is None or (isinstance(axes, Mapping) and all(isinstance(each, str) for each in axes.values()))
    if (children := _children(tree)) is None:
        if not is_for_all:
            raise TypeError(f"export: the dynamic axes of {name!r} must be None or like {{0: 'batch'}}, got {axes!r}")
        yield name, tree, axes or {}
        return
    keys = [key for key, _ in children]
    if is_for_all:
        axes = dict.fromkeys(keys, axes)
    elif isinstance(axes, list | tuple) and len(axes) == len(keys):
        axes = dict(zip(keys, axes, strict=True))
    elif not isinstance(axes, Mapping) or not set(axes) <= set(keys):
        raise ValueError(f"export: dynamic_axes needs an entry for each of {keys}, got {axes!r}")
    for key, child in children:
        yield from _leaves(child, f"{name}.{key}" if name else str(key), axes.get(key))


def _argument_names(function: Any, count: int) -> list[str]:
    target = getattr(function, "hybrid_forward", function.forward) if isinstance(function, Block) else function
    try:
        parameters = list(inspect.signature(target).parameters.values())
    except (TypeError, ValueError):  # of a function in C
        parameters = []
    names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD and each.name != "F"]
    numbered = (f"input{k}" for k in range(len(names), count + len(names)))
    return [*names, *(name for name in numbered if name not in names)][:count]


def _input(name: str, x: Array, axes: Mapping[Any, str]) -> ModelInput:
    if x._layout.dtype.kind == "complex":
        raise ExportError(f"{name!r} holds complex numbers, and ONNX has no arithmetic on those")
    if not all(hasattr(axis, "__index__") and -x.ndim <= axis < x.ndim and label for axis, label in axes.items()):
        raise ValueError(f"export: {name!r} has {x.ndim} axes, so its dynamic axes cannot be {axes}")
    return ModelInput(name, x._layout.spec, {operator.index(axis) % x.ndim: label for axis, label in axes.items()})


def _named_results(results: Any) -> dict[str, Any]:
    has_names = isinstance(results, dict) or hasattr(results, "_fields") or hasattr(results, "__dataclass_fields__")
    leaves = {name: x for name, x, _ in _leaves(results, "" if has_names else "output") if x is not None}
    for name, x in leaves.items():
        if not isinstance(x, Array | np.ndarray | np.generic | int | float):
            raise ExportError(f"the result {name!r} is a {type(x).__name__}, and a model can only give arrays")
    return leaves


def export(
    block_or_function: Callable[..., Any], example_arguments: Any, path: PathLike, dynamic_axes: Any = None
) -> None:
    """Write a Block or a function of arrays as an ONNX model, which runs without Python or numbagrad.

    The function is traced in inference mode, as `jit` would trace it. Parameters and other arrays that it uses are
    stored in the model. The inputs are named after its arguments, and the outputs "output", or "output.0" and so on,
    or by the keys of a dict that it returns.

    Args:
        block_or_function: What to export.
        example_arguments: A tuple with its arguments: arrays, or lists, tuples and dicts of them. Only their shapes and
            dtypes matter. Other values, such as Python's numbers, are fixed in the model.
        path: The file to write. If the weights take 2 GB or more, they go to a second file, whose name adds ".data".
        dynamic_axes: For each argument, None or an `{axis: name}` with the axes whose size may differ from the
            example's. Axes with the same name have the same size.

    Raises:
        ExportError: If an operator has no ONNX form, or the function cannot serve other sizes of a dynamic axis.
        ImportError: Without the `onnx` package.
    """
    files.onnx_package()
    if not callable(block_or_function):
        raise TypeError(f"export: expected a Block or a function, got {type(block_or_function).__name__}")
    path = os.fsdecode(path)
    arguments = tuple(example_arguments) if isinstance(example_arguments, tuple | list) else (example_arguments,)
    by_name = dict(zip(_argument_names(block_or_function, len(arguments)), arguments, strict=True))
    leaves, structure = trees.flatten(arguments)
    inputs = {
        k: _input(name, ops.asarray(x), axes)
        for k, (name, x, axes) in enumerate(_leaves(by_name, "", dynamic_axes))
        if isinstance(x, Array | np.ndarray | np.generic)
    }

    def function(*arrays: Array) -> dict[str, Any]:
        given = list(leaves)
        for k, x in zip(inputs, arrays, strict=True):
            given[k] = alias(x, type(leaves[k])) if isinstance(leaves[k], Array) else x
        return _named_results(block_or_function(*trees.unflatten(structure, given)))

    graph = graph_of(function, list(inputs.values()))
    block = getattr(block_or_function, "__self__", block_or_function)
    parameters = block.collect_params() if isinstance(block, Block) else {}
    arrays = {name: x for name, each in parameters.items() for x in each._arrays.values()}
    files.write(graph, getattr(block_or_function, "__name__", type(block_or_function).__name__), arrays, path)
