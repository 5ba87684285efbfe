"""`custom_op`: the user's own array kernel as an operator, with the user's own VJP."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

from numbagrad import ops
from numbagrad.autograd.function import checked_gradient
from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType
from numbagrad.base.layout import ArraySpec, Layout, Shape, is_gpu
from numbagrad.core.arrays import Array
from numbagrad.core.operands import Operand, Weak, operand, value_of
from numbagrad.core.operators import MultiOperator
from numbagrad.cuda.gpu import gpu_named
from numbagrad.ops.declaring.axes import as_shape
from numbagrad.ops.interchange import for_callback
from numbagrad.ops.transfers import LEGACY_STREAM
from numbagrad.user.function import Gradients, gradient_list

# Not ArraySpecs, as sizes that depend on data are found only in tuples.
_CustomParameters = tuple[tuple[tuple[Shape, DType, str], ...], bool]


class _CustomOperator(MultiOperator[_CustomParameters]):
    """The user sees its results as a tuple if `is_tuple`, and else as the one array."""

    runs_on_host = has_users_vjp = True
    is_repeatable = False

    def __init__(self, cpu: Callable[..., Any] | None, cuda: Any, vjp: Callable[..., Any] | None) -> None:
        super().__init__(getattr(cpu or cuda, "__name__", "custom_op"), ("*inputs",), ("specs", "is_tuple"))
        self._cpu, self._cuda, self._user_vjp = cpu, cuda, vjp

    def infer(self, device: str, operands: Sequence[Layout], parameters: _CustomParameters) -> Sequence[ArraySpec]:
        if (self._cuda if is_gpu(device) else self._cpu) is None:
            raise ValueError(f"it has no kernel for {device}")
        return [ArraySpec(*each) for each in parameters[0]]

    def run_on_host(self, operands: Sequence[Operand], parameters: _CustomParameters) -> Sequence[Array]:
        outputs = [ops.zeros(shape, dtype, device=device) for shape, dtype, device in parameters[0]]
        inputs = [x.value if isinstance(x, Weak) else x if x._layout.is_contiguous else ops.copy(x) for x in operands]
        if is_gpu(outputs[0].device):
            self._run_on_gpu(inputs, outputs)
        else:
            self._cpu(*[for_callback(x) if isinstance(x, Array) else x for x in (*inputs, *outputs)])  # type: ignore[misc]
        return outputs

    def _run_on_gpu(self, inputs: list[Any], outputs: list[Array]) -> None:
        """All of Numba's streams take turns with the default one, which we put between our earlier work and later."""
        from numbagrad.cuda import numba_cuda  # noqa: F401 (with a warm cache, nothing else has imported it)

        with gpu_named(outputs[0].device) as gpu, warnings.catch_warnings():
            launch = self._cuda
            if hasattr(launch, "forall"):
                warnings.filterwarnings("ignore", ".*Grid size")  # which the user has not chosen
                launch = launch.forall(outputs[0].size)
            gpu.order(gpu.stream, LEGACY_STREAM)
            try:
                launch(*inputs, *outputs)
            finally:
                gpu.order(LEGACY_STREAM, gpu.stream)

    def save(self, operands: Sequence[Any], results: Sequence[Array], parameters: _CustomParameters) -> Any:
        return None if self._user_vjp is None else (operands, results, parameters[1])

    def backward(self, gradients: Sequence[Array | None], saved: Any, wanted: Sequence[bool]) -> Gradients:
        if self._user_vjp is None:
            raise RuntimeError(f"{self.label} has no gradient; give custom_op a `vjp`")
        inputs, outputs, is_tuple = saved
        # Copies, as the user's code may write to them.
        given = [ops.zeros_like(out) if g is None else ops.copy(g) for g, out in zip(gradients, outputs, strict=True)]
        returned = self._user_vjp(*[tuple(each) if is_tuple else each[0] for each in (given, outputs)], *inputs)
        found = zip(gradient_list(returned, len(inputs), self.label), inputs, wanted, strict=True)
        source = f"the VJP of {self.label}"
        return [checked_gradient(g, x.shape, source) if is_wanted else None for g, x, is_wanted in found]


def custom_op(
    cpu: Callable[..., Any] | None = None,
    *,
    out: Callable[..., Any],
    vjp: Callable[..., Any] | None = None,
    cuda: Any = None,
) -> Callable[..., Any]:
    """Make an operator of a kernel that fills arrays, with a backward pass that you write.

    Args:
        cpu: Called as `cpu(*inputs, *outputs)` with NumPy's views of our memory. It fills the outputs.
        out: `out(*inputs)` gives an output's `(shape, dtype)`, or an array like it, or a list of those.
        vjp: `vjp(g, out, *inputs)` is given the output's gradient `g`. It returns a gradient or None for each input.
        cuda: A `numba.cuda` kernel, run with a thread per output element, or a function that launches one.

    Returns:
        A function from the inputs to the outputs, as Arrays.

    Examples:
        >>> def cube_kernel(x, out):
        ...     out[:] = x**3
        >>> cube = ng.custom_op(cube_kernel, out=lambda x: x, vjp=lambda g, out, x: g * 3 * x * x)
        >>> ng.grad(lambda x: cube(x).sum())(ng.array([1.0, 2.0])).tolist()
        [3.0, 12.0]
    """
    if cpu is None and cuda is None:
        raise TypeError("custom_op: give a kernel for the CPU, for CUDA, or both")
    operator = _CustomOperator(cpu, cuda, vjp)

    def call(*inputs: Any) -> Any:
        operands = [operand(each, *inputs) for each in inputs]
        described = out(*map(value_of, operands))
        is_tuple = isinstance(described, list)
        device = next((x.device for x in operands if isinstance(x, Array)), "cpu")
        pairs = [(x.shape, x.dtype) if isinstance(x, Array) else x for x in (described if is_tuple else [described])]
        specs = [(as_shape(shape, operator.label), dtypes.as_dtype(dtype), device) for shape, dtype in pairs]
        results = operator(*operands, parameters=(tuple(specs), is_tuple))
        return results if is_tuple else results[0]

    call.__name__, call.__doc__ = operator.label, (cpu or cuda).__doc__
    return call
