"""An executor for each context, and the division of batches between them."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

from numbagrad import ops
from numbagrad.core.arrays import Array
from numbagrad.mxnet.base import MXNetError
from numbagrad.mxnet.context import Context
from numbagrad.mxnet.dialects import ND, plain
from numbagrad.mxnet.io import DataDesc
from numbagrad.mxnet.kvstore import copy_into, sum_over_devices

__all__ = ["DataParallelExecutorGroup"]

_SHAPES_KEPT = 8  # executors for so many shapes, as training and validation often take turns


def described(shapes: Sequence[Any] | None) -> list[DataDesc]:
    """Of descriptions, or pairs of a name and a shape."""
    given = [each if isinstance(each, DataDesc) else DataDesc(*each) for each in shapes or ()]
    if arrays := [each.name for each in given if isinstance(each.shape, Array)]:
        raise TypeError(f"the shape of {arrays[0]!r} must be a tuple of integers, not an array")
    return [with_shape(each, tuple(map(operator.index, each.shape))) for each in given]


def with_shape(desc: DataDesc, shape: tuple[int, ...]) -> DataDesc:
    return DataDesc(desc.name, shape, desc.dtype, desc.layout)


def _batch_axis(desc: DataDesc) -> int:
    return DataDesc.get_batch_axis(desc.layout) if desc.shape else -1


def _slices(size: int, workload: Sequence[float]) -> list[slice]:
    shares = [round(share * size / sum(workload)) for share in workload[:-1]]
    bounds = list(itertools.pairwise([0, *itertools.accumulate(shares), size]))
    if any(start >= stop for start, stop in bounds):
        raise ValueError(f"a batch of {size} is too small for {len(workload)} contexts with the workload {workload}")
    return [slice(*each) for each in bounds]


def _part(x: Any, axis: int, rows: slice) -> Any:
    return x if axis < 0 else x[(*[slice(None)] * axis, rows)]


def _merged(parts: Sequence[Any], axis: int) -> Any:
    if len(parts) == 1 or axis < 0:
        return parts[0]
    return ND.wrap(ops.concat([ops.asarray(x, device=plain(parts[0]).device) for x in parts], axis=axis))


def _placements(group2ctxs: Any, count: int) -> list[Any]:
    """For each context, that of each `ctx_group`."""
    if not isinstance(group2ctxs, Mapping):
        placements = list(group2ctxs or [None] * count)
        if len(placements) != count:
            raise ValueError(f"group2ctxs needs a dict for each of the {count} contexts")
        return placements
    lists = {group: [each] if isinstance(each, Context) else list(each) for group, each in group2ctxs.items()}
    if any(len(each) not in (1, count) for each in lists.values()):
        raise ValueError(f"group2ctxs needs 1 or {count} contexts for each group")
    return [{group: each[k % len(each)] for group, each in lists.items()} for k in range(count)]


class DataParallelExecutorGroup:
    """Lists such as `param_arrays` have, for each name, an array for each context."""

    def __init__(
        self,
        symbol: Any,
        contexts: Sequence[Any],
        workload: Sequence[float],
        data_shapes: Sequence[Any],
        label_shapes: Sequence[Any] | None,
        param_names: Sequence[str],
        for_training: bool,
        inputs_need_grad: bool,
        shared_group: DataParallelExecutorGroup | None = None,
        logger: Any = None,
        fixed_param_names: Sequence[str] | None = None,
        grad_req: Any = "write",
        state_names: Sequence[str] | None = None,
        group2ctxs: Any = None,
        param_shapes: Mapping[str, tuple[int, ...]] | None = None,
    ) -> None:
        """`param_shapes` are for graphs from which they do not follow."""
        self.symbol, self.contexts, self.workload = symbol, contexts, workload
        self.for_training, self.inputs_need_grad = for_training, inputs_need_grad
        self.arg_names, self.aux_names = symbol.list_arguments(), symbol.list_auxiliary_states()
        self.param_names, self.state_names = list(param_names), list(state_names or ())
        self.output_names, self.group2ctxs = symbol.list_outputs(), _placements(group2ctxs, len(contexts))
        layouts = [symbol[number].attr("__layout__") for number in range(len(self.output_names))]
        self.output_layouts = list(map(DataDesc.get_batch_axis, layouts))
        self._typed = {name for name, attrs in symbol.attr_dict().items() if attrs.get("__dtype__", "-1") != "-1"}
        wanted = {*self.param_names} - {*(fixed_param_names or ())}
        wanted |= {name for name, _ in data_shapes if inputs_need_grad}
        self.grad_req = self._requests(grad_req if for_training else "null", wanted)
        self._monitors: list[Any] = []
        self._by_shapes: dict[Any, list[Any]] = {}
        self.execs: list[Any] = [] if shared_group is None else shared_group.execs
        self._param_shapes: Mapping[str, Any] = shared_group._param_shapes if shared_group else param_shapes or {}
        self._bind(described(data_shapes), described(label_shapes))
        held = zip(self.param_names + self.aux_names, self.param_arrays + self.aux_arrays, strict=True)
        self._param_shapes = {name: copies[0].shape for name, copies in held}

    def _requests(self, grad_req: Any, wanted: set[str]) -> dict[str, str]:
        if isinstance(grad_req, list | tuple):
            return dict(zip(self.arg_names, grad_req, strict=True))
        usual, special = ("write", grad_req) if isinstance(grad_req, Mapping) else (grad_req, {})
        return {name: special.get(name, usual if name in wanted else "null") for name in self.arg_names}

    # Binding

    def _bind(self, data: list[DataDesc], labels: list[DataDesc]) -> None:
        inputs = [each for each in data + labels if each.name in self.arg_names]
        sizes = {each.name: each.shape[axis] for each in inputs if (axis := _batch_axis(each)) >= 0}
        batch_size = next(iter(sizes.values()), len(self.contexts))
        if len(self.contexts) > 1 and len(set(sizes.values())) > 1:
            raise ValueError(f"to be divided between contexts, all inputs need one batch size; got {sizes}")
        slices = _slices(batch_size, self.workload) if len(self.contexts) > 1 else [slice(0, batch_size)]
        key = tuple([(*each, each.dtype, each.layout) for each in inputs])
        execs = self._by_shapes.pop(key, None) or [self._executor(k, inputs, rows) for k, rows in enumerate(slices)]
        self._by_shapes = dict([*self._by_shapes.items(), (key, execs)][-_SHAPES_KEPT:])
        self.execs, self.slices, self.batch_size = execs, slices, batch_size
        self.data_shapes, self.label_shapes = data, labels or None
        self.data_names, self.label_names = [each.name for each in data], [each.name for each in labels]
        self.param_arrays, self.state_arrays = (
            self._arrays("arg", self.param_names),
            self._arrays("arg", self.state_names),
        )
        self.grad_arrays, self.aux_arrays = self._arrays("grad", self.param_names), self._arrays("aux", self.aux_names)
        self.input_grad_arrays = self._arrays("grad", self.data_names) if self.inputs_need_grad else None

    def _executor(self, number: int, inputs: Sequence[DataDesc], rows: slice) -> Any:
        shapes = {
            name: self._param_shapes[name] for name in self._param_shapes.keys() & {*self.param_names, *self.aux_names}
        }
        for each in inputs:
            axis = _batch_axis(each) if len(self.contexts) > 1 else -1
            shapes[each.name] = tuple([rows.stop - rows.start if k == axis else n for k, n in enumerate(each.shape)])
        bind = functools.partial(
            self.symbol.simple_bind,
            self.contexts[number],
            grad_req=self.grad_req,
            type_dict={each.name: each.dtype for each in inputs if each.name not in self._typed},
            group2ctx=self.group2ctxs[number],
            shared_arg_names=self.param_names,
            shared_exec=self.execs[number] if self.execs else None,
        )
        try:
            executor = bind(**shapes)
        except MXNetError:  # a label that is not fed, and whose shape does not follow, has a number for each sample
            if not (unfed := {*self.arg_names} - {*shapes, *self.param_names, *self.state_names}):
                raise
            executor = bind(**shapes, **dict.fromkeys(unfed, (rows.stop - rows.start,)))
        for monitor in self._monitors:
            executor.set_monitor_callback(monitor.stat_helper, monitor.monitor_all)
        return executor

    def _arrays(self, kind: str, names: Sequence[str]) -> list[list[Any]]:
        by_name = [getattr(executor, f"{kind}_dict") for executor in self.execs]
        return [[arrays.get(name) for arrays in by_name] for name in names]

    def reshape(self, data_shapes: Sequence[Any], label_shapes: Sequence[Any] | None) -> None:
        """The parameters and their gradients stay the same arrays."""
        before = self.execs
        self._bind(described(data_shapes), described(label_shapes))
        self.take_over(before)

    def take_over(self, executors: Sequence[Any]) -> None:
        """Go on from their states, where the shapes agree, and let go of what they kept for a backward pass."""
        for old, new in zip(executors, self.execs, strict=True) if executors is not self.execs else ():
            old._recorded = None
            for name in self.state_names:
                if old.arg_dict[name].shape == new.arg_dict[name].shape:
                    copy_into(new.arg_dict[name], old.arg_dict[name])

    def install_monitor(self, mon: Any) -> None:
        if mon not in self._monitors:
            self._monitors.append(mon)
            self._by_shapes.clear()
            for executor in self.execs:
                mon.install(executor)

    # Parameters and states

    def set_params(self, arg_params: Any, aux_params: Any, allow_extra: bool = False) -> None:
        for executor in self.execs:
            executor.copy_params_from(arg_params, aux_params, allow_extra)

    def get_params(self, arg_params: Any, aux_params: Any) -> None:
        """Write the mean over the contexts into these arrays."""
        kinds = (arg_params, self.param_names, self.param_arrays), (aux_params, self.aux_names, self.aux_arrays)
        for targets, names, arrays in kinds:
            for name, copies in zip(names, arrays, strict=True):
                copy_into(targets[name], copies[0] if len(copies) == 1 else sum_over_devices(copies) / len(copies))

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        return [_merged(each, 0) for each in self.state_arrays] if merge_multi_context else self.state_arrays

    def set_states(self, states: Any = None, value: float | None = None) -> None:
        if (states is None) == (value is None):
            raise ValueError("set_states takes either states or a value")
        for number, targets in enumerate(self.state_arrays):
            if states is None:
                for target in targets:
                    target[:] = value
            else:
                self._load(targets, states[number], 0)

    # Steps

    def _divided(self, source: Any, axis: int, slices: Sequence[slice] | None = None) -> Sequence[Any]:
        """A list has been divided already."""
        if isinstance(source, list | tuple):
            return source
        return [source] if len(self.execs) == 1 else [_part(source, axis, rows) for rows in slices or self.slices]

    def _load(self, targets: Sequence[Array], source: Any, axis: int) -> None:
        for target, part in zip(targets, self._divided(source, axis), strict=True):
            copy_into(target, part)

    def _feed(self, data_batch: Any) -> None:
        """A batch, or a list with one for each context."""
        for field, descriptions in ("data", self.data_shapes), ("label", self.label_shapes or ()):
            for desc, source in zip(descriptions, arrays_of(data_batch, field), strict=False):
                if desc.name in self.grad_req:
                    self._load([each.arg_dict[desc.name] for each in self.execs], source, _batch_axis(desc))

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        self._feed(data_batch)
        for executor in self.execs:
            executor.forward(is_train=self.for_training if is_train is None else is_train)

    def forward_backward(self, data_batch: Any) -> None:
        self._feed(data_batch)
        for executor in self.execs:
            executor._forward_backward()

    def backward(self, out_grads: Any = None) -> None:
        parts, gradients = [], [out_grads] if isinstance(out_grads, Array) else out_grads or ()
        for number, (gradient, axis) in enumerate(zip(gradients, self.output_layouts, strict=False)):
            ends = itertools.accumulate(each.outputs[number].shape[axis] for each in self.execs)
            parts.append(self._divided(gradient, axis, [slice(*each) for each in itertools.pairwise([0, *ends])]))
        for k, (executor, context) in enumerate(zip(self.execs, self.contexts, strict=True)):
            executor.backward([each[k].as_in_context(context) for each in parts] or None)

    def get_outputs(self, merge_multi_context: bool = True, begin: int = 0, end: int | None = None) -> list[Any]:
        outputs = [list(each) for each in zip(*[executor.outputs for executor in self.execs], strict=True)]
        return (list(map(_merged, outputs, self.output_layouts)) if merge_multi_context else outputs)[begin:end]

    def get_output_shapes(self) -> list[tuple[str, tuple[int, ...]]]:
        return [(name, x.shape) for name, x in zip(self.output_names, self.get_outputs(), strict=True)]

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        if self.input_grad_arrays is None:
            raise MXNetError("get_input_grads: the module was bound without inputs_need_grad=True")
        if not merge_multi_context:
            return self.input_grad_arrays
        return list(map(_merged, self.input_grad_arrays, map(_batch_axis, self.data_shapes)))

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False, names: Sequence[str] = ()) -> None:
        """Each context's part counts as a batch. `names` are those of the labels if they were not bound."""
        descriptions = self.label_shapes or ()
        if not pre_sliced:
            axes = itertools.chain(map(_batch_axis, descriptions), itertools.repeat(0))
            labels = list(zip(*map(self._divided, labels or (), axes), strict=True)) or [()] * len(self.execs)
        for executor, own in zip(self.execs, labels, strict=True):
            keys = self.label_names or itertools.chain(names, itertools.count())
            outputs = dict(zip(self.output_names, executor.outputs, strict=True))
            eval_metric.update_dict(dict(zip(keys, own, strict=False)), outputs)


def arrays_of(batch: Any, field: str) -> Sequence[Any]:
    """Its "data" or its "label". For a list of batches, each array is a tuple of the batches'."""
    if isinstance(batch, list):
        return list(zip(*[arrays_of(each, field) for each in batch], strict=True))
    return getattr(batch, field, None) or ()


def shape_of(source: Any, desc: DataDesc) -> tuple[int, ...]:
    """That of one of `arrays_of`, as a whole."""
    if not isinstance(source, tuple):
        return tuple(source.shape)
    axis = _batch_axis(desc)
    return tuple([sum(x.shape[k] for x in source) if k == axis else n for k, n in enumerate(source[0].shape)])
