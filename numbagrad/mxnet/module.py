"""`mxnet.mod.Module`, for inference: bind, set the parameters, run forward."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from numbagrad import ops
from numbagrad.autograd.tape import Mode
from numbagrad.base.layout import as_device
from numbagrad.core.arrays import Array
from numbagrad.io.files import PathLike
from numbagrad.mxnet import metric, model
from numbagrad.mxnet.base import not_supported
from numbagrad.mxnet.dialects import ND
from numbagrad.mxnet.gluon.symbol_block import SymbolBlock
from numbagrad.mxnet.io import DataBatch, DataDesc
from numbagrad.mxnet.symbol import symbol as graph
from numbagrad.mxnet.unsupported import MODULES, absent

__all__ = ["Module"]

BaseModule, BucketingModule, SequentialModule = (
    absent(f"{n}Module", MODULES) for n in ("Base", "Bucketing", "Sequential")
)


class Module:
    """Of several contexts it uses the first. Any shapes that the graph accepts may follow those of `bind`."""

    def __init__(
        self,
        symbol: graph.Symbol,
        data_names: Sequence[str] = ("data",),
        label_names: Sequence[str] | None = ("softmax_label",),
        logger: Any = None,
        context: Any = None,
        **for_training: Any,
    ) -> None:
        self.symbol, self.data_names, self.label_names = symbol, list(data_names), list(label_names or ())
        if unknown := [name for name in self.data_names if name not in symbol.list_inputs()]:
            raise ValueError(f"the graph has no input {unknown[0]!r}; it starts with {symbol.list_inputs()[:3]}")
        self._device = as_device(context[0] if isinstance(context, list | tuple) else context)
        # Output layers take a label that their forward pass never reads.
        losses = [node for node in symbol._nodes() if node.op.endswith("Output") or node.op == "Softmax"]
        self._labels = [entry.node.name for node in losses for entry in node.inputs[1:] if entry.node.is_variable]
        self._labels = [name for name in symbol.list_inputs() if name in (*self._labels, *self.label_names)]
        self._block = SymbolBlock(symbol, [graph.var(name) for name in (*self.data_names, *self._labels)])
        self._block.hybridize()
        self.binded = self.params_initialized = False
        self.output_names = symbol.list_outputs()
        self._outputs: list[Any] | None = None

    @staticmethod
    def load(prefix: PathLike, epoch: int, load_optimizer_states: bool = False, **options: Any) -> Module:
        symbol, arguments, states = model.load_checkpoint(prefix, epoch)
        module = Module(symbol, **options)
        module.set_params(arguments, states, allow_extra=True)
        return module

    def bind(self, data_shapes: Sequence[Any], label_shapes: Any = None, for_training: bool = True, **_: Any) -> None:
        self.data_shapes = [each if isinstance(each, DataDesc) else DataDesc(*each) for each in data_shapes]
        if sorted(each.name for each in self.data_shapes) != sorted(self.data_names):
            raise ValueError(f"bind: the shapes are of {self.data_shapes}, but the data is {self.data_names}")
        self.label_shapes = self._label_shapes = label_shapes
        self.binded = True

    reshape = bind

    def set_params(
        self,
        arg_params: Mapping[str, Array] | None,
        aux_params: Mapping[str, Array] | None,
        allow_missing: bool = False,
        force_init: bool = True,
        allow_extra: bool = False,
    ) -> None:
        """Extra ones are ignored, as a graph is often cut. With `allow_missing`, using a missing one is the error."""
        if force_init or not self.params_initialized:
            given = {**(arg_params or {}), **(aux_params or {})}
            self._block.load_dict(given, self._device, allow_missing, True, True, "saved")
            self.params_initialized = True

    def init_params(
        self, initializer: Any = None, arg_params: Any = None, aux_params: Any = None, **options: Any
    ) -> None:
        if arg_params is None and not self.params_initialized:
            raise not_supported(MODULES)
        self.set_params(arg_params, aux_params, **{"force_init": False, **options})

    def get_params(self) -> tuple[dict[str, Any], dict[str, Any]]:
        arrays = {name: ND.wrap(ops.stop_gradient(each._on(None))) for name, each in self._block._by_path().items()}
        states = {name: arrays.pop(name) for name in self.symbol.list_auxiliary_states()}
        return arrays, states

    def save_checkpoint(self, prefix: PathLike, epoch: int) -> None:
        model.save_checkpoint(prefix, epoch, self.symbol, *self.get_params())

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        """Always in prediction mode, unless `is_train` is True."""
        if not (self.binded and self.params_initialized):
            raise RuntimeError("forward: call bind and set_params first")
        dtypes = {each.name: each.dtype for each in self.data_shapes}
        pairs = zip(self.data_names, data_batch.data, strict=True)
        inputs = [ops.asarray(x, dtypes[name], self._device) for name, x in pairs]
        given = dict(zip(self.label_names, getattr(data_batch, "label", None) or (), strict=False))
        inputs += [ops.asarray(given.get(name, [0.0] * len(inputs[0])), device=self._device) for name in self._labels]
        with Mode(False, bool(is_train)):
            outputs = self._block(*ND.wrap(inputs))
        self._outputs = outputs if isinstance(outputs, list) else [outputs]

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        if self._outputs is None:
            raise RuntimeError("get_outputs: call forward first")
        return self._outputs if merge_multi_context else [[x] for x in self._outputs]

    def iter_predict(self, eval_data: Any, num_batch: int | None = None, reset: bool = True) -> Iterator[Any]:
        """Each batch's outputs without its padding, its number, and the batch."""
        if reset:
            eval_data.reset()
        for number, batch in enumerate(eval_data):
            if number == num_batch:
                return
            self.forward(batch)
            yield [x[: len(x) - (batch.pad or 0)] for x in self.get_outputs()], number, batch

    def predict(
        self,
        eval_data: Any,
        num_batch: int | None = None,
        merge_batches: bool = True,
        reset: bool = True,
        always_output_list: bool = False,
    ) -> Any:
        if hasattr(eval_data, "shape"):
            self.forward(DataBatch([eval_data]))
            return self.get_outputs()[0]
        batches = [outputs for outputs, _, _ in self.iter_predict(eval_data, num_batch, reset)]
        if not merge_batches:
            return batches
        merged = [ND.wrap(ops.concat(parts)) for parts in zip(*batches, strict=True)]
        return merged[0] if len(merged) == 1 and not always_output_list else merged

    def score(self, eval_data: Any, eval_metric: Any, num_batch: int | None = None, reset: bool = True) -> Any:
        measure = metric.create(eval_metric)
        measure.reset()
        for outputs, _, batch in self.iter_predict(eval_data, num_batch, reset):
            measure.update([label[: len(outputs[0])] for label in batch.label], outputs)
        return measure.get_name_value()

    def fit(self, *_: Any, **__: Any) -> None:
        raise not_supported(f"{MODULES}; fine-tune the graph as a SymbolBlock")

    backward = update = init_optimizer = forward_backward = fit
