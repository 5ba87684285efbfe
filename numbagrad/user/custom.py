"""`custom_op`: the user's own array kernel as an operator, with the user's own VJP."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from numbagrad import ops
from numbagrad.autograd.function import Function
from numbagrad.base import dtypes
from numbagrad.base.layout import ArraySpec, Layout, dense_strides, is_gpu
from numbagrad.core.arrays import Array, make
from numbagrad.core.dispatch import execute
from numbagrad.core.operands import Operand, Weak, operand
from numbagrad.core.operators import Operator, View
from numbagrad.cuda.gpu import gpu_named
from numbagrad.ops.declaring.axes import as_shape
from numbagrad.ops.interchange import over_address
from numbagrad.ops.transfers import LEGACY_STREAM

_ALIGNMENT = 256


_PartParameters = tuple[ArraySpec, int]


class _Part(Operator[_PartParameters]):
    """One output, as a view of the bytes that hold them all."""

    def infer(self, device: str, operands: Sequence[Layout], parameters: _PartParameters) -> ArraySpec:
        spec, _ = parameters
        return spec

    def view(self, spec: ArraySpec, operands: Sequence[Layout], parameters: _PartParameters) -> View:
        _, offset = parameters
        return View(dense_strides(spec.shape, spec.dtype.size), offset)


_PART = _Part("custom_op", ("whole",), ("spec", "offset"))


def _offsets(specs: Sequence[ArraySpec]) -> list[int]:
    sizes = (math.ceil(spec.size * spec.dtype.size / _ALIGNMENT) * _ALIGNMENT for spec in specs)
    return list(itertools.accumulate(sizes, initial=0))


_LaunchParameters = tuple[tuple[ArraySpec, ...]]


class _Launch(Operator[_LaunchParameters]):
    runs_on_host = True

    def __init__(self, name: str, cpu: Callable[..., Any] | None, cuda: Any) -> None:
        super().__init__(name, ("*inputs",), ("specs",))
        self._cpu, self._cuda = cpu, cuda

    def infer(self, device: str, operands: Sequence[Layout], parameters: _LaunchParameters) -> ArraySpec:
        if (self._cuda if is_gpu(device) else self._cpu) is None:
            raise ValueError(f"it has no kernel for {device}")
        return ArraySpec((_offsets(parameters[0])[-1],), dtypes.uint8, device)

    def run_on_host(self, operands: Sequence[Operand], parameters: _LaunchParameters) -> Array:
        (specs,) = parameters
        whole = ops.zeros(_offsets(specs)[-1], dtypes.uint8, device=specs[0].device)
        pairs = zip(specs, _offsets(specs), strict=False)
        outputs = [make(Layout(spec), whole._storage, whole._address + offset) for spec, offset in pairs]
        inputs = [
            x.value if isinstance(x, Weak) else x if x._layout.is_contiguous else execute(*ops.copying(x))
            for x in operands
        ]
        if is_gpu(whole.device):
            self._run_on_gpu(inputs, outputs)
        else:
            self._cpu(*[over_address(x) if isinstance(x, Array) else x for x in (*inputs, *outputs)])  # type: ignore[misc]
        return whole

    def _run_on_gpu(self, inputs: list[Any], outputs: list[Array]) -> None:
        """Numba launches in the default stream, which we put between our earlier work and our later."""
        launch = self._cuda.forall(outputs[0].size) if hasattr(self._cuda, "forall") else self._cuda
        with gpu_named(outputs[0].device) as gpu:
            gpu.order(gpu.stream, LEGACY_STREAM)
            try:
                launch(*inputs, *outputs)
            finally:
                gpu.order(LEGACY_STREAM, gpu.stream)


class _Call(Function):
    def __init__(self, launch: _Launch, out: Callable[..., Any], vjp: Callable[..., Any] | None) -> None:
        self._launch, self._out, self._vjp = launch, out, vjp

    def forward(self, *inputs: Any) -> Any:
        described = self._out(*inputs)
        device = next((x.device for x in inputs if isinstance(x, Array)), "cpu")
        pairs = [
            (x.shape, x.dtype) if isinstance(x, Array) else x
            for x in (described if isinstance(described, list) else [described])
        ]
        specs = tuple(
            [ArraySpec(as_shape(shape, self._launch.name), dtypes.as_dtype(dtype), device) for shape, dtype in pairs]
        )
        whole = self._launch(*map(operand, inputs), parameters=(specs,))
        outputs = [_PART(whole, parameters=pair) for pair in zip(specs, _offsets(specs), strict=False)]
        self._inputs, self._result = inputs, tuple(outputs) if isinstance(described, list) else outputs[0]
        return self._result

    def backward(self, *gradients: Array) -> list[Any]:
        if self._vjp is None:
            raise RuntimeError(f"{self._launch.name} has no gradient; give custom_op a `vjp`")
        found = self._vjp(gradients if isinstance(self._result, tuple) else gradients[0], self._result, *self._inputs)
        shares = found if isinstance(found, tuple | list) else (found,)
        if len(shares) != len(self._inputs):
            raise ValueError(
                f"the VJP of {self._launch.name} must give {len(self._inputs)} gradients, not {len(shares)}"
            )
        return [share for share, x in zip(shares, self._inputs, strict=True) if isinstance(x, Array)]


def custom_op(
    cpu: Callable[..., Any] | None = None,
    *,
    out: Callable[..., Any],
    vjp: Callable[..., Any] | None = None,
    cuda: Any = None,
) -> Callable[..., Any]:
    """An operator of a kernel that is called as `kernel(*inputs, *outputs)`, and fills the outputs.

    `out(*inputs)` gives an output's `(shape, dtype)`, or an array like it, or a list of those.
    `vjp(g, out, *inputs)` gives a gradient or None for each input. `cpu` gets NumPy's views of our memory.
    `cuda` is a `numba.cuda` kernel, run with a thread per output element, or a function that launches one.
    """
    if cpu is None and cuda is None:
        raise TypeError("custom_op: give a kernel for the CPU, for CUDA, or both")
    launch = _Launch(getattr(cpu or cuda, "__name__", "custom_op"), cpu, cuda)

    def operator(*inputs: Any) -> Any:
        operands = [operand(each, *inputs) for each in inputs]
        return _Call(launch, out, vjp)(*[x.value if isinstance(x, Weak) else x for x in operands])

    operator.__name__, operator.__doc__ = launch.name, (cpu or cuda).__doc__
    return operator
