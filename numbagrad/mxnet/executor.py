"""`mxnet.executor`: a graph that is bound to arrays, and compiled."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from numbagrad import autograd, ops, random
from numbagrad.autograd.imperative import grad_buffer
from numbagrad.autograd.nodes import ancestry
from numbagrad.autograd.tape import Mode
from numbagrad.base.layout import as_device
from numbagrad.base.modes import Switch
from numbagrad.core.arrays import Array, with_node
from numbagrad.mxnet.autograd import mark_variables
from numbagrad.mxnet.base import as_mxnet_error
from numbagrad.mxnet.binding import Requests, complete_shapes, dialect_of, in_order, listed_requests, view_over
from numbagrad.mxnet.dialects import ND, plain
from numbagrad.mxnet.ndarray.custom import keeping_instances
from numbagrad.mxnet.shape_rules import is_complete
from numbagrad.mxnet.symbol.graph import Graph, SymbolNode
from numbagrad.mxnet.symbol.inference import ShapeInference, key_of
from numbagrad.mxnet.symbol.running import Runner
from numbagrad.transforms.jit import Jitted

__all__ = ["Executor"]


def _with_inner_losses(graph: Graph) -> Graph:
    """A loss gives its gradient even from behind `BlockGrad` or `argmax`, where the tape would not find it."""
    nodes = [node for node in graph._nodes() if node.record is not None and node.record.makes_gradient]
    inner = [entry for node in nodes for entry in node.outputs if entry not in graph._heads]
    return Graph([*graph._heads, *inner], graph._attrs)


def _backpropagate(results: Sequence[Array], given: Sequence[Any], written: Sequence[Array], **options: bool) -> None:
    """`given` has a gradient or None for each output, and the inner losses after those get zeros.

    So do the variables in `written` that no result depends on.
    """
    gradients = [*given, *map(ops.zeros_like, results[len(given) :])]
    heads = [(x, gradient) for x, gradient in zip(results, gradients, strict=True) if x._node is not None]
    reached = set(ancestry([x._node for x, _ in heads if x._node is not None]))
    try:
        autograd.backward([x for x, _ in heads], [gradient for _, gradient in heads], **options)
    except Exception as error:
        raise as_mxnet_error(error) from error.__cause__
    for x in written:
        if x._node not in reached:
            ops.assign(grad_buffer(x), 0)


class Executor:
    """`forward` reads `arg_arrays` and writes `outputs`, and `backward` writes `grad_arrays`, all in place.

    The first pass of prediction and of training runs an operator at a time, and later ones are compiled.
    """

    def __init__(
        self,
        symbol: Graph,
        ctx: Any,
        args: Any,
        args_grad: Any = None,
        grad_req: Requests = "write",
        aux_states: Any = None,
        group2ctx: Any = None,
        shared_exec: Executor | None = None,
    ) -> None:
        """Everything runs in `ctx`, whatever `group2ctx` says. Temporaries come from the one pool."""
        self._symbol, self._ctx, self._device, self._wrap = symbol, ctx, as_device(ctx), dialect_of(symbol).wrap
        arguments, states = symbol.list_arguments(), symbol.list_auxiliary_states()
        self.arg_arrays = in_order(args, arguments, "args")
        self.grad_arrays = in_order({} if args_grad is None else args_grad, arguments, "args_grad", may_lack=True)
        self.aux_arrays = in_order([] if aux_states is None else aux_states, states, "aux_states")
        self.arg_dict = dict(zip(arguments, self.arg_arrays, strict=True))
        self.grad_dict = dict(zip(arguments, self.grad_arrays, strict=True))
        self.aux_dict = dict(zip(states, self.aux_arrays, strict=True))
        self._requests = dict(zip(arguments, listed_requests(grad_req, arguments), strict=True))
        # Handles of our own, so that the caller's arrays keep their gradients and histories.
        self._variables = {name: with_node(x, None) for name, x in (self.arg_dict | self.aux_dict).items()}
        self._learned = [
            k for k, request in self._requests.items() if request != "null" and self.grad_dict[k] is not None
        ]
        for name in self._learned:
            mark_variables(self._variables[name], with_node(self.grad_dict[name], None), self._requests[name])
        runner, count = Runner(_with_inner_losses(symbol) if self._learned else symbol), len(symbol._heads)
        shapes = {name: x.shape for name, x in self._variables.items()}
        self._inference = ShapeInference(symbol, shapes, {k: x._layout.dtype for k, x in self._variables.items()})
        names, device, custom_ops = list(self._variables), self._device, dict[Any, Any]()

        def run(*arrays: Array, **options: Any) -> Any:
            here = ND.wrap([ops.asarray(x, device=device) for x in arrays])
            with Switch(device=device), keeping_instances(custom_ops):
                return plain(runner(dict(zip(names, here, strict=True)), **options))

        variables = list(self._variables.values())
        written = self._written = [self._variables[k] for k in self._learned if self._requests[k] == "write"]

        def both_passes() -> list[Array]:
            with Mode(True, True):
                results = run(*variables)
            _backpropagate(results, [None] * count, written)
            return [ops.stop_gradient(x) for x in results[:count]]

        self._run, self._compiled = run, Jitted(run, name="the executor")
        self._compiled_passes = Jitted(both_passes, name="the executor")
        self._modes_run: set[bool] = set()  # many run only once in each, and tracing takes longer than a pass
        self._was_training = False  # in the last pass
        gammas = [n.inputs[1].node for n in symbol._nodes() if not n.is_variable and n.attributes.get("fix_gamma")]
        self._fixed_gammas = [with_node(self._variables[node.name], None) for node in gammas if node.is_variable]
        self._outputs: list[Any] = [None] * count
        self._recorded: list[Array] | None = None  # the outputs of the last pass, if it kept what backward needs
        self._random_state = random.get_state()  # at the start of the last pass
        self._monitor: tuple[Callable[..., Any], bool] | None = None

    @property
    def outputs(self) -> list[Any]:
        """Each pass writes into the same arrays. Before the first they are zeros."""
        for number, head in enumerate(self._symbol._heads):
            if self._outputs[number] is None:
                shape, dtype = self._inference.of(head), self._inference.dtypes.get(key_of(head))
                sizes = shape if shape is not None and is_complete(shape) else (0,)  # then it depends on the data
                self._outputs[number] = self._wrap(ops.zeros(sizes, dtype, device=self._device))
        return list(self._outputs)

    @property
    def output_dict(self) -> dict[str, Any]:
        return dict(zip(self._symbol.list_outputs(), self.outputs, strict=True))

    def forward(self, is_train: bool = False, **arrays: Any) -> list[Any]:
        """`arrays` are first copied into the arguments of their names."""
        for name, x in arrays.items():
            if name not in self.arg_dict:
                raise TypeError(f"forward: there is no argument {name!r}; they are {list(self.arg_dict)}")
            self._copy_into(name, x)
        self._begin(bool(is_train))
        is_recorded = bool(is_train and self._learned)
        with Mode(is_recorded, bool(is_train)):
            values = self._variables.values()
            results = self._run(*values, watcher=self._report) if self._monitor else self._pass(*values)
        self._recorded = results if is_recorded else None
        return self._keep(results)

    def _pass(self, *arrays: Array) -> Any:
        is_first = self._was_training not in self._modes_run
        self._modes_run.add(self._was_training)
        return (self._run if is_first else self._compiled)(*arrays)

    def _forward_backward(self) -> None:
        """Both passes of training as one compiled call, which needs less Python, and keeps nothing in between."""
        if self._monitor or not self._learned:
            self.forward(True)
            return self.backward()
        self._begin(True)
        with Mode(False, True):
            self._keep(self._compiled_passes())

    def _begin(self, is_train: bool) -> None:
        self._recorded, self._random_state, self._was_training = None, random.get_state(), is_train
        for gamma in self._fixed_gammas if is_train else ():  # as in MXNet, or weight decay would wear them down
            with Mode(False, None):
                ops.assign(gamma, 1)

    def _keep(self, results: Sequence[Array]) -> list[Any]:
        with Mode(False, None):
            for number, (held, x) in enumerate(zip(self._outputs, results, strict=False)):
                if held is not None and held._layout.spec is x._layout.spec:
                    ops.assign(with_node(held, None), with_node(x, None))
                else:
                    self._outputs[number] = self._wrap(ops.copy(with_node(x, None)))
        return list(self._outputs)

    def backward(self, out_grads: Any = None, is_train: bool = True) -> None:
        """An output without a gradient gets ones, which the output operators ignore. Surplus gradients are dropped."""
        if isinstance(out_grads, Mapping):
            out_grads = [out_grads[name] for name in self._symbol.list_outputs()]
        given = [] if out_grads is None else [out_grads] if isinstance(out_grads, Array) else list(out_grads)
        if not self._learned:
            return
        if self._recorded is None:
            self._recorded = self._repeated()
        given = [*given, *[None] * len(self._outputs)][: len(self._outputs)]
        _backpropagate(self._recorded, plain(given), self._written, retain_graph=True, train_mode=is_train)

    def _repeated(self) -> list[Array]:
        """The last pass again, if it kept nothing: with the same random numbers, and over copies of the states."""
        state = random.get_state()
        random.set_state(self._random_state)
        arrays = [ops.copy(x) if name in self.aux_dict else x for name, x in self._variables.items()]
        try:
            with Mode(True, self._was_training):
                return self._pass(*arrays)
        finally:
            random.set_state(state)

    def _copy_into(self, name: str, values: Any) -> None:
        held = self._variables[name]
        if tuple(values.shape) != held.shape:
            raise as_mxnet_error(ValueError(f"{name!r} is bound with shape {held.shape}, got {values.shape}"))
        with Mode(False, None):
            ops.assign(with_node(held, None), ops.asarray(plain(values), held.dtype, held.device))

    def copy_params_from(
        self,
        arg_params: Mapping[str, Any],
        aux_params: Mapping[str, Any] | None = None,
        allow_extra_params: bool = False,
    ) -> None:
        for given, held in ((arg_params, self.arg_dict), (aux_params or {}, self.aux_dict)):
            if (extra := [name for name in given if name not in held]) and not allow_extra_params:
                raise ValueError(f"copy_params_from: {extra[0]!r} is not among {list(held)}")
            for name in given.keys() & held.keys():
                self._copy_into(name, given[name])

    def reshape(self, partial_shaping: bool = False, allow_up_sizing: bool = False, **shapes: Any) -> Executor:
        """An executor for other shapes, over the same memory wherever that is large enough."""
        inference = complete_shapes(self._symbol, shapes, self._inference.dtypes)

        def resized(name: str, x: Array | None) -> Any:
            shape: Any = inference.shapes[name]
            if x is not None and shape != x.shape and name not in shapes and not partial_shaping:
                raise as_mxnet_error(ValueError(f"reshape: {name!r} would change too; pass partial_shaping=True"))
            if x is not None and x.size < math.prod(shape):
                if not allow_up_sizing:
                    raise as_mxnet_error(ValueError(f"reshape: {name!r} would grow; pass allow_up_sizing=True"))
                return self._wrap(ops.zeros(shape, x.dtype, device=self._device))
            return self._wrap(view_over(x, shape))

        args, grads, states = (
            {k: resized(k, x) for k, x in d.items()} for d in (self.arg_dict, self.grad_dict, self.aux_dict)
        )
        other = Executor(self._symbol, self._ctx, args, grads, self._requests, states)
        other._monitor = self._monitor
        for number, (old, new) in enumerate(zip(self.outputs, other.outputs, strict=True)):
            if (shared := view_over(old, new.shape)) is not None:
                other._outputs[number] = self._wrap(shared)
        return other

    def set_monitor_callback(self, callback: Callable[[bytes, Any], Any], monitor_all: bool = False) -> None:
        """Call `callback(name, array)` with each operator's outputs, or its inputs too. Nothing is compiled then."""
        self._monitor = callback, monitor_all

    def _report(self, node: SymbolNode, inputs: list[Any], outputs: list[Any]) -> None:
        assert self._monitor is not None
        callback, with_inputs = self._monitor
        seen: list[tuple[str, Array]] = []
        for entry, name, x in zip(node.inputs, node.input_names, inputs, strict=True) if with_inputs else ():
            seen += [(entry.name, x)] * entry.node.is_variable + [(f"{node.name}_{name}", x)]
        seen += [] if node.is_variable else zip([entry.name for entry in node.outputs], outputs, strict=False)
        with Mode(False, None):
            for name, x in seen:
                callback(name.encode(), self._wrap(ops.copy(with_node(x, None))))

    def get_optimized_symbol(self) -> Graph:
        """The bound symbol. What the compiler makes of it is no graph of MXNet's operators."""
        return self._symbol

    def debug_str(self) -> str:
        return "".join(
            f"{entry.name}: {self._inference.of(entry)}\n" for n in self._symbol._nodes() for entry in n.outputs
        )
